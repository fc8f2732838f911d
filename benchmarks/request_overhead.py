"""Every request through HTTP, the client and the commands, compared with the same library call."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np
import typer
from confluent_kafka import Producer

from benchmarks.support.datasets import generate_mixture, iterate_batches
from benchmarks.support.http_clients import connect_http_client
from benchmarks.support.options import BrokersOption
from benchmarks.support.report import publish_columns
from benchmarks.support.timing import (
    format_milliseconds,
    measure_command_time,
    measure_milliseconds,
    measure_wall_time,
)
from benchmarks.support.worker_harness import create_temporary_topic, open_broker, start_worker
from stream_coreset import compare
from stream_coreset.client import Client, Receipt
from stream_coreset.formats.messages.packed import pack_messages
from stream_coreset.kafka.local_broker import find_free_ports
from stream_coreset.queries.projection import build_picture
from stream_coreset.queries.requests import MAX_ROWS
from stream_coreset.storage.arrays import pack_matrix

START_TIME = 1_600_000_020  # a multiple of 60
TIME_LIMIT = 2
MAX_BATCH_VALUES = 16_000_000


class Shape(NamedTuple):
    dimensions: int = 16
    k: int = 10
    row_count: int = 1_000_000
    partition_count: int = 1
    pane_count: int = 2
    group_count: int = 0


TABLES = {
    "sizes": {
        "d = 1, k = 1": Shape(1, 1, 1_000),
        "d = 16, k = 10": Shape(),
        "d = 3,072, k = 10": Shape(3_072, row_count=5_000),
        "d = 16, k = 1,000": Shape(k=1_000, row_count=250_000),
    },
    "streams": {
        "64 partitions": Shape(partition_count=64),
        "100 panes": Shape(row_count=2_000_000, partition_count=4, pane_count=100),
        "1,000 groups": Shape(partition_count=4, group_count=1_000),
    },
}

Call = Callable[[], object]


class Deployment:
    """An ingest worker and a query worker on a new topic of drifting points. `stack` stops them."""

    def __init__(self, shape: Shape, brokers: str, stack: ExitStack) -> None:
        self.shape, self.brokers, self.end_time = shape, brokers, START_TIME + 60 * shape.pane_count
        self.topic = stack.enter_context(create_temporary_topic(brokers, shape.partition_count))
        self.scope: dict[str, Any] = (
            {"since": START_TIME} if shape.pane_count > 2 else {"group": "0"} if shape.group_count else {}
        )
        drift = np.linspace(0, 4, shape.row_count)[:, None]
        self.points = (generate_mixture(shape.row_count, shape.dimensions) + drift).astype(np.float32)
        self.client = stack.enter_context(Client(brokers, self.topic, timeout=300))
        flags = ("-k", shape.k, "--dimensions", shape.dimensions, "--panes", "1m:3h")
        group_flags = ("--group-by", "@key") if shape.group_count else ()
        stack.enter_context(start_worker("ingest", self.topic, brokers, *flags, *group_flags))
        self.client.status(after=self._produce_points())
        (port,), start = find_free_ports(1), time.perf_counter()
        stack.enter_context(start_worker("query", self.topic, brokers, "--http-port", port))
        self.startup_seconds = time.perf_counter() - start
        self.send_request = connect_http_client(port)

    def _produce_points(self) -> Receipt:
        shape, receipt = self.shape, Receipt()
        times = np.linspace(START_TIME, self.end_time, shape.row_count, endpoint=False)
        keyed_rows: list[tuple[str | None, np.ndarray]]
        if shape.group_count:  # Group sizes are proportional to 1 / rank.
            groups = (shape.group_count + 1) ** np.random.default_rng(0).random(shape.row_count) // 1 - 1
            keyed_rows = [(str(group), np.flatnonzero(groups == group)) for group in range(shape.group_count)]
        else:
            chunks = np.array_split(np.arange(shape.row_count), shape.pane_count * shape.partition_count)
            keyed_rows = [(None, rows) for rows in chunks]
        for key, rows in keyed_rows:
            receipt += self.client.produce(self.points[rows], times=times[rows], key=key)
        return receipt

    def build_request(self, route: str, **fields: object) -> Callable[[], bytes]:
        """Return a function that sends a request. A `seed` field changes each time, to miss the cache."""
        fields, seeds, path = self.scope | fields, count(1), f"/v1/{route}"
        if "seed" in fields:
            return lambda: self.send_request(path, msgspec.json.encode(fields | {"seed": next(seeds)}))
        return partial(self.send_request, path, msgspec.json.encode(fields))

    def build_batches(self) -> dict[str, np.ndarray]:
        dimensions = self.shape.dimensions
        row_counts = {"1": 1, "100": 100, "a million": min(10**6, MAX_BATCH_VALUES // dimensions)}
        return {name: np.resize(self.points, (size, dimensions)) for name, size in row_counts.items()}

    def update_snapshots(self) -> None:
        """Add a point to each partition, and wait until the query worker has read but not merged them."""
        point, key, receipt = self.points[0], self.scope.get("group"), Receipt()
        for _ in range(self.shape.partition_count):
            receipt += self.client.produce(point, times=[self.end_time - 1], key=key)
        self.client.cost(point, after=receipt, until=START_TIME)


def iterate_queries(deployment: Deployment) -> Iterator[tuple[str, Call | None, Call | None, Call | None]]:
    """Yield each query's name, library call, HTTP request and client call."""
    client, scope, build_request = deployment.client, deployment.scope, deployment.build_request
    coreset, seeds, end_time = client.coreset(**scope), count(10**6), deployment.end_time
    limit: dict[str, Any] = {"time_limit": TIME_LIMIT}
    solution = coreset.solve(seed=0, **limit)
    centers = solution.centers
    solution_fields = {name: getattr(solution, name).tolist() for name in ("centers", "ids", "radii")}
    solution_fields["next_id"] = solution.next_id
    query_string = "&".join(f"{name}={value}" for name, value in scope.items())
    earlier, later = (scope | {"since": until - 60, "until": until} for until in (end_time - 60, end_time))
    panes = client.coreset(**earlier), client.coreset(**later)

    health_request = partial(deployment.send_request, "/healthz", None)
    yield "empty", None, health_request, partial(client.cost, centers[0], until=START_TIME)
    for name in ("status", "coreset"):
        request = partial(deployment.send_request, f"/v1/{name}?{query_string}", None)
        yield name, None, request, partial(getattr(client, name), **scope)
    for name in ("cost", "lift", "exemplars"):
        yield (
            name,
            partial(getattr(coreset, name), centers),
            build_request(name, centers=solution_fields["centers"]),
            partial(getattr(client, name), centers, **scope),
        )

    def call_with_new_seed(function: Callable, *arguments: object, **options: object) -> object:
        return function(*arguments, seed=next(seeds), **options, **limit)

    solve_variants: dict[str, tuple[dict, dict]] = {
        "solve": ({}, {}),
        "solve, from previous": ({"previous": solution}, {"previous": solution_fields}),
        "solve, k of 2 to 20": ({"k": range(2, 21)}, {"k": {"from": 2, "to": 20}}),
    }
    for name, (options, fields) in solve_variants.items():
        yield (
            name,
            partial(call_with_new_seed, coreset.solve, **options),
            build_request("solve", seed=0, **fields, **limit),
            partial(call_with_new_seed, client.solve, **options, **scope),
        )
    client.solve(**limit, **scope)
    yield "solve, cached", None, build_request("solve", **limit), partial(client.solve, **limit, **scope)
    yield (
        "picture of that",
        partial(build_picture, coreset, solution),
        build_request("picture", **limit),
        None,
    )
    yield (
        "compare",
        partial(call_with_new_seed, compare, *panes),
        build_request("compare", seed=0, **later, **limit),
        partial(call_with_new_seed, client.compare, **later),
    )
    for name, points in deployment.build_batches().items():
        chunks = iterate_batches(points, batch_size=min(MAX_ROWS, 2**21 // points.shape[1]))
        requests = [
            build_request("assign", points=pack_matrix(chunk), solution=solution_fields) for chunk in chunks
        ]
        yield (
            f"assign {name}",
            partial(solution.assign, points),
            partial(call_all, requests),
            partial(client.assign, points, solution),
        )


def call_all(calls: list) -> None:
    for call in calls:
        call()


def measure_produce(deployment: Deployment) -> Iterator[tuple[str, str]]:
    """Compare `Client.produce` with librdkafka, which is given messages that are already packed."""
    brokers = deployment.brokers
    producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True, "linger.ms": 0})
    with (
        create_temporary_topic(brokers, deployment.shape.partition_count) as topic,
        Client(brokers, topic) as client,
    ):

        def send_messages(messages: list[bytes]) -> None:
            for message in messages:
                producer.produce(topic, message)
            producer.flush()

        for name, points in deployment.build_batches().items():
            messages = list(pack_messages(points))
            send_messages(messages[:1])
            calls = partial(send_messages, messages), None, partial(client.produce, points)
            yield f"produce {name}", " / ".join(map(measure_milliseconds, calls))


