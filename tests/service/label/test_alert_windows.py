"""Which windows of a live stream are closed, and so get judged."""

from types import SimpleNamespace

import pytest

from stream_coreset.errors import InvalidInput
from stream_coreset.periods.ranges import EventTimes
from stream_coreset.periods.tiers import Tier
from stream_coreset.service.label.alert_windows import find_closed_time, find_next_window, select_alert_tier
from stream_coreset.settings import Settings

TIER = Tier(100, 1000)


def create_view(newest_times, lags):
    return SimpleNamespace(
        oldest=0,
        missing=[],
        event_times=EventTimes(0, max(newest_times)),
        manifests=[SimpleNamespace(newest=newest) for newest in newest_times],
        lags=[SimpleNamespace(messages=lag) for lag in lags],
    )


@pytest.mark.parametrize(
    ("lags", "now", "expected"),
    [
        ((0, 0), 960, 900),  # an idle partition holds nothing back
        ((0, 5), 960, 300),  # a lagging one does
        ((0, None), 960, 300),
        ((0, 0), 1070, 1000),  # a live stream that fell silent
        ((0, 0), 10**6, 900),  # a paused replay of old rows
    ],
)
def test_a_window_closes_when_every_partition_has_read_past_it(lags, now, expected):
    assert find_closed_time(create_view((950, 320), lags), TIER, now) == expected


def test_windows_are_judged_in_order_from_the_oldest_retained():
    view = create_view((1550,), (0,))
    windows = [find_next_window(view, TIER, judged_until, 1500) for judged_until in (0, 1400, 1500)]
    assert windows == [(500, 600), (1400, 1500), None]


def test_the_window_is_the_shortest_pane_with_enough_history_unless_given():
    settings = Settings.from_arguments(3, panes="1m:5m,1h:30d,1d:90d")
    assert [select_alert_tier(settings, seconds).length for seconds in (None, 86_400)] == [3600, 86_400]
    assert select_alert_tier(Settings.from_arguments(3)) is None
    with pytest.raises(InvalidInput, match="1m, 1h, 1d"):
        select_alert_tier(settings, 120)
