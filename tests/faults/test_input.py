"""Input topics that grow, hold aborted and compressed batches, lose unread records, or are replaced."""

import re
import signal

from confluent_kafka import TopicPartition

from stream_coreset.client import Client
from stream_coreset.formats.messages.packed import pack_points
from tests.support.ingest import create_admin_client, create_topic, delete_topic


def find_option_value(worker, option: str) -> str:
    """Return the value that the worker's error proposes for `option`."""
    return re.search(rf"{option} (\S+)", worker.output)[1]


def delete_records_before(harness, partition: int, offset: int) -> None:
    admin = create_admin_client(harness.brokers)
    (deletion,) = admin.delete_records([TopicPartition(harness.topic, partition, offset)]).values()
    deletion.result()


def test_added_partitions_aborted_transactions_and_compressed_batches(harness):
    harness.start_worker()
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        harness.produce_points(5_000, producer=harness.create_producer(**{"compression.type": codec}))
    producer = harness.create_producer(**{"transactional.id": harness.topic})
    producer.init_transactions()
    for commit in (False, True, False):
        producer.begin_transaction()
        if commit:
            harness.produce_points(5_000, producer=producer)
            producer.commit_transaction()
        else:
            # The ledger's offsets move, so the worker has to get past an aborted tail.
            for partition in range(harness.partitions):
                harness.send_message(partition, pack_points(harness.generate_points(1_000)), None, producer)
            harness.flush_producer(producer)
            producer.abort_transaction()
    harness.assert_exact()

    harness.add_partitions(5)
    harness.produce_points(5_000)
    snapshots = harness.assert_exact()
    assert len({snapshot.manifest.epoch for snapshot in snapshots.values()}) == 1
    assert snapshots[4].manifest.partitions == 5


def test_accepting_a_gap_covers_every_partition_and_no_later_loss(harness):
    def lose_unread_messages() -> dict[int, int]:
        gap_starts = dict(harness.end_offsets)
        for partition, start in gap_starts.items():
            for _ in range(3):
                harness.send_message(partition, pack_points(harness.generate_points(100)), None)
            harness.flush_producer()
            delete_records_before(harness, partition, start + 3)
        harness.produce_points(5_000)
        return gap_starts

    harness.produce_points(5_000)
    worker = harness.start_worker()
    harness.wait_for_progress()
    assert worker.terminate_and_wait() == 0
    gap_starts = lose_unread_messages()

    refused = harness.start_worker()
    assert refused.wait_for_exit() == 1
    for partition, start in gap_starts.items():
        assert (
            f"offsets {start} to {start + 2} of {harness.topic}[{partition}] were deleted" in refused.output
        )
    assert f"stream-coreset reset {harness.topic}" in refused.output

    flags = ("--accept-gap", find_option_value(refused, "--accept-gap"))
    worker = harness.start_worker(*flags)
    harness.assert_exact()
    with Client(harness.brokers, harness.topic) as client:
        assert [(gap.partition, gap.missed) for gap in client.status().gaps] == [(0, 3), (1, 3)]

    assert worker.terminate_and_wait() == 0
    lose_unread_messages()
    with_forgotten_flag = harness.start_worker(*flags)
    assert with_forgotten_flag.wait_for_exit() == 1
    assert find_option_value(with_forgotten_flag, "--accept-gap") != flags[1]


def test_a_topic_replaced_under_a_running_worker_stops_it_until_the_gap_is_accepted(create_harness, brokers):
    harness = create_harness(brokers, partitions=1)
    harness.produce_points(5_000)
    worker = harness.start_worker()
    harness.wait_for_progress()
    # Suspended, so that it resumes on a longer log in which its offset is valid.
    worker.send_signal(signal.SIGSTOP)
    delete_topic(brokers, harness.topic)
    create_topic(brokers, harness.topic, 1)
    harness.producer, harness.end_offsets = harness.create_producer(), {}
    harness.produce_points(20_000)
    worker.send_signal(signal.SIGCONT)

    assert worker.wait_for_exit() == 1
    assert "was deleted and created again" in worker.output
    assert harness.count_published_points() == 5_000

    harness.start_worker("--accept-gap", find_option_value(worker, "--accept-gap"))
    harness.assert_exact(recreated=1)
