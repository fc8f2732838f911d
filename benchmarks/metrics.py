"""Streamed error and ingest rate of every vector metric, and medoids compared with FasterPAM's."""

from pathlib import Path
from typing import Annotated, Any

import kmedoids
import numpy as np
import typer
from sklearn.metrics import pairwise_distances
from threadpoolctl import threadpool_limits

import stream_coreset as sc
from benchmarks.support.datasets import (
    build_long_stream,
    iterate_batches,
    load_dataset,
    read_points,
    summarize_batches,
)
from benchmarks.support.options import OnlyOption, RequiredDataOption
from benchmarks.support.reference import POWERS, compute_distances, draw_center_sets
from benchmarks.support.report import publish_table
from benchmarks.support.timing import call_with_cpu_time, measure_cpu_time

PAGE, K, SEEDS = "benchmarks.md", 10, range(5)
DATASETS_BY_METRIC = {
    "euclidean": ("adult", "covertype"),
    "cosine": ("mnist", "packages"),
    "manhattan": ("athletes", "covertype"),
    "chebyshev": ("diabetes", "covertype"),
    "hamming": ("adult_categorical", "diabetes"),
    "haversine": ("uber_pickups",),
}
MEDOID_METRICS = {"adult": "euclidean", "covertype": "euclidean", "mnist": "euclidean", "bank": "manhattan"}


def load_points(directory: Path, packages_path: Path, name: str, metric: str) -> np.ndarray:
    if name == "packages":
        return read_points(packages_path)
    if metric in ("hamming", "haversine"):
        return read_points(directory / f"{name}.npz")
    return load_dataset(directory, name)


def measure_worst_error(points: np.ndarray, metric: str, objective: str) -> float:
    def compute_costs(rows: np.ndarray, centers: np.ndarray) -> np.ndarray:
        return compute_distances(rows, centers, metric) ** POWERS[objective]

    options: dict[str, Any] = {"metric": metric, "objective": objective}
    converged = summarize_batches(iterate_batches(points), K, 99, **options).solve(seed=0).centers
    center_sets = [*draw_center_sets(points, K, metric, POWERS[objective]), converged]
    true_costs, errors = [compute_costs(points, centers).sum() for centers in center_sets], []
    for seed in SEEDS:
        coreset = summarize_batches(iterate_batches(points), K, seed, **options)
        estimates = [compute_costs(coreset.points, centers) @ coreset.weights for centers in center_sets]
        errors.append(np.abs(np.divide(estimates, true_costs) - 1).max())
    return float(np.mean(errors))


def measure_relative_rate(points: np.ndarray, metric: str, objective: str) -> float:
    """Return the ingest rate with `metric` divided by that with the Euclidean metric."""
    batches = build_long_stream(points)
    euclidean_seconds, metric_seconds = (
        measure_cpu_time(summarize_batches, batches, K, metric=name, objective=objective)
        for name in ("euclidean", metric)
    )
    return euclidean_seconds / metric_seconds


def measure_medoids(name: str, points: np.ndarray, metric: str) -> dict:
    def fit_fasterpam(seed: int) -> np.ndarray:
        matrix = pairwise_distances(points.astype(np.float32), metric=metric)
        return points[kmedoids.fasterpam(matrix, K, n_cpu=1, random_state=seed).medoids]

    def fit_coreset(seed: int) -> np.ndarray:
        coreset = sc.build_coreset(points, K, objective="kmedian", metric=metric, seed=seed)
        return coreset.solve(algorithm="local-search", seed=seed).centers

    fit_coreset(0)  # Load the kernels.
    means = []
    for fit_medoids in (fit_coreset, fit_fasterpam):
        runs = [call_with_cpu_time(fit_medoids, seed) for seed in range(3)]
        means.append(
            np.mean(
                [(compute_distances(points, rows, metric).sum(), seconds) for rows, seconds in runs], axis=0
            )
        )
    (own_cost, own_seconds), (peer_cost, peer_seconds) = means
    times = {"ours, s": own_seconds, "FasterPAM, s": peer_seconds, "time ratio": own_seconds / peer_seconds}
    return {"set": name, "case": metric, "cost ratio": own_cost / peer_cost, **times}


@threadpool_limits.wrap(1)
def main(
    data: RequiredDataOption,
    packages: Annotated[Path, typer.Option(help="The output of examples/embed_packages.py.")] = Path(
        "build/packages.npz"
    ),
    only: OnlyOption = None,
) -> None:
    rows = []
    for metric, names in DATASETS_BY_METRIC.items():
        for name in (name for name in names if not only or name in only):
            points, figures = load_points(data, packages, name, metric), {}
            for objective in POWERS:
                figures[f"{objective} error"] = measure_worst_error(points, metric, objective)
                figures[f"{objective} rate"] = measure_relative_rate(points, metric, objective)
            rows.append({"case": metric, "set": name, **figures})
    formats = {f"{objective} error": ".2%" for objective in POWERS}
    formats |= {f"{objective} rate": ".2f" for objective in POWERS}
    publish_table(PAGE, "metrics", rows, formats, update_docs=not only)
    rows = []
    for name, metric in MEDOID_METRICS.items():
        points = load_dataset(data, name)
        sample = points[np.random.default_rng(0).choice(len(points), 10_000, replace=False)]
        rows.append(measure_medoids(name, sample, metric))
    formats = {"cost ratio": ".3f", "ours, s": ".3f", "FasterPAM, s": ".2f", "time ratio": ".3f"}
    publish_table(PAGE, "medoids", rows, formats, update_docs=not only)
