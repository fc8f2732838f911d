"""Creating topics, adding partitions to them, and checking their settings."""

import logging
from collections.abc import Sequence
from contextlib import suppress

from aiokafka import errors
from aiokafka.admin import NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_delay, wait_fixed

from stream_coreset.errors import InvalidInput, NeedsOperator, Unreachable
from stream_coreset.kafka.aiokafka_internals.clients import AdminClient
from stream_coreset.kafka.aiokafka_internals.metadata import TopicInfo, describe_topic, describe_topics
from stream_coreset.kafka.retries import poll_until, retry_on_another_broker
from stream_coreset.kafka.topics import (
    CONFIG_PROFILES,
    DAY_MS,
    MAX_COMPACTION_LAG_KEY,
    TopicSpec,
    restrict_config,
)

_DEFAULT_REPLICATION = 3
_METADATA_PROPAGATION_SECONDS = 2
_TOPICS_COMMAND_HINT = "`stream-coreset topics` prints the topics and ACLs to request"
_CONFIG_REFUSALS = (errors.PolicyViolationError, errors.InvalidConfigurationError)
# What is weakened when a cluster refuses our value of a setting.
_FALLBACK_EFFECTS = {
    "max.message.bytes": "the label of a very large message may be split into several records",
    "segment.bytes": "more disk use and slower cold starts",
    "segment.ms": "superseded or expired records stay on disk longer",
    MAX_COMPACTION_LAG_KEY: "superseded or expired records stay on disk longer",
    "min.insync.replicas": "durability follows the cluster's default",
}

log = logging.getLogger(__name__)


async def require_topic(admin: AdminClient, name: str) -> TopicInfo:
    """Return the topic's metadata, or raise `InvalidInput` if it does not exist."""

    async def describe_or_raise() -> TopicInfo:
        if (topic := await describe_topic(admin, name)) is None:
            raise InvalidInput(
                f"topic {name} does not exist: check its name, or create it with "
                "`produce --partitions N` or `Client.create_topic`"
            )
        return topic

    # A topic that was just created may not have reached every broker.
    return await AsyncRetrying(
        retry=retry_if_exception_type(InvalidInput),
        wait=wait_fixed(0.2),
        stop=stop_after_delay(_METADATA_PROPAGATION_SECONDS),
        reraise=True,
    )(describe_or_raise)


async def ensure_topics(
    admin: AdminClient, specs: Sequence[TopicSpec], replication: int | None = None
) -> None:
    """Check the existing topics' settings, then create topics and add partitions as needed. Safe to race.

    `replication` defaults to 3, or to the number of brokers, live or not, if that is less.
    """

    async def reconcile_topics() -> bool:
        topics = await describe_topics(admin, [spec.name for spec in specs])
        if not await _check_topic_configs(admin, [spec for spec in specs if spec.name in topics]):
            return False
        is_complete = True
        for spec in specs:
            if spec.name not in topics:
                await _create_topic(admin, spec, replication)
            elif topics[spec.name].partition_count < spec.partitions:
                await _add_partitions(admin, spec)
            else:
                continue
            is_complete = False
        return is_complete

    # The controller responds before every broker has the change.
    await poll_until(reconcile_topics, 0.1)


@retry_on_another_broker
async def fetch_max_message_bytes(admin: AdminClient, topic: str) -> int:
    """Return the size of the largest record batch that `topic` accepts."""
    resource = ConfigResource(ConfigResourceType.TOPIC, topic, {"max.message.bytes": None})
    (response,) = await admin.describe_configs([resource])
    ((code, message, _, _, entries),) = response.resources
    if code:
        raise errors.for_code(code)(message)
    return int(entries[0][1])


async def _create_topic(admin: AdminClient, spec: TopicSpec, replication: int | None) -> None:
    """Create the topic with the most replicas and the closest settings that the cluster accepts."""
    # The controller counts brokers that are down, which metadata omits. So it is asked for 3 replicas first.
    for replica_count in [replication] if replication else range(_DEFAULT_REPLICATION, 0, -1):
        try:
            await _create_topic_with_fallback(admin, spec, replica_count)
            return
        except errors.InvalidReplicationFactorError as error:
            if replication or replica_count == 1:
                raise _build_creation_error(spec, error) from None
            if await _count_known_brokers(admin) >= replica_count:
                raise Unreachable(
                    f"topic {spec.name} needs {replica_count} replicas, and too few brokers are up: {error}"
                ) from None


