"""Solve from an earlier solution, after more data has arrived or for another k."""

import numpy as np

from stream_coreset.clustering.breathing import remove_least_useful_centers
from stream_coreset.clustering.problem import Fit, Problem
from stream_coreset.clustering.progressive import is_large_problem, solve_progressively
from stream_coreset.clustering.seeding import select_additional_rows
from stream_coreset.clustering.solve import refine_fit, solve_problem
from stream_coreset.clustering.sparse_kmeans import is_sparse_kmeans, refine_sparse
from stream_coreset.deadline import is_expired
from stream_coreset.geometry.space import Points
from stream_coreset.geometry.sparse_rows import to_dense

# Many solutions have nearly equal costs, ranked by a few points. The previous solution is replaced only
# if the gain exceeds both the minimum and the sampling noise, or is decisive on its own.
_MIN_RELATIVE_GAIN, _STANDARD_ERRORS, _DECISIVE_RELATIVE_GAIN = 0.01, 4.0, 0.2
_MAX_SWAPS = 8


def solve_from_centers(
    problem: Problem,
    initial_centers: Points,
    k: int,
    algorithm: str,
    rng: np.random.Generator,
    deadline: float,
) -> Fit:
    """Solve starting from `initial_centers`, and move away from them only for a significant gain."""
    if algorithm not in ("auto", "kmeans++"):  # the other algorithms choose centres among the points
        return solve_problem(problem, k, algorithm, rng, deadline)
    if is_sparse_kmeans(problem):
        centers = to_dense(_resize_centers(problem, initial_centers, k, rng, deadline))
        current = problem.evaluate_centers(refine_sparse(problem, centers, deadline))
        return _compare_with_restart(problem, current, k, algorithm, rng, deadline)
    if is_large_problem(problem, k):
        if len(initial_centers) != k:
            initial_centers = _resize_centers(problem, initial_centers, k, rng, deadline)
        return solve_progressively(problem, k, rng, deadline, initial_centers)
    current = _resize_solution(problem, initial_centers, k, rng, deadline)
    # Swap single centres first, so that a new cluster changes few of the others.
    for _ in range(_MAX_SWAPS):
        if not current.cost or is_expired(deadline):
            return current
        grown = _resize_solution(problem, current.centers, k + 1, rng, deadline)
        if not _is_significantly_cheaper(
            problem, current, swapped := _resize_solution(problem, grown.centers, k, rng, deadline)
        ):
            break
        current = swapped
    return _compare_with_restart(problem, current, k, algorithm, rng, deadline)


def _compare_with_restart(
    problem: Problem, current: Fit, k: int, algorithm: str, rng: np.random.Generator, deadline: float
) -> Fit:
    if is_expired(deadline):
        return current
    restarted = solve_problem(problem, k, algorithm, rng, deadline)
    return restarted if current.cost and _is_significantly_cheaper(problem, current, restarted) else current


def _resize_centers(
    problem: Problem, centers: Points, k: int, rng: np.random.Generator, deadline: float
) -> Points:
    """Drop empty centres, then add or remove centres to reach `k`."""
    fit = problem.evaluate_centers(centers)
    if not (is_occupied := fit.sum_by_cluster(fit.weights) > 0).all():
        fit = problem.evaluate_centers(centers[is_occupied])
    if len(fit.centers) > k:
        return remove_least_useful_centers(problem, fit, k).centers
    added_count = k - len(fit.centers)
    added = select_additional_rows(
        problem,
        fit.nearest.costs,
        added_count,
        rng,
        candidates=16,
        keep=1 + added_count // 32,
        deadline=deadline,
    )
    return np.concatenate([fit.centers, problem.points[added]])


def _resize_solution(
    problem: Problem, centers: Points, k: int, rng: np.random.Generator, deadline: float
) -> Fit:
    """Resize `centers` to `k`, and converge to a local optimum."""
    fit = problem.evaluate_centers(_resize_centers(problem, centers, k, rng, deadline))
    if not fit.cost or is_expired(deadline):
        return fit
    fast_problem = problem.select_precision(fit)
    return refine_fit(problem, fast_problem, fast_problem.evaluate_centers(fit.centers), deadline)


def _is_significantly_cheaper(problem: Problem, current: Fit, other: Fit) -> bool:
    savings, weights = current.capped_costs - other.capped_costs, problem.weights
    # A heavy row stands for equal points, so its weight is capped in the variance.
    noise = np.sqrt((weights * np.minimum(weights, weights.mean()) * (savings / current.cost) ** 2).sum())
    return bool(
        1 - other.cost / current.cost
        > np.clip(_STANDARD_ERRORS * noise, _MIN_RELATIVE_GAIN, _DECISIVE_RELATIVE_GAIN)
    )
