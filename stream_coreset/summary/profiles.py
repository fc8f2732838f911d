"""Describe what sets each cluster apart, column by column."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

import msgspec
import numpy as np

from stream_coreset.geometry.jit import Floats, Indices
from stream_coreset.schema.column_types import Feature
from stream_coreset.schema.encoders import CyclicEncoder, GeoEncoder, NumericEncoder
from stream_coreset.summary.estimates import compute_quantile
from stream_coreset.summary.profile_types import (
    CategoryShare,
    ClusterProfile,
    ClusterProfiles,
    ColumnProfile,
    format_share,
    format_statistic,
)
from stream_coreset.summary.tables import format_value
from stream_coreset.summary.view import CoresetView
from stream_coreset.summary.view_selector import ViewSelector

if TYPE_CHECKING:
    import polars as pl

# More coordinates than this are an embedding, whose single coordinates mean nothing to a reader.
_MAX_PLAIN_COLUMNS, _MAX_VECTOR_COLUMNS = 200, 7
_MAX_CATEGORY_COUNT, _DESCRIBED_CATEGORY_COUNT, _DESCRIBED_FEATURE_COUNT = 10, 3, 3
_MIN_DESCRIBED_SCORE = 0.3
_MIN_CATEGORY_LIFT = 1.3


def build_profiles(
    selector: ViewSelector, view: CoresetView, ids: Indices, clusters: list[Indices]
) -> ClusterProfiles:
    """Profile `clusters`, each a set of row indices in `view`, against all the rows of `view`."""
    frame = selector.take_frame(view.rows)
    weights = view.problem.weights
    features, kept = (
        [profiles for feature in group for profiles in _profile_feature(feature, frame, weights, clusters)]
        for group in _split_features(selector, view)
    )
    total_weight, profiles = sum(float(weights[rows].sum()) for rows in clusters) or 1.0, []
    for index, (cluster_id, rows) in enumerate(zip(ids.tolist(), clusters, strict=True)):
        ranked = sorted((column[index] for column in features), key=lambda column: -column.score)
        weight = float(weights[rows].sum())
        profiles.append(
            ClusterProfile(
                id=cluster_id,
                weight=weight,
                share=weight / total_weight,
                description=_describe_cluster(ranked) if len(rows) else "empty",
                features=ranked,
                kept=[column[index] for column in kept],
            )
        )
    return ClusterProfiles(profiles)


def _split_features(selector: ViewSelector, view: CoresetView) -> tuple[list[Feature], list[Feature]]:
    """Return the features of the view's geometry, and a feature for each other stored column."""
    if selector.schema is None:
        names = [name for name, dtype in selector.frame.schema.items() if dtype.is_float()]
        stored = [Feature(name, "numeric", (name,)) for name in names if len(names) <= _MAX_PLAIN_COLUMNS]
    else:
        stored = [
            *selector.schema.features,
            *selector.schema.select_features([*selector.schema.kept] or None),
        ]
    used = (
        view.encoding.features
        if view.encoding
        else [f for f in stored if f.name in (view.columns or [f.name])]
    )
    used_names = {feature.name for feature in used}
    return list(used), list(
        {feature.name: feature for feature in stored if feature.name not in used_names}.values()
    )


def _profile_feature(
    feature: Feature, frame: "pl.DataFrame", weights: Floats, clusters: list[Indices]
) -> Iterator[list[ColumnProfile]]:
    """Yield, for each readable column of `feature`, its profile in every cluster."""
    if feature.type == "categorical":
        yield _profile_categories(frame[feature.sources[0]], weights, clusters)
    elif feature.type == "cyclic":
        yield _profile_cycle(CyclicEncoder.fit(feature, frame, weights), frame, weights, clusters)
    elif feature.type == "geo_point":
        degrees = GeoEncoder(feature=feature).read_raw_values(frame)
        for name, values in zip(feature.sources, degrees.T, strict=True):
            yield _profile_numbers(name, "mean", values, values, weights, clusters)
    elif feature.stored_type != "vector" and len(feature.sources) <= _MAX_VECTOR_COLUMNS:
        for name in feature.sources:
            encoder = NumericEncoder.fit(Feature(name, "numeric", (name,)), frame, weights)
            # Clipping and compression keep a few extreme values from deciding the score.
            values, transformed = frame[name].to_numpy(), encoder.compute_unscaled_values(frame)[:, 0]
            statistic: Any = "time" if feature.is_time else "mean"
            if not feature.is_time and (
                encoder.tail_scale or _has_dominant_outliers(encoder, values, weights)
            ):
                statistic = "median"
            yield _profile_numbers(name, statistic, values, transformed, weights, clusters)


