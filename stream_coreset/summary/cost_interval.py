"""The 95% confidence interval of a clustering cost."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from stream_coreset.clustering.problem import Fit, Problem
from stream_coreset.distance_metrics import Norm, get_metric
from stream_coreset.formatting import Z_95
from stream_coreset.geometry.jit import as_readonly
from stream_coreset.geometry.sparse_rows import is_sparse
from stream_coreset.geometry.vectors import VectorSpace
from stream_coreset.parallel import run_in_ranges
from stream_coreset.sampling.local_coordinates import MAX_COORDINATES
from stream_coreset.summary.cost_interval_kernels import (
    estimate_cost_variance,
    estimate_optimism,
    score_center_fit,
)
from stream_coreset.summary.view import CoresetView

_MIN_TASK_VALUES = 2**21


def estimate_cost_interval(view: CoresetView, fit: Fit) -> tuple[float, float]:
    """Return the bounds of `fit.cost` on all points. The upper bound allows for centres fitted to `view`."""
    if view.has_exact_costs:
        return fit.cost, fit.cost
    problem, space, strata, labels = view.problem, view.space, view.strata, fit.nearest.labels
    metric, is_calibrated = get_metric(space.metric), view.is_sampled_geometry and view.rows is None
    is_smooth = metric.norm == Norm.SQUARED_L2
    is_unmatched = bool(
        not (is_smooth and is_calibrated) or problem.points.shape[1] > MAX_COORDINATES or strata.min() < 0
    )
    # The trimmed cost is the capped cost minus a constant, so both have the same variance.
    costs, second_costs = fit.capped_costs, fit.nearest.second_costs
    unit = max(fit.cost, fit.cost_cap if problem.outliers else 0.0) or 1.0
    if is_calibrated:
        weights, noise = as_readonly(problem.weights), view.design.weight_noise
        variance = estimate_cost_variance(weights, costs, labels, strata, unit, is_unmatched, noise)
    else:
        variance = view.estimate_sum_variance(costs / unit)
    margin = Z_95 * unit * math.sqrt(variance)
    below, above = (math.hypot(margin, error) for error in _estimate_trimming_error(problem, fit))

    if problem.outliers:
        second_costs = np.minimum(second_costs, fit.cost_cap)
    optimism = estimate_optimism(
        as_readonly(fit.weights), costs, second_costs, labels, strata, len(fit.centers), is_unmatched
    )
    if isinstance(space, VectorSpace) and is_smooth and not is_sparse(problem.points):
        weights = fit.weights if space.has_means else fit.weights * space.compute_gradient_weights(costs)
        points = as_readonly(space.projection.to_kernel_input(problem.points))
        scales, centers = (
            space.projection.compute_row_scales(points),
            as_readonly(space.embed_points(fit.centers)),
        )
        scores, k = np.empty(len(centers)), len(centers)
        score_range = partial(
            score_center_fit,
            points,
            scales,
            centers,
            labels,
            as_readonly(weights),
            metric.is_spherical,
            scores,
        )
        thread_count = min(space.thread_count, 1 + points.size // _MIN_TASK_VALUES)
        run_in_ranges(score_range, k, -(-k // thread_count), thread_count)
        optimism *= scores
    return max(fit.cost - below, 0.0), fit.cost + above + float(optimism.sum())


def _estimate_trimming_error(problem: Problem, fit: Fit) -> tuple[float, float]:
    """Return how far the cost falls and rises if the trimmed weight is off by one row.

    That is negligible unless the trimming radius lies in a gap, where a few points decide the cost.
    """
    if not problem.outliers:
        return 0.0, 0.0
    boundary_weights = problem.weights[fit.nearest.costs >= fit.cost_cap]
    row_share = min(float(boundary_weights.mean()) / float(problem.weights.sum()), problem.outliers)
    lower_cost, higher_cost = (
        replace(problem, outliers=problem.outliers + change).build_fit(fit.centers, fit.nearest).cost
        for change in (row_share, -row_share)
    )
    return fit.cost - lower_cost, higher_cost - fit.cost
