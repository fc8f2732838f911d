"""Brokers that restart, die and compact. Each test runs brokers of its own."""

import asyncio
import signal
from contextlib import ExitStack, suppress
from functools import partial

import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.record.memory_records import MemoryRecords
from confluent_kafka.admin import ConfigResource

from stream_coreset.client import Client
from stream_coreset.kafka.local_broker import find_free_ports
from stream_coreset.kafka.topics import BOUNDED_COMPACTION_CONFIG, COMPACTED_CONFIG
from stream_coreset.storage.snapshots import SnapshotKey
from tests.support.ingest import (
    build_signal_command,
    count_partitions,
    create_admin_client,
    create_topic,
    get_query_status,
    read_all_records,
)
from tests.support.processes import wait_until
from tests.support.rides import PANE_FLAGS, RideProducer

EAGER_CLEANER = {"log.cleaner.backoff.ms": 100}
EAGER_TOPIC = COMPACTED_CONFIG | {
    "segment.ms": "100",
    "min.compaction.lag.ms": "0",
    "delete.retention.ms": "0",
    "min.cleanable.dirty.ratio": "0.001",
    "file.delete.delay.ms": "0",
}


@pytest.fixture(scope="module")
def kafka(local_kafka, tmp_path_factory):
    broker = local_kafka(tmp_path_factory.mktemp("kafka"), properties=EAGER_CLEANER).start()
    yield broker
    broker.kill()


def read_segments(kafka, topic: str) -> list[bytes]:
    """Partition 0's files."""
    contents = []
    for segment in sorted((kafka.data_dir / "logs" / f"{topic}-0").glob("*.log")):
        with suppress(FileNotFoundError):  # The cleaner has just replaced it.
            contents.append(segment.read_bytes())
    return contents


def list_stored_batches(kafka, topic: str) -> list[tuple[bool, int]]:
    """For each batch on disk: whether it is a control batch, and its records."""
    batches = []
    for records in map(MemoryRecords, read_segments(kafka, topic)):
        while records.has_next():
            batch = records.next_batch()
            batches.append((batch.is_control_batch, len(list(batch))))
    return batches


async def read_with_default_consumer(brokers: str, topic: str) -> dict[bytes, bytes]:
    """The last value of each key, as read with aiokafka's defaults, which show aborted records too."""
    partition, latest = TopicPartition(topic, 0), {}
    async with AIOKafkaConsumer(topic, bootstrap_servers=brokers, auto_offset_reset="earliest") as consumer:
        end = (await consumer.end_offsets([partition]))[partition]
        while await consumer.position(partition) < end:
            records = (await consumer.getmany(timeout_ms=50)).get(partition, ())
            latest |= {record.key: record.value for record in records}
    return latest


def test_cold_starts_after_compaction_has_left_empty_control_batches(create_harness, kafka, processes):
    harness = create_harness(kafka.address, partitions=1)
    output_topics = (harness.names.state, harness.names.snapshots)
    for name in output_topics:
        create_topic(kafka.address, name, 1, EAGER_TOPIC)
    # The cleaner empties, but keeps, the last marker of a writer that was fenced and wrote no more.
    retired = harness.create_producer(**{"transactional.id": "retired"})
    retired.init_transactions()
    retired.begin_transaction()
    for name in output_topics:
        retired.produce(name, b"aborted", b"key", 0)
    retired.flush()
    harness.create_producer(**{"transactional.id": "retired"}).init_transactions()
    with harness.produce_in_background():
        # Dying with a transaction open leaves aborted records for the cleaner as well.
        assert (
            harness.start_short_session_worker(
                command=build_signal_command("SIGKILL", "_send_snapshot", 6)
            ).wait_for_exit()
            == -signal.SIGKILL
        )
        worker = harness.start_worker()
        worker.wait_for_output("ready")
        superseded = read_all_records(kafka.address, harness.names.state)[-1].offset()
        wait_until(
            lambda: all((True, 0) in list_stored_batches(kafka, name) for name in output_topics),
            "empty markers",
        )
        wait_until(
            lambda: (
                superseded
                not in [record.offset() for record in read_all_records(kafka.address, harness.names.state)]
            ),
            "an old manifest to be compacted away",
        )
    assert worker.terminate_and_wait() == 0

    harness.produce_points()
    cold = harness.start_worker()
    (snapshot,) = harness.assert_exact().values()
    assert "from offset 0 " not in cold.output
    assert "reloads its" not in cold.output
    latest = asyncio.run(read_with_default_consumer(kafka.address, harness.names.snapshots))
    assert latest[SnapshotKey(0, part=0).encode()] == snapshot.overall.sections[None].payload
    (port,) = find_free_ports(1)
    processes.start_process("query", harness.topic, "--brokers", kafka.address, "--http-port", port)
    assert wait_until(lambda: get_query_status(port), "the query worker")["count"] == snapshot.manifest.count
    with Client(kafka.address, harness.topic) as client:
        assert client.coreset().count == snapshot.manifest.count


