"""The client, for asyncio."""

import asyncio
import logging
import math
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol, Self, Unpack

from numpy.typing import ArrayLike

from stream_coreset.client.arguments import Centers, Clusters, Names, QueryScope, build_request, unpack_scope
from stream_coreset.client.local_queries import assign_locally, pack_small_array, score_locally
from stream_coreset.client.producing import (
    Receipt,
    Record,
    RecordSender,
)
from stream_coreset.client.query_methods import add_query_methods
from stream_coreset.client.row_encoder import RowEncoder
from stream_coreset.client.rpc import RpcClient, translate_kafka_errors
from stream_coreset.client.subscription import ClusterTracker, SnapshotSubscription
from stream_coreset.errors import InvalidInput
from stream_coreset.kafka.aiokafka_internals.metadata import describe_topic
from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.topic_creation import ensure_topics
from stream_coreset.kafka.topics import StreamNames, TopicSpec, validate_topic_name
from stream_coreset.queries.query_type import QueryType, ResponseT
from stream_coreset.queries.requests import DEFAULT_TIMEOUT, MAX_TIMEOUT, Request
from stream_coreset.queries.tables import PackedTable
from stream_coreset.queries.types.anomalies import DETECTOR, SCORE, ScoreResponse
from stream_coreset.queries.types.assign import ASSIGN, AssignResponse, attach_solution
from stream_coreset.queries.types.solve import SolveResponse
from stream_coreset.queries.types.status import STATUS, StatusResponse
from stream_coreset.service.query.pinned_solutions import PinnedSolutions
from stream_coreset.service.query.view import View
from stream_coreset.settings import validate_integer

if TYPE_CHECKING:
    from stream_coreset.summary.coreset import Coreset

log = logging.getLogger(__name__)


class _RequestTransport(Protocol):
    async def send_request(self, request: Request, response_type: type[ResponseT]) -> ResponseT: ...


