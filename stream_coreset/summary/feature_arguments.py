"""Validation of the feature arguments of a stream, and of two streams' schemas before a merge."""

from typing import Any

from stream_coreset.distance_metrics import get_metric
from stream_coreset.errors import InvalidInput
from stream_coreset.schema.column_types import Feature, FeatureOptions, FeatureSchema
from stream_coreset.settings import Settings


def parse_feature_arguments(
    settings: Settings, dimensions: int | None, features: Any, *column_options: Any
) -> tuple[FeatureSchema | None, FeatureOptions | None]:
    """Return a fixed schema, or the options to infer one under, or neither for a stream of plain points.

    `column_options` are the other arguments of `FeatureOptions.from_arguments`. Any implies "auto".
    """
    has_column_options = any(option is not None for option in column_options)
    if features is None and not has_column_options:
        return None, None
    if settings.scale is not None or dimensions is not None:
        raise InvalidInput("features cannot be combined with scale or dimensions; use feature_weights")
    if not get_metric(settings.metric).has_coordinates:
        raise InvalidInput(f"features cannot be combined with a {settings.metric} metric")
    if not isinstance(features, FeatureSchema | FeatureOptions):
        return None, FeatureOptions.from_arguments(features, *column_options)
    if has_column_options:
        raise InvalidInput(f"features is a {type(features).__name__}, so other column options cannot apply")
    if isinstance(features, FeatureOptions):
        return None, features
    validate_schema_metric(features, settings)
    return features, None


def validate_schema_metric(schema: FeatureSchema, settings: Settings) -> None:
    """Raise `InvalidInput` unless `settings.metric` can measure the features of `schema`."""
    metric = get_metric(settings.metric)
    required_type = "geo_point" if metric.is_geographic else "vector"
    if not metric.is_scalable and [feature.type for feature in schema.features] != [required_type]:
        raise InvalidInput(
            f"metric {metric.name!r} needs one {required_type} as the only feature, not "
            f"{', '.join(map(_describe_feature, schema.features[:10]))}"
        )


def has_same_columns(schema: FeatureSchema, other: FeatureSchema) -> bool:
    """Return whether both have the same features and kept columns, in any order."""
    return _describe_stored_columns(schema) == _describe_stored_columns(other)


def check_same_schema(schema: FeatureSchema | None, other: FeatureSchema | None) -> None:
    """Raise `InvalidInput` unless both have the same features and kept columns, in any order."""
    if schema is None or other is None:
        if schema or other:
            raise InvalidInput("these summaries cannot be combined: only one of them has features")
        return
    if differences := sorted(_describe_stored_columns(schema) ^ _describe_stored_columns(other)):
        raise InvalidInput(
            f"these summaries cannot be combined: only one of them has {', '.join(differences[:20])}. "
            "Create both with the same features and column_types, or one with features=other.schema"
        )


def _describe_stored_columns(schema: FeatureSchema) -> set[str]:
    kept = (f"kept column {name!r} ({stored_type})" for name, stored_type in schema.kept.items())
    return {*map(_describe_feature, schema.features), *kept}


def _describe_feature(feature: Feature) -> str:
    notes = ["time" if feature.is_time else feature.type]
    notes += [f"{feature.dimensions} dimensions"] if feature.type == "vector" else []
    notes += [f"weight {feature.weight:g}"] if feature.weight else []
    return f"{feature.name!r} ({', '.join(notes)})"
