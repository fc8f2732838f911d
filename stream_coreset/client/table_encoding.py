"""Encoding of the arguments of `produce` as the records that a stream reads."""

from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from stream_coreset.client.producing import Record, convert_ids, encode_key
from stream_coreset.errors import InvalidInput
from stream_coreset.formats.messages.encoding import (
    build_nested_objects,
    encode_messages,
    encode_record_timestamps,
    encode_times,
    list_cells,
)
from stream_coreset.formats.messages.layout import KEY_FIELD, OFFSET_FIELD, Layout
from stream_coreset.schema.arguments import parse_times, parse_weights
from stream_coreset.schema.columns import is_record_input, match_columns
from stream_coreset.schema.frames import add_omitted_columns, to_frame


class EncodedTable(NamedTuple):
    """`min_timestamp` is the earliest time, in Unix seconds, that is sent as a record's timestamp."""

    records: Iterator[Record]
    row_count: int
    min_timestamp: float | None = None


def encode_table(
    table: Any,
    layout: Layout | None,
    weights: Any = None,
    times: Any = None,
    ids: Iterable[int | str] | None = None,
    key: str | None = None,
    time_zone: str | None = None,
) -> EncodedTable:
    """Encode one object for each row, with the raw values of the fields that `layout` reads.

    Without a layout, every column is sent, as JSON. The ingest worker validates the values.
    """
    frame, encoded_key = to_frame(table, layout.paths if layout else None), encode_key(key)
    row_count = frame.height
    row_weights, seconds, row_ids = (
        parse_weights(weights, row_count),
        parse_times(times, row_count, time_zone),
        convert_ids(ids, row_count),
    )
    fields: dict[str, Any] = {}
    keys: Iterable[bytes | None] = repeat(encoded_key)
    timestamps: Iterable[int | None] = repeat(None)
    min_timestamp = None

    if row_weights is not None:
        if layout is None or layout.weight_field is None:
            raise InvalidInput("weights need a stream with --weight-field, since a table is sent as objects")
        fields[layout.weight_field] = row_weights.tolist()
    if seconds is not None and layout and layout.time_field:
        fields[layout.time_field] = encode_times(seconds, layout.time_unit)
    elif seconds is not None and row_count:
        if not np.isfinite(seconds).all():
            raise InvalidInput(f"times: row {np.isfinite(seconds).argmin()} has no time")
        timestamps = encode_record_timestamps(seconds)
        min_timestamp = float(seconds.min())
    if row_ids is not None and layout and layout.id_field not in (None, KEY_FIELD, OFFSET_FIELD):
        fields[str(layout.id_field)] = row_ids
    elif row_ids is not None:
        if key is not None or (layout and (layout.group_by == KEY_FIELD or layout.id_field == OFFSET_FIELD)):
            raise InvalidInput(
                "these ids need a stream with --id-field, since the record's key cannot hold them"
            )
        keys = (str(row_id).encode() for row_id in row_ids)

    names = [path for path in layout.paths if path not in fields] if layout else frame.columns
    if is_record_input(table):
        frame = add_omitted_columns(frame, names)
    for name, source in zip(names, match_columns(names, frame.columns), strict=True):
        fields[name] = list_cells(frame.get_column(source))
    values = encode_messages(build_nested_objects(fields), layout.format if layout else "json")
    return EncodedTable(map(Record, values, keys, timestamps), row_count, min_timestamp)
