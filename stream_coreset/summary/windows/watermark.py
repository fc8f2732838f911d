"""The watermark: the latest event time that the surrounding rows confirm. Expiry and decay run on it.

A row at most `tolerance` seconds past the last confirmed time is confirmed at once, so the watermark of an
ordinary stream is its newest time. A row further ahead starts a check of the last 256 rows:

1. Sort their times, and start at the median.
2. Step to the next time while the gap is at most `tolerance`, plus 4 typical gaps for each row beyond it.
3. The time reached is confirmed.

So one row cannot make a jump, a minority with a wrong clock is outvoted, and a real jump is confirmed within
128 rows. The watermark depends only on the order of the rows, except that it stops at the wall clock.
"""

import math
import time
from typing import NamedTuple, Self

import numpy as np

from stream_coreset.geometry.jit import Floats, as_readonly, kernel
from stream_coreset.periods import parse_tiers
from stream_coreset.settings import Settings

WINDOW_ROWS = 256
_MIN_ROWS = 8
_GAPS_PER_ROW = 4
_MAX_CLOCK_SKEW_SECONDS = 2
_TOLERANCES_PER_PERIOD = 8


class Watermark(NamedTuple):
    """An immutable watermark. `time` never decreases, and is -inf until 8 rows have arrived."""

    time: float = -math.inf
    confirmed_time: float = -math.inf  # the result of the last check, which may be below `time`
    recent_times: Floats = np.empty(0)

    @property
    def is_provisional(self) -> bool:
        return self.time == -math.inf

    def estimate_time(self, tolerance: float) -> float | None:
        """Return `time`, or while provisional the result of a check of the rows so far, if there are any."""
        if not self.is_provisional:
            return self.time
        if not len(self.recent_times):
            return None
        return min(_find_confirmed_time(self.recent_times.copy(), tolerance), _get_ceiling())

    def observe_times(self, times: Floats, tolerance: float) -> tuple[Self, Floats]:
        """Return the watermark after rows with these `times`, and its time after each of the rows."""
        times, watermarks = as_readonly(np.ascontiguousarray(times, float)), np.empty(len(times))
        recent_times = as_readonly(self.recent_times)
        confirmed_time = _compute_watermarks(
            recent_times, times, self.time, self.confirmed_time, tolerance, _get_ceiling(), watermarks
        )
        recent_times = np.concatenate([recent_times, times[-WINDOW_ROWS:]])[-WINDOW_ROWS:]
        return type(self)(float(watermarks[-1]), confirmed_time, recent_times), watermarks

    def advance_to(self, seconds: float) -> Self:
        """Return the watermark raised to `seconds`. Earlier rows then take no part in checks."""
        return self if seconds <= self.time else type(self)(seconds, seconds)

    def merge(self, other: Self) -> Self:
        earlier, later = (other, self) if other.time < self.time else (self, other)
        recent_times = np.concatenate([earlier.recent_times, later.recent_times])[-WINDOW_ROWS:]
        return later._replace(recent_times=recent_times)


def compute_tolerance(settings: Settings) -> float:
    """Return the seconds that a row may advance the watermark unchecked: 1/8 of a pane or a half-life."""
    pane_length = parse_tiers(settings.panes)[0].length if settings.panes else math.inf
    return min(pane_length, settings.half_life or math.inf) / _TOLERANCES_PER_PERIOD


def _get_ceiling() -> float:
    return time.time() + _MAX_CLOCK_SKEW_SECONDS


@kernel
def _compute_watermarks(
    recent_times: Floats,
    times: Floats,
    watermark: float,
    confirmed_time: float,
    tolerance: float,
    ceiling: float,
    watermarks: Floats,
) -> float:
    """Fill `watermarks`, and return the last confirmed time."""
    window = np.empty(WINDOW_ROWS)
    for row in range(len(times)):
        candidate = times[row]
        if candidate > confirmed_time + tolerance:
            row_count = min(len(recent_times) + row + 1, WINDOW_ROWS)
            if row_count < _MIN_ROWS:
                watermarks[row] = watermark
                continue
            for index in range(row_count):
                source = row + 1 - row_count + index  # a negative index counts from the end of recent_times
                window[index] = times[source] if source >= 0 else recent_times[source]
            candidate = confirmed_time = _find_confirmed_time(window[:row_count], tolerance)
        if candidate > watermark and ceiling > watermark:
            watermark = min(candidate, ceiling)
        watermarks[row] = watermark
    return confirmed_time


@kernel
def _find_confirmed_time(window: Floats, tolerance: float) -> float:
    """Run the check of the module's docstring. Sorts `window` in place."""
    row_count = len(window)
    # Insertion sort takes linear time on times that are nearly in order.
    for index in range(1, row_count):
        value, position = window[index], index
        while position and window[position - 1] > value:
            window[position] = window[position - 1]
            position -= 1
        window[position] = value
    # The oldest eighth is left out of the typical gap, which very late rows would inflate.
    first, last = (row_count + 4) // 8, row_count // 2
    while last + 1 < row_count:
        typical_gap = (window[last] - window[first]) / max(last - first, 1)
        if window[last + 1] - window[last] > tolerance + _GAPS_PER_ROW * typical_gap * (row_count - last - 1):
            break
        last += 1
    return float(window[last])
