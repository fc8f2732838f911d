"""A partition's ingest with no broker: a dict stands for what a compacted topic keeps."""

from itertools import pairwise
from unittest.mock import Mock

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_coreset.errors import CorruptData
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.formats.messages.packed import pack_points
from stream_coreset.service.ingest.partition import IngestLimits, PartitionIngest
from stream_coreset.service.ingest.row_reader import Message
from stream_coreset.settings import Settings
from stream_coreset.storage import checkpoints
from stream_coreset.storage.checkpoints import StreamOrigin
from stream_coreset.storage.rejected import RejectionRecord
from stream_coreset.storage.snapshots import SnapshotCollector, SnapshotKey, StreamDefinition
from stream_coreset.storage.streams import split_stream
from stream_coreset.storage.summary import dumps
from tests.support.partition import InMemoryPartition, get_section_payloads

DEFINITION = StreamDefinition(
    topic="points", layout=Layout(dimensions=3), settings=Settings.from_arguments(2, 50), seed=0
)
ORIGIN = StreamOrigin(epoch=1, definition=DEFINITION, partitions=2)
POINTS = np.random.default_rng(0).integers(-99, 99, (300_000, 3)).astype(np.float64)


def ingest_values(ingest: PartitionIngest, *values: bytes) -> None:
    ingest.ingest_messages([Message(ingest.offset + number, value) for number, value in enumerate(values)])


def write_checkpoint(ingest: PartitionIngest, state: dict):
    transaction = ingest.build_checkpoint(2, "topic-id")
    for key, value in transaction.state:
        if value is None:
            del state[key]
        else:
            state[key] = value
    return transaction


@settings(derandomize=True, deadline=None, database=None, max_examples=15)
@given(st.lists(st.tuples(st.integers(0, len(POINTS)), st.sampled_from(["on", "save", "crash"])), max_size=8))
def test_saves_and_crashes_anywhere_leave_the_bytes_of_one_batch_and_no_stale_keys(events):
    stops = sorted(events)
    edges = [0, *(stop for stop, _ in stops), len(POINTS)]
    log = [
        Message(n, pack_points(POINTS[a:b], ids=list(range(a, b))))
        for n, (a, b) in enumerate(pairwise(edges))
    ]
    ingest, state = PartitionIngest.from_origin(ORIGIN), {}
    write_checkpoint(ingest, state)
    for number, (_, event) in enumerate(stops):
        ingest.ingest_messages(log[ingest.offset : number + 1])
        if event == "save":
            write_checkpoint(ingest, state)
        elif event == "crash":
            ingest = PartitionIngest.from_checkpoint(checkpoints.assemble_checkpoint(state), 0)
    ingest.ingest_messages(log[ingest.offset :])
    write_checkpoint(ingest, state)

    whole = PartitionIngest.from_origin(ORIGIN)
    ingest_values(whole, pack_points(POINTS, ids=list(range(len(POINTS)))))
    checkpoint = checkpoints.assemble_checkpoint(state)
    assert dumps(PartitionIngest.from_checkpoint(checkpoint, 0).stream.coreset()) == dumps(
        whole.stream.coreset()
    )
    assert checkpoint.segments[None].keys() == {":head", *split_stream(ingest.stream)[1]}


def test_one_point_a_message_gives_the_same_summary_as_packed_batches():
    single, packed = PartitionIngest.from_origin(ORIGIN), PartitionIngest.from_origin(ORIGIN)
    ingest_values(single, *map(msgpack.packb, POINTS[:40_000].tolist()))
    ingest_values(packed, pack_points(POINTS[:40_000]))
    one, other = single.stream.coreset(), packed.stream.coreset()
    assert np.array_equal(one.points, other.points)
    assert np.array_equal(one.weights, other.weights)
    assert [name.split("/")[1] for name in one.ids] == [name.split("/")[2] for name in other.ids]


def test_partitions_draw_with_different_seeds():
    assert len({PartitionIngest.from_origin(ORIGIN, partition).stream.seed for partition in range(64)}) == 64


def test_with_no_new_points_only_the_manifests_are_written():
    ingest, collector = PartitionIngest.from_origin(ORIGIN), SnapshotCollector()
    ingest_values(ingest, pack_points(POINTS))
    first = ingest.build_checkpoint(2, "topic-id")
    ingest.ingest_messages([], next_offset=9)
    second = ingest.build_checkpoint(2, "topic-id")
    assert (len(second.state), len(second.snapshot)) == (1, 1)
    snapshot = [collector.add_record(*record) for record in first.snapshot + second.snapshot][-1]
    assert (snapshot.manifest.count, snapshot.manifest.progress.offset) == (len(POINTS), 9)


def test_a_trickle_checkpointed_after_every_point_keeps_a_small_manifest():
    ingest, state = PartitionIngest.from_origin(ORIGIN), {}
    for row in POINTS[:600].tolist():
        ingest_values(ingest, msgpack.packb(row))
        write_checkpoint(ingest, state)
    assert len(state) < 100


