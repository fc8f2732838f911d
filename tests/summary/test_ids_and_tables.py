import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import stream_coreset as sc
from tests.support import reference


@pytest.mark.parametrize(
    "build_ids",
    [
        np.asarray,
        np.ndarray.tolist,
        lambda rows: rows.astype(str),
        lambda rows: [str(row) if row % 2 else row for row in rows],
    ],
)
def test_ids_match_their_rows_after_small_batches_saving_and_merging(build_ids):
    points, streams = (
        reference.generate_blobs(60_000),
        [sc.CoresetStream(3, 200, seed=seed) for seed in range(2)],
    )
    for index, rows in enumerate(np.split(np.arange(60_000), [1, 2, 3, 4, 50, 99, 300, 25_000, 59_990])):
        streams[index % 2].update(points[rows], ids=build_ids(rows))
    coreset = sc.loads(sc.dumps(streams[0])).merge(streams[1]).coreset()
    np.testing.assert_array_equal(coreset.points, points[coreset.ids.astype(int)])


def test_invalid_points_among_single_points_change_no_byte():
    points, stream = reference.generate_blobs(9000).astype(np.float32), sc.CoresetStream(3, 50, seed=0)
    for row, point in enumerate(points):
        stream.update([point, point.tolist(), point[None], point.astype(float)][row // 7 % 4])
        if row % 1000 == 5:
            for arguments in (
                {"points": point * np.nan},
                {"points": point[:1]},
                {"points": point, "weights": -1, "times": 5},
            ):
                with pytest.raises(sc.InvalidInput):
                    stream.update(**arguments)
    assert sc.dumps(stream) == sc.dumps(sc.CoresetStream(3, 50, seed=0).update(points))


@pytest.mark.parametrize("build_table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_tables_and_their_columns_are_accepted(build_table):
    timestamps = pd.to_datetime(["2026-03-01T13:00+01:00", "2026-03-01T13:01+01:00"]).to_pydatetime().tolist()
    table, others = (
        build_table({"x": [1, 2], "y": [0.5, 1.5]}),
        build_table({"at": timestamps, "id": ["a", "b"], "v": [[1.0, 0.5], [2.0, 1.5]]}),
    )
    stream = sc.CoresetStream(1).update(table, table["x"], others["at"], others["id"]).update(others["v"])
    coreset = stream.coreset()
    assert coreset.points.tolist() == [[1, 0.5], [2, 1.5]] * 2
    assert (coreset.weights.tolist(), coreset.ids.tolist()) == ([1, 2, 1, 1], ["a", "b", 2, 3])
    assert coreset.times[:2].tolist() == [1772366400, 1772366460]
    assert coreset.cost(build_table({"y": [0.5], "x": [1]})) == coreset.cost([[1, 0.5]])
    with pytest.raises(sc.InvalidInput, match=r"row 1 .*'x'"):
        stream.update(build_table({"x": [1, None], "y": [0.5, 1.5]}))


@pytest.mark.parametrize("build_table", [pd.DataFrame, pl.DataFrame, pa.table, dict])
def test_later_tables_are_matched_by_column_name(build_table):
    stream = sc.loads(sc.dumps(sc.CoresetStream(1).update(build_table({"x": [1], "y": [2]}))))
    stream.update(build_table({"y": [4], "x": [3]})).update(
        build_table({"name": ["a"], "Y": ["6"], "x": [5]})
    )
    stream.update(pd.Series({"y": 8, "x": 7})).update([{"y": 10, "x": 9, "tags": []}]).update(
        {"y": 0, "x": -1}
    )
    assert stream.coreset().points.tolist() == [[1, 2], [3, 4], [5, 6], [7, 8], [9, 10], [-1, 0]]
    with pytest.raises(sc.InvalidInput, match="no column 'y'; its columns are 'x', 'z'"):
        stream.update(build_table({"x": [1], "z": [2]}))


def test_longitude_before_latitude_is_reordered():
    table = pd.DataFrame({"pickup_lng": [10.75], "pickup_lat": [59.9]})
    for coreset in (
        sc.CoresetStream(1, metric="haversine").update(table).coreset(),
        sc.build_coreset(table, 1, metric="haversine"),
    ):
        assert (coreset.columns, coreset.points.tolist()) == (("pickup_lat", "pickup_lng"), [[59.9, 10.75]])


def test_a_null_in_a_nullable_column_is_reported_by_row_and_column():
    table = pd.DataFrame({"x": [0.5] * 5, "y": pd.array([1, 2, 3, 4, None], "Int64")})
    with pytest.raises(sc.InvalidInput, match="row 4 has no value in 'y'"):
        sc.CoresetStream(1).update(table)


@pytest.mark.parametrize("options", [{}, {"half_life": 1e6}, {"panes": "10m:30m"}])
def test_default_ids_continue_through_merges_and_saving(options):
    points, times = reference.generate_blobs(9_000), 1e9 + np.arange(9_000) % 3_000
    first, second, third = (
        sc.CoresetStream(3, 200, seed=0, **options).update(points[rows], times=times[rows])
        for rows in np.split(np.arange(9_000), [2, 5_000])
    )
    merged = first.merge(sc.loads(sc.dumps(second.merge(third))))
    for coreset in [merged.coreset(), *([merged.coreset(1e9 + 2_000)] if "panes" in options else [])]:
        np.testing.assert_array_equal(coreset.points, points[coreset.ids])


def test_a_merge_renumbers_default_ids_and_never_given_ones():
    def merge_ids(*ids_by_batch):
        other = sc.CoresetStream(1)
        for ids in ids_by_batch:
            other.update([[5], [6]], ids=ids)
        return sc.CoresetStream(1).update([[1], [2]]).merge(other).coreset().ids.tolist()

    assert merge_ids(None) == [0, 1, 2, 3]
    assert merge_ids([7, 5]) == [0, 1, 7, 5]
    assert merge_ids(["a", 5]) == [0, 1, "a", 5]
    assert merge_ids(["a", "b"], None) == [0, 1, "a", "b", 4, 5]


def test_default_ids_of_merged_groups_match_the_overall_stream():
    first, second = (sc.GroupedStream(1).update([[start], [start + 1]], ["a", "b"]) for start in (0, 2))
    merged = first.merge(second).update([[4]], "a")
    assert [merged.coreset(group=name).ids.tolist() for name in (None, "a", "b")] == [
        [0, 1, 2, 3, 4],
        [0, 2, 4],
        [1, 3],
    ]


def test_a_union_renumbers_the_default_ids_of_whole_streams_only():
    points = np.random.default_rng(0).normal(size=(9_000, 2))
    first, second, third = np.split(points, [3_000, 7_000])
    shards = [
        sc.CoresetStream(2, 100, seed=0).update(first).coreset(),
        sc.loads(sc.dumps(sc.build_coreset(second, 2, size=100, method="sensitivity", seed=0))),
        sc.build_coreset(third, 2, size=100, seed=0),
    ]
    timed = sc.CoresetStream(2, 100, panes="1m:1h", seed=0).update(points, times=60 + np.arange(9_000) / 75)
    grouped = sc.GroupedStream(k=2, size=100, seed=0).update(points, groups=["a", "b"] * 4_500)
    for parts in (
        shards,
        [shards[0], sc.Coreset.union(shards[1:])],
        [timed.coreset(60, 120), timed.coreset(120, 180)],
        [grouped.coreset(group=name) for name in "ab"],
    ):
        union = sc.Coreset.union(parts)
        np.testing.assert_allclose(union.points, points[union.ids])
