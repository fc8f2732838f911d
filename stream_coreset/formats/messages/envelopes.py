"""The wrappers that tools put around a row: Kafka Connect's, Debezium's, and Avro's JSON unions."""

import base64
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, NamedTuple

import msgspec

from stream_coreset.schema.timestamps import TIME_UNITS

Record = dict[Any, Any]

# A message with none of these top-level keys has no Connect or Debezium envelope.
ENVELOPE_KEYS = ("schema", "op", "__op", "__deleted")
MAX_DEPTH = 16

_ROW_OPERATIONS = ("c", "r")  # create, and snapshot read
_OTHER_OPERATIONS = ("u", "d", "t", "m")  # update, delete, truncate, and logical message
_FLATTENED_METADATA = re.compile(r"__(op|deleted|table|db|schema|lsn|ts_[mun]s|source_\w+)")
_AVRO_TYPES = frozenset({"boolean", "int", "long", "float", "double", "bytes", "string", "array", "map"})
_AVRO_TYPE_NAME = re.compile(r"(\w+\.)+[A-Z]\w*")
_MAX_DECIMAL_SCALE = 300


class UnwrappedRecord(NamedTuple):
    """A message's row, and the envelopes around it, innermost first."""

    row: Record
    envelopes: tuple[Record, ...] = ()
    is_insert: bool = True  # False for a change event that adds no row

    def get_field(self, path: str) -> Any:
        """Return the value at a dotted path of the row, else of an envelope (`source.ts_ms`), else None."""
        value = _find_field(self.row, path)
        if value is _ABSENT:
            value = next((v for e in self.envelopes if (v := _find_field(e, path)) is not _ABSENT), None)
        return value


def unwrap_record(message: Record) -> UnwrappedRecord:
    """Remove Connect's `schema`/`payload` envelope, then Debezium's `before`/`after` envelope."""
    envelopes: tuple[Record, ...] = ()
    if len(message) == 2 and "payload" in message and isinstance(message.get("schema", ""), dict | None):
        payload = _convert_logical_types(message["payload"], message["schema"], 0)
        if payload is None:  # Connect's spelling of a tombstone
            return UnwrappedRecord({}, is_insert=False)
        if isinstance(payload, dict):
            message, envelopes = payload, (message | {"payload": payload},)
    operation = unwrap_union(message.get("op"))
    if operation in (*_ROW_OPERATIONS, *_OTHER_OPERATIONS):
        row = _unwrap_row(message.get("after"))
        if row is not None or (message.get("after") is None and _has_change_metadata(message)):
            is_insert = operation in _ROW_OPERATIONS and row is not None
            return UnwrappedRecord(row or {}, (message, *envelopes), is_insert)
    if "__op" in message or "__deleted" in message:  # after Debezium's ExtractNewRecordState
        row = {key: value for key, value in message.items() if not _FLATTENED_METADATA.fullmatch(str(key))}
        is_deleted = unwrap_union(message.get("__deleted")) in ("true", True)
        is_insert = not is_deleted and unwrap_union(message.get("__op")) not in _OTHER_OPERATIONS
        return UnwrappedRecord(row, (message, *envelopes), is_insert)
    return UnwrappedRecord(message, envelopes)


def unwrap_union(value: Any) -> Any:
    """Return the branch of a union in Avro's JSON encoding, such as `{"double": 1.5}`; else `value`."""
    if type(value) is dict and len(value) == 1:
        ((key, branch),) = value.items()
        is_named_type = (
            isinstance(branch, dict | str) and isinstance(key, str) and _AVRO_TYPE_NAME.fullmatch(key)
        )
        if key in _AVRO_TYPES or is_named_type:
            return branch
    return value


def unwrap_unions(value: Any, depth: int = 0) -> Any:
    """Apply `unwrap_union` to `value` and to every nested object."""
    value = unwrap_union(value)
    if type(value) is dict and depth < MAX_DEPTH:
        return {key: unwrap_unions(inner, depth + 1) for key, inner in value.items()}
    return value


