"""A partition of a coreset's rows into cells, with sums over each cell and their variances."""

from typing import NamedTuple

import numpy as np

from stream_coreset.clustering.center_update import update_centers
from stream_coreset.clustering.problem import Fit, Problem, group_rows_by_label
from stream_coreset.deadline import is_expired
from stream_coreset.geometry.jit import Floats, Indices, Mask
from stream_coreset.geometry.space import NearestCenters, Points
from stream_coreset.summary.tree.merge_reduce import RUN_VARIANCE
from stream_coreset.summary.view import CoresetView

_RECENTERING_STEPS = 3


class CellPartition(NamedTuple):
    """Each row's cell. The weights of `problem` sum to 1; `weights` is the same, but zero for outliers."""

    view: CoresetView
    problem: Problem
    labels: Indices
    weights: Floats

    @classmethod
    def from_fit(cls, view: CoresetView, fit: Fit, radius: float) -> "CellPartition":
        """Make one cell for each centre of `fit`. Rows beyond `radius` are outliers."""
        problem = Problem(view.space, view.problem.points, view.problem.weights / view.problem.weights.sum())
        is_inlier = fit.nearest.costs ** (1 / view.space.power) <= radius
        return cls(view, problem, fit.nearest.labels, problem.weights * is_inlier)

    def reassign_rows(self, label: int | Indices, rows: Mask) -> "CellPartition":
        """Move `rows` to the cell `label`, even if they were outliers."""
        weights = np.where(rows, self.problem.weights, self.weights)
        return self._replace(labels=np.where(rows, label, self.labels).astype(np.int32), weights=weights)

    def include_nearby_outliers(self, centers: Points, radius: float) -> "CellPartition":
        """Move each outlier that is within `radius` of one of `centers` into that cell."""
        if self.weights.all():
            return self
        labels, costs, _ = self.problem.prepared_points.find_nearest(centers)
        is_near = costs ** (1 / self.problem.space.power) <= radius
        return self.reassign_rows(labels, (self.weights == 0) & is_near)

    def sum_by_cell(self, cell_count: int, values: Floats | float = 1.0) -> Floats:
        """Return the weighted sum of `values` in each cell: by default, each cell's share."""
        return np.bincount(self.labels, self.weights * values, cell_count).astype(np.float64)

    def compute_row_costs(self, centers: Points) -> Floats:
        """Return each row's cost at the centre of its own cell."""
        costs = np.zeros(len(self.labels))
        for label, rows in enumerate(group_rows_by_label(self.labels, self.problem.weights, len(centers))):
            if len(rows):
                prepared = self.problem.space.prepare_points(self.problem.points[rows])
                costs[rows] = prepared.compute_costs(centers[label : label + 1])[0]
        return costs

    def recompute_centers(self, centers: Points, deadline: float) -> Points:
        """Return the best centre of each cell, starting from `centers`."""
        has_means = getattr(self.problem.space, "has_means", False)
        for _ in range(1 if has_means else _RECENTERING_STEPS):
            # A mean does not depend on the costs.
            costs = np.zeros(len(self.labels)) if has_means else self.compute_row_costs(centers)
            fit = Fit(centers, NearestCenters(self.labels, costs, costs), self.weights, 0.0)
            centers = update_centers(self.problem, fit)
            if is_expired(deadline):
                break
        return centers

    def estimate_sum_variances(self, cell_count: int, values: Floats) -> Floats:
        """Estimate the variance of `sum_by_cell(cell_count, values)`, from sampling and from the input."""
        values = values * (self.weights > 0)
        shares, strata, labels = self.problem.weights, self.view.strata, self.labels
        # Sampling variance, from differences between successive rows of a stratum.
        pair_weights = shares[1:] * shares[:-1] * ((strata[1:] == strata[:-1]) & (strata[1:] != 0))
        same_cell = labels[1:] == labels[:-1]
        variances = np.bincount(
            labels[1:], pair_weights * (values[1:] - same_cell * values[:-1]) ** 2, cell_count
        )
        variances += np.bincount(labels[:-1], pair_weights * ~same_cell * values[:-1] ** 2, cell_count)
        units = np.where(strata == 0, self.sampling_units, self.base_sampling_unit)
        return variances + self.sum_by_cell(cell_count, units * values**2)

    @property
    def sampling_units(self) -> Floats:
        return compute_sampling_units(self.view)

    @property
    def base_sampling_unit(self) -> float:
        return compute_base_sampling_unit(self.view)


def compute_sampling_units(view: CoresetView) -> Floats:
    """Return, for each row, the share of one independent draw. Merging equal points does not increase it."""
    shares, is_drawn = view.problem.weights / view.problem.weights.sum(), view.strata != 0
    # After reservoir sampling, a row that the last stage kept for certain was still drawn, and is heavy.
    factor = 1.0 if view.design.weight_noise else 0.5
    max_unit = max(
        factor * shares[is_drawn].mean() if is_drawn.any() else 0.0, compute_base_sampling_unit(view)
    )
    return np.asarray(np.where(is_drawn, shares, np.minimum(shares, max_unit)))


def compute_base_sampling_unit(view: CoresetView) -> float:
    """Return the share of one input point, plus that of one draw of the first sampling stage."""
    design = view.design
    # The variation of input weights is unknown, so weighted input counts as one point for each row.
    point_count = design.count if design.has_unit_weights else len(design.weights)
    unit = 1 / point_count + design.weight_noise / RUN_VARIANCE
    return unit * design.total_weight / float(view.problem.weights.sum())
