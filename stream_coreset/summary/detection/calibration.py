"""The mapping from a raw anomaly value to the share of the stream that has a lower one."""

import math
from itertools import pairwise

import msgspec
import numpy as np

from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.jit import Floats

# Values that differ by less than this are ties.
_RESOLUTION = 2.0**-16
# The tail starts where the weight above it amounts to this many independent draws.
_TAIL_DRAW_COUNT = 20
_LEVELS = np.concatenate([np.linspace(0, 0.9, 46), 1 - np.geomspace(0.1, 1e-7, 73)[1:]])
_MIN_TAIL_SCALE, _MAX_EXCESS_MEDIANS = 0.01, 8
# The exponential fit of the tail counts as this many draws against the empirical quantiles.
_EXPONENTIAL_DRAW_COUNT = 4
_MAX_EMPIRICAL_RATIO = 1.5


class ScoreCalibration(msgspec.Struct, frozen=True):
    """A piecewise linear distribution through (`values`, `shares`), then an exponential tail."""

    values: tuple[float, ...]
    shares: tuple[float, ...]
    tail_scale: float

    def __post_init__(self) -> None:
        is_valid = (
            0 < len(self.values) == len(self.shares)
            and all(low < high for low, high in pairwise((-math.inf, *self.values, math.inf)))
            and all(low <= high for low, high in pairwise((0, *self.shares, 1)))
            and self.tail_scale > 0
        )
        if not is_valid:
            raise InvalidInput(
                "a calibration needs increasing values, as many shares from 0 to 1, and tail_scale above 0"
            )

    def convert_values(self, values: Floats) -> Floats:
        """Return the share of the stream below each of `values`."""
        excesses = np.maximum(values - self.values[-1], 0)
        tail_shares = (1 - self.shares[-1]) * -np.expm1(-excesses / self.tail_scale)
        return np.asarray(np.minimum(np.interp(values, self.values, self.shares) + tail_shares, 1.0))


def fit_calibration(values: Floats, weights: Floats, units: Floats) -> ScoreCalibration:
    """Fit the distribution of weighted `values`. `units` has the share of one independent draw of each."""
    distinct, indices = np.unique(np.ceil(values / _RESOLUTION) * _RESOLUTION, return_inverse=True)
    row_shares = weights / weights.sum()
    shares = np.bincount(indices, row_shares).astype(np.float64)
    cumulative = np.minimum(np.cumsum(shares), 1.0)
    tail_shares, tail_variances = (
        np.cumsum(np.bincount(indices, terms)[::-1])[::-1] for terms in (row_shares, row_shares * units)
    )
    is_reliable = tail_shares**2 >= _TAIL_DRAW_COUNT * tail_variances
    last = int(max(np.flatnonzero(is_reliable).max(initial=0), np.searchsorted(cumulative, 0.7)))
    knots = np.unique(np.append(np.minimum(np.searchsorted(cumulative, _LEVELS), last), last))
    # Each knot is a step: a value that many rows share scores the weight strictly below it.
    knot_values = np.column_stack([distinct[knots], distinct[knots] + _RESOLUTION / 2]).ravel()
    knot_shares = np.column_stack([np.append(0.0, cumulative)[knots], cumulative[knots]]).ravel()
    tail_scale = _MIN_TAIL_SCALE
    if len(excesses := distinct[last + 1 :] - knot_values[-1]):
        tail = slice(last + 1, None)
        tail_scale = _fit_tail_scale(excesses, shares[tail])
        draw_counts = tail_shares[tail] ** 2 / tail_variances[tail]
        levels, level_excesses = _fit_tail_knots(excesses, shares[tail], draw_counts, tail_scale)
        knot_values = np.append(knot_values, knot_values[-1] + level_excesses)
        knot_shares = np.maximum.accumulate(np.append(knot_shares, levels))
    return ScoreCalibration(tuple(knot_values.tolist()), tuple(knot_shares.tolist()), tail_scale)


def _fit_tail_scale(excesses: Floats, shares: Floats) -> float:
    """Return a winsorised mean of `excesses`, so that a few extreme rows do not flatten the tail."""
    median = np.quantile(excesses, 0.5, weights=shares, method="inverted_cdf")
    mean = np.average(np.minimum(excesses, _MAX_EXCESS_MEDIANS * median), weights=shares)
    return max(float(mean), _MIN_TAIL_SCALE)


def _fit_tail_knots(
    excesses: Floats, shares: Floats, draw_counts: Floats, scale: float
) -> tuple[Floats, Floats]:
    """Return the levels that the tail's rows span, and an increasing excess for each.

    Each is a mean of the empirical quantile, which is noisy, and the exponential one, which is biased. The
    former's weight rises with `draw_counts`, the number of independent draws from each row upwards.
    """
    shares_above = np.cumsum(shares[::-1])[::-1] - shares / 2
    levels = _LEVELS[(shares_above[0] > 1 - _LEVELS) & (shares_above[-1] <= 1 - _LEVELS)]
    positions, row_positions = -np.log1p(-levels), -np.log(shares_above)
    exponential = scale * (positions + np.log(shares.sum()))
    empirical, counts = (np.interp(positions, row_positions, values) for values in (excesses, draw_counts))
    # Anomalies in the stream itself must not raise the threshold up to their own values.
    empirical = np.minimum(empirical, _MAX_EMPIRICAL_RATIO * exponential)
    blended = exponential + counts / (counts + _EXPONENTIAL_DRAW_COUNT) * (empirical - exponential)
    return levels, np.maximum.accumulate(blended) + _RESOLUTION * np.arange(1, len(levels) + 1)
