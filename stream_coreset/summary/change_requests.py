"""The public form of a conversion, which takes only what changes."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from stream_coreset.errors import InvalidInput
from stream_coreset.schema.column_types import Feature, FeatureSchema, get_stored_types, parse_cyclic_name
from stream_coreset.schema.columns import format_names
from stream_coreset.settings import DEFAULT_MAX_GROUPS, Settings, validate_choice
from stream_coreset.summary.column_changes import build_coordinate_schema
from stream_coreset.summary.column_changes import rename_columns as rename_schema
from stream_coreset.summary.conversion import rebuild_stream
from stream_coreset.summary.groups import GroupedStream
from stream_coreset.summary.stream import CoresetStream

_KEPT_TYPES = {"numeric": "number", "categorical": "text", "time": "time"}


def convert_stream(
    stream: CoresetStream | GroupedStream,
    *,
    add_features: Mapping[str, str | int] | None = None,
    add_kept_columns: Mapping[str, str] | None = None,
    drop_columns: Iterable[str] | str = (),
    rename_columns: Mapping[str, str] | None = None,
    grouped: bool = False,
    max_groups: int = DEFAULT_MAX_GROUPS,
    **settings: Any,
) -> CoresetStream | GroupedStream:
    """Return a stream with other settings or columns and the history of `stream`, which does not change.

    Columns are renamed, then dropped, then added. Old rows have nulls for new columns.

    Args:
        add_features: by column, "numeric", "categorical" or the length of a vector. Also "cyclic" for a name
            such as "hour(at)", and "geo_point" for one such as "lat/lon".
        add_kept_columns: by column, "numeric", "categorical" or "time".
        drop_columns: features or stored columns.
        rename_columns: by present name, the new name.
        grouped: whether a `CoresetStream` becomes a `GroupedStream`. Its old rows are in no group.
        settings: new values of k, size, scale, half_life, panes, time_zone or all_time.

    Raises:
        InvalidInput: naming the reason, for a change that the stored rows do not support.
    """
    if not isinstance(stream, CoresetStream | GroupedStream):
        raise InvalidInput(f"only a stream can be converted, not {type(stream).__name__}")
    for name in settings:
        validate_choice("a setting", name, Settings.__struct_fields__)
    new_settings = Settings.from_arguments(**msgspec.structs.asdict(stream.settings) | settings)
    dropped = [drop_columns] if isinstance(drop_columns, str) else list(drop_columns)
    schema = None
    if add_features or add_kept_columns or dropped:
        state = stream._get_overall_state()
        schema = stream.schema or build_coordinate_schema(state.columns or (), state.dimensions)
        schema = _drop_columns(rename_schema(schema, rename_columns or {}), dropped)
        schema = _add_columns(schema, add_features or {}, add_kept_columns or {})
    return rebuild_stream(stream, new_settings, schema, rename_columns, grouped, None, max_groups)


def _drop_columns(schema: FeatureSchema, names: list[str]) -> FeatureSchema:
    known = {*schema.stored_types, *(feature.name for feature in schema.features)}
    if unknown := [name for name in names if name not in known]:
        raise InvalidInput(f"{format_names(unknown)} cannot be dropped: the stream stores no such column")
    features = []
    for feature in schema.features:
        sources = [] if feature.name in names else [name for name in feature.sources if name not in names]
        if len(sources) == len(feature.sources):
            features.append(feature)
        elif len(sources) > 1:
            features.append(
                msgspec.structs.replace(Feature.from_columns("vector", sources), weight=feature.weight)
            )
        elif sources:
            features.append(Feature(sources[0], "numeric", (sources[0],), feature.weight))
    kept = {name: stored_type for name, stored_type in schema.kept.items() if name not in names}
    return FeatureSchema(tuple(features), kept, schema.ignored)


def _add_columns(
    schema: FeatureSchema, feature_types: Mapping[str, str | int], kept_types: Mapping[str, str]
) -> FeatureSchema:
    feature_columns = get_stored_types(feature for feature in schema.features if feature.type != "cyclic")
    used = {*feature_columns, *(feature.name for feature in schema.features)}
    if repeated := [name for name in (*feature_types, *kept_types) if name in used]:
        raise InvalidInput(f"{format_names(repeated)} cannot be added: it is already a feature")
    features = (*schema.features, *(_build_feature(name, kind) for name, kind in feature_types.items()))
    kept = schema.kept | {
        name: _KEPT_TYPES[validate_choice(f"add_kept_columns[{name!r}]", kind, tuple(_KEPT_TYPES))]
        for name, kind in kept_types.items()
    }
    sources = get_stored_types(features)
    kept = {name: stored_type for name, stored_type in kept.items() if name not in sources}
    ignored = {name: reason for name, reason in schema.ignored.items() if name not in sources | kept}
    return FeatureSchema(features, kept, ignored)


def _build_feature(name: str, kind: str | int) -> Feature:
    if isinstance(kind, int):
        return Feature(name, "vector", (name,), dimensions=kind)
    validate_choice(f"add_features[{name!r}]", kind, ("numeric", "categorical", "cyclic", "geo_point"))
    if kind == "geo_point":
        return Feature.from_columns(kind, name.split("/"))
    cycle = parse_cyclic_name(name) if kind == "cyclic" else None
    return Feature(name, kind, (cycle[1] if cycle else name,))
