"""Merging the groups of two streams."""

from dataclasses import replace
from functools import partial

import numpy as np

from stream_coreset.summary.grouping.overflow import Overflow
from stream_coreset.summary.grouping.router import add_overflow
from stream_coreset.summary.grouping.store import Group, GroupStore
from stream_coreset.summary.overflow_ids import attach_group
from stream_coreset.summary.weighted_sample import shift_ids


def merge_groups(store: GroupStore, other: GroupStore, id_offset: int, max_groups: int) -> None:
    """Add the groups of `other` to `store`, whose overall state already has its rows.

    `id_offset` is added to the integer ids of `other`, which may be `store` itself.
    """
    sampler, other_overflow = store.overall.sampler, other.overflow
    for state in store.iterate_states():
        state.sampler.schema = sampler.schema
    store.log.rewrite_chunks(
        lambda rows, codes: (replace(rows, rows=sampler.convert_rows(rows.rows)), codes),
        lambda chunk: bool(chunk.rows.rows.records and chunk.rows.rows.records.schema != sampler.schema),
    )
    if other.overall.ungrouped:
        store.overall.get_or_create_ungrouped().merge(other.overall.ungrouped, id_offset)
    for name, group in store.groups.items():
        if name not in other.groups:
            group.missed += other_overflow

    new_codes: dict[int, int] = {}
    refused: list[Group] = []
    for name, group in list(other.groups.items()):
        if _is_expired(store, other, group):
            continue
        if name in store.groups or len(store.groups) < max_groups:
            target = store.groups.get(name) or store.create_group(name)
            _merge_group(store, target, group, id_offset)
            new_codes[group.code] = target.code
        else:
            refused.append(group)
    _append_logged_rows(store, other, new_codes, id_offset)
    for group in refused:
        state = other.build_state(group)
        add_overflow(store, Overflow(state.count, state.newest))
        store.overall.ungrouped_count += state.count
        store.overall.get_or_create_ungrouped().merge(state, id_offset, partial(attach_group, group.name))
    store.overflow += other_overflow
    store.recount_rows()


def _is_expired(store: GroupStore, other: GroupStore, group: Group) -> bool:
    """Return whether no pane of `store` retains a row of `group`, which belongs to `other`."""
    tier, watermark = store.expiry_tier, store.overall.watermark
    if tier is None or watermark.is_provisional:
        return False
    _, newest = other.get_time_range(group)
    return newest is None or newest < tier.get_retention_start(watermark.time)


def _merge_group(store: GroupStore, target: Group, group: Group, id_offset: int) -> None:
    if group.state:
        target.state = target.state or store.create_state(target.name)
        target.state.merge(group.state, id_offset)
    target.missed += group.missed
    target.late_count += group.late_count
    target.add_expired_rows(group.expired_count, group.expired_oldest)


def _append_logged_rows(
    store: GroupStore, other: GroupStore, new_codes: dict[int, int], id_offset: int
) -> None:
    """Copy the logged rows of the groups in `new_codes`, which maps their codes to those of `store`."""
    for chunk in list(other.log.chunks):
        chunk_codes = np.array([new_codes.get(code, -1) for code in chunk.index.codes.tolist()])
        codes = np.repeat(chunk_codes, np.diff(chunk.index.offsets))
        is_copied = chunk.is_live & (codes >= 0)
        logged = chunk.rows[is_copied]
        rows = store.overall.sampler.convert_rows(logged.rows)
        rows = replace(rows, ids=shift_ids(rows.ids, id_offset)) if id_offset else rows
        store.log.append_rows(replace(logged, rows=rows), codes[is_copied])
    store.log.compact_chunks(store.chunk_capacity)
