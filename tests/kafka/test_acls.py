"""A shared cluster that lets nobody create topics, and grants only what `stream-coreset topics` prints."""

import asyncio
import json
import re

import numpy as np
import pytest
from confluent_kafka.admin import AclBinding, AclOperation, ResourcePatternType, ResourceType
from typer.testing import CliRunner

from stream_coreset.cli.app import app
from stream_coreset.client import Client
from stream_coreset.errors import InvalidInput
from stream_coreset.kafka import connection as connection_module
from stream_coreset.kafka.compaction import roll_idle_segments
from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.local_broker import find_free_ports
from tests.support.ingest import (
    count_partitions,
    create_admin_client,
    create_topic,
    read_all_records,
)
from tests.support.processes import wait_until

ROLES = ("ingest", "query", "label", "producer", "subscriber", "caller")
PASSWORD = "only-for-this-test"


@pytest.fixture(scope="module")
def restricted_cluster(local_kafka, tmp_path_factory):
    """Yield the address of a listener without restrictions, and of one for SASL users."""
    (port,) = find_free_ports(1)
    users = " ".join(f'user_{role}="{PASSWORD}"' for role in ROLES)
    properties = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.tenants.plain.sasl.jaas.config": (
            f"org.apache.kafka.common.security.plain.PlainLoginModule required {users};"
        ),
    }
    listeners = {"TENANTS": ("SASL_PLAINTEXT", port)}
    broker = local_kafka(tmp_path_factory.mktemp("kafka"), properties=properties, listeners=listeners).start()
    yield broker.address, f"127.0.0.1:{port}"
    broker.kill()


def get_topic_plan(topic: str, *flags: str) -> dict:
    return json.loads(
        CliRunner().invoke(app, ["topics", topic, "--partitions", "2", "--json", *flags]).stdout
    )


def grant_acls(admin_address: str, acls: list[dict]) -> None:
    bindings = [
        AclBinding(
            ResourceType[acl["resource"].upper().replace("-", "_")],
            acl["name"],
            ResourcePatternType.PREFIXED if acl["prefixed"] else ResourcePatternType.LITERAL,
            f"User:{acl['role']}",
            "*",
            AclOperation[operation.replace("Configs", "_Configs").upper()],
            "ALLOW",
        )
        for acl in acls
        for operation in acl["operations"]
    ]
    admin = create_admin_client(admin_address)
    for outcome in admin.create_acls(bindings).values():
        outcome.result()


def create_topics(admin_address: str, topics: list[dict]) -> None:
    for topic in topics:
        create_topic(admin_address, topic["name"], topic["partitions"], topic["config"])


def build_login(tenant_address: str, role: str) -> dict[str, str]:
    return {
        "brokers": tenant_address,
        "sasl_mechanism": "PLAIN",
        "sasl_username": role,
        "sasl_password": PASSWORD,
    }


def to_flags(settings: dict[str, str]) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


def test_every_role_works_with_just_the_printed_topics_and_acls(
    restricted_cluster, create_harness, processes, tmp_path
):
    admin_address, tenant_address = restricted_cluster
    harness, (port,) = create_harness(admin_address), find_free_ports(1)
    plan = get_topic_plan(harness.topic)
    grant_acls(admin_address, plan["acls"])
    refused_worker = harness.start_worker(*to_flags(build_login(tenant_address, "ingest")))
    assert refused_worker.wait_for_exit() == 1
    assert "cannot be created" in refused_worker.output
    assert "stream-coreset topics" in refused_worker.output

    create_topics(admin_address, plan["topics"])
    worker = harness.start_worker(*to_flags(build_login(tenant_address, "ingest")))
    query_arguments = (
        "query",
        harness.topic,
        "--http-port",
        port,
        *to_flags(build_login(tenant_address, "query")),
    )
    assert "logs in to Kafka" in processes.run_process(*query_arguments).output
    processes.start_process(*query_arguments, "--http-token", "x" * 16)
    processes.start_process(
        "label", harness.topic, "--from-start", *to_flags(build_login(tenant_address, "label"))
    )
    harness.send_message(0, b"bad", None)
    harness.flush_producer()

    def create_client(role: str) -> Client:
        return Client(Connection(**build_login(tenant_address, role)), harness.topic, timeout=120)

    with (
        create_client("producer") as producer,
        create_client("subscriber") as subscriber,
        create_client("caller") as caller,
    ):
        receipt = producer.produce(harness.generate_points(5_000))
        assert subscriber.coreset(after=receipt).count == 5_000
        assert caller.solve(k=3, after=receipt).count == 5_000
        wait_until(lambda: read_all_records(admin_address, harness.names.labels, 2), "labels")
        assert caller.model().model_version >= 1
    wait_until(lambda: read_all_records(admin_address, harness.names.rejected), "the rejected record")
    assert worker.terminate_and_wait() == 0

    login = build_login(tenant_address, "ingest")

    def run_operation(command, *arguments):
        words = [command, harness.topic, *map(str, arguments), *to_flags(login)]
        return CliRunner().invoke(app, words, catch_exceptions=False).output

    output = run_operation("erase", "--id", "0/1/0", "--yes")
    assert "indefinitely" not in output and all(name in output for name in harness.names.list_topic_names())
    asyncio.run(roll_idle_segments(Connection(**login), harness.names, 2))
    assert "k is now 4" in run_operation("change", "-k", 4, "--yes")
    run_operation("export", tmp_path / "export")
    assert harness.run_reset(*to_flags(login)).returncode == 0
    assert "Restored" in run_operation("import", tmp_path / "export")
    assert PASSWORD not in refused_worker.output + worker.output


