"""Conversion of a stream's groups to other settings or columns."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from stream_coreset.schema.row_errors import get_max_timestamp
from stream_coreset.summary.grouping.logged_rows import LoggedRows
from stream_coreset.summary.grouping.store import GroupStore
from stream_coreset.summary.stream_state import StreamState
from stream_coreset.summary.weighted_sample import SampleTransform, WeightedSample


def convert_groups(
    store: GroupStore,
    overall: StreamState,
    convert_state: Callable[[StreamState], StreamState],
    convert_sample: SampleTransform,
) -> GroupStore:
    """Return the converted groups of `store`, which does not change. `overall` is already converted."""
    promoted_codes = _find_untimed_groups(store) if overall.settings.uses_time else set()
    groups = []
    for group in store.groups.values():
        state = store.build_state(group) if group.code in promoted_codes else group.state
        groups.append(replace(group, state=state and convert_state(state)))
    target = GroupStore(overall, groups, (), store.overflow)
    for chunk in store.log.chunks:
        is_copied = chunk.is_live & ~np.isin(codes := chunk.index.expand_codes(), list(promoted_codes))
        if logged := chunk.rows[is_copied]:
            (rows,) = convert_sample(WeightedSample([logged.rows], len(logged), np.zeros(0))).parts
            watermarks = logged.watermarks if overall.settings.half_life else None
            if overall.settings.half_life and watermarks is None:
                watermarks = np.full(len(rows), overall.watermark.time)
            target.log.append_rows(LoggedRows(rows, watermarks), codes[is_copied])
    target.recount_rows()
    if target.expiry_tier and not overall.watermark.is_provisional:
        target.remove_expired_rows(overall.watermark.time)
    return target


def _find_untimed_groups(store: GroupStore) -> set[int]:
    """Return the codes of the groups with a logged row whose time is missing or in the future."""
    codes: set[int] = set()
    for chunk in store.log.chunks if not store.settings.uses_time else ():
        is_untimed = chunk.is_live & ~(chunk.rows.rows.times <= get_max_timestamp(True))
        codes.update(chunk.index.expand_codes()[is_untimed].tolist())
    return codes
