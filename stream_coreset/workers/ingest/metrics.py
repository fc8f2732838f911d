"""The ingest worker's Prometheus metrics."""

import math
import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from stream_coreset.service.health import PartitionHealth
from stream_coreset.service.ingest.partition import CheckpointTransaction, IngestCounts


class IngestMetrics:
    def __init__(self, max_groups: int) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def create_counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(f"stream_coreset_ingest_{name}", description, labels, registry=registry)

        def create_partition_gauge(name: str, description: str) -> Gauge:
            return Gauge(f"stream_coreset_ingest_{name}", description, ["partition"], registry=registry)

        self.points = create_counter("points", "Points read into a summary, replays included")
        self.rejected = create_counter("rejected", "Rows rejected, replays included", "reason")
        self.filled = create_counter("filled", "Rows counted with a fill value, replays included")
        self.filtered = create_counter("filtered", "Messages left out by --where, replays included")
        self.reloads = create_counter(
            "reloads", "Times a partition was dropped and loaded again after an error"
        )
        self.checkpoint_bytes = create_counter(
            "checkpoint_bytes", "Bytes of checkpoints and snapshots written"
        )
        self.checkpoint_seconds = Histogram(
            "stream_coreset_ingest_checkpoint_seconds",
            "Time from collecting to committing",
            registry=registry,
        )
        self._lag = create_partition_gauge("lag", "Offsets not ingested yet; NaN if unknown")
        self._stalled = create_partition_gauge(
            "stalled", "1 if input is waiting with no progress, or unreachable"
        )
        self.count = create_partition_gauge("summary_points", "Points in the last checkpoint")
        self.levels = create_partition_gauge("levels", "Buckets in the merge-and-reduce tree")
        self.groups = create_partition_gauge("groups", "Groups in the last checkpoint")
        self.late = create_partition_gauge("late_rows", "Rows so far that were too old for every pane")
        self.ungrouped = create_partition_gauge(
            "ungrouped_rows", "Rows so far with no group name, or past --max-groups"
        )
        self.watermark = create_partition_gauge(
            "watermark_timestamp_seconds", "The event time that expiry and decay run on"
        )
        self.newest = create_partition_gauge(
            "newest_event_timestamp_seconds", "The newest time in the last checkpoint"
        )
        Gauge("stream_coreset_ingest_max_groups", "The most groups in a partition", registry=registry).set(
            max_groups
        )
        self._age = create_partition_gauge("snapshot_age_seconds", "Time since the last snapshot")

    def record_ingest_result(self, counts: IngestCounts) -> None:
        self.points.inc(counts.points)
        self.filled.inc(counts.filled)
        self.filtered.inc(counts.filtered)
        for reason, row_count in counts.rejected.items():
            self.rejected.labels(reason).inc(row_count)

    def record_checkpoint(self, transaction: CheckpointTransaction, seconds: float) -> None:
        now, manifest, partition = time.monotonic(), transaction.manifest, transaction.manifest.partition
        self.checkpoint_seconds.observe(seconds)
        self.checkpoint_bytes.inc(transaction.size_in_bytes)
        self.count.labels(partition).set(manifest.count)
        self.levels.labels(partition).set(transaction.levels)
        self.groups.labels(partition).set(transaction.groups)
        self.late.labels(partition).set(manifest.late)
        self.ungrouped.labels(partition).set(manifest.ungrouped)
        if manifest.watermark is not None:
            self.watermark.labels(partition).set(manifest.watermark)
        if manifest.newest is not None:
            self.newest.labels(partition).set(manifest.newest)
        self._age.labels(partition).set_function(lambda: time.monotonic() - now)

    def add_partition(self, partition: int, health: PartitionHealth) -> None:
        self._lag.labels(partition).set_function(lambda: math.nan if (lag := health.lag) is None else lag)
        self._stalled.labels(partition).set_function(lambda: health.problem is not None)

    def remove_partition(self, partition: int) -> None:
        for gauge in (
            self._lag,
            self._stalled,
            self.late,
            self.ungrouped,
            self.watermark,
            self.count,
            self.levels,
            self.groups,
            self.newest,
            self._age,
        ):
            gauge.remove(partition)
