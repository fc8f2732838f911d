"""Records as an earlier release stored them, which every later one must still read.

`python -m tests.wire.test_service_samples 2` writes the samples of a new version. Old ones never change.
"""

import sys
from pathlib import Path

import msgpack
import msgspec
import numpy as np
import pytest

from stream_coreset.formats.messages.arrays import ArrayDecoder
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.formats.messages.packed import pack_points
from stream_coreset.service.ingest.partition import PartitionIngest
from stream_coreset.service.ingest.row_reader import Message
from stream_coreset.settings import Settings
from stream_coreset.storage import checkpoints
from stream_coreset.storage.rejected import RejectionRecord
from stream_coreset.storage.snapshots import IngestProgress, SnapshotCollector, StreamDefinition
from stream_coreset.storage.summary import loads
from tests.support.partition import InMemoryPartition

SAMPLE_DIRECTORY = Path(__file__).with_name("service_samples")
DEFINITION = StreamDefinition(
    topic="points", layout=Layout(dimensions=2), settings=Settings.from_arguments(2, 20), seed=3
)
POINTS = np.column_stack([np.arange(300) % 7, np.arange(300)]).astype(np.float32)
PROGRESS = IngestProgress(offset=42, rejected={"undecodable": 1})


@pytest.fixture(params=sorted(SAMPLE_DIRECTORY.glob("version-*.msgpack")), ids=lambda path: path.stem)
def sample(request) -> dict:
    return msgpack.unpackb(request.param.read_bytes())


def test_a_stored_points_message_is_read(sample):
    (block,) = ArrayDecoder(DEFINITION.layout).decode([sample["points"]])
    assert block.points.tolist() == [[0, 0], [1, 1]]
    assert (block.weights.tolist(), block.times.tolist()) == ([1, 2], [3, 4])
    assert block.ids.take(np.arange(2)).tolist() == [5, "six"]


def test_a_stored_snapshot_is_read(sample):
    collector = SnapshotCollector()
    manifest, overall, *_ = [collector.add_record(*record) for record in sample["snapshot"]][-1]
    assert (manifest.epoch, manifest.partition, manifest.partitions, manifest.count) == (9, 1, 4, 300)
    assert (manifest.definition, manifest.progress) == (DEFINITION, PROGRESS)
    assert loads(overall.sections[None].payload).weights.sum() == pytest.approx(300, rel=0.2)


def test_a_stored_checkpoint_goes_on(sample):
    ingest = PartitionIngest.from_checkpoint(checkpoints.assemble_checkpoint(dict(sample["state"])), 1)
    assert (ingest.origin.definition, ingest.progress) == (DEFINITION, PROGRESS)
    ingest.ingest_messages([Message(offset=42, value=pack_points(POINTS))])
    coreset = ingest.stream.coreset()
    assert (coreset.count, coreset.sums.tolist()) == (600, (2 * POINTS.sum(axis=0)).tolist())


def test_a_stored_checkpoint_with_groups_and_panes_gives_its_stored_snapshot(sample):
    collector = SnapshotCollector()
    snapshot = [collector.add_record(*record) for record in sample["grouped snapshot"]][-1]
    stream = PartitionIngest.from_checkpoint(
        checkpoints.assemble_checkpoint(dict(sample["grouped state"])), 0
    ).stream
    assert snapshot.count_group_rows() == {"Oslo": 2, "Rome": 1}
    assert loads(snapshot.groups["Oslo"].sections["60@120"].payload).ids.tolist() == ["0/2/0"]
    assert stream.coreset(120, 180, "Oslo").ids.tolist() == ["0/2/0"]


def test_a_stored_reset_and_rejection_are_read(sample):
    assert checkpoints.decode_manifest(sample["cleared"]) == checkpoints.ResetMarker(epoch=10)
    rejection = msgspec.msgpack.decode(sample["rejected"], type=RejectionRecord)
    assert (rejection.offset, rejection.reason, rejection.value) == (41, "undecodable", b"bad")


def write_samples(version: str) -> None:
    ingest = PartitionIngest.from_origin(
        checkpoints.StreamOrigin(epoch=9, definition=DEFINITION, partitions=4), 1
    )
    values = {40: pack_points(POINTS), 41: b"bad"}
    ingest.ingest_messages([Message(offset=offset, value=value) for offset, value in values.items()])
    transaction = ingest.build_checkpoint(4, "topic-id")
    grouped = InMemoryPartition(dimensions=2, group_by="@key", panes="1m:1h", half_life="1h")
    keys = [b"Oslo", b"Rome", b"Oslo"]
    grouped.ingest_messages(
        [Message(n, msgpack.packb([n, 1]), key, n * 60_000) for n, key in enumerate(keys)]
    )
    with_groups = grouped.commit_checkpoint()
    samples = {
        "grouped snapshot": with_groups.snapshot,
        "grouped state": with_groups.state,
        "points": pack_points(POINTS[:2], np.array([1, 2]), np.array([3, 4]), [5, "six"]),
        "snapshot": transaction.snapshot,
        "state": transaction.state,
        "rejected": transaction.rejected[0].value,
        "cleared": checkpoints.encode_manifest(checkpoints.ResetMarker(epoch=10)).value,
    }
    (SAMPLE_DIRECTORY / f"version-{version}.msgpack").write_bytes(msgpack.packb(samples))


if __name__ == "__main__":
    write_samples(sys.argv[1])
