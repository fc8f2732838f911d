"""Writes each row's cluster, with one line for every data row of the input."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_coreset.formats.files.coreset_export import escape_formulas
from stream_coreset.formats.files.source import FileBatch
from stream_coreset.formats.files.writing import replace_atomically
from stream_coreset.schema.ids import Ids


class LabelFileWriter:
    """A skipped or filtered row has only its index, so that the output aligns with the input."""

    def __init__(self, path: Path, has_file_column: bool) -> None:
        self._path, self._has_file_column = path, has_file_column
        self._parts: list[Path] = []

    def write_batch(
        self,
        batch: FileBatch,
        clusters: NDArray[Any],
        distances: NDArray[Any],
        scores: NDArray[Any] | None = None,
    ) -> None:
        """Append the lines of `batch`, whose valid rows have these `clusters`, `distances` and `scores`."""
        columns = {
            "row": batch.row_indices,
            "id": None if batch.rows.ids is None else _build_id_column(batch.rows.ids),
            "group": batch.rows.groups,
            "cluster": clusters.astype(np.int64),
            "distance": distances.astype(np.float64),
            "score": scores,
        }
        table = pl.DataFrame({name: values for name, values in columns.items() if values is not None})
        if table.height < len(batch.row_range):
            all_rows = pl.DataFrame({"row": np.arange(batch.row_range.start, batch.row_range.stop)})
            table = all_rows.join(table, "row", "left", maintain_order="left")
        if self._has_file_column:
            table = table.select(pl.lit(batch.file_name).alias("file"), pl.all())
        if self._path.suffix == ".parquet":
            self._parts.append(self._path.with_name(f"{len(self._parts)}.arrow"))
            table.write_ipc(self._parts[-1])
        else:
            with self._path.open("ab") as file:
                escape_formulas(table).write_csv(file, include_header=not file.tell())

    def finish_file(self) -> None:
        """Join the parts of a Parquet file. Ids that start as numbers may continue as text."""
        if self._parts:
            parts = [pl.scan_ipc(part, glob=False, hive_partitioning=False) for part in self._parts]
            pl.concat(parts, how="vertical_relaxed").sink_parquet(self._path)


@contextmanager
def open_label_file(path: Path, has_file_column: bool) -> Iterator[LabelFileWriter]:
    """Yield a writer whose output replaces `path` when the block succeeds."""
    with replace_atomically(path) as temporary_path:
        yield (writer := LabelFileWriter(temporary_path, has_file_column))
        writer.finish_file()


def _build_id_column(ids: Ids) -> pl.Series:
    """Return ids as Int64 if all are integers, or else as text."""
    values = ids.take(np.arange(len(ids)))
    if values.dtype == object and len(values):
        return pl.Series(list(map(str, values)), dtype=pl.String)
    return pl.Series(values.astype(np.int64))
