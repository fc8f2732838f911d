"""Local brokers that imitate other platforms: managed topic limits, OAUTHBEARER, and an older Kafka."""

import base64
import dataclasses
import json
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs

from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.jars import resolve_jar_directory
from stream_coreset.kafka.local_broker import find_free_ports
from tests.support.brokers import require_local_kafka

PLATFORM_TRAITS = ("topic-policy", "oauth", "kafka-3.9")
CLIENT_ID, CLIENT_SECRET = "test-client", "client-secret-5e0b"
# A session is renewed with as little as a tenth of this left, which must exceed any pause of a busy machine.
TOKEN_LIFETIME_SECONDS = 20


def encode_base64url(value: dict) -> str:
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")


class TokenServer(ThreadingHTTPServer):
    """An OAuth token endpoint. It issues unsigned JWTs, whose expiry Kafka's default validator enforces."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _TokenHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/token"
        self.issued_tokens: list[str] = []
        self.last_form: dict = {}
        self.override: tuple[int, bytes] | None = None  # a status and body to send instead


class _TokenHandler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.server.last_form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        credentials = base64.b64encode(f"{CLIENT_ID}:{CLIENT_SECRET}".encode()).decode()
        if self.server.override:
            status, body = self.server.override
        elif self.headers["Authorization"] != f"Basic {credentials}":
            status, body = 401, b'{"error": "invalid_client"}'
        else:
            claims = {"sub": CLIENT_ID, "exp": time.time() + TOKEN_LIFETIME_SECONDS}
            token = f"{encode_base64url({'alg': 'none'})}.{encode_base64url(claims)}."
            self.server.issued_tokens.append(token)
            status, body = (
                200,
                json.dumps({"access_token": token, "expires_in": TOKEN_LIFETIME_SECONDS}).encode(),
            )
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def serve_in_thread(server: ThreadingHTTPServer) -> Iterator:
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def create_oauth_connection(brokers: str, token_server: TokenServer, **overrides) -> Connection:
    login = {"sasl_username": CLIENT_ID, "sasl_password": CLIENT_SECRET, "oauth_token_url": token_server.url}
    return Connection(brokers, sasl_mechanism="OAUTHBEARER", **login | overrides)


def to_worker_variables(connection: Connection) -> dict[str, str]:
    """Return the environment variables for `connection`, without their STREAM_CORESET_ prefix."""
    return {name.upper(): str(value) for name, value in dataclasses.asdict(connection).items() if value}


class Platform(NamedTuple):
    address: str  # an unauthenticated listener, for the tests' own clients
    connection: Connection  # for the code under test
    token_server: TokenServer | None = None


@contextmanager
def start_platform(directory: Path, traits: list[str]) -> Iterator[Platform]:
    """Run one broker that has all of `traits`, which are among `PLATFORM_TRAITS`."""
    broker_class, properties = require_local_kafka(), {}
    options = {"version": "3.9.1" if "kafka-3.9" in traits else None}
    if "topic-policy" in traits:
        source, jars = Path(__file__).with_name("ManagedTopicPolicy.java"), resolve_jar_directory() / "*"
        subprocess.run(["javac", "-proc:none", "-cp", jars, "-d", directory / "classes", source], check=True)
        properties["create.topic.policy.class.name"] = "ManagedTopicPolicy"
        options["class_path"] = [directory / "classes"]
    (oauth_port,) = find_free_ports(1)
    if "oauth" in traits:
        options["listeners"] = {"OAUTH": ("SASL_PLAINTEXT", oauth_port)}
        properties |= {
            "sasl.enabled.mechanisms": "OAUTHBEARER",
            "listener.name.oauth.oauthbearer.sasl.jaas.config": (
                "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;"
            ),
            # Any positive value makes the broker end a session when its token expires.
            "connections.max.reauth.ms": 3_600_000,
        }
    with ExitStack() as stack:
        broker = broker_class(directory / "kafka", properties=properties, **options).start()
        stack.callback(broker.kill)
        if "oauth" not in traits:
            yield Platform(broker.address, Connection(broker.address))
            return
        token_server = stack.enter_context(serve_in_thread(TokenServer()))
        connection = create_oauth_connection(f"127.0.0.1:{oauth_port}", token_server)
        yield Platform(broker.address, connection, token_server)
