"""The command that samples a topic and prints the `serve` command for it."""

import asyncio
import dataclasses
import shlex
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer
from rich.table import Table

from stream_coreset.cli.feature_options import FeatureArguments, build_feature_options
from stream_coreset.cli.ingest import TopicArgument
from stream_coreset.cli.ingest_options import (
    build_layout_request,
    format_request_flags,
    parse_layout_options,
    parse_registry_options,
)
from stream_coreset.cli.options import JsonOption, build_connection, expand_option_groups
from stream_coreset.cli.output import console, print_json, show_spinner
from stream_coreset.errors import InvalidInput
from stream_coreset.formats.messages.layout_request import LayoutRequest
from stream_coreset.formats.messages.registry import MESSAGE_FORMATS
from stream_coreset.formatting import escape_control_characters
from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.sample import SAMPLE_MESSAGE_COUNT, sample_topic
from stream_coreset.kafka.schema_registry import SchemaRegistry
from stream_coreset.kafka.topics import validate_topic_name

if TYPE_CHECKING:
    from stream_coreset.service.ingest.inspection import TopicReport


@expand_option_groups(
    layout=parse_layout_options,
    feature_arguments=build_feature_options,
    connection=build_connection,
    registry=parse_registry_options,
)
def inspect(
    topic: TopicArgument,
    layout: LayoutRequest,
    feature_arguments: FeatureArguments,
    connection: Connection,
    registry: SchemaRegistry | None,
    messages: Annotated[
        int, typer.Option(min=1, max=100_000, help="About how many messages to sample.")
    ] = SAMPLE_MESSAGE_COUNT,
    as_json: JsonOption = False,
) -> None:
    """Sample a topic, show its fields, and print a command to cluster it. Changes nothing."""
    from stream_coreset.service.ingest.inspection import inspect_messages

    request = build_layout_request(layout, feature_arguments)
    with show_spinner(f"Sampling {validate_topic_name('the topic', topic)}"):
        sample = asyncio.run(sample_topic(connection, topic, messages))
    if sample is None:
        raise InvalidInput(f"there is no topic {topic} on {connection.brokers}")
    if all(record.value is None for record in sample):
        raise InvalidInput(f"topic {topic} holds no messages yet")
    report = inspect_messages(sample, registry.create_parser(topic) if registry else None, request)
    words = ["stream-coreset", "serve", topic, *_format_connection_flags(connection), "-k", "10"]
    words += [*report.options, *format_request_flags(request)]
    if registry and MESSAGE_FORMATS[report.format].needs_registry:
        words += ["--schema-registry", registry.url]
        words += ["--schema-registry-ca", str(registry.ca_file)] if registry.ca_file else []
        words += ["--schema-registry-allow-plaintext"] if registry.allow_plaintext else []
    command = shlex.join(words) if report.options else None
    if as_json:
        print_json({"topic": topic, **msgspec.structs.asdict(report), "command": command})
        return
    _print_report(topic, report)
    if command is None:
        raise InvalidInput(str(report.problem))
    print("\nTo cluster it, run this with -k set to the most clusters that you will ask for:\n")
    print(escape_control_characters(command))


def _print_report(topic: str, report: "TopicReport") -> None:
    notes = [f"{report.messages:,} messages of {topic}", f"in {report.format}"]
    notes += [f"{report.unreadable:,} of them unreadable"] if report.unreadable else []
    notes += [f"{report.skipped:,} of them updates or deletes, which are skipped"] if report.skipped else []
    console.print(", ".join(notes) + "\n")
    table = Table(box=None, pad_edge=False)
    for title in ("Field", "Kind", "Present", "Example", "Scale", "Use"):
        table.add_column(title, overflow="fold", justify="right" if title in ("Present", "Scale") else "left")
    for field in report.fields:
        scale = f"{field.scale:g}" if field.scale else ""
        cells = field.name, field.kind, f"{field.present:.1%}", field.example, scale, field.use
        table.add_row(*map(escape_control_characters, cells))
    console.print(table)


def _format_connection_flags(connection: Connection) -> list[str]:
    """Return the options that connect to the same cluster, without any password."""
    flags = []
    for option in dataclasses.fields(connection):
        if option.repr and (value := getattr(connection, option.name)):
            flags += [f"--{option.name.replace('_', '-')}", *([] if value is True else [str(value)])]
    return flags
