import socket

import pytest

from stream_coreset.errors import InvalidInput
from stream_coreset.service.query.handler import QueryService
from stream_coreset.web.access import HttpAccess
from tests.support.query import create_service_with_points, generate_blobs, send_http_request

TOKEN = "a-token-for-these-tests"
PRIVATE_PATHS = ["/", "/v1/status", "/v1/coreset", "/metrics", "/openapi.json"]


# An HttpAccess is only a value, so these bind nothing.
@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example", "127.0.0.1.example"])
def test_an_address_off_loopback_needs_a_token(host):
    with pytest.raises(InvalidInput, match="STREAM_CORESET_HTTP_TOKEN"):
        HttpAccess(8080, host)
    assert TOKEN not in repr(HttpAccess(8080, host, TOKEN))


@pytest.mark.parametrize("token", ["", "short", "sixteen letters but spaces", "é" * 20])
def test_a_weak_or_unsendable_token_is_rejected(token):
    with pytest.raises(InvalidInput, match="at least 16"):
        HttpAccess(8080, token=token)


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:1", "127.0.0.1:1", "[::1]:1"])
def test_loopback_names_are_accepted(serve, host):
    headers = {"Host": host, "Origin": f"http://{host}"}
    assert send_http_request(serve(QueryService()), "/healthz", headers=headers).status == 200


@pytest.mark.parametrize("host", ["rebound.example", "localhost.example:1", "127.0.0.1.example", "[", ""])
def test_a_page_whose_name_was_rebound_to_loopback_reads_nothing(serve, host):
    port = serve(create_service_with_points(generate_blobs(10))[0])
    assert {send_http_request(port, path, headers={"Host": host}).status for path in PRIVATE_PATHS} == {403}


@pytest.mark.parametrize("origin", ["https://page.example", "null", "http://127.0.0.1:1"])
def test_another_origin_can_neither_read_nor_start_work(serve, origin):
    port = serve(create_service_with_points(generate_blobs(10))[0])
    headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
    for method, path in (("GET", "/v1/coreset"), ("POST", "/v1/solve"), ("OPTIONS", "/v1/solve")):
        response = send_http_request(port, path, headers=headers, method=method)
        assert response.status == 403
        assert "Access-Control-Allow-Origin" not in response.headers


def test_responses_cannot_be_loaded_by_a_tag_which_sends_no_origin(serve):
    headers = send_http_request(
        serve(create_service_with_points(generate_blobs(10))[0]), "/v1/coreset"
    ).headers
    assert headers["Cross-Origin-Resource-Policy"] == "same-origin"
    assert headers["X-Content-Type-Options"] == "nosniff"


def test_with_a_token_only_the_probes_are_open(serve):
    port = serve(create_service_with_points(generate_blobs(10))[0], TOKEN)
    for invalid in ("", "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer é"):
        assert {
            send_http_request(port, path, headers={"Authorization": invalid}).status for path in PRIVATE_PATHS
        } == {401}
    assert send_http_request(port, "/v1/solve", {}).status == 401
    assert send_http_request(port, "/healthz/../v1/coreset").status == 401
    assert {send_http_request(port, path).status for path in ("/healthz", "/readyz")} == {200}
    valid_headers = {"Authorization": f"Bearer {TOKEN}", "Host": "worker.example"}
    responses = [send_http_request(port, path, headers=valid_headers) for path in PRIVATE_PATHS]
    assert {response.status for response in responses} == {200}
    assert not any(TOKEN in response.text for response in responses)


def test_only_the_dashboard_page_accepts_the_token_in_its_url(serve):
    port = serve(create_service_with_points(generate_blobs(10))[0], TOKEN)
    statuses = [send_http_request(port, f"{path}?token={TOKEN}").status for path in PRIVATE_PATHS]
    assert statuses == [200, 401, 401, 401, 401]
    assert send_http_request(port, f"/?token={TOKEN}x").status == 401


def test_a_missing_token_can_be_generated_or_required():
    first, second = (HttpAccess(8080).ensure_token() for _ in range(2))
    assert first.token != second.token
    assert first.ensure_token().sign_in_url == f"http://127.0.0.1:8080/?token={first.token}"
    first.require_token("this worker logs in to Kafka")
    with pytest.raises(InvalidInput, match=r"logs in to Kafka.*STREAM_CORESET_HTTP_TOKEN"):
        HttpAccess(8080).require_token("this worker logs in to Kafka")


def test_a_malformed_request_leaves_its_token_out_of_the_log(serve, caplog):
    caplog.set_level("DEBUG")
    with socket.create_connection(("127.0.0.1", serve(QueryService(), TOKEN))) as connection:
        connection.sendall(f"GET / HTTP/1.1\r\nHost: x\r\nAuthorization : Bearer {TOKEN}\r\n\r\n".encode())
        assert b" 400 " in connection.recv(1024)
    assert TOKEN not in caplog.text
