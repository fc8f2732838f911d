"""TLS, mutual TLS and SASL against a real broker, for both workers, the client and the commands."""

import base64
import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest

from stream_coreset.client import Client, Connection
from stream_coreset.errors import Unreachable
from stream_coreset.kafka.local_broker import find_free_ports
from tests.support.certificates import create_authority, create_certificate
from tests.support.processes import TIMEOUT_SECONDS
from tests.support.query import generate_blobs, send_http_request

PASSWORD, KEY_PASSWORD, TOKEN = "sasl-secret-4f1c", "key-secret-9b7e", "token-secret-77aa01"
WRONG_PASSWORD = "wrong-secret-d2d2"
SCRAM = ("SCRAM-SHA-256", "SCRAM-SHA-512")
LISTENERS = {"TLS": "SSL", "MUTUAL": "SSL", "SASLTLS": "SASL_SSL", "SASL": "SASL_PLAINTEXT"}


@pytest.fixture(scope="module")
def secured(local_kafka, tmp_path_factory):
    directory = tmp_path_factory.mktemp("secured")
    trusted, untrusted = create_authority(directory, "trusted"), create_authority(directory, "untrusted")
    server_cert, client_cert = (
        create_certificate(trusted, "broker"),
        create_certificate(trusted, "ann", KEY_PASSWORD),
    )
    (keystore := directory / "keystore.pem").write_text(
        server_cert.with_suffix(".key").read_text() + server_cert.read_text()
    )
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": keystore,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": trusted,
        "listener.name.mutual.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": ",".join(["PLAIN", *SCRAM]),
    }
    modules = {"PLAIN": f'plain.PlainLoginModule required user_ann="{PASSWORD}"'}
    for mechanism, module in (modules | dict.fromkeys(SCRAM, "scram.ScramLoginModule required")).items():
        for listener in ("sasltls", "sasl"):
            setting = f"listener.name.{listener}.{mechanism.lower()}.sasl.jaas.config"
            properties[setting] = f"org.apache.kafka.common.security.{module};"
    users = [f"--add-scram={mechanism}=[name=ann,password={PASSWORD}]" for mechanism in SCRAM]
    ports = dict(zip(LISTENERS, find_free_ports(len(LISTENERS)), strict=True))

    def build_connection(listener: str, mechanism: str | None = None, **settings) -> Connection:
        if mechanism:
            settings |= {"sasl_mechanism": mechanism, "sasl_username": "ann", "sasl_password": PASSWORD}
        return Connection(
            f"127.0.0.1:{ports[listener]}", tls_ca=None if listener == "SASL" else trusted, **settings
        )

    connections = {
        "tls": build_connection("TLS"),
        "mutual": build_connection(
            "MUTUAL",
            tls_cert=client_cert,
            tls_key=client_cert.with_suffix(".key"),
            tls_key_password=KEY_PASSWORD,
        ),
        "plain": build_connection("SASLTLS", "PLAIN"),
        "scram-256": build_connection("SASL", SCRAM[0]),
        "scram-512": build_connection("SASLTLS", SCRAM[1]),
    }
    listeners = {name: (protocol, ports[name]) for name, protocol in LISTENERS.items()}
    with local_kafka(directory / "kafka", properties=properties, listeners=listeners, format_options=users):
        yield SimpleNamespace(connections=connections, untrusted=untrusted)


def build_environment(connection: Connection) -> dict[str, str]:
    settings = dataclasses.asdict(connection) | {"http_token": TOKEN, "log_level": "debug"}
    return {f"STREAM_CORESET_{name.upper()}": str(value) for name, value in settings.items() if value}


def assert_no_secret(*texts: str) -> None:
    sent_in_plain = base64.b64encode(f"\0ann\0{PASSWORD}".encode()).decode()
    for secret in (PASSWORD, KEY_PASSWORD, TOKEN, WRONG_PASSWORD, sent_in_plain):
        assert not any(secret in text for text in texts)


