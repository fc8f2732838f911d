"""Checks a stream's labels against its input and its stored models, with confluent-kafka."""

import json
import time
from collections import defaultdict

import msgspec
import numpy as np

import stream_coreset as sc
from stream_coreset.storage.alerts import AlertRecord
from tests.support.ingest import count_partitions, read_all_records
from tests.support.orders import generate_orders
from tests.support.processes import wait_until


def start_label_worker(harness, *flags, **options):
    timing = "--session-timeout", 3, "--refresh-interval", 0.2
    return harness.processes.start_process(
        "label", harness.topic, "--brokers", harness.brokers, *timing, *flags, **options
    )


def start_order_ingest(harness):
    return harness.processes.start_process(
        "ingest", harness.topic, "--brokers", harness.brokers, "-k", 3, "--publish-interval", 0.2
    )


def send_orders(harness, row_count, seed=0):
    table = generate_orders(row_count, seed)[0].drop("at")
    for index, row in enumerate(table.iter_rows(named=True)):
        value = json.dumps(row).encode()
        harness.send_message(index % harness.partitions, value, None, key=f"order-{seed}-{index}")
    harness.flush_producer()


def read_json_records(harness, topic):
    """Return the committed values of one of the stream's topics; none before it exists."""
    partition_count = count_partitions(harness.output_brokers, topic)
    records = read_all_records(harness.output_brokers, topic, partition_count) if partition_count else []
    return [json.loads(record.value()) for record in records if record.value() is not None]


def wait_for_labels(harness):
    """Return the labels once the last message of every partition has one."""

    def read_complete_labels():
        assert all(process.poll() != 1 for process in harness.processes.started)
        time.sleep(0.5)  # Each read creates clients.
        labels = read_json_records(harness, harness.names.labels)
        ends = {label["partition"]: label["offset"] + 1 for label in labels}
        return labels if ends == harness.end_offsets else None

    return wait_until(read_complete_labels, "the last messages' labels")


def check_order_labels(harness):
    """Assert that each order has one label, under its key, equal to what its model gives offline."""
    wait_for_labels(harness)
    inputs = read_all_records(harness.brokers, harness.topic, harness.partitions)
    outputs = read_all_records(harness.output_brokers, harness.names.labels, harness.partitions)
    messages = {(message.partition(), message.offset()): message for message in inputs}
    labels = [json.loads(record.value()) for record in outputs]
    assert sorted((label["partition"], label["offset"]) for label in labels) == sorted(messages)
    pairs_by_version = defaultdict(list)
    for record, label in zip(outputs, labels, strict=True):
        message = messages[label["partition"], label["offset"]]
        assert record.key() == message.key() == label["id"].encode()
        pairs_by_version[label["model_version"]].append((json.loads(message.value()), label))
    stored_models = read_json_records(harness, harness.names.models)
    models = {model["model_version"]: sc.loads(json.dumps(model).encode()) for model in stored_models}
    assert list(models) == list(range(1, len(stored_models) + 1))
    for version, pairs in pairs_by_version.items():
        rows, model = [row for row, _ in pairs], models[version]
        clusters, distances = model.assign(rows)
        expected = {"cluster": clusters, "distance": distances, "score": model.detector.score_rows(rows)}
        for name, values in expected.items():
            np.testing.assert_array_equal([label[name] for _, label in pairs], values)
    return labels, models


def encode_alert(example_id, value):
    numbers = dict.fromkeys(("share", "weight", "usual_low", "usual_high", "significance"), 0.0)
    texts = {"id": "", "message": "", "kind": "appeared", "since": "2024-01-01", "until": "2024-01-02"}
    values = {"center_values": {"column": value}, "typical_values": {}, "features": {}}
    return msgspec.json.encode(AlertRecord(**numbers, **texts, **values, example_ids=[example_id]))
