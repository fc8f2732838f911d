"""An immutable view of a stream: its snapshots, coverage and status."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from stream_coreset.errors import InvalidInput, Unavailable
from stream_coreset.periods import (
    Duration,
    Instant,
    PaneCover,
    format_duration,
    format_instant,
    parse_tiers,
    select_comparison_panes,
    select_panes,
)
from stream_coreset.queries.requests import Position
from stream_coreset.queries.responses import AppliedOperation, InputGap, PartitionCoverage, compute_age
from stream_coreset.queries.tables import list_coordinate_names
from stream_coreset.queries.types.status import GroupCount, PaneRetention, PartitionLag, StatusResponse
from stream_coreset.service.health import StreamHealth
from stream_coreset.service.query.logged_rows import report_damage
from stream_coreset.service.query.merging import (
    CoresetMerger,
)
from stream_coreset.service.query.selection import Selection
from stream_coreset.storage.fill_counts import sum_fill_counts
from stream_coreset.storage.history import StreamEvent
from stream_coreset.storage.snapshots import Snapshot, StreamDefinition, combine_event_times
from stream_coreset.summary.grouping.overflow import Overflow

if TYPE_CHECKING:
    pass

_MAX_CACHED_SELECTIONS = 16


class View:
    """A stream at one moment. It never changes, so a request sees one state from start to end.

    Only the age, lag and rate change, since `health` is the reader's live assessment.
    """

    def __init__(
        self,
        name: str,
        epoch: int,
        snapshots: Sequence[Snapshot],
        merger: CoresetMerger | None,
        problems: Sequence[str],
        health: StreamHealth,
    ) -> None:
        self.name, self.epoch, self.snapshots, self.merger = name, epoch, snapshots, merger
        self.problems = list(problems)
        self.manifests = manifests = [snapshot.manifest for snapshot in snapshots]
        self.definition = manifests[0].definition if manifests else None
        self.count = sum(manifest.count for manifest in manifests)
        # The partition with the oldest history decides, so an operation shows once all partitions have it.
        self.history = min((m.history for m in manifests), key=_get_last_event_time, default=())
        self.oldest = min((m.oldest for m in manifests if m.oldest is not None), default=None)
        self.newest = max((m.newest for m in manifests if m.newest is not None), default=None)
        self.event_times = combine_event_times(manifests)
        expected = max((manifest.partitions for manifest in manifests), default=0)
        self.missing = sorted(set(range(expected)) - {manifest.partition for manifest in manifests})
        # A finished stream has no topic, and its summary does not age.
        publish_times = (m.published for m in manifests if m.definition and m.definition.topic)
        self.published = min(publish_times, default=None)
        self._health = health
        self._selections: dict[object, Selection] = {}

    @property
    def decay_time(self) -> float | None:
        """The time that decayed weights refer to, or None without decay or rows."""
        watermark, has_decay = (
            self.event_times.watermark,
            self.definition and self.definition.settings.half_life,
        )
        return (
            min(self.newest, watermark)
            if has_decay and self.newest is not None and watermark is not None
            else None
        )

    @property
    def last_erasure_time(self) -> float | None:
        return max((event.time for event in self.history if event.kind == "erase"), default=None)

    @property
    def age(self) -> float | None:
        return compute_age(self.published)

    @property
    def lags(self) -> list[PartitionLag]:
        lags = zip(self.manifests, self._health.compute_lags(self.manifests), strict=True)
        return [PartitionLag(manifest.partition, lag) for manifest, lag in lags]

    @property
    def lag(self) -> int | None:
        return self._health.compute_total_lag(self.manifests)

    def require_definition(self) -> StreamDefinition:
        if self.definition is None:
            causes = self.problems or ["is an ingest worker running for that name?"]
            raise Unavailable(f"stream {self.name} has no snapshot: {'; '.join(causes)}")
        return self.definition

    def describe_missing_group(self, group: str | None) -> str | None:
        """Return an error message if the stream is grouped and does not have `group` yet."""
        grouped = self.definition is not None and self.definition.layout.group_by is not None
        if group is None or not grouped or any(group in snapshot.groups for snapshot in self.snapshots):
            return None
        return f"stream {self.name} has no group {group!r:.300} yet; status lists its groups"

    def select(
        self, since: Instant | None = None, until: Instant | None = None, group: str | None = None
    ) -> Selection:
        """Expiry runs on the highest watermark of any partition, so an idle one's panes expire too."""
        return self.select_range(
            select_panes(self.require_definition().settings, self.event_times, since, until), group
        )

    def select_compared_ranges(
        self,
        since: Instant | None,
        until: Instant | None,
        earlier_since: Instant | None,
        earlier_until: Instant | None,
        offset: Duration | None,
        group: str | None,
    ) -> tuple[Selection, Selection]:
        """Return the points of the earlier range and of the later one."""
        bounds = since, until, earlier_since, earlier_until, offset
        earlier, later = select_comparison_panes(
            self.require_definition().settings, self.event_times, *bounds
        )
        return self.select_range(earlier, group), self.select_range(later, group)

    def select_range(self, covered: PaneCover | None, group: str | None) -> Selection:
        if group is not None and self.require_definition().layout.group_by is None:
            raise InvalidInput(f"stream {self.name} has no groups: it was built without --group-by")
        if message := self.describe_missing_group(group):
            raise InvalidInput(message)
        if (selection := self._selections.get((covered, group))) is None:
            if len(self._selections) >= _MAX_CACHED_SELECTIONS:
                self._selections.clear()
            selection = self._selections[covered, group] = Selection(self, covered, group)
        return selection

    def build_coverage(
        self, counts: Counter[int], covered: PaneCover | None, group: str | None
    ) -> dict[str, Any]:
        manifests, definition = self.manifests, self.definition
        return {
            "count": counts.total(),
            "since": covered and format_instant(covered.since),
            "until": covered and format_instant(covered.until),
            "group": group,
            "rejected": sum(sum(manifest.progress.rejected.values()) for manifest in manifests),
            "filled": sum(manifest.progress.filled for manifest in manifests),
            "filled_by_column": sum_fill_counts(
                (manifest.progress.fills for manifest in manifests),
                parse_tiers(definition.settings.panes, definition.settings.time_zone) if definition else (),
                covered,
            ),
            "partitions": [
                PartitionCoverage(
                    manifest.partition,
                    manifest.progress.offset,
                    counts[manifest.partition],
                    manifest.published,
                )
                for manifest in manifests
            ],
            "missing": self.missing,
            "gaps": [
                InputGap(manifest.partition, manifest.progress.missed, manifest.progress.recreated)
                for manifest in manifests
                if manifest.progress.missed or manifest.progress.recreated
            ],
            "age": self.age,
            "epoch": self.epoch,
            "setting_changes": [_describe_event(event) for event in self.history if event.kind == "change"],
            **_describe_geometry(definition),
            "problems": [*self.problems, *self._list_group_problems(group, covered)],
        }

    def status(
        self, since: Instant | None = None, until: Instant | None = None, group: str | None = None
    ) -> StatusResponse:
        definition, manifests, newest = self.definition, self.manifests, self.newest
        if definition is None:
            coverage, groups = self.build_coverage(Counter(), None, group), []
        else:
            covered = select_panes(definition.settings, self.event_times, since, until)
            coverage, groups = self.select_range(covered, group).get_coverage(), self._count_groups(covered)
        watermark = self.event_times.watermark
        tiers = parse_tiers(definition.settings.panes, definition.settings.time_zone) if definition else ()
        return StatusResponse(
            name=self.name,
            topic=definition.topic if definition else None,
            settings=definition.settings if definition else None,
            dimensions=definition.layout.dimensions if definition else None,
            layout=definition.layout if definition else None,
            accepted=self.count,
            rate=self._health.compute_rate(manifests),
            rejected_by_reason=dict(
                sum((Counter(manifest.progress.rejected) for manifest in manifests), Counter[str]())
            ),
            last_rejection=next(filter(None, (manifest.last_rejection for manifest in manifests)), None),
            new_fields=tuple(sorted({name for manifest in manifests for name in manifest.new_fields})),
            skipped=sum(manifest.progress.skipped for manifest in manifests),
            filtered=sum(manifest.progress.filtered for manifest in manifests),
            groups=groups,
            oldest=None if self.oldest is None else format_instant(self.oldest),
            newest=None if newest is None else format_instant(newest),
            watermark=None if watermark is None else format_instant(watermark),
            late=sum(m.late for m in manifests),
            ungrouped=sum(m.ungrouped for m in manifests),
            kept=[
                PaneRetention(
                    format_duration(tier.length), format_instant(tier.get_retention_start(watermark))
                )
                for tier in tiers
                if watermark is not None
            ],
            lag=self.lag,
            lags=self.lags,
            history=list(map(_describe_event, self.history)),
            **coverage,
        )

    def _list_group_problems(self, group: str | None, covered: PaneCover | None) -> list[str]:
        """Report the rows that exceeded `max_groups` in a partition that did not have `group` yet."""
        if group is None:
            return []
        overflows = (
            snapshot.groups[group].totals.missed if group in snapshot.groups else snapshot.manifest.overflow
            for snapshot in self.snapshots
        )
        message = sum(overflows, Overflow()).describe_missing_rows(group, covered)
        return [message] if message else []

    def _count_groups(self, covered: PaneCover | None) -> list[GroupCount]:
        counts: Counter[str] = Counter()
        for snapshot in self.snapshots:
            with report_damage(snapshot.manifest.partition):
                counts.update(snapshot.count_group_rows(covered))
        return [
            GroupCount(*group) for group in sorted(counts.items(), key=lambda group: (-group[1], group[0]))
        ]

    def describe_pending_offsets(self, after: Iterable[Position]) -> str | None:
        """Describe the first position in `after` that is not counted yet, or return None."""
        return describe_pending_offsets(
            (Position(manifest.partition, manifest.progress.offset) for manifest in self.manifests), after
        )


def _get_last_event_time(history: Sequence[StreamEvent]) -> float:
    return history[-1].time if history else 0.0


def _describe_event(event: StreamEvent) -> AppliedOperation:
    return AppliedOperation(event.kind, format_instant(int(event.time)), event.detail)


def _describe_geometry(definition: StreamDefinition | None) -> dict[str, Any]:
    """Return the `fields` and `metric` of a response. Encoded coordinates have no names."""
    if definition is None:
        return {"fields": [], "metric": None}
    layout, metric = definition.layout, definition.settings.metric
    if layout.schema is None:
        return {"fields": list(layout.columns), "metric": metric}
    return {
        "fields": list_coordinate_names(layout.schema.features),
        "metric": "haversine"
        if [feature.type for feature in layout.schema.features] == ["geo_point"]
        else metric,
    }


def describe_pending_offsets(counted: Iterable[Position], after: Iterable[Position]) -> str | None:
    offsets = {position.partition: position.offset for position in counted}
    for position in after:
        reached = offsets.get(position.partition)
        if reached is None:
            return f"partition {position.partition} has no snapshot"
        if reached < position.offset:
            return f"partition {position.partition} is counted to offset {reached:,} of {position.offset:,}"
    return None
