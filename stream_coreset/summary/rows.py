"""Weighted rows, each with an id and a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from stream_coreset.geometry.chunked_points import ChunkedPoints
from stream_coreset.geometry.copying import allocate_points
from stream_coreset.geometry.jit import Floats
from stream_coreset.geometry.space import Points
from stream_coreset.sampling.sample import Sample
from stream_coreset.summary.records import RawRecords, concatenate_records


@dataclass(frozen=True, eq=False)
class WeightedRows:
    """Parallel arrays with one entry per row.

    `ids` is int64, or object if any id is a string. `times` holds Unix seconds, NaN where none was given.
    In a stream with features, `points` has no columns and `records` holds the raw values, unless it is empty.
    """

    points: Points
    weights: Floats
    ids: NDArray[Any]
    times: Floats
    records: RawRecords | None = None

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: Any) -> "WeightedRows":
        records = None if self.records is None else self.records[rows]
        return WeightedRows(self.points[rows], self.weights[rows], self.ids[rows], self.times[rows], records)

    @property
    def arrays(self) -> tuple[Points, Floats, NDArray[Any], Floats]:
        return self.points, self.weights, self.ids, self.times


class RowChain:
    """A view of several `WeightedRows` as one sequence, which does not copy their points."""

    def __init__(self, parts: Sequence[WeightedRows], thread_count: int = 1) -> None:
        self._parts = parts
        self.points = ChunkedPoints([part.points for part in parts], thread_count)
        self.weights: Floats = np.concatenate([part.weights for part in parts])
        self.records = concatenate_records([part.records for part in parts])

    def take_sample(self, sample: Sample) -> WeightedRows:
        """Copy the rows that `sample` selects, with its weights."""
        ids = ChunkedPoints(part.ids for part in self._parts)[sample.rows]
        times = ChunkedPoints(part.times for part in self._parts)[sample.rows]
        records = None if self.records is None else self.records[sample.rows]
        return WeightedRows(self.points[sample.rows], sample.weights, ids, times, records)


def allocate_rows(capacity: int, template: Points, id_dtype: DTypeLike = np.int64) -> WeightedRows:
    """Allocate zeroed rows with the width and dtype of `template`. Memory is committed on first write."""
    points = allocate_points(capacity, [template])
    return WeightedRows(points, np.zeros(capacity), np.zeros(capacity, id_dtype), np.zeros(capacity))


def concatenate_rows(parts: Sequence[WeightedRows]) -> WeightedRows:
    """Copy `parts` into one set of rows."""
    points, weights, ids, times = map(np.concatenate, zip(*(part.arrays for part in parts), strict=True))
    return WeightedRows(points, weights, ids, times, concatenate_records([part.records for part in parts]))
