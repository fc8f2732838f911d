"""Distance kernels over tiles: blocks of rows stored by column, with one row in each SIMD lane.

Distances are computed from coordinate differences, so there is no cancellation. A row's result does
not depend on the other rows of its tile, and therefore not on batching. Distances are squared for
`SQUARED_L2`.
"""

import math
from typing import Any, Literal

import numpy as np

from stream_coreset.distance_metrics import Norm
from stream_coreset.geometry.column_statistics import accumulate_column_statistics
from stream_coreset.geometry.jit import (
    Floats,
    Indices,
    fastmath_kernel,
    inline_kernel,
    inner_kernel,
    kernel,
    nonallocating_kernel,
)
from stream_coreset.geometry.simd import (
    WIDTH,
    broadcast_scalar,
    cast_like,
    compute_abs,
    count_register_lanes,
    load_padded_vector,
    load_vector,
    prefetch_address,
    select_if_less,
    store_first_lanes,
    store_vector,
    to_float64,
    transpose_vectors,
)

SQUARED_L2, L1, L_INFINITY = int(Norm.SQUARED_L2), int(Norm.L1), int(Norm.L_INFINITY)
PADDING = _BLOCK = 8
_FLOAT32_MAX = float(np.finfo(np.float32).max)

# Whether to scale rows to unit length. With None, unlike False, numba does not compile that branch.
Normalize = Literal[True] | None


@fastmath_kernel
def compute_squared_norm(row: Floats) -> float:
    squared_norm = 0.0
    for column in range(len(row)):
        squared_norm += np.square(np.float64(row[column]))
    return squared_norm


@kernel
def compute_row_norms(points: Floats) -> Floats:
    norms = np.empty(len(points))
    for row in range(len(points)):
        norms[row] = math.sqrt(compute_squared_norm(points[row]))
    return norms


@inline_kernel
def _compute_row_scale(points: Floats, row: int, scale: float, normalize: Normalize) -> float:
    return scale if normalize is None else scale / math.sqrt(compute_squared_norm(points[row]))


@inline_kernel
def _transform_values(values: Any, row_scale: float, origin: Any, template: Floats) -> Any:
    """Scale and shift `values`. Rows and centres share this code, so equal coordinates round equally."""
    return cast_like(to_float64(values) * broadcast_scalar(row_scale, origin) - origin, template)


@nonallocating_kernel
def transform_centers(
    centers: Floats, origin: Floats, scale: float, normalize: Normalize, transformed: Floats
) -> None:
    """Apply to `centers` the transform that `fill_tiles` applies to rows."""
    row_count, dimensions = centers.shape
    for row in range(row_count):
        row_scale = _compute_row_scale(centers, row, scale, normalize)
        for column in range(dimensions):
            offset = row * dimensions + column
            store_vector(
                transformed,
                offset,
                _transform_values(
                    load_vector(centers, offset, 1), row_scale, load_vector(origin, column, 1), transformed
                ),
            )


