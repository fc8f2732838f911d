import json
import re
import signal

import numpy as np
import pytest
from confluent_kafka import Producer

from stream_coreset.client import Receipt
from stream_coreset.queries.requests import Position
from tests.support.ingest import NO_LOGGING, compute_numpy_cost
from tests.support.processes import TIMEOUT_SECONDS
from tests.support.query import CENTERS, Deployment, generate_blobs


@pytest.fixture
def deployment(processes, brokers, topic):
    return Deployment(processes, brokers, topic)


def parse_json_output(process) -> dict:
    assert process.returncode == 0
    return json.loads(process.output.splitlines()[-1])


def test_from_a_file_to_its_centres_and_their_cost(deployment, tmp_path):
    ingest = deployment.start_ingest_worker()
    deployment.start_query_worker()
    watch = deployment.start_command("watch", "--centers")
    points = generate_blobs(30_000)
    np.savetxt(tmp_path / "points.csv", points, delimiter=",", header="x,y", comments="")
    np.save(tmp_path / "wide.npy", np.zeros((5, 3)))
    (tmp_path / "stray.csv").write_text("x,y\n1,2\n3,?\n")
    ingest.wait_for_output("ready")
    with deployment.create_client() as client:
        client.coreset()

    assert re.search(
        "has the 3 coordinates .* but 2 are needed", deployment.run_command("produce", "wide.npy").output
    )
    assert "row 2 has no value in 'y'" in deployment.run_command("produce", "stray.csv").output
    sent = parse_json_output(deployment.run_command("produce", "points.csv", "--wait", "--json"))
    assert (sent["count"], sent["status"]["count"], sent["status"]["rejected"]) == (30_000, 30_000, 0)
    assert "30,000 points in 2 partitions" in deployment.run_command("status").output
    assert parse_json_output(deployment.run_command("watch", "--updates", 1, "--json"))["count"] == 30_000
    watch.wait_for_output("30,000 points")
    watch.wait_for_output("share")
    watch.send_signal(signal.SIGINT)
    assert watch.wait_for_exit() == 0

    with deployment.create_client() as client:
        client.cost(CENTERS, after=Receipt(0, tuple(Position(**position) for position in sent["after"])))
    solved = parse_json_output(deployment.run_command("solve", "--json"))
    (tmp_path / "solved.json").write_text(json.dumps(solved))
    truth = compute_numpy_cost(points, 1.0, np.array(solved["centers"]))
    assert truth <= 1.01 * compute_numpy_cost(points, 1.0, CENTERS)
    assert parse_json_output(deployment.run_command("cost", "solved.json", "--json"))[
        "value"
    ] == pytest.approx(truth, rel=0.02)
    assert "from 30,000 points" in deployment.run_command("lift", "solved.json").output


def test_named_centres_are_matched_to_the_streams_fields(deployment, tmp_path):
    deployment.start_ingest_worker("--format", "json", "--fields", "lat,lon", "--raw-units")
    deployment.start_query_worker()
    producer = Producer({"bootstrap.servers": deployment.brokers, **NO_LOGGING})
    producer.produce(deployment.topic, b'{"lon": 100, "lat": 1}', partition=0)
    assert producer.flush(TIMEOUT_SECONDS) == 0
    with deployment.create_client() as client:
        client.cost([[0, 0]], after=Receipt(1, (Position(0, 1),)))
    (tmp_path / "centres.csv").write_text("lon,lat\n103,5\n")
    assert "cost 25 " in deployment.run_command("cost", "centres.csv").output
