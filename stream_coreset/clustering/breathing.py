"""Escape local optima of Lloyd's algorithm by adding centres and removing the least useful ones.

This follows Fritzke's "Breathing k-means" (2020), but draws new centres by cost, so it works for any
metric.
"""

import numpy as np

from stream_coreset.clustering.lloyd import run_lloyd
from stream_coreset.clustering.problem import Fit, Problem
from stream_coreset.clustering.seeding import select_additional_rows
from stream_coreset.deadline import is_expired

_TOLERANCE = 1e-3
_MIN_RELATIVE_GAIN = 3e-4
_MAX_CYCLES = 30


def run_breathing_kmeans(problem: Problem, best: Fit, rng: np.random.Generator, deadline: float) -> Fit:
    k = len(best.centers)
    extra_count = min(k - 1, 4 + k // 16)
    for _ in range(_MAX_CYCLES):
        if extra_count <= 0 or best.cost == 0 or is_expired(deadline):
            break
        added = select_additional_rows(
            problem, best.nearest.costs, extra_count, rng, candidates=4, keep=2, deadline=deadline
        )
        grown = problem.evaluate_centers(np.concatenate([best.centers, problem.points[added]]))
        grown = run_lloyd(problem, grown, 3 * _TOLERANCE, deadline)
        shrunk = run_lloyd(problem, remove_least_useful_centers(problem, grown, k), _TOLERANCE, deadline)
        if shrunk.cost > best.cost * (1 - _MIN_RELATIVE_GAIN):
            extra_count -= 1
        if shrunk.cost < best.cost:
            best = shrunk
    return best


def remove_least_useful_centers(problem: Problem, fit: Fit, k: int) -> Fit:
    """Remove centres until `k` remain, keeping each removed centre's nearest neighbour."""
    losses = fit.sum_by_cluster(
        fit.weights * (np.minimum(fit.nearest.second_costs, fit.cost_cap) - fit.nearest.costs)
    )
    center_costs = problem.space.prepare_points(fit.centers).compute_costs(fit.centers)
    np.fill_diagonal(center_costs, np.inf)
    is_kept = np.ones(len(fit.centers), bool)
    for _ in range(len(is_kept) - k):
        dropped = np.flatnonzero(is_kept)[losses[is_kept].argmin()]
        is_kept[dropped], losses[center_costs[dropped].argmin()] = False, np.inf
    return problem.evaluate_centers(fit.centers[is_kept])
