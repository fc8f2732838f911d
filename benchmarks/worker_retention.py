"""A worker's memory and the size of its topics on disk over a simulated year.

The year takes minutes, so the benchmark starts its own broker, which compacts topics within seconds.
"""

import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.support.datasets import generate_mixture
from benchmarks.support.report import format_cells, publish_section
from benchmarks.support.worker_harness import (
    create_temporary_topic,
    produce_messages,
    start_worker,
    wait_for_count,
)
from stream_coreset.formats.messages.packed import pack_messages
from stream_coreset.kafka.local_broker import LocalBroker
from stream_coreset.kafka.topics import COMPACTED_CONFIG, StreamNames

SECONDS_PER_DAY = 86_400
FLAGS = ("-k", 10, "--dimensions", 4, "--publish-interval", 0.1, "--publish-budget", 100)
FAST_COMPACTION_CONFIG = COMPACTED_CONFIG | {
    "segment.bytes": str(2**20),
    "min.compaction.lag.ms": "0",
    "delete.retention.ms": "5000",
    "min.cleanable.dirty.ratio": "0.01",
}


def measure_topic_size(broker: LocalBroker, topic: str) -> int:
    while True:
        with suppress(FileNotFoundError):  # The log cleaner has just replaced a segment.
            return sum(path.stat().st_size for path in (broker.data_dir / "logs").glob(f"{topic}-*/*.log"))


def main(rows_per_day: int = 48_000, panes: str = "10m:1d,1h:30d") -> None:
    points, cells = generate_mixture(rows_per_day, 4).astype(np.float32), []
    start_time = (time.time() // SECONDS_PER_DAY - 366) * SECONDS_PER_DAY

    def generate_messages(days: range) -> Iterator[bytes]:
        for day in days:
            times = start_time + SECONDS_PER_DAY * (day + np.arange(rows_per_day) / rows_per_day)
            yield from pack_messages(points + np.float32(day / 50), times=times)

    with (
        tempfile.TemporaryDirectory() as directory,
        LocalBroker(Path(directory), properties={"log.cleaner.backoff.ms": 200}) as broker,
        create_temporary_topic(broker.address, 1) as topic,
    ):
        address, output_topics = broker.address, (StreamNames(topic).snapshots, StreamNames(topic).state)
        admin = AdminClient({"bootstrap.servers": address, "log_level": 0})
        new_topics = [NewTopic(name, 1, config=FAST_COMPACTION_CONFIG) for name in output_topics]
        for creation in admin.create_topics(new_topics).values():
            creation.result()
        with start_worker("ingest", topic, address, *FLAGS, "--panes", panes) as worker:
            for first_day, last_day in pairwise((0, 10, 30, 60, 120, 180, 270, 365)):
                for day in range(first_day, last_day, 5):
                    produce_messages(address, topic, 1, generate_messages(range(day, day + 5)))
                    wait_for_count(address, topic, 1, (day + 5) * rows_per_day)
                time.sleep(3)  # Let the log cleaner run.
                sizes = [
                    worker.memory_info().rss,
                    *(measure_topic_size(broker, name) for name in output_topics),
                ]
                cells.append(
                    [last_day, f"{last_day * rows_per_day:,}", *(f"{size / 1e6:.0f} MB" for size in sizes)]
                )
    headers = "Day", "Points", "Worker's memory", "Snapshots on disk", "State on disk"
    publish_section("benchmarks-service.md", "retention", format_cells(cells, headers))
