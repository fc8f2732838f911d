import math
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_coreset.errors import InvalidInput
from stream_coreset.schema.frames import build_column, to_frame
from stream_coreset.schema.labels import normalize_label
from stream_coreset.schema.values import (
    ColumnIds,
    parse_labels,
    parse_numbers,
    parse_timestamps,
    parse_vectors,
)

MARCH_1 = datetime(2024, 3, 1, tzinfo=UTC).timestamp()


def list_outcomes(parsed):
    invalid = np.zeros(len(parsed.values), bool) if parsed.invalid is None else parsed.invalid
    return [
        "invalid" if is_invalid else None if np.isnan(value).any() else value.tolist()
        for value, is_invalid in zip(parsed.values, invalid, strict=True)
    ]


def assert_outcomes(parse, cases):
    """Check each value alone, where its column is typed, and all together, where the column is text."""
    values, expected = zip(*cases, strict=True)
    assert [list_outcomes(parse(build_column("x", [value])))[0] for value in values] == list(expected)
    assert list_outcomes(parse(build_column("x", values))) == list(expected)


def test_numbers():
    cases = [
        (1, 1),
        (1.5, 1.5),
        (" 1.5 ", 1.5),
        ("1e3", 1000),
        (True, 1),
        ("False", 0),
        (Decimal("2.25"), 2.25),
    ]
    cases += [(np.int8(3), 3), (10**400, math.inf), (2**70, 2.0**70)]
    cases += [(value, None) for value in (None, math.nan, "", "?", "NA", " null", "nan", pd.NA)]
    cases += [(value, "invalid") for value in ("12 kg", "1,5", [1], date(2024, 3, 1), b"\xff", "\ud800")]
    assert_outcomes(parse_numbers, cases)


def test_vectors():
    cases = [
        (value, [1, 2.5]) for value in ([1, 2.5], (1, 2.5), "[1, 2.5]", "[ 1.  2.5]", "{1,2.5}", ["1", 2.5])
    ]
    cases += [(np.array([1, 2.5], np.float32), [1, 2.5]), (None, None), ("", None)]
    cases += [(value, "invalid") for value in ([1], [1, 2, 3], [], [1, None], 7, "[1, a]", [[1], [2]])]
    assert_outcomes(lambda column: parse_vectors(column, 2), cases)


def test_timestamps():
    texts = ["2024-03-01", "20240301", "2024-03-01T00:00Z", "2024-03-01 00:00:00 UTC", "20240301000000"]
    texts += [
        "2024-03-01T01:00:00+01:00[Europe/Oslo]",
        "2024-03-01T01:00[Europe/Oslo]",
        "2024-02-29T19:00-0500",
    ]
    others = [20240301, date(2024, 3, 1), datetime(2024, 3, 1), pd.Timestamp("2024-03-01T01:00+01:00")]
    epochs = [int(MARCH_1) * ticks for ticks in (1, 10**3, 10**6, 10**9)]
    cases = [(value, MARCH_1) for value in (*texts, *others, *epochs, *map(str, epochs))]
    cases += [(value, None) for value in (None, "", "NaT", pd.NaT)]
    cases += [
        (value, "invalid") for value in (2500, "15m", "now", True, [1], "2024-13-01", 20241301, math.inf)
    ]
    assert_outcomes(parse_timestamps, cases)


def test_a_stated_unit_is_used_unless_the_magnitude_contradicts_it():
    cases = [(2500, 2.5), (MARCH_1 * 1e3, MARCH_1), ("2024-03-01", MARCH_1), (MARCH_1, "invalid")]
    assert_outcomes(lambda column: parse_timestamps(column, "ms"), [*cases, (MARCH_1 * 1e6, "invalid")])


@pytest.mark.parametrize("suffix", ["", "Z", "+05:30", ".123456789Z", ".5-08:00"])
@pytest.mark.parametrize("separator", ["T", " "])
def test_long_timestamp_columns_match_datetime(separator, suffix):
    seconds = np.random.default_rng(0).integers(0, 4e9, 3000).astype("datetime64[s]")
    texts = [text.replace("T", separator) + suffix for text in np.datetime_as_string(seconds).tolist()]
    moments = map(datetime.fromisoformat, texts)
    expected = [moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() for moment in moments]
    column = pl.Series([*texts, "24-03-01T00:00:00", "2024-02-30T00:00:00", "20240301", None])
    assert list_outcomes(parse_timestamps(column)) == [*expected, "invalid", "invalid", MARCH_1, None]


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(
    st.lists(
        st.none()
        | st.booleans()
        | st.integers()
        | st.floats()
        | st.text("07.- \t\x1f\xa0a", max_size=4)
        | st.sampled_from(["True", "FALSE"]),
        max_size=4,
    )
)
def test_labels_of_a_column_match_the_scalar_rule(values):
    assert parse_labels(build_column("x", values)).to_list() == list(map(normalize_label, values))


def test_text_ids_become_integers_only_in_an_untyped_format():
    rows = np.arange(4)
    text = pl.Series(["7", "007", " a ", "8.0"])
    assert ColumnIds(text).take(rows).tolist() == ["7", "007", "a", "8.0"]
    assert ColumnIds(text, is_untyped=True).take(rows).tolist() == [7, "007", "a", 8]
    assert ColumnIds(pl.Series([7, "7", 8.0, 2**63], dtype=pl.Object)).take(rows).tolist() == [
        7,
        "7",
        8,
        str(2**63),
    ]


def test_every_table_type_gives_the_same_frame():
    records = [
        {"n": 1, "text": "a", "at": datetime(2024, 3, 1), "v": [1.0, 2.0], "user": {"age": 30}},
        {"n": None, "text": None, "at": None, "v": None, "user": None},
    ]
    expected = [(1, "a", datetime(2024, 3, 1), [1, 2], 30), (None,) * 5]
    pandas_table = pd.DataFrame(records)
    tables = [records, pl.DataFrame(records), pa.Table.from_pylist(records), pandas_table.convert_dtypes()]
    tables += [pandas_table.astype({"text": "category", "n": "Int8"}), pl.DataFrame(records).to_dict()]
    for table in tables:
        frame = to_frame(table)
        assert (frame.columns, frame.rows()) == (["n", "text", "at", "v", "user.age"], expected)
    assert to_frame(records[0]).rows() == to_frame(pandas_table.iloc[0]).rows() == expected[:1]
    with pytest.raises(InvalidInput, match="2 columns named 'x'"):
        to_frame(pd.DataFrame([[1, 2]], columns=["x", "x"]))
