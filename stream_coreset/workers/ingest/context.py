"""An ingest worker's options, and the resources that its partitions share."""

import asyncio
import logging
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from aiokafka import errors as kafka_errors
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_fixed

from stream_coreset.errors import NeedsOperator, Unreachable
from stream_coreset.formats.messages.layout_request import LayoutRequest
from stream_coreset.kafka.aiokafka_internals.clients import AdminClient
from stream_coreset.kafka.aiokafka_internals.metadata import TopicInfo, describe_topic, describe_topics
from stream_coreset.kafka.aiokafka_internals.offsets import OffsetKind, fetch_offsets
from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.consumer_groups import resolve_ingest_group
from stream_coreset.kafka.retries import poll_until
from stream_coreset.kafka.topic_creation import ensure_topics
from stream_coreset.kafka.topics import StreamNames
from stream_coreset.service.health import PartitionHealth
from stream_coreset.service.ingest.new_fields import NewFieldMonitor
from stream_coreset.service.ingest.partition import IngestLimits
from stream_coreset.service.ingest.rate_limits import PublishingBudget
from stream_coreset.service.ingest.resume import Approvals, InputRange, InputTopic
from stream_coreset.service.ingest.start_position import StartPosition
from stream_coreset.storage.snapshots import StreamDefinition
from stream_coreset.workers.ingest.metrics import IngestMetrics

T = TypeVar("T")

log = logging.getLogger("stream_coreset.ingest")

# Longer than a group heartbeat, so that a worker notices a lost partition before it fences the new owner.
RETRY_SECONDS = 1.5
_OFFSETS_TIMEOUT_SECONDS = 3
# A retry may succeed after these, unless `raise_if_fatal` raises.
RETRIABLE_ERRORS = (kafka_errors.KafkaError, Unreachable, OSError)

_AUTHORIZATION_ERRORS = (
    kafka_errors.TopicAuthorizationFailedError,
    kafka_errors.GroupAuthorizationFailedError,
    kafka_errors.ClusterAuthorizationFailedError,
    kafka_errors.TransactionalIdAuthorizationFailed,
)
_RECORD_SIZE_ERRORS = (kafka_errors.MessageSizeTooLargeError, kafka_errors.RecordListTooLargeError)


def raise_if_fatal(error: BaseException) -> None:
    """Raise `NeedsOperator`, with the remedy, if no retry can get past `error`."""
    if isinstance(error, _AUTHORIZATION_ERRORS):
        raise NeedsOperator(f"Kafka refused ({error}): `stream-coreset topics` lists the ACLs") from None
    if isinstance(error, _RECORD_SIZE_ERRORS):
        raise NeedsOperator(
            f"Kafka refused a record ({error}): set max.message.bytes of the stream's topics to 1 MB or more"
        ) from None
    if isinstance(error, kafka_errors.InvalidTransactionTimeout):
        raise NeedsOperator("the brokers need a transaction.max.timeout.ms of 10 minutes or more") from None
    if isinstance(error, kafka_errors.InvalidSessionTimeoutError):
        raise NeedsOperator("the brokers do not allow this --session-timeout: choose another") from None


def create_retry_policy(
    on_error: Callable[[BaseException], None] | None = None, *error_types: type[Exception]
) -> AsyncRetrying:
    """Return a policy that retries `error_types` indefinitely, by default all transient errors.

    `on_error` replaces the default logging.
    """

    def handle_error(state: RetryCallState) -> None:
        error = state.outcome and state.outcome.exception()
        assert isinstance(error, BaseException)
        raise_if_fatal(error)
        (on_error or log_retry)(error)

    return AsyncRetrying(
        retry=retry_if_exception_type(error_types or RETRIABLE_ERRORS),
        wait=wait_fixed(RETRY_SECONDS),
        before_sleep=handle_error,
    )


def log_retry(error: BaseException) -> None:
    log.warning("retrying after %r", error)


