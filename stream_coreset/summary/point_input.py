"""Convert the input of a query, an array or a table, to points in the coordinates of a solution."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.jit import Floats
from stream_coreset.schema.columns import is_record_input
from stream_coreset.schema.encoding import FeatureEncoding
from stream_coreset.schema.pipeline import prepare_rows
from stream_coreset.schema.row_batch import RowSchema

if TYPE_CHECKING:
    import polars as pl


def cast_table(
    name: str, table: Any, encoding: FeatureEncoding, fill_values: Mapping[str, float] | None = None
) -> "pl.DataFrame":
    """Select and cast the columns that `encoding` reads. Raises `InvalidInput` for an invalid value."""
    from stream_coreset.schema.casting import cast_columns
    from stream_coreset.schema.frames import add_omitted_columns, to_frame

    frame = to_frame(table, list(encoding.stored_types))
    if isinstance(table, list | tuple | Mapping):
        frame = add_omitted_columns(frame, list(encoding.stored_types))
    records, failures = cast_columns(frame, encoding)
    for column, is_invalid in failures.items():
        expected = encoding.stored_types[column]
        raise InvalidInput(
            f"{name}: row {is_invalid.argmax()} has no valid {expected} in column {column!r:.80}"
        )
    return records.with_columns(
        records[column].fill_null(value)
        for column, value in (fill_values or {}).items()
        if encoding.stored_types.get(column) == "number"
    )


def read_coordinates(
    name: str, table: Any, columns: tuple[str, ...], dimensions: int, fill_values: Mapping[str, float]
) -> Floats:
    """Read `columns` of a named table as points, replacing nulls by `fill_values`."""
    from stream_coreset.schema.frames import add_omitted_columns, to_frame

    frame = to_frame(table, columns)
    if is_record_input(table):
        frame = add_omitted_columns(frame, [column for column in columns if column in fill_values])
    prepared = prepare_rows(RowSchema(coordinates=columns, dimensions=dimensions, fill=fill_values), frame)
    prepared.raise_first_rejection(name)
    return prepared.batch.points
