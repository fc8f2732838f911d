"""Sources of a real Kafka broker: a container, or a local process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import docker
import pytest

from stream_coreset.errors import NeedsOperator
from stream_coreset.kafka.jars import build_java_command
from stream_coreset.kafka.local_broker import LocalBroker, find_free_ports

IMAGE = "apache/kafka:4.1.2"


def require_local_kafka() -> type[LocalBroker]:
    try:
        build_java_command("kafka.Kafka")
    except NeedsOperator as error:
        if os.environ.get("CI") == "true":
            pytest.fail(f"no Kafka broker, and CI must not pass without one: {error}", pytrace=False)
        pytest.skip(f"NOT TESTED AGAINST KAFKA: {error}")
    return LocalBroker


def is_docker_running() -> bool:
    try:
        return docker.from_env(timeout=5).ping()
    except docker.errors.DockerException:
        return False


@contextmanager
def start_container_broker() -> Iterator[str]:
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    (port,) = find_free_ports(1)
    properties = {
        "node.id": 1,
        "process.roles": "broker,controller",
        "listeners": f"PLAINTEXT://:{port},CONTROLLER://localhost:9093",
        "advertised.listeners": f"PLAINTEXT://127.0.0.1:{port}",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": "1@localhost:9093",
        "offsets.topic.replication.factor": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "group.initial.rebalance.delay.ms": 0,
        "group.min.session.timeout.ms": 1000,
    }
    container = DockerContainer(IMAGE)
    # `with_bind_ports` takes no address, and would publish the broker on every interface.
    container.ports[str(port)] = ("127.0.0.1", port)
    for name, value in properties.items():
        container.with_env(f"KAFKA_{name.upper().replace('.', '_')}", str(value))
    with container.waiting_for(LogMessageWaitStrategy("Kafka Server started")):
        yield f"127.0.0.1:{port}"
