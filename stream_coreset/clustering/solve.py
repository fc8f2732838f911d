"""Choose `k` centres for weighted points."""

import math
from dataclasses import replace

import numpy as np

from stream_coreset.clustering.breathing import run_breathing_kmeans
from stream_coreset.clustering.exhaustive import search_all_subsets
from stream_coreset.clustering.lloyd import run_lloyd
from stream_coreset.clustering.local_search import run_local_search, run_local_search_plus_plus
from stream_coreset.clustering.problem import Fit, Problem, compute_weighted_sum
from stream_coreset.clustering.progressive import is_large_problem, is_wide_problem, solve_progressively
from stream_coreset.clustering.robust_median import compute_robust_median
from stream_coreset.clustering.seeding import select_seed_rows
from stream_coreset.clustering.sparse_kmeans import is_sparse_kmeans, solve_sparse
from stream_coreset.deadline import is_expired, read_clock
from stream_coreset.geometry.vectors import VectorSpace

_RESTARTS, _MAX_K_FOR_RESTARTS = 3, 32
_MAX_K_FOR_WIDE_RESTART = 16
# The cost at the second nearest centres over that at the nearest, and the mean squared cost over the squared
# mean cost. On embeddings and MNIST, both are under 1.5.
_MAX_SEPARATION, _MAX_DISPERSION = 1.6, 1.6
_COARSE_TOLERANCE, _FINE_TOLERANCE = 1e-3, 2e-5
# In multiplications: a few milliseconds.
_NEGLIGIBLE_PASS_WORK = 2 * 10**7
# In multiplications: a few microseconds. A shorter pass does not justify compiling the float32 kernels.
_MIN_FLOAT32_PASS_WORK = 2**15
_TIMED_ROW_COUNT, _TIMED_CENTER_COUNT, _MIN_PASS_COUNT = 256, 512, 6


def solve_problem(
    problem: Problem,
    k: int,
    algorithm: str,
    rng: np.random.Generator,
    deadline: float,
    points_per_row: float = 1.0,
) -> Fit:
    """Return at most `k` centres. At `deadline`, on `read_clock`, return the best found so far.

    `points_per_row` is as in `solve_progressively`.
    """
    space, points = problem.space, problem.points
    if algorithm == "exhaustive":
        return problem.evaluate_centers(points[search_all_subsets(problem, k, deadline)])
    if algorithm == "auto" and k == space.power == 1 and _is_one_dimensional(problem):
        order = np.argsort(points[:, 0])
        return problem.evaluate_centers(
            np.array(
                [[compute_robust_median(points[order, 0], problem.weights[order], problem.outlier_weight)]]
            )
        )
    if algorithm == "auto" and is_sparse_kmeans(problem):
        return solve_sparse(problem, k, rng, deadline)
    if algorithm == "auto" and is_large_problem(problem, k):
        return solve_progressively(problem, k, rng, deadline, points_per_row=points_per_row)
    if algorithm == "auto" and is_wide_problem(problem, k):
        return _solve_wide_problem(problem, k, rng, deadline, points_per_row)
    # Seeding gets at most a third of the time, since the steps that follow it cannot stop midway.
    rows = select_seed_rows(problem, k, rng, deadline=(2 * read_clock() + deadline) / 3)
    seeded = problem.evaluate_centers(points[rows])
    if seeded.cost == 0 or is_expired(deadline):
        return seeded
    fast_problem = problem.select_precision(seeded) if k * points.size >= _MIN_FLOAT32_PASS_WORK else problem
    if algorithm == "local-search" or (algorithm == "auto" and space.definition.is_lookup):
        return problem.evaluate_centers(points[run_local_search(fast_problem, rows, rng, deadline)])
    if algorithm == "local-search++":
        return problem.evaluate_centers(points[run_local_search_plus_plus(fast_problem, rows, rng, deadline)])
    if algorithm == "kmeans++" or isinstance(space, VectorSpace):
        fast_problem = replace(fast_problem, uses_estimates=True)
        best = _run_restarts(fast_problem, seeded, algorithm == "auto", rng, deadline)
    else:  # each centre tried is a graph search, or a Python call for every point
        best = fast_problem.evaluate_centers(
            points[run_local_search_plus_plus(fast_problem, rows, rng, deadline)]
        )
    return refine_fit(problem, fast_problem, best, deadline)


