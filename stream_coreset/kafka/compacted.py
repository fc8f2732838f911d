"""Reading one partition of a compacted, transactional topic that has a single writer."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError

from stream_coreset.kafka.connection import Connection, stop_client

# A read that makes no progress for this long fails, and the caller retries with new connections.
_STALL_TIMEOUT_MS = 30_000
_POLL_MS = 20


class IncompleteReadError(KafkaError):  # type: ignore[misc]
    """Another writer is appending to the partition, or its broker does not respond."""

    retriable = True


async def read_latest_values(
    connection: Connection, partition: TopicPartition, is_fenced: bool = True
) -> dict[bytes, bytes]:
    """Return the latest committed value of each key.

    With `is_fenced`, the caller has fenced the partition's writer, and any newer record is an error.
    """
    latest: dict[bytes, bytes] = {}
    async with _open_partition(connection, partition) as (consumer, first, end):
        async for record in _iterate_records(consumer, partition, first, end):
            if record.value is None:
                latest.pop(record.key, None)
            else:
                latest[record.key] = record.value
        high_watermark = consumer.highwater(partition)
    if is_fenced and (high_watermark or await _fetch_high_watermark(connection, partition)) > end:
        raise IncompleteReadError(
            f"another writer is appending to {partition.topic}[{partition.partition}], "
            "such as an `erase`, `import` or `change` command"
        )
    return latest


async def _fetch_high_watermark(connection: Connection, partition: TopicPartition) -> int:
    """Needed if nothing is committed, since a consumer learns the high watermark only by fetching."""
    async with _open_partition(connection, partition, "read_uncommitted") as (_, _, end):
        return end


async def read_last_record(connection: Connection, partition: TopicPartition) -> ConsumerRecord | None:
    """Return the last committed record, without reading the whole partition."""
    async with _open_partition(connection, partition) as (consumer, first, end):
        span = 2  # A record and its transaction's marker.
        while end > first:
            start, last = max(first, end - span), None
            async for record in _iterate_records(consumer, partition, start, end):
                last = record
            if last is not None:
                return last
            end, span = start, span * 4
    return None


@asynccontextmanager
async def _open_partition(
    connection: Connection, partition: TopicPartition, isolation_level: str = "read_committed"
) -> AsyncIterator[tuple[AIOKafkaConsumer, int, int]]:
    consumer = connection.create_consumer(
        isolation_level=isolation_level, fetch_max_wait_ms=_POLL_MS, max_partition_fetch_bytes=4 * 2**20
    )
    try:
        await consumer.start()
        consumer.assign([partition])
        consumer.seek(partition, 0)
        consumer.pause(partition)
        first = (await consumer.beginning_offsets([partition]))[partition]
        # Under read_committed this stops before any open transaction, so it never falls inside one.
        end = (await consumer.end_offsets([partition]))[partition]
        yield consumer, first, end
    finally:
        await stop_client(consumer)


async def _iterate_records(
    consumer: AIOKafkaConsumer, partition: TopicPartition, start: int, end: int
) -> AsyncIterator[ConsumerRecord]:
    consumer.seek(partition, start)
    consumer.resume(partition)
    position, stalled_ms = start, 0
    while position < end:
        for record in (await consumer.getmany(timeout_ms=_POLL_MS)).get(partition, ()):
            if record.offset < end:
                yield record
        previous_position, position = position, await consumer.position(partition)
        stalled_ms = stalled_ms + _POLL_MS if position == previous_position else 0
        if stalled_ms > _STALL_TIMEOUT_MS:
            raise IncompleteReadError(
                f"reading {partition.topic}[{partition.partition}] stalled at offset {position}"
            )
    consumer.pause(partition)
