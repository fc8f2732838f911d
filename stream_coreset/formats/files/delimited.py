"""CSV, TSV and aligned text."""

import csv
import io
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import islice
from typing import Any

import polars as pl

from stream_coreset.formats.files import text
from stream_coreset.formats.files.dialect import DELIMITER_HINT, detect_dialect
from stream_coreset.formats.files.header import locate_table
from stream_coreset.formats.files.inputs import InputFile
from stream_coreset.formats.files.options import ReadOptions
from stream_coreset.formats.files.prefetch import Prefetcher
from stream_coreset.formats.files.reader import (
    Block,
    ColumnRequest,
    TableReader,
    UnreadableFileError,
    deduplicate_names,
)
from stream_coreset.schema.column_types import INFERENCE_ROW_COUNT

_HEAD_BYTES = 1 << 20
_HEAD_ROWS = 150
_MAX_SAMPLE_BYTES = 4 << 20

csv.field_size_limit(64 << 20)


class DelimitedReader(TableReader):
    """Returns cells as text, or as Float64 where numbers are requested and a block has only plain ones."""

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        self._text, self._skipped_lines = text.TextFile(file, options.encoding), options.skip or 0
        with closing(self._text.read_blocks(_HEAD_BYTES, is_quoted=True)) as blocks:
            head = self._drop_skipped_lines(next(blocks, b""))
        self._dialect = detect_dialect(_decode_block(head), options)
        self.delimiter = self._dialect.delimiter
        rows, line_counts = self._parse_head(head)
        layout = locate_table(rows, options.header)
        self._preamble_lines = line_counts[layout.data_index]
        self._names = deduplicate_names(layout.names)

        has_header, data_rows = any(layout.names), rows[layout.data_index :]
        is_padding = [
            not name and (has_header or index == len(layout.names) - 1) and _is_empty(data_rows, index)
            for index, name in enumerate(layout.names)
        ]
        self.columns = [name for name, padding in zip(self._names, is_padding, strict=True) if not padding]
        if has_header and not layout.names[0] and not is_padding[0]:
            self.index_columns = self._names[:1]
        skipped_count = layout.data_index - has_header
        self.layout_notes = [f"skipped {skipped_count} title, comment or unit line(s)"] * (skipped_count > 0)

    @property
    def notes(self) -> list[str]:  # type: ignore[override]
        return [*self._text.notes, *self.layout_notes]

    def read_sample(self) -> pl.DataFrame:
        with closing(self._parse_blocks(self._read_data_blocks(_HEAD_BYTES), {})) as frames:
            sample: list[pl.DataFrame] = []
            for frame in islice(frames, _MAX_SAMPLE_BYTES // _HEAD_BYTES):
                sample.append(frame)
                if sum(map(len, sample)) >= INFERENCE_ROW_COUNT:
                    break
        return pl.concat(sample).head(INFERENCE_ROW_COUNT)[self.columns]

    def read_blocks(self, request: ColumnRequest) -> Iterator[Block]:
        number_types = {name: pl.Float64 for name, kind in request.types.items() if kind == "number"}
        # Reading and parsing each have a thread, so that Polars never waits for the other stages.
        with (
            closing(Prefetcher(self._read_data_blocks(text.BLOCK_BYTES), 2)) as blocks,
            closing(Prefetcher(self._parse_blocks(blocks, number_types), 2)) as frames,
        ):
            yield from map(Block, frames)

    def _parse_head(self, head: bytes) -> tuple[list[list[str]], list[int]]:
        """Return the first rows, and the number of lines before each row and after the last."""
        lines = _decode_block(self._dialect.normalize_block(head)).split("\n")[:-1]
        reader = csv.reader(
            (f"{line}\n" for line in lines), delimiter=self._dialect.delimiter, skipinitialspace=True
        )
        rows, line_counts = [], [0]
        for row in islice(reader, _HEAD_ROWS):
            if self._dialect.gap and row[:1] == ["#"]:  # the comment sign is not a column
                row = [f"# {' '.join(row[1:2])}", *row[2:]]
            rows.append([] if re.fullmatch("sep=.?", "".join(row)) else [cell.strip() for cell in row])
            line_counts.append(reader.line_num)
        return rows, line_counts

    def _read_data_blocks(self, block_bytes: int) -> Generator[bytes]:
        """Yield the data rows as standard CSV."""
        with closing(self._text.read_blocks(block_bytes, is_quoted=True)) as blocks:
            for index, block in enumerate(blocks):
                if index == 0:
                    block = _drop_lines(self._drop_skipped_lines(block), self._preamble_lines)
                yield self._dialect.normalize_block(self._dialect.remove_comments(block))

    def _parse_blocks(self, blocks: Iterable[bytes], number_types: dict[str, Any]) -> Generator[pl.DataFrame]:
        row_count = 0
        for block in blocks:
            frame = self._parse_block(block, number_types, row_count)
            if self._dialect.gap:
                _check_aligned_rows(frame, row_count)
            row_count += frame.height
            yield frame

    def _drop_skipped_lines(self, block: bytes) -> bytes:
        # Only the start can hold a preamble, and rewriting a whole block would be slow.
        end = block.find(b"\n", _HEAD_BYTES) + 1 or len(block)
        start = _drop_lines(text.normalize_line_ends(block[:end]), self._skipped_lines)
        return text.remove_blank_lines(start) + block[end:]

    def _parse_block(self, block: bytes, number_types: dict[str, Any], first_row: int) -> pl.DataFrame:
        """Parse numbers directly if possible, which is three times as fast as through text."""
        string_schema: dict[str, Any] = dict.fromkeys(self._names, pl.String)
        if number_types:
            with suppress(pl.exceptions.PolarsError):
                frame = self._parse_with_polars(block, string_schema | number_types)
                if not frame.to_series().has_nulls():  # otherwise some rows may be blank lines
                    return frame
                compact = text.remove_blank_lines(block)
                return frame if compact == block else self._parse_with_polars(compact, frame.schema)
        block = text.remove_blank_lines(block)
        with suppress(pl.exceptions.PolarsError):
            return self._parse_with_polars(block, string_schema)
        # Polars neither reports which row is too long, nor accepts a quote inside a cell, as in 5" disk.
        rows: list[list[str | None]] = []
        width, lines = len(self._names), io.StringIO(_decode_block(block))
        try:
            for row in csv.reader(
                lines, delimiter=self._dialect.delimiter, skipinitialspace=True, strict=True
            ):
                if any(row[width:]):
                    raise UnreadableFileError(
                        f"data row {first_row + len(rows) + 1:,} has {len(row)} columns, not {width}; "
                        + DELIMITER_HINT
                    )
                rows.append([cell or None for cell in row[:width]] + [None] * (width - len(row)))
        except csv.Error as error:
            raise UnreadableFileError(
                f"data row {first_row + len(rows) + 1:,} has an unpaired quote ({error})"
            ) from None
        return pl.DataFrame(rows, string_schema, orient="row")

    def _parse_with_polars(self, block: bytes, schema: Any) -> pl.DataFrame:
        return pl.read_csv(
            block,
            has_header=False,
            separator=self._dialect.delimiter,
            quote_char='"' if b'"' in block else None,
            schema=schema,
            missing_columns="insert",
        )


open_reader = DelimitedReader


def _check_aligned_rows(frame: pl.DataFrame, first_row: int) -> None:
    """Refuse a short row of aligned text, since the position of its empty cell is unknown."""
    if frame.width > 1:
        for row in (frame.to_series(-1).is_null() & frame.to_series(1).is_not_null()).arg_true()[:1]:
            raise UnreadableFileError(
                f"data row {first_row + row + 1:,} has fewer than {frame.width} space-separated columns; "
                "write NA for an empty cell, or pass --delimiter"
            )


def _drop_lines(block: bytes, count: int) -> bytes:
    return b"".join(block.split(b"\n", count)[count:])


def _decode_block(block: bytes) -> str:
    if b"\0\0" in block:
        raise UnreadableFileError("it contains a run of NUL bytes, so it is damaged or is not text")
    return block.decode(errors="replace")


def _is_empty(rows: list[list[str]], column: int) -> bool:
    return not any(row[column] for row in rows if column < len(row))
