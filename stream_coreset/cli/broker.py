"""The command that runs a local Kafka."""

import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from platformdirs import user_data_path

from stream_coreset.cli.output import print_note
from stream_coreset.formatting import escape_control_characters
from stream_coreset.kafka.local_broker import LocalBroker


def broker(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The loopback port to listen on.")] = 9092,
    data_dir: Annotated[
        Path | None,
        typer.Option(file_okay=False, help="Where topics are kept.", show_default="your user data directory"),
    ] = None,
) -> None:
    """Run a local single-node Kafka broker, until stopped. Needs Java 17 and Maven."""
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    print_note("Starting Kafka; the first run downloads its jars.")
    directory = data_dir or user_data_path("stream-coreset") / "broker"
    with suppress(KeyboardInterrupt), LocalBroker(directory, port) as kafka:
        print(
            escape_control_characters(
                f"Kafka is ready on {kafka.address}, with its data in {kafka.data_dir}"
            ),
            flush=True,
        )
        kafka.wait_for_exit()
