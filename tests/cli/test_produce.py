import asyncio
import json

import numpy as np
import pandas as pd
import pytest
from aiokafka.admin import NewTopic
from typer.testing import CliRunner

from stream_coreset.cli.app import app
from stream_coreset.cli.produce_records import build_message_plan, encode_records, resolve_column_roles
from stream_coreset.client import Client, Record
from stream_coreset.errors import InvalidInput
from stream_coreset.formats.files.options import ColumnRoles, ReadOptions
from stream_coreset.formats.files.source import open_source
from stream_coreset.formats.messages.layout import KEY_FIELD, Layout
from stream_coreset.kafka.timestamps import fetch_earliest_retained_timestamp
from stream_coreset.schema.column_types import Feature, FeatureSchema
from stream_coreset.service.ingest.partition import PartitionIngest
from stream_coreset.service.ingest.row_reader import Message
from stream_coreset.settings import Settings
from stream_coreset.storage.checkpoints import StreamOrigin
from stream_coreset.storage.snapshots import StreamDefinition
from tests.support.processes import wait_until
from tests.support.query import NOON, Deployment

RIDES = pd.DataFrame(
    {
        "ride": ["a", "b", "c"],
        "city": ["Oslo", "Rome", "Oslo"],
        "at": ["2020-09-14T12:00:00Z", "2020-09-14T12:01:00.25Z", "2020-09-14T12:02:00Z"],
        "n": [1, 2, 3],
        "stats.speed": [0.1, 0.2, 0.3],
        "lat": [59.9, 41.9, 59.8],
    }
)
COLUMNS = ("lat", "stats.speed")
ROLES = {"id_field": "ride", "weight_field": "n", "time_field": "at", "group_by": "city"}
STREAMS = {
    "packed": ({"group_by": KEY_FIELD}, ROLES),
    "json objects": ({"format": "json", "fields": COLUMNS, **ROLES}, {}),
    "msgpack objects": ({"fields": COLUMNS, "time_unit": "ms", **ROLES}, {}),
    "an embedding": ({"format": "json", "fields": ("v",), **ROLES}, {}),
    "other names": ({"format": "json", "fields": ("y", "x"), **ROLES, "id_field": "meta.id"}, ROLES),
    "in key and timestamp": ({"fields": COLUMNS, "weight_field": "n", "group_by": "city"}, ROLES),
}


def ingest_file(path, layout: Layout, roles: ColumnRoles) -> PartitionIngest:
    definition = StreamDefinition(
        topic="t", layout=layout, settings=Settings.from_arguments(1, panes="1m:1h"), seed=0
    )
    ingest = PartitionIngest.from_origin(StreamOrigin(epoch=0, partitions=1, definition=definition))
    with open_source(
        [path], ReadOptions(None if layout.schema else COLUMNS), resolve_column_roles(layout, roles)
    ) as source:
        plan = build_message_plan(source, layout, "euclidean")
        batches = source.read_batches(plan.schema)
        records = [record for batch in batches for record in encode_records(batch, plan)]
    ingest.ingest_messages(
        [
            Message(offset, value, key, timestamp or NOON * 1000)
            for offset, (value, key, timestamp, _) in enumerate(records)
        ]
    )
    return ingest


@pytest.mark.parametrize("name", STREAMS)
def test_every_kind_of_stream_gets_the_rows_with_their_ids_weights_times_and_groups(tmp_path, name):
    layout, roles = STREAMS[name]
    RIDES.to_csv(path := tmp_path / "rides.csv", index=False)
    stream = ingest_file(path, Layout(dimensions=2, **layout), ColumnRoles(**roles)).stream
    coreset = stream.coreset()
    order = np.argsort(coreset.ids)
    assert coreset.ids[order].tolist() == ["a", "b", "c"]
    assert coreset.points[order].tolist() == RIDES[list(COLUMNS)].values.tolist()
    assert (coreset.weights[order].tolist(), (coreset.times[order] - NOON).tolist()) == (
        [1, 2, 3],
        [0, 60.25, 120],
    )
    assert {group: group_stream.count for group, group_stream in stream.groups.items()} == {
        "Oslo": 2,
        "Rome": 1,
    }


def test_a_feature_stream_gets_raw_values_and_nulls(tmp_path):
    table = RIDES.assign(lat=[None, 1.5, 2])
    table.to_csv(path := tmp_path / "rides.csv", index=False, sep=";", decimal=",")
    features = (Feature("lat", "numeric", ("lat",)), Feature("city", "categorical", ("city",)))
    schema = FeatureSchema(features, kept={"at": "time", "stats.speed": "number"})
    coreset = ingest_file(
        path, Layout(dimensions=2, format="json", schema=schema), ColumnRoles()
    ).stream.coreset()
    assert coreset.records.sort("at").rows() == [
        (None, "Oslo", NOON, 0.1),
        (1.5, "Rome", NOON + 60.25, 0.2),
        (2, "Oslo", NOON + 120, 0.3),
    ]


