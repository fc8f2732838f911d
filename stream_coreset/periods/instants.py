"""Parsing and formatting of durations and instants."""

import re
import time
from datetime import UTC, date, datetime, timedelta
from numbers import Real
from zoneinfo import ZoneInfo

import numpy as np

from stream_coreset.errors import InvalidInput
from stream_coreset.periods.zones import SECONDS_PER_DAY, find_instants, read_local_clock

Duration = str | float | timedelta | np.timedelta64
Instant = str | float | date | np.datetime64

MAX_SECONDS_AHEAD = 300
_EPOCH = datetime.fromtimestamp(0, UTC)
# The years 100 to 9000, so that every time and pane boundary can be formatted as a date.
MIN_TIMESTAMP, MAX_TIMESTAMP = -59_011_459_200, 221_845_392_000
_SECONDS_PER_UNIT = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_MAX_DURATION_SECONDS = 36_500 * _SECONDS_PER_UNIT["d"]
_DURATION_TERM = re.compile(r"(\d{1,15}(?:\.\d{1,9})?)(ms|[wdhms])")
_DAYS_AGO = {"today": 0, "yesterday": 1}
_NUMBER = re.compile(r"-?\d{1,15}(\.\d{1,9})?")


def parse_duration(name: str, duration: Duration) -> float:
    seconds = _try_parse_duration(duration)
    if seconds is None or not _SECONDS_PER_UNIT["ms"] <= seconds <= _MAX_DURATION_SECONDS:
        raise InvalidInput(
            f'{name} must be a duration from 1ms to 100 years, as seconds or like "90s", "15m", "1h30m" or '
            f'"7d", not {duration!r:.60}'
        )
    return seconds


def format_duration(seconds: float) -> str:
    unit = next((unit for unit in "dhm" if seconds % _SECONDS_PER_UNIT[unit] == 0), "s")
    return f"{seconds / _SECONDS_PER_UNIT[unit]:.15g}{unit}"


def parse_instant(name: str, value: Instant, now: float | None = None, zone: ZoneInfo | None = None) -> float:
    """Convert `value` to Unix seconds. `name` is the parameter to cite in an error.

    A duration means that long before `now`, by default the wall clock. "today" and "yesterday" mean
    the start of that day. They, and a time with no zone, are read in `zone`, by default UTC.
    """
    seconds = _try_parse_instant(value, time.time() if now is None else now, zone)
    if seconds is None or not MIN_TIMESTAMP <= seconds <= MAX_TIMESTAMP:
        raise InvalidInput(
            f'{name} must be an ISO time such as "2026-03-01T12:00Z", Unix seconds, "today", '
            f'"yesterday", or a time ago such as "15m", not {value!r:.60}'
        )
    return seconds


def format_instant(seconds: float) -> str:
    return (_EPOCH + timedelta(seconds=seconds)).isoformat(timespec="seconds").replace("+00:00", "Z")


def _localize_reading(reading: float, zone: ZoneInfo | None) -> float:
    """Return the first instant at which the clock of `zone` shows `reading`."""
    return find_instants(zone, reading)[0] if zone and MIN_TIMESTAMP <= reading <= MAX_TIMESTAMP else reading


def _try_parse_duration(value: object) -> float | None:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, np.timedelta64):
        return float(value.astype("timedelta64[us]") / np.timedelta64(1, "s"))
    if isinstance(value, str):
        text = value.replace(" ", "")
        if text and not _DURATION_TERM.sub("", text):
            return sum(
                float(number) * _SECONDS_PER_UNIT[unit] for number, unit in _DURATION_TERM.findall(text)
            )
        return float(text) if _NUMBER.fullmatch(text) else None
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else None


def _try_parse_instant(value: object, now: float, zone: ZoneInfo | None) -> float | None:
    if isinstance(value, np.datetime64):
        return _localize_reading(float((value - np.datetime64(0, "s")) / np.timedelta64(1, "s")), zone)
    if isinstance(value, date):
        value = value.isoformat()
    if isinstance(value, str):
        value = value.strip().removesuffix("ago").strip()
        if value == "now":
            return now
        if value in _DAYS_AGO:
            day = (read_local_clock(zone, now) if zone else now) // SECONDS_PER_DAY - _DAYS_AGO[value]
            return _localize_reading(day * SECONDS_PER_DAY, zone)
        # Eight digits are a date such as 20260301; other plain numbers are seconds.
        if _NUMBER.fullmatch(value) and not (len(value) == 8 and value.isdigit()):
            return float(value)
        try:
            parsed = datetime.fromisoformat(value)
            elapsed = (parsed.replace(tzinfo=parsed.tzinfo or UTC) - _EPOCH).total_seconds()
            return _localize_reading(elapsed, None if parsed.tzinfo else zone)
        except ValueError:
            if _NUMBER.fullmatch(value):
                return float(value)
    seconds = _try_parse_duration(value)
    return (
        now - seconds
        if seconds is not None and isinstance(value, str | timedelta | np.timedelta64)
        else seconds
    )
