"""Conversion between Unix seconds and the local clock of a time zone.

A clock reading is given as seconds since 1970-01-01T00:00 on that clock.
"""

from bisect import bisect_left
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from stream_coreset.errors import InvalidInput

SECONDS_PER_DAY = 86_400
_NAIVE_EPOCH = datetime(1970, 1, 1)


def load_time_zone(name: object) -> ZoneInfo:
    try:
        return ZoneInfo(name)  # type: ignore[arg-type]
    except (KeyError, ValueError, TypeError, OSError):
        raise InvalidInput(
            f'time_zone must be an IANA name such as "Europe/Oslo", not {name!r:.60}'
        ) from None


def read_local_clock(zone: ZoneInfo, seconds: float) -> float:
    """Return the local clock's reading at the instant `seconds`."""
    offset = datetime.fromtimestamp(seconds // 1, zone).utcoffset()
    return seconds + (offset.total_seconds() if offset else 0)


def find_instants(zone: ZoneInfo, reading: float) -> tuple[float, ...]:
    """Return the ascending instants at which the local clock shows `reading`: two if it is set back.

    For a reading that the clock skips, return the instant at which it jumps.
    """
    local = (_NAIVE_EPOCH + timedelta(seconds=reading)).replace(tzinfo=zone)
    first, second = (local.replace(fold=fold).timestamp() for fold in (0, 1))
    if first <= second:
        return (first,) if first == second else (first, second)
    candidates = range(int(second), int(first) + 2)
    return (
        candidates[bisect_left(candidates, reading, key=lambda seconds: read_local_clock(zone, seconds))],
    )
