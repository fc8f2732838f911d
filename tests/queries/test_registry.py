"""Registering a query type is enough to serve it over every transport."""

import inspect
import json
import time
from typing import Annotated

import msgpack
import numpy as np
import pytest
from msgspec import Meta
from typer.testing import CliRunner

import stream_coreset as sc
from stream_coreset.cli.app import app
from stream_coreset.client import AsyncClient, Client, blocking, query_methods
from stream_coreset.queries.query_type import QueryType, WorkEstimate
from stream_coreset.queries.registry import QUERY_TYPES
from stream_coreset.queries.requests import Request
from stream_coreset.queries.responses import Response
from stream_coreset.service.query.kafka_handler import KafkaRequestHandler
from stream_coreset.web.openapi import build_openapi_document
from tests.support.query import collect_replies, create_service_with_points, send_query

POINTS = np.array([[1.0, 7.0], [5.0, 2.0]])


class MaximumRequest(Request, kw_only=True):
    """Find the largest value of a coordinate."""

    coordinate: Annotated[int, Meta(ge=0, le=1)]
    factor: Annotated[float, Meta(description="Multiplies the result.")] = 1.0


class MaximumResponse(Response, kw_only=True):
    """The largest value."""

    maximum: float


def find_maximum(request, context, _):
    value = context.selection.coreset().points[:, request.coordinate].max() * request.factor
    return MaximumResponse(maximum=float(value), **context.selection.get_coverage())


@pytest.fixture
def _register_maximum(monkeypatch):
    query_type = QueryType(
        name="maximum",
        request_type=MaximumRequest,
        response_type=MaximumResponse,
        estimate_work=lambda _, context: WorkEstimate(context.selection.max_row_count),
        run_query=find_maximum,
        positional_fields=("coordinate",),
    )
    monkeypatch.setitem(QUERY_TYPES, "maximum", query_type)
    # The client classes read the registry when they are defined.
    query_methods.add_query_methods(AsyncClient)
    blocking.add_blocking_methods(Client)
    yield
    del AsyncClient.maximum, Client.maximum


@pytest.mark.anyio
@pytest.mark.usefixtures("_register_maximum")
async def test_a_new_query_type_is_served_over_json_and_kafka_and_described_in_openapi():
    service, _ = create_service_with_points(POINTS)
    assert (await send_query(service, "maximum", coordinate=1))["maximum"] == 7
    assert "$.coordinate" in (await send_query(service, "maximum", coordinate=2))["error"]
    envelope = {"version": 1, "type": "maximum", "deadline": time.time() + 1e6, "request": {"coordinate": 0}}
    (reply,) = await collect_replies(KafkaRequestHandler(service), msgpack.packb(envelope))
    assert reply["answer"]["maximum"] == 5
    route = build_openapi_document(needs_token=False)["paths"]["/v1/maximum"]["post"]
    assert route["summary"] == "Find the largest value of a coordinate."


@pytest.mark.usefixtures("_register_maximum")
def test_a_new_query_type_gets_a_client_method_and_a_command(tmp_path):
    assert list(inspect.signature(Client.maximum).parameters)[:2] == ["self", "coordinate"]
    (path := tmp_path / "points.summary").write_bytes(sc.dumps(sc.CoresetStream(k=1).update(POINTS)))

    def run_command(*arguments):
        return CliRunner().invoke(app, ["maximum", *arguments], catch_exceptions=False).stdout

    assert "Multiplies the result." in run_command("--help")
    assert run_command(str(path), "1", "--factor", "2").splitlines() == ["maximum: 14.0", "from 2 points"]
    assert json.loads(run_command(str(path), "0", "--json"))["maximum"] == 5


def test_generated_client_methods_keep_their_documented_positional_parameters():
    def list_positional(method):
        parameters = inspect.signature(method).parameters.values()
        return [
            parameter.name for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        ]

    assert list_positional(Client.solve) == ["k", "algorithm", "outliers", "seed", "time_limit", "previous"]
    assert list_positional(Client.exemplars) == ["centers", "n", "k"]
    with Client("127.0.0.1:1", "points") as client, pytest.raises(TypeError, match="too many positional"):
        client.cost([[0]], 0.1, "extra")