def measure_cold_calls(deployment: Deployment, directory: Path) -> Iterator[tuple[str, str]]:
    topic, centers, seconds = deployment.topic, deployment.points[:10], []
    request_cost = deployment.build_request("cost", centers=centers.tolist())
    yield "a worker, until ready", format_milliseconds(deployment.startup_seconds)
    yield "its first cost", format_milliseconds(measure_wall_time(request_cost))
    for _ in range(3):
        deployment.update_snapshots()
        seconds.append(measure_wall_time(request_cost))
    yield "a cost on a new snapshot", format_milliseconds(float(np.median(seconds)))

    def query_new_client(method: str, *arguments: object) -> None:
        with Client(deployment.brokers, topic) as client:
            getattr(client, method)(*arguments, **deployment.scope)

    query_new_client("cost", centers)
    yield "a new client's cost", measure_milliseconds(partial(query_new_client, "cost", centers))
    yield "a new client's status", measure_milliseconds(partial(query_new_client, "status"))

    solution_path, points_path = directory / "solution.json", directory / "points.npy"
    solution_path.write_bytes(deployment.build_request("solve", time_limit=TIME_LIMIT)())
    np.save(points_path, deployment.build_batches()["a million"])
    scope_flags = [f"--{name}={value}" for name, value in deployment.scope.items()]
    yield "`--version`", format_milliseconds(measure_command_time("--version"))
    commands: dict[str, list] = {
        "`status`": ["status", topic, *scope_flags],
        "`cost`": ["cost", topic, solution_path, *scope_flags],
        "`solve`, cached": ["solve", topic, *scope_flags, "--time-limit", TIME_LIMIT],
        "`exemplars`": ["exemplars", topic, "--solution", solution_path, *scope_flags],
        "`assign`, a million": ["assign", topic, points_path, "--solution", solution_path],
    }
    for name, arguments in commands.items():
        yield name, format_milliseconds(measure_command_time(*arguments, "--brokers", deployment.brokers))


def measure_shape(shape: Shape, brokers: str) -> tuple[dict[str, str], dict[str, str]]:
    """Return the cells of warm calls and of cold calls, by row name."""
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        deployment = Deployment(shape, brokers, stack)
        cold = dict(measure_cold_calls(deployment, Path(directory)))
        warm = {
            name: " / ".join(map(measure_milliseconds, calls)) for name, *calls in iterate_queries(deployment)
        }
        return warm | dict(measure_produce(deployment)), cold


def main(
    part: Literal["sizes", "streams"] | None = None,
    brokers: BrokersOption = None,
    only: Annotated[str | None, typer.Option(help="Run only this column, and do not update docs/.")] = None,
) -> None:
    with open_broker(brokers) as address:
        for table in [part] if part else TABLES:
            warm, cold = {}, {}
            for title, shape in TABLES[table].items():
                if only in (None, title):
                    warm[title], cold[title] = measure_shape(shape, address)
            for section, columns in ((table, warm), (f"{table}, cold", cold)):
                publish_columns("benchmarks-service.md", section, columns, not only)
