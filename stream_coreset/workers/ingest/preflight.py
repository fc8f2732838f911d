"""Checks of a worker's options and input against the stored stream, and the move that they may ask for."""

import asyncio
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from stream_coreset.errors import NeedsOperator
from stream_coreset.kafka.aiokafka_internals.metadata import TopicInfo
from stream_coreset.kafka.checkpoints import read_manifest
from stream_coreset.kafka.operations import StreamOperation
from stream_coreset.kafka.start_offsets import resolve_start_offsets
from stream_coreset.service.ingest.resume import (
    InputGapError,
    check_definition,
    check_input_cluster,
    plan_resume,
)
from stream_coreset.service.ingest.start_position import StartPosition
from stream_coreset.service.lifecycle.move import move_stream, plan_move
from stream_coreset.storage.checkpoints import CheckpointManifest
from stream_coreset.workers.ingest.context import RETRIABLE_ERRORS, IngestContext, log

_GAP_SCAN_TIMEOUT_SECONDS = 30


async def check_stored_stream(context: IngestContext) -> TopicInfo:
    """Return the input topic once it exists. Raises `NeedsOperator` if this worker must not run.

    It runs before any topic is changed and before the group is joined, so a refused worker has no effect.
    """
    options, stream = context.options, context.options.names.stream
    manifest = None
    if options.names.state in await context.describe_output_topics():
        manifest = await read_manifest(options.connection, options.names)
    if not isinstance(manifest, CheckpointManifest):
        return await context.wait_for_input_topic()
    origin = manifest.origin
    # Another topic can be a move, which `plan_move` judges.
    may_move = options.start is not None or manifest.is_restored
    requested = replace(options.definition, topic=origin.definition.topic) if may_move else options.definition
    check_definition(origin.definition, requested, stream, origin.earlier_definitions)
    if origin.earlier_definitions:
        log.info(
            "stream %s was changed; its stored settings apply: %s",
            stream,
            origin.definition.settings.format_options(),
        )
    topic = await context.wait_for_input_topic()
    input_topic = context.identify_input(topic)
    ranges = await context.fetch_input_ranges(topic, range(topic.partition_count)) if may_move else {}
    is_empty = not any(offsets.end_offset for offsets in ranges.values())
    if start := plan_move(manifest, input_topic, options.start, is_empty, stream):
        await _move_to_topic(context, topic, start)
    else:
        check_input_cluster(manifest, input_topic, options.approvals, stream)
    return topic


async def _move_to_topic(context: IngestContext, topic: TopicInfo, start: StartPosition) -> None:
    options = context.options
    offsets = await resolve_start_offsets(options.source, context.source_admin, topic, start)
    move = partial(move_stream, topic=context.identify_input(topic), offsets=offsets, option=start.option)
    operation = StreamOperation(options.connection, options.names, move)
    await operation.run_dry()
    if operation.has_changes:
        await operation.apply_changes()
        log.warning("stream %s moved to topic %s, %s", options.names.stream, topic.name, start.option)


async def report_all_gaps(context: IngestContext, first_error: InputGapError) -> InputGapError:
    """Return an error that names the gaps of every partition, so that one restart can accept them all."""
    options, gaps = context.options, []
    with suppress(*RETRIABLE_ERRORS, NeedsOperator):
        async with asyncio.timeout(_GAP_SCAN_TIMEOUT_SECONDS):
            topic = await context.wait_for_input_topic()
            origin = None
            for partition in range(topic.partition_count):
                stored = await read_manifest(options.connection, options.names, partition)
                offsets = (await context.fetch_input_ranges(topic, [partition]))[partition]
                manifest = stored if isinstance(stored, CheckpointManifest) else None
                origin = manifest.origin if manifest else origin
                if origin is not None:
                    input_topic = context.identify_input(topic)
                    gaps.append(
                        plan_resume(origin, manifest, partition, input_topic, offsets, options.approvals)[1]
                    )
            if any(gaps):
                return InputGapError(options.names.stream, list(filter(None, gaps)))
    return first_error
