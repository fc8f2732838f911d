"""Finds the records in a JSON document: an array, an API's wrapper, a pandas table or GeoJSON."""

from collections.abc import Iterator
from typing import Any

from stream_coreset.formats.files.reader import UnreadableFileError, deduplicate_names
from stream_coreset.schema.columns import format_names

_MAX_WRAPPER_DEPTH = 4
# An array shorter than this share of the longest one is metadata, such as links or a schema.
_MIN_TABLE_SHARE = 0.2


def extract_records(document: Any, array_name: str | None) -> tuple[list[Any], list[str]]:
    """Return the records of `document`, and notes. `array_name` is the dotted path of their array."""
    if isinstance(document, list):
        return _apply_header_row(document), []
    if not isinstance(document, dict):
        raise UnreadableFileError("it holds a single JSON value, not records")
    if array_name is None and (records := _convert_table(document)) is not None:
        return records, []
    arrays = dict(_iterate_arrays(document, ""))
    if array_name is None:
        if not arrays:
            nested_tables = (_convert_table(value) for value in document.values() if isinstance(value, dict))
            return next(filter(None, nested_tables), [document]), []
        longest = max(map(len, arrays.values()))
        names = [name for name, records in arrays.items() if len(records) >= _MIN_TABLE_SHARE * longest]
        names = [name for name in names if name in ("data", "features")] or names
        if len(names) > 1:
            raise UnreadableFileError(f"it has the arrays {format_names(names)}; pass --array to choose one")
        array_name = names[0]
    elif array_name not in arrays:
        raise UnreadableFileError(f"it has no array {array_name!r}, only {format_names(list(arrays))}")
    return arrays[array_name], [f"read the array {array_name!r}"] * (len(arrays) > 1)


def flatten_geojson_feature(record: Any) -> Any:
    """Turn a GeoJSON Feature into its properties, plus `latitude` and `longitude` for a Point."""
    if not is_geojson_feature(record):
        return record
    properties = record.get("properties")
    flat = ({"id": record["id"]} if "id" in record else {}) | (
        properties if isinstance(properties, dict) else {}
    )
    match record.get("geometry"):
        case {"type": "Point", "coordinates": [longitude, latitude, *_]}:
            return flat | {"latitude": latitude, "longitude": longitude}
    return flat


def is_geojson_feature(record: Any) -> bool:
    """Return whether `record` is a GeoJSON Feature."""
    return isinstance(record, dict) and record.get("type") == "Feature" and "geometry" in record


def _convert_table(document: dict[str, Any]) -> list[Any] | None:
    """Convert pandas' `split`, `columns` and `index` orientations, and an object of equally long arrays."""
    match document:
        case {"columns": [*columns], "data": [*rows]} if all(isinstance(row, list) for row in rows):
            return _name_rows(columns, rows)
    values = list(document.values())
    if values and all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        has_scalars = any(value and not isinstance(value[0], dict | list) for value in values)
        return _name_rows(list(document), list(zip(*values, strict=True))) if has_scalars else None
    if not values or not all(isinstance(value, dict) and value for value in values):
        return None
    inner_keys = list(values[0])
    has_row_keys, has_inner_row_keys = (all(map(str.isdigit, keys)) for keys in (document, inner_keys))
    if has_row_keys != has_inner_row_keys:
        is_by_row = has_row_keys
    elif len(values) > 1:
        is_by_row = len(values) > len(inner_keys)
    else:
        return None
    if is_by_row:
        return values
    if any(value.keys() != values[0].keys() for value in values):
        return None
    return [{name: column[key] for name, column in document.items()} for key in inner_keys]


def _iterate_arrays(document: dict[str, Any], prefix: str) -> Iterator[tuple[str, list[Any]]]:
    for key, value in document.items():
        if isinstance(value, list) and value and isinstance(value[0], dict | list):
            yield prefix + key, _apply_header_row(value)
        elif isinstance(value, dict) and prefix.count(".") < _MAX_WRAPPER_DEPTH:
            yield from _iterate_arrays(value, f"{prefix}{key}.")


def _apply_header_row(rows: list[Any]) -> list[Any]:
    """Use the first of several arrays as column names, if it alone holds only words."""

    def has_only_words(row: list[Any]) -> bool:
        return all(isinstance(cell, str) and cell[:1].isalpha() for cell in row)

    is_table = len(rows) > 1 and all(isinstance(row, list) for row in rows)
    has_header = is_table and has_only_words(rows[0]) and not any(map(has_only_words, rows[1:100]))
    return _name_rows(rows[0], rows[1:]) if has_header else rows


def _name_rows(columns: list[Any], rows: list[Any]) -> list[Any]:
    names = deduplicate_names([str(name) for name in columns])
    return [dict(zip(names, row, strict=False)) for row in rows]
