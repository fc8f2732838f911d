"""The row pipeline: named columns in; valid rows and rejections out.

Messages, files, tables and the client all pass through `prepare_rows`. Polars is imported only for a frame.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stream_coreset.distance_metrics import get_metric
from stream_coreset.schema.filters import evaluate_filters
from stream_coreset.schema.ids import Ids
from stream_coreset.schema.row_batch import PreparedRows, RowBatch, RowSchema
from stream_coreset.schema.row_errors import (
    ROW_ERRORS,
    RowError,
    find_point_errors,
    find_time_errors,
    find_weight_errors,
)
from stream_coreset.schema.row_status import RowStatus

if TYPE_CHECKING:
    import polars as pl


def prepare_rows(
    schema: RowSchema,
    frame: "pl.DataFrame | None" = None,
    *,
    points: NDArray[Any] | None = None,
    weights: NDArray[Any] | None = None,
    times: NDArray[Any] | None = None,
    ids: Ids | None = None,
) -> PreparedRows:
    """Filter, convert, fill and validate rows. An invalid row is returned as a rejection, never raised.

    Args:
        schema: the columns to read, and the rules to apply.
        frame: the decoded columns, matched to `schema` by name.
        points: coordinates that are already a float matrix. They are not copied if every row is valid.
        weights, times, ids: parts that are already arrays, for which `schema` names no column.

    Raises:
        InvalidInput: if `frame` lacks a column that `schema` names.
    """
    status = RowStatus(len(frame if points is None and frame is not None else np.asarray(points)))
    groups = records = None
    if frame is not None:
        from stream_coreset.schema.column_reader import ColumnReader

        reader = ColumnReader(schema, frame, status)
        if schema.filters:
            status.skip_rows(~evaluate_filters(schema.filters, frame))
        if schema.time_field is not None:
            times = reader.read_times(schema.time_field)
        if schema.features is not None:
            points, records = np.empty((frame.height, 0)), reader.read_records(schema.features)
        elif points is None:
            points = reader.read_points()
        if schema.weight_field is not None:
            weights = reader.read_weights(schema.weight_field)
        if schema.id_field is not None:
            ids = reader.read_ids(schema.id_field)
        if schema.group_by is not None:
            groups = reader.read_groups(schema.group_by)
    assert points is not None

    _reject_point_errors(status, points, schema)
    if weights is not None:
        _reject_errors(status, find_weight_errors(weights), schema.weight_field)
    if times is not None:
        _reject_errors(status, find_time_errors(times, schema.uses_time), schema.time_field)

    batch = RowBatch(points, np.arange(len(points)), weights, times, ids, groups, records)
    return status.build_result(batch)


def _reject_errors(status: RowStatus, errors: Iterable[RowError], column: str | None) -> None:
    for reason, mask in errors:
        status.reject_rows(mask, reason, ROW_ERRORS[reason], column)


def _reject_point_errors(status: RowStatus, points: NDArray[Any], schema: RowSchema) -> None:
    names: Sequence[str] = schema.coordinates if len(schema.coordinates) == points.shape[1] else ()
    for reason, mask in find_point_errors(points, get_metric(schema.metric).domain):
        if not names or reason not in ("nan", "infinite", "too_large"):
            status.reject_rows(mask, reason, ROW_ERRORS[reason])
            continue
        peak_columns = np.full(len(points), -1)
        peak_columns[mask] = np.abs(points[mask]).argmax(axis=1)  # argmax prefers a NaN
        for index in np.unique(peak_columns[mask]).tolist():
            detail = f"{ROW_ERRORS[reason]}, in column {names[index]!r:.80}"
            status.reject_rows(peak_columns == index, reason, detail, names[index])
