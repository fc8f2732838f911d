"""Requests to the query workers, and their replies, over Kafka."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.errors import KafkaError

from stream_coreset.errors import CoresetError, InvalidInput, TimedOut, Unavailable
from stream_coreset.kafka.aiokafka_internals.metadata import describe_topics
from stream_coreset.kafka.assigned_consumer import open_assigned_consumer
from stream_coreset.kafka.connection import Connection, stop_client
from stream_coreset.kafka.topics import StreamNames
from stream_coreset.queries import kafka_protocol
from stream_coreset.queries.query_type import ResponseT
from stream_coreset.queries.requests import Request, check_request_size
from stream_coreset.queries.responses import MAX_RESPONSE_NUMBERS

# A worker's timeout reply names the cause, so wait this long after the deadline for it.
_GRACE_SECONDS = 2.0
# A stopping worker drops its in-flight requests, so they are resent. A running one ignores duplicates.
_RESEND_INTERVAL = 3.0
_MAX_REPLY_BYTES = 16 * MAX_RESPONSE_NUMBERS


@contextmanager
def translate_kafka_errors() -> Iterator[None]:
    try:
        yield
    except KafkaError as error:
        raise Unavailable(f"Kafka failed or refused: {error}") from None


class RpcClient:
    """Sends requests to the query workers. Opens a channel on first use, and reopens it after a failure."""

    def __init__(self, connection: Connection, names: StreamNames) -> None:
        self._connection, self._names = connection, names
        self._exit_stack, self._connect_lock = AsyncExitStack(), asyncio.Lock()
        self._channel: _RpcChannel | None = None

    async def close(self) -> None:
        self._channel = None
        await self._exit_stack.aclose()

    async def send_request(self, request: Request, response_type: type[ResponseT]) -> ResponseT:
        deadline = time.time() + request.timeout
        value = kafka_protocol.encode_request(request, deadline)
        check_request_size(len(value))
        no_reply_message = f"no query worker answered within {request.timeout:g} s"
        worker_hint = f"is `stream-coreset query {self._names.stream}` or `serve` running"
        with translate_kafka_errors():
            try:
                channel = await self._get_channel(request.timeout)
            except TimeoutError:
                raise TimedOut(
                    f"{no_reply_message}, and {self._names.replies} cannot be read: "
                    f"{worker_hint}, and taking requests over Kafka?"
                ) from None
            try:
                async with asyncio.timeout(deadline + _GRACE_SECONDS - time.time()):
                    reply = await channel.send_request(value)
            except TimeoutError:
                raise TimedOut(f"{no_reply_message}: {worker_hint}, and do the two clocks agree?") from None
        return kafka_protocol.decode_reply(reply, response_type)

    async def _get_channel(self, timeout_seconds: float) -> "_RpcChannel":
        async with asyncio.timeout(timeout_seconds), self._connect_lock:
            if self._channel is None or self._channel.receive_task.done():
                await self.close()
                self._channel = await self._exit_stack.enter_async_context(
                    _open_channel(self._connection, self._names)
                )
            return self._channel


class _RpcChannel:
    """A producer and a consumer for a stream's request topics. Concurrent requests share it."""

    def __init__(self, producer: AIOKafkaProducer, consumer: AIOKafkaConsumer, names: StreamNames) -> None:
        self._producer = producer
        self._names = names
        self._pending_replies: dict[bytes, asyncio.Future[bytes]] = {}
        self.receive_task = asyncio.create_task(self._receive_replies(consumer))

    async def send_request(self, value: bytes) -> bytes:
        key = uuid.uuid4().hex.encode()
        reply = self._pending_replies[key] = asyncio.Future[bytes]()
        try:
            futures: list[asyncio.Future[Any]] = [reply, self.receive_task]
            resend_interval = _RESEND_INTERVAL
            while not (reply.done() or self.receive_task.done()):
                for part, headers in kafka_protocol.split_message(value):
                    await self._producer.send_and_wait(self._names.queries, part, key, headers=headers)
                await asyncio.wait(futures, timeout=resend_interval, return_when=asyncio.FIRST_COMPLETED)
                resend_interval = min(2 * resend_interval, 4 * _RESEND_INTERVAL)
        finally:
            del self._pending_replies[key]
        if not reply.done():
            if self.receive_task.cancelled():
                raise CoresetError("the client was closed during the call")
            self.receive_task.result()
        return reply.result()

    async def _receive_replies(self, consumer: AIOKafkaConsumer) -> None:
        reassembler = kafka_protocol.MessageReassembler(
            max_message_bytes=_MAX_REPLY_BYTES, max_buffered_bytes=2 * _MAX_REPLY_BYTES
        )
        async for record in consumer:
            reply = self._pending_replies.get(record.key)
            if reply is None or reply.done():
                continue
            try:
                if (
                    message := reassembler.add_record(record.key, record.value or b"", record.headers)
                ) is not None:
                    reply.set_result(message)
            except InvalidInput as error:
                reply.set_exception(error)


@asynccontextmanager
async def _open_channel(connection: Connection, names: StreamNames) -> AsyncIterator[_RpcChannel]:
    """Open a channel, after waiting for a query worker to create the request topics."""
    async with connection.open_admin_client() as admin:
        while len(topics := await describe_topics(admin, [names.queries, names.replies])) < 2:  # noqa: ASYNC110
            await asyncio.sleep(0.2)
    partitions = [
        TopicPartition(names.replies, index) for index in range(topics[names.replies].partition_count)
    ]
    async with open_assigned_consumer(connection, partitions, "latest") as consumer:
        # Queries are read-only, so a duplicate is harmless.
        producer = connection.create_producer(enable_idempotence=False)
        channel = _RpcChannel(producer, consumer, names)
        try:
            await producer.start()
            yield channel
        finally:
            channel.receive_task.cancel()
            await stop_client(producer)
