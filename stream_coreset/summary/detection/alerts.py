"""Judge one window of a stream against the variation of the earlier windows."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_coreset.clustering.problem import Problem
from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.jit import Floats, Indices
from stream_coreset.geometry.sparse_rows import is_sparse
from stream_coreset.geometry.vectors import VectorSpace
from stream_coreset.periods.history import MIN_HISTORY_WINDOWS
from stream_coreset.schema.encoders import CategoricalEncoder
from stream_coreset.schema.encoding import FeatureEncoding, fit_encoding
from stream_coreset.schema.statistics import Distribution
from stream_coreset.summary.arguments import create_rng
from stream_coreset.summary.coreset import Coreset, check_combinable
from stream_coreset.summary.detection.alert_types import MAX_ALERT_COUNT, Alert, AlertKind, Alerts
from stream_coreset.summary.detection.ball_scan import Ball, BallScan, WindowRows, select_coordinates
from stream_coreset.summary.detection.fitting import read_numbers
from stream_coreset.summary.detection.geometry import (
    fit_scaled_space,
    fit_unclipped_encoding,
    list_feature_slices,
    rank_features,
)
from stream_coreset.summary.drift.cells import compute_sampling_units
from stream_coreset.summary.tables import convert_stored_times, to_plain_records
from stream_coreset.summary.view import CoresetView
from stream_coreset.summary.view_selector import Names

if TYPE_CHECKING:
    import polars as pl

# An earlier window with less than this fraction of the median weight has unreliable shares.
_MIN_RELATIVE_WEIGHT = 0.1
_MAX_WINDOW_ROWS = 10_000
_GROWTH_CENTER_COUNT, _LOSS_CENTER_COUNT, _SINGLE_FEATURE_CENTER_COUNT = 256, 64, 32
_MAX_SINGLE_FEATURE_SCANS = 32
# A region appeared, rather than surged, if its share is this many times a small earlier mean.
_APPEARANCE_RATIO, _MAX_ABSENT_SHARE = 20.0, 0.005
_MAX_OVERLAP = 0.25
_EXAMPLE_COUNT, _FEATURE_COUNT = 10, 3


class _Window(NamedTuple):
    coreset: Coreset
    view: CoresetView

    def take_rows(self, rows: Indices) -> tuple["pl.DataFrame", NDArray[Any]]:
        """Return the stored columns and the ids of the view's `rows`."""
        rows = rows if self.view.rows is None else self.view.rows[rows]
        return self.coreset._selector.frame[rows], self.coreset.ids[rows]


def compute_alerts(history: Iterable[Coreset], window: Coreset, *, features: Names = None) -> Alerts:
    """Report what appeared, surged or vanished in `window`. The same arguments give the same alerts.

    Args:
        history: The coresets of earlier windows of the same length, oldest first. Empty ones are skipped.
        window: The coreset of the window to judge.
        features: The features or stored columns to consider, by default all features.

    Raises:
        InvalidInput: If the coresets differ in columns, metric or scale.
    """
    coresets = [*history, window] if isinstance(history, Iterable) else [history]
    if not all(isinstance(coreset, Coreset) for coreset in coresets):
        raise InvalidInput("compute_alerts takes a list of earlier coresets, and the coreset of one window")
    totals = [coreset.weights.sum() for coreset in coresets[:-1] if len(coreset)]
    min_weight = _MIN_RELATIVE_WEIGHT * np.median(totals) if totals else np.inf
    earlier = [coreset for coreset in coresets[:-1] if coreset.weights.sum() >= min_weight]
    scope = window.since, window.until, len(earlier)
    if len(earlier) < MIN_HISTORY_WINDOWS:
        reason = (
            f"not enough history: alerts need {MIN_HISTORY_WINDOWS} earlier windows of the same length "
            f"with rows, and there are {len(earlier)}"
        )
        return Alerts([], *scope, has_enough_history=False, skip_reason=reason)
    if not len(window):
        return Alerts([], *scope, skip_reason="the window has no rows")
    for coreset in earlier:
        check_combinable(window, coreset, ignored_settings=("k", "size", "half_life", "panes", "all_time"))
    max_rows = max(_MAX_WINDOW_ROWS, window.settings.k)
    windows = _select_windows([coreset.reduced(max_rows) for coreset in (*earlier, window)], features)
    alerts = sorted(_find_alerts(windows), key=lambda alert: -alert.significance)
    return Alerts(alerts[:MAX_ALERT_COUNT], *scope)


