"""Greedy k-means++ (Arthur and Vassilvitskii, 2007), for any metric and power.

Candidates are drawn in proportion to their cost, and those that lower the total most become centres.
With outliers, costs are capped at the trimming radius, so far points are not favoured.
"""

import math

import numpy as np

from stream_coreset.clustering.problem import Problem, draw_rows
from stream_coreset.deadline import is_expired
from stream_coreset.geometry.jit import Floats, Indices, as_readonly, fastmath_kernel


def select_seed_rows(
    problem: Problem,
    k: int,
    rng: np.random.Generator,
    *,
    candidates: int = 4,
    keep: int = 1,
    deadline: float = math.inf,
) -> Indices:
    """Return the rows of `k` initial centres, or of fewer if those already have zero cost."""
    first = draw_rows(problem.weights, 1, rng)
    costs = problem.prepared_points.estimate_costs(problem.points[first])[0]
    others = select_additional_rows(
        problem, costs, k - 1, rng, candidates=candidates, keep=keep, deadline=deadline
    )
    return np.concatenate([first, others])


def select_additional_rows(
    problem: Problem,
    costs: Floats,
    count: int,
    rng: np.random.Generator,
    *,
    candidates: int,
    keep: int,
    deadline: float,
) -> Indices:
    """Return up to `count` rows to add to centres under which the rows have `costs`.

    Each round draws `candidates` rows and accepts at most `keep` of them.
    """
    costs, chosen = costs.copy(), np.empty(0, np.int64)
    while len(chosen) < count:
        if problem.outliers:
            np.minimum(costs, problem.trim_outliers(costs)[1], out=costs)
        masses = problem.weights * costs
        if not masses.any():
            break
        if is_expired(deadline):  # draw all the remaining rows at once
            missing = min(count - len(chosen), int(np.count_nonzero(masses / masses.sum())))
            return np.concatenate([chosen, rng.choice(len(costs), missing, False, masses / masses.sum())])
        drawn = draw_rows(masses, candidates, rng)
        candidate_costs = problem.prepared_points.estimate_costs(problem.points[drawn])
        accepted = np.empty(min(keep, count - len(chosen)), np.int64)
        accepted_count = _accept_candidates(candidate_costs, as_readonly(problem.weights), costs, accepted)
        chosen = np.concatenate([chosen, drawn[accepted[:accepted_count]]])
    return chosen


@fastmath_kernel
def _accept_candidates(candidate_costs: Floats, weights: Floats, costs: Floats, accepted: Indices) -> int:
    """Write the best candidates in turn to `accepted` and lower `costs`, until the total cost has halved.

    Returns the number accepted.
    """
    count, cost_at_draw = 0, 0.0
    for row in range(len(costs)):
        cost_at_draw += weights[row] * costs[row]
    current_cost = cost_at_draw
    while count < len(accepted) and current_cost >= cost_at_draw / 2:
        best, best_cost = 0, np.inf
        for candidate in range(len(candidate_costs)):
            row_costs, total = candidate_costs[candidate], 0.0
            for row in range(len(costs)):
                total += weights[row] * (row_costs[row] if row_costs[row] < costs[row] else costs[row])
            if total < best_cost:
                best, best_cost = candidate, total
        if count and best_cost > current_cost * (1 - 1e-9):
            break
        for row in range(len(costs)):
            costs[row] = min(costs[row], candidate_costs[best, row])
        accepted[count], current_cost = best, best_cost
        count += 1
    return count
