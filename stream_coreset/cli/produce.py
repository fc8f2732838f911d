"""The command that sends a file's rows to a topic."""

import asyncio
import math
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer
from aiokafka.errors import KafkaError

from stream_coreset.cli import report
from stream_coreset.cli.file_input import (
    InputsArgument,
    build_column_roles,
    build_read_options,
    track_batches,
)
from stream_coreset.cli.ingest import NameOption, TopicArgument
from stream_coreset.cli.options import (
    JsonOption,
    TimeoutOption,
    build_connection,
    expand_option_groups,
)
from stream_coreset.cli.output import print_json, print_note, show_spinner
from stream_coreset.distance_metrics import DEFAULT_METRIC
from stream_coreset.errors import InvalidInput, NeedsOperator, Unavailable
from stream_coreset.formats.files.options import ColumnRoles, ReadOptions
from stream_coreset.kafka.connection import Connection
from stream_coreset.schema.columns import format_names
from stream_coreset.settings import Settings

if TYPE_CHECKING:
    from stream_coreset.cli.produce_records import MessagePlan
    from stream_coreset.client import Client, Receipt
    from stream_coreset.formats.files.source import FileBatch
    from stream_coreset.formats.messages.layout import Layout


@expand_option_groups(connection=build_connection, read_options=build_read_options, roles=build_column_roles)
def produce(
    topic: TopicArgument,
    inputs: InputsArgument,
    connection: Connection,
    read_options: ReadOptions,
    roles: ColumnRoles,
    partitions: Annotated[
        int | None, typer.Option(help="If the topic does not exist, create it with this many partitions.")
    ] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait until the stream has counted the points.")
    ] = False,
    packed: Annotated[
        bool,
        typer.Option("--packed", help="Send packed rows even if ACLs prevent checking the topic's format."),
    ] = False,
    name: NameOption = None,
    timeout: TimeoutOption = 30,
    as_json: JsonOption = False,
) -> None:
    """Send the rows of files to a topic, in the format that its stream reads. All rows are checked first."""
    from stream_coreset.cli.produce_records import (
        build_message_plan,
        has_movable_columns,
        needs_timestamps,
        resolve_column_roles,
    )
    from stream_coreset.client import Client
    from stream_coreset.client.column_order import negotiate_column_order
    from stream_coreset.formats.files.column_selection import select_coordinates
    from stream_coreset.formats.files.source import open_source
    from stream_coreset.formats.messages.layout import Layout
    from stream_coreset.kafka.timestamps import fetch_earliest_retained_timestamp

    with Client(connection, topic, name=name, timeout=timeout) as client:
        layout, settings, is_stream_readable = _fetch_stream_layout(client, topic)
        if layout and settings:
            roles = replace(resolve_column_roles(layout, roles), time_zone=settings.time_zone)
        with open_source(inputs, read_options, roles) as source:
            if layout is None:
                layout = Layout(dimensions=len(select_coordinates(source, read_options.columns).names))
                _check_topic_format(connection, topic, layout.dimensions, is_stream_readable, packed)
                print_note(
                    f"found no stream, so sending packed rows, for ingest --dimensions {layout.dimensions}"
                )
            plan = build_message_plan(source, layout, settings.metric if settings else DEFAULT_METRIC)
            for note in plan.notes:
                print_note(f"{source.name}: {note}")
            min_timestamp = -math.inf
            if needs_timestamps(layout, roles):
                min_timestamp = asyncio.run(fetch_earliest_retained_timestamp(connection, topic))
            _validate_batches(
                track_batches(source, source.read_batches(plan.schema), "Checking"), min_timestamp
            )
            if partitions is not None:
                client.create_topic(partitions)
            if has_movable_columns(source, plan):
                order = asyncio.run(negotiate_column_order(connection, topic, plan.columns, timeout))
                plan = build_message_plan(source, layout, plan.schema.metric, order)
            start = time.perf_counter()
            batches = track_batches(source, source.read_batches(plan.schema), "Sending", print_notes=False)
            receipt = _send_batches(client, batches, plan)
            seconds = time.perf_counter() - start

        if not as_json:
            report.print_line(f"sent {receipt.count:,} points to {topic} in {seconds:.1f} s")
            report.print_line(f"{len(plan.columns)} columns: {format_names(plan.columns)}")
        status = None
        if wait:
            try:
                with show_spinner("Waiting for the stream to count them"):
                    status = client.status(after=receipt)
            except Unavailable as error:
                raise Unavailable(f"all points were sent, so do not send them again; {error}") from None
            report.print_warnings(status)
    if as_json:
        sent = {"topic": topic, "count": receipt.count, "columns": plan.columns, "after": receipt.positions}
        print_json(sent | {"skipped": source.report.skipped_count, "status": status})
    elif status:
        report.print_line(f"{status.name} now has {report.describe_coverage(status)}")


