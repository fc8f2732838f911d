"""One file's reader, with the decoding that every format shares."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_coreset.errors import InvalidInput
from stream_coreset.formats.files.date_formats import DateDecoder, convert_serial_dates, has_formatted_dates
from stream_coreset.formats.files.inputs import InputFile
from stream_coreset.formats.files.number_formats import NumberDecoder
from stream_coreset.formats.files.options import ReadOptions
from stream_coreset.formats.files.reader import Block, ColumnRequest, TableReader, UnreadableFileError
from stream_coreset.formats.files.registry import open_reader
from stream_coreset.formats.files.summary_rows import MAX_SPREADSHEET_ROWS, SummaryRowFinder
from stream_coreset.schema.columns import fold_column_name, match_columns
from stream_coreset.schema.late_columns import (
    drop_missing_values,
    list_empty_text_columns,
    replace_sample_column,
)

_LIST_ITEM = re.compile(r"(.+)\[(\d{1,6})\]")


class FileBlock(NamedTuple):
    """Rows under the requested names. `rows` holds their indices among the file's data rows."""

    frame: pl.DataFrame
    points: NDArray[Any] | None
    rows: NDArray[np.int64]
    row_range: range
    empty_count: int = 0
    summary_rows: Sequence[int] = ()


class DecodedFile:
    """Adds partition columns, decodes formatted numbers and dates, and drops empty and summary rows."""

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        self.file = file
        self.reader = reader = open_reader(file, options)
        self._numbers = NumberDecoder(options.decimal_comma, reader.delimiter)
        self._dates = DateDecoder(options.day_first, lambda name: _read_text_column(reader, name))
        self._partition = {key: value for key, value in file.partition.items() if key not in reader.columns}
        self._scanned_columns: set[str] = set()

    @property
    def columns(self) -> list[str]:
        return [*self.reader.columns, *self._partition]

    @cached_property
    def _raw_sample(self) -> pl.DataFrame:
        return self.reader.read_sample()

    @cached_property
    def _number_columns(self) -> list[str]:
        return self._numbers.inspect_sample(self._raw_sample)

    def discover_columns(self) -> None:
        """Look through the whole file for columns that its first rows lack."""
        if self.reader.discover_columns():
            vars(self).pop("_raw_sample", None)
            vars(self).pop("_number_columns", None)

    def sample_empty_columns(self, names: Collection[str]) -> bool:
        """Sample later values of those of `names` that the first rows lack. Return whether there are any."""
        sample = self._raw_sample
        empty = [n for n in list_empty_text_columns(sample) if n in names and n not in self._scanned_columns]
        self._scanned_columns.update(empty)
        values = {name: pl.Series(name, [], pl.String) for name in empty}
        for block in self.reader.read_blocks(ColumnRequest(dict.fromkeys(empty, "text"))) if empty else ():
            for name, column in values.items():
                column.append(drop_missing_values(block.frame[name]).head(sample.height - len(column)))
            if min(map(len, values.values())) == sample.height:
                break
        if late_columns := [column for column in values.values() if len(column)]:
            self._raw_sample = reduce(replace_sample_column, late_columns, sample)
            vars(self).pop("_number_columns", None)
        return bool(late_columns)

    def read_sample(self) -> pl.DataFrame:
        """Return the first rows for type inference. Untyped text becomes numbers where that loses nothing."""
        columns, number_columns = [], set(self._number_columns)
        for column in self._raw_sample.get_columns():
            if column.name in self._numbers.formatted_columns:
                column = self._numbers.decode_column(column, is_strict=False)
            elif (
                column.dtype == pl.String
                and column.name not in number_columns
                and has_formatted_dates(column)
            ):
                column = self._dates.decode_column(column, is_strict=False)
            columns.append(column)
        sample = pl.DataFrame(columns)
        if self.reader.delimiter is not None:
            summary_rows = self._create_summary_finder().find_rows(sample, is_first=True, is_last=True)
            is_data = ~_find_empty_rows(sample)
            is_data[summary_rows] = False
            sample = sample.filter(is_data)
            sample = sample.with_columns(_cast_plain_numbers(sample[name]) for name in self._number_columns)
        partition = self._build_partition_columns(sample.height)
        return sample.with_columns(map(_cast_plain_numbers, partition))

    def resolve_columns(self, names: Sequence[str]) -> list[str]:
        """Return this file's spelling of each name. `embedding[0]` names an item of a list column."""
        available = self.columns
        if not set(names) <= set(available):
            folded = {fold_column_name(name) for name in available}
            items = [name for name in names if (item := _LIST_ITEM.fullmatch(name)) and item[1] in available]
            if any(fold_column_name(name) not in folded for name in set(names) - set(items)):
                self.discover_columns()
            available = list(dict.fromkeys([*self.columns, *items]))
        try:
            return match_columns(names, available, "it")
        except InvalidInput as error:
            raise UnreadableFileError(str(error)) from None

    def read_blocks(self, request: ColumnRequest, time_unit: str | None = None) -> Iterator[FileBlock]:
        """Yield the requested columns. Without `time_unit`, a time column may hold date serials."""
        sources = dict(zip(request.types, self.resolve_columns(list(request.types)), strict=True))
        types = {sources[name]: kind for name, kind in request.types.items()}
        # Creating the finder inspects the sample, which the reader request depends on.
        finder = None if self.reader.delimiter is None else self._create_summary_finder()
        reader_request = self._build_reader_request(types, [sources[name] for name in request.coordinates])
        matrix_columns = set(request.coordinates)
        first_row = 0
        for block, is_last in _mark_last(self.reader.read_blocks(reader_request)):
            end_row = first_row + block.row_count
            columns = {column.name: column for column in block.frame.get_columns()}
            columns |= {column.name: column for column in self._build_partition_columns(block.row_count)}
            is_data, summary_rows = np.ones(block.row_count, np.bool_), []
            if finder is not None:
                is_data = ~_find_empty_rows(block.frame)
            empty_count = block.row_count - int(is_data.sum())
            decoded = {
                name: self._decode_column(_get_column(columns, source), types[source], first_row, time_unit)
                for name, source in sources.items()
                if block.points is None or name not in matrix_columns
            }
            if finder is not None and end_row <= MAX_SPREADSHEET_ROWS:
                summary_rows = finder.find_rows(
                    self._decode_loosely(block.frame, decoded), not first_row, is_last
                )
                summary_rows = [row for row in summary_rows if is_data[row]]
                is_data[summary_rows] = False
            frame, rows = pl.DataFrame(decoded), np.arange(first_row, end_row)
            if not is_data.all():
                frame, rows = frame.filter(is_data), rows[is_data]
            summary_rows = [first_row + row for row in summary_rows]
            yield FileBlock(frame, block.points, rows, range(first_row, end_row), empty_count, summary_rows)
            first_row = end_row

    def _build_reader_request(self, types: Mapping[str, str], coordinates: list[str]) -> ColumnRequest:
        available, reader_types = set(self.reader.columns), {}
        for name, kind in types.items():
            if name in available:
                is_formatted = name in self._numbers.formatted_columns or not self._numbers.is_plain(name)
                reader_types[name] = "text" if kind == "number" and is_formatted else kind
            elif name not in self._partition:
                reader_types[name.rpartition("[")[0]] = "vector"
        return ColumnRequest(reader_types or dict.fromkeys(self.reader.columns[:1], "text"), coordinates)

    def _decode_column(
        self, column: pl.Series, kind: str, first_row: int, time_unit: str | None
    ) -> pl.Series:
        if kind == "time" and time_unit is None:
            if column.name in self._numbers.formatted_columns:
                column = self._numbers.decode_column(column, first_row)
            column = convert_serial_dates(column)
        if column.dtype != pl.String or kind in ("text", "vector"):
            return column
        is_number = column.name in self._number_columns
        if kind == "number" or (kind == "auto" and column.name in self._numbers.formatted_columns):
            return self._numbers.decode_column(column, first_row)
        if not is_number and (kind == "time" or has_formatted_dates(column)):
            return self._dates.decode_column(column)
        return column

    def _decode_loosely(self, frame: pl.DataFrame, decoded: Mapping[str, pl.Series]) -> pl.DataFrame:
        """Decode the formatted numbers of `frame` without raising, to compare totals with sums."""
        return frame.with_columns(
            decoded[name].alias(name)
            if name in decoded and decoded[name].dtype == pl.Float64
            else self._numbers.decode_column(frame[name], is_strict=False)
            for name in self._number_columns
            if frame[name].dtype == pl.String
        )

    def _create_summary_finder(self) -> SummaryRowFinder:
        number_columns = set(self._number_columns)
        text_columns = [name for name in self.reader.columns if name not in number_columns]
        return SummaryRowFinder(self._number_columns, text_columns)

    def _build_partition_columns(self, row_count: int) -> list[pl.Series]:
        return [
            pl.Series(key, [value], pl.String).new_from_index(0, row_count)
            for key, value in self._partition.items()
        ]


