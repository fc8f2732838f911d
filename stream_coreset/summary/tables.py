"""Conversion of query results to data frames, HTML and text."""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stream_coreset.errors import InvalidInput
from stream_coreset.formatting import escape_control_characters
from stream_coreset.periods import format_instant

if TYPE_CHECKING:
    import pandas as pd  # type: ignore[import-untyped,unused-ignore]
    import polars as pl

_MAX_HTML_ROWS, _MAX_HTML_COLUMNS, _MAX_CELL_LENGTH = 30, 40, 40


class Tabular(ABC):
    """A result that has a tabular form, which notebooks display."""

    @abstractmethod
    def to_polars(self) -> "pl.DataFrame": ...

    def to_pandas(self) -> "pd.DataFrame":
        """Return the table of `to_polars` as a pandas DataFrame."""
        return convert_to_pandas(self.to_polars())

    def _repr_html_(self) -> str:
        return format_html(self.to_polars())


def convert_to_pandas(frame: "pl.DataFrame") -> "pd.DataFrame":
    """Convert `frame` without pyarrow, which `DataFrame.to_pandas` requires."""
    import pandas as pd
    import polars as pl

    def convert_column(column: pl.Series) -> Any:
        values = column.to_numpy(writable=True)
        if column.dtype == pl.Datetime:
            return pd.to_datetime(values, utc=True)
        return list(values) if values.ndim > 1 else values

    return pd.DataFrame({column.name: convert_column(column) for column in frame.get_columns()})


def build_point_frame(points: NDArray[Any], columns: Sequence[str] | None) -> "pl.DataFrame":
    """Return `points` as a frame. Coordinates without names are called x0, x1, ...; items are `item`."""
    import polars as pl

    if not isinstance(points, np.ndarray):  # `is_sparse` would import numba, which --help must not
        raise InvalidInput("sparse rows have no table of columns: use coreset.points, a scipy CSR array")
    if points.ndim == 1:
        return pl.DataFrame(pl.Series("item", points.tolist(), pl.Object if points.dtype == object else None))
    if columns and len(columns) < points.shape[1]:
        return pl.DataFrame(pl.Series(columns[0], points))
    return pl.DataFrame(dict(zip(name_coordinates(points, columns), points.T, strict=True)))


def name_coordinates(points: NDArray[Any], columns: Sequence[str] | None) -> Sequence[str]:
    is_named = columns and len(columns) == points.shape[1]
    return columns if columns and is_named else [f"x{index}" for index in range(points.shape[1])]


def prepend_columns(frame: "pl.DataFrame", columns: Mapping[str, Any]) -> "pl.DataFrame":
    """Put `columns` before those of `frame`. A name that `frame` already has gets leading underscores."""
    import polars as pl

    from stream_coreset.schema.frames import build_column

    added = []
    for name, values in columns.items():
        while name in frame.columns:
            name = f"_{name}"
        is_mixed = isinstance(values, np.ndarray) and values.dtype == object
        added.append(build_column(name, values.tolist()) if is_mixed else pl.Series(name, values))
    return pl.DataFrame([*added, *frame.get_columns()])


def convert_time_columns(frame: "pl.DataFrame", names: Iterable[str]) -> "pl.DataFrame":
    """Convert the columns `names` from Unix seconds to UTC datetimes."""
    return frame.with_columns(to_datetimes(frame[name].to_numpy()).alias(name) for name in names)


def convert_stored_times(frame: "pl.DataFrame", stored_types: Mapping[str, str]) -> "pl.DataFrame":
    """Convert each column whose stored type is "time" to UTC datetimes."""
    return convert_time_columns(frame, (name for name, kind in stored_types.items() if kind == "time"))


def to_datetimes(seconds: NDArray[Any]) -> "pl.Series":
    import polars as pl

    microseconds = pl.Series(np.round(seconds * 1e6), nan_to_null=True).cast(pl.Int64, strict=False)
    return microseconds.cast(pl.Datetime("us", "UTC"))


def to_plain_records(frame: "pl.DataFrame") -> list[dict[str, Any]]:
    """Return one dict of JSON-compatible values for each row. Times become ISO text."""
    import polars as pl

    def format_times(column: pl.Series) -> pl.Series:
        times = [None if moment is None else format_instant(moment.timestamp()) for moment in column]
        return pl.Series(column.name, times, pl.String)

    time_columns = (column for column in frame.get_columns() if column.dtype == pl.Datetime)
    return frame.with_columns(map(format_times, time_columns)).to_dicts()


def format_html(frame: "pl.DataFrame") -> str:
    import polars as pl

    with pl.Config(
        tbl_rows=_MAX_HTML_ROWS,
        tbl_cols=_MAX_HTML_COLUMNS,
        fmt_str_lengths=200,
        tbl_hide_column_data_types=True,
    ):
        return frame._repr_html_()


def format_table(header: Sequence[str], rows: Iterable[Sequence[Any]], text_column_count: int = 1) -> str:
    """Format a plain-text table whose columns after the first `text_column_count` are right-aligned."""
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for index, title in enumerate(header):
        table.add_column(format_value(title), justify="left" if index < text_column_count else "right")
    for row in rows:
        table.add_row(
            *(
                escape_control_characters(cell) if isinstance(cell, str) else format_value(cell)
                for cell in row
            )
        )
    output = io.StringIO()
    options: dict[str, Any] = {"markup": False, "emoji": False, "highlight": False, "force_jupyter": False}
    Console(file=output, width=10_000, color_system=None, **options).print(table)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())


def format_value(value: Any) -> str:
    """Format one cell: a number to about 4 significant digits, anything else as short printable text."""
    if isinstance(value, float | np.floating):
        return f"{value:,.0f}" if 1000 <= abs(float(value)) < 1e12 else f"{value:.4g}"
    if isinstance(value, list | np.ndarray):
        return f"[{', '.join(map(format_value, value[:3]))}{', ...' if len(value) > 3 else ''}]"
    text = "null" if value is None else escape_control_characters(str(value))
    return text if len(text) <= _MAX_CELL_LENGTH else f"{text[: _MAX_CELL_LENGTH - 3]}..."
