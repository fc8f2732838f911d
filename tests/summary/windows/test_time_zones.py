from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest

import stream_coreset as sc
from stream_coreset.client.arguments import build_request
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.periods import EventTimes, parse_pane_bounds, parse_tiers, select_panes
from stream_coreset.queries.types.status import StatusRequest
from stream_coreset.schema.pipeline import prepare_rows
from stream_coreset.service.query.view_builder import ViewBuilder
from stream_coreset.settings import Settings
from tests.support.query import SnapshotPublisher

# Clocks set back and forward, at midnight, by half an hour, with odd offsets, and by a whole day.
CLOCK_CHANGES = [
    ("Europe/Oslo", "2024-10-27", 25),
    ("America/New_York", "2024-03-10", 23),
    ("America/Havana", "2024-11-03", 25),
    ("America/Santiago", "2024-04-06", 25),
    ("America/Santiago", "2024-09-08", 23),
    ("Australia/Lord_Howe", "2024-04-07", 24.5),
    ("Pacific/Chatham", "2024-04-07", 25),
    ("Asia/Kathmandu", "2024-06-01", 24),
    ("Pacific/Apia", "2011-12-31", 24),
]


def generate_times(day):
    """Return a time every 5 minutes, from 3 days before `day` to 3 days after its start."""
    return datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp() + np.arange(-864, 864) * 300


@pytest.mark.parametrize(("zone", "day", "hours"), CLOCK_CHANGES)
def test_a_daily_pane_holds_exactly_the_rows_of_the_local_day(zone, day, hours):
    times = generate_times(day)
    times[::7] -= 20_000
    stream = sc.CoresetStream(1, panes="1h:4h,1d:30d", time_zone=zone, seed=0)
    for part in np.array_split(times, 3):
        stream = sc.loads(sc.dumps(stream.update(part[:, None], times=part)))
    local_days = pd.to_datetime(times, unit="s", utc=True).tz_convert(zone).strftime("%Y-%m-%d")
    coreset = stream.coreset(since=day, until=str(np.datetime64(day) + 1))
    assert coreset.until - coreset.since == hours * 3600
    assert sorted(coreset.times) == sorted(times[local_days == day])


@pytest.mark.parametrize(("zone", "day", "_"), CLOCK_CHANGES)
def test_local_panes_tile_time_and_nest(zone, day, _):
    tiers = parse_tiers(("10m:1d", "1h:1d", "2h:1d", "6h:1d", "1d:1d"), zone)
    for seconds in generate_times(day)[400:1300:3]:
        bounds = [tier.get_pane_bounds(seconds) for tier in tiers]
        starts, ends = (list(side) for side in zip(*bounds, strict=True))
        assert sorted(starts, reverse=True) == starts and sorted(ends) == ends
        for tier, (start, end) in zip(tiers, bounds, strict=True):
            assert start <= seconds < end
            assert tier.get_pane_bounds(start) == tier.get_pane_bounds(end - 1) == (start, end)
            expiry = tier.get_expiry_time(start)
            assert tier.get_retention_start(expiry - 1) <= start < tier.get_retention_start(expiry)


def test_the_service_reads_a_clients_dates_in_the_streams_zone():
    times = generate_times("2024-10-27")
    publisher = SnapshotPublisher(ViewBuilder("t"), panes="1h:4h,1d:30d", time_zone="Europe/Oslo")
    view = publisher.publish_snapshot(np.ones((len(times), 2)), times)
    request = build_request(StatusRequest, since=date(2024, 10, 27), until=np.datetime64("2024-10-28"))
    assert view.select(request.since, request.until).coreset().count == 12 * 25


def test_yesterday_is_the_local_day_before():
    settings = Settings.from_arguments(1, panes="1h:2d,1d:30d", time_zone=ZoneInfo("Europe/Oslo"))
    now = datetime.fromisoformat("2024-10-28T00:30+01:00").timestamp()
    (pane,) = select_panes(settings, EventTimes(0, now), "yesterday", "today", now).panes
    assert parse_pane_bounds(pane) == (now - 1800 - 25 * 3600, now - 1800)


@pytest.mark.parametrize("options", [{}, {"offset": "2d"}])
def test_compare_moves_back_by_calendar_days(options):
    times = generate_times("2024-10-27")
    stream = sc.CoresetStream(1, panes="1d:30d", time_zone="Europe/Oslo")
    stream.update(np.random.default_rng(0).normal(size=(len(times), 2)), times=times)
    comparison = stream.compare("2024-10-27", "2024-10-28", seed=0, **options)
    assert (comparison.earlier.weights.sum(), comparison.later.weights.sum()) == (12 * 24, 12 * 25)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"panes": "1d:7d", "time_zone": "Oslo"}, "IANA name"),
        ({"panes": "1d:7d", "time_zone": "../zone"}, "IANA name"),
        ({"time_zone": "Europe/Oslo"}, "needs panes"),
        ({"panes": "40m:2h", "time_zone": "Europe/Oslo"}, "whole hours or divide 30m"),
    ],
)
def test_invalid_time_zone_settings_are_rejected(options, message):
    with pytest.raises(sc.InvalidInput, match=message):
        sc.CoresetStream(1, **options)


LOCAL_READINGS = [
    datetime(2024, 10, 26, 23, 30),
    datetime(2024, 10, 27, 2, 30),
    datetime(2024, 10, 27, 23, 30),
]
OSLO_TIMES = [reading.replace(tzinfo=ZoneInfo("Europe/Oslo")) for reading in LOCAL_READINGS]
TIME_COLUMNS = [
    LOCAL_READINGS,
    OSLO_TIMES,
    [reading.isoformat(" ") for reading in LOCAL_READINGS],
    [moment.isoformat() for moment in OSLO_TIMES],
    ["2024-10-26T21:30Z", "2024-10-27T02:30", "2024-10-27T22:30 UTC"],
    [moment.timestamp() for moment in OSLO_TIMES],
]


@pytest.mark.parametrize("times", TIME_COLUMNS)
def test_a_time_with_no_zone_is_local_in_a_row_as_in_a_query(times):
    expected = [moment.timestamp() for moment in OSLO_TIMES]
    for convert_times in (list, pd.Series, pl.Series):
        stream = sc.CoresetStream(1, panes="1d:7d", time_zone="Europe/Oslo")
        stream.update([[0], [1], [2]], times=convert_times(times))
        assert stream.coreset().times.tolist() == expected
        assert stream.coreset("2024-10-27", "2024-10-28").count == 2
    rules = Layout(dimensions=1, fields=("x",), time_field="at").build_row_schema(stream.settings)
    assert prepare_rows(rules, pl.DataFrame({"x": [0, 1, 2], "at": times})).batch.times.tolist() == expected
