"""The demo's points, and their true cost in plain numpy."""

import numpy as np
from numpy.typing import NDArray

DIMENSIONS = 6
_DISTANCES_PER_BATCH = 500_000


def generate_points(count: int, clusters: int, seed: int) -> NDArray[np.float32]:
    """Return Gaussian clusters whose sizes span a factor of 50, in sequence, so that the stream drifts."""
    rng = np.random.default_rng(seed)
    shares = rng.permutation(np.geomspace(50, 1, clusters))
    points = rng.standard_normal((count, DIMENSIONS), dtype=np.float32)
    ends = np.cumsum(rng.multinomial(count, shares / shares.sum()))
    for cluster in np.split(points, ends[:-1]):
        cluster *= rng.uniform(0.5, 2.0, DIMENSIONS).astype(np.float32)
        cluster += rng.uniform(-20, 20, DIMENSIONS).astype(np.float32)
    return points


def compute_true_cost(points: NDArray[np.float32], centers: NDArray[np.float64]) -> float:
    total = 0.0
    step = max(1, _DISTANCES_PER_BATCH // len(centers))
    for start in range(0, len(points), step):
        rows = points[start : start + step].astype(np.float64)
        nearest = ((centers**2).sum(axis=1) - 2 * rows @ centers.T).argmin(axis=1)
        total += float(((rows - centers[nearest]) ** 2).sum())
    return total
