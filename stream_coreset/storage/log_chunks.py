"""The chunks of a row log in msgpack: the index of `log_index`, and rows as in `rows`.

`weights` is empty if every weight is 1. With a half-life, `watermarks` (<f8) has each row's at its arrival.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from stream_coreset.periods import MAX_TIMESTAMP, MIN_TIMESTAMP
from stream_coreset.schema.column_types import FeatureSchema
from stream_coreset.settings import Settings
from stream_coreset.storage import log_index
from stream_coreset.storage.arrays import StoredMatrix, pack_vector, unpack_vector
from stream_coreset.storage.envelope import check_integrity, decode_envelope, encode_envelope
from stream_coreset.storage.rows import StoredRows, pack_rows, unpack_rows
from stream_coreset.storage.trees import SegmentEncoders
from stream_coreset.summary.grouping.logged_rows import LoggedRows
from stream_coreset.summary.grouping.row_log import LogChunk, RowLog
from stream_coreset.summary.stream_state import StreamState

_MAX_WEIGHT = 1e90


class _StoredChunk(StoredRows, kw_only=True):
    groups: bytes
    counts: bytes
    watermarks: bytes = b""


def split_log(log: RowLog) -> SegmentEncoders:
    """Return by name an encoder for each segment, valid until the log next changes."""
    segments: SegmentEncoders = {}
    for chunk in log.chunks:
        format_name = partial(log_index.format_chunk_name, chunk.position, chunk.serial)
        segments[format_name()] = partial(_encode_chunk, chunk)
        if deleted_count := len(chunk.rows) - chunk.live_count:
            segments[format_name(deleted_count)] = partial(log_index.encode_deletions, chunk.is_live)
    return segments


def join_log(segments: Mapping[str, bytes], overall: StreamState) -> list[LogChunk]:
    """Rebuild the chunks from the results of `split_log`, which may be among other segments."""
    chunks = []
    for position, serial, name, deletions in log_index.list_chunk_segments(segments):
        stored = decode_envelope(segments[name], log_index.CHUNK_KIND, _StoredChunk)
        index = log_index.unpack_chunk_index(
            log_index.StoredChunkIndex(groups=stored.groups, counts=stored.counts, times=None)
        )
        row_count = int(index.offsets[-1])
        rows = _unpack_rows(
            stored, row_count, overall.settings, overall.dimensions or 0, overall.sampler.schema
        )
        is_live = log_index.decode_deletions(segments[deletions] if deletions else None, row_count)
        chunks.append(LogChunk(position, serial, rows, index, is_live, int(is_live.sum())))
    return chunks


def decode_chunk_rows(
    payload: bytes, rows: range, settings: Settings, dimensions: int, schema: FeatureSchema | None
) -> LoggedRows:
    """Decode only `rows` of a chunk of dense rows."""
    stored = decode_envelope(payload, log_index.CHUNK_KIND, _StoredChunk)
    row_count = max(stored.points.shape[0], 1)

    def slice_vector(data: bytes) -> bytes:
        width = len(data) // row_count
        return data[rows.start * width : rows.stop * width]

    def slice_matrix(matrix: StoredMatrix) -> None:
        matrix.shape, matrix.data = (len(rows), matrix.shape[1]), slice_vector(matrix.data)

    slice_matrix(stored.points)
    stored.weights, stored.watermarks = slice_vector(stored.weights), slice_vector(stored.watermarks)
    stored.times = stored.times and slice_vector(stored.times)
    stored.ids = (
        slice_vector(stored.ids) if isinstance(stored.ids, bytes) else stored.ids[rows.start : rows.stop]
    )
    for column in (stored.records or {}).values():
        column.numbers, column.codes = slice_vector(column.numbers), slice_vector(column.codes)
        if column.vectors:
            slice_matrix(column.vectors)
    return _unpack_rows(stored, len(rows), settings, dimensions, schema)


def _encode_chunk(chunk: LogChunk) -> bytes:
    rows, watermarks = chunk.rows.rows, chunk.rows.watermarks
    fields = log_index.pack_chunk_index(chunk.index) | pack_rows(rows)
    if (rows.weights == 1).all():
        fields["weights"] = b""
    if watermarks is not None:
        fields["watermarks"] = pack_vector(watermarks)
    return encode_envelope(log_index.CHUNK_KIND, fields)


def _unpack_rows(
    stored: _StoredChunk, row_count: int, settings: Settings, dimensions: int, schema: FeatureSchema | None
) -> LoggedRows:
    check_integrity(stored.points.shape[0] == row_count, "a chunk's index does not match its rows")
    # `unpack_rows` refuses the weight 0, which only a logged row can have.
    with_unit_weights = msgspec.structs.replace(stored, weights=pack_vector(np.ones(row_count)))
    rows = unpack_rows(with_unit_weights, dimensions, settings, schema)
    if stored.weights:
        rows = replace(rows, weights=unpack_vector(stored.weights, row_count))
        check_integrity(
            ((rows.weights >= 0) & (rows.weights < _MAX_WEIGHT)).all(), "a weight is out of range"
        )
    is_in_range = (rows.times >= MIN_TIMESTAMP) & (rows.times <= MAX_TIMESTAMP)
    check_integrity(not settings.uses_time or is_in_range.all(), "a time is out of range")
    if not settings.half_life:
        return LoggedRows(rows)
    watermarks = unpack_vector(stored.watermarks, row_count)
    is_in_range = np.isneginf(watermarks) | (watermarks >= MIN_TIMESTAMP) & (watermarks <= MAX_TIMESTAMP)
    check_integrity(is_in_range.all(), "a watermark is out of range")
    return LoggedRows(rows, watermarks)
