"""Protobuf messages as dicts, with message classes built from the registry's schemas."""

from datetime import UTC, date
from typing import Any

from confluent_kafka.schema_registry import SchemaRegistryClient, dual_schema_id_deserializer
from confluent_kafka.schema_registry.common.serde import SchemaId
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import empty_pb2, json_format, message_factory

_MAX_DECIMAL_SCALE = 300


class DynamicProtobufDeserializer:
    """Gives each message type its own `ProtobufDeserializer`, which needs the class in advance."""

    def __init__(self, client: SchemaRegistryClient, settings: dict[str, Any]) -> None:
        self._client, self._settings = client, settings
        self._schema_reader = ProtobufDeserializer(empty_pb2.Empty, settings, client)
        self._deserializers: dict[tuple[Any, ...], Any] = {}

    def __call__(self, value: bytes, context: SerializationContext) -> Any:
        schema_id = SchemaId("PROTOBUF")
        dual_schema_id_deserializer(value, context, schema_id)
        key = schema_id.id, schema_id.guid, *(schema_id.message_indexes or ())
        if key not in self._deserializers:
            message_class = self._build_message_class(schema_id, f"{context.topic}-value")
            self._deserializers[key] = ProtobufDeserializer(message_class, self._settings, self._client)
        return _convert_message(self._deserializers[key](value, context))

    def _build_message_class(self, schema_id: SchemaId, subject: str) -> Any:
        # confluent-kafka has no public call that resolves a schema and its imports to a descriptor.
        reader: Any = self._schema_reader
        file, pool = reader._get_parsed_schema(
            reader._get_writer_schema(schema_id, subject, fmt="serialized")
        )
        descriptor = reader._get_message_desc(pool, pool.FindFileByName(file.name), schema_id.message_indexes)
        return message_factory.GetMessageClass(descriptor)


def _convert_message(message: Any) -> Any:
    """Convert to Python values. A field without presence keeps its default, so 0 is not missing."""
    descriptor = message.DESCRIPTOR
    match descriptor.full_name:
        case "google.protobuf.Timestamp":
            return message.ToDatetime(UTC)
        case "google.protobuf.Duration":
            return message.seconds + message.nanos / 1e9
        case "google.protobuf.Struct" | "google.protobuf.Value" | "google.protobuf.ListValue":
            return json_format.MessageToDict(message)
        case "google.type.Date" if message.year and message.month and message.day:
            return date(message.year, message.month, message.day)
        case "confluent.type.Decimal" if abs(message.scale) <= _MAX_DECIMAL_SCALE:
            return int.from_bytes(message.value, signed=True) / 10**message.scale
    if descriptor.file.name == "google/protobuf/wrappers.proto":
        return message.value
    return {
        field.name: _convert_field(field, getattr(message, field.name))
        for field in descriptor.fields
        if not field.has_presence or message.HasField(field.name)
    }


def _convert_field(field: Any, value: Any) -> Any:
    if field.message_type is not None and field.message_type.GetOptions().map_entry:
        value_field = field.message_type.fields_by_name["value"]
        return {str(key): _convert_scalar(value_field, item) for key, item in value.items()}
    return (
        [_convert_scalar(field, item) for item in value]
        if field.is_repeated
        else _convert_scalar(field, value)
    )


def _convert_scalar(field: Any, value: Any) -> Any:
    if field.enum_type is not None and value in field.enum_type.values_by_number:
        return field.enum_type.values_by_number[value].name
    return value if field.message_type is None else _convert_message(value)
