"""Groups whose rows are partly in the shared log and partly in their own trees."""

import pickle
from itertools import pairwise

import numpy as np
import pytest

import stream_coreset as sc
from stream_coreset.summary.grouping.promotion import CHECK_INTERVAL_ROWS, MIN_PANE_ROWS
from stream_coreset.summary.groups import get_group_store
from tests.support.devices import generate_readings, small_log, with_each_kind_of_stream  # noqa: F401
from tests.support.erasure import find_stored_values

uses_small_log = pytest.mark.usefixtures("small_log")
RANGES = [(None, None), (900, None), (960, 1080), (1150, 1180)]


def build_stream(readings, options, size=5000):
    stream = sc.GroupedStream(2, size, seed=0, **options)
    return stream.update(readings.points, readings.groups, times=readings.times)


def assert_exact_rows(stream, readings, ids=None):
    """Assert that each group and range has exactly its rows, for a stream too large to sample."""
    points, groups, times = readings
    ids, half_life = np.arange(len(times)) if ids is None else ids, stream.settings.half_life
    assert set(stream.groups) == set(groups)
    for group in (None, *stream.groups):
        for since, until in RANGES if stream.settings.panes else RANGES[:1]:
            coreset = stream.coreset(since, until, group)
            is_expected = (times >= (coreset.since or 0)) & (times < (coreset.until or np.inf))
            is_expected &= groups == group if group else True
            order = np.argsort(coreset.ids)
            assert (coreset.count, coreset.ids[order].tolist()) == (
                is_expected.sum(),
                ids[is_expected].tolist(),
            )
            np.testing.assert_array_equal(coreset.points[order], points[is_expected])
            np.testing.assert_allclose(coreset.sums, points[is_expected].sum(axis=0), atol=1e-9)
            ages = (times.max() - times[is_expected]) / half_life if half_life and not since else 0
            np.testing.assert_allclose(coreset.weights[order], 0.5**ages)


@uses_small_log
@with_each_kind_of_stream
def test_each_group_and_range_has_exactly_its_rows(options):
    readings = generate_readings()
    stream = build_stream(readings, options)
    store = get_group_store(stream)
    assert any(0 < group.unlogged_count < group.count for group in store.groups.values() if group.state)
    assert store.groups["a"].state is None
    assert_exact_rows(stream, readings)
    if options.get("all_time", True) and options:
        for name, group in stream.groups.items():
            times = readings.times[readings.groups == name]
            assert (group.count, group.oldest, group.newest) == (len(times), times.min(), times.max())
        assert sum(group.late_count for group in stream.groups.values()) == stream.overall.late_count > 0


@uses_small_log
@with_each_kind_of_stream
@pytest.mark.parametrize("seed", range(2))
def test_batching_saving_and_querying_change_no_byte(options, seed):
    readings, rng = generate_readings(seed=seed), np.random.default_rng(seed)
    stream = sc.GroupedStream(2, 40, seed=0, **options)
    for start, stop in pairwise([0, *np.sort(rng.integers(3000, size=25)), 3000]):
        points, groups, times = (column[start:stop] for column in readings)
        stream.update(points, groups, times=times)
        if (action := rng.integers(6)) == 0:
            stream = sc.loads(sc.dumps(stream))
        elif action == 1:
            stream = pickle.loads(pickle.dumps(stream))
        elif action < 5:
            list(stream.groups)
    assert sc.dumps(stream) == sc.dumps(build_stream(readings, options, 40))


@uses_small_log
@with_each_kind_of_stream
def test_a_merge_joins_logged_and_promoted_rows_and_the_stream_continues(options):
    readings = generate_readings()
    halves = np.arange(0, 2400, 2), np.arange(1, 2400, 2)
    first, second = (build_stream(readings._make(c[rows] for c in readings), options) for rows in halves)
    saved = sc.dumps(second)
    first.merge(second).update(readings.points[2400:], readings.groups[2400:], times=readings.times[2400:])
    order = np.concatenate([*halves, np.arange(2400, 3000)])
    assert_exact_rows(first, readings._make(column[order] for column in readings))
    assert sc.dumps(second) == saved


