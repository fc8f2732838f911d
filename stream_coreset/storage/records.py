"""Raw records in msgpack: a map from each stored column's name to its values.

A number or time column is `{"numbers": <f8 bytes}`, with NaN for a null. A text column is
`{"values": [distinct strings], "codes": <i4 bytes}`, with -1 for a null. A vector column is
`{"vectors": matrix}`, with a row of NaN for a null.
"""

from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from stream_coreset.schema.column_types import FeatureSchema
from stream_coreset.storage.arrays import (
    StoredMatrix,
    pack_stored_points,
    pack_vector,
    unpack_matrix,
    unpack_vector,
)
from stream_coreset.storage.envelope import check_integrity, report_as_corrupt
from stream_coreset.summary.records import RawRecords

if TYPE_CHECKING:
    import polars as pl


class StoredColumn(msgspec.Struct):
    numbers: bytes = b""
    values: list[str] = []
    codes: bytes = b""
    vectors: StoredMatrix | None = None


StoredRecords = dict[str, StoredColumn]


def pack_records(records: RawRecords) -> dict[str, Any]:
    """Pack each stored column. The bytes depend only on the values, not on the frame's memory layout."""
    stored_types = records.schema.stored_types
    return {name: _pack_column(records.frame[name], stored_types[name]) for name in stored_types}


def unpack_records(stored: StoredRecords, schema: FeatureSchema, row_count: int) -> RawRecords:
    """Rebuild the frame of `row_count` rows. Raises `CorruptData` if it does not match `schema`."""
    import polars as pl

    stored_types = schema.stored_types
    check_integrity(stored.keys() == stored_types.keys(), "its columns do not match its schema")
    columns = {name: _unpack_column(stored[name], stored_types[name], row_count) for name in stored_types}
    for feature in schema.features:
        if feature.stored_type == "vector":
            width = columns[feature.sources[0]].dtype.size  # type: ignore[attr-defined]
            check_integrity(width == feature.dimensions, "a vector column has the wrong length")
    return RawRecords(schema, pl.DataFrame(columns))


def _pack_column(column: "pl.Series", stored_type: str) -> dict[str, Any]:
    if stored_type == "text":
        # A checkpoint packs many small frames, for which Polars' fixed cost per query would dominate.
        cells = column.to_list()
        values = sorted(set(cells) - {None})
        code_by_value = {value: code for code, value in enumerate([None, *values], -1)}
        codes = np.fromiter(map(code_by_value.__getitem__, cells), np.int32, len(cells))
        return {"values": values, "codes": pack_vector(codes, "<i4")}
    if stored_type == "vector":
        is_null = column.is_null().to_numpy()[:, None]
        return {"vectors": pack_stored_points(np.where(is_null, np.nan, column.to_numpy()))}
    return {"numbers": pack_vector(column.to_numpy())}


def _unpack_column(stored: StoredColumn, stored_type: str, row_count: int) -> "pl.Series":
    import polars as pl

    if stored_type == "text":
        codes = unpack_vector(stored.codes, row_count, "<i4")
        check_integrity(((codes >= -1) & (codes < len(stored.values))).all(), "a text code is out of range")
        return pl.Series([None, *stored.values], dtype=pl.String).gather(codes + 1)
    if stored_type == "vector":
        check_integrity(stored.vectors is not None, "a vector column has no data")
        assert stored.vectors is not None
        with report_as_corrupt():
            vectors = unpack_matrix(stored.vectors).copy()
        is_valid = len(vectors) == row_count and vectors.shape[1] and not np.isinf(vectors).any()
        check_integrity(is_valid, "a vector column has the wrong shape or an infinite value")
        rows = np.where(np.isnan(vectors).all(axis=1), np.nan, np.arange(row_count))
        return pl.Series(vectors).gather(pl.Series(rows, nan_to_null=True).cast(pl.Int64))
    numbers = unpack_vector(stored.numbers, row_count)
    check_integrity(not np.isinf(numbers).any(), "a stored number is infinite")
    return pl.Series(numbers, nan_to_null=True)
