import gzip
import http.client
import json

import jsonschema
import numpy as np
import pytest

from stream_coreset.queries.requests import MAX_REQUEST_BYTES
from stream_coreset.service.query.handler import (
    MAX_IN_FLIGHT_REQUEST_BYTES,
    MAX_IN_FLIGHT_RESPONSE_BYTES,
    QueryService,
)
from tests.support.processes import wait_until
from tests.support.query import (
    CENTERS,
    NOON,
    create_service_with_points,
    generate_blobs,
    read_metric,
    send_http_request,
)

IN_FLIGHT_METRIC = "stream_coreset_requests_in_hand"
REQUESTS = {
    "/v1/status": None,
    "/v1/coreset": None,
    "/v1/cost": {"centers": CENTERS.tolist()},
    "/v1/lift": {"centers": CENTERS.tolist(), "epsilon": 0.5},
    "/v1/solve": {"k": 2, "after": [{"partition": 0, "offset": 1}]},
    "/v1/assign": {"points": [[1, 2]]},
    "/v1/exemplars": {"n": 2, "since": NOON},
    "/v1/compare": {"since": NOON + 60, "until": "2020-09-14T12:02Z", "offset": "1m", "k": 3},
    "/v1/alerts": {"since": NOON + 60},
    "/v1/anomalies": {"limit": 2},
    "/v1/score": {"points": [[1, 2]], "explain": True},
    "/v1/detector": {"features": ["x0"]},
    "/v1/profile": {"k": 2, "features": ["x0"]},
    "/v1/estimate_share": {"where": "x0>20"},
    "/v1/estimate_mean": {"column": "x0", "where": ["x1<50"]},
    "/v1/estimate_quantile": {"column": "x1", "q": 0.5},
    "/v1/picture": {"k": {"from": 2, "to": 4}},
}


@pytest.fixture
def port(serve):
    times = NOON + np.arange(3_000) % 120
    return serve(create_service_with_points(generate_blobs(3_000), times, partitions=2, panes=["1m:1h"])[0])


def start_request(port: int, length: int, body: bytes = b"") -> http.client.HTTPConnection:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("POST", "/v1/solve", body, {"Content-Length": str(length)})
    return connection


def test_every_route_matches_the_openapi_document(port):
    document = send_http_request(port, "/openapi.json").json
    assert {path for path in document["paths"] if path.startswith("/v1")} == {*REQUESTS, "/v1/model"}
    assert send_http_request(port, "/v1/model").status == 503  # no label worker runs here

    def validate_schema(value, description):
        schema = description["content"]["application/json"]["schema"]
        jsonschema.validate(value, schema | {"components": document["components"]})

    for path, body in REQUESTS.items():
        route = document["paths"][path]["post" if body else "get"]
        answer = send_http_request(port, path, body).json
        validate_schema(answer, route["responses"]["200"])
        assert answer["count"] == (1_500 if path in ("/v1/compare", "/v1/alerts") else 3_000)
        assert (answer["missing"], answer["partitions"][0]["offset"]) == ([1], 1)
        if body:
            validate_schema(body, route["requestBody"])


def test_get_routes_take_their_fields_in_the_query_string(port):
    answer = send_http_request(
        port, f"/v1/coreset?since=2020-09-14T14:01%2B02:00&until={NOON + 120}&size=100"
    ).json
    assert (answer["since"], answer["until"]) == ("2020-09-14T12:01:00Z", "2020-09-14T12:02:00Z")
    assert answer["count"] == 1_500
    assert 0 < len(answer["points"]) <= 100
    description = send_http_request(port, "/openapi.json").json["paths"]["/v1/coreset"]["get"]["parameters"]
    assert {"since", "until", "group", "size", "format"} < {parameter["name"] for parameter in description}


@pytest.mark.parametrize(
    ("path", "body", "status", "text"),
    [
        ("/v1/cost", {"centers": [[1, None]]}, 400, "$.centers[0][1]"),
        ("/v1/cost", b"", 400, "`centers`"),
        ("/v1/cost", b"{not json", 400, "malformed"),
        ("/v1/solve", b'{"\xff": 1}', 400, "bad request"),
        ("/v1/solve?k=2", b"", 400, "only a GET"),
        ("/v1/status?since=1m&since=2m", None, 400, "given twice"),
        ("/v1/status?group=%FF%ED%A0%80", None, 400, "--group-by"),
        ("/v1/status?%FF=1", None, 400, "unknown field"),
        ("/v1/status?sinse=1m", None, 400, "sinse"),
        ("/v1/coreset?size=many", None, 400, "$.size"),
        ("/v1/coreset?since=someday", None, 400, "since must be"),
        ("/v1/solve", {"after": [{"partition": 1, "offset": 1}], "timeout": 0.01}, 504, "partition 1"),
        ("/v1/solve", None, 405, "Method Not Allowed"),
        ("/v2/solve", None, 404, "Not Found"),
    ],
)
def test_failures_are_json_with_a_fitting_status(port, path, body, status, text):
    response = send_http_request(port, path, body)
    assert response.status == status
    assert text in response.json["error"]


