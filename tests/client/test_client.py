import asyncio
import subprocess
import sys
import uuid

import msgpack
import numpy as np
import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from stream_coreset.client import AsyncClient, Client, Receipt
from stream_coreset.errors import CoresetError, InvalidInput, TimedOut, TooLarge, Unavailable, Unreachable
from stream_coreset.kafka.local_broker import find_free_ports
from stream_coreset.queries.requests import Position
from tests.support.ingest import NO_LOGGING, compute_numpy_cost, count_partitions, read_all_records
from tests.support.processes import TIMEOUT_SECONDS, ProcessManager, wait_until
from tests.support.query import CENTERS, Deployment, generate_blobs


@pytest.fixture(scope="module")
def deployment(brokers, tmp_path_factory):
    with ProcessManager(tmp_path_factory.mktemp("workers")) as processes:
        running = Deployment(processes, brokers, f"points-{uuid.uuid4().hex[:10]}")
        for worker in (running.start_ingest_worker(), running.start_query_worker()):
            worker.wait_for_output("ready")
        yield running


@pytest.fixture
def client(deployment):
    with deployment.create_client() as opened:
        yield opened


def test_responses_after_a_receipt_count_exactly_its_points(client):
    before = client.coreset()
    points = generate_blobs(200_000)
    receipt = client.produce(points[:150_000]) + client.produce(points[150_000:].astype(np.float32))
    assert (receipt.count, [position.partition for position in receipt.positions]) == (200_000, [0, 1])

    solution = client.solve(k=np.int64(3), after=receipt)
    assert solution.count == before.count + 200_000
    assert compute_numpy_cost(points, 1.0, solution.centers) <= 1.01 * compute_numpy_cost(
        points, 1.0, CENTERS
    )
    exact_cost = compute_numpy_cost(points, 1.0, CENTERS) + before.cost(CENTERS).value
    assert client.cost(CENTERS, after=receipt).value == pytest.approx(exact_cost, rel=0.02)
    assert np.allclose(client.lift(CENTERS + 1, after=receipt).centers, CENTERS, atol=0.5)
    assert client.coreset(after=receipt).count == client.status(after=receipt).count == solution.count


def test_weights_times_and_ids_travel_with_their_rows(brokers, topic):
    times = np.array(["2020-01-01T00:00:00.5"], "datetime64[ms]")
    with Client(brokers, topic) as client:
        client.create_topic(1)
        client.produce([[1, 2]], [3], times, ["first"])
    (record,) = read_all_records(brokers, topic)
    message = msgpack.unpackb(record.value())
    columns = [np.frombuffer(message[name]).tolist() for name in ("data", "weights", "times")]
    assert (columns, message["ids"]) == ([[1, 2], [3], [1_577_836_800.5]], ["first"])


def test_a_request_and_a_reply_of_megabytes_pass_a_broker_with_default_limits(client):
    centers = generate_blobs(16_000)
    response = client.exemplars(centers, n=2, after=client.produce(centers))
    assert [cluster.center.tolist() for cluster in response.clusters] == centers.tolist()
    saved = {"centers": np.c_[centers, np.zeros((16_000, 8))], "fields": [f"{n}" for n in range(10)]}
    with pytest.raises(InvalidInput, match="`centers` has 10 dimensions"):
        client.cost(saved)


@pytest.mark.parametrize("count", [100, 300_000])
def test_any_number_of_points_is_labelled(client, count):
    points = generate_blobs(count)
    response = client.assign(points, CENTERS)
    distances = np.linalg.norm(points[:, None] - CENTERS, axis=2)
    assert np.array_equal(response.labels, distances.argmin(axis=1))
    assert np.allclose(response.distances, distances.min(axis=1), rtol=1e-3, atol=1e-3)
    points[-1] = np.nan
    with pytest.raises(InvalidInput, match="points"):
        client.assign(points, CENTERS)


def test_a_client_keeps_producing_after_kafka_refused_a_batch(brokers, topic):
    admin = AdminClient({"bootstrap.servers": brokers, **NO_LOGGING})
    admin.create_topics([NewTopic(topic, 1, config={"max.message.bytes": "1000"})])[topic].result(
        TIMEOUT_SECONDS
    )
    with Client(brokers, topic) as client:
        client.create_topic(1)  # returns once the broker has heard of it
        client.produce([[1, 2]])
        with pytest.raises(Unavailable, match="cannot write to topic"):
            client.produce(generate_blobs(1_000))
        assert client.produce([[3, 4]]).positions == (Position(0, 2),)


def test_a_workers_error_is_raised_with_the_field(client):
    with pytest.raises(InvalidInput, match="`centers` has 3 dimensions"):
        client.cost([[1, 2, 3]])
    with pytest.raises(TooLarge):
        client.cost(np.zeros((300, 16_000)))


def test_many_calls_share_a_client_and_one_that_waits_blocks_no_other(deployment):
    async def send_requests():
        async with AsyncClient(deployment.brokers, deployment.topic, timeout=TIMEOUT_SECONDS) as client:
            waiting = asyncio.create_task(client.solve(after=Receipt(1, (Position(0, 10**9),))))
            responses = await asyncio.gather(*(client.assign([[n, 0]], [[0, 0]]) for n in range(40)))
            assert not waiting.done()
            waiting.cancel()
        return [response.distances[0] for response in responses]

    assert asyncio.run(send_requests()) == pytest.approx(range(40))


