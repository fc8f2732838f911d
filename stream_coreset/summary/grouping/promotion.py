"""Promotion: moving a group's rows from the log into its own trees, where that saves memory.

A group is checked after every `CHECK_INTERVAL_ROWS` of its rows. The rows of each pane that has at least
`MIN_PANE_ROWS` logged rows are promoted; without panes, all rows are. So a group never has many tiny panes,
and its trees are rewritten only once in thousands of its rows. The checks follow the group's row count and
not the batches, so the result does not depend on batching.
"""

import math

import numpy as np

from stream_coreset.geometry.jit import Floats, Indices, Mask
from stream_coreset.periods import Tier
from stream_coreset.summary.batch import PointBatch
from stream_coreset.summary.stream_state import StreamState
from stream_coreset.summary.windows.panes import group_rows_by_pane

CHECK_INTERVAL_ROWS = 8192
MIN_PANE_ROWS = 256
_GOLDEN_RATIO_HASH = 2_654_435_761


def list_check_counts(code: int, previous_count: int, added_count: int) -> range:
    """Return after how many of `added_count` further rows the group `code` is checked.

    Each group has its own phase, so that equally fast groups are not all promoted in one checkpoint.
    """
    first = CHECK_INTERVAL_ROWS + code * _GOLDEN_RATIO_HASH % CHECK_INTERVAL_ROWS - previous_count
    return range(
        first if first > 0 else (first - 1) % CHECK_INTERVAL_ROWS + 1, added_count + 1, CHECK_INTERVAL_ROWS
    )


def select_promoted_rows(tiers: tuple[Tier, ...], times: Floats, watermark: float, size: int) -> Mask:
    """Mark the rows whose shortest retained pane has enough rows, for a stream whose coresets have `size`.

    The rows ahead of the watermark's pane count as one pane, and so do those older than every pane.
    """
    min_rows, (start, end) = min(MIN_PANE_ROWS, size), tiers[0].get_pane_bounds(watermark)
    if start <= times.min() and times.max() < end:
        return np.full(len(times), len(times) >= min_rows)
    panes: list[Indices] = [np.flatnonzero(times >= end)]
    remaining = np.flatnonzero(times < end)
    for tier in tiers:
        is_retained = times[remaining] >= tier.get_retention_start(watermark)
        panes += [rows for _, rows in group_rows_by_pane(tier, times, remaining[is_retained])]
        remaining = remaining[~is_retained]
    is_promoted = np.zeros(len(times), np.bool_)
    for rows in (*panes, remaining):
        is_promoted[rows] = len(rows) >= min_rows
    return is_promoted


def add_logged_batch(
    state: StreamState, batch: PointBatch, arrival_watermarks: Floats | None, watermark: float = -math.inf
) -> None:
    """Add rows to the panes that are retained at `watermark`. Decay runs on `arrival_watermarks`."""
    state.advance_watermark(watermark)
    if not len(batch.points):
        return
    watermarks = None
    if arrival_watermarks is not None:
        watermarks = np.maximum.accumulate(arrival_watermarks)  # a merge appends rows that arrived earlier
    elif state.settings.uses_time:
        watermarks = np.full(len(batch.points), watermark)
    state.add_batch(batch, True, watermarks)
