"""A consumer of given partitions that joins no consumer group."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Literal

from aiokafka import AIOKafkaConsumer, TopicPartition

from stream_coreset.kafka.connection import Connection, stop_client


@asynccontextmanager
async def open_assigned_consumer(
    connection: Connection, partitions: Sequence[TopicPartition], start: Literal["earliest", "latest"]
) -> AsyncIterator[AIOKafkaConsumer]:
    """Yield a started consumer whose position in every partition is already resolved."""
    consumer = connection.create_consumer(auto_offset_reset=start, max_partition_fetch_bytes=4 * 2**20)
    try:
        await consumer.start()
        consumer.assign(partitions)
        for partition in partitions:
            await consumer.position(partition)
        yield consumer
    finally:
        await stop_client(consumer)
