"""Completes a worker's layout from the stored stream, or for a new stream from a sample of its topic."""

import asyncio
import dataclasses
import logging
import math
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial

import msgspec

from stream_coreset.errors import InvalidInput
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.formats.messages.layout_request import LayoutRequest
from stream_coreset.kafka.checkpoints import PROVISIONAL_EPOCH, has_checkpointed_snapshot, read_manifest
from stream_coreset.kafka.connection import stop_client
from stream_coreset.kafka.retries import poll_until
from stream_coreset.kafka.sample import SAMPLE_MESSAGE_COUNT, sample_topic
from stream_coreset.service.health import HEARTBEAT_SECONDS
from stream_coreset.service.ingest.layout_inference import infer_layout, parse_sample
from stream_coreset.service.ingest.partition import PartitionIngest
from stream_coreset.service.ingest.row_reader import Message
from stream_coreset.storage.checkpoints import CheckpointManifest, ResetMarker, StreamOrigin
from stream_coreset.storage.snapshots import StreamDefinition
from stream_coreset.workers.ingest.context import IngestContext, IngestOptions, log

_POLL_SECONDS = 1.0
_FORMAT_SAMPLE_MESSAGE_COUNT = 50
# A few messages cannot tell a category from an id, so a young topic gets time to grow.
_SUFFICIENT_MESSAGE_COUNT = 500
_IDLE_SECONDS = 3.0
_MAX_GROWTH_SECONDS = 30.0


class LayoutResolver:
    """Waits for messages if a new stream needs a sample.

    Meanwhile `is_topic_empty` is True if the topic has no message, and `problem` says why a sample is
    unusable.
    """

    def __init__(self, request: LayoutRequest) -> None:
        self.is_topic_empty = False
        self.problem: str | None = None
        self._request = request
        self._logged_reasons: set[str] = set()
        self._message_count = 0
        self._first_message_time = self._last_growth_time = time.monotonic()
        self._published_at = -math.inf

    async def resolve_options(self, context: IngestContext) -> IngestOptions:
        """Return the context's options with a complete layout."""
        options, start = context.options, context.options.start
        if start is not None and start.kind == "end" and not await _has_retained_offsets(context):
            start = start._replace(kind="start")  # The messages that the sample waits for must be counted.
        try:
            layout = await poll_until(partial(self._try_resolve, context), _POLL_SECONDS)
        finally:
            self.is_topic_empty, self.problem = False, None
        return dataclasses.replace(options, definition=_build_definition(options, layout), start=start)

    async def _try_resolve(self, context: IngestContext) -> Layout | None:
        options, manifest = context.options, None
        if options.names.state in await context.describe_output_topics():
            manifest = await read_manifest(options.connection, options.names)
        if isinstance(manifest, CheckpointManifest):
            return self._request.resolve_from_stream(manifest.origin.definition.layout)
        known = self._request.resolve_without_topic()
        message_count = _FORMAT_SAMPLE_MESSAGE_COUNT if known else SAMPLE_MESSAGE_COUNT
        sample = await sample_topic(options.source, options.definition.topic, message_count)
        if known and not known.reads_objects:  # Arrays do not wait for a message: `produce` packs them.
            with suppress(InvalidInput):
                return self._request.build_raw_layout(parse_sample(sample or []).format, known.dimensions)
            return known
        layout = await asyncio.to_thread(self._infer_layout, options, sample or [])
        self.is_topic_empty = sample is not None and not self._message_count
        if self._message_count:
            if layout is not None:
                _log_layout(layout, self._message_count)
            return layout
        # The named fields are enough for producers, but only messages can show their types and format.
        definition = None if layout is None else _build_definition(options, layout)
        if sample is None:
            self.problem = f"waiting for topic {options.definition.topic} to be created"
            self._log_once(logging.WARNING, self.problem)
            return None
        if definition is not None and time.monotonic() > self._published_at + HEARTBEAT_SECONDS / 2:
            await _publish_empty_snapshots(context, definition, manifest)
            self._published_at = time.monotonic()
        self._log_once(
            logging.INFO, "ready, and waiting for a message to infer the layout from: the topic is empty"
        )
        return None

    def _infer_layout(self, options: IngestOptions, messages: Sequence[Message]) -> Layout | None:
        request, is_settled = self._request, self._update_growth(messages)
        try:
            sample = parse_sample(messages, request.format, options.limits.registry_parser)
        except InvalidInput as error:
            self._log_unusable_sample(options, str(error))
            return None
        self.problem = None
        if known := request.resolve_without_topic():
            return request.build_raw_layout(sample.format, known.dimensions)
        if sample.holds_objects and not request.template.fields and not is_settled:
            return None
        if (layout := infer_layout(request, sample)) is None and sample.message_count:
            self._log_unusable_sample(options, "no message so far gives a row")
        return layout

    def _update_growth(self, messages: Sequence[Message]) -> bool:
        """Return whether the sample is large enough, or waiting longer would not enlarge it much."""
        now, message_count = time.monotonic(), sum(message.value is not None for message in messages)
        if not self._message_count:
            self._first_message_time = now
        if message_count > self._message_count:
            self._last_growth_time = now
        self._message_count = message_count
        return (
            message_count >= _SUFFICIENT_MESSAGE_COUNT
            or now - self._last_growth_time >= _IDLE_SECONDS
            or now - self._first_message_time >= _MAX_GROWTH_SECONDS
        )

    def _log_unusable_sample(self, options: IngestOptions, reason: str) -> None:
        hint = f"see `stream-coreset inspect {options.definition.topic}`"
        self.problem = f"waiting for a message to infer the layout from: {reason}; {hint}"
        self._log_once(logging.WARNING, self.problem)

    def _log_once(self, level: int, text: str) -> None:
        if (key := "".join(filter(str.isalpha, text))) not in self._logged_reasons:  # ignoring counts
            self._logged_reasons.add(key)
            log.log(level, "%s", text)


