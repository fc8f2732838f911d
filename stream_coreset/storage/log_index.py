"""The segments of a row log by name, and what can be read of them without numba: groups, times, deletions.

A chunk is the segment `log/POSITION.SERIAL`. If rows of it are deleted, the segment
`log/POSITION.SERIAL/deleted-COUNT` marks them. Both are written once, to checkpoints and to snapshots.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_coreset.storage.arrays import pack_vector, unpack_vector
from stream_coreset.storage.envelope import check_integrity, decode_envelope, encode_envelope
from stream_coreset.summary.grouping.chunk_index import ChunkIndex

LOG_PREFIX, CHUNK_KIND = "log/", "log-chunk"
_MAX_CHUNK_ROWS = 2**24
_NAME_PATTERN = re.compile(rf"({LOG_PREFIX}(\d{{1,18}})\.(\d{{1,18}}))(/deleted-\d+)?")


class ChunkSegments(NamedTuple):
    """The names of the segments of one chunk."""

    position: int
    serial: int
    rows: str
    deletions: str | None


class StoredChunkIndex(msgspec.Struct, kw_only=True):
    groups: bytes
    counts: bytes
    times: bytes | None


class _StoredDeletions(msgspec.Struct):
    bounds: bytes


def format_chunk_name(position: int, serial: int, deleted_count: int = 0) -> str:
    """Return the name of a chunk's rows or, with `deleted_count`, of its deletions."""
    return f"{LOG_PREFIX}{position}.{serial}" + (f"/deleted-{deleted_count}" if deleted_count else "")


def list_chunk_segments(names: Iterable[str]) -> list[ChunkSegments]:
    """Return the chunks among the segments called `names`, in the order of the log."""
    matches = list(filter(None, map(_NAME_PATTERN.fullmatch, names)))
    deletions = {match[1]: match[0] for match in matches if match[4]}
    return sorted(
        ChunkSegments(int(match[2]), int(match[3]), match[0], deletions.get(match[0]))
        for match in matches
        if not match[4]
    )


def pack_chunk_index(index: ChunkIndex) -> dict[str, bytes]:
    return {"groups": pack_vector(index.codes, "<i8"), "counts": pack_vector(np.diff(index.offsets), "<u4")}


def unpack_chunk_index(stored: StoredChunkIndex) -> ChunkIndex:
    codes = unpack_vector(stored.groups, None, "<i8")
    counts = unpack_vector(stored.counts, len(codes), "<u4").astype(np.int64)
    is_ordered = len(codes) and codes[0] >= 0 and (codes[1:] > codes[:-1]).all()
    check_integrity(
        is_ordered and counts.all() and counts.sum() <= _MAX_CHUNK_ROWS, "a chunk's index is invalid"
    )
    return ChunkIndex(codes, np.append(0, counts.cumsum()))


def encode_deletions(is_live: NDArray[np.bool_]) -> bytes:
    """Encode the start and the exclusive end of each run of deleted rows."""
    bounds = np.flatnonzero(np.diff(is_live, prepend=True, append=True))
    return encode_envelope("log-deletions", {"bounds": pack_vector(bounds, "<u4")})


def decode_deletions(data: bytes | None, row_count: int) -> NDArray[np.bool_]:
    """Return which rows are not deleted. `data` is None for a chunk without deletions."""
    packed = decode_envelope(data, "log-deletions", _StoredDeletions).bounds if data else b""
    bounds = unpack_vector(packed, None, "<u4").astype(np.int64)
    run_lengths = np.diff(bounds, prepend=0, append=row_count)
    check_integrity((run_lengths >= 0).all(), "a deleted row is out of range")
    return np.repeat(np.arange(len(run_lengths)) % 2 == 0, run_lengths)
