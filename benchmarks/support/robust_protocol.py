"""The protocol of "Coreset for Robust Geometric Median", and its baselines that keep every outlier."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import stream_coreset as sc
from benchmarks.support.datasets import load_dataset
from benchmarks.support.reference import POWERS, cache_on_disk, compute_squared_distances
from stream_coreset.clustering.problem import Problem
from stream_coreset.geometry.vectors import VectorSpace
from stream_coreset.sampling.robust_rings import concatenate_samples, fit_approximate_solution, sample_rings

PAGE = "benchmarks-papers.md"
OUTLIER_FRACTION, CENTER_SET_COUNT, BUILD_COUNT = 0.02, 500, 10
DATASETS = ("adult", "bank", "athletes", "diabetes", "uber_pickups")
PROBLEMS = {"1-median": (1, "kmedian"), "5-median": (5, "kmedian"), "5-means": (5, "kmeans")}

WeightedPoints = tuple[np.ndarray, np.ndarray]


class RobustBaseline(NamedTuple):
    """Centre sets drawn from the data, and their true robust costs by power."""

    center_sets: np.ndarray
    true_costs: dict[int, np.ndarray]


def load_points(directory: Path, name: str, add_noise: bool) -> np.ndarray:
    """Load a standardised data set. `add_noise` adds Cauchy noise to a tenth of its rows."""
    points, rng = load_dataset(directory, name), np.random.default_rng(0)
    if add_noise:
        rows = rng.choice(len(points), len(points) // 10, replace=False)
        points[rows] += rng.standard_cauchy((len(rows), points.shape[1]))
    return points


@cache_on_disk
def compute_robust_baseline(points: np.ndarray, k: int) -> RobustBaseline:
    center_sets = points[np.random.default_rng(1).integers(len(points), size=(CENTER_SET_COUNT, k))]
    inlier_weight = len(points) * (1 - OUTLIER_FRACTION)
    inlier_count = int(inlier_weight)
    true_costs: dict[int, list] = {1: [], 2: []}
    for centers in center_sets:
        squares = np.partition(compute_squared_distances(points, centers), inlier_count)[: inlier_count + 1]
        for power, costs in ((1, np.sqrt(squares)), (2, squares)):
            true_costs[power].append(costs[:-1].sum() + (inlier_weight - inlier_count) * costs[-1])
    return RobustBaseline(center_sets, {power: np.array(costs) for power, costs in true_costs.items()})


def compute_worst_error(sample: WeightedPoints, power: int, baseline: RobustBaseline) -> float:
    points, weights = sample
    squares = np.array([compute_squared_distances(points, centers) for centers in baseline.center_sets])
    order = np.argsort(-squares, axis=1)
    inlier_weights = np.clip(
        weights[order].cumsum(axis=1) - OUTLIER_FRACTION * weights.sum(), 0, weights[order]
    )
    costs = (inlier_weights * np.take_along_axis(squares, order, axis=1) ** (power / 2)).sum(axis=1)
    return float(np.abs(costs / baseline.true_costs[power] - 1).max())


def compute_mean_error(
    build_sample: Callable[[int], WeightedPoints], power: int, baseline: RobustBaseline
) -> float:
    """Return the worst error of `build_sample(seed)`, averaged over `BUILD_COUNT` seeds."""
    return float(
        np.mean([compute_worst_error(build_sample(seed), power, baseline) for seed in range(BUILD_COUNT)])
    )


def build_offline_sample(
    points: np.ndarray, k: int, objective: str, size: int, method: str, seed: int
) -> WeightedPoints:
    coreset = sc.build_coreset(
        points, k, size, method=method, objective=objective, outliers=OUTLIER_FRACTION, seed=seed
    )
    return coreset.points, coreset.weights


def build_sample_with_all_outliers(
    points: np.ndarray, k: int, objective: str, size: int, allocate_by_cost: bool, seed: int
) -> WeightedPoints:
    """Build HLLW25's sample, or without `allocate_by_cost` HJLW23's. `size` must exceed the outlier count."""
    power, rng = POWERS[objective], np.random.default_rng(seed)
    problem = Problem(VectorSpace("euclidean", power), points, np.ones(len(points)), OUTLIER_FRACTION)
    fit = fit_approximate_solution(problem, k, rng)
    outliers = np.flatnonzero(fit.weights < 1)
    rings = sample_rings(fit, size - len(outliers), power, rng, allocate_by_cost)
    sample = concatenate_samples([*rings, (outliers, 1 - fit.weights[outliers])])
    return points[sample.rows], sample.weights
