"""Encodes the rows of files as the messages that a stream reads."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from stream_coreset.client.producing import Record, build_packed_records
from stream_coreset.errors import InvalidInput
from stream_coreset.formats.files.column_selection import match_coordinates
from stream_coreset.formats.files.options import ColumnRoles
from stream_coreset.formats.files.source import FileBatch, FileSource
from stream_coreset.formats.messages.encoding import (
    build_nested_objects,
    encode_record_timestamps,
    encode_times,
)
from stream_coreset.formats.messages.layout import KEY_FIELD, OFFSET_FIELD, Layout
from stream_coreset.formats.messages.packed import pack_messages
from stream_coreset.formats.messages.registry import MESSAGE_FORMATS
from stream_coreset.schema.columns import is_positional_name
from stream_coreset.schema.row_batch import RowBatch, RowSchema
from stream_coreset.schema.values import parse_labels

_ROLES = ("id_field", "weight_field", "time_field", "group_by")


class MessagePlan(NamedTuple):
    """How to read the columns of a source, and send them to a stream with this `layout`.

    `nullable_fields` maps each field that the stream fills to its column. A missing value there is sent as
    null, so that the stream counts it.
    """

    layout: Layout
    schema: RowSchema
    columns: list[str]
    notes: list[str]
    nullable_fields: dict[str, str]


def resolve_column_roles(layout: Layout, user_roles: ColumnRoles) -> ColumnRoles:
    """Read each field of the stream from the column of the same name, unless the user named another."""
    if MESSAGE_FORMATS[layout.format].encode is None:
        raise InvalidInput(f"the stream reads {layout.format.title()}, which produce does not write")
    fields = {
        role: name
        for role in _ROLES
        if (name := getattr(layout, role)) not in (None, KEY_FIELD, OFFSET_FIELD)
    }
    roles = replace(user_roles, **{role: getattr(user_roles, role) or name for role, name in fields.items()})
    if not roles.group_by and _is_keyed_by_group(layout):
        raise InvalidInput("the stream reads the record's key: name the column that gives it with --group-by")
    if not roles.id_field and layout.id_field == KEY_FIELD:
        raise InvalidInput("the stream takes ids from the record's key: name their column with --id-field")
    if roles.weight_field and not layout.weight_field and not _is_packed(layout):
        raise InvalidInput("the stream's messages have no weight field; ingest would need --weight-field")
    has_id_field = _is_packed(layout) or layout.id_field not in (None, KEY_FIELD)
    if roles.id_field and not has_id_field and _is_keyed_by_group(layout):
        raise InvalidInput(
            "the record's key holds the group, so there is no id field; ingest would need --id-field"
        )
    filter_columns = dict.fromkeys(condition.column for condition in layout.filters)
    return replace(
        roles,
        time_unit=roles.time_unit or layout.time_unit,
        passthrough_columns=[
            name for name in filter_columns if name != KEY_FIELD and name not in layout.fields
        ],
    )


def build_message_plan(
    source: FileSource, layout: Layout, metric: str, column_order: Sequence[str] = ()
) -> MessagePlan:
    """Match the fields of the stream to the columns of `source`. `column_order` orders packed ones."""
    if layout.schema is not None:
        if source.options.columns:
            raise InvalidInput("the stream has features, which are read by name; omit --columns")
        schema = source.build_row_schema(layout.schema, metric=metric)
        return MessagePlan(layout, schema, list(layout.schema.stored_types), [], {})
    coordinates = match_coordinates(source, column_order or layout.fields, layout.dimensions, metric)
    schema = source.build_row_schema(coordinates, metric=metric)
    columns = dict(zip(layout.columns, coordinates.columns, strict=False))
    if layout.weight_field and schema.weight_field:
        columns[layout.weight_field] = schema.weight_field
    nullable = {
        field: columns[field] for field in layout.fill.keys() & columns if columns[field] not in schema.fill
    }
    schema = replace(
        schema, fill={**schema.fill, **{nullable[field]: layout.fill[field] for field in nullable}}
    )
    return MessagePlan(layout, schema, coordinates.names, coordinates.format_notes(), nullable)


def has_movable_columns(source: FileSource, plan: MessagePlan) -> bool:
    """Return whether `plan` sends packed rows of named columns, in an order that `--columns` does not set."""
    has_names = not plan.schema.has_vector_column and not all(map(is_positional_name, plan.columns))
    return _is_packed(plan.layout) and has_names and not source.options.columns


def needs_timestamps(layout: Layout, roles: ColumnRoles) -> bool:
    """Return whether times must be sent as record timestamps, since messages have no field for them."""
    return bool(roles.time_field) and not _is_packed(layout) and not layout.time_field


def encode_records(batch: FileBatch, plan: MessagePlan) -> Iterator[Record]:
    """Encode the valid rows of `batch` as Kafka records."""
    return (
        _encode_packed_records(batch.rows, plan.columns)
        if _is_packed(plan.layout)
        else _encode_row_records(batch, plan)
    )


def _is_keyed_by_group(layout: Layout) -> bool:
    return KEY_FIELD in (layout.group_by, *(condition.column for condition in layout.filters))


def _is_packed(layout: Layout) -> bool:
    return layout.format == "msgpack" and not layout.reads_objects and layout.id_field != KEY_FIELD


def _list_ids(rows: RowBatch) -> Any:
    return None if rows.ids is None else rows.ids.take(np.arange(len(rows))).tolist()


def _encode_packed_records(rows: RowBatch, columns: list[str]) -> Iterator[Record]:
    groups = (
        ((key, rows.select_rows(indices)) for key, indices in rows.iterate_groups())
        if rows.groups is not None
        else [(None, rows)]
    )
    for key, group in groups:
        messages = pack_messages(group.points, group.weights, group.times, _list_ids(group))
        yield from build_packed_records(messages, key, columns)


def _encode_row_records(batch: FileBatch, plan: MessagePlan) -> Iterator[Record]:
    """Encode one record for each row. Its key is the group or else the id, and its timestamp the time."""
    rows, layout = batch.rows, plan.layout
    encode = MESSAGE_FORMATS[layout.format].encode
    assert encode is not None
    ids, groups = _list_ids(rows), None if rows.groups is None else rows.groups.to_list()
    values: Any = rows.points.tolist()
    if layout.reads_objects:
        fields = _build_message_columns(batch, plan, ids, groups)
        for field, column in plan.nullable_fields.items():
            for row in np.flatnonzero(batch.missing.get(column, ())):
                fields[field][row] = None
        values = build_nested_objects(fields)
    key_values = groups if _is_keyed_by_group(layout) else ids
    keys = (
        repeat(None)
        if key_values is None
        else (None if value is None else str(value).encode() for value in key_values)
    )
    timestamps: Any = repeat(None)
    if rows.times is not None and not layout.time_field:
        timestamps = encode_record_timestamps(rows.times)
    return map(Record, map(encode, values), keys, timestamps)


def _build_message_columns(
    batch: FileBatch, plan: MessagePlan, ids: Any, groups: Any
) -> dict[str, list[Any]]:
    rows, layout = batch.rows, plan.layout
    passthrough = () if batch.passthrough is None else batch.passthrough.get_columns()
    fields: dict[str, Any] = {column.name: parse_labels(column).to_list() for column in passthrough}
    role_values = {layout.id_field: ids, layout.group_by: groups}
    if layout.time_field and rows.times is not None:
        role_values[layout.time_field] = encode_times(rows.times, layout.time_unit)
    if layout.weight_field and rows.weights is not None:
        role_values[layout.weight_field] = rows.weights.tolist()
    if layout.schema is not None and rows.records is not None:
        for name, stored_type in layout.schema.stored_types.items():
            column = rows.records[name]
            fields[name] = (
                encode_times(column.to_numpy(), None) if stored_type == "time" else column.to_list()
            )
            if stored_type == "time" and name == layout.time_field == plan.schema.time_field:
                # The stored value differs from the row's time where the file names no zone. Such a time is
                # sent without one, so that the worker derives both.
                role_values[name] = [
                    text.removesuffix("Z") if is_local else text
                    for text, is_local in zip(fields[name], column.to_numpy() != rows.times, strict=True)
                ]
    elif layout.is_embedding:
        fields[layout.fields[0]] = rows.points.tolist()
    else:
        fields |= dict(zip(layout.fields, rows.points.T.tolist(), strict=True))
    return fields | {name: values for name, values in role_values.items() if name in layout.paths}
