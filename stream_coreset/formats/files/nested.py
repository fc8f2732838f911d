"""Flattens nested columns: a field of a struct is a column with a dotted name, such as `stats.speed`."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from stream_coreset.formats.files.reader import UnreadableFileError
from stream_coreset.settings import MAX_DIMENSIONS

FieldPath = tuple[str, ...]

SPARK_VECTOR_FIELDS = frozenset({"type", "size", "indices", "values"})


def iterate_leaves(fields: Mapping[str, Any], prefix: FieldPath = ()) -> Iterator[tuple[FieldPath, Any]]:
    """Yield the path and dtype of each column of a Polars schema. Lists and Spark vectors are leaves."""
    for name, dtype in fields.items():
        if isinstance(dtype, pl.Struct) and not is_spark_vector(dtype):
            yield from iterate_leaves(dtype.to_schema(), (*prefix, name))
        else:
            yield (*prefix, name), dtype


def is_spark_vector(dtype: Any) -> bool:
    """Return whether `dtype` is the struct in which Spark ML stores dense and sparse vectors."""
    return isinstance(dtype, pl.Struct) and {field.name for field in dtype.fields} == SPARK_VECTOR_FIELDS


def select_leaves(frame: pl.DataFrame, paths: Mapping[str, FieldPath]) -> pl.DataFrame:
    """Return the named leaves. Uses Series, since an expression would treat a name like `*` as a pattern."""
    parents: dict[FieldPath, pl.DataFrame] = {(): frame}
    columns = {}
    for name, path in paths.items():
        for depth in range(1, len(path)):
            if path[:depth] not in parents:
                parents[path[:depth]] = parents[path[: depth - 1]].get_column(path[depth - 1]).struct.unnest()
        column = parents[path[:-1]].get_column(path[-1])
        columns[name] = densify_spark_vectors(column.alias(name)) if is_spark_vector(column.dtype) else column
    return pl.DataFrame(columns)


def get_spark_vector_size(column: pl.Series) -> int:
    """Return the length of the longest vector in a Spark vector column."""
    fields = column.struct.unnest()
    return int(fields["size"].fill_null(fields["values"].list.len()).fill_null(0).to_numpy().max(initial=0))


def densify_spark_vectors(column: pl.Series) -> pl.Series:
    """Convert Spark's vector structs to a list column."""
    fields = column.struct.unnest()
    is_sparse = (fields["type"] == 0).fill_null(False)
    if not is_sparse.any():
        return fields["values"].alias(column.name)
    sparse = fields.filter(is_sparse)
    sizes = sparse["size"].fill_null(0).to_numpy()
    lengths = sparse["indices"].list.len().fill_null(0).to_numpy()
    if sizes.max() > MAX_DIMENSIONS:
        raise UnreadableFileError(
            f"column {column.name!r} has vectors of {sizes.max():,} numbers; the limit is {MAX_DIMENSIONS:,}"
        )
    indices, values = (
        sparse[name].filter(lengths > 0).explode().to_numpy() for name in ("indices", "values")
    )
    rows = np.repeat(np.arange(len(sparse)), lengths)
    if len(values) != len(rows) or sizes.min() < 1 or not ((indices >= 0) & (indices < sizes[rows])).all():
        raise UnreadableFileError(f"column {column.name!r} has a sparse vector with invalid indices")
    matrix = np.zeros((len(sparse), sizes.max()))
    matrix[rows, indices.astype(np.int64)] = values
    vectors = pl.select(
        pl.lit(pl.Series(matrix).arr.to_list()).list.head(pl.lit(pl.Series(sizes)))
    ).to_series()
    positions = np.maximum(is_sparse.to_numpy().cumsum() - 1, 0)
    return (
        vectors.gather(positions).zip_with(is_sparse, fields["values"].cast(vectors.dtype)).alias(column.name)
    )
