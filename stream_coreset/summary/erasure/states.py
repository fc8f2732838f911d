"""Erasure from every tree and sealed pane of one stream's state."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stream_coreset.geometry.jit import Floats, Mask
from stream_coreset.summary.erasure.matching import RowKey, RowMatcher, list_row_keys
from stream_coreset.summary.erasure.reweighting import Removal, remove_rows, sum_points
from stream_coreset.summary.overflow_ids import detach_groups
from stream_coreset.summary.rows import WeightedRows, concatenate_rows
from stream_coreset.summary.stream_state import StreamState
from stream_coreset.summary.tree.merge_reduce import MergeReduceTree
from stream_coreset.summary.weighted_sample import MIN_WEIGHT, WeightedSample
from stream_coreset.summary.windows.panes import Pane

# A tree, or a pane that stands for its sealed sample.
Container = MergeReduceTree | Pane
# Each erased row, as rows of length 1.
ErasedRows = dict[RowKey, WeightedRows]


class _Match(NamedTuple):
    is_erased: Mask
    kept_fraction: float
    rows: dict[RowKey, WeightedRows]


class StateErasure:
    """The rows of `state` that a matcher selects. Nothing changes until `apply`."""

    def __init__(self, state: StreamState, matcher: RowMatcher) -> None:
        self._state = state
        self._matches: dict[Container, _Match] = {}
        self.rows: dict[RowKey, WeightedRows] = {}
        for container in _iterate_containers(state):
            rows = detach_groups(stored := _get_sample(state, container).parts[0])
            if (
                len(rows)
                and (is_erased := matcher.match_rows(stored if matcher.reads_overflow_ids else rows)).any()
            ):
                erased = rows[is_erased]
                by_key = {key: erased[index : index + 1] for index, key in enumerate(list_row_keys(erased))}
                self._matches[container] = _Match(is_erased, matcher.compute_kept_fraction(erased), by_key)
                self.rows |= by_key

    def apply(self, other_rows: ErasedRows | None = None) -> None:
        """Remove the rows. `other_rows` are erased rows that this state counted, but may not have kept."""
        state, rows = self._state, {**(other_rows or {}), **self.rows}
        known_rows: defaultdict[Container, dict[RowKey, WeightedRows]] = defaultdict(dict)
        for key, row in rows.items():
            for container in self._find_representatives(key, float(row.times[0])):
                known_rows[container][key] = row
        previous_count = _count_summarized_rows(state)
        for container in _iterate_containers(state):
            match = self._matches.get(container)
            if known := known_rows[container] | (match.rows if match else {}):
                self._remove_from_container(container, match, concatenate_rows([*known.values()]))
            elif isinstance(container, MergeReduceTree) and container.leaf.reference:
                # A probe has no ids, and holds rows that no bucket has, so it is always drawn again.
                sample = _get_sample(state, container)
                container.replace_sample(sample, np.ones(sample.size, np.bool_))
        state.set_count(state.count - (previous_count - _count_summarized_rows(state)))
        state.generation += 1

    def _remove_from_container(self, container: Container, match: _Match | None, known: WeightedRows) -> None:
        sample = _get_sample(self._state, container)
        removal = Removal(
            match.is_erased if match else np.zeros(sample.size, np.bool_),
            match.kept_fraction if match else 1.0,
            len(known),
            sum_points(known.points, len(sample.sums)),
            self._compute_decayed_weights(container, sample.parts[0]),
        )
        sample = remove_rows(self._state.sampler, sample, removal)
        if isinstance(container, Pane):
            container.sealed = sample
        else:
            container.replace_sample(sample, ~removal.is_erased)

    def _compute_decayed_weights(self, container: Container, rows: WeightedRows) -> Floats | None:
        decayed = self._state.decayed_tree
        if not decayed or not decayed.tree or container is not decayed.tree:
            return None
        with np.errstate(over="ignore"):
            weights = np.exp2(decayed.count_half_lives(decayed.tree, rows.times))
        return np.asarray(np.maximum(np.fmin(weights, rows.weights), MIN_WEIGHT))

    def _find_representatives(self, key: RowKey, seconds: float) -> Iterator[Container]:
        """Yield the containers that count a row: one for all time, and one for each pane that covers it."""

        def is_kept_in(container: Container | None) -> bool:
            return container in self._matches and key in self._matches[container].rows

        store, decayed = self._state.timeline, self._state.decayed_tree
        if decayed and decayed.trees:
            yield next(filter(is_kept_in, decayed.trees), decayed.trees[0])
        for index, tier in enumerate(store.tiers if np.isfinite(seconds) else ()):
            if pane := store.panes.get((index, tier.floor_to_pane(seconds))):
                if pane.tree and (not pane.sealed or is_kept_in(pane.tree)):
                    yield pane.tree  # an open tree is also part of every longer pane, and of all time
                    return
                yield pane
        if store.all_time_tree:
            yield store.all_time_tree


def list_kept_rows(state: StreamState) -> list[WeightedRows]:
    """Return the rows of each tree and sealed pane that has any. A row can be in several."""
    samples = (_get_sample(state, container) for container in _iterate_containers(state))
    return [detach_groups(sample.parts[0]) for sample in samples if sample.size]


def _get_sample(state: StreamState, container: Container) -> WeightedSample:
    sample = container.sealed if isinstance(container, Pane) else container.get_sample()
    assert sample
    return replace(sample, parts=list(map(state.sampler.convert_rows, sample.parts))).copy()


def _iterate_containers(state: StreamState) -> Iterator[Container]:
    store = state.timeline
    yield from (pane for pane in store.panes.values() if pane.sealed)
    yield from (pane.tree for pane in store.panes.values() if pane.tree)
    yield from [store.all_time_tree] if store.all_time_tree else []
    yield from state.decayed_tree.trees if state.decayed_tree else []


def _count_summarized_rows(state: StreamState) -> int:
    """Count the rows of all time or, without that summary, those of the longest panes."""
    if state.settings.all_time:
        return sum(source.count for source in state.select_sources(None))
    last_tier, panes = len(state.timeline.tiers) - 1, state.timeline.panes
    sealed_count = sum(
        pane.sealed.count for key, pane in panes.items() if pane.sealed and key[0] == last_tier
    )
    return sealed_count + sum(pane.tree.count for pane in panes.values() if pane.tree)
