"""A read-only view of several point arrays as one, without concatenating them."""

from collections.abc import Iterable, Iterator

import numpy as np

from stream_coreset.geometry.copying import allocate_points, copy_rows
from stream_coreset.geometry.jit import Indices
from stream_coreset.geometry.space import NearestCenters, NearestFinder, Points

# Slices are small enough for a temporary copy to stay in the CPU cache.
_SLICE_ROWS, _SLICE_VALUES = 32_768, 2**20
# A finder divides its input further, among threads.
_FINDER_SLICE_VALUES = 2**24


class ChunkedPoints:
    """The rows of `parts`, numbered consecutively."""

    def __init__(self, parts: Iterable[Points], thread_count: int = 1) -> None:
        self.parts, self._thread_count = list(parts), thread_count
        self._part_offsets = np.cumsum([0, *map(len, self.parts)])

    def __len__(self) -> int:
        return int(self._part_offsets[-1])

    def __getitem__(self, rows: Indices) -> Points:
        if len(self.parts) == 1:
            return self.parts[0].take(rows, axis=0)
        selected = allocate_points(len(rows), self.parts)
        for part_index, part in enumerate(self.parts):
            positions = np.flatnonzero(
                (rows >= self._part_offsets[part_index]) & (rows < self._part_offsets[part_index + 1])
            )
            if len(positions):
                copy_rows(
                    part,
                    rows[positions] - self._part_offsets[part_index],
                    selected,
                    positions,
                    self._thread_count,
                )
        return selected

    def iterate_slices(self, max_values: int = _SLICE_VALUES) -> Iterator[tuple[slice, Points]]:
        """Yield all points in slices of bounded size, each with its range of row numbers."""
        for part, offset in zip(self.parts, self._part_offsets.tolist(), strict=False):
            step = min(_SLICE_ROWS, 64 * (1 + max_values // 64 // max(part[:1].size, 1)))
            for start in range(0, len(part), step):
                points = part[start : start + step]
                yield slice(offset + start, offset + start + len(points)), points

    def find_nearest(self, finder: NearestFinder) -> NearestCenters:
        results = [finder(points, None) for _, points in self.iterate_slices(_FINDER_SLICE_VALUES)]
        return NearestCenters(*map(np.concatenate, zip(*results, strict=True)))
