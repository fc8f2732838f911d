"""Algorithm 1 (SenSample) of "Approximation Preserving Coresets", unmodified."""

import numpy as np

from stream_coreset.clustering.problem import draw_rows
from stream_coreset.geometry.chunked_points import ChunkedPoints
from stream_coreset.geometry.jit import Floats
from stream_coreset.geometry.space import Space
from stream_coreset.sampling.reference import fit_reference
from stream_coreset.sampling.sample import Sample
from stream_coreset.sampling.sensitivity import Sensitivity


def draw_sensitivity_sample(
    space: Space, points: ChunkedPoints, weights: Floats, k: int, size: int, rng: np.random.Generator
) -> Sample:
    """Draw `size` rows independently from μ, each with weight w/(size·μ). Rows can repeat."""
    fit = fit_reference(space, points, weights, k, 0.0, rng).fit
    distribution = Sensitivity.from_fit(fit).compute_distribution(fit)
    rows = draw_rows(distribution, size, rng)
    return Sample(rows, weights[rows] / (size * distribution[rows]), np.full(size, -1, np.int32))
