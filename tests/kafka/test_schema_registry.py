"""Which registry failures reject a message, which are retried, and which need an operator."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from stream_coreset.errors import InvalidInput, NeedsOperator, Unreachable
from stream_coreset.kafka.schema_registry import SchemaRegistry
from tests.support.platforms import serve_in_thread

SCHEMA = {"type": "record", "name": "Row", "fields": [{"name": "x", "type": "int"}]}
HTML_PAGE = b"<html><body>Please sign in</body></html>"


class RegistryHandler(BaseHTTPRequestHandler):
    """Knows the schema ids 1 and 2, and has no endpoint for GUIDs."""

    def do_GET(self) -> None:
        resource, _, schema_id = self.path.partition("?")[0].rpartition("/")
        if self.server.override:
            status, body = self.server.override
        elif resource != "/schemas/ids" or int(schema_id) >= 2**31:
            status, body = 404, b'{"error_code": 404, "message": "HTTP 404 Not Found"}'
        elif schema_id in ("1", "2"):
            status, body = 200, json.dumps({"schema": json.dumps(SCHEMA)}).encode()
        else:
            status, body = 404, b'{"error_code": 40403, "message": "Schema not found"}'
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


@pytest.fixture
def server():
    with serve_in_thread(ThreadingHTTPServer(("127.0.0.1", 0), RegistryHandler)) as running:
        running.override = None
        yield running


@pytest.fixture
def parse(server):
    parser = SchemaRegistry(f"http://127.0.0.1:{server.server_port}").create_parser("points")
    return lambda message: parser(message, ())


def encode_message(schema_id: int) -> bytes:
    return b"\0" + schema_id.to_bytes(4) + b"\x0e"


@pytest.mark.parametrize(
    "message",
    [
        encode_message(2**32 - 1),
        encode_message(99),
        b"\x01" + bytes(20),
        encode_message(1)[:5] + b"\xff",
        b"{}",
    ],
)
def test_a_bad_message_is_rejected_even_as_the_first(parse, message):
    with pytest.raises(InvalidInput):
        parse(message)


@pytest.mark.parametrize(
    "override",
    [
        *((status, HTML_PAGE) for status in (200, 302, 400, 401, 403, 404, 429, 502)),
        *((200, body) for body in (b"", b"[]", b'{"status": "maintenance"}', b'{"schema": 1}')),
    ],
)
def test_an_outage_rejects_nothing_and_leaves_nothing_cached(server, parse, override):
    assert parse(encode_message(1)) == {"x": 7}
    server.override = override
    with pytest.raises(Unreachable):
        parse(encode_message(2))
    server.override = None
    assert parse(encode_message(2)) == {"x": 7}


@pytest.mark.parametrize("status", [401, 403, 404])
def test_an_address_or_login_that_never_worked_needs_an_operator(server, parse, status):
    server.override = status, HTML_PAGE
    with pytest.raises(NeedsOperator, match=str(status)):
        parse(encode_message(1))


def test_a_password_leaves_loopback_over_http_only_on_request():
    with pytest.raises(InvalidInput, match="--schema-registry-allow-plaintext"):
        SchemaRegistry("https://a.invalid,http://b.invalid", "user:password")
    assert SchemaRegistry("http://b.invalid", "user:password", allow_plaintext=True).credentials
