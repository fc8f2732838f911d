"""Shares, means and quantiles of all points, estimated from a coreset, with 95% confidence intervals."""

import math

import numpy as np

from stream_coreset.errors import InvalidInput
from stream_coreset.formatting import Z_95
from stream_coreset.geometry.jit import Floats, Indices
from stream_coreset.schema.columns import match_columns
from stream_coreset.settings import validate_number
from stream_coreset.summary.results import Estimate
from stream_coreset.summary.sampling_design import SamplingDesign
from stream_coreset.summary.view_selector import Names, ViewSelector

MIN_ESTIMATE_ROWS = 10


def estimate_share(selector: ViewSelector, where: Names) -> Estimate:
    """Implement `Coreset.estimate_share`."""
    design, (rows, _) = selector.design, selector.filter_rows(where)
    if rows is None:
        raise InvalidInput("estimate_share needs a filter, such as 'price>1000'")
    is_match = np.zeros(len(design.weights))
    is_match[rows] = 1
    share = min(float(design.weights[rows].sum()) / design.total_weight, 1.0)
    if design.has_all_rows:
        return Estimate(share, share, share, is_exact=True)
    return Estimate(share, *_compute_share_bounds(design, np.arange(len(is_match)), is_match, share))


def estimate_mean(selector: ViewSelector, column: str, where: Names) -> Estimate:
    """Implement `Coreset.estimate_mean`."""
    design, (rows, values) = selector.design, _read_numbers(selector, column, where)
    shares = design.weights[rows] / design.weights[rows].sum()
    mean = float(values[0] + (shares * (values - values[0])).sum())
    if design.has_all_rows:
        return Estimate(mean, mean, mean, is_exact=True)
    if len(distinct := np.unique(values)) <= 2 and set(distinct.tolist()) <= {0.0, 1.0}:
        return Estimate(mean, *_compute_share_bounds(design, rows, values, min(max(mean, 0.0), 1.0)))
    unit = float(np.abs(values - mean).max()) or 1.0
    residuals = (values - mean) / unit
    error = math.sqrt(_estimate_mean_variance(design, rows, residuals)) * unit
    # Few rows, or a few that dominate the variance, make the error itself uncertain. In a skewed column
    # it is also understated just when the mean is, so the side of the long tail is widened.
    terms = shares * residuals
    variance = float((terms**2).sum()) or 1.0
    critical_value = Z_95 * (1 + 1.5 * float((terms**4).sum()) / variance**2)
    skew_shift = float((terms**3).sum()) / variance**1.5 * (2 * Z_95**2 + 1) / 6
    below, above = critical_value + max(-skew_shift, 0), critical_value + max(skew_shift, 0)
    return Estimate(mean, mean - below * error, mean + above * error)


def estimate_quantile(selector: ViewSelector, column: str, q: float, where: Names) -> Estimate:
    """Implement `Coreset.estimate_quantile`, with Woodruff's interval: that of the share, inverted."""
    q = validate_number("q", q, 0, 1)
    design, (rows, values) = selector.design, _read_numbers(selector, column, where)
    weights = design.weights[rows]
    if design.has_all_rows:
        is_unweighted = np.ptp(weights) == 0
        value = float(np.quantile(values, q)) if is_unweighted else compute_quantile(values, weights, q)
        return Estimate(value, value, value, is_exact=True)
    value = _interpolate_quantile(values, weights, q)
    bounds = [
        _compute_share_bounds(design, rows, 1.0 * is_below, q)
        for is_below in (values <= value, values < value)
    ]
    low_q, high_q = min(bounds[0][0], bounds[1][0]), max(bounds[0][1], bounds[1][1])
    # No kept row bounds a quantile that may lie in the part of the tail that the extreme row represents.
    low_share, high_share = weights[[values.argmin(), values.argmax()]] / weights.sum()
    low = compute_quantile(values, weights, low_q) if q >= low_share / 2 else -math.inf
    high = compute_quantile(values, weights, high_q) if 1 - q >= high_share / 2 else math.inf
    return Estimate(value, min(low, value), max(high, value))


def compute_quantile(values: Floats, weights: Floats, q: float) -> float:
    """Return the smallest of `values` that has at least the fraction `q` of the weight at or below it."""
    return float(np.quantile(values, q, weights=weights, method="inverted_cdf"))


def _interpolate_quantile(values: Floats, weights: Floats, q: float) -> float:
    """Interpolate between sampled rows, each of which is at the middle of the weight that it represents."""
    order = np.argsort(values, kind="stable")
    positions = np.cumsum(weights[order]) - weights[order] / 2
    return float(np.interp(q * weights.sum(), positions, values[order]))


def _read_numbers(selector: ViewSelector, column: str, where: Names) -> tuple[Indices, Floats]:
    """Return the rows that pass `where` and have a number in `column`, and those numbers."""
    if not isinstance(column, str):
        raise InvalidInput(f"column must be a column name, not {column!r:.60}")
    if selector.schema and column in selector.schema.ignored:
        raise InvalidInput(
            f"column {column!r:.80} is not stored ({selector.schema.ignored[column]}); "
            "name it in keep_columns when the stream is created"
        )
    series = selector.frame[match_columns([column], selector.frame.columns, "the summary")[0]]
    if not series.dtype.is_numeric():
        raise InvalidInput(f"column {column!r:.80} does not hold numbers; for a category, use estimate_share")
    values, (rows, conditions) = series.to_numpy().astype(np.float64), selector.filter_rows(where)
    rows = np.arange(len(values)) if rows is None else rows
    rows = rows[np.isfinite(values[rows])]
    if len(rows) < (min_row_count := 1 if selector.design.has_all_rows else MIN_ESTIMATE_ROWS):
        condition = f" and pass the filter {list(conditions)}" if conditions else ""
        raise InvalidInput(
            f"only {len(rows)} of the {len(values):,} kept rows have a value in {column!r:.80}{condition}, "
            f"and an estimate needs {min_row_count}; widen the filter, or use a larger size"
        )
    return rows, values[rows]


def _estimate_mean_variance(design: SamplingDesign, rows: Indices, residuals: Floats) -> float:
    """Estimate the variance of a weighted mean over `rows`, given each row's difference from that mean."""
    all_residuals = np.zeros(len(design.weights))
    all_residuals[rows] = residuals
    return design.estimate_sum_variance(all_residuals) / float(design.weights[rows].sum()) ** 2


def _compute_share_bounds(
    design: SamplingDesign, rows: Indices, is_match: Floats, share: float
) -> tuple[float, float]:
    """Return Wilson's interval around `share`, for the effective sample size of `is_match`."""
    weights = design.weights[rows] / design.weights[rows].sum()
    observed = float((weights * is_match).sum())
    variance = _estimate_mean_variance(design, rows, is_match - observed)
    # With few matches the variance is unreliable: the matches that were missed may be heavier rows.
    row_share = float((weights**2).sum())
    spread = observed * (1 - observed)
    inverse_size = (variance + row_share**2) / (spread + row_share)
    z_squared = Z_95**2 * inverse_size
    middle = (share + z_squared / 2) / (1 + z_squared)
    margin = math.sqrt(z_squared * share * (1 - share) + z_squared**2 / 4) / (1 + z_squared)
    return min(max(middle - margin, 0.0), share), max(min(middle + margin, 1.0), share)
