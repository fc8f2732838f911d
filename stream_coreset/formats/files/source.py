"""Passes the rows of one or more files through the row pipeline."""

import os
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_coreset.formats.files.decoded_file import DecodedFile, FileBlock
from stream_coreset.formats.files.inputs import InputFile, expand_inputs
from stream_coreset.formats.files.options import ColumnRoles, ReadOptions
from stream_coreset.formats.files.prefetch import Prefetcher, chain_concurrently
from stream_coreset.formats.files.read_report import ReadReport
from stream_coreset.formats.files.reader import ColumnRequest, prefix_errors
from stream_coreset.formats.files.writing import create_temporary_directory
from stream_coreset.schema.column_types import INFERENCE_ROW_COUNT, FeatureSchema
from stream_coreset.schema.columns import format_names, match_columns
from stream_coreset.schema.ids import Indices, LazyIds
from stream_coreset.schema.pipeline import prepare_rows
from stream_coreset.schema.row_batch import PreparedRows, RowBatch, RowSchema
from stream_coreset.settings import MAX_ID_LENGTH

_MAX_SAMPLED_FILES = 100
_MAX_READER_THREADS = 8
_MAX_ROW_INDEX_DIGITS = 20


@dataclass(frozen=True)
class FileRowIds(LazyIds):
    """Ids of the form `FILE:ROW`."""

    file_name: str
    row_indices: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.row_indices)

    def take(self, rows: Indices) -> NDArray[Any]:
        prefix = self.file_name[_MAX_ROW_INDEX_DIGITS - MAX_ID_LENGTH :]
        return np.array([f"{prefix}:{row}" for row in self.row_indices[rows].tolist()], object)


class Coordinates(NamedTuple):
    """`columns` is one vector column, or one number column for each of `names`.

    `stored_names` are the column names that a stream records, if the coordinates have any.
    """

    columns: list[str]
    names: list[str]
    ignored_columns: Sequence[str] = ()
    stored_names: tuple[str, ...] | None = None

    def format_notes(self) -> list[str]:
        return [f"left out the columns {format_names(self.ignored_columns, 30)}"] * bool(self.ignored_columns)


class FileBatch(NamedTuple):
    """The valid rows among the data rows `row_range` of one file. There may be none.

    `missing` marks, by column, the rows whose value was filled or is null.
    """

    rows: RowBatch
    file_name: str
    row_indices: NDArray[np.int64]
    row_range: range
    passthrough: pl.DataFrame | None
    missing: Mapping[str, NDArray[np.bool_]]


class _PreparedBlock(NamedTuple):
    file: DecodedFile
    block: FileBlock
    prepared: PreparedRows
    notes: list[str]


