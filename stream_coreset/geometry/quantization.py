"""Rows and centres rounded to int16, and their dot products.

Each offset from a shared origin is scaled to norm `QUANTIZED_NORM` and rounded to int16. Dot products of
those run twice as fast as in float32, and are exact integers, so they do not depend on batching or threads.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from stream_coreset.geometry.column_statistics import accumulate_column_statistics
from stream_coreset.geometry.jit import (
    Floats,
    Indices,
    allocate_aligned,
    inline_kernel,
    inner_kernel,
    nonallocating_kernel,
    to_runtime_int,
)
from stream_coreset.geometry.simd import (
    WIDTH,
    add_pair_products,
    broadcast_scalar,
    cast_like,
    load_vector,
    multiply_unfused,
    prefetch_address,
    round_to_nearest,
    store_vector,
    sum_lanes,
    to_float32,
)

# Small enough that no dot product overflows int32.
QUANTIZED_NORM = 32_000.0
# Bounds the relative error of a squared norm in `QuantizedRows`.
NORM_ERROR = 5e-5
# Float32 offsets are precise enough if their norm is in this range, and not tiny beside the origin's.
_MIN_FLOAT32_NORM, _MAX_FLOAT32_NORM, _MIN_FLOAT32_RELATIVE_NORM = 1e-15, 1e15, 0.03
_LANES, _ROUNDING_LANES = 8, 16
_STATISTICS_BLOCK_ROWS = 8
_ORIGIN_ROW, _ZERO_ROW = to_runtime_int(0), to_runtime_int(1)


class Quantizer(NamedTuple):
    """What offsets are measured from. With `normalize`, rows are first scaled to unit length.

    `origins` holds the origin and a zero row, and `float32_origins` the same values rounded.
    """

    origins: Floats
    float32_origins: Floats
    min_float32_norm: float
    normalize: bool


def create_quantizer(origin: Floats, normalize: bool) -> Quantizer:
    origins = np.stack([origin, np.zeros(len(origin))])
    with np.errstate(over="ignore"):  # an infinite origin sends every row to float64
        min_norm = max(_MIN_FLOAT32_NORM, _MIN_FLOAT32_RELATIVE_NORM * math.sqrt(np.square(origin).sum()))
        return Quantizer(origins, origins.astype(np.float32), min_norm, normalize)


class QuantizedRows(NamedTuple):
    """`values` is int16, zero-padded to an even width. `norms` are those of the offsets before rounding.

    `scales` holds the factor that was applied to each row first: 1, or the inverse of its norm.
    """

    values: Indices
    norms: Floats
    scales: Floats


class CenterPanels(NamedTuple):
    """Centres laid out for `compute_dot_products`, padded to a multiple of `WIDTH`.

    `pairs[p, j, i]` packs columns 2j and 2j + 1 of centre p·WIDTH + i. `unit` is the largest offset norm, and
    with n = norm / `unit`, `factors` holds 2n and n². Padding has n² = inf, so it is never nearest.
    """

    coordinates: Floats
    pairs: Indices
    factors: Floats
    unit: float


@inline_kernel
def get_row_address(points: Floats, row: int) -> int:
    address: int = points.ctypes.data
    return int(np.int64(address) + row * points.strides[0])


@inline_kernel
def _subtract_targets(values: Any, scale: float, targets: Floats, target_values: Any) -> Any:
    converted = cast_like(values, targets)
    return multiply_unfused(converted, broadcast_scalar(scale, converted)) - target_values


@inline_kernel
def _load_offsets(points: Floats, index: int, scale: float, targets: Floats, target_index: int) -> Any:
    values, target_values = load_vector(points, index, _LANES), load_vector(targets, target_index, _LANES)
    return _subtract_targets(values, scale, targets, target_values)


@inner_kernel
def compute_squared_distance(points: Floats, row: int, scale: float, targets: Floats, target: int) -> float:
    """Return the squared distance from `points[row]·scale` to `targets[target]`, in the type of `targets`."""
    dimensions, column = points.shape[1], 0
    start, target_start = row * dimensions, target * dimensions
    even = odd = broadcast_scalar(0.0, load_vector(targets, 0, _LANES))
    while column + 2 * _LANES <= dimensions:
        first = _load_offsets(points, start + column, scale, targets, target_start + column)
        second = _load_offsets(
            points, start + column + _LANES, scale, targets, target_start + column + _LANES
        )
        even, odd, column = even + first * first, odd + second * second, column + 2 * _LANES
    if column + _LANES <= dimensions:
        first = _load_offsets(points, start + column, scale, targets, target_start + column)
        even, column = even + first * first, column + _LANES
    total: float = sum_lanes(even + odd)
    for tail in range(np.uint64(column), np.uint64(dimensions)):
        total += np.square(points[np.uint64(row), tail] * scale - targets[np.uint64(target), tail])
    return total


@inline_kernel
def _compute_row_scale(points: Floats, row: int, quantizer: Quantizer) -> float:
    if not quantizer.normalize:
        return 1.0
    return 1 / math.sqrt(compute_squared_distance(points, row, 1.0, quantizer.origins, _ZERO_ROW))


@inner_kernel
def _quantize_row(
    points: Floats, row: int, scale: float, origins: Floats, values: Indices, index: int, prefetch_row: int
) -> float:
    """Quantize a row into `values[index]`, computing in the type of `origins`. Return its offset's norm."""
    dimensions, prefetch_start = points.shape[1], get_row_address(points, prefetch_row)
    norm = math.sqrt(compute_squared_distance(points, row, scale, origins, _ORIGIN_ROW))
    factor = QUANTIZED_NORM / norm if norm > 1e-150 else 0.0
    values[index, -1] = 0
    for next_column in range(0, dimensions, _ROUNDING_LANES):
        column = min(next_column, dimensions - _ROUNDING_LANES)
        prefetch_address(prefetch_start + column * points.itemsize)
        row_values = load_vector(points, row * dimensions + column, _ROUNDING_LANES)
        offsets = _subtract_targets(row_values, scale, origins, load_vector(origins, column, _ROUNDING_LANES))
        rounded = round_to_nearest(to_float32(offsets * broadcast_scalar(factor, offsets)))
        store_vector(values, index * values.shape[1] + column, rounded)
    return norm


