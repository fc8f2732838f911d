"""Workers that are killed, suspended, stopped, added and removed under load."""

import random
import re
import signal
import time

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions

from stream_coreset.kafka.local_broker import find_free_ports
from tests.support.ingest import (
    build_signal_command,
    count_partitions_per_member,
    create_admin_client,
    read_ingest_metric,
)
from tests.support.processes import wait_until

STEPS = (
    "_collect_transaction",
    "_verify_topic_ids",
    "_send_state",
    "_send_snapshot",
    "_commit_transaction",
    "_commit_group_offset",
)


def create_short_and_chaos_cases(short, long):
    return [short, pytest.param(long, marks=[pytest.mark.chaos, pytest.mark.timeout(1800)])]


def test_kill_after_each_step_of_a_checkpoint_keeps_the_count_exact(create_harness, brokers):
    harness = create_harness(brokers, partitions=1)
    with harness.produce_in_background():
        for step in STEPS:
            # A worker's first checkpoint holds no new points. Its third does, and follows another that did.
            worker = harness.start_short_session_worker(command=build_signal_command("SIGKILL", step, 3))
            assert worker.wait_for_exit() == -signal.SIGKILL
            assert f"SIGKILL after {step}" in worker.output
    last = harness.start_short_session_worker()
    last.wait_for_output("ready, with partitions")
    harness.assert_exact()
    assert int(re.search(r"resumes from offset (\d+)", last.output)[1]) > 0


@pytest.mark.parametrize("kills", create_short_and_chaos_cases(2, 50))
def test_kills_at_random_under_load_keep_the_count_exact(create_harness, brokers, kills):
    harness, generator = create_harness(brokers, partitions=4), random.Random(kills)
    workers = [harness.start_short_session_worker(), harness.start_short_session_worker()]
    with harness.produce_in_background():
        for _ in range(kills):
            killed_worker = workers.pop(generator.randrange(2))
            killed_worker.wait_for_output("resumes from")
            time.sleep(generator.random())
            assert killed_worker.poll() is None
            killed_worker.kill_process_group()
            workers.append(harness.start_short_session_worker())
    harness.assert_exact()


@pytest.mark.parametrize(
    "step", ["_send_snapshot", pytest.param("_collect_transaction", marks=pytest.mark.chaos)]
)
def test_a_worker_suspended_in_a_checkpoint_is_fenced_when_it_resumes(harness, step):
    with harness.produce_in_background():
        suspended = harness.start_short_session_worker(command=build_signal_command("SIGSTOP", step, 8))
        suspended.wait_for_output("SIGSTOP")
        other = harness.start_short_session_worker()
        other.wait_for_output("ready, with partitions [0, 1]")
        harness.wait_for_progress()
        suspended.send_signal(signal.SIGCONT)
        wait_until(lambda: count_partitions_per_member(harness) == [1, 1], "the resumed worker to rejoin")
        harness.wait_for_progress()
    harness.produce_points()
    harness.assert_exact()
    assert "reloads its last checkpoint" in suspended.output
    assert suspended.poll() is None
    assert other.poll() is None


def test_scaling_from_one_to_four_to_two_workers_also_during_a_restore(create_harness, brokers):
    harness = create_harness(brokers, partitions=4)
    with harness.produce_in_background():
        first = harness.start_worker()
        harness.produce_points()
        harness.wait_for_progress()
        # Suspended with a checkpoint loaded and its partition not yet live, while two more join.
        second = harness.start_worker(command=build_signal_command("SIGSTOP", "_claim_partition", 1))
        second.wait_for_output("SIGSTOP")
        harness.start_worker()
        time.sleep(0.5)
        harness.start_worker()
        wait_until(lambda: len(count_partitions_per_member(harness)) >= 3, "a rebalance to begin")
        second.send_signal(signal.SIGCONT)
        wait_until(
            lambda: count_partitions_per_member(harness) == [1, 1, 1, 1], "four workers with a partition each"
        )
        harness.wait_for_progress()
        assert (first.terminate_and_wait(), second.terminate_and_wait()) == (0, 0)
        wait_until(
            lambda: count_partitions_per_member(harness) == [2, 2], "two workers with two partitions each"
        )
    harness.assert_exact()


def test_sigterm_writes_a_checkpoint_and_leaves_the_group(harness):
    (metrics_port,) = find_free_ports(1)
    worker = harness.start_worker("--http-port", metrics_port, PUBLISH_INTERVAL="3600", SESSION_TIMEOUT="30")
    harness.produce_points(10_000)
    wait_until(lambda: read_ingest_metric(metrics_port, "points_total") == 20_000, "the points to be read")
    assert harness.count_published_points() == 0

    assert worker.terminate_and_wait() == 0

    assert count_partitions_per_member(harness) == []
    harness.assert_exact()
    admin, group = create_admin_client(harness.brokers), harness.names.ingest_group
    committed = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])[group].result()
    assert {entry.partition: entry.offset for entry in committed.topic_partitions} == harness.end_offsets
