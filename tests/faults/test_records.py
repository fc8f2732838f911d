"""Panes, decay, groups and ids, under the faults that a plain stream survives."""

import asyncio
import random
import signal
import time

import numpy as np
import pytest

from stream_coreset.formats.messages.packed import pack_points
from stream_coreset.kafka.connection import Connection
from stream_coreset.workers.ingest.shared_watermark import fetch_watermarks_by_epoch
from tests.support.ingest import (
    build_signal_command,
    count_partitions_per_member,
    create_topic,
    delete_topic,
    read_all_records,
)
from tests.support.processes import wait_until
from tests.support.rides import FLAGS, START, RideProducer


@pytest.fixture
def rides(create_harness, brokers) -> RideProducer:
    return RideProducer(create_harness(brokers, dimensions=2))


def test_a_kill_a_rebalance_a_lost_snapshot_topic_and_a_reset_change_no_section(rides):
    harness = rides.harness
    with harness.produce_in_background(produce=rides.produce_rides):
        killed = harness.start_short_session_worker(
            *FLAGS, command=build_signal_command("SIGKILL", "_send_snapshot", 9)
        )
        assert killed.wait_for_exit() == -signal.SIGKILL
    first = harness.start_worker(*FLAGS)
    second = harness.start_worker(*FLAGS)
    wait_until(
        lambda: rides.produce_rides(5) or count_partitions_per_member(harness) == [1, 1], "a partition each"
    )
    rides.produce_rides()
    harness.wait_for_progress()
    assert first.terminate_and_wait() == 0
    rides.assert_exact()
    assert second.terminate_and_wait() == 0

    epoch = harness.poll_snapshots()[0].manifest.epoch
    harness.clear_snapshots()
    delete_topic(harness.brokers, harness.names.snapshots)
    third = harness.start_worker(*FLAGS)
    rides.assert_exact()
    assert "from offset 0 " not in third.output
    assert third.terminate_and_wait() == 0

    assert harness.run_reset().returncode == 0
    harness.start_worker(*FLAGS)
    rides.assert_exact(after_epoch=epoch)


@pytest.mark.chaos
@pytest.mark.timeout(1800)
def test_kills_at_random_under_load_change_no_section(rides):
    harness, rng = rides.harness, random.Random(0)
    workers = [harness.start_short_session_worker(*FLAGS), harness.start_short_session_worker(*FLAGS)]
    with harness.produce_in_background(produce=lambda: rides.produce_rides(10)):
        for _ in range(20):
            killed_worker = workers.pop(rng.randrange(2))
            killed_worker.wait_for_output("resumes from")
            time.sleep(rng.random())
            assert killed_worker.poll() is None
            killed_worker.kill_process_group()
            workers.append(harness.start_short_session_worker(*FLAGS))
    rides.assert_exact()


def test_an_idle_partitions_panes_expire_by_the_time_of_another_workers(harness):
    flags = ("--panes", "1m:5m", "--no-all-time", "--group-by", "@key")
    harness.start_worker(*flags), harness.start_worker(*flags)
    wait_until(lambda: count_partitions_per_member(harness) == [1, 1], "a partition each")
    harness.send_message(
        1, pack_points(np.ones((1, 4)), ids=["secret"]), None, key="city", timestamp=START * 1000
    )
    harness.flush_producer()
    assert harness.wait_for_offsets(harness.end_offsets)[1].count_group_rows() == {"city": 1}

    harness.send_message(0, pack_points(np.ones((10, 4))), None, key="city", timestamp=(START + 360) * 1000)
    harness.flush_producer()
    wait_until(
        lambda: not harness.poll_snapshots()[1].overall.sections, "the idle partition's pane to expire"
    )

    def read_live_values(topic: str) -> bytes:
        latest = {(r.partition(), r.key()): r.value() for r in read_all_records(harness.brokers, topic, 2)}
        return b"".join(filter(None, latest.values()))

    wait_until(lambda: b"secret" not in read_live_values(harness.names.state), "its state to follow")
    assert b"secret" not in read_live_values(harness.names.snapshots)

    async def fetch_watermarks() -> dict[int, float]:
        async with Connection(harness.brokers).open_admin_client() as admin:
            return await fetch_watermarks_by_epoch(admin, harness.names.ingest_group)

    assert asyncio.run(fetch_watermarks()) == {harness.poll_snapshots()[0].manifest.epoch: START + 360}


def test_without_all_time_a_topic_that_might_never_be_cleaned_stops_the_worker(harness):
    create_topic(harness.brokers, harness.names.state, 2, {"cleanup.policy": "compact"})
    worker = harness.start_worker("--panes", "1m:5m", "--no-all-time")
    assert worker.wait_for_exit() == 1
    assert "--add-config max.compaction.lag.ms=" in worker.output
