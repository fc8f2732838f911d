"""The sampling distribution μ of Algorithm 1 in "Approximation Preserving Coresets".

For a point p of cost c(p) in reference cluster C, with k clusters and total cost T,

    μ(p) = ¼ · ( 1/(k·|C|) + c(p)/(k·cost(C)) + c(p)/T + cost(C)/(|C|·T) ),

where |C| is the cluster's weight. Within a cluster that is a straight line in c(p).

With outliers, c(p) is capped at the trimming radius and a uniform term is added, which protects the bulk
of the points where a stretch of the stream holds far more outliers than its share. So it is for many
centres in high dimensions, where a few reference clusters hold most points and would get too few samples.
"""

from typing import NamedTuple

import numpy as np

from stream_coreset.clustering.problem import Fit
from stream_coreset.geometry.jit import Floats, Indices, as_readonly, fastmath_kernel, nonallocating_kernel
from stream_coreset.sampling.two_level import HIGH_DIMENSIONS, MAX_FLAT_CENTERS

_UNIFORM_SHARE = 2.0


class Sensitivity(NamedTuple):
    """μ for a unit of weight is `base[cluster] + slope[cluster] · cost / mean_cost[cluster]`."""

    base: Floats
    slope: Floats
    mean_cost: Floats

    @classmethod
    def from_fit(cls, fit: Fit) -> "Sensitivity":
        masses, costs = np.zeros((2, len(fit.centers)))
        _sum_cluster_totals(fit.nearest.labels, as_readonly(fit.weights), fit.capped_costs, masses, costs)
        # Written by shares, both halves of μ have the same factor. Terms that are 0/0 are left out.
        shares = (masses > 0) / np.count_nonzero(masses) + costs / (costs.sum() or 1.0)
        slopes = shares * (costs > 0)
        if fit.cost_cap < np.inf or (
            len(masses) > MAX_FLAT_CENTERS and fit.centers[:1].size >= HIGH_DIMENSIONS
        ):
            shares = shares + _UNIFORM_SHARE * masses / masses.sum()
        per_weight = 1 / (np.where(masses > 0, masses, np.inf) * (shares.sum() + slopes.sum()))
        return cls(shares * per_weight, slopes * per_weight, costs / np.where(masses > 0, masses, np.inf))

    def compute_distribution(self, fit: Fit) -> Floats:
        """Return μ of each row, including its weight. The values sum to 1."""
        mean_costs, importances = (
            np.where(self.mean_cost > 0, self.mean_cost, np.inf),
            np.empty(len(fit.weights)),
        )
        _write_importances(
            fit.nearest.labels,
            as_readonly(fit.weights),
            fit.capped_costs,
            self.base,
            self.slope,
            mean_costs,
            importances,
        )
        return importances


@nonallocating_kernel
def _sum_cluster_totals(
    labels: Indices, weights: Floats, costs: Floats, masses: Floats, totals: Floats
) -> None:
    for row in range(len(labels)):
        label = np.uint32(labels[row])
        masses[label] += weights[row]
        totals[label] += weights[row] * costs[row]


@nonallocating_kernel
def _write_importances(
    labels: Indices,
    weights: Floats,
    costs: Floats,
    bases: Floats,
    slopes: Floats,
    mean_costs: Floats,
    importances: Floats,
) -> None:
    for row in range(len(labels)):
        label = np.uint32(labels[row])
        importances[row] = weights[row] * (bases[label] + slopes[label] * (costs[row] / mean_costs[label]))


@fastmath_kernel
def compute_inclusion_probabilities(importances: Floats, size: int) -> Floats:
    """Return min(1, c · importances), with c such that the sum is `size`. Needs `size` positive values."""
    factor, previous_capped = 0.0, -1
    while True:
        capped, uncapped_sum = 0, 0.0
        for row in range(len(importances)):
            is_certain = importances[row] * factor >= 1
            capped += is_certain
            uncapped_sum += 0.0 if is_certain else importances[row]
        if capped == previous_capped or capped >= size or uncapped_sum == 0:
            break
        factor, previous_capped = max(factor, (size - capped) / uncapped_sum), capped
    probabilities = np.empty(len(importances))
    for row in range(len(importances)):
        probabilities[row] = min(1.0, importances[row] * factor)
    return probabilities


def allocate_sample_sizes(importances: Floats, starts: Indices, size: int) -> Indices:
    """Return an integer sample size for each cluster, from 1 to its row count, with sum `size`.

    The rows are sorted by cluster, and `starts` holds the offset of each cluster. None may be empty.
    """
    available = np.diff(starts, append=len(importances))
    expected = np.add.reduceat(compute_inclusion_probabilities(importances, size), starts)
    sizes: Indices = np.clip(np.floor(expected).astype(np.int64), 1, available)
    while shortfall := size - sizes.sum():
        can_change = sizes < available if shortfall > 0 else sizes > 1
        movable = np.flatnonzero(can_change)
        step = np.sign(shortfall)
        sizes[movable[np.argsort(step * (sizes - expected)[movable], kind="stable")[: abs(shortfall)]]] += (
            step
        )
    return sizes