@nonallocating_kernel
def fill_tiles(
    points: Floats, start: int, origin: Floats, scale: float, normalize: Normalize, tiles: Floats
) -> None:
    """Fill `tiles` with `row·scale − origin` from row `start` on, after unit scaling if `normalize`.

    `origin` must end in `PADDING` extra values. Lanes past the last row hold arbitrary values.
    """
    row_count, dimensions = points.shape
    # Tuples of constant length stay in registers. Each loop over `step` shifts in all eight items.
    row_scales = _repeat_for_block(scale)
    rows = _repeat_for_block(cast_like(load_vector(origin, 0, _BLOCK), tiles))
    for block in range(len(tiles) * WIDTH // _BLOCK):
        first = block * _BLOCK
        target = first // WIDTH * dimensions * WIDTH + first % WIDTH
        for step in range(_BLOCK):
            row_scale = _compute_row_scale(points, min(start + first + step, row_count - 1), scale, normalize)
            row_scales = row_scales[1:] + (row_scale,)  # noqa: RUF005 (numba cannot compile `*`)
        for next_column in range(0, dimensions, _BLOCK):
            column = max(0, min(next_column, dimensions - _BLOCK))
            origin_block = load_vector(origin, column, _BLOCK)
            for step in range(_BLOCK):
                values = load_padded_vector(points, (start + first + step) * dimensions + column, _BLOCK)
                transformed = _transform_values(values, row_scales[step], origin_block, tiles)
                rows = rows[1:] + (transformed,)  # noqa: RUF005
            columns = transpose_vectors(rows)
            for step in range(_BLOCK):
                if step < dimensions:
                    store_vector(tiles, target + (column + step) * WIDTH, columns[step])


@inline_kernel
def _repeat_for_block(value: Any) -> Any:
    return value, value, value, value, value, value, value, value


@inner_kernel
def _accumulate_distance(norm: int, distance: Any, values: Any, center: float) -> Any:
    difference = values - broadcast_scalar(center, values)
    if norm == SQUARED_L2:
        return distance + difference * difference
    magnitude = compute_abs(difference)
    if norm == L1:
        return distance + magnitude
    if norm == L_INFINITY:
        return select_if_less(distance, magnitude, magnitude, distance)
    return select_if_less(
        broadcast_scalar(0, distance), magnitude, distance + broadcast_scalar(1, distance), distance
    )


@inline_kernel
def _compute_four_distances(
    norm: int, tiles: Floats, row: int, centers: Floats, first: int, prefetch_start: int, prefetch_step: int
) -> Any:
    """Return the distances from one vector of rows to centres `first` to `first + 3`, clamped to the last.

    The vector starts at `row`. In float64 it is half a tile, so that the four sums stay in registers.
    Memory is prefetched from the address `prefetch_start`, `prefetch_step` bytes for each column.
    """
    dimensions, last = tiles.shape[1], len(centers) - 1
    second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
    lane_count, offset = count_register_lanes(tiles), row // WIDTH * dimensions * WIDTH + row % WIDTH
    sum0 = sum1 = sum2 = sum3 = broadcast_scalar(0, load_vector(tiles, 0, lane_count))
    for column in range(dimensions):
        values = load_vector(tiles, offset + column * WIDTH, lane_count)
        if prefetch_step:
            prefetch_address(prefetch_start + column * prefetch_step)
        sum0 = _accumulate_distance(norm, sum0, values, centers[first, column])
        sum1 = _accumulate_distance(norm, sum1, values, centers[second, column])
        sum2 = _accumulate_distance(norm, sum2, values, centers[third, column])
        sum3 = _accumulate_distance(norm, sum3, values, centers[fourth, column])
    return sum0, sum1, sum2, sum3


@nonallocating_kernel
def compute_all_distances(norm: int, tiles: Floats, centers: Floats, distances: Floats) -> None:
    """Fill `distances`, of shape (centres, rows)."""
    row_count, lane_count = distances.shape[1], count_register_lanes(tiles)
    for row in range(0, row_count, lane_count):
        for first in range(0, len(centers), 4):
            block = _compute_four_distances(norm, tiles, row, centers, first, 0, 0)
            for step in range(min(4, len(centers) - first)):
                target, distance = (first + step) * row_count + row, block[step]
                if row + lane_count <= row_count:
                    store_vector(distances, target, distance)
                else:
                    store_first_lanes(distances, target, distance, row_count - row)


@nonallocating_kernel
def find_two_nearest(
    norm: int,
    tiles: Floats,
    centers: Floats,
    offset: int,
    labels: Indices,
    distances: Floats,
    prefetch_start: int,
    prefetch_step: int,
) -> None:
    """Write each row's nearest centre to `labels` and its two least distances to `distances`, from
    `offset`.
    """
    lane_count = count_register_lanes(tiles)
    for row in range(0, len(tiles) * WIDTH, lane_count):
        best = second_best = broadcast_scalar(np.inf, load_vector(tiles, 0, lane_count))
        label = broadcast_scalar(0, best)
        for first in range(0, len(centers), 4):
            block = _compute_four_distances(norm, tiles, row, centers, first, prefetch_start, prefetch_step)
            prefetch_start += prefetch_step * tiles.shape[1]
            for step in range(4):
                if first + step < len(centers):
                    distance = block[step]
                    larger = select_if_less(distance, best, best, distance)
                    second_best = select_if_less(larger, second_best, larger, second_best)
                    label = select_if_less(distance, best, broadcast_scalar(first + step, best), label)
                    best = select_if_less(distance, best, distance, best)
        store_vector(labels, offset + row, label)
        store_vector(distances, offset + row, best)
        store_vector(distances, distances.shape[1] + offset + row, second_best)


@nonallocating_kernel
def find_two_nearest_streaming(
    norm: int,
    points: Floats,
    origin: Floats,
    scale: float,
    normalize: Normalize,
    centers: Floats,
    scratch: Floats,
    offset: int,
    labels: Indices,
    distances: Floats,
    statistics: Floats,
) -> None:
    """Run `find_two_nearest` on rows that are read once, through `scratch` tiles that stay in the cache.

    The rows are also added to `statistics`, unless that is empty.
    """
    row_bytes = points.shape[1] * points.itemsize
    prefetch_start = np.int64(points.ctypes.data) + len(scratch) * WIDTH * row_bytes
    prefetch_step = count_register_lanes(scratch) * points.itemsize // ((len(centers) + 3) // 4) + 1
    for start in range(0, len(points), len(scratch) * WIDTH):
        tiles = scratch[: (len(points) - start + WIDTH - 1) // WIDTH]
        fill_tiles(points, start, origin, scale, normalize, tiles)
        if statistics.size:
            accumulate_column_statistics(
                points, start, min(start + len(tiles) * WIDTH, len(points)), statistics
            )
        find_two_nearest(
            norm,
            tiles,
            centers,
            offset + start,
            labels,
            distances,
            prefetch_start + start * row_bytes,
            prefetch_step,
        )


@nonallocating_kernel
def unscale_distances(distances: Floats, factor: float) -> None:
    """Undo the float32 scaling. A distance that overflowed, even to NaN, becomes the largest float32."""
    for offset in range(distances.size):
        distance = distances.flat[offset]
        distances.flat[offset] = (distance if distance < _FLOAT32_MAX else _FLOAT32_MAX) * factor
