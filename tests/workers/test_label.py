"""The label worker on a real broker."""

import json
import os
import random
import re
import signal
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import stream_coreset as sc
from stream_coreset.client import Client
from stream_coreset.formats.messages.packed import pack_points
from stream_coreset.kafka.local_broker import find_free_ports
from tests.support.ingest import create_admin_client
from tests.support.labels import (
    check_order_labels,
    read_json_records,
    send_orders,
    start_label_worker,
    start_order_ingest,
    wait_for_labels,
)
from tests.support.processes import http_get, wait_until

DAY_SECONDS, FIRST_DAY = 86_400, 19_000
RESTARTING_COMMAND = sys.executable, str(Path(__file__).parents[1] / "support" / "restart_on_exit.py")


def get_prices_by_id(model):
    return {
        int(id_): round(center["price"], -2)
        for id_, center in zip(model.ids, model.center_values, strict=True)
    }


def test_each_message_is_labelled_once_across_a_kill_a_refresh_and_a_pin(harness, tmp_path):
    send_orders(harness, 2000)
    start_order_ingest(harness)
    harness.wait_for_offsets(harness.end_offsets)
    worker = start_label_worker(harness, "--from-start")
    wait_for_labels(harness)
    send_orders(harness, 4000, seed=1)
    worker.wait_for_output("using model_version 2")
    worker.kill_process_group()
    send_orders(harness, 1000, seed=2)

    saved = read_json_records(harness, harness.names.models)[0] | {"ids": [70, 80, 90], "next_id": 91}
    (tmp_path / "pinned.json").write_text(json.dumps(saved))
    worker = start_label_worker(harness, "--solution", "pinned.json")
    labels, models = check_order_labels(harness)

    assert get_prices_by_id(models[1]) == get_prices_by_id(models[2])
    assert sorted(get_prices_by_id(models[1]).values()) == [100, 300, 900]
    assert {label["cluster"] for label in labels if label["id"].startswith("order-2-")} == {70, 80, 90}
    assert worker.terminate_and_wait() == 0


def test_serve_labels_and_writes_each_alert_once(harness, tmp_path):
    (port,), rng, cluster = find_free_ports(1), np.random.default_rng(0), ("--brokers", harness.brokers)

    def send_day(day, *extra_points):
        points = np.concatenate([harness.generate_points(600), *extra_points]).astype(np.float32)
        for partition, half in enumerate(np.array_split(rng.permutation(points), 2)):
            timestamp = (FIRST_DAY + day) * DAY_SECONDS * 1000 + 1
            harness.send_message(partition, pack_points(half), half, timestamp=timestamp)
        harness.flush_producer()

    for day in range(12):
        send_day(day, *([rng.normal(2000, 5, (60, 4))] if day == 10 else []))
    options = "-k", 5, "--panes", "1d:30d", "--dimensions", 4, "--http-port", port, "--session-timeout", 3
    server = harness.processes.start_process("serve", harness.topic, "--label", *cluster, *options)
    labels = wait_for_labels(harness)
    assert sum(len(label["cluster"]) for label in labels) == 12 * 600 + 60

    saved = harness.processes.run_process("model", harness.topic, *cluster, "--save", tmp_path / "model.json")
    served, stored = (
        json.loads(http_get(port, "/v1/model")[1]),
        read_json_records(harness, harness.names.models),
    )
    assert served["centers"] == stored[served["model_version"] - 1]["centers"]
    assert "model_version" in saved.output
    assert sc.loads((tmp_path / "model.json").read_bytes()).detector.score_rows([[9000] * 4])[0] > 0.99

    with Client(harness.brokers, harness.topic, timeout=120) as client:
        wait_until(lambda: client.status().count == 12 * 600 + 60, "every row to be counted")
        points = [*harness.generate_points(1).tolist(), [9000] * 4]
        scores = client.score(points).scores
        np.testing.assert_array_equal(scores, client.detector().to_detector().score_rows(points))
        assert scores[0] < scores[1] and scores[1] > 0.99
        assert list(client.anomalies(1).rows[0].record.values()) == pytest.approx([2000] * 4, abs=30)
        (queried,) = client.alerts("2022-01-18", "2022-01-19").alerts

    watch = harness.processes.run_process(
        "watch", harness.topic, *cluster, "--alerts", "--updates", 1, "--json"
    )
    alert = json.loads(watch.output.splitlines()[-1])
    assert (alert["kind"], alert["since"][:10]) == ("appeared", "2022-01-18")
    assert (queried.kind, queried.center_values) == ("appeared", pytest.approx(alert["center"], abs=10))
    assert list(alert["center"].values()) == pytest.approx([2000] * 4, abs=10)
    wait_until(lambda: 'alerts_total{kind="appeared"} 1.0' in http_get(port, "/metrics")[1], "the metric")
    assert "not enough history" in server.output
    assert server.terminate_and_wait() == 0

    # Without the group's offsets, a new worker judges every window again and finds the alert stored.
    admin, group = create_admin_client(harness.brokers), harness.names.label_group
    admin.delete_consumer_groups([group])[group].result()
    start_label_worker(harness, "--from-start", "--http-port", port)
    wait_until(lambda: 'outcome="judged"} 4.0' in http_get(port, "/metrics")[1], "the windows to be judged")
    assert read_json_records(harness, harness.names.alerts) == [alert]
    assert len(read_json_records(harness, harness.names.labels)) == len(labels)

    assert harness.run_reset().returncode == 0
    marker = read_json_records(harness, harness.names.models)[-1]
    assert (marker["definition"], "centers" in marker) == (None, False)


