"""A running label worker across operations on its stream, added partitions and a broker outage."""

import itertools
import json

import pytest

import stream_coreset as sc
from tests.support.labels import (
    check_order_labels,
    read_json_records,
    send_orders,
    start_label_worker,
    start_order_ingest,
    wait_for_labels,
)
from tests.support.orders import generate_orders
from tests.support.processes import wait_until

pytestmark = pytest.mark.timeout(900)


class LabelledOrders:
    """A topic of orders with an ingest worker and a label worker."""

    def __init__(self, harness):
        self.harness, self._seeds = harness, itertools.count(1)
        send_orders(harness, 1000)
        self.ingest = start_order_ingest(harness)
        harness.wait_for_offsets(harness.end_offsets)
        self.worker = start_label_worker(harness, "--from-start")
        wait_for_labels(harness)

    def run_command(self, name, *arguments):
        words = name, self.harness.topic, *arguments, "--brokers", self.harness.brokers
        process = self.harness.processes.run_process(*words)
        assert process.returncode == 0, process.output

    def label_with_model(self, is_expected):
        """Wait for a model that passes `is_expected`, and return it once it has labelled new orders."""

        def find_model():
            model = read_json_records(self.harness, self.harness.names.models)[-1]
            return model if model["definition"] and is_expected(model) else None

        model = wait_until(find_model, "a new model")
        self.worker.wait_for_output(f"using model_version {model['model_version']}")
        send_orders(self.harness, 30, seed := next(self._seeds))
        labels = [label for label in wait_for_labels(self.harness) if f"order-{seed}-" in str(label["id"])]
        assert len(labels) == 30 and min(label["model_version"] for label in labels) >= model["model_version"]
        assert {label["cluster"] for label in labels} <= set(model["ids"])
        return model

    def assert_one_label_each(self):
        positions = sorted((label["partition"], label["offset"]) for label in wait_for_labels(self.harness))
        ends = sorted(self.harness.end_offsets.items())
        assert positions == [(partition, offset) for partition, end in ends for offset in range(end)]
        assert self.worker.terminate_and_wait() == 0


def get_ids_by_price(model):
    return {
        round(row["price"], -2): id_ for id_, row in zip(model["ids"], model["center_values"], strict=True)
    }


def test_labelling_continues_on_added_partitions_and_after_an_erasure(harness):
    orders = LabelledOrders(harness)
    first = orders.label_with_model(lambda _: True)
    harness.add_partitions(3)
    send_orders(harness, 30, seed=100)
    check_order_labels(harness)
    harness.wait_for_offsets(harness.end_offsets)
    orders.run_command("erase", "--id", "order-0-5", "--yes")
    assert get_ids_by_price(orders.label_with_model(lambda model: model["erasure_time"])) == get_ids_by_price(
        first
    )
    orders.assert_one_label_each()


@pytest.mark.chaos
def test_labelling_continues_across_import_change_reset_and_unpin(harness, tmp_path):
    orders = LabelledOrders(harness)
    first = orders.label_with_model(lambda _: True)
    history = sc.CoresetStream(3, features="auto", seed=0).update(generate_orders(3000, 200)[0].drop("at"))
    (tmp_path / "history").write_bytes(sc.dumps(history))
    orders.run_command("import", tmp_path / "history")
    assert get_ids_by_price(orders.label_with_model(lambda model: model["count"] > 4000)) == get_ids_by_price(
        first
    )
    orders.run_command("change", "-k", 4, "--exclude-columns", "delay", "--yes")
    changed = orders.label_with_model(lambda model: len(model["ids"]) == 4)
    assert "delay" not in changed["center_values"][0] and set(first["ids"]) < set(changed["ids"])

    (tmp_path / "pinned.json").write_text(json.dumps(changed | {"ids": [70, 80, 90, 95], "next_id": 96}))
    for flags, is_pinned in ((("--solution", "pinned.json"), True), (("--unpin",), False)):
        assert orders.worker.terminate_and_wait() == 0
        orders.worker = start_label_worker(harness, *flags)
        model = orders.label_with_model(lambda model: model["pinned"] == is_pinned)  # noqa: B023
        assert model["ids"] == [70, 80, 90, 95]

    assert orders.ingest.terminate_and_wait() == 0
    orders.run_command("reset", "--yes")
    send_orders(harness, 30, seed=100)
    start_order_ingest(harness)
    rebuilt = orders.label_with_model(lambda model: len(model["ids"]) == 3)
    assert rebuilt["model_version"] > model["model_version"] and rebuilt["ids"] == [0, 1, 2]
    orders.assert_one_label_each()


@pytest.mark.chaos
def test_labels_are_exact_across_a_broker_outage(create_harness, local_kafka, tmp_path):
    with local_kafka(tmp_path / "kafka") as kafka:
        harness, seeds = create_harness(kafka.address), itertools.count(100)
        orders = LabelledOrders(harness)
        with harness.produce_in_background(lambda: send_orders(harness, 4, next(seeds))):
            wait_until(lambda: len(read_json_records(harness, harness.names.labels)) > 1020, "live labels")
            kafka.kill()
            kafka.start()
        send_orders(harness, 3000, next(seeds))
        orders.label_with_model(lambda model: model["model_version"] > 1)
        check_order_labels(harness)
        orders.assert_one_label_each()