@pytest.mark.parametrize(
    "variant",
    [
        "mutual",
        "plain",
        "scram-512",
        *(pytest.param(variant, marks=pytest.mark.chaos) for variant in ("tls", "scram-256")),
    ],
)
def test_every_part_works_through_one_set_of_settings_and_shows_no_secret(
    secured, processes, topic, tmp_path, variant
):
    connection = secured.connections[variant]
    env = build_environment(connection)
    ingest_port, query_port = find_free_ports(2)
    np.save(tmp_path / "points.npy", generate_blobs(1_000))
    assert processes.run_process("produce", topic, "points.npy", "--partitions", 1, env=env).returncode == 0
    workers = [
        processes.start_process(
            "ingest", topic, "-k", 3, "--dimensions", 2, "--http-port", ingest_port, env=env
        ),
        processes.start_process("query", topic, "--http-port", query_port, env=env),
    ]
    with Client(connection, topic, timeout=TIMEOUT_SECONDS) as client:
        receipt = client.produce(generate_blobs(500))
        assert client.solve(after=receipt).count == client.status(after=receipt).count == 1_500
    assert "from 1,500 points" in processes.run_process("solve", topic, env=env).output

    pages = [(ingest_port, "/metrics"), (query_port, "/metrics"), (query_port, "/v1/status")]
    assert {send_http_request(*page).status for page in pages} == {401}
    assert (
        send_http_request(ingest_port, "/healthz", headers={"Origin": "https://page.example"}).status == 403
    )
    responses = [send_http_request(*page, headers={"Authorization": f"Bearer {TOKEN}"}) for page in pages]
    assert {response.status for response in responses} == {200}
    for worker in workers:
        worker.terminate()
    assert [worker.wait_for_exit() for worker in workers] == [0, 0]
    outputs = [process.output for process in processes.started]
    assert_no_secret(repr(connection), *outputs, *(response.text for response in responses))


def build_invalid_connections(secured) -> dict[str, Connection]:
    connections, replace = secured.connections, dataclasses.replace
    foreign = create_certificate(secured.untrusted, "foreign")
    return {
        "unknown authority": replace(connections["tls"], tls_ca=secured.untrusted),
        "another host name": replace(
            connections["tls"], brokers=connections["tls"].brokers.replace("127.0.0.1", "localhost")
        ),
        "no TLS": replace(connections["tls"], tls_ca=None),
        "no certificate": replace(connections["mutual"], tls_cert=None, tls_key=None),
        "foreign certificate": replace(
            connections["mutual"], tls_cert=foreign, tls_key=foreign.with_suffix(".key")
        ),
        "no SASL": Connection(connections["scram-256"].brokers),
        "wrong PLAIN password": replace(connections["plain"], sasl_password=WRONG_PASSWORD),
        "wrong SCRAM password": replace(connections["scram-512"], sasl_password=WRONG_PASSWORD),
    }


def test_wrong_credentials_are_refused_with_an_error_that_holds_no_secret(secured, topic, caplog):
    for connection in build_invalid_connections(secured).values():
        with (
            Client(connection, topic, timeout=TIMEOUT_SECONDS) as client,
            pytest.raises(Unreachable) as raised,
        ):
            client.status()
        assert_no_secret(str(raised.value), caplog.text)


def test_commands_and_workers_stop_on_wrong_credentials_with_the_cause(secured, processes, topic):
    wrong = build_invalid_connections(secured)
    locked = dataclasses.replace(secured.connections["mutual"], tls_key_password=WRONG_PASSWORD)
    cases = [
        (["status"], wrong["unknown authority"], "certificate verify failed"),
        (["status"], locked, "cannot load the TLS files"),
        (["solve"], wrong["wrong PLAIN password"], "Authentication failed"),
        (
            ["query", "--http-port", *find_free_ports(1)],
            wrong["wrong SCRAM password"],
            "Authentication failed",
        ),
    ]
    started = [
        processes.start_process(*command, topic, env=build_environment(connection))
        for command, connection, _ in cases
    ]
    for process, (_, _, cause) in zip(started, cases, strict=True):
        assert process.wait_for_exit() == 1
        assert cause in process.output.splitlines()[-1]
        assert "Traceback" not in process.output
        assert_no_secret(process.output)

    ingest = processes.start_process(
        "ingest", topic, "-k", 3, "--dimensions", 2, env=build_environment(cases[-1][1])
    )
    ingest.wait_for_output("Authentication failed")
    assert_no_secret(ingest.output)
