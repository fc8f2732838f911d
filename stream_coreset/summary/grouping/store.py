"""The groups of a stream. A group's rows are in the shared log, in its own trees, or partly in each."""

import logging
import math
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from stream_coreset.geometry.jit import Floats, Indices, Mask
from stream_coreset.periods import PaneCover
from stream_coreset.summary.arguments import derive_seed
from stream_coreset.summary.batch import PointBatch
from stream_coreset.summary.coreset import Coreset
from stream_coreset.summary.grouping import promotion
from stream_coreset.summary.grouping.chunk_index import narrow_codes
from stream_coreset.summary.grouping.logged_rows import LoggedRows
from stream_coreset.summary.grouping.overflow import Overflow
from stream_coreset.summary.grouping.row_log import LogChunk, RowLog, compute_chunk_capacity
from stream_coreset.summary.row_grouping import group_rows_by_value
from stream_coreset.summary.scope import CoresetScope
from stream_coreset.summary.stream_state import StreamState
from stream_coreset.summary.weighted_sample import WeightedSample
from stream_coreset.summary.windows.panes import group_rows_by_pane
from stream_coreset.summary.windows.retiering import list_samples

log = logging.getLogger("stream_coreset")


@dataclass(eq=False, slots=True)
class Group:
    """One group, which the log identifies by `code`.

    Attributes:
        state: the trees of its promoted rows, if it has any.
        missed: the stream's overflow before the group existed, which can include rows of the group.
        late_count: the rows that were older than every pane when they arrived.
        expired_count, expired_oldest: the rows that expired from the log, and their earliest time.
        count: all rows, whether logged, promoted or expired.
    """

    name: str
    code: int
    state: StreamState | None = None
    missed: Overflow = field(default_factory=Overflow)
    late_count: int = 0
    expired_count: int = 0
    expired_oldest: float | None = None
    count: int = 0

    @property
    def unlogged_count(self) -> int:
        return self.expired_count + (self.state.count if self.state else 0)

    @property
    def revision(self) -> Hashable:
        """Changes with everything but the logged rows."""
        return self.state and self.state.revision, self.missed, self.late_count, self.expired_count

    def add_expired_rows(self, row_count: int, oldest: float | None) -> None:
        self.expired_count += row_count
        times = (seconds for seconds in (self.expired_oldest, oldest) if seconds is not None)
        self.expired_oldest = min(times, default=None)


