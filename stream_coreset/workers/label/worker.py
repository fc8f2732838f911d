"""The label worker: a faust app that joins the label group, and runs a task for each of its partitions."""

import asyncio
from collections.abc import Iterable
from contextlib import AsyncExitStack
from functools import partial

from aiokafka import ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import KafkaError

from stream_coreset.errors import InvalidInput
from stream_coreset.formats.messages.registry import MESSAGE_FORMATS
from stream_coreset.kafka.aiokafka_internals.clients import AdminClient
from stream_coreset.kafka.aiokafka_internals.metadata import TopicInfo, describe_topic, describe_topics
from stream_coreset.kafka.compacted import read_last_record
from stream_coreset.kafka.connection import stop_client
from stream_coreset.kafka.consumer_groups import (
    METADATA_INTERVAL_SECONDS,
    build_group_options,
    resolve_ingest_group,
)
from stream_coreset.kafka.models import follow_models
from stream_coreset.kafka.retries import poll_until
from stream_coreset.kafka.topic_creation import ensure_topics, fetch_max_message_bytes
from stream_coreset.service.label.alert_windows import select_alert_tier
from stream_coreset.storage.snapshots import StreamDefinition, decode_manifest
from stream_coreset.summary.warmup import compile_worker_kernels
from stream_coreset.web.access import HttpAccess
from stream_coreset.workers.faust_app import run_monitored_app
from stream_coreset.workers.ingest.context import create_retry_policy, log_retry, raise_if_fatal
from stream_coreset.workers.ingest.worker import tune_memory
from stream_coreset.workers.label.context import LabelContext, LabelOptions, log
from stream_coreset.workers.label.leader import Leader, apply_pin_options
from stream_coreset.workers.label.metrics import LabelMetrics
from stream_coreset.workers.label.partition import PartitionLabeller
from stream_coreset.workers.tasks import TaskSupervisor, cancel_tasks, run_until_stopped, schedule_forced_exit

_BATCH_OVERHEAD_BYTES = 1024


def run_label_worker(options: LabelOptions, http: HttpAccess | None) -> None:
    """Run until SIGTERM or SIGINT."""
    tune_memory()

    async def run_worker() -> None:
        worker = LabelWorker(options)
        await run_monitored_app(
            options.names.label_group, http, worker.metrics.registry, worker.get_not_ready_reason, worker.run
        )
        schedule_forced_exit(None)

    asyncio.run(run_worker())


