"""`erase`, `change`, `export` and `import` on a real broker, with no worker running."""

import asyncio
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgpack
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import ConfigResource
from msgspec.structs import replace
from typer.testing import CliRunner

import stream_coreset as sc
from stream_coreset.cli.app import app
from stream_coreset.errors import InvalidInput, Unreachable
from stream_coreset.kafka.models import read_model
from stream_coreset.kafka.operations import StreamOperation, read_stored_stream
from stream_coreset.kafka.topics import StreamNames
from stream_coreset.service.lifecycle.erasure import erase_from_partitions
from stream_coreset.storage.envelope import encode_envelope
from stream_coreset.storage.exports import encode_export, read_export_metadata
from stream_coreset.storage.models import ModelHeader, build_model
from tests.support.ingest import create_admin_client, create_topic, read_all_records
from tests.support.processes import wait_until

SAMPLES = Path(__file__).parents[1] / "storage"
EXPORT = SAMPLES / "export_samples" / "version-2.msgpack"


@pytest.fixture
def run_command(brokers, topic):
    def invoke(command, *arguments, answer=None):
        words = [command, topic, *map(str, arguments), "--brokers", brokers]
        return CliRunner().invoke(app, words, input=answer, catch_exceptions=False).output

    return invoke


def test_a_stream_of_the_first_release_is_erased_from_changed_and_exported(
    brokers, topic, run_command, tmp_path
):
    sample = msgpack.unpackb((SAMPLES / "upgrade_samples" / "decayed.msgpack").read_bytes())
    names, producer = StreamNames(topic), Producer({"bootstrap.servers": brokers})
    for name, records in ((names.state, sample["state"]), (names.snapshots, sample["snapshot"])):
        create_topic(brokers, name, 1, {"cleanup.policy": "compact", "segment.ms": "7200000"})
        for key, value in records:
            producer.produce(name, value, key)
    assert producer.flush(30) == 0

    assert "Erase them permanently" in run_command("erase", "--group", "Oslo", answer="n\n")
    with pytest.raises(InvalidInput, match="metric cannot change"):
        run_command("change", "--metric", "cosine", "--yes")
    assert len(read_all_records(brokers, names.state)) == len(sample["state"])

    assert "disks by" in run_command("erase", "--group", "Oslo", answer="y\n")
    assert "k is now 4" in run_command("change", "-k", 4, "--yes")
    assert "offsets of points are 0:600" in run_command("export", tmp_path / "export")
    exported = sc.loads((tmp_path / "export").read_bytes())
    assert (list(exported.groups), exported.count, exported.settings.k) == (["7"], 288, 4)

    def read_config():
        admin = create_admin_client(brokers)
        (future,) = admin.describe_configs([ConfigResource("topic", names.state)]).values()
        return [
            future.result()[key].value for key in ("max.compaction.lag.ms", "segment.ms", "cleanup.policy")
        ]

    wait_until(lambda: read_config() == ["21600000", "7200000", "compact"], "the compaction deadline")


def test_a_restore_brings_back_the_model_and_an_erasure_keeps_only_its_clusters(
    connection, topic, run_command, tmp_path
):
    data = EXPORT.read_bytes()
    stream, metadata = sc.loads(data), read_export_metadata(data)
    solution = stream.coreset().solve(2, seed=0)
    model = build_model(ModelHeader(model_version=7, definition=metadata.origin.definition), solution)
    (tmp_path / "old").write_bytes(encode_export(stream, replace(metadata, model=model.document)))

    def load_model():
        return asyncio.run(read_model(connection, StreamNames(topic)))

    assert "Restored" in run_command("import", tmp_path / "old")
    assert "already imported" in run_command("import", tmp_path / "old")
    run_command("export", tmp_path / "new")
    assert read_export_metadata((tmp_path / "new").read_bytes()).model == model.document
    run_command("erase", "--id", "sale-0000001", "sale-0000002", "--yes")
    assert load_model().header.definition is None
    assert load_model().load_solution().ids.tolist() == solution.ids.tolist()
    run_command("erase", "--group", "Rome", "--yes")
    assert b"Rome" in model.document and b"Rome" not in load_model().document
    assert set(load_model().load_solution().ids) <= set(solution.ids)


def test_an_unusable_file_is_refused_with_its_cause_and_nothing_is_written(
    brokers, topic, run_command, tmp_path
):
    def count_records():
        names = StreamNames(topic)
        return [len(read_all_records(brokers, name, 2)) for name in (names.state, names.snapshots)]

    run_command("import", EXPORT)
    record_counts, data = count_records(), EXPORT.read_bytes()
    files = {
        "checksum does not match": data[:1000] + bytes([data[1000] ^ 1]) + data[1001:],
        "format version 99": encode_envelope("stream", {"version": 99}),
        "metric is 'cosine'": sc.dumps(sc.CoresetStream(2, metric="cosine").update([[1, 2]])),
        "lacks the stream's features 'city'": sc.dumps(
            sc.CoresetStream(2, features="price").update({"price": 1})
        ),
    }
    for cause, content in files.items():
        (tmp_path / "file").write_bytes(content)
        with pytest.raises(InvalidInput, match=cause):
            run_command("import", tmp_path / "file")
    assert count_records() == record_counts


def test_of_two_commands_at_once_each_is_applied_whole_or_reports_that_it_was_not(
    connection, topic, run_command
):
    names, erased_ids = StreamNames(topic), ["sale-0000001", "sale-0000002"]
    run_command("import", EXPORT)

    async def erase_row(row_id):
        operation = StreamOperation(connection, names, partial(erase_from_partitions, ids=[row_id]))
        await operation.run_dry()
        with suppress(Unreachable):
            return await operation.apply_changes()

    async def erase_both():
        return await asyncio.gather(*map(erase_row, erased_ids))

    def list_remaining_ids():
        partitions = asyncio.run(read_stored_stream(connection, names)).partitions.values()
        return {row_id for partition in partitions for row_id in partition.stream.coreset().ids}

    initial_ids = list_remaining_ids()
    reported_ids = {row_id for result in asyncio.run(erase_both()) if result for row_id in result.ids}
    assert initial_ids - set(erased_ids) <= list_remaining_ids() <= initial_ids - reported_ids
    for row_id in set(erased_ids) - reported_ids:
        run_command("erase", "--id", row_id, "--yes")
    assert list_remaining_ids() == initial_ids - set(erased_ids)


def test_erase_takes_a_summary_file_and_an_export_keeps_its_offsets(tmp_path):
    data = EXPORT.read_bytes()
    (path := tmp_path / "export").write_bytes(data)
    CliRunner().invoke(app, ["erase", str(path), "--id", "sale-0000001", "--yes"], catch_exceptions=False)
    assert b"sale-0000001" in data and b"sale-0000001" not in path.read_bytes()
    assert read_export_metadata(path.read_bytes()) == read_export_metadata(data)