def test_expired_panes_leave_the_brokers_disk_and_a_cold_start_does_not_miss_them(create_harness, kafka):
    rides = RideProducer(harness := create_harness(kafka.address, partitions=1, dimensions=2))
    output_topics = (harness.names.state, harness.names.snapshots)
    for name in output_topics:
        create_topic(
            kafka.address,
            name,
            1,
            BOUNDED_COMPACTION_CONFIG | EAGER_TOPIC | {"delete.retention.ms": "3600000"},
        )

    def is_on_disk(topic: str) -> bool:
        return any(b"secret" in segment for segment in read_segments(kafka, topic))

    flags = (*PANE_FLAGS, "--no-all-time")
    worker = harness.start_worker(*flags)
    rides.produce_rides(key="secret")
    harness.wait_for_progress()
    for name in output_topics:
        wait_until(partial(is_on_disk, name), "the row to be stored")
    with harness.produce_in_background(lambda: rides.produce_rides(5)):
        wait_until(lambda: not any(map(is_on_disk, output_topics)), "the row to be cleaned away")
    assert worker.terminate_and_wait() == 0

    harness.clear_snapshots()
    cold = harness.start_worker(*flags)
    rides.assert_exact()
    assert "from offset 0 " not in cold.output


@pytest.mark.parametrize("end", ["kill", pytest.param("stop", marks=pytest.mark.chaos)])
def test_both_workers_outlive_a_broker_restart(create_harness, kafka, processes, end):
    harness, (port,) = create_harness(kafka.address), find_free_ports(1)
    worker, stopped_meanwhile = harness.start_worker(), harness.start_short_session_worker()
    processes.start_process("query", harness.topic, "--brokers", kafka.address, "--http-port", port)
    with harness.produce_in_background():
        harness.produce_points()
        harness.wait_for_progress()
        stopped_meanwhile.wait_for_output("ready")
        wait_until(lambda: get_query_status(port), "the query worker")
        getattr(kafka, end)()
        stopped_meanwhile.terminate()
        kafka.start()
        harness.produce_points()
    harness.assert_exact()
    assert (worker.poll(), stopped_meanwhile.wait_for_exit()) == (None, 0)
    with Client(kafka.address, harness.topic, timeout=120) as client:
        wait_until(
            lambda: client.cost([[0, 0, 0, 0]]).count == harness.count_published_points(),
            "answers over Kafka",
        )


@pytest.mark.parametrize("losses", [1, pytest.param(3, marks=[pytest.mark.chaos, pytest.mark.timeout(900)])])
def test_a_worker_outlives_the_loss_of_one_broker_of_three_and_new_topics_get_three_replicas(
    create_harness, local_kafka, tmp_path, losses
):
    quick_failover = {"broker.session.timeout.ms": 3000, "broker.heartbeat.interval.ms": 500}
    nodes = local_kafka.create_cluster(tmp_path, properties=quick_failover)
    with ExitStack() as stack:
        for node in nodes:
            stack.callback(node.kill)
            node.launch_process()
        for node in nodes:
            node.wait_until_ready()
        addresses = ",".join(node.address for node in nodes)
        admin = create_admin_client(addresses)
        wait_until(lambda: len(admin.list_topics(timeout=60).brokers) == 3, "three brokers")
        harness = create_harness(addresses, partitions=3, replication_factor=3)
        worker = harness.start_worker()

        def get_state_partitions():
            return admin.list_topics(timeout=60).topics[harness.names.state].partitions

        with harness.produce_in_background():
            harness.wait_for_progress()
            first = get_state_partitions()[0].leader
            for loss in range(losses):
                if loss:
                    nodes[(first + loss - 1) % 3].start()
                wait_until(lambda: all(len(p.isrs) == 3 for p in get_state_partitions().values()), "replicas")
                nodes[(first + loss) % 3].kill()
                harness.produce_points()
                harness.wait_for_progress()
        harness.assert_exact()
        assert worker.poll() is None

        wait_until(
            lambda: len(admin.list_topics(timeout=60).brokers) == 2, "metadata to omit the lost broker"
        )
        live_addresses = ",".join(
            node.address for node in nodes if node is not nodes[(first + losses - 1) % 3]
        )
        with Client(live_addresses, new_topic := f"{harness.topic}-new") as client:
            client.create_topic(1)
        wait_until(lambda: count_partitions(live_addresses, new_topic), "the topic")
        assert len(admin.list_topics(timeout=60).topics[new_topic].partitions[0].replicas) == 3
        (config,) = admin.describe_configs([ConfigResource("topic", new_topic)]).values()
        assert config.result()["min.insync.replicas"].value == "2"
