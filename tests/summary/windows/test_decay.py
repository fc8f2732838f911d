import numpy as np
import pytest

import stream_coreset as sc
from stream_coreset.summary.coreset import decay_coreset
from tests.support import reference

START = 1_700_000_000


def generate_drifting_rows(count, span):
    times = START + np.linspace(0, span, count)
    return reference.generate_blobs(count) + np.outer(np.linspace(0, 30, count), [1, 0, -1, 0]), times


def compute_decayed_weights(times, half_life):
    return 0.5 ** ((times.max() - times) / half_life)


@pytest.mark.parametrize("order", ["rising", "falling", "shuffled"])
@pytest.mark.parametrize("half_lives", [3, 100])
def test_the_cost_is_the_exactly_decayed_cost_in_any_order(order, half_lives):
    points, times = generate_drifting_rows(400_000, half_lives * 3600)
    rows = {"rising": slice(None), "falling": slice(None, None, -1)}.get(order)
    rows = rows or np.random.default_rng(0).permutation(len(times))
    coreset = sc.CoresetStream(5, half_life="1h", seed=0).update(points[rows], times=times[rows]).coreset()
    weights = compute_decayed_weights(times, 3600)
    assert (coreset.count, coreset.as_of) == (400_000, times.max())
    assert coreset.weights.sum() == pytest.approx(weights.sum())
    center_sets = [*reference.sample_center_sets(points[-4000:], 5, 4), coreset.solve(seed=0).centers]
    assert reference.compute_worst_error(coreset, points, center_sets, weights) < 0.015


def test_partitions_decay_to_the_newest_time_of_any():
    points, times = generate_drifting_rows(100_000, 40 * 60)
    idle = (np.arange(len(times)) % 2 == 0) & (times < times.max() - 150)
    stream, other = (
        sc.CoresetStream(5, half_life=60, seed=0).update(points[rows], times=times[rows])
        for rows in (idle, ~idle)
    )
    weights, center_sets = (
        compute_decayed_weights(times, 60),
        reference.sample_center_sets(points[-4000:], 5, 4),
    )
    union = sc.Coreset.union([sc.loads(sc.dumps(stream.coreset())), other.coreset()])
    for coreset in (union, union.reduced(), stream.merge(other).coreset()):
        assert coreset.weights.sum() == pytest.approx(weights.sum())
        assert reference.compute_worst_error(coreset, points, center_sets, weights) < 0.015


def test_years_of_half_lives_overflow_nothing():
    stream = sc.CoresetStream(2, half_life="1s", seed=0)
    for year in range(-20, 1):
        stream.update([[year], [1]], weights=[1e50, 4], times=START + year * 31e6 + np.array([-2, 0]))
    coreset = sc.loads(sc.dumps(stream)).coreset()
    assert (coreset.count, coreset.points.tolist()) == (42, [[0], [1]])
    assert coreset.weights == pytest.approx([2.5e49, 4])
    assert len(decay_coreset(coreset, START + 1e6)) == 0


def test_a_range_of_a_decaying_stream_is_not_decayed():
    stream = sc.CoresetStream(1, half_life="1m", panes="1m:1h").update([[1], [2]], times=[0, 120])
    assert stream.coreset().weights.tolist() == [0.25, 1]
    assert stream.coreset(since=0).weights.tolist() == [1, 1]
    with pytest.raises(sc.InvalidInput, match="not decayed"):
        sc.Coreset.union([stream.coreset(), stream.coreset(since=0)])


@pytest.mark.parametrize(("spread", "half_lives_ago"), [(30, 8), (1e3, 20), (1e4, 30), (1e5, 43)])
def test_an_old_burst_of_outliers_has_its_decayed_weight(spread, half_lives_ago):
    points, times = reference.generate_blobs(100_000, 2, 3), np.linspace(0, 3600, 100_000)
    burst = abs(3600 - times - 60 * half_lives_ago) < 15
    points[burst] = np.random.default_rng(0).normal(size=(burst.sum(), 2)) * spread
    weights, center_sets = 0.5 ** ((3600 - times) / 60), reference.sample_center_sets(points[-5000:], 3)
    decayed = sc.CoresetStream(3, half_life=60, seed=0).update(points, times=times).coreset()
    for coreset in (decayed, sc.build_coreset(points, 3, weights=weights, seed=0)):
        assert reference.compute_worst_error(coreset, points, center_sets, weights) < 0.015
