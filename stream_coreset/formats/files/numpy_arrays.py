"""NumPy's .npy and .npz files. Pickled objects are never loaded."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_coreset.formats.files.compression import ZIP_MAGIC
from stream_coreset.formats.files.inputs import InputFile
from stream_coreset.formats.files.options import ReadOptions
from stream_coreset.formats.files.reader import (
    CELLS_PER_BLOCK,
    Block,
    ColumnRequest,
    TableReader,
    UnreadableFileError,
)
from stream_coreset.schema.column_types import INFERENCE_ROW_COUNT
from stream_coreset.schema.columns import format_names
from stream_coreset.settings import MAX_DIMENSIONS

_MAX_NAMES_BYTES = 1 << 24
_CORRUPTION_ERRORS = (
    ValueError,
    EOFError,
    SyntaxError,
    TokenError,
    RuntimeError,
    OSError,
    zipfile.BadZipFile,
    zlib.error,
)


class NpyReader(TableReader):
    """Reads a memory-mapped matrix. With `packed_bits`, each byte is eight columns."""

    is_array = True

    def __init__(self, path: Path, packed_bits: bool, names: Sequence[str] = ()) -> None:
        self._path, self._packed_bits = path, packed_bits
        array = self._map_array()
        if array.dtype == "V2":
            raise UnreadableFileError(
                "it holds untyped 16-bit values, as NumPy saves bfloat16; save them as float16 or float32"
            )
        if array.dtype.kind not in "biuf":
            raise UnreadableFileError(f"it holds values of type {array.dtype}, not real numbers")
        if packed_bits and (array.dtype.kind not in "iu" or array.ndim != 2):
            raise UnreadableFileError(f"--packed-bits needs a matrix of integers, not of {array.dtype}")
        width = array.shape[-1] * (8 * array.itemsize if packed_bits else 1) if array.ndim else 0
        if array.ndim != 2 or not 1 <= width <= MAX_DIMENSIONS:
            raise UnreadableFileError(
                f"its shape is {array.shape}, not (rows, columns) with 1 to {MAX_DIMENSIONS:,} columns"
            )
        self._row_count = len(array)
        has_names = len(names) == len(set(names)) == width
        self.columns = list(names) if has_names else [f"column{index}" for index in range(width)]

    def read_sample(self) -> pl.DataFrame:
        rows = self._read_rows(0, min(INFERENCE_ROW_COUNT, CELLS_PER_BLOCK // len(self.columns)))
        return self._build_frame(rows, self.columns)

    def read_blocks(self, request: ColumnRequest) -> Iterator[Block]:
        indices = {name: index for index, name in enumerate(self.columns)}
        coordinates = list(request.coordinates) if set(request.coordinates) <= indices.keys() else []
        selection = slice(None) if coordinates == self.columns else [indices[name] for name in coordinates]
        other_names = list(request.types.keys() - coordinates)
        block_rows = CELLS_PER_BLOCK // len(self.columns)
        for start in range(0, self._row_count, block_rows):
            rows = self._read_rows(start, block_rows)
            dtype = np.float32 if np.can_cast(rows.dtype, np.float32) else np.float64
            points = np.ascontiguousarray(rows[:, selection], dtype) if coordinates else None
            yield Block(self._build_frame(rows, other_names), points)

    def _build_frame(self, rows: NDArray[Any], names: Sequence[str]) -> pl.DataFrame:
        dtype = np.dtype(np.float64 if rows.itemsize > 8 else rows.dtype).newbyteorder("=")
        selected = set(names)
        columns = enumerate(self.columns if selected else ())
        return pl.DataFrame(
            {name: rows[:, index].astype(dtype) for index, name in columns if name in selected}
        )

    def _read_rows(self, start: int, count: int) -> NDArray[Any]:
        rows = self._map_array()[start : start + count]  # a new mapping releases the pages already read
        return np.unpackbits(np.ascontiguousarray(rows).view(np.uint8), axis=1) if self._packed_bits else rows

    def _map_array(self) -> NDArray[Any]:
        with _translate_numpy_errors():
            return np.lib.format.open_memmap(self._path, mode="r")


def open_reader(file: InputFile, options: ReadOptions) -> TableReader:
    """Open an .npy file, or one matrix of an .npz file, whose array `columns` gives the column names."""
    path = file.extract_content()
    if not file.read_head().startswith(ZIP_MAGIC):
        return NpyReader(path, options.packed_bits)
    with _translate_numpy_errors(), zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        if {"format", "shape", "data"} <= members.keys() and not options.array:
            raise UnreadableFileError(
                "it holds a scipy sparse matrix, and commands read only dense rows; in Python, pass "
                "scipy.sparse.load_npz(path) to CoresetStream.update"
            )
        array_name = options.array or _find_only_matrix(archive, members)
        if array_name not in members:
            raise UnreadableFileError(f"it has no array {array_name!r}, only {format_names(list(members))}")
        member, names = members.pop(array_name), []
        if "columns" in members:
            shape, _, dtype = _read_npy_header(archive, members["columns"])
            if dtype.kind == "U" and len(shape) == 1 and shape[0] * dtype.itemsize <= _MAX_NAMES_BYTES:
                with archive.open(members.pop("columns")) as stream:
                    names = np.lib.format.read_array(stream).tolist()
    reader = NpyReader(replace(file, path=path, member=member).extract_content(), options.packed_bits, names)
    if members:
        reader.notes = [f"read the array {array_name!r} and left out {format_names(list(members))}"]
    return reader


def _find_only_matrix(archive: zipfile.ZipFile, members: dict[str, str]) -> str:
    matrices = [name for name, member in members.items() if len(_read_npy_header(archive, member)[0]) == 2]
    if len(matrices) != 1:
        raise UnreadableFileError(
            f"pass --array to name the matrix of points among {format_names(list(members))}"
        )
    return matrices[0]


def _read_npy_header(archive: zipfile.ZipFile, member: str) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    with archive.open(member) as stream:
        if np.lib.format.read_magic(stream) == (1, 0):
            return np.lib.format.read_array_header_1_0(stream)
        return np.lib.format.read_array_header_2_0(stream)


@contextmanager
def _translate_numpy_errors() -> Iterator[None]:
    try:
        yield
    except UnreadableFileError:
        raise
    except _CORRUPTION_ERRORS as error:
        raise UnreadableFileError(f"it cannot be read as a NumPy file of numbers: {error}") from None
