"""The request handler behind both HTTP and Kafka: request bytes in, response bytes out."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import asdict

from stream_coreset.errors import CoresetError, InvalidInput, TimedOut, Unavailable
from stream_coreset.queries import responses
from stream_coreset.queries.decoding import decode_json_request, decode_msgpack_request
from stream_coreset.queries.failures import Failure
from stream_coreset.queries.geojson import build_feature_collection, require_geographic_metric
from stream_coreset.queries.query_type import QueryType
from stream_coreset.queries.registry import QUERY_TYPES, get_query_type
from stream_coreset.queries.requests import MAX_REQUEST_BYTES, MAX_TIMEOUT, Request, check_request_size
from stream_coreset.queries.work import (
    WORK_PER_OUTPUT_NUMBER,
    count_multiplications,
    estimate_row_width,
    is_geojson_requested,
    reads_named_columns,
)
from stream_coreset.service.query.concurrency import AdmissionLimit, BoundedExecutor
from stream_coreset.service.query.context import RequestContext, Solver
from stream_coreset.service.query.metrics import QueryMetrics
from stream_coreset.service.query.view import View
from stream_coreset.storage.models import StoredModel

MAX_IN_FLIGHT_REQUESTS = 1_000
MAX_IN_FLIGHT_REQUEST_BYTES = 2 * MAX_REQUEST_BYTES
MAX_IN_FLIGHT_RESPONSE_BYTES = 512 * 2**20
MAX_FAST_JOBS = 64
MAX_SLOW_JOBS = 8

# Work is counted in multiplications. Up to the first bound, a thread switch costs more than the job.
_INLINE_WORK = 4e6
_FAST_WORK = 1e9

T = TypeVar("T")

log = logging.getLogger(__name__)


class Codec(NamedTuple):
    decode: Callable[[bytes, Any], Request]
    encode: Callable[[object], bytes]


JSON = Codec(decode_json_request, responses.JSON.encode)
MSGPACK = Codec(decode_msgpack_request, responses.MSGPACK.encode)


class QueryService:
    """Runs requests against the latest view passed to `set_view`. Use it from one event loop."""

    def __init__(self) -> None:
        self.metrics = QueryMetrics()
        self.request_limit = AdmissionLimit("requests", MAX_IN_FLIGHT_REQUESTS, MAX_IN_FLIGHT_REQUEST_BYTES)
        # Transports reserve from this while they send, so that slow readers cannot exhaust memory.
        self.response_limit = AdmissionLimit(
            "responses", MAX_IN_FLIGHT_REQUESTS, MAX_IN_FLIGHT_RESPONSE_BYTES
        )
        self._view: View | None = None
        self._model: StoredModel | None = None
        self._view_changed = asyncio.Event()
        self._fast_executor = BoundedExecutor("fast", thread_count=2, max_jobs=MAX_FAST_JOBS)
        self._slow_executor = BoundedExecutor("slow", thread_count=1, max_jobs=MAX_SLOW_JOBS)
        self._solve_executor = BoundedExecutor("solve", thread_count=1, max_jobs=MAX_SLOW_JOBS)
        self._solver = Solver(self._solve_executor, self.metrics.solves)
        self.metrics.in_flight_requests.set_function(lambda: self.request_limit.request_count)

    def set_view(self, view: View) -> None:
        self._view = view
        self._solver.set_view(view)
        self.metrics.set_view(view)
        self._view_changed.set()
        self._view_changed = asyncio.Event()

    def set_model(self, model: StoredModel | None) -> None:
        self._model = model

    def get_not_ready_reason(self) -> str | None:
        return "the worker has not read the snapshots to their end yet" if self._view is None else None

    def close(self) -> None:
        for executor in (self._fast_executor, self._slow_executor, self._solve_executor):
            executor.close()

    async def handle_request(
        self,
        query_name: str,
        byte_count: int,
        read_body: Callable[[], Awaitable[bytes]],
        codec: Codec,
        seconds_left: float = MAX_TIMEOUT,
    ) -> bytes | Failure:
        """Return the encoded response. `read_body` is called only after `byte_count` bytes are reserved."""
        start_time = time.perf_counter()
        outcome = "abandoned"
        try:
            if (query_type := QUERY_TYPES.get(query_name)) is None:
                query_name = "unknown"
                raise InvalidInput(f"`type` must be one of {', '.join(QUERY_TYPES)}")
            check_request_size(byte_count)
            with self.request_limit.reserve(byte_count):
                request = codec.decode(await read_body(), query_type.request_type)
                timeout_seconds = min(request.timeout, seconds_left)
                response = await self._execute_request(query_type, request, codec.encode, timeout_seconds)
            outcome = "ok"
            return response
        except Exception as error:
            if not isinstance(error, CoresetError):
                log.exception("a %s request failed", query_name)
                error = CoresetError("the worker failed on this request; its log has the cause")
            failure = Failure.from_error(error)
            outcome = failure.code
            return failure
        finally:
            self.metrics.get_request_histogram(query_name, outcome).observe(time.perf_counter() - start_time)

    async def run_query(self, request: Request) -> Any:
        """Return the response object, for a caller in this process. Errors are raised."""
        query_type = get_query_type(request)
        return await self._execute_request(query_type, request, lambda response: response, request.timeout)

    async def _execute_request(
        self,
        query_type: QueryType[Any, Any],
        request: Request,
        encode: Callable[[Any], T],
        timeout_seconds: float,
    ) -> T:
        deadline = time.monotonic() + timeout_seconds
        if request.after:
            await self._wait_for_offsets(request, timeout_seconds)
        if (view := self._view) is None:
            raise Unavailable(self.get_not_ready_reason())
        context = RequestContext(request, view, self._solver, self._model)
        estimate = query_type.estimate_work(request, context)
        selection = context.selection if query_type.needs_snapshot else None
        work = count_multiplications(request, selection, estimate) if selection else estimate.distance_count

        preparation = query_type.prepare_query(request, context) if query_type.prepare_query else None
        prepared = None if preparation is None else await _await_with_deadline(deadline, preparation)
        if selection and not selection.is_merged:
            merged_numbers = selection.max_published_row_count * estimate_row_width(
                selection.definition.layout
            )
            work += _INLINE_WORK + merged_numbers * WORK_PER_OUTPUT_NUMBER
        if selection and (query_type.reads_records or reads_named_columns(request, selection)):
            work += _INLINE_WORK

        def compute_response() -> T:
            response = query_type.run_query(request, context, prepared)
            if not is_geojson_requested(request):
                return encode(response)
            require_geographic_metric(response.metric)
            return encode(build_feature_collection(asdict(response)))

        if work <= _INLINE_WORK:
            return compute_response()
        executor = self._fast_executor if work <= _FAST_WORK else self._slow_executor
        return await _await_with_deadline(deadline, executor.run_job(compute_response))

    async def _wait_for_offsets(self, request: Request, timeout_seconds: float) -> None:
        def describe_pending() -> str | None:
            view = self._view
            return view.describe_pending_offsets(request.after) if view else self.get_not_ready_reason()

        try:
            async with asyncio.timeout(timeout_seconds):
                while reason := describe_pending():
                    await self._view_changed.wait()
        except TimeoutError:
            raise TimedOut(
                f"the points in `after` were not counted within {timeout_seconds:.3g} s: {reason}; "
                "is an ingest worker running?"
            ) from None


async def _await_with_deadline(deadline: float, result: Awaitable[T]) -> T:
    try:
        async with asyncio.timeout(deadline - time.monotonic()):
            return await result
    except TimeoutError:
        raise TimedOut("the response was not ready within the request's `timeout`") from None
