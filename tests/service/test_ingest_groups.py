"""Groups in one partition's ingest: their counts, their limit, and what they cost to publish."""

import msgpack
import numpy as np
import pandas as pd
import pytest

import stream_coreset as sc
from stream_coreset.formats.messages.packed import pack_points
from stream_coreset.service.ingest.partition import IngestLimits
from stream_coreset.service.ingest.row_reader import Message
from tests.support.partition import InMemoryPartition, build_view, read_coresets


def count_group_rows(partition) -> dict[str, int]:
    partition.commit_checkpoint()
    return partition.snapshot.count_group_rows()


def build_keyed_messages(*keys: bytes | None, rows: int = 1, timestamp: int = 0) -> list[Message]:
    return [
        Message(n, pack_points(np.full((rows, 2), n + 0.5)), key, timestamp) for n, key in enumerate(keys)
    ]


def test_the_key_names_a_group_as_text_and_then_names_no_row():
    partition = InMemoryPartition(dimensions=2, group_by="@key")
    names = ["Oslo", "None", "a/b\n<c>", ":head"]
    counts = partition.ingest_messages(
        build_keyed_messages(*map(str.encode, names), None, b"", b"\xff", b"x" * 257)
    )
    assert (counts.points, counts.rejected) == (len(names) + 2, {"bad_group": 2})
    assert (
        count_group_rows(partition)
        == count_group_rows(partition.restart_from_checkpoint())
        == dict.fromkeys(names, 1)
    )
    assert read_coresets(partition.snapshot)["Oslo", None].ids.tolist() == ["0/0/0"]


def test_where_takes_the_key_too():
    partition = InMemoryPartition(dimensions=2, where={"@key": ("a", "b")})
    counts = partition.ingest_messages(
        [*build_keyed_messages(b"a", b"c", None, b"b", rows=3), Message(4, None, b"c")]
    )
    assert (counts.points, counts.filtered, counts.rejected) == (6, 2, {})


@pytest.mark.parametrize("batch_size", [1, 2, 9])
def test_past_max_groups_rows_count_only_overall_and_an_invalid_row_takes_no_slot(batch_size):
    partition = InMemoryPartition(
        dimensions=1, fields=("x",), group_by="g", limits=IngestLimits(max_groups=2)
    )
    rows = [("z", np.nan), ("b", 1), ("a", 2), ("c", 3), ("b", 4), ("z", 5), ("a", 6)]
    messages = [Message(n, msgpack.packb({"g": group, "x": x})) for n, (group, x) in enumerate(rows)]
    rejected = []
    for start in range(0, len(messages), batch_size):
        partition.ingest_messages(messages[start : start + batch_size])
        rejected += [msgpack.unpackb(record.value) for record in partition.commit_checkpoint().rejected]
        partition.restart_from_checkpoint()
    assert count_group_rows(partition) == {"a": 2, "b": 2}
    assert [(record["offset"], record["reason"]) for record in rejected] == [(0, "field")]
    assert (partition.snapshot.manifest.count, partition.snapshot.manifest.ungrouped) == (6, 2)


def test_reaching_max_groups_is_a_problem():
    partition = InMemoryPartition(dimensions=2, group_by="@key", limits=IngestLimits(max_groups=1))
    partition.ingest_messages(build_keyed_messages(b"a"))
    assert partition.commit_checkpoint().manifest.problems == []
    partition.ingest_messages(build_keyed_messages(b"b"))
    (problem,) = partition.commit_checkpoint().manifest.problems
    assert "--max-groups" in problem


@pytest.mark.parametrize("minutes_per_checkpoint", [1, 6])
def test_an_expired_group_leaves_both_topics_and_can_return(minutes_per_checkpoint):
    partition = InMemoryPartition(
        dimensions=2, group_by="@key", panes="1m:1m", all_time=False, limits=IngestLimits(max_groups=3)
    )
    for minute in range(24):
        partition.ingest_messages(
            build_keyed_messages(b"%d" % (minute % 6), rows=300, timestamp=minute * 60_000)
        )
        if (minute + 1) % minutes_per_checkpoint == 0:
            partition.commit_checkpoint()
        if minute == 11:
            partition.restart_from_checkpoint()
    assert read_coresets(partition.read_compacted_snapshot()).keys() == {
        (group, f"60@{minute * 60}") for minute in (22, 23) for group in (None, str(minute % 6))
    }
    assert {msgpack.unpackb(key)[0] for key in partition.state} == {None, "4", "5"}
    assert partition.restart_from_checkpoint().ingest.stream.coreset(group=5).count == 300


def test_the_limit_can_be_raised_or_lowered_at_a_restart_and_no_group_is_lost():
    partition, group_counts = InMemoryPartition(dimensions=2, group_by="@key"), []
    for limit in (2, 3, 1):
        partition.limits = IngestLimits(max_groups=limit)
        partition.commit_checkpoint()
        partition.restart_from_checkpoint().ingest_messages(build_keyed_messages(b"a", b"b", b"c", b"d"))
        group_counts.append(count_group_rows(partition))
    assert group_counts == [{"a": 1, "b": 1}, {"a": 2, "b": 2, "c": 1}, {"a": 3, "b": 3, "c": 2}]


def test_a_response_for_a_group_reports_the_rows_that_its_partition_had_no_room_for():
    partition = InMemoryPartition(
        dimensions=2, group_by="@key", panes="1m:1h", limits=IngestLimits(max_groups=1)
    )
    partition.ingest_messages(build_keyed_messages(b"a", b"b", b"b", None))
    partition.commit_checkpoint()
    other = InMemoryPartition(1, partition.ingest.origin.definition)
    other.ingest_messages(build_keyed_messages(b"b"))
    other.commit_checkpoint()
    (problem,) = build_view(partition.snapshot, other.snapshot).select(group="b").get_coverage()["problems"]
    assert "'b' may lack up to 2 rows" in problem

    partition.limits = IngestLimits(max_groups=2)
    partition.restart_from_checkpoint().ingest_messages(build_keyed_messages(b"b", timestamp=60_000))
    partition.commit_checkpoint()
    view = build_view(partition.restart_from_checkpoint().read_compacted_snapshot())
    assert view.select(group="b").get_coverage()["problems"] == [problem]
    assert view.select(since=60, group="b").get_coverage()["problems"] == []
    assert view.select(group="a").get_coverage()["problems"] == []


def test_a_row_without_a_group_name_counts_overall_in_the_service_and_the_library():
    names = ["a", "", None, " ", "b"]
    partition = InMemoryPartition(dimensions=1, fields=("x",), group_by="g")
    partition.ingest_messages([Message(n, msgpack.packb({"g": g, "x": n})) for n, g in enumerate(names)])
    manifest = partition.commit_checkpoint().manifest
    assert (manifest.count, manifest.ungrouped, manifest.problems) == (5, 3, [])
    assert count_group_rows(partition.restart_from_checkpoint()) == {"a": 1, "b": 1}
    for groups in (names, pd.Series(names), pd.Series(names, dtype="string")):
        stream = sc.GroupedStream(1).update(np.arange(5.0)[:, None], groups)
        assert (stream.count, stream.ungrouped_count, list(stream.groups)) == (5, 3, ["a", "b"])
