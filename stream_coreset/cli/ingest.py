"""The command that runs an ingest worker."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from stream_coreset.cli.feature_options import FeatureArguments, build_feature_options
from stream_coreset.cli.ingest_options import (
    build_layout_request,
    parse_input_cluster_options,
    parse_layout_options,
    parse_registry_options,
)
from stream_coreset.cli.options import (
    DEFAULT_K,
    KOption,
    LogFormatOption,
    LogLevelOption,
    MetricOption,
    ObjectiveOption,
    OutliersOption,
    SeedOption,
    SizeOption,
    build_connection,
    create_panel_option,
    expand_option_groups,
    parse_scale,
)
from stream_coreset.errors import CoresetError, InvalidInput
from stream_coreset.formats.messages.layout_request import LayoutRequest
from stream_coreset.formats.messages.registry import MESSAGE_FORMATS
from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.schema_registry import SchemaRegistry
from stream_coreset.kafka.topics import StreamNames, validate_topic_name
from stream_coreset.service.ingest.rate_limits import PUBLISHED_MIB_PER_SECOND, REJECTED_PER_SECOND
from stream_coreset.service.ingest.start_position import parse_start_position
from stream_coreset.settings import DEFAULT_MAX_GROUPS, MAX_GROUPS, MAX_SEED, Settings, validate_integer
from stream_coreset.web.access import HttpAccess

if TYPE_CHECKING:
    from stream_coreset.workers.ingest.context import IngestOptions

TopicArgument = Annotated[str, typer.Argument(help="The input topic.")]
NameOption = Annotated[
    str | None,
    typer.Option(help="The stream's name, which prefixes the topics that it creates.", show_default="TOPIC"),
]


def parse_monitoring_options(
    http_port: Annotated[
        int | None,
        create_panel_option("HTTP", "Serve health, readiness and metrics on this port.", min=1, max=65535),
    ] = None,
    http_host: Annotated[
        str, create_panel_option("HTTP", "The address to listen on. A non-loopback one needs --http-token.")
    ] = "127.0.0.1",
    http_token: Annotated[
        str | None, create_panel_option("HTTP", "The bearer token that /metrics requires.")
    ] = None,
) -> HttpAccess | None:
    return None if http_port is None else HttpAccess(http_port, http_host, http_token)


_create_start_option = partial(create_panel_option, "Start of a new, reset or moved stream")
_create_runtime_option = partial(create_panel_option, "Running (may change at any restart)")


ReplicationOption = Annotated[
    int | None,
    _create_runtime_option(
        "The replication factor of the topics that it creates.", min=1, show_default="3, or all brokers"
    ),
]
SessionTimeoutOption = Annotated[
    float,
    _create_runtime_option(
        "Seconds without a heartbeat before a worker's partitions are reassigned.", min=1, max=30
    ),
]


@expand_option_groups(
    messages=parse_layout_options,
    feature_arguments=build_feature_options,
    registry=parse_registry_options,
    connection=build_connection,
    source=parse_input_cluster_options,
)
def build_ingest_options(
    topic: TopicArgument,
    messages: LayoutRequest,
    feature_arguments: FeatureArguments,
    registry: SchemaRegistry | None,
    connection: Connection,
    source: Connection | None,
    k: KOption = DEFAULT_K,
    name: NameOption = None,
    size: SizeOption = None,
    objective: ObjectiveOption = "kmeans",
    metric: MetricOption = "euclidean",
    outliers: OutliersOption = 0.0,
    scale: Annotated[
        str | None, typer.Option(help="Divide each column by its own number before measuring, as 0.1,0.1,25.")
    ] = None,
    panes: Annotated[
        list[str] | None,
        typer.Option(help="Enable time ranges. 1h:30d keeps hourly summaries for 30 days."),
    ] = None,
    time_zone: Annotated[
        str | None, typer.Option(help="Align panes to this zone's clock, as Europe/Oslo. Default: UTC.")
    ] = None,
    all_time: Annotated[
        bool, typer.Option(help="Keep an all-time coreset. Without it, rows expire with the panes.")
    ] = True,
    half_life: Annotated[
        str | None, typer.Option(help="The age at which a row's weight halves, as 1h.")
    ] = None,
    seed: SeedOption = None,
    from_end: Annotated[
        bool,
        _create_start_option("Skip the topic's existing records.", "--from-end"),
    ] = False,
    from_start: Annotated[
        bool, _create_start_option("Read all existing records; a new stream's default.", "--from-start")
    ] = False,
    from_time: Annotated[
        str | None,
        _create_start_option("Start at the first record with this timestamp or a later one.", metavar="TIME"),
    ] = None,
    from_offsets: Annotated[
        str | None, _create_start_option("Start at these offsets.", metavar="PARTITION:OFFSET,...")
    ] = None,
    accept_gap: Annotated[
        str | None,
        _create_runtime_option(
            "Continue after lost input. The error about that input gives the ID.",
            metavar="ID,...",
        ),
    ] = None,
    accept_move: Annotated[
        str | None,
        _create_runtime_option(
            "Continue on another cluster's topic, from its start or end. The error gives the ID.",
            metavar="ID:start|ID:end",
        ),
    ] = None,
    max_groups: Annotated[
        int,
        _create_runtime_option(
            "The limit on a partition's groups. Rows of further groups count only in the overall summary.",
            min=1,
            max=MAX_GROUPS,
        ),
    ] = DEFAULT_MAX_GROUPS,
    publish_interval: Annotated[
        float, _create_runtime_option("Seconds between a partition's checkpoints.", min=0.01, max=3600)
    ] = 1.0,
    publish_budget: Annotated[
        float,
        _create_runtime_option("The maximum average rate of checkpoint writes, in MiB a second.", min=0.01),
    ] = PUBLISHED_MIB_PER_SECOND,
    rejected_rate: Annotated[
        float,
        _create_runtime_option(
            "The maximum records a second per partition to NAME.rejected; 0 disables it.", min=0
        ),
    ] = REJECTED_PER_SECOND,
    replication: ReplicationOption = None,
    session_timeout: SessionTimeoutOption = 10.0,
) -> "IngestOptions":
    from stream_coreset.storage.snapshots import StreamDefinition

    settings = Settings.from_arguments(
        k,
        size,
        objective,
        metric,
        outliers,
        half_life,
        ",".join(panes or ()) or None,
        all_time,
        parse_scale(scale),
        time_zone,
    )
    request = build_layout_request(messages, feature_arguments, settings)
    layout = request.resolve_without_topic()
    registry_parser = registry.create_parser(topic) if registry else None
    MESSAGE_FORMATS[request.template.format].get_parser(registry_parser)  # raises if it needs a registry
    definition = StreamDefinition(
        topic=validate_topic_name("the topic", topic),
        layout=layout or request.template,
        settings=settings,
        seed=validate_integer("seed", seed or 0, 0, MAX_SEED),
    )
    names = StreamNames(name or topic)
    if source is None and topic in (spec.name for spec in names.list_ingest_topics(1)):
        raise InvalidInput(
            f"stream {names.stream} writes to {topic}, so it cannot read it: choose another --name"
        )

    from stream_coreset.service.ingest.partition import IngestLimits
    from stream_coreset.service.ingest.resume import Approvals
    from stream_coreset.workers.ingest.context import IngestOptions

    return IngestOptions(
        definition=definition,
        layout_request=None if layout and request.format else request,
        names=names,
        connection=connection,
        source=source or connection,
        publish_interval=publish_interval,
        publish_bytes_per_second=publish_budget * 2**20,
        limits=IngestLimits(rejected_rate, registry_parser, max_groups),
        session_timeout=session_timeout,
        replication=replication,
        approvals=Approvals(frozenset(map(str.strip, (accept_gap or "").split(","))), accept_move),
        start=parse_start_position(from_start, from_end, from_time, from_offsets),
    )


@contextmanager
def configure_worker_logging(log_format: str, log_level: str) -> Iterator[None]:
    """Set up logging for a worker. With JSON logs, the error that ends it is logged as JSON too."""
    from stream_coreset.workers.faust_app import configure_logging
    from stream_coreset.workers.ingest.context import log

    configure_logging(log_format, log_level)
    try:
        yield
    except CoresetError as error:
        if log_format == "plain":
            raise
        log.error("%s", error)
        raise typer.Exit(1) from None


@expand_option_groups(options=build_ingest_options, http=parse_monitoring_options)
def ingest(
    options: "IngestOptions",
    http: HttpAccess | None,
    log_format: LogFormatOption = "plain",
    log_level: LogLevelOption = "info",
) -> None:
    """Run an ingest worker, which summarises a topic. Several workers share its partitions."""
    from stream_coreset.workers.ingest.worker import run_ingest_worker

    with configure_worker_logging(log_format, log_level):
        run_ingest_worker(options, http)
