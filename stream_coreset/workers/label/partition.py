"""Labels one input partition exactly once.

1. Fence the partition's previous writer, which aborts any transaction that it left open.
2. Resume after the input offset in the last committed label. The labels are their own checkpoint, so the
   input may be on another cluster.
3. Write the labels of each poll in one transaction. After any error, go back to step 1.

The group's offset is committed after the labels. It serves lag monitors, and resuming once labels expire.
"""

import asyncio
import time
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

import msgspec
from aiokafka import OffsetAndMetadata, TopicPartition
from aiokafka.errors import KafkaError

from stream_coreset.errors import NeedsOperator
from stream_coreset.kafka.aiokafka_internals.batch_building import build_batches
from stream_coreset.kafka.aiokafka_internals.clients import Consumer
from stream_coreset.kafka.aiokafka_internals.offsets import OffsetKind, fetch_offsets
from stream_coreset.kafka.compacted import read_last_record
from stream_coreset.kafka.connection import stop_client
from stream_coreset.kafka.label_writer import LabelWriter, open_label_writer
from stream_coreset.service.ingest.row_reader import Message
from stream_coreset.service.label.labeller import Label, Labeller, LabelRecords
from stream_coreset.workers.ingest.context import create_retry_policy
from stream_coreset.workers.label.context import LabelContext, log
from stream_coreset.workers.tasks import cancel_tasks

_TOPIC_ID_HEADER = "input_topic_id"
_POLL_MS = 500
_MAX_POLL_BYTES = 8 * 2**20
_OFFSET_COMMIT_INTERVAL_SECONDS = 2