def _has_dominant_outliers(encoder: NumericEncoder, values: Floats, weights: Floats) -> bool:
    """Return whether the values beyond the encoder's bounds shift the mean by over half a deviation."""
    is_present = np.isfinite(values) & ~np.isin(values, encoder.sentinels)
    excess = np.abs(values - np.clip(values, *encoder.bounds))[is_present]
    return bool((weights[is_present] * excess).sum() * encoder.scale > 0.5 * weights[is_present].sum())


def _profile_numbers(
    name: str,
    statistic: Literal["mean", "median", "time"],
    values: Floats,
    transformed: Floats,
    weights: Floats,
    clusters: list[Indices],
) -> list[ColumnProfile]:
    """Profile `values`, scoring differences on `transformed`, which is NaN where a value is missing."""
    is_present = np.isfinite(transformed) & np.isfinite(values)

    def summarize_rows(rows: Indices) -> tuple[float | None, float, float]:
        """Return the statistic, the transformed mean and the missing share."""
        if not len(present := rows[is_present[rows]]):
            return None, 0.0, float(len(rows) > 0)
        if statistic == "median":
            value = compute_quantile(values[present], weights[present], 0.5)
        else:
            value = _compute_mean(values[present], weights[present])
        missing_share = max(1 - float(weights[present].sum() / weights[rows].sum()), 0.0)
        return value, _compute_mean(transformed[present], weights[present]), missing_share

    overall_value, overall_mean, overall_missing = summarize_rows(np.arange(len(values)))
    squares = (transformed[is_present] - overall_mean) ** 2
    deviation = math.sqrt(_compute_mean(squares, weights[is_present])) if len(squares) else 0.0
    profiles = []
    for rows in clusters:
        value, mean, missing = summarize_rows(rows)
        effect = (mean - overall_mean) / deviation * (1 - missing) if deviation and len(rows) else 0.0
        numbers = " vs ".join(format_statistic(statistic, number) for number in (value, overall_value))
        low, high = ("early", "late") if statistic == "time" else ("low", "high")
        profile = ColumnProfile(
            name=name,
            statistic=statistic,
            value=value,
            overall_value=overall_value,
            score=abs(effect),
            summary=f"{high if effect > 0 else low} {format_value(name)} ({numbers})" if effect else "",
        )
        profiles.append(
            _add_missing_shares(profile, missing if len(rows) else overall_missing, overall_missing)
        )
    return profiles


def _profile_categories(column: "pl.Series", weights: Floats, clusters: list[Indices]) -> list[ColumnProfile]:
    names = column.drop_nulls().unique().sort().to_list()
    codes = column.rank("dense").fill_null(0).to_numpy()  # code 0 is null, and code i is names[i - 1]
    overall = np.bincount(codes, weights, len(names) + 1) / weights.sum()
    profiles = []
    for rows in clusters:
        shares = np.bincount(codes[rows], weights[rows], len(overall)) / (weights[rows].sum() or 1.0)
        commonest = np.argsort(-shares[1:], kind="stable")[:_MAX_CATEGORY_COUNT]
        categories = [
            CategoryShare(names[index], float(shares[index + 1]), float(overall[index + 1]))
            for index in commonest.tolist()
            if shares[index + 1] > 0 or len(names) <= _MAX_CATEGORY_COUNT
        ]
        score, summary = _score_categories(column.name, categories)
        profile = ColumnProfile(
            name=column.name,
            statistic="mode",
            value=categories[0].name if shares[1:].any() else None,
            overall_value=names[overall[1:].argmax()] if names else None,
            categories=categories,
            score=score,
            summary=summary,
        )
        profiles.append(
            _add_missing_shares(profile, float((shares if len(rows) else overall)[0]), float(overall[0]))
        )
    return profiles


