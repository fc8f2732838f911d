"""The consumer groups of a stream's workers: their names and settings."""

from contextlib import suppress
from typing import Any

from stream_coreset.errors import NeedsOperator
from stream_coreset.kafka.aiokafka_internals.clients import AdminClient
from stream_coreset.kafka.aiokafka_internals.metadata import TopicInfo, describe_topic
from stream_coreset.kafka.topics import StreamNames

METADATA_INTERVAL_SECONDS = 5


def build_group_options(group: str, session_timeout: float) -> dict[str, Any]:
    """Return the consumer options of a member of `group`. `session_timeout` is in seconds."""
    session_ms = int(session_timeout * 1000)
    return {
        "group_id": group,
        "session_timeout_ms": session_ms,
        "heartbeat_interval_ms": min(1000, session_ms // 4),
        "rebalance_timeout_ms": 30_000,
        "metadata_max_age_ms": METADATA_INTERVAL_SECONDS * 1000,
    }


async def resolve_ingest_group(
    names: StreamNames, state_topic: TopicInfo | None, source_admin: AdminClient
) -> str:
    """Return the group that the workers writing to `state_topic` join on the input's cluster.

    Deployments on several clusters may read one input under one stream name, and each needs all of its
    partitions. Their state topics' ids distinguish them; cluster ids cannot, since images ship a fixed one.
    """
    if state_topic is None:
        return names.ingest_group
    with suppress(NeedsOperator):  # The input's cluster need not authorize this name.
        source_topic = await describe_topic(source_admin, names.state)
        if source_topic is not None and source_topic.id == state_topic.id:
            return names.ingest_group
    return names.format_cross_cluster_group(state_topic.id[:12])
