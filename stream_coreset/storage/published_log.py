"""The row log of a snapshot, whose chunks stay encoded until a query needs one group's rows."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_coreset.storage import log_index
from stream_coreset.storage.arrays import unpack_vector
from stream_coreset.storage.chunks import EncodedPayload
from stream_coreset.storage.envelope import check_integrity, decode_envelope
from stream_coreset.summary.grouping.chunk_index import ChunkIndex, Integers, sum_counts_by_code

Span = tuple[float, float]


class _ChunkContents(NamedTuple):
    index: ChunkIndex  # type: ignore[assignment]
    times: NDArray[np.float64]
    is_live: NDArray[np.bool_]


class PublishedChunk:
    """A chunk with its deletions. Its methods raise `CorruptData` if it is damaged."""

    def __init__(self, rows: EncodedPayload, deletions: EncodedPayload | None) -> None:
        self.rows, self.deletions = rows, deletions

    def find_rows(self, code: int, span: Span | None) -> Integers:
        """Return the indices of a group's rows in the time range `span`, or by default of all."""
        rows = self._contents.index.find_rows(code)
        return np.flatnonzero(self._select_rows(slice(rows.start, rows.stop), span)) + rows.start

    def count_rows(self, span: Span | None) -> tuple[Integers, Integers]:
        """Return the group codes, and how many rows of each are in `span`."""
        index = self._contents.index
        return index.codes, index.count_rows(self._select_rows(slice(None), span))

    def _select_rows(self, rows: slice, span: Span | None) -> NDArray[np.bool_]:
        _, times, is_live = self._contents
        if span is None:
            return is_live[rows]
        check_integrity(len(times), "a chunk has no times")
        return is_live[rows] & (times[rows] >= span[0]) & (times[rows] < span[1])

    @cached_property
    def _contents(self) -> _ChunkContents:
        stored = decode_envelope(self.rows.payload, log_index.CHUNK_KIND, log_index.StoredChunkIndex)
        index = log_index.unpack_chunk_index(stored)
        row_count = int(index.offsets[-1])
        times = np.empty(0) if stored.times is None else unpack_vector(stored.times, row_count)
        is_live = log_index.decode_deletions(self.deletions.payload if self.deletions else None, row_count)
        return _ChunkContents(index, times, is_live)


class PublishedLog:
    """An immutable log, with `segments` by name. It reuses the unchanged chunks of `previous`."""

    def __init__(
        self, segments: Mapping[str, EncodedPayload], previous: "PublishedLog | None" = None
    ) -> None:
        self.segments = segments
        known = {(chunk.rows, chunk.deletions): chunk for chunk in previous.chunks} if previous else {}
        payloads = (
            (segments[names.rows], segments[names.deletions] if names.deletions else None)
            for names in log_index.list_chunk_segments(segments)
        )
        self.chunks: Sequence[PublishedChunk] = [
            known.get(pair) or PublishedChunk(*pair) for pair in payloads
        ]

    def find_rows(self, code: int, span: Span | None) -> Iterator[tuple[PublishedChunk, Integers]]:
        """Yield each chunk that has rows of the group `code` in `span`, with their indices."""
        for chunk in self.chunks:
            if len(indices := chunk.find_rows(code, span)):
                yield chunk, indices

    def count_rows(self, span: Span | None) -> dict[int, int]:
        """Return by group code the number of rows in `span`."""
        return sum_counts_by_code([chunk.count_rows(span) for chunk in self.chunks])
