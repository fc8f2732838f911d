"""Topics that were not made for this package: `inspect`, then the worker that it proposes."""

import json
import shlex

import numpy as np
import pytest

from stream_coreset.errors import InvalidInput, NeedsOperator
from stream_coreset.kafka.local_broker import find_free_ports
from stream_coreset.kafka.schema_registry import SchemaRegistry
from stream_coreset.storage.summary import loads
from tests.support.ingest import count_partitions, read_ingest_metric
from tests.support.processes import wait_until


def run_inspect(harness, *flags: object) -> tuple[list[str], str]:
    inspection = harness.processes.run_process("inspect", harness.topic, "--brokers", harness.brokers, *flags)
    assert inspection.returncode == 0
    program, *arguments = shlex.split(inspection.output.splitlines()[-1])
    assert program == "stream-coreset"
    return arguments, inspection.output


@pytest.mark.parametrize(
    ("flags", "message"),
    [(("--fields", "x,y", "--scale", "1,2"), b'{"y": 4, "x": 3}'), (("--dimensions", 2), b"[3, 4]")],
)
def test_a_stream_of_raw_coordinates_detects_json(create_harness, brokers, flags, message):
    harness = create_harness(brokers, partitions=1)
    harness.send_message(0, message, None)
    harness.flush_producer()
    harness.processes.start_process("ingest", harness.topic, "--brokers", brokers, *flags)
    (snapshot,) = harness.wait_for_offsets(harness.end_offsets).values()
    definition = snapshot.manifest.definition
    assert (snapshot.manifest.count, definition.layout.format, definition.settings.k) == (1, "json", 10)


def test_the_command_that_inspect_prints_summarises_the_topic(harness):
    (port,), random = find_free_ports(1), np.random.default_rng(0)
    for number, (lat, speed) in enumerate(random.normal((50, 30), (0.1, 8), (6000, 2)).tolist()):
        stats = {} if number % 100 == 0 else {"top speed": 1e9 if number % 100 == 1 else speed}
        ride = {"id": number, "lat": lat, "stats": stats, "kind": "ride" if number % 3 else "\x1b[31mtest"}
        harness.send_message(number // 3000, json.dumps(ride).encode(), None)
    harness.send_message(0, None, None, key="gone")
    harness.flush_producer()

    arguments, output = run_inspect(harness)
    assert "\x1b" not in output
    assert count_partitions(harness.brokers, harness.names.state) == 0
    harness.processes.start_process(*arguments, "--where", "kind=ride", "--http-port", port)
    manifests = [snapshot.manifest for snapshot in harness.wait_for_offsets(harness.end_offsets).values()]

    layout = manifests[0].definition.layout
    assert (layout.id_field, list(layout.schema.stored_types)) == ("id", ["lat", "stats.top speed"])
    assert [(m.count, m.progress.filled, m.progress.filtered, m.lag) for m in manifests] == [
        (2000, 20, 1000, 0)
    ] * 2
    assert not any(manifest.progress.rejected for manifest in manifests)
    wait_until(
        lambda: (
            (read_ingest_metric(port, "filled_total"), read_ingest_metric(port, "filtered_total"))
            == (40, 2000)
        ),
        "metrics",
    )


def test_an_embeddings_dimensions_are_learned_from_the_first_messages_and_then_from_the_stream(harness):
    command = (
        "ingest",
        harness.topic,
        "--brokers",
        harness.brokers,
        "-k",
        2,
        "--format",
        "json",
        "--fields",
        "doc.v",
    )
    worker = harness.processes.start_process(*command)
    worker.wait_for_output("waiting for a message")
    harness.send_message(0, json.dumps({"doc": {"v": [1, 2, 3]}}).encode(), None)
    harness.flush_producer()
    assert harness.wait_for_offsets(harness.end_offsets)[0].manifest.definition.layout.dimensions == 3
    assert worker.terminate_and_wait() == 0

    for _ in range(5):
        harness.send_message(0, json.dumps({"doc": {"v": [1, 2]}}).encode(), None)
    harness.flush_producer()
    restarted = harness.processes.start_process(*command)
    restarted.wait_for_output(
        "every row so far was rejected, such as \"field: the row has a value in 'doc.v' that is not"
    )
    manifest = harness.wait_for_offsets(harness.end_offsets)[0].manifest
    assert (manifest.count, manifest.progress.rejected) == (1, {"field": 5})
    assert "doc.v" in manifest.last_rejection


X = {"name": "x", "type": "double"}
Y = {"name": "y", "type": ["null", "float"]}
AT = {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}}


def test_avro_is_read_across_schemas_and_an_outage_of_the_registry_rejects_nothing(
    create_harness, brokers, registry
):
    harness, old, new = (
        create_harness(brokers, partitions=1),
        registry.create_avro_serializer(X, Y, AT),
        registry.create_avro_serializer(AT, Y, X),
    )
    for number in range(10):
        harness.send_message(0, old({"x": number, "y": -number, "at": 60_000}), None)
    harness.flush_producer()
    arguments, _ = run_inspect(harness, "--schema-registry", registry.url, "--raw-units", "--fields", "x,y")
    (port,) = find_free_ports(1)
    worker = harness.processes.start_process(*arguments, "--panes", "1m:1h", "--http-port", port)
    harness.wait_for_offsets(harness.end_offsets)

    later, without_y = (new({"x": 10, "y": y, "at": 120_000}) for y in (-10, None))
    registry.status = 503
    for value in (later, without_y, later[:-3], b"\0\0\0\0\x63unknown", b"{}"):
        harness.send_message(0, value, None)
    harness.flush_producer()
    worker.wait_for_output("HTTP status 503")
    registry.status = 200

    manifest, overall, *_ = harness.wait_for_offsets(harness.end_offsets)[0]
    assert manifest.progress.rejected == {"field": 1, "undecodable": 3}
    assert sorted(loads(overall.sections[None].payload).points.tolist()) == [[n, -n] for n in range(11)]
    assert (overall.sections["60@60"].count, overall.sections["60@120"].count) == (10, 1)


def test_a_registry_that_refuses_us_needs_an_operator_and_its_password_is_never_shown(registry):
    value = registry.create_avro_serializer(X)({"x": 1})
    registry.status = 401
    with pytest.raises(NeedsOperator, match="401") as refused:
        SchemaRegistry(registry.url, "user:hunter2").create_parser("rides")(value, ())
    with pytest.raises(InvalidInput) as misplaced:
        SchemaRegistry(registry.url.replace("//", "//user:hunter2@"))
    assert "hunter2" not in f"{refused.value}{misplaced.value}"
