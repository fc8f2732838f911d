"""A real ingest worker: bad messages, limits, back-pressure, and what it shows its operator."""

import json
import socket
import sys
from pathlib import Path

import msgpack
import numpy as np
import pytest
from typer.testing import CliRunner

from stream_coreset.cli.app import app
from stream_coreset.errors import InvalidInput
from stream_coreset.formats.messages.packed import MAX_BATCH_BYTES, MAX_PACKED_BYTES, pack_points
from stream_coreset.kafka.local_broker import find_free_ports
from stream_coreset.storage.summary import loads
from tests.support.ingest import count_partitions, read_all_records, read_ingest_metric
from tests.support.processes import COMMAND, http_get, wait_until
from tests.support.raw_batches import build_batch, produce_batch

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def read_peak_memory(process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))


def test_bad_messages_are_rejected_with_origin_and_reason_and_the_worker_shows_it(create_harness, brokers):
    harness, (port,) = create_harness(brokers, partitions=1), find_free_ports(1)
    valid_points = harness.generate_points(3).astype(np.float64)

    def pack_with_second_row(value: float) -> bytes:
        return pack_points(np.insert(valid_points, 1, [0, 0, value, 0], axis=0))

    invalid_messages = [
        (b"\xc1 not msgpack", None, [0]),
        (pack_points(np.ones((2, 3))), None, [0, 1]),
        (msgpack.packb([valid_points[0].tolist(), [1, 2], *valid_points[1:].tolist()]), valid_points, [1]),
        (pack_with_second_row(np.nan), valid_points, [1]),
        (pack_with_second_row(-np.inf), valid_points, [1]),
        (pack_with_second_row(1e200), valid_points, [1]),
        (
            pack_points(np.insert(valid_points, 1, 0, axis=0), weights=np.array([1, -1, 1, 1])),
            valid_points,
            [1],
        ),
    ]
    for value, counted, _ in invalid_messages:
        harness.send_message(0, value, counted)
    harness.send_message(0, None, None)
    harness.send_message(0, msgpack.packb([1, 2, 3, 4]), np.array([[1.0, 2, 3, 4]]))
    harness.flush_producer()
    produce_batch(
        brokers, harness.topic, build_batch([msgpack.packb([5, 6, 7, 8])], invalid_header_indexes=[0])
    )
    harness.send_message(0, None, np.array([[5.0, 6, 7, 8]]))  # A tombstone, whose offset follows that batch.
    harness.flush_producer()
    assert harness.processes.run_process("inspect", harness.topic, "--brokers", brokers).returncode == 0

    worker = harness.start_worker("--http-port", port, "--log-format", "json")
    manifest = harness.assert_exact()[0].manifest

    records = [
        msgpack.unpackb(record.value()) for record in read_all_records(brokers, harness.names.rejected)
    ]
    assert [(r["topic"], r["partition"], r["offset"], r["rows"], r["value"]) for r in records] == [
        # The undecodable message at offset 0 is not quoted, since it could hold any field.
        (harness.topic, 0, offset, rows, value if offset else b"")
        for offset, (value, _, rows) in enumerate(invalid_messages)
    ]
    reasons = ["undecodable", "dimensions", "dimensions", "nan", "infinite", "too_large", "negative_weight"]
    assert [record["reason"] for record in records] == reasons
    assert (manifest.count, sum(manifest.progress.rejected.values())) == (17, 8)

    assert http_get(port, "/healthz")[0] == http_get(port, "/readyz")[0] == 200
    wait_until(lambda: read_ingest_metric(port, "summary_points", partition="0") == 17, "the metrics")
    assert read_ingest_metric(port, "points_total") == 17
    assert read_ingest_metric(port, "rejected_total", reason="dimensions") == 3
    assert read_ingest_metric(port, "checkpoint_seconds_count") >= 2
    assert read_ingest_metric(port, "checkpoint_bytes_total") > 0
    assert read_ingest_metric(port, "snapshot_age_seconds") > 0
    exposed = http_get(port, "/metrics")[1]
    assert 'stream_coreset_ingest_lag{partition="0"} 0.0' in exposed
    assert 'stream_coreset_ingest_levels{partition="0"}' in exposed
    assert worker.terminate_and_wait() == 0
    lines = [json.loads(line) for line in worker.output.splitlines()]
    assert any(line["level"] == "WARNING" and "rejecting input" in line["message"] for line in lines)


