from datetime import datetime

import numpy as np
import polars as pl
import pytest

from stream_coreset.errors import InvalidInput
from stream_coreset.schema.filters import evaluate_filters, parse_filters

FRAME = pl.DataFrame(
    {
        "price": pl.Series([0.1, 1, 1000, None], dtype=pl.Float32),
        "city": ["Oslo", " Rome", "a=b", None],
        "code": ["7", "007", "7.0", "?"],
        "flag": [True, False, True, None],
        "id": [2**60, 2**60 + 1, 0, 1],
        "at": [datetime(2024, 3, day) for day in (1, 2, 3, 4)],
    }
)


@pytest.mark.parametrize(
    ("where", "expected_rows"),
    [
        ("price>1", [2]),
        (" price <= 0.1 ", [0]),
        ("price=0.1", [0]),
        ("price==1e3", [2]),
        (["price>=1", "price<1000"], [1]),
        ("price=null", [3]),
        ("city=Rome", [1]),
        ("City='Oslo'", [0]),
        ("city=a=b", [2]),
        ("city!=Oslo", [1, 2, 3]),
        (["city=Oslo", "city=Rome"], [0, 1]),
        (["city!=Oslo", "city!=null"], [1, 2]),
        ("city=Paris", []),
        ("code=7", [0, 2]),
        ("code=007", [1]),
        ("code>6", [0, 1, 2]),
        ("flag=1", [0, 2]),
        ("flag=False", [1]),
        (f"id={2**60 + 1}", [1]),
        ("at>=2024-03-03", [2, 3]),
        ("at=2024-03-02T01:00+01:00", [1]),
    ],
)
def test_conditions_select_rows(where, expected_rows):
    conditions = parse_filters(where)
    assert np.flatnonzero(evaluate_filters(conditions, FRAME)).tolist() == expected_rows
    assert parse_filters(map(str, conditions)) == conditions


@pytest.mark.parametrize(
    "where",
    ["price", "=1", "price>", "price>high", "a=>5", "a<>b", "a=~b", "a=1 and b=2", "a=1,b=2", 5, {"a": 1}],
)
def test_a_malformed_condition_is_an_error(where):
    with pytest.raises(InvalidInput, match="where"):
        parse_filters(where)


def test_an_unknown_column_is_named():
    with pytest.raises(InvalidInput, match="no column 'cost'; its columns are 'price', "):
        evaluate_filters(parse_filters("cost>1"), FRAME)
