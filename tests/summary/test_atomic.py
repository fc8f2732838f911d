import signal

import numpy as np
import pytest

import stream_coreset as sc
from stream_coreset.summary import batch_buffer
from stream_coreset.summary.tree import leaf
from tests.support import reference


def test_interrupt_is_deferred_until_the_update_completes(monkeypatch):
    points, update_reservoirs = reference.generate_blobs(60_000), leaf.update_reservoirs
    expected = sc.CoresetStream(2, seed=0).update(points)

    def raise_interrupt(*arguments):
        signal.raise_signal(signal.SIGINT)
        return update_reservoirs(*arguments)

    monkeypatch.setattr(leaf, "update_reservoirs", raise_interrupt)
    stream = sc.CoresetStream(2, seed=0)
    with pytest.raises(KeyboardInterrupt):
        stream.update(points)
    assert sc.dumps(stream) == sc.dumps(expected)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_update_is_rolled_back_when_the_metric_raises():
    remaining_calls = [np.inf]

    def compute_distance(one, other):
        remaining_calls[0] -= 1
        if remaining_calls[0] < 0:
            raise ConnectionError
        return abs(one - other)

    values = np.random.default_rng(0).normal(size=4000).tolist()
    control, failed = (
        sc.CoresetStream(1, 20, metric=compute_distance, seed=0).update(values[:500]) for _ in range(2)
    )
    remaining_calls[0] = 1_000
    with pytest.raises(ConnectionError):
        failed.update(values * 6)
    remaining_calls[0] = np.inf
    one, other = (stream.update(values * 6).coreset() for stream in (control, failed))
    assert (one.count, one.ids.tolist(), one.weights.tolist()) == (
        other.count,
        other.ids.tolist(),
        other.weights.tolist(),
    )


def test_grouped_update_is_rolled_back_when_the_metric_raises():
    def compute_distance(one, other):
        if should_fail and groups.count > 5000:
            raise ConnectionError
        return abs(one - other)

    values, should_fail = np.random.default_rng(0).normal(size=24_000).tolist(), False
    groups = sc.GroupedStream(1, 20, metric=compute_distance, seed=0).update(values[:5], "old")
    should_fail = True
    with pytest.raises(ConnectionError):
        groups.update(values, "new")
    assert (groups.count, list(groups.groups)) == (5, ["old"])
    should_fail = False
    assert groups.update(values, "new").coreset(group="new").count == 24_000


@pytest.mark.parametrize(
    ("name", "options", "weight"),
    [("has_invalid_row", {}, 7), ("time", {"panes": "1h:1d"}, None)],
)
def test_interrupt_while_buffering_a_point_changes_nothing(monkeypatch, name, options, weight):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    raise_interrupt.time = raise_interrupt  # also replaces the time module
    stream = sc.CoresetStream(1, **options).update([0.0, 0.0]).update([1.0, 0.0]).update([2.0, 0.0])
    assert stream.coreset().count == 3
    with monkeypatch.context() as patch:
        patch.setattr(batch_buffer, name, raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            stream.update([9.0, 9.0], weight)
    coreset = stream.update([3.0, 0.0]).coreset()
    assert (stream.count, coreset.points[:, 0].tolist(), coreset.weights.tolist()) == (
        4,
        [0, 1, 2, 3],
        [1] * 4,
    )
