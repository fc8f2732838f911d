"""The geometry that anomalies are measured in: every column at its typical spread, and nothing clipped."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from stream_coreset.geometry.jit import Floats
from stream_coreset.geometry.space import Space
from stream_coreset.geometry.sparse_rows import is_sparse
from stream_coreset.geometry.vectors import VectorSpace
from stream_coreset.schema.encoders import CategoricalEncoder, Encoder, NumericEncoder, VectorEncoder
from stream_coreset.schema.encoding import FeatureEncoding
from stream_coreset.schema.statistics import Distribution
from stream_coreset.settings import MAX_SCALE, Settings
from stream_coreset.summary.tables import name_coordinates
from stream_coreset.summary.view import CoresetView

# The distance between the 5th and 95th percentiles of the standard normal distribution.
_NORMAL_RANGE = 3.29
_QUANTILE_LEVELS = np.linspace(0.05, 0.95, 37)
# Encoded coordinates are float32, so values are still clipped, at this many spreads from the mean.
_MAX_SPREADS = 1e12
_MIN_FEATURE_FRACTION = 0.05


def estimate_spread(values: Floats, weights: Floats) -> float:
    """Estimate a positive standard deviation that ignores outliers and the empty gaps between modes."""
    if not len(distribution := Distribution(values, weights)):
        return 1.0
    gaps = np.diff(distribution.compute_quantiles(*_QUANTILE_LEVELS))
    low, high = distribution.compute_quantiles(0.01, 0.99)
    max_gap = 8 * np.quantile(gaps, 0.75) or np.inf
    spread = max(np.minimum(gaps, max_gap).sum(), gaps.sum() / 30) / _NORMAL_RANGE
    if not spread:  # nearly constant
        spread = (high - low) / _NORMAL_RANGE or np.ptp(distribution.values) / 10 or 1e-6 * (abs(low) or 1)
    return float(np.clip(spread, 1 / MAX_SCALE, MAX_SCALE))


def fit_unclipped_encoding(
    encoding: FeatureEncoding, columns: dict[str, Floats], weights: Floats
) -> FeatureEncoding:
    """Return `encoding` without clipping or automatic weights. `columns` has each numeric feature's values.

    Clustering clips extreme values and suppresses noise features. Either would hide an anomaly.
    """
    if encoding.keeps_units:
        return encoding

    def refit_encoder(encoder: Encoder) -> Encoder:
        if isinstance(encoder, NumericEncoder):
            values = columns[encoder.feature.name]
            values = np.where(np.isin(values, encoder.sentinels), np.nan, values)
            limit = _MAX_SPREADS * estimate_spread(values, weights)
            values = np.arcsinh(values / encoder.tail_scale) if encoder.tail_scale else values
            bounds = encoder.bounds[0] - limit, encoder.bounds[1] + limit
            return structs.replace(encoder, bounds=bounds, scale=1 / estimate_spread(values, weights))
        if isinstance(encoder, VectorEncoder):
            return structs.replace(encoder, max_norm=_MAX_SPREADS)
        if isinstance(encoder, CategoricalEncoder):
            return structs.replace(encoder, scale=encoder.scale or 1.0)
        return encoder

    variances = tuple(feature.weight or 1.0 for feature in encoding.features)
    return FeatureEncoding(tuple(map(refit_encoder, encoding.encoders)), variances)


def fit_scaled_space(view: CoresetView, points: Floats, weights: Floats) -> tuple[Settings, Space]:
    """Return the settings and space of `view` with squared distances, and raw columns at equal spread."""
    settings = structs.replace(view.settings, objective="kmeans", outliers=0.0)
    if not isinstance(view.space, VectorSpace):
        return settings, replace(view.space, power=2)  # type: ignore[type-var]
    is_raw = view.encoding is None or view.encoding.keeps_units
    # Most columns of sparse rows are nearly constant, so they have no spread to divide by.
    if view.space.definition.is_scalable and is_raw and not is_sparse(points):
        settings = structs.replace(settings, scale=tuple(estimate_spread(row, weights) for row in points.T))
    return settings, VectorSpace(settings.metric, 2, settings.scale)


def list_feature_slices(
    space: Space, points: Floats, columns: Sequence[str] | None, encoding: FeatureEncoding | None
) -> dict[str, slice]:
    """Return each feature's coordinates in `space.embed_points(points)`; none for items."""
    if not isinstance(space, VectorSpace):
        return {}
    if encoding and not encoding.keeps_units:
        return encoding.slices
    columns = encoding.features[0].sources if encoding else columns
    if space.definition.is_geographic:
        return {",".join(columns or space.definition.column_meanings): slice(0, 3)}
    if columns and len(columns) < points.shape[1]:
        return {columns[0]: slice(0, points.shape[1])}
    return {name: slice(index, index + 1) for index, name in enumerate(name_coordinates(points, columns))}


def rank_features(squares: Floats, slices: dict[str, slice], max_count: int) -> list[dict[str, float]]:
    """For each row of per-coordinate `squares`, return its main features and their fractions of its sum."""
    names = list(slices)
    sums = np.add.reduceat(squares, [columns.start for columns in slices.values()], axis=1)
    fractions = sums / np.maximum(sums.sum(axis=1, keepdims=True), math.ulp(0))
    order = np.argsort(-fractions, axis=1, kind="stable")[:, :max_count]
    return [
        {
            names[index]: round(fraction, 4)
            for rank, (index, fraction) in enumerate(zip(indices, values, strict=True))
            if fraction >= _MIN_FEATURE_FRACTION or (fraction and not rank)
        }
        for indices, values in zip(
            order.tolist(), np.take_along_axis(fractions, order, axis=1).tolist(), strict=True
        )
    ]
