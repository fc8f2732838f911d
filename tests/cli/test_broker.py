import socket

from stream_coreset.kafka.local_broker import find_free_ports
from tests.support.ingest import create_topic


def test_the_broker_serves_on_loopback_until_stopped(local_kafka, processes, tmp_path):
    (port,) = find_free_ports(1)
    data_directory = tmp_path / "my dätä"
    broker = processes.start_process("broker", "--port", port, "--data-dir", data_directory)
    broker.wait_for_output(f"Kafka is ready on 127.0.0.1:{port}")
    create_topic(f"127.0.0.1:{port}", "points", 1)

    second = processes.run_process("broker", "--port", port, "--data-dir", tmp_path / "other")
    assert second.returncode == 1
    assert f"port {port} is in use" in second.output

    assert broker.terminate_and_wait() == 0
    assert (data_directory / "logs" / "points-0").is_dir()
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.1", port)) != 0


def test_without_java_the_error_names_the_package_to_install(processes, tmp_path):
    refused = processes.run_process(
        "broker", "--port", find_free_ports(1)[0], "--data-dir", tmp_path, env={"PATH": ""}
    )
    assert refused.returncode == 1
    assert all(word in refused.output.splitlines()[-1] for word in ("Java 17", "Maven", "docker compose"))
