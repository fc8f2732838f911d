"""The values that no row may have, with the reason code of each."""

import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_coreset.distance_metrics import Domain
from stream_coreset.periods import MAX_SECONDS_AHEAD, MIN_TIMESTAMP
from stream_coreset.settings import MAX_MAGNITUDE, MAX_WEIGHT

Mask = NDArray[np.bool_]

ROW_ERRORS = {
    "nan": "has a value that is NaN",
    "infinite": "has an infinite value",
    "too_large": f"has a value beyond ±{MAX_MAGNITUDE:g}, whose square could overflow a cost",
    "zero_vector": "is a zero vector, which has no direction for the cosine metric",
    "off_the_globe": "is not a latitude within ±90 and a longitude within ±360 degrees",
    "negative_weight": "has a negative weight",
    "bad_weight": f"has a weight that is neither 0 nor from {1 / MAX_WEIGHT:g} to {MAX_WEIGHT:g}",
    "bad_time": "has an infinite time",
    "future_time": "has a time over five minutes ahead of the clock (are its units seconds?)",
    "no_time": "has no time, which panes and decay need, or one before the year 100",
}


class RowError(NamedTuple):
    """The rows that break one rule, which is a key of `ROW_ERRORS`."""

    reason: str
    mask: Mask


def get_max_timestamp(uses_time: bool) -> float:
    """Return the latest valid timestamp, which is infinite if times are only stored."""
    return time.time() + MAX_SECONDS_AHEAD if uses_time else math.inf


def find_point_errors(points: NDArray[Any], domain: Domain = Domain.ANY) -> Iterator[RowError]:
    """Yield the rules that rows of `points` may break, in order of precedence. None for valid input."""
    if not points.size:
        return
    with np.errstate(all="ignore"):
        if domain == Domain.LATITUDE_LONGITUDE:
            is_valid = (np.abs(points) <= (90, 360)).all()
        elif domain == Domain.NONZERO:
            squares = np.einsum("ij,ij->i", points, points)
            is_valid = float(squares.min()) > 1e-30 and float(squares.max()) < MAX_MAGNITUDE**2
        else:
            is_valid = -MAX_MAGNITUDE <= float(points.min()) <= float(points.max()) <= MAX_MAGNITUDE
    if is_valid:
        return
    peaks = np.abs(points).max(axis=1).astype(np.float64)
    yield RowError("nan", np.isnan(peaks))
    yield RowError("infinite", np.isinf(peaks))
    yield RowError("too_large", peaks > MAX_MAGNITUDE)
    if domain == Domain.NONZERO:
        yield RowError("zero_vector", peaks < 1 / MAX_MAGNITUDE)
    if domain == Domain.LATITUDE_LONGITUDE:
        yield RowError("off_the_globe", (np.abs(points[:, 0]) > 90) | (peaks > 360))


def find_weight_errors(weights: NDArray[Any]) -> Iterator[RowError]:
    """Yield the rules that `weights` may break, in order of precedence."""
    if weights.size and not 1 / MAX_WEIGHT <= weights.min() <= weights.max() <= MAX_WEIGHT:
        yield RowError("negative_weight", weights < 0)
        is_in_range = (weights >= 1 / MAX_WEIGHT) & (weights <= MAX_WEIGHT)
        yield RowError("bad_weight", ~is_in_range & (weights != 0))


def find_time_errors(times: NDArray[Any], uses_time: bool) -> Iterator[RowError]:
    """Yield the rules that `times` may break, in order of precedence."""
    max_timestamp = get_max_timestamp(uses_time)
    if times.size and not MIN_TIMESTAMP <= times.min() <= times.max() < max_timestamp:
        yield RowError("bad_time", np.isinf(times))
        if uses_time:
            yield RowError("future_time", times > max_timestamp)
            yield RowError("no_time", ~(times >= MIN_TIMESTAMP))
