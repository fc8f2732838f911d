"""Conversion of named columns to the types in which a stream stores them."""

from typing import Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_coreset.schema.column_types import Feature
from stream_coreset.schema.columns import match_columns
from stream_coreset.schema.values import parse_labels, parse_numbers, parse_timestamps, parse_vectors


class StoredColumns(Protocol):
    """A `FeatureSchema` or a `FeatureEncoding`."""

    @property
    def features(self) -> tuple[Feature, ...]: ...

    @property
    def stored_types(self) -> dict[str, str]: ...


def cast_columns(
    frame: pl.DataFrame, schema: StoredColumns
) -> tuple[pl.DataFrame, dict[str, NDArray[np.bool_]]]:
    """Select the stored columns by name, as Float64, String, Float64 Unix seconds or Array.

    Returns:
        The frame, in which a missing or invalid value is null, and for each column that has invalid values,
        the mask of their rows.

    Raises:
        InvalidInput: if `frame` lacks one of the columns.
    """
    stored_types = schema.stored_types
    sources = match_columns(stored_types, frame.columns)
    dimensions = {feature.sources[0]: feature.dimensions for feature in schema.features}
    columns, failures = [], {}
    for (name, stored_type), source in zip(stored_types.items(), sources, strict=True):
        if stored_type == "text":
            columns.append(parse_labels(frame[source]).alias(name))
            continue
        if stored_type == "vector":
            values, is_invalid = parse_vectors(frame[source], dimensions[name])
            column = pl.Series(name, values)
            if (is_null := np.isnan(values).any(axis=1)).any():
                column = pl.select(pl.when(pl.Series(~is_null)).then(column).alias(name)).to_series()
        else:
            values, is_invalid = (parse_timestamps if stored_type == "time" else parse_numbers)(frame[source])
            column = pl.Series(name, values.astype(np.float64, copy=False), nan_to_null=True)
        columns.append(column)
        if is_invalid is not None and is_invalid.any():
            failures[name] = is_invalid
    return pl.DataFrame(columns), failures
