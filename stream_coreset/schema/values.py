"""Conversion of a column to numbers, vectors, timestamps, labels or ids.

A cell's result depends only on its value: never on the format that it came in, or on the other rows.
"""

import re
from contextlib import suppress
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_coreset.schema.frames import build_column
from stream_coreset.schema.ids import Indices, LazyIds
from stream_coreset.schema.labels import NON_CANONICAL_PATTERN, normalize_label
from stream_coreset.schema.timestamps import (
    ZONELESS_PATTERN,
    convert_epoch_numbers,
    find_compact_dates,
    parse_timestamp_text,
)

Mask = NDArray[np.bool_]

# In lower case. They mean "missing" where a number, vector or time is expected, but not in a label.
NULL_MARKERS = ("", "?", "-", "--", ".", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n")
_BOOLEAN_NUMBERS = {"true": 1.0, "false": 0.0}
# The ISO forms that Polars parses exactly as `parse_timestamp_text` does, only faster.
_DATE, _CLOCK = r"^[12][0-9]{3}-[0-9]{2}-[0-9]{2}", r"[0-9]{2}:[0-9]{2}:[0-5][0-9](\.[0-9]{1,9})?"
_ISO_FORMATS = {
    rf"{_DATE}{separator}{_CLOCK}{zone_pattern}$": f"%Y-%m-%d{separator}%H:%M:%S%.f{zone_format}"
    for separator in "T "
    for zone_pattern, zone_format in (("Z", "Z"), ("", ""), (r"[+-][01][0-9]:[0-5][0-9]", "%:z"))
}
_LABEL_SAMPLE_SIZE = 1024
_MIN_VECTORIZED_TIMESTAMPS = 1024


class Parsed(NamedTuple):
    """A converted column. `values` is NaN where a cell is missing or invalid."""

    values: NDArray[Any]
    invalid: Mask | None = None  # None if every cell is valid or missing


def parse_numbers(column: pl.Series) -> Parsed:
    """Convert to float64, or keep float32. Booleans are 0 and 1; text is parsed."""
    if column.dtype in (pl.Float64, pl.Float32):
        return Parsed(column.to_numpy())
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        return Parsed(column.cast(pl.Float64).to_numpy())
    if column.dtype == pl.Duration:
        return Parsed(column.dt.total_microseconds().to_numpy() / 1e6)
    text = _to_text(column)
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() == text.null_count():
        return Parsed(numbers.to_numpy())
    values, rows = numbers.to_numpy(writable=True), numbers.is_null().arg_true().to_numpy()
    rest = text.gather(rows).str.strip_chars().str.to_lowercase()
    booleans = rest.replace_strict(_BOOLEAN_NUMBERS, default=None, return_dtype=pl.Float64)
    values[rows] = rest.cast(pl.Float64, strict=False).fill_null(booleans).to_numpy()
    return _mark_invalid(values, np.isnan(values), text)


def parse_vectors(column: pl.Series, dimensions: int) -> Parsed:
    """Convert lists, or text such as `[0.1, 0.2]`, to shape (rows, dimensions).

    A vector of another length, or with an element that is no number, is invalid.
    """
    if column.dtype in (pl.Array(pl.Float64, dimensions), pl.Array(pl.Float32, dimensions)):
        matrix = column.to_numpy()
        if matrix.size and not np.isnan(matrix.min()):
            return Parsed(matrix)
    is_list = isinstance(column.dtype, pl.List | pl.Array)
    text = None if is_list else _to_text(column)
    if text is not None:
        body = text.str.extract(r"(?s)^\s*[\[({]\s*(.*?)[\s,]*[\])}]\s*$")
        column = (
            body.str.replace_all('"', "", literal=True)
            .str.replace_all(r"\s*,\s+|\s+,|\s+", ",")
            .str.split(",")
        )
    lengths = column.arr.len() if isinstance(column.dtype, pl.Array) else column.list.len()
    has_length = (lengths == dimensions).fill_null(False).to_numpy()
    complete = column if has_length.all() else column.filter(has_length)
    elements = parse_numbers(complete.explode()).values if len(complete) else np.empty(0)
    values = elements.reshape(len(complete), dimensions)
    if len(complete) < len(column):
        values = np.full((len(column), dimensions), np.nan, elements.dtype)
        values[has_length] = elements.reshape(len(complete), dimensions)
    if not values.size or not np.isnan(values.min()):
        return Parsed(values)
    failed = np.asarray(np.isnan(values).any(axis=1))
    values = np.where(failed[:, None], np.nan, values)
    if text is not None:
        return _mark_invalid(values, failed, text)
    invalid = failed & column.is_not_null().to_numpy()
    return Parsed(values, invalid if invalid.any() else None)


def parse_timestamps(column: pl.Series, unit: str | None = None) -> Parsed:
    """Convert datetimes, ISO text and epoch numbers to Unix seconds.

    Without `unit`, an epoch number's magnitude gives its unit. With it, a contradicting number is invalid.
    """
    if column.dtype in (pl.Date, pl.Datetime):
        return Parsed(column.dt.epoch("us").to_numpy() / 1e6)
    if column.dtype.is_numeric():
        numbers = column.cast(pl.Float64).to_numpy()
        seconds = convert_epoch_numbers(numbers, unit)
        invalid = np.isnan(seconds) & ~np.isnan(numbers)
        return Parsed(seconds, invalid if invalid.any() else None)
    text = _to_text(column)
    seconds = _parse_common_iso_format(text)
    if len(rows := np.flatnonzero(np.isnan(seconds))):
        cells = (text if len(rows) == len(text) else text.gather(rows)).to_list()
        # Epoch numbers in quotes are found first, since failing to parse each as ISO text is slow.
        if any(cell and cell[4:8:3] != "--" for cell in cells):
            numbers = text.gather(rows).str.strip_chars().cast(pl.Float64, strict=False).to_numpy()
            seconds[rows], is_text = convert_epoch_numbers(numbers, unit), np.isnan(numbers)
            rows, cells = rows[is_text], list(compress(cells, is_text))
        distinct = {cell: parse_timestamp_text(cell or "") for cell in set(cells)}
        seconds[rows] = np.fromiter(map(distinct.__getitem__, cells), np.float64, len(cells))
    return _mark_invalid(seconds, np.isnan(seconds), text)


def find_zoneless_times(column: pl.Series, unit: str | None) -> Mask | bool:
    """Return which cells of a time column are a clock reading that names no zone."""
    if column.dtype in (pl.Date, pl.Datetime):
        return getattr(column.dtype, "time_zone", None) is None
    if column.dtype.is_numeric():
        return unit is None and find_compact_dates(column.cast(pl.Float64).to_numpy())
    return _to_text(column).str.contains(ZONELESS_PATTERN).fill_null(False).to_numpy()


def parse_labels(column: pl.Series) -> pl.Series:
    """Apply `normalize_label` to each cell, and return a String column."""
    if column.dtype.is_integer() or column.dtype in (pl.Boolean, pl.Null):
        return column.cast(pl.String)
    if column.dtype.is_float() or column.dtype in (pl.Date, pl.Datetime):
        distinct = column.drop_nulls().unique()
        # numpy prints a float32 with its own precision.
        labels = map(normalize_label, distinct.to_numpy() if column.dtype.is_float() else distinct)
        return column.replace_strict(
            distinct, pl.Series(list(labels), dtype=pl.String), default=None, return_dtype=pl.String
        )
    text = _to_text(column)
    # Hashing is faster than the regular expression, so a long column of few values is deduplicated first.
    is_repetitive = (
        len(text) > 4 * _LABEL_SAMPLE_SIZE
        and 4 * text.head(_LABEL_SAMPLE_SIZE).n_unique() < _LABEL_SAMPLE_SIZE
    )
    candidates = text.unique() if is_repetitive else text
    if not (is_changed := candidates.str.contains(NON_CANONICAL_PATTERN)).any():
        return text
    distinct = candidates.filter(is_changed).unique()
    return text.replace(distinct, pl.Series(list(map(normalize_label, distinct)), dtype=pl.String))


class ColumnIds(LazyIds):
    """The ids in a column: int64 where a cell is an integer, otherwise its text.

    With `is_untyped`, as for CSV, text that spells an integer is one; `007` does not.
    """

    def __init__(self, column: pl.Series, is_untyped: bool = False) -> None:
        self._is_integer: Mask | bool = is_untyped or column.dtype.is_numeric()
        if column.dtype == pl.Object:
            self._is_integer = np.array([not isinstance(cell, str) for cell in column.to_list()]) | is_untyped
        if column.dtype.is_signed_integer() and column.dtype != pl.Int128:
            self.cells = column.cast(pl.Int64)
        elif self._is_integer is True:
            self.cells = parse_labels(column)
        else:
            self.cells = _to_text(column).str.strip_chars()
            if (is_blank := self.cells == "").any():
                self.cells = self.cells.set(is_blank, None)
            if isinstance(self._is_integer, np.ndarray):
                self.cells = parse_labels(column).zip_with(pl.Series(self._is_integer), self.cells)

    def __len__(self) -> int:
        return len(self.cells)

    def take(self, rows: Indices) -> NDArray[Any]:
        cells = self.cells[rows]  # `gather` would run a query, which costs more than a small batch does
        if cells.dtype == pl.Int64 or self._is_integer is False:
            return cells.to_numpy()
        numbers = cells.cast(pl.Int64, strict=False)
        is_integer = (numbers.cast(pl.String) == cells).fill_null(False).to_numpy()
        is_integer = is_integer & (self._is_integer is True or np.asarray(self._is_integer)[rows])
        if is_integer.all():
            return numbers.to_numpy()
        ids = np.array(cells.to_list(), object)
        ids[is_integer] = numbers.filter(is_integer).to_list()
        return ids


def _to_text(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String:
        return column
    if column.dtype != pl.Object and not column.dtype.is_nested():
        with suppress(pl.exceptions.PolarsError):  # bytes that are not UTF-8, and durations
            return column.cast(pl.String)
    return build_column(column.name, column.to_list(), as_text=True)


def _mark_invalid(values: NDArray[Any], failed: Mask, text: pl.Series) -> Parsed:
    """Mark the `failed` cells as invalid, unless they are null or a null marker."""
    if not failed.any():
        return Parsed(values)
    invalid = failed.copy()
    cells = text.filter(failed).str.strip_chars().str.to_lowercase()
    invalid[failed] = ~cells.is_in(NULL_MARKERS).fill_null(True).to_numpy()
    return Parsed(values, invalid if invalid.any() else None)


def _parse_common_iso_format(text: pl.Series) -> NDArray[np.float64]:
    """Parse the cells that share the first cell's ISO format, and leave NaN for the rest."""
    if len(text) - text.null_count() >= _MIN_VECTORIZED_TIMESTAMPS:
        first = text.drop_nulls()[0]
        for pattern, iso_format in _ISO_FORMATS.items():
            if re.match(pattern, first):
                times = text.str.to_datetime(iso_format, time_unit="us", strict=False, cache=False)
                matches = text.str.contains(pattern).fill_null(False).to_numpy()
                return np.where(matches, times.to_physical().to_numpy() / 1e6, np.nan)
    return np.full(len(text), np.nan)
