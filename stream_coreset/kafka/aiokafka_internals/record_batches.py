"""Parsing of fetched record batches, such that no batch that a broker accepts can stop a consumer.

aiokafka raises on a header name that is not UTF-8, and decompresses without a size limit, although 1 MB
of zstd can hold 30 GB. It also computes CRCs in software.
"""

import struct
import threading
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import cramjam
import google_crc32c
import numpy as np
from aiokafka.codec import snappy_decode
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecord, DefaultRecordBatch
from aiokafka.record.legacy_records import LegacyRecordBatch
from aiokafka.record.util import decode_varint

from stream_coreset.formats.messages.packed import MAX_BATCH_BYTES, OVERSIZED_BATCH_MARKER

# No message format starts with 0xC1, so this value is rejected as undecodable.
MALFORMED_BATCH_MARKER = b"\xc1 a record batch that cannot be parsed"

# Base offset (skipped), length of the rest, leader epoch (skipped), format version, CRC.
_BATCH_PREFIX = struct.Struct(">8xi4xbI")
_RECORD_COUNT = struct.Struct(">57xi")
_LOG_OVERHEAD_BYTES = 12
_HEADER_BYTES = 61
_CODEC_BYTE_INDEX = 22
_CURRENT_FORMAT = 2
_MIN_HARDWARE_CRC_BYTES = 2048
_RECORDS_PER_SLICE = 2048
_PARSE_ERRORS = (cramjam.DecompressionError, CorruptRecordException, LookupError, ValueError, struct.error)
_CODECS = {
    DefaultRecordBatch.CODEC_GZIP: cramjam.gzip,
    DefaultRecordBatch.CODEC_LZ4: cramjam.lz4,
    DefaultRecordBatch.CODEC_ZSTD: cramjam.zstd,
}


class _DecompressionBuffer(threading.local):
    def __init__(self) -> None:
        self.array = np.empty(MAX_BATCH_BYTES, np.uint8)  # Only pages that are written take memory.


_decompression_buffer = _DecompressionBuffer()


class FetchedBatches:
    """One partition's bytes in a fetch response. Replaces aiokafka's `MemoryRecords`."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._data = memoryview(data)

    def size_in_bytes(self) -> int:
        return len(self._data)

    def has_next(self) -> bool:
        """Return whether there is a complete batch. The broker may truncate the last one."""
        data = self._data
        return len(data) >= _BATCH_PREFIX.size and (
            _LOG_OVERHEAD_BYTES + _BATCH_PREFIX.unpack_from(data)[0] <= len(data)
        )

    def __iter__(self) -> Iterator[tuple[Any, memoryview]]:
        """Yield each complete batch with its bytes. Raises `CorruptRecordException` on a CRC mismatch."""
        data, start = self._data, 0
        array = np.frombuffer(data, np.uint8)
        while start + _BATCH_PREFIX.size <= len(data):
            length, version, crc = _BATCH_PREFIX.unpack_from(data, start)
            end = start + _LOG_OVERHEAD_BYTES + length
            if end > len(data):
                return
            encoded = data[start:end]
            is_current = version >= _CURRENT_FORMAT
            if length < (_HEADER_BYTES if is_current else _BATCH_PREFIX.size) - _LOG_OVERHEAD_BYTES:
                raise CorruptRecordException(f"a record batch has the invalid length {length}")
            batch = DefaultRecordBatch(encoded) if is_current else LegacyRecordBatch(encoded, version)
            if is_current and length >= _MIN_HARDWARE_CRC_BYTES:
                is_intact = google_crc32c.value(array[start + _BATCH_PREFIX.size : end]) == crc
            else:
                is_intact = batch.validate_crc()
            if not is_intact:
                raise CorruptRecordException("a record batch does not match its CRC")
            yield batch, encoded
            start = end


def iterate_record_slices(batch: Any, encoded: memoryview) -> Iterator[list[Any]]:
    """Yield the records of `batch` in lists of bounded length.

    If the batch is too large or malformed, each record that cannot be read becomes a placeholder.
    """
    if not isinstance(batch, DefaultRecordBatch):
        yield list(batch)
        return
    read_count, unread_offsets = 0, range(batch.base_offset, batch.next_offset)
    try:
        for records in _parse_records(batch, encoded):
            read_count += len(records)
            unread_offsets = range(records[-1].offset + 1, unread_offsets.stop)
            yield records
    except _PARSE_ERRORS as error:
        marker = OVERSIZED_BATCH_MARKER if "whole buffer" in str(error) else MALFORMED_BATCH_MARKER
        # After compaction a batch has fewer records than offsets.
        (record_count,) = _RECORD_COUNT.unpack_from(encoded)
        offsets = unread_offsets[-max(1, record_count - read_count) :]
        for start in range(0, len(offsets), _RECORDS_PER_SLICE):
            yield [
                DefaultRecord(offset, -1, 0, None, marker, [])
                for offset in offsets[start : start + _RECORDS_PER_SLICE]
            ]


def _parse_records(batch: DefaultRecordBatch, encoded: memoryview) -> Iterator[list[Any]]:
    """Yield non-empty lists of records. A parse error is raised after the records that precede it."""
    if batch.compression_type:
        encoded = _decompress_batch(encoded, batch.compression_type)
        batch = DefaultRecordBatch(encoded)
    # A batch is its own iterator, but it must not be restarted or advanced past its end.
    remaining: Iterator[Any] = chain(batch)
    read_count, has_more = 0, True
    while has_more:
        records: list[Any] = []
        try:
            records.extend(islice(remaining, _RECORDS_PER_SLICE))
            has_more = len(records) == _RECORDS_PER_SLICE
        except UnicodeDecodeError:
            masked_batch = DefaultRecordBatch(_mask_header_names(encoded))
            remaining = islice(chain(masked_batch), read_count + len(records), None)
        finally:
            read_count += len(records)
            if records:
                yield records


def _decompress_batch(encoded: memoryview, codec: int) -> memoryview:
    """Return the equivalent uncompressed batch. Its length and CRC fields are not updated."""
    header, payload = bytearray(encoded[:_HEADER_BYTES]), encoded[_HEADER_BYTES:]
    header[_CODEC_BYTE_INDEX] &= ~DefaultRecordBatch.CODEC_MASK
    if codec == DefaultRecordBatch.CODEC_SNAPPY:  # Its ratio is at most about 20, so it needs no limit.
        return memoryview(header + snappy_decode(bytes(payload)))
    buffer = _decompression_buffer.array
    return memoryview(header + buffer.data[: _CODECS[codec].decompress_into(bytes(payload), buffer)])


def _mask_header_names(encoded: memoryview) -> bytearray:
    """Return a copy of an uncompressed batch with `?` for each non-ASCII byte of a header name."""
    data, position = bytearray(encoded), _HEADER_BYTES

    def skip_field() -> slice:
        nonlocal position
        length, start = decode_varint(data, position)
        position = start + max(length, 0)
        return slice(start, position)

    while position < len(data):
        position = decode_varint(data, position)[1] + 1  # length, attributes
        position = decode_varint(data, position)[1]  # timestamp delta
        position = decode_varint(data, position)[1]  # offset delta
        skip_field()  # key
        skip_field()  # value
        header_count, position = decode_varint(data, position)
        for _ in range(header_count):
            name = skip_field()
            data[name] = data[name].decode("latin-1").encode("ascii", "replace")
            skip_field()  # header value
    return data
