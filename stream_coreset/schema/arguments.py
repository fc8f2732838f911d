"""Conversion of a caller's arrays and tables of coordinates, for the library and the client."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stream_coreset.errors import InvalidInput
from stream_coreset.schema.columns import (
    get_column_names,
    is_record_input,
    match_columns,
    order_geographic_columns,
)
from stream_coreset.schema.pipeline import prepare_rows
from stream_coreset.schema.row_batch import RowSchema
from stream_coreset.schema.timestamps import (
    ZONELESS_PATTERN,
    has_time_zone,
    localize_times,
    parse_timestamp_text,
)

Names = tuple[str, ...]


def select_named_points(
    name: str, values: Any, columns: Names | None, is_geographic: bool = False
) -> tuple[Any, Names | None]:
    """Return the coordinates of a table by name, and their names. Input without names is returned as it is.

    Args:
        name: the argument's name, for error messages.
        columns: the coordinates to select; None takes every column, with latitude first if `is_geographic`.

    Raises:
        InvalidInput: if a column is absent, or a value is not a number.
    """
    if type(values) is np.ndarray:
        return values, None
    if is_record_input(values):
        return _read_coordinates(name, values, columns, is_geographic)
    available = get_column_names(values)
    is_series = hasattr(values, "to_frame")
    if available is None or (is_series and columns and len(columns) == 1 and columns[0] not in available):
        return values, None  # such as one column of a table whose index is text
    selected = columns or _order_columns(available, is_geographic)
    if {*selected} <= {*available}:
        table = values
        if selected != available:
            names = match_columns(selected, available, name)
            table = values.select(names) if hasattr(values, "column_names") else values[names]
        if (array := _view_as_numbers(table)) is not None:
            return array, selected
    return _read_coordinates(name, values, columns, is_geographic)


def to_numeric_array(name: str, values: ArrayLike) -> NDArray[Any]:
    """Convert to a dense array of real numbers. Raises InvalidInput for anything else."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise InvalidInput(f"{name} have masked values: fill or drop them first")
    try:
        array = np.asarray(values)
        if array.dtype.kind == "V" and array.dtype.name == "bfloat16":
            array = array.astype(np.float32)
        if array.dtype == object:
            # A table's column of embeddings comes as an array of arrays.
            array = np.array(array.tolist(), np.float64) if array.ndim == 1 else array.astype(np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidInput(
            f"{name} must be a dense array of numbers, in rows of equal length: {error}"
        ) from None
    if array.dtype.kind not in "biuf":
        raise InvalidInput(f"{name} must be real numbers, not {array.dtype}")
    return array


def parse_weights(weights: ArrayLike | None, row_count: int) -> NDArray[np.float64] | None:
    """Convert one weight, or one for each row, to an array."""
    return None if weights is None else _broadcast("weights", to_numeric_array("weights", weights), row_count)


def parse_times(times: Any, row_count: int, time_zone: str | None = None) -> NDArray[np.float64] | None:
    """Convert one time, or one for each row, to Unix seconds. A number is already seconds.

    A time that names no zone is in `time_zone`, by default UTC.
    """
    if times is None:
        return None
    # A pandas column with a time zone would otherwise come as one object for each row.
    has_zone = hasattr(getattr(times, "dtype", None), "tz")
    try:
        array = np.asanyarray(times, "datetime64[us]" if has_zone else None)
    except ValueError as error:
        raise InvalidInput(f"times must have one value for each point: {error}") from None
    is_zoneless = time_zone is not None and _find_zoneless_times(times, array)
    if array.dtype.kind == "M" and not np.ma.is_masked(array):
        array = np.asarray((array - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    elif array.dtype.kind in "OU":
        array = np.reshape(list(map(_parse_time, array.ravel().tolist())), array.shape)
    seconds = _broadcast("times", to_numeric_array("times", array), row_count)
    return localize_times(seconds, is_zoneless, time_zone) if time_zone and np.any(is_zoneless) else seconds


def has_zoneless_times(times: Any) -> bool:
    """Return whether `parse_times` needs a time zone to read any of `times`."""
    if times is None or has_time_zone(times):
        return False
    try:
        return bool(np.any(_find_zoneless_times(times, np.asanyarray(times))))
    except ValueError:  # which `parse_times` reports
        return False


def _find_zoneless_times(times: Any, array: NDArray[Any]) -> Any:
    """Return whether each of `times`, whose numpy form is `array`, names no zone; or one answer for all."""
    if array.dtype.kind in "OU":
        return np.array([bool(re.match(ZONELESS_PATTERN, str(value))) for value in array.ravel().tolist()])
    return array.dtype.kind == "M" and not has_time_zone(times)


def _order_columns(names: Sequence[str], is_geographic: bool) -> Names:
    return tuple(order_geographic_columns(names) if is_geographic else names)


def _view_as_numbers(table: Any) -> NDArray[Any] | None:
    """Return a table of plain number columns as an array, which needs no Polars; otherwise None."""
    schema = getattr(table, "schema", None)
    if isinstance(schema, Mapping) and not all(dtype.is_numeric() for dtype in schema.values()):
        return None  # Polars would turn a datetime column beside numbers into a number
    try:
        array = np.asarray(table)
    except (TypeError, ValueError):
        return None
    return array if array.dtype.kind in "biuf" else None


def _read_coordinates(
    name: str, table: Any, columns: Names | None, is_geographic: bool
) -> tuple[Any, Names | None]:
    from stream_coreset.schema.frames import to_frame

    frame = to_frame(table, columns)
    if not frame.width:
        raise InvalidInput(f"{name} have no columns")
    selected = columns or _order_columns(frame.columns, is_geographic)
    dimensions = len(match_columns(selected, frame.columns, f"the table of {name}"))
    if columns is None and frame.width == 1 and frame.dtypes[0].is_nested():
        dimensions = len(next(iter(frame.to_series().drop_nulls()), [0]))
    prepared = prepare_rows(RowSchema(coordinates=selected, dimensions=dimensions), frame)
    prepared.raise_first_rejection(name)
    return prepared.batch.points, selected if dimensions == len(selected) else None


def _broadcast(name: str, array: NDArray[Any], row_count: int) -> NDArray[np.float64]:
    if array.ndim == 0:
        return np.full(row_count, array, np.float64)
    if array.shape != (row_count,):
        raise InvalidInput(
            f"{name} must have one value for each of the {row_count:,} points, not shape {array.shape}"
        )
    return np.ascontiguousarray(array, np.float64)


def _parse_time(value: Any) -> float:
    if value is None or type(value).__name__ in ("NaTType", "NAType"):
        return math.nan
    if not isinstance(value, int | float | np.number) and not math.isnan(
        seconds := parse_timestamp_text(str(value))
    ):
        return seconds
    try:
        return float(str(value))
    except ValueError:
        raise InvalidInput(f"times must be ISO text, dates or Unix seconds, not {value!r:.60}") from None
