"""Splitting of payloads into checksummed chunks that fit a broker's default message size."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

MAX_CHUNK_BYTES = 512 * 1024


class KeyedRecord(NamedTuple):
    """A Kafka record to write. A value of None is a tombstone."""

    key: bytes | None
    value: bytes | None


class EncodedPayload:
    """A payload as the chunks that it was read in, which are joined on demand."""

    def __init__(self, parts: Sequence[bytes]) -> None:
        self._parts = parts
        self.size_in_bytes = sum(map(len, parts))

    @property
    def payload(self) -> bytes:
        return b"".join(self._parts)


def split_payload(payload: bytes) -> list[bytes]:
    """Split `payload` into at least one chunk, each of at most `MAX_CHUNK_BYTES`."""
    return [
        payload[start : start + MAX_CHUNK_BYTES] for start in range(0, max(len(payload), 1), MAX_CHUNK_BYTES)
    ]


def compute_checksum(chunk: bytes) -> int:
    return zlib.crc32(chunk)


def compute_record_checksum(key: bytes, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key))


class RecordChecksums:
    """The checksums of a compacted partition's live records, excluding its manifest.

    `checksum` is their sum. It verifies any number of records, and writers and readers update it in time
    proportional to the records that change.
    """

    def __init__(self, records: Iterable[tuple[bytes, bytes]] = ()) -> None:
        self._checksum_by_key = {key: compute_record_checksum(key, value) for key, value in records}
        self.checksum = sum(self._checksum_by_key.values())

    def track_record(self, key: bytes, value: bytes | None) -> KeyedRecord:
        """Account for a write of `value` under `key`, or for a tombstone, and return that record."""
        self.checksum -= self._checksum_by_key.pop(key, 0)
        if value is not None:
            self._checksum_by_key[key] = compute_record_checksum(key, value)
            self.checksum += self._checksum_by_key[key]
        return KeyedRecord(key, value)

    def write_chunks(self, build_key: Callable[[int], bytes], chunks: Sequence[bytes]) -> list[KeyedRecord]:
        """Return records that store `chunks` under indices 0, 1, ..., and tombstones for higher indices."""
        records = [self.track_record(build_key(index), chunk) for index, chunk in enumerate(chunks)]
        while (key := build_key(len(records))) in self._checksum_by_key:
            records.append(self.track_record(key, None))
        return records

    def delete_all(self) -> list[KeyedRecord]:
        """Return a tombstone for every live record."""
        return [self.track_record(key, None) for key in list(self._checksum_by_key)]
