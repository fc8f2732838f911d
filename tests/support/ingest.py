"""A topic with ingest workers on it, and a record of the produced rows to check their summary against.

Producing and reading use confluent-kafka, so that no check depends on the client under test.
"""

import json
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic
from prometheus_client.parser import text_string_to_metric_families

from stream_coreset.formats.messages.packed import pack_points
from stream_coreset.kafka.topics import StreamNames
from stream_coreset.service.ingest.partition import PartitionIngest
from stream_coreset.storage.checkpoints import StreamOrigin
from stream_coreset.storage.snapshots import Snapshot, SnapshotCollector
from stream_coreset.storage.summary import loads
from tests.support.processes import COMMAND, TIMEOUT_SECONDS, Process, ProcessManager, http_get, wait_until

K = 5
NO_LOGGING = {"log_level": 0}


def create_admin_client(brokers: str) -> AdminClient:
    return AdminClient({"bootstrap.servers": brokers, **NO_LOGGING})


def create_topic(
    brokers: str,
    name: str,
    partitions: int,
    config: Mapping[str, str] | None = None,
    replication_factor: int = 1,
) -> None:
    # Tests send records with old timestamps, which the default retention would delete.
    config = {"retention.ms": "-1", **(config or {})}
    admin = create_admin_client(brokers)
    admin.create_topics([NewTopic(name, partitions, replication_factor, config=config)])[name].result()
    wait_until(lambda: count_partitions(brokers, name) == partitions, f"{name} to exist")


def delete_topic(brokers: str, name: str) -> None:
    admin = create_admin_client(brokers)
    admin.delete_topics([name])[name].result()
    wait_until(lambda: not count_partitions(brokers, name), f"{name} to be gone")


def count_partitions(brokers: str, name: str) -> int:
    # Asking for all topics creates none.
    topic = create_admin_client(brokers).list_topics(timeout=TIMEOUT_SECONDS).topics.get(name)
    return len(topic.partitions) if topic else 0


def create_consumer(brokers: str, topic: str, partitions: int, **options: object) -> Consumer:
    settings = {"group.id": "never-joined", "enable.auto.commit": False, "fetch.wait.max.ms": 50}
    consumer = Consumer({"bootstrap.servers": brokers, **settings, **NO_LOGGING, **options})
    consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in range(partitions)])
    return consumer


def read_all_records(brokers: str, topic: str, partitions: int = 1) -> list:
    """Return every committed record."""
    consumer = create_consumer(brokers, topic, partitions, **{"enable.partition.eof": True})
    records, finished_partitions = [], set()
    while len(finished_partitions) < partitions:
        message = consumer.poll(TIMEOUT_SECONDS)
        if not message.error():
            records.append(message)
        elif message.error().name() == "_PARTITION_EOF":
            finished_partitions.add(message.partition())
    consumer.close()
    return records


def compute_numpy_cost(points: np.ndarray, weights: np.ndarray | float, centers: np.ndarray) -> float:
    nearest = np.min([((points - center) ** 2).sum(axis=1) for center in centers], axis=0)
    return float((nearest * weights).sum())


