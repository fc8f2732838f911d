"""Snapshots: a partition's coresets, as records of a compacted topic that any client can read.

A key is the msgpack array [partition, group, pane, part], where a nil group means all rows and a nil pane
means all time. A section (one coreset) is split into numbered parts. A group's totals are under
[partition, group, nil, nil]. The row log, which has the groups' other rows, is under [partition, nil, name,
part]. The manifest, under [partition, nil, nil, nil], comes last, and its `checksum` covers all the
partition's other records.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Annotated, NamedTuple, TypeVar

import msgspec

from stream_coreset.errors import CorruptData
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.periods import MAX_TIMESTAMP, MIN_TIMESTAMP, EventTimes, PaneCover
from stream_coreset.settings import Settings
from stream_coreset.storage.chunks import EncodedPayload, KeyedRecord, RecordChecksums
from stream_coreset.storage.fill_counts import FillCounts
from stream_coreset.storage.history import Count, StreamEvent
from stream_coreset.storage.log_index import LOG_PREFIX
from stream_coreset.storage.published_log import PublishedLog
from stream_coreset.storage.versions import DECODE_ERRORS, decode_versioned
from stream_coreset.summary.grouping.overflow import Overflow

# Fields are only ever added, and readers ignore unknown ones. A section has its own version.
VERSION = 1

Time = Annotated[float, msgspec.Meta(ge=MIN_TIMESTAMP, le=MAX_TIMESTAMP)]
_K = TypeVar("_K")
_N = TypeVar("_N", bound=str | None)
_T = TypeVar("_T")


class SnapshotKey(NamedTuple):
    partition: int
    group: str | None = None
    pane: str | None = None
    part: int | None = None

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)


class StreamDefinition(msgspec.Struct, frozen=True, kw_only=True):
    """What a stream summarises and how."""

    topic: str
    layout: Layout
    settings: Settings
    seed: Count


class IngestProgress(msgspec.Struct, frozen=True, kw_only=True):
    """How far a partition has been read, and what did not reach its summary."""

    start: Count = 0  # the first offset read
    offset: Count = 0  # the next to read
    rejected: dict[str, Count] = {}  # rows, by reason
    filled: Count = 0  # rows that were counted with a fill value in some column
    filtered: Count = 0  # rows left out by `where`
    skipped: Count = 0  # change events that add no row, such as updates and deletes
    fills: FillCounts = FillCounts()
    missed: Count = 0  # offsets that were deleted unread, in accepted gaps
    recreated: Count = 0  # times that the topic was re-created, each an accepted gap of unknown size

    def add_counts(self, other: "IngestProgress") -> "IngestProgress":
        """Return this progress with the row and gap counts of a partition that was merged into this one."""
        names = "filled", "filtered", "skipped", "missed", "recreated"
        return msgspec.structs.replace(
            self,
            rejected=dict(Counter(self.rejected) + Counter(other.rejected)),
            **{name: getattr(self, name) + getattr(other, name) for name in names},
        )


class GroupTotals(msgspec.Struct, frozen=True):
    """The count and the event times of a group's rows that are not in the log, which knows it as `code`."""

    count: Count = 0
    oldest: Time | None = None
    newest: Time | None = None
    code: Annotated[int, msgspec.Meta(ge=-1, le=2**62)] = -1  # version 1 has no log
    missed: Overflow = Overflow()  # the partition's overflow before the group existed


