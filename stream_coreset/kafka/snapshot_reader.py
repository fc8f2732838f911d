"""Reading a stream's snapshot topic, for query workers and clients."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import NoReturn

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import ConsumerStoppedError, KafkaError, TopicAuthorizationFailedError
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, retry_if_result

from stream_coreset.errors import CoresetError, NeedsOperator
from stream_coreset.kafka.aiokafka_internals.clients import AdminClient
from stream_coreset.kafka.aiokafka_internals.metadata import TopicInfo, describe_topic
from stream_coreset.kafka.aiokafka_internals.offsets import OffsetKind, fetch_offsets
from stream_coreset.kafka.assigned_consumer import open_assigned_consumer
from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.topics import StreamNames
from stream_coreset.service.health import StreamHealth
from stream_coreset.service.query.view import View
from stream_coreset.service.query.view_builder import ViewBuilder

_REFRESH_INTERVAL_SECONDS = 1.0
_REFRESH_TIMEOUT_SECONDS = 3.0
_CONFIRMATION_COUNT = 5
_REREAD_INTERVAL_SECONDS = 60.0
_INVALIDATED_TOPIC = TopicInfo("", "", 0)

log = logging.getLogger(__name__)


async def follow_snapshots(
    connection: Connection, names: StreamNames, on_view: Callable[[View], Awaitable[None]]
) -> NoReturn:
    """Call `on_view` once the topic is read to its end, then on every change. Survives broker restarts."""
    async with open_snapshot_reader(connection, names) as reader:
        view, delivered_view = await reader.read_latest_view(), None
        while True:
            if view is not delivered_view:
                await on_view(delivered_view := view)
            view = await reader.poll_newer_view(delivered_view)


@asynccontextmanager
async def open_snapshot_reader(connection: Connection, names: StreamNames) -> AsyncIterator["SnapshotReader"]:
    async with connection.open_admin_client() as admin, AsyncExitStack() as consumer_stack:
        reader = SnapshotReader(connection, admin, names, consumer_stack)
        monitor_task = asyncio.create_task(reader.monitor_metadata())
        try:
            yield reader
        finally:
            reader.closed = True
            monitor_task.cancel()


class SnapshotReader:
    """Reads snapshots on demand, continuing from its last position. Tasks may share it."""

    def __init__(
        self, connection: Connection, admin: AdminClient, names: StreamNames, consumer_stack: AsyncExitStack
    ) -> None:
        self._connection, self._admin, self._names = connection, admin, names
        self._consumer_stack = consumer_stack
        self.closed = False
        self._read_lock = asyncio.Lock()
        self._health = StreamHealth()
        self._builder = ViewBuilder(names.stream, self._health)
        self._view = self._builder.build_view()
        self._topic: TopicInfo | None = None  # A consumer cannot tell whether its topic was replaced.
        self._not_found_count = 0
        self._consumer: AIOKafkaConsumer | None = None
        self._consumed_topic: TopicInfo | None = None
        self._caught_up_at = math.inf
        self._has_changed = False

    async def read_latest_view(self) -> View:
        """Return a view with everything that was published before this call."""
        await self._refresh_metadata()
        view = await self._read_view(None)
        await self._refresh_input_offsets()
        return view

    async def poll_newer_view(self, view: View) -> View:
        """Return a newer view, or `view` itself after a quarter of a second."""
        return await self._read_view(view)

    async def monitor_metadata(self) -> NoReturn:
        while True:
            await asyncio.sleep(_REFRESH_INTERVAL_SECONDS if self._topic else _REFRESH_INTERVAL_SECONDS / 4)
            try:
                async with asyncio.timeout(_REFRESH_TIMEOUT_SECONDS):
                    await self._refresh_metadata()
            except NeedsOperator as error:
                self._health.record_kafka_failure(str(error))
            except (KafkaError, TimeoutError):
                self._health.record_kafka_failure()
            else:
                await self._refresh_input_offsets()

    async def _read_view(self, known_view: View | None) -> View:
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(KafkaError) | retry_if_result(lambda is_valid: not is_valid),
            wait=lambda state: _REFRESH_INTERVAL_SECONDS if state.outcome and state.outcome.failed else 0,
            before_sleep=self._handle_read_failure,
        )
        async with self._read_lock:
            await retrying(self._read_records, known_view)
            if self._has_changed or self._builder.list_problems() != self._view.problems:
                self._has_changed, self._view = False, self._builder.build_view()
            return self._view

    async def _read_records(self, known_view: View | None) -> bool:
        """Return False if the topic must be read again from its start."""
        if self.closed:
            raise CoresetError("the client was closed during the call")
        if self._needs_restart():
            await self._restart_consumer()
        if known_view is None or self._caught_up_at == math.inf:
            await self._read_to_end()
        elif self._view is known_view:
            await self._poll_records(250)
        self._health.record_manifests(self._builder.list_manifests())
        return not self._needs_restart()

    def _handle_read_failure(self, state: RetryCallState) -> None:
        if state.outcome is None or not isinstance(error := state.outcome.exception(), KafkaError):
            return
        if isinstance(error, TopicAuthorizationFailedError):
            raise NeedsOperator(
                f"not authorized to read topic {self._names.snapshots}: "
                "`stream-coreset topics` lists the ACLs"
            ) from None
        if not isinstance(error, ConsumerStoppedError):
            log.warning("retrying to read %s after %s", self._names.snapshots, type(error).__name__)
        if not error.retriable:
            self._consumed_topic = _INVALIDATED_TOPIC

    def _needs_restart(self) -> bool:
        # A reader that fell far behind has missed tombstones, which rereading the topic repairs.
        has_missed_records = (
            self._builder.has_unmatched_records
            and time.monotonic() > self._caught_up_at + _REREAD_INTERVAL_SECONDS
        )
        return has_missed_records or self._topic != self._consumed_topic

    async def _restart_consumer(self) -> None:
        self._consumed_topic, self._consumer, self._caught_up_at = _INVALIDATED_TOPIC, None, math.inf
        await self._consumer_stack.aclose()
        self._builder, self._has_changed = ViewBuilder(self._names.stream, self._health), True
        if topic := self._topic:
            partitions = [TopicPartition(topic.name, index) for index in range(topic.partition_count)]
            self._consumer = await self._consumer_stack.enter_async_context(
                open_assigned_consumer(self._connection, partitions, "earliest")
            )
        self._consumed_topic = topic

    async def _read_to_end(self) -> None:
        if self._consumer is not None and (topic := self._topic) is not None:
            for index, end in (await fetch_offsets(self._admin, topic, OffsetKind.LAST_STABLE)).items():
                partition = TopicPartition(topic.name, index)
                while self._topic == self._consumed_topic and await self._consumer.position(partition) < end:
                    await self._poll_records(5)
        self._caught_up_at = min(self._caught_up_at, time.monotonic())

    async def _poll_records(self, timeout_ms: int) -> None:
        if self._consumer is None:
            await asyncio.sleep(0.05)
            return
        for source, records in (await self._consumer.getmany(timeout_ms=timeout_ms)).items():
            for record in records:
                self._has_changed |= self._builder.add_record(source.partition, record.key, record.value)

    async def _refresh_metadata(self) -> None:
        name = self._names.snapshots
        topic = await describe_topic(self._admin, name)
        self._health.record_kafka_success()
        # A broker that has just restarted may report an existing topic as absent.
        self._not_found_count = 0 if topic else self._not_found_count + 1
        if topic or self._not_found_count >= _CONFIRMATION_COUNT:
            self._topic = topic

    async def _refresh_input_offsets(self) -> None:
        """Keep the lag current while ingest is down. The input may be on another cluster, or unauthorized."""
        topic_id, high_watermarks = "", {}
        if self._view.definition is not None:
            name = self._view.definition.topic
            with suppress(KafkaError, CoresetError, TimeoutError):
                async with asyncio.timeout(_REFRESH_TIMEOUT_SECONDS):
                    if topic := await describe_topic(self._admin, name):
                        high_watermarks = await fetch_offsets(self._admin, topic, OffsetKind.HIGH_WATERMARK)
                        topic_id = topic.id
        self._health.record_input_ends(topic_id, high_watermarks)
