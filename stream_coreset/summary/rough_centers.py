"""Approximate centres, for a time limit that is too short for a few passes over all rows."""

import math

import numpy as np

from stream_coreset.clustering.center_update import update_centers
from stream_coreset.clustering.problem import Problem
from stream_coreset.clustering.progressive import is_large_problem
from stream_coreset.deadline import is_expired, read_clock
from stream_coreset.geometry.space import Points
from stream_coreset.sampling.two_level import MAX_FLAT_CENTERS, build_approximate_finder
from stream_coreset.summary.solution import Solution
from stream_coreset.summary.view import CoresetView

# With fewer rows for each centre, noisy means cost more than the misses of a two-level search.
_MIN_ROWS_PER_CENTER = 20
# The rest of the time is left for measuring the centres.
_SEARCH_TIME_FRACTION = 0.75
_MAX_STEPS = 10


def needs_rough_solution(
    view: CoresetView, k: int, row_count: int, algorithm: str, previous: Solution | None
) -> bool:
    """Return whether a solve on `row_count` rows would be worse than `select_rough_centers`."""
    if row_count < min(2 * k, len(view)):
        return k < len(view)
    is_noisy = row_count < min(_MIN_ROWS_PER_CENTER * k, len(view) * 3 // 4)
    return is_noisy and algorithm == "auto" and not previous and _allows_two_level_search(view.problem, k)


def select_rough_centers(
    view: CoresetView,
    k: int,
    row_count: int,
    rng: np.random.Generator,
    previous: Solution | None,
    deadline: float,
) -> tuple[Points, CoresetView]:
    """Return `k` centres, and a subsample of up to `row_count` rows to measure them on.

    The centres are those of `previous`, then random rows. Without `previous`, Lloyd steps improve them if a
    two-level search is fast enough.
    """
    problem = view.problem
    kept = previous.centers[:k] if previous else problem.points[:0]
    # A two-level search with its mean update takes about as long as this many distances.
    training_count = int(row_count * k / (4 * math.sqrt(k) + 64))
    if previous or not _allows_two_level_search(problem, k) or min(training_count, len(view)) < 2 * k:
        centers = np.concatenate([kept, _draw_points(problem, k - len(kept), rng)])
        return centers, view.draw_subsample(row_count, rng)
    order, row_count = rng.permutation(len(view)), min(row_count, len(view) // 4)
    # Means fit their own rows. So the measured rows include as large a share of those as all points do.
    spare_count = len(view) - row_count
    trained_share = min(
        training_count / view.design.count, spare_count / max(view.design.count - row_count, 1), 1
    )
    start = round(row_count * (1 - trained_share))
    rows = np.sort(order[start : start + training_count])
    training = Problem(problem.space, problem.points[rows], problem.weights[rows])
    return _run_two_level_lloyd(training, _draw_points(training, k, rng), deadline), view.select_subsample(
        order[:row_count]
    )


def _draw_points(problem: Problem, count: int, rng: np.random.Generator) -> Points:
    """Draw `count` points by weight, without replacement."""
    return problem.points[np.argsort(rng.exponential(size=len(problem.weights)) / problem.weights)[:count]]


def _allows_two_level_search(problem: Problem, k: int) -> bool:
    return k > MAX_FLAT_CENTERS and is_large_problem(problem, k)


def _run_two_level_lloyd(problem: Problem, centers: Points, deadline: float) -> Points:
    now, step_seconds = read_clock(), 0.0
    deadline = now + _SEARCH_TIME_FRACTION * (deadline - now)
    for _ in range(_MAX_STEPS):
        if is_expired(deadline - step_seconds):
            break
        started = read_clock()
        nearest = build_approximate_finder(problem.space, centers)(problem.points, None)
        centers = update_centers(problem, problem.build_fit(centers, nearest))
        step_seconds = read_clock() - started
    return centers
