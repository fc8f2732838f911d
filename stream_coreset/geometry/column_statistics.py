"""Each column's sum and largest magnitude, which give the exact totals and reveal invalid values."""

import numpy as np

from stream_coreset.geometry.jit import Floats, as_readonly, nonallocating_kernel
from stream_coreset.geometry.simd import (
    compute_abs,
    load_vector,
    prefetch_address,
    select_if_less,
    store_vector,
    to_float64,
)
from stream_coreset.geometry.sparse_rows import is_sparse, to_csr

_LANES = 8
# Blocks of wide rows are read column by column, which hardware prefetching does not follow.
_ROW_BLOCK_SIZE, _WIDE_ROW_BLOCK_SIZE, _MIN_WIDE_DIMENSIONS = 32, 8, 256


class ColumnStatistics:
    """Running statistics. Rows are added in order, so rounding does not depend on batching."""

    def __init__(self, sums: Floats) -> None:
        self.table = np.zeros((2, len(sums) + _LANES))
        self.sums, self.max_magnitudes = self.table[0, :-_LANES], self.table[1, :-_LANES]
        self.sums[:] = sums

    @classmethod
    def from_points(cls, points: Floats) -> "ColumnStatistics":
        statistics = cls(np.zeros(points.shape[1] if points.ndim == 2 else 0))
        statistics.add_points(points)
        return statistics

    def add_points(self, points: Floats) -> None:
        if is_sparse(points):
            csr = to_csr(points)
            with np.errstate(all="ignore"):  # the caller rejects invalid values
                np.add.at(self.sums, csr.indices, csr.data)
                np.maximum.at(self.max_magnitudes, csr.indices, np.abs(csr.data))
        elif points.ndim == 2 and points.size:
            accumulate_column_statistics(as_readonly(points), 0, len(points), self.table)


@nonallocating_kernel
def accumulate_column_statistics(points: Floats, start: int, stop: int, table: Floats) -> None:
    """Add rows `start` to `stop` to the sums in `table[0]` and the maxima in `table[1]`."""
    row_count, dimensions = points.shape
    # A row's last load overlaps the next rows; the extra lanes are stored in the table's padding.
    vectorized_stop = max(start, min(stop, row_count - (_LANES + dimensions - 1) // dimensions))
    is_wide = dimensions >= _MIN_WIDE_DIMENSIONS
    block_size = _WIDE_ROW_BLOCK_SIZE if is_wide else _ROW_BLOCK_SIZE
    for first in range(start, vectorized_stop, block_size):
        next_address = np.int64(points.ctypes.data) + (first + block_size) * points.strides[0]
        for column in range(0, dimensions, _LANES):
            total, max_magnitude = (
                load_vector(table, column, _LANES),
                load_vector(table, table.shape[1] + column, _LANES),
            )
            for row in range(first, min(first + block_size, vectorized_stop)):
                if is_wide:
                    prefetch_address(next_address)
                    next_address += _LANES * points.itemsize
                values = to_float64(load_vector(points, row * dimensions + column, _LANES))
                total, magnitude = total + values, compute_abs(values)
                max_magnitude = select_if_less(max_magnitude, magnitude, magnitude, max_magnitude)
            store_vector(table, column, total)
            store_vector(table, table.shape[1] + column, max_magnitude)
    for row in range(vectorized_stop, stop):
        for column in range(dimensions):
            table[0, column] += points[row, column]
            table[1, column] = max(table[1, column], abs(points[row, column]))