def test_the_stream_itself_fills_and_filters(tmp_path):
    RIDES.assign(lat=[None, 1, 2]).to_csv(path := tmp_path / "rides.csv", index=False)
    layout = Layout(dimensions=2, format="json", fields=COLUMNS, fill={"lat": 7.0}, where={"city": ("Oslo",)})
    ingest = ingest_file(path, layout, ColumnRoles())
    assert (ingest.progress.filled, ingest.progress.filtered) == (1, 1)
    assert sorted(ingest.stream.coreset().points[:, 0]) == [2, 7]


@pytest.mark.parametrize(
    ("layout", "roles", "cause"),
    [
        ({"group_by": KEY_FIELD}, {}, "--group-by"),
        ({"id_field": KEY_FIELD}, {}, "--id-field"),
        ({"format": "json"}, {"weight_field": "n"}, "no weight field"),
        (
            {"format": "json", "group_by": KEY_FIELD},
            {"group_by": "city", "id_field": "ride"},
            "no id field",
        ),
        ({"format": "avro", "fields": COLUMNS}, {}, "Avro"),
    ],
)
def test_what_the_stream_would_reject_or_lose_is_refused(layout, roles, cause):
    with pytest.raises(InvalidInput, match=cause):
        resolve_column_roles(Layout(dimensions=2, **layout), ColumnRoles(**roles))


def test_a_file_feeds_a_running_json_stream_that_is_grouped_by_key(processes, brokers, topic, tmp_path):
    deployment = Deployment(processes, brokers, topic)
    deployment.start_ingest_worker(
        *("--format", "json", "--fields", ",".join(COLUMNS), "--raw-units"),
        *("--group-by", KEY_FIELD, "--id-field", "ride"),
    )
    rides = pd.concat([RIDES] * 10_000).assign(ride=range(30_000), lat=np.arange(30_000.0))
    rides.to_parquet(tmp_path / "rides.parquet")
    with deployment.create_client() as client:
        client.coreset()
        command = [
            "produce",
            topic,
            str(tmp_path / "rides.parquet"),
            "--brokers",
            brokers,
            "--timeout",
            "120",
        ]
        too_old = [*command, "--group-by", "city", "--time-field", "at"]
        with pytest.raises(InvalidInput, match=r"data row 1 cannot be a record timestamp"):
            CliRunner().invoke(app, too_old, catch_exceptions=False)
        result = CliRunner().invoke(
            app, [*command, "--group-by", "city", "--wait", "--json"], catch_exceptions=False
        )
        coreset = client.coreset()
    sent = json.loads(result.stdout)
    assert sum(position["offset"] for position in sent["after"]) == sent["status"]["count"] == 30_000
    assert sent["status"]["groups"] == [{"name": "Oslo", "count": 20_000}, {"name": "Rome", "count": 10_000}]
    assert coreset.ids.tolist() == coreset.points[:, 0].tolist()


def test_with_no_stream_packed_rows_join_only_their_own_kind(brokers, topic, tmp_path):
    RIDES.to_csv(path := tmp_path / "rides.csv", index=False)

    def produce_file(destination: str, *options: str) -> int:
        command = [
            "produce",
            destination,
            str(path),
            "--brokers",
            brokers,
            "--partitions",
            "1",
            "--json",
            *options,
        ]
        sent = CliRunner().invoke(app, command, catch_exceptions=False).stdout
        return json.loads(sent)["after"][0]["offset"]

    # The first run also writes the message that proposes its column order.
    assert [produce_file(topic), produce_file(topic)] == [2, 3]
    with pytest.raises(InvalidInput, match="other than packed rows of 1 numbers"):
        produce_file(topic, "--columns", "lat")
    with Client(brokers, f"{topic}-json") as client:
        client.create_topic(1)
        client.send([Record(b'{"n": 1, "stats": {"speed": 0.1}, "lat": 59.9}')], 1)
    with pytest.raises(InvalidInput, match="start its ingest worker first"):
        produce_file(f"{topic}-json")


@pytest.mark.parametrize(
    ("config", "earliest"),
    [({"retention.ms": "-1"}, 0), ({"message.timestamp.type": "LogAppendTime"}, np.inf)],
)
def test_a_topics_own_settings_decide_which_times_it_can_carry(connection, topic, config, earliest):
    async def create_topic() -> None:
        async with connection.open_admin_client() as admin:
            await admin.create_topics([NewTopic(topic, 1, 1, topic_configs=config)])

    asyncio.run(create_topic())
    wait_until(
        lambda: asyncio.run(fetch_earliest_retained_timestamp(connection, topic)) == earliest,
        "the settings to be read",
    )
