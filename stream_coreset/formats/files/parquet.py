"""Parquet."""

from pathlib import Path

import polars as pl

from stream_coreset.formats.files.columnar import ColumnarReader
from stream_coreset.formats.files.inputs import InputFile
from stream_coreset.formats.files.options import ReadOptions
from stream_coreset.formats.files.reader import TableReader, UnreadableFileError

_COPY_ROW_GROUP_SIZE = 65_536


def open_reader(file: InputFile, options: ReadOptions) -> TableReader:
    """Open a Parquet file."""
    path = file.extract_content()
    try:
        return _scan_file(path)
    except UnreadableFileError as error:
        if "LogicalType" not in str(error):
            raise
    # Polars refuses a whole file for one geometry or variant column. The copy has those as binary values.
    from arro3.io import read_parquet, write_parquet

    copy = file.create_temporary_path(".parquet")
    try:
        write_parquet(read_parquet(path), copy, max_row_group_size=_COPY_ROW_GROUP_SIZE)
    except Exception as error:  # arro3 raises the base class
        raise UnreadableFileError(f"it cannot be read as Parquet: {error!s:.200}") from None
    return _scan_file(copy)


def _scan_file(path: Path) -> ColumnarReader:
    return ColumnarReader(pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False), "Parquet")
