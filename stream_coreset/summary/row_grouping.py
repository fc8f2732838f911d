"""Grouping of rows by an integer value, such as a pane's start or a group's index."""

from collections.abc import Iterator

import numpy as np

from stream_coreset.geometry.jit import Indices


def find_equal_runs(values: Indices) -> Iterator[range]:
    """Yield the index range of each run of equal consecutive values."""
    boundaries = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
    return map(range, boundaries, boundaries[1:])


def group_rows_by_value(values: Indices) -> Iterator[tuple[int, Indices]]:
    """Yield each distinct value with the indices of its rows, both in ascending order."""
    order = np.argsort(values, kind="stable")
    for run in find_equal_runs(values[order]) if len(values) else ():
        yield int(values[order[run.start]]), order[run.start : run.stop]
