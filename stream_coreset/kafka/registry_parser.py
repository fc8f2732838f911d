"""Parsing of messages whose schema is in a registry, with confluent-kafka's deserializers."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from confluent_kafka.schema_registry import (
    dual_schema_id_deserializer,
)
from confluent_kafka.schema_registry.common.serde import SchemaId, SubjectNameStrategyType
from confluent_kafka.serialization import MessageField, SerializationContext

from stream_coreset.errors import CoresetError, InvalidInput, NeedsOperator
from stream_coreset.formats.messages.registry import MESSAGE_FORMATS, Headers
from stream_coreset.kafka.registry_client import RegistryClient

Deserializer = Callable[[bytes, SerializationContext], Any]

# The default strategy asks the registry for the topic's subject, which older registries cannot answer.
DESERIALIZER_SETTINGS = {"subject.name.strategy.type": SubjectNameStrategyType.TOPIC}


class TopicParser:
    """Parses one topic's Avro, Protobuf and JSON Schema messages.

    It raises `InvalidInput` only if the message is at fault, so that an outage rejects nothing.
    """

    def __init__(self, settings: dict[str, Any], topic: str) -> None:
        self._settings, self._topic = settings, topic
        self._client = RegistryClient(dict(settings))

    def __call__(self, value: bytes, headers: Headers) -> Any:
        message_format = MESSAGE_FORMATS[self.detect_format(value, headers)]
        if message_format.parse is not None:
            return message_format.parse(value)
        try:
            deserialize = (
                self._deserialize_avro if message_format.name == "avro" else self._deserialize_protobuf
            )
        except ImportError:
            name = message_format.name
            raise NeedsOperator(f'the messages are {name}, which needs: pip install ".[{name}]"') from None
        return _reject_malformed_bytes(lambda: deserialize(value, self._build_context(headers)))

    def detect_format(self, value: bytes, headers: Headers) -> str:
        """Return the format of the schema that the message names in its prefix or headers."""
        schema_id = SchemaId("AVRO")
        _reject_malformed_bytes(
            lambda: dual_schema_id_deserializer(value, self._build_context(headers), schema_id)
        )
        if schema_id.id is None:
            schema = self._client.get_schema_by_guid(str(schema_id.guid))
        else:
            schema = self._client.get_schema(schema_id.id, f"{self._topic}-value")
        if (name := str(schema.schema_type or "avro").lower()) not in MESSAGE_FORMATS:
            raise InvalidInput(f"the message's schema has the unsupported type {name!r:.40}")
        return name

    def _build_context(self, headers: Headers) -> SerializationContext:
        return SerializationContext(self._topic, MessageField.VALUE, list(headers))

    @cached_property
    def _deserialize_avro(self) -> Deserializer:
        from confluent_kafka.schema_registry.avro import AvroDeserializer

        deserializer: Deserializer = AvroDeserializer(self._client, conf=DESERIALIZER_SETTINGS)
        return deserializer

    @cached_property
    def _deserialize_protobuf(self) -> Deserializer:
        from stream_coreset.kafka.protobuf import DynamicProtobufDeserializer

        # A client caches one spelling of each schema, and this one needs the serialized descriptor.
        return DynamicProtobufDeserializer(RegistryClient(dict(self._settings)), DESERIALIZER_SETTINGS)


def _reject_malformed_bytes(decode: Callable[[], Any]) -> Any:
    try:
        return decode()
    except CoresetError:
        raise
    except Exception as error:  # The decoders have no common error type, and their messages may quote data.
        raise InvalidInput(
            f"no valid schema id, or bytes that do not match the schema ({type(error).__name__})"
        ) from None
