"""Messages from confluent-kafka's own serializers, with a mock registry and no broker."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2

from stream_coreset.errors import InvalidInput, Unreachable
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.formats.messages.records import RecordDecoder
from stream_coreset.kafka.schema_registry import SchemaRegistry
from stream_coreset.schema.pipeline import prepare_rows
from stream_coreset.service.ingest.inspection import inspect_messages
from stream_coreset.service.ingest.partition import IngestLimits
from stream_coreset.service.ingest.row_reader import Message
from stream_coreset.settings import Settings
from tests.support.partition import InMemoryPartition
from tests.support.schema_registry import SERIALIZER_SETTINGS

PROTO_FILE = """
name: "rides.proto" package: "rides" syntax: "proto3" dependency: "google/protobuf/timestamp.proto"
enum_type { name: "Kind" value { name: "CAR" number: 0 } value { name: "BIKE" number: 1 } }
message_type { name: "Stats" field { name: "speed" number: 1 type: TYPE_FLOAT } }
message_type {
  name: "Ride"
  field { name: "id" number: 1 type: TYPE_INT64 }
  field { name: "x" number: 2 type: TYPE_DOUBLE }
  field { name: "kind" number: 3 type: TYPE_ENUM type_name: ".rides.Kind" }
  field { name: "stats" number: 4 type: TYPE_MESSAGE type_name: ".rides.Stats" }
  field { name: "at" number: 5 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
  field { name: "vector" number: 6 type: TYPE_DOUBLE label: LABEL_REPEATED }
}
"""
ID_LOCATIONS = {"prefix": {}, "header": {"schema.id.serializer": header_schema_id_serializer}}


def create_protobuf_serializer(registry, **settings):
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    pool.Add(text_format.Parse(PROTO_FILE, descriptor_pb2.FileDescriptorProto()))
    ride_class = message_factory.GetMessageClass(pool.FindMessageTypeByName("rides.Ride"))
    serialize = ProtobufSerializer(ride_class, registry.create_client(), SERIALIZER_SETTINGS | settings)
    return lambda record, headers=None: serialize(
        ride_class(**record), SerializationContext("rides", MessageField.VALUE, headers)
    )


def test_protobuf_defaults_are_values_and_unset_messages_are_missing(registry):
    serialize, parse = (
        create_protobuf_serializer(registry),
        SchemaRegistry(registry.url).create_parser("rides"),
    )
    assert parse(serialize({}), ()) == {"id": 0, "x": 0, "kind": "CAR", "vector": []}
    ride = {"id": 2**60, "x": 1.5, "kind": "BIKE", "stats": {"speed": 2}, "vector": [1, 2]}
    assert parse(serialize(ride | {"at": {"seconds": 60}}), ()) == ride | {
        "at": datetime.fromtimestamp(60, UTC)
    }


@pytest.mark.parametrize("settings", ID_LOCATIONS.values(), ids=ID_LOCATIONS)
@pytest.mark.parametrize("format", ["avro", "protobuf"])
def test_the_format_is_detected_and_an_outage_rejects_nothing(registry, format, settings):
    serialize = create_protobuf_serializer(registry, **settings)
    if format == "avro":
        serialize = registry.create_avro_serializer({"name": "x", "type": "double"}, **settings)
    messages = []
    for offset in range(20):
        value = serialize({"x": offset / 2}, headers := [])
        messages.append(Message(offset, value, headers=headers))
    assert inspect_messages(messages, SchemaRegistry(registry.url).create_parser("rides")).format == format
    with pytest.raises(InvalidInput, match="--schema-registry"):
        inspect_messages(messages)

    limits = IngestLimits(registry_parser=SchemaRegistry(registry.url).create_parser("rides"))
    partition = InMemoryPartition(dimensions=1, format=format, fields=("x",), limits=limits)
    messages += [messages[-1]._replace(value=messages[-1].value[:-3]), Message(21, b"\0\0\0\0\x63\0")]
    registry.status = 503
    with pytest.raises(Unreachable):
        partition.ingest_messages(messages)
    registry.status = 200
    assert partition.ingest_messages(messages).rejected == {"undecodable": 2}
    assert sorted(partition.ingest.stream.coreset().points[:, 0]) == [offset / 2 for offset in range(20)]


def test_protobuf_imports_and_nested_message_types_are_resolved_through_the_registry(registry):
    pool = descriptor_pool.DescriptorPool()
    for text in (
        'name: "money.proto" syntax: "proto3" '
        'message_type { name: "Money" field { name: "amount" number: 1 type: TYPE_DOUBLE } }',
        'name: "orders.proto" syntax: "proto3" dependency: "money.proto" message_type { name: "Unused" } '
        'message_type { name: "Order" nested_type { name: "Line" '
        'field { name: "price" number: 1 type: TYPE_MESSAGE type_name: ".Money" } } }',
    ):
        pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))
    line_class = message_factory.GetMessageClass(pool.FindMessageTypeByName("Order.Line"))
    serialize = ProtobufSerializer(line_class, registry.create_client(), SERIALIZER_SETTINGS)
    value = serialize(line_class(price={"amount": 2.5}), SerializationContext("rides", MessageField.VALUE))
    assert SchemaRegistry(registry.url).create_parser("rides")(value, ()) == {"price": {"amount": 2.5}}


def test_avro_references_and_logical_types_give_numbers_and_times(registry):
    decimal_type = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    money = {"type": "record", "name": "Money", "fields": [{"name": "amount", "type": decimal_type}]}
    client = registry.create_client()
    client.register_schema("money", Schema(json.dumps(money), "AVRO"))
    fields = [
        {"name": "price", "type": ["null", "Money"]},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-micros"}},
    ]
    ride = json.dumps({"type": "record", "name": "Ride", "fields": fields})
    serialize = AvroSerializer(
        client, Schema(ride, "AVRO", [SchemaReference("Money", "money", 1)]), conf=SERIALIZER_SETTINGS
    )
    instant = datetime(2024, 6, 1, 12, tzinfo=UTC)
    record = {"price": {"amount": Decimal("-12.50")}, "at": instant}
    value = serialize(record, SerializationContext("rides", MessageField.VALUE))

    layout = Layout(dimensions=1, format="avro", fields=("price.amount",), time_field="at")
    (block,) = RecordDecoder(layout, SchemaRegistry(registry.url).create_parser("rides")).decode([value])
    settings = Settings.from_arguments(1, panes="1d:9d", time_zone="Europe/Oslo")
    rows = prepare_rows(layout.build_row_schema(settings), block.frame).batch
    assert (rows.points.tolist(), rows.times.tolist()) == ([[-12.5]], [instant.timestamp()])
