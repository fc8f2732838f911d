"""A broker with managed clusters' topic limits, which admits clients by short-lived OAuth tokens."""

import asyncio
import json
import time

import pytest
from confluent_kafka.admin import ConfigResource
from typer.testing import CliRunner

from stream_coreset.cli.app import app
from stream_coreset.client import Client
from stream_coreset.errors import NeedsOperator
from stream_coreset.kafka.local_broker import find_free_ports
from stream_coreset.kafka.topic_creation import ensure_topics
from stream_coreset.kafka.topics import StreamNames
from tests.support.ingest import count_partitions, create_admin_client, create_topic
from tests.support.platforms import (
    CLIENT_SECRET,
    TOKEN_LIFETIME_SECONDS,
    start_platform,
    to_worker_variables,
)


@pytest.fixture(scope="module")
def managed(local_kafka, tmp_path_factory):
    with start_platform(tmp_path_factory.mktemp("managed"), ["topic-policy", "oauth"]) as platform:
        yield platform


def create_topics(platform, specs) -> None:
    async def open_and_ensure() -> None:
        async with platform.connection.open_admin_client() as admin:
            await ensure_topics(admin, specs)

    asyncio.run(open_and_ensure())


def read_config(platform, topic: str) -> dict[str, str]:
    admin = create_admin_client(platform.address)
    (future,) = admin.describe_configs([ConfigResource("topic", topic)]).values()
    return {key: entry.value for key, entry in future.result().items()}


def test_the_default_ingest_topics_need_no_fallback(managed, topic, caplog):
    create_topics(managed, StreamNames(topic).list_ingest_topics(2))
    assert read_config(managed, f"{topic}.state")["min.compaction.lag.ms"] == "60000"
    assert "refused" not in caplog.text


def test_a_compaction_deadline_falls_back_to_the_clusters_minimum_with_a_warning(managed, topic, caplog):
    create_topics(managed, StreamNames(topic).list_ingest_topics(1, all_time=False))
    assert read_config(managed, f"{topic}.state")["max.compaction.lag.ms"] == "21600000"
    assert "max.compaction.lag.ms=21600000" in caplog.text
    assert "expired records stay on disk longer" in caplog.text


def test_serverless_limits_leave_the_essential_settings_and_rule_out_a_deadline(managed, topic, caplog):
    names = StreamNames(f"serverless-{topic}")
    with pytest.raises(NeedsOperator, match="--no-all-time needs"):
        create_topics(managed, names.list_ingest_topics(1, all_time=False))
    assert count_partitions(managed.address, names.snapshots) == 0
    create_topics(managed, names.list_ingest_topics(1) + names.list_request_topics())
    assert read_config(managed, names.state)["cleanup.policy"] == "compact"
    assert read_config(managed, names.replies)["retention.ms"] == "600000"
    assert "slower cold starts" in caplog.text


def test_a_standard_confluent_cluster_gets_a_compaction_deadline_of_a_week(managed, topic):
    names = StreamNames(f"standard-{topic}")
    with pytest.raises(NeedsOperator, match="--no-all-time needs"):
        create_topics(managed, names.list_ingest_topics(1, all_time=False))
    assert count_partitions(managed.address, names.snapshots) == 0
    create_topics(managed, names.list_ingest_topics(1))
    config = read_config(managed, names.state)
    assert (config["max.compaction.lag.ms"], config["segment.bytes"]) == ("604800000", "52428800")


@pytest.mark.parametrize(
    ("profile", "prefix"),
    [("confluent-dedicated", ""), ("confluent-cloud", "standard-"), ("essential", "serverless-")],
)
def test_the_printed_topics_of_a_profile_are_accepted(managed, topic, profile, prefix):
    arguments = ["topics", prefix + topic, "--profile", profile, "--no-all-time", "--json"]
    specs = json.loads(CliRunner().invoke(app, arguments).stdout)["topics"]
    assert len(specs) == 8
    for spec in specs:
        create_topic(managed.address, spec["name"], spec["partitions"], spec["config"])


def test_workers_and_clients_outlive_their_tokens_without_an_error(managed, create_harness, processes):
    harness, variables = create_harness(managed.address), to_worker_variables(managed.connection)
    ingest = harness.start_worker("--log-level", "debug", **variables)
    environment = {f"STREAM_CORESET_{name}": value for name, value in variables.items()}
    query = processes.start_process(
        "query", harness.topic, "--http-port", *find_free_ports(1), "--http-token", "x" * 16, env=environment
    )
    with Client(managed.connection, harness.topic, timeout=120) as client, harness.produce_in_background():
        harness.produce_points(100)
        harness.wait_for_progress()
        first_count = client.cost([[0, 0, 0, 0]]).count
        # Errors of start-up, such as a new broker's missing group coordinator, are not about tokens.
        start_up_lengths = {process: len(process.output) for process in (ingest, query)}
        expired_at = time.monotonic() + 1.2 * TOKEN_LIFETIME_SECONDS
        while time.monotonic() < expired_at:
            last_count = client.cost([[0, 0, 0, 0]]).count
            assert client.status().count >= last_count
            time.sleep(0.3)
    harness.assert_exact()
    assert last_count > first_count
    output = ingest.output + query.output
    assert "reloads its last checkpoint" not in output
    later_output = "".join(process.output[length:] for process, length in start_up_lengths.items())
    assert [line for line in later_output.splitlines() if "ERROR" in line] == []
    assert not [secret for secret in (CLIENT_SECRET, *managed.token_server.issued_tokens) if secret in output]
