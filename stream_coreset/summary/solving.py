"""Fit centres to a view of a coreset, and turn a fit into a `Solution`."""

import math
from collections.abc import Sequence
from dataclasses import astuple, replace

import numpy as np

from stream_coreset.clustering.cluster_statistics import compute_cluster_statistics
from stream_coreset.clustering.lift import compute_lifted_centers, lift_to_means, lift_to_points
from stream_coreset.clustering.matching import match_clusters
from stream_coreset.clustering.problem import Fit
from stream_coreset.clustering.solve import count_affordable_rows, solve_problem
from stream_coreset.clustering.warm_start import solve_from_centers
from stream_coreset.deadline import read_clock
from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.jit import Indices
from stream_coreset.geometry.space import NearestCenters, Points
from stream_coreset.geometry.sparse_rows import is_sparse, to_dense
from stream_coreset.geometry.vectors import VectorSpace
from stream_coreset.settings import ALGORITHMS, MAX_K, validate_choice, validate_integer
from stream_coreset.summary.arguments import create_rng, validate_k_values
from stream_coreset.summary.choose_k import search_k_range
from stream_coreset.summary.cost_interval import estimate_cost_interval
from stream_coreset.summary.overfitting import (
    check_rows_per_center,
    compute_correction_strength,
    correct_fit,
    estimate_radius_costs,
    get_max_k,
)
from stream_coreset.summary.results import CostEstimate, Curve
from stream_coreset.summary.rough_centers import (
    needs_rough_solution,
    select_rough_centers,
)
from stream_coreset.summary.solution import Solution, get_next_k
from stream_coreset.summary.view import CoresetView

_MAX_LIFT_MEMBERS = 2_000_000
_MIN_SUBSAMPLE_ROWS, _TIMED_CENTER_COUNT = 200, 256


def estimate_cost(view: CoresetView, fit: Fit, is_fitted: bool = False) -> CostEstimate:
    """Estimate the cost of `fit` on all points. `is_fitted` says that its centres came from these rows."""
    return _estimate_corrected_cost(view, fit, is_fitted)[1]


def _estimate_corrected_cost(view: CoresetView, fit: Fit, is_fitted: bool) -> tuple[Fit, CostEstimate]:
    low, high = estimate_cost_interval(view, fit)
    if is_fitted and (strength := compute_correction_strength(view, len(fit.centers))):
        fit = correct_fit(view, fit, strength)
    return fit, CostEstimate(fit.cost, low, max(high, fit.cost))


def build_solution(view: CoresetView, fit: Fit, is_fitted: bool = False) -> Solution:
    """Describe the clusters of `fit`, numbered from 0. `is_fitted` is as in `estimate_cost`."""
    k, exponent = len(fit.centers), 1 / view.space.power
    corrected, cost = _estimate_corrected_cost(view, fit, is_fitted)
    weights, costs, radius_costs = compute_cluster_statistics(corrected)
    if corrected is not fit:
        radius_costs = estimate_radius_costs(corrected)
    return Solution(
        settings=view.settings,
        space=view.space,
        centers=to_dense(fit.centers),
        ids=np.arange(k),
        next_id=k,
        weights=weights,
        costs=costs,
        radii=radius_costs**exponent,
        cost_estimate=cost,
        radius=math.pow(corrected.cost_cap, exponent),
        columns=view.columns,
        encoding=view.encoding,
        where=view.where,
        _fitted_on=None if corrected is fit else view.fingerprint,
    )


def is_fitted_on(centers: object, view: CoresetView) -> bool:
    """Return whether `centers` is a solution whose costs were corrected for overfitting to this view."""
    fingerprint = centers._fitted_on if isinstance(centers, Solution) else None
    return fingerprint is not None and fingerprint == view.fingerprint


def solve_view(
    view: CoresetView,
    k: int | Sequence[int] | None,
    algorithm: str,
    seed: int | None,
    deadline: float,
    previous: Solution | None = None,
) -> Solution:
    """Implement `Coreset.solve`. The centres of `previous` must be in the view's coordinates."""
    validate_choice("algorithm", algorithm, ALGORITHMS)
    seed = 0 if seed is None else seed
    if k is None:
        k = get_next_k(previous, view.settings.k) if previous else view.settings.k
    k = k.tolist() if isinstance(k, np.ndarray) else k
    ks = validate_k_values(k) if isinstance(k, Sequence) and not isinstance(k, str) else None
    k = ks[-1] if ks else validate_integer("k", k, 1, MAX_K)
    check_rows_per_center(view, k)
    max_k = get_max_k(view)
    if deadline < math.inf:
        row_count = count_subsample_rows(view, k, deadline)
        if (
            not ks
            and algorithm != "exhaustive"
            and needs_rough_solution(view, k, row_count, algorithm, previous)
        ):
            return _solve_roughly(view, k, row_count, create_rng(seed), previous, deadline)
        view = view.draw_subsample(max(row_count, k), create_rng(seed))
    problem, curve = view.search_problem, None
    points_per_row = view.design.count / len(view.design.weights)

    # Every k starts from the same seed, so solving for the suggested k alone gives the same clusters.
    def solve_for_k(k: int, deadline: float) -> Fit:
        fit = solve_problem(problem, k, algorithm, create_rng(seed), deadline, points_per_row)
        return view.problem.build_fit(fit.centers, fit.nearest) if problem.outliers else fit

    if ks:
        now = read_clock()
        search_deadline = (now + deadline) / 2 if previous else deadline
        fits, k, is_clear = search_k_range(solve_for_k, ks, max_k, search_deadline)
        estimates = [astuple(estimate_cost(view, fit, is_fitted=True)) for fit in fits.values()]
        costs, lows, highs = np.array(estimates).T
        # A larger k can always match a smaller one, whatever its own search found.
        costs, lows = np.minimum.accumulate(costs), np.minimum.accumulate(lows)
        curve = Curve(np.array(list(fits)), costs, lows, highs, k, is_clear)
    if previous:
        fit = solve_from_centers(problem, previous.centers, k, algorithm, create_rng(seed), deadline)
        fit = view.problem.build_fit(fit.centers, fit.nearest)
    else:
        fit = fits[k] if ks else solve_for_k(k, deadline)
    return replace(_assign_cluster_ids(view, fit, previous), curve=curve)


