"""Common usage errors, which must raise instead of giving a wrong result."""

from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

import stream_coreset as sc
from tests.support import reference

TABLE = pd.DataFrame(reference.generate_blobs(500, 2), columns=["a", "b"])
SWAPPED = TABLE[["b", "a"]]
RENAMED = TABLE.rename(columns={"b": "c"})


def build_coreset(table, **options):
    return sc.CoresetStream(3, seed=0, **options).update(table).coreset()


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: sc.compare(build_coreset(TABLE), build_coreset(SWAPPED)), "columns"),
        (lambda: build_coreset(TABLE).cost(build_coreset(RENAMED).solve()), "no column 'c'"),
        (lambda: build_coreset(TABLE).solve(previous=build_coreset(RENAMED).solve()), "no column 'b'"),
        (lambda: build_coreset(TABLE, scale=RENAMED.std()), "no column 'c'"),
        (lambda: build_coreset(TABLE["a"]), "to_frame"),
        (lambda: build_coreset(pl.Series([1.0, 2.0])), "to_frame"),
        (lambda: build_coreset(TABLE.assign(b=np.nan)), "NaN, in column 'b'"),
        (lambda: sc.GroupedStream().update(TABLE, "a"), "column's name"),
        (lambda: sc.GroupedStream().update(TABLE, [["x"], ["x", "y"]]), "groups"),
        (lambda: sc.CoresetStream(half_life=9).update([[1], [2]], times=["0s", "60s"]), "times"),
        (lambda: sc.CoresetStream(half_life=9).update([[1]], times=[timedelta(seconds=5)]), "times"),
        (lambda: sc.loads("saved.bin"), "read_bytes"),
        (lambda: sc.Coreset.union(build_coreset(TABLE)), "list"),
    ],
)
def test_a_usage_error_is_rejected_with_its_cause(invalid_call, message):
    with pytest.raises(sc.InvalidInput, match=message):
        invalid_call()


def test_valid_calls_that_resemble_usage_errors_succeed():
    assert build_coreset(TABLE.iloc[0]).points.shape == (1, 2)
    assert (
        build_coreset(TABLE["a"], dimensions=1).count == build_coreset(TABLE, scale=TABLE.std()).count == 500
    )
    assert sc.compare(build_coreset(TABLE), build_coreset(TABLE, size=300, panes="1h:1d")).changes == []


def test_named_scale_is_matched_to_columns_by_name():
    coreset = build_coreset(TABLE, scale=SWAPPED.std())
    expected = ((TABLE / TABLE.std()) ** 2).to_numpy().sum()
    assert coreset.cost([[0, 0]]).value == pytest.approx(expected)
