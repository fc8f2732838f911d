"""Partition offsets, requested through an admin client.

A consumer can request them too, but its request queues behind its own long-polling fetch.
"""

from collections import defaultdict
from collections.abc import Collection
from enum import Enum

from aiokafka.errors import KafkaError, LeaderNotAvailableError, NoError, for_code
from aiokafka.protocol.offset import OffsetRequest

from stream_coreset.kafka.aiokafka_internals.clients import AdminClient
from stream_coreset.kafka.aiokafka_internals.metadata import TopicInfo, describe_topics

_CONSUMER_REPLICA_ID = -1


class OffsetKind(Enum):
    """Each value is the isolation level and the timestamp of a ListOffsets request."""

    LOG_START = (0, -2)
    LAST_STABLE = (1, -1)  # the end, or the start of the oldest open transaction
    HIGH_WATERMARK = (0, -1)  # the end, including open transactions


async def fetch_offsets(
    admin: AdminClient, topic: TopicInfo, kind: OffsetKind, partitions: Collection[int] | None = None
) -> dict[int, int]:
    """Return an offset for each of `partitions`, by default all. Retries once with fresh leaders."""
    partitions = range(topic.partition_count) if partitions is None else partitions
    try:
        return await _request_offsets(admin, topic, kind, partitions)
    except KafkaError:
        await admin.network.force_metadata_update()
        topic = (await describe_topics(admin, [topic.name])).get(topic.name, topic)
        return await _request_offsets(admin, topic, kind, partitions)


async def _request_offsets(
    admin: AdminClient, topic: TopicInfo, kind: OffsetKind, partitions: Collection[int]
) -> dict[int, int]:
    isolation_level, timestamp = kind.value
    entries_by_leader = defaultdict(list)
    for partition in partitions:
        if (leader := topic.leaders.get(partition, -1)) == -1:
            raise LeaderNotAvailableError(f"{topic.name}[{partition}]")
        entries_by_leader[leader].append((partition, timestamp))
    offsets = {}
    for leader, entries in entries_by_leader.items():
        request = OffsetRequest(_CONSUMER_REPLICA_ID, isolation_level, [(topic.name, entries)])
        for partition, code, _, offset in (await admin.network.send(leader, request)).topics[0][1]:
            if (error := for_code(code)) is not NoError:
                raise error(f"{topic.name}[{partition}]")
            offsets[partition] = offset
    return offsets
