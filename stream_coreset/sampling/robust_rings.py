"""Algorithms 2 and 3 of "Coreset for Robust Geometric Median": sampled outliers, and rings for the rest.

The inliers follow Huang, Li, Lu and Wu (2025): each cluster is cut into rings of doubling radius, a costly
ring is sampled uniformly, and each run of cheap rings shrinks to its nearest and farthest point.
"""

import math
from dataclasses import dataclass

import numpy as np

from stream_coreset.clustering.problem import Fit, Problem, compute_weighted_sum
from stream_coreset.clustering.solve import solve_problem
from stream_coreset.geometry.chunked_points import ChunkedPoints
from stream_coreset.geometry.jit import Floats, Indices
from stream_coreset.geometry.space import Points
from stream_coreset.sampling.reference import draw_probe, inflate_outlier_fraction
from stream_coreset.sampling.sample import Sample
from stream_coreset.sampling.sensitivity import allocate_sample_sizes, compute_inclusion_probabilities

# The paper does not split its budget. Outliers get this many times their share of the weight, up to a half.
_OUTLIER_OVERSAMPLING = 2.0
# A ring is cheap if its cost would earn it fewer samples than the two that it shrinks to.
_MIN_RING_SAMPLES = 2


@dataclass(frozen=True)
class RobustConditions:
    """Whether this input meets the assumptions of the paper's guarantees."""

    enough_inliers: bool
    """n ≥ 4m, which one centre needs."""
    assumption_holds: bool
    """Assumption 1.4, for k centres: each cluster has 4m inliers, none above 4k times the mean cost."""

    @classmethod
    def from_fit(cls, problem: Problem, fit: Fit) -> "RobustConditions":
        min_weight = 4 * problem.outlier_weight * (1 - 1e-12)
        inlier_costs, mean_cost = fit.nearest.costs[fit.weights > 0], fit.cost / fit.weights.sum()
        is_large = fit.sum_by_cluster(fit.weights).min() >= min_weight
        is_compact = inlier_costs.max() <= 4 * len(fit.centers) * mean_cost
        return cls(bool(problem.weights.sum() >= min_weight), bool(is_large and is_compact))


def compute_robust_size(k: int, epsilon: float, dimensions: int | None, power: int) -> int:
    """Return k²·min(1/ε², d)/ε^(2z), the paper's bound without its logarithms."""
    return math.ceil(k**2 * min(epsilon**-2, dimensions or math.inf) / epsilon ** (2 * power))


def fit_approximate_solution(problem: Problem, k: int, rng: np.random.Generator) -> Fit:
    """Solve on a probe sample and evaluate the centres on all points (step 1)."""
    points, weights = ChunkedPoints([problem.points]), problem.weights
    probe = Problem(problem.space, *draw_probe(points, weights, weights, k, rng), problem.outliers)
    centers: Points = solve_problem(inflate_outlier_fraction(probe), k, "auto", rng, math.inf).centers
    return problem.build_fit(centers, points.find_nearest(problem.space.build_finder(centers)))


def draw_robust_sample(problem: Problem, fit: Fit, size: int, rng: np.random.Generator) -> Sample:
    outlier_weights = problem.weights - fit.weights
    outliers = np.flatnonzero(outlier_weights)
    quota = min(len(outliers), math.ceil(size * min(_OUTLIER_OVERSAMPLING * problem.outliers, 0.5)))
    parts = sample_rings(fit, size - quota, problem.space.power, rng)
    return concatenate_samples(
        [*parts, _draw_uniform_sample(outliers, outlier_weights, quota, rng)] if quota else parts
    )


def sample_rings(
    fit: Fit, size: int, power: int, rng: np.random.Generator, by_cost: bool = True
) -> list[tuple[Indices, Floats]]:
    """Sample at most `size` inliers, as (rows, weights) for each ring or run. Needs two rows per cluster."""
    costs, threshold = fit.nearest.costs, _MIN_RING_SAMPLES * fit.cost / size
    rings = [_split_into_rings(rows, costs, power) for rows in fit.group_rows_by_cluster() if len(rows)]
    while True:
        costly, runs = _partition_rings_by_cost(rings, fit, threshold)
        if len(costly) + 2 * len(runs) <= size or not costly:
            break
        threshold *= 2
    parts = [_reduce_to_two_points(rows, fit) for rows in runs]
    if costly:
        labels = np.repeat(np.arange(len(costly)), [len(rows) for rows in costly])
        shares = [compute_weighted_sum(fit.weights[rows], costs[rows]) if by_cost else 1.0 for rows in costly]
        masses = (shares / np.bincount(labels))[labels]
        starts = np.searchsorted(labels, np.arange(len(costly)))
        sizes = allocate_sample_sizes(
            masses, starts, min(size - sum(len(rows) for rows, _ in parts), len(labels))
        )
        parts += [
            _draw_uniform_sample(rows, fit.weights, count, rng)
            for rows, count in zip(costly, sizes, strict=True)
        ]
    return parts


def concatenate_samples(parts: list[tuple[Indices, Floats]]) -> Sample:
    rows, weights = map(np.concatenate, zip(*parts, strict=True))
    strata = -1 - np.repeat(np.arange(len(parts), dtype=np.int32), [len(part_rows) for part_rows, _ in parts])
    return Sample(rows, weights, strata)


def _split_into_rings(rows: Indices, costs: Floats, power: int) -> list[Indices]:
    octaves = np.where(costs[rows] > 0, np.frexp(costs[rows] ** (1 / power))[1], -2000).astype(np.int16)
    order = np.argsort(octaves, kind="stable")
    return np.split(rows[order], 1 + np.flatnonzero(np.diff(octaves[order])))


def _partition_rings_by_cost(
    rings: list[list[Indices]], fit: Fit, threshold: float
) -> tuple[list[Indices], list[Indices]]:
    costly: list[Indices] = []
    runs: list[list[Indices]] = []
    for cluster in rings:
        cheap: list[Indices] = []
        for rows in cluster:
            if compute_weighted_sum(fit.weights[rows], fit.nearest.costs[rows]) > threshold:
                costly.append(rows)
                runs, cheap = [*runs, cheap], []
            else:
                cheap.append(rows)
        runs.append(cheap)
    return costly, [np.concatenate(run) for run in runs if run]


def _reduce_to_two_points(rows: Indices, fit: Fit) -> tuple[Indices, Floats]:
    """Return the nearest and farthest of `rows`, weighted to preserve their total weight and cost."""
    costs, weights = fit.nearest.costs[rows], fit.weights[rows]
    span = np.ptp(costs)
    far_weight = compute_weighted_sum(weights, (costs - costs.min()) / span) if span else 0.0
    pair = np.array([weights.sum() - far_weight, far_weight])
    return rows[[costs.argmin(), costs.argmax()]][pair > 0], pair[pair > 0]


def _draw_uniform_sample(
    rows: Indices, weights: Floats, count: int, rng: np.random.Generator
) -> tuple[Indices, Floats]:
    """Draw `count` distinct rows in proportion to weight, systematically along a random order."""
    rows = rng.permutation(rows)
    probabilities = compute_inclusion_probabilities(weights[rows], int(count))
    indices = np.searchsorted(np.cumsum(probabilities), np.arange(count) + 1 - rng.random())
    indices = np.unique(np.minimum(indices, len(rows) - 1))
    return rows[indices], weights[rows[indices]] / probabilities[indices]
