"""The time by which Kafka removes erased rows from the log segments of each of a stream's topics."""

from collections.abc import Mapping
from contextlib import suppress

from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from stream_coreset.errors import NeedsOperator
from stream_coreset.kafka.aiokafka_internals.clients import AdminClient
from stream_coreset.kafka.aiokafka_internals.metadata import describe_topic, describe_topics
from stream_coreset.kafka.checkpoints import TransactionalWriter, create_write_timeout
from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.retries import retry_on_another_broker
from stream_coreset.kafka.topics import (
    COMPACTED_CONFIG,
    DAY_MS,
    MAX_COMPACTION_LAG_KEY,
    StreamNames,
    restrict_config,
)
from stream_coreset.storage.checkpoints import LOCK_KEY
from stream_coreset.storage.chunks import KeyedRecord

_TOPIC_OVERRIDE_SOURCE = 1
# Kafka's default, 2**63 - 1, means no deadline.
_MAX_DEADLINE_MS = 36_500 * DAY_MS
_DEFAULT_LAG_MS = int(COMPACTED_CONFIG[MAX_COMPACTION_LAG_KEY])
_FALLBACK_LAG_MS = int(restrict_config(COMPACTED_CONFIG, "confluent-cloud")[MAX_COMPACTION_LAG_KEY])
_ROLLS_PER_LAG = 4
_ROLL_WRITER, _ROLL_TIMEOUT_SECONDS = "roll", 10


async def ensure_cleanup_delays(
    connection: Connection, names: StreamNames, has_keys: bool
) -> dict[str, float | str]:
    """Return, by topic, the seconds until erased rows are removed, or the reason why there is no such time.

    A compacted topic that has no deadline gets one. With `has_keys`, record keys hold erased text too.
    """
    delays: dict[str, float | str] = {}
    async with connection.open_admin_client() as admin:
        for topic in names.list_topic_names():
            try:
                if await describe_topic(admin, topic):
                    is_keyed_by_group = topic in (names.state, names.snapshots)
                    delays[topic] = await _ensure_delay(admin, topic, has_keys and is_keyed_by_group)
            except NeedsOperator:
                delays[topic] = "not authorized: if it exists, grant the ACLs of `stream-coreset topics`"
    return delays


async def roll_idle_segments(connection: Connection, names: StreamNames, partition_count: int) -> float:
    """Append to the compacted partitions that no checkpoint reaches. Returns the seconds until the next call.

    Kafka never cleans a partition's active segment, and closes it only when a record arrives. These records
    are aborted, so no reader sees them. `partition_count` is that of the input.
    """
    first_indices = {names.models: 0, names.alerts: 0} | dict.fromkeys(
        [names.state, names.snapshots], partition_count
    )
    partitions, lag_ms = [], _DEFAULT_LAG_MS
    async with connection.open_admin_client() as admin:
        for name, first_index in first_indices.items():
            with suppress(NeedsOperator):  # A stream without label workers needs no ACL for their topics.
                for topic in (await describe_topics(admin, [name])).values():
                    config, _ = await _fetch_config(admin, name)
                    lag_ms = min(lag_ms, int(config.get(MAX_COMPACTION_LAG_KEY, lag_ms)))
                    partitions += [(name, index) for index in range(first_index, topic.partition_count)]
    if partitions:
        writer = TransactionalWriter(connection, names, _ROLL_WRITER, _ROLL_TIMEOUT_SECONDS)
        try:
            await writer.fence_previous_writer()
            async with create_write_timeout():
                await writer.begin_transaction()
                for name, index in partitions:
                    await writer.send_records(name, index, [KeyedRecord(LOCK_KEY, None)])
        finally:
            await writer.abort_transaction()
            await writer.close()
    return lag_ms / _ROLLS_PER_LAG / 1000


@retry_on_another_broker
async def _fetch_config(admin: AdminClient, topic: str) -> tuple[dict[str, str], dict[str, str]]:
    """Return all the settings of `topic`, and those among them that override the broker's."""
    (response,) = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, topic)])
    ((code, message, *_, entries),) = response.resources
    if code:
        raise NeedsOperator(f"cannot read the settings of topic {topic} ({message})")
    overrides = {key: value for key, value, _, source, *_ in entries if source == _TOPIC_OVERRIDE_SOURCE}
    return {key: value for key, value, *_ in entries}, overrides


async def _ensure_delay(admin: AdminClient, topic: str, has_keys: bool) -> float | str:
    config, overrides = await _fetch_config(admin, topic)
    segment_ms = int(config.get("segment.ms", 7 * DAY_MS))
    hint = f"set it with `kafka-configs.sh --alter --topic {topic} --add-config"
    if "compact" not in config["cleanup.policy"]:
        # A segment expires with its newest record.
        if not 0 <= (retention_ms := int(config["retention.ms"])) < _MAX_DEADLINE_MS:
            return f"it has no retention.ms: {hint} retention.ms={7 * DAY_MS}`"
        return (retention_ms + segment_ms) / 1000
    if (lag_ms := int(config.get(MAX_COMPACTION_LAG_KEY, _MAX_DEADLINE_MS))) >= _MAX_DEADLINE_MS:
        for lag_ms in (_DEFAULT_LAG_MS, _FALLBACK_LAG_MS):
            # This request replaces all of the topic's overrides, so it repeats them.
            overrides |= {"cleanup.policy": config["cleanup.policy"], MAX_COMPACTION_LAG_KEY: str(lag_ms)}
            if await _try_alter_config(admin, topic, overrides):
                break
        else:
            return f"a compaction deadline was refused: {hint} {MAX_COMPACTION_LAG_KEY}={lag_ms}`"
    pass_ms = max(lag_ms, min(segment_ms, lag_ms) + min(lag_ms, _DEFAULT_LAG_MS) / _ROLLS_PER_LAG)
    # One pass marks a tombstone for deletion, and the first pass after its retention removes it.
    return (2 * pass_ms + int(config.get("delete.retention.ms", DAY_MS)) if has_keys else pass_ms) / 1000


@retry_on_another_broker
async def _try_alter_config(admin: AdminClient, topic: str, config: Mapping[str, str]) -> bool:
    (response,) = await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, config)])
    return not response.resources[0][0]
