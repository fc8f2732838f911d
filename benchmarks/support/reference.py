"""Distances, costs and centre sets, computed without stream_coreset, to judge its results against."""

import joblib
import numpy as np
import platformdirs
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import haversine_distances

from benchmarks.support.datasets import iterate_batches

POWERS = {"kmeans": 2, "kmedian": 1}
EARTH_RADIUS_KM = 6371.0088

# For results that do not depend on stream_coreset. Timings are never cached.
cache_on_disk = joblib.Memory(platformdirs.user_cache_path("stream-coreset") / "benchmarks", verbose=0).cache


def compute_squared_distances(points: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return each point's squared Euclidean distance to its nearest centre."""
    squared_norms = (centers**2).sum(axis=1)[:, None]
    minima = [
        (squared_norms - 2 * centers @ batch.T).min(axis=0) + np.einsum("ij,ij->i", batch, batch)
        for batch in iterate_batches(points)
    ]
    return np.maximum(np.concatenate(minima), 0)


def compute_distances(points: np.ndarray, centers: np.ndarray, metric: str = "euclidean") -> np.ndarray:
    """Return each point's distance to its nearest centre."""
    if metric == "cosine":
        points, centers = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (points, centers))
    if metric == "haversine":
        return haversine_distances(np.radians(centers), np.radians(points)).min(axis=0) * EARTH_RADIUS_KM
    if metric in ("euclidean", "cosine"):
        return np.sqrt(compute_squared_distances(points, centers))
    minima = cdist(centers, points, {"manhattan": "cityblock"}.get(metric, metric)).min(axis=0)
    return minima * points.shape[1] if metric == "hamming" else minima


def compute_cost(points: np.ndarray, centers: ArrayLike, weights: np.ndarray | None = None) -> float:
    """Return the k-means cost of `centers`."""
    costs = compute_squared_distances(points, np.asarray(centers, np.float64))
    return float(costs.sum() if weights is None else costs @ weights)


def draw_center_sets(
    points: np.ndarray, k: int, metric: str = "euclidean", power: int = 2, run_count: int = 5
) -> list[np.ndarray]:
    """Return the first k/2, k and 2k centres of each of `run_count` k-means++ seedings."""
    rng, center_sets = np.random.default_rng(0), []
    for _ in range(run_count):
        indices, costs = [int(rng.integers(len(points)))], np.full(len(points), np.inf)
        while len(indices) < 2 * k:
            costs = np.minimum(costs, compute_distances(points, points[indices[-1:]], metric) ** power)
            indices.append(int(np.searchsorted(np.cumsum(costs), rng.random() * costs.sum())))
        center_sets += [points[indices[:count]] for count in (k // 2, k, 2 * k)]
    return center_sets
