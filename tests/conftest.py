"""The one source of a real broker for every test that needs Kafka, and the processes run against it."""

import os
import signal
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from stream_coreset.kafka.connection import Connection
from tests.support.brokers import is_docker_running, require_local_kafka, start_container_broker
from tests.support.platforms import (
    PLATFORM_TRAITS,
    Platform,
    serve_in_thread,
    start_platform,
    to_worker_variables,
)
from tests.support.processes import ProcessManager

if TYPE_CHECKING:
    from tests.support.ingest import IngestHarness
    from tests.support.schema_registry import MockRegistry

collect_ignore = ["spark"]  # run by `make test-spark`, which installs pyspark

BROKERS_VARIABLE = "STREAM_CORESET_TEST_BROKERS"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--platform",
        action="append",
        choices=PLATFORM_TRAITS,
        help="Give the shared broker this trait. With oauth, the harness's ingest workers log in.",
    )


def pytest_configure() -> None:
    # So that a run that is told to stop still ends its brokers and workers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A shell starts background jobs with SIGINT ignored, and the commands under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if {"brokers", "local_kafka"} & set(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.kafka)


@pytest.fixture(scope="session")
def local_kafka() -> type:
    """`LocalBroker`, for tests that must configure, stop or multiply a broker of their own."""
    return require_local_kafka()


@pytest.fixture(scope="session")
def platform(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Platform | None]:
    """The broker that --platform asks for, if any."""
    traits = request.config.getoption("--platform")
    with start_platform(tmp_path_factory.mktemp("platform"), traits) if traits else nullcontext() as started:
        yield started


@pytest.fixture(scope="session")
def brokers(platform: Platform | None, tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """The address in the environment, else a container's, else that of a broker run from its jars."""
    with ExitStack() as stack:
        if platform is not None:
            yield platform.address
        elif address := os.environ.get(BROKERS_VARIABLE):
            yield address
        elif is_docker_running():
            yield stack.enter_context(start_container_broker())
        else:
            # With frequent checks, a test that needs expired records fails in every run, not occasionally.
            properties = {"log.retention.check.interval.ms": 1000}
            broker = require_local_kafka()(tmp_path_factory.mktemp("kafka"), properties=properties)
            yield stack.enter_context(broker).address


@pytest.fixture
def connection(brokers: str) -> Connection:
    return Connection(brokers)


@pytest.fixture
def topic() -> str:
    """A name that no other test has used. The topic is not created."""
    return f"points-{uuid.uuid4().hex[:10]}"


@pytest.fixture
def processes(tmp_path: Path) -> Iterator[ProcessManager]:
    """Starts `stream-coreset` commands, and ends any that the test leaves running."""
    with ProcessManager(tmp_path) as started:
        yield started


@pytest.fixture
def create_harness(
    processes: ProcessManager, topic: str, platform: Platform | None
) -> Iterator[Callable[..., "IngestHarness"]]:
    """Takes the brokers' address and `IngestHarness`'s options."""
    from tests.support.ingest import IngestHarness

    def open_harness(brokers: str, **options: object) -> IngestHarness:
        harness = stack.enter_context(closing(IngestHarness(processes, brokers, topic, **options)))
        if platform is not None and harness.output_brokers == platform.address:
            harness.worker_variables = to_worker_variables(platform.connection)
        return harness

    with ExitStack() as stack:
        yield open_harness


@pytest.fixture
def harness(create_harness: Callable[..., "IngestHarness"], brokers: str) -> "IngestHarness":
    """A topic of two partitions on the shared broker."""
    return create_harness(brokers)


@pytest.fixture
def registry() -> Iterator["MockRegistry"]:
    """A mock schema registry on loopback."""
    from tests.support.schema_registry import MockRegistry

    with serve_in_thread(MockRegistry()) as server:
        yield server