def _fetch_stream_layout(client: "Client", topic: str) -> "tuple[Layout | None, Settings | None, bool]":
    """Return the layout and settings of the topic's stream, if any, and whether its snapshots were read."""
    try:
        status = client.status()
    except (NeedsOperator, Unavailable):
        return None, None, False
    if status.topic != topic or status.settings is None:
        return None, None, True
    return status.layout, status.settings, True


def _check_topic_format(
    connection: Connection, topic: str, dimensions: int, is_stream_readable: bool, is_packed_confirmed: bool
) -> None:
    """Refuse to send packed rows to a topic that holds another format, or whose format is unknown."""
    from stream_coreset.kafka.sample import sample_topic

    try:
        sample = asyncio.run(sample_topic(connection, topic, 20))
        is_format_known = bool(sample) or is_stream_readable
    except (KafkaError, NeedsOperator):
        sample, is_format_known = None, False
    if not is_format_known and not is_packed_confirmed:
        raise InvalidInput(
            f"cannot tell which format topic {topic} takes, since neither its stream's snapshots nor its "
            f"messages can be read: grant Read on either, or pass --packed if it takes packed rows of "
            f"{dimensions} numbers"
        )
    if any(record.value is not None for record in sample or ()):
        from stream_coreset.service.ingest.inspection import inspect_messages

        with suppress(InvalidInput):
            if inspect_messages(sample or []).options[:4] == [
                "--format",
                "msgpack",
                "--dimensions",
                str(dimensions),
            ]:
                return
        raise InvalidInput(
            f"topic {topic} holds messages other than packed rows of {dimensions} numbers, and no stream "
            "says how to write them; start its ingest worker first, or give the stream's --name"
        )


def _validate_batches(batches: Iterable["FileBatch"], min_timestamp: float) -> None:
    """Read every row, so that an invalid file is refused before anything is sent."""
    for batch in batches:
        times = batch.rows.times
        if times is not None and times.min(initial=math.inf) < min_timestamp:
            raise InvalidInput(
                f"{batch.file_name}: the time of data row {batch.row_indices[times.argmin()] + 1:,} cannot "
                "be a record timestamp: the topic would delete so old a record, or sets timestamps itself. "
                "Ingest with --time-field, or change the topic's retention.ms or message.timestamp.type"
            )


def _send_batches(client: "Client", batches: Iterable["FileBatch"], plan: "MessagePlan") -> "Receipt":
    from stream_coreset.cli.produce_records import encode_records
    from stream_coreset.client import Receipt

    receipt = Receipt()
    try:
        for batch in batches:
            if len(batch.rows):
                receipt += client.send(encode_records(batch, plan), len(batch.rows))
    except Unavailable as error:
        raise Unavailable(f"after the first {receipt.count:,} rows: {error}") from None
    except KeyboardInterrupt:
        print_note(f"stopped: the first {receipt.count:,} rows are in the topic, and some more may be")
        raise
    return receipt
