"""Conversion of callers' tables and decoded Python values to Polars, without applying any rule."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from stream_coreset.errors import InvalidInput
from stream_coreset.schema.columns import fold_column_name
from stream_coreset.schema.timestamps import has_time_zone

MAX_NESTING_DEPTH = 16
_DTYPES: dict[frozenset[type], Any] = {
    frozenset(): pl.Null,
    frozenset({str}): pl.String,
    frozenset({bool}): pl.Boolean,
    frozenset({int}): pl.Int64,
    frozenset({float}): pl.Float64,
    frozenset({date}): pl.Date,
}


def to_frame(table: Any, columns: Sequence[str] | None = None) -> pl.DataFrame:
    """Convert a pandas, Polars or Arrow table, a list of dicts, or one row (a dict or a Series).

    A dict whose values are all sequences of one length is a table of columns. Nested objects become
    dotted columns. `columns` lists the only names needed, so that the others need no conversion.
    """
    if isinstance(table, pl.LazyFrame):
        table = table.collect()
    if isinstance(table, pl.Series):
        table = table.to_frame()
    if isinstance(table, pl.DataFrame):
        return _unnest_structs(table)
    if hasattr(table, "to_frame"):  # a pandas Series is a row if its index holds names
        is_row = len(table) and all(isinstance(name, str) for name in table.index)
        table = [table.to_dict()] if is_row else table.to_frame()
    if hasattr(table, "iloc"):
        return _convert_pandas(table, columns)
    if hasattr(table, "__arrow_c_stream__") or hasattr(table, "__arrow_c_array__"):
        return _unnest_structs(pl.DataFrame(table))
    if isinstance(table, np.ndarray) and table.dtype.names:
        table = {name: table[name] for name in table.dtype.names}
    if isinstance(table, Mapping):
        lengths = {len(value) if _is_sequence(value) else None for value in table.values()}
        if len(lengths) == 1 and None not in lengths:
            return _unnest_structs(pl.DataFrame([_convert_values(str(n), v) for n, v in table.items()]))
        table = [table]
    if isinstance(table, Sequence) and all(isinstance(row, Mapping) for row in table):
        return build_frame(table)
    raise InvalidInput(
        "expected a table with named columns (pandas, Polars, Arrow or a list of dicts), "
        f"not {type(table).__name__}; an array needs a stream without features"
    )


def build_frame(records: Sequence[Mapping[Any, Any]], max_columns: int | None = None) -> pl.DataFrame:
    """Build a frame with one row for each record, and one dotted column for each nested field."""
    return pl.DataFrame(list(_iterate_leaf_columns(records, "", 1, max_columns)))


def add_omitted_columns(frame: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
    """Add null columns for keys that every record omits, as a message with a missing field does.

    Records that have none of `columns` are left alone, so that the error lists the keys that they have.
    """
    present = {fold_column_name(name) for name in frame.columns}
    omitted = [name for name in columns if fold_column_name(name) not in present]
    if frame.height and len(omitted) == len(columns) > 1:
        return frame
    return frame.with_columns(pl.Series(name, [None] * frame.height) for name in omitted)


def build_column(name: str, values: Sequence[Any], as_text: bool = False) -> pl.Series:
    """Build a column from Python values. Mixed types become text that parses to the same values."""
    types = frozenset(map(type, values)) - {type(None)}
    with suppress(TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
        if types in _DTYPES and not as_text:
            return pl.Series(name, values, _DTYPES[types])
        if types == {int, float} and not as_text:
            numbers = np.array(values, np.float64)
            if not (np.abs(numbers) >= 2**53).any():
                return pl.Series(name, numbers, nan_to_null=True)
        if types and all(issubclass(kind, datetime) for kind in types) and not as_text:
            return _build_time_column(name, values)
        if types and types <= {list, tuple, np.ndarray} and not as_text:
            return _build_vector_column(name, values)
    if not as_text and any(map(_is_boxed_scalar, types)):
        return build_column(name, list(map(_unbox_scalar, values)))
    return pl.Series(name, list(map(_format_cell, values)), pl.String)


def _build_time_column(name: str, values: Sequence[Any]) -> pl.Series:
    """Raise TypeError if only some of the datetimes have a zone, since a column has one zone or none."""
    has_zone = {value.tzinfo is not None for value in values if not _is_null(value)}
    if len(has_zone) > 1:
        raise TypeError("naive and aware datetimes")
    times = [None if _is_null(value) else _to_naive_utc(value) for value in values]
    return pl.Series(name, times, pl.Datetime("us", "UTC" if any(has_zone) else None))


def _build_vector_column(name: str, values: Sequence[Any]) -> pl.Series:
    present = [value for value in values if value is not None]
    if len(set(map(len, present))) > 1:
        lists = [None if value is None else np.asarray(value, np.float64).tolist() for value in values]
        return pl.Series(name, lists, pl.List(pl.Float64))
    matrix = np.array(present)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf" or not matrix.size:
        raise TypeError("not vectors of numbers")
    column = pl.Series(name, matrix if matrix.dtype == np.float32 else matrix.astype(np.float64, copy=False))
    if len(present) == len(values):
        return column
    is_present = np.array([value is not None for value in values])
    return column.gather(pl.Series(np.cumsum(is_present) - 1).set(pl.Series(~is_present), None))


def _iterate_leaf_columns(
    records: Sequence[Mapping[Any, Any]], prefix: str, depth: int, max_columns: int | None
) -> Iterator[pl.Series]:
    seen: set[str] = set()
    for key in list(dict.fromkeys(chain.from_iterable(records)))[:max_columns]:
        name, values = _format_name(f"{prefix}{key}"), [record.get(key) for record in records]
        if depth < MAX_NESTING_DEPTH and any(issubclass(kind, Mapping) for kind in set(map(type, values))):
            objects = [value if isinstance(value, Mapping) else {} for value in values]
            columns = list(_iterate_leaf_columns(objects, f"{name}.", depth + 1, max_columns))
            scalars = [None if isinstance(value, Mapping) else value for value in values]
            columns += [] if all(map(_is_null, scalars)) else [build_column(name, scalars)]
        else:
            columns = [build_column(name, values)]
        yield from (column for column in columns if column.name not in seen)
        seen.update(column.name for column in columns)


def _convert_pandas(table: Any, columns: Sequence[str] | None) -> pl.DataFrame:
    names = list(map(_format_name, table.columns))
    roots = None if columns is None else {fold_column_name(name.partition(".")[0]) for name in columns}
    indices = [
        i
        for i, name in enumerate(names)
        if roots is None or fold_column_name(name.partition(".")[0]) in roots
    ]
    if roots is not None and len(
        {fold_column_name(names[index].partition(".")[0]) for index in indices}
    ) < len(roots):
        indices = list(range(len(names)))  # so that the error for the absent column can list them all
    for name, count in Counter(names[index] for index in indices).most_common(1):
        if count > 1:
            raise InvalidInput(f"the table has {count} columns named {name!r:.80}")
    converted: list[pl.Series] = []
    selected = set(indices)
    for index, (_, column) in enumerate(table.items()):  # faster than `iloc` for each column
        if index not in selected:
            continue
        name = names[index]
        if column.dtype == object and isinstance(next(iter(column.dropna().head(1)), None), Mapping):
            converted += build_frame([{name: value} for value in column.tolist()]).get_columns()
        else:
            converted.append(_convert_values(name, column))
    return _unnest_structs(pl.DataFrame(converted))


def _convert_values(name: str, values: Any) -> pl.Series:
    """Convert a list, numpy array, Polars Series or pandas Series. pyarrow is used only if they do."""
    if isinstance(values, pl.Series):
        return values.alias(name)
    if isinstance(values, np.ma.MaskedArray):
        return build_column(name, values.tolist())
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return pl.Series(name, np.asarray(values))
    if getattr(dtype, "kind", "") == "M" or (isinstance(dtype, np.dtype) and dtype.kind == "m"):
        kind = "datetime64[us]" if getattr(dtype, "kind", "") == "M" else "timedelta64[us]"
        column = pl.Series(name, np.asarray(values, kind))
        return column.dt.replace_time_zone("UTC") if has_time_zone(values) else column
    if getattr(dtype, "storage", None) == "pyarrow":
        return pl.Series(name, values.array.__arrow_array__()).alias(name)
    if hasattr(values, "cat"):
        codes = pl.Series(values.cat.codes.to_numpy())
        return _convert_values(name, values.cat.categories).gather(codes.set(codes < 0, None))
    if hasattr(values, "isna"):
        return build_column(name, values.to_numpy(object, na_value=None).tolist())
    return build_column(name, values.tolist() if isinstance(values, np.ndarray) else list(values))


def _unnest_structs(frame: pl.DataFrame) -> pl.DataFrame:
    if pl.Struct not in frame.dtypes:
        return frame
    columns: dict[str, pl.Series] = {}
    for column in frame.get_columns():
        if column.dtype == pl.Struct:
            fields = _unnest_structs(column.struct.unnest()).get_columns()
            columns |= {f"{column.name}.{field.name}": field for field in fields}
        else:
            columns[column.name] = column
    return pl.DataFrame(columns)


def _is_sequence(value: object) -> bool:
    return isinstance(value, list | tuple | range | pl.Series) or getattr(value, "ndim", 0) > 0


def _is_null(value: object) -> bool:
    is_nan = isinstance(value, float) and value != value
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant")


def _is_boxed_scalar(kind: type) -> bool:
    return issubclass(kind, np.generic) or kind.__name__ in ("NAType", "NaTType", "MaskedConstant")


def _unbox_scalar(value: Any) -> Any:
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]")
    if isinstance(value, np.timedelta64):
        value = value.astype("timedelta64[us]")
    if isinstance(value, np.floating):
        return float(value)
    return None if _is_null(value) else value.item() if isinstance(value, np.generic) else value


def _to_naive_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def _format_name(name: object) -> str:
    return str(name).encode(errors="backslashreplace").decode()


def _format_cell(value: Any) -> str | None:
    if _is_null(value):
        return None
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, timedelta):
        return repr(value.total_seconds())
    if isinstance(value, bool | list | tuple | dict | np.ndarray):
        with suppress(TypeError, ValueError, RecursionError):
            return json.dumps(value.tolist() if isinstance(value, np.ndarray) else value, default=str)
    return _format_name(value)
