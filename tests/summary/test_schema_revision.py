"""Inferred schemas after saving, erasing and merging, and columns that appear after inference."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import stream_coreset as sc
from stream_coreset.schema.column_types import INFERENCE_ROW_COUNT

ROWS = np.arange(12_000)
ORDERS = pl.DataFrame(
    {
        "price": np.random.default_rng(0).normal(size=len(ROWS)),
        "plan": np.array(["free", "plus", "pro"])[ROWS % 3],
        "email": [f"person{row}@example.org" for row in ROWS],
        "at": (1_700_000_000 + 60 * ROWS).astype("datetime64[s]").astype("datetime64[us]"),
    }
)
FINAL = ORDERS[:INFERENCE_ROW_COUNT]


def create_stream(**options):
    return sc.CoresetStream(2, 100, **{"features": "auto", "seed": 0} | options)


def reload_stream(stream):
    return sc.loads(sc.dumps(stream))


def erase_unknown_id(stream):
    stream.erase_rows(ids=["unknown"])
    return stream


def list_feature_names(stream):
    return sorted(feature.name for feature in stream.schema.features)


@pytest.mark.parametrize("row_count", [1, 3])
@pytest.mark.parametrize(
    "discard_log",
    [
        reload_stream,
        lambda stream: pickle.loads(pickle.dumps(stream)),
        erase_unknown_id,
        lambda stream: create_stream(keep_columns=["at"]).merge(stream),
    ],
)
def test_a_schema_of_a_few_rows_is_inferred_again_with_later_rows(discard_log, row_count):
    stream = discard_log(create_stream(keep_columns=["at"]).update(ORDERS[:row_count]))
    assert list_feature_names(stream) == (["price"] if row_count == 3 else ["email", "plan", "price"])
    stream.update(ORDERS[row_count:40]).update(ORDERS[40:90])
    assert stream.schema == create_stream(keep_columns=["at"]).update(ORDERS[:90]).schema
    records = stream.coreset().records
    assert records["price"].equals(ORDERS["price"][:90])
    assert records["plan"].null_count() == (3 if row_count == 3 else 0)
    assert b"@example.org" not in sc.dumps(stream)


def test_a_loaded_grouped_stream_revises_its_schema_however_the_later_rows_are_batched():
    groups, results = np.array(["north", "south"])[ROWS % 2], []
    saved = sc.dumps(sc.GroupedStream(2, 100, features="auto", seed=0).update(ORDERS[:3], groups[:3]))
    for cuts in ([], [1, 2, 300, 5_500]):
        stream = sc.loads(saved)
        for rows in np.split(ROWS[3:6_000], cuts):
            stream.update(ORDERS[rows], groups[rows]).coreset()
        results.append(sc.dumps(stream))
    assert results[0] == results[1]
    assert (list_feature_names(stream), stream.coreset(group="north").count) == (["plan", "price"], 3_000)


def test_saving_after_every_row_never_makes_free_text_a_feature_again():
    stream = create_stream().update(ORDERS[:2])
    for row in range(2, 7):
        stream = reload_stream(stream).update(ORDERS[row : row + 1])
        assert "email" in stream.schema.ignored


def test_a_loaded_stream_keeps_a_category_that_its_small_coreset_does_not_repeat():
    table = ORDERS[:4_000].with_columns(plan=pl.Series([f"plan {row % 60}" for row in range(4_000)]))
    stream = reload_stream(sc.CoresetStream(2, 30, features="auto", seed=0).update(table))
    assert list_feature_names(stream.update(table[:1])) == ["plan", "price"]


@pytest.mark.parametrize("first_rows", [FINAL, FINAL.with_columns(coupon=None)])
@pytest.mark.parametrize(
    "convert", [pl.DataFrame.to_dicts, lambda frame: pd.DataFrame(frame.to_dict(as_series=False))]
)
def test_a_column_that_appears_after_inference_is_reported_once_and_can_be_added(first_rows, convert, caplog):
    stream, later = reload_stream(create_stream().update(first_rows)), ORDERS[:50].with_columns(coupon="plan")
    expected = reload_stream(stream).update(convert(ORDERS[:50])).update(convert(ORDERS[:50]))
    assert sc.dumps(stream.update(convert(later)).update(convert(later))) == sc.dumps(expected)
    (message,) = caplog.messages
    assert "not clustering on 'coupon'" in message and "add_features" in message
    stream = sc.convert_stream(stream, add_features={"coupon": "categorical"}, drop_columns="plan")
    assert stream.update(convert(later)).coreset().estimate_share("coupon=null").value < 1


def test_a_late_column_is_reported_in_the_batch_that_ends_inference_and_in_single_dicts(caplog):
    table = ORDERS[:5_100].with_columns(coupon=pl.when(pl.int_range(5_100) >= 5_000).then("plan"))
    assert (create_stream().update(table).count, len(caplog.messages)) == (5_100, 1)
    stream, record = create_stream().update(table[:5_000]), {"price": 1.5, "plan": "pro", "coupon": None}
    stream.update(record).update(record)
    assert len(caplog.messages) == 1
    stream.update(record | {"coupon": "A"})
    assert (stream.coreset().count, len(caplog.messages)) == (5_003, 2)


def test_late_columns_that_cannot_be_features_or_were_not_requested_are_not_reported(caplog):
    later = ORDERS[:50].with_columns(note="email", copies=pl.col("price").abs())
    assert create_stream().update(FINAL).update(later, weights=later["copies"]).count == 5_050
    assert create_stream(features=["price"]).update(FINAL).update(later).count == 5_050
    assert caplog.messages == []


def test_an_invalid_value_in_a_kept_column_raises():
    stream = create_stream(features=["plan"], keep_columns=["price"]).update(FINAL)
    with pytest.raises(sc.InvalidInput, match="row 1 has a value in 'price' that is not a number"):
        stream.update([{"plan": "pro", "price": 1.5}, {"plan": "pro", "price": "on request"}])


@pytest.mark.parametrize("row_count", [200, INFERENCE_ROW_COUNT])
def test_a_merge_refuses_a_feature_that_the_other_stream_ignored(row_count):
    streams = [
        reload_stream(create_stream().update(table))
        for table in (ORDERS[:row_count], FINAL.with_columns(plan="email"))
    ]
    saved = list(map(sc.dumps, streams))
    for first, second in (streams, streams[::-1]):
        with pytest.raises(sc.InvalidInput, match=r"only .* has 'plan' \(categorical\)"):
            first.merge(second)
    assert list(map(sc.dumps, streams)) == saved


@pytest.mark.parametrize("table", [ORDERS[:3], FINAL.with_columns(plan=None)])
def test_a_merge_keeps_a_feature_that_the_other_stream_had_too_few_values_of(table):
    saved = [sc.dumps(create_stream().update(rows)) for rows in (table, ORDERS[6_000:])]
    for first, second in (saved, saved[::-1]):
        merged = sc.loads(first).merge(sc.loads(second))
        assert (list_feature_names(merged), merged.count) == (["plan", "price"], len(table) + 6_000)
        null_share = merged.coreset().estimate_share("plan=null").value
        assert null_share == pytest.approx(len(table) / merged.count, abs=0.1)
