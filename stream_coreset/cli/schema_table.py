"""Prints the inferred type of each column."""

from collections.abc import Mapping

from rich.table import Table

from stream_coreset.cli.output import error_console
from stream_coreset.formatting import escape_control_characters
from stream_coreset.schema.column_types import FeatureSchema

_MAX_LISTED_COLUMNS = 30


def print_schema(schema: FeatureSchema, notes: Mapping[str, str]) -> None:
    """Print the column types on standard error, one line for each type and note. `notes` is by feature."""
    columns_by_kind: dict[tuple[str, str], list[str]] = {}
    for column, column_type, note in schema.describe_columns():
        full_note = "; ".join(filter(None, (note, notes.get(column))))
        columns_by_kind.setdefault((column_type, full_note), []).append(column[:60])
    table = Table("type", "columns", "note", box=None, pad_edge=False)
    for (column_type, note), columns in columns_by_kind.items():
        hidden_count = len(columns) - _MAX_LISTED_COLUMNS
        listed = ", ".join(columns[:_MAX_LISTED_COLUMNS]) + f" and {hidden_count:,} more" * (hidden_count > 0)
        table.add_row(*map(escape_control_characters, (column_type, listed, note)))
    for table_column in table.columns:
        table_column.overflow = "fold"
    error_console.print(table, "", soft_wrap=False)
