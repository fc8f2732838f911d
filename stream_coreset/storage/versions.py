"""Decoding of a msgpack map that has a `version` field."""

from typing import TypeVar

import msgspec

from stream_coreset.errors import CorruptData, NewerFormat

T = TypeVar("T")

# The errors of msgspec on untrusted bytes: invalid UTF-8 is a ValueError, deep nesting a RecursionError.
DECODE_ERRORS = (msgspec.DecodeError, ValueError, RecursionError)


class _Versioned(msgspec.Struct):
    version: int


def decode_versioned(data: bytes, struct_type: type[T], max_version: int, description: str) -> T:
    """Decode `data`, which errors call `description`. Raises `NewerFormat` above `max_version`.

    The version is read first, since a later format may have changed any other field.
    """
    try:
        version = msgspec.msgpack.decode(data, type=_Versioned).version
        if version <= max_version:
            return msgspec.msgpack.decode(data, type=struct_type)
    except DECODE_ERRORS as error:
        raise CorruptData(f"{description} is damaged: {error}") from None
    raise NewerFormat(
        f"{description} has format version {version}, and this release reads up to "
        f"{max_version}: upgrade stream-coreset"
    )
