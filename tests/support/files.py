"""Encoders of small files, and a reader of their rows."""

import io
import json
import zipfile
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import xlsxwriter

from stream_coreset.formats.files.column_selection import select_coordinates
from stream_coreset.formats.files.options import ColumnRoles, ReadOptions
from stream_coreset.formats.files.source import open_source


def write_file(path: Path, content: str | bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read_rows(*paths: Path, roles: ColumnRoles | None = None, **options) -> SimpleNamespace:
    """Read the numeric columns in the files' units, and return the concatenated parts of the valid rows."""
    with open_source(paths, ReadOptions(**options), roles) as source:
        coordinates = select_coordinates(source, source.options.columns)
        batches = list(source.read_batches(source.build_row_schema(coordinates)))
    parts = {
        name: [value for batch in batches for value in getattr(batch.rows, name).tolist()]
        for name in ("points", "weights", "times")
        if getattr(batches[0].rows, name) is not None
    }
    if batches[0].rows.ids is not None:
        parts["ids"] = [
            i for batch in batches for i in batch.rows.ids.take(np.arange(len(batch.rows))).tolist()
        ]
    if batches[0].rows.groups is not None:
        parts["groups"] = [group for batch in batches for group in batch.rows.groups]
    return SimpleNamespace(
        **parts,
        columns=coordinates.names,
        indices=[index for batch in batches for index in batch.row_indices.tolist()],
        report=source.report,
        notes=" ".join([*coordinates.format_notes(), *source.report.format_notes()]),
    )


def encode_npy(array) -> bytes:
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def encode_npz(**arrays) -> bytes:
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()


def encode_parquet(columns, **options) -> bytes:
    pl.DataFrame(columns, **options).write_parquet(file := io.BytesIO())
    return file.getvalue()


def encode_json_lines(records) -> str:
    return "".join(json.dumps(record) + "\n" for record in records)


def encode_zip(members: dict[str, str | bytes]) -> bytes:
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)  # with a fixed date
    return file.getvalue()


def encode_workbook(**sheets: list) -> bytes:
    options = {"in_memory": True, "default_date_format": "dd/mm/yy hh:mm"}
    with xlsxwriter.Workbook(file := io.BytesIO(), options) as workbook:
        workbook.set_properties({"created": datetime(2024, 1, 1)})
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return file.getvalue()
