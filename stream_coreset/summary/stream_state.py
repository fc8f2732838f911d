"""The state of a stream: its trees, panes and counters, and the coresets built from them."""

import logging
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from stream_coreset.geometry.column_statistics import ColumnStatistics
from stream_coreset.geometry.jit import Floats
from stream_coreset.periods import EventTimes, Instant, PaneCover, parse_pane_bounds, select_panes
from stream_coreset.schema.column_types import FeatureOptions
from stream_coreset.summary.batch import PointBatch, get_dimensions
from stream_coreset.summary.coreset import Coreset
from stream_coreset.summary.erasure.registry import ErasureRegistry
from stream_coreset.summary.id_bounds import IdBounds
from stream_coreset.summary.overflow_ids import detach_groups
from stream_coreset.summary.scope import CoresetScope
from stream_coreset.summary.sources import SourceFile
from stream_coreset.summary.tree.merge_reduce import MergeReduceTree
from stream_coreset.summary.tree.sampler import Sampler
from stream_coreset.summary.validation import validate_rows
from stream_coreset.summary.weighted_sample import SampleTransform, WeightedSample
from stream_coreset.summary.windows.decay import DecayedTree
from stream_coreset.summary.windows.panes import PaneStore
from stream_coreset.summary.windows.watermark import Watermark, compute_tolerance

log = logging.getLogger("stream_coreset")

SampleSources = Sequence[MergeReduceTree | WeightedSample]


class StreamSection(NamedTuple):
    """One pane, or all time. `build_coreset` is valid until the stream next changes."""

    revision: Hashable
    count: int  # type: ignore[assignment]
    build_coreset: Callable[[], Coreset]


