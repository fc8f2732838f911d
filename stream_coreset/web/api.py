"""The query routes."""

import asyncio
from collections.abc import Callable, Mapping

import msgspec
from aiohttp import hdrs, web
from aiohttp.http_exceptions import HttpProcessingError
from aiohttp.typedefs import Handler

from stream_coreset.errors import InvalidInput, Overloaded, TimedOut
from stream_coreset.queries.decoding import convert_query_parameters
from stream_coreset.queries.failures import FAILURES, Failure
from stream_coreset.queries.registry import QUERY_TYPES
from stream_coreset.queries.requests import check_request_size
from stream_coreset.service.query.concurrency import SMALL_MESSAGE_BYTES
from stream_coreset.service.query.handler import JSON, Codec, QueryService
from stream_coreset.web.access import HttpAccess
from stream_coreset.web.dashboard import mount_dashboard
from stream_coreset.web.middleware import build_error_response, build_json_response
from stream_coreset.web.monitoring import mount_monitoring
from stream_coreset.web.openapi import build_openapi_document

BODY_TIMEOUT = 30
_WRITE_CHUNK_BYTES = 2**20


def mount_api(
    application: web.Application,
    access: HttpAccess,
    service: QueryService,
    get_not_ready_reason: Callable[[], str | None] | None = None,
    solve_defaults: Mapping[str, object] = {},
) -> None:
    """Add every route of a query worker, behind the access check."""
    mount_monitoring(
        application, access, service.metrics.registry, get_not_ready_reason or service.get_not_ready_reason
    )
    mount_dashboard(application, solve_defaults)
    description = msgspec.json.encode(build_openapi_document(needs_token=access.token is not None))

    async def get_openapi(_: web.Request) -> web.Response:
        return build_json_response(description)

    application.add_routes([web.get("/openapi.json", get_openapi)])
    for name, query_type in QUERY_TYPES.items():
        application.router.add_route(
            query_type.http_method, f"/v1/{name}", _create_route_handler(service, name)
        )


def _create_route_handler(service: QueryService, query_name: str) -> Handler:
    async def handle_request(request: web.Request) -> web.StreamResponse:
        codec = JSON
        if request.query_string:
            if request.method != hdrs.METH_GET or request.body_exists:
                return build_error_response(400, "invalid", "only a GET with no body takes query parameters")
            if len(request.query) > len(set(request.query)):
                return build_error_response(400, "invalid", "a query parameter is given twice")
            codec = Codec(
                lambda _, request_type: convert_query_parameters(request.query, request_type), JSON.encode
            )
        result = await _run_request(service, query_name, request, codec)
        if isinstance(result, Failure):
            return _build_failure_response(result)
        if len(result) <= SMALL_MESSAGE_BYTES:
            return build_json_response(result)
        try:
            with service.response_limit.reserve(len(result)):
                return await _stream_response(request, result)
        except Overloaded as error:
            return _build_failure_response(Failure.from_error(error))

    return handle_request


def _build_failure_response(failure: Failure) -> web.Response:
    response = build_error_response(FAILURES[failure.code][1], failure.code, failure.error)
    if response.status in (429, 503):
        response.headers[hdrs.RETRY_AFTER] = "1"
    return response


async def _stream_response(request: web.Request, body: bytes) -> web.StreamResponse:
    """Send `body`. Returns when the client has read it, or has been disconnected after a timeout."""
    response = web.StreamResponse()
    response.content_type, response.content_length = "application/json", len(body)
    try:
        await response.prepare(request)
        for start in range(0, len(body), _WRITE_CHUNK_BYTES):
            await asyncio.wait_for(response.write(body[start : start + _WRITE_CHUNK_BYTES]), BODY_TIMEOUT)
    except (TimeoutError, ConnectionError):
        if request.transport is not None:
            request.transport.abort()
    return response


async def _run_request(
    service: QueryService, query_name: str, request: web.Request, codec: Codec
) -> bytes | Failure:
    if request.content_length is None and request.body_exists:
        # A chunked body has no declared length, so its bytes are reserved as they arrive.
        with service.request_limit.reserve_incrementally() as reserve_chunk:
            return await service.handle_request(
                query_name, 0, lambda: _read_body(request, reserve_chunk), codec
            )
    return await service.handle_request(
        query_name, request.content_length or 0, lambda: _read_body(request), codec
    )


async def _read_body(request: web.Request, reserve_chunk: Callable[[int], None] | None = None) -> bytes:
    chunks, byte_count = [], 0
    try:
        if reserve_chunk is None and request.content.is_eof():  # the body has arrived, so no timer is needed
            return request.content.read_nowait()
        async with asyncio.timeout(BODY_TIMEOUT):
            while chunk := await request.content.readany():
                byte_count += len(chunk)
                check_request_size(byte_count)
                if reserve_chunk is not None:
                    reserve_chunk(len(chunk))
                chunks.append(chunk)
    except TimeoutError:
        raise TimedOut(f"the request's body did not arrive within {BODY_TIMEOUT} s") from None
    except (HttpProcessingError, web.RequestPayloadError, ConnectionError):
        raise InvalidInput("the request's body is truncated or malformed") from None
    return b"".join(chunks)
