"""Kernels for a cost's confidence interval. The coefficients are empirical (docs/explanation/method.md)."""

import numpy as np

from stream_coreset.geometry.jit import Floats, Indices, fastmath_kernel

# Variance from the scatter of costs within a stratum, which earlier sampling stages saw.
_SCATTER_COEFFICIENT = 0.05
# Variance from differences between neighbouring rows: where a stratum crosses a cluster boundary, and
# everywhere if calibration could not match the cost.
_CROSSING_COEFFICIENT, _UNMATCHED_COEFFICIENT = 0.33, 0.6
_SMALL_STRATUM_SCATTER_COEFFICIENT, _SMALL_STRATUM_COST_COEFFICIENT = 6.0, 0.7
# Multiples of the leave-one-out gain: for all rows if unmatched, and for rows near a second centre.
_UNMATCHED_OPTIMISM_FACTOR, _BOUNDARY_OPTIMISM_FACTOR = 1.25, 7.0
# A centre counts as fitted while its squared gradient is below this multiple of the gradient's variance.
_FITTED_GRADIENT_RATIO = 3.0


@fastmath_kernel
def estimate_cost_variance(
    weights: Floats,
    costs: Floats,
    labels: Indices,
    strata: Indices,
    unit: float,
    is_unmatched: bool,
    weight_noise: float,
) -> float:
    """Estimate the variance of the total cost, in multiples of `unit` squared."""
    variance, start, scale = 0.0, 0, 1 / unit
    while start < len(strata):
        stop = start + 1
        while stop < len(strata) and strata[stop] == strata[start]:
            stop += 1
        if strata[start] < 0:
            round_factor = 1 + weight_noise * (stop - start)  # earlier rounds have the same scatter
            for row in range(start + 1, stop):
                step = (weights[row] * costs[row] - weights[row - 1] * costs[row - 1]) * scale
                variance += round_factor * np.square(step) / 2
        elif strata[start] == 0:
            for row in range(start, stop):
                variance += weight_noise * weights[row] * costs[row] * scale
        else:
            squared_weight, first_moment, second_moment = np.square(weights[start]), 0.0, 0.0
            step_variance, crossing_count = 0.0, 0
            for row in range(np.uint64(start + 1), np.uint64(stop)):
                previous = row - np.uint64(1)
                excess, step = (costs[row] - costs[start]) * scale, (costs[row] - costs[previous]) * scale
                squared_weight += np.square(weights[row])
                first_moment += np.square(weights[row]) * excess
                second_moment += np.square(weights[row] * excess)
                step_variance += weights[row] * step * weights[previous] * step / 2
                crossing_count += labels[row] != labels[previous]
            # A small stratum is barely calibrated, and its scatter is a poor estimate.
            smallness = 1 / np.square(stop - start)
            scatter = max(second_moment - first_moment * (first_moment / squared_weight), 0.0)
            first_cost = weights[start] * costs[start] * scale
            variance += _SMALL_STRATUM_COST_COEFFICIENT * smallness * np.square(first_cost)
            variance += (_SCATTER_COEFFICIENT + _SMALL_STRATUM_SCATTER_COEFFICIENT * smallness) * scatter
            variance += step_variance * (
                _CROSSING_COEFFICIENT * crossing_count / (stop - start)
                + _UNMATCHED_COEFFICIENT * is_unmatched
            )
        start = stop
    return variance


@fastmath_kernel
def estimate_optimism(
    weights: Floats,
    costs: Floats,
    second_costs: Floats,
    labels: Indices,
    strata: Indices,
    k: int,
    is_unmatched: bool,
) -> Floats:
    """Bound, for each centre, how far its cost is underestimated if it was fitted to these rows."""
    cluster_weights, optimism = np.zeros(k), np.zeros(k)
    for row in range(len(weights)):
        cluster_weights[labels[row]] += weights[row]
    for row in range(len(weights)):
        if strata[row] and weights[row] and second_costs[row]:
            other_share = 1 - weights[row] / cluster_weights[labels[row]]
            left_out = min(
                costs[row] / np.square(other_share) if other_share > 1e-12 else np.inf, second_costs[row]
            )
            if left_out < np.inf:
                factor = _BOUNDARY_OPTIMISM_FACTOR * np.square(left_out / second_costs[row])
                factor += _UNMATCHED_OPTIMISM_FACTOR * is_unmatched
                optimism[labels[row]] += weights[row] * (left_out - costs[row]) * factor
    return optimism


@fastmath_kernel
def score_center_fit(
    points: Floats,
    row_scales: Floats,
    centers: Floats,
    labels: Indices,
    gradient_weights: Floats,
    is_spherical: bool,
    scores: Floats,
    first: int,
    stop: int,
) -> None:
    """Score centres `first` to `stop` from 1, if the cost gradient is within sampling noise of zero, to 0."""
    centers, scores = centers[first:stop], scores[first:stop]
    gradients, variances = np.zeros(centers.shape), np.zeros(len(centers))
    for row in range(len(points)):
        label, weight, squared_length = labels[row] - first, gradient_weights[row], 0.0
        if not 0 <= label < len(centers):
            continue
        for column in range(points.shape[1]):
            offset = weight * (points[row, column] * row_scales[row] - centers[label, column])
            gradients[label, column] += offset
            squared_length += offset * offset
        variances[label] += squared_length
    for label in range(len(centers)):
        scores[label] = 1
        squared_gradient = radial = 0.0
        for column in range(points.shape[1]):
            squared_gradient += np.square(gradients[label, column])
            radial += gradients[label, column] * centers[label, column]
        squared_gradient -= np.square(radial) if is_spherical else 0.0
        if squared_gradient > _FITTED_GRADIENT_RATIO * variances[label]:
            scores[label] = np.square(_FITTED_GRADIENT_RATIO * variances[label] / squared_gradient)
