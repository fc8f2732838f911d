"""Trim a given weight of the costliest points, splitting one point's weight if necessary."""

import numpy as np

from stream_coreset.geometry.jit import Floats, Indices, kernel, nonallocating_kernel


@kernel
def trim_weights(weights: Floats, costs: Floats, outlier_weight: float) -> tuple[Floats, float]:
    """Return the weights after trimming `outlier_weight`, and the largest remaining cost."""
    cost_cap, trimmed_weight = find_cost_threshold(weights, costs, np.arange(len(costs)), outlier_weight)
    inlier_weights, remaining = np.empty(len(weights)), outlier_weight - trimmed_weight
    for row in range(len(weights)):
        inlier_weights[row] = weights[row] if costs[row] < cost_cap else 0.0
        if costs[row] == cost_cap:
            removed = min(max(remaining, 0.0), weights[row])
            inlier_weights[row], remaining = weights[row] - removed, remaining - removed
    return inlier_weights, cost_cap


@nonallocating_kernel
def find_cost_threshold(
    weights: Floats, costs: Floats, rows: Indices, outlier_weight: float
) -> tuple[float, float]:
    """Return the least cost with at most `outlier_weight` above it, and the weight above it.

    This is a weighted quickselect over `rows`, which it overwrites.
    """
    count, trimmed_weight = len(rows), 0.0
    # A fraction of a total can round to just under an integer, which would leave part of an outlier.
    max_trimmed = outlier_weight * (1 + 1e-12)
    while True:
        pivot, above, equal = costs[rows[(count * 40503) >> 16]], 0.0, 0.0
        for index in range(count):
            above += weights[rows[index]] * (costs[rows[index]] > pivot)
            equal += weights[rows[index]] * (costs[rows[index]] == pivot)
        search_above = trimmed_weight + above > max_trimmed
        if not search_above and trimmed_weight + above + equal > max_trimmed:
            return pivot, trimmed_weight + above
        kept_count = 0
        for index in range(count):
            rows[kept_count] = rows[index]
            kept_count += costs[rows[index]] > pivot if search_above else costs[rows[index]] < pivot
        if kept_count == 0:
            return pivot, trimmed_weight + above
        count, trimmed_weight = kept_count, trimmed_weight if search_above else trimmed_weight + above + equal
