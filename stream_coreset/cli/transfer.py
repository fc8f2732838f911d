"""The commands that copy a live stream to a summary file, and a summary file into a live stream."""

import asyncio
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from stream_coreset.cli.options import build_connection, expand_option_groups
from stream_coreset.cli.output import print_note
from stream_coreset.formats.files import writing
from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.topics import StreamNames

StreamNameArgument = Annotated[str, typer.Argument(help="The stream's name.")]


@expand_option_groups(connection=build_connection)
def export_stream(
    name: StreamNameArgument,
    file: Annotated[Path, typer.Argument(help="The summary file to write.")],
    connection: Connection,
) -> None:
    """Write a stream's summary and input offsets to a summary file. Workers keep running."""
    from stream_coreset.kafka.models import read_model_record
    from stream_coreset.kafka.operations import read_stored_stream
    from stream_coreset.service.lifecycle import transfer

    writing.check_outputs([], {"FILE": (file, ())})
    stored = asyncio.run(read_stored_stream(connection, StreamNames(name)))
    model = asyncio.run(read_model_record(connection, StreamNames(name)))
    row_count, topic = stored.count, stored.require_origin().definition.topic
    writing.write_atomically(file, transfer.export_stream(stored, model))
    offsets = ",".join(
        f"{index}:{part.position.progress.offset}" for index, part in stored.partitions.items()
    )
    print(f"Exported {row_count:,} rows of {name} to {file}. The next offsets of {topic} are {offsets}.")


@expand_option_groups(connection=build_connection)
def import_stream(
    name: StreamNameArgument,
    file: Annotated[Path, typer.Argument(help="A file from `export`, `summarize --summary` or sc.dumps.")],
    connection: Connection,
    replication: Annotated[
        int | None,
        typer.Option(
            help="The replication factor of topics that it creates.", min=1, show_default="3, or all brokers"
        ),
    ] = None,
) -> None:
    """Add a summary file's rows to a stream, or restore an export. Repeating it changes nothing."""
    from stream_coreset.kafka.operations import StreamOperation
    from stream_coreset.service.lifecycle.transfer import import_summary

    add_file = partial(import_summary, data=file.read_bytes(), file_name=str(file))
    operation = StreamOperation(connection, StreamNames(name), add_file, replication)
    result = asyncio.run(operation.run_dry())
    if operation.has_changes:
        result = asyncio.run(operation.apply_changes())
    messages = {
        "restored": f"Restored {name} with {result.row_count:,} rows. Run `ingest` to continue it.",
        "merged": f"Imported {result.row_count:,} rows into {name}.",
        "repeated": f"{file} was already imported into {name}; nothing changed.",
    }
    print(messages[result.outcome])
    for note in result.notes:
        print_note(note)
