"""Sampling a topic's records without joining a consumer group."""

import asyncio
from contextlib import suppress

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from stream_coreset.kafka.aiokafka_internals.metadata import describe_topic
from stream_coreset.kafka.assigned_consumer import open_assigned_consumer
from stream_coreset.kafka.connection import Connection

SAMPLE_MESSAGE_COUNT = 2000
_RANGE_COUNT = 5
_MAX_RANGE_BYTES = 4 * 2**20
_RANGE_TIMEOUT_SECONDS = 10


async def sample_topic(connection: Connection, topic: str, message_count: int) -> list[ConsumerRecord] | None:
    """Return about `message_count` records from evenly spaced offset ranges; None if there is no topic."""
    async with connection.open_admin_client() as admin:
        if (info := await describe_topic(admin, topic)) is None:
            return None
    partitions = [TopicPartition(topic, index) for index in range(info.partition_count)]
    sample: list[ConsumerRecord] = []
    async with open_assigned_consumer(connection, partitions, "earliest") as consumer:
        first, end = (
            await consumer.beginning_offsets(partitions),
            await consumer.end_offsets(partitions),
        )
        retained_count = sum(end[partition] - first[partition] for partition in partitions)
        fraction = min(1.0, message_count / max(retained_count, 1))
        for range_index in range(_RANGE_COUNT):
            offset_ranges = {}
            for partition in partitions:
                offsets = end[partition] - first[partition]
                start, stop = (
                    first[partition] + offsets * edge // _RANGE_COUNT
                    for edge in (range_index, range_index + 1)
                )
                if stop > start:
                    # Two, since the last may be a transaction's marker.
                    offset_ranges[partition] = range(start, stop)[-max(2, round((stop - start) * fraction)) :]
            sample += await _read_offset_ranges(consumer, offset_ranges)
    return sample


async def read_preceding_records(
    connection: Connection, topic: str, partition_index: int, end_offset: int
) -> list[ConsumerRecord]:
    """Return, in order, up to `SAMPLE_MESSAGE_COUNT` records of one partition from before `end_offset`."""
    partition = TopicPartition(topic, partition_index)
    async with open_assigned_consumer(connection, [partition], "earliest") as consumer:
        offsets = range(await consumer.position(partition), end_offset)[-SAMPLE_MESSAGE_COUNT:]
        return await _read_offset_ranges(consumer, {partition: offsets})


async def _read_offset_ranges(
    consumer: AIOKafkaConsumer, offset_ranges: dict[TopicPartition, range]
) -> list[ConsumerRecord]:
    consumer.pause(*consumer.assignment())
    for partition, offsets in offset_ranges.items():
        consumer.seek(partition, offsets.start)
        consumer.resume(partition)
    sampled_records, byte_count = [], 0
    with suppress(TimeoutError):
        async with asyncio.timeout(_RANGE_TIMEOUT_SECONDS):
            while offset_ranges and byte_count < _MAX_RANGE_BYTES:
                for partition, records in (
                    await consumer.getmany(*offset_ranges, timeout_ms=50, max_records=8)
                ).items():
                    sampled_records += [
                        record for record in records if record.offset in offset_ranges[partition]
                    ]
                    byte_count += sum(len(record.value or b"") for record in records)
                for partition in list(offset_ranges):
                    if await consumer.position(partition) >= offset_ranges[partition].stop:
                        consumer.pause(partition)
                        del offset_ranges[partition]
    return sampled_records