_ABSENT = object()


def _find_field(record: Any, path: str, depth: int = 0) -> Any:
    """Resolve `path`, in which a dot either enters an object or is part of a key."""
    if type(record) is not dict or depth > 2 * MAX_DEPTH:
        return _ABSENT
    end = path.find(".")
    while end >= 0:
        value = _find_field(record.get(path[:end]), path[end + 1 :], depth + 1)
        if value is not _ABSENT and value is not None:
            return value
        end = path.find(".", end + 1)
    if path in record:
        return unwrap_union(record[path])
    branch = unwrap_union(record)
    return _ABSENT if branch is record else _find_field(branch, path, depth + 1)


def _has_change_metadata(message: Record) -> bool:
    return (
        isinstance(message.get("before"), dict)
        or isinstance(message.get("source"), dict)
        or ("after" in message and message.keys() <= {"op", "before", "after", "ts_ms"})
    )


def _unwrap_row(after: Any) -> Record | None:
    after = unwrap_union(after)
    if isinstance(after, str) and after.startswith("{"):  # the MongoDB connector sends a JSON string
        with suppress(msgspec.DecodeError, UnicodeError):
            after = msgspec.json.decode(after)
    if isinstance(after, dict) and after.keys() == {"Value"}:  # Debezium's record name, with no namespace
        after = after["Value"] if isinstance(after["Value"], dict) else after
    return after if isinstance(after, dict) else None


def _decode_decimal(encoded: str, scale: Any) -> float:
    if not abs(scale := int(scale)) <= _MAX_DECIMAL_SCALE:
        raise ValueError("the scale is out of range")
    unscaled = int.from_bytes(base64.b64decode(encoded, validate=True), signed=True)
    return float(unscaled / 10**scale if scale >= 0 else unscaled * 10**-scale)


def _build_time_converter(
    ticks_per_second: float, zone: tzinfo | None = None
) -> Callable[[Any, Record], datetime]:
    """Without `zone`, the result is a local time, as Debezium's types and dates are."""
    epoch = datetime(1970, 1, 1, tzinfo=zone)
    return lambda value, _schema: epoch + timedelta(seconds=value / ticks_per_second)


_LOGICAL_TYPES: Mapping[str, Callable[[Any, Record], Any]] = {
    "org.apache.kafka.connect.data.Decimal": lambda value, schema: _decode_decimal(
        value, schema["parameters"]["scale"]
    ),
    "io.debezium.data.VariableScaleDecimal": lambda value, _: _decode_decimal(value["value"], value["scale"]),
    "org.apache.kafka.connect.data.Date": _build_time_converter(1 / 86_400),
    "io.debezium.time.Date": _build_time_converter(1 / 86_400),
    "org.apache.kafka.connect.data.Timestamp": _build_time_converter(TIME_UNITS["ms"], UTC),
    "io.debezium.time.Timestamp": _build_time_converter(TIME_UNITS["ms"]),
    "io.debezium.time.MicroTimestamp": _build_time_converter(TIME_UNITS["us"]),
    "io.debezium.time.NanoTimestamp": _build_time_converter(TIME_UNITS["ns"]),
}


def _convert_logical_types(value: Any, schema: Any, depth: int) -> Any:
    """Convert the decimals, dates and timestamps that a Connect schema declares."""
    if value is None or not isinstance(schema, dict) or depth > MAX_DEPTH:
        return value
    # A value that does not fit its schema is left for the row pipeline to accept or reject.
    with suppress(TypeError, ValueError, LookupError, OverflowError):
        if convert := _LOGICAL_TYPES.get(schema.get("name", "")):
            return convert(value, schema)
        if isinstance(value, dict):
            fields = {field["field"]: field for field in schema["fields"]}
            return {key: _convert_logical_types(v, fields.get(key), depth + 1) for key, v in value.items()}
        if isinstance(value, list) and "name" in schema["items"]:
            return [_convert_logical_types(item, schema["items"], depth + 1) for item in value]
    return value
