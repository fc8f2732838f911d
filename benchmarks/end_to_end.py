"""Accuracy on a real data set sent through Kafka, two ingest workers and a query worker."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer
from sklearn.cluster import KMeans, kmeans_plusplus

from benchmarks.support.datasets import read_points, standardize_columns
from benchmarks.support.options import BrokersOption
from benchmarks.support.reference import compute_cost
from benchmarks.support.report import format_cells, publish_section
from benchmarks.support.worker_harness import create_temporary_topic, open_broker, start_worker
from stream_coreset.client import Client
from stream_coreset.kafka.local_broker import find_free_ports

PARTITION_COUNT = 4


def main(
    data: Annotated[Path, typer.Option(exists=True, help="An .npz file with an array `points`.")],
    brokers: BrokersOption = None,
    k: int = 10,
) -> None:
    points = standardize_columns(read_points(data))
    kmeans = KMeans(k, n_init=3, random_state=0).fit(points)
    center_sets = [kmeans_plusplus(points, k, random_state=seed)[0] for seed in range(19)]
    center_sets.append(kmeans.cluster_centers_)
    with (
        open_broker(brokers) as address,
        create_temporary_topic(address, PARTITION_COUNT) as topic,
        ExitStack() as stack,
    ):
        for _ in range(2):
            stack.enter_context(
                start_worker("ingest", topic, address, "-k", k, "--dimensions", points.shape[1])
            )
        stack.enter_context(start_worker("query", topic, address, "--http-port", *find_free_ports(1)))
        client = stack.enter_context(Client(address, topic, timeout=120))
        solved = client.solve(k=k, after=client.produce(points))
        lifted = client.lift(solved.centers)
        errors = [
            abs(client.cost(centers).value / compute_cost(points, centers) - 1) for centers in center_sets
        ]
    cells = [
        ["Rows counted", f"{solved.count:,} of {len(points):,}"],
        ["Worst cost error over 19 k-means++ seedings and the converged solution", f"{max(errors):.2%}"],
    ]
    for name, response in (("solved", solved), ("lifted", lifted)):
        ratio = compute_cost(points, response.centers) / kmeans.inertia_
        cells.append(
            [f"Cost of the {name} centres ÷ that of `KMeans(n_init=3)`, on all points", f"{ratio:.3f}"]
        )
    publish_section("benchmarks-service.md", "end to end", format_cells(cells, ["Measure", "Result"]))
