"""The interface of a file format's reader, which decodes named columns and applies no row rule."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import polars as pl
from numpy.typing import NDArray

from stream_coreset.errors import InvalidInput

CELLS_PER_BLOCK = 1 << 20


class UnreadableFileError(InvalidInput):
    """A file cannot be read. `prefix_errors` adds its name to the message."""


class ColumnRequest(NamedTuple):
    """The columns to read.

    `types` maps each to "number", "time", "vector", "text" (keep its spelling) or "auto" (as in the sample).
    `coordinates` lists those that a reader may return as one matrix.
    """

    types: Mapping[str, str]
    coordinates: Sequence[str] = ()


class Block(NamedTuple):
    """Consecutive rows. `frame` has at least the requested columns, except any that are in `points`."""

    frame: pl.DataFrame
    points: NDArray[Any] | None = None

    @property
    def row_count(self) -> int:
        return self.frame.height if self.points is None else len(self.points)


class TableReader(ABC):
    """Reads one file any number of times, in bounded memory."""

    columns: list[str]
    notes: Sequence[str] = ()
    index_columns: Sequence[str] = ()  # row labels written by pandas or R
    delimiter: str | None = None  # set if cells are untyped text, possibly exported from a spreadsheet
    is_array = False
    has_column_types = False  # whether text that spells a number is known to be text

    @abstractmethod
    def read_sample(self) -> pl.DataFrame:
        """Return all columns of at most `INFERENCE_ROW_COUNT` rows from the start of the file."""

    @abstractmethod
    def read_blocks(self, request: ColumnRequest) -> Iterator[Block]:
        """Yield every row, in order."""

    def discover_columns(self) -> bool:
        """Add columns that first appear after the sample to it and to `columns`. Return whether any do."""
        return False

    def has_untyped_ids(self, column: str) -> bool:
        """Return whether text that spells an integer in `column` stands for that integer."""
        return self.delimiter is not None


@contextmanager
def prefix_errors(file_name: str) -> Iterator[None]:
    """Re-raise an `UnreadableFileError` as `InvalidInput` whose message starts with `file_name`."""
    try:
        yield
    except UnreadableFileError as error:
        raise InvalidInput(f"{file_name}: {error}") from None


def deduplicate_names(names: Sequence[str]) -> list[str]:
    """Name each blank column `columnN`, and append `_1`, `_2`, ... to repeated names."""
    unique: dict[str, None] = {}
    for index, name in enumerate(names):
        candidate, suffix = name or f"column{index}", 0
        while candidate in unique:
            suffix += 1
            candidate = f"{name or 'column'}_{suffix}"
        unique[candidate] = None
    return list(unique)
