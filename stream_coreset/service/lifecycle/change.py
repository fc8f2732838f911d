"""Changing the settings, columns or grouping of a stored stream."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec.structs import asdict, replace

from stream_coreset.errors import InvalidInput
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.schema.column_types import FeatureOptions, FeatureSchema
from stream_coreset.service.ingest.partition import PartitionIngest
from stream_coreset.service.ingest.resume import list_definition_changes
from stream_coreset.service.lifecycle.layout_change import change_features, prune_former_names, rename_fields
from stream_coreset.service.lifecycle.stored_stream import StoredPartition, StoredStream
from stream_coreset.settings import MAX_GROUPS, Settings
from stream_coreset.storage.erasures import decode_erasures, encode_erasures
from stream_coreset.storage.snapshots import StreamDefinition
from stream_coreset.summary.conversion import rebuild_stream
from stream_coreset.summary.groups import get_overall_stream
from stream_coreset.summary.stream import get_state

_MAX_EARLIER_DEFINITIONS = 20


@dataclass(frozen=True)
class ChangeRequest:
    """What differs from the present definition.

    Attributes:
        settings: arguments of `Settings.from_arguments`.
        fields: new values of the `Layout` fields that name a role, such as "group_by".
        renames: by present field name, the new name.
        features: the options that replace the present ones, where they are not empty.
    """

    settings: Mapping[str, Any] = field(default_factory=dict)
    fields: Mapping[str, str] = field(default_factory=dict)
    renames: Mapping[str, str] = field(default_factory=dict)
    features: FeatureOptions | None = None


def change_stream(
    stored: StoredStream,
    request: ChangeRequest,
    infer_columns: Callable[[StreamDefinition, FeatureOptions], FeatureSchema],
) -> list[str]:
    """Convert every partition, and describe each difference. Raises `InvalidInput` with the reason.

    `infer_columns` finds the types of new columns in the stream's topic.
    """
    origin = stored.require_origin()
    previous = origin.definition
    layout = previous.layout
    if layout.group_by is not None and request.fields.get("group_by", layout.group_by) != layout.group_by:
        raise InvalidInput(
            f"--group-by cannot change from {layout.group_by!r}: the stored rows cannot be regrouped. "
            "If the field has a new name, use --rename"
        )
    # A rename that is already applied is no error, so that an interrupted command can be repeated.
    renames = {
        old: new for old, new in request.renames.items() if old in layout.paths or new not in layout.paths
    }
    layout = replace(rename_fields(layout, renames), **request.fields)
    if request.features is not None:
        layout = change_features(
            layout, request.features, partial(infer_columns, replace(previous, layout=layout))
        )
    layout = prune_former_names(layout)
    layout.validate_message_fields()
    definition = replace(
        previous, layout=layout, settings=_change_settings(previous.settings, request.settings)
    )
    if definition == previous:
        return []
    if stored.erasures is not None:
        stored.erasures = encode_erasures(decode_erasures(stored.erasures).add_renamed_filters(renames))
    for partition in stored.partitions.values():
        _convert_partition(partition, previous, definition, renames)
    PartitionIngest.from_origin(replace(origin, definition=definition))  # raises if no worker could run it
    differences = [f"field {old} is now {new}" for old, new in renames.items()]
    differences += list_definition_changes(
        replace(previous, layout=rename_fields(previous.layout, renames)), definition
    )
    if definition.settings.panes and _have_panes_changed(previous.settings, definition.settings):
        differences.append("earlier counts in new panes are estimates from the kept rows' times")
    earlier = (*origin.earlier_definitions, _omit_schema(previous))
    stored.record_event(
        "change",
        "; ".join(differences),
        definition=definition,
        # A deployment most likely has the first options, or recent ones.
        earlier_definitions=(earlier[0], *earlier[1:][-_MAX_EARLIER_DEFINITIONS:]),
    )
    return differences


def _convert_partition(
    partition: StoredPartition,
    previous: StreamDefinition,
    definition: StreamDefinition,
    renames: Mapping[str, str],
) -> None:
    old_schema, layout = previous.layout.schema, definition.layout
    # Plain coordinates have names only in the layout, so they need no renaming in the stream.
    coordinate_names = [renames.get(name, name) for name in previous.layout.fields]
    partition.stream = rebuild_stream(
        partition.stream,
        definition.settings,
        layout.schema,
        {old: new for old, new in renames.items() if old_schema and old in old_schema.stored_types},
        grouped=layout.group_by is not None,
        columns=coordinate_names if layout.schema and not old_schema else None,
        max_groups=MAX_GROUPS,
    )
    state = get_state(get_overall_stream(partition.stream))
    state.erasures = state.erasures.add_renamed_filters(renames)
    progress = partition.position.progress
    fills = progress.fills.rename_columns(
        {old: new for old in previous.layout.paths if (new := renames.get(old, old)) in layout.paths}
    )
    if _have_panes_changed(previous.settings, definition.settings):
        newest = get_overall_stream(partition.stream).newest
        fills = replace(fills, panes={}, truncated_until=newest + 1 if fills.totals and newest else None)
    partition.position = replace(partition.position, progress=replace(progress, fills=fills))


def _have_panes_changed(previous: Settings, settings: Settings) -> bool:
    return (previous.panes, previous.time_zone) != (settings.panes, settings.time_zone)


def _change_settings(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """A default size follows k, as it does in `ingest`."""
    arguments = asdict(settings)
    if settings.size == Settings.from_arguments(settings.k).size:
        del arguments["size"]
    return Settings.from_arguments(**{**arguments, **changes})


def _omit_schema(definition: StreamDefinition) -> StreamDefinition:
    """Only the options of an earlier definition are compared, and its schema can be large."""
    layout: Layout = definition.layout
    schema = layout.schema and replace(layout.schema, features=(), kept={}, ignored={})
    return replace(definition, layout=replace(layout, schema=schema))