def test_a_worker_that_has_not_read_the_snapshots_is_alive_but_not_ready(serve):
    port = serve(QueryService())
    assert [send_http_request(port, path).status for path in ("/healthz", "/readyz", "/v1/status")] == [
        200,
        503,
        503,
    ]


def test_a_body_above_the_limit_is_rejected_before_it_is_sent(port):
    assert start_request(port, MAX_REQUEST_BYTES + 1).getresponse().status == 413


def test_a_chunked_body_is_read_up_to_the_limit(port):
    assert len(send_http_request(port, "/v1/solve", iter([b'{"k"', b": 2}"])).json["centers"]) == 2
    assert send_http_request(port, "/v1/solve", iter([b" " * MAX_REQUEST_BYTES, b"{}"])).status == 413


def start_chunked_request(port: int, chunk: bytes) -> http.client.HTTPConnection:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.putrequest("POST", "/v1/solve")
    connection.putheader("Transfer-Encoding", "chunked")
    connection.endheaders(b"%x\r\n%b\r\n" % (len(chunk), chunk))
    return connection


def test_concurrent_chunked_requests_reserve_only_the_bytes_that_they_send(port):
    connections = [start_chunked_request(port, b'{"k": 2, "seed": 1}') for _ in range(20)]
    wait_until(lambda: read_metric(port, IN_FLIGHT_METRIC) == 20, "every body to be awaited")
    for connection in connections:
        connection.send(b"0\r\n\r\n")
    assert {connection.getresponse().status for connection in connections} == {200}


def test_a_large_chunked_body_counts_against_the_byte_limit_until_it_is_answered(serve):
    service, _ = create_service_with_points(generate_blobs(10))
    port, chunks = serve(service), [b" " * 2**17, b"{}"]
    with service.request_limit.reserve(MAX_IN_FLIGHT_REQUEST_BYTES - 2**18):
        assert [send_http_request(port, "/v1/solve", iter(chunks)).status for _ in range(3)] == [200] * 3
        with service.request_limit.reserve(2**18):
            assert send_http_request(port, "/v1/solve", iter(chunks)).status == 429


def test_a_compressed_body_is_not_inflated(port):
    assert (
        send_http_request(port, "/v1/solve", gzip.compress(b"{}"), {"Content-Encoding": "gzip"}).status == 400
    )


def test_overload_answers_429_until_callers_disconnect(port):
    pending_connections = [
        start_request(port, MAX_REQUEST_BYTES)
        for _ in range(MAX_IN_FLIGHT_REQUEST_BYTES // MAX_REQUEST_BYTES)
    ]
    wait_until(
        lambda: read_metric(port, IN_FLIGHT_METRIC) == len(pending_connections), "the bodies to be awaited"
    )
    rejected = start_request(port, 2**20).getresponse()
    assert (rejected.status, rejected.headers["Retry-After"]) == (429, "1")
    assert json.load(rejected)["code"] == "overloaded"
    for connection in pending_connections:
        connection.close()
    wait_until(lambda: read_metric(port, IN_FLIGHT_METRIC) == 0, "the abandoned requests to be dropped")
    assert send_http_request(port, "/v1/solve", b" " * 2**20 + b"{}").status == 200


def test_a_large_response_keeps_its_reservation_until_it_is_read(serve):
    points = np.random.default_rng(0).normal(size=(2_000, 600))
    service, _ = create_service_with_points(points, dimensions=600)
    port = serve(service)
    unread = http.client.HTTPConnection("127.0.0.1", port)
    unread.request("GET", "/v1/coreset")
    wait_until(lambda: service.response_limit.request_count == 1, "the response to be in flight")
    response = unread.getresponse()
    assert response.headers["Cache-Control"] == "no-store"
    assert np.array_equal(json.load(response)["points"], points)
    wait_until(lambda: service.response_limit.request_count == 0, "the reservation to be released")
    with service.response_limit.reserve(MAX_IN_FLIGHT_RESPONSE_BYTES):
        assert [send_http_request(port, path).status for path in ("/v1/coreset", "/v1/status")] == [429, 200]


def test_metrics_count_requests_by_outcome_and_describe_the_snapshots(port):
    send_http_request(port, "/v1/cost", REQUESTS["/v1/cost"])
    send_http_request(port, "/v1/cost", {})
    for outcome in ("ok", "invalid"):
        assert read_metric(port, "stream_coreset_request_seconds_count", type="cost", outcome=outcome) == 1
    assert read_metric(port, "stream_coreset_snapshot_points") == 3_000
    assert read_metric(port, "stream_coreset_snapshot_missing_partitions") == 1
    assert read_metric(port, "stream_coreset_snapshot_age_seconds") > 0
