"""Weighted rows, with the exact count and coordinate sums of the points that they represent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_coreset.geometry.jit import Floats, Indices
from stream_coreset.summary.rows import WeightedRows, concatenate_rows

# A row whose decayed weight is below this is dropped, so that no product of weights underflows.
MIN_WEIGHT = 1e-80


@dataclass(frozen=True, eq=False)
class WeightedSample:
    """A sample of `count` points, stored in one or more `parts`.

    `noise` is the relative variance that reservoir sampling adds to a cost. `strata` (see `Sample`) is
    set for the result of a reduction, and None for a view of a tree's buckets and leaf.
    """

    parts: Sequence[WeightedRows]
    count: int
    sums: Floats
    noise: float = 0.0
    strata: Indices | None = None

    @classmethod
    def create_empty(cls, dimensions: int) -> "WeightedSample":
        rows = WeightedRows(np.empty((0, dimensions)), np.empty(0), np.empty(0, np.int64), np.empty(0))
        return cls([rows], 0, np.zeros(dimensions))

    @classmethod
    def from_samples(cls, samples: Sequence["WeightedSample"]) -> "WeightedSample":
        """Combine samples of disjoint points, renumbering their strata so that they stay distinct."""
        all_strata, stratum_offset = [], 0
        for sample in samples:
            strata = np.zeros(sample.size, np.int32) if sample.strata is None else sample.strata
            all_strata.append(strata + np.sign(strata) * stratum_offset)
            stratum_offset += int(np.abs(strata).max(initial=0))
        return cls(
            [rows for sample in samples for rows in sample.parts],
            sum(sample.count for sample in samples),
            np.sum([sample.sums for sample in samples], axis=0),
            max(sample.noise for sample in samples),
            np.concatenate(all_strata),
        )

    @property
    def size(self) -> int:
        """The number of stored rows."""
        return sum(map(len, self.parts))

    def copy(self) -> "WeightedSample":
        """Copy the rows into a single part that shares no memory with a tree."""
        return replace(self, parts=[concatenate_rows(self.parts)])

    def decay_weights(self, half_lives: float) -> "WeightedSample":
        """Divide the weights by 2^`half_lives`, and drop the rows that fall below `MIN_WEIGHT`."""
        if not half_lives:
            return self
        rows = concatenate_rows(self.parts)
        rows = replace(rows, weights=rows.weights * 2.0**-half_lives)
        is_kept = rows.weights >= MIN_WEIGHT
        strata = None if self.strata is None else self.strata[is_kept]
        return replace(self, parts=[rows[is_kept]], strata=strata)

    def shift_ids(self, offset: int) -> "WeightedSample":
        """Add `offset` to every integer id."""
        if not offset:
            return self
        return replace(self, parts=[replace(rows, ids=shift_ids(rows.ids, offset)) for rows in self.parts])


SampleTransform = Callable[[WeightedSample], WeightedSample]


def shift_ids(ids: NDArray[Any], offset: int) -> NDArray[Any]:
    if ids.dtype != object:
        return np.asarray(ids + offset)
    return np.array([value if isinstance(value, str) else value + offset for value in ids], object)