@pytest.mark.chaos
@pytest.mark.timeout(1200)
def test_twenty_random_kills_and_rebalances_leave_exactly_one_label_for_each_message(create_harness, brokers):
    harness, rng, seeds = create_harness(brokers, partitions=4), random.Random(0), iter(range(1, 10**6))
    send_orders(harness, 1000)
    start_order_ingest(harness)
    supervisors = [start_label_worker(harness, "--from-start", command=RESTARTING_COMMAND) for _ in range(2)]

    def find_labelling_child(supervisor):
        match = re.match(r"(\d+).*labelling from", supervisor.output.rpartition("started child ")[2], re.S)
        return match and int(match[1])

    def double_rows_and_wait_for_model():
        model_count = len(read_json_records(harness, harness.names.models))
        send_orders(harness, sum(harness.end_offsets.values()) + 100, next(seeds))
        wait_until(lambda: len(read_json_records(harness, harness.names.models)) > model_count, "a new model")

    with harness.produce_in_background(lambda: send_orders(harness, 4, next(seeds))):
        for kill_index in range(20):
            supervisor = supervisors[kill_index % 2]
            child_id = wait_until(partial(find_labelling_child, supervisor), "a worker to own a partition")
            if kill_index in (0, 6, 13):
                double_rows_and_wait_for_model()
            time.sleep(rng.uniform(0, 3))
            if kill_index == 10:  # a zombie, which resumes after its partitions have moved
                os.kill(child_id, signal.SIGSTOP)
                time.sleep(10)
                os.kill(child_id, signal.SIGCONT)
                time.sleep(3)
            os.kill(child_id, signal.SIGKILL)
            supervisor.wait_for_output("started child", kill_index // 2 + 2)
    labels, models = check_order_labels(harness)

    exit_codes = [re.findall(r"child exited with (\S+)", supervisor.output) for supervisor in supervisors]
    assert exit_codes == [["-9"] * 10] * 2
    assert len({label["model_version"] for label in labels}) > 2
    assert all(get_prices_by_id(model) == get_prices_by_id(models[1]) for model in models.values())
    print(f"{len(labels):,} labels from {len(models)} model versions")
