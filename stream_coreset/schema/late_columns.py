"""Columns that had no value in the rows from which a schema was inferred."""

from collections.abc import Iterable

import polars as pl

from stream_coreset.schema.classification import IGNORED_TYPES, classify_column
from stream_coreset.schema.column_groups import MIN_EMBEDDING_DIMENSIONS
from stream_coreset.schema.column_types import INFERENCE_ROW_COUNT, FeatureOptions, FeatureSchema
from stream_coreset.schema.columns import fold_column_name, format_names
from stream_coreset.schema.values import NULL_MARKERS


def list_late_columns(
    names: Iterable[str], schema: FeatureSchema | None, options: FeatureOptions | None
) -> list[str]:
    """Return those of `names` that could be automatic features, and that inference saw no value of."""
    if schema is None or options is None or options.features:
        return []
    if any(feature.dimensions >= MIN_EMBEDDING_DIMENSIONS for feature in schema.features):
        return []  # an embedding is the only automatic feature
    ignored = (name for name, reason in schema.ignored.items() if reason != "empty")
    classified = set(map(fold_column_name, (*schema.stored_types, *ignored, *options.exclude_columns)))
    return [name for name in names if fold_column_name(name) not in classified]


def classify_late_columns(frame: pl.DataFrame, names: Iterable[str]) -> dict[str, bool]:
    """Return, for each of the columns `names` that has a value, whether its type is that of a feature."""
    columns = (drop_missing_values(frame[name]).head(INFERENCE_ROW_COUNT) for name in names)
    return {
        column.name: classify_column(column).type not in IGNORED_TYPES for column in columns if len(column)
    }


def describe_late_features(is_feature: dict[str, bool]) -> str | None:
    """Return the start of a note on the result of `classify_late_columns`, or None if it has no feature."""
    names = [name for name, value in is_feature.items() if value]
    return (
        f"not clustering on {format_names(names)}, which had no value when the features were inferred"
        if names
        else None
    )


def list_empty_text_columns(sample: pl.DataFrame) -> list[str]:
    """Return the text columns whose type `sample` does not show, since it has none of their values."""
    texts = (column for column in sample.get_columns() if column.dtype == pl.String)
    # The first cell decides nearly every column, without the cost of a Polars query.
    candidates = (
        column for column in texts if not len(column) or (column[0] or "").strip().lower() in NULL_MARKERS
    )
    return [column.name for column in candidates if not len(drop_missing_values(column))]


def drop_missing_values(column: pl.Series) -> pl.Series:
    """Drop nulls, NaN and text such as "NA"."""
    column = column.drop_nulls()
    if column.dtype == pl.String:
        return column.filter(~column.str.strip_chars().str.to_lowercase().is_in(NULL_MARKERS))
    return column.drop_nans() if column.dtype.is_float() else column


def replace_sample_column(sample: pl.DataFrame, values: pl.Series) -> pl.DataFrame:
    """Return `sample` with `values`, cut or padded with nulls, as the column of their name."""
    values = values.head(sample.height)
    return sample.with_columns(values.extend_constant(None, sample.height - len(values)))
