"""A stream's health: its lag, its rate and its problems. A value that is unknown is None, never 0.

An ingest worker tracks each partition with `PartitionHealth`, and publishes the result in the snapshot
manifest. A reader's `StreamHealth` adds what a worker cannot report, such as its own death. Status,
responses, metrics, alerts and the dashboard all show what these two classes compute.

A problem's text stays constant while its cause lasts, so that it is logged once.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import msgspec

from stream_coreset.storage.snapshots import SnapshotManifest

# An idle partition still publishes this often, which distinguishes a quiet topic from a dead worker.
HEARTBEAT_SECONDS = 10.0
# With the heartbeat and the polling intervals, these report every fault within 30 seconds.
_HEARTBEAT_GRACE_SECONDS = 15.0
_STALL_SECONDS = 15.0
_OUTAGE_SECONDS = 10.0
_MAX_LISTED_PARTITIONS = 8

Clock = Callable[[], float]


class PartitionHealth:
    """An ingest worker's assessment of one input partition."""

    def __init__(self, clock: Clock = time.monotonic) -> None:
        self._clock = clock
        self._offset: int | None = None
        self._stable_offset = self._high_watermark = 0
        self._is_end_known = False
        self._end_observed_at = self._progressed_at = clock()
        self.last_error: str | None = None  # why ingestion is being retried, such as a registry outage

    def record_position(self, offset: int | None) -> None:
        """Record the next offset to be ingested; None while the partition is loading."""
        if offset != self._offset:
            self._offset, self._progressed_at, self.last_error = offset, self._clock(), None

    def record_input_end(self, stable_offset: int, high_watermark: int) -> None:
        """Record where the committed input ends, and where it ends with open transactions included."""
        now = self._clock()
        if self._offset is not None and self._high_watermark <= self._offset:
            self._progressed_at = now  # Nothing was waiting until now.
        self._stable_offset, self._high_watermark = stable_offset, high_watermark
        self._is_end_known, self._end_observed_at = True, now

    def record_input_end_failure(self) -> None:
        self._is_end_known = False

    @property
    def lag(self) -> int | None:
        """Offsets not yet ingested, including those behind an open transaction."""
        if self._offset is None or not self._is_end_known:
            return None
        return max(0, self._high_watermark - self._offset)

    @property
    def problem(self) -> str | None:
        """Why the partition makes no progress, if it does not."""
        now = self._clock()
        if not self._is_end_known and now - self._end_observed_at > _OUTAGE_SECONDS:
            return "the ingest worker cannot reach the input topic, so the lag is unknown"
        if self._offset is None or not self.lag or now - self._progressed_at <= _STALL_SECONDS:
            return None
        if self._stable_offset <= self._offset:
            return "input is waiting behind a producer's open transaction"
        return f"input is waiting and none is being ingested: {self.last_error or 'see the ingest log'}"

    def annotate_manifest(
        self, manifest: SnapshotManifest, heartbeat_seconds: float, stopped: bool
    ) -> SnapshotManifest:
        """Return `manifest` with this assessment. The next one is due within `heartbeat_seconds`."""
        return msgspec.structs.replace(
            manifest,
            lag=max(manifest.lag, self._high_watermark - manifest.progress.offset),
            lag_is_known=self._is_end_known,
            problems=[*manifest.problems, *filter(None, [self.problem])],
            heartbeat_seconds=heartbeat_seconds,
            stopped=stopped,
        )


