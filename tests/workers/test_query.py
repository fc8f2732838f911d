import resource
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import psutil
import pytest
from confluent_kafka import Producer

from stream_coreset.client import Receipt
from stream_coreset.errors import InvalidInput, TimedOut, Unavailable
from stream_coreset.kafka.local_broker import find_free_ports
from stream_coreset.periods import format_instant
from stream_coreset.queries.requests import MAX_REQUEST_BYTES
from tests.support import reference
from tests.support.ingest import NO_LOGGING, count_partitions, delete_topic, read_all_records
from tests.support.processes import TIMEOUT_SECONDS, wait_until
from tests.support.query import CENTERS, NOON, Deployment, generate_blobs, read_metric, send_http_request
from tests.support.raw_batches import build_batch, produce_batch


@pytest.fixture
def deployment(processes, brokers, topic):
    return Deployment(processes, brokers, topic)


def get_status(deployment) -> dict:
    return send_http_request(deployment.port, "/v1/status").json


def try_get_status(deployment) -> dict | None:
    try:
        response = send_http_request(deployment.port, "/v1/status")
    except ConnectionError:
        return None
    return response.json if response.status == 200 else None


def test_a_cold_worker_gives_no_answer_from_the_middle_of_the_topic(deployment):
    ingest = deployment.start_ingest_worker("--dimensions", 784, k=10)
    with deployment.create_client() as client:
        for _ in range(3):
            client.status(after=client.produce(np.random.default_rng(0).random((500, 784), np.float32)))
    ingest.terminate_and_wait()
    worker = deployment.start_query_worker("--no-requests")
    assert wait_until(lambda: try_get_status(deployment), "an answer")["count"] == 1_500
    assert np.shape(send_http_request(deployment.port, "/v1/coreset").json["points"]) == (1_500, 784)
    assert not count_partitions(deployment.brokers, f"{deployment.topic}.queries")
    assert worker.terminate_and_wait() == 0
    assert "Traceback" not in worker.output


def test_a_running_worker_and_subscriber_follow_a_stream_from_before_its_start_to_past_its_reset(deployment):
    deployment.start_query_worker().wait_for_output("ready")
    assert "has no snapshot" in send_http_request(deployment.port, "/v1/solve", {}).json["error"]
    assert not count_partitions(deployment.brokers, f"{deployment.topic}.snapshots")

    with deployment.create_client() as client:
        coresets = client.subscribe()
        receipt = client.produce(generate_blobs(100))
        ingest = deployment.start_ingest_worker()
        assert client.solve(after=receipt).count == 100
        assert client.assign(CENTERS).count == 100
        wait_until(lambda: next(coresets).count == 100, "the subscriber")

        ingest.terminate_and_wait()
        assert deployment.run_command("reset", "--yes").returncode == 0
        assert next(coresets).count == 0
        wait_until(lambda: get_status(deployment)["count"] == 0, "the old summary to go")
        assert send_http_request(deployment.port, "/v1/solve", {}).status == 503

        ingest = deployment.start_ingest_worker("--dimensions", 1, "--from-end", k=2)
        ingest.wait_for_output("ready")
        solution = client.solve(after=client.produce([[5.0], [9.0]]))
        assert (solution.count, sorted(solution.centers.tolist())) == (2, [[5], [9]])
        assert client.assign([[8.0]]).distances.tolist() == pytest.approx([1])
        wait_until(lambda: next(coresets).count == 2, "the subscriber")

    ingest.terminate_and_wait()
    delete_topic(deployment.brokers, f"{deployment.topic}.snapshots")
    wait_until(lambda: get_status(deployment)["settings"] is None, "the deleted summary to go")
    assert not count_partitions(deployment.brokers, f"{deployment.topic}.snapshots")


def test_requests_left_while_no_worker_ran_are_answered_only_before_their_deadline(deployment):
    worker = deployment.start_query_worker()
    worker.wait_for_output("ready")
    assert worker.terminate_and_wait() == 0
    with (
        deployment.create_client(timeout=0.1) as client,
        pytest.raises(TimedOut, match="no query worker answered"),
    ):
        client.solve()

    producer = Producer({"bootstrap.servers": deployment.brokers, **NO_LOGGING})
    request = {"version": 1, "type": "status"}
    for key, value in (
        (None, b"no key"),
        (b"tombstone", None),
        (b"stale", msgpack.packb(request | {"deadline": time.time() - 1})),
        (b"malformed", b"\xc1"),
        (b"waiting", msgpack.packb(request | {"deadline": time.time() + TIMEOUT_SECONDS})),
    ):
        producer.produce(f"{deployment.topic}.queries", value, key, partition=0)
    assert producer.flush(TIMEOUT_SECONDS) == 0

    batch = build_batch([b"\xc1"], invalid_header_indexes=[0])
    produce_batch(deployment.brokers, f"{deployment.topic}.queries", batch)

    deployment.start_query_worker()

    def read_replies() -> dict | None:
        records = read_all_records(deployment.brokers, f"{deployment.topic}.replies")
        replies = {record.key(): msgpack.unpackb(record.value()) for record in records}
        return replies if {b"malformed", b"waiting", b"0"} <= set(replies) else None

    replies = wait_until(read_replies, "the replies")
    assert set(replies) == {b"malformed", b"waiting", b"0"}
    assert (replies[b"malformed"]["failure"]["code"], replies[b"waiting"]["answer"]["count"]) == (
        "invalid",
        0,
    )
    assert read_metric(deployment.port, "stream_coreset_requests_expired_total") >= 1


