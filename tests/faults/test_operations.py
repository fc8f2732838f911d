"""`erase`, `change`, `export`, `import` and moves on a real broker: under load, killed, and on its disk."""

import asyncio
import json
import signal
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from confluent_kafka import Producer
from typer.testing import CliRunner

import stream_coreset as sc
from stream_coreset.cli.app import app
from stream_coreset.client import Client
from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.operations import read_stored_stream
from stream_coreset.kafka.topics import COMPACTED_CONFIG
from tests.support.ingest import (
    IngestHarness,
    build_signal_command,
    compute_numpy_cost,
    create_topic,
    read_all_records,
)
from tests.support.labels import encode_alert
from tests.support.processes import wait_until
from tests.support.sales import START, generate_sales, get_points

FLAGS = ("--format", "json", "--fields", "price,mass", "--id-field", "id", "--time-field", "at")
PANES = "1h:5d,1d:400d"
DAY = 86_400
STEPS = ("_lock_partitions", "_verify_lock", "_send_records", "_commit_transaction")
SHORT_DEADLINE = COMPACTED_CONFIG | {
    "max.compaction.lag.ms": "1000",
    "min.compaction.lag.ms": "0",
    "delete.retention.ms": "1000",
    "file.delete.delay.ms": "0",
}
SHORT_RETENTION = {"retention.ms": "5000", "segment.ms": "1000", "file.delete.delay.ms": "0"}
# Each pass clears the whole buffer, which by default has 128 MiB.
FAST_CLEANER = {
    "log.cleaner.backoff.ms": 100,
    "log.cleaner.threads": 3,
    "log.cleaner.dedupe.buffer.size": 6 * 2**20,
    "log.retention.check.interval.ms": 500,
}

# Each command and worker is a process that loads the kernels.
pytestmark = pytest.mark.timeout(1800)


class SalesStream:
    """Produces sales to a harness's topic, and runs commands on its stream."""

    def __init__(self, harness, first=0, start=START):
        self.harness, self.sales, self._first, self._start = harness, [], first, start

    def start_worker(self, *flags):
        worker = self.harness.start_worker(*FLAGS, *flags, K="3", DIMENSIONS="2")
        worker.wait_for_output("ready, with partitions")
        return worker

    def produce_sales(self, count=20):
        index = len(self.sales)
        self.send_sales(sales := generate_sales(count, self._first + index, self._start + index))
        self.sales += sales

    def send_sales(self, sales):
        for index, sale in enumerate(sales):
            self.harness.send_message(index % self.harness.partitions, json.dumps(sale).encode(), None)
        self.harness.flush_producer()

    def start_command(self, name, *arguments, **options):
        words = name, self.harness.topic, *arguments, "--brokers", self.harness.brokers
        return self.harness.processes.start_process(*words, **options)

    def run_command(self, name, *arguments):
        process = self.start_command(name, *arguments)
        assert process.wait_for_exit() == 0, process.output
        return process.output

    def read_coreset(self, **scope):
        self.harness.wait_for_progress()
        with Client(self.harness.brokers, self.harness.topic) as client:
            return client.coreset(**scope)

    def load_stream(self):
        return asyncio.run(read_stored_stream(Connection(self.harness.brokers), self.harness.names))


def write_summary(path, sales, **settings):
    times, ids = ([sale[name] for sale in sales] for name in ("at", "id"))
    path.write_bytes(
        sc.dumps(sc.CoresetStream(3, seed=1, **settings).update(get_points(sales), times=times, ids=ids))
    )
    return path


def summarize_months(directory, sales, name):
    """Summarise a CSV file for each month, with inferred features and the default k, as a user would."""
    table = pl.DataFrame(sales).with_columns(pl.from_epoch(pl.col("at").cast(pl.Int64)))
    months = table.group_by(pl.col("at").dt.strftime("%Y-%m").alias("month"), maintain_order=True)
    (files := directory / f"{name}-files").mkdir()
    for (month,), rows in months:
        rows.write_csv(files / f"{month}.csv")
    words = ["summarize", files, "--id-field", "id", "--time-field", "at", "--panes", PANES]
    result = CliRunner().invoke(app, [*map(str, words), "--summary", str(directory / name)])
    assert result.exit_code == 0, result.output
    return directory / name


