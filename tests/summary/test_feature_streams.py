"""Streams that store raw records: schema inference, batching, storage, merging and accuracy."""

import pickle
import subprocess
import sys
import zlib

import msgpack
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import stream_coreset as sc
from stream_coreset.schema.column_types import INFERENCE_ROW_COUNT
from stream_coreset.storage.streams import join_stream, split_stream
from stream_coreset.summary.provisional_schema import MIN_RELIABLE_ROW_COUNT
from tests.support import reference

START = 1_700_000_000
STORED_COLUMNS = ["price", "age", "plan", "churned"]


def generate_customers(row_count, seed=0):
    rng = np.random.default_rng(seed)
    segments = rng.integers(3, size=row_count)
    ages = np.round(rng.normal(30 + 12 * segments, 3), 1)
    return pl.DataFrame(
        {
            "customer_id": np.arange(row_count),
            "email": [f"person{row}@example.org" for row in range(row_count)],
            "price": rng.normal(5_000 * segments, 900),
            "age": pl.Series(np.where(rng.random(row_count) < 0.1, np.nan, ages), nan_to_null=True),
            "plan": np.array(["basic", "plus", "premium with support"])[(segments + (ages % 5 < 1)) % 3],
            "churned": np.where(rng.random(row_count) < 0.2, "yes", "no"),
        }
    )


CUSTOMERS = generate_customers(30_000)


def create_stream(size=100, stream_type=sc.CoresetStream, **options):
    return stream_type(3, size, **{"features": "auto", "keep_columns": ["churned"], "seed": 0} | options)


def assert_records_are_input_rows(coreset, table=CUSTOMERS):
    expected = table[np.array(coreset.ids)].select(STORED_COLUMNS)
    assert_frame_equal(coreset.records.select(STORED_COLUMNS), expected, check_exact=True)


def list_feature_types(stream):
    return {feature.name: feature.type for feature in stream.schema.features}


def test_kept_rows_are_raw_input_rows_and_ignored_columns_are_not_stored():
    for row_count in (1, 300, len(CUSTOMERS)):
        stream = create_stream(exclude_columns=["email", "customer_id"]).update(CUSTOMERS.head(row_count))
        coreset = sc.loads(sc.dumps(sc.loads(sc.dumps(stream)).coreset()))
        assert list_feature_types(stream) == {"price": "numeric", "age": "numeric", "plan": "categorical"}
        assert coreset.count == row_count == pytest.approx(coreset.weights.sum())
        assert_records_are_input_rows(coreset)
        assert b"@example.org" not in sc.dumps(stream)


@settings(derandomize=True, deadline=None, max_examples=6)
@given(
    st.lists(
        st.tuples(
            st.integers(0, 40) | st.integers(0, 30_000),
            st.sampled_from(["save", "pickle", "query", "thread"]),
        ),
        min_size=2,
        max_size=6,
    ),
    st.sampled_from([{}, {"half_life": 9_000}, {"panes": "1h:3h"}]),
)
def test_batching_saving_querying_and_threads_change_no_byte(cuts, options):
    times, start = START + np.arange(len(CUSTOMERS)), 0
    stream = create_stream(threads=2 if cuts[0][1] == "thread" else 1, **options)
    for stop, action in [*sorted(cuts), (len(CUSTOMERS), "")]:
        stream.update(CUSTOMERS[start:stop], times=times[start:stop])
        start = stop
        if action == "save" and not 0 < stop < MIN_RELIABLE_ROW_COUNT:
            stream = sc.loads(sc.dumps(stream))
        elif action == "pickle" and not 0 < stop < MIN_RELIABLE_ROW_COUNT:
            stream = pickle.loads(pickle.dumps(stream))
        elif action == "query":
            assert stream.coreset().count == stop
    assert sc.dumps(stream) == sc.dumps(create_stream(**options).update(CUSTOMERS, times=times))


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: pd.DataFrame(frame.to_dict(as_series=False)),
        lambda frame: pa.table(frame.to_dict(as_series=False)),
        pl.DataFrame.to_dicts,
        lambda frame: [
            {name: value for name, value in row.items() if value is not None} for row in frame.to_dicts()
        ],
    ],
)
def test_every_table_type_gives_the_same_rows_in_any_column_order(convert):
    stream = create_stream().update(convert(CUSTOMERS[:6_000]))
    stream.update(convert(CUSTOMERS[6_000:7_000].select(reversed(CUSTOMERS.columns), extra=pl.lit(1))))
    coreset, expected = stream.coreset(), create_stream().update(CUSTOMERS[:7_000]).coreset()
    assert_records_are_input_rows(coreset)
    assert coreset.weights.sum() == pytest.approx(expected.weights.sum())


