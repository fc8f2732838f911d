"""A whole stream in memory: loading it from its topics' records, and the records that replace them."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from stream_coreset.errors import CorruptData, InvalidInput
from stream_coreset.service.ingest.changelog import CheckpointWriter, Stream
from stream_coreset.service.ingest.partition import PartitionIngest
from stream_coreset.settings import MAX_GROUPS
from stream_coreset.storage import checkpoints, snapshots
from stream_coreset.storage.checkpoints import Checkpoint, ResetMarker, StreamOrigin
from stream_coreset.storage.chunks import KeyedRecord
from stream_coreset.storage.exports import InputPosition
from stream_coreset.storage.history import StreamEvent
from stream_coreset.storage.snapshots import SnapshotManifest
from stream_coreset.summary.erasure.streams import ErasureResult

# Every manifest holds the history, so it keeps only the latest events of each kind.
_MAX_EVENTS_PER_KIND = 10

LatestValues = Mapping[bytes, bytes]


@dataclass
class StoredPartition:
    stream: Stream
    position: InputPosition
    is_restored: bool = False  # imported, and not yet claimed by a worker


class AppliedErasure(NamedTuple):
    result: ErasureResult
    group: str | None = None
    is_by_id: bool = False


@dataclass
class StoredStream:
    """What an operation changes in place. `origin` is None if the stream is new or was reset.

    Attributes:
        partitions: those that have a checkpoint.
        erasures: the encoded hashes of all erased ids, groups and filters, which outlive a reset.
        restored_model: a document to write to NAME.models.
        applied_erasure: what NAME.models and NAME.alerts must lose.
        is_changed: whether an operation recorded an event, so that the stream must be written.
    """

    name: str
    origin: StreamOrigin | None = None
    partitions: dict[int, StoredPartition] = field(default_factory=dict)
    erasures: bytes | None = None
    restored_model: bytes | None = None
    applied_erasure: AppliedErasure | None = None
    last_epoch: int = 0
    is_changed: bool = False

    @property
    def count(self) -> int:
        return sum(partition.stream.count for partition in self.partitions.values())

    def require_origin(self) -> StreamOrigin:
        if self.origin is None:
            raise InvalidInput(f"there is no stream called {self.name}: check the name and --brokers")
        return self.origin

    def record_event(self, kind: str, detail: str, **origin_changes: object) -> None:
        """Add an event to the history, and replace the named fields of `origin`."""
        origin = self.require_origin()
        history = [*origin.history, StreamEvent(kind, time.time(), detail[:500])]
        expired = [event for event in history if event.kind == kind][:-_MAX_EVENTS_PER_KIND]
        self.origin = replace(
            origin,
            history=tuple(event for event in history if event not in expired),
            has_erasures=self.erasures is not None,
            **origin_changes,
        )
        self.is_changed = True


class PartitionRecords(NamedTuple):
    """The records for one partition of the state topic and of the snapshot topic. Manifests come last."""

    state: list[KeyedRecord]
    snapshot: list[KeyedRecord]


def load_stored_stream(name: str, state: Sequence[LatestValues]) -> StoredStream:
    """Load the latest values of each state partition. Raises `CorruptData` or `NewerFormat`."""
    stored = StoredStream(name)
    for index, records in enumerate(state):
        if index == 0 and checkpoints.MANIFEST_KEY in records:
            first = checkpoints.decode_manifest(records[checkpoints.MANIFEST_KEY])
            shared = first if isinstance(first, ResetMarker) else first.origin
            stored.last_epoch = shared.epoch
            stored.erasures = checkpoints.assemble_erasures(records, shared.has_erasures)
        if (checkpoint := checkpoints.assemble_checkpoint(records)) is not None:
            stored.origin = stored.origin or checkpoint.manifest.origin
            if checkpoint.manifest.origin != stored.origin:
                raise CorruptData(f"partition {index} has another definition or history than the others")
            stored.partitions[index] = _load_partition(checkpoint)
    return stored


def _load_partition(checkpoint: Checkpoint) -> StoredPartition:
    manifest = checkpoint.manifest
    position = InputPosition(
        topic_id=manifest.topic_id, input_cluster=manifest.input_cluster, progress=manifest.progress
    )
    return StoredPartition(
        CheckpointWriter().load_stream(checkpoint, MAX_GROUPS), position, manifest.is_restored
    )


def build_partition_records(
    stored: StoredStream, index: int, state: LatestValues, published: LatestValues
) -> PartitionRecords:
    """Return the records that turn a partition's latest values, `state` and `published`, into `stored`."""
    origin = stored.require_origin()
    if (partition := stored.partitions.get(index)) is None:
        new_state = [checkpoints.encode_manifest(ResetMarker(epoch=origin.epoch))]
        manifest = SnapshotManifest(epoch=origin.epoch, partition=index, partitions=0, published=time.time())
        new_snapshot = [manifest.to_record()]
    else:
        position = partition.position
        transaction = PartitionIngest(origin, index, partition.stream, position.progress).build_checkpoint(
            origin.partitions, position.topic_id, 0, position.input_cluster, partition.is_restored
        )
        manifest = _copy_worker_report(transaction.manifest, published)
        new_state, new_snapshot = transaction.state, [*transaction.snapshot[:-1], manifest.to_record()]
    if index == 0 and stored.erasures is not None:
        new_state = [*checkpoints.encode_erasure_records(stored.erasures), *new_state]
    return PartitionRecords(_diff_records(state, new_state), _diff_records(published, new_snapshot))


def _copy_worker_report(manifest: SnapshotManifest, published: LatestValues) -> SnapshotManifest:
    """Keep what only the partition's worker knows, so that an operation does not alter reported health."""
    with suppress(CorruptData):
        previous = snapshots.decode_manifest(published.get(manifest.to_record().key or b"", b""))
        if previous.epoch == manifest.epoch and previous.definition is not None:
            names = "partitions", "lag", "lag_is_known", "stopped", "heartbeat_seconds"
            return replace(manifest, **{name: getattr(previous, name) for name in names})
    return replace(manifest, stopped=True, lag_is_known=False)


def _diff_records(latest: LatestValues, records: Sequence[KeyedRecord]) -> list[KeyedRecord]:
    """Return tombstones for the keys that `records` lack, the changed records, and always the last one."""
    keys = {record.key for record in records}
    changed = [record for record in records[:-1] if latest.get(record.key or b"") != record.value]
    return [*(KeyedRecord(key, None) for key in latest if key not in keys), *changed, records[-1]]
