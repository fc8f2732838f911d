"""Adjust a block's sample weights to match the block's weight, mean and reference cost.

Inside one cluster of any solution, the k-means cost is the reference cost plus a linear function.
Matching these totals therefore leaves error only in blocks that cross a cluster boundary. In low
dimensions the mean distances to a few landmark rows are matched too, which reduces that error. This is
ridge calibration (Deville and Särndal, 1992): the weight is matched exactly, and the other totals as
far as small changes allow.
"""

from typing import Any

import numpy as np

from stream_coreset.geometry.jit import Floats, Indices, fastmath_kernel, inline_kernel, inner_kernel
from stream_coreset.geometry.simd import (
    broadcast_scalar,
    compute_sqrt,
    load_vector,
    store_vector,
    sum_lanes,
    to_float64,
)
from stream_coreset.sampling.local_coordinates import LANES

_RIDGE = 0.35
# Norms of the weight and cost features, relative to coordinates of norm 1.
_WEIGHT_FEATURE, _COST_FEATURE = 10.0, 1.5
_MIN_WEIGHT_FACTOR, _MAX_WEIGHT_FACTOR = 0.2, 5.0
# Otherwise a light, far row would absorb the correction of the mean and distort every cost.
_MAX_LEVERAGE = 25.0
_MAX_ITERATIONS = 6
_LANDMARK_COUNT, _MAX_WIDTH_FOR_LANDMARKS, _LANDMARK_FEATURE = 16, 16, 1.5


@inline_kernel
def calibrate_weights(
    coordinates: Floats,
    costs: Floats,
    weights: Floats,
    probabilities: Floats,
    block_rows: Indices,
    sampled_rows: Indices,
    use_landmarks: bool,
) -> Floats:
    """Return calibrated weights for `sampled_rows`, which were drawn from `block_rows`."""
    width = coordinates.shape[1]
    landmark_count = _LANDMARK_COUNT if use_landmarks and width <= _MAX_WIDTH_FOR_LANDMARKS else 0
    design = np.empty((len(sampled_rows), width + landmark_count + 2))
    total_weight, scale = _fill_design_matrix(coordinates, costs, weights, block_rows, sampled_rows, design)
    if landmark_count:
        landmarks = np.empty((width, landmark_count), np.float32)
        _add_landmark_features(
            coordinates, weights, block_rows, sampled_rows, scale * _LANDMARK_FEATURE, landmarks, design
        )
    return _solve_for_weights(design, width, weights, probabilities, sampled_rows, total_weight)


@fastmath_kernel
def _solve_for_weights(
    design: Floats,
    coordinate_count: int,
    weights: Floats,
    probabilities: Floats,
    sampled_rows: Indices,
    total_weight: float,
) -> Floats:
    count, width = design.shape
    initial_shares, variances = np.empty(count), np.empty(count)
    for index, row in enumerate(sampled_rows):
        initial_shares[index] = weights[row] / probabilities[row] / total_weight
        squared_norm = 0.0
        for column in range(coordinate_count):
            squared_norm += np.square(design[index, column])
        variances[index] = (
            np.square(initial_shares[index])
            * (1 - probabilities[row])
            * (1 + min(squared_norm, _MAX_LEVERAGE))
            / 2
        )
    ridge = _RIDGE * _sum_values(variances) / count + 1e-30
    cholesky = np.empty((width, width))
    _factorize_normal_matrix(design, variances, ridge, np.empty((width, count)), cholesky)

    shares, multipliers, residuals = np.empty(count), np.empty(width), np.empty(width)
    for index in range(count):
        shares[index] = initial_shares[index]
    for column in range(width):
        multipliers[column] = 0
    for _ in range(_MAX_ITERATIONS):
        for column in range(width):
            residuals[column] = -ridge * multipliers[column]
        residuals[width - 1] += _WEIGHT_FEATURE
        for index in range(count):
            for column in range(width):
                residuals[column] -= shares[index] * design[index, column]
        _solve_cholesky_in_place(cholesky, residuals)
        for column in range(width):
            multipliers[column] += residuals[column]
        is_clipped = False
        for index in range(count):
            change = 0.0
            for column in range(width):
                change += design[index, column] * multipliers[column]
            shares[index] = initial_shares[index] + variances[index] * change
            if not shares[index] >= _MIN_WEIGHT_FACTOR * initial_shares[index]:
                shares[index], is_clipped = _MIN_WEIGHT_FACTOR * initial_shares[index], True
            elif shares[index] > _MAX_WEIGHT_FACTOR * initial_shares[index]:
                shares[index], is_clipped = _MAX_WEIGHT_FACTOR * initial_shares[index], True
        if not is_clipped:
            break
    factor = total_weight / _sum_values(shares)
    for index in range(count):
        shares[index] *= factor
    return shares


