"""The reader of typed formats that Polars can scan."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import polars as pl

from stream_coreset.formats.files.nested import (
    FieldPath,
    get_spark_vector_size,
    is_spark_vector,
    iterate_leaves,
    select_leaves,
)
from stream_coreset.formats.files.reader import (
    CELLS_PER_BLOCK,
    Block,
    ColumnRequest,
    TableReader,
    UnreadableFileError,
)
from stream_coreset.schema.column_types import INFERENCE_ROW_COUNT
from stream_coreset.settings import MAX_DIMENSIONS

_MIN_BLOCK_ROWS = 256
_WIDTH_SAMPLE_ROWS = 16


class ColumnarReader(TableReader):
    """Reads only the requested columns of `scan`."""

    has_column_types = True

    def __init__(self, scan: pl.LazyFrame, format_name: str) -> None:
        self._scan, self._format_name = scan, format_name
        with translate_polars_errors(format_name):
            self._schema = scan.collect_schema()
        self._paths = {".".join(path): path for path, _ in iterate_leaves(self._schema)}
        self.columns = list(self._paths)
        self.index_columns = [name for name in self.columns if re.fullmatch(r"__index_level_\d+__", name)]

    def read_sample(self) -> pl.DataFrame:
        with translate_polars_errors(self._format_name):
            widths = self._measure_widths(self._paths)
            paths = {name: path for name, path in self._paths.items() if widths[name] <= MAX_DIMENSIONS}
            row_count = max(
                _MIN_BLOCK_ROWS, 4 * CELLS_PER_BLOCK // max(1, sum(map(widths.__getitem__, paths)))
            )
            frame = self._select_roots(paths).head(min(INFERENCE_ROW_COUNT, row_count)).collect()
            return select_leaves(frame, paths)

    def read_blocks(self, request: ColumnRequest) -> Iterator[Block]:
        paths = {name: self._paths[name] for name in request.types}
        with translate_polars_errors(self._format_name):
            block_rows = max(_MIN_BLOCK_ROWS, CELLS_PER_BLOCK // sum(self._measure_widths(paths).values()))
            for frame in self._select_roots(paths).collect_batches(chunk_size=block_rows):
                yield Block(select_leaves(frame, paths))

    def _select_roots(self, paths: Mapping[str, FieldPath]) -> pl.LazyFrame:
        roots = {path[0] for path in paths.values()}
        return self._scan.select(pl.nth([index for index, name in enumerate(self._schema) if name in roots]))

    def _measure_widths(self, paths: Mapping[str, FieldPath]) -> dict[str, int]:
        """Return the number of values in a row of each column, judging lists by the first rows."""
        widths = dict.fromkeys(paths, 1)
        nested = {name: path for name, path in paths.items() if self._schema[path[0]].is_nested()}
        if nested:
            head = self._select_roots(nested).head(_WIDTH_SAMPLE_ROWS).collect()
            for name, path in nested.items():
                column = head.get_column(path[0])
                for key in path[1:]:
                    column = column.struct.unnest().get_column(key)
                if is_spark_vector(column.dtype):
                    widths[name] = max(1, get_spark_vector_size(column))
                elif isinstance(column.dtype, pl.List | pl.Array):
                    widths[name] = max(1, len(column.explode()) // max(1, column.count()))
        return widths


@contextmanager
def translate_polars_errors(format_name: str) -> Iterator[None]:
    """Raise UnreadableFileError for a Polars error."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise UnreadableFileError(f"it cannot be read as {format_name}: {cause:.200}") from None
