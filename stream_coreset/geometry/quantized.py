"""Nearest-centre kernels for wide rows, based on int16 dot products.

The rounding error of those products has a known bound, so they can rule out centres. The few that remain are
compared by float64 coordinate differences, and the result is exact.
"""

import math

import numpy as np

from stream_coreset.geometry.jit import Floats, Indices, inline_kernel, inner_kernel, kernel
from stream_coreset.geometry.quantization import (
    NORM_ERROR,
    QUANTIZED_NORM,
    CenterPanels,
    QuantizedRows,
    Quantizer,
    allocate_quantized_rows,
    compute_dot_products,
    compute_squared_distance,
    quantize_rows,
)
from stream_coreset.geometry.simd import (
    WIDTH,
    broadcast_scalar,
    compute_abs,
    load_vector,
    min_lanes,
    select_if_less,
    store_vector,
)

# The rows and products of one block stay in the L2 cache.
_BLOCK_BYTES = 2**18
# An estimate is recomputed exactly unless it exceeds its error bound by this factor.
_MIN_ESTIMATE_TO_ERROR = 30.0
_LANE_INDICES = np.arange(WIDTH, dtype=np.float32)


@inline_kernel
def _rank_centers(
    products: Floats, row: int, factors: Floats, norm: float, margin: float
) -> tuple[int, float, float]:
    """Turn a row's dot products into scores, and return the best centre and the two least scores.

    A score is (squared distance − squared row norm) / unit², with each cosine raised by `margin`. `norm` is
    the row's, divided by the unit.
    """
    stride, zero = products.shape[1], broadcast_scalar(0, load_vector(factors, 0, WIDTH))
    slope, intercept = (
        broadcast_scalar(norm / np.square(QUANTIZED_NORM), zero),
        broadcast_scalar(norm * margin, zero),
    )
    best = second = broadcast_scalar(np.inf, zero)
    best_start = zero
    for start in range(0, stride, WIDTH):
        projections = load_vector(products, row * stride + start, WIDTH) * slope + intercept
        scores = (
            load_vector(factors, stride + start, WIDTH) - load_vector(factors, start, WIDTH) * projections
        )
        store_vector(products, row * stride + start, scores)
        larger = select_if_less(scores, best, best, scores)
        second = select_if_less(larger, second, larger, second)
        best_start = select_if_less(scores, best, broadcast_scalar(start, zero), best_start)
        best = select_if_less(scores, best, scores, best)
    least = min_lanes(best)
    infinity, threshold = broadcast_scalar(np.inf, zero), broadcast_scalar(least, zero)
    centers = best_start + load_vector(_LANE_INDICES, 0, WIDTH)
    center = min_lanes(select_if_less(threshold, best, infinity, centers))
    differences = compute_abs(centers - broadcast_scalar(center, zero))
    return int(center), least, min_lanes(select_if_less(zero, differences, best, second))


@kernel
def measure_rows(
    points: Floats,
    rows: Indices,
    prepared: QuantizedRows,
    quantizer: Quantizer,
    panels: CenterPanels,
    exact_count: int,
    results: tuple[Indices, Floats, Floats],
    estimates: Floats,
    statistics: Floats,
) -> None:
    """Write the nearest centre and the two least squared distances of `points[rows]` to `results`.

    The first `exact_count` of those distances are exact, and the others are estimates. If `estimates` has
    columns, it gets the estimated squared distance to every centre instead. `prepared` is the quantized
    `points`. If it is empty, the rows are quantized block by block, with `statistics` as in `quantize_rows`.
    """
    dimensions, (labels, costs, second_costs) = points.shape[1], results
    centers, factors, unit = panels.coordinates, panels.factors, panels.unit
    block_size = max(4, min(64, _BLOCK_BYTES // (6 * dimensions + 4 * factors.shape[1])) // 4 * 4)
    products = np.empty((block_size, factors.shape[1]), np.float32)
    is_prepared = len(prepared.norms) > 0
    quantized = prepared if is_prepared else allocate_quantized_rows(block_size, dimensions)
    row_pairs, slots = quantized.values.view(np.int32), np.arange(block_size)
    # Bounds the error of a cosine, float32 rounding included.
    margin = (math.sqrt(dimensions) + 1) / QUANTIZED_NORM
    for start in range(0, len(rows), block_size):
        block = rows[start : start + block_size]
        count = len(block)
        if is_prepared:
            for index in range(count):
                slots[index] = block[index]
            prefetch_rows = block[: count if exact_count else 0]
        else:
            quantize_rows(points, block, quantizer, quantized, statistics)
            prefetch_rows = rows[start + count : start + 2 * count]
        compute_dot_products(row_pairs, slots[:count], panels.pairs, products, points, prefetch_rows)
        for index in range(count):
            row, norm, scale = (
                rows[start + index],
                quantized.norms[slots[index]],
                quantized.scales[slots[index]],
            )
            label, score, next_score = _rank_centers(products, index, factors, norm / unit, margin)
            floor, error_scale = (
                np.square(norm) * (1 - NORM_ERROR) - 1e-36 * np.square(unit),
                norm * unit * margin,
            )
            for center in range(estimates.shape[1]):
                error = factors[0, center] * error_scale
                estimate = floor + products[index, center] * np.square(unit) + error
                if not _MIN_ESTIMATE_TO_ERROR * (error + NORM_ERROR * np.square(norm)) < estimate < np.inf:
                    estimate = compute_squared_distance(points, row, scale, centers, center)
                estimates[start + index, center] = estimate
            if estimates.shape[1]:
                continue
            label = label if 0 <= label < len(centers) else 0  # scores are NaN if the row is invalid
            error = factors[0, label] * error_scale
            best, second = floor + score * np.square(unit) + error, floor + next_score * np.square(unit)
            if (
                exact_count
                or not _MIN_ESTIMATE_TO_ERROR * (error + NORM_ERROR * np.square(norm)) < best < np.inf
            ):
                best = compute_squared_distance(points, row, scale, centers, label)
                if exact_count == 2 or not second > best:
                    label, best, second = _compare_candidates(
                        points,
                        row,
                        scale,
                        panels,
                        products[index],
                        floor,
                        label,
                        best,
                        second,
                        exact_count == 2,
                    )
            else:
                second += error
            labels[start + index], costs[start + index], second_costs[start + index] = label, best, second


@inner_kernel
def _compare_candidates(
    points: Floats,
    row: int,
    scale: float,
    panels: CenterPanels,
    scores: Floats,
    floor: float,
    label: int,
    best: float,
    next_bound: float,
    needs_second: bool,
) -> tuple[int, float, float]:
    """Compute exact distances to the centres whose lower bounds do not rule them out."""
    first_label, second, count = label, np.inf, len(panels.coordinates)
    # The first sweep reaches the runner-up, whose distance limits the second sweep.
    low, high = -np.inf, max(best, next_bound + 1e-12 * abs(next_bound))
    for _ in range(1 + needs_second):
        limit = np.float32(min((high - floor) / np.square(panels.unit), 3e38))
        limit += abs(limit) * np.float32(1e-6)
        for start in range(0, count, WIDTH):
            if min_lanes(load_vector(scores, start, WIDTH)) > limit:
                continue
            for center in range(start, min(start + WIDTH, count)):
                if center != first_label and not (scores[center] > limit or scores[center] <= low > -np.inf):
                    distance = compute_squared_distance(points, row, scale, panels.coordinates, center)
                    second = min(second, max(best, distance))
                    if distance < best or (distance == best and center < label):
                        label, best = center, distance
        low, high = np.float64(limit), second
    return label, best, second if needs_second else best
