"""A reference solution of a few centres, for rows on which many more would hardly lower the cost.

Sensitivity sampling needs only a constant-factor approximation of the best k centres. On diffuse,
high-dimensional rows such as embeddings, 16 centres are one, and a row's distances to them cost about as
much as reading it.
"""

import numpy as np

from stream_coreset.clustering.center_update import update_centers
from stream_coreset.clustering.problem import Fit, Problem, draw_rows

_CENTER_COUNT, _LLOYD_STEPS, _TEST_ROW_COUNT = 16, 2, 256
# Adding k seeds leaves over 0.8 of the cost of embeddings, and under 0.5 of that of k tight clusters.
_MIN_REMAINING_COST = 0.7


def fit_coarse_reference(probe: Problem, k: int, rng: np.random.Generator) -> Fit | None:
    """Return a fit of a few means, or None if `k` more centres, drawn by cost, would cost much less."""
    estimate_nearest = probe.prepared_points.estimate_nearest
    centers = probe.points[draw_rows(probe.weights, _CENTER_COUNT, rng)]
    fit = probe.build_fit(centers, estimate_nearest(centers))
    for _ in range(_LLOYD_STEPS):
        centers = update_centers(probe, fit)
        fit = probe.build_fit(centers, estimate_nearest(centers))
    if not fit.cost > 0:
        return None
    masses = probe.weights * fit.nearest.costs
    seeds = draw_rows(masses, k, rng)
    rows, repeats = np.unique(draw_rows(masses, _TEST_ROW_COUNT, rng), return_counts=True)
    remaining = estimate_nearest(probe.points[seeds], rows).costs / fit.nearest.costs[rows]
    return fit if np.average(np.minimum(remaining, 1), weights=repeats) >= _MIN_REMAINING_COST else None
