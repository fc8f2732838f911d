"""Reading NAME.models, and building the records that clear or restore it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError, TopicAuthorizationFailedError

from stream_coreset.errors import CorruptData, NeedsOperator, Unreachable
from stream_coreset.kafka.aiokafka_internals.clients import AdminClient
from stream_coreset.kafka.aiokafka_internals.metadata import describe_topic
from stream_coreset.kafka.assigned_consumer import open_assigned_consumer
from stream_coreset.kafka.compacted import read_last_record, read_latest_values
from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.retries import poll_until
from stream_coreset.kafka.topics import StreamNames
from stream_coreset.storage.chunks import KeyedRecord
from stream_coreset.storage.models import (
    ModelCollector,
    StoredModel,
    build_clearing_records,
    build_empty_marker,
    build_model_records,
    decode_model,
)

_POLL_SECONDS = 2

log = logging.getLogger(__name__)


async def read_model(connection: Connection, names: StreamNames) -> StoredModel | None:
    """Return the latest model or marker, without reading earlier ones. The topic must exist."""
    return (await _read_model_and_offset(connection, names))[0]


async def follow_models(
    connection: Connection, names: StreamNames, on_model: Callable[[StoredModel | None], Awaitable[None]]
) -> NoReturn:
    """Call `on_model` with the latest model once the topic is accessible, and then with each new one."""
    while True:
        try:
            async with connection.open_admin_client() as admin:
                await _follow_topic(connection, names, admin, on_model)
        except TopicAuthorizationFailedError:
            raise NeedsOperator(
                f"not authorized to read topic {names.models}: `stream-coreset topics` lists the ACLs"
            ) from None
        except (KafkaError, Unreachable, OSError) as error:
            log.warning("retrying to read %s after %r", names.models, error)
            await asyncio.sleep(_POLL_SECONDS)


async def build_model_scrub(
    connection: Connection,
    names: StreamNames,
    build_marker: Callable[[StoredModel], StoredModel] | None = None,
) -> list[KeyedRecord]:
    """Return the records that delete every version; none if the stream has no accessible models topic.

    `build_marker` gives what remains of the latest model; by default only its number.
    """
    if not await _has_models_topic(connection, names):
        return []
    last = None
    with suppress(CorruptData):
        last = await read_model(connection, names)
    if not (keys := await read_latest_values(connection, TopicPartition(names.models, 0), is_fenced=False)):
        return []
    if last and build_marker:
        return build_clearing_records(keys, await asyncio.to_thread(build_marker, last))
    return build_clearing_records(keys, build_empty_marker(last.header.model_version if last else 0))


async def read_model_record(connection: Connection, names: StreamNames) -> bytes | None:
    """Return the current model's JSON, if there is one."""
    model = await read_model(connection, names) if await _has_models_topic(connection, names) else None
    return model.document if model else None


async def build_model_restore(
    connection: Connection, names: StreamNames, model: StoredModel
) -> list[KeyedRecord]:
    """Return the records that publish an exported `model`."""
    last = await read_model(connection, names) if await _has_models_topic(connection, names) else None
    return build_model_records(model, last.header if last else None)


async def _has_models_topic(connection: Connection, names: StreamNames) -> bool:
    async with connection.open_admin_client() as admin:
        return await _find_topic_id(admin, names) is not None


async def _find_topic_id(admin: AdminClient, names: StreamNames) -> str | None:
    with suppress(NeedsOperator):  # A stream without label workers needs no ACL for this topic.
        if topic := await describe_topic(admin, names.models):
            return f"id {topic.id}"
    return None


async def _follow_topic(
    connection: Connection,
    names: StreamNames,
    admin: AdminClient,
    on_model: Callable[[StoredModel | None], Awaitable[None]],
) -> None:
    """Return when the topic has been deleted or replaced."""
    topic_id = await poll_until(partial(_find_topic_id, admin, names), _POLL_SECONDS)
    model, next_offset = await _read_model_and_offset(connection, names)
    await on_model(model)
    partition, collector = TopicPartition(names.models, 0), ModelCollector()
    async with open_assigned_consumer(connection, [partition], "earliest") as consumer:
        if next_offset:
            consumer.seek(partition, next_offset)
        while await _find_topic_id(admin, names) == topic_id:
            for record in (await consumer.getmany(timeout_ms=_POLL_SECONDS * 1000)).get(partition, ()):
                if model := collector.add_record(record.key, record.value):
                    await on_model(model)


async def _read_model_and_offset(
    connection: Connection, names: StreamNames
) -> tuple[StoredModel | None, int]:
    partition, collector = TopicPartition(names.models, 0), ModelCollector()
    last = await read_last_record(connection, partition)
    if last is None or last.value is None:
        return None, 0 if last is None else last.offset + 1
    if part_count := decode_model(last.value).header.part_count:
        async with open_assigned_consumer(connection, [partition], "latest") as consumer:
            consumer.seek(partition, max(last.offset - part_count, 0))
            while (record := await consumer.getone()).offset < last.offset:
                collector.add_record(record.key, record.value)
    return collector.add_record(last.key, last.value), last.offset + 1
