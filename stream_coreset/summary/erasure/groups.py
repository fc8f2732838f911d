"""Erasure from the groups of a `GroupedStream`. Logged rows are raw, so they are simply deleted."""

import math
from dataclasses import replace
from itertools import compress

import numpy as np

from stream_coreset.geometry.jit import Indices, Mask
from stream_coreset.summary.erasure.matching import RowMatcher, build_overflow_matcher, list_row_keys
from stream_coreset.summary.erasure.registry import ErasureRegistry
from stream_coreset.summary.erasure.states import ErasedRows, StateErasure
from stream_coreset.summary.grouping.logged_rows import LoggedRows
from stream_coreset.summary.grouping.overflow import Overflow
from stream_coreset.summary.grouping.promotion import add_logged_batch
from stream_coreset.summary.grouping.row_log import LogChunk
from stream_coreset.summary.grouping.store import GroupStore
from stream_coreset.summary.rows import concatenate_rows
from stream_coreset.summary.stream_state import StreamState
from stream_coreset.summary.windows.decay import floor_to_decay_interval

_MATCH_ALL = RowMatcher(lambda rows: np.ones(len(rows), np.bool_))


class GroupErasure:
    """The rows of all groups, and of no group, that a matcher selects. Nothing changes until `apply`."""

    def __init__(self, store: GroupStore, matcher: RowMatcher) -> None:
        self._store = store
        self._states = [StateErasure(state, matcher) for state in store.iterate_states()]
        self._matches = {chunk: matcher.match_rows(chunk.rows.rows) for chunk in store.log.chunks}
        self.rows = {key: row for state in self._states for key, row in state.rows.items()}
        self.rows |= _list_live_rows(self._matches)

    def apply(self) -> None:
        """Remove the rows, and the groups that have no others."""
        for state in self._states:
            state.apply()
        _delete_logged_rows(self._store, self._matches)
        self._store.set_groups([group for group in self._store.groups.values() if group.count])


def erase_groups(store: GroupStore, registry: ErasureRegistry) -> tuple[ErasedRows, list[float | None]]:
    """Remove the groups that `registry` has. Returns their kept rows, and their earliest and latest times.

    The rows of the overall summary have no group name, so it is rebuilt from the other groups.
    """
    names = list(compress(store.groups, registry.match_texts("groups", list(store.groups))))
    if not names and not store.overflow.count:
        return {}, []
    groups, overall = [store.groups[name] for name in names], store.overall
    times = [seconds for group in groups for seconds in store.get_time_range(group)]
    erased_count, codes = sum(group.count for group in groups), [group.code for group in groups]
    matches = {chunk: np.isin(chunk.index.expand_codes(), codes) for chunk in store.log.chunks}
    rows = _list_live_rows(matches)
    for group in groups:
        rows |= StateErasure(group.state, _MATCH_ALL).rows if group.state else {}
    if store.overflow.count and overall.ungrouped:
        overflow, previous_count = (
            StateErasure(overall.ungrouped, build_overflow_matcher(registry)),
            overall.ungrouped.count,
        )
        overflow.apply()
        rows |= overflow.rows
        erased_count += previous_count - overall.ungrouped.count
        overall.ungrouped_count -= previous_count - overall.ungrouped.count
    _delete_logged_rows(store, matches)
    erased_names = set(names)
    store.set_groups([group for name, group in store.groups.items() if name not in erased_names])

    members = [*store.iterate_states(), _summarize_log(store)]
    overall.rebuild_windows(members)
    # Without an all-time summary, the count includes expired groups.
    is_complete = store.settings.all_time
    overall.set_count(sum(state.count for state in members) if is_complete else overall.count - erased_count)
    return rows, times


def round_erased_times(store: GroupStore, erased_times: set[float]) -> None:
    """Round the stored watermarks and overflow times that are the times of erased rows."""

    def round_overflow(overflow: Overflow) -> Overflow:
        is_erased = overflow.newest is not None and overflow.newest in erased_times
        return Overflow(overflow.count, float(math.ceil(overflow.newest or 0))) if is_erased else overflow

    store.overflow = round_overflow(store.overflow)
    for group in store.groups.values():
        group.missed = round_overflow(group.missed)
    if not (half_life := store.settings.half_life):
        return
    erased = np.array(list(erased_times))

    def match_watermarks(rows: LoggedRows) -> Mask:
        assert rows.watermarks is not None
        return np.isin(rows.watermarks, erased)

    def round_watermarks(rows: LoggedRows, codes: Indices) -> tuple[LoggedRows, Indices]:
        assert rows.watermarks is not None
        rounded = floor_to_decay_interval(rows.watermarks, half_life)
        return replace(rows, watermarks=np.where(match_watermarks(rows), rounded, rows.watermarks)), codes

    store.log.rewrite_chunks(round_watermarks, lambda chunk: bool(match_watermarks(chunk.rows).any()))


def _list_live_rows(matches: dict[LogChunk, Mask]) -> ErasedRows:
    parts = [
        chunk.rows.rows[is_erased & chunk.is_live] for chunk, is_erased in matches.items() if is_erased.any()
    ]
    if not parts:
        return {}
    rows = concatenate_rows(parts)
    return {key: rows[index : index + 1] for index, key in enumerate(list_row_keys(rows))}


def _delete_logged_rows(store: GroupStore, matches: dict[LogChunk, Mask]) -> None:
    """Rewrite every chunk that has a match. A match can be a row that was promoted, and so only marked."""
    for chunk, is_erased in matches.items():
        chunk.delete_rows(np.flatnonzero(is_erased & chunk.is_live))
    store.log.rewrite_chunks(lambda rows, codes: (rows, codes), lambda chunk: bool(matches[chunk].any()))
    store.recount_rows()


def _summarize_log(store: GroupStore) -> StreamState:
    state = store.create_state("")
    for chunk in store.log.chunks:
        rows, _ = chunk.get_live_rows()
        add_logged_batch(state, rows.to_batch(), rows.watermarks, store.overall.watermark.time)
    state.timeline.seal_ended_panes()
    return state