class IngestHarness:
    def __init__(
        self,
        processes: ProcessManager,
        brokers: str,
        topic: str,
        partitions: int = 2,
        dimensions: int = 4,
        replication_factor: int = 1,
        output_brokers: str | None = None,
    ) -> None:
        """`output_brokers` host the stream's own topics, if those are on another cluster than the input."""
        self.processes = processes
        self.brokers = brokers
        self.output_brokers = output_brokers or brokers
        self.worker_variables = {"BROKERS": self.output_brokers}
        self.topic = topic
        self.names = StreamNames(topic)
        self.partitions = partitions
        self.dimensions = dimensions
        self.expected_points: dict[int, list[np.ndarray]] = defaultdict(list)
        self.end_offsets: dict[int, int] = {}
        self._rng = np.random.default_rng(7)
        self._centers = self._rng.integers(-500, 500, (K, dimensions))
        self._failures: list[object] = []
        self._latest_snapshots: dict[int, Snapshot] = {}
        self._collector = SnapshotCollector()
        self._consumer: Consumer | None = None
        self._assigned_partition_count = 0
        create_topic(brokers, topic, partitions, replication_factor=replication_factor)
        self.producer = self.create_producer()

    def close(self) -> None:
        if self._consumer is not None:
            self._consumer.close()
            self._consumer = None

    def create_producer(self, **options: object) -> Producer:
        settings = {"enable.idempotence": True, "allow.auto.create.topics": False, "linger.ms": 2}
        return Producer({"bootstrap.servers": self.brokers, **settings, **NO_LOGGING, **options})

    def start_worker(self, *flags: object, command: Sequence[str] = COMMAND, **env: str) -> Process:
        """Flags, and variables given by their names after STREAM_CORESET_, override the defaults here."""
        defaults = {
            **self.worker_variables,
            "K": K,
            "DIMENSIONS": self.dimensions,
            "PUBLISH_INTERVAL": 0.1,
            "SESSION_TIMEOUT": 20,
        }
        variables = {f"STREAM_CORESET_{name}": str(value) for name, value in (defaults | env).items()}
        return self.processes.start_process("ingest", self.topic, *flags, env=variables, command=command)

    def start_short_session_worker(self, *flags: object, **options) -> Process:
        """Start a worker whose partitions are reassigned soon after it is killed or suspended."""
        return self.start_worker(*flags, SESSION_TIMEOUT="2", **options)

    def run_reset(self, *flags: object) -> Process:
        return self.processes.run_process(
            "reset", self.topic, "--brokers", self.output_brokers, "--yes", *flags
        )

    def generate_points(self, count: int) -> np.ndarray:
        """Return integer coordinates, so that their sums are exact in any order."""
        spread = self._rng.integers(-40, 40, (count, self.dimensions))
        return (self._centers[self._rng.integers(K, size=count)] + spread).astype(np.float32)

    def send_message(
        self,
        partition: int,
        value: bytes | None,
        expected_points: np.ndarray | None,
        producer: Producer | None = None,
        **record_options: object,
    ) -> None:
        """Send one message. `expected_points` are its rows that the summary must count."""

        def record_delivery(error: object, message) -> None:
            if error:
                self._failures.append(error)
            else:
                self.end_offsets[partition] = max(self.end_offsets.get(partition, 0), message.offset() + 1)

        if expected_points is not None:
            self.expected_points[partition].append(expected_points)
        producer = self.producer if producer is None else producer
        producer.produce(
            self.topic, value, partition=partition, on_delivery=record_delivery, **record_options
        )

    def flush_producer(self, producer: Producer | None = None) -> None:
        assert (self.producer if producer is None else producer).flush(TIMEOUT_SECONDS) == 0
        assert not self._failures

    def produce_points(
        self, rows: int = 20_000, batch: int = 2_500, producer: Producer | None = None
    ) -> None:
        """Send `rows` rows to each partition, `batch` in each message."""
        for partition in range(self.partitions):
            for start in range(0, rows, batch):
                points = self.generate_points(min(batch, rows - start))
                self.send_message(partition, pack_points(points), points, producer)
        self.flush_producer(producer)

    @contextmanager
    def produce_in_background(self, produce: Callable[[], None] | None = None) -> Iterator[None]:
        done = threading.Event()

        def produce_until_done() -> None:
            try:
                while not done.wait(0.05):
                    produce() if produce else self.produce_points(1_000)
            except (AssertionError, KafkaException) as error:
                self._failures.append(error)

        thread = threading.Thread(target=produce_until_done)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
        assert not self._failures

    def add_partitions(self, total: int) -> None:
        admin = create_admin_client(self.brokers)
        admin.create_partitions([NewPartitions(self.topic, total)])[self.topic].result()
        wait_until(lambda: count_partitions(self.brokers, self.topic) == total, "the new partitions")
        self.partitions, self.producer = total, self.create_producer()

    def poll_snapshots(self) -> dict[int, Snapshot]:
        """Each partition's last committed snapshot seen so far."""
        if self._assigned_partition_count < self.partitions:
            if count_partitions(self.output_brokers, self.names.snapshots) < self.partitions:
                time.sleep(0.2)
                return {}
            self.close()
            self._consumer = create_consumer(self.output_brokers, self.names.snapshots, self.partitions)
            self._assigned_partition_count = self.partitions
        for message in self._consumer.consume(10_000, 0.05):
            if not message.error() and (
                snapshot := self._collector.add_record(message.key(), message.value())
            ):
                self._latest_snapshots[message.partition()] = snapshot
        return self._latest_snapshots

    def clear_snapshots(self) -> None:
        self.close()
        self._latest_snapshots, self._collector, self._assigned_partition_count = {}, SnapshotCollector(), 0

    def count_published_points(self) -> int:
        return sum(snapshot.manifest.count for snapshot in self.poll_snapshots().values())

    def wait_for_progress(self) -> None:
        """Wait until every partition has published past what has been produced by now."""
        self.wait_for_offsets(dict(self.end_offsets))

    def wait_for_offsets(
        self, end_offsets: Mapping[int, int], recreated: int = 0, after_epoch: int = 0
    ) -> dict[int, Snapshot]:
        def has_reached_offsets() -> bool:
            manifests = [snapshot.manifest for snapshot in self.poll_snapshots().values()]
            return len(manifests) == self.partitions and all(
                manifest.definition is not None
                and manifest.epoch > after_epoch
                and manifest.progress.recreated == recreated
                and manifest.progress.offset >= end_offsets.get(manifest.partition, 0)
                for manifest in manifests
            )

        wait_until(has_reached_offsets, f"snapshots up to {end_offsets}")
        return self._latest_snapshots

    def assert_exact(self, **conditions: int) -> dict[int, Snapshot]:
        """Count and sums match `expected_points`, and each coreset equals that of a run without faults."""
        snapshots = self.wait_for_offsets(self.end_offsets, **conditions)
        for partition, (manifest, overall, *_) in snapshots.items():
            batches = self.expected_points[partition]
            points = np.concatenate([np.empty((0, self.dimensions)), *batches])
            coreset = loads(overall.sections[None].payload)
            assert manifest.count == coreset.count == len(points)
            assert np.array_equal(coreset.sums, points.sum(axis=0))
            origin = StreamOrigin(epoch=0, definition=manifest.definition, partitions=self.partitions)
            expected_stream = PartitionIngest.from_origin(origin, partition).stream
            for batch in batches:
                expected_stream.update(batch)
            expected = expected_stream.coreset()
            assert np.array_equal(coreset.points, expected.points)
            assert np.array_equal(coreset.weights, expected.weights)
            estimate = compute_numpy_cost(coreset.points, coreset.weights, self._centers)
            assert np.isclose(estimate, compute_numpy_cost(points, 1.0, self._centers), rtol=0.03)
        return snapshots


