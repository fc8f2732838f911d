"""The ingest worker: a faust app that fetches records with aiokafka and routes them to their partitions."""

import asyncio
import gc
from collections.abc import Iterable
from contextlib import AsyncExitStack
from functools import partial

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import KafkaError, OffsetOutOfRangeError

from stream_coreset.errors import NeedsOperator, Unreachable
from stream_coreset.kafka.connection import stop_client
from stream_coreset.kafka.consumer_groups import METADATA_INTERVAL_SECONDS, build_group_options
from stream_coreset.parallel import get_default_threads, set_default_threads
from stream_coreset.service.ingest.partition import IngestCounts, PartitionIngest
from stream_coreset.service.ingest.resume import InputGapError
from stream_coreset.service.ingest.row_reader import Message
from stream_coreset.storage.checkpoints import StreamOrigin
from stream_coreset.summary.warmup import compile_worker_kernels
from stream_coreset.web.access import HttpAccess
from stream_coreset.workers.faust_app import run_monitored_app
from stream_coreset.workers.ingest.context import (
    RETRY_SECONDS,
    IngestContext,
    IngestOptions,
    create_retry_policy,
    log,
    log_retry,
    raise_if_fatal,
)
from stream_coreset.workers.ingest.input_log import InputLog
from stream_coreset.workers.ingest.layout_resolution import LayoutResolver
from stream_coreset.workers.ingest.metrics import IngestMetrics
from stream_coreset.workers.ingest.owner import PartitionOwner
from stream_coreset.workers.ingest.preflight import check_stored_stream, report_all_gaps
from stream_coreset.workers.ingest.segment_rolling import roll_segments_forever
from stream_coreset.workers.ingest.shared_watermark import fetch_watermarks_by_epoch
from stream_coreset.workers.tasks import TaskSupervisor

FETCH_OPTIONS = {"max_partition_fetch_bytes": 4 * 2**20, "fetch_max_bytes": 16 * 2**20}

# A fetch is bounded only in compressed bytes, so it is unpacked a chunk at a time, up to this limit.
_MAX_POLL_BYTES = 16 * 2**20
# Python keeps the memory of small objects after they are freed, so a backlog would raise it permanently.
_MAX_POLL_RECORDS = 2**14
_POLL_MS = 200
# Each poll has a fixed cost of about a millisecond a partition, so the broker collects slow input first.
_MIN_FETCH_BYTES = 2**18
_HEALTH_INTERVAL_SECONDS = 2
_SHUTDOWN_TIMEOUT_SECONDS = 15
_CANCEL_TIMEOUT_SECONDS = 4

PolledRecords = dict[PartitionIngest, tuple[list[Message], int]]


def run_ingest_worker(options: IngestOptions, http: HttpAccess | None) -> None:
    """Run until SIGTERM or SIGINT. Raises `NeedsOperator` if continuing could give a wrong result."""
    if options.layout_request is None or options.layout_request.resolve_without_topic():
        # Raises for an invalid definition, before anything connects.
        PartitionIngest.from_origin(StreamOrigin(epoch=0, definition=options.definition, partitions=1))
    # Compilation holds the GIL for longer than the session timeout, so it precedes joining the group.
    log.info("loading the kernels; the first start compiles them, which can take a minute")
    compile_worker_kernels(options.definition.settings, include_queries=False)
    tune_memory()
    # The event loop needs a core to fetch while the executor samples.
    set_default_threads(max(1, get_default_threads() - 1))

    async def run_worker() -> None:
        worker = IngestWorker(options)
        await run_monitored_app(
            options.names.ingest_group, http, worker.metrics.registry, worker.get_not_ready_reason, worker.run
        )

    asyncio.run(run_worker())


def tune_memory() -> None:
    # glibc unmaps large freed blocks, and the page faults of the next fetch would take half of a worker's
    # time. Freeing one block this large raises its mmap threshold, so that it reuses smaller ones.
    bytes(31 * 2**20)
    # Records hold no reference cycles, and most are freed before a collection this rare would visit them.
    gc.set_threshold(100_000)


