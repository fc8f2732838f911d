"""Correct the costs and radii of centres that were fitted to few rows each.

A centre is nearer to the rows that it was fitted to than to the other points that those rows represent.
Leave-one-out costs estimate the difference.
"""

import numpy as np

from stream_coreset.clustering.problem import Fit
from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.jit import Floats
from stream_coreset.summary.view import CoresetView

# With fewer rows for each centre, the corrected radii hold under 85% of the points.
MIN_ROWS_PER_CENTER = 10
# With many rows for each centre the bias is small. The correction ramps up, so that cost curves stay smooth.
_ROWS_FOR_NO_CORRECTION, _ROWS_FOR_FULL_CORRECTION = 80, 40
# Leaving out one row does not undo the choice of cluster boundaries. Measured in benchmarks/estimates.py.
_BOUNDARY_FACTOR = 1.2
_RADIUS_QUANTILE = 0.9


def get_max_k(view: CoresetView) -> float:
    """Return the largest k whose cost and radii the view can estimate."""
    if view.is_subsample or view.has_exact_costs or (view.rows is None and not view.design.has_drawn_rows):
        return np.inf
    max_k = len(view) // MIN_ROWS_PER_CENTER
    # The stream's own k is always allowed on all rows: its `size` was chosen for that k.
    return max(max_k, view.settings.k) if view.rows is None else max_k


def check_rows_per_center(view: CoresetView, k: int) -> None:
    """Raise `InvalidInput`, naming the `size` needed, if the view has too few rows for `k` centres."""
    if k <= (max_k := get_max_k(view)):
        return
    row_count, min_row_count = len(view), k * MIN_ROWS_PER_CENTER
    min_size = -(-min_row_count * len(view.design.weights) // row_count)
    subject = "the summary has" if view.rows is None else "the filter leaves"
    smaller_k = f"use k={max_k:,} or less, or " if max_k else ""
    raise InvalidInput(
        f"k={k:,} needs at least {min_row_count:,} kept rows to estimate its cost and radii, but {subject} "
        f"{row_count:,}; {smaller_k}build the summary with size={min_size:,} or more"
    )


def compute_correction_strength(view: CoresetView, k: int) -> float:
    """Return how much of the correction `k` fitted centres need: 0 for none, up to 1."""
    if not view.design.has_drawn_rows:
        return 0.0
    ramp = _ROWS_FOR_NO_CORRECTION - _ROWS_FOR_FULL_CORRECTION
    return min(max((_ROWS_FOR_NO_CORRECTION - len(view) / k) / ramp, 0.0), 1.0)


def correct_fit(view: CoresetView, fit: Fit, strength: float) -> Fit:
    """Return `fit` with each row's cost moved towards the cost that it would have as an unseen point."""
    labels, costs, second_costs = fit.nearest
    weights = view.problem.weights
    other_weights = fit.sum_by_cluster(fit.weights)[labels] - fit.weights
    has_others = other_weights > 1e-12 * weights
    # Without a row, the mean of its cluster moves away from it by this factor.
    distance_factors = 1 + fit.weights / np.where(has_others, other_weights, np.inf)
    # A medoid does not move. It has cost 0, but the points that it represents are typical of its cluster.
    is_medoid = (costs == 0) & (fit.sum_by_cluster(1.0 * (costs == 0))[labels] == 1)
    has_medoid = fit.sum_by_cluster(1.0 * is_medoid)[labels] > 0
    left_out_costs = costs * np.where(has_medoid, 1, distance_factors**view.space.power)
    mean_costs = fit.sum_by_cluster(fit.weights * costs)[labels] / np.where(has_others, other_weights, np.inf)
    left_out_costs = np.where(has_others, np.where(is_medoid, mean_costs, left_out_costs), np.inf)
    left_out_costs = np.minimum(left_out_costs, second_costs)
    is_sampled = view.design.is_sampled if view.rows is None else view.design.is_sampled[view.rows]
    is_corrected = is_sampled & (fit.weights > 0) & np.isfinite(left_out_costs)
    gains = np.where(is_corrected, left_out_costs - costs, 0.0)
    # The extra factor is for small gains: no row costs more than it does at its second nearest centre.
    corrected_costs = np.minimum(costs + strength * _BOUNDARY_FACTOR * gains, second_costs)
    return view.problem.build_fit(fit.centers, fit.nearest._replace(costs=corrected_costs))


def estimate_radius_costs(fit: Fit) -> Floats:
    """Estimate, for each cluster, the cost below which 90% of its unseen points lie.

    The i-th smallest of n values has i/(n + 1) of the population below it, not i/n.
    """
    radius_costs = np.zeros(len(fit.centers))
    for label, rows in enumerate(fit.group_rows_by_cluster()):
        if len(rows):
            rows = rows[np.argsort(fit.nearest.costs[rows])]
            shares = fit.weights[rows] / fit.weights[rows].sum()
            row_share = (shares**2).sum()
            positions = (np.cumsum(shares) + (row_share - shares) / 2) / (1 + row_share)
            radius_costs[label] = np.interp(_RADIUS_QUANTILE, positions, fit.nearest.costs[rows])
    return radius_costs
