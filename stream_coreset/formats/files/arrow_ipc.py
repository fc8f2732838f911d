"""Arrow IPC files (Feather version 2) and streams."""

import polars as pl

from stream_coreset.formats.files.columnar import ColumnarReader, translate_polars_errors
from stream_coreset.formats.files.inputs import InputFile
from stream_coreset.formats.files.options import ReadOptions
from stream_coreset.formats.files.reader import TableReader


def open_reader(file: InputFile, options: ReadOptions) -> TableReader:
    """Open an IPC file. The stream variant has no index, so it is loaded whole."""
    path = file.extract_content().resolve()
    if not file.read_head().startswith(b"\xff\xff\xff\xff"):
        return ColumnarReader(pl.scan_ipc(path, glob=False, hive_partitioning=False), "Arrow IPC")
    with translate_polars_errors("Arrow IPC"), path.open("rb") as stream:
        return ColumnarReader(pl.read_ipc_stream(stream).lazy(), "Arrow IPC")
