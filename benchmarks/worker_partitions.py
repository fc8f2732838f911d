"""An ingest worker's memory, CPU time and bytes written with 64 partitions, at a steady load and idle."""

import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice

import numpy as np
import psutil

from benchmarks.support.datasets import BATCH_SIZE, generate_mixture
from benchmarks.support.options import BrokersOption
from benchmarks.support.report import format_cells, publish_section
from benchmarks.support.worker_harness import (
    create_temporary_topic,
    get_cpu_seconds,
    open_broker,
    produce_messages,
    read_ingest_metrics,
    start_worker,
    wait_for_count,
)
from benchmarks.support.worker_timing import FIRST_PARTITION_LOG_TEXT, build_packed_messages
from stream_coreset.formats.messages.packed import pack_points
from stream_coreset.kafka.local_broker import find_free_ports

PARTITION_COUNT, BACKLOG_ROW_COUNT = 64, 32_000_000
STEADY_SECONDS, STEADY_ROWS_PER_SECOND, IDLE_SECONDS = 10, 1000, 20
HEADERS = (
    "Load",
    "Rows a second",
    "Share of a core",
    "Written",
    "Each partition's checkpoint",
    "Memory",
    "Sockets",
)


def measure_usage(worker: psutil.Process, port: int, run_load: Callable[[], object]) -> list[str]:
    """Return the cells that describe what `worker` used during `run_load`."""

    def read_counters() -> np.ndarray:
        metrics = read_ingest_metrics(port)
        names = "points_total", "checkpoint_seconds_count", "checkpoint_bytes_total"
        return np.array([time.perf_counter(), get_cpu_seconds(worker), *(metrics[name] for name in names)])

    start = read_counters()
    run_load()
    seconds, cpu_seconds, row_count, checkpoint_count, byte_count = read_counters() - start
    interval = seconds * PARTITION_COUNT / checkpoint_count
    return [
        f"{row_count / seconds:,.0f}",
        f"{cpu_seconds / seconds:.0%}",
        f"{byte_count / seconds / 1e6:.2f} MB/s",
        f"{byte_count / checkpoint_count / 1e3:,.0f} KB every {interval:.1f} s",
        f"{worker.memory_info().rss / 1e6:,.0f} MB",
        str(len(worker.net_connections())),
    ]


def main(brokers: BrokersOption = None) -> None:
    points, (port,) = generate_mixture(990_000).astype(np.float32), find_free_ports(1)
    with open_broker(brokers) as address, create_temporary_topic(address, PARTITION_COUNT) as topic:
        produce = partial(produce_messages, address, topic, PARTITION_COUNT)
        wait_for_rows = partial(wait_for_count, address, topic, PARTITION_COUNT)

        def run_steady_load() -> None:
            for batch in np.split(points[: STEADY_SECONDS * STEADY_ROWS_PER_SECOND], STEADY_SECONDS):
                deadline = time.perf_counter() + 1
                produce([pack_points(batch)] * PARTITION_COUNT)
                time.sleep(max(0, deadline - time.perf_counter()))

        produce(islice(cycle(build_packed_messages(points)), BACKLOG_ROW_COUNT // BATCH_SIZE))
        flags = ("-k", 10, "--dimensions", 16, "--http-port", port)
        with start_worker("ingest", topic, address, *flags, log_text=FIRST_PARTITION_LOG_TEXT) as worker:
            measure = partial(measure_usage, worker, port)
            cells = [
                ["A backlog into a new stream", *measure(partial(wait_for_rows, BACKLOG_ROW_COUNT))],
                [f"{STEADY_ROWS_PER_SECOND:,} rows a second to each partition", *measure(run_steady_load)],
            ]
            wait_for_rows(BACKLOG_ROW_COUNT + STEADY_SECONDS * STEADY_ROWS_PER_SECOND * PARTITION_COUNT)
            cells.append(["Idle", *measure(partial(time.sleep, IDLE_SECONDS))])
    publish_section("benchmarks-service.md", "worker, partitions", format_cells(cells, HEADERS))