class LabelWorker(ConsumerRebalanceListener):  # type: ignore[misc]
    _context: LabelContext

    def __init__(self, options: LabelOptions) -> None:
        self.metrics = LabelMetrics()
        self.metrics.ready.set_function(lambda: self.get_not_ready_reason() is None)
        self._options = options
        self._startup_state: str | None = "waiting for the stream's first snapshot"
        self._partitions: dict[TopicPartition, tuple[PartitionLabeller, asyncio.Task[None]]] = {}
        self._supervisor = TaskSupervisor()
        self._is_closing = False
        self._from_start = options.from_start

    def get_not_ready_reason(self) -> str | None:
        if self._startup_state:
            return self._startup_state
        if self._context.model is None:
            return "waiting for a model"
        problems = ((key.partition, labeller.problem) for key, (labeller, _) in self._partitions.items())
        return next((f"partition {index}: {problem}" for index, problem in problems if problem), None)

    async def run(self, stopping: asyncio.Event) -> None:
        async with AsyncExitStack() as stack:
            try:
                await run_until_stopped(stopping, self._join_and_monitor(stack), self._raise_first_failure())
            finally:
                self._is_closing = True
                await cancel_tasks(list(self._supervisor.tasks))
        log.info("stopped")

    async def _raise_first_failure(self) -> None:
        raise await asyncio.shield(self._supervisor.failure)

    async def _join_and_monitor(self, stack: AsyncExitStack) -> None:
        options = self._options
        admin = await stack.enter_async_context(options.connection.open_admin_client())
        source_admin = await stack.enter_async_context(options.source.open_admin_client())
        self._context = await create_retry_policy()(self._create_context, admin, source_admin)
        context = self._context
        consumer = context.group_consumer
        stack.callback(context.executor.shutdown, wait=False)
        stack.push_async_callback(stop_client, consumer)
        if options.pin or options.unpin:
            await create_retry_policy()(apply_pin_options, options)
        self._supervisor.spawn_task(follow_models(options.connection, options.names, context.apply_model))
        self._startup_state = "not in the consumer group"
        await consumer.start()
        consumer.subscribe([context.input_topic.name], listener=self)
        while True:
            try:
                # All partitions are paused. The call keeps the membership, and raises the group's errors.
                await consumer.getmany(timeout_ms=METADATA_INTERVAL_SECONDS * 1000)
            except KafkaError as error:
                raise_if_fatal(error)
                log_retry(error)
                await asyncio.sleep(1)
            context.input_topic = await create_retry_policy()(
                self._ensure_topics, admin, source_admin, context.input_topic.name
            )

    async def _create_context(self, admin: AdminClient, source_admin: AdminClient) -> LabelContext:
        options, names = self._options, self._options.names
        definition = await self._read_definition(admin)
        if definition is None:
            self._from_start = True  # Every row of a stream that starts after this worker is new to it.
            log.warning("waiting for an ingest worker to publish a snapshot of stream %s", names.stream)
            definition = await poll_until(partial(self._read_definition, admin), 0.5)
        registry_parser = options.create_registry_parser(definition.topic)
        MESSAGE_FORMATS[definition.layout.format].get_parser(registry_parser)  # raises if it needs a registry
        select_alert_tier(definition.settings, options.alert_window)  # raises for an invalid window
        if options.source is options.connection and definition.topic in (
            names.labels,
            names.models,
            names.alerts,
        ):
            raise InvalidInput(f"stream {names.stream} writes to {definition.topic}, so it cannot label it")
        own_topics = await describe_topics(admin, [names.labels])
        input_topic = await self._ensure_topics(admin, source_admin, definition.topic)
        group = names.label_group
        if options.source is not options.connection:
            state_topic = await describe_topic(admin, names.state)
            group = names.to_label_group(await resolve_ingest_group(names, state_topic, source_admin))
        # Compilation holds the GIL for longer than the session timeout, so it precedes joining the group.
        await asyncio.to_thread(compile_worker_kernels, definition.settings)
        max_message_bytes = await fetch_max_message_bytes(admin, names.labels)
        return LabelContext(
            options=options,
            metrics=self.metrics,
            source_admin=source_admin,
            registry_parser=registry_parser,
            group=group,
            group_consumer=options.source.create_consumer(
                auto_offset_reset="latest", **build_group_options(group, options.session_timeout)
            ),
            input_topic=input_topic,
            first_new_partition=0
            if self._from_start
            else own_topics.get(names.labels, input_topic).partition_count,
            max_record_bytes=max_message_bytes - _BATCH_OVERHEAD_BYTES,
        )

    async def _read_definition(self, admin: AdminClient) -> StreamDefinition | None:
        topic = self._options.names.snapshots
        if not await describe_topic(admin, topic):
            return None
        last = await read_last_record(self._options.connection, TopicPartition(topic, 0))
        return decode_manifest(last.value).definition if last and last.value else None

    async def _ensure_topics(self, admin: AdminClient, source_admin: AdminClient, name: str) -> TopicInfo:
        """Create or grow the output topics to match the input topic, and return the latter."""
        if (topic := await describe_topic(source_admin, name)) is None:
            raise KafkaError(f"topic {name} does not exist; --input-brokers names another cluster")
        specs = self._options.names.list_label_topics(topic.partition_count)
        await ensure_topics(admin, specs, self._options.replication)
        return topic

    def on_partitions_revoked(self, _: Iterable[TopicPartition]) -> None:
        """Labelling continues during a rebalance, since a new owner fences this worker."""

    def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        self._context.group_consumer.pause(*assigned)
        if self._is_closing:
            return
        for partition in set(self._partitions) - assigned:
            self._supervisor.spawn_task(cancel_tasks([self._partitions.pop(partition)[1]]))
        for partition in assigned - set(self._partitions):
            labeller = PartitionLabeller(self._context, partition)
            self._partitions[partition] = (
                labeller,
                self._supervisor.spawn_task(self._run_partition_jobs(labeller, partition)),
            )
        self._startup_state = None
        log.info("assigned partitions %s", sorted(partition.partition for partition in assigned))

    async def _run_partition_jobs(self, labeller: PartitionLabeller, partition: TopicPartition) -> None:
        jobs = [labeller.run()]
        if partition.partition == 0:
            jobs.append(self._run_leader_when_loaded(labeller))
        await run_until_stopped(asyncio.Event(), *jobs)

    async def _run_leader_when_loaded(self, labeller: PartitionLabeller) -> None:
        await labeller.is_loaded.wait()  # Loading restores `judged_until`.
        await Leader(self._context).run()
