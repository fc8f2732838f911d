"""The commands that administer a stream's topics."""

import asyncio
from typing import Annotated

import typer

from stream_coreset.cli.ingest import NameOption, TopicArgument
from stream_coreset.cli.ingest_options import parse_input_cluster_options
from stream_coreset.cli.options import JsonOption, build_connection, expand_option_groups
from stream_coreset.cli.output import print_json
from stream_coreset.kafka.acls import Acl, list_required_acls
from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.topics import (
    ConfigProfile,
    StreamNames,
    TopicSpec,
    restrict_config,
    validate_topic_name,
)


@expand_option_groups(connection=build_connection, source=parse_input_cluster_options)
def reset(
    name: Annotated[str, typer.Argument(help="The stream's name.")],
    connection: Connection,
    source: Connection | None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")] = False,
) -> None:
    """Permanently delete a stream's summary and models. The next ingest worker starts from scratch."""
    from stream_coreset.kafka.reset import reset_stream

    names = StreamNames(name)
    if not yes:
        typer.confirm(
            f"Delete the summary of {name} on {connection.brokers}? "
            "Points that its topic no longer holds cannot be counted again",
            abort=True,
        )
    partitions = asyncio.run(reset_stream(connection, names, source))
    print(f"Reset {partitions} partition(s) of {name}.")


def topics(
    topic: TopicArgument,
    partitions: Annotated[int, typer.Option(min=1, help="The number of partitions of TOPIC.")] = 1,
    name: NameOption = None,
    rejected: Annotated[bool, typer.Option(help="Include NAME.rejected.")] = True,
    requests: Annotated[bool, typer.Option(help="Include the topics for requests over Kafka.")] = True,
    labels: Annotated[bool, typer.Option(help="Include the label worker's topics.")] = True,
    all_time: Annotated[bool, typer.Option(help="Whether the stream has an all-time summary.")] = True,
    profile: Annotated[
        ConfigProfile, typer.Option(help="Print only settings that this kind of cluster accepts.")
    ] = "preferred",
    as_json: JsonOption = False,
) -> None:
    """Print the topics, settings and minimal ACLs that a stream needs. Connects to nothing."""
    names = StreamNames(name or validate_topic_name("the topic", topic))
    specs = names.list_ingest_topics(partitions, rejected, all_time) + (
        names.list_request_topics() if requests else []
    )
    specs += names.list_label_topics(partitions) if labels else []
    specs = [spec._replace(config=restrict_config(spec.config, profile)) for spec in specs]
    acls = list_required_acls(validate_topic_name("the topic", topic), names, rejected, requests, labels)
    if as_json:
        print_json({"topics": [spec._asdict() for spec in specs], "acls": [acl._asdict() for acl in acls]})
        return
    print(f"# {names.snapshots} and {names.state} need at least as many partitions as {topic}.")
    print("# Where there are three brokers, add --replication-factor 3 --config min.insync.replicas=2.")
    print("\n".join(map(_format_create_command, specs)))
    print("\n# Put your own principals in place of the roles. `reset` needs those of ingest.")
    print("\n".join(map(_format_acl_command, acls)))


def _format_create_command(spec: TopicSpec) -> str:
    settings = " ".join(f"--config {key}={value}" for key, value in spec.config.items())
    create = f"--create --topic {spec.name} --partitions {spec.partitions}"
    return f'kafka-topics.sh --bootstrap-server "$BROKERS" {create} {settings}'


def _format_acl_command(acl: Acl) -> str:
    cluster = "${INPUT_BROKERS:-$BROKERS}" if acl.on_input else "$BROKERS"
    operations = " ".join(f"--operation {operation}" for operation in acl.operations)
    pattern = " --resource-pattern-type prefixed" if acl.prefixed else ""
    allow = f"--add --allow-principal User:{acl.role} {operations} --{acl.resource} {acl.name}{pattern}"
    return f'kafka-acls.sh --bootstrap-server "{cluster}" {allow}'
