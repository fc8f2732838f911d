import struct
from pathlib import Path

import msgpack
import numpy as np
import polars as pl
import pytest
from scipy import sparse

import stream_coreset as sc
from stream_coreset.storage.streams import join_stream, split_stream
from stream_coreset.summary.stream import get_state
from tests.storage.upgrade_cases import CASES
from tests.support.customers import generate_customers
from tests.support.erasure import (
    START,
    compute_worst_cost_error,
    find_stored_values,
    generate_rows,
    serialize_every_way,
)

END = START + 6 * 3600
STORAGE = Path(__file__).parents[2] / "storage"
WINDOW_OPTIONS = {
    "all_time": {},
    "panes": {"panes": "10m:2h,1h:1d"},
    "decay": {"half_life": "1h", "panes": "1h:1d"},
    "expiring": {"panes": "1h:3h", "all_time": False},
}


def get_overall_coreset(stream):
    """Return the summary of all time or, without one, that of the last two minutes' panes."""
    newest = getattr(stream, "overall", stream).newest
    coreset = stream.coreset() if stream.settings.all_time else stream.coreset(newest - 120, newest)
    assert len(coreset)
    return coreset


@pytest.mark.parametrize("windows", WINDOW_OPTIONS)
def test_no_id_or_value_of_an_erased_row_is_stored(windows):
    points, ids, times = generate_rows(40_000)
    stream = sc.CoresetStream(5, 500, seed=1, **WINDOW_OPTIONS[windows]).update(points, times=times, ids=ids)
    # The last rows are in an open leaf, and one in 400 of the others is in a probe, a pane or nowhere.
    kept = np.flatnonzero(np.isin(ids, get_overall_coreset(stream).ids))[::20]
    erased = np.unique([*kept, *range(0, 40_000, 400), 39_999])
    assert len(find_stored_values(sc.dumps(stream), points[erased])) >= 3 * len(kept)

    result = stream.erase_rows(ids[erased])

    data = serialize_every_way(stream)
    assert find_stored_values(data, points[erased]) == []
    assert not any(value.encode() in data for value in ids[erased])
    assert set(ids[kept]) <= set(result.ids) <= set(ids[erased])
    assert stream.count == 40_000 - result.row_count == 40_000 - result.removed_count
    loaded = sc.loads(sc.dumps(stream))
    later_points, later_ids, later_times = generate_rows(9_000, seed=1)
    for continued in (stream, loaded):
        continued.update(later_points, times=later_times + 6 * 3600, ids=later_ids)
    assert sc.dumps(loaded) == sc.dumps(stream)


def test_a_row_that_is_only_in_the_probe_is_erased():
    points, _, _ = generate_rows(150_000)
    stream = sc.CoresetStream(5, 200, seed=1).update(points)
    tree = get_state(stream).timeline.all_time_tree
    kept_ids = np.concatenate([rows.ids for rows in tree.get_sample().parts])
    erased = np.setdiff1d(np.flatnonzero(np.isin(points[:, 0], tree.leaf.reference.probe[:, 0])), kept_ids)
    assert len(erased) > 10
    assert stream.erase_rows(erased).row_count == 0
    assert find_stored_values(serialize_every_way(stream), points[erased]) == []