@dataclass(frozen=True, kw_only=True)
class IngestOptions:
    """All except `definition` and `names` may change at any restart."""

    definition: StreamDefinition
    layout_request: LayoutRequest | None  # if set, it is resolved at startup and replaces the layout
    names: StreamNames
    connection: Connection
    source: Connection  # the input's cluster
    publish_interval: float
    publish_bytes_per_second: float
    limits: IngestLimits  # with rejected_per_second=0 there is no rejected topic
    session_timeout: float
    replication: int | None
    approvals: Approvals
    start: StartPosition | None


class IngestContext:
    def __init__(
        self,
        options: IngestOptions,
        metrics: IngestMetrics,
        admin: AdminClient,
        source_admin: AdminClient,
    ) -> None:
        self.options = options
        self.metrics = metrics
        self.budget = PublishingBudget(options.publish_bytes_per_second)
        self.new_field_monitor = NewFieldMonitor(options.limits.registry_parser)
        self.publish_lock = asyncio.Lock()
        self.offset_commit_lock = asyncio.Lock()
        self.group_is_stable = asyncio.Event()
        self.input_partition_count = 0
        self.admin = admin
        self.source_admin = source_admin
        # One thread does all the work on streams, so they need no locks and never block the event loop.
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="ingest")

    async def run_in_executor(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._executor, work)

    async def describe_input_topic(self) -> TopicInfo | None:
        topic = self.options.definition.topic
        info = await describe_topic(self.source_admin, topic)
        if info is not None:
            self.input_partition_count = info.partition_count
        return info

    async def wait_for_input_topic(self) -> TopicInfo:
        if (topic := await self.describe_input_topic()) is not None:
            return topic
        log.warning("waiting for topic %s to be created", self.options.definition.topic)
        return await poll_until(self.describe_input_topic, 0.25)

    async def ensure_output_topics(self, input_topic: TopicInfo) -> None:
        """Create or grow the stream's topics to match the input's partitions."""
        options = self.options
        specs = options.names.list_ingest_topics(
            input_topic.partition_count,
            options.limits.rejected_per_second > 0,
            options.definition.settings.all_time,
        )
        await ensure_topics(self.admin, specs, options.replication)

    async def describe_output_topics(self) -> dict[str, TopicInfo]:
        return await describe_topics(self.admin, [self.options.names.state, self.options.names.snapshots])

    async def resolve_group(self) -> str:
        """Return the consumer group of this deployment. The state topic must exist."""
        names = self.options.names
        if self.options.source is self.options.connection:
            return names.ingest_group
        return await resolve_ingest_group(
            names, (await self.describe_output_topics()).get(names.state), self.source_admin
        )

    def identify_input(self, topic: TopicInfo) -> InputTopic:
        cluster = f"{topic.cluster_id} at {','.join(sorted(self.options.source.addresses))}"
        return InputTopic(topic.name, topic.id, topic.partition_count, cluster)

    async def fetch_input_ranges(
        self, topic: TopicInfo, partitions: Collection[int]
    ) -> dict[int, InputRange]:
        starts = await fetch_offsets(self.source_admin, topic, OffsetKind.LOG_START, partitions)
        ends = await fetch_offsets(self.source_admin, topic, OffsetKind.LAST_STABLE, partitions)
        return {partition: InputRange(starts[partition], ends[partition]) for partition in partitions}

    async def update_input_ends(self, health_by_partition: Mapping[int, PartitionHealth]) -> None:
        """Tell each partition's health where its input ends now, or that Kafka did not say."""
        try:
            async with asyncio.timeout(_OFFSETS_TIMEOUT_SECONDS):
                if (topic := await self.describe_input_topic()) is None:
                    raise kafka_errors.UnknownTopicOrPartitionError
                stable_offsets, high_watermarks = [
                    await fetch_offsets(self.source_admin, topic, kind, health_by_partition)
                    for kind in (OffsetKind.LAST_STABLE, OffsetKind.HIGH_WATERMARK)
                ]
        except RETRIABLE_ERRORS:
            for health in health_by_partition.values():
                health.record_input_end_failure()
        else:
            for partition, health in health_by_partition.items():
                health.record_input_end(stable_offsets[partition], high_watermarks[partition])
