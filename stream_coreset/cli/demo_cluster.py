"""A local Kafka and both workers, as processes that stop with the demo."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from stream_coreset.cli.output import print_note, show_spinner
from stream_coreset.client import Client
from stream_coreset.errors import Unavailable
from stream_coreset.kafka.local_broker import LocalBroker
from stream_coreset.queries.requests import MAX_TIMEOUT
from stream_coreset.web.access import HttpAccess

TOPIC = "demo"
_PARTITIONS = 2
_START_TIMEOUT_SECONDS = 300


@contextmanager
def start_cluster(ingest_options: list[str], http: HttpAccess) -> Iterator[Client]:
    """Start Kafka and both workers, and yield a client of `TOPIC` when they are ready."""
    with ExitStack() as resources:
        directory = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="stream-coreset-")))
        print_note("Starting Kafka; the first run downloads its jars.")
        broker = LocalBroker(directory / "kafka")
        with show_spinner("Starting Kafka"):
            broker.start()
        resources.callback(broker.kill)  # its data is about to be deleted, so it needs no clean shutdown
        client = resources.enter_context(Client(broker.address, TOPIC, timeout=MAX_TIMEOUT))
        client.create_topic(_PARTITIONS)

        print_note(f"Starting an ingest worker and a query worker on {broker.address}.")
        # The user's own settings are for their cluster, not for this one.
        environment = {
            name: text for name, text in os.environ.items() if not name.startswith("STREAM_CORESET_")
        }
        environment |= {
            "STREAM_CORESET_BROKERS": broker.address,
            "STREAM_CORESET_HTTP_TOKEN": http.token or "",
        }
        commands = {
            "ingest": ingest_options,
            "query": ["--http-host", http.host, "--http-port", str(http.port)],
        }
        workers = [
            resources.enter_context(_start_worker(command, options, environment, directory))
            for command, options in commands.items()
        ]
        with show_spinner("Waiting for the workers"):
            for worker in workers:
                worker.wait_until_ready()
        yield client


class _Worker(NamedTuple):
    name: str
    process: "subprocess.Popen[bytes]"
    log: Path

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while " ready" not in (output := self.log.read_text(errors="replace")):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise Unavailable(f"the {self.name} worker did not start: {output[-400:]}")
            time.sleep(0.1)


@contextmanager
def _start_worker(
    command: str, options: list[str], environment: dict[str, str], directory: Path
) -> Iterator[_Worker]:
    log = directory / f"{command}.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "stream_coreset", command, TOPIC, *options],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=environment,
        )
    try:
        yield _Worker(command, process, log)
    finally:
        process.kill()
        process.wait()