class SnapshotManifest(msgspec.Struct, frozen=True, kw_only=True):
    """The last record of a partition's snapshot. After a reset it has a higher epoch and no definition."""

    version: int = VERSION
    epoch: Count
    partition: Count
    partitions: Count  # of the input topic
    published: float  # Unix seconds
    definition: StreamDefinition | None = None
    topic_id: str = ""  # of the input
    count: Count = 0
    oldest: Time | None = None
    newest: Time | None = None
    watermark: Time | None = None  # absent in version 1, which ran on `newest`
    provisional: bool = False  # too few rows have arrived to confirm `watermark`
    early_panes: list[Annotated[int, msgspec.Meta(ge=MIN_TIMESTAMP - 2**32, le=MAX_TIMESTAMP)]] = []
    late: Count = 0  # rows outside the retention of every pane
    ungrouped: Count = 0  # rows with no group name or past max_groups; only in the overall summary
    overflow: Overflow = Overflow()  # those of them past max_groups
    progress: IngestProgress = IngestProgress()
    last_rejection: str | None = None  # its reason and detail, if this worker has made one
    new_fields: list[str] = []  # that this worker saw in messages, and the inference sample lacked
    lag: Count = 0  # offsets not read yet
    rate: Annotated[float, msgspec.Meta(ge=0, le=1e30)] = 0.0  # recent points per second
    checksum: Count = 0  # see `RecordChecksums`
    all_time: list[int] = []  # the CRC-32 of each part of the overall all-time section
    problems: list[str] = []
    lag_is_known: bool = True
    stopped: bool = False
    heartbeat_seconds: float = 30.0
    history: tuple[StreamEvent, ...] = ()

    @property
    def rank(self) -> tuple[int, int, int]:
        """Of two snapshots of a partition, the one with the higher rank is the newer."""
        return self.epoch, self.progress.recreated, self.progress.offset

    def to_record(self) -> KeyedRecord:
        return KeyedRecord(SnapshotKey(self.partition).encode(), msgspec.msgpack.encode(self))


class EncodedSection(EncodedPayload):
    """One published coreset, whose `payload` is passed to `loads`."""

    @cached_property
    def count(self) -> int:
        return _decode_value(self.payload, _CountField, "coreset").count


class PartitionSummary(NamedTuple):
    """One partition's share of all rows, or of a group's rows that are not in the log."""

    totals: GroupTotals
    sections: Mapping[str | None, EncodedSection]  # by pane; None is all time


EMPTY_SUMMARY = PartitionSummary(GroupTotals(), {})


class Snapshot(NamedTuple):
    """An immutable snapshot. Unchanged summaries, sections and chunks are the previous snapshot's objects."""

    manifest: SnapshotManifest
    overall: PartitionSummary
    groups: Mapping[str, PartitionSummary]
    log: PublishedLog

    def count_group_rows(self, cover: PaneCover | None = None) -> dict[str, int]:
        """Return by group the number of rows in the range `cover`, or by default of all time."""
        logged_counts = self.log.count_rows(cover and (cover.since, cover.until))
        panes = frozenset(cover.panes if cover else ())
        return {
            name: logged_counts.get(totals.code, 0)
            + (sum(sections[pane].count for pane in sections.keys() & panes) if cover else totals.count)
            for name, (totals, sections) in self.groups.items()
        }


class _CountField(msgspec.Struct):
    count: Count


def decode_manifest(value: bytes) -> SnapshotManifest:
    return decode_versioned(value, SnapshotManifest, VERSION, "a snapshot's manifest")


def combine_event_times(manifests: Sequence[SnapshotManifest]) -> EventTimes:
    """Return the event times of a whole stream. Its watermark is the highest of any partition."""
    timed = [manifest for manifest in manifests if manifest.newest is not None]
    confirmed = [manifest for manifest in timed if not manifest.provisional] or timed
    watermarks = (
        manifest.newest if manifest.watermark is None else manifest.watermark for manifest in confirmed
    )
    return EventTimes(
        min((manifest.oldest for manifest in timed if manifest.oldest is not None), default=None),
        max((seconds for seconds in watermarks if seconds is not None), default=None),
        sorted({start for manifest in timed for start in manifest.early_panes}),
    )


def _decode_value(data: bytes, value_type: type[_T], description: str) -> _T:
    try:
        return msgspec.msgpack.decode(data, type=value_type)
    except DECODE_ERRORS as error:
        raise CorruptData(f"a snapshot's {description} is damaged: {error}") from None


