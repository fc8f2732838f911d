"""Robust streams: error by the outliers' arrival order, centres under injected outliers, and speed."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
from geom_median.numpy import compute_geometric_median
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

import stream_coreset as sc
from benchmarks.support.datasets import build_long_stream, iterate_batches, summarize_batches
from benchmarks.support.options import OnlyOption, RequiredDataOption
from benchmarks.support.reference import POWERS, compute_distances, compute_squared_distances
from benchmarks.support.report import publish_table
from benchmarks.support.robust_protocol import (
    DATASETS,
    OUTLIER_FRACTION,
    PAGE,
    PROBLEMS,
    WeightedPoints,
    build_offline_sample,
    compute_mean_error,
    compute_robust_baseline,
    load_points,
)
from benchmarks.support.timing import call_with_cpu_time, measure_cpu_time

SIZE = 1000


def build_arrival_orders(points: np.ndarray) -> dict[str, list[np.ndarray]]:
    """Return the partitions of each order. The outliers are the rows farthest from the column medians."""
    distances = compute_squared_distances(points, np.median(points, axis=0)[None])
    is_outlier = distances > np.quantile(distances, 1 - OUTLIER_FRACTION)
    outliers, inliers, midpoint = points[is_outlier], points[~is_outlier], len(points) // 2
    outliers_first = np.vstack([outliers, inliers])
    partitions = np.array_split(outliers_first, 8)
    partitions[0] = np.random.default_rng(0).permutation(partitions[0])
    burst = np.vstack([inliers[:midpoint], outliers, inliers[midpoint:]])
    return {"streamed": [points], "burst": [burst], "first": [outliers_first], "1 of 8": partitions}


def build_streamed_sample(partitions: list[np.ndarray], k: int, objective: str, seed: int) -> WeightedPoints:
    options: dict[str, Any] = {"size": SIZE, "objective": objective, "outliers": OUTLIER_FRACTION}
    union = sc.Coreset.union(
        summarize_batches(iterate_batches(partition), k, 8 * seed + index, **options)
        for index, partition in enumerate(partitions)
    )
    return union.points, union.weights


def measure_errors(points: np.ndarray, k: int, objective: str) -> dict:
    compute_error = partial(
        compute_mean_error, power=POWERS[objective], baseline=compute_robust_baseline(points, k)
    )
    errors = {
        order: compute_error(partial(build_streamed_sample, partitions, k, objective))
        for order, partitions in build_arrival_orders(points).items()
    }
    errors["one shot"] = compute_error(partial(build_offline_sample, points, k, objective, SIZE, "robust"))
    return errors | {"streamed ÷ one shot": errors["streamed"] / errors["one shot"]}


def measure_injected_outliers(name: str, inliers: np.ndarray, k: int = 10) -> dict:
    """Return costs on `inliers` of centres fitted with outliers, relative to centres fitted without."""
    rng = np.random.default_rng(0)
    outlier_count = round(len(inliers) * OUTLIER_FRACTION / (1 - OUTLIER_FRACTION))
    outliers = rng.normal(size=(outlier_count, inliers.shape[1]))
    norms = np.linalg.norm(inliers, axis=1).max() * rng.uniform(5, 50, (outlier_count, 1))
    outliers *= norms / np.linalg.norm(outliers, axis=1, keepdims=True)
    points, ratios = rng.permutation(np.vstack([inliers, outliers])), {}
    references = {
        "kmeans": KMeans(k, n_init=3, random_state=0).fit(inliers).cluster_centers_,
        "kmedian": sc.build_coreset(inliers, k, len(inliers), objective="kmedian").solve(seed=0).centers,
    }
    for (objective, reference), (suffix, fraction) in product(
        references.items(), (("", OUTLIER_FRACTION), (", plain", 0.0))
    ):
        center_sets = [
            summarize_batches(iterate_batches(points), k, seed, objective=objective, outliers=fraction)
            .solve(seed=seed)
            .centers
            for seed in range(5)
        ]
        reference_cost, *costs = (
            (compute_distances(inliers, centers) ** POWERS[objective]).sum()
            for centers in (reference, *center_sets)
        )
        ratios[objective + suffix] = np.mean(costs) / reference_cost
    plain_seconds = measure_cpu_time(summarize_batches, build_long_stream(inliers), k)
    robust_seconds = measure_cpu_time(
        summarize_batches, build_long_stream(points), k, outliers=OUTLIER_FRACTION
    )
    return {"set": name, **ratios, "rate": plain_seconds / robust_seconds}


def measure_geometric_median(name: str, points: np.ndarray) -> dict:
    """Time the geometric median of a million rows: `points`, repeated with a little noise."""
    shape = 10**6, points.shape[1]
    points = np.resize(points, shape) + np.random.default_rng(0).normal(size=shape) * 0.01
    own_median, own_seconds = call_with_cpu_time(
        lambda: sc.build_coreset(points, 1, objective="kmedian", seed=0).solve(seed=0).centers
    )
    peer_median, peer_seconds = call_with_cpu_time(lambda: compute_geometric_median(points).median[None])
    own_cost, peer_cost = (compute_distances(points, median).sum() for median in (own_median, peer_median))
    return {
        "set": name,
        "ours, s": own_seconds,
        "geom-median, s": peer_seconds,
        "ratio": peer_seconds / own_seconds,
        "cost above": own_cost / peer_cost - 1,
    }


@threadpool_limits.wrap(1)
def main(data: RequiredDataOption, only: OnlyOption = None) -> None:
    names = only or DATASETS
    formats = dict.fromkeys(("streamed", "burst", "first", "1 of 8", "one shot"), ".4f")
    formats["streamed ÷ one shot"] = ".2f"
    for section, problem in PROBLEMS.items():
        rows = [
            {"set": name, "case": label} | measure_errors(load_points(data, name, add_noise), *problem)
            for name, (label, add_noise) in product(names, (("clean", False), ("Cauchy", True)))
        ]
        publish_table(PAGE, section, rows, formats, add_mean=True, update_docs=not only)
    formats = dict.fromkeys(("kmeans", "kmedian", "kmeans, plain", "kmedian, plain"), ".3f") | {"rate": ".2f"}
    rows = [measure_injected_outliers(name, load_points(data, name, False)) for name in names]
    publish_table(PAGE, "planted", rows, formats, update_docs=not only)
    formats = {"ours, s": ".3f", "geom-median, s": ".1f", "ratio": ".0f", "cost above": ".5%"}
    rows = [
        measure_geometric_median(name, load_points(data, name, True)) for name in ("adult", "uber_pickups")
    ]
    publish_table(PAGE, "median", rows, formats, update_docs=not only)