@fastmath_kernel
def _fill_design_matrix(
    coordinates: Floats,
    costs: Floats,
    weights: Floats,
    block_rows: Indices,
    sampled_rows: Indices,
    design: Floats,
) -> tuple[float, float]:
    """Write each sampled row's standardised coordinates to the start of its row of `design`, and its
    standardised cost and a constant to the end. Return the block's weight and the coordinates' scale.
    """
    width, anchor = coordinates.shape[1], sampled_rows[0]
    means, total_weight, variance = np.empty(width), 0.0, 0.0
    cost_unit, cost_mean, cost_spread = 1e-300, 0.0, 0.0
    for row in block_rows:
        total_weight += weights[row]
        cost_unit = max(cost_unit, costs[row])
    for row in block_rows:
        share, excess = weights[row] * (1 / total_weight), (costs[row] - costs[anchor]) * (1 / cost_unit)
        cost_mean += share * excess
        cost_spread += share * excess * excess
    for column in range(0, width, LANES):
        origin = load_vector(coordinates, anchor * width + column, LANES)
        sums = squares = broadcast_scalar(0, to_float64(origin))
        for row in block_rows:
            offset = to_float64(load_vector(coordinates, row * width + column, LANES) - origin)
            weighted_offset = offset * broadcast_scalar(weights[row], offset)
            sums, squares = sums + weighted_offset, squares + weighted_offset * offset
        mean = sums * broadcast_scalar(1 / total_weight, sums)
        store_vector(means, column, mean)
        variance += sum_lanes(squares - sums * mean) / total_weight
    scale = 1 / np.sqrt(max(variance, 1e-30))
    # Costs are float32 sums, so differences near their rounding error are ignored.
    cost_scale = _COST_FEATURE / np.sqrt(max(cost_spread - np.square(cost_mean), 1e-8))
    for index, row in enumerate(sampled_rows):
        for column in range(width):
            design[index, column] = (
                coordinates[row, column] - coordinates[anchor, column] - means[column]
            ) * scale
        design[index, -2] = ((costs[row] - costs[anchor]) / cost_unit - cost_mean) * cost_scale
        design[index, -1] = _WEIGHT_FEATURE
    return total_weight, scale


@inner_kernel
def _compute_landmark_distances(coordinates: Floats, row: int, landmarks: Floats) -> Any:
    squares = broadcast_scalar(0, load_vector(landmarks, 0, _LANDMARK_COUNT))
    for column in range(len(landmarks)):
        offset = load_vector(landmarks, column * _LANDMARK_COUNT, _LANDMARK_COUNT) - broadcast_scalar(
            coordinates[row, column], squares
        )
        squares = squares + offset * offset
    return to_float64(compute_sqrt(squares))


@fastmath_kernel
def _add_landmark_features(
    coordinates: Floats,
    weights: Floats,
    block_rows: Indices,
    sampled_rows: Indices,
    scale: float,
    landmarks: Floats,
    design: Floats,
) -> None:
    """Write centred distances to evenly spaced rows of the block after the coordinates in `design`."""
    for index in range(_LANDMARK_COUNT):
        for column in range(len(landmarks)):
            landmarks[column, index] = coordinates[
                block_rows[(2 * index + 1) * len(block_rows) // (2 * _LANDMARK_COUNT)], column
            ]
    total, total_weight = (
        broadcast_scalar(0, _compute_landmark_distances(coordinates, block_rows[0], landmarks)),
        0.0,
    )
    for row in block_rows:
        total = total + _compute_landmark_distances(coordinates, row, landmarks) * broadcast_scalar(
            weights[row], total
        )
        total_weight += weights[row]
    for index, row in enumerate(sampled_rows):
        excess = _compute_landmark_distances(coordinates, row, landmarks) - total * broadcast_scalar(
            1 / total_weight, total
        )
        store_vector(
            design, index * design.shape[1] + len(landmarks), excess * broadcast_scalar(scale, total)
        )


@inner_kernel
def _factorize_normal_matrix(
    design: Floats, variances: Floats, ridge: float, columns: Floats, cholesky: Floats
) -> None:
    """Write the Cholesky factor of designᵀ · diag(variances) · design + ridge · I. `columns` is scratch."""
    count, width = design.shape
    for index in range(count):
        deviation = np.sqrt(variances[index])
        for column in range(width):
            columns[column, index] = design[index, column] * deviation
    for row in range(width):
        for column in range(row + 1):
            entry = 0.0
            for index in range(count):
                entry += columns[row, index] * columns[column, index]
            for index in range(column):
                entry -= cholesky[row, index] * cholesky[column, index]
            cholesky[row, column] = (
                np.sqrt(max(entry, 0.0) + ridge) if row == column else entry / cholesky[column, column]
            )


@inner_kernel
def _solve_cholesky_in_place(cholesky: Floats, vector: Floats) -> None:
    for row in range(len(vector)):
        known = 0.0
        for column in range(row):
            known += cholesky[row, column] * vector[column]
        vector[row] = (vector[row] - known) / cholesky[row, row]
    for row in range(len(vector) - 1, -1, -1):
        solved = vector[row] / cholesky[row, row]
        vector[row] = solved
        for column in range(row):
            vector[column] -= cholesky[row, column] * solved


@inner_kernel
def _sum_values(values: Floats) -> float:
    total = 0.0
    for index in range(len(values)):
        total += values[index]
    return total
