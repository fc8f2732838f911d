"""Applying an operation to every partition of a stream in one transaction, whether or not workers run.

The steps are numbered as in docs/explanation/architecture.md. The open transaction is also the lock: a worker
cannot load a state partition that has uncommitted records, and retries until the transaction ends.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any, Generic, NamedTuple, TypeVar

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError, ProducerFenced
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_fixed

from stream_coreset.errors import CorruptData, Unreachable
from stream_coreset.kafka import models
from stream_coreset.kafka.aiokafka_internals.clients import AdminClient
from stream_coreset.kafka.aiokafka_internals.metadata import TopicInfo, describe_topic, describe_topics
from stream_coreset.kafka.aiokafka_internals.offsets import OffsetKind, fetch_offsets
from stream_coreset.kafka.alerts import read_stored_alerts
from stream_coreset.kafka.checkpoints import (
    MAX_TRANSACTION_SECONDS,
    OPERATION_WRITER,
    TransactionalWriter,
    translate_checkpoint_errors,
)
from stream_coreset.kafka.compacted import read_latest_values
from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.topic_creation import ensure_topics
from stream_coreset.kafka.topics import StreamNames, TopicSpec
from stream_coreset.service.lifecycle.published import PublishedErasure
from stream_coreset.service.lifecycle.stored_stream import (
    StoredStream,
    build_partition_records,
    load_stored_stream,
)
from stream_coreset.storage.checkpoints import LOCK_KEY
from stream_coreset.storage.chunks import KeyedRecord
from stream_coreset.storage.models import decode_model

T = TypeVar("T")

# If the command dies, ingestion pauses until its transaction times out. So the timeout follows the dry run.
_MIN_TRANSACTION_SECONDS = 30
_DRY_RUN_MULTIPLE = 4
_MAX_LOCK_ATTEMPTS = 8
_MAX_CONCURRENT_READS = 16


class _LockContendedError(Exception):
    """A worker wrote to a state partition after the lock record."""


class _TopicWrite(NamedTuple):
    topic: str
    partition: int
    records: list[KeyedRecord]


class _Plan(NamedTuple, Generic[T]):
    result: T
    writes: list[_TopicWrite]  # empty if the operation changes nothing
    topics: list[TopicSpec]  # those that the writes need


async def read_stored_stream(connection: Connection, names: StreamNames) -> StoredStream:
    """Load every partition's latest checkpoint, without interrupting the workers."""
    return (await _read_state(connection, names))[0]


