"""Resolving a start position to an offset in each partition of the input."""

from aiokafka import TopicPartition

from stream_coreset.errors import InvalidInput
from stream_coreset.kafka.aiokafka_internals.clients import AdminClient
from stream_coreset.kafka.aiokafka_internals.metadata import TopicInfo
from stream_coreset.kafka.aiokafka_internals.offsets import OffsetKind, fetch_offsets
from stream_coreset.kafka.assigned_consumer import open_assigned_consumer
from stream_coreset.kafka.connection import Connection
from stream_coreset.service.ingest.start_position import StartPosition


async def resolve_start_offsets(
    connection: Connection, admin: AdminClient, topic: TopicInfo, start: StartPosition
) -> list[int]:
    """Return an offset for each partition. Raises `InvalidInput` for offsets that `topic` does not hold."""
    indices = range(topic.partition_count)
    first = await fetch_offsets(admin, topic, OffsetKind.LOG_START)
    ends = await fetch_offsets(admin, topic, OffsetKind.LAST_STABLE)
    if start.kind == "time":
        partitions = [TopicPartition(topic.name, index) for index in indices]
        milliseconds = max(0, round(start.time * 1000))
        async with open_assigned_consumer(connection, partitions, "earliest") as consumer:
            first_records = await consumer.offsets_for_times(dict.fromkeys(partitions, milliseconds))
        return [
            first_records[key].offset if first_records[key] else ends[key.partition] for key in partitions
        ]
    if start.kind != "offsets":
        return [(ends if start.kind == "end" else first)[index] for index in indices]
    if [partition for partition, _ in start.offsets] != list(indices):
        raise InvalidInput(
            f"--from-offsets needs one offset for each of partitions 0 to {indices[-1]} of {topic.name}"
        )
    for partition, offset in start.offsets:
        if not first[partition] <= offset <= ends[partition]:
            raise InvalidInput(
                f"--from-offsets gives {offset:,} for {topic.name}[{partition}], which can start only at "
                f"{first[partition]:,} to {ends[partition]:,}"
            )
    return [offset for _, offset in start.offsets]