class SnapshotCollector:
    """Assembles snapshots from the snapshot topic's committed records, given in each partition's order.

    `mismatched_partitions` are those whose latest manifest does not match their records. That is normal in
    the middle of a compacted log. At its end, it means that records were lost or altered.
    """

    def __init__(self) -> None:
        self.mismatched_partitions: set[int] = set()
        self._partitions: defaultdict[int, _PartitionRecords] = defaultdict(_PartitionRecords)

    def add_record(self, key: bytes | None, value: bytes | None) -> Snapshot | None:
        """Return the snapshot that this record completes, if any. Raises `CorruptData` or `NewerFormat`."""
        snapshot_key = _decode_value(key or b"", SnapshotKey, "key")
        if snapshot_key != SnapshotKey(snapshot_key.partition):
            self._partitions[snapshot_key.partition].put_record(snapshot_key, value)
        elif value is not None:
            manifest, records = decode_manifest(value), self._partitions[snapshot_key.partition]
            if manifest.checksum == records.checksums.checksum:
                self.mismatched_partitions.discard(snapshot_key.partition)
                return records.build_snapshot(manifest)
            self.mismatched_partitions.add(snapshot_key.partition)
        return None


class _PartitionRecords:
    def __init__(self) -> None:
        self.checksums = RecordChecksums()
        self._parts: dict[tuple[str | None, str | None], dict[int, bytes]] = {}
        self._group_totals: dict[str, GroupTotals] = {}
        self._changed_panes: defaultdict[str | None, set[str | None]] = defaultdict(set)
        self._overall = EMPTY_SUMMARY
        self._groups: Mapping[str, PartitionSummary] = {}
        self._log = PublishedLog({})

    def put_record(self, snapshot_key: SnapshotKey, value: bytes | None) -> None:
        _, group, pane, part = snapshot_key
        if part is not None:
            _set_or_delete(self._parts.setdefault((group, pane), {}), part, value)
            self._changed_panes[group].add(pane)
        elif group is not None and pane is None:
            _set_or_delete(
                self._group_totals,
                group,
                None if value is None else _decode_value(value, GroupTotals, "group totals"),
            )
            self._changed_panes.setdefault(group, set())
        self.checksums.track_record(snapshot_key.encode(), value)

    def build_snapshot(self, manifest: SnapshotManifest) -> Snapshot:
        changed_names = self._changed_panes[None]
        if log_names := {name for name in changed_names if name and name.startswith(LOG_PREFIX)}:
            changed_names -= log_names
            self._log = PublishedLog(
                self._update_payloads(self._log.segments, None, log_names, EncodedPayload), self._log
            )
        totals = GroupTotals(manifest.count, manifest.oldest, manifest.newest)
        self._overall = self._rebuild_summary(self._overall, None, totals)
        if names := [name for name in self._changed_panes if name is not None]:
            groups = dict(self._groups)
            for name in names:
                summary = self._rebuild_summary(
                    groups.get(name, EMPTY_SUMMARY), name, self._group_totals.get(name, EMPTY_SUMMARY.totals)
                )
                _set_or_delete(groups, name, summary if name in self._group_totals else None)
            self._groups = groups
        return Snapshot(manifest, self._overall, self._groups, self._log)

    def _rebuild_summary(
        self, previous: PartitionSummary, group: str | None, totals: GroupTotals
    ) -> PartitionSummary:
        panes = self._changed_panes.pop(group, set())
        if not panes and totals == previous.totals:
            return previous
        return PartitionSummary(
            totals, self._update_payloads(previous.sections, group, panes, EncodedSection)
        )

    def _update_payloads(
        self,
        previous: Mapping[_N, _T],
        group: str | None,
        names: Iterable[_N],
        create_payload: Callable[[list[bytes]], _T],
    ) -> dict[_N, _T]:
        """Return a copy of `previous` in which the entries `names` have their latest parts."""
        payloads = dict(previous)
        for name in names:
            if parts := self._parts[group, name]:
                payloads[name] = create_payload([parts[index] for index in sorted(parts)])
            else:
                payloads.pop(name, None)
                del self._parts[group, name]
        return payloads


def _set_or_delete(mapping: dict[_K, _T], key: _K, value: _T | None) -> None:
    if value is None:
        mapping.pop(key, None)
    else:
        mapping[key] = value