def test_a_running_stream_is_backfilled_changed_and_erased_from(harness, tmp_path):
    seam = START + 365.5 * DAY
    stream, history = SalesStream(harness, start=seam), generate_sales(365 * 24 + 12, 10**6, step=3600)
    worker = stream.start_worker("--panes", PANES)
    with harness.produce_in_background(stream.produce_sales):
        stream.run_command("import", summarize_months(tmp_path, history, "first.summary"))
        assert "k is now 4" in stream.run_command("change", "-k", 4, "--keep-columns", "discount", "--yes")
    repeated = stream.start_command("import", summarize_months(tmp_path, history[:744], "second.summary"))
    assert repeated.wait_for_exit() == 1 and "imported before" in repeated.output
    stream.produce_sales()
    times = np.array([sale["at"] for sale in history + stream.sales])
    for since, until in [(seam - 7200, seam + 3600), (START + 300 * DAY, START + 367 * DAY)]:
        expected_count = ((since <= times) & (times < until)).sum()
        assert stream.read_coreset(since=since, until=until).count == expected_count
    coreset = stream.read_coreset()
    assert (coreset.count, coreset.settings.k) == (len(times), 4)
    assert coreset.estimate_mean("discount").value == pytest.approx(4.5, abs=0.5)

    erased = [sale for sale in stream.sales if sale["id"] in set(coreset.ids[-200:])][:2]
    output = stream.run_command("erase", "--id", *(sale["id"] for sale in erased), "--yes")
    assert "Erased 2 kept rows" in output and "disks by 20" in output
    stream.send_sales(erased)
    assert stream.read_coreset().count == len(times) - 2
    assert worker.poll() is None


@pytest.mark.parametrize("position", ["--from-time", pytest.param("--from-offsets", marks=pytest.mark.chaos)])
def test_a_stream_moves_to_a_topic_that_begins_with_copies(harness, position):
    stream = SalesStream(harness)
    stream.produce_sales(100)
    worker = stream.start_worker()
    harness.wait_for_progress()
    assert worker.terminate_and_wait() == 0
    with closing(IngestHarness(harness.processes, harness.brokers, f"{harness.topic}-2", 1)) as new_harness:
        new_harness.names = harness.names
        first_time = int(time.time()) - 1000
        for seconds, sale in enumerate(generate_sales(130), first_time):
            new_harness.send_message(0, json.dumps(sale).encode(), None, timestamp=seconds * 1000)
        new_harness.flush_producer()
        value = first_time + 100 if position == "--from-time" else "0:100"
        SalesStream(new_harness).start_worker("--name", harness.topic, position, value)
        wait_until(lambda: stream.load_stream().partitions[0].position.progress.offset == 130, "the new rows")
    assert stream.load_stream().count == 130


@pytest.mark.parametrize(
    "command", [pytest.param(name, marks=pytest.mark.chaos) for name in ("import", "erase", "change")]
)
def test_a_command_killed_after_each_step_is_applied_once_or_not_at_all(harness, tmp_path, command):
    stream = SalesStream(harness)
    stream.produce_sales(100)
    worker = stream.start_worker("--size", 100_000)
    arguments, count_change = {
        "import": ([write_summary(tmp_path / "old", generate_sales(500, 10**6), size=100_000)], 500),
        "erase": (["--id", "sale-0000000", "sale-0000001", "--yes"], -2),
        "change": (["-k", 4, "--yes"], 0),
    }[command]
    with harness.produce_in_background(lambda: stream.produce_sales(2)):
        for step in STEPS:
            signal_command = build_signal_command("SIGKILL", f"StreamOperation.{step}", 1)
            process = stream.start_command(command, *arguments, command=signal_command)
            assert process.wait_for_exit() == -signal.SIGKILL, process.output
            if (command, step) == ("import", "_send_records"):
                harness.wait_for_progress()  # Nothing fences the dead command, so its lock must time out.
            stored, is_applied = stream.load_stream(), step == "_commit_transaction"
            read_count = sum(partition.position.progress.offset for partition in stored.partitions.values())
            assert stored.count == read_count + is_applied * count_change
            assert [event.kind for event in stored.origin.history] == [command] * is_applied
        stream.run_command(command, *arguments)
    coreset = stream.read_coreset()
    assert coreset.count == len(set(coreset.ids)) == len(stream.sales) + count_change
    assert coreset.settings.k == (4 if command == "change" else 3)
    assert len(stream.load_stream().origin.history) == 1 and worker.poll() is None