class StreamState:
    """Everything that a stream stores, except its input buffer.

    `oldest` and `newest` are the extreme times of its rows, if it has panes or decay. `has_given_ids` is
    whether the caller gave any integer id. `feature_options` is set if the schema is inferred.
    """

    def __init__(self, sampler: Sampler, dimensions: int | None) -> None:
        self.sampler, self.settings, self.dimensions = sampler, sampler.settings, dimensions
        self.space, self.count, self.has_given_ids = sampler.space, 0, False
        self.feature_options: FeatureOptions | None = None
        self.id_bounds = IdBounds()
        self.timeline = PaneStore(sampler)
        self.decayed_tree = DecayedTree(sampler, self.settings.half_life) if self.settings.half_life else None
        self.columns: tuple[str, ...] | None = None
        self.oldest: float | None = None
        self.newest: float | None = None
        self.watermark, self.watermark_tolerance = Watermark(), compute_tolerance(self.settings)
        self.late_count = 0  # rows that no pane accepted
        self.ungrouped_count = 0  # in a GroupedStream's overall stream: rows that are in no group
        # Those rows by themselves, so that the overall summary can be rebuilt without an erased group.
        self.ungrouped: StreamState | None = None
        self.erasures, self.erased_count = ErasureRegistry(), 0
        self.source_files: tuple[SourceFile, ...] = ()  # only ever extended
        self.generation = 0  # rises when stored rows are rewritten

    @property
    def next_id(self) -> int:
        """The default id of the next row."""
        return self.count + self.erased_count

    @property
    def watermark_time(self) -> float | None:
        """The time that expiry and decay run on, or None if the stream has no times."""
        estimate = self.watermark.estimate_time(self.watermark_tolerance)
        return self.newest if estimate is None else estimate

    @property
    def decay_time(self) -> float | None:
        """The time that decayed weights refer to, or None without decay or rows."""
        if not self.decayed_tree or self.newest is None or (watermark := self.watermark_time) is None:
            return None
        return min(self.newest, watermark)

    @property
    def event_times(self) -> EventTimes:
        return EventTimes(self.oldest, self.watermark_time, self.timeline.list_early_panes())

    @property
    def revision(self) -> tuple[int, int, float | None]:
        """Changes whenever the stream's contents do."""
        return self.count + self.timeline.event_count + self.ungrouped_count, self.generation, self.decay_time

    @property
    def level_count(self) -> int:
        """The number of buckets in the largest tree."""
        sources = self.select_sources(self.resolve_range())
        return max((len(tree.buckets) for tree in sources if isinstance(tree, MergeReduceTree)), default=0)

    def resolve_range(self, since: Instant | None = None, until: Instant | None = None) -> PaneCover | None:
        """Return the panes that cover a range, or None for the all-time summary."""
        return select_panes(self.settings, self.event_times, since, until)

    def get_id_offset(self, other: "StreamState") -> int:
        """Return what a merge adds to the integer ids of `other`: 0 unless they are default ids."""
        return 0 if other.has_given_ids else self.next_id

    def add_batch(
        self, batch: PointBatch, is_validated: bool = False, watermarks: Floats | None = None
    ) -> None:
        """Add rows. Unless `is_validated`, an invalid row raises and changes nothing.

        A group passes the overall stream's `watermarks`, one for each row.
        """
        earliest = latest = horizon = math.nan
        watermark, is_group = self.watermark, watermarks is not None
        if self.settings.uses_time:
            assert batch.times is not None
            earliest, latest = float(batch.times.min()), float(batch.times.max())
            if watermarks is None:
                watermark, watermarks = watermark.observe_times(batch.times, self.watermark_tolerance)
            else:
                watermark = watermark.advance_to(float(watermarks[-1]))
            horizon = max(latest, watermark.time)
        # Most batches go to one tree, which validates and measures them in one pass over memory.
        tree = self.timeline.find_single_tree(earliest, horizon)
        measured = tree.measure_batch(batch) if tree else None
        if not is_validated:
            statistics = measured[0] if measured else ColumnStatistics.from_points(batch.points)
            validate_rows("points", batch, self.settings, statistics)
        if tree:
            tree.add_batch(batch, measured)
        elif late_count := self.timeline.add_batch(batch, watermarks):
            if not is_group:
                self._warn_of_late_rows(late_count)
            self.late_count += late_count
        if self.decayed_tree and watermarks is not None:
            self.decayed_tree.add_batch(batch, watermarks)
        self.count += len(batch.points)
        self.dimensions, self.watermark = get_dimensions(batch.points) or None, watermark
        if self.settings.uses_time:
            self._extend_time_range(earliest, latest)

    def advance_watermark(self, seconds: float) -> None:
        if self.settings.uses_time:
            self.watermark = self.watermark.advance_to(seconds)
            self.timeline.advance_watermark(seconds)

    def merge(
        self, other: "StreamState", id_offset: int = 0, transform: SampleTransform = lambda sample: sample
    ) -> None:
        """Add the rows of `other`, with `id_offset` added to their integer ids before `transform`."""
        self._add_windows([other], lambda sample: transform(sample.shift_ids(id_offset)))
        self.watermark = self.watermark.merge(other.watermark)
        self.count += other.count
        self.erased_count += other.erased_count
        self.has_given_ids |= other.has_given_ids
        self.source_files += other.source_files
        self.late_count += other.late_count
        self.ungrouped_count += other.ungrouped_count
        self.dimensions, self.columns = self.dimensions or other.dimensions, self.columns or other.columns
        if other.oldest is not None and other.newest is not None:
            self._extend_time_range(other.oldest, other.newest)

    def set_count(self, count: int) -> None:
        """Set the count after an erasure. Default ids are not used again."""
        self.count, self.erased_count = count, self.next_id - count

    def rebuild_windows(self, members: Sequence["StreamState"]) -> None:
        """Replace every tree and pane by the union of those of `members`."""
        self.timeline = PaneStore(self.sampler)
        self.timeline.advance_watermark(self.watermark.time)
        self.decayed_tree = self.decayed_tree and DecayedTree(self.sampler, self.decayed_tree.half_life)
        self._add_windows(
            members, lambda sample: replace(sample, parts=list(map(detach_groups, sample.parts)))
        )

    def get_or_create_ungrouped(self) -> "StreamState":
        self.ungrouped = self.ungrouped or StreamState(replace(self.sampler, threads=1), self.dimensions)
        return self.ungrouped

    def _add_windows(self, others: Sequence["StreamState"], transform: SampleTransform) -> None:
        self.timeline.add_stores([other.timeline for other in others], transform)
        for other in others:
            if self.decayed_tree and other.decayed_tree:
                self.decayed_tree.add_trees(other.decayed_tree, transform)

    def get_sources_by_pane(self) -> dict[str | None, list[MergeReduceTree | WeightedSample]]:
        sources = self.timeline.get_sources_by_pane()
        if self.decayed_tree:
            sources[None] = [*self.decayed_tree.trees]
        return sources

    def list_sections(self) -> dict[str | None, StreamSection]:
        """Return each pane by its name, and all time under None."""
        return {
            name: StreamSection(
                (
                    *((source.count, getattr(source, "key", None)) for source in sources),
                    self.decay_time if name is None else None,
                    self.generation,
                ),
                sum(source.count for source in sources),
                partial(self._build_coreset_from, sources, _get_pane_range(name)),
            )
            for name, sources in self.get_sources_by_pane().items()
        }

    def build_coreset(self, cover: PaneCover | None) -> Coreset:
        default_id_count = 0 if cover or self.has_given_ids else self.next_id
        return self._build_coreset_from(self.select_sources(cover), cover, default_id_count)

    def select_sources(self, cover: PaneCover | None) -> SampleSources:
        sources = self.get_sources_by_pane()
        if cover is None:
            return sources[None]
        return [source for name in cover.panes for source in sources.get(name, ())]

    def _build_coreset_from(
        self, sources: SampleSources, cover: PaneCover | None, default_id_count: int = 0
    ) -> Coreset:
        settings, space = self.settings, self.sampler.space
        period, as_of = ((cover.since, cover.until), None) if cover else (None, self.decay_time)
        scope = CoresetScope(period, as_of, self.columns, self.sampler.schema, default_id_count)
        if not sources:
            return Coreset(settings, WeightedSample.create_empty(self.dimensions or 0), space, scope)
        if self.decayed_tree and as_of is not None:
            samples = self.decayed_tree.list_samples(as_of)
        else:
            samples = [
                source.get_sample() if isinstance(source, MergeReduceTree) else source for source in sources
            ]
        leaf_count = sum(source.leaf_count for source in sources if isinstance(source, MergeReduceTree))
        sample = self.sampler.reduce_samples(
            samples, settings.size, leaf_count, *np.array(period or (), int).tolist()
        )
        return Coreset(settings, sample, space, scope)

    def _warn_of_late_rows(self, row_count: int) -> None:
        """Log the first late rows, and again whenever their total gains two digits."""
        total = self.late_count + row_count
        if not self.late_count or (len(str(total)) + 1) // 2 > (len(str(self.late_count)) + 1) // 2:
            outcome = "count only in the all-time summary" if self.settings.all_time else "are in no summary"
            panes = ",".join(self.settings.panes)
            log.warning("%d rows had times outside the retention of panes %s, and %s", total, panes, outcome)

    def _extend_time_range(self, first: float, last: float) -> None:
        self.oldest = first if self.oldest is None else min(self.oldest, first)
        self.newest = last if self.newest is None else max(self.newest, last)


def _get_pane_range(pane: str | None) -> PaneCover | None:
    return None if pane is None else PaneCover(*parse_pane_bounds(pane), (pane,))
