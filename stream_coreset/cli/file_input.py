"""The options of the commands that read files, and a pass over the rows with a progress bar."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from stream_coreset.cli.options import create_panel_option, parse_fill, split_names
from stream_coreset.cli.output import create_progress_bar, print_note
from stream_coreset.errors import InvalidInput
from stream_coreset.formats.files.options import DEFAULT_MAX_EXPANSION, ColumnRoles, ReadOptions
from stream_coreset.schema.filters import parse_filters

if TYPE_CHECKING:
    from stream_coreset.formats.files.source import FileBatch, FileSource

FORMATS_HELP = "CSV, JSON, Parquet, Feather, Excel or NumPy; a directory or glob; or - for standard input."
InputsArgument = Annotated[list[Path], typer.Argument(metavar="INPUT...", help=FORMATS_HELP)]


_create_file_option = partial(create_panel_option, "Reading files")
_create_detected_option = partial(_create_file_option, show_default="detected")


def build_read_options(
    columns: Annotated[str | None, _create_detected_option("The columns to use, as a,b.c.")] = None,
    array: Annotated[str | None, _create_file_option("The array to read, in an .npz or JSON file.")] = None,
    sheet: Annotated[str | None, _create_file_option("The sheet to read, in a workbook.")] = None,
    delimiter: Annotated[str | None, _create_detected_option("The column delimiter of text.")] = None,
    header: Annotated[bool | None, _create_detected_option("Whether the first row holds names.")] = None,
    skip: Annotated[int | None, _create_file_option("Lines to skip at the top.", min=0)] = None,
    decimal_comma: Annotated[
        bool | None, _create_detected_option("Read 1.234,5 or 1,234.5.", "--decimal-comma/--decimal-point")
    ] = None,
    day_first: Annotated[
        bool | None,
        _create_detected_option("Read 01/02/2024 as February or January.", "--day-first/--month-first"),
    ] = None,
    encoding: Annotated[str | None, _create_detected_option("The text encoding, such as cp1251.")] = None,
    packed_bits: Annotated[
        bool, _create_file_option("Read each byte of a NumPy array as eight bits.", "--packed-bits")
    ] = False,
    max_expansion: Annotated[
        int, _create_file_option("The largest allowed ratio of expanded to compressed size.", min=1)
    ] = DEFAULT_MAX_EXPANSION,
) -> ReadOptions:
    return ReadOptions(
        split_names(columns),
        array,
        sheet,
        delimiter,
        header,
        skip,
        decimal_comma,
        day_first,
        encoding,
        packed_bits,
        max_expansion,
    )


_create_role_option = partial(create_panel_option, "Column roles")


def build_column_roles(
    id_field: Annotated[str | None, _create_role_option("The column of row ids.")] = None,
    weight_field: Annotated[str | None, _create_role_option("The column of row weights.")] = None,
    time_field: Annotated[str | None, _create_role_option("The column of timestamps.")] = None,
    time_unit: Annotated[
        Literal["s", "ms", "us", "ns"] | None,
        _create_role_option("The unit of epoch numbers.", show_default="from their magnitude"),
    ] = None,
    group_by: Annotated[str | None, _create_role_option("The column of group names.")] = None,
    where: Annotated[
        list[str] | None,
        _create_role_option(
            "Use only matching rows, as city=Oslo or 'price>10'. Repeatable.", metavar="FILTER"
        ),
    ] = None,
    fill: Annotated[
        list[str] | None,
        _create_role_option("The number that replaces a missing value. Repeatable.", metavar="COLUMN=VALUE"),
    ] = None,
) -> ColumnRoles:
    if time_unit and not time_field:
        raise InvalidInput("--time-unit needs --time-field")
    return ColumnRoles(
        id_field, weight_field, time_field, time_unit, group_by, parse_filters(where), parse_fill(fill)
    )


def track_batches(
    source: "FileSource", batches: Iterator["FileBatch"], title: str, print_notes: bool = True
) -> Iterator["FileBatch"]:
    """Yield `batches` under a progress bar. Then, with `print_notes`, print what the pass left out."""
    with create_progress_bar() as progress:
        task = progress.add_task(title, total=None)
        for batch in batches:
            yield batch
            progress.advance(task, len(batch.rows))
    for note in source.report.format_notes() if print_notes else ():
        print_note(f"{source.name}: {note}")