def count_partitions_per_member(harness: IngestHarness) -> list[int]:
    """Return each group member's partition count, or an empty list while there is no group."""
    admin, group = create_admin_client(harness.brokers), harness.names.ingest_group
    try:
        description = admin.describe_consumer_groups([group])[group].result()
    except KafkaException as error:
        if error.args[0].name() != "GROUP_ID_NOT_FOUND":
            raise
        return []
    return sorted(len(member.assignment.topic_partitions) for member in description.members)


def build_signal_command(signal_name: str, method: str, call: int) -> list[str]:
    """Return a `start_worker` command whose worker signals itself after the `call`-th call of `method`."""
    script = Path(__file__).with_name("crash_at_step.py")
    return [sys.executable, "-P", str(script), signal_name, method, str(call)]


def read_ingest_metric(port: int, name: str, **labels: str) -> float:
    """The sum of an ingest worker's samples with that name and those labels."""
    families = text_string_to_metric_families(http_get(port, "/metrics")[1])
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name in (name, f"stream_coreset_ingest_{name}") and labels.items() <= sample.labels.items()
    )


def get_query_status(port: int) -> dict | None:
    """A query worker's status, once it is ready."""
    if http_get(port, "/readyz")[0] != 200:
        return None
    status, body = http_get(port, "/v1/status")
    return json.loads(body) if status == 200 else None
