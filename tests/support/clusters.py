"""Coresets of points drawn around known centres."""

import numpy as np

import stream_coreset as sc

CENTERS = np.array([[0, 0], [20, 0], [0, 20], [20, 20], [40, 10], [-30, -30]], float)


def sample_clusters(centers, shares=None, count=20_000, seed=0, **options):
    """Return a coreset of `count` points with unit variance around `centers`, and the points."""
    rng = np.random.default_rng(seed)
    probabilities = None if shares is None else np.divide(shares, sum(shares))
    labels = rng.choice(len(centers), count, p=probabilities)
    points = centers[labels] + rng.normal(size=(count, centers.shape[1]))
    return sc.build_coreset(points, 5, seed=seed, **options), points
