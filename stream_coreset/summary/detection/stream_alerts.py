"""Alerts for a window of a stream that has panes."""

import logging
from collections.abc import Callable

from stream_coreset.periods import Instant, PaneCover
from stream_coreset.periods.history import MAX_HISTORY_WINDOWS, MIN_HISTORY_WINDOWS, select_history_panes
from stream_coreset.settings import validate_integer
from stream_coreset.summary.coreset import Coreset
from stream_coreset.summary.detection.alert_types import Alerts
from stream_coreset.summary.detection.alerts import compute_alerts
from stream_coreset.summary.stream_state import StreamState
from stream_coreset.summary.view_selector import Names

log = logging.getLogger("stream_coreset")


def detect_state_alerts(
    state: StreamState,
    build_coreset: Callable[[PaneCover], Coreset],
    since: Instant,
    until: Instant | None,
    history: int,
    features: Names,
) -> Alerts:
    """Implement `detect_alerts`. `build_coreset` reads `state`, or one of its groups."""
    history = validate_integer("history", history, MIN_HISTORY_WINDOWS, MAX_HISTORY_WINDOWS)
    earlier, window = select_history_panes(state.settings, state.event_times, since, until, history)
    alerts = compute_alerts(map(build_coreset, earlier), build_coreset(window), features=features)
    if not alerts.has_enough_history:
        log.warning("detect_alerts: %s", alerts.skip_reason)
    return alerts
