"""Decode and validate requests from JSON, msgpack, query strings and Python values."""

from collections.abc import Mapping
from functools import partial
from typing import Any, TypeVar

import msgspec
import numpy as np

from stream_coreset.errors import InvalidInput, TooLarge
from stream_coreset.queries.requests import MAX_PLAIN_NUMBERS, MAX_ROWS, check_request_size
from stream_coreset.queries.tables import PackedTable
from stream_coreset.storage.versions import DECODE_ERRORS

T = TypeVar("T")


class _PackedOnly(msgspec.Struct):
    """Matches a request only if none of its matrices is a plain array."""

    centers: PackedTable | None = None
    points: PackedTable | tuple[()] | None = None
    solution: "_PackedOnly | None" = None
    previous: "_PackedOnly | None" = None
    plane: None = None
    # A solution's fields whose lists have no length limit of their own.
    settings: msgspec.Raw = msgspec.Raw()
    encoding: msgspec.Raw = msgspec.Raw()
    fill_values: msgspec.Raw = msgspec.Raw()
    columns: msgspec.Raw = msgspec.Raw()
    where: msgspec.Raw = msgspec.Raw()

    def __post_init__(self) -> None:
        fields = self.settings, self.encoding, self.fill_values, self.columns, self.where
        if sum(map(len, fields)) > MAX_PLAIN_NUMBERS:
            raise InvalidInput("the solution's encoding and settings are too large")


def decode_json_request(body: bytes, request_type: type[T]) -> T:
    """Decode a JSON body. An empty body means an empty object."""
    check_request_size(len(body))
    if len(body) > MAX_PLAIN_NUMBERS and (
        body.count(b",") > MAX_PLAIN_NUMBERS or body.count(b"[") + body.count(b"{") > 4 * MAX_ROWS
    ):
        raise TooLarge(
            f"a request may hold {MAX_ROWS:,} rows, and {MAX_PLAIN_NUMBERS:,} numbers unless they are packed"
        )
    return _decode_request(msgspec.json.decode, body or b"{}", request_type)


def decode_msgpack_request(body: bytes, request_type: type[T]) -> T:
    check_request_size(len(body))
    if len(body) > MAX_PLAIN_NUMBERS:
        try:
            _decode_request(msgspec.msgpack.decode, body, _PackedOnly)
        except InvalidInput as error:
            raise TooLarge(
                f"a request over {MAX_PLAIN_NUMBERS:,} bytes must hold packed numbers, not arrays or "
                f"records; {error}"
            ) from None
    return _decode_request(msgspec.msgpack.decode, body, request_type)


def convert_request_fields(fields: Mapping[str, Any], request_type: type[T]) -> T:
    """Validate Python values exactly as a worker validates decoded ones."""
    values = {
        name: value.item() if isinstance(value, np.generic) else value for name, value in fields.items()
    }
    return _decode_request(msgspec.convert, values, request_type)


def convert_query_parameters(parameters: Mapping[str, str], request_type: type[T]) -> T:
    return _decode_request(partial(msgspec.convert, strict=False), dict(parameters), request_type)


def _decode_request(decode: Any, body: object, request_type: type[T]) -> T:
    try:
        request: T = decode(body, type=request_type)
    except DECODE_ERRORS as error:
        # The message may quote an unknown field's name, which can be any length.
        raise InvalidInput(f"bad request: {str(error)[:300]}") from None
    return request