class IngestWorker(ConsumerRebalanceListener):  # type: ignore[misc]
    _context: IngestContext
    _consumer: AIOKafkaConsumer
    _group: str

    def __init__(self, options: IngestOptions) -> None:
        self.metrics = IngestMetrics(options.limits.max_groups)
        self._options = options
        self._joined = False
        self._was_ready = False
        self._closing = False
        self._owners: dict[TopicPartition, PartitionOwner] = {}
        self._owner_tasks: dict[PartitionOwner, asyncio.Task[None]] = {}
        self._supervisor = TaskSupervisor()
        self._input_log = InputLog(options.definition.topic, options.names.stream)
        self._layout_resolver = LayoutResolver(options.layout_request) if options.layout_request else None

    def get_not_ready_reason(self) -> str | None:
        if (resolver := self._layout_resolver) and resolver.is_topic_empty:
            return None
        if not self._joined:
            return (resolver and resolver.problem) or "not in the consumer group"
        owners = {key.partition: self._owners[key] for key in sorted(self._owners)}
        if loading := [partition for partition, owner in owners.items() if owner.ingest is None]:
            return f"loading partitions {loading}"
        problems = ((partition, owner.health.problem) for partition, owner in owners.items())
        return next((f"partition {partition}: {problem}" for partition, problem in problems if problem), None)

    async def run(self, stopping: asyncio.Event) -> None:
        async with AsyncExitStack() as stack:
            self._supervisor.spawn_task(self._consume_input(stack))
            stop = asyncio.create_task(stopping.wait())
            await asyncio.wait([stop, self._supervisor.failure], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
            stop.cancel()
            await self._shut_down()
            if self._supervisor.failure.done():
                error = self._supervisor.failure.result()
                raise (
                    await report_all_gaps(self._context, error) if isinstance(error, InputGapError) else error
                )
        log.info("stopped")

    async def _consume_input(self, stack: AsyncExitStack) -> None:
        await self._join_group(stack)
        self._supervisor.spawn_task(self._monitor_topics())
        self._supervisor.spawn_task(self._monitor_health())
        self._supervisor.spawn_task(roll_segments_forever(self._context, self._owners))
        ingest_tasks: list[asyncio.Task[None]] = []
        while not self._closing:
            # This poll overlaps with ingesting the previous one, which must finish before the next starts.
            polled = await self._poll_records()
            if ingest_tasks:
                await asyncio.wait(ingest_tasks)
            if self._supervisor.failure.done():
                return
            ingest_tasks = [
                self._supervisor.spawn_task(self._ingest_records(ingest, records, next_offset))
                for ingest, (records, next_offset) in polled.items()
            ]
            ready = self.get_not_ready_reason() is None
            if ready and not self._was_ready:
                log.info(
                    "ready, with partitions %s",
                    sorted(topic_partition.partition for topic_partition in self._owners),
                )
            self._was_ready = ready

    async def _join_group(self, stack: AsyncExitStack) -> None:
        options = self._options
        admin = await stack.enter_async_context(options.connection.open_admin_client())
        source_admin = admin
        if options.source is not options.connection:
            source_admin = await stack.enter_async_context(options.source.open_admin_client())
        async for attempt in create_retry_policy():
            with attempt:
                self._context = IngestContext(options, self.metrics, admin, source_admin)
                if self._layout_resolver is not None:
                    self._context.options = await self._layout_resolver.resolve_options(self._context)
                await self._context.ensure_output_topics(await check_stored_stream(self._context))
                self._group = await self._context.resolve_group()
        self._consumer = options.source.create_consumer(
            chunked=True,
            fetch_min_bytes=_MIN_FETCH_BYTES,
            fetch_max_wait_ms=int(min(max(options.publish_interval * 500, 20), _POLL_MS)),
            **FETCH_OPTIONS,
            **build_group_options(self._group, options.session_timeout),
        )
        stack.push_async_callback(stop_client, self._consumer)
        await self._consumer.start()
        self._consumer.subscribe([options.definition.topic], listener=self)

    async def _shut_down(self) -> None:
        self._joined, self._closing = False, True
        owner_tasks, self._owner_tasks = self._owner_tasks, {}
        live_tasks = [task for owner, task in owner_tasks.items() if owner.ingest is not None]
        for owner in owner_tasks:
            owner.request_shutdown()
        for task in self._supervisor.tasks.difference(live_tasks):
            task.cancel()
        if live_tasks:
            await asyncio.wait(live_tasks, timeout=_SHUTDOWN_TIMEOUT_SECONDS)
        # Before Python 3.12, the `wait_for` inside aiokafka can swallow a cancellation.
        while (
            self._supervisor.tasks
            and (await asyncio.wait(self._supervisor.tasks, timeout=_CANCEL_TIMEOUT_SECONDS))[1]
        ):
            for task in self._supervisor.tasks:
                task.cancel()

    async def on_partitions_revoked(self, _: Iterable[TopicPartition]) -> None:
        """Every rebalance revokes all partitions. Those that are reassigned here keep their state."""
        self._context.group_is_stable.clear()
        self._joined = False
        async with self._context.offset_commit_lock:
            pass  # An in-flight offset commit must finish before the rejoin request.

    def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        """Does no I/O: heartbeats are paused during this call, and aiokafka swallows its errors."""
        if self._closing:
            return
        for topic_partition in set(self._owners) - assigned:
            revoked_owner = self._owners.pop(topic_partition)
            revoked_owner.abandon_partition()
            self._owner_tasks.pop(revoked_owner).cancel()
            self.metrics.remove_partition(topic_partition.partition)
        for topic_partition in assigned - set(self._owners):
            owner = self._owners[topic_partition] = PartitionOwner(
                self._context, self._consumer, topic_partition
            )
            self.metrics.add_partition(topic_partition.partition, owner.health)
            self._owner_tasks[owner] = self._supervisor.spawn_task(owner.run())
        self._context.group_is_stable.set()
        self._joined, self._was_ready = True, False
        for owner in self._owners.values():
            owner.seek_consumer()
            # If another worker had the partition meanwhile, the checkpoint fails and it is loaded again.
            owner.request_checkpoint()

    async def _poll_records(self) -> PolledRecords:
        """Return the fetched records of each loaded partition, and the offset that follows them."""
        polled: PolledRecords = {}
        byte_count = record_count = 0
        try:
            while byte_count < _MAX_POLL_BYTES and record_count < _MAX_POLL_RECORDS:
                wait_ms = 0 if polled else _POLL_MS
                fetched = await self._consumer.getmany(timeout_ms=wait_ms, max_records=1)
                if not fetched:
                    break
                for topic_partition, (chunk,) in fetched.items():
                    byte_count += chunk.byte_count
                    record_count += len(chunk.records)
                    self._append_records(
                        polled, self._owners[topic_partition], chunk.records, chunk.records[-1].offset + 1
                    )
        except KafkaError as error:
            await self._recover_from_fetch_error(error)
        if self._joined:
            for topic_partition, owner in self._owners.items():
                if owner.ingest is not None:
                    # Markers and aborted records move the position without being returned.
                    position = await self._consumer.position(topic_partition)
                    if position > owner.next_offset:
                        self._append_records(polled, owner, [], position)
                    owner.end_offset = max(
                        position, self._consumer.last_stable_offset(topic_partition) or owner.end_offset
                    )
        return polled

    @staticmethod
    def _append_records(
        polled: PolledRecords, owner: PartitionOwner, records: list[Message], next_offset: int
    ) -> None:
        if owner.ingest is not None:
            partition_records = polled[owner.ingest][0] if owner.ingest in polled else []
            partition_records += records
            polled[owner.ingest] = partition_records, next_offset
            owner.next_offset = next_offset

    async def _recover_from_fetch_error(self, error: KafkaError) -> None:
        # A failed call may have moved past records of other partitions, which it then discarded.
        for owner in self._owners.values():
            owner.seek_consumer()
        if isinstance(error, OffsetOutOfRangeError):
            for topic_partition in error.args[0].keys() & self._owners.keys():
                self._owners[topic_partition].request_reload()  # Loading diagnoses the gap.
        else:
            raise_if_fatal(error)
            self._record_ingest_error(error)
            await asyncio.sleep(RETRY_SECONDS)

    async def _ingest_records(
        self, ingest: PartitionIngest, records: list[Message], next_offset: int
    ) -> None:
        # A schema registry outage leaves the partition unchanged, so its records can be retried.
        counts: IngestCounts = await create_retry_policy(self._record_ingest_error, Unreachable)(
            self._context.run_in_executor,
            partial(ingest.ingest_messages, records, next_offset),
        )
        self.metrics.record_ingest_result(counts)
        self._input_log.log_result(ingest, counts)
        if counts.points and (layout := ingest.origin.definition.layout).schema is not None:
            find_new_fields = partial(self._context.new_field_monitor.inspect_messages, layout, records)
            self._input_log.log_new_fields(await self._context.run_in_executor(find_new_fields))
        for owner in self._owners.values():
            if owner.ingest is ingest:
                owner.health.record_position(ingest.offset)
                owner.request_checkpoint()

    def _record_ingest_error(self, error: BaseException) -> None:
        log_retry(error)
        for owner in self._owners.values():
            owner.health.last_error = str(error)

    async def _monitor_health(self) -> None:
        """Track the input's end independently of fetching, and publish changes of health promptly."""
        reported_states: dict[PartitionOwner, object] = {}
        while True:
            await asyncio.sleep(_HEALTH_INTERVAL_SECONDS)
            await self._context.update_input_ends(
                {key.partition: owner.health for key, owner in self._owners.items()}
            )
            states = {owner: (owner.health.lag, owner.health.problem) for owner in self._owners.values()}
            for owner, state in states.items():
                if state != reported_states.get(owner, (0, None)):
                    owner.request_checkpoint()
            reported_states = dict(states)

    async def _monitor_topics(self) -> None:
        while True:
            await asyncio.sleep(METADATA_INTERVAL_SECONDS)
            await create_retry_policy()(self._refresh_topics)

    async def _refresh_topics(self) -> None:
        """React to added input partitions, changed topic settings and other partitions' watermarks."""
        context = self._context
        await context.ensure_output_topics(await context.wait_for_input_topic())
        if await context.resolve_group() != self._group:
            raise NeedsOperator(
                f"topic {self._options.names.state} was deleted and created again, "
                "which changes the consumer group: restart this worker"
            )
        # The stored definition decides, since `change` can add panes to a running stream.
        ingests = (owner.ingest for owner in self._owners.values())
        if any(ingest and ingest.origin.definition.settings.uses_time for ingest in ingests):
            watermarks = await fetch_watermarks_by_epoch(context.source_admin, self._group)
            for owner in list(self._owners.values()):
                await owner.advance_watermark(watermarks)
