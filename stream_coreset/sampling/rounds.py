"""Algorithms 2 and 4 of "Approximation Preserving Coresets": sensitivity sampling, round after round.

The paper leaves its constants open. Here c = C = 1/4, B = 2, and logarithms are natural.
"""

import math

import numpy as np

from stream_coreset.geometry.chunked_points import ChunkedPoints
from stream_coreset.geometry.jit import Floats
from stream_coreset.geometry.space import Points, Space
from stream_coreset.sampling.independent import draw_sensitivity_sample
from stream_coreset.sampling.sample import Sample

_C, _B = 0.25, 2.0
# Sized by `size`, Algorithm 2 keeps the ratio between its rounds that this ε gives.
_DEFAULT_EPSILON = 0.1


def compute_sample_size(method: str, k: int, epsilon: float) -> int:
    """Return Õ(k/ε⁴) for a strong coreset, Õ(k/ε³) for a Euclidean APC, and Γ·B² = Õ(k/ε²) otherwise."""
    gamma = _C * k * math.log(k / epsilon) / epsilon**2
    return math.ceil({"sensitivity": gamma / epsilon**2, "apc": gamma / epsilon}.get(method, gamma * _B**2))


def compute_round_sizes(method: str, size: int, count: int, epsilon: float | None) -> list[int]:
    if method == "sensitivity":
        return [size]
    if method == "apc":
        return [math.ceil(size / (epsilon or _DEFAULT_EPSILON)), size]
    logarithms = [math.log(count)]
    while logarithms[-1] > _B:
        logarithms.append(math.log(logarithms[-1]))
    return [math.ceil(size * (max(logarithm, _B) / _B) ** 2) for logarithm in logarithms]


def sample_in_rounds(
    space: Space, points: Points, weights: Floats, k: int, sizes: list[int], rng: np.random.Generator
) -> Sample:
    """Draw a sample of each of `sizes` from the previous one, skipping sizes that would not shrink it."""
    sample = Sample.from_all_rows(weights)
    for size in sizes:
        if size < len(sample.rows):
            source = points if len(sample.rows) == len(points) else points[sample.rows]
            drawn = draw_sensitivity_sample(space, ChunkedPoints([source]), sample.weights, k, size, rng)
            sample = drawn._replace(rows=sample.rows[drawn.rows])
    return sample


def compute_earlier_round_variance(sizes: list[int], count: int) -> float:
    """Return the variance that all rounds but the last add to a cost, relative to a single draw's."""
    return min(sum((1 / size for size in sizes[:-1] if size < count), 0.0), 1.0)
