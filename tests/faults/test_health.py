"""What real workers report about real faults. tests/service/test_health.py has the thresholds."""

import math

import pytest

from stream_coreset.client import Client
from stream_coreset.formats.messages.packed import pack_points
from stream_coreset.kafka.local_broker import find_free_ports
from tests.support.ingest import get_query_status, read_ingest_metric
from tests.support.processes import http_get, wait_until
from tests.support.query import read_metric


def start_workers(harness) -> tuple:
    """Return the ingest worker, its port and the query worker's port, once both report a healthy stream."""
    ingest_port, query_port = find_free_ports(2)
    worker = harness.start_worker("--http-port", ingest_port)
    harness.processes.start_process(
        "query", harness.topic, "--brokers", harness.brokers, "--http-port", query_port
    )
    harness.produce_points(100)
    wait_until_healthy(ingest_port, query_port)
    return worker, ingest_port, query_port


def wait_until_healthy(ingest_port: int, query_port: int) -> None:
    def is_healthy() -> bool:
        status = get_query_status(query_port) or {}
        return (status.get("lag"), status.get("problems"), http_get(ingest_port, "/readyz")[0]) == (
            0,
            [],
            200,
        )

    wait_until(is_healthy, "a healthy stream")


def wait_for_problem(query_port: int, text: str) -> dict:
    def find_status() -> dict | None:
        status = get_query_status(query_port)
        return status if any(text in problem for problem in status["problems"]) else None

    status = wait_until(find_status, repr(text))
    assert read_metric(query_port, "stream_coreset_snapshot_problems") >= 1
    return status


def test_lag_counts_input_behind_an_open_transaction_and_a_stopped_worker_is_a_problem(
    create_harness, brokers
):
    harness, (port,) = create_harness(brokers, partitions=1), find_free_ports(1)
    worker = harness.start_worker("--http-port", port)
    producer = harness.create_producer(**{"transactional.id": harness.topic})
    producer.init_transactions()
    producer.begin_transaction()
    for _ in range(3):
        harness.send_message(0, pack_points(harness.generate_points(1)), None, producer)
    harness.flush_producer(producer)
    worker.wait_for_output("ready")
    wait_until(lambda: read_ingest_metric(port, "lag") == 3, "the worker's lag")
    with Client(brokers, harness.topic) as client:
        assert client.status().lag == 3
        assert worker.terminate_and_wait() == 0
        wait_until(
            lambda: client.status().problems == ["partition 0: the ingest worker has stopped"], "the problem"
        )


@pytest.mark.chaos
def test_an_open_transaction_and_a_killed_worker_are_reported_everywhere(create_harness, brokers):
    harness = create_harness(brokers, partitions=1)
    worker, ingest_port, query_port = start_workers(harness)
    producer = harness.create_producer(
        **{"transactional.id": harness.topic, "transaction.timeout.ms": 300_000}
    )
    producer.init_transactions()
    producer.begin_transaction()
    harness.produce_points(10, producer=producer)

    assert wait_for_problem(query_port, "open transaction")["lag"] == 1
    assert http_get(ingest_port, "/readyz")[0] == 503
    assert read_ingest_metric(ingest_port, "stalled") == 1
    assert (
        "open transaction"
        in harness.processes.run_process("status", harness.topic, "--brokers", brokers).output
    )
    producer.commit_transaction()
    wait_until_healthy(ingest_port, query_port)

    worker.kill_process_group()
    assert wait_for_problem(query_port, "overdue")["rate"] is None


@pytest.mark.chaos
def test_a_broker_outage_makes_the_lag_unknown(create_harness, local_kafka, tmp_path):
    with local_kafka(tmp_path / "kafka") as kafka:
        _, ingest_port, query_port = start_workers(create_harness(kafka.address, partitions=1))
        kafka.kill()
        status = wait_for_problem(query_port, "Kafka does not respond")
        assert (status["lag"], status["lags"]) == (None, [{"partition": 0, "messages": None}])
        assert math.isnan(read_metric(query_port, "stream_coreset_snapshot_lag_messages"))
        assert math.isnan(read_ingest_metric(ingest_port, "lag"))
        wait_until(lambda: http_get(ingest_port, "/readyz")[0] == 503, "the ingest worker to be unready")
        kafka.start()
        wait_until_healthy(ingest_port, query_port)


@pytest.mark.chaos
def test_input_waiting_for_the_schema_registry_is_a_problem_with_its_cause(create_harness, brokers, registry):
    harness = create_harness(brokers, partitions=1)
    ingest_port, query_port = find_free_ports(2)
    x, y = ({"name": name, "type": "double"} for name in "xy")
    messages = [registry.create_avro_serializer(*fields)({"x": 1, "y": 2}) for fields in ((x, y), (y, x))]
    harness.send_message(0, messages[0], None)
    harness.flush_producer()
    flags = ("--format", "avro", "--fields", "x,y", "--schema-registry", registry.url)
    harness.start_worker(*flags, "--http-port", ingest_port, DIMENSIONS="2")
    harness.processes.start_process("query", harness.topic, "--brokers", brokers, "--http-port", query_port)
    wait_until_healthy(ingest_port, query_port)

    registry.status = 503
    harness.send_message(0, messages[1], None)
    harness.flush_producer()
    assert (
        wait_for_problem(query_port, "HTTP status 503")["lag"] == read_ingest_metric(ingest_port, "lag") == 1
    )
    assert http_get(ingest_port, "/readyz")[0] == 503
    registry.status = 200
    wait_until_healthy(ingest_port, query_port)
    assert get_query_status(query_port)["count"] == 2