def test_json_fields_from_a_topic_created_later_with_no_rejected_topic(
    brokers, processes, topic, create_harness
):
    port, other = find_free_ports(2)
    flags = (
        "--format",
        "json",
        "--fields",
        "lat,car.speed",
        "--raw-units",
        "--rejected-rate",
        0,
        "--http-port",
        port,
    )
    # faust would take its port from this, were it allowed to.
    faust_environment = {"WEB_PORT": str(other)}
    worker = processes.start_process(
        "ingest", topic, "--brokers", brokers, "-k", 2, *flags, env=faust_environment
    )
    worker.wait_for_output("waiting for topic")
    wait_until(lambda: http_get(port, "/healthz")[0] == 200, "health")
    assert http_get(port, "/readyz")[0] == 503

    harness = create_harness(brokers, partitions=1, dimensions=2)
    harness.send_message(0, b'{"car": {"speed": 30, "make": "any"}, "lat": 52.5}', None)
    harness.send_message(0, b'{"lat": 1}', None)
    harness.flush_producer()
    manifest, overall, *_ = harness.wait_for_offsets(harness.end_offsets)[0]

    assert loads(overall.sections[None].payload).points.tolist() == [[52.5, 30]]
    assert manifest.progress.rejected == {"field": 1}
    assert count_partitions(brokers, harness.names.rejected) == 0


@linux_only
def test_messages_past_the_limits_and_a_dense_backlog_fit_under_a_memory_cap(brokers, create_harness):
    harness, (port,) = create_harness(brokers, partitions=1), find_free_ports(1)
    capped = ["sh", "-c", 'ulimit -d 1500000 && OPENBLAS_NUM_THREADS=1 exec "$@"', "sh", *COMMAND]
    producer = harness.create_producer(**{"compression.type": "zstd", "message.max.bytes": 10**8})
    oversized_messages = [
        msgpack.packb({"dtype": "<f8", "shape": [2**40, 4], "data": b""}),
        b"\xdd\xff\xff\xff\xff",
        b"\x91" * 500_000,
        b"\xdd" + (3 * 10**6).to_bytes(4) + b"\x00" * 3 * 10**6,
        pack_points(np.zeros((MAX_PACKED_BYTES // 16 + 1, 4), np.float32)),
    ]
    for value in oversized_messages:
        harness.send_message(0, value, None, producer)
    harness.flush_producer(producer)
    for codec in ("gzip", "lz4", "zstd"):
        expanding = harness.create_producer(**{"compression.type": codec, "message.max.bytes": 10**9})
        harness.send_message(0, bytes(MAX_BATCH_BYTES + 1), None, expanding)
        harness.flush_producer(expanding)
    # Two gigabytes, which compress so well that one fetch holds them all.
    equal_rows = pack_points(np.ones((2**15, 4)))
    for number in range(2_000):
        harness.send_message(0, equal_rows, None, producer)
        if number % 100 == 0:
            harness.flush_producer(producer)
    harness.flush_producer(producer)

    worker = harness.start_worker("--http-port", port, command=capped)
    wait_until(lambda: read_ingest_metric(port, "lag") > 0, "lag to show")
    manifest = harness.wait_for_offsets(harness.end_offsets)[0].manifest

    assert manifest.count == 2_000 * 2**15
    assert manifest.progress.rejected == {"undecodable": 3, "dimensions": 1, "oversized": 4}
    details = [
        msgpack.unpackb(record.value())["detail"]
        for record in read_all_records(brokers, harness.names.rejected)
    ]
    assert sum("expands past" in detail for detail in details) == 3
    assert read_peak_memory(worker) < 800 * 2**20


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--dimensions", 2, "--exclude-columns", "a"), "cannot be combined"),
        (("--fields", "a,b", "--where", "a=>1"), "is not one condition"),
        (("--format", "xml"), "format must be one of"),
        (("--dimensions", 3, "--fields", "a,b"), "2 fields cannot give 3 dimensions"),
        (("--dimensions", 2, "--group-by", "city"), "needs messages that are objects"),
        (("--fields", "a,b", "--fill", "c=1"), "--fill needs"),
        (("--fields", "a,b", "--scale", "1,x"), "needs a number"),
        (("--fields", "a,b", "--scale", "1,2,3"), "scale"),
        (("--fields", "a,b", "--no-all-time"), "panes"),
        (("--fields", "a,b", "--format", "avro"), "--schema-registry"),
        (("--dimensions", 10**6), "dimensions must be"),
        (("--fields", "a,,b"), "joined by dots"),
        (("--dimensions", 2, "--name", "a b"), "the stream's name must be"),
        (("--dimensions", 2, "--input-tls"), "need --input-brokers"),
    ],
)
def test_options_that_cannot_work_are_refused_before_connecting(flags, message):
    (port,) = find_free_ports(1)
    arguments = ["ingest", "points", "-k", 2, "--brokers", f"127.0.0.1:{port}", *flags]
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert isinstance(result.exception, InvalidInput)
    assert message in str(result.exception)


def test_an_occupied_http_port_stops_the_worker(harness):
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        worker = harness.start_worker("--http-port", occupied.getsockname()[1])
        assert worker.wait_for_exit() == 1
    assert "address already in use" in worker.output
    assert "Traceback" not in worker.output
