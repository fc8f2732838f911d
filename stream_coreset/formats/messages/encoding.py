"""Encoding of a table's rows as the object messages that a layout reads."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_coreset.errors import InvalidInput
from stream_coreset.formats.messages.registry import MESSAGE_FORMATS
from stream_coreset.schema.timestamps import TIME_UNITS
from stream_coreset.schema.values import parse_numbers


def encode_messages(values: Sequence[Any], format_name: str) -> Iterator[bytes]:
    """Encode each value as one message. Raises InvalidInput for a format that needs a schema registry."""
    if (encode := MESSAGE_FORMATS[format_name].encode) is None:
        raise InvalidInput(f"the stream reads {format_name}, which produce does not write; use Client.send")
    return map(encode, values)


def list_cells(column: pl.Series) -> list[Any]:
    """Return a column's raw values, in types that every format can encode."""
    if column.dtype == pl.Duration or column.dtype.is_decimal():
        column = pl.Series(parse_numbers(column).values, nan_to_null=True)
    if column.dtype.is_float() and column.is_infinite().any():  # which JSON would write as null
        return [str(value) if value in (np.inf, -np.inf) else value for value in column.to_list()]
    return column.to_list()


def encode_times(seconds: NDArray[Any], unit: str | None) -> list[Any]:
    """Return Unix seconds as epoch numbers in `unit`, or else as ISO text."""
    if unit is not None:
        return list((seconds * TIME_UNITS[unit]).tolist())
    with np.errstate(invalid="ignore"):
        texts = np.datetime_as_string(np.round(seconds * 1e6).astype("datetime64[us]"), timezone="UTC")
    return [None if text == "NaT" else text for text in texts.tolist()]


def encode_record_timestamps(seconds: NDArray[Any]) -> list[int]:
    """Return Unix seconds as whole milliseconds. Rounding first undoes the error of the multiplication."""
    return list(np.floor(np.round(seconds * 1000, 3)).astype(np.int64).tolist())


def build_nested_objects(columns: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """Build one object for each row, nested where a name has dots."""
    children: dict[str, dict[str, Sequence[Any]]] = {}
    for path, values in columns.items():
        name, _, remainder = path.partition(".")
        # A name such as "a.b" beside the field "a", or one with a trailing dot, cannot be nested.
        if name in columns or not all(path.split(".")):
            name, remainder = path, ""
        children.setdefault(name, {})[remainder] = values
    members = [child[""] if "" in child else build_nested_objects(child) for child in children.values()]
    return [dict(zip(children, row, strict=True)) for row in zip(*members, strict=True)]
