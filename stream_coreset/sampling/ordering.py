"""Order a cluster's rows so that adjacent rows are close in space.

This builds a k-d tree: a cell is split at the mean of its column of largest variance, until it expects
about two samples. A split reads one value of each row, so its time does not grow with the width.
"""

import numpy as np

from stream_coreset.geometry.jit import Floats, Indices, inner_kernel, kernel
from stream_coreset.geometry.simd import broadcast_scalar, load_vector, store_vector
from stream_coreset.sampling.local_coordinates import LANES

_CELL_SAMPLES = 2.0
# Blocks, the cells that are calibrated as one, hold about this many samples.
_MIN_BLOCK_SAMPLES, _MAX_BLOCK_SAMPLES = 24.0, 128.0
# A split is chosen from about this many rows, or from one row in this many if the cell is large.
_PROBE_ROW_COUNT = 16
# On skewed data a mean split can remove a single row, so cells are halved once the stack is this deep.
_MAX_MEAN_SPLIT_DEPTH = 64
_STACK_SIZE = _MAX_MEAN_SPLIT_DEPTH + 34


@kernel
def sort_rows_spatially(coordinates: Floats, probabilities: Floats, rows: Indices) -> Indices:
    """Reorder `rows` in place, and return the end offset of each block."""
    moments, overflow = np.empty((2, coordinates.shape[1]), np.float32), np.empty(len(rows), np.uint32)
    remaining_mass = _sum_probabilities(probabilities, rows)
    ends, block_count, block_mass = np.empty(int(remaining_mass / _MIN_BLOCK_SAMPLES) + 2, np.int64), 0, 0.0
    # The stack holds the end offset and mass of each pending cell. The top one begins at `start`.
    stops, masses = np.empty(_STACK_SIZE, np.int64), np.empty(_STACK_SIZE)
    stops[0], masses[0] = len(rows), remaining_mass
    top = start = block_stop = 0
    while top >= 0:
        stop, mass = stops[top], masses[top]
        if start >= block_stop and mass <= _MAX_BLOCK_SAMPLES:
            block_stop, block_mass, remaining_mass = stop, block_mass + mass, remaining_mass - mass
            if block_mass >= _MIN_BLOCK_SAMPLES and remaining_mass >= _MIN_BLOCK_SAMPLES:
                ends[block_count], block_mass = stop, 0.0
                block_count += 1
        if mass <= _CELL_SAMPLES or stop - start <= 2:
            start, top = stop, top - 1
            continue
        cell = rows[start:stop]
        count = _split_cell(coordinates, probabilities, cell, moments, overflow)
        if count == 0 or count == len(cell) or top > _MAX_MEAN_SPLIT_DEPTH:
            count = len(cell) // 2
        low_mass = _sum_probabilities(probabilities, cell[:count])
        masses[top] = mass - low_mass
        top += 1
        stops[top], masses[top] = start + count, low_mass
    ends[block_count] = len(rows)
    return ends[: block_count + 1]


@inner_kernel
def _sum_probabilities(probabilities: Floats, rows: Indices) -> float:
    total = 0.0
    for row in rows:
        total += probabilities[row]
    return total


@inner_kernel
def _split_cell(
    coordinates: Floats, probabilities: Floats, cell: Indices, moments: Floats, overflow: Indices
) -> int:
    """Move the rows below the split to the front of `cell`, and return their count."""
    width, anchor = coordinates.shape[1], cell[0]
    stride = min(1 + (len(cell) - 1) // _PROBE_ROW_COUNT, _PROBE_ROW_COUNT)
    for column in range(0, width, LANES):
        origin = load_vector(coordinates, anchor * width + column, LANES)
        sums = squares = broadcast_scalar(0, origin)
        probe_mass, position = probabilities[anchor] + 1e-30, stride
        while position < len(cell):
            row = cell[np.uint64(position)]
            offset = load_vector(coordinates, row * width + column, LANES) - origin
            weighted_offset = offset * broadcast_scalar(probabilities[row], origin)
            sums, squares = sums + weighted_offset, squares + weighted_offset * offset
            probe_mass, position = probe_mass + probabilities[row], position + stride
        means = sums * broadcast_scalar(1 / probe_mass, origin)
        store_vector(moments, column, origin + means)
        store_vector(moments, width + column, squares - sums * means)
    axis, max_variance = 0, np.float32(0)
    for column in range(width):
        axis = column if moments[1, column] > max_variance else axis
        max_variance = max(max_variance, moments[1, column])

    # A branch would be mispredicted for half of the rows, so each row is written to both sides.
    values, threshold = coordinates[:, axis], moments[0, axis]
    row_count, low_count = np.uint64(len(cell)), np.uint64(0)
    for index in range(row_count):
        row = cell[index]
        cell[low_count], overflow[index - low_count] = row, row
        low_count += np.uint64(values[row] < threshold)
    for index in range(row_count - low_count):
        cell[low_count + index] = overflow[index]
    return np.int64(low_count)  # type: ignore[return-value]
