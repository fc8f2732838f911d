"""The message formats. A new one needs only an entry here and its parser."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import msgspec

from stream_coreset.errors import InvalidInput

Headers = Sequence[tuple[str, bytes | None]]

# A schema registry's serializers write a zero byte and a 4-byte schema id before the payload.
_REGISTRY_PREFIX_LENGTH = 5


class RegistryParser(Protocol):
    """Parses a message with the schema that its prefix or headers identify."""

    def __call__(self, value: bytes, headers: Headers) -> Any: ...

    def detect_format(self, value: bytes, headers: Headers) -> str: ...


class MessageFormat(NamedTuple):
    """How the messages of one format are decoded and encoded.

    Attributes:
        parse: bytes to Python objects; None if that needs a schema registry.
        encode: the inverse, if clients can write the format.
        codec: the msgspec module for typed decoding, which is faster and also reads arrays of points.
        strip_prefix: removes framing that may precede the payload.
    """

    name: str
    parse: Callable[[bytes], Any] | None = None
    encode: Callable[[Any], bytes] | None = None
    codec: Any = None
    strip_prefix: Callable[[bytes], bytes] | None = None

    @property
    def needs_registry(self) -> bool:
        return self.parse is None

    def get_parser(self, registry_parser: RegistryParser | None) -> Callable[[bytes, Headers], Any]:
        """Return the function that parses a value, given its headers."""
        if (parse := self.parse) is not None:
            return lambda value, _headers: parse(value)
        if registry_parser is None:
            raise InvalidInput(f"--format {self.name} needs --schema-registry")
        return registry_parser


def _strip_registry_prefix(value: bytes) -> bytes:
    has_prefix = value[:1] == b"\0" and len(value) > _REGISTRY_PREFIX_LENGTH
    return value[_REGISTRY_PREFIX_LENGTH:] if has_prefix else value


def _parse_json(value: bytes) -> Any:
    payload = _strip_registry_prefix(value)
    try:
        return msgspec.json.decode(payload)
    except msgspec.DecodeError:
        return json.loads(payload)  # which also reads the NaN and Infinity that Python's json writes


MESSAGE_FORMATS = {
    entry.name: entry
    for entry in (
        MessageFormat("msgpack", msgspec.msgpack.decode, msgspec.msgpack.encode, msgspec.msgpack),
        MessageFormat("json", _parse_json, msgspec.json.encode, msgspec.json, _strip_registry_prefix),
        MessageFormat("avro"),
        MessageFormat("protobuf"),
    )
}
DEFAULT_FORMAT = "msgpack"
