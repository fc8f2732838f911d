"""Plain numpy reference implementations of the kernels, and generated test data."""

import numpy as np

VECTOR_METRICS = ["euclidean", "cosine", "manhattan", "chebyshev", "hamming", "haversine"]


def compute_distances(points, centers, metric="euclidean"):
    """Return distances of shape (points, centres)."""
    points, centers = np.asarray(points, float), np.asarray(centers, float)
    if metric == "cosine":
        points, centers = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (points, centers))
    return np.column_stack([_compute_distances_to_center(points, center, metric) for center in centers])


def _compute_distances_to_center(points, center, metric):
    offsets = points - center
    if metric == "haversine":
        haversines = np.sin(np.radians(offsets) / 2) ** 2
        cosines = np.cos(np.radians(points[:, 0])) * np.cos(np.radians(center[0]))
        return 2 * 6371.0088 * np.arcsin(np.sqrt(haversines[:, 0] + cosines * haversines[:, 1]))
    return np.linalg.norm(offsets, {"manhattan": 1, "chebyshev": np.inf, "hamming": 0}.get(metric, 2), axis=1)


def compute_trimmed_sum(costs, weights=None, outliers=0.0):
    weights = np.ones(len(costs)) if weights is None else np.asarray(weights, float)
    if not outliers:
        return float(weights @ costs)
    order = np.argsort(-costs)
    kept = np.clip(np.cumsum(weights[order]) - outliers * weights.sum(), 0, weights[order])
    return float(np.where(kept > 1e-9 * weights[order], kept, 0) @ costs[order])


def compute_cost(points, centers, weights=None, metric="euclidean", power=2, outliers=0.0):
    return compute_trimmed_sum(
        compute_distances(points, centers, metric).min(axis=1) ** power, weights, outliers
    )


def generate_blobs(count, dimensions=4, clusters=5, seed=0, spread=6.0):
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(clusters, dimensions)) * spread
    return centers[rng.integers(clusters, size=count)] + rng.normal(size=(count, dimensions))


def generate_metric_points(metric, count, seed=0):
    if metric == "haversine":  # across the antimeridian
        coordinates = generate_blobs(count, 2, seed=seed) + np.array([30, 180])
        return np.column_stack([coordinates[:, 0], (coordinates[:, 1] + 180) % 360 - 180])
    if metric == "hamming":
        rng = np.random.default_rng(seed)
        words = rng.integers(4, size=(5, 16))[rng.integers(5, size=count)]
        return np.where(rng.random(words.shape) < 0.3, rng.integers(4, size=words.shape), words).astype(float)
    return generate_blobs(count, seed=seed)


def sample_center_sets(points, k, count=10, seed=1):
    rng = np.random.default_rng(seed)
    return [points[rng.choice(len(points), k, replace=False)] for _ in range(count)]


def compute_worst_error(coreset, points, center_sets, weights=None):
    """Return the coreset's largest relative cost error, with both costs computed in numpy."""
    settings = coreset.settings
    cost_options = (settings.metric, settings.power, settings.outliers)
    return max(
        abs(
            compute_cost(coreset.points, centers, coreset.weights, *cost_options)
            / compute_cost(points, centers, weights, *cost_options)
            - 1
        )
        for centers in center_sets
    )