class FileSource:
    """The rows of `files`, which can be read any number of times.

    `report` describes the latest pass. `list_file_notes` is called for each file, and adds notes to it.
    """

    def __init__(self, files: Sequence[InputFile], options: ReadOptions, roles: ColumnRoles) -> None:
        self.files, self.options, self.roles = files, options, roles
        self.name = (
            files[0].name if len(files) == 1 else f"{files[0].name} and {len(files) - 1:,} more file(s)"
        )
        self.report = ReadReport()
        self.list_file_notes: Callable[[DecodedFile], list[str]] = lambda _file: []
        self._prefetchers = ExitStack()
        with prefix_errors(files[0].name):
            self.first_file = DecodedFile(files[0], options)

    @cached_property
    def sample(self) -> pl.DataFrame:
        """The first rows of the input, for type inference."""
        samples = []
        for file in self.files[:_MAX_SAMPLED_FILES]:
            with self._open_file(file) as decoded:
                if not self.options.columns:
                    decoded.discover_columns()
                samples.append(decoded.read_sample())
            if sum(map(len, samples)) >= INFERENCE_ROW_COUNT:
                break
        samples = [sample for sample in samples if sample.height] or samples[:1]
        try:
            return pl.concat(samples, how="diagonal_relaxed").head(INFERENCE_ROW_COUNT)
        except pl.exceptions.PolarsError:  # a column has incompatible types, which reading will report
            return samples[0]

    def sample_empty_columns(self, names: Collection[str]) -> None:
        """Add to `sample` the first file's later values of those of `names` that its first rows lack."""
        if self.first_file.sample_empty_columns(names):
            vars(self).pop("sample", None)

    def build_row_schema(self, columns: Coordinates | FeatureSchema, **fields: Any) -> RowSchema:
        """Return the `RowSchema` of `columns` and this source's roles, plus `fields` such as `metric`."""
        roles = {name: value for name, value in vars(self.roles).items() if name != "passthrough_columns"}
        if isinstance(columns, Coordinates):
            fields |= {"coordinates": columns.columns, "dimensions": len(columns.names)}
            number_columns = columns.columns
        else:
            fields["features"] = columns
            number_columns = [name for name, kind in columns.stored_types.items() if kind == "number"]
        fillable = list(dict.fromkeys(filter(None, (*number_columns, self.roles.weight_field))))
        fill_columns = match_columns(self.roles.fill, fillable, "--fill: the set of numeric columns in use")
        fields["fill"] = dict(zip(fill_columns, self.roles.fill.values(), strict=True))
        return RowSchema(**roles | fields)

    def read_batches(
        self, schema: RowSchema, prefetch_count: int = 3, is_strict: bool = True
    ) -> Iterator[FileBatch]:
        """Start reading on background threads.

        With `is_strict`, the iterator raises InvalidInput at the end if too many rows were unusable.
        """
        self.report = ReadReport()
        prefetcher = Prefetcher(self._generate_batches(schema, self.report, is_strict), prefetch_count)
        return iter(self._prefetchers.enter_context(closing(prefetcher)))

    def close(self) -> None:
        """Stop the background threads."""
        self._prefetchers.close()

    def _generate_batches(
        self, schema: RowSchema, report: ReadReport, is_strict: bool
    ) -> Generator[FileBatch]:
        readers = (self._prepare_file(file, schema) for file in self.files)
        thread_count = min(os.cpu_count() or 1, _MAX_READER_THREADS)
        blocks = next(readers) if len(self.files) == 1 else chain_concurrently(readers, thread_count)
        passthrough_columns = list(self.roles.passthrough_columns)
        with closing(blocks):
            for decoded, block, prepared, notes in blocks:
                location = "" if len(self.files) == 1 else f"{decoded.file.name}: "
                report.add_block(block, prepared, location)
                for note in (*decoded.reader.notes, *notes):
                    report.add_file_note(note, location)
                rows = prepared.batch
                passthrough = block.frame[passthrough_columns][rows.indices] if passthrough_columns else None
                yield FileBatch(
                    rows,
                    decoded.file.name,
                    block.rows[rows.indices],
                    block.row_range,
                    passthrough,
                    prepared.missing,
                )
        report.check_totals(self.name, bool(self.options.columns) or not is_strict)

    def _prepare_file(self, file: InputFile, schema: RowSchema) -> Generator[_PreparedBlock]:
        request = _build_request(schema, self.roles.passthrough_columns)
        with self._open_file(file) as decoded:
            notes = self.list_file_notes(decoded)
            if schema.id_field is not None:
                (id_column,) = decoded.resolve_columns([schema.id_field])
                schema = replace(schema, untyped_ids=decoded.reader.has_untyped_ids(id_column))
            for block in decoded.read_blocks(request, schema.time_unit):
                frame = block.frame if block.frame.width else None
                yield _PreparedBlock(decoded, block, prepare_rows(schema, frame, points=block.points), notes)

    @contextmanager
    def _open_file(self, file: InputFile) -> Iterator[DecodedFile]:
        """Open a file. Temporary copies of all but the first are deleted as soon as it has been read."""
        with prefix_errors(file.name):
            if file is self.files[0]:
                yield self.first_file
                return
            with create_temporary_directory(file.temporary_directory) as directory:
                yield DecodedFile(replace(file, temporary_directory=directory), self.options)


@contextmanager
def open_inputs(
    paths: Sequence[Path], options: ReadOptions, outputs: Sequence[Path] = ()
) -> Iterator[list[InputFile]]:
    """Yield the files that `paths` name, where `-` is standard input. Temporary copies are then deleted."""
    with create_temporary_directory() as directory:
        yield expand_inputs(paths, directory, options.max_expansion, outputs)


@contextmanager
def open_source(
    paths: Sequence[Path],
    options: ReadOptions,
    roles: ColumnRoles | None = None,
    outputs: Sequence[Path] = (),
) -> Iterator[FileSource]:
    """Yield a `FileSource` for the files that `paths` name."""
    with (
        open_inputs(paths, options, outputs) as files,
        closing(FileSource(files, options, roles or ColumnRoles())) as source,
    ):
        yield source


def _build_request(schema: RowSchema, passthrough_columns: Sequence[str]) -> ColumnRequest:
    types = dict.fromkeys([*passthrough_columns, *schema.list_columns()], "auto")
    types |= {name: "text" for name in (schema.id_field, schema.group_by) if name is not None}
    types |= dict.fromkeys(schema.coordinates, "vector" if schema.has_vector_column else "number")
    types |= schema.features.stored_types if schema.features else {}
    roles = ((schema.weight_field, "number"), (schema.time_field, "time"))
    types |= {name: kind for name, kind in roles if name is not None}
    other_columns = replace(schema, coordinates=()).list_columns()
    can_use_matrix = not schema.fill and set(schema.coordinates).isdisjoint(
        [*other_columns, *passthrough_columns]
    )
    return ColumnRequest(types, schema.coordinates if can_use_matrix else ())
