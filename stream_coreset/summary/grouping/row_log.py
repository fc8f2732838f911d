"""The row log: the raw rows of all groups, in columnar chunks that are immutable once written.

A chunk is sorted by group, and each group's rows keep their order of arrival within and across chunks. So a
checkpoint writes only new chunks, and a query reads one slice of each. A deleted row is first only marked.
Where the chunks begin and end depends on batching, and affects no result.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stream_coreset.geometry.jit import Floats, Indices, Mask
from stream_coreset.periods import Tier
from stream_coreset.summary.batch import PointBatch
from stream_coreset.summary.grouping.chunk_index import ChunkIndex, narrow_codes, sum_counts_by_code
from stream_coreset.summary.grouping.logged_rows import LoggedRows, concatenate_logged_rows
from stream_coreset.summary.row_grouping import group_rows_by_value

_MIN_CHUNK_ROWS, _MAX_CHUNK_ROWS, _MAX_CHUNK_VALUES = 256, 2**15, 2**19
# A merge writes stored rows again, so it is limited to chunks under an eighth of a full one, and is rare: it
# waits for this many of them, or for the rows of this many full chunks.
_SMALL_CHUNK_DIVISOR, _MAX_MERGED_CHUNKS, _MAX_MERGED_CAPACITIES = 8, 256, 16


@dataclass(eq=False)
class LogChunk:
    """Chunks are ordered by `position`. A rewritten chunk keeps its position and gets a new `serial`."""

    position: int
    serial: int
    rows: LoggedRows
    index: ChunkIndex
    is_live: Mask
    live_count: int

    @cached_property
    def oldest(self) -> float:
        """The earliest time of any row, deleted or not."""
        return float(self.rows.rows.times.min())

    def delete_rows(self, live_rows: Indices) -> None:
        self.is_live[live_rows] = False
        self.live_count -= len(live_rows)

    def get_live_rows(self) -> tuple[LoggedRows, Indices]:
        """Return the rows that are not deleted, and the group code of each."""
        if self.live_count == len(self.rows):
            return self.rows, self.index.expand_codes()
        return self.rows[self.is_live], self.index.expand_codes()[self.is_live]


def compute_chunk_capacity(row_width: int) -> int:
    """Return the row count of a full chunk."""
    return max(min(_MAX_CHUNK_ROWS, _MAX_CHUNK_VALUES // max(row_width, 1)), _MIN_CHUNK_ROWS)


class RowLog:
    """With an `expiry_tier`, chunks of different panes are not merged, so that an expiry rewrites few."""

    def __init__(self, expiry_tier: Tier | None = None, chunks: Iterable[LogChunk] = ()) -> None:
        self._expiry_tier = expiry_tier
        self.chunks = sorted(chunks, key=lambda chunk: chunk.position)
        self._next_serial = max((chunk.serial + 1 for chunk in self.chunks), default=0)
        self.mark_stored()

    def mark_stored(self) -> None:
        """Note that the present chunks are written, so that merging them is no longer free."""
        self._first_unstored_serial = self._next_serial

    def append_batch(
        self, batch: PointBatch, indices: Indices, codes: Indices, watermarks: Floats | None, capacity: int
    ) -> None:
        """Copy the rows of `batch` at `indices` into chunks of at most `capacity` rows."""
        for start in range(0, len(indices), capacity):
            rows = indices[start : start + capacity]
            rows = rows[_order_by_group(codes[rows])]
            self.chunks.append(
                self._create_chunk(LoggedRows.from_batch(batch, rows, watermarks), codes[rows])
            )

    def append_rows(self, rows: LoggedRows, codes: Indices) -> None:
        """Add `rows` as one chunk."""
        if len(rows):
            order = _order_by_group(codes)
            self.chunks.append(self._create_chunk(rows[order], codes[order]))

    def select_rows(self, code: int, since: float = -np.inf, until: float = np.inf) -> LoggedRows | None:
        """Return a copy of a group's rows, or of those in a time range. Returns None if there are none."""
        parts = []
        for chunk, rows in self._locate_group(code):
            is_selected = chunk.is_live[rows]
            if since > -np.inf:
                times = chunk.rows.rows.times[rows]
                is_selected = is_selected & (times >= since) & (times < until)
            if is_selected.all():
                parts.append(chunk.rows[rows])
            elif is_selected.any():
                parts.append(chunk.rows[np.flatnonzero(is_selected) + rows.start])
        return concatenate_logged_rows(parts) if parts else None

    def select_times(self, code: int) -> Floats:
        parts = (chunk.rows.rows.times[rows][chunk.is_live[rows]] for chunk, rows in self._locate_group(code))
        return np.concatenate([np.empty(0), *parts])

    def count_rows(self) -> dict[int, int]:
        """Return the number of rows of each group code that has any."""
        return sum_counts_by_code(
            [(chunk.index.codes, chunk.index.count_rows(chunk.is_live)) for chunk in self.chunks]
        )

    def delete_group_rows(self, code: int, is_deleted: Mask) -> None:
        """Mark rows as deleted. `is_deleted` has an entry for each row that `select_rows(code)` returns."""
        start = 0
        for chunk, rows in self._locate_group(code):
            live_rows = np.flatnonzero(chunk.is_live[rows]) + rows.start
            chunk.delete_rows(live_rows[is_deleted[start : start + len(live_rows)]])
            start += len(live_rows)

    def rewrite_chunks(
        self,
        transform: Callable[[LoggedRows, Indices], tuple[LoggedRows, Indices]],
        is_affected: Callable[[LogChunk], bool] = lambda _: True,
    ) -> None:
        """Replace each affected chunk by `transform` of its live rows and their codes, in the same order."""
        chunks = []
        for chunk in self.chunks:
            if not is_affected(chunk):
                chunks.append(chunk)
            elif chunk.live_count and len((transformed := transform(*chunk.get_live_rows()))[0]):
                chunks.append(self._create_chunk(*transformed, chunk.position))
        self.chunks = chunks

    def compact_chunks(self, capacity: int) -> None:
        """Rewrite the chunks that are mostly deleted, and merge small ones up to about `capacity` rows."""
        self.rewrite_chunks(
            lambda rows, codes: (rows, codes), lambda chunk: 2 * chunk.live_count < len(chunk.rows)
        )
        self._merge_runs(lambda chunk: chunk.live_count < capacity, _MIN_CHUNK_ROWS, capacity)
        self._merge_runs(
            lambda chunk: chunk.live_count < capacity and chunk.serial >= self._first_unstored_serial,
            capacity,
            capacity,
        )
        self._merge_runs(
            lambda chunk: chunk.live_count < capacity // _SMALL_CHUNK_DIVISOR,
            _MAX_MERGED_CAPACITIES * capacity,
            capacity,
        )

    def build_canonical_log(self, capacity: int) -> "RowLog":
        """Return a log of the same rows, whose chunks do not depend on how the rows were batched."""
        log = RowLog(self._expiry_tier)
        if self.chunks:
            rows, codes = _join_live_rows(self.chunks)
            # Rows of similar times share a chunk, and a running maximum keeps each group's order.
            latest_times = np.empty(len(rows))
            for _, indices in group_rows_by_value(narrow_codes(codes)):
                latest_times[indices] = np.fmax.accumulate(rows.rows.times[indices])
            order = np.lexsort((codes, np.nan_to_num(latest_times, nan=-np.inf)))
            for start in range(0, len(order), capacity):
                indices = order[start : start + capacity]
                log.append_rows(rows[indices], codes[indices])
        return log

    def _locate_group(self, code: int) -> Iterator[tuple[LogChunk, slice]]:
        for chunk in self.chunks:
            if rows := chunk.index.find_rows(code):
                yield chunk, slice(rows.start, rows.stop)

    def _merge_runs(self, is_mergeable: Callable[[LogChunk], bool], min_rows: int, capacity: int) -> None:
        """Merge each run of mergeable chunks that has `min_rows`, is long, or can grow no more."""
        merged: list[LogChunk] = []
        run: list[LogChunk] = []
        row_count = 0
        for chunk in self.chunks:
            if run and (not is_mergeable(chunk) or self._are_in_different_panes(run[0], chunk)):
                merged += self._merge_chunks(run, capacity)
                run, row_count = [], 0
            run.append(chunk)
            row_count += chunk.live_count
            if not is_mergeable(chunk) or row_count >= min_rows or len(run) >= _MAX_MERGED_CHUNKS:
                merged += self._merge_chunks(run, capacity)
                run, row_count = [], 0
        self.chunks = merged + run

    def _are_in_different_panes(self, chunk: LogChunk, other: LogChunk) -> bool:
        tier = self._expiry_tier
        return tier is not None and tier.floor_to_pane(chunk.oldest) != tier.floor_to_pane(other.oldest)

    def _merge_chunks(self, chunks: list[LogChunk], capacity: int) -> list[LogChunk]:
        """Return chunks of the same rows. If there are several, each has one range of the groups."""
        if len(chunks) == 1:
            return chunks
        rows, codes = _join_live_rows(chunks)
        parts = np.array_split(_order_by_group(codes), max(len(rows) // capacity, 1))
        return [
            self._create_chunk(rows[indices], codes[indices], source.position)
            for source, indices in zip(chunks[: len(parts)], parts, strict=True)
        ]

    def _create_chunk(self, rows: LoggedRows, sorted_codes: Indices, position: int | None = None) -> LogChunk:
        serial, self._next_serial = self._next_serial, self._next_serial + 1
        index, is_live = ChunkIndex.from_sorted_codes(sorted_codes), np.ones(len(rows), np.bool_)
        return LogChunk(serial if position is None else position, serial, rows, index, is_live, len(rows))


def _join_live_rows(chunks: list[LogChunk]) -> tuple[LoggedRows, Indices]:
    parts, codes = zip(*(chunk.get_live_rows() for chunk in chunks), strict=True)
    return concatenate_logged_rows(parts), np.concatenate(codes)


def _order_by_group(codes: Indices) -> Indices:
    return np.argsort(narrow_codes(codes), kind="stable")
