"""Ownership of one input partition: claiming it, checkpointing it, and reloading it after any error."""

import asyncio
import dataclasses
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError

from stream_coreset.kafka import checkpoints
from stream_coreset.kafka.aiokafka_internals.metadata import TopicInfo
from stream_coreset.kafka.checkpoints import TransactionalWriter
from stream_coreset.kafka.retries import poll_until
from stream_coreset.kafka.start_offsets import resolve_start_offsets
from stream_coreset.service.health import HEARTBEAT_SECONDS, PartitionHealth
from stream_coreset.service.ingest.partition import CheckpointTransaction, PartitionIngest
from stream_coreset.service.ingest.resume import (
    InputGapError,
    InputTopic,
    check_definition,
    check_input_cluster,
    plan_resume,
)
from stream_coreset.storage import snapshots
from stream_coreset.storage.checkpoints import (
    CheckpointManifest,
    ResetMarker,
    StreamOrigin,
    generate_next_epoch,
)
from stream_coreset.workers.ingest.context import RETRY_SECONDS, IngestContext, create_retry_policy, log
from stream_coreset.workers.ingest.shared_watermark import encode_offset_metadata

# A partition that has just become idle publishes before its heartbeat, since its manifest still shows a rate.
_FIRST_IDLE_CHECKPOINT_SECONDS = 5.0
_GROUP_COMMIT_TIMEOUT_SECONDS = 5
_BUDGET_POLL_SECONDS = 0.1


