"""In a robust summary, sample far rows in rings of doubling cost, each of which keeps its exact weight.

Otherwise a little weight could move from inliers to far rows, escape trimming, and dominate the cost.
"""

import numpy as np

from stream_coreset.clustering.problem import Fit
from stream_coreset.geometry.jit import Indices

_MAX_RINGS = 20
# In a burst of outliers the trimming radius lies among them, so a row also counts as far at this many
# doublings of distance beyond its cluster's geometric mean.
_OUTLIER_OCTAVES = 3


def label_outlier_rings(fit: Fit, power: int, size: int) -> Indices:
    """Return the labels of `fit`, with labels from k upward for rows in outlier rings."""
    labels, costs, k = fit.nearest.labels, fit.nearest.costs, len(fit.centers)
    max_rings = min(_MAX_RINGS, (size - k) // 4)
    if fit.cost_cap == np.inf or max_rings == 0:
        return labels
    octaves, weights = np.frexp(costs)[1], fit.weights * (costs > 0)
    mean_octaves = fit.sum_by_cluster(weights * octaves) / np.maximum(fit.sum_by_cluster(weights), 1e-300)
    is_unusual = (octaves > (mean_octaves + _OUTLIER_OCTAVES * power).take(labels)) & (costs > 0)
    far_rows = np.flatnonzero(is_unusual | (costs > fit.cost_cap))
    occupied, rings = np.unique(octaves[far_rows], return_inverse=True)
    while len(occupied) > max_rings:
        occupied, merged_rings = np.unique(occupied // 2, return_inverse=True)
        rings = merged_rings[rings]
    labels = labels.copy()
    labels[far_rows] = k + rings
    return labels
