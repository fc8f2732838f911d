"""Reads a file of centres."""

import json
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_coreset.errors import InvalidInput
from stream_coreset.formats.files.column_selection import select_coordinates
from stream_coreset.formats.files.inputs import InputFile
from stream_coreset.formats.files.options import ColumnRoles, ReadOptions
from stream_coreset.formats.files.reader import prefix_errors
from stream_coreset.formats.files.source import Coordinates, FileSource, open_inputs, open_source
from stream_coreset.formats.files.text import TextFile
from stream_coreset.schema.column_types import FeatureSchema
from stream_coreset.schema.row_batch import RowBatch
from stream_coreset.settings import MAX_CENTERS


def read_centers(path: Path, options: ReadOptions) -> tuple[NDArray[Any], list[str], list[str]]:
    """Return the centres in a table or in the JSON of a solution, their column names, and notes."""
    with open_inputs([path], options) as files:
        if files[0].suffix == ".json" and (saved := _read_solution_centers(files[0], options)):
            return *saved, []
        with closing(FileSource(files, options, ColumnRoles())) as source:
            coordinates = select_coordinates(source, options.columns)
            points = np.concatenate([rows.points for rows in _read_all_rows(source, coordinates)])
    return points, coordinates.names, [*coordinates.format_notes(), *source.report.format_notes()]


def read_center_records(path: Path, options: ReadOptions, schema: FeatureSchema) -> list[dict[str, Any]]:
    """Return the centres in a table as dicts of the columns of `schema`."""
    with open_source([path], options) as source:
        frames = (rows.records for rows in _read_all_rows(source, schema))
        return [record for frame in frames if frame is not None for record in frame.to_dicts()]


def _read_all_rows(source: FileSource, columns: Coordinates | FeatureSchema) -> list[RowBatch]:
    """Return every row of `source`. Raises `InvalidInput` for an invalid row, or too many rows."""
    batches: list[RowBatch] = []
    for batch in source.read_batches(source.build_row_schema(columns), is_strict=False):
        batches.append(batch.rows)
        if sum(map(len, batches)) > MAX_CENTERS:
            raise InvalidInput(f"{source.name}: it has more than the limit of {MAX_CENTERS:,} centres")
    if source.report.skipped_count:
        cause = source.report.format_notes()[-1]
        raise InvalidInput(f"{source.name}: no centre may be left out, but reading it {cause}")
    return batches


def _read_solution_centers(file: InputFile, options: ReadOptions) -> tuple[NDArray[Any], list[str]] | None:
    document = None
    with prefix_errors(file.name):
        content = b"".join(TextFile(file, options.encoding).read_chunks())
    with suppress(ValueError, RecursionError):  # the table reader reports the cause
        document = json.loads(content)
    if not isinstance(document, dict) or "centers" not in document:
        return None
    names = document.get("fields") or document.get("columns") or []
    with suppress(ValueError, TypeError, OverflowError):
        centers = np.array(document["centers"], np.float64)
        if centers.ndim == 2 and centers.size:
            return centers, list(map(str, names))
    raise InvalidInput(f"{file.name}: `centers` must hold one or more lists of numbers, all of one length")
