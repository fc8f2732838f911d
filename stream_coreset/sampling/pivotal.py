"""Ordered pivotal sampling (Deville and Tillé, 1998).

Consecutive rows compete for each unit of probability. Every row is drawn with exactly its own
probability, and every range of rows gets within about one sample of its expected count.
"""

import numpy as np

from stream_coreset.geometry.jit import Floats, Indices, kernel
from stream_coreset.sampling.splitmix import draw_uniform


@kernel
def draw_pivotal_sample(probabilities: Floats, rows: Indices, key: int) -> Indices:
    """Return the ascending indices into `rows` of the sample. The rows' probabilities sum to an integer."""
    drawn, count = np.empty(len(rows), np.int64), 0
    candidate, accumulated = 0, 0.0
    for index in range(len(rows)):
        probability, uniform = probabilities[rows[index]], draw_uniform(key, index)
        accumulated += probability
        if accumulated < 1:
            candidate = index if uniform * accumulated <= probability else candidate
            continue
        if uniform * (2 - accumulated) <= 1 - probability:
            drawn[count], candidate = candidate, index
        else:
            drawn[count] = index
        count += 1
        accumulated -= 1
    if accumulated > 0.5:  # a last unit that rounding left just short of 1
        drawn[count] = candidate
        count += 1
    for position in range(1, count):  # nearly sorted already
        while position and drawn[position] < drawn[position - 1]:
            drawn[position], drawn[position - 1] = drawn[position - 1], drawn[position]
            position -= 1
    return drawn[:count]
