"""The input buffer, which collects small batches so that they share one pass through a tree."""

import struct
import time
from math import hypot
from typing import Any

import numpy as np
from numpy import ndarray

from stream_coreset.distance_metrics import Domain, get_metric
from stream_coreset.geometry.jit import Floats, as_readonly
from stream_coreset.geometry.sparse_rows import is_sparse
from stream_coreset.schema.row_errors import get_max_timestamp
from stream_coreset.settings import MAX_MAGNITUDE, Settings
from stream_coreset.summary.batch import PointBatch
from stream_coreset.summary.records import RawRecords, concatenate_records
from stream_coreset.summary.rows import allocate_rows
from stream_coreset.summary.validation import has_invalid_row

# Bounds on a point's Euclidean norm that prove it valid: nonzero for cosine, and in range for haversine.
_MIN_NORM, _MAX_LATITUDE = 1e-90, 90.0


def compute_buffer_capacity(dimensions: int | None, max_rows: int, max_values: int) -> int:
    """Return the row count that satisfies both limits, or 0 for points without coordinates."""
    return min(max_rows, max_values // dimensions) if dimensions else 0


class BatchBuffer:
    """A fixed-capacity buffer of valid rows, with the width and dtype of `template`.

    The `try_append` methods return False and change nothing if the input does not fit or may be invalid.
    The caller then takes the unbuffered path, which reports the error. Rows without ids are numbered from
    `first_id`.
    """

    def __init__(self, settings: Settings, capacity: int, template: Floats, first_id: int) -> None:
        self.capacity = capacity
        metric = get_metric(settings.metric)
        self._uses_time, self._domain = (
            settings.uses_time,
            int(metric.domain if template.shape[1] else Domain.ANY),
        )
        self._rows = rows = allocate_rows(capacity, template)
        self._readonly_columns = as_readonly(rows.points), as_readonly(rows.weights), as_readonly(rows.times)
        self._max_norm = _MAX_LATITUDE if metric.is_geographic else MAX_MAGNITUDE
        self._dtype, self._point_bytes = template.dtype, rows.points.strides[0]
        self._sequence_types = (list, tuple) if template.dtype == np.float64 else ()
        self._pack_point = struct.Struct(f"{template.shape[1]}{template.dtype.char}").pack_into
        self._point_memory = rows.points.data
        self.reset(first_id)

    def reset(self, first_id: int) -> None:
        """Discard the buffered rows."""
        self._ids = np.arange(first_id, first_id + self.capacity)
        self._rows.weights.fill(1)
        self._rows.times.fill(np.nan)
        self._records: list[RawRecords] = []
        self.row_count = 0

    def can_represent(self, points: Floats) -> bool:
        """Return whether the buffer's dtype holds `points` without rounding."""
        return points.itemsize <= self._rows.points.itemsize and not is_sparse(points)

    def get_batch(self) -> PointBatch:
        """Return a view of the buffered rows, valid until `reset`."""
        rows = self._rows[: self.row_count]
        ids, records = self._ids[: self.row_count], concatenate_records(self._records)
        return PointBatch(rows.points, rows.weights, rows.times, ids, records=records)

    def try_append(self, batch: PointBatch) -> bool:
        """Append every row of `batch`, or none."""
        start, stop = self.row_count, self.row_count + len(batch.points)
        if stop > self.capacity or not self.can_represent(batch.points):
            return False
        rows = self._rows
        try:
            rows.points[start:stop] = batch.points
            if batch.weights is not None:
                rows.weights[start:stop] = batch.weights
            if batch.times is not None:
                rows.times[start:stop] = batch.times
            max_timestamp = get_max_timestamp(self._uses_time)
            if has_invalid_row(*self._readonly_columns, start, stop, self._domain, max_timestamp):
                return False
            if batch.ids is not None:
                ids = batch.ids.take(np.arange(stop - start))
                if ids.dtype > self._ids.dtype:
                    self._ids = self._ids.astype(object)
                self._ids[start:stop] = ids
            if batch.records is not None:  # copied, since a frame can share the caller's memory
                self._records.append(batch.records[np.arange(stop - start)])
            self.row_count = stop
            return True
        finally:
            if self.row_count < stop:  # unused slots must keep the default weight and time
                if batch.records is not None and sum(map(len, self._records)) > start:
                    self._records.pop()
                rows.weights[start:stop], rows.times[start:stop] = 1, np.nan

    def try_append_point(self, point: Any) -> bool:
        """Append one point, given as a flat array, list or tuple, with the default weight, time and id.

        This uses the standard library, since one call into numpy or numba costs more than all of it.
        """
        if type(point) is ndarray:
            if point.dtype != self._dtype or point.ndim != 1:
                return False
            point = point.tolist()
        elif type(point) not in self._sequence_types:
            return False
        index = self.row_count
        try:
            # Fails for a full buffer, a wrong length or a value that is not a number.
            self._pack_point(self._point_memory, index * self._point_bytes, *point)
        except (struct.error, OverflowError):
            return False
        if not _MIN_NORM <= hypot(*point) <= self._max_norm:
            return False
        if self._uses_time:
            self._rows.times[index] = time.time()
        self.row_count = index + 1
        return True