class GroupStore:
    """The groups of the stream whose overall state is `overall`, in order of first appearance."""

    def __init__(
        self,
        overall: StreamState,
        groups: Iterable[Group] = (),
        chunks: Iterable[LogChunk] = (),
        overflow: Overflow | None = None,
    ) -> None:
        self.overall, self.settings, self.overflow = overall, overall.settings, overflow or Overflow()
        # Without an all-time summary, a row is deleted when its pane of this tier expires.
        self.expiry_tier = None if self.settings.all_time else overall.timeline.tiers[-1]
        self.log = RowLog(self.expiry_tier, chunks)
        self.set_groups(sorted(groups, key=lambda group: group.code))
        self.recount_rows()

    @property
    def chunk_capacity(self) -> int:
        return compute_chunk_capacity(
            self.overall.sampler.count_row_values(np.empty((0, self.overall.dimensions or 0)))
        )

    def set_groups(self, groups: Iterable[Group]) -> None:
        """Keep only `groups`, which are in ascending order of code. The log must have no rows of others."""
        self.groups = {group.name: group for group in groups}
        self.groups_by_code = {group.code: group for group in self.groups.values()}
        self.codes = {name: group.code for name, group in self.groups.items()}

    def recount_rows(self) -> None:
        """Recompute each group's `count` from its stored rows."""
        logged_counts = self.log.count_rows()
        for group in self.groups.values():
            group.count = group.unlogged_count + logged_counts.get(group.code, 0)

    def create_group(self, name: str) -> Group:
        code = next(reversed(self.groups_by_code), -1) + 1
        group = self.groups[name] = self.groups_by_code[code] = Group(name, code, missed=self.overflow)
        self.codes[name] = code
        return group

    def create_state(self, name: str) -> StreamState:
        """Return an empty state with the seed of the group `name`."""
        sampler = replace(self.overall.sampler, seed=derive_seed(self.overall.sampler.seed, name), threads=1)
        state = StreamState(sampler, self.overall.dimensions)
        state.columns = self.overall.columns
        state.has_given_ids = True  # its rows have the ids of the overall stream
        return state

    def iterate_states(self) -> Iterator[StreamState]:
        """Yield the states of the promoted rows, and that of the rows in no group."""
        yield from (group.state for group in self.groups.values() if group.state)
        if self.overall.ungrouped:
            yield self.overall.ungrouped

    def add_rows(self, batch: PointBatch, codes: Indices, watermarks: Floats | None) -> None:
        """Add valid rows, given each row's group code and the watermark after it."""
        is_logged = np.ones(len(codes), np.bool_)
        for _, rows in group_rows_by_value(narrow_codes(codes)):
            group = self.groups_by_code[codes.item(rows[0])]
            if check_counts := promotion.list_check_counts(group.code, group.count, len(rows)):
                self._promote_rows(group, batch, rows, check_counts, watermarks, is_logged)
            group.count += len(rows)
        if self.settings.panes:
            assert batch.times is not None and watermarks is not None
            self._count_late_rows(batch.times, codes, watermarks)
        arrival_watermarks = watermarks if self.settings.half_life else None
        self.log.append_batch(
            batch, np.flatnonzero(is_logged), codes, arrival_watermarks, self.chunk_capacity
        )
        self.log.compact_chunks(self.chunk_capacity)

    def remove_expired_rows(self, watermark: float) -> bool:
        """Delete the logged rows and the groups that no pane retains. Returns whether a group was deleted."""
        assert self.expiry_tier
        retention_start, group_count = self.expiry_tier.get_retention_start(watermark), len(self.groups)

        def remove_rows(rows: LoggedRows, codes: Indices) -> tuple[LoggedRows, Indices]:
            is_expired = rows.rows.times < retention_start
            times = rows.rows.times[is_expired]
            for code, indices in group_rows_by_value(codes[is_expired]):
                self.groups_by_code[code].add_expired_rows(len(indices), float(times[indices].min()))
            return rows[~is_expired], codes[~is_expired]

        def has_retained_rows(group: Group) -> bool:
            newest = group.state.newest if group.state else None
            return group.count > group.unlogged_count or (newest is not None and newest >= retention_start)

        self.log.rewrite_chunks(remove_rows, lambda chunk: chunk.oldest < retention_start)
        self.set_groups(list(filter(has_retained_rows, self.groups.values())))
        return len(self.groups) < group_count

    def get_time_range(self, group: Group) -> tuple[float | None, float | None]:
        """Return the earliest and the latest time of a group's rows, or Nones without panes or decay."""
        times = self.log.select_times(group.code) if self.settings.uses_time else np.empty(0)
        bounds = [group.expired_oldest, *((times.min(), times.max()) if len(times) else ())]
        bounds += [group.state.oldest, group.state.newest] if group.state else []
        known = [float(seconds) for seconds in bounds if seconds is not None]
        return min(known, default=None), max(known, default=None)

    def build_coreset(self, group: Group, cover: PaneCover | None) -> Coreset:
        """Return the coreset of a group's promoted and logged rows, for the range `cover` or all time."""
        if message := group.missed.describe_missing_rows(group.name, cover):
            log.warning("%s", message)
        overall, state, samples = self.overall, group.state, []
        period, as_of = ((cover.since, cover.until), None) if cover else (None, overall.decay_time)
        if state and state.decayed_tree and as_of is not None:
            samples = state.decayed_tree.list_samples(as_of)
        elif state:
            samples = list_samples(state.select_sources(cover))
        if rows := self.log.select_rows(group.code, *period or ()):
            samples.append(rows.to_sample(self.settings.half_life, as_of))
        sample = WeightedSample.create_empty(overall.dimensions or 0)
        if samples:
            key = group.code, *map(int, period or ())
            sample = overall.sampler.reduce_samples(samples, self.settings.size, *key)
        scope = CoresetScope(period, as_of, overall.columns, overall.sampler.schema)
        return Coreset(self.settings, sample, overall.sampler.space, scope)

    def build_state(self, group: Group) -> StreamState:
        """Return a new state that has all the rows of a group in its own trees."""
        state, watermark = self.create_state(group.name), self.overall.watermark_time
        if group.state:
            state.merge(group.state)
        if rows := self.log.select_rows(group.code):
            arguments = () if watermark is None else (watermark,)
            promotion.add_logged_batch(state, rows.to_batch(), rows.watermarks, *arguments)
            state.timeline.seal_ended_panes()
        state.count, state.late_count = group.count, group.late_count
        state.oldest, state.newest = self.get_time_range(group)
        return state

    def _promote_rows(
        self,
        group: Group,
        batch: PointBatch,
        rows: Indices,
        check_counts: range,
        watermarks: Floats | None,
        is_logged: Mask,
    ) -> None:
        """Check a group after each of `check_counts` of its `rows`. Clears `is_logged` for those promoted."""
        tiers, logged = self.overall.timeline.tiers, self.log.select_rows(group.code)
        is_in_log, new_rows, start = np.ones(len(logged or ()), np.bool_), rows[:0], 0
        for stop in check_counts if tiers else check_counts[-1:]:
            old_rows, new_rows = np.flatnonzero(is_in_log), np.concatenate([new_rows, rows[start:stop]])
            watermark, start = -math.inf if watermarks is None else float(watermarks[rows[stop - 1]]), stop
            is_promoted = np.ones(len(old_rows) + len(new_rows), np.bool_)
            if tiers:
                assert batch.times is not None
                old_times = logged.rows.times[old_rows] if logged else np.empty(0)
                times = np.concatenate([old_times, batch.times[new_rows]])
                is_promoted = promotion.select_promoted_rows(tiers, times, watermark, self.settings.size)
            if not is_promoted.any():
                continue
            state = group.state = group.state or self.create_state(group.name)
            is_old_promoted, is_new_promoted = np.split(is_promoted, [len(old_rows)])
            if logged and is_old_promoted.any():
                promoted = (
                    logged if is_old_promoted.sum() == len(logged) else logged[old_rows[is_old_promoted]]
                )
                promotion.add_logged_batch(state, promoted.to_batch(), promoted.watermarks, watermark)
                is_in_log[old_rows[is_old_promoted]] = False
            indices, new_rows = new_rows[is_new_promoted], new_rows[~is_new_promoted]
            arrivals = watermarks[indices] if watermarks is not None and self.settings.half_life else None
            promotion.add_logged_batch(state, batch.select_rows(indices), arrivals, watermark)
            is_logged[indices] = False
            state.timeline.seal_ended_panes()
        self.log.delete_group_rows(group.code, ~is_in_log)

    def _count_late_rows(self, times: Floats, codes: Indices, watermarks: Floats) -> None:
        tier = self.overall.timeline.tiers[-1]
        candidates = np.flatnonzero(times < watermarks - tier.retention)
        for start, rows in group_rows_by_pane(tier, watermarks, candidates):
            for code, late_rows in group_rows_by_value(
                codes[rows[times[rows] < tier.get_retention_start(start)]]
            ):
                self.groups_by_code[code].late_count += len(late_rows)
