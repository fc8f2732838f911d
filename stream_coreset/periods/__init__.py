"""Durations, instants, pane tiers, and the panes that cover a time range. Times are Unix seconds."""

from stream_coreset.periods.instants import (
    MAX_SECONDS_AHEAD,
    MAX_TIMESTAMP,
    MIN_TIMESTAMP,
    Duration,
    Instant,
    format_duration,
    format_instant,
    parse_duration,
    parse_instant,
)
from stream_coreset.periods.ranges import EventTimes, PaneCover, select_comparison_panes, select_panes
from stream_coreset.periods.tiers import Tier, normalize_panes, parse_pane_bounds, parse_tiers

__all__ = [
    "MAX_SECONDS_AHEAD",
    "MAX_TIMESTAMP",
    "MIN_TIMESTAMP",
    "Duration",
    "EventTimes",
    "Instant",
    "PaneCover",
    "Tier",
    "format_duration",
    "format_instant",
    "normalize_panes",
    "parse_duration",
    "parse_instant",
    "parse_pane_bounds",
    "parse_tiers",
    "select_comparison_panes",
    "select_panes",
]
