"""The centres and points in a request: plain rows, packed rows, or records with named columns."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from stream_coreset.errors import InvalidInput, TooLarge
from stream_coreset.schema.column_types import Feature, get_stored_types
from stream_coreset.schema.columns import format_names, is_positional_name, match_columns
from stream_coreset.schema.encoding import keeps_units
from stream_coreset.schema.statistics import Floats
from stream_coreset.settings import MAX_DIMENSIONS, MAX_MAGNITUDE
from stream_coreset.storage.arrays import StoredMatrix, pack_matrix, unpack_matrix
from stream_coreset.summary.tables import build_point_frame, to_plain_records

if TYPE_CHECKING:
    from stream_coreset.summary.coreset import Coreset

ColumnNames = Annotated[list[str], Meta(max_length=MAX_DIMENSIONS)]

MAX_RECORD_CELLS = 2**23


class PackedTable(StoredMatrix):
    """Packed rows. With `fields`, their columns are matched to the stream's by name."""

    fields: ColumnNames = []  # noqa: RUF012


def pack_table(array: Floats, fields: Sequence[str] = ()) -> PackedTable:
    return PackedTable(**pack_matrix(array), fields=list(fields))


def to_array(rows: list[Any] | StoredMatrix) -> Floats:
    return unpack_matrix(rows) if isinstance(rows, StoredMatrix) else np.array(rows, np.float64)


def validate_input(
    field: str, rows: list[Any] | PackedTable, max_rows: int, allow_missing: bool = False
) -> list[Any] | PackedTable:
    """Validate rows of numbers as `validate_table` does. Records are validated when they are read."""
    if isinstance(rows, list):
        record_count = sum(isinstance(row, dict) for row in rows)
        if record_count == len(rows):
            return rows
        if record_count:
            raise InvalidInput(f"`{field}` must hold only arrays or only objects")
    return validate_table(field, rows, max_rows, allow_missing)


def validate_table(
    field: str, rows: list[Any] | PackedTable, max_rows: int, allow_missing: bool = False
) -> PackedTable:
    """Validate `rows` and pack them, since a queued request stays in memory. A missing value is NaN."""
    try:
        array = to_array(rows)
    except InvalidInput as error:
        raise InvalidInput(f"`{field}`: {error}") from None
    except ValueError:
        raise InvalidInput(f"the rows of `{field}` differ in length") from None
    if not 1 <= len(array) <= max_rows or array.size == 0:
        raise InvalidInput(f"`{field}` must have 1 to {max_rows:,} rows of numbers, not shape {array.shape}")
    magnitude = float(np.abs(array).max())
    if allow_missing and np.isnan(magnitude):
        magnitude = float(np.abs(array[~np.isnan(array)]).max(initial=0))
    if not magnitude <= MAX_MAGNITUDE:
        raise InvalidInput(f"`{field}` must hold finite numbers no larger than {MAX_MAGNITUDE:g}")
    table = rows if isinstance(rows, PackedTable) else pack_table(array)
    if len(table.fields) not in (0, array.shape[1]):
        raise InvalidInput(f"`{field}` has {array.shape[1]} columns, and {len(table.fields)} `fields`")
    return table


def read_table(
    field: str,
    rows: list[Any] | PackedTable | Floats,
    columns: Sequence[str],
    dimensions: int,
    features: tuple[Feature, ...] | None,
) -> Any:
    """Return validated `rows` as the library's input: an array in the order of `columns`, or named columns.

    `features` is None for plain coordinates.
    """
    if isinstance(rows, list):
        _check_record_size(field, rows)
        return rows
    array, fields = (to_array(rows), rows.fields) if isinstance(rows, PackedTable) else (rows, [])
    if features and not keeps_units(features):
        return build_point_frame(array, _name_raw_columns(field, fields, array.shape[1], features))
    array = align_columns(field, array, fields, list_coordinate_names(features) if features else columns)
    if array.shape[1] != dimensions:
        raise InvalidInput(f"`{field}` has {array.shape[1]} dimensions, and the stream has {dimensions}")
    return array


def list_coordinate_names(features: tuple[Feature, ...]) -> list[str]:
    """Return the source columns of a lone vector or location that has one for each coordinate, else []."""
    return list(features[0].sources) if keeps_units(features) and len(features[0].sources) > 1 else []


def align_columns(field: str, array: Floats, fields: Sequence[str], columns: Sequence[str]) -> Floats:
    """Select `columns` from rows with these `fields`; by position if either has no names."""
    indices = find_column_indices(field, fields, columns)
    return array if indices is None else array[:, indices]


def find_column_indices(field: str, fields: Sequence[str], columns: Sequence[str]) -> list[int] | None:
    """Return the index in `fields` of each of `columns`, or None if rows need no reordering."""
    if list(fields) == list(columns) or not (_has_column_names(fields) and _has_column_names(columns)):
        return None
    try:
        matches = match_columns(columns, fields)
    except InvalidInput:
        raise InvalidInput(
            f"`{field}` has the columns {list(fields)!r:.200}, and the stream has {list(columns)!r:.200}: "
            "use the stream's names, or give the numbers alone in its order (--columns)"
        ) from None
    index_by_name = {name: index for index, name in enumerate(fields)}
    return [index_by_name[name] for name in matches]


def get_records(coreset: "Coreset", indices: NDArray[Any]) -> list[dict[str, Any]]:
    """Return rows of `coreset` as dicts of JSON-compatible values."""
    from stream_coreset.summary.coreset import take_records

    return to_plain_records(take_records(coreset, indices))


def _has_column_names(names: Sequence[str]) -> bool:
    return not all(map(is_positional_name, names))


def _name_raw_columns(field: str, fields: list[str], width: int, features: tuple[Feature, ...]) -> list[str]:
    if fields:
        return match_columns(fields, fields, f"`{field}`")  # rejects duplicate names
    stored_types = get_stored_types(features)
    # Unnamed centres could be raw values, or the encoded `centers` of a solution. Points are always raw.
    if field == "points" and width == len(stored_types) and set(stored_types.values()) == {"number"}:
        return list(stored_types)
    advice = "; to reuse the centres of a solve, send the whole solution" if field == "centers" else ""
    raise InvalidInput(
        f"`{field}` must be objects with the keys {format_names(list(stored_types))}, "
        f"since the stream has features{advice}"
    )


def _check_record_size(field: str, records: list[dict[str, Any]]) -> None:
    """Every distinct key becomes a column of all rows, so sparse records expand quadratically."""
    column_count = _count_keys(records)
    if column_count > MAX_DIMENSIONS or column_count * len(records) > MAX_RECORD_CELLS:
        raise TooLarge(
            f"`{field}` has {len(records):,} rows and {column_count:,} distinct keys; the limits are "
            f"{MAX_DIMENSIONS:,} keys, and {MAX_RECORD_CELLS:,} for rows × keys"
        )


def _count_keys(records: list[dict[Any, Any]]) -> int:
    """Count the distinct paths of keys, at any depth."""
    key_count, pending = 0, [records]
    while pending:
        objects = pending.pop()
        key_count += len(set(chain.from_iterable(objects)))
        if dict in set(map(type, chain.from_iterable(map(dict.values, objects)))):
            children = defaultdict(list)
            for key, value in chain.from_iterable(map(dict.items, objects)):
                if isinstance(value, dict):
                    children[key].append(value)
            pending += children.values()
    return key_count
