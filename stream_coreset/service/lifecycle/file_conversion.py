"""Converting the stream in a summary file to the settings and columns of the stream that imports it."""

from collections.abc import Mapping

import numpy as np

from stream_coreset.errors import InvalidInput
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.schema.column_types import FeatureSchema, get_stored_types
from stream_coreset.schema.columns import format_names, validate_column_names
from stream_coreset.service.ingest.changelog import Stream
from stream_coreset.settings import MAX_GROUPS, Settings
from stream_coreset.storage.checkpoints import StreamOrigin
from stream_coreset.summary.column_changes import ColumnChange, build_coordinate_schema, describe_types
from stream_coreset.summary.conversion import FIXED_SETTINGS, apply_conversion
from stream_coreset.summary.erasure.streams import list_stream_rows
from stream_coreset.summary.groups import GroupedStream, get_overall_stream
from stream_coreset.summary.stream import CoresetStream, get_state


def convert_file_stream(stream: Stream, origin: StreamOrigin) -> tuple[Stream, list[str]]:
    """Return a stream that can join a partition, and a note on each way in which it is less exact.

    Raises `InvalidInput` if the file's rows do not support the stream's definition.
    """
    settings, layout = origin.definition.settings, origin.definition.layout
    overall, notes = get_overall_stream(stream), list[str]()
    for name in FIXED_SETTINGS:
        if (value := getattr(overall.settings, name)) != (expected := getattr(settings, name)):
            raise InvalidInput(
                f"the file's {name} is {value!r}, not {expected!r}, and its rows were sampled for it"
            )
    if not overall.count and not overall.schema:
        raise InvalidInput("the file holds no rows")
    if layout.schema:
        # Features that `change` added are null for the stream's own earlier rows too.
        has_new_columns = any(
            earlier.layout.feature_options != layout.feature_options for earlier in origin.earlier_definitions
        )
        change = _plan_features(overall, layout, layout.schema, has_new_columns, notes)
    else:
        change = _plan_coordinates(overall, layout, notes)
    notes += _describe_accuracy(overall, settings)
    if layout.group_by is None:
        stream = overall
        state = get_state(overall)
        state.ungrouped, state.ungrouped_count = None, 0
    elif not isinstance(stream, GroupedStream):
        notes.append("the file has no groups, so its rows count only in the overall summary: use --group-by")
    return apply_conversion(stream, settings, change, layout.group_by is not None, MAX_GROUPS), notes


def _plan_features(
    overall: CoresetStream, layout: Layout, schema: FeatureSchema, has_new_columns: bool, notes: list[str]
) -> ColumnChange:
    names = overall.columns or ()
    if overall.schema is None and not names:
        names = tuple(get_stored_types(schema.features))
        if [feature.type for feature in schema.features] != [
            "vector"
        ] or layout.dimensions != overall.dimensions:
            raise InvalidInput(
                f"the file's points have no column names, and the stream reads {format_names(names)}"
            )
    source = overall.schema or build_coordinate_schema(names, overall.dimensions)
    renames = _find_renames(layout, source.stored_types)
    types = {renames.get(name, name): kind for name, kind in describe_types(source).items()}
    for name, expected in describe_types(schema).items():
        if types.get(name, expected) != expected:
            raise InvalidInput(
                f"the file stores column {name!r} as {types[name]}, and the stream as {expected}: "
                "summarize the files with --column-type"
            )
    if missing := [name for name in schema.stored_types if name not in types]:
        if (features := [name for name in missing if name not in schema.kept]) and not has_new_columns:
            raise InvalidInput(
                f"the file lacks the stream's features {format_names(features)}: summarize the files with "
                f"--features {','.join(feature.name for feature in schema.features)}"
            )
        notes.append(f"the file lacks the columns {format_names(missing)}, which are null for its rows")
    return ColumnChange.from_state(get_state(overall), schema, renames, names)


def _plan_coordinates(overall: CoresetStream, layout: Layout, notes: list[str]) -> ColumnChange:
    """A live stream names its coordinates in its layout only, so the result has no names."""
    if (schema := overall.schema) is None:
        if overall.dimensions != layout.dimensions:
            raise InvalidInput(f"the file's dimensions is {overall.dimensions}, not {layout.dimensions}")
        renames = _find_renames(layout, dict.fromkeys(overall.columns or ()))
        columns = overall.columns and tuple(renames.get(name, name) for name in overall.columns)
        validate_column_names("the file's rows", columns, layout.columns)
        return ColumnChange(renames)
    renames = _find_renames(layout, schema.stored_types)
    stored_names = [renames.get(name, name) for name in schema.stored_types]
    names = layout.fields or tuple(get_stored_types(schema.features))
    if missing := [name for name in names if name not in stored_names]:
        raise InvalidInput(
            f"the file lacks the stream's columns {format_names(missing)}: summarize the files with "
            f"--columns {','.join(names)}"
        )
    if len(names) not in (1, layout.dimensions):
        raise InvalidInput(
            f"the file has {len(names)} columns, and the stream {layout.dimensions} dimensions"
        )
    notes.append("the file has no exact sums, so the stream's become estimates: summarize with --raw-units")
    return ColumnChange(renames, coordinates=names, dimensions=layout.dimensions, fill=layout.fill)


def _find_renames(layout: Layout, stored_names: Mapping[str, object]) -> dict[str, str]:
    """Return the present name of each stored column that has a former one."""
    return {
        former: name
        for name, formers in layout.former_names.items()
        for former in [item for item in formers if item in stored_names][:1]
        if name not in stored_names
    }


def _describe_accuracy(overall: CoresetStream, settings: Settings) -> list[str]:
    notes, own = [], overall.settings
    if own.size < min(settings.size, overall.count):
        notes.append(
            f"the file's rows keep the accuracy of its size, {own.size:,}: use --size {settings.size}"
        )
    if settings.panes and (own.panes, own.time_zone) != (settings.panes, settings.time_zone):
        zone = f" --time-zone {settings.time_zone}" if settings.time_zone else ""
        options = f"--panes {','.join(settings.panes)}{zone}"
        if any(np.isfinite(rows.times).any() for rows in list_stream_rows(overall)):
            notes.append(
                f"the file has other panes, so its counts in time ranges can be estimates: use {options}"
            )
        else:
            notes.append(
                f"the file's rows have no times, so they are in no pane: use --time-field and {options}"
            )
    if own.half_life not in (None, settings.half_life):
        notes.append("the file's rows decayed with another half-life until its newest time")
    return notes
