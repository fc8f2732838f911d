"""One stream's query logic, which a query worker and `serve` both host."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from aiokafka.errors import KafkaError
from faust.exceptions import ProducerSendError
from tenacity import wait_fixed

from stream_coreset.errors import CoresetError, NeedsOperator
from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.models import follow_models
from stream_coreset.kafka.snapshot_reader import follow_snapshots
from stream_coreset.kafka.topic_creation import ensure_topics
from stream_coreset.kafka.topics import StreamNames
from stream_coreset.queries.kafka_protocol import Headers
from stream_coreset.service.query.handler import MAX_IN_FLIGHT_REQUESTS, QueryService
from stream_coreset.service.query.kafka_handler import KafkaRequestHandler
from stream_coreset.service.query.view import View
from stream_coreset.storage.models import StoredModel
from stream_coreset.summary.warmup import compile_worker_kernels
from stream_coreset.workers.ingest.context import create_retry_policy
from stream_coreset.workers.tasks import run_until_stopped

# Above the service's limit, so that overload gets an error reply. Beyond it, requests wait in the topic.
_MAX_IN_FLIGHT_REPLIES = 2 * MAX_IN_FLIGHT_REQUESTS
_MODEL_RETRY_SECONDS = 30

# The `send_and_wait` of a faust or aiokafka producer.
ProducerSend = Callable[..., Awaitable[Any]]

log = logging.getLogger("stream_coreset.workers.query")


class QueryRole:
    """Keeps `service` current with the stream's snapshots, and replies to Kafka requests."""

    def __init__(self, connection: Connection, names: StreamNames, url: str) -> None:
        self.service = QueryService()
        self._connection, self._names, self._url = connection, names, url
        self._handler = KafkaRequestHandler(self.service)
        self._view: View | None = None
        self._ready = asyncio.Event()
        self._reply_slots = asyncio.Semaphore(_MAX_IN_FLIGHT_REPLIES)
        self._reply_tasks: set[asyncio.Task[None]] = set()

    async def ensure_request_topics(self) -> None:
        async with self._connection.open_admin_client() as admin:
            try:
                await ensure_topics(admin, self._names.list_request_topics())
            except NeedsOperator as error:
                raise NeedsOperator(f"{error}; or serve HTTP alone, with --no-requests") from None

    async def follow_stream(self, stopping: asyncio.Event) -> None:
        try:
            await run_until_stopped(
                stopping,
                follow_snapshots(self._connection, self._names, self._apply_view),
                self._follow_models(),
            )
        finally:
            for task in self._reply_tasks:
                task.cancel()
            await asyncio.gather(*self._reply_tasks, return_exceptions=True)

    async def dispatch_request(self, message: Any, send_record: ProducerSend) -> None:
        """Start to answer one record of the queries topic. Waits while too many are in flight."""
        await self._ready.wait()
        await self._reply_slots.acquire()
        # One task per request, so that a slow request blocks no other.
        task = asyncio.create_task(self._reply_to_message(message, send_record))
        self._reply_tasks.add(task)
        task.add_done_callback(self._reply_tasks.discard)

    async def _reply_to_message(self, message: Any, send_record: ProducerSend) -> None:
        async def send_reply(value: bytes, headers: Headers) -> None:
            await send_record(
                self._names.replies,
                key=message.key,
                value=value,
                partition=None,
                headers=headers,
            )

        try:
            await self._handler.handle_record(message.key, message.value, message.headers or (), send_reply)
        except (KafkaError, ProducerSendError) as error:
            log.warning("a reply could not be written to %s: %s", self._names.replies, error)
        finally:
            self._reply_slots.release()

    async def _follow_models(self) -> None:
        """Keep the served model current. An unreadable one fails only the `model` query."""

        async def apply_model(model: StoredModel | None) -> None:
            self.service.set_model(model)

        def handle_error(error: BaseException) -> None:
            log.warning("cannot read %s: %s", self._names.models, error)
            self.service.set_model(None)

        retrying = create_retry_policy(handle_error, CoresetError).copy(wait=wait_fixed(_MODEL_RETRY_SECONDS))
        await retrying(follow_models, self._connection, self._names, apply_model)

    async def _apply_view(self, view: View) -> None:
        previous_view, self._view = self._view, view
        if view.definition and (previous_view is None or view.definition != previous_view.definition):
            await asyncio.to_thread(compile_worker_kernels, view.definition.settings)
        self.service.set_view(view)
        if not self._ready.is_set():
            self._ready.set()
            log.info("ready: %s on %s, with %d points", view.name, self._url, view.count)
        for problem in view.problems:
            if previous_view is None or problem not in previous_view.problems:
                log.warning("%s", problem)
