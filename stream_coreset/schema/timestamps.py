"""Parsing of one timestamp, and the units of epoch numbers."""

import math
import re
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from stream_coreset.periods import MAX_TIMESTAMP, MIN_TIMESTAMP
from stream_coreset.periods.zones import find_instants, load_time_zone

TIME_UNITS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

_EPOCH = datetime.fromtimestamp(0, UTC)
_NAIVE_EPOCH = _EPOCH.replace(tzinfo=None)
# Units are 1,000 times apart, so at most one of them puts an epoch number in either range.
_YEARS_1980_TO_2286 = 315_532_800, 1e10
_YEARS_2000_TO_2100 = 946_684_800, 4_102_444_800
_ZONE_SUFFIX = re.compile(r"(.*?\d\d[Zz]?) ?(?:\[([\w/+-]{1,64})\]|(UTC|GMT))")
_COMPACT_DATE = re.compile(r"((?:19|20)\d{6})(\d{6})?")
# The text of a time that names no zone: an ISO date with any clock reading, or compact digits.
ZONELESS_PATTERN = r"^\s*(\d{4}-[\dW-]+([Tt ][\d:.,]+)?|(19|20)\d{6}(\d{6}|T[\d:.,]+)?)\s*$"
# Clocks change on a quarter of an hour.
_OFFSET_STEP_SECONDS = 900


def parse_timestamp_text(text: str) -> float:
    """Return the Unix seconds of ISO 8601 text, or NaN. A time without a zone is UTC.

    Also accepts Java's `[Europe/Oslo]` suffix, a `UTC` suffix, and digits such as 20240301.
    """
    try:
        # Without the check, `fromisoformat` would read some epoch numbers as dates.
        moment = datetime.fromisoformat(text if text[4:5] == "-" else "")
    except ValueError:
        return _parse_timestamp_variant(text.strip())
    return (moment - (_EPOCH if moment.tzinfo else _NAIVE_EPOCH)).total_seconds()


def _parse_timestamp_variant(text: str) -> float:
    zone_name = None
    if suffixed := _ZONE_SUFFIX.fullmatch(text):
        text, zone_name = suffixed[1], suffixed[2]
    elif compact := _COMPACT_DATE.fullmatch(text):
        text = "T".join(filter(None, compact.groups()))
    elif text[4:5] != "-" and "T" not in text:
        return math.nan
    try:
        moment = datetime.fromisoformat(text.upper())
        if moment.tzinfo is None:
            moment = moment.replace(tzinfo=ZoneInfo(zone_name) if zone_name else UTC)
        return (moment - _EPOCH).total_seconds()
    except (ValueError, OverflowError, KeyError, OSError):
        return math.nan


def convert_epoch_numbers(numbers: NDArray[Any], unit: str | None) -> NDArray[np.float64]:
    """Return Unix seconds, with NaN where a number's magnitude gives no unit or contradicts `unit`."""
    if unit is not None:
        seconds = np.asarray(numbers / TIME_UNITS[unit], np.float64)
        if not _is_within(seconds, _YEARS_2000_TO_2100).all():
            for other in TIME_UNITS.keys() - {unit}:
                seconds[_is_within(numbers / TIME_UNITS[other], _YEARS_2000_TO_2100)] = np.nan
        return seconds
    seconds = np.full(len(numbers), np.nan)
    for ticks in TIME_UNITS.values():
        np.copyto(seconds, scaled := numbers / ticks, where=_is_within(scaled, _YEARS_1980_TO_2286))
    if (is_compact := find_compact_dates(numbers)).any():
        distinct, inverse = np.unique(numbers[is_compact], return_inverse=True)
        seconds[is_compact] = np.array([parse_timestamp_text(f"{value:.0f}") for value in distinct])[inverse]
    return seconds


def find_compact_dates(numbers: NDArray[Any]) -> NDArray[np.bool_]:
    """Return which numbers are the digits of a date, such as 20240301, and not an epoch time."""
    is_compact = ((numbers >= 19e6) & (numbers < 21e6)) | ((numbers >= 19e12) & (numbers < 21e12))
    return np.asarray(is_compact & (numbers == np.floor(numbers)))


def has_time_zone(column: Any) -> bool:
    """Return whether the type of a pandas, Polars or Arrow column has a time zone, which numpy drops."""
    data_type = getattr(column, "dtype", getattr(column, "type", None))
    data_type = getattr(data_type, "pyarrow_dtype", data_type)
    return bool(getattr(data_type, "tz", None) or getattr(data_type, "time_zone", None))


def localize_times(seconds: NDArray[Any], is_zoneless: Any, time_zone: str) -> NDArray[np.float64]:
    """Read the times that `is_zoneless` marks, which were parsed as UTC, on the clock of `time_zone`.

    A reading that the clock shows twice is its first occurrence.
    """
    zone, localized = load_time_zone(time_zone), np.array(seconds, np.float64)
    rows = np.flatnonzero(is_zoneless & (localized > MIN_TIMESTAMP) & (localized < MAX_TIMESTAMP))
    steps, inverse = np.unique(localized[rows] // _OFFSET_STEP_SECONDS, return_inverse=True)
    readings = (steps * _OFFSET_STEP_SECONDS).tolist()
    localized[rows] += np.array([find_instants(zone, reading)[0] - reading for reading in readings])[inverse]
    return localized


def infer_time_unit(number: float) -> str | None:
    """Return the unit in which `number` is a time from 2000 to 2100, if there is one."""
    low, high = _YEARS_2000_TO_2100
    return next((unit for unit, ticks in TIME_UNITS.items() if low <= number / ticks < high), None)


def _is_within(seconds: NDArray[Any], bounds: tuple[float, float]) -> NDArray[np.bool_]:
    return (seconds >= bounds[0]) & (seconds < bounds[1])
