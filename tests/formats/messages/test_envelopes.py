"""Rows inside the envelopes of Debezium, Kafka Connect, Avro's JSON encoding and a schema registry."""

import base64
import json

import numpy as np
import pytest

from stream_coreset.formats.messages.layout import Layout
from stream_coreset.formats.messages.layout_request import LayoutRequest
from stream_coreset.service.ingest.layout_inference import infer_layout, parse_sample
from stream_coreset.settings import Settings
from stream_coreset.storage.snapshots import StreamDefinition
from tests.support.partition import InMemoryPartition, build_messages, read_records

ROWS = [
    {"spend": spend, "visits": visits}
    for spend, visits in np.random.default_rng(0).normal(0, 50, (30, 2)).round(2).tolist()
]
SOURCE = {"connector": "postgresql", "lsn": 24_000_183, "ts_ms": 1_700_000_000_000}
DECIMAL = {"field": "spend", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
ROW_SCHEMA = {"type": "struct", "fields": [DECIMAL, {"field": "visits", "type": "double"}]}


def wrap_change(row, op="c"):
    return {
        "before": None if op in "cr" else row,
        "after": None if op == "d" else row,
        "source": SOURCE,
        "op": op,
    }


def encode_decimal(row):
    return row | {"spend": base64.b64encode(round(row["spend"] * 100).to_bytes(3, signed=True)).decode()}


def wrap_connect_change(row):
    schema = {"fields": [ROW_SCHEMA | {"field": "before"}, ROW_SCHEMA | {"field": "after"}]}
    return {"schema": schema, "payload": wrap_change(encode_decimal(row))}


WRAPPERS = {
    "debezium": wrap_change,
    "snapshot read": lambda row: wrap_change(row, "r"),
    "mongodb": lambda row: wrap_change(json.dumps(row)),
    "flattened": lambda row: row | {"__op": "c", "__deleted": "false", "__source_ts_ms": 1},
    "connect": lambda row: {"schema": None, "payload": row},
    "connect decimal": lambda row: {"schema": ROW_SCHEMA, "payload": encode_decimal(row)},
    "connect and debezium": wrap_connect_change,
    "quoted numbers": lambda row: {name: str(value) for name, value in row.items()},
    "registry prefix": lambda row: b"\0\0\0\0\7" + json.dumps(row).encode(),
    "avro union": lambda row: row | {"spend": {"double": row["spend"]}},
    "avro record union": lambda row: {"shop.Buyer": row},
    "avro and debezium": lambda row: wrap_change(
        {"shop.buyers.Value": row | {"spend": {"double": row["spend"]}}}
    ),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_wrapped_rows_equal_plain_rows_with_named_or_inferred_fields(wrap):
    records, expected = list(map(wrap, ROWS)), [list(row.values()) for row in ROWS]
    rows, _, _ = read_records([ROWS[0], *records], dimensions=2, fields=("spend", "visits"))
    assert rows.batch.points.tolist() == [expected[0], *expected]

    messages = build_messages(records)
    layout = infer_layout(LayoutRequest(Layout(dimensions=1)), parse_sample(messages))
    assert [(feature.name, feature.type) for feature in layout.schema.features] == [
        ("spend", "numeric"),
        ("visits", "numeric"),
    ]
    partition = InMemoryPartition(
        definition=StreamDefinition(topic="t", layout=layout, settings=Settings.from_arguments(3), seed=0)
    )
    assert partition.ingest_messages(messages).points == len(ROWS)


@pytest.mark.parametrize("fields", [("spend", "visits"), ("after.spend", "after.visits")])
def test_only_inserts_are_rows_and_other_changes_are_counted_as_skipped(fields):
    row = ROWS[0]
    others = [wrap_change(row, "u"), wrap_change(row, "d"), {"op": "t", "source": SOURCE}]
    others += [{"schema": None, "payload": None}, row | {"__deleted": "true"}, row | {"__op": "u"}]
    partition = InMemoryPartition(dimensions=2, format="json", fields=fields, fill=dict.fromkeys(fields, 0))
    partition.ingest_messages(build_messages([wrap_change(row), *others, None]))
    manifest = partition.commit_checkpoint().manifest
    assert (manifest.count, manifest.progress.skipped, manifest.progress.rejected) == (1, len(others), {})


def test_envelope_fields_can_be_named_and_a_filter_on_op_admits_updates():
    records = [wrap_change({"x": 1}, op) for op in "cud"]
    rows, _, excluded = read_records(records, time_field="source.ts_ms", where={"op": ("c", "u")})
    assert (rows.batch.times.tolist(), excluded.skipped_count) == ([1_700_000_000] * 2, 1)


@pytest.mark.parametrize(
    ("record", "field"),
    [
        ({"op": "d", "before": 1, "after": 5}, "after"),
        ({"op": "u", "x": 5}, "x"),
        ({"schema": "v1", "payload": {"x": 5}}, "payload.x"),
        ({"position": {"long": 5}}, "position.long"),
    ],
)
def test_a_plain_record_is_not_taken_for_an_envelope(record, field):
    assert read_records([record], fields=(field,))[0].batch.points.tolist() == [[5]]
