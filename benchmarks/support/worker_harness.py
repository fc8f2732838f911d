"""A broker, topics, worker processes and snapshot readers for the benchmarks of running workers."""

import json
import os
import re
import subprocess
import tempfile
import time
import urllib.request
import uuid
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.support.timing import build_command
from stream_coreset.kafka.local_broker import LocalBroker
from stream_coreset.kafka.topics import StreamNames
from stream_coreset.storage.snapshots import SnapshotKey, decode_manifest

SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@contextmanager
def open_broker(address: str | None) -> Iterator[str]:
    """Yield `address`, or if it is None the address of a temporary local broker."""
    if address:
        yield address
        return
    with tempfile.TemporaryDirectory() as directory, LocalBroker(Path(directory)) as broker:
        yield broker.address


@contextmanager
def create_temporary_topic(brokers: str, partition_count: int) -> Iterator[str]:
    """Yield a new topic's name. On exit, delete every topic whose name starts with it."""
    admin, topic = AdminClient({"bootstrap.servers": brokers}), f"bench-{uuid.uuid4().hex[:8]}"
    admin.create_topics([NewTopic(topic, partition_count)])[topic].result()
    try:
        yield topic
    finally:
        names = [name for name in admin.list_topics(timeout=60).topics if name.startswith(topic)]
        for deletion in admin.delete_topics(names).values():
            deletion.result()


def produce_messages(brokers: str, topic: str, partition_count: int, messages: Iterable[bytes]) -> None:
    """Send `messages` round-robin to the first `partition_count` partitions."""
    producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True, "linger.ms": 20})
    buffered_bytes = 0
    for index, value in enumerate(messages):
        producer.produce(topic, value, partition=index % partition_count)
        buffered_bytes += len(value) + 500
        if buffered_bytes > 32 * 2**20:
            producer.flush()
            buffered_bytes = 0
    producer.flush()


def create_consumer(brokers: str, settings: dict | None = None) -> Consumer:
    """Return a consumer for assigned partitions, which commits no offsets."""
    # By default librdkafka sleeps for a second whenever its queue is full, which would slow the peers.
    defaults = {"group.id": "unused", "enable.auto.commit": False, "fetch.queue.backoff.ms": 10}
    return Consumer({"bootstrap.servers": brokers, **defaults, **(settings or {})})


@contextmanager
def start_worker(
    command: str, topic: str, brokers: str, *flags: object, log_text: str = "ready"
) -> Iterator[psutil.Popen]:
    """Start a worker, and yield its process once it has logged `log_text`. On exit, send it SIGTERM."""
    arguments = build_command(command, topic, "--brokers", brokers, *flags)
    process = psutil.Popen(
        arguments, stderr=subprocess.PIPE, text=True, env=os.environ | SINGLE_THREAD_ENVIRONMENT
    )
    try:
        lines = []
        for line in process.stderr:
            if log_text in line:
                break
            lines.append(line)
        else:
            raise SystemExit(f"{command} exited before logging {log_text!r}:\n{''.join(lines)}")
        yield process
    finally:
        if process.poll() is None:
            process.terminate()
        process.communicate()


@contextmanager
def start_server(*arguments: object) -> Iterator[psutil.Popen]:
    """Start `stream-coreset serve` with `arguments`, and yield its process. On exit, send it SIGTERM."""
    command = build_command("serve", *arguments, "--log-level", "warning")
    server = psutil.Popen(command, stdin=subprocess.DEVNULL, env=os.environ | SINGLE_THREAD_ENVIRONMENT)
    try:
        yield server
    finally:
        server.terminate()
        server.wait()


def wait_for_solution(server: psutil.Popen, url: str, expected_count: int) -> None:
    """Wait until the solve route at `url` answers for `expected_count` rows."""
    while server.poll() is None:
        with suppress(OSError), urllib.request.urlopen(url, b"{}") as response:
            if json.load(response)["count"] == expected_count:
                return
        time.sleep(0.5)
    raise SystemExit(f"serve exited with status {server.returncode}")


def get_cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def read_ingest_metrics(port: int) -> dict[str, float]:
    """Return the metrics that have no labels, by their names after `stream_coreset_ingest_`."""
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
        samples = re.findall(r"^stream_coreset_ingest_(\w+) (.+)", response.read().decode(), re.MULTILINE)
    return {name: float(value) for name, value in samples}


def wait_for_count(
    brokers: str, name: str, partition_count: int, expected_count: int, timeout: float = 120
) -> None:
    """Wait until the committed snapshots of stream `name` count `expected_count` rows."""
    counts, deadline, topic = {}, time.monotonic() + timeout, StreamNames(name).snapshots
    with closing(create_consumer(brokers, {"fetch.wait.max.ms": 50})) as consumer:
        consumer.assign([TopicPartition(topic, index, OFFSET_BEGINNING) for index in range(partition_count)])
        while time.monotonic() < deadline:
            message = consumer.poll(0.1)
            if (
                message is not None
                and not message.error()
                and message.key() == SnapshotKey(message.partition()).encode()
            ):
                counts[message.partition()] = decode_manifest(message.value()).count
                if sum(counts.values()) == expected_count:
                    return
    raise SystemExit(
        f"after {timeout} s the snapshots count {sum(counts.values()):,} rows, not {expected_count:,}"
    )


@contextmanager
def collect_record_sizes(brokers: str, topic: str) -> Iterator[list[int]]:
    """Yield a list that on exit receives the size of each record committed to partition 0 meanwhile."""
    sizes: list[int] = []
    with closing(create_consumer(brokers, {"enable.partition.eof": True})) as consumer:
        _, end_offset = consumer.get_watermark_offsets(TopicPartition(topic, 0))
        yield sizes
        consumer.assign([TopicPartition(topic, 0, end_offset)])
        while not (message := consumer.poll()).error():
            sizes.append(len(message.key()) + len(message.value() or b""))
