"""Conversion of a caller's table to a batch of raw records, for a stream that has features."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from stream_coreset.errors import InvalidInput
from stream_coreset.schema.column_types import FeatureSchema
from stream_coreset.schema.columns import match_columns
from stream_coreset.schema.encoding import find_null_rows, keeps_units
from stream_coreset.schema.pipeline import prepare_rows
from stream_coreset.schema.row_batch import RowSchema
from stream_coreset.settings import Settings
from stream_coreset.summary.batch import PointBatch, build_batch
from stream_coreset.summary.records import RawRecords


def build_record_batch(
    frame: pl.DataFrame,
    schema: FeatureSchema,
    settings: Settings,
    weights: ArrayLike | None,
    times: ArrayLike | None,
    ids: Any,
    nulls_invalid_values: bool = False,
) -> PointBatch:
    """Cast and validate the stored columns of `frame`. Raises `InvalidInput` for the first invalid row.

    A null is valid. A row whose only feature is a null vector or location has no position, and gets weight 0.
    With `nulls_invalid_values`, a value of the wrong type becomes a null too.
    """
    batch = build_batch(
        np.empty((frame.height, 0)), weights, times, ids, tuple(frame.columns), settings.time_zone
    )
    rules = RowSchema(
        features=schema, metric=settings.metric, uses_time=settings.uses_time, accepts_null_rows=True
    )
    arrays: dict[str, Any] = {"weights": batch.weights, "times": batch.times}
    prepared = prepare_rows(rules, frame, **arrays)
    while nulls_invalid_values and prepared.rejections and (rejection := prepared.rejections[0]).column:
        (name,) = match_columns([rejection.column], frame.columns)
        is_valid = pl.Series(~np.isin(np.arange(frame.height), rejection.rows))
        frame = frame.with_columns(pl.when(is_valid).then(frame[name]).alias(name))
        prepared = prepare_rows(rules, frame, **arrays)
    prepared.raise_first_rejection("points")
    for name in () if nulls_invalid_values else schema.kept.keys() & prepared.missing:
        row = prepared.missing[name].argmax()
        raise InvalidInput(f"points: row {row} has a value in {name!r:.80} that is not a {schema.kept[name]}")
    records = prepared.batch.records
    assert records is not None
    if keeps_units(schema.features) and (is_null := find_null_rows(schema.features, records)).any():
        batch = batch._replace(
            weights=np.where(is_null, 0.0, 1.0 if batch.weights is None else batch.weights)
        )
    return batch._replace(records=RawRecords(schema, records))