def test_single_dicts_give_the_schema_and_bytes_of_one_batch():
    rows = [{"zip": "10115", "amount": 3.5}, {"zip": "10115"}]
    rows += [{"zip": f"EC{row % 3}", "amount": row % 7 + 0.5, "late": "ab"[row % 2]} for row in range(40)]
    stream = sc.CoresetStream(2, features="auto", seed=0)
    for row in rows:
        stream.update(row)
    assert list_feature_types(stream) == {"zip": "categorical", "amount": "numeric", "late": "categorical"}
    assert sc.dumps(stream) == sc.dumps(sc.CoresetStream(2, features="auto", seed=0).update(rows))


def test_the_caller_may_overwrite_a_table_after_an_update():
    values, stream = np.zeros(20), sc.CoresetStream(2, features=["x"], seed=0)
    for step in range(5):
        values[:] = step + 0.5
        stream.update(pl.DataFrame({"x": values}))
    assert stream.coreset().records["x"].to_list() == np.repeat(np.arange(5) + 0.5, 20).tolist()


@pytest.mark.parametrize("row_count", [200, 6_000])
@pytest.mark.parametrize(
    ("table", "arguments", "message"),
    [
        (CUSTOMERS[:3].with_columns(price=pl.Series(["1", "cheap", "3"])), {}, "row 1 .* 'price'"),
        (CUSTOMERS[:3].with_columns(price=pl.Series([1.0, 2, np.inf])), {}, "row 2 .* 'price'"),
        (CUSTOMERS[:3].with_columns(price=pl.Series([1e200, 2, 3])), {}, "row 0 .* 'price'"),
        (CUSTOMERS[:3].drop("plan"), {}, "no column 'plan'"),
        (CUSTOMERS[:3], {"weights": [1, -1, 1]}, "row 1 has a negative weight"),
        (CUSTOMERS[:3], {"ids": [1, 2]}, "ids must have one value"),
        (np.zeros((3, 2)), {}, "table with named columns"),
    ],
)
def test_invalid_input_names_its_cause_and_changes_nothing(row_count, table, arguments, message):
    stream, control = (create_stream().update(CUSTOMERS[:row_count]) for _ in range(2))
    with pytest.raises(sc.InvalidInput, match=message):
        stream.update(table, **arguments)
    assert sc.dumps(stream.update(CUSTOMERS[:9])) == sc.dumps(control.update(CUSTOMERS[:9]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": ["prize"]}, "unknown column 'prize'"),
        ({"exclude_columns": STORED_COLUMNS}, "no column can be a feature"),
        ({"features": "auto", "scale": [1, 2]}, "scale"),
        ({"features": "auto", "metric": "cosine"}, "needs one vector"),
        ({"features": "auto", "metric": lambda a, b: 0}, "callable"),
    ],
)
def test_unusable_options_are_rejected(options, message):
    with pytest.raises(sc.InvalidInput, match=message):
        sc.CoresetStream(3, **options).update(CUSTOMERS[:300])


def test_values_that_a_later_schema_cannot_store_and_infinite_kept_values_become_null():
    stream = sc.CoresetStream(2, features=["x", "y"], keep_columns=["z"], seed=0)
    stream.update({"x": "unknown", "y": 0.5, "z": np.inf})
    stream.update([{"x": row + 0.5, "y": 0.5, "z": 1.5} for row in range(30)])
    records = sc.loads(sc.dumps(stream)).coreset().records
    assert records.head(2).rows() == [(None, 0.5, None), (0.5, 0.5, 1.5)]


def test_a_column_passed_as_weights_is_not_a_feature():
    table = CUSTOMERS[:300].with_columns(copies=pl.col("price").abs() / 7)
    assert "copies" in create_stream().update(table, weights=table["copies"]).schema.ignored


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_lone_vector_keeps_its_units_and_a_null_one_is_counted_without_weight(metric):
    points = reference.generate_blobs(25_000, 8).astype(np.float32)
    table = pl.concat(
        [pl.DataFrame({"embedding": points})[:, :], pl.DataFrame({"embedding": [None]})],
        how="vertical_relaxed",
    )
    stream = sc.CoresetStream(5, 500, metric=metric, features="auto", seed=0).update(table)
    coreset = sc.loads(sc.dumps(stream)).coreset()
    assert (coreset.count, coreset.weights.sum()) == (25_001, pytest.approx(25_000))
    np.testing.assert_array_equal(coreset.points, points[coreset.ids])
    true_cost = (reference.compute_distances(points, points[:5], metric).min(axis=1) ** 2).sum()
    assert coreset.cost(points[:5]).value == pytest.approx(true_cost, rel=0.02)
    labels, distances = coreset.solve(seed=0).assign(table.tail(2))
    assert ((labels == -1).tolist(), np.isnan(distances).tolist()) == ([False, True], [False, True])
    if metric == "cosine":
        with pytest.raises(sc.InvalidInput, match="zero vector"):
            stream.update([{"embedding": [0.0] * 8}])


