"""The row log in checkpoints and snapshots: what it costs to write, and what queries read from it."""

import json

import numpy as np
import pytest

import stream_coreset as sc
from stream_coreset.errors import Unavailable
from stream_coreset.schema.column_types import Feature, FeatureSchema
from stream_coreset.service.ingest.row_reader import Message
from stream_coreset.storage.chunks import EncodedPayload
from stream_coreset.storage.published_log import PublishedLog
from tests.support.devices import generate_readings, small_log, with_each_kind_of_stream  # noqa: F401
from tests.support.partition import InMemoryPartition, build_messages, build_view, read_coresets

DEVICE_FIELDS = ("temperature", "humidity", "battery")


def ingest_minutes(partition, minutes, device_count):
    """Ingest one report of each device for each of `minutes`, and return their size in bytes."""
    messages = []
    for minute in minutes:
        readings = np.random.default_rng(minute).normal(30, 10, (device_count, 3)).round(2).tolist()
        for device, values in enumerate(readings):
            report = {"device": f"device-{device}", "at": round(1_700_006_400 + 60 * minute + device / 12, 3)}
            value = json.dumps(report | dict(zip(DEVICE_FIELDS, values, strict=True))).encode()
            messages.append(Message(partition.ingest.offset + len(messages), value))
    partition.ingest_messages(messages)
    return sum(len(message.value) for message in messages)


def create_device_partition():
    layout = {"format": "json", "dimensions": 3, "fields": DEVICE_FIELDS, "time_field": "at"}
    return InMemoryPartition(**layout, group_by="device", panes="1m:2h,1h:30d", k=10, size=2000)


def test_a_minute_of_700_devices_writes_at_most_ten_times_its_input():
    partition = create_device_partition()
    input_bytes = ingest_minutes(partition, range(120), 700)
    partition.commit_checkpoint()
    assert partition.size_in_bytes < 3 * input_bytes
    partition.restart_from_checkpoint()
    for minute in range(120, 124):
        input_bytes = ingest_minutes(partition, [minute], 700)
        transaction = partition.commit_checkpoint()
        assert len(transaction.state) + len(transaction.snapshot) < 50
        assert transaction.size_in_bytes <= 10 * input_bytes
    assert set(partition.snapshot.count_group_rows().values()) == {124}


@pytest.mark.usefixtures("small_log")
@with_each_kind_of_stream
def test_queries_read_the_rows_of_the_library_across_checkpoints_and_restarts(options):
    features = Feature("v", "vector", ("v",), dimensions=2), Feature("kind", "categorical", ("kind",))
    layout = {"format": "json", "dimensions": 3, "schema": FeatureSchema(features, {"n": "number"})}
    partition = InMemoryPartition(
        **layout, time_field="at", time_unit="s", group_by="g", size=5000, **options
    )
    messages = build_messages(
        {"v": point.tolist(), "kind": "xyz"[index % 3], "n": index, "g": str(group), "at": seconds}
        for index, (point, group, seconds) in enumerate(zip(*generate_readings(1500), strict=True))
    )
    deletion_count = 0
    for start in range(0, len(messages), 150):
        partition.ingest_messages(messages[start : start + 150])
        partition.commit_checkpoint()
        deletion_count += sum(chunk.deletions is not None for chunk in partition.snapshot.log.chunks)
        if start % 600 == 0:
            partition.restart_from_checkpoint()
    assert deletion_count
    stream, coresets = partition.restart_from_checkpoint().ingest.stream, read_coresets(partition.snapshot)
    assert partition.read_compacted_snapshot().count_group_rows() == {
        name: group.count for name, group in stream.groups.items()
    }
    assert {group for group, _ in coresets} == {None, *"abcdef"}
    for (group, _), actual in coresets.items():
        expected = stream.coreset(actual.since, actual.until, group)
        orders = [np.argsort(coreset.records["n"].to_numpy()) for coreset in (actual, expected)]
        assert actual.records[orders[0]].equals(expected.records[orders[1]])
        assert actual.ids.tolist() == [f"0/{offset:.0f}/0" for offset in actual.records["n"]]
        np.testing.assert_allclose(actual.weights[orders[0]], expected.weights[orders[1]])


def test_groups_that_share_a_chunk_do_not_share_a_cached_coreset():
    partition = create_device_partition()
    ingest_minutes(partition, range(2), 2)
    partition.commit_checkpoint()
    view = build_view(partition.snapshot)
    assert [view.select(group=f"device-{device}").coreset().ids.tolist() for device in range(2)] == [
        ["0/0/0", "0/2/0"],
        ["0/1/0", "0/3/0"],
    ]


def test_a_damaged_chunk_is_reported_with_its_partition():
    partition = create_device_partition()
    ingest_minutes(partition, range(1), 2)
    partition.commit_checkpoint()
    log = PublishedLog({"log/0.0": EncodedPayload([sc.dumps(sc.CoresetStream())])})
    with pytest.raises(Unavailable, match="partition 0 cannot be read"):
        build_view(partition.snapshot._replace(log=log)).select(group="device-0")