@uses_small_log
@with_each_kind_of_stream
def test_an_erased_row_or_group_leaves_no_copy_in_the_log(options):
    readings = generate_readings()
    stream, erased_ids = build_stream(readings, options), np.arange(5, 2990, 40)
    stream.erase_rows(ids=erased_ids)
    for group in "ae":
        stream.erase_rows(group=group)
    is_erased = np.isin(np.arange(3000), erased_ids) | np.isin(readings.groups, ["a", "e"])
    for data in (sc.dumps(stream), pickle.dumps(stream)):
        assert find_stored_values(data, readings.points[is_erased]) == []
    kept = readings._make(column[~is_erased] for column in readings)
    assert_exact_rows(stream, kept, np.flatnonzero(~is_erased))


@uses_small_log
def test_without_all_time_an_expired_row_leaves_the_log():
    readings = generate_readings()
    stream = build_stream(readings, {"panes": "10s:1m,1m:4m", "all_time": False})
    assert find_stored_values(pickle.dumps(stream), readings.points[readings.times < 900]) == []
    assert list(stream.advance(2000).groups) == get_group_store(stream).log.chunks == []


@uses_small_log
@pytest.mark.parametrize("changes", [{"panes": "10s:1m,1m:4m"}, {"half_life": 60}])
def test_a_conversion_keeps_the_logged_rows(changes):
    readings = generate_readings()
    assert_exact_rows(sc.convert_stream(build_stream(readings, {}), **changes), readings)


def test_logged_rows_without_times_survive_a_conversion_to_panes():
    stream = sc.convert_stream(sc.GroupedStream(1).update([[1], [2], [4]], ["a", "b", "a"]), panes="1m:1h")
    assert sc.loads(sc.dumps(stream)).coreset(group="a").sums.tolist() == [5]


def test_a_row_of_weight_zero_is_counted_and_never_returned():
    stream = sc.GroupedStream(1).update([[1], [2], [4]], ["a", "b", "a"], weights=[0, 0, 3])
    first, second = (sc.loads(sc.dumps(stream)).coreset(group=group) for group in "ab")
    assert (first.count, first.weights.tolist(), second.count, len(second)) == (2, [3], 1, 0)


def test_a_row_with_a_fast_clock_decays_from_its_arrival():
    times = np.where(np.arange(601) == 60, 10**6, np.arange(601))
    stream = sc.GroupedStream(1, half_life=60).update(np.arange(601)[:, None], "a", times=times)
    weights = [
        coreset.weights[coreset.ids == 60] for coreset in (stream.coreset(), stream.coreset(group="a"))
    ]
    assert weights[0] == pytest.approx(weights[1]) and weights[1] == pytest.approx(2**-9, rel=0.1)


def test_a_slow_group_has_no_panes_and_its_log_is_bounded_by_the_retention():
    stream, times = sc.GroupedStream(1, 300, panes="1d:30d", seed=0), np.arange(30_000) * 600
    stream.update(np.random.default_rng(0).normal(size=(len(times), 1)), "slow", times=times)
    group = get_group_store(stream).groups["slow"]
    assert group.state.timeline.panes == {}
    assert group.count - group.unlogged_count <= 31 * 144 + CHECK_INTERVAL_ROWS + MIN_PANE_ROWS
    assert stream.coreset(group="slow").count == 30_000


def test_panes_add_little_to_the_saved_size_of_slow_groups():
    rows, points = np.arange(30_000), np.random.default_rng(0).normal(size=(30_000, 3))
    without_panes, with_panes = (
        len(sc.dumps(sc.GroupedStream(panes=panes, seed=0).update(points, rows % 500, times=rows * 0.12)))
        for panes in (None, "1m:2h,1h:30d")
    )
    assert with_panes < 2 * without_panes
