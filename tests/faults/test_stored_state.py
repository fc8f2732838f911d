"""Stored state that a worker must not continue from, and `reset` as the remedy."""

import json
import subprocess
import threading

import pytest

from stream_coreset.client import Client
from stream_coreset.kafka.local_broker import find_free_ports
from stream_coreset.storage import checkpoints, envelope
from tests.support.ingest import (
    count_partitions,
    create_admin_client,
    create_topic,
    delete_topic,
    get_query_status,
    read_all_records,
)
from tests.support.processes import COMMAND, wait_until


def assert_stopped_with(worker, *phrases: str) -> None:
    assert worker.wait_for_exit() == 1
    assert "Traceback" not in worker.output
    for phrase in phrases:
        assert phrase in worker.output


def overwrite_state(harness, partition: int, key: bytes, value: bytes) -> None:
    harness.producer.produce(harness.names.state, value, key, partition)
    harness.flush_producer()


def test_other_settings_and_unreadable_checkpoints_stop_the_worker_and_reset_gets_past_them(
    harness, monkeypatch
):
    harness.produce_points()
    worker = harness.start_worker()
    epoch = harness.assert_exact()[0].manifest.epoch
    assert_stopped_with(
        harness.start_worker("-k", 7, "--seed", 1), "k is 5, not 7", "seed is 0, not 1", "--name", "reset"
    )
    assert worker.terminate_and_wait() == 0
    assert worker.output.count("ready, with") == 1, "the refused worker must not cause a rebalance"

    stored = {
        record.key(): record.value()
        for record in read_all_records(harness.brokers, harness.names.state, 2)
        if record.partition() == 1
    }
    key, value = next((k, v) for k, v in stored.items() if v and k != checkpoints.MANIFEST_KEY)
    overwrite_state(harness, 1, key, bytes([value[0] ^ 1]) + value[1:])
    assert_stopped_with(
        harness.start_worker(), f"{harness.names.state}[1] is corrupt", "checksum", "stream-coreset reset"
    )

    monkeypatch.setattr(envelope, "VERSION", envelope.VERSION + 1)
    overwrite_state(harness, 0, checkpoints.MANIFEST_KEY, envelope.encode_envelope("checkpoint", {}))
    assert_stopped_with(
        harness.start_worker(), f"format version {envelope.VERSION}", "upgrade", "stream-coreset reset"
    )
    monkeypatch.undo()

    delete_topic(harness.brokers, harness.names.state)
    assert_stopped_with(harness.start_worker(), "the checkpoint is gone", "stream-coreset reset")

    overwrite_state(harness, 0, checkpoints.MANIFEST_KEY, b"damaged")
    assert harness.run_reset().returncode == 0
    harness.start_worker("-k", 7)
    assert harness.assert_exact(after_epoch=epoch)[0].manifest.definition.settings.k == 7


@pytest.mark.parametrize("policy", ["delete", pytest.param("compact,delete", marks=pytest.mark.chaos)])
def test_a_wrong_cleanup_policy_stops_the_worker(harness, policy):
    create_topic(harness.brokers, harness.names.state, 2, {"cleanup.policy": policy})
    worker = harness.start_worker("--log-format", "json")
    assert_stopped_with(worker, f"{harness.names.state} has cleanup.policy={policy} and needs compact")
    assert json.loads(worker.output.splitlines()[-1])["level"] == "ERROR"


def test_a_snapshot_topic_deleted_under_a_running_worker_comes_back_compacted_and_whole(harness):
    worker = harness.start_worker()
    harness.produce_points(5_000)
    harness.wait_for_progress()
    harness.clear_snapshots()
    admin = create_admin_client(harness.brokers)
    admin.delete_topics([harness.names.snapshots])[harness.names.snapshots].result()
    harness.produce_points(5_000)
    worker.wait_for_output("resumes from", occurrence_count=4)
    harness.assert_exact()
    assert worker.poll() is None


def test_after_a_reset_running_readers_drop_the_old_summary(harness, processes):
    (port,) = find_free_ports(1)
    harness.produce_points()
    worker = harness.start_worker()
    processes.start_process("query", harness.topic, "--brokers", harness.brokers, "--http-port", port)
    epoch = harness.assert_exact()[0].manifest.epoch
    counts = []

    def collect_counts() -> None:
        with Client(harness.brokers, harness.topic) as client:
            for coreset in client.subscribe():
                counts.append(coreset.count)
                if coreset.count == 600:
                    return

    subscriber = threading.Thread(target=collect_counts, daemon=True)
    subscriber.start()
    wait_until(lambda: (get_query_status(port) or {}).get("count") == 40_000 in counts, "the old summary")

    refused = harness.run_reset()
    assert refused.returncode == 1
    assert "still run" in refused.output
    assert worker.terminate_and_wait() == 0
    command = [*COMMAND, "reset", harness.topic, "--brokers", harness.brokers]
    declined = subprocess.run(command, input="n\n", capture_output=True, text=True)
    assert declined.returncode == 1
    assert "Delete the summary" in declined.stdout
    assert harness.count_published_points() == 40_000
    assert subprocess.run(command, input="y\n", capture_output=True, text=True).returncode == 0

    left = {
        (record.partition(), record.key()): record.value()
        for record in read_all_records(harness.brokers, harness.names.state, 2)
    }
    assert {key for (_, key), value in left.items() if value} == {checkpoints.MANIFEST_KEY}
    harness.expected_points.clear()
    harness.start_worker("--from-end").wait_for_output("ready")
    harness.produce_points(300)
    harness.assert_exact(after_epoch=epoch)
    wait_until(lambda: (get_query_status(port) or {}).get("count") == 600 in counts, "the new summary")
    subscriber.join()


def test_a_refused_worker_changes_no_topic(harness):
    worker = harness.start_worker("--rejected-rate", 0)
    harness.wait_for_progress()
    assert worker.terminate_and_wait() == 0
    harness.add_partitions(4)
    assert_stopped_with(harness.start_worker("-k", 7), "k is 5, not 7")
    topics = (harness.names.state, harness.names.snapshots, harness.names.rejected)
    assert [count_partitions(harness.brokers, name) for name in topics] == [2, 2, 0]
