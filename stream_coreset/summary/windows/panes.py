"""Time panes, and the all-time tree above them.

A row is added to one tree only: that of the shortest pane that is retained for its time. A pane that gets no
rows for a while is sealed: its sample is forwarded to the enclosing pane or the all-time tree, and a coreset
of it stays. So a pane's summary is its sealed coreset plus the open trees of the panes within it.

The state depends on the order of the rows, their times and their watermarks, never on batch boundaries.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stream_coreset.geometry.jit import Floats, Indices
from stream_coreset.geometry.space import Points
from stream_coreset.periods import Tier, parse_tiers
from stream_coreset.summary.batch import PointBatch
from stream_coreset.summary.tree.merge_reduce import MergeReduceTree
from stream_coreset.summary.tree.sampler import Sampler
from stream_coreset.summary.weighted_sample import SampleTransform, WeightedSample

# A tier's index and a pane's start. The index `len(tiers)` is the all-time tree.
PaneKey = tuple[int, int]

# Bounds the memory that rows with random future timestamps can take.
MAX_EARLY_PANES = 1000


@dataclass(eq=False)
class Pane:
    """`tree` holds the rows that are not forwarded yet, until the watermark reaches `seal_time`."""

    sealed: WeightedSample | None = None
    tree: MergeReduceTree | None = None
    seal_time: int = 0
    seal_count: int = 0


class PaneStore:
    """The panes of one stream. Without tiers it has only `all_time_tree`.

    `watermark` is the stream's, rounded down to the shortest pane. `event_count` counts seals and expiries.
    """

    def __init__(self, sampler: Sampler) -> None:
        self.sampler, self.tiers = sampler, parse_tiers(sampler.settings.panes, sampler.settings.time_zone)
        self.keeps_all_time = sampler.settings.all_time and not sampler.settings.half_life
        self.all_time_tree: MergeReduceTree | None = None
        self.watermark: int | None = None
        self.panes: dict[PaneKey, Pane] = {}
        self.event_count = 0
        self._open_panes: dict[PaneKey, Pane] = {}
        self._expiry_heap: list[tuple[int, PaneKey]] = []

    def find_single_tree(self, earliest: float, latest: float) -> MergeReduceTree | None:
        """Return the existing tree that takes every time from `earliest` to `latest`, if there is one."""
        if not self.tiers:
            return self.all_time_tree
        if self.watermark is None or not self.watermark <= earliest <= latest < self._get_current_end():
            return None
        pane = self._open_panes.get((0, self.watermark))
        return pane.tree if pane else None

    def add_batch(self, batch: PointBatch, watermarks: Floats | None) -> int:
        """Add rows, given the watermark's time after each of them. Returns how many no pane accepted."""
        if not self.tiers:
            if tree := self._get_or_create_tree(0, 0, batch.points):
                tree.add_batch(batch)
            return 0
        assert batch.times is not None and watermarks is not None
        late_count = start = 0
        while start < len(watermarks):
            self.advance_watermark(float(watermarks[start]))
            side = "right" if self.watermark is None else "left"
            stop = int(watermarks.searchsorted(self._get_current_end(), side))  # type: ignore[call-overload]
            for key, rows in self._route_rows(batch.times, range(start, stop)):
                late_count += len(rows) if key[0] == len(self.tiers) else 0
                if tree := self._get_or_create_tree(*key, batch.points):
                    tree.add_batch(batch.select_rows(rows))
            start = stop
        return late_count

    def advance_watermark(self, seconds: float) -> None:
        """Seal and expire the panes that are due at `seconds`."""
        if not self.tiers or seconds == -math.inf or seconds < self._get_current_end():
            return
        target = self.tiers[0].floor_to_pane(seconds)
        while self._open_panes:
            seal_time, key = min((pane.seal_time, key) for key, pane in self._open_panes.items())
            if seal_time > target:
                break
            self.watermark = seal_time
            self._seal_pane(key, is_retained=self._get_expiry_time(key) > target)
        self.watermark = target
        while self._expiry_heap and self._expiry_heap[0][0] <= target:
            del self.panes[heapq.heappop(self._expiry_heap)[1]]
            self.event_count += 1

    def seal_ended_panes(self) -> None:
        """Seal the panes that got their first rows long after they ended, without waiting for more."""
        for tier_index, tier in enumerate(self.tiers if self.watermark is not None else ()):
            for key, pane in sorted(self._open_panes.items()):
                is_new = key[0] == tier_index and not pane.seal_count
                if is_new and tier.get_pane_end(key[1]) + self.tiers[0].length < self._get_current_end():
                    self._seal_pane(key, is_retained=True)

    def add_stores(self, others: Sequence["PaneStore"], transform: SampleTransform) -> None:
        """Add the transformed samples of `others`, which have the same tiers. Each pane is reduced once."""
        sealed_samples: defaultdict[PaneKey, list[WeightedSample]] = defaultdict(list)
        for other in others:
            # Everything is read and copied first, since `other` may be `self`.
            trees = [(key, pane.tree) for key, pane in sorted(other._open_panes.items())]
            trees.append(((len(self.tiers), 0), other.all_time_tree))
            open_samples = [(key, tree.get_sample().copy()) for key, tree in trees if tree]
            for key, pane in other.panes.items():
                sealed_samples[key] += [pane.sealed] if pane.sealed else []
            if other.watermark is not None:
                self.advance_watermark(other.watermark)
            for key, sample in open_samples:
                self.forward_sample(*self._find_retained_pane(*key), transform(sample))
        for key, samples in sorted(sealed_samples.items()):
            if samples and self._find_retained_pane(*key) == key:
                self.store_sealed_samples(key, list(map(transform, samples)))

    def get_sources_by_pane(self) -> dict[str | None, list[MergeReduceTree | WeightedSample]]:
        """Return the trees and samples that make up each pane, by its name. None is all time."""
        sources: dict[str | None, list[MergeReduceTree | WeightedSample]] = {
            None: [self.all_time_tree] if self.all_time_tree else []
        }
        for (tier_index, start), pane in self.panes.items():
            if pane.sealed:
                sources[self.tiers[tier_index].format_pane_name(start)] = [pane.sealed]
        for (tier_index, start), pane in sorted(self._open_panes.items()):
            assert pane.tree
            names = dict.fromkeys(tier.format_pane_name(start) for tier in self.tiers[tier_index:])
            for name in (*names, None):
                sources.setdefault(name, []).append(pane.tree)
        if not self.keeps_all_time:
            del sources[None]
        return sources

    def list_early_panes(self) -> list[int]:
        """Return the ascending starts of the panes after the watermark's."""
        current_end = self._get_current_end()
        return sorted(start for _, start in self._open_panes if start >= current_end)

    def can_restore_pane(self, key: PaneKey, seal_time: int | None) -> bool:
        """Return whether a stored pane is consistent with the tiers and the watermark."""
        return (
            key[0] < len(self.tiers)
            and key not in self.panes
            and self._find_retained_pane(*key) == key
            and (seal_time is None or seal_time <= self._get_expiry_time(key))
        )

    def insert_pane(self, key: PaneKey, pane: Pane) -> None:
        self.panes[key] = pane
        heapq.heappush(self._expiry_heap, (self._get_expiry_time(key), key))
        if pane.tree:
            self._open_panes[key] = pane

    def _get_current_end(self) -> float:
        return -math.inf if self.watermark is None else self.tiers[0].get_pane_end(self.watermark)

    def _route_rows(self, times: Floats, run: range) -> Iterator[tuple[PaneKey, Indices | range]]:
        """Yield each destination and its rows, for a run of rows that share the current pane."""
        run_times, current_end = times[run.start : run.stop], self._get_current_end()
        is_early = run_times >= current_end
        is_late = run_times < (-math.inf if self.watermark is None else self.watermark)
        early_rows, late_rows = np.flatnonzero(is_early) + run.start, np.flatnonzero(is_late) + run.start
        unassigned = []
        if self.watermark is not None:
            if (other_count := len(early_rows) + len(late_rows)) < len(run):
                current_rows = np.flatnonzero(~(is_early | is_late)) + run.start if other_count else run
                yield (0, self.watermark), current_rows
            for tier_index, tier in enumerate(self.tiers if len(late_rows) else ()):
                is_retained = times[late_rows] >= tier.get_retention_start(self.watermark)
                for start, rows in group_rows_by_pane(tier, times, late_rows[is_retained]):
                    yield (tier_index, start), rows
                late_rows = late_rows[~is_retained]
        if len(early_rows):
            free_count = MAX_EARLY_PANES - len(self.list_early_panes())
            # In order of arrival, so that the limit does not depend on batch boundaries.
            early_panes = group_rows_by_pane(self.tiers[0], times, early_rows)
            for start, rows in sorted(early_panes, key=lambda pane: int(pane[1][0])):
                if (0, start) not in self.panes and (free_count := free_count - 1) < 0:
                    unassigned.append(rows)
                else:
                    yield (0, start), rows
        if unassigned or len(late_rows):
            yield (len(self.tiers), 0), np.sort(np.concatenate([late_rows, *unassigned]))

    def _find_retained_pane(self, tier_index: int, seconds: int) -> PaneKey:
        """Return the shortest retained pane that contains `seconds`, from `tier_index` up."""
        for index, tier in enumerate(self.tiers[tier_index:], tier_index):
            if self.watermark is None or seconds >= tier.get_retention_start(self.watermark):
                return index, tier.floor_to_pane(seconds)
        return len(self.tiers), 0

    def _get_or_create_tree(self, tier_index: int, seconds: int, template: Points) -> MergeReduceTree | None:
        if tier_index == len(self.tiers):
            if self.keeps_all_time and not self.all_time_tree:
                self.all_time_tree = MergeReduceTree(self.sampler, (), template)
            return self.all_time_tree
        start = self.tiers[tier_index].floor_to_pane(seconds)
        key = tier_index, start
        pane = self._open_panes[key] = self._get_or_create_pane(key)
        if not pane.tree:
            pane.tree = MergeReduceTree(self.sampler, (*key, pane.seal_count), template)
        # The idle time before sealing grows with the pane's age, so late rows cause few extra reductions.
        age = 0 if self.watermark is None else max(self.watermark - start, 0)
        seal_time = self.tiers[0].ceil_to_pane(start + 2 * age + 2 * self.tiers[0].length)
        pane.seal_time = min(seal_time, self._get_expiry_time(key))
        return pane.tree

    def _get_or_create_pane(self, key: PaneKey) -> Pane:
        if key not in self.panes:
            self.insert_pane(key, Pane())
        return self.panes[key]

    def _seal_pane(self, key: PaneKey, is_retained: bool) -> None:
        pane = self._open_panes.pop(key)
        assert pane.tree
        sample, pane.tree = pane.tree.get_sample(), None
        self.forward_sample(key[0] + 1, key[1], sample)
        if is_retained:
            self.store_sealed_samples(key, [sample])
        self.event_count += 1

    def forward_sample(self, tier_index: int, seconds: int, sample: WeightedSample) -> None:
        if tree := self._get_or_create_tree(tier_index, seconds, sample.parts[0].points):
            tree.add_sample(sample)

    def store_sealed_samples(self, key: PaneKey, samples: list[WeightedSample]) -> None:
        pane = self._get_or_create_pane(key)
        samples = [pane.sealed, *samples] if pane.sealed else samples
        pane.sealed = self.sampler.reduce_samples(samples, self.sampler.settings.size, *key, pane.seal_count)
        pane.seal_count += 1

    def _get_expiry_time(self, key: PaneKey) -> int:
        return self.tiers[key[0]].get_expiry_time(key[1])


def group_rows_by_pane(tier: Tier, times: Floats, rows: Indices) -> Iterator[tuple[int, Indices]]:
    """Yield the start of each pane that `rows` fall in, with its rows in their original order."""
    rows = rows[np.argsort(times[rows])]
    sorted_times, first = times[rows], 0
    while first < len(rows):
        start, end = tier.get_pane_bounds(sorted_times[first])
        stop = int(sorted_times.searchsorted(end))
        yield start, np.sort(rows[first:stop])
        first = stop