def _select_windows(coresets: list[Coreset], features: Names) -> list[_Window]:
    """Return views in one encoding. Scales come from the earlier windows, and categories from all."""
    if (schema := coresets[-1].schema) is None:
        return [_Window(coreset, coreset._selector.select_view(features)) for coreset in coresets]
    import polars as pl

    frames = [coreset._selector.frame for coreset in coresets]
    records = pl.concat([frame.select(frames[0].columns) for frame in frames], how="vertical_relaxed")
    weights = np.concatenate([coreset.weights / coreset.weights.sum() for coreset in coresets])
    row_count = len(weights) - len(coresets[-1])
    earlier, earlier_weights = records.head(row_count), weights[:row_count].copy()
    encoding = fit_encoding(schema, earlier, earlier_weights, features)
    weights[row_count:] *= len(coresets)
    encoders = tuple(
        encoder.fit(encoder.feature, records, weights) if isinstance(encoder, CategoricalEncoder) else encoder
        for encoder in encoding.encoders
    )
    encoding = FeatureEncoding(encoders, encoding.weights)
    encoding = fit_unclipped_encoding(encoding, read_numbers(encoding, earlier), earlier_weights)
    return [_Window(coreset, coreset._selector.encode_view(encoding, None)) for coreset in coresets]


def _find_alerts(windows: Sequence[_Window]) -> Iterable[Alert]:
    views, rng = [window.view for window in windows], create_rng(0)
    if any(is_sparse(view.problem.points) for view in views):
        raise InvalidInput("alerts need dense points or tables, and these rows are sparse")
    # The median window by weight stands for the earlier rows, so one unusual window does not.
    baseline = int(np.argsort([view.problem.weights.sum() for view in views[:-1]])[(len(views) - 1) // 2])
    _, space = fit_scaled_space(views[-1], views[baseline].problem.points, views[baseline].problem.weights)
    rows = [
        WindowRows(Problem(space, view.problem.points, view.problem.weights), compute_sampling_units(view))
        for view in views
    ]
    slices = list_feature_slices(space, views[-1].problem.points, views[-1].columns, views[-1].encoding)
    growths = BallScan(rows[:-1], rows[-1], rows[-1], favors_compact=True).find_balls(
        _GROWTH_CENTER_COUNT, rng
    )
    losses = BallScan(rows[:-1], rows[-1], rows[baseline]).find_balls(_LOSS_CENTER_COUNT, rng)
    # A group that is unusual in one feature alone is too diffuse in all the others to fill a ball.
    for columns in slices.values() if 1 < len(slices) <= _MAX_SINGLE_FEATURE_SCANS else ():
        *earlier, later = (select_coordinates(window_rows, columns) for window_rows in rows)
        growths += BallScan(earlier, later, later).find_balls(_SINGLE_FEATURE_CENTER_COUNT, rng)
        losses += BallScan(earlier, later, earlier[baseline]).find_balls(_SINGLE_FEATURE_CENTER_COUNT, rng)
    for balls, source in ((growths, len(rows) - 1), (losses, baseline)):
        for ball in _remove_overlaps(balls, rows[source].shares):
            kind = "vanished" if source == baseline else _classify_growth(ball)
            total_weight = float(views[-1].problem.weights.sum())
            contributions = _rank_offsets(rows[source].problem, ball, rows[baseline].problem, slices)
            yield _build_alert(kind, ball, windows[source], windows[baseline], contributions, total_weight)


def _classify_growth(ball: Ball) -> AlertKind:
    was_absent = ball.earlier_shares.mean() <= min(ball.share / _APPEARANCE_RATIO, _MAX_ABSENT_SHARE)
    return "appeared" if was_absent else "surged"


def _remove_overlaps(balls: list[Ball], shares: Floats) -> Iterable[Ball]:
    """Yield the balls that share little weight with more significant ones, whether those are kept or not."""
    is_covered = np.zeros(len(shares), bool)
    for ball in sorted(balls, key=lambda ball: -ball.deviance):
        if shares[ball.mask & is_covered].sum() < _MAX_OVERLAP * shares[ball.mask].sum():
            yield ball
        is_covered |= ball.mask


def _rank_offsets(
    source: Problem, ball: Ball, baseline: Problem, slices: dict[str, slice]
) -> dict[str, float]:
    """Rank features by the offset between the medians of the ball and of the baseline window."""
    if not isinstance(source.space, VectorSpace):
        return {}
    offsets = _compute_medians(source.coordinates[ball.mask], source.weights[ball.mask])
    offsets -= _compute_medians(baseline.coordinates, baseline.weights)
    return rank_features(offsets[None] ** 2, slices, _FEATURE_COUNT)[0]


def _build_alert(
    kind: AlertKind,
    ball: Ball,
    source: _Window,
    baseline: _Window,
    features: dict[str, float],
    total_weight: float,
) -> Alert:
    rows = np.flatnonzero(ball.mask)
    rows = rows[np.argsort(ball.costs[rows], kind="stable")]
    records, ids = source.take_rows(rows)
    points, weights = source.view.problem.points[rows], source.view.problem.weights[rows]
    center_values = _describe_rows(source, records, weights)
    all_records = baseline.coreset._selector.take_frame(baseline.view.rows)
    center = points[0] if points.ndim == 1 else _compute_medians(points, weights)
    return Alert(
        kind=kind,
        center=center_values if source.view.encoding else center,
        center_values=center_values,
        typical_values=_describe_rows(baseline, all_records, baseline.view.problem.weights),
        features=features,
        example_ids=ids[:_EXAMPLE_COUNT].tolist(),
        share=ball.share,
        weight=ball.share * total_weight,
        usual_low=float(ball.earlier_shares.min()),
        usual_high=float(ball.earlier_shares.max()),
        significance=ball.deviance,
    )


def _describe_rows(window: _Window, records: "pl.DataFrame", weights: Floats) -> dict[str, Any]:
    """Return the weighted median of each column that the view reads, or its commonest value."""
    import polars as pl

    encoding, columns = window.view.encoding, []
    for name in encoding.stored_types if encoding else window.view.columns or records.columns:
        column = records[name]
        if column.dtype.is_float() and 2 * weights[column.is_null().to_numpy()].sum() < weights.sum():
            columns.append(pl.Series(name, Distribution(column.to_numpy(), weights).compute_quantiles(0.5)))
        elif column.dtype == pl.Array and (is_present := column.is_not_null().to_numpy()).any():
            columns.append(
                pl.Series(name, [_compute_medians(column.drop_nulls().to_numpy(), weights[is_present])])
            )
        elif column.dtype == pl.Object:
            columns.append(column.head(1))
        else:
            codes = column.rank("dense").fill_null(0).to_numpy().astype(np.intp)
            columns.append(column.filter(codes == np.bincount(codes, weights).argmax()).head(1))
    stored_types = encoding.stored_types if encoding else {}
    return to_plain_records(convert_stored_times(pl.DataFrame(columns), stored_types))[0]


def _compute_medians(points: Floats, weights: Floats) -> Floats:
    return np.asarray(np.quantile(points, 0.5, axis=0, weights=weights, method="inverted_cdf"), np.float64)
