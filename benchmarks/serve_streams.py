"""The memory, idle CPU and connections of one `serve` process with one small stream, and with fifty."""

import json
import tempfile
import time
from pathlib import Path

from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.support.datasets import generate_mixture
from benchmarks.support.options import BrokersOption
from benchmarks.support.report import format_cells, publish_section
from benchmarks.support.worker_harness import (
    create_temporary_topic,
    get_cpu_seconds,
    open_broker,
    produce_messages,
    start_server,
    wait_for_solution,
)
from stream_coreset.kafka.local_broker import find_free_ports

ROW_COUNT = 5000
IDLE_SECONDS = 10
HEADERS = (
    "Streams",
    "Resident MiB",
    "÷ one stream",
    "Idle, share of a core",
    "Kafka connections",
    "Seconds to start",
)


def measure_server(brokers: str, topics: list[str]) -> tuple[float, float, int, float]:
    """Return resident MiB, idle CPU share, connections, and seconds until every stream has answered."""
    (port,), start = find_free_ports(1), time.perf_counter()
    with tempfile.TemporaryDirectory() as directory:
        config = Path(directory) / "streams.toml"
        config.write_text(
            "".join(f'[streams.{topic}-of-{len(topics)}]\ntopic = "{topic}"\n' for topic in topics)
        )
        with start_server("--config", config, "--brokers", brokers, "--http-port", port) as server:
            for topic in topics:
                wait_for_solution(
                    server, f"http://127.0.0.1:{port}/streams/{topic}-of-{len(topics)}/v1/solve", ROW_COUNT
                )
            start_seconds, cpu_seconds = time.perf_counter() - start, get_cpu_seconds(server)
            time.sleep(IDLE_SECONDS)
            idle_share = (get_cpu_seconds(server) - cpu_seconds) / IDLE_SECONDS
            connection_count = sum(bool(connection.raddr) for connection in server.net_connections())
            return server.memory_info().rss / 2**20, idle_share, connection_count, start_seconds


def main(brokers: BrokersOption = None, stream_count: int = 50) -> None:
    values = [
        json.dumps({"price": price, "mass": mass, "kind": "abc"[int(kind) % 3]}).encode()
        for price, mass, kind in generate_mixture(ROW_COUNT, 3).round(4).tolist()
    ]
    with open_broker(brokers) as address, create_temporary_topic(address, 1) as prefix:
        topics, admin = (
            [f"{prefix}-{index}" for index in range(stream_count)],
            AdminClient({"bootstrap.servers": address}),
        )
        for topic, creation in admin.create_topics([NewTopic(topic, 1) for topic in topics]).items():
            creation.result()
            produce_messages(address, topic, 1, values)
        results = {count: measure_server(address, topics[:count]) for count in (1, stream_count)}
    cells = [
        [
            count,
            f"{size:,.0f}",
            f"{size / results[1][0]:.2f}",
            f"{idle_share:.0%}",
            connection_count,
            f"{seconds:.0f}",
        ]
        for count, (size, idle_share, connection_count, seconds) in results.items()
    ]
    publish_section("benchmarks-service.md", "serve", format_cells(cells, HEADERS), stream_count == 50)
