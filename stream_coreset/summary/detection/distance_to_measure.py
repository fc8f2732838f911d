"""The distance to measure (Chazal, Cohen-Steiner and Mérigot, 2011), on weighted reference points."""

import numpy as np

from stream_coreset.geometry.jit import Floats, kernel

_BISECTION_STEPS = 10


@kernel
def compute_nearest_mean_costs(costs: Floats, shares: Floats, fraction: float) -> Floats:
    """Return each point's mean cost to the nearest `fraction` of the weight.

    `costs` has shape (references, points), and `shares` sums to 1. The cost at which the nearest references
    reach `fraction` is found by bisection, which, unlike a sort, is vectorised across points.
    """
    reference_count, point_count = costs.shape
    lows, highs = costs[0].copy(), costs[0].copy()
    for reference in range(reference_count):
        for point in range(point_count):
            lows[point] = min(lows[point], costs[reference, point])
            highs[point] = max(highs[point], costs[reference, point])
    for point in range(point_count):
        lows[point] = max(lows[point], 1e-12 * highs[point])
    middles, masses = np.empty(point_count), np.empty(point_count)
    for _ in range(_BISECTION_STEPS):
        for point in range(point_count):
            middles[point], masses[point] = np.sqrt(lows[point]) * np.sqrt(highs[point]), 0.0
        for reference in range(reference_count):
            share = shares[reference]
            for point in range(point_count):
                masses[point] += share if costs[reference, point] < middles[point] else 0.0
        for point in range(point_count):
            is_below = masses[point] < fraction
            lows[point] = middles[point] if is_below else lows[point]
            highs[point] = highs[point] if is_below else middles[point]
    # The mean is the maximum over t of t - sum(share * max(t - cost, 0)) / fraction.
    means: Floats = lows.copy()
    for reference in range(reference_count):
        factor = shares[reference] / fraction
        for point in range(point_count):
            means[point] -= factor * max(lows[point] - costs[reference, point], 0.0)
    for point in range(point_count):
        means[point] = max(means[point], 0.0)
    return means
