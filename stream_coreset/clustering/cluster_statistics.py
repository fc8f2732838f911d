"""Each cluster's weight, total cost, and 90th percentile of cost."""

import numpy as np

from stream_coreset.clustering.problem import Fit
from stream_coreset.clustering.trimming import find_cost_threshold
from stream_coreset.geometry.jit import Floats, as_readonly

_FRACTION_BEYOND_RADIUS = 0.1


def compute_cluster_statistics(fit: Fit) -> Floats:
    """Return the weights, costs and percentiles, of shape (3, centres)."""
    weights, costs = as_readonly(fit.weights), fit.nearest.costs
    cluster_weights = fit.sum_by_cluster(weights)
    percentiles = [
        find_cost_threshold(weights, costs, rows, _FRACTION_BEYOND_RADIUS * weight)[0] if len(rows) else 0.0
        for rows, weight in zip(fit.group_rows_by_cluster(), cluster_weights.tolist(), strict=True)
    ]
    return np.array([cluster_weights, fit.sum_by_cluster(weights * costs), percentiles])