class PartitionOwner:
    """Loads and checkpoints one partition. `ingest` is None while it loads.

    The worker feeds `ingest`, and advances `next_offset` and `end_offset`.
    """

    _input_topic: InputTopic

    def __init__(
        self, context: IngestContext, consumer: AIOKafkaConsumer, topic_partition: TopicPartition
    ) -> None:
        self.topic_partition = topic_partition
        self.ingest: PartitionIngest | None = None
        self.next_offset = self.end_offset = 0
        self.health = PartitionHealth()
        self._context = context
        self._options = context.options
        self._consumer = consumer
        self._partition: int = topic_partition.partition
        self._label = f"{topic_partition.topic}[{topic_partition.partition}]"
        self._changed = asyncio.Event()
        self._interrupted = asyncio.Event()
        self._due = asyncio.Event()  # ends the wait for `publish_interval`
        self._is_reading_backlog = False
        self._stopping = False
        self._output_topic_ids: set[str] = set()

    async def run(self) -> None:
        """Run until `request_shutdown`, or an error that needs an operator."""
        while not self._stopping:
            await create_retry_policy(self._record_reload)(self._run_ownership_session)
            if not self._stopping:
                await asyncio.sleep(RETRY_SECONDS)

    async def _run_ownership_session(self) -> None:
        if self._stopping:
            return
        await self._context.group_is_stable.wait()
        writer = TransactionalWriter(self._options.connection, self._options.names, self._partition)
        try:
            await self._run_checkpoint_loop(writer)
        finally:
            self.ingest = None
            self.health.record_position(None)
            self.seek_consumer()
            await writer.close()

    def _record_reload(self, error: BaseException) -> None:
        log.warning("%s reloads its last checkpoint after %r", self._label, error)
        self._context.metrics.reloads.inc()

    def seek_consumer(self) -> None:
        """Seek the consumer to `next_offset`, and pause it while the partition loads."""
        if self._context.group_is_stable.is_set() and not self._stopping:
            self._consumer.seek(self.topic_partition, self.next_offset)
            (self._consumer.pause if self.ingest is None else self._consumer.resume)(self.topic_partition)

    def request_checkpoint(self) -> None:
        """Ask for a checkpoint after `publish_interval`, or at once if a backlog has just ended."""
        self._changed.set()
        if self._is_reading_backlog and self.ingest is not None and self.ingest.offset >= self.end_offset:
            self._is_reading_backlog = False
            self._due.set()

    async def advance_watermark(self, watermarks_by_epoch: Mapping[int, float]) -> None:
        """Follow the other partitions' watermark, unless this one has a backlog that will advance its own."""
        ingest = self.ingest
        if (
            ingest is None
            or ingest.offset < self.end_offset
            or ingest.origin.epoch not in watermarks_by_epoch
        ):
            return
        if await self._context.run_in_executor(
            lambda: ingest.advance_watermark(watermarks_by_epoch[ingest.origin.epoch])
        ):
            self.request_checkpoint()

    def request_reload(self) -> None:
        self.ingest = None
        self.seek_consumer()
        self._interrupt_waits()

    def request_shutdown(self) -> None:
        """Make `run` write a final checkpoint immediately and return."""
        self._stopping = True
        self._interrupt_waits()

    def abandon_partition(self) -> None:
        """Make `run` return without writing, even if a library swallows the cancellation of its task."""
        self.ingest = None
        self.request_shutdown()

    def _interrupt_waits(self) -> None:
        self._interrupted.set()
        self._due.set()
        self._changed.set()

    async def _run_checkpoint_loop(self, writer: TransactionalWriter) -> None:
        ingest = await self._claim_partition(writer)
        await self._write_checkpoint(writer, *await self._collect_transaction(ingest))
        if self._stopping:
            return
        self._interrupted.clear()
        self._due.clear()
        self._changed.clear()
        self.ingest, self.next_offset = ingest, ingest.offset
        self.health.record_position(ingest.offset)
        self.seek_consumer()
        log.info("%s resumes from offset %d with %d points", self._label, ingest.offset, ingest.count)
        due_at, is_final, is_active = time.monotonic() + self._options.publish_interval, False, False
        budget, previous_offset = self._context.budget, ingest.offset
        while not is_final:
            idle_due_at = time.monotonic() + (
                _FIRST_IDLE_CHECKPOINT_SECONDS if is_active else HEARTBEAT_SECONDS
            )
            await self._wait_for_event(self._due, due_at - time.monotonic())
            await self._wait_for_event(self._changed, idle_due_at - time.monotonic())
            queued_at = time.monotonic()
            async with self._context.publish_lock:
                while not self._interrupted.is_set() and (
                    wait_seconds := budget.compute_wait_seconds(caught_up=ingest.offset >= self.end_offset)
                ):
                    await self._wait_for_event(self._interrupted, min(wait_seconds, _BUDGET_POLL_SECONDS))
                if self.ingest is not ingest:
                    return
                due_at, is_final = time.monotonic() + self._options.publish_interval, self._stopping
                self._due.clear()
                self._changed.clear()
                caught_up = ingest.offset >= self.end_offset
                transaction, seconds = await self._collect_transaction(ingest, time.monotonic() - queued_at)
                offset = transaction.manifest.progress.offset
                has_backlog, previous_offset = self.end_offset - offset > offset - previous_offset, offset
                self._is_reading_backlog |= has_backlog
                budget.record_checkpoint(seconds, transaction.size_in_bytes, caught_up, has_backlog)
            await self._write_checkpoint(writer, transaction, seconds)
            is_active = transaction.manifest.rate > 0
            del transaction  # its records would stay in memory until the next one is built

    @staticmethod
    async def _wait_for_event(event: asyncio.Event, timeout_seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):
                await event.wait()

    async def _claim_partition(self, writer: TransactionalWriter) -> PartitionIngest:
        context, options, names, partition = (
            self._context,
            self._options,
            self._options.names,
            self._partition,
        )
        topic = await context.wait_for_input_topic()
        await context.ensure_output_topics(topic)
        self._input_topic = context.identify_input(topic)
        self._output_topic_ids = await self._fetch_output_topic_ids()
        await writer.fence_previous_writer()
        checkpoint, published = await checkpoints.load_checkpoint(options.connection, names, partition)
        manifest = checkpoint.manifest if checkpoint else None
        origin = manifest.origin if manifest else await poll_until(partial(self._find_origin, topic), 0.2)
        check_definition(origin.definition, options.definition, names.stream, origin.earlier_definitions)
        if manifest is not None:
            check_input_cluster(manifest, self._input_topic, options.approvals, names.stream)
        offsets = (await context.fetch_input_ranges(topic, [partition]))[partition]
        progress, gap = plan_resume(
            origin, manifest, partition, self._input_topic, offsets, options.approvals
        )
        if gap is not None:
            if gap.id not in options.approvals.gap_ids:
                raise InputGapError(names.stream, [gap])
            log.warning("accepting gap %s: %s", gap.id, gap.cause)
        self.end_offset = offsets.end_offset
        await context.update_input_ends({partition: self.health})
        with checkpoints.translate_checkpoint_errors(names, partition):
            if checkpoint is None:
                erasures = (
                    await checkpoints.read_erasures(options.connection, names)
                    if origin.has_erasures
                    else None
                )
                return PartitionIngest.from_origin(
                    origin, partition, progress, options.limits, published, erasures, topic.id
                )
            return await context.run_in_executor(
                lambda: PartitionIngest.from_checkpoint(
                    checkpoint, partition, progress, options.limits, published, topic.id
                )
            )

    async def _find_origin(self, topic: TopicInfo) -> StreamOrigin | None:
        """Partition 0 creates the origin. The others get None until then, so that all agree on it."""
        options = self._options
        manifest = await checkpoints.read_manifest(options.connection, options.names)
        if isinstance(manifest, CheckpointManifest):
            return manifest.origin
        if self._partition != 0:
            return None
        start, offsets = options.start, []
        if start is not None and start.kind != "start":
            offsets = await resolve_start_offsets(options.source, self._context.source_admin, topic, start)
        return StreamOrigin(
            epoch=manifest.epoch if isinstance(manifest, ResetMarker) else generate_next_epoch(0),
            definition=options.definition,
            partitions=self._context.input_partition_count,
            start_option=start.option if start else "",
            start_offsets=tuple(offsets),
            has_erasures=isinstance(manifest, ResetMarker) and manifest.has_erasures,
        )

    async def _collect_transaction(
        self, ingest: PartitionIngest, throttled_seconds: float = 0.0
    ) -> tuple[CheckpointTransaction, float]:
        """Step 1: return what changed since the last checkpoint, and the seconds that collecting it took."""

        def build_timed_checkpoint() -> tuple[CheckpointTransaction, float]:
            started_at, topic = time.perf_counter(), self._input_topic
            transaction = ingest.build_checkpoint(
                self._context.input_partition_count, topic.id, self.end_offset, topic.cluster
            )
            return transaction, time.perf_counter() - started_at

        transaction, seconds = await self._context.run_in_executor(build_timed_checkpoint)
        heartbeat_seconds = max(HEARTBEAT_SECONDS, self._options.publish_interval + throttled_seconds)
        manifest = self.health.annotate_manifest(transaction.manifest, heartbeat_seconds, self._stopping)
        new_fields = self._context.new_field_monitor.list_fields(ingest.origin.definition.layout)
        manifest = msgspec.structs.replace(manifest, new_fields=new_fields)
        snapshot = [*transaction.snapshot[:-1], manifest.to_record()]
        return dataclasses.replace(transaction, manifest=manifest, snapshot=snapshot), seconds

    async def _write_checkpoint(
        self, writer: TransactionalWriter, transaction: CheckpointTransaction, collect_seconds: float
    ) -> None:
        """Steps 2 to 6, numbered as in docs/explanation/architecture.md."""
        started_at = time.perf_counter()
        async with checkpoints.create_write_timeout(transaction.size_in_bytes):
            await self._verify_topic_ids()
            await self._send_state(writer, transaction)
            await self._send_snapshot(writer, transaction)
            await self._commit_transaction(writer)
        self._context.metrics.record_checkpoint(
            transaction, collect_seconds + time.perf_counter() - started_at
        )
        offset = transaction.manifest.progress.offset
        log.debug("%s: checkpoint of %d bytes at offset %d", self._label, transaction.size_in_bytes, offset)
        await self._commit_group_offset(transaction.manifest)

    async def _verify_topic_ids(self) -> None:
        """Step 2: compare topic ids, since a consumer continues into a re-created topic without noticing."""
        input_topic = await self._context.describe_input_topic()
        output_ids = await self._fetch_output_topic_ids()
        if (
            input_topic is None
            or input_topic.id != self._input_topic.id
            or output_ids != self._output_topic_ids
        ):
            raise KafkaError("a topic of the stream was deleted")

    async def _fetch_output_topic_ids(self) -> set[str]:
        return {topic.id for topic in (await self._context.describe_output_topics()).values()}

    async def _send_state(self, writer: TransactionalWriter, transaction: CheckpointTransaction) -> None:
        """Step 3."""
        await writer.begin_transaction()
        await writer.send_records(self._options.names.state, self._partition, transaction.state)

    async def _send_snapshot(self, writer: TransactionalWriter, transaction: CheckpointTransaction) -> None:
        """Step 4, with the rejected records."""
        await writer.send_records(self._options.names.snapshots, self._partition, transaction.snapshot)
        await writer.send_records(self._options.names.rejected, 0, transaction.rejected)

    async def _commit_transaction(self, writer: TransactionalWriter) -> None:
        """Step 5: once this returns, the checkpoint is durable."""
        await writer.commit_transaction()

    async def _commit_group_offset(self, manifest: snapshots.SnapshotManifest) -> None:
        """Step 6: for lag tools and idle partitions' watermarks. No count depends on it, so it may fail."""
        with suppress(KafkaError, TimeoutError):
            async with asyncio.timeout(_GROUP_COMMIT_TIMEOUT_SECONDS), self._context.offset_commit_lock:
                # A commit during a rebalance is refused, and makes aiokafka trigger another rebalance.
                if self._context.group_is_stable.is_set():
                    await self._consumer.commit(
                        {self.topic_partition: (manifest.progress.offset, encode_offset_metadata(manifest))}
                    )
