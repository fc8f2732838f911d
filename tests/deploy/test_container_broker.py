"""The `brokers` fixture on a machine with Docker: the real testcontainers library against a stub engine."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.brokers import IMAGE
from tests.support.docker_stub import serve_docker_stub
from tests.support.tools import ROOT


def test_the_brokers_fixture_starts_a_usable_container_on_loopback_and_removes_it(local_kafka):
    # pytest's own temporary paths can exceed the length limit of a Unix socket.
    with tempfile.TemporaryDirectory() as directory, serve_docker_stub(Path(directory)) as docker:
        prefixes = ("STREAM_CORESET_", "DOCKER_", "TESTCONTAINERS_", "TC_")
        environment = {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
        environment |= {
            "DOCKER_HOST": f"unix://{docker.server_address}",
            "HOME": directory,  # ~/.testcontainers.properties would override DOCKER_HOST
            "TESTCONTAINERS_CONNECTION_MODE": "docker_host",
            "TESTCONTAINERS_HOST_OVERRIDE": "127.0.0.1",
        }
        command = [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("use_container_broker.py")]
        result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        assert "1 passed" in result.stdout, result.stdout + result.stderr
        (kafka,) = (
            container for container in docker.containers.values() if container.config["Image"] == IMAGE
        )
        assert IMAGE in docker.pulled_images
        assert [binding["HostIp"] for (binding,) in kafka.port_bindings.values()] == ["127.0.0.1"]
        assert kafka.is_removed