async def _has_retained_offsets(context: IngestContext) -> bool:
    if (topic := await context.describe_input_topic()) is None:
        return False
    ranges = await context.fetch_input_ranges(topic, range(topic.partition_count))
    return any(end_offset > start_offset for start_offset, end_offset in ranges.values())


def _build_definition(options: IngestOptions, layout: Layout) -> StreamDefinition:
    """Raises InvalidInput if the settings do not fit `layout`, before any topic is created."""
    definition = msgspec.structs.replace(options.definition, layout=layout)
    PartitionIngest.from_origin(StreamOrigin(epoch=0, definition=definition, partitions=1))
    return definition


async def _publish_empty_snapshots(
    context: IngestContext, definition: StreamDefinition, reset: ResetMarker | None
) -> None:
    """Publish a provisional definition for producers. It has no state, so the inferred one replaces it."""
    connection, names = context.options.connection, context.options.names
    topic = await context.wait_for_input_topic()
    await context.ensure_output_topics(topic)
    if reset is None and await has_checkpointed_snapshot(connection, names, 0):
        return  # Another worker has just created the stream, or loading will report a lost checkpoint.
    epoch = reset.epoch if reset else PROVISIONAL_EPOCH
    origin = StreamOrigin(epoch=epoch, definition=definition, partitions=topic.partition_count)
    async with AsyncExitStack() as stack:
        producer = connection.create_producer(enable_idempotence=False)
        stack.push_async_callback(stop_client, producer)
        await producer.start()
        for partition in range(topic.partition_count):
            transaction = PartitionIngest.from_origin(origin, partition).build_checkpoint(
                topic.partition_count, topic.id
            )
            for key, value in transaction.snapshot:
                await producer.send_and_wait(names.snapshots, value, key, partition)


def _log_layout(layout: Layout, message_count: int) -> None:
    if layout.schema is None:
        log.info("the messages are %s, with %d dimensions", layout.format, layout.dimensions)
        return
    log.info("column types, inferred from %d messages in %s:", message_count, layout.format)
    for name, column_type, note in layout.schema.describe_columns():
        log.info("  %r: %s%s", name, column_type, f" ({note})" if note else "")
