"""Convert a picture's marks, such as the centres of alerts, to a solution's coordinates."""

import math
from typing import Any

import numpy as np

from stream_coreset.geometry.jit import Floats
from stream_coreset.periods import format_instant
from stream_coreset.queries.picture import Mark
from stream_coreset.schema.column_types import parse_cyclic_name
from stream_coreset.summary.solution import Solution
from stream_coreset.summary.tables import name_coordinates

_SECONDS_PER_DAY, _DAYS_PER_MONTH = 86_400, 365 / 12
_FIRST_MONDAY = 4  # in days from 1 January 1970


def encode_mark(solution: Solution, mark: Mark) -> Floats | None:
    """Return `mark` as one row in the coordinates of `solution`, or None if it has other features."""
    try:
        if isinstance(mark, list):
            point = np.array([mark], np.float64)
        elif solution.encoding:
            point = solution._parse_points([mark | _convert_phases_to_times(mark)])
        else:
            names = name_coordinates(solution.centers, solution.columns)
            point = np.array([[mark.get(name) for name in names]], np.float64)
    except (TypeError, ValueError):  # `InvalidInput` is a `ValueError`
        return None
    return point if point.shape[1:] == solution.centers.shape[1:] and np.isfinite(point).all() else None


def _convert_phases_to_times(record: dict[str, Any]) -> dict[str, str]:
    """Return, for each column with cyclic features such as hour(at), an ISO time that has their values."""
    phases_by_column: dict[str, dict[str, float]] = {}
    for name, value in record.items():
        if (parsed := parse_cyclic_name(name)) and isinstance(value, int | float) and abs(value) <= 24:
            phases_by_column.setdefault(parsed[1], {})[parsed[0]] = value
    times = {}
    for column, phases in phases_by_column.items():
        week = math.ceil((round(phases.get("month", 1)) - 1) % 12 * _DAYS_PER_MONTH / 7)
        day = _FIRST_MONDAY + 7 * week + round(phases.get("weekday", 0)) % 7
        times[column] = format_instant(round((day + phases.get("hour", 12) / 24) * _SECONDS_PER_DAY))
    return times
