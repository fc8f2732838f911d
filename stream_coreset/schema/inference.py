"""Inference of a `FeatureSchema` from the first rows of a table."""

from collections.abc import Iterable

import polars as pl
from msgspec.structs import replace

from stream_coreset.errors import InvalidInput
from stream_coreset.schema.classification import IGNORED_TYPES, ColumnClass, classify_column
from stream_coreset.schema.column_groups import MIN_EMBEDDING_DIMENSIONS, find_geo_points, find_vectors
from stream_coreset.schema.column_types import (
    INFERENCE_ROW_COUNT,
    Feature,
    FeatureOptions,
    FeatureSchema,
    get_stored_types,
    parse_cyclic_name,
)
from stream_coreset.schema.columns import format_names


def infer_schema(
    frame: pl.DataFrame, options: FeatureOptions, reserved: Iterable[str] = (), is_complete: bool = False
) -> FeatureSchema:
    """Infer the features of a table from its first `INFERENCE_ROW_COUNT` rows.

    Args:
        frame: named columns, as a reader decoded them.
        options: the user's choices, which override what is inferred.
        reserved: columns with another role, such as the id or the time. They are features only on request.
        is_complete: whether `frame` is all of the input. Otherwise a constant column stays a feature, since
            it may vary later; it adds nothing to a distance until then.

    Raises:
        InvalidInput: if an option names an unknown column, or no column can be a feature.
    """
    _validate_names(options, frame.columns)
    is_complete &= frame.height <= INFERENCE_ROW_COUNT
    classes = {column.name: classify_column(column) for column in frame.head(INFERENCE_ROW_COUNT)}
    ignored = _find_ignored_columns(classes, options, set(reserved))
    candidates = {name: column_class for name, column_class in classes.items() if name not in ignored}
    features = _build_features(candidates, options)
    if not options.features:
        features = _drop_redundant_features(features, classes, options, ignored, is_complete)
    features += [_build_cyclic_feature(name, classes) for name in options.features if name not in classes]
    if not features:
        reasons = "; ".join(f"{name!r:.60}: {reason}" for name, reason in list(ignored.items())[:20])
        raise InvalidInput(
            f"no column can be a feature ({reasons or 'there are no columns'}); "
            "name the columns to use in features (--features)"
        )
    used = get_stored_types(features)
    kept = {name: _get_kept_type(name, classes, options) for name in options.keep_columns if name not in used}
    return FeatureSchema(
        _apply_weights(features, options),
        kept,
        {name: reason for name, reason in ignored.items() if name not in used and name not in kept},
    )


def _validate_names(options: FeatureOptions, columns: list[str]) -> None:
    feature_columns = [
        cycle[1] if name not in columns and (cycle := parse_cyclic_name(name)) else name
        for name in options.features
    ]
    for argument, names in (
        ("features", feature_columns),
        ("exclude_columns", options.exclude_columns),
        ("keep_columns", options.keep_columns),
        ("column_types", options.column_types),
    ):
        if unknown := [name for name in names if name not in columns]:
            raise InvalidInput(
                f"{argument}: unknown column {format_names(unknown)}; the table has {format_names(columns)}"
            )


def _find_ignored_columns(
    classes: dict[str, ColumnClass], options: FeatureOptions, reserved: set[str]
) -> dict[str, str]:
    ignored = {}
    for name, column_class in classes.items():
        requested_type = options.column_types.get(name)
        if name in options.exclude_columns or requested_type == "ignored":
            ignored[name] = "excluded"
        elif options.features:
            if name not in options.features:
                ignored[name] = "not in features"
        elif requested_type or name in options.feature_weights:
            continue
        elif name in reserved:
            ignored[name] = "id, time, weight or group"
        elif name in options.keep_columns:
            ignored[name] = "kept"
        elif column_class.type in IGNORED_TYPES:
            ignored[name] = column_class.type
    return ignored


def _build_features(classes: dict[str, ColumnClass], options: FeatureOptions) -> list[Feature]:
    numbers = {
        name: column_class.numbers
        for name, column_class in classes.items()
        if column_class.numbers is not None
    }
    overridden = {*options.column_types, *options.feature_weights}
    groupable = {name: values for name, values in numbers.items() if name not in overridden}
    groups = _build_requested_groups(classes, options) + find_geo_points(groupable)
    grouped = get_stored_types(groups)
    groupable = {name: values for name, values in groupable.items() if name not in grouped}
    others = [
        name
        for name, column_class in classes.items()
        if name not in groupable and not column_class.is_constant
    ]
    groups += find_vectors(groupable, has_other_features=bool(others))
    group_by_source = {source: group for group in groups for source in group.sources}
    features = (
        group_by_source.get(name) or _build_column_feature(name, column_class, options.column_types.get(name))
        for name, column_class in classes.items()
    )
    return list({feature.name: feature for feature in features}.values())


