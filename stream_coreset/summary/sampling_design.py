"""How a coreset's rows were sampled, and the variance that this gives to weighted sums of any column."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from stream_coreset.geometry.jit import Floats, Indices, Mask
from stream_coreset.summary.tree.merge_reduce import RUN_VARIANCE


@dataclass(frozen=True, eq=False)
class SamplingDesign:
    """The weights and strata (see `Sample`) of rows that represent `count` points.

    `weight_noise` is the relative variance left by the sampling stages before the last, and `size` is the
    row count above which the stream samples.
    """

    weights: Floats
    strata: Indices
    weight_noise: float
    count: int
    size: int

    @cached_property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def has_drawn_rows(self) -> bool:
        """Whether the last sampling stage chose any row at random."""
        return bool(self.strata.any())

    @cached_property
    def is_sampled(self) -> Mask:
        """Which rows represent points other than themselves, through the last stage or an earlier one."""
        is_heavy = self.weights > 1.5 * self.total_weight / max(self.count, 1)
        return np.asarray((self.strata != 0) | (is_heavy & (self.weight_noise > 0)))

    @property
    def has_exact_costs(self) -> bool:
        """Whether every distinct point is present with its true weight."""
        return not self.weight_noise and not self.has_drawn_rows

    @property
    def has_unit_weights(self) -> bool:
        """Whether the input points appear to have had weight 1 each."""
        return math.isclose(self.total_weight, self.count, rel_tol=1e-6)

    @property
    def has_all_rows(self) -> bool:
        """Whether no row was dropped or merged with an equal point. Rows of weight 0 do not count."""
        row_count = len(self.weights)
        is_complete = row_count == self.count or (row_count < self.size and not self.has_unit_weights)
        return self.has_exact_costs and is_complete

    def estimate_sum_variance(self, values: Floats) -> float:
        """Estimate the variance of `sum(weights * values)`, for `values` that sampling did not balance.

        Rows of a stratum are in spatial order, so their variance comes from successive differences. That
        is the variance of simple random sampling if `values` are unrelated to the geometry, and less if
        they follow it.
        """
        if self.has_all_rows:
            return 0.0
        weights, strata = self.weights, self.strata
        deviations = values - (weights * values).sum() / self.total_weight  # the total weight is exact
        squares = deviations**2
        is_pair = (strata[1:] == strata[:-1]) & (strata[1:] > 0)
        pair_variances = is_pair * np.diff(deviations) ** 2 / 2
        pair_counts, local_variances = np.zeros(len(weights)), np.zeros(len(weights))
        for side in (slice(1, None), slice(None, -1)):
            pair_counts[side] += is_pair
            local_variances[side] += pair_variances
        row_variances = np.divide(local_variances, pair_counts, out=squares.copy(), where=pair_counts > 0)
        # A row with the weight of one input point stands only for itself: the finite population correction.
        point_weight = self.total_weight / self.count
        min_unsampled_weight = 0.0 if self.has_unit_weights else weights * (strata != 0) / 2
        unsampled_weights = np.maximum(weights - point_weight, min_unsampled_weight)
        earlier_stages = self.weight_noise / RUN_VARIANCE * self.total_weight * squares
        return float((weights * (unsampled_weights * row_variances + earlier_stages)).sum())
