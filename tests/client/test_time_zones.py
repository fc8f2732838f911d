"""Times with and without a zone, from `produce` and `Client.produce` to a stream in Europe/Oslo."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import stream_coreset as sc
from stream_coreset.cli.produce_records import build_message_plan, encode_records, resolve_column_roles
from stream_coreset.client import Client
from stream_coreset.client.table_encoding import encode_table
from stream_coreset.formats.files.options import ColumnRoles, ReadOptions
from stream_coreset.formats.files.source import open_source
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.schema.column_types import Feature, FeatureSchema
from stream_coreset.service.ingest.partition import PartitionIngest
from stream_coreset.service.ingest.row_reader import Message
from stream_coreset.settings import Settings
from stream_coreset.storage.checkpoints import StreamOrigin
from stream_coreset.storage.snapshots import StreamDefinition

ZONE = "Europe/Oslo"
# Oslo is at UTC+2 on the first day, and at UTC+1 on the second.
LOCAL_TIMES = [datetime(2024, 10, 26, 12), datetime(2024, 10, 27, 12)]
INSTANTS = [datetime(2024, 10, 26, 10, tzinfo=UTC), datetime(2024, 10, 27, 11, tzinfo=UTC)]
SECONDS = [instant.timestamp() for instant in INSTANTS]
TOKYO_TIMES = [instant.astimezone(ZoneInfo("Asia/Tokyo")) for instant in INSTANTS]
TIME_VALUES = {
    "naive": LOCAL_TIMES,
    "aware": TOKYO_TIMES,
    "naive and aware": [LOCAL_TIMES[0], TOKYO_TIMES[1]],
    "naive text": [str(time) for time in LOCAL_TIMES],
    "text with an offset": [time.isoformat() for time in TOKYO_TIMES],
}
SCHEMA = FeatureSchema((Feature("x", "numeric", ("x",)), Feature("hour(at)", "cyclic", ("at",))))


def build_tables(name):
    columns = {"x": [1.5, 2.5], "at": TIME_VALUES[name]}
    tables = [[{"x": x, "at": at} for x, at in zip(*columns.values(), strict=True)], pd.DataFrame(columns)]
    if name != "naive and aware":
        arrow_table = pa.table(columns)
        tables += [pl.DataFrame(columns), arrow_table, arrow_table.to_pandas(types_mapper=pd.ArrowDtype)]
    return tables


def build_layout(format_name):
    return Layout(dimensions=2, format=format_name, schema=SCHEMA, time_field="at")


def ingest_values(layout, values):
    settings = Settings.from_arguments(1, panes="1d:30d", time_zone=ZONE)
    definition = StreamDefinition(topic="t", layout=layout, settings=settings, seed=0)
    ingest = PartitionIngest.from_origin(StreamOrigin(epoch=0, partitions=1, definition=definition))
    ingest.ingest_messages([Message(offset, value) for offset, value in enumerate(values)])
    return ingest.stream.coreset()


def assert_equals_library_result(coreset, table):
    stream = sc.CoresetStream(1, panes="1d:30d", time_zone=ZONE, features=SCHEMA)
    expected = stream.update(table, times=[row["at"] for row in table]).coreset()
    assert coreset.times.tolist() == expected.times.tolist() == SECONDS
    assert coreset.records.equals(expected.records)


@pytest.mark.parametrize("format_name", ["json", "msgpack"])
@pytest.mark.parametrize("name", TIME_VALUES)
def test_client_tables_give_the_times_of_the_library(name, format_name):
    layout, tables = build_layout(format_name), build_tables(name)
    for table in tables:
        values = [record.value for record in encode_table(table, layout, time_zone=ZONE).records]
        assert_equals_library_result(ingest_values(layout, values), tables[0])
    for table in tables[1:]:
        records = encode_table(table, layout, times=table["at"], time_zone=ZONE).records
        assert ingest_values(layout, [record.value for record in records]).times.tolist() == SECONDS


@pytest.mark.parametrize("name", TIME_VALUES)
def test_produced_files_give_the_times_of_the_library(tmp_path, name):
    layout, (rows, table, *_) = build_layout("json"), build_tables(name)
    path = tmp_path / ("rows.csv" if name == "naive and aware" else "rows.parquet")
    (table.to_csv if path.suffix == ".csv" else table.to_parquet)(path, index=False)
    roles = resolve_column_roles(layout, ColumnRoles(time_zone=ZONE))
    with open_source([path], ReadOptions(), roles) as source:
        plan = build_message_plan(source, layout, "euclidean")
        records = [
            record for batch in source.read_batches(plan.schema) for record in encode_records(batch, plan)
        ]
    assert_equals_library_result(ingest_values(layout, [record.value for record in records]), rows)


@pytest.mark.parametrize(
    ("logical_type", "times"),
    [("org.apache.kafka.connect.data.Timestamp", INSTANTS), ("io.debezium.time.Timestamp", LOCAL_TIMES)],
)
def test_a_connect_timestamp_is_utc_and_a_debezium_timestamp_is_local(logical_type, times):
    schema = {"type": "struct", "fields": [{"field": "at", "type": "int64", "name": logical_type}]}
    payloads = [{"x": 1, "at": int(time.replace(tzinfo=UTC).timestamp() * 1000)} for time in times]
    values = [msgspec.json.encode({"schema": schema, "payload": payload}) for payload in payloads]
    assert ingest_values(build_layout("json"), values).times.tolist() == SECONDS


def test_naive_times_of_a_plain_array_are_in_the_zone_of_the_stream(create_harness, brokers):
    harness = create_harness(brokers, partitions=1)
    options = "-k", 1, "--dimensions", 1, "--panes", "1d:30d", "--time-zone", ZONE
    harness.processes.start_process("ingest", harness.topic, "--brokers", brokers, *options)
    with Client(brokers, harness.topic, timeout=120) as client:
        client.coreset()
        receipt = client.produce([[1], [2]], times=np.array(LOCAL_TIMES, "datetime64[s]"))
        receipt += client.produce([[3], [4]], times=TOKYO_TIMES)
        assert sorted(client.coreset(after=receipt).times) == sorted(SECONDS * 2)
