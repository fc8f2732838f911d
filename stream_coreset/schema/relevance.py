"""Automatic feature weights, which keep noise from outvoting structure.

At equal variance, splitting on a random yes/no column lowers the k-means cost as much as splitting two real
segments does. A feature therefore keeps its full weight only if it is associated with another feature, or
if it is a number with several modes. If no feature qualifies, all have equal weight.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stream_coreset.schema.encoders import CategoricalEncoder, Encoder, NumericEncoder
from stream_coreset.schema.statistics import Distribution, Floats

if TYPE_CHECKING:
    import polars as pl

Codes = NDArray[np.integer[Any]]

MIN_RELEVANCE = 0.1
_BIN_COUNT, _HISTOGRAM_BIN_COUNT = 8, 24
_MIN_ROW_COUNT, _MAX_FEATURE_COUNT = 50, 200
# The mean square contingency (chi-squared per row) at which a feature has its full weight.
_FULL_ASSOCIATION = 0.05
_NOISE_SIGMAS = 4.0


def estimate_relevance(encoders: Sequence[Encoder], records: "pl.DataFrame", weights: Floats) -> Floats:
    """Return a factor from `MIN_RELEVANCE` to 1 for the variance of each feature."""
    if not 1 < len(encoders) <= _MAX_FEATURE_COUNT or len(weights) < _MIN_ROW_COUNT:
        return np.ones(len(encoders))
    shares = weights / weights.sum()
    owners, codes, numbers, scores = [], [], {}, np.zeros(len(encoders))
    for index, encoder in enumerate(encoders):
        if isinstance(encoder, CategoricalEncoder):
            columns = [encoder.read_codes(records)]
        else:
            values = encoder.compute_unscaled_values(records)
            columns = [_bin_by_quantile(column, shares) for column in values.T[:3]]
            if isinstance(encoder, NumericEncoder):
                numbers[index] = values[:, 0]
            else:
                scores[index] = 1
        codes += columns
        owners += [index] * len(columns)
    associations = _measure_associations(codes, shares)
    associations[np.equal.outer(owners, owners)] = 0
    np.maximum.at(scores, owners, associations.max(axis=1) / _FULL_ASSOCIATION)
    for index, values in numbers.items():
        if scores[index] < 1:
            scores[index] = max(scores[index], _score_modes(values, shares))
    relevance = np.clip(scores, MIN_RELEVANCE, 1.0)
    return np.asarray(relevance / relevance.max())


def _bin_by_quantile(values: Floats, shares: Floats) -> Codes:
    distribution = Distribution(values, shares)
    if not len(distribution):
        return np.zeros(len(values), np.int64)
    edges = distribution.compute_quantiles(*np.arange(1, _BIN_COUNT) / _BIN_COUNT)
    return np.where(np.isnan(values), _BIN_COUNT, np.searchsorted(edges, values))


def _measure_associations(codes: Sequence[Codes], shares: Floats) -> Floats:
    """Return the mean square contingency of each pair of columns, less what sampling noise could give."""
    row_count = 1 / np.square(shares).sum()
    blocks = []
    for column in codes:
        # Rare levels are pooled, since the chi-squared approximation fails on nearly empty cells.
        is_common = np.bincount(column, shares) >= max(10 / row_count, 0.02)
        levels = (np.cumsum(is_common) * is_common)[column]
        level_shares = np.bincount(levels, shares)
        present = np.flatnonzero(level_shares >= 5 / row_count)
        blocks.append(
            (np.equal.outer(levels, present) - level_shares[present]) / level_shares[present] ** 0.5
        )
    widths = np.array([block.shape[1] for block in blocks])
    residuals = np.hstack(blocks) * np.sqrt(shares)[:, None]
    membership = np.repeat(np.eye(len(blocks)), widths, axis=0)
    contingency = membership.T @ np.square(residuals.T @ residuals) @ membership
    degrees = np.outer(np.maximum(widths - 1, 0), np.maximum(widths - 1, 0))
    # Rounded so that the order of the matrix product's sums cannot change a stored encoding.
    return np.asarray(
        np.round(contingency - (degrees + _NOISE_SIGMAS * np.sqrt(2 * degrees) + 4) / row_count, 4)
    )


def _score_modes(values: Floats, shares: Floats) -> float:
    """Score from 0 to 1 how deep the deepest significant valley between two modes is."""
    is_present = ~np.isnan(values)
    values, shares = values[is_present], shares[is_present]
    distinct = np.unique(values)
    if len(distinct) < 6:
        return 0.0
    # A bin spans whole steps of a discrete column, or its empty bins would look like valleys.
    step = np.median(np.diff(distinct))
    bin_width = step * np.ceil(np.ptp(distinct) / step / _HISTOGRAM_BIN_COUNT)
    bins = ((values - distinct[0] + step / 2) / bin_width).astype(np.int64)
    heights, variances = np.bincount(bins, shares), np.bincount(bins, np.square(shares))
    peaks = np.minimum(np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1])
    errors = np.sqrt(variances + peaks * np.square(shares).sum() / shares.sum())
    is_valley = (peaks - heights > 3 * errors) & (peaks > 0.015)
    depth = (1 - heights[is_valley] / peaks[is_valley]).max(initial=0.0)
    return float(np.clip((depth - 0.2) / 0.3, 0, 1))