def test_a_subscriber_gets_each_newer_coreset(client):
    coresets = client.subscribe()
    counts = [next(coresets).count]
    for _ in range(2):
        client.produce(generate_blobs(10))
        counts.append(next(coresets).count)
    assert np.diff(counts).tolist() == [10, 10]


def test_a_subscriber_to_the_centres_receives_stable_cluster_ids(client):
    solved = client.solve(after=client.produce(generate_blobs(1_000)))
    named = dict(zip([5, 3, 8], solved.centers, strict=True))
    saved = {"centers": solved.centers, "ids": list(named), "radii": solved.radii, "next_id": 9}
    solutions = client.subscribe(previous=saved)
    first = next(solutions)
    client.produce(CENTERS[[2]] + np.random.default_rng(0).normal(size=(300_000, 2)))
    last = wait_until(
        lambda: (found := next(solutions)).count == first.count + 300_000 and found, "the points"
    )
    for found in (first, last):
        assert np.allclose([named[name] for name in found.ids], found.centers, atol=0.5)
    assert not np.allclose(first.shares, last.shares, atol=0.05)


def test_a_clients_labels_come_from_one_solve_until_it_waits_for_newer_points(client):
    receipt = client.produce(generate_blobs(100))
    first = client.assign(CENTERS, after=receipt)
    newer = client.produce(generate_blobs(100))
    client.solve(after=newer)
    again, renewed = client.assign(CENTERS, after=receipt), client.assign(CENTERS, after=newer)
    assert (again.count, again.distances.tolist()) == (first.count, first.distances.tolist())
    assert (renewed.count, renewed.labels.tolist()) == (first.count + 100, first.labels.tolist())


def test_closing_a_client_ends_a_subscription_that_is_waiting(deployment):
    async def close_while_subscribed():
        client = AsyncClient(deployment.brokers, deployment.topic, timeout=TIMEOUT_SECONDS)
        coresets = client.subscribe()
        await anext(coresets)

        async def consume_coresets():
            async for _ in coresets:
                pass

        consumer_task = asyncio.create_task(consume_coresets())
        await asyncio.sleep(0)
        await client.close()
        await consumer_task

    with pytest.raises(CoresetError, match="closed during the call"):
        asyncio.run(close_while_subscribed())


def test_points_that_are_never_counted_time_out_with_the_cause(deployment):
    with (
        deployment.create_client(timeout=4) as client,  # long enough to read the snapshots first
        pytest.raises(TimedOut, match=r"partition 0 is counted to offset [\d,]+ of 1,000,000,000"),
    ):
        client.coreset(after=Receipt(1, (Position(0, 10**9),)))


def test_with_no_worker_a_client_times_out_with_the_cause_and_creates_no_topic(brokers, topic):
    with Client(brokers, topic, timeout=0.5) as client:
        with pytest.raises(TimedOut, match=f"no query worker answered.*stream-coreset query {topic}"):
            client.solve()
        with pytest.raises(TimedOut, match="is an ingest worker running"):
            client.coreset()
    assert not any(count_partitions(brokers, f"{topic}.{own}") for own in ("snapshots", "queries", "replies"))


@pytest.fixture
def unconnected_client():
    with Client(f"127.0.0.1:{find_free_ports(1)[0]}", "points") as client:
        yield client


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda client: client.produce([[1, 2], [3]]), "points"),
        (lambda client: client.produce([["a"]]), "points"),
        (lambda client: client.produce(np.zeros((2, 2, 2))), "points"),
        (lambda client: client.produce([[1, 2]], weights=[1, 2]), "weights"),
        (lambda client: client.produce([[1, 2]], ids=[1.5]), "ids"),
        (lambda client: client.cost([[np.nan]]), "centers"),
        (lambda client: client.solve(k=0), r"\$\.k"),
        (lambda client: client.solve(k=range(5, 2)), "range of k"),
        (lambda client: client.solve(previous={"centers": [[1]]}), "ids"),
        (lambda client: client.solve(sinse="1m"), "sinse"),
        (lambda client: client.solve(group="\udcff"), "group"),
        (lambda client: client.compare("1h", offset="soon"), "offset"),
    ],
)
def test_bad_arguments_are_rejected_before_anything_is_sent(unconnected_client, call, named):
    with pytest.raises(InvalidInput, match=named):
        call(unconnected_client)


def test_an_absent_broker_and_a_closed_client_report_the_cause(unconnected_client):
    with pytest.raises(Unreachable, match="cannot connect to Kafka"):
        unconnected_client.produce([[1]])
    unconnected_client.close()
    with pytest.raises(CoresetError, match="closed"):
        unconnected_client.status()


def test_a_script_that_leaves_its_subscription_open_exits_without_errors(deployment):
    script = (
        "import sys\n"
        "from stream_coreset.client import Client\n"
        "with Client(*sys.argv[1:]) as client:\n"
        "    views = client.views()\n"
        "    next(views)\n"
        "    client.cost([[0, 0]], after=client.produce([[0, 0]]))\n"
        "with Client(*sys.argv[1:]) as client:\n"
        "    next(client.views())\n"
        "assert 'numba' not in sys.modules and 'faust' not in sys.modules\n"
    )
    command = [sys.executable, "-c", script, deployment.brokers, deployment.topic]
    process = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert (process.returncode, process.stderr) == (0, "")
