"""Chooses the windows that a live stream's alerts cover, and judges them."""

from stream_coreset.errors import InvalidInput
from stream_coreset.periods import format_duration, format_instant, parse_tiers
from stream_coreset.periods.history import MIN_HISTORY_WINDOWS, select_history_panes
from stream_coreset.periods.tiers import Tier
from stream_coreset.service.query.view import View
from stream_coreset.settings import Settings
from stream_coreset.storage.alerts import AlertRecord

# On a stream with no later row, a window that ended recently by the wall clock closes after this delay.
_IDLE_DELAY_SECONDS, _MAX_IDLE_DELAY_SECONDS = 60, 600


def select_alert_tier(settings: Settings, window_seconds: float | None = None) -> Tier | None:
    """Return the tier whose panes are the windows, or None without panes.

    By default it is the shortest that retains enough history. Raises `InvalidInput` if none has the length
    `window_seconds`.
    """
    tiers = parse_tiers(settings.panes, settings.time_zone)
    if window_seconds is None:
        usable = (tier for tier in tiers if tier.retention > MIN_HISTORY_WINDOWS * tier.length)
        return next(usable, tiers[0] if tiers else None)
    for tier in tiers:
        if tier.length == window_seconds:
            return tier
    lengths = ", ".join(format_duration(tier.length) for tier in tiers) or "it has none"
    raise InvalidInput(f"--alert-window must be the length of one of the stream's panes: {lengths}")


def find_closed_time(view: View, tier: Tier, now: float) -> float | None:
    """Return the end of the latest window that every partition has read past, or None without rows."""
    if (watermark := view.event_times.watermark) is None or view.oldest is None or view.missing:
        return None
    lagging = [manifest for manifest, lag in zip(view.manifests, view.lags, strict=True) if lag.messages != 0]
    open_end = tier.get_pane_end(watermark)
    if not lagging and _IDLE_DELAY_SECONDS <= now - open_end < _MAX_IDLE_DELAY_SECONDS:
        return open_end
    newest_times = (view.oldest if manifest.newest is None else manifest.newest for manifest in lagging)
    return tier.floor_to_pane(min([watermark, *newest_times]))


def find_next_window(
    view: View, tier: Tier, judged_until: float, closed_time: float
) -> tuple[float, float] | None:
    """Return the first closed and retained window that starts at `judged_until` or later."""
    assert view.oldest is not None and view.event_times.watermark is not None
    first_start = max(tier.floor_to_pane(view.oldest), tier.get_retention_start(view.event_times.watermark))
    since, until = tier.get_pane_bounds(tier.ceil_to_pane(max(judged_until, first_start)))
    return (since, until) if until <= closed_time else None


def describe_missing_history(view: View) -> str | None:
    """Return why the stream cannot have alerts yet, judging by its time range alone."""
    if (tier := select_alert_tier(view.require_definition().settings)) is None:
        return "alerts need a stream with panes, such as `ingest --panes 1h:30d`"
    oldest, watermark, window_count = view.oldest, view.event_times.watermark, 0
    if oldest is not None and watermark is not None:
        start = max(tier.floor_to_pane(oldest), tier.get_retention_start(watermark))
        window_count = round((tier.floor_to_pane(watermark) - start) / tier.length)
    if window_count > MIN_HISTORY_WINDOWS:
        return None
    return (
        f"not enough history: alerts need {MIN_HISTORY_WINDOWS + 1} complete windows of "
        f"{format_duration(tier.length)}, and the stream has {window_count}"
    )


def judge_window(view: View, since: float, until: float) -> tuple[list[AlertRecord], str | None]:
    """Return the window's alerts, and the reason if it could not be judged."""
    from stream_coreset.summary.detection.alerts import compute_alerts

    definition = view.require_definition()
    history, window = select_history_panes(definition.settings, view.event_times, since, until)
    *earlier, later = (view.select_range(cover, None).coreset() for cover in (*history, window))
    alerts = compute_alerts(earlier, later)
    start, end = format_instant(since), format_instant(until)
    records = [
        AlertRecord(
            id=f"{start}/{end}/{index}",
            since=start,
            until=end,
            message=str(alert),
            **alert.get_shared_fields(),
        )
        for index, alert in enumerate(alerts)
    ]
    return records, alerts.skip_reason
