"""The index of a log chunk, whose rows are sorted by group. Status queries use it without loading numba."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.integer[Any]]


class ChunkIndex(NamedTuple):
    """The group `codes[i]` has the rows from `offsets[i]` to `offsets[i + 1]`. `codes` is ascending."""

    codes: Integers
    offsets: Integers

    @classmethod
    def from_sorted_codes(cls, row_codes: Integers) -> "ChunkIndex":
        starts = np.flatnonzero(np.diff(row_codes, prepend=-1))
        return cls(row_codes[starts], np.append(starts, len(row_codes)))

    def find_rows(self, code: int) -> range:
        index = int(self.codes.searchsorted(code))
        if index == len(self.codes) or self.codes[index] != code:
            return range(0)
        return range(self.offsets[index], self.offsets[index + 1])

    def expand_codes(self) -> Integers:
        """Return the code of each row."""
        return np.repeat(self.codes, np.diff(self.offsets))

    def count_rows(self, is_counted: NDArray[np.bool_]) -> Integers:
        """Return, for each of `codes`, how many of its rows `is_counted` marks."""
        return np.add.reduceat(is_counted, self.offsets[:-1], dtype=np.int64)


def sum_counts_by_code(parts: Sequence[tuple[Integers, Integers]]) -> dict[int, int]:
    """Add up pairs of group codes and their row counts. Codes without rows are omitted."""
    if not parts:
        return {}
    codes, counts = map(np.concatenate, zip(*parts, strict=True))
    codes, inverse = np.unique(codes, return_inverse=True)
    totals = np.bincount(inverse, counts).astype(np.int64)
    return dict(zip(codes[totals > 0].tolist(), totals[totals > 0].tolist(), strict=True))


def narrow_codes(codes: Integers) -> Integers:
    """Return `codes` less their minimum, in the narrowest type: numpy uses radix sort up to 16 bits."""
    offsets = codes - codes.min()
    return np.asarray(offsets, np.min_scalar_type(offsets.max()))