def test_the_input_may_be_on_another_cluster_and_the_optional_topics_left_out(
    restricted_cluster, brokers, create_harness
):
    admin_address, tenant_address = restricted_cluster
    harness = create_harness(brokers, output_brokers=admin_address)
    plan = get_topic_plan(harness.topic, "--no-rejected", "--no-requests", "--no-labels")
    assert [topic["name"] for topic in plan["topics"]] == [harness.names.snapshots, harness.names.state]
    create_topics(admin_address, plan["topics"])
    grant_acls(admin_address, [acl for acl in plan["acls"] if not acl["on_input"]])
    cluster_flags = (*to_flags(build_login(tenant_address, "ingest")), "--input-brokers", brokers)

    harness.start_worker(*cluster_flags, "--rejected-rate", 0)
    harness.send_message(0, b"bad", None)
    harness.produce_points()

    assert harness.assert_exact()[0].manifest.progress.rejected == {"undecodable": 1}
    assert not [
        name
        for name in create_admin_client(brokers).list_topics(timeout=60).topics
        if f"{harness.topic}." in name
    ]
    assert "still run" in harness.run_reset(*cluster_flags).output


def test_a_write_only_producer_must_confirm_the_format(restricted_cluster, create_harness, tmp_path):
    admin_address, tenant_address = restricted_cluster
    harness = create_harness(admin_address, partitions=1)
    grant_acls(admin_address, get_topic_plan(harness.topic)["acls"])
    np.save(tmp_path / "points.npy", harness.generate_points(5))
    arguments = [
        "produce",
        harness.topic,
        str(tmp_path / "points.npy"),
        *to_flags(build_login(tenant_address, "producer")),
    ]

    for message_count in (0, 1):
        assert "cannot tell which format" in str(CliRunner().invoke(app, arguments).exception)
        assert len(read_all_records(admin_address, harness.topic)) == message_count
        harness.send_message(0, b'{"x": 1}', None)
        harness.flush_producer()
    assert CliRunner().invoke(app, [*arguments, "--packed"]).exit_code == 0
    assert len(read_all_records(admin_address, harness.topic)) == 3


def test_a_password_is_not_sent_to_a_remote_host_that_a_loopback_broker_advertises(
    restricted_cluster, topic, monkeypatch
):
    # The broker advertises 127.0.0.1, which stands in for a remote host.
    monkeypatch.setattr(connection_module, "is_loopback", lambda host: host == "localhost")
    login = build_login(restricted_cluster[1].replace("127.0.0.1", "localhost"), "subscriber")
    with (
        Client(Connection(**login), topic) as client,
        pytest.raises(InvalidInput, match=r"broker 127\.0\.0\.1"),
    ):
        client.status()


@pytest.mark.chaos
def test_deployments_on_two_clusters_share_an_input_and_a_moved_input_is_not_counted_twice(
    restricted_cluster, brokers, create_harness
):
    other_brokers, _ = restricted_cluster
    harness = create_harness(brokers, output_brokers=other_brokers)
    remote_worker = harness.start_worker("--input-brokers", brokers)
    local_worker = harness.start_worker(BROKERS=brokers)
    harness.produce_points(5_000)
    harness.assert_exact()
    for worker in (remote_worker, local_worker):
        worker.wait_for_output("ready, with partitions [0, 1]")
    with Client(brokers, harness.topic) as client:
        wait_until(lambda: client.status().count == 10_000, "the other deployment")
    assert [worker.output.count("ready, with") for worker in (remote_worker, local_worker)] == [1, 1]
    assert remote_worker.terminate_and_wait() == 0

    moved = create_harness(other_brokers, partitions=3)
    moved.produce_points(5_000)  # stands for a copy of the rows that are already counted
    refused = moved.start_worker()
    assert refused.wait_for_exit() == 1
    assert "--accept-gap" not in refused.output
    assert count_partitions(other_brokers, harness.names.state) == 2
    moved.start_worker(
        "--accept-move", re.search(r"--accept-move (\S+:end)", refused.output)[1]
    ).wait_for_output("ready")
    with Client(other_brokers, harness.topic, timeout=120) as client:
        assert client.status(after=client.produce(moved.generate_points(7))).count == 10_007
