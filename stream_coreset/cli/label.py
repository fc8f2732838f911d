"""The command that runs a label worker."""

from pathlib import Path
from typing import Annotated, Any

import typer

from stream_coreset.cli.ingest import (
    ReplicationOption,
    SessionTimeoutOption,
    configure_worker_logging,
    parse_monitoring_options,
)
from stream_coreset.cli.ingest_options import parse_input_cluster_options, parse_registry_options
from stream_coreset.cli.options import (
    LogFormatOption,
    LogLevelOption,
    StreamArgument,
    build_connection,
    create_panel_option,
    expand_option_groups,
)
from stream_coreset.cli.solution_files import load_solution
from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.schema_registry import SchemaRegistry
from stream_coreset.kafka.topics import StreamNames
from stream_coreset.periods import parse_duration
from stream_coreset.web.access import HttpAccess

ModelArguments = dict[str, Any]  # the fields of `LabelOptions` that concern models and alerts


def build_model_arguments(
    solution: Annotated[
        Path | None, create_panel_option("Labels", "Make all label workers use this saved solution.")
    ] = None,
    unpin: Annotated[
        bool, create_panel_option("Labels", "Undo --solution, so that the model is refitted.", "--unpin")
    ] = False,
    refresh_interval: Annotated[
        float,
        create_panel_option("Labels", "Seconds between checks of whether the model still fits.", min=0.1),
    ] = 10.0,
    alerts: Annotated[
        bool, create_panel_option("Labels", "Write NAME.alerts, if the stream has panes.")
    ] = True,
    alert_window: Annotated[
        str | None,
        create_panel_option(
            "Labels", "The pane length to check for alerts, as 1h.", show_default="the shortest"
        ),
    ] = None,
) -> ModelArguments:
    from stream_coreset.queries.solutions import to_saved_solution

    if solution and unpin:
        raise typer.BadParameter("give --solution or --unpin, not both")
    return {
        "pin": to_saved_solution(load_solution(solution)) if solution else None,
        "unpin": unpin,
        "refresh_interval": refresh_interval,
        "alerts": alerts,
        "alert_window": parse_duration("--alert-window", alert_window) if alert_window else None,
    }


@expand_option_groups(
    model=build_model_arguments,
    registry=parse_registry_options,
    connection=build_connection,
    source=parse_input_cluster_options,
    http=parse_monitoring_options,
)
def label(
    stream: StreamArgument,
    model: ModelArguments,
    registry: SchemaRegistry | None,
    connection: Connection,
    source: Connection | None,
    http: HttpAccess | None,
    from_start: Annotated[
        bool, typer.Option("--from-start", help="At the first start, also label the existing messages.")
    ] = False,
    replication: ReplicationOption = None,
    session_timeout: SessionTimeoutOption = 10.0,
    log_format: LogFormatOption = "plain",
    log_level: LogLevelOption = "info",
) -> None:
    """Run a label worker, which writes each message's cluster and anomaly score to NAME.labels."""
    names = StreamNames(stream)

    from stream_coreset.workers.label.context import LabelOptions
    from stream_coreset.workers.label.worker import run_label_worker

    options = LabelOptions(
        names=names,
        connection=connection,
        source=source or connection,
        create_registry_parser=lambda topic: registry.create_parser(topic) if registry else None,
        from_start=from_start,
        session_timeout=session_timeout,
        replication=replication,
        **model,
    )
    with configure_worker_logging(log_format, log_level):
        run_label_worker(options, http)
