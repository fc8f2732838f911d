"""Topic metadata, including the id that distinguishes a re-created topic from its predecessor.

The id needs version 10 of the Metadata API (Kafka 2.8), which aiokafka does not implement.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import (
    InvalidTopicError,
    NoError,
    TopicAuthorizationFailedError,
    UnknownTopicOrPartitionError,
    for_code,
)
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Int64,
    Schema,
    TaggedFields,
)

from stream_coreset.errors import InvalidInput, NeedsOperator
from stream_coreset.kafka.retries import retry_on_another_broker


@dataclass(frozen=True)
class TopicInfo:
    """A topic's metadata. Equality ignores where its partitions are placed."""

    name: str
    id: str
    partition_count: int
    cluster_id: str = field(default="", compare=False)
    leaders: dict[int, int] = field(default_factory=dict, compare=False)  # partition -> broker id, or -1
    replica_brokers: frozenset[int] = field(default=frozenset(), compare=False)  # live or not


_STRING = CompactString("utf-8")
_TAGS = ("tags", TaggedFields)
_ID = ("id", Schema(("high", Int64), ("low", Int64)))
_BROKERS = CompactArray(("node", Int32), ("host", _STRING), ("port", Int32), ("rack", _STRING), _TAGS)
_PARTITIONS = CompactArray(
    ("error", Int16),
    *((name, Int32) for name in ("partition", "leader", "leader_epoch")),
    *((name, CompactArray(Int32)) for name in ("replicas", "in_sync", "offline")),
    _TAGS,
)
_TOPICS = CompactArray(
    ("error", Int16),
    ("name", _STRING),
    _ID,
    ("internal", Boolean),
    ("partitions", _PARTITIONS),
    ("operations", Int32),
    _TAGS,
)


class _MetadataResponseV10(Response):  # type: ignore[misc]
    API_KEY = 3
    API_VERSION = 10
    SCHEMA = Schema(
        ("throttle_ms", Int32),
        ("brokers", _BROKERS),
        ("cluster", _STRING),
        ("controller", Int32),
        ("topics", _TOPICS),
        ("operations", Int32),
        _TAGS,
    )


class _MetadataRequestV10(RequestStruct):  # type: ignore[misc]
    API_KEY = 3
    API_VERSION = 10
    FLEXIBLE_VERSION = True
    RESPONSE_TYPE = _MetadataResponseV10
    SCHEMA = Schema(
        ("topics", CompactArray(_ID, ("name", _STRING), _TAGS)),
        *((name, Boolean) for name in ("create", "cluster_operations", "topic_operations")),
        _TAGS,
    )


class _MetadataRequest(Request[_MetadataRequestV10]):  # type: ignore[misc]
    API_KEY = 3

    def __init__(self, names: Iterable[str]) -> None:
        self._topics: list[Any] = [((0, 0), name, {}) for name in names]

    def build(self, struct: type[_MetadataRequestV10]) -> _MetadataRequestV10:
        return struct(self._topics, False, False, False, {})


@retry_on_another_broker
async def describe_topic(admin: AIOKafkaAdminClient, name: str) -> TopicInfo | None:
    """Return the topic's metadata, or None if it does not exist."""
    return (await describe_topics(admin, [name])).get(name)


async def describe_topics(admin: AIOKafkaAdminClient, names: Iterable[str]) -> dict[str, TopicInfo]:
    """Return the metadata of those topics in `names` that exist. Raises `NeedsOperator` without access."""
    try:
        response = await admin._send_request(_MetadataRequest(names))
    except NotImplementedError:
        raise NeedsOperator("the brokers report no topic ids: Kafka 2.8 or later is needed") from None
    topics = {}
    for code, name, (high, low), _, partitions, *_ in response.topics:
        error = for_code(code)
        if error is NoError:
            topics[name] = TopicInfo(
                name,
                f"{high % 2**64:016x}{low % 2**64:016x}",
                len(partitions),
                response.cluster or "",
                {partition: leader for _, partition, leader, *_ in partitions},
                frozenset(broker for _, _, _, _, replicas, *_ in partitions for broker in replicas),
            )
        elif error is TopicAuthorizationFailedError:
            raise NeedsOperator(f"not authorized to use topic {name}: `stream-coreset topics` lists the ACLs")
        elif error is InvalidTopicError:
            raise InvalidInput(f"{name!r} is not a valid topic name")
        elif error is not UnknownTopicOrPartitionError:
            raise error(name)
    return topics
