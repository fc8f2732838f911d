"""The command that runs a query worker."""

import asyncio
from typing import Annotated

import typer

from stream_coreset.cli.options import (
    LogFormatOption,
    LogLevelOption,
    StreamArgument,
    build_connection,
    build_http_access,
    expand_option_groups,
)
from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.topics import StreamNames
from stream_coreset.web.access import HttpAccess

RequestsOption = Annotated[
    bool, typer.Option(help="Also take requests over Kafka, through NAME.queries and NAME.replies.")
]


@expand_option_groups(connection=build_connection, http=build_http_access)
def query(
    stream: StreamArgument,
    connection: Connection,
    http: HttpAccess,
    requests: RequestsOption = True,
    log_format: LogFormatOption = "plain",
    log_level: LogLevelOption = "info",
) -> None:
    """Run a query worker, which answers over HTTP and Kafka. Any number can run."""
    names = StreamNames(stream)
    if connection.has_credentials:
        http.require_token("this worker logs in to Kafka")

    from stream_coreset.workers.faust_app import configure_logging
    from stream_coreset.workers.query import QueryWorker

    configure_logging(log_format, log_level)
    asyncio.run(QueryWorker(connection, names, http, requests).run())