def test_a_request_that_a_worker_had_in_flight_when_it_stopped_is_answered_by_the_next(deployment):
    worker = deployment.start_query_worker()
    worker.wait_for_output("ready")
    with ThreadPoolExecutor() as pool, deployment.create_client() as client:
        pending_solve = pool.submit(client.solve, after=client.produce(generate_blobs(100)))
        wait_until(lambda: read_metric(deployment.port, "stream_coreset_requests_in_hand"), "the request")
        assert worker.terminate_and_wait() == 0
        deployment.start_ingest_worker()
        deployment.start_query_worker()
        assert pending_solve.result().count == 100


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can cap another process's memory")
def test_requests_past_the_limits_are_refused_under_a_memory_cap(deployment):
    deployment.start_ingest_worker()
    worker = deployment.start_query_worker()
    with deployment.create_client() as client:
        receipt = client.produce(generate_blobs(10_000))
        client.solve(after=receipt)
        client.cost(generate_blobs(2_000))
        cap = psutil.Process(worker.pid).memory_info().data + 400 * 2**20
        resource.prlimit(worker.pid, resource.RLIMIT_DATA, (cap, cap))

        def build_large_body(item: bytes, before: bytes = b'{"centers":[') -> bytes:
            return before + item * ((MAX_REQUEST_BYTES - 100) // len(item))

        for body, expected in (
            (build_large_body(b"[0],"), 413),
            (build_large_body(b"0,", b'{"centers":[['), 413),
            (build_large_body(b"["), 413),
            (build_large_body(b'{"a":', b'{"after":['), 413),
            (build_large_body(b"a", b'{"'), 400),
            (b'{"centers":[[' + b"0," * 2_000_000 + b"0]]}", 400),
            ({"centers": {"dtype": "<f8", "shape": [2**31 - 1, 2**31 - 1], "data": ""}}, 400),
        ):
            assert send_http_request(deployment.port, "/v1/cost", body).status == expected

        # More than the cap, in first parts of requests that never end.
        producer = Producer(
            {"bootstrap.servers": deployment.brokers, "compression.type": "lz4", **NO_LOGGING}
        )
        for number in range(1_000):
            producer.produce(
                f"{deployment.topic}.queries", bytes(2**19), str(number), 0, headers={"part": "0/2/0"}
            )
        producer.produce(f"{deployment.topic}.queries", b"", "last", 0)
        assert producer.flush(TIMEOUT_SECONDS) == 0
        replies = f"{deployment.topic}.replies"
        wait_until(
            lambda: b"last" in [r.key() for r in read_all_records(deployment.brokers, replies)],
            "all to be read",
        )
        assert client.cost(CENTERS).count == 10_000
    assert "MemoryError" not in worker.output


def test_a_port_in_use_is_one_line(deployment):
    with socket.create_server(("127.0.0.1", deployment.port)):
        worker = deployment.start_query_worker("--no-requests")
        assert worker.wait_for_exit() == 1
    _loading, error = worker.output.splitlines()
    assert str(deployment.port) in error


@pytest.mark.chaos
def test_answers_report_an_outage_and_afterwards_the_same_client_continues(
    local_kafka, processes, topic, tmp_path
):
    with local_kafka(tmp_path / "kafka") as kafka:
        deployment = Deployment(processes, kafka.address, topic)
        deployment.start_ingest_worker()
        worker = deployment.start_query_worker()
        with deployment.create_client() as client:
            assert client.solve(after=client.produce(generate_blobs(100))).count == 100
            with deployment.create_client(timeout=5) as short_timeout_client:
                short_timeout_client.produce(np.full((1, 2), np.nan))
                kafka.stop()
                with pytest.raises(Unavailable, match="cannot write to topic"):
                    short_timeout_client.produce(generate_blobs(1))
            (problem,) = wait_until(lambda: get_status(deployment)["problems"], "the outage to be noticed")
            assert "Kafka does not respond" in problem
            assert send_http_request(deployment.port, "/v1/cost", {"centers": CENTERS}).json["problems"] == [
                problem
            ]
            kafka.start()
            assert client.solve(after=client.produce(generate_blobs(50))).count == 150
        wait_until(lambda: not get_status(deployment)["problems"], "the problem to clear")
        kafka.kill()
        assert worker.terminate_and_wait() == 0


@pytest.mark.chaos
def test_a_killed_workers_requests_move_to_the_others(deployment):
    deployment.start_ingest_worker()
    first = deployment.start_query_worker()
    with deployment.create_client() as client:
        receipt = client.produce(generate_blobs(100))
        assert client.solve(after=receipt).count == 100
        second = deployment.start_command("query", "--http-port", port := find_free_ports(1)[0])
        second.wait_for_output("ready")
        answered = "stream_coreset_request_seconds_count"
        wait_until(
            lambda: client.cost(CENTERS).count and read_metric(port, answered), "the second to take a share"
        )
        first.kill_process_group()
        assert {client.cost(CENTERS, after=receipt).count for _ in range(30)} == {100}


@pytest.mark.parametrize(
    ("metric", "power", "outliers"), [("cosine", 2, 0), ("haversine", 1, 0), ("euclidean", 2, 0.02)]
)
def test_other_metrics_objectives_and_outliers_work_end_to_end(deployment, metric, power, outliers):
    random, robust = np.random.default_rng(0), outliers > 0
    centers, new = np.array([[40.0, -74.0], [-33.0, 151.0], [50.0, 14.0]]), np.array([-60.0, -40.0])
    points = centers[random.integers(3, size=120_000)] + random.normal(size=(120_000, 2))
    times = NOON + np.arange(120_000) / 200
    points[108_001::20] = new + random.normal(size=(600, 2))
    if robust:
        points[::100] = random.uniform(1e4, 1e5, (1_200, 2))

    def compute_cost(rows, centers, weights=None):
        return reference.compute_cost(rows, centers, weights, metric, power, outliers)

    flags = ("--metric", metric, "--objective", "kmeans" if power == 2 else "kmedian", "--outliers", outliers)
    deployment.start_ingest_worker("--dimensions", 2, "--panes", "1m:1h", "--half-life", "2m", *flags, k=4)
    deployment.start_query_worker()
    early, steady = {"since": NOON + 30, "until": "2020-09-14T12:09Z"}, points[:108_000]
    with deployment.create_client() as client:
        # Newest first, so that the partitions end on different times and most points come late.
        receipt = Receipt()
        for rows in np.split(np.arange(120_000), 6)[::-1]:
            receipt += client.produce(points[rows], times=times[rows], ids=rows)
        solved = client.solve(3, after=receipt, **early)
        with pytest.raises(InvalidInput, match="exhaustive search would"):
            client.solve(k=20, algorithm="exhaustive")
        with pytest.raises(InvalidInput, match=r"ingest --outliers 0\.001"):
            client.cost(centers, outliers=0.001)
        lifted, assigned = client.lift(centers, **early), client.assign(points[:200], solved)
        for clusters in (solved, centers):  # few points are sent, and many are labelled in the client
            few, many = (client.assign(rows, clusters, **early) for rows in (points[:200], points))
            assert many.labels[:200].tolist() == few.labels.tolist()
            assert many.distances[:200] == pytest.approx(few.distances, rel=1e-3, abs=1e-3)
        assert client.cost(centers, **early).value == pytest.approx(compute_cost(steady, centers), rel=0.015)
        decayed = compute_cost(points, centers, 0.5 ** ((times[-1] - times) / 120))
        assert client.cost(centers).value == pytest.approx(decayed, rel=0.015)
        exemplars = client.exemplars(solved, **early)
        changed = client.compare(NOON + 540, NOON + 600, k=4)

    for answer in (solved, lifted):
        assert (answer.count, answer.since, answer.radius is not None) == (
            108_000,
            format_instant(NOON),
            robust,
        )
        assert compute_cost(steady, answer.centers) <= 1.05 * compute_cost(steady, centers)
    assert (assigned.labels[::100] == -1).all() == robust
    assert np.isin(assigned.labels, solved.ids).mean() > 0.9
    assert bool(exemplars.outliers.ids) == robust
    for sampled in (*exemplars.clusters, exemplars.outliers):
        assert sampled.rows.tolist() == points[sampled.ids].tolist()
    (appeared,) = [change for change in changed.changes if change.kind == "appeared"]
    assert reference.compute_distances([appeared.center], [*centers, new], metric).argmin() == 3
    assert (changed.earlier.count, changed.later.count) == (12_000, 12_000)
