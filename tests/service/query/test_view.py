import time

import msgpack
import numpy as np
import pytest

from stream_coreset.errors import Unavailable
from stream_coreset.queries.requests import Position
from stream_coreset.queries.responses import InputGap
from stream_coreset.queries.types.status import PartitionLag
from stream_coreset.service.health import StreamHealth
from stream_coreset.service.query.view_builder import ViewBuilder
from stream_coreset.storage.chunks import RecordChecksums
from stream_coreset.storage.snapshots import IngestProgress, SnapshotKey, SnapshotManifest
from tests.support.query import SnapshotPublisher, generate_blobs


@pytest.fixture
def assembly():
    return ViewBuilder("t")


def add_records(assembly, records):
    for record in records:
        assembly.add_record(0, *record)
    return assembly.build_view()


def test_partitions_are_merged_and_those_without_a_snapshot_are_named(assembly):
    SnapshotPublisher(assembly, 0, partitions=4).publish_snapshot([[1, 2]])
    view = SnapshotPublisher(assembly, 2, partitions=4).publish_snapshot([[3, 4], [np.nan, 0], [5, 6]])
    status = view.status()
    assert (status.count, status.rejected, status.missing) == (3, 1, [1, 3])
    assert [(part.partition, part.offset, part.count) for part in status.partitions] == [(0, 1, 1), (2, 1, 2)]
    assert sorted(view.select().coreset().points.tolist()) == [[1, 2], [3, 4], [5, 6]]


def test_age_is_that_of_the_oldest_partition(assembly, monkeypatch):
    for now, partition in ((1_000.0, 0), (1_050.0, 1)):
        monkeypatch.setattr(time, "time", lambda now=now: now)
        view = SnapshotPublisher(assembly, partition, partitions=2).publish_snapshot()
    monkeypatch.setattr(time, "time", lambda: 1_070.0)
    assert view.status().age == 70


def test_accepted_gaps_are_reported(assembly):
    view = SnapshotPublisher(
        assembly, progress=IngestProgress(offset=9, missed=7, recreated=1)
    ).publish_snapshot()
    assert view.status().gaps == [InputGap(partition=0, missed=7, recreated=1)]


def test_the_last_complete_snapshot_is_served_until_a_newer_one_is_complete(assembly):
    publisher = SnapshotPublisher(assembly)
    publisher.publish_snapshot(generate_blobs(10))
    *parts, manifest = publisher.build_records(generate_blobs(5))
    assert len(add_records(assembly, parts).select().coreset()) == 10
    assert len(add_records(assembly, [manifest]).select().coreset()) == 15


def test_a_late_snapshot_of_fewer_offsets_is_ignored(assembly):
    publisher = SnapshotPublisher(assembly)
    older = publisher.build_records(generate_blobs(10))
    publisher.publish_snapshot(generate_blobs(5))
    assert add_records(assembly, older).count == 15


def test_a_reset_drops_every_partition_and_the_old_epoch_cannot_return(assembly):
    first, second = (SnapshotPublisher(assembly, partition, partitions=2) for partition in range(2))
    add_records(assembly, written := first.build_records(generate_blobs(10)))
    second.publish_snapshot(generate_blobs(10))
    tombstones = [(record.key, None) for record in written[:-1]]
    view = add_records(
        assembly, [*tombstones, SnapshotManifest(epoch=1, partition=0, partitions=0, published=0).to_record()]
    )
    assert (view.count, view.epoch, view.definition) == (0, 1, None)
    assert second.publish_snapshot(generate_blobs(5)).count == 0
    view = SnapshotPublisher(assembly, 0, partitions=2, epoch=1, k=7).publish_snapshot(generate_blobs(3))
    assert (view.count, view.missing, view.status().settings.k) == (3, [1], 7)


def test_a_renewed_manifest_keeps_the_merged_coreset(assembly):
    publisher = SnapshotPublisher(assembly)
    before = publisher.publish_snapshot(generate_blobs(10)).select().coreset()
    assert publisher.publish_snapshot().select().coreset() is before
    assert publisher.publish_snapshot(generate_blobs(1)).select().coreset().count == 11


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (b"\xc1", "damaged"),
        (msgpack.packb({"version": 99}), "99"),
        (
            SnapshotManifest(epoch=0, partition=1, partitions=2**62, published=0).to_record().value,
            "claims more than",
        ),
    ],
)
def test_an_unreadable_manifest_is_reported_until_a_good_one_follows(assembly, value, cause):
    publisher = SnapshotPublisher(assembly)
    publisher.publish_snapshot(generate_blobs(10))
    status = add_records(assembly, [(SnapshotKey(1).encode(), value)]).status()
    assert status.count == 10
    assert cause in status.problems[0]
    assert publisher.publish_snapshot().status().problems == []


def test_a_payload_that_is_no_coreset_gives_no_response(assembly):
    definition = SnapshotPublisher(assembly).ingest.origin.definition
    record_checksums = RecordChecksums()
    records = [record_checksums.track_record(SnapshotKey(0, part=0).encode(), b"something else")]
    manifest = SnapshotManifest(
        epoch=0,
        partition=0,
        partitions=1,
        published=0,
        definition=definition,
        checksum=record_checksums.checksum,
    )
    with pytest.raises(Unavailable, match="partition 0 cannot be read"):
        add_records(assembly, [*records, manifest.to_record()]).select().coreset()


def test_a_partition_with_other_settings_is_left_out_and_named(assembly):
    SnapshotPublisher(assembly, 0, partitions=2).publish_snapshot(generate_blobs(10))
    status = SnapshotPublisher(assembly, 1, partitions=2, k=4).publish_snapshot(generate_blobs(5)).status()
    assert (status.count, status.missing) == (10, [1])
    assert "partition 1 is left out" in status.problems[0]


def test_pending_offsets_name_the_first_position_not_counted(assembly):
    view = SnapshotPublisher(assembly, partitions=2).publish_snapshot(generate_blobs(10))
    assert view.describe_pending_offsets([Position(0, 1)]) is None
    assert view.describe_pending_offsets([Position(0, 2)]) == "partition 0 is counted to offset 1 of 2"
    assert view.describe_pending_offsets([Position(0, 1), Position(1, 1)]) == "partition 1 has no snapshot"


def test_a_lost_record_is_reported_and_the_last_complete_snapshot_is_served(assembly):
    publisher = SnapshotPublisher(assembly)
    publisher.publish_snapshot(generate_blobs(10))
    manifest = publisher.build_records(generate_blobs(5))[-1]
    assert assembly.add_record(0, *manifest)
    status = assembly.build_view().status()
    assert (status.count, assembly.has_unmatched_records) == (10, True)
    assert "do not match" in status.problems[0]


def test_lag_follows_the_inputs_end_while_no_snapshot_comes():
    assembly = ViewBuilder("t", health := StreamHealth())
    SnapshotPublisher(assembly, 0, partitions=2).publish_snapshot(generate_blobs(10))
    view = SnapshotPublisher(assembly, 1, partitions=2).publish_snapshot()
    assert view.status().lag == 0
    health.record_input_ends("", {0: 8, 1: 2})
    assert (view.status().lag, view.status().lags) == (9, [PartitionLag(0, 7), PartitionLag(1, 2)])
