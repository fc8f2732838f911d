"""Weighted principal component analysis in two dimensions."""

from typing import NamedTuple

import numpy as np

from stream_coreset.geometry.jit import Floats

_SUBSPACE_DIMENSIONS = 12
_POWER_ITERATIONS = 4


class PrincipalPlane(NamedTuple):
    """`directions` has shape (2, dimensions). `explained` is the fraction of the variance in the plane."""

    mean: Floats
    directions: Floats
    explained: float

    def project_points(self, points: Floats) -> Floats:
        return (points - self.mean) @ self.directions.T


def fit_principal_plane(points: Floats, weights: Floats) -> PrincipalPlane:
    """Fit the plane that holds the most variance of weighted `points`."""
    shares = weights / weights.sum() if weights.any() else np.full(len(weights), 1 / len(weights))
    mean = shares @ points
    deviations = (points - mean) * np.sqrt(shares)[:, None]
    deviations /= np.abs(deviations).max() or 1.0  # so that its powers neither overflow nor underflow
    directions, total = _compute_leading_directions(deviations), float(np.square(deviations).sum())
    explained = float(np.square(deviations @ directions.T).sum()) / total if total else 1.0
    return PrincipalPlane(mean, directions, explained)


def _compute_leading_directions(deviations: Floats) -> Floats:
    """Compute two right singular vectors by subspace iteration; a full SVD takes seconds on embeddings."""
    width = deviations.shape[1]
    basis = np.random.default_rng(0).normal(size=(width, min(width, _SUBSPACE_DIMENSIONS)))
    for _ in range(_POWER_ITERATIONS):
        basis = np.linalg.qr(deviations.T @ (deviations @ basis)).Q
    projected = deviations @ basis
    leading = (basis @ np.linalg.eigh(projected.T @ projected).eigenvectors).T[::-1][:2]
    return np.vstack([leading, np.zeros((2 - len(leading), width))])  # one column has no second direction
