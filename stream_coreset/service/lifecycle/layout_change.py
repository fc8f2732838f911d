"""The layout of a stream after fields are renamed, or features and kept columns are added or dropped."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from msgspec.structs import asdict, replace

from stream_coreset.errors import InvalidInput
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.formats.messages.layout_request import LayoutRequest
from stream_coreset.schema.column_types import (
    Feature,
    FeatureOptions,
    FeatureSchema,
    get_stored_types,
    parse_cyclic_name,
)
from stream_coreset.schema.columns import format_names
from stream_coreset.schema.filters import parse_filters
from stream_coreset.summary.column_changes import rename_columns

T = TypeVar("T")

# Infers a schema from a sample of the topic's messages.
ColumnInference = Callable[[FeatureOptions], FeatureSchema]

_ROLES = "weight_field", "time_field", "id_field", "group_by"


def rename_fields(layout: Layout, renames: Mapping[str, str]) -> Layout:
    """Return `layout` with each field in `renames` replaced by its new name, in every role that it has."""
    if not renames:
        return layout
    if unknown := [name for name in renames if name not in layout.paths]:
        raise InvalidInput(
            f"--rename: the stream does not read {format_names(unknown)}; "
            f"it reads {format_names(layout.paths)}"
        )
    if len({*renames.values(), *layout.paths}) < len(renames) + len(layout.paths):
        raise InvalidInput("--rename: each new name must differ from the others, and from the present fields")
    schema, options, names = layout.schema, layout.feature_options, dict(renames)
    if schema is not None:
        stored_renames = {old: new for old, new in renames.items() if old in schema.stored_types}
        previous_features, schema = schema.features, rename_columns(schema, stored_renames)
        names |= {old.name: new.name for old, new in zip(previous_features, schema.features, strict=True)}

    def rename_keys(values: Mapping[str, T]) -> dict[str, T]:
        return {names.get(name, name): value for name, value in values.items()}

    def rename_items(values: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(names.get(name, name) for name in values)

    conditions = (
        item._replace(column=names.get(item.column, item.column)) for item in parse_filters(layout.conditions)
    )
    return replace(
        layout,
        fields=rename_items(layout.fields),
        fill=rename_keys(layout.fill),
        where=rename_keys(layout.where),
        conditions=tuple(map(str, sorted(conditions))),
        schema=schema,
        former_names={
            names.get(name, name): formers
            for name in layout.paths
            if (formers := (name,) * (name in renames) + layout.former_names.get(name, ()))
        },
        feature_options=options
        and FeatureOptions(
            rename_items(options.features),
            rename_items(options.exclude_columns),
            rename_items(options.keep_columns),
            rename_keys(options.column_types),
            rename_keys(options.feature_weights),
        ),
        **{role: names.get(getattr(layout, role), getattr(layout, role)) for role in _ROLES},
    )


def prune_former_names(layout: Layout) -> Layout:
    """Forget the former names of fields that are no longer read, and those that a field now has."""
    paths = layout.paths
    former_names = {
        name: unused
        for name, formers in layout.former_names.items()
        if name in paths and (unused := tuple(former for former in formers if former not in paths))
    }
    return replace(layout, former_names=former_names)


def change_features(layout: Layout, changes: FeatureOptions, infer_columns: ColumnInference) -> Layout:
    """Return `layout` under the options in `changes` that are not empty. Stored columns keep their types."""
    if not layout.reads_objects:
        raise InvalidInput("the stream's messages are arrays, which have no named columns to add or drop")
    overrides = {name: value for name, value in asdict(changes).items() if value}
    options = replace(layout.feature_options or FeatureOptions(), **overrides)
    excluded = set(changes.exclude_columns)
    options = replace(
        options,
        features=tuple(name for name in options.features if name not in excluded),
        keep_columns=tuple(name for name in options.keep_columns if name not in excluded),
        exclude_columns=tuple(name for name in options.exclude_columns if name not in changes.features),
    )
    if layout.schema is None:
        options = replace(
            options, features=options.features or tuple(n for n in layout.fields if n not in excluded)
        )
        schema = _resolve_columns(options, infer_columns)
    else:
        schema = _change_schema(layout.schema, options, changes, infer_columns)
    read_columns = {*schema.stored_types, layout.weight_field}
    template = replace(
        layout, fill={name: value for name, value in layout.fill.items() if name in read_columns}, fields=()
    )
    return LayoutRequest(template, feature_options=options).build_feature_layout(layout.format, schema)


def _resolve_columns(options: FeatureOptions, infer_columns: ColumnInference) -> FeatureSchema:
    """Return the schema of the named columns. One with a declared type need not be in the topic yet."""
    declared = {
        name: Feature(name, kind, (name,), options.feature_weights.get(name))
        for name, kind in options.column_types.items()
        if kind in ("numeric", "categorical")
    }
    features = tuple(declared[name] for name in options.features if name in declared)
    kept = {name: declared[name].stored_type for name in options.keep_columns if name in declared}

    def omit_declared(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for name in names if name not in declared)

    other_features, other_kept = omit_declared(options.features), omit_declared(options.keep_columns)
    if not other_features and not other_kept:
        return FeatureSchema(features, kept)
    other_options = FeatureOptions(
        other_features,
        options.exclude_columns,
        other_kept,
        {name: options.column_types[name] for name in omit_declared(options.column_types)},
        {name: options.feature_weights[name] for name in omit_declared(options.feature_weights)},
    )
    try:
        inferred = infer_columns(other_options)
    except InvalidInput as error:
        raise InvalidInput(
            f"{error}. For a column that messages do not have yet, give --column-type NAME=numeric or "
            "NAME=categorical"
        ) from None
    if other_features:
        return FeatureSchema(inferred.features + features, inferred.kept | kept, inferred.ignored)
    return FeatureSchema(features, {name: inferred.stored_types[name] for name in other_kept} | kept)


def _change_schema(
    schema: FeatureSchema, options: FeatureOptions, changes: FeatureOptions, infer_columns: ColumnInference
) -> FeatureSchema:
    stored_types = schema.stored_types
    stored_names = {*stored_types, *(feature.name for feature in schema.features)}
    added = tuple(
        name
        for name in changes.features
        if name not in stored_names and (parse_cyclic_name(name) or (name, name))[1] not in stored_types
    )
    if unknown := [
        name for name in changes.feature_weights if name not in {*stored_names, *changes.features}
    ]:
        raise InvalidInput(f"--feature-weight: the stream has no feature {format_names(unknown)}")
    if changes.features:
        retained = [name for name in changes.features if name not in added]
        features = schema.select_features(retained) if retained else ()
    else:
        features = tuple(
            feature
            for feature in schema.features
            if {feature.name, *feature.sources}.isdisjoint(changes.exclude_columns)
        )
    added_kept = tuple(name for name in options.keep_columns if name not in stored_types)
    if added or added_kept:
        types = {name: kind for name, kind in options.column_types.items() if name in (*added, *added_kept)}
        inferred = _resolve_columns(FeatureOptions(added, (), added_kept, types), infer_columns)
        features += inferred.features if added else ()
        stored_types = inferred.stored_types | stored_types
    if not features:
        raise InvalidInput("the change would leave the stream without a feature")
    for feature in features:
        for source in feature.sources:
            if (requested := changes.column_types.get(source, feature.type)) != feature.type:
                raise InvalidInput(
                    f"column {source!r} cannot become {requested}: its values are stored as {feature.type}"
                )
    used = get_stored_types(features)
    weights = options.feature_weights
    kept = {name: stored_types[name] for name in options.keep_columns if name not in used}
    ignored = schema.ignored | dict.fromkeys(schema.stored_types, "dropped by a change")
    return FeatureSchema(
        tuple(replace(feature, weight=weights.get(feature.name)) for feature in features),
        kept,
        {name: reason for name, reason in ignored.items() if name not in used and name not in kept},
    )
