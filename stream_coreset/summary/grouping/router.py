"""Routing of a stream's rows to their groups: creating groups, `max_groups`, expiry and the input buffer."""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from stream_coreset.geometry.jit import Floats, Indices, Mask
from stream_coreset.geometry.sparse_rows import is_sparse
from stream_coreset.summary.batch import PointBatch
from stream_coreset.summary.batch_buffer import BatchBuffer, compute_buffer_capacity
from stream_coreset.summary.grouping.overflow import Overflow
from stream_coreset.summary.grouping.store import GroupStore
from stream_coreset.summary.overflow_ids import OverflowIds

log = logging.getLogger("stream_coreset")

_BUFFER_ROWS, _BUFFER_VALUES = 2**14, 2**18
_NO_GROUP = -1


class GroupRouter:
    """Passes rows to `store`, which is up to date only after `flush_rows`."""

    def __init__(self, store: GroupStore) -> None:
        self.store = store
        # A copy that includes the rows in the overall stream's buffer, so that small updates need no flush.
        self.watermark = store.overall.watermark
        self._buffer: BatchBuffer | None = None
        self._buffered_codes: list[Indices] = []
        self._buffered_watermarks: list[Floats] = []
        self._propagated_time = self._next_expiry_time = -math.inf

    @property
    def is_flushed(self) -> bool:
        return not self._buffered_codes and self.watermark.time <= self._propagated_time

    def route_rows(
        self, batch: PointBatch, names: list[str | None], codes: Indices | None, max_groups: int
    ) -> None:
        """Add valid rows, given the results of `parse_groups`."""
        tier, watermarks = self.store.expiry_tier, None
        if self.store.settings.uses_time:
            assert batch.times is not None
            tolerance = self.store.overall.watermark_tolerance
            self.watermark, watermarks = self.watermark.observe_times(batch.times, tolerance)
        for run in self._split_at_expiries(len(batch.points), watermarks):
            rows, is_kept = slice(run.start, run.stop), np.ones(len(run), np.bool_)
            if tier and watermarks is not None and (watermark := watermarks[run.start]) > -math.inf:
                assert batch.times is not None
                codes = None if self.remove_expired_rows(watermark) else codes
                is_kept = batch.times[rows] >= tier.get_retention_start(watermark)
            if codes is None:
                run_names = names if len(names) == 1 else names[rows]
                run_codes = self._assign_groups(run_names, is_kept, max_groups)
                if len(ungrouped := np.flatnonzero(is_kept & (run_codes == _NO_GROUP))):
                    ungrouped_names = np.broadcast_to(np.array(run_names, object), len(run))[ungrouped]
                    self._add_ungrouped_rows(batch, ungrouped + run.start, ungrouped_names, watermarks)
                    is_kept[ungrouped] = False
            else:
                run_codes = codes[rows]
            if is_kept.all():
                run_watermarks = None if watermarks is None else watermarks[rows]
                self._buffer_rows(batch.select_rows(run), run_codes, run_watermarks)
            elif len(selected := np.flatnonzero(is_kept) + run.start):
                run_watermarks = None if watermarks is None else watermarks[selected]
                self._buffer_rows(batch.select_rows(selected), run_codes[is_kept], run_watermarks)

    def flush_rows(self) -> None:
        """Empty the buffer, and pass the watermark to every group's trees."""
        self._flush_buffer()
        if self.watermark.time > self._propagated_time:
            for state in self.store.iterate_states():
                state.advance_watermark(self.watermark.time)
            self._propagated_time = self.watermark.time

    def remove_expired_rows(self, watermark: float) -> bool:
        """Apply the expiry that is due at `watermark`, if any. Returns whether a group was removed."""
        tier = self.store.expiry_tier
        if tier is None or watermark == -math.inf or watermark < self._next_expiry_time:
            return False
        self._flush_buffer()
        self._next_expiry_time = tier.get_pane_end(watermark)
        return self.store.remove_expired_rows(watermark)

    def _split_at_expiries(self, row_count: int, watermarks: Floats | None) -> Iterator[range]:
        """Yield the runs of rows during which nothing expires."""
        if (tier := self.store.expiry_tier) is None or watermarks is None:
            yield range(row_count)
            return
        if start := int(watermarks.searchsorted(-math.inf, "right")):
            yield range(start)
        while start < row_count:
            stop = int(watermarks.searchsorted(tier.get_pane_end(watermarks[start])))
            yield range(start, stop)
            start = stop

    def _assign_groups(self, names: Sequence[Any], is_retained: Mask, max_groups: int) -> Indices:
        """Create new groups in order of appearance, and return each row's group code or `_NO_GROUP`."""
        store, candidates = self.store, names
        if not is_retained.all():  # a row that no pane retains would create an empty group
            candidates = np.broadcast_to(np.array(names, object), len(is_retained))[is_retained].tolist()
        for name in dict.fromkeys(candidates):
            if len(store.groups) >= max_groups:
                break
            if name is not None and name not in store.groups:
                store.create_group(name)
        codes = np.fromiter(map(store.codes.get, names, repeat(_NO_GROUP)), np.int64, len(names))
        return np.broadcast_to(codes, len(is_retained))

    def _add_ungrouped_rows(
        self, batch: PointBatch, rows: Indices, names: np.ndarray, watermarks: Floats | None
    ) -> None:
        """Add the rows that have no group name, or a new one while `max_groups` is reached."""
        store = self.store
        if len(named_rows := rows[names.astype(np.bool_)]):
            times = None if watermarks is None else batch.times
            add_overflow(
                store, Overflow(len(named_rows), None if times is None else float(times[named_rows].max()))
            )
        store.overall.ungrouped_count += len(rows)
        selected = batch.select_rows(rows)
        if len(named_rows):
            assert selected.ids is not None
            selected = selected._replace(ids=OverflowIds(selected.ids, names))
        store.overall.get_or_create_ungrouped().add_batch(
            selected, True, None if watermarks is None else watermarks[rows]
        )
        self._propagated_time = -math.inf

    def _buffer_rows(self, batch: PointBatch, codes: Indices, watermarks: Floats | None) -> None:
        if not (self._buffer and self._buffer.try_append(batch)):
            self._flush_buffer()
            row_width = self.store.overall.sampler.count_row_values(batch.points)
            capacity = compute_buffer_capacity(row_width, _BUFFER_ROWS, _BUFFER_VALUES)
            is_small = 4 * len(codes) <= capacity and not is_sparse(batch.points)
            if is_small and not (self._buffer and self._buffer.can_represent(batch.points)):
                self._buffer = BatchBuffer(self.store.settings, capacity, batch.points, 0)
            # The buffer validates again, and can refuse a time if the wall clock has stepped back.
            if not (is_small and self._buffer and self._buffer.try_append(batch)):
                self._buffer = self._buffer if is_small else None
                self._store_rows(batch, codes, watermarks)
                return
        self._buffered_codes.append(codes)
        if watermarks is not None:
            self._buffered_watermarks.append(watermarks)

    def _flush_buffer(self) -> None:
        if self._buffer and self._buffered_codes:
            watermarks = np.concatenate(self._buffered_watermarks) if self._buffered_watermarks else None
            self._store_rows(self._buffer.get_batch(), np.concatenate(self._buffered_codes), watermarks)
            self._buffer.reset(0)
            self._buffered_codes, self._buffered_watermarks = [], []

    def _store_rows(self, batch: PointBatch, codes: Indices, watermarks: Floats | None) -> None:
        self.store.add_rows(batch, codes, watermarks)
        self._propagated_time = -math.inf  # a new state starts at the watermark of its promotion


def add_overflow(store: GroupStore, overflow: Overflow) -> None:
    """Record rows of new groups that exceeded `max_groups`, and log the first."""
    if not store.overflow.count:
        log.warning(
            "the stream has max_groups=%d groups: rows of new groups count only in the overall summary",
            len(store.groups),
        )
    store.overflow += overflow