class StreamOperation(Generic[T]):
    """Runs `operation`, which changes a `StoredStream` in place and must be repeatable, on a live stream."""

    def __init__(
        self,
        connection: Connection,
        names: StreamNames,
        operation: Callable[[StoredStream], T],
        replication: int | None = None,
    ) -> None:
        self._connection, self._names, self._operation = connection, names, operation
        self._replication = replication
        self._timeout_seconds = _MIN_TRANSACTION_SECONDS
        self._topics: list[TopicSpec] = []
        self.has_changes = False
        self.deleted_alert_count = 0

    async def run_dry(self) -> T:
        """Step 1: return the result on the latest checkpoints, and write nothing."""
        started_at = time.monotonic()
        result, writes, self._topics = await self._build_plan()
        seconds = _MIN_TRANSACTION_SECONDS + _DRY_RUN_MULTIPLE * (time.monotonic() - started_at)
        self._timeout_seconds, self.has_changes = int(min(seconds, MAX_TRANSACTION_SECONDS)), bool(writes)
        return result

    async def apply_changes(self) -> T:
        """Steps 2 to 5, after `run_dry` found changes. When this returns, they are durable.

        Raises `Unreachable` if the transaction failed. It may still have committed.
        """
        asyncio.get_running_loop().set_exception_handler(_ignore_kafka_errors)
        try:
            return await self._run_transaction()
        except ProducerFenced as error:
            raise Unreachable(
                f"another command took over {self._names.stream}, or this one timed out. It was applied to "
                "all partitions or to none: run it again when the other has finished"
            ) from error
        except (KafkaError, TimeoutError, _LockContendedError) as error:
            raise Unreachable(
                f"the operation on {self._names.stream} was interrupted ({error!r}). It was applied to all "
                "partitions or to none, and it is safe to run it again"
            ) from error

    @retry(
        retry=retry_if_exception_type(_LockContendedError),
        stop=stop_after_attempt(_MAX_LOCK_ATTEMPTS),
        reraise=True,
    )
    async def _run_transaction(self) -> T:
        writer = TransactionalWriter(self._connection, self._names, OPERATION_WRITER, self._timeout_seconds)
        async with AsyncExitStack() as stack:
            admin = await stack.enter_async_context(self._connection.open_admin_client())
            await self._create_missing_topics(admin)
            stack.push_async_callback(writer.close)
            await writer.fence_previous_writer()
            stack.push_async_callback(writer.abort_transaction)
            async with asyncio.timeout(self._timeout_seconds):
                state_topic = await self._describe_state_topic(admin)
                await self._lock_partitions(writer, state_topic)
                await self._fence_workers(state_topic)
                await self._verify_lock(admin, state_topic)
                plan = await self._build_plan()
                if plan.writes:
                    await self._send_records(writer, plan)
                    if (
                        await self._describe_state_topic(admin)
                    ).partition_count > state_topic.partition_count:
                        raise _LockContendedError
                    await self._commit_transaction(writer)
                return plan.result

    async def _create_missing_topics(self, admin: AdminClient) -> None:
        existing = await describe_topics(admin, [spec.name for spec in self._topics])
        missing = [
            spec
            for spec in self._topics
            if spec.name not in existing or existing[spec.name].partition_count < spec.partitions
        ]
        if missing:
            await ensure_topics(admin, missing, self._replication)

    async def _describe_state_topic(self, admin: AdminClient) -> TopicInfo:
        if (topic := await describe_topic(admin, self._names.state)) is None:
            raise KafkaError(f"topic {self._names.state} was deleted")
        return topic

    async def _lock_partitions(self, writer: TransactionalWriter, topic: TopicInfo) -> None:
        """Step 2. Fencing first ends the workers' transactions, which must not span the lock record."""
        await self._fence_workers(topic)
        await writer.begin_transaction()
        lock = [KeyedRecord(LOCK_KEY, None)]
        await asyncio.gather(
            *(writer.send_records(topic.name, index, lock) for index in range(topic.partition_count))
        )

    async def _fence_workers(self, topic: TopicInfo) -> None:
        """Step 3: a worker that loaded a partition before the lock can no longer write it."""
        async with AsyncExitStack() as stack:
            writers = [
                TransactionalWriter(self._connection, self._names, index)
                for index in range(topic.partition_count)
            ]
            for writer in writers:
                stack.push_async_callback(writer.close)
            await asyncio.gather(*(writer.fence_previous_writer() for writer in writers))

    async def _verify_lock(self, admin: AdminClient, topic: TopicInfo) -> None:
        """A checkpoint after the lock record would be invisible to this transaction, and then overwritten."""
        stable_offsets = await fetch_offsets(admin, topic, OffsetKind.LAST_STABLE)
        high_watermarks = await fetch_offsets(admin, topic, OffsetKind.HIGH_WATERMARK)
        if any(high_watermarks[index] != offset + 1 for index, offset in stable_offsets.items()):
            raise _LockContendedError

    async def _build_plan(self) -> _Plan[T]:
        """Step 4, and the dry run: load all partitions, run the operation, and encode what it changed."""
        names = self._names
        stored, state = await _read_state(self._connection, names)
        result = await asyncio.to_thread(self._operation, stored)
        if not stored.is_changed:
            return _Plan(result, [], [])
        published = await _read_topic(self._connection, names.snapshots)
        partition_count = max(len(state), max(stored.partitions) + 1)
        all_time = stored.require_origin().definition.settings.all_time
        topics, writes = names.list_ingest_topics(partition_count, False, all_time), []
        for index in range(partition_count):
            latest = (values[index] if index < len(values) else {} for values in (state, published))
            records = await asyncio.to_thread(build_partition_records, stored, index, *latest)
            writes.append(_TopicWrite(names.state, index, records.state))
            writes.append(_TopicWrite(names.snapshots, index, records.snapshot))
        if stored.restored_model is not None:
            topics += names.list_model_topics()
        return _Plan(result, [*writes, *await self._build_published_writes(stored)], topics)

    async def _build_published_writes(self, stored: StoredStream) -> list[_TopicWrite]:
        """Return the records for NAME.models and NAME.alerts."""
        connection, names = self._connection, self._names
        erasure = stored.applied_erasure and PublishedErasure(stored, stored.applied_erasure)
        model_records, alert_keys = [], []
        if stored.restored_model is not None:
            model = decode_model(stored.restored_model)
            model = await asyncio.to_thread(erasure.scrub_model, model) if erasure else model
            model_records = await models.build_model_restore(connection, names, model)
        elif erasure:
            model_records = await models.build_model_scrub(connection, names, erasure.scrub_model)
        if erasure:
            alerts = await read_stored_alerts(connection, names)
            alert_keys = await asyncio.to_thread(erasure.select_alert_keys, alerts)
        self.deleted_alert_count = len(alert_keys)
        return [
            _TopicWrite(names.models, 0, model_records),
            _TopicWrite(names.alerts, 0, [KeyedRecord(key, None) for key in alert_keys]),
        ]

    async def _send_records(self, writer: TransactionalWriter, plan: _Plan[T]) -> None:
        for write in plan.writes:
            await writer.send_records(*write)

    async def _commit_transaction(self, writer: TransactionalWriter) -> None:
        """Step 5."""
        await writer.commit_transaction()


def _ignore_kafka_errors(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """A failed producer leaves its one error in every pending send, and asyncio would log each."""
    if not isinstance(context.get("exception"), KafkaError):
        loop.default_exception_handler(context)


async def _read_state(
    connection: Connection, names: StreamNames
) -> tuple[StoredStream, list[dict[bytes, bytes]]]:
    # Without the lock, compaction or another operation can change the partitions during the read.
    @retry(
        retry=retry_if_exception_type(CorruptData),
        stop=stop_after_attempt(3),
        wait=wait_fixed(0.5),
        reraise=True,
    )
    async def load_partitions() -> tuple[StoredStream, list[dict[bytes, bytes]]]:
        state = await _read_topic(connection, names.state)
        return await asyncio.to_thread(load_stored_stream, names.stream, state), state

    with translate_checkpoint_errors(names):
        return await load_partitions()


async def _read_topic(connection: Connection, topic: str) -> list[dict[bytes, bytes]]:
    """Return the latest committed values of each partition; an empty list if there is no such topic."""
    async with connection.open_admin_client() as admin:
        info = await describe_topic(admin, topic)
    semaphore = asyncio.Semaphore(_MAX_CONCURRENT_READS)

    async def read_partition(index: int) -> dict[bytes, bytes]:
        async with semaphore:
            return await read_latest_values(connection, TopicPartition(topic, index), is_fenced=False)

    return await asyncio.gather(*map(read_partition, range(info.partition_count if info else 0)))
