"""Load and generate the benchmarks' inputs."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import stream_coreset as sc

BATCH_SIZE = 10_000
GENERATED_DATASETS = ("sorted", "skewed", "late-cluster", "drift")


def list_datasets(directory: Path | None, only: list[str] | None = None) -> list[str]:
    stored = sorted(path.stem for path in directory.glob("*.npz")) if directory else []
    return [name for name in (*stored, *GENERATED_DATASETS) if not only or name in only]


def read_points(path: Path) -> np.ndarray:
    return np.ascontiguousarray(np.load(path)["points"], np.float64)


def load_dataset(directory: Path | None, name: str) -> np.ndarray:
    """Return a data set in its published order, standardised; MNIST's pixels are divided by 255."""
    if name in GENERATED_DATASETS:
        return generate_dataset(name)
    assert directory
    points = read_points(directory / f"{name}.npz")
    return points / 255 if name == "mnist" else standardize_columns(points)


def standardize_columns(points: np.ndarray) -> np.ndarray:
    deviations = points.std(axis=0)
    return (points - points.mean(axis=0)) / np.where(deviations > 0, deviations, 1)


def generate_dataset(
    name: str, row_count: int = 500_000, dimensions: int = 16, cluster_count: int = 30
) -> np.ndarray:
    """Generate one of `GENERATED_DATASETS`."""
    rng = np.random.default_rng(GENERATED_DATASETS.index(name))
    centers = rng.normal(size=(cluster_count, dimensions)) * 4
    shares = np.geomspace(1, 1000, cluster_count) if name == "skewed" else np.ones(cluster_count)
    labels = rng.choice(cluster_count, row_count, p=shares / shares.sum())
    noise = rng.normal(size=(row_count, dimensions))
    points = centers[np.sort(labels) if name == "sorted" else labels] + noise
    if name == "late-cluster":
        points[-20:] = 300 + rng.normal(size=(20, dimensions))
    if name == "drift":
        points += np.linspace(0, 5, row_count)[:, None] * rng.normal(size=centers.shape)[labels]
    return points


def generate_mixture(row_count: int, dimensions: int = 16, cluster_count: int = 30) -> np.ndarray:
    """Generate unit-variance Gaussian clusters of unequal sizes."""
    rng = np.random.default_rng(0)
    centers = rng.normal(scale=4, size=(cluster_count, dimensions))
    labels = rng.choice(cluster_count, row_count, p=rng.dirichlet(np.ones(cluster_count)))
    return centers[labels] + rng.normal(size=(row_count, dimensions))


def iterate_batches(
    points: np.ndarray, min_row_count: int = 1, batch_size: int = BATCH_SIZE
) -> Iterator[np.ndarray]:
    """Yield whole passes over `points`, until at least `min_row_count` rows have been yielded."""
    for _ in range(-(-min_row_count // len(points))):
        for start in range(0, len(points), batch_size):
            yield points[start : start + batch_size]


def build_long_stream(points: np.ndarray) -> list[np.ndarray]:
    """Return the batches of ten million rows, or of a million above 200 dimensions."""
    return list(iterate_batches(points, 10**6 if points.shape[1] > 200 else 10**7))


def summarize_batches(batches: Iterable, k: int, seed: int = 0, **options: Any) -> sc.Coreset:
    stream = sc.CoresetStream(k, seed=seed, **options)
    for batch in batches:
        stream.update(batch)
    return stream.coreset()
