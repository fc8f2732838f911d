"""Algorithm 1 of "Coreset for Robust Geometric Median" (Fang, Huang and Yang, 2025): one centre on a
line.

The sorted points are split into buckets, each stored as its mean. A bucket's spread, Σ|p − mean|,
bounds the error that it adds, so the allowed spread grows with the cost. The algorithm is
deterministic.
"""

import math

import numpy as np

from stream_coreset.clustering.robust_median import compute_robust_median
from stream_coreset.geometry.jit import Floats, Indices, as_readonly, kernel

_SEARCH_STEPS = 24


class RobustLinePartitioner:
    """Partitions ascending `values` of weight 1, of which `outliers` are left out of any cost."""

    def __init__(self, values: Floats, outliers: int) -> None:
        n, m = len(values), outliers
        self._outlier_count, self._values = m, values - values[n // 2]
        values = self._values
        # Summed outward from the median, so that far outliers cost the inliers no precision.
        inward, outward = -np.cumsum(values[: n // 2][::-1])[::-1], np.cumsum(values[n // 2 :])
        self._prefix_sums = np.concatenate([inward, [0], outward])
        self._center = compute_robust_median(values, np.ones(n), m)
        self._radius = float(np.partition(np.abs(values - self._center), n - m - 1)[n - m - 1])
        self._edges = [edge for row in (m, n - m - 1) for edge in self._find_inlier_window(values[row])]
        middle, ranks = values[m : n - m], np.arange(m, n - m)
        below, above = (
            self._prefix_sums[m : n - m] - self._prefix_sums[m],
            self._prefix_sums[n - m] - self._prefix_sums[m : n - m],
        )
        self._middle_costs = middle * (ranks - m) - below + above - middle * (n - m - ranks)

    def compute_boundaries(self, epsilon: float) -> Indices:
        """Return the start of each bucket, and the end of the last."""
        n, m = len(self._values), self._outlier_count
        spreads, counts = np.empty(n), np.full(n, max(1, int(epsilon * n / 16)))
        spreads[m : n - m], counts[m : n - m] = self._compute_middle_spreads(epsilon / 3), n
        starts = [0, m, n - m, n, *self._edges]
        for rows, side in ((slice(0, m), -1), (slice(n - m, n), 1)):
            outside = side * (self._values[rows] - self._center) - self._radius
            spreads[rows] = self._compute_outer_spreads(outside, epsilon)
            starts.extend(rows.start + 1 + np.flatnonzero(np.diff(outside > 0)))
        blocks = np.union1d(starts, 1 + np.flatnonzero(spreads[1:] != spreads[:-1]))
        edges = np.isin(blocks, self._edges) & ~np.isin(blocks, [0, m, n - m, n])
        boundaries = _split_blocks_greedily(
            as_readonly(self._values), self._prefix_sums, blocks[~edges], spreads, counts
        )
        return np.union1d(boundaries, self._edges)

    def compute_boundaries_for_size(self, size: int) -> Indices | None:
        """Return the boundaries for about the least ε that gives at most `size` buckets, or None."""
        low, high, best = math.log(1e-9), math.log(1e3), None
        for _ in range(_SEARCH_STEPS):
            boundaries = self.compute_boundaries(math.exp(middle := (low + high) / 2))
            low, high, best = (
                (low, middle, boundaries) if len(boundaries) - 1 <= size else (middle, high, best)
            )
        return best

    def _find_inlier_window(self, center: float) -> tuple[int, int]:
        values, m = self._values, self._outlier_count
        # The window slides right while the point it would lose is farther than the point it would gain.
        start = int(np.count_nonzero(center - values[:m] > values[len(values) - m :] - center))
        return start, start + len(values) - m

    def _compute_middle_spreads(self, epsilon: float) -> Floats:
        """Return spreads in blocks of doubling cost, as in the median coreset of Huang, Huang, Huang and
        Wu (2023).
        """
        min_cost = max(float(self._middle_costs.min()), 0.0)
        if min_cost == 0:
            return np.zeros(len(self._middle_costs))
        doublings = np.floor(np.log2(np.maximum(self._middle_costs / min_cost, 1)))
        if outermost := int(min(epsilon, 0.5) * len(doublings)):
            doublings[:outermost] = doublings[-outermost:] = 0
        spreads: Floats = epsilon * min_cost * 2**doublings
        return spreads

    def _compute_outer_spreads(self, outside: Floats, epsilon: float) -> Floats:
        """Return spreads in blocks of doubling distance from the inliers, unlimited beyond the radius."""
        radius = self._radius or 1.0
        doublings = np.floor(np.log2(np.maximum(np.abs(outside) / (epsilon * radius), 1)))
        spreads = 2**doublings * epsilon**2 * len(self._values) * self._radius / 288
        return np.where(outside > self._radius, np.inf, spreads)


@kernel
def _split_blocks_greedily(
    values: Floats, sums: Floats, blocks: Indices, spreads: Floats, counts: Indices
) -> Indices:
    """Split each block into the longest buckets that its limits allow. Spread increases with length."""
    boundaries = [0]
    for block in range(len(blocks) - 1):
        start = blocks[block]
        while start < blocks[block + 1]:
            longest_valid, shortest_invalid = start + 1, min(start + counts[start], blocks[block + 1]) + 1
            while shortest_invalid - longest_valid > 1:
                stop = (longest_valid + shortest_invalid) // 2
                mean = (sums[stop] - sums[start]) / (stop - start)
                split = start + np.searchsorted(values[start:stop], mean)
                spread = 2 * (mean * (split - start) - (sums[split] - sums[start]))
                if spread <= spreads[start] or values[start] == values[stop - 1]:
                    longest_valid = stop
                else:
                    shortest_invalid = stop
            boundaries.append(longest_valid)
            start = longest_valid
    return np.array(boundaries)
