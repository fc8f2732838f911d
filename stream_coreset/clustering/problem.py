"""Weighted points to cluster, and the evaluation of centres on them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from stream_coreset.clustering.trimming import trim_weights
from stream_coreset.geometry.jit import Floats, Indices, as_readonly, fastmath_kernel, nonallocating_kernel
from stream_coreset.geometry.space import NearestCenters, Points, PreparedPoints, Space, to_float64_points
from stream_coreset.geometry.vectors import VectorSpace


@dataclass(frozen=True, eq=False)
class Fit:
    """Centres, each point's nearest centres, and the inlier weights that `cost` counts.

    `cost_cap` is the cost at the trimming radius, beyond which points are outliers.
    """

    centers: Points
    nearest: NearestCenters
    weights: Floats
    cost: float
    cost_cap: float = math.inf

    @cached_property
    def capped_costs(self) -> Floats:
        return (
            self.nearest.costs if self.cost_cap == math.inf else np.minimum(self.nearest.costs, self.cost_cap)
        )

    def sum_by_cluster(self, values: Floats) -> Floats:
        return sum_by_label(self.nearest.labels, values, len(self.centers))

    def group_rows_by_cluster(self) -> list[Indices]:
        return group_rows_by_label(self.nearest.labels, self.weights, len(self.centers))


def sum_by_label(labels: Indices, values: Floats, count: int) -> Floats:
    return np.bincount(labels, values, count).astype(np.float64, copy=False)


def group_rows_by_label(labels: Indices, weights: Floats, count: int) -> list[Indices]:
    """Return, for each label below `count`, its rows of positive weight."""
    rows, ends = sort_rows_by_label(labels, weights, count)
    return [rows[start:end] for start, end in pairwise([0, *ends.tolist()])]


def sort_rows_by_label(labels: Indices, weights: Floats, count: int) -> tuple[Indices, Indices]:
    """Return the rows of positive weight sorted by label, and the end offset of each label."""
    rows, offsets = np.empty(len(labels), np.int64), np.zeros(count + 1, np.int64)
    _run_counting_sort(labels, as_readonly(weights), rows, offsets)
    return rows[: offsets[count]], offsets[:count]


@nonallocating_kernel
def _run_counting_sort(labels: Indices, weights: Floats, rows: Indices, offsets: Indices) -> None:
    for row in range(len(labels)):
        offsets[labels[row] + 1] += weights[row] > 0
    for label in range(len(offsets) - 1):
        offsets[label + 1] += offsets[label]
    for row in range(len(labels)):
        if weights[row] > 0:
            rows[offsets[labels[row]]] = row
            offsets[labels[row]] += 1


@dataclass(frozen=True, eq=False)
class Problem:
    """Weighted points in a space. `outliers` is the fraction of the weight that a cost leaves out.

    With `uses_estimates`, centres are evaluated with `estimate_nearest`.
    """

    space: Space
    points: Points
    weights: Floats
    outliers: float = 0.0
    uses_estimates: bool = False

    @cached_property
    def prepared_points(self) -> PreparedPoints:
        return self.space.prepare_points(self.points)

    @cached_property
    def coordinates(self) -> Floats:
        assert isinstance(self.space, VectorSpace)
        return self.space.embed_points(to_float64_points(self.points))

    @cached_property
    def outlier_weight(self) -> float:
        return self.outliers * float(self.weights.sum())

    def evaluate_centers(self, centers: Points) -> Fit:
        prepared = self.prepared_points
        search = prepared.estimate_nearest if self.uses_estimates else prepared.find_nearest
        return self.build_fit(centers, search(centers))

    def build_fit(self, centers: Points, nearest: NearestCenters) -> Fit:
        weights, cost_cap = self.trim_outliers(nearest.costs)
        return Fit(
            to_float64_points(centers),
            nearest,
            weights,
            compute_weighted_sum(weights, nearest.costs),
            cost_cap,
        )

    def trim_outliers(self, costs: Floats) -> tuple[Floats, float]:
        """Return the weights of the inliers under `costs`, and the largest inlier cost."""
        return (
            trim_weights(as_readonly(self.weights), costs, self.outlier_weight)
            if self.outliers
            else (self.weights, math.inf)
        )

    def select_precision(self, fit: Fit) -> "Problem":
        """Return this problem with the fastest arithmetic that resolves costs like those of `fit`."""
        return replace(self, space=self.space.select_precision(fit.centers, fit.cost / self.weights.sum()))


@fastmath_kernel
def sum_products(weights: Floats, values: Floats) -> float:
    total = 0.0
    for index in range(len(weights)):
        total += weights[index] * values[index]
    return total


def compute_weighted_sum(weights: Floats, values: Floats) -> float:
    """Compute a dot product that, unlike BLAS, starts no threads and has reproducible rounding."""
    return sum_products(as_readonly(weights), values)


def draw_rows(masses: Floats, count: int, rng: np.random.Generator) -> Indices:
    """Draw `count` rows independently, in proportion to `masses`."""
    cumulative = np.cumsum(masses)
    rows: Indices = np.searchsorted(cumulative, (1 - rng.random(count)) * cumulative[-1])
    return rows


def draw_weighted_sample(
    weights: Floats, masses: Floats, size: int, rng: np.random.Generator
) -> tuple[Indices, Floats]:
    """Return up to `size` ascending rows, drawn in proportion to `masses`, and their unbiased weights."""
    if len(weights) <= size:
        return np.arange(len(weights)), weights
    cumulative = np.cumsum(masses)
    step = cumulative[-1] / size
    thresholds = np.minimum((np.arange(size) + 1 - rng.random(size)) * step, cumulative[-1])
    draws = np.searchsorted(cumulative, thresholds)
    starts = np.flatnonzero(np.diff(draws, prepend=-1))
    rows, repeats = draws[starts], np.diff(starts, append=size)
    return rows, weights[rows] * repeats * step / masses[rows]
