"""Ranges, groups and decay across partitions, and the merging behind them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_coreset.errors import InvalidInput
from stream_coreset.periods import parse_instant
from stream_coreset.queries.types.status import GroupCount, PaneRetention
from stream_coreset.service.query import merging
from stream_coreset.service.query.merging import MAX_NODE_SIZE_FACTOR
from stream_coreset.service.query.view_builder import ViewBuilder
from stream_coreset.summary.coreset import Coreset
from tests.support import reference
from tests.support.query import CENTERS, NOON, SnapshotPublisher, generate_blobs


def create_publishers(count: int, **stream: object) -> list[SnapshotPublisher]:
    assembly = ViewBuilder("t")
    return [SnapshotPublisher(assembly, partition, count, **stream) for partition in range(count)]


def publish_round_robin(all_publishers: list[SnapshotPublisher], points: np.ndarray, times: np.ndarray):
    step = len(all_publishers)
    return [
        item.publish_snapshot(points[index::step], times[index::step])
        for index, item in enumerate(all_publishers)
    ][-1]


def generate_drifting_points(minutes: int, item: int) -> tuple[np.ndarray, np.ndarray]:
    seconds = np.arange(minutes * item) * 60 / item
    return generate_blobs(len(seconds)) + seconds[:, None] / 300, NOON + seconds


@pytest.fixture(scope="module")
def hundred_panes():
    points, times = generate_drifting_points(100, 10_000)
    return points, times, publish_round_robin(create_publishers(4, panes=["1m:2h"]), points, times)


@pytest.mark.parametrize(("first", "last"), [(0, 100), (57, 58), (3, 70)])
def test_a_ranges_count_is_exact_and_its_cost_is_close(hundred_panes, first, last):
    points, times, view = hundred_panes
    selected_points = points[(times >= NOON + 60 * first) & (times < NOON + 60 * last)]
    coreset = view.select(NOON + 60 * first, NOON + 60 * last).coreset()
    assert (coreset.count, coreset.since, coreset.until) == (
        len(selected_points),
        NOON + 60 * first,
        NOON + 60 * last,
    )
    assert len(coreset) <= 2 * MAX_NODE_SIZE_FACTOR * 2_000
    assert (
        reference.compute_worst_error(
            coreset, selected_points, reference.sample_center_sets(selected_points, 3, count=6)
        )
        <= 0.015
    )


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.floats(-100, 6_100), st.floats(0.01, 6_000))
def test_any_range_is_rounded_outward_and_counts_exactly_the_reported_range(hundred_panes, start, length):
    _, times, view = hundred_panes
    status = view.status(NOON + start, NOON + start + length)
    since, until = parse_instant("since", status.since), parse_instant("until", status.until)
    assert since <= NOON + start < since + 60
    assert until - 60 < NOON + start + length <= until
    assert status.count == np.count_nonzero((times >= since) & (times < until))
    assert status.count == sum(part.count for part in status.partitions)


@pytest.fixture
def reductions(monkeypatch) -> list[int]:
    """The rows of each coreset that is reduced from now on."""
    sizes, reduced = [], Coreset.reduced
    monkeypatch.setattr(Coreset, "reduced", lambda self, size: sizes.append(len(self)) or reduced(self, size))
    return sizes


def test_only_what_has_changed_is_reduced_again(reductions):
    all_publishers = create_publishers(2, panes=["1m:2h"], size=20)
    publish_round_robin(all_publishers, *generate_drifting_points(100, 100)).select(NOON).coreset()
    initial_rows = sum(reductions)
    assert initial_rows >= 99 * 2 * 20 * 0.8

    view = all_publishers[0].publish_snapshot(generate_blobs(10), NOON + 5_990)
    reductions.clear()
    assert (view.select(NOON).coreset().count, reductions) == (10_010, [])

    view = all_publishers[0].publish_snapshot(generate_blobs(10), NOON + 6_000)
    reductions.clear()
    assert view.select(NOON + 60).coreset().count == 9_920
    assert 0 < sum(reductions) < initial_rows / 2


def test_readers_get_the_same_coreset_whatever_they_queried_before():
    first, second = (
        publish_round_robin(
            create_publishers(3, panes=["1m:2h"], size=20), *generate_drifting_points(30, 100)
        )
        for _ in range(2)
    )
    for minutes in (8, 16, 29):
        first.select(NOON, NOON + 60 * minutes).coreset()
    first_coreset, second_coreset = (view.select(NOON).coreset() for view in (first, second))
    assert (first_coreset.ids.tolist(), first_coreset.weights.tolist()) == (
        second_coreset.ids.tolist(),
        second_coreset.weights.tolist(),
    )


def test_the_cache_keeps_within_its_bound(monkeypatch):
    monkeypatch.setattr(merging, "MIN_CACHE_BYTES", 0)
    view = publish_round_robin(
        create_publishers(2, panes=["1m:2h"], size=20), *generate_drifting_points(60, 100)
    )
    cache_sizes = []
    for minute in range(59):
        assert view.select(NOON + 60 * minute).coreset().count == 100 * (60 - minute)
        cache_sizes.append(view.merger.cache.size_in_bytes)
    assert 0 < max(cache_sizes) <= 8 * MAX_NODE_SIZE_FACTOR * 20 * (2 * 8 + 96)


def test_expired_rows_leave_the_cache():
    (publisher,) = create_publishers(1, panes=["1m:5m"], all_time=False)
    publisher.publish_snapshot(*generate_drifting_points(5, 100)).select().coreset()
    assert publisher.publish_snapshot().merger.cache.size_in_bytes > 0
    assert publisher.publish_snapshot(generate_blobs(300), NOON + 3_600).merger.cache.size_in_bytes == 0


def test_an_idle_partitions_old_points_never_count_as_recent():
    idle, busy = create_publishers(2, panes=["1m:5m"], all_time=False)
    idle.publish_snapshot(generate_blobs(100), NOON)
    view = busy.publish_snapshot(generate_blobs(70), NOON + 3_600)
    status = view.status()
    assert (status.count, status.accepted, view.select().coreset().count) == (70, 170, 70)
    assert (status.newest, status.kept) == (
        "2020-09-14T13:00:00Z",
        [PaneRetention("1m", "2020-09-14T12:55:00Z")],
    )
    with pytest.raises(InvalidInput, match=r"expired.*1m panes from 2020-09-14T12:55:00Z"):
        view.select(NOON, NOON + 60)


def test_decay_runs_on_the_newest_time_of_any_partition_and_group():
    idle, busy = create_publishers(2, half_life="1h", grouped=True)
    old, new = generate_blobs(5_000) + 3, generate_blobs(5_000, seed=1)
    idle.publish_snapshot(old, NOON, "old")
    assert busy.publish_snapshot().select(group="old").coreset().weights.sum() == pytest.approx(
        5_000, rel=0.01
    )
    view = busy.publish_snapshot(new, NOON + 3 * 3_600, "new")
    exact = reference.compute_cost(old, CENTERS) / 8
    assert view.select(group="old").coreset().cost(CENTERS).value == pytest.approx(exact, rel=0.015)
    both = exact + reference.compute_cost(new, CENTERS)
    assert view.select().coreset().cost(CENTERS).value == pytest.approx(both, rel=0.015)


def test_a_group_is_merged_from_the_partitions_that_have_it():
    first, second = create_publishers(2, panes=["1m:1h"], grouped=True)
    first.publish_snapshot([[1, 1]], NOON, "a")
    first.publish_snapshot([[2, 2]] * 4, NOON, "b")
    view = second.publish_snapshot([[3, 3]] * 2, NOON + 60, "a")
    assert sorted(view.select(group="a").coreset().points[:, 0]) == [1, 3, 3]
    assert [part.count for part in view.status(group="b").partitions] == [4, 0]
    assert view.status().groups == [GroupCount("b", 4), GroupCount("a", 3)]
    assert view.status(since=NOON + 60).groups == [GroupCount("a", 2), GroupCount("b", 0)]
    assert view.select(since=NOON + 60, group="b").coreset().count == 0
    with pytest.raises(InvalidInput, match="has no group 'c' yet"):
        view.select(group="c")