def _score_categories(name: str, categories: list[CategoryShare]) -> tuple[float, str]:
    """Score and describe the few categories that are most overrepresented in a cluster."""
    ranked = sorted(categories, key=lambda category: category.overall_share - category.share)
    if not ranked or (max_excess := ranked[0].share - ranked[0].overall_share) <= 1e-9:
        return 0.0, ""
    selected = ranked[:1] + [
        category
        for category in ranked[1:_DESCRIBED_CATEGORY_COUNT]
        if category.share
        >= max(_MIN_CATEGORY_LIFT * category.overall_share, category.overall_share + max_excess / 3)
    ]
    share, overall_share = sum(c.share for c in selected), sum(c.overall_share for c in selected)
    listed = " or ".join(format_value(category.name) for category in selected)
    summary = f"{format_value(name)} is {listed} ({format_share(share)} vs {format_share(overall_share)})"
    return _compute_share_effect(share, overall_share), summary


def _profile_cycle(
    encoder: CyclicEncoder, frame: "pl.DataFrame", weights: Floats, clusters: list[Indices]
) -> list[ColumnProfile]:
    name, coordinates = encoder.feature.name, encoder.encode_rows(frame)
    means = np.array([weights[rows] @ coordinates[rows] / (weights[rows].sum() or 1.0) for rows in clusters])
    overall_value = float(encoder.decode_centers(np.zeros((1, 2)))[name][0])
    return [
        ColumnProfile(
            name=name,
            statistic="mean",
            value=value,
            overall_value=overall_value,
            score=float(np.linalg.norm(mean)),
            summary=f"{format_value(name)} near {value:.1f}",
        )
        for mean, value in zip(means, encoder.decode_centers(means)[name].tolist(), strict=True)
    ]


def _add_missing_shares(profile: ColumnProfile, share: float, overall_share: float) -> ColumnProfile:
    """Record the missing shares, and describe them instead if they differ more than the values do."""
    changes: dict[str, Any] = {"missing_share": share, "overall_missing_share": overall_share}
    if (score := _compute_share_effect(share, overall_share)) > max(profile.score, 1e-6):
        state = "missing" if share > overall_share else "known"
        shares = (share, overall_share) if share > overall_share else (1 - share, 1 - overall_share)
        summary = f"{format_value(profile.name)} is {state} ({' vs '.join(map(format_share, shares))})"
        changes |= {"score": score, "summary": summary}
    return msgspec.structs.replace(profile, **changes)


def _compute_share_effect(share: float, overall_share: float) -> float:
    """Return Cohen's h, which is on the scale of a difference of means in standard deviations."""
    first, second = (2 * math.asin(math.sqrt(min(max(value, 0), 1))) for value in (share, overall_share))
    # Near 0 and 1, h makes a small difference look large.
    variance = overall_share * (1 - overall_share)
    return min(abs(first - second), abs(share - overall_share) / math.sqrt(max(variance, 1e-12)))


def _compute_mean(values: Floats, weights: Floats) -> float:
    # Measured from the first value, so that the mean of equal values is exactly that value.
    return float(values[0] + (weights * (values - values[0])).sum() / weights.sum())


def _describe_cluster(ranked: list[ColumnProfile]) -> str:
    if not ranked:
        return "no named features; see its exemplars"
    distinctive = [
        column for column in ranked[:_DESCRIBED_FEATURE_COUNT] if column.score >= _MIN_DESCRIBED_SCORE
    ]
    return ", ".join(column.summary for column in distinctive) or "close to the overall average"
