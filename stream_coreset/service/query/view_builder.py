"""Assemble the snapshot topic's records into views."""

from collections.abc import Mapping

from stream_coreset.errors import CorruptData, InvalidInput
from stream_coreset.service.health import StreamHealth
from stream_coreset.service.query.merging import CoresetMerger
from stream_coreset.service.query.view import View
from stream_coreset.storage.snapshots import Snapshot, SnapshotCollector, SnapshotManifest

MAX_PARTITIONS = 100_000


class ViewBuilder:
    """Consumes the snapshot topic's records, and keeps each partition's newest complete snapshot."""

    def __init__(self, name: str, health: StreamHealth | None = None) -> None:
        self._health = health or StreamHealth()
        self._name = name
        self._collector = SnapshotCollector()
        self._epoch = 0
        self._snapshots: dict[int, Snapshot] = {}
        self._decode_errors: dict[int, str] = {}
        self._merger: CoresetMerger | None = None

    @property
    def has_unmatched_records(self) -> bool:
        """Whether some partition's records fail the checksum in its latest manifest."""
        return bool(self._collector.mismatched_partitions)

    def add_record(self, source: int, key: bytes | None, value: bytes | None) -> bool:
        """Add a record from partition `source` of the snapshot topic. Return whether the view changed."""
        mismatch_count = len(self._collector.mismatched_partitions)
        try:
            snapshot = self._collector.add_record(key, value)
            if snapshot is not None and snapshot.manifest.partitions > MAX_PARTITIONS:
                raise CorruptData(f"it claims more than {MAX_PARTITIONS:,} partitions")
        except InvalidInput as error:
            message = f"partition {source} has a record that cannot be read: {error}"
            self._decode_errors[source] = message[:400]
            return True
        if snapshot is None or snapshot.manifest.epoch < self._epoch:
            return len(self._collector.mismatched_partitions) != mismatch_count
        manifest = snapshot.manifest
        if manifest.epoch > self._epoch:
            self._epoch = manifest.epoch
            self._snapshots.clear()
        current = self._snapshots.get(manifest.partition)
        if current is not None and manifest.rank < current.manifest.rank:
            return False
        self._decode_errors.pop(source, None)
        if manifest.definition is not None:
            self._snapshots[manifest.partition] = snapshot
        return True

    def list_manifests(self) -> list[SnapshotManifest]:
        return [snapshot.manifest for snapshot in self._snapshots.values()]

    def build_view(self) -> View:
        snapshots, _ = _select_compatible_snapshots(self._snapshots)
        definition = snapshots[0].manifest.definition if snapshots else None
        if self._merger is None or self._merger.definition != definition:
            self._merger = CoresetMerger(definition) if definition else None
        else:
            self._merger.cache.evict_stale()
        return View(self._name, self._epoch, snapshots, self._merger, self.list_problems(), self._health)

    def list_problems(self) -> list[str]:
        """Return the problems that a view built now would report."""
        snapshots, conflicts = _select_compatible_snapshots(self._snapshots)
        health_problems = self._health.list_problems([snapshot.manifest for snapshot in snapshots])
        mismatches = [
            f"partition {partition}'s records do not match its latest manifest: some were lost or altered"
            for partition in sorted(self._collector.mismatched_partitions)
        ]
        return [*health_problems, *self._decode_errors.values(), *mismatches, *conflicts]


def _select_compatible_snapshots(snapshots: Mapping[int, Snapshot]) -> tuple[list[Snapshot], list[str]]:
    """Return the snapshots with the lowest partition's definition, and a problem for each other one."""
    compatible: list[Snapshot] = []
    conflicts = []
    for partition, snapshot in sorted(snapshots.items()):
        if not compatible or snapshot.manifest.definition == compatible[0].manifest.definition:
            compatible.append(snapshot)
        else:
            first = compatible[0].manifest.partition
            conflicts.append(
                f"partition {partition} is left out: its settings differ from partition {first}'s"
            )
    return compatible, conflicts
