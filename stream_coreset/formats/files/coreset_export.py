"""Writes the rows of coresets as a table."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from stream_coreset.formats.files.writing import replace_atomically

if TYPE_CHECKING:
    from stream_coreset.summary.coreset import Coreset

# The first characters that make a spreadsheet evaluate a cell as a formula.
_FORMULA_START = r"^(\s*[-+=@]|[\t\r])"


def escape_formulas(table: pl.DataFrame) -> pl.DataFrame:
    """Prefix an apostrophe to each text cell that a spreadsheet would evaluate."""
    return table.with_columns(pl.col(pl.String).str.replace(_FORMULA_START, "'${1}"))


def write_coresets(path: Path, coresets: Mapping[str | None, "Coreset"], columns: Sequence[str]) -> None:
    """Write the rows of each group or, without groups, those of the coreset under the key None.

    `columns` names the coordinates of a coreset that has no raw records.
    """
    groups = [name for name in coresets if name is not None]
    parts = [coresets[name] for name in groups] or [coresets[None]]
    ids = np.concatenate([part.ids for part in parts])
    extras = {
        "weight": np.concatenate([part.weights for part in parts]),
        "id": ids.astype(str) if ids.dtype == object else ids,
    }
    if not np.isnan(times := np.concatenate([part.times for part in parts])).all():
        extras["time"] = times
    if groups:
        extras["group"] = np.repeat(np.array(groups, str), [len(part) for part in parts])
    if records := [part.records for part in parts if part.records is not None]:
        table = pl.concat(records, how="vertical_relaxed")
    else:
        table = pl.DataFrame(np.concatenate([part.points for part in parts]), list(columns), orient="row")

    with replace_atomically(path) as temporary_path:
        if temporary_path.suffix == ".npz":
            _write_npz(temporary_path, table, extras)
            return
        if temporary_path.suffix == ".csv":
            table = _expand_vectors(table)
        for name, values in extras.items():
            while name in table.columns:
                name = f"coreset_{name}"
            table = table.with_columns(pl.Series(name, values))
        if temporary_path.suffix == ".parquet":
            table.write_parquet(buffer := io.BytesIO())  # Polars would hide the cause of a failed write
            temporary_path.write_bytes(buffer.getvalue())
            return
        positions = [str(index) for index in range(table.width)]
        header = pl.DataFrame([table.columns], positions, orient="row")
        table.columns = positions
        with temporary_path.open("wb") as file:
            for rows in (header, table):
                escape_formulas(rows).write_csv(file, include_header=False)


def _write_npz(path: Path, table: pl.DataFrame, extras: Mapping[str, Any]) -> None:
    """Write the numbers as the matrix `points`, and any text columns as the matrix `categories`."""
    table = _expand_vectors(table)
    numbers, texts = table.select(pl.exclude(pl.String)), table.select(pl.col(pl.String))
    arrays = {f"{name}s": values for name, values in extras.items()}
    arrays |= {"points": numbers.to_numpy(order="c"), "columns": np.array(numbers.columns, str)}
    if texts.width:
        arrays["categories"] = texts.fill_null("").to_numpy().astype(str)
        arrays["category_columns"] = np.array(texts.columns, str)
    np.savez(path, allow_pickle=False, **arrays)


def _expand_vectors(table: pl.DataFrame) -> pl.DataFrame:
    columns = []
    for column in table.get_columns():
        if isinstance(column.dtype, pl.Array):
            names = [f"{column.name}[{index}]" for index in range(column.dtype.size)]
            columns += column.arr.to_struct(names).struct.unnest().get_columns()
        else:
            columns.append(column)
    return pl.DataFrame(columns)
