"""Refill a pane store from one with other tiers.

A new pane that consists of whole old panes has an exact count. Any other gets the kept rows of a longer pane,
or of all time, whose times fall within it, so its count is an estimate.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from stream_coreset.periods import Tier, parse_pane_bounds
from stream_coreset.summary.erasure.reweighting import sum_points
from stream_coreset.summary.tree.merge_reduce import MergeReduceTree
from stream_coreset.summary.weighted_sample import SampleTransform, WeightedSample
from stream_coreset.summary.windows.panes import PaneStore, group_rows_by_pane


def list_samples(sources: Iterable[MergeReduceTree | WeightedSample]) -> list[WeightedSample]:
    """Return the sample of each source, in one part that shares no memory with it."""
    samples = (source.get_sample() if isinstance(source, MergeReduceTree) else source for source in sources)
    return [sample.copy() for sample in samples]


def fill_panes(target: PaneStore, source: PaneStore, transform: SampleTransform) -> None:
    """Fill the empty `target`, whose watermark is set, with the rows of `source`."""
    sources = source.get_sources_by_pane()

    def list_transformed(name: str | None) -> list[WeightedSample]:
        return list(map(transform, list_samples(sources.get(name, ()))))

    for sample in list_transformed(None):
        target.forward_sample(len(target.tiers), 0, sample)
    for index, tier in enumerate(target.tiers):
        samples_by_start = defaultdict(list)
        for name, since, until in _select_source_panes(source, sources, tier):
            since = max(since, _get_retention_start(tier, target))
            for sample in list_transformed(name) if since < until else ():
                for start, part in _split_sample(sample, name, tier, since, until):
                    samples_by_start[start].append(part)
        for start, samples in sorted(samples_by_start.items()):
            target.store_sealed_samples((index, start), samples)


def _select_source_panes(
    source: PaneStore, names: Iterable[str | None], tier: Tier
) -> Iterator[tuple[str | None, float, float]]:
    """Yield the old panes that fill `tier`, each with the disjoint range of times that it supplies."""
    bounds = {name: parse_pane_bounds(name) for name in names if name is not None}
    # The longest old panes that nest in the new ones come first, and then the shortest of the others.
    nested = [old for old in source.tiers if tier.length % old.length == 0 and _has_same_zone(old, tier)]
    covered_since = math.inf
    for old in (*nested[-1:], *(old for old in source.tiers if old not in nested)):
        since = _get_retention_start(old, source)
        for name, (start, end) in bounds.items():
            if old.get_pane_bounds(start) == (start, end) and since <= start < covered_since:
                yield name, start, min(end, covered_since)
        covered_since = min(covered_since, since)
    yield None, -math.inf, covered_since


def _split_sample(
    sample: WeightedSample, name: str | None, tier: Tier, since: float, until: float
) -> Iterator[tuple[int, WeightedSample]]:
    """Yield the start of each pane of `tier` from `since` to `until`, with its share of `sample`."""
    if name and parse_pane_bounds(name) == (since, until) and until <= tier.get_pane_end(since):
        yield tier.floor_to_pane(since), sample
        return
    (rows,) = sample.parts
    selected = np.flatnonzero((rows.times >= since) & (rows.times < until))
    if not len(selected):
        return
    is_exact = len(rows) >= sample.count
    counts = np.ones(len(rows)) if is_exact else rows.weights * (sample.count / rows.weights.sum())
    # Rounding the running total keeps the sum of the panes' counts exact.
    total = float(counts[rows.times < since].sum())
    for start, indices in group_rows_by_pane(tier, rows.times, selected):
        previous_total, total = total, total + float(counts[indices].sum())
        sums = sum_points(rows.points[indices], len(sample.sums), counts[indices])
        strata = None if sample.strata is None else sample.strata[indices]
        count = round(total) - round(previous_total)
        yield start, replace(sample, parts=[rows[indices]], count=count, sums=sums, strata=strata)


def _get_retention_start(tier: Tier, store: PaneStore) -> float:
    return -math.inf if store.watermark is None else tier.get_retention_start(store.watermark)


def _has_same_zone(tier: Tier, other: Tier) -> bool:
    return getattr(tier, "zone", None) == getattr(other, "zone", None)
