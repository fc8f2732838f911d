"""Find the best k centres among the points by trying every subset.

On a coreset from Algorithm 4 this is the (4 + ε)-approximation of Theorem 4.4 in "Approximation
Preserving Coresets".
"""

import math

import numpy as np

from stream_coreset.clustering.problem import Problem
from stream_coreset.clustering.trimming import trim_weights
from stream_coreset.deadline import read_clock
from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.jit import Floats, Indices, as_readonly, fastmath_kernel
from stream_coreset.geometry.sparse_rows import is_sparse

# One step evaluates one point for one subset.
_STEPS_PER_SECOND, _MAX_SECONDS = 2 * 10**9, 60
_TRIMMING_STEP_FACTOR, _SUBSET_OVERHEAD_STEPS = 100, 50
_MAX_POINTS = 10_000


def search_all_subsets(problem: Problem, k: int, deadline: float) -> Indices:
    """Return the rows of the best centres. Raises `InvalidInput` if the search would miss `deadline`."""
    rows, weights = np.arange(len(problem.points)), problem.weights
    if problem.points.dtype != object and not is_sparse(problem.points):  # equal points give equal subsets
        _, rows, groups = np.unique(problem.points, return_index=True, return_inverse=True, axis=0)
        weights = np.bincount(groups.ravel(), weights).astype(np.float64)
    count, points = len(rows), problem.points[rows]
    k = min(k, count)
    subsets = math.comb(count, k)
    steps_per_subset = (count + _SUBSET_OVERHEAD_STEPS) * (_TRIMMING_STEP_FACTOR if problem.outliers else 1)
    # Near k = count there are few subsets, but many prefixes to extend.
    steps = math.comb(count + 1, k) * steps_per_subset
    seconds = max(0, min(_MAX_SECONDS, deadline - read_clock()))
    if steps > _STEPS_PER_SECOND * seconds or count > _MAX_POINTS:
        subset_text = f"{subsets:,}" if subsets < 10**18 else f"about 10^{math.log10(subsets):.0f}"
        raise InvalidInput(
            f"exhaustive search would try {subset_text} subsets of {k} among {count:,} rows, "
            f"past its limit of {seconds:.0f} seconds and {_MAX_POINTS:,} rows: "
            "use a smaller size or k, or local-search"
        )
    cost_table = problem.space.prepare_points(points).compute_costs(points)
    return rows.take(_find_best_subset(cost_table, as_readonly(weights), k, problem.outlier_weight))


@fastmath_kernel
def _find_best_subset(cost_table: Floats, weights: Floats, k: int, outlier_weight: float) -> Indices:
    count = len(cost_table)
    # costs[depth] holds each point's cost under the first `depth` choices.
    costs, choice, depth = np.full((k + 1, count), np.inf), np.full(k, -1), 0
    best, best_cost = np.arange(k), np.inf
    while depth >= 0:
        choice[depth] += 1
        chosen = choice[depth]
        if chosen > count - k + depth:
            depth -= 1
            continue
        total = 0.0
        for row in range(count):
            cost = (
                cost_table[chosen, row] if cost_table[chosen, row] < costs[depth, row] else costs[depth, row]
            )
            costs[depth + 1, row] = cost
            total += weights[row] * cost
        if depth + 1 < k:
            depth += 1
            choice[depth] = chosen
            continue
        if outlier_weight:
            total = (trim_weights(weights, costs[k], outlier_weight)[0] * costs[k]).sum()
        if total < best_cost:
            best, best_cost = choice.copy(), total
    return best