def _solve_wide_problem(
    problem: Problem, k: int, rng: np.random.Generator, deadline: float, points_per_row: float
) -> Fit:
    """Solve progressively, and search further unless the clusters overlap.

    Where they overlap, as in embeddings, local optima differ by under 1%. With separated clusters or distant
    rows, the choice of which ones get a centre changes the cost by several percent.
    """
    best = solve_progressively(problem, k, rng, deadline, points_per_row=points_per_row)
    if best.cost == 0 or is_expired(deadline):
        return best
    if not _has_overlapping_clusters(best):
        fast_problem = replace(problem.select_precision(best), uses_estimates=True)
        best = _run_restarts(fast_problem, best, True, rng, deadline)
        return refine_fit(problem, fast_problem, best, deadline)
    if k > _MAX_K_FOR_WIDE_RESTART:
        return best
    restarted = solve_progressively(problem, k, rng, deadline, points_per_row=points_per_row)
    return min(best, restarted, key=lambda fit: fit.cost)


def _has_overlapping_clusters(fit: Fit) -> bool:
    """Return whether rows are nearly as far from their own centre as from the next, and all about as far."""
    _, costs, second_costs = fit.nearest
    separation = compute_weighted_sum(fit.weights, second_costs) / fit.cost
    dispersion = compute_weighted_sum(fit.weights, (costs / fit.cost) ** 2) * fit.weights.sum()
    return bool(separation < _MAX_SEPARATION and dispersion < _MAX_DISPERSION)


def refine_fit(problem: Problem, fast_problem: Problem, fit: Fit, deadline: float) -> Fit:
    """Converge in the arithmetic of `fast_problem`, then take a last step in that of `problem`."""
    if not is_expired(deadline):
        fit = run_lloyd(fast_problem, fit, _FINE_TOLERANCE if len(fit.centers) > 1 else 1e-9, deadline)
    fit = problem.evaluate_centers(fit.centers)
    return fit if is_expired(deadline) else run_lloyd(problem, fit, np.inf, deadline)


def _run_restarts(
    problem: Problem, seeded: Fit, use_breathing: bool, rng: np.random.Generator, deadline: float
) -> Fit:
    k, fits = len(seeded.centers), list[Fit]()
    # With many centres the cost varies little between restarts.
    while len(fits) < (1 if use_breathing and k > _MAX_K_FOR_RESTARTS else _RESTARTS):
        centers = (
            problem.points[select_seed_rows(problem, k, rng, deadline=deadline)] if fits else seeded.centers
        )
        fit = run_lloyd(problem, problem.evaluate_centers(centers), _COARSE_TOLERANCE, deadline)
        fits.append(run_breathing_kmeans(problem, fit, rng, deadline) if use_breathing else fit)
        fits.sort(key=lambda fit: fit.cost)
        is_confirmed = (
            use_breathing and len(fits) > 1 and fits[1].cost <= fits[0].cost * (1 + _COARSE_TOLERANCE)
        )
        if is_confirmed or is_expired(deadline):
            break
    return fits[0]


def _is_one_dimensional(problem: Problem) -> bool:
    return problem.space.definition.is_scalable and problem.points.shape[1] == 1


def count_affordable_rows(problem: Problem, k: int, deadline: float) -> int:
    """Return how many rows a solve for `k` centres can process before `deadline`: all, if time allows.

    A nearest-centre pass cannot stop early, so its speed is measured on a few rows.
    """
    row_count = len(problem.points)
    if deadline == math.inf or k * problem.points.size < _NEGLIGIBLE_PASS_WORK:
        return row_count
    sample = problem.points[np.arange(0, row_count, 1 + row_count // _TIMED_ROW_COUNT)]
    centers = problem.points[np.arange(min(k, row_count, _TIMED_CENTER_COUNT))]
    find_nearest = problem.space.build_finder(centers)
    find_nearest(sample[:1], None)  # loads the kernels
    started = read_clock()
    find_nearest(sample, None)
    now = read_clock()
    seconds_per_row = max(now - started, 1e-9) / len(sample) * k / len(centers)
    affordable = (deadline - now) / (_MIN_PASS_COUNT * seconds_per_row)
    return min(row_count, max(int(affordable), k))
