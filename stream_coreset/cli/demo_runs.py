"""The demo's two ways to run: the workers' logic in this process, or the workers themselves on Kafka."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_coreset.cli.demo_cluster import TOPIC, start_cluster
from stream_coreset.cli.output import create_progress_bar, show_spinner
from stream_coreset.client import Receipt
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.formats.messages.packed import pack_messages
from stream_coreset.kafka.local_broker import find_free_ports
from stream_coreset.queries.requests import MAX_TIMEOUT
from stream_coreset.queries.types.cost import CostRequest, CostResponse
from stream_coreset.queries.types.solve import SolveRequest, SolveResponse
from stream_coreset.service.embedded import EmbeddedIngest
from stream_coreset.service.query.handler import QueryService
from stream_coreset.service.query.view import View
from stream_coreset.settings import Settings
from stream_coreset.web.access import HttpAccess

_ROWS_PER_BATCH = 250_000


class DemoResult(NamedTuple):
    solution: SolveResponse
    cost: CostResponse
    coreset_size: int
    seconds: float
    timing_description: str  # what the seconds include


def _iterate_batches(points: NDArray[np.float32]) -> Iterator[NDArray[np.float32]]:
    with create_progress_bar() as progress:
        bar = progress.add_task("Streaming", total=len(points))
        for start in range(0, len(points), _ROWS_PER_BATCH):
            yield (batch := points[start : start + _ROWS_PER_BATCH])
            progress.advance(bar, len(batch))


def run_embedded(points: NDArray[np.float32], settings: Settings) -> DemoResult:
    partition = EmbeddedIngest(TOPIC, Layout(dimensions=points.shape[1]), settings)
    started = time.perf_counter()
    for batch in _iterate_batches(points):
        partition.ingest_messages(pack_messages(batch))
    view = partition.publish_view()
    seconds = time.perf_counter() - started
    solution, cost = asyncio.run(_query_solution_and_cost(view))
    return DemoResult(
        solution, cost, len(view.select().coreset()), seconds, "from packing messages to the snapshot"
    )


async def _query_solution_and_cost(view: View) -> tuple[SolveResponse, CostResponse]:
    with closing(QueryService()) as service:
        service.set_view(view)
        solution = await service.run_query(SolveRequest(timeout=MAX_TIMEOUT))
        return solution, await service.run_query(CostRequest(centers=solution.centers, timeout=MAX_TIMEOUT))


def run_on_kafka(points: NDArray[np.float32], settings: Settings) -> DemoResult:
    options = ["-k", str(settings.k), "--dimensions", str(points.shape[1])]
    with start_cluster(options, HttpAccess(find_free_ports(1)[0])) as client:
        with show_spinner("Waiting for the workers"):
            client.cost(points[:1])
        started = time.perf_counter()
        receipt = sum(map(client.produce, _iterate_batches(points)), Receipt())
        with show_spinner("Waiting for the points to be counted"):
            client.cost(points[:1], after=receipt)
            seconds = time.perf_counter() - started
            solution = client.solve(after=receipt)
        cost = client.cost(solution.centers, after=receipt)
        size = len(client.coreset(after=receipt))
        return DemoResult(
            solution, cost, size, seconds, "from the first point sent to a response that counts all"
        )