def _read_text_column(reader: TableReader, name: str) -> Iterator[pl.Series]:
    if name in reader.columns:
        for block in reader.read_blocks(ColumnRequest({name: "text"})):
            yield block.frame[name]


def _get_column(columns: Mapping[str, pl.Series], name: str) -> pl.Series:
    if name in columns:
        return columns[name]
    list_name, _, index = name[:-1].rpartition("[")
    column = columns[list_name]
    if not isinstance(column.dtype, pl.List | pl.Array):
        raise UnreadableFileError(f"it has no column {name!r}, since {list_name!r} is not a list")
    items = column.list if isinstance(column.dtype, pl.List) else column.arr
    return items.get(int(index), null_on_oob=True).alias(name)


def _cast_plain_numbers(column: pl.Series) -> pl.Series:
    """Cast text to Int64 or Float64, unless a cell is no number or is a code such as 007."""
    if column.dtype != pl.String:
        return column
    for dtype in (pl.Int64, pl.Float64):
        numbers = column.cast(dtype, strict=False)
        if numbers.null_count() == column.null_count():
            return column if column.str.contains(r"^0\d").any() else numbers
    return column


def _find_empty_rows(frame: pl.DataFrame) -> NDArray[np.bool_]:
    is_empty = np.ones(frame.height, np.bool_)
    for column in frame.iter_columns():
        if not column.has_nulls():
            return np.zeros(frame.height, np.bool_)
        is_empty &= column.is_null().to_numpy()
    return is_empty


def _mark_last(blocks: Iterator[Block]) -> Iterator[tuple[Block, bool]]:
    current = next(blocks, None)
    while current is not None:
        following = next(blocks, None)
        yield current, following is None
        current = following