async def _create_topic_with_fallback(admin: AdminClient, spec: TopicSpec, replica_count: int) -> None:
    preferred = dict(spec.config) | ({"min.insync.replicas": "2"} if replica_count >= 3 else {})
    refusals = []
    for profile in CONFIG_PROFILES:
        config = restrict_config(preferred, profile)
        if spec.requires_deadline and float(config.get(MAX_COMPACTION_LAG_KEY, "inf")) > DAY_MS:
            break  # `_check_topic_configs` would refuse such a topic.
        try:
            await _send_create_request(admin, spec, replica_count, config)
        except _CONFIG_REFUSALS as error:
            refusals.append(error)
            continue
        if refusals:
            changed_keys = [key for key in preferred if config.get(key) != preferred[key]]
            log.warning(
                "the cluster refused the preferred settings of topic %s (%s), so it has %s. Effect: %s",
                spec.name,
                refusals[0].args[0],
                ", ".join(f"{key}={config.get(key, 'default')}" for key in changed_keys),
                "; ".join(
                    sorted({_FALLBACK_EFFECTS[key] for key in _FALLBACK_EFFECTS.keys() & changed_keys})
                ),
            )
        return
    raise _build_creation_error(spec, refusals[-1])


@retry_on_another_broker
async def _send_create_request(
    admin: AdminClient, spec: TopicSpec, replica_count: int, config: dict[str, str]
) -> None:
    topic = NewTopic(spec.name, spec.partitions, replica_count, topic_configs=config)
    ((_, code, message),) = (await admin.create_topics([topic])).topic_errors
    error = errors.for_code(code)(message)
    if error.retriable or isinstance(error, (*_CONFIG_REFUSALS, errors.InvalidReplicationFactorError)):
        raise error
    if not isinstance(error, errors.NoError | errors.TopicAlreadyExistsError):
        raise _build_creation_error(spec, error)


def _build_creation_error(spec: TopicSpec, error: errors.KafkaError) -> NeedsOperator:
    requirement = (
        f"--no-all-time needs a {MAX_COMPACTION_LAG_KEY} of at most a day; "
        if spec.requires_deadline and isinstance(error, _CONFIG_REFUSALS)
        else ""
    )
    return NeedsOperator(
        f"topic {spec.name} does not exist and cannot be created ({error.args[0]}): "
        f"{requirement}{_TOPICS_COMMAND_HINT}"
    )


async def _count_known_brokers(admin: AdminClient) -> int:
    """Return a lower bound on the cluster's size. A ZooKeeper controller counts only the live brokers."""
    broker_count = len(admin.list_broker_hosts())
    with suppress(NeedsOperator):  # Describing this internal topic is not among the required ACLs.
        for topic in (await describe_topics(admin, ["__consumer_offsets"])).values():
            broker_count = max(broker_count, len(topic.replica_brokers))
    return broker_count


@retry_on_another_broker
async def _add_partitions(admin: AdminClient, spec: TopicSpec) -> None:
    try:
        await admin.create_partitions({spec.name: NewPartitions(spec.partitions)})
    except errors.InvalidPartitionsError:
        pass  # Another worker added them first.
    except (errors.TopicAuthorizationFailedError, errors.PolicyViolationError) as error:
        raise NeedsOperator(
            f"topic {spec.name} needs {spec.partitions} partitions, and adding them was refused "
            f"({type(error).__name__}): {_TOPICS_COMMAND_HINT}"
        ) from None


@retry_on_another_broker
async def _check_topic_configs(admin: AdminClient, specs: Sequence[TopicSpec]) -> bool:
    """Raise `NeedsOperator` for unsafe settings. Return False if the broker does not know a topic yet."""
    if not specs:
        return True
    specs_by_name = {spec.name: spec for spec in specs}
    keys = dict.fromkeys(("cleanup.policy", MAX_COMPACTION_LAG_KEY))
    resources = [ConfigResource(ConfigResourceType.TOPIC, name, keys) for name in specs_by_name]
    (response,) = await admin.describe_configs(resources)
    for code, message, _, name, entries in response.resources:
        if errors.for_code(code) is errors.UnknownTopicOrPartitionError:
            return False
        if code:
            raise NeedsOperator(
                f"cannot read the settings of topic {name} ({message}): {_TOPICS_COMMAND_HINT}"
            )
        actual, expected = dict(entry[:2] for entry in entries), specs_by_name[name].config
        alter_hint = f"Change it with `kafka-configs.sh --alter --topic {name} --add-config"
        if (policy := actual["cleanup.policy"]) != expected["cleanup.policy"]:
            raise NeedsOperator(
                f"topic {name} has cleanup.policy={policy} and needs {expected['cleanup.policy']}. "
                f"{alter_hint} cleanup.policy={expected['cleanup.policy']}`, "
                "or delete the topic if a client created it by accident"
            )
        if (
            specs_by_name[name].requires_deadline
            and float(actual.get(MAX_COMPACTION_LAG_KEY, "inf")) > DAY_MS
        ):
            raise NeedsOperator(
                f"topic {name} could keep expired rows indefinitely: with --no-all-time it needs a "
                f"{MAX_COMPACTION_LAG_KEY} of at most a day. "
                f"{alter_hint} {MAX_COMPACTION_LAG_KEY}={expected[MAX_COMPACTION_LAG_KEY]}`"
            )
    return True