def test_rows_without_any_feature_value_are_counted_but_form_no_cluster():
    rows = [{"price": row % 3 * 10 + row / 100, "age": row % 3 // 2 * 50 - row / 10} for row in range(60)]
    coreset = sc.CoresetStream(3, features="auto").update([*rows, *[{"price": None}] * 40]).coreset()
    solution, expected = coreset.solve(), sc.CoresetStream(3, features="auto").update(rows).coreset().solve()
    assert solution.center_values == expected.center_values
    assert coreset.cost(solution).value == pytest.approx(expected.cost)
    assert sum(profile.weight for profile in coreset.profile_clusters(solution)) == 60
    assert (coreset.count, coreset.estimate_share("price=null").value) == (100, 0.4)


def test_a_null_vector_beside_other_features_survives_saving():
    rows = [{"v": None if row % 5 == 0 else [row, 0.1], "kind": "ab"[row % 2]} for row in range(30)]
    coreset = sc.loads(sc.dumps(sc.CoresetStream(2, features=["v", "kind"]).update(rows))).coreset()
    assert coreset.records.to_dicts() == rows


def test_a_category_and_a_scale_that_appear_late_are_sampled_accurately():
    late = generate_customers(1_500, seed=1).with_columns(plan=pl.lit("new"), price=pl.col("price") + 40_000)
    coreset = create_stream(1_000).update(CUSTOMERS).update(late).coreset()
    is_late = (coreset.records["plan"] == "new").to_numpy()
    assert coreset.weights[is_late].sum() == pytest.approx(1_500, rel=0.03)
    late_mean = np.average(coreset.records["price"].to_numpy()[is_late], weights=coreset.weights[is_late])
    assert late_mean == pytest.approx(late["price"].mean(), rel=0.01)


def test_partitions_with_different_scales_and_categories_merge_accurately():
    table = CUSTOMERS.sort("plan", "price")
    streams = [
        create_stream(2_000, seed=index).update(part) for index, part in enumerate(table.iter_slices(7_500))
    ]
    assert len({stream.coreset().encoding for stream in streams}) == 4
    merged = create_stream(2_000)
    for stream in streams:
        merged.merge(sc.loads(sc.dumps(stream)))
    assert_records_are_input_rows(merged.coreset(), table)
    for coreset in (merged.coreset(), sc.Coreset.union(stream.coreset() for stream in streams).reduced()):
        for features, tolerance in ((None, 0.01), (["age", "plan"], 0.03)):
            solution = coreset.solve(4, features=features, seed=0)
            points, kept = (solution.encoding.encode_rows(rows) for rows in (table, coreset.records))
            for centers in [solution.centers, *reference.sample_center_sets(points, 4, 5)]:
                estimate = reference.compute_cost(kept, centers, coreset.weights)
                assert estimate == pytest.approx(reference.compute_cost(points, centers), rel=tolerance)


@pytest.mark.parametrize("row_counts", [(0, 300), (300, 0), (2, 300), (2, 6_000), (6_000, 2)])
def test_a_provisional_schema_adapts_in_a_merge(row_counts):
    first, second = row_counts
    other = create_stream().update(CUSTOMERS[first : first + second])
    saved = sc.dumps(other)
    coreset = create_stream().update(CUSTOMERS[:first]).merge(other).coreset()
    assert (coreset.count, coreset.records.columns, sc.dumps(other)) == (
        first + second,
        STORED_COLUMNS,
        saved,
    )
    assert_records_are_input_rows(coreset)


@pytest.mark.parametrize(
    ("create_other", "message"),
    [
        (
            lambda: create_stream(exclude_columns=["age"]).update(CUSTOMERS[:6_000]),
            "only one of them has 'age'",
        ),
        (lambda: create_stream().update(CUSTOMERS[:9].drop("age")), "no column 'age'"),
        (lambda: sc.CoresetStream(3, 100).update([[1, 2]]), "only one of them has features"),
    ],
)
def test_streams_with_different_features_do_not_merge(create_other, message):
    stream = create_stream().update(CUSTOMERS[:6_000])
    saved = sc.dumps(stream)
    with pytest.raises(sc.InvalidInput, match=message):
        stream.merge(create_other())
    assert sc.dumps(stream) == saved


def test_groups_and_panes_keep_their_records_however_batched():
    table, times = CUSTOMERS[:8_000], START + np.arange(8_000)
    groups = np.where(np.arange(8_000) % 3, "north", "south")
    batched, stream = (create_stream(stream_type=sc.GroupedStream, panes="10m:1h") for _ in range(2))
    batched.update(table, groups, times=times)
    for rows in np.split(np.arange(8_000), [1, 3, 50, 4_000, 5_500, 5_600]):
        if stream.update(table[rows], groups[rows], times=times[rows]).count >= INFERENCE_ROW_COUNT:
            stream = pickle.loads(pickle.dumps(stream))
    assert sc.dumps(stream) == sc.dumps(batched)
    coreset = sc.loads(sc.dumps(stream)).coreset(START + 6_000, group="south")
    assert coreset.count == ((times >= coreset.since) & (groups == "south")).sum()
    assert set(groups[coreset.ids]) == {"south"}
    assert_records_are_input_rows(coreset)


@pytest.mark.parametrize("is_grouped", [False, True])
def test_pickle_of_a_short_stream_holds_no_ignored_column(is_grouped):
    table = pl.DataFrame(
        {"price": np.linspace(0.5, 9, 100), "email": [f"{n}@example.org" for n in range(100)]}
    )
    arguments = (table, ["north"] * 100) if is_grouped else (table,)
    stream = (sc.GroupedStream if is_grouped else sc.CoresetStream)(2, features="auto").update(*arguments)
    assert b"@example.org" not in (saved := pickle.dumps(stream))
    assert pickle.loads(saved).update(*arguments).coreset().count == 200


def test_an_empty_range_still_has_the_schema():
    stream = create_stream(panes="1m:1h").update(CUSTOMERS[:300], times=START + 600 * (np.arange(300) // 150))
    coreset = sc.loads(sc.dumps(stream.coreset(START + 200, START + 300)))
    assert (len(coreset), coreset.schema, coreset.records.columns) == (0, stream.schema, STORED_COLUMNS)


def test_a_segment_never_changes_and_damaged_records_are_reported():
    stream, written = create_stream(), {}
    for part in CUSTOMERS.iter_slices(6_000):
        head, segments = split_stream(stream.update(part))
        for name, encode in segments.items():
            assert written.setdefault(name, encode()) == encode()
    assert sc.dumps(join_stream(head, written)) == sc.dumps(stream)
    name = next(name for name in segments if "bucket" in name)
    for column, damage in [
        ("plan", {"values": ["basic"]}),
        ("plan", {"codes": b""}),
        ("price", {"numbers": b"\0" * 8}),
        ("unknown", {}),
    ]:
        fields = msgpack.unpackb(written[name])
        fields["records"].setdefault(column, {}).update(damage)
        body = msgpack.packb(fields)[:-4]
        with pytest.raises(sc.CorruptData):
            join_stream(head, written | {name: body + zlib.crc32(body).to_bytes(4, "big")})


def test_a_stream_of_arrays_does_not_import_polars():
    script = (
        "import sys, stream_coreset as sc; sc.loads(sc.dumps(sc.GroupedStream(1).update([[1, 2]], 'a')));"
        "print('polars' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_dicts_one_at_a_time_give_the_bytes_of_one_table_and_an_invalid_one_raises_at_once():
    table = generate_customers(INFERENCE_ROW_COUNT + 1_500)
    stream, reused_record = sc.CoresetStream(3, 300, features="auto", seed=0), {}
    for index, record in enumerate(table.iter_rows(named=True)):
        reused_record |= record
        assert stream.update(reused_record).count == index + 1
        if index % 2_000 == 100:
            assert stream.coreset().count == index + 1
    for price in ("cheap", float("inf")):
        with pytest.raises(sc.InvalidInput, match="price"):
            stream.update(record).update(record | {"price": price})
    expected = sc.CoresetStream(3, 300, features="auto", seed=0).update(table).update([record] * 2)
    assert sc.dumps(stream) == sc.dumps(expected)


@pytest.mark.parametrize("operation", ["merge", "pickle", "erase", "advance"])
def test_every_operation_sees_buffered_dicts(operation):
    stream = sc.CoresetStream(2, features="auto", panes="1h:2h", seed=0)
    for record in generate_customers(50).iter_rows(named=True):
        stream.update(record)
    match operation:
        case "merge":
            stream = sc.CoresetStream(2, features="auto", panes="1h:2h").merge(stream)
        case "pickle":
            stream = pickle.loads(pickle.dumps(stream))
        case "erase":
            stream.erase_rows(ids=[49])
        case "advance":
            stream.advance(START)
    assert sorted(stream.coreset().ids) == list(range(49 if operation == "erase" else 50))


def test_durations_are_seconds_in_every_kind_of_table():
    durations = np.array([1_500, 90_000, 7], "timedelta64[ms]")
    frame = pd.DataFrame({"wait": durations})
    for table in (frame, frame.to_dict("records"), frame.to_records(False), [{"wait": d} for d in durations]):
        records = sc.CoresetStream(2, features="auto").update(table).coreset().records
        assert records["wait"].to_list() == [1.5, 90, 0.007]