@nonallocating_kernel
def quantize_rows(
    points: Floats, rows: Indices, quantizer: Quantizer, output: QuantizedRows, statistics: Floats
) -> None:
    """Quantize `points[rows]` into `output`. If `statistics` is not empty, the rows must be consecutive, and
    are added to it.
    """
    values, norms, scales = output
    for index, row in enumerate(rows):
        scale, next_row = _compute_row_scale(points, row, quantizer), rows[min(index + 2, len(rows) - 1)]
        norm = _quantize_row(points, row, scale, quantizer.float32_origins, values, index, next_row)
        if not quantizer.min_float32_norm < norm < _MAX_FLOAT32_NORM:
            norm = _quantize_row(points, row, scale, quantizer.origins, values, index, next_row)
        norms[index], scales[index] = norm, scale
        block_offset = index % _STATISTICS_BLOCK_ROWS
        if statistics.size and (block_offset == _STATISTICS_BLOCK_ROWS - 1 or index == len(rows) - 1):
            accumulate_column_statistics(points, row - block_offset, row + 1, statistics)


@inner_kernel
def compute_dot_products(
    row_pairs: Indices,
    rows: Indices,
    panels: Indices,
    products: Floats,
    points: Floats,
    prefetch_rows: Indices,
) -> None:
    """Write the dot products of `row_pairs[rows]` and all centres to `products`, padded to 4 rows.

    Meanwhile `points[prefetch_rows]` are prefetched, at an even rate.
    """
    pair_count, last, stride = row_pairs.shape[1], len(rows) - 1, products.shape[1]
    row_bytes = points.strides[0]
    prefetch_index = prefetch_offset = prefetch_start = 0
    prefetch_step = -(-len(prefetch_rows) * row_bytes // (len(panels) * (last // 4 + 1) * pair_count))
    for panel in range(len(panels)):
        for first in range(0, len(rows), 4):
            if prefetch_index < len(prefetch_rows):
                prefetch_start = get_row_address(points, prefetch_rows[prefetch_index]) + prefetch_offset
                prefetch_offset += prefetch_step * pair_count
                while prefetch_offset >= row_bytes:
                    prefetch_index, prefetch_offset = prefetch_index + 1, prefetch_offset - row_bytes
            row0, row1 = np.uint64(rows[first]), np.uint64(rows[min(first + 1, last)])
            row2, row3 = np.uint64(rows[min(first + 2, last)]), np.uint64(rows[min(first + 3, last)])
            sum0 = sum1 = sum2 = sum3 = broadcast_scalar(0, load_vector(panels, 0, WIDTH))
            for pair in range(np.uint64(pair_count)):
                prefetch_address(prefetch_start)
                prefetch_start += prefetch_step
                centers = load_vector(panels, (panel * pair_count + np.int64(pair)) * WIDTH, WIDTH)
                sum0 = add_pair_products(sum0, centers, broadcast_scalar(row_pairs[row0, pair], centers))
                sum1 = add_pair_products(sum1, centers, broadcast_scalar(row_pairs[row1, pair], centers))
                sum2 = add_pair_products(sum2, centers, broadcast_scalar(row_pairs[row2, pair], centers))
                sum3 = add_pair_products(sum3, centers, broadcast_scalar(row_pairs[row3, pair], centers))
            offset = first * stride + panel * WIDTH
            store_vector(products, offset, sum0)
            store_vector(products, offset + stride, sum1)
            store_vector(products, offset + 2 * stride, sum2)
            store_vector(products, offset + 3 * stride, sum3)


@register_jitable  # type: ignore[untyped-decorator]
def allocate_quantized_rows(row_count: int, dimensions: int) -> QuantizedRows:
    values = np.empty((row_count, dimensions + dimensions % 2), np.int16)
    return QuantizedRows(values, np.empty(row_count), np.empty(row_count))


def build_center_panels(centers: Floats, quantizer: Quantizer) -> CenterPanels:
    """Quantize float64 `centers` and transpose them into panels."""
    count, dimensions = centers.shape
    quantized, panel_count = allocate_quantized_rows(count, dimensions), -(-count // WIDTH)
    center_pairs = quantized.values.view(np.int32)
    pairs = allocate_aligned((panel_count, center_pairs.shape[1], WIDTH), center_pairs.dtype)
    pairs[-1] = 0
    coordinates, factors = np.empty(centers.shape), np.zeros((2, panel_count * WIDTH), np.float32)
    factors[1, count:] = np.inf
    unit = _fill_panels(centers, quantizer, quantized, center_pairs, coordinates, pairs, factors)
    return CenterPanels(coordinates, pairs, factors, unit)


@nonallocating_kernel
def _fill_panels(
    centers: Floats,
    quantizer: Quantizer,
    quantized: QuantizedRows,
    center_pairs: Indices,
    coordinates: Floats,
    pairs: Indices,
    factors: Floats,
) -> float:
    """Fill the arrays of `CenterPanels`, and return its `unit`. `center_pairs` views `quantized.values`."""
    (values, norms, _), unit = quantized, 1e-120
    for center in range(len(centers)):
        scale = _compute_row_scale(centers, center, quantizer)
        norms[center] = _quantize_row(centers, center, scale, quantizer.origins, values, center, center)
        unit = max(unit, norms[center])
        for pair in range(center_pairs.shape[1]):
            pairs[center // WIDTH, pair, center % WIDTH] = center_pairs[center, pair]
        for column in range(centers.shape[1]):
            coordinates[center, column] = centers[center, column] * scale
    for center in range(len(centers)):
        norm = norms[center] / unit
        factors[0, center], factors[1, center] = 2 * norm, norm * norm * (1 - 1e-6)
    return unit