@pytest.mark.parametrize(("dimensions", "selection"), [(2, "random"), (2, "heaviest"), (64, "heaviest")])
def test_the_cost_error_stays_under_2_percent_after_erasing_5_percent(dimensions, selection):
    points, _, _ = generate_rows(60_000, dimensions)
    stream = sc.CoresetStream(5, seed=2).update(points)
    kept = get_state(stream).timeline.all_time_tree.get_sample().copy().parts[0]
    order = np.argsort(
        -kept.weights if selection == "heaviest" else np.random.default_rng(0).random(len(kept))
    )
    erased = kept.ids[order[: len(kept) // 20]]
    stream.erase_rows(erased)
    coreset = stream.coreset()
    assert coreset.count == 60_000 - len(erased) == pytest.approx(coreset.weights.sum())
    np.testing.assert_allclose(stream.sums, np.delete(points, erased, 0).sum(axis=0))
    assert compute_worst_cost_error(coreset, np.delete(points, erased, 0)) < 0.02


def test_pane_counts_add_up_after_an_erasure():
    points, ids, times = generate_rows(30_000)
    stream = sc.CoresetStream(5, 200, panes="10m:1d,1h:1d", seed=1).update(points, times=times, ids=ids)
    result = stream.erase_rows(ids[::7])
    remaining = times[~np.isin(ids, result.ids)]
    for length in (600, 3600, 6 * 3600):
        for start in range(START, START + 6 * 3600, length):
            coreset = stream.coreset(start, start + length)
            expected = ((remaining >= start) & (remaining < start + length)).sum()
            assert coreset.count == expected == pytest.approx(coreset.weights.sum())


def test_a_small_stream_equals_one_without_the_rows():
    points = np.arange(20.0).reshape(10, 2)
    stream = sc.CoresetStream(2, seed=0).update(points, weights=np.arange(1, 11))
    assert stream.erase_rows({3, "4", 99}).ids == [3, 4]
    coreset = stream.update([[7, 7]]).coreset()
    assert coreset.ids.tolist() == [0, 1, 2, 5, 6, 7, 8, 9, 10]
    assert coreset.weights.tolist() == [1, 2, 3, 6, 7, 8, 9, 10, 1]
    assert coreset.sums.tolist() == coreset.points.sum(axis=0).tolist()
    stream.erase_rows(range(11))
    assert sc.loads(sc.dumps(stream)).update([[1, 1]]).coreset().ids.tolist() == [11]


@pytest.mark.parametrize("windows", ["panes", "decay"])
def test_the_time_of_an_erased_row_is_not_stored(windows):
    times = START + 0.123 + 7.5 * np.arange(40)
    stream = sc.GroupedStream(1, **WINDOW_OPTIONS[windows])
    stream.update(np.arange(40.0)[:, None], ["a", "b"] * 19 + ["c", "b"], times=times, ids=range(40))
    stream.erase_rows([0, 39])
    stream.erase_rows(group="c")
    assert (stream.overall.oldest, stream.overall.newest, stream.overall.watermark) == tuple(
        times[[1, 37, 37]]
    )
    data = sc.dumps(stream)
    assert not any(
        struct.pack(layout, seconds) in data for layout in ("<d", ">d") for seconds in times[[0, 38, 39]]
    )
    assert sc.loads(data).update([[1]], "a", times=times[-1] + 1).coreset(START, END).count == 38


@pytest.mark.parametrize("convert_ids", [list, np.array, pl.Series])
def test_only_the_erased_text_ids_are_dropped(convert_ids):
    ids = [f"{prefix}{index}" for prefix in ("", "é-", "\U0001f600", "a:") for index in range(500)]
    stream = sc.CoresetStream(1, 4000)
    stream.erase_rows(ids[::7])
    stream.update(np.arange(2000.0)[:, None], ids=convert_ids(ids))
    assert set(stream.coreset().ids) == set(ids) - set(ids[::7])


@pytest.mark.parametrize("windows", WINDOW_OPTIONS)
def test_nothing_of_an_erased_group_remains(windows):
    points, ids, times = generate_rows(24_000)
    groups = np.resize(np.array(["Oslo", "Reykjavik", "Rome", None]), 24_000)
    is_erased = groups == "Reykjavik"
    points[is_erased] += 50

    def build_stream(rows):
        stream = sc.GroupedStream(5, 1000, seed=1, **WINDOW_OPTIONS[windows])
        return stream.update(points[rows], groups[rows], times=times[rows], ids=ids[rows])

    stream, expected = sc.loads(sc.dumps(build_stream(slice(None)))), build_stream(~is_erased)
    backup = sc.loads(sc.dumps(stream))
    assert stream.erase_rows(group="Reykjavik").removed_count == 6000
    if stream.settings.panes:
        assert stream.coreset(END - 7200, END).count == expected.coreset(END - 7200, END).count == 6000
    actual_coreset, expected_coreset = map(get_overall_coreset, (sc.loads(sc.dumps(stream)), expected))
    assert actual_coreset.count == expected_coreset.count
    assert actual_coreset.weights.sum() == pytest.approx(expected_coreset.weights.sum())
    if windows == "all_time":
        assert compute_worst_cost_error(actual_coreset, points[~is_erased]) < 0.02

    stream.update(points[-8:], groups[-8:], times=times[-8:]).merge(backup)
    assert (stream.count, backup.count) == (2 * 18_000 + 6, 24_000)
    data = serialize_every_way(stream)
    assert b"Reykjavik" not in data
    assert find_stored_values(data, points[is_erased]) == []
    assert backup.merge(stream).groups.keys() == {"Oslo", "Rome"}


@pytest.mark.parametrize("windows", ["all_time", "decay"])
@pytest.mark.parametrize("is_merged", [False, True])
def test_a_group_that_arrived_past_max_groups_is_erased(windows, is_merged):
    points, _, times = generate_rows(24_000)
    groups = np.resize(np.array(["Oslo", "Reykjavik", "Rome", None]), 24_000)

    def build_stream(rows, max_groups):
        stream = sc.GroupedStream(2, 200, seed=1, max_groups=max_groups, **WINDOW_OPTIONS[windows])
        return stream.update(points[rows], groups[rows], times=times[rows])

    stream = build_stream(slice(4 if is_merged else None), 1)
    stream = sc.loads(sc.dumps(stream.merge(build_stream(slice(4, None), 3)) if is_merged else stream))
    result = stream.erase_rows(group="Reykjavik")
    assert result.ids and all(row_id % 4 == 1 for row_id in result.ids)
    assert stream.count == 24_000 - result.row_count == 6000 + stream.ungrouped_count
    data = serialize_every_way(stream)
    assert b"Reykjavik" not in data and find_stored_values(data, points[1::4]) == []
    row_id = next(row_id for row_id in stream.coreset().ids if row_id % 4 == 2)
    assert stream.erase_rows(row_id).ids == [row_id]
    assert find_stored_values(sc.dumps(stream), points[row_id]) == []


def test_a_group_whose_rows_are_all_erased_is_removed():
    stream = sc.GroupedStream(1).update([[1.5], [2.5], [3.5]], ["Ada", "Bo", None], ids=[1, 2, 3])
    assert stream.erase_rows([1, 3]).row_count == 2
    assert (list(stream.groups), stream.coreset().ids.tolist()) == (["Bo"], [2])
    assert find_stored_values(serialize_every_way(stream), [1.5, 3.5]) == []


@pytest.mark.parametrize("ids", [[10, 11, 12, 13], ["a", "b", "c", "d"]])
def test_a_replay_or_a_merge_does_not_restore_a_row(ids):
    def build_stream(seed):
        return sc.CoresetStream(1, seed=seed).update([[0], [1], [2], [3]], ids=ids)

    first, second, backup = map(build_stream, range(3))
    first.erase_rows(ids[0])
    second.erase_rows(str(ids[1]))
    merged = sc.loads(sc.dumps(first)).merge(second).merge(backup).update([[0], [1], [2], [3]], ids=ids)
    assert sorted(merged.coreset().ids.tolist()) == [ids[2]] * 4 + [ids[3]] * 4
    assert (merged.count, second.count, backup.count) == (8, 3, 4)
    with pytest.raises(sc.InvalidInput, match="row 2"):
        merged.update([[0], [1], [np.nan]], ids=ids[:3])


def test_a_default_id_matches_only_the_same_row_of_another_stream():
    stream, other = sc.CoresetStream(1).update([[0], [1]]), sc.CoresetStream(1).update([[5], [6]])
    backup = sc.loads(sc.dumps(stream))
    stream.erase_rows(0)
    coreset = stream.merge(other).merge(backup).coreset()
    assert (coreset.points[:, 0].tolist(), coreset.ids.tolist()) == ([1, 5, 6, 1], [1, 2, 3, 5])


def test_an_erasure_before_the_first_row_outlasts_schema_inference():
    stream = sc.CoresetStream(2, features="auto")
    stream.erase_rows([7])
    stream = sc.loads(sc.dumps(stream)).update(generate_customers(50), ids=np.arange(50))
    assert 7 not in stream.coreset().ids
    assert stream.count == 49


def test_hashes_depend_on_the_salt():
    streams = [sc.CoresetStream(1) for _ in range(2)]
    for stream in streams:
        stream.erase_rows("ada")
    first, second = (next(iter(get_state(stream).erasures.hashes.values())).ids for stream in streams)
    assert first.isdisjoint(second)


def test_every_changed_segment_gets_a_new_name():
    points, ids, times = generate_rows(20_000)
    stream = sc.CoresetStream(5, 200, panes="1h:1d", seed=1).update(points, times=times, ids=ids)
    stored = {name: encode() for name, encode in split_stream(stream)[1].items()}
    revision, sections = get_state(stream).revision, get_state(stream).list_sections()
    stream.erase_rows(ids[::9])
    head, encoders = split_stream(stream)
    segments = {name: stored.get(name) or encode() for name, encode in encoders.items()}
    assert sc.dumps(join_stream(head, segments)) == sc.dumps(stream)
    assert get_state(stream).revision != revision
    assert all(get_state(stream).list_sections()[name][0] != section[0] for name, section in sections.items())


def test_sparse_rows_and_items_can_be_erased():
    matrix = sparse.random_array((8_000, 100), density=0.05, rng=0, format="csr")
    streams = [
        sc.CoresetStream(2, 20, seed=0).update(matrix),
        sc.CoresetStream(2, 20, metric=lambda a, b: abs(a - b), panes="1s:1m", seed=0).update(
            list(range(300)), times=START + np.arange(300) / 100
        ),
    ]
    for stream in streams:
        count, erased = stream.count, stream.coreset().ids[:3]
        stream.erase_rows(erased)
        assert not np.isin(erased, stream.coreset().ids).any()
        assert stream.coreset().weights.sum() == pytest.approx(count - 3)


@pytest.mark.parametrize("case", CASES)
def test_a_stream_that_version_1_stored_can_be_erased_from(case):
    stream = sc.loads(msgpack.unpackb((STORAGE / f"upgrade_samples/{case}.msgpack").read_bytes())["stream"])
    count, erased = stream.count, get_overall_coreset(stream).ids[:2].tolist()
    assert sorted(stream.erase_rows(erased).ids) == sorted(erased)
    loaded = sc.loads(sc.dumps(stream))
    assert loaded.count == count - 2
    assert set(erased).isdisjoint(get_overall_coreset(loaded).ids.tolist())
    if isinstance(loaded, sc.GroupedStream):
        name = next(iter(loaded.groups))
        loaded.erase_rows(group=name)
        assert name.encode() not in sc.dumps(sc.loads(sc.dumps(loaded)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "exactly one"),
        ({"ids": [1], "where": "age>1"}, "exactly one"),
        ({"ids": [1.5]}, "ids must be"),
        ({"where": []}, "every row"),
        ({"where": "height>1"}, "height"),
        ({"group": "Oslo"}, "no groups"),
    ],
)
def test_invalid_arguments_change_nothing(arguments, message):
    stream = sc.CoresetStream(2, features="auto").update(generate_customers(50))
    data = sc.dumps(stream)
    with pytest.raises(sc.InvalidInput, match=message):
        stream.erase_rows(**arguments)
    assert sc.dumps(stream) == data


def test_the_first_rows_that_an_erasure_drops_are_logged(caplog):
    stream = sc.CoresetStream(2).update([[0.0], [1.0]], ids=[0, 1])
    stream.erase_rows(ids=[1])
    assert stream.update([[1.0]], ids=[1]).update([[1.0]], ids=[1]).count == 1
    assert [message.partition(" that")[0] for message in caplog.messages] == ["dropped 1 rows"]
