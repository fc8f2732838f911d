"""Compiled checks that a batch has no invalid row, which cost next to nothing beside the pass that adds it.

They only detect. The row pipeline finds the row and the reason.
"""

import math
from typing import cast

import numpy as np

from stream_coreset.distance_metrics import Domain, get_metric
from stream_coreset.geometry.column_statistics import ColumnStatistics
from stream_coreset.geometry.jit import Floats, as_readonly, inline_kernel, kernel, nonallocating_kernel
from stream_coreset.geometry.sparse_rows import SparseRows
from stream_coreset.periods import MIN_TIMESTAMP
from stream_coreset.schema.pipeline import prepare_rows
from stream_coreset.schema.row_batch import RowSchema
from stream_coreset.schema.row_errors import get_max_timestamp
from stream_coreset.settings import MAX_MAGNITUDE, MAX_WEIGHT, Settings
from stream_coreset.summary.batch import PointBatch, get_dimensions

_NONZERO, _LATITUDE_LONGITUDE = int(Domain.NONZERO), int(Domain.LATITUDE_LONGITUDE)
_EMPTY_COLUMN = as_readonly(np.empty(0))


def validate_rows(name: str, batch: PointBatch, settings: Settings, statistics: ColumnStatistics) -> None:
    """Raise `InvalidInput` for the first invalid row of the argument `name`.

    `statistics` cover all the points, and spare a valid batch a second pass.
    """
    if isinstance(sparse_rows := cast(object, batch.points), SparseRows):
        validate_row_peaks(name, batch, sparse_rows.compute_row_peaks(), settings)
        return
    dimensions = get_dimensions(batch.points)
    domain = get_metric(settings.metric).domain if dimensions else Domain.ANY
    limits = (90, 360) if domain == Domain.LATITUDE_LONGITUDE else MAX_MAGNITUDE
    may_be_invalid = (
        not (statistics.max_magnitudes <= limits).all()
        or math.isnan(statistics.sums.sum())
        or (domain == Domain.NONZERO and _has_zero_row(as_readonly(batch.points)))
    )
    if not may_be_invalid and (batch.weights is not None or batch.times is not None):
        weights, times = _to_kernel_column(batch.weights), _to_kernel_column(batch.times)
        may_be_invalid = _has_invalid_weight_or_time(weights, times, get_max_timestamp(settings.uses_time))
    if may_be_invalid:
        schema = RowSchema(
            coordinates=batch.columns or (), metric=settings.metric, uses_time=settings.uses_time
        )
        points = batch.points if dimensions else np.empty((len(batch.points), 0))
        prepare_rows(schema, points=points, weights=batch.weights, times=batch.times).raise_first_rejection(
            name
        )


def validate_row_peaks(name: str, batch: PointBatch, peaks: Floats, settings: Settings) -> None:
    """Validate `batch` through each row's largest magnitude, which decides if a wide row is valid."""
    validate_and_sum(name, batch._replace(points=peaks.reshape(-1, 1), columns=None), settings)


def validate_and_sum(name: str, batch: PointBatch, settings: Settings) -> Floats:
    """Validate the rows, and return the sum of each coordinate."""
    statistics = ColumnStatistics.from_points(batch.points)
    validate_rows(name, batch, settings, statistics)
    return statistics.sums


def _to_kernel_column(column: Floats | None) -> Floats:
    return _EMPTY_COLUMN if column is None else as_readonly(np.ascontiguousarray(column, np.float64))


@kernel
def _has_invalid_weight_or_time(weights: Floats, times: Floats, max_timestamp: float) -> bool:
    """An infinite `max_timestamp` means that times are only stored, and may be NaN."""
    invalid_count = 0
    for row in range(len(weights)):
        invalid_count += _is_invalid_weight(weights[row])
    for row in range(len(times)):
        invalid_count += _is_invalid_time(times[row], max_timestamp)
    return invalid_count > 0


@kernel
def _has_zero_row(points: Floats) -> bool:
    for row in range(len(points)):
        for column in range(points.shape[1]):
            if abs(points[row, column]) >= 1 / MAX_MAGNITUDE:
                break
        else:
            return True
    return False


@inline_kernel
def _is_invalid_point(points: Floats, row: int, domain: int) -> bool:
    peak, has_nan = 0.0, False
    for column in range(points.shape[1]):
        magnitude = abs(np.float64(points[row, column]))
        peak, has_nan = magnitude if magnitude > peak else peak, has_nan | (magnitude != magnitude)
    if has_nan or peak > MAX_MAGNITUDE:
        return True
    if domain == _NONZERO:
        return peak < 1 / MAX_MAGNITUDE
    return domain == _LATITUDE_LONGITUDE and (abs(points[row, 0]) > 90 or peak > 360)


@inline_kernel
def _is_invalid_weight(weight: float) -> bool:
    return not ((weight == 0) | ((weight >= 1 / MAX_WEIGHT) & (weight <= MAX_WEIGHT)))


@inline_kernel
def _is_invalid_time(seconds: float, max_timestamp: float) -> bool:
    if max_timestamp == np.inf:
        return abs(seconds) == np.inf
    return not ((seconds >= MIN_TIMESTAMP) & (seconds <= max_timestamp))


@nonallocating_kernel
def has_invalid_row(
    points: Floats, weights: Floats, times: Floats, start: int, stop: int, domain: int, max_timestamp: float
) -> bool:
    """Return whether any of the rows from `start` to `stop` is invalid."""
    invalid_count = 0
    for row in range(start, stop):
        invalid_count += _is_invalid_point(points, row, domain)
        invalid_count += _is_invalid_weight(weights[row]) | _is_invalid_time(times[row], max_timestamp)
    return invalid_count > 0
