"""Robust weighted statistics of one column of numbers."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]

_CONVENTIONAL_SENTINEL = re.compile(r"-?9{2,}[78]?(\.9+)?|-?(3276[78]|65535|214748364[78]|4294967295)")
# The gap between a sentinel and all other values, as a multiple of the range of those.
_CONVENTIONAL_SENTINEL_GAP, _OTHER_SENTINEL_GAP = 0.5, 50.0
_MAX_SENTINEL_COUNT = 3


class Distribution:
    """The distinct finite values of a weighted column, in increasing order, with their total weights."""

    def __init__(self, values: Floats, weights: Floats) -> None:
        is_present = np.isfinite(values)
        self.values, indices = np.unique(values[is_present], return_inverse=True)
        self.weights: Floats = np.bincount(indices, weights[is_present], len(self.values)).astype(np.float64)

    def __len__(self) -> int:
        return len(self.values)

    def compute_quantiles(self, *fractions: float) -> list[float]:
        return _compute_quantiles(self.values, self.weights, fractions)

    def remove_sentinels(self) -> tuple[float, ...]:
        """Remove and return codes for "missing", such as 999999: extreme values far from all the others."""
        sentinels: list[float] = []
        while len(sentinels) < _MAX_SENTINEL_COUNT and (is_sentinel := self._find_sentinels()).any():
            sentinels += self.values[is_sentinel].tolist()
            self.values, self.weights = self.values[~is_sentinel], self.weights[~is_sentinel]
        return tuple(sentinels)

    def _find_sentinels(self) -> NDArray[np.bool_]:
        # Surveys use adjacent codes, such as 998 and 999, so up to three end values are tested together.
        indices = np.arange(len(self))
        for count in range(1, _MAX_SENTINEL_COUNT + 1):
            for is_candidate in (indices >= len(self) - count, indices < count):
                if len(self) >= count + 3 and self._is_isolated(is_candidate):
                    return is_candidate
        return np.zeros(len(self), np.bool_)

    def _is_isolated(self, is_candidate: NDArray[np.bool_]) -> bool:
        candidates = self.values[is_candidate]
        is_conventional = all(_CONVENTIONAL_SENTINEL.fullmatch(f"{value:.15g}") for value in candidates)
        if not is_conventional and (len(candidates) > 1 or candidates[0] == 0):
            return False
        others = self.values[~is_candidate]
        gap = max(candidates[0] - others[-1], others[0] - candidates[-1])
        if is_conventional:
            low, high = _compute_quantiles(others, self.weights[~is_candidate], (0.01, 0.99))
            return bool(gap > _CONVENTIONAL_SENTINEL_GAP * ((high - low) or np.ptp(others)))
        # An unrepeated extreme value is an outlier, which clipping handles.
        is_repeated = self.weights[is_candidate][0] > 0.005 * self.weights.sum() and len(others) >= 20
        is_repeated &= self.weights[is_candidate][0] > 1.5 * self.weights.min()
        return bool(is_repeated and gap > _OTHER_SENTINEL_GAP * np.ptp(others))

    def compute_bounds(self) -> tuple[float, float]:
        """Return clipping bounds: half the range beyond the 1st and 99th percentiles."""
        low, high = self.compute_quantiles(0.01, 0.99)
        if low == high:
            low, high = float(self.values[0]), float(self.values[-1])
        return low - (high - low) / 2, high + (high - low) / 2

    def compute_tail_scale(self) -> float:
        """Return the `s` for which asinh(x / s) compresses a heavy upper tail, or 0 if there is none.

        The tail must be heavy at two levels. A distant cluster stretches only one, and must stay distant.
        """
        if len(self) < 20 or self.compute_quantiles(0.01)[0] < 0:
            return 0.0
        is_positive = self.values > 0
        fractions = (0.1, 0.5, 0.75, 0.9, 0.99)
        p10, p50, p75, p90, p99 = _compute_quantiles(
            self.values[is_positive], self.weights[is_positive], fractions
        )
        is_heavy = p99 - p50 > 2.7 * (p90 - p50) > 0 and p90 - p50 > 2.3 * (p75 - p50) > 0
        return p10 if is_heavy else 0.0


def compute_moments(values: Floats, weights: Floats) -> tuple[Floats, float]:
    """Return the weighted mean of the rows of `values`, and the total variance of its columns."""
    if not len(values):
        return np.zeros(values.shape[1]), 0.0
    shares = weights / weights.sum()
    # Measured from the first row, so that a constant column has a variance of exactly 0.
    offsets = values - values[0].astype(np.float64)
    mean = np.einsum("i,ij->j", shares, offsets)
    offsets -= mean
    return mean + values[0], float(np.einsum("i,ij,ij->", shares, offsets, offsets))


def _compute_quantiles(values: Floats, weights: Floats, fractions: tuple[float, ...]) -> list[float]:
    cumulative = np.cumsum(weights)
    indices = np.searchsorted(cumulative, np.multiply(fractions, cumulative[-1]))
    return [float(value) for value in values.take(indices, mode="clip")]
