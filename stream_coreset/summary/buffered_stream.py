"""The input path of `CoresetStream`: conversion to batches, and buffering of small ones."""

import time
from typing import Any

from numpy.typing import ArrayLike

from stream_coreset.geometry.compact_rows import compute_compact_peaks
from stream_coreset.geometry.sparse_rows import is_sparse
from stream_coreset.summary.atomic import update_atomically
from stream_coreset.summary.base_stream import BaseStream
from stream_coreset.summary.batch import (
    PointBatch,
    build_batch,
    to_point_matrix,
)
from stream_coreset.summary.batch_buffer import BatchBuffer, compute_buffer_capacity
from stream_coreset.summary.ids import SequentialIds, has_integer_ids
from stream_coreset.summary.spaces import parse_named_points
from stream_coreset.summary.stream_state import StreamState
from stream_coreset.summary.validation import validate_row_peaks

_BUFFER_MAX_ROWS, _BUFFER_MAX_VALUES = 4096, 2**17


class BufferedStream(BaseStream):
    """Adds rows to one `StreamState`. Small batches collect in `_buffer` until `_flush_buffer` is called."""

    _state: StreamState
    _buffer: BatchBuffer | None

    @property
    def count(self) -> int:
        """The exact number of rows added, less those erased."""
        buffered_count = sum(buffer.row_count for buffer in (self._buffer, self._record_buffer) if buffer)
        return self._state.count + buffered_count

    def _build_batch(
        self, points: Any, weights: ArrayLike | None, times: ArrayLike | None, ids: Any
    ) -> PointBatch:
        """Convert the arguments of `update` to arrays. Their values are validated when they are added."""
        state = self._state
        times = time.time() if times is None and self.settings.uses_time else times
        points, columns = parse_named_points(
            "points", points, state.space, self.settings, state.dimensions, state.columns
        )
        return build_batch(points, weights, times, ids, columns, self.settings.time_zone)

    def _add_compact_rows(
        self, points: Any, ranges: list[range], weights: ArrayLike | None, times: ArrayLike | None, ids: Any
    ) -> None:
        """Validate a large matrix of a narrow type, then convert and add it one range of rows at a time."""
        dimensions = self._build_batch(points[:1], None, None, None).points.shape[1]
        times = time.time() if times is None and self.settings.uses_time else times
        peaks = compute_compact_peaks(points, ranges)
        batch = build_batch(peaks, weights, times, ids, None, self.settings.time_zone)
        validate_row_peaks("points", batch, peaks, self.settings)
        with update_atomically(self), self._track_ids(batch):
            for rows in ranges:
                converted = to_point_matrix(
                    "points", points[rows.start : rows.stop], dimensions, self.settings
                )
                self._add_rows(batch.select_rows(rows)._replace(points=converted), is_validated=True)

    def _add_rows(self, batch: PointBatch, groups: Any = None, is_validated: bool = False) -> None:
        if (is_erased := self._match_erased_batch(batch)) is not None and is_erased.any():
            batch, is_validated = self._drop_rows(batch, is_erased, is_validated), True
        self._append_rows(batch, is_validated)

    def _append_rows(self, batch: PointBatch, is_validated: bool) -> None:
        if not (row_count := len(batch.points)):
            return
        state = self._state
        if not (self._buffer and self._buffer.try_append(batch)):
            with update_atomically(self):
                ids = SequentialIds(self._next_id, row_count) if batch.ids is None else batch.ids
                self._flush_buffer().add_batch(batch._replace(ids=ids), is_validated)
                self._prepare_buffer(batch)
        if batch.ids is not None and not state.has_given_ids:
            state.has_given_ids = has_integer_ids(batch.ids)
        if batch.records is None:
            state.columns = state.columns or batch.columns

    def _flush_buffer(self) -> StreamState:
        if self._buffer and self._buffer.row_count:
            with update_atomically(self):
                self._state.add_batch(self._buffer.get_batch(), is_validated=True)
                self._buffer.reset(self._state.next_id)
        return self._state

    def _prepare_buffer(self, batch: PointBatch) -> None:
        """Keep a buffer for the next batches if `batch` is small."""
        row_width = self._state.sampler.count_row_values(batch.points)
        capacity = compute_buffer_capacity(row_width, _BUFFER_MAX_ROWS, _BUFFER_MAX_VALUES)
        if 4 * len(batch.points) > capacity or is_sparse(batch.points):
            self._buffer = None
        elif self._buffer and self._buffer.can_represent(batch.points):
            self._buffer.reset(self._state.next_id)
        else:
            self._buffer = BatchBuffer(self.settings, capacity, batch.points, self._state.next_id)
