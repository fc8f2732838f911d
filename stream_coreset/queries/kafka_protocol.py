"""Requests and replies as Kafka records.

Version 1. The key is an id that the caller generates, and the reply has the same one. The value is a
msgpack map. A value too long for one record is split, and each part has the header
`part: NUMBER/COUNT/CRC32`, numbered from 0, with the checksum of the complete value.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
import numpy as np

from stream_coreset.errors import CorruptData, InvalidInput, TooLarge
from stream_coreset.queries.failures import Failure
from stream_coreset.queries.query_type import ResponseT
from stream_coreset.queries.registry import get_query_type
from stream_coreset.queries.requests import Request
from stream_coreset.queries.responses import MSGPACK
from stream_coreset.storage import chunks
from stream_coreset.storage.versions import DECODE_ERRORS, decode_versioned

VERSION = 1
MAX_ID_BYTES = 128

Headers = list[tuple[str, bytes]]

_NO_FIELDS = msgspec.Raw(b"\x80")


class Envelope(msgspec.Struct, forbid_unknown_fields=True):
    version: int
    type: str
    deadline: float  # Unix seconds; the caller stops waiting at this time
    request: msgspec.Raw = _NO_FIELDS


class _Reply(msgspec.Struct, omit_defaults=True):
    version: int
    answer: msgspec.Raw = _NO_FIELDS
    failure: Failure | None = None


def encode_request(request: Request, deadline: float) -> bytes:
    body = msgspec.Raw(MSGPACK.encode(request))
    return MSGPACK.encode(Envelope(VERSION, get_query_type(request).name, deadline, body))


def decode_request(value: bytes) -> Envelope:
    return decode_versioned(value, Envelope, VERSION, "the request")


def encode_response(response: bytes) -> bytes:
    return MSGPACK.encode(_Reply(VERSION, msgspec.Raw(response)))


def encode_failure(failure: Failure) -> bytes:
    return MSGPACK.encode(_Reply(VERSION, failure=failure))


def decode_reply(value: bytes, response_type: type[ResponseT]) -> ResponseT:
    """Return the response, or raise the error that the worker reported."""
    reply = decode_versioned(value, _Reply, VERSION, "the reply")
    if reply.failure is not None:
        raise reply.failure.to_exception()
    try:
        return msgspec.msgpack.decode(
            reply.answer, type=response_type, dec_hook=lambda _, items: np.array(items)
        )
    except DECODE_ERRORS as error:
        raise CorruptData(f"the reply is damaged: {error}") from None


def split_message(value: bytes) -> list[tuple[bytes, Headers]]:
    """Return the values and headers of the records to send, in order and under one key."""
    parts = chunks.split_payload(value)
    if len(parts) == 1:
        return [(value, [])]
    header_suffix = f"{len(parts)}/{chunks.compute_checksum(value)}"
    return [(part, [("part", f"{number}/{header_suffix}".encode())]) for number, part in enumerate(parts)]


class _MessageKey(NamedTuple):
    key: bytes
    part_count: int
    checksum: int


class MessageReassembler:
    """Joins split messages. Above `max_buffered_bytes`, it drops the oldest incomplete ones."""

    _MAX_INCOMPLETE_MESSAGES = 1_000
    _MAX_PARTS = 1_000

    def __init__(self, max_message_bytes: int, max_buffered_bytes: int) -> None:
        self._max_message_bytes = max_message_bytes
        self._max_buffered_bytes = max_buffered_bytes
        self._incomplete_messages: dict[_MessageKey, dict[int, bytes]] = {}
        self._buffered_bytes = 0

    def add_record(
        self, key: bytes, value: bytes, headers: Iterable[tuple[str, bytes | None]]
    ) -> bytes | None:
        """Return the complete message, if this record completes one."""
        part_header = dict(headers).get("part")
        if part_header is None:
            return value
        match = re.fullmatch(rb"(\d{1,9})/(\d{1,9})/(\d{1,10})", part_header)
        if match is None or int(match[1]) >= int(match[2]):
            raise InvalidInput("the header `part` must be NUMBER/COUNT/CRC32, with NUMBER below COUNT")
        number, message_key = int(match[1]), _MessageKey(key, int(match[2]), int(match[3]))
        if message_key.part_count > self._MAX_PARTS:
            raise TooLarge(f"a message may have at most {self._MAX_PARTS:,} parts")

        parts = self._incomplete_messages.setdefault(message_key, {})
        self._buffered_bytes += len(value) - len(parts.get(number, b""))
        parts[number] = value
        if sum(map(len, parts.values())) > self._max_message_bytes:
            self._drop_message(message_key)
            raise TooLarge(f"a message may be at most {self._max_message_bytes:,} bytes")
        if len(parts) == message_key.part_count:
            self._drop_message(message_key)
            message = b"".join(parts[number] for number in range(message_key.part_count))
            if chunks.compute_checksum(message) != message_key.checksum:
                raise CorruptData("the parts do not match the checksum in the header `part`")
            return message
        while (
            self._buffered_bytes > self._max_buffered_bytes
            or len(self._incomplete_messages) > self._MAX_INCOMPLETE_MESSAGES
        ):
            self._drop_message(next(iter(self._incomplete_messages)))
        return None

    def _drop_message(self, message_key: _MessageKey) -> None:
        self._buffered_bytes -= sum(map(len, self._incomplete_messages.pop(message_key).values()))
