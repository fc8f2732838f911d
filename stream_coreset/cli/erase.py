"""The command that erases rows from a live stream or a summary file."""

import asyncio
import math
import time
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from stream_coreset.cli.erase_file import erase_summary_file, format_id_preview
from stream_coreset.cli.options import build_connection, expand_option_groups
from stream_coreset.cli.output import print_note
from stream_coreset.cli.query_source import is_summary_file
from stream_coreset.errors import InvalidInput
from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.topics import StreamNames
from stream_coreset.periods import format_instant


@expand_option_groups(connection=build_connection)
def erase(
    name: Annotated[str, typer.Argument(help="The stream's name, or a summary file.")],
    connection: Connection,
    more_ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="More ids to erase, after --id.")
    ] = None,
    ids: Annotated[
        list[str] | None,
        typer.Option(
            "--id",
            envvar="STREAM_CORESET_ID",
            help="Erase the rows with these ids, as --id A B C. Repeatable.",
        ),
    ] = None,
    group: Annotated[str | None, typer.Option(help="Erase this group's rows and its name.")] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="CONDITION", help="Erase the rows that match, as 'price>1000'. Repeatable."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")] = False,
) -> None:
    """Permanently remove rows from a summary. They are dropped if they arrive again."""
    if bool(ids) + (group is not None) + bool(where) != 1:
        raise InvalidInput("give exactly one of --id, --group and --where")
    if more_ids and not ids:
        raise InvalidInput(f"unexpected argument {more_ids[0]!r}: only --id takes several values")
    ids, where = [*ids, *(more_ids or ())] if ids else None, where or None
    if is_summary_file(name):
        erase_summary_file(Path(name), ids, group, where, yes)
    else:
        _erase_from_stream(connection, StreamNames(name), ids, group, where, yes)


def _erase_from_stream(
    connection: Connection,
    names: StreamNames,
    ids: list[str] | None,
    group: str | None,
    where: list[str] | None,
    is_confirmed: bool,
) -> None:
    from stream_coreset.kafka.operations import StreamOperation
    from stream_coreset.service.lifecycle.erasure import erase_from_partitions

    operation = StreamOperation(
        connection, names, partial(erase_from_partitions, ids=ids, group=group, where=where)
    )
    result = asyncio.run(operation.run_dry())
    if not operation.has_changes:
        print(f"Nothing to erase: {names.stream} has already erased this.")
    else:
        print(f"{names.stream} keeps {result.row_count:,} matching rows{format_id_preview(result.ids)}.")
        if where:
            scope = "matching rows from before now"
        else:
            scope = "rows with these ids" if ids else "rows of this group"
        print(f"Its count falls by {result.removed_count:,}, and {scope} are dropped if they arrive again.")
        if operation.deleted_alert_count:
            print(f"{operation.deleted_alert_count:,} alert(s) may hold these rows, and are deleted too.")
        if not is_confirmed:
            typer.confirm(f"Erase them permanently on {connection.brokers}?", abort=True)
        result = asyncio.run(operation.apply_changes())
        print(f"Erased {result.row_count:,} kept rows from {names.stream}.")
    _report_cleanup(connection, names, has_keys=group is not None)


def _report_cleanup(connection: Connection, names: StreamNames, has_keys: bool) -> None:
    """Say by when no broker's disk holds the rows. With `has_keys`, record keys hold erased text too."""
    from stream_coreset.kafka.compaction import ensure_cleanup_delays

    delays, now = asyncio.run(ensure_cleanup_delays(connection, names, has_keys)), time.time()
    deadlines = {topic: now + delay for topic, delay in delays.items() if not isinstance(delay, str)}
    if deadlines:
        scope = "the stream's topics" if len(deadlines) == len(delays) else "only these topics"
        print(
            f"While an ingest worker runs, Kafka is due to remove erased rows of {scope} from the "
            f"brokers' disks by {format_instant(math.ceil(max(deadlines.values())))}:"
        )
    for topic, deadline in deadlines.items():
        print(f"  {format_instant(math.ceil(deadline))}  {topic}")
    for topic, reason in delays.items():
        if isinstance(reason, str):
            print_note(f"warning: {topic} may keep erased rows indefinitely: {reason}")
    print("Not changed: the input topic, earlier exports, and what consumers have already read.")