class PartitionLabeller:
    def __init__(self, context: LabelContext, partition: TopicPartition) -> None:
        self.problem: str | None = "loading"
        self.is_loaded = asyncio.Event()
        self._context, self._partition, self._index = context, partition, partition.partition
        self._topic_id = ""
        self._labeller: Labeller | None = None
        self._committed_at = 0.0

    async def run(self) -> None:
        try:
            await create_retry_policy(self._record_error)(self._label_until_error)
        finally:
            self._context.metrics.lag.remove(self._index)

    def _record_error(self, error: BaseException) -> None:
        log.warning("partition %d: loading again after %r", self._index, error)
        self.problem = f"loading again after {error!r}"
        self._context.metrics.reloads.inc()

    async def _label_until_error(self) -> None:
        context, options = self._context, self._context.options
        async with AsyncExitStack() as stack:
            writer = await stack.enter_async_context(
                open_label_writer(options.connection, options.names, self._index)
            )
            self._topic_id, self._labeller = context.input_topic.id, None
            position = await self._load_position()
            consumer = options.source.create_consumer(
                chunked=True, fetch_max_wait_ms=_POLL_MS, max_partition_fetch_bytes=2 * 2**20
            )
            stack.push_async_callback(stop_client, consumer)
            await consumer.start()
            consumer.assign([self._partition])
            consumer.seek(self._partition, position)
            self.problem = None
            self.is_loaded.set()
            log.info("partition %d: labelling from offset %d", self._index, position)
            write_task = None
            try:
                while self._topic_id == context.input_topic.id:
                    # Polling and labelling overlap with the previous transaction.
                    messages, position = await self._poll_messages(consumer, write_task)
                    labelled = await self._label_messages(messages) if messages else None
                    if write_task is not None:
                        await write_task
                    write = self._write_labels(writer, labelled, len(messages), position, consumer)
                    write_task = asyncio.create_task(write)
            finally:
                await cancel_tasks([write_task] if write_task else [])
        raise KafkaError(f"topic {self._partition.topic} was replaced")

    async def _load_position(self) -> int:
        context, index = self._context, self._index
        offsets = await context.source_admin.list_consumer_group_offsets(
            context.group, partitions=[self._partition]
        )
        committed = offsets.get(self._partition, OffsetAndMetadata(-1, ""))
        if index == 0 and context.judged_until is None:
            with suppress(ValueError):
                context.judged_until = float(committed.metadata or "")
        start, end = [
            (await fetch_offsets(context.source_admin, context.input_topic, kind, [index]))[index]
            for kind in (OffsetKind.LOG_START, OffsetKind.LAST_STABLE)
        ]
        position: int = max(committed.offset, await self._read_labelled_position(start))
        if position < 0:
            position = start if index >= context.first_new_partition else end
        elif position < start:
            log.error("partition %d: offsets %d to %d were deleted unlabelled", index, position, start - 1)
            context.metrics.missed.inc(start - position)
            position = start
        # Stored first, or a crash before the first label would move a start at the end forward.
        await self._commit_offset(position)
        return position

    async def _read_labelled_position(self, log_start: int) -> int:
        """Return the offset after the last label, or -1 if there is none."""
        options = self._context.options
        last = await read_last_record(options.connection, TopicPartition(options.names.labels, self._index))
        if last is None:
            return -1
        if (topic_id := dict(last.headers).get(_TOPIC_ID_HEADER)) is None:
            raise NeedsOperator(
                f"the last record of {options.names.labels}[{self._index}] is not from a label worker: "
                "delete that topic, or give the stream another name"
            )
        if topic_id.decode() != self._topic_id:
            log.warning("partition %d: the last label is of an earlier input topic", self._index)
            return log_start
        return msgspec.json.decode(last.value, type=Label).offset + 1

    async def _poll_messages(
        self, consumer: Consumer, write_task: asyncio.Task[None] | None
    ) -> tuple[list[Message], int]:
        """Return messages and the offset after them. While `write_task` runs, wait to fill a larger poll."""
        messages: list[Message] = []
        byte_count, wait_ms = 0, _POLL_MS
        while byte_count < _MAX_POLL_BYTES:
            if fetched := await consumer.getmany(timeout_ms=wait_ms, max_records=1):
                (chunk,) = fetched[self._partition]
                messages += chunk.records
                byte_count, wait_ms = byte_count + chunk.byte_count, 0
            elif messages and write_task is not None and not write_task.done():
                await asyncio.wait([write_task], timeout=0.01)
            else:
                break
        return messages, await consumer.position(self._partition)

    async def _label_messages(self, messages: list[Message]) -> tuple[LabelRecords, list[Any]]:
        context = self._context
        model = await context.wait_for_model()
        if model.definition.topic != self._partition.topic:
            raise NeedsOperator(f"the stream now reads topic {model.definition.topic}: restart this worker")
        if self._labeller is None or self._labeller.model is not model:
            self._labeller = Labeller(
                model, self._index, context.max_record_bytes, context.registry_parser, self._topic_id
            )
        return await context.run_in_executor(partial(self._build_batches, self._labeller, messages))

    def _build_batches(self, labeller: Labeller, messages: list[Message]) -> tuple[LabelRecords, list[Any]]:
        records = labeller.label_messages(messages)
        headers = [(_TOPIC_ID_HEADER, self._topic_id.encode())]
        return records, build_batches(records.keys, records.values, headers)

    async def _write_labels(
        self,
        writer: LabelWriter,
        labelled: tuple[LabelRecords, list[Any]] | None,
        message_count: int,
        position: int,
        consumer: Consumer,
    ) -> None:
        metrics = self._context.metrics
        if labelled is not None:
            records, batches = labelled
            await writer.write_batches(self._context.options.names.labels, self._index, batches)
            metrics.messages.inc(message_count)
            metrics.rows.inc(records.row_count)
            for reason, row_count in records.rejected_counts.items():
                metrics.rejected.labels(reason).inc(row_count)
        end = consumer.last_stable_offset(self._partition) or 0
        metrics.lag.labels(self._index).set(max(0, end - position))
        if time.monotonic() - self._committed_at >= _OFFSET_COMMIT_INTERVAL_SECONDS:
            with suppress(KafkaError, TimeoutError):  # It fails during a rebalance, and the next replaces it.
                await asyncio.wait_for(self._commit_offset(position), 1)

    async def _commit_offset(self, position: int) -> None:
        self._committed_at = time.monotonic()
        judged_until = self._context.judged_until if self._index == 0 else None
        offset = OffsetAndMetadata(position, "" if judged_until is None else repr(judged_until))
        await self._context.group_consumer.commit({self._partition: offset})
