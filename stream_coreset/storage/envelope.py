"""The envelope of stored data: a msgpack map with `format` and `version` first and `crc32` last.

`crc32` is the big-endian CRC-32 of all the bytes before its four. Version 2 only adds optional fields to
version 1, so one decoder reads both.
"""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgpack
import msgspec

from stream_coreset.errors import CorruptData, InvalidInput
from stream_coreset.storage.versions import decode_versioned

VERSION = 2
_CHECKSUM_BYTES = 4

_T = TypeVar("_T")


class _FormatHeader(msgspec.Struct):
    format: str


def encode_envelope(kind: str, fields: dict[str, Any]) -> bytes:
    """Encode `fields` in an envelope whose `format` is `kind`."""
    packed = msgpack.packb({"format": kind, "version": VERSION, **fields, "crc32": bytes(_CHECKSUM_BYTES)})
    body = memoryview(packed)[:-_CHECKSUM_BYTES]
    return b"".join((body, zlib.crc32(body).to_bytes(_CHECKSUM_BYTES, "big")))


def has_envelope_prefix(head: bytes) -> bool:
    """Return whether `head` starts a msgpack map whose first key is "format", as an envelope does."""
    return head[1:8] == b"\xa6format" or head[3:10] == b"\xa6format"


def is_envelope_file(path: Path) -> bool:
    """Return whether the file at `path` starts as an envelope does."""
    with path.open("rb") as file:
        return has_envelope_prefix(file.read(16))


def read_envelope_kind(data: bytes) -> str:
    """Verify the checksum, and return the envelope's `format`."""
    if (
        zlib.crc32(memoryview(data)[:-_CHECKSUM_BYTES]).to_bytes(_CHECKSUM_BYTES, "big")
        != data[-_CHECKSUM_BYTES:]
    ):
        raise CorruptData("the data is not a complete saved summary: its checksum does not match")
    return _decode_struct(data, _FormatHeader).format


def decode_envelope(data: bytes, kind: str, struct_type: type[_T]) -> _T:
    """Decode an envelope whose `format` must be `kind`. Raises `CorruptData` or `NewerFormat`."""
    if (actual_kind := read_envelope_kind(data)) != kind:
        raise CorruptData(f"expected a saved {kind}, but found {actual_kind[:40]!r}")
    return _decode_struct(data, struct_type)


def check_integrity(condition: object, message: str) -> None:
    """Raise `CorruptData` with `message` unless `condition` holds."""
    if not condition:
        raise CorruptData(f"the saved summary is damaged: {message}")


@contextmanager
def report_as_corrupt() -> Iterator[None]:
    """Convert an `InvalidInput` raised while validating stored values to `CorruptData`."""
    try:
        yield
    except InvalidInput as error:
        raise CorruptData(f"the saved summary is damaged: {error}") from None


def _decode_struct(data: bytes, struct_type: type[_T]) -> _T:
    return decode_versioned(data, struct_type, VERSION, "the saved summary")
