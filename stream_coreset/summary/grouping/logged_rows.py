"""Rows as the log stores them: raw, with the weights that they arrived with, 0 included."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stream_coreset.geometry.column_statistics import ColumnStatistics
from stream_coreset.geometry.jit import Floats, Indices
from stream_coreset.summary.batch import PointBatch
from stream_coreset.summary.rows import WeightedRows, concatenate_rows
from stream_coreset.summary.weighted_sample import MIN_WEIGHT, WeightedSample
from stream_coreset.summary.windows.decay import compute_decay_factors


@dataclass(frozen=True, eq=False)
class LoggedRows:
    """With a half-life, `watermarks` has the watermark at which each of `rows` arrived."""

    rows: WeightedRows
    watermarks: Floats | None = None

    @classmethod
    def from_batch(cls, batch: PointBatch, indices: Indices, watermarks: Floats | None) -> "LoggedRows":
        """Copy the rows of `batch` at `indices`."""
        assert batch.ids is not None
        rows = WeightedRows(
            batch.points.take(indices, 0),
            np.ones(len(indices)) if batch.weights is None else batch.weights[indices],
            batch.ids.take(indices),
            np.full(len(indices), np.nan) if batch.times is None else batch.times[indices],
            None if batch.records is None else batch.records[indices],
        )
        return cls(rows, None if watermarks is None else watermarks[indices])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, indices: Any) -> "LoggedRows":
        return LoggedRows(self.rows[indices], None if self.watermarks is None else self.watermarks[indices])

    def to_batch(self) -> PointBatch:
        rows = self.rows
        return PointBatch(rows.points, rows.weights, rows.times, rows.ids, None, rows.records)

    def to_sample(self, half_life: float | None = None, as_of: float | None = None) -> WeightedSample:
        """Return the rows as an exact sample. With `as_of`, they must be all the logged rows of one group."""
        rows = self.rows
        if half_life and as_of is not None:
            assert self.watermarks is not None
            factors = compute_decay_factors(rows.times, self.watermarks, half_life, as_of)
            rows = replace(rows, weights=rows.weights * factors)
        sums = ColumnStatistics.from_points(rows.points).sums
        return WeightedSample([rows[rows.weights >= MIN_WEIGHT]], len(rows), sums)


def concatenate_logged_rows(parts: Sequence[LoggedRows]) -> LoggedRows:
    watermarks = [part.watermarks for part in parts if part.watermarks is not None]
    return LoggedRows(
        concatenate_rows([part.rows for part in parts]), np.concatenate(watermarks) if watermarks else None
    )
