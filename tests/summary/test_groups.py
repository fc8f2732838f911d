import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stream_coreset as sc
from stream_coreset.summary.stream import get_state
from tests.support import reference


def generate_rides(count, groups=40, seed=0):
    rng = np.random.default_rng(seed)
    sizes = np.geomspace(1, 10_000, groups)
    indices = rng.choice(groups, count, p=sizes / sizes.sum())
    return reference.generate_blobs(count, 3) + indices[:, None], np.char.add("city ", indices.astype(str))


def test_each_group_has_its_exact_count_its_own_rows_and_a_small_error():
    points, names = generate_rides(300_000)
    stream = sc.GroupedStream(5, seed=0)
    for start in range(0, len(points), 7000):
        stream.update(points[start : start + 7000], names[start : start + 7000])
    assert list(stream.groups) == list(dict.fromkeys(names))
    for name in [None, *stream.groups]:
        coreset, group_points = stream.coreset(group=name), points[names == name] if name else points
        assert coreset.count == len(group_points)
        np.testing.assert_array_equal(coreset.points, points[coreset.ids])
        assert name is None or (names[coreset.ids] == name).all()
        assert (
            reference.compute_worst_error(coreset, group_points, reference.sample_center_sets(points, 5, 3))
            < 0.015
        )


@settings(derandomize=True, deadline=None, max_examples=10)
@given(st.lists(st.tuples(st.integers(0, 20_000), st.sampled_from("spq-")), max_size=6))
def test_batching_saving_and_querying_change_no_byte_with_panes_and_decay(cuts):
    points, names = generate_rides(20_000, 6)
    times = np.linspace(0, 300, len(points)) - np.random.default_rng(0).exponential(size=len(points)) ** 3
    stream, unbatched = (
        sc.GroupedStream(2, 30, half_life=3, panes=["20s:1m", "1m:2m"], seed=0) for _ in range(2)
    )
    start = 0
    for stop, action in [*sorted(cuts), (len(points), "-")]:
        stream.update(points[start:stop], names[start:stop].tolist(), times=times[start:stop])
        start = stop
        if action in "sp":
            stream = sc.loads(sc.dumps(stream)) if action == "s" else pickle.loads(pickle.dumps(stream))
        elif action == "q":
            stream.coreset()
    assert sc.dumps(stream) == sc.dumps(unbatched.update(points, names, times=times))


def test_an_idle_group_expires_and_decays_by_the_shared_watermark():
    stream = sc.GroupedStream(1, half_life="1m", panes="1m:2m").update([[1]], "idle", times=0)
    stream.update(np.ones((10, 1)), "busy", times=600)
    assert list(get_state(stream.groups["idle"]).list_sections()) == [None]
    assert stream.coreset(since=540, group="idle").count == 0
    assert stream.coreset(group="idle").weights.tolist() == [2**-10]


def test_an_invalid_row_or_group_name_changes_nothing():
    stream = sc.GroupedStream(1, seed=0, max_groups=3).update([[1], [2]], ["a", 7])
    before = sc.dumps(stream)
    for points, names, message in (
        ([[1], [np.nan]], ["a", "new"], "NaN"),
        ([[1], [2]], None, "groups must name"),
        ([[1], [2]], ["a", "x" * 257], "a group must be"),
        ([[1], [2]], ["a"], "one value for each"),
    ):
        with pytest.raises(sc.InvalidInput, match=message):
            stream.update(points, names)
    assert sc.dumps(stream) == before
    assert stream.coreset(group=7).count == stream.coreset(group="7").count == 1
    with pytest.raises(sc.InvalidInput, match="no group 'b'"):
        stream.coreset(group="b")


def test_merging_joins_groups_by_name():
    one = sc.GroupedStream(1).update([[1], [2]], ["a", "b"])
    one.merge(sc.GroupedStream(1).update([[3], [4]], ["b", "c"])).update([[5]], "c")
    assert {name: stream.sums.tolist() for name, stream in one.groups.items()} == {
        "a": [1],
        "b": [5],
        "c": [9],
    }
    assert one.coreset().count == 5


def test_a_groups_stream_is_read_only_and_can_be_saved_copied_and_merged():
    stream = sc.GroupedStream(1, panes="1m:1h").update([[1], [2], [4]], ["a", "b", "a"], times=[0, 1, 70])
    group = stream.groups["a"]
    with pytest.raises(sc.InvalidInput, match="read-only"):
        group.update([[1]])
    stream.update([[8]], "a", times=71)
    merged = sc.CoresetStream(1, panes="1m:1h").merge(group)
    for copy in (group, sc.loads(sc.dumps(group)), pickle.loads(pickle.dumps(group)), merged):
        assert (copy.count, copy.oldest, copy.newest, copy.sums.tolist()) == (3, 0, 71, [13])
        assert copy.coreset(since=60).ids.tolist() == [2, 3]


def test_a_group_that_got_its_slot_late_warns_of_the_rows_that_it_may_lack(caplog):
    stream = sc.GroupedStream(1, max_groups=2).update([[1], [2], [3], [4]], ["a", "b", "c", None])
    stream.erase_rows(ids=[0])
    stream = sc.loads(sc.dumps(stream.update([[5]], "c")))
    caplog.clear()
    assert (stream.coreset(group="b").count, caplog.messages) == (1, [])
    assert stream.coreset(group="c").count == 1
    assert ["'c' may lack up to 1 rows" in message for message in caplog.messages] == [True]


def test_past_max_groups_the_overall_summary_still_counts_every_row(caplog):
    stream = sc.GroupedStream(1, max_groups=2).update([[1], [2], [3], [4]], ["a", "b", "c", "a"])
    stream.update([[5]], "d").merge(sc.GroupedStream(1).update([[6], [7]], ["e", "b"]))
    stream = sc.loads(sc.dumps(stream))
    assert (stream.coreset().sums.tolist(), stream.ungrouped_count) == ([28], 3)
    assert {name: group.sums.tolist() for name, group in stream.groups.items()} == {"a": [5], "b": [9]}
    assert ["max_groups=2" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("batch_count", [1, 37])
def test_short_lived_groups_free_their_slots_when_their_panes_expire(batch_count):
    stream = sc.GroupedStream(1, panes="1m:2m", all_time=False, max_groups=3)
    for times in np.array_split(np.arange(0, 3000, 5), batch_count):
        stream.update(times[:, None], times // 60, times=times)
    stream.update([[0]], "too old for any pane", times=0)
    assert {name: group.count for name, group in stream.groups.items()} == {"47": 12, "48": 12, "49": 12}
    assert (stream.ungrouped_count, stream.overall.late_count, stream.coreset().count) == (0, 1, 36)
    assert list(stream.advance(3060).groups) == ["49"]