def test_bad_rows_among_single_points_are_traced_to_their_own_messages():
    ingest = PartitionIngest.from_origin(ORIGIN, partition=1)
    rows = {10: [1, 1, 1], 12: [1, np.nan, 1], 13: [2, 2, 2], 17: [1e300, 0, 0]}
    ingest.ingest_messages([Message(offset, msgpack.packb(row)) for offset, row in rows.items()])
    records = [msgpack.unpackb(record.value) for record in ingest.build_checkpoint(2, "topic-id").rejected]
    assert [(record["partition"], record["offset"]) for record in records] == [(1, 12), (1, 17)]
    assert (ingest.stream.count, ingest.stream.sums.tolist(), ingest.offset) == (2, [3, 3, 3], 18)


def test_weights_and_ids_stay_with_their_rows_when_one_is_refused():
    ingest = PartitionIngest.from_origin(ORIGIN)
    ingest_values(ingest, pack_points(POINTS[:3], np.array([2, -1, 3]), ids=["a", "b", "c"]))
    ingest_values(ingest, pack_points(POINTS[:2], ids=["x" * 10_000, "y"]))
    coreset = ingest.stream.coreset()
    assert dict(zip(coreset.ids.tolist(), coreset.weights.tolist(), strict=True)) == {"a": 2, "c": 3, "y": 1}
    assert ingest.progress.rejected == {"negative_weight": 1, "bad_id": 1}


def test_rejected_records_are_small_and_capped_while_their_counts_stay_exact():
    ingest, state = PartitionIngest.from_origin(ORIGIN, limits=IngestLimits(rejected_per_second=0.001)), {}
    ingest_values(ingest, pack_points(np.full((20_000, 3), np.nan)), *[b"\xc1"] * 500)
    (record,) = write_checkpoint(ingest, state).rejected
    assert len(record.value) < 2_000
    assert msgpack.unpackb(record.value)["count"] == 20_000
    restored = PartitionIngest.from_checkpoint(checkpoints.assemble_checkpoint(state), 0)
    assert (restored.stream.count, sum(restored.progress.rejected.values())) == (0, 20_500)


def test_a_batch_that_failed_halfway_is_never_checkpointed(monkeypatch):
    ingest = PartitionIngest.from_origin(ORIGIN)
    monkeypatch.setattr(RejectionRecord, "from_rejection", Mock(side_effect=MemoryError))
    with pytest.raises(MemoryError):
        ingest_values(ingest, pack_points(POINTS[:5]), b"bad")
    assert (ingest.stream.count, ingest.offset) == (5, 0)
    with pytest.raises(RuntimeError, match="offset does not cover"):
        ingest.build_checkpoint(2, "topic-id")


def test_any_changed_or_missing_record_of_a_checkpoint_is_noticed():
    ingest, state = PartitionIngest.from_origin(ORIGIN), {}
    ingest_values(ingest, pack_points(POINTS))
    write_checkpoint(ingest, state)
    for key, value in state.items():
        for damaged in (value[:-1] + bytes([value[-1] ^ 1]), value[:-1]):
            with pytest.raises(CorruptData):
                checkpoints.assemble_checkpoint(state | {key: damaged})
        with pytest.raises(CorruptData):
            checkpoints.assemble_checkpoint({other: kept for other, kept in state.items() if other != key})


def test_a_row_is_named_by_its_given_id_else_its_own_key_else_its_origin():
    ingest, rows = PartitionIngest.from_origin(ORIGIN, partition=1), [[float(n), 0, 0] for n in range(9)]
    messages = [
        Message(10, pack_points(np.array(rows[:1]), ids=[77]), b"unused"),
        Message(11, msgpack.packb(rows[1]), "køy".encode()),
        Message(12, msgpack.packb([rows[2], [1], rows[3]]), b"of three rows"),
        Message(15, msgpack.packb(rows[4])),
        *(
            Message(16 + n, msgpack.packb(rows[5 + n]), key)
            for n, key in enumerate([b"\xff", bytes(8), b"x" * 257])
        ),
    ]
    ingest.ingest_messages(messages)
    coreset = ingest.stream.coreset()
    names = coreset.ids[np.argsort(coreset.points[:, 0])].tolist()
    assert names == [77, "køy", "1/12/0", "1/12/2", "1/15/0", "1/16/0", "1/17/0", "1/18/0"]


def test_a_restart_writes_the_snapshot_again_only_if_the_topic_lost_or_gained_records():
    partition = InMemoryPartition(panes="1m:1h", group_by="@key", dimensions=3)
    partition.ingest_messages(
        [Message(n, msgpack.packb([n, 0, 0]), b"g%d" % (n % 9), n * 10_000) for n in range(99)]
    )
    first = partition.commit_checkpoint()
    before = get_section_payloads(partition.snapshot)

    assert len(partition.restart_from_checkpoint().commit_checkpoint().snapshot) == 2
    del partition.published[first.snapshot[5].key]
    partition.published[SnapshotKey(0, "stray", None, 0).encode()] = b"stray"
    partition.restart_from_checkpoint().commit_checkpoint()
    assert get_section_payloads(partition.read_compacted_snapshot()) == before