def count_subsample_rows(view: CoresetView, k: int, deadline: float) -> int:
    """Return how many rows a few passes with `k` centres can cover before `deadline`; possibly under `k`."""
    if (row_count := count_affordable_rows(view.problem, k, deadline)) <= k < len(view):
        timed_k = min(k, _TIMED_CENTER_COUNT)
        row_count = min(count_affordable_rows(view.problem, timed_k, deadline) * timed_k // k, k)
    return max(row_count, _MIN_SUBSAMPLE_ROWS)


def _solve_roughly(
    view: CoresetView,
    k: int,
    row_count: int,
    rng: np.random.Generator,
    previous: Solution | None,
    deadline: float,
) -> Solution:
    """Describe the centres of `select_rough_centers`. Those of `previous` keep their ids."""
    kept_ids, next_id = (previous.ids[:k], previous.next_id) if previous else (np.arange(0), 0)
    centers, subsample = select_rough_centers(view, k, row_count, rng, previous, deadline)
    fit, new_count = subsample.problem.evaluate_centers(centers), k - len(kept_ids)
    # Most clusters have too few measured rows for a radius of their own.
    radius_cost = np.quantile(fit.nearest.costs, 0.9, weights=fit.weights, method="inverted_cdf")
    return replace(
        build_solution(subsample, fit),
        ids=np.concatenate([kept_ids, next_id + np.arange(new_count)]),
        next_id=next_id + new_count,
        radii=np.full(k, radius_cost ** (1 / view.space.power)),
    )


def _assign_cluster_ids(view: CoresetView, fit: Fit, previous: Solution | None) -> Solution:
    """Drop empty clusters, keep the ids of those that persist from `previous`, and sort by id.

    New clusters are numbered in descending order of weight.
    """
    weights, _, radius_costs = compute_cluster_statistics(fit)
    clusters = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    ids, next_id = np.full(len(clusters), -1), previous.next_id if previous else 0
    if previous:
        radii = radius_costs[clusters] ** (1 / view.space.power)
        old, new = match_clusters(view.space, previous.centers, previous.radii, fit.centers[clusters], radii)
        ids[new] = previous.ids[old]
    new_clusters = np.flatnonzero(ids < 0)
    ids[new_clusters] = next_id + np.arange(len(new_clusters))
    order = np.argsort(ids)
    solution = build_solution(view, _reorder_clusters(view, fit, clusters[order]), is_fitted=True)
    return replace(solution, ids=ids[order], next_id=next_id + len(new_clusters))


def _reorder_clusters(view: CoresetView, fit: Fit, clusters: Indices) -> Fit:
    """Return the fit of `fit.centers[clusters]` without measuring every row again."""
    new_labels = np.full(len(fit.centers), -1, np.int32)
    new_labels[clusters] = np.arange(len(clusters))
    centers, labels = fit.centers[clusters], new_labels[fit.nearest.labels]
    costs, second_costs = fit.nearest.costs.copy(), fit.nearest.second_costs.copy()
    # A tie goes to the first centre, as it does in `Solution.assign`.
    if len(stale_rows := np.flatnonzero((labels < 0) | (costs == second_costs))):
        measured = view.space.prepare_points(view.problem.points[stale_rows]).find_nearest(centers)
        labels[stale_rows], costs[stale_rows], second_costs[stale_rows] = measured
    return view.problem.build_fit(centers, NearestCenters(labels, costs, second_costs))


def lift_centers(view: CoresetView, centers: Points, epsilon: float, rng: np.random.Generator) -> Solution:
    """Implement `Coreset.lift`."""
    problem, space = view.problem, view.space
    fit = view.search_problem.evaluate_centers(centers)
    if isinstance(space, VectorSpace) and space.has_means and not is_sparse(problem.points):
        if len(centers) * 3 / epsilon > _MAX_LIFT_MEMBERS:
            raise InvalidInput(
                f"epsilon is too small: centres times 3/epsilon may be at most {_MAX_LIFT_MEMBERS:,}"
            )
        members = lift_to_means(problem, fit, epsilon, rng)
        lifted = compute_lifted_centers(problem, members)
    else:
        members = lift_to_points(problem, fit, centers)
        lifted = problem.points[members[:, 0]]
    solution = build_solution(view, problem.evaluate_centers(lifted), is_fitted=True)
    return replace(solution, members=members if view.rows is None else view.rows[members])