def _build_requested_groups(classes: dict[str, ColumnClass], options: FeatureOptions) -> list[Feature]:
    """Join the number columns that `column_types` marks as one vector, and those of one geographic point."""
    requested = [(name, type_) for name, type_ in options.column_types.items() if name in classes]
    vector = [name for name, type_ in requested if type_ == "vector" and classes[name].type != "vector"]
    geo_point = [name for name, type_ in requested if type_ == "geo_point"]
    numbers = {name: values for name in vector + geo_point if (values := classes[name].numbers) is not None}
    if others := [name for name in vector + geo_point if name not in numbers]:
        raise InvalidInput(
            f"column_types: {format_names(others)} must hold numbers to be a vector or geo_point"
        )
    groups = find_geo_points({name: numbers[name] for name in geo_point})
    if unpaired := [name for name in geo_point if name not in get_stored_types(groups)]:
        if len(unpaired) != 2:
            raise InvalidInput(
                f"column_types: a geo_point is a latitude, then a longitude, not {format_names(unpaired)}"
            )
        groups.append(Feature.from_columns("geo_point", unpaired))
    return [*groups, Feature.from_columns("vector", vector)] if vector else groups


def _build_column_feature(name: str, column_class: ColumnClass, requested_type: str | None) -> Feature:
    if not column_class.stored_type or (
        column_class.type == "vector" and requested_type not in (None, "vector")
    ):
        raise InvalidInput(
            f"column {name!r} holds lists or objects that cannot be a {requested_type or 'feature'}"
        )
    if column_class.type == "vector":
        return Feature(name, "vector", (name,), dimensions=column_class.dimensions)
    is_numeric = column_class.type != "categorical" and (
        column_class.numbers is not None or column_class.stored_type == "time"
    )
    feature_type = requested_type or ("numeric" if is_numeric else "categorical")
    return Feature(
        name, feature_type, (name,), is_time=feature_type == "numeric" and column_class.stored_type == "time"
    )


def _build_cyclic_feature(name: str, classes: dict[str, ColumnClass]) -> Feature:
    _, source = parse_cyclic_name(name) or ("", name)
    if classes[source].stored_type != "time" and classes[source].type != "empty":
        raise InvalidInput(f"features: {name!r} needs timestamps in column {source!r}")
    return Feature(name, "cyclic", (source,))


def _drop_redundant_features(
    features: list[Feature],
    classes: dict[str, ColumnClass],
    options: FeatureOptions,
    ignored: dict[str, str],
    is_complete: bool,
) -> list[Feature]:
    """Drop constants, and all else beside an embedding. Record the reasons in `ignored`."""
    requested = {*options.column_types, *options.feature_weights}
    varying = [
        feature for feature in features if not all(classes[name].is_constant for name in feature.sources)
    ]
    embeddings = [feature for feature in varying if feature.dimensions >= MIN_EMBEDDING_DIMENSIONS]
    is_lone_group = len(varying) == 1 and varying[0].type in ("vector", "geo_point")
    selected = embeddings or (varying if varying and (is_complete or is_lone_group) else features)
    remaining = []
    for feature in features:
        if feature in selected or requested & {feature.name, *feature.sources}:
            remaining.append(feature)
        else:
            reason = (
                f"the vector {embeddings[0].name!r} is used instead" if feature in varying else "constant"
            )
            ignored.update(dict.fromkeys(feature.sources, reason))
    return remaining


def _get_kept_type(name: str, classes: dict[str, ColumnClass], options: FeatureOptions) -> str:
    if classes[name].stored_type in ("", "vector"):
        raise InvalidInput(f"keep_columns: column {name!r} holds lists or objects, which cannot be kept")
    requested = {"numeric": "number", "categorical": "text"}.get(options.column_types.get(name, ""))
    return requested or classes[name].stored_type


def _apply_weights(features: list[Feature], options: FeatureOptions) -> tuple[Feature, ...]:
    names = [feature.name for feature in features]
    if unknown := [name for name in options.feature_weights if name not in names]:
        raise InvalidInput(
            f"feature_weights: there is no feature {format_names(unknown)}; there are {format_names(names)}"
        )
    return tuple(replace(feature, weight=options.feature_weights.get(feature.name)) for feature in features)
