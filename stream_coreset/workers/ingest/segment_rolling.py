"""The task that lets Kafka's cleaner reach erased rows in partitions that nobody writes to."""

import asyncio
from collections.abc import Mapping

from aiokafka import TopicPartition

from stream_coreset.kafka.compaction import roll_idle_segments
from stream_coreset.workers.ingest.context import IngestContext, create_retry_policy
from stream_coreset.workers.ingest.owner import PartitionOwner

_CHECK_SECONDS = 2


async def roll_segments_forever(
    context: IngestContext, owners: Mapping[TopicPartition, PartitionOwner]
) -> None:
    """Roll the idle segments of a stream that has erasures, while `owners` has its partition 0."""
    options = context.options
    while True:
        owner, seconds = owners.get(TopicPartition(options.definition.topic, 0)), 0.0
        if owner and owner.ingest and owner.ingest.origin.has_erasures:
            seconds = await create_retry_policy()(
                roll_idle_segments, options.connection, options.names, context.input_partition_count
            )
        await asyncio.sleep(max(seconds, _CHECK_SECONDS))
