import msgspec
import pytest

from stream_coreset.service.health import HEARTBEAT_SECONDS, PartitionHealth, StreamHealth
from stream_coreset.storage.snapshots import IngestProgress, SnapshotManifest

# Leaves 4 of the promised 30 seconds for polling.
DETECTION_SECONDS = 26


class FakeClock:
    now = 1000.0

    def __call__(self) -> float:
        return self.now


@pytest.fixture
def clock():
    return FakeClock()


def create_manifest(partition=0, published=1000.0, **fields) -> SnapshotManifest:
    defaults = {"partitions": 1, "topic_id": "input", "rate": 5.0, "heartbeat_seconds": HEARTBEAT_SECONDS}
    return SnapshotManifest(
        epoch=1,
        partition=partition,
        published=published,
        progress=IngestProgress(offset=10),
        **defaults | fields,
    )


def assess_stream(health: StreamHealth, *manifests: SnapshotManifest) -> tuple:
    health.record_manifests(manifests)
    return (
        health.compute_total_lag(manifests),
        health.compute_rate(manifests),
        health.list_problems(manifests),
    )


@pytest.mark.parametrize(("stable_offset", "cause"), [(10, "open transaction"), (14, "HTTP status 503")])
def test_waiting_input_without_progress_is_a_problem_until_ingestion_continues(clock, stable_offset, cause):
    health = PartitionHealth(clock)
    health.record_position(10)
    health.record_input_end(10, 10)
    clock.now += 3600
    health.record_input_end(stable_offset, 14)
    health.last_error = "HTTP status 503"
    assert (health.lag, health.problem) == (4, None)
    clock.now += 20
    health.record_input_end(stable_offset, 14)
    manifest = health.annotate_manifest(create_manifest(problems=["another"]), 10, stopped=False)
    assert (manifest.lag, manifest.problems[0]) == (4, "another")
    assert cause in manifest.problems[1]
    health.record_position(11)
    assert (health.lag, health.problem) == (3, None)


def test_a_workers_lag_is_unknown_while_loading_and_while_kafka_fails(clock):
    health = PartitionHealth(clock)
    health.record_input_end(10, 10)
    assert health.lag is None
    health.record_position(10)
    assert health.lag == 0
    health.record_input_end_failure()
    assert (health.lag, health.problem) == (None, None)
    clock.now += 15
    assert "cannot reach" in health.problem
    manifest = health.annotate_manifest(create_manifest(published=clock.now), 10, stopped=False)
    assert assess_stream(StreamHealth(clock, clock), manifest)[0] is None


def test_a_dead_worker_is_a_problem_and_its_lag_is_known_only_from_the_input(clock):
    health, manifest = StreamHealth(clock, clock), create_manifest()
    assert assess_stream(health, manifest) == (0, 5.0, [])
    clock.now += DETECTION_SECONDS
    for reader in (health, StreamHealth(clock, clock)):
        lag, rate, (problem,) = assess_stream(reader, manifest)
        assert (lag, rate) == (None, None)
        assert problem.startswith("partition 0: the next snapshot is overdue")
    health.record_input_ends("input", {0: 17})
    assert assess_stream(health, manifest)[0] == 7
    health.record_input_ends("a namesake on another cluster", {0: 17})
    assert assess_stream(health, manifest)[0] is None


def test_a_stopped_worker_is_one_problem_at_once(clock):
    manifests = [create_manifest(partition, partitions=10, stopped=True) for partition in range(10)]
    expected = "partitions 0, 1, 2, 3, 4, 5, 6, 7 and 2 more: the ingest worker has stopped"
    assert assess_stream(StreamHealth(clock, clock), *manifests) == (None, 0.0, [expected])


def test_a_kafka_outage_makes_the_lag_unknown_at_once_and_is_a_problem_if_it_lasts(clock):
    health, manifest = StreamHealth(clock, clock), create_manifest()
    health.record_kafka_failure()
    assert assess_stream(health, manifest) == (None, None, [])
    clock.now += 15
    assert "Kafka does not respond" in assess_stream(health, manifest)[2][0]
    health.record_kafka_success()
    assert assess_stream(health, manifest) == (0, 5.0, [])


@pytest.mark.parametrize("skew_seconds", [-600, 600])
def test_a_workers_skewed_clock_neither_causes_nor_suppresses_a_problem(clock, skew_seconds):
    health = StreamHealth(clock, clock)
    health.record_manifests([])
    manifest = create_manifest(published=clock.now + skew_seconds)
    assert assess_stream(health, manifest)[2] == []
    clock.now += DETECTION_SECONDS
    assert assess_stream(health, manifest)[2] != []


def test_a_long_publish_interval_is_not_a_problem(clock):
    health, manifest = StreamHealth(clock, clock), create_manifest(heartbeat_seconds=300)
    clock.now += 300
    assert assess_stream(health, manifest)[2] == []


def test_a_partition_without_a_snapshot_makes_the_total_lag_unknown(clock):
    health = StreamHealth(clock, clock)
    assert assess_stream(health, create_manifest(partitions=2))[0] is None
    health.record_input_ends("input", {0: 10, 1: 50})
    assert assess_stream(health, create_manifest())[0] is None


def test_partitions_that_a_replacement_topic_lacks_are_not_a_problem(clock):
    retired = create_manifest(1, published=0.0, partitions=2, stopped=True)
    current = msgspec.structs.replace(create_manifest(), topic_id="replacement")
    assert assess_stream(StreamHealth(clock, clock), current, retired) == (0, 5.0, [])