class StreamHealth:
    """A reader's assessment of a stream.

    Until `record_manifests` is called no snapshot is overdue, which suits a summary that is not live.
    """

    def __init__(self, clock: Clock = time.monotonic, wall_clock: Clock = time.time) -> None:
        self._clock, self._wall_clock = clock, wall_clock
        self._publications: dict[
            int, tuple[float, float]
        ] = {}  # partition -> `published`, and in `clock` time
        self._manifests_read_at = -math.inf
        self._input_topic_id = ""
        self._input_ends: Mapping[int, int] = {}
        self._kafka_failing_since: float | None = None
        self._kafka_error: str | None = None

    def record_manifests(self, manifests: Iterable[SnapshotManifest]) -> None:
        """Record each partition's latest manifest, after every read of the snapshot topic."""
        now, wall_time = self._clock(), self._wall_clock()
        for manifest in manifests:
            if self._publications.get(manifest.partition, (None,))[0] != manifest.published:
                # It was absent at the previous read. That bound corrects for a worker's slow clock.
                published_at = max(now - max(0.0, wall_time - manifest.published), self._manifests_read_at)
                self._publications[manifest.partition] = manifest.published, published_at
        self._manifests_read_at = now

    def record_input_ends(self, topic_id: str, high_watermarks: Mapping[int, int]) -> None:
        """Record the input's end offsets; none if this reader cannot see the input."""
        self._input_topic_id, self._input_ends = topic_id, high_watermarks

    def record_kafka_success(self) -> None:
        self._kafka_failing_since = self._kafka_error = None

    def record_kafka_failure(self, permanent_error: str | None = None) -> None:
        """Record a failed metadata request. Unless it is permanent, one failure is not yet a problem."""
        self._kafka_error = permanent_error
        if self._kafka_failing_since is None:
            self._kafka_failing_since = self._clock()

    def compute_lags(self, manifests: Sequence[SnapshotManifest]) -> list[int | None]:
        """Return, for each manifest, the input offsets that it does not cover."""
        partition_count = _count_input_partitions(manifests)
        return [self._compute_lag(m) if m.partition < partition_count else 0 for m in manifests]

    def compute_total_lag(self, manifests: Sequence[SnapshotManifest]) -> int | None:
        """Return the lag of the whole stream; None unless every input partition's is known."""
        lags = self.compute_lags(manifests)
        if not lags or None in lags or self._list_unpublished_partitions(manifests):
            return None
        return sum(filter(None, lags))

    def compute_rate(self, manifests: Sequence[SnapshotManifest]) -> float | None:
        """Return the points ingested per second; None if a partition's report is out of date."""
        active = _select_active_manifests(manifests)
        if self._kafka_failing_since is not None or any(map(self._is_overdue, active)):
            return None
        return sum((manifest.rate for manifest in active if not manifest.stopped), 0.0)

    def list_problems(self, manifests: Sequence[SnapshotManifest]) -> list[str]:
        """Return one sentence for each reason why responses are stale or degraded."""
        if self._kafka_error is not None:
            return [self._kafka_error]
        if self._kafka_failing_since is not None and (
            self._clock() - self._kafka_failing_since > _OUTAGE_SECONDS
        ):
            return ["Kafka does not respond, so the lag is unknown and newer snapshots may be missing"]
        partitions_by_problem = defaultdict(list)
        for manifest in _select_active_manifests(manifests):
            if manifest.stopped:
                problems = ["the ingest worker has stopped"]
            elif self._is_overdue(manifest):
                problems = ["the next snapshot is overdue: the ingest worker is down, stalled or overloaded"]
            else:
                problems = manifest.problems
            for problem in problems:
                partitions_by_problem[problem].append(manifest.partition)
        return [f"{_format_partitions(ids)}: {problem}" for problem, ids in partitions_by_problem.items()]

    def _compute_lag(self, manifest: SnapshotManifest) -> int | None:
        if self._kafka_failing_since is not None:
            return None
        if manifest.topic_id == self._input_topic_id and manifest.partition in self._input_ends:
            return max(manifest.lag, self._input_ends[manifest.partition] - manifest.progress.offset)
        is_current = manifest.lag_is_known and not manifest.stopped and not self._is_overdue(manifest)
        return manifest.lag if is_current else None

    def _is_overdue(self, manifest: SnapshotManifest) -> bool:
        _, published_at = self._publications.get(manifest.partition, (None, math.inf))
        return self._clock() - published_at > manifest.heartbeat_seconds + _HEARTBEAT_GRACE_SECONDS

    def _list_unpublished_partitions(self, manifests: Sequence[SnapshotManifest]) -> set[int]:
        partitions = set(range(_count_input_partitions(manifests)))
        if any(manifest.topic_id == self._input_topic_id for manifest in manifests):
            partitions |= self._input_ends.keys()
        return partitions - {manifest.partition for manifest in manifests}


def _count_input_partitions(manifests: Sequence[SnapshotManifest]) -> int:
    """Return the partition count of the current input, which a replacement topic may have reduced."""
    latest = max(manifests, key=lambda manifest: manifest.published, default=None)
    return max((m.partitions for m in manifests if latest and m.topic_id == latest.topic_id), default=0)


def _select_active_manifests(manifests: Sequence[SnapshotManifest]) -> list[SnapshotManifest]:
    partition_count = _count_input_partitions(manifests)
    return [manifest for manifest in manifests if manifest.partition < partition_count]


def _format_partitions(partitions: Sequence[int]) -> str:
    listed = ", ".join(map(str, partitions[:_MAX_LISTED_PARTITIONS]))
    omitted_count = len(partitions) - _MAX_LISTED_PARTITIONS
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return f"partition{'s' if len(partitions) > 1 else ''} {listed}{suffix}"
