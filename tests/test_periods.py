from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_coreset.errors import InvalidInput
from stream_coreset.periods import (
    EventTimes,
    format_instant,
    parse_duration,
    parse_instant,
    parse_pane_bounds,
    parse_tiers,
    select_comparison_panes,
    select_panes,
)
from stream_coreset.settings import Settings

SETTINGS = Settings.from_arguments(3, panes=["1m:2h", "1h:30d"])
NOON = datetime(2026, 3, 1, 12, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "value",
    [
        *("2026-03-01T12:00Z", "2026-03-01 13:00:00+01:00", "2026-03-01T12:00", "15m", "15m ago", str(NOON)),
        *(NOON, np.datetime64("2026-03-01T12"), datetime(2026, 3, 1, 12), timedelta(minutes=15)),
    ],
)
def test_every_instant_format_parses_to_the_same_time(value):
    assert format_instant(parse_instant("since", value, now=NOON + 900)) == "2026-03-01T12:00:00Z"


@pytest.mark.parametrize("value", ["", "soon", "15 min", "1e9", NOON * 1000, np.nan, True, None, [1]])
def test_an_invalid_instant_raises_an_error_that_names_the_parameter(value):
    with pytest.raises(InvalidInput, match="since must be an ISO time"):
        parse_instant("since", value)


def test_durations_add_their_terms():
    assert [parse_duration("d", text) for text in ("1h30m", "2 w", "250ms", "1.5d", 7)] == [
        5400,
        1209600,
        0.25,
        129600,
        7,
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"panes": ["7m:70m", "1h:1d"]}, "do not nest"),
        ({"panes": ["1m:2d", "1h:1d"]}, "do not nest"),
        ({"panes": ["1w:30d"]}, "whole number of panes"),
        ({"panes": ["1s:30d"]}, "past the limit"),
        ({"panes": ["1m"]}, "LENGTH:RETENTION"),
        ({"panes": 60}, "must be a list"),
        ({"half_life": 0}, "half_life must be a duration"),
        ({"all_time": False}, "there must be panes"),
        ({"scale": [1, 0]}, "each column's scale"),
        ({"scale": [1, 2], "metric": "haversine"}, "with a scale"),
    ],
)
def test_invalid_time_settings_are_rejected(options, message):
    with pytest.raises(InvalidInput, match=message):
        Settings.from_arguments(3, **options)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.floats(0, 7200), st.floats(1, 30 * 86400) | st.floats(1, 12000), st.floats(0.01, 1))
def test_a_cover_is_consecutive_retained_panes_that_contain_the_range(past_noon, age, share):
    newest = NOON + past_noon
    since, until = newest - age, newest - age * (1 - share)
    cover = select_panes(SETTINGS, EventTimes(0, newest), since, until)
    bounds = [parse_pane_bounds(name) for name in cover.panes]
    assert [start for start, _ in bounds] == [cover.since, *(end for _, end in bounds[:-1])]
    assert (cover.since <= since < cover.since + 3600) and (cover.until - 3601 < until < cover.until + 1e-3)
    assert bounds[-1][1] == cover.until
    retention = {tier.length: tier.retention for tier in parse_tiers(SETTINGS.panes)}
    assert all(end > newest - retention[end - start] for start, end in bounds)
    assert len(bounds) <= 120 + age // 3600


def test_an_expired_range_raises_an_error_with_the_retention_unless_no_row_expired():
    with pytest.raises(
        InvalidInput, match=r"expired.* 1m panes from 2026-03-01T10:00:00Z and 1h panes from 2026-01-30"
    ):
        select_panes(SETTINGS, EventTimes(0, NOON), "31d", now=NOON)
    assert select_panes(SETTINGS, EventTimes(NOON - 100, NOON), "31d", now=NOON).since == NOON - 120


def test_compared_ranges_share_no_pane():
    for options in ({}, {"offset": "15m"}, {"earlier_since": "30m", "earlier_until": "15m"}):
        earlier, later = select_comparison_panes(
            SETTINGS, EventTimes(0, NOON + 30), "15m", now=NOON + 30, **options
        )
        assert (earlier.until, later.since, later.until) == (NOON - 900, NOON - 900, NOON + 60)
    earlier, later = select_comparison_panes(SETTINGS, EventTimes(0, NOON), NOON - 3600, NOON, offset="7d")
    assert (earlier.since, earlier.until) == (later.since - 7 * 86400, later.until - 7 * 86400)
    with pytest.raises(InvalidInput, match="whole pane before"):
        select_comparison_panes(
            SETTINGS, EventTimes(0, NOON), NOON - 3600, earlier_since=NOON - 60, earlier_until=NOON
        )
