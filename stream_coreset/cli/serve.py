"""The command that runs every role of one or many streams in one process."""

import inspect
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stream_coreset.cli.ingest import build_ingest_options, configure_worker_logging
from stream_coreset.cli.label import ModelArguments, build_model_arguments
from stream_coreset.cli.options import (
    LogFormatOption,
    LogLevelOption,
    build_http_access,
    create_panel_option,
    expand_option_groups,
)
from stream_coreset.cli.query import RequestsOption
from stream_coreset.cli.serve_config import call_with_options, read_config
from stream_coreset.errors import InvalidInput
from stream_coreset.web.access import HttpAccess

if TYPE_CHECKING:
    from stream_coreset.workers.ingest.context import IngestOptions
    from stream_coreset.workers.serve.stream import ServedStreamOptions


@expand_option_groups(ingest=build_ingest_options, model=build_model_arguments)
def _build_stream_options(
    ingest: "IngestOptions",
    model: ModelArguments,
    requests: RequestsOption = True,
    label: Annotated[
        bool,
        create_panel_option("Labels", "Write each message's cluster and score to NAME.labels.", "--label"),
    ] = False,
) -> "ServedStreamOptions":
    from stream_coreset.workers.label.context import LabelOptions
    from stream_coreset.workers.serve.stream import ServedStreamOptions

    if not label and (model["pin"] or model["unpin"] or model["alert_window"]):
        raise InvalidInput("--solution, --unpin and --alert-window need --label")
    label_options = LabelOptions(
        names=ingest.names,
        connection=ingest.connection,
        source=ingest.source,
        create_registry_parser=lambda _: ingest.limits.registry_parser,
        from_start=ingest.start is None or ingest.start.kind == "start",
        session_timeout=ingest.session_timeout,
        replication=ingest.replication,
        **model,
    )
    return ServedStreamOptions(ingest, requests, label_options if label else None)


@expand_option_groups(http=build_http_access)
def _build_process_options(
    http: HttpAccess, log_format: LogFormatOption = "plain", log_level: LogLevelOption = "info"
) -> tuple[HttpAccess, str, str]:
    return http, log_format, log_level


_STREAM_PARAMETERS = inspect.signature(_build_stream_options).parameters
_PROCESS_PARAMETERS = inspect.signature(_build_process_options).parameters


def serve(
    context: typer.Context,
    topic: Annotated[str | None, typer.Argument(help="The input topic.")] = None,
    config: Annotated[
        Path | None, typer.Option(help="A TOML file that defines several streams, instead of TOPIC.")
    ] = None,
    **_: Any,
) -> None:
    """Cluster a Kafka topic, with a dashboard and a query API. Runs all workers in one process."""
    if (topic is None) == (config is None):
        raise typer.BadParameter("give either TOPIC or --config")
    file_values, stream_tables = read_config(config) if config else ({}, {"": {}})
    values = file_values | _get_explicit_values(context)
    process_values = {name: values.pop(name) for name in _PROCESS_PARAMETERS if name in values}
    http, log_format, log_level = call_with_options(_build_process_options, process_values, None)
    streams = [
        call_with_options(_build_stream_options, values | {"topic": name} | table | {"name": name}, location)
        if (location := config and f"{config}, stream {name}")
        else call_with_options(_build_stream_options, values, None)
        for name, table in stream_tables.items()
    ]
    if any(
        stream.ingest.connection.has_credentials or stream.ingest.source.has_credentials for stream in streams
    ):
        http.require_token("this process logs in to Kafka")

    from stream_coreset.workers.serve.server import run_server

    with configure_worker_logging(log_format, log_level):
        run_server(streams, http, is_shared=config is not None)


def _get_explicit_values(context: typer.Context) -> dict[str, Any]:
    """Return the options that were given on the command line or in the environment."""
    return {
        name: value
        for name, value in context.params.items()
        if name != "config" and getattr(context.get_parameter_source(name), "name", "") != "DEFAULT"
    }


def _add_shared_parameters() -> None:
    """Give `serve` the options of a stream and of the process, which it reads from its context."""
    *own_parameters, _ = inspect.signature(serve).parameters.values()
    parameters = {parameter.name: parameter for parameter in own_parameters}
    for name, parameter in (_STREAM_PARAMETERS | _PROCESS_PARAMETERS).items():
        parameters.setdefault(name, parameter)
    serve.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    serve.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}


_add_shared_parameters()