@add_query_methods
class AsyncClient:
    """Produces points to `topic`, and queries the stream `name`, which defaults to the topic.

    `brokers` is "host:port,host:port", or a `Connection` for TLS and SASL. Connections open on first use.
    `status`, `coreset` and `subscribe` read the snapshots; the other queries need a query worker. Each takes
    `since`, `until` and `group`. Given `after=`, it waits up to `timeout` seconds until that receipt's
    points are counted.
    """

    if TYPE_CHECKING:  # `add_query_methods` generates these
        solve: Callable[..., Coroutine[Any, Any, SolveResponse]]

        def __getattr__(self, name: str) -> Callable[..., Coroutine[Any, Any, Any]]: ...

    def __init__(
        self,
        brokers: str | Connection,
        topic: str,
        *,
        name: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        if not 0 < timeout <= MAX_TIMEOUT:
            raise InvalidInput(
                f"timeout must be above 0 and at most {MAX_TIMEOUT:g} seconds, not {timeout!r}"
            )
        self.topic = validate_topic_name("the topic", topic)
        self._connection = Connection(brokers) if isinstance(brokers, str) else brokers
        self._names = StreamNames(name or topic)
        subscription = SnapshotSubscription(self._connection, self._names, float(timeout))
        self._set_transports(RpcClient(self._connection, self._names), subscription, float(timeout))
        self._row_encoder = RowEncoder(self._connection, self._names, topic, self.timeout)
        self._sender = RecordSender(self._connection, topic, self.timeout)
        self._closeables.append(self._sender)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await asyncio.gather(*(resource.close() for resource in self._closeables))

    async def create_topic(self, partitions: int) -> None:
        """Create the input topic, unless it exists."""
        spec = TopicSpec(
            self.topic, validate_integer("partitions", partitions, 1, 10_000), {"cleanup.policy": "delete"}
        )
        with translate_kafka_errors():
            async with self._connection.open_admin_client() as admin:
                if not await describe_topic(admin, self.topic):
                    await ensure_topics(admin, [spec])

    async def produce(
        self,
        points: Any,
        weights: ArrayLike | None = None,
        times: ArrayLike | None = None,
        ids: Iterable[int | str] | None = None,
        key: str | None = None,
    ) -> Receipt:
        """Send rows over all partitions, and return once Kafka has them all.

        An array of shape (n, d) is sent packed. A table (pandas, Polars, Arrow or a list of dicts) goes by
        column name, in the form that the stream reads.

        A `key` is their group in a stream with `--group-by @key`, and takes them all to one partition.
        """
        return await self.send(*await self._row_encoder.encode_rows(points, weights, times, ids, key))

    async def send(self, records: Iterable[Record], rows: int) -> Receipt:
        """Send messages that are encoded already, and that hold `rows` points in all."""
        with translate_kafka_errors():
            return await self._sender.send(records, rows)

    async def assign(
        self,
        points: Any,
        centers: Centers | None = None,
        k: int | None = None,
        *,
        features: Names = None,
        where: Names = None,
        **scope: Unpack[QueryScope],
    ) -> AssignResponse:
        """Return each point's cluster id and distance, by a solution, by bare centres, or by a solve for `k`.

        That solve runs once, and this client reuses it in later calls, whichever worker handles them. Only a
        reset, or points in `after` that it lacks, renew it. `points` is an array, or a table or list of
        dicts whose columns are read by name. Tables and large arrays are labelled locally, not sent.
        """
        options: dict[str, Any] = {"k": k, "features": features, "where": where}
        if centers is not None:
            return await self._assign_points(points, centers=centers, **options, **scope)
        since, until, group, after = unpack_scope(scope)
        key = repr(options), since, until, group
        pinned = await self._pinned_solutions.get_or_solve(
            key, after, lambda previous: self.solve(previous=previous, **options, **scope)
        )
        try:
            response = await self._assign_points(points, solution=pinned)
        except InvalidInput:
            # After a reset the stream may have other columns, which the pinned solution does not fit.
            if (await self.status(from_worker=True)).epoch == pinned.epoch:
                raise
        else:
            if response.epoch == pinned.epoch:
                return attach_solution(response, pinned)
        self._pinned_solutions.unpin_solution(key)
        return await self.assign(points, **options, **scope)

    async def score(
        self,
        points: Any,
        *,
        explain: bool = False,
        features: Names = None,
        where: Names = None,
        **scope: Unpack[QueryScope],
    ) -> ScoreResponse:
        """Return each point's anomaly score and, with `explain`, the features that contribute most.

        `points` is as in `assign`. Tables and large arrays are scored locally, by the worker's detector.
        """
        options = {"features": features, "where": where, **scope}
        if isinstance(points := pack_small_array(points), PackedTable):
            return await self._send_query(SCORE, {"points": points, "explain": explain, **options})
        response = await self._send_query(DETECTOR, options)
        return await asyncio.to_thread(score_locally, points, explain, response)

    async def status(self, *, from_worker: bool = False, **scope: Unpack[QueryScope]) -> StatusResponse:
        """Return what the snapshots cover, and their settings. With `from_worker`, ask a query worker."""
        if from_worker:
            return await self._send_query(STATUS, scope)
        since, until, group, after = unpack_scope(scope)
        view = await self._subscription.wait_for_view(after, require_all_partitions=False)
        return view.status(since, until, group)

    async def coreset(self, **scope: Unpack[QueryScope]) -> "Coreset":
        """Return the merged coreset of all partitions, waiting until each has a snapshot."""
        since, until, group, after = unpack_scope(scope)
        view = await self._subscription.wait_for_view(after, require_all_partitions=True)
        for problem in view.problems:
            log.warning("%s", problem)
        return await asyncio.to_thread(view.select(since, until, group).coreset)

    async def subscribe(
        self,
        centers: bool = False,
        k: int | None = None,
        previous: Clusters | None = None,
        *,
        features: Names = None,
        where: Names = None,
        **scope: Unpack[QueryScope],
    ) -> AsyncGenerator[Any]:
        """Yield the merged `Coreset`, then each newer one with every partition; an empty one after a reset.

        With `centers`, or any argument of a solve, solve each locally instead, and yield a `SolveResponse`
        whose clusters keep their ids.
        """
        should_solve = centers or any(value is not None for value in (k, previous, features, where))
        tracker = ClusterTracker(k, previous, features, where) if should_solve else None
        async for selection, was_reset in self._subscription.iterate_selections(*unpack_scope(scope)):
            if tracker is None:
                yield await asyncio.to_thread(
                    selection.create_empty_coreset if was_reset else selection.coreset
                )
            elif not was_reset and selection.count:
                yield await asyncio.to_thread(tracker.solve, selection)

    async def views(self) -> AsyncGenerator[View]:
        """Yield every state of the stream, complete or not, with `.status()` and `.select().coreset()`."""
        async for view in self._subscription.iterate_views():
            yield view

    def _set_transports(
        self, transport: _RequestTransport, subscription: SnapshotSubscription, timeout: float
    ) -> None:
        self.timeout = timeout
        self._transport, self._subscription = transport, subscription
        self._pinned_solutions = PinnedSolutions(idle_seconds=math.inf)
        self._closeables: list[Any] = [transport, subscription]

    async def _send_query(
        self, query_type: QueryType[Any, ResponseT], arguments: Mapping[str, Any]
    ) -> ResponseT:
        request = build_request(query_type.request_type, **{"timeout": self.timeout, **arguments})
        return await self._transport.send_request(request, query_type.response_type)

    async def _assign_points(self, points: Any, **arguments: Any) -> AssignResponse:
        if isinstance(points := pack_small_array(points), PackedTable):
            return await self._send_query(ASSIGN, {"points": points, **arguments})
        response = await self._send_query(ASSIGN, {"points": [], **arguments})
        return await asyncio.to_thread(assign_locally, points, response)
