"""Selection of the panes that cover a time range."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple, Protocol
from zoneinfo import ZoneInfo

from stream_coreset.errors import InvalidInput
from stream_coreset.periods.instants import (
    MIN_TIMESTAMP,
    Duration,
    Instant,
    format_duration,
    format_instant,
    parse_duration,
    parse_instant,
)
from stream_coreset.periods.tiers import Tier, parse_pane_bounds, parse_tiers
from stream_coreset.periods.zones import SECONDS_PER_DAY, find_instants, load_time_zone, read_local_clock


class EventTimes(NamedTuple):
    """The event times of a stream that decide which panes exist. The times are None while it is empty."""

    oldest: float | None
    watermark: float | None
    early_panes: Sequence[int] = ()  # ascending starts of the shortest panes that may follow the watermark's


class PaneCover(NamedTuple):
    """The names of the panes selected for a range, and the range that they cover."""

    since: float
    until: float
    panes: tuple[str, ...]


class PaneSettings(Protocol):
    @property
    def panes(self) -> tuple[str, ...]: ...

    @property
    def all_time(self) -> bool: ...

    @property
    def time_zone(self) -> str | None: ...


def select_panes(
    settings: PaneSettings,
    event_times: EventTimes,
    since: Instant | None = None,
    until: Instant | None = None,
    now: float | None = None,
) -> PaneCover | None:
    """Return the fewest panes that cover the range, or None for the all-time summary.

    Raises `InvalidInput` if the stream has no panes, or if part of the range has expired.
    """
    if since is None and until is None and settings.all_time:
        return None
    if not settings.panes:
        raise InvalidInput(
            'since and until need panes, and this summary keeps none: build it with, for example, panes=["1m:'
            '2h", "1h:30d"] (--panes 1m:2h,1h:30d)'
        )
    tiers, now = parse_tiers(settings.panes, settings.time_zone), time.time() if now is None else now
    zone = _get_zone(settings)
    start = -math.inf if since is None else parse_instant("since", since, now, zone)
    end = math.inf if until is None else parse_instant("until", until, now, zone)
    if start >= end:
        raise InvalidInput(f"since, {format_instant(start)}, must be before until, {format_instant(end)}")
    oldest, watermark, early_panes = event_times
    if oldest is None or watermark is None:
        oldest = watermark = min(now, end - 1)
    finest, retention_start = tiers[0], tiers[-1].get_retention_start(watermark)
    needs_expired_rows = max(start, oldest) < retention_start and (since is not None or settings.all_time)
    if end <= retention_start or needs_expired_rows:
        raise InvalidInput(
            f"that range has expired, wholly or in part. {_format_retention(tiers, watermark)}"
        )
    if start < retention_start:
        start = max(retention_start, min(oldest, end - 1))
    first_tier = next(tier for tier in tiers if start >= tier.get_retention_start(watermark))
    start, end = first_tier.floor_to_pane(start), end if until is None else finest.ceil_to_pane(end)
    panes, position = _list_covering_panes(tiers, watermark, start, end)
    panes += [finest.format_pane_name(early) for early in early_panes if position <= early < end]
    last_time = max(watermark, start, *early_panes)
    end = finest.get_pane_end(last_time) if until is None else max(position, end)
    return PaneCover(float(start), float(end), tuple(panes))


def select_window_panes(
    settings: PaneSettings, event_times: EventTimes, since: Instant, until: Instant | None, now: float
) -> PaneCover:
    """Like `select_panes`, but end at the watermark by default, so a wrong timestamp cannot stretch it."""
    cover, watermark = select_panes(settings, event_times, since, until, now), event_times.watermark
    assert cover
    if until is None and event_times.early_panes and watermark is not None and cover.since <= watermark:
        end = parse_tiers(settings.panes, settings.time_zone)[0].get_pane_end(watermark)
        return select_window_panes(settings, event_times, since, end, now)
    return cover


def select_comparison_panes(
    settings: PaneSettings,
    event_times: EventTimes,
    since: Instant | None,
    until: Instant | None = None,
    earlier_since: Instant | None = None,
    earlier_until: Instant | None = None,
    offset: Duration | None = None,
    now: float | None = None,
) -> tuple[PaneCover, PaneCover]:
    """Return the earlier and the later range of a comparison, which share no pane.

    By default the earlier range has the length of the later one, and ends where that starts.
    """
    now = time.time() if now is None else now
    if since is None:
        raise InvalidInput("compare needs since, the start of the later range")
    if offset is not None and (earlier_since is not None or earlier_until is not None):
        raise InvalidInput("give offset or the earlier range, not both")
    later = select_window_panes(settings, event_times, since, until, now)
    zone, duration = _get_zone(settings), later.until - later.since
    if (
        zone
        and (days := read_local_clock(zone, later.until) - read_local_clock(zone, later.since))
        % SECONDS_PER_DAY
        == 0
    ):
        duration = days or duration
    if earlier_until is not None:
        end = parse_instant("earlier_until", earlier_until, now, zone)
    else:
        end = (
            later.since if offset is None else _move_back(later.until, parse_duration("offset", offset), zone)
        )
    if earlier_since is not None:
        start = parse_instant("earlier_since", earlier_since, now, zone)
    else:
        start = _move_back(end, duration, zone)
    earlier = None
    if start < later.since:
        earlier = select_panes(settings, event_times, start, min(end, later.since), now)
    if earlier and earlier.until > later.since and earlier.panes:
        # Its last pane is a long one that overlaps the later range.
        earlier = PaneCover(earlier.since, parse_pane_bounds(earlier.panes[-1])[0], earlier.panes[:-1])
    if not earlier or earlier.since == earlier.until:
        raise InvalidInput(
            f"the earlier range must contain a whole pane before the later starts, at "
            f"{format_instant(later.since)}"
        )
    return earlier, later


def _get_zone(settings: PaneSettings) -> ZoneInfo | None:
    return None if settings.time_zone is None else load_time_zone(settings.time_zone)


def _move_back(seconds: float, duration: float, zone: ZoneInfo | None) -> float:
    """Subtract `duration`. In a time zone, whole days are calendar days."""
    if zone is None or duration % SECONDS_PER_DAY or seconds - duration < MIN_TIMESTAMP:
        return seconds - duration
    return find_instants(zone, read_local_clock(zone, seconds) - duration)[0]


def _list_covering_panes(
    tiers: Sequence[Tier], watermark: float, start: float, end: float
) -> tuple[list[str], float]:
    """Return consecutive retained panes from `start` to `end` or `watermark`, and the end of the last."""
    retention_starts = {tier: tier.get_retention_start(watermark) for tier in tiers}
    panes, position = [], start
    while position < end and position <= watermark:
        retained = [tier for tier in tiers if position >= retention_starts[tier]]
        fitting = (
            tier
            for tier in reversed(retained)
            if tier.floor_to_pane(position) == position and tier.get_pane_end(position) <= end
        )
        tier = next(fitting, retained[0])
        panes.append(tier.format_pane_name(position))
        position = tier.get_pane_end(position)
    return panes, position


def _format_retention(tiers: Sequence[Tier], watermark: float) -> str:
    retained = " and ".join(
        f"{format_duration(tier.length)} panes from {format_instant(tier.get_retention_start(watermark))}"
        for tier in tiers
    )
    return f"The stream retains {retained}, up to {format_instant(tiers[0].get_pane_end(watermark))}"
