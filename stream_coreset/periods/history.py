"""Selection of a window's panes, and of those of the earlier windows that alerts judge it against."""

import time

from stream_coreset.errors import InvalidInput
from stream_coreset.periods.instants import Instant
from stream_coreset.periods.ranges import (
    EventTimes,
    PaneCover,
    PaneSettings,
    select_panes,
    select_window_panes,
)
from stream_coreset.periods.tiers import parse_tiers

MIN_HISTORY_WINDOWS, DEFAULT_HISTORY_WINDOWS, MAX_HISTORY_WINDOWS = 7, 28, 400


def select_history_panes(
    settings: PaneSettings,
    event_times: EventTimes,
    since: Instant | None,
    until: Instant | None = None,
    history: int = DEFAULT_HISTORY_WINDOWS,
) -> tuple[list[PaneCover], PaneCover]:
    """Return up to `history` consecutive earlier windows, oldest first, and the window that they precede.

    All have the same length. They stop at the first row, or where panes have expired or become too long.
    """
    if since is None:
        raise InvalidInput("alerts need since, the start of the window")
    now = time.time()
    window = select_window_panes(settings, event_times, since, until, now)
    finest = parse_tiers(settings.panes, settings.time_zone)[0]
    covers, end = list[PaneCover](), window.since
    while len(covers) < history and event_times.oldest is not None and end > event_times.oldest:
        # Rounded to the nearest boundary, since a change of clocks makes a day's pane longer or shorter.
        start = finest.floor_to_pane(end - (window.until - window.since) + finest.length / 2)
        try:
            cover = select_panes(settings, event_times, start, end, now)
        except InvalidInput:  # expired
            break
        if cover is None or (cover.since, cover.until) != (start, end):
            break
        covers.append(cover)
        end = start
    return covers[::-1], window