@pytest.mark.chaos
def test_erased_rows_leave_the_brokers_disk_and_a_reset_does_not_revive_them(
    create_harness, local_kafka, tmp_path
):
    with local_kafka(tmp_path / "kafka", properties=FAST_CLEANER) as kafka:
        stream = SalesStream(harness := create_harness(kafka.address))
        names = harness.names
        for spec in (*names.list_ingest_topics(2), *names.list_label_topics(2)):
            is_compacted = spec.config["cleanup.policy"] == "compact"
            create_topic(
                kafka.address, spec.name, spec.partitions, SHORT_DEADLINE if is_compacted else SHORT_RETENTION
            )

        def count_on_disk(patterns):
            data = b""
            for segment in (kafka.data_dir / "logs").glob(f"{harness.topic}.*/*.log*"):
                with suppress(FileNotFoundError):  # The cleaner has just replaced it.
                    data += segment.read_bytes()
            return sum(pattern in data for pattern in patterns)

        worker = stream.start_worker("--group-by", "city")
        stream.produce_sales(30_000)
        stream.start_command("label", "--from-start").wait_for_output("using model_version")
        ids = set(stream.read_coreset().ids[::20].tolist())
        erased = [sale for sale in stream.sales if sale["id"] in ids]
        patterns = [b"Ulaanbaatar", *(sale["id"].encode() for sale in erased)]
        patterns += [np.float64(sale["price"]).tobytes() for sale in erased]
        stream.send_sales([sale | {"mass": "invalid"} for sale in erased[:5]])
        producer = Producer({"bootstrap.servers": kafka.address})
        producer.produce(names.alerts, encode_alert(erased[0]["id"], "Ulaanbaatar"), b"alert")
        assert producer.flush(60) == 0 and count_on_disk(patterns) == len(patterns)

        output = stream.run_command("erase", "--id", *ids, "--yes")
        assert "1 alert(s)" in output and "indefinitely" not in output
        assert all(
            f"Z  {name}" in output for name in (names.labels, names.alerts, names.models, names.rejected)
        )
        points = get_points([sale for sale in stream.sales if sale["id"] not in ids])
        coreset, rng = stream.read_coreset(), np.random.default_rng(0)
        for centers in (points[rng.choice(len(points), 3)] for _ in range(50)):
            estimate = compute_numpy_cost(coreset.points, coreset.weights, centers)
            assert estimate == pytest.approx(compute_numpy_cost(points, 1.0, centers), rel=0.02)
        stream.run_command("erase", "--group", "Ulaanbaatar", "--yes")
        with harness.produce_in_background(stream.produce_sales):
            for remaining in (patterns[:1], patterns):  # The name goes last, and is quick to search for.
                wait_until(lambda: not count_on_disk(remaining), "the cleaner", 600)  # noqa: B023

        def has_erased_label():
            stream.send_sales([erased[0], erased[0] | {"mass": "invalid"}])
            labels = [record.value() for record in read_all_records(kafka.address, names.labels, 2)]
            assert not count_on_disk(patterns)
            return any(b'"rejected":"erased"' in label for label in labels)

        wait_until(has_erased_label, "the label of a replayed row")
        stream.run_command("export", tmp_path / "export")
        assert not any(pattern in (tmp_path / "export").read_bytes() for pattern in patterns)

        epoch = stream.load_stream().origin.epoch
        assert worker.terminate_and_wait() == 0
        stream.run_command("reset", "--yes")
        worker = stream.start_worker("--group-by", "city")
        harness.wait_for_offsets(harness.end_offsets, after_epoch=epoch)
        expected = [sale for sale in stream.sales if sale["id"] not in ids and sale["city"] != "Ulaanbaatar"]
        assert (stream.read_coreset().count, count_on_disk(patterns)) == (len(expected), 0)
        assert worker.terminate_and_wait() == 0


@pytest.mark.chaos
def test_an_export_continues_on_a_new_cluster_with_the_same_cluster_ids(
    create_harness, brokers, local_kafka, tmp_path
):
    with local_kafka(tmp_path / "kafka") as kafka:
        old = SalesStream(create_harness(kafka.address))
        old.produce_sales(10_000)
        worker = old.start_worker()
        before = old.read_coreset().solve(3, seed=0)
        old.run_command("export", tmp_path / "export")
        assert worker.terminate_and_wait() == 0
    new = SalesStream(create_harness(brokers, partitions=3), first=10_000)
    new.send_sales(old.sales[-50:])
    assert "Restored" in new.run_command("import", tmp_path / "export")
    refused = new.harness.start_worker(*FLAGS, K="3", DIMENSIONS="2")
    assert refused.wait_for_exit() == 1 and "--from-end" in refused.output
    new.start_worker("--from-end")
    new.produce_sales(3_000)
    coreset, points = new.read_coreset(), get_points(old.sales + new.sales)
    assert coreset.count == 13_000 and coreset.sums == pytest.approx(points.sum(axis=0), rel=1e-12)
    assert np.array_equal(coreset.solve(3, seed=0).assign(points)[0], before.assign(points)[0])


def test_an_erased_id_is_dropped_by_every_partition_after_a_reset(harness):
    stream = SalesStream(harness)
    # This export has erased the first sale.
    stream.run_command("import", Path(__file__).parents[1] / "storage/export_samples/version-2.msgpack")
    stream.run_command("reset", "--yes")
    stream.produce_sales(10)
    stream.send_sales(stream.sales[:1] * harness.partitions)
    stream.start_worker()
    assert sorted(stream.read_coreset().ids) == [sale["id"] for sale in stream.sales[1:]]
