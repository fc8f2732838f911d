"""Resetting a stream: the next ingest worker starts from scratch, and readers drop the old summary."""

import time
from contextlib import AsyncExitStack

from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import GroupAuthorizationFailedError, for_code

from stream_coreset.errors import InvalidInput, NeedsOperator
from stream_coreset.kafka.aiokafka_internals.metadata import describe_topics
from stream_coreset.kafka.checkpoints import (
    OPERATION_WRITER,
    TransactionalWriter,
    create_write_timeout,
    read_last_epoch,
)
from stream_coreset.kafka.compacted import read_latest_values
from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.consumer_groups import resolve_ingest_group
from stream_coreset.kafka.models import build_model_scrub
from stream_coreset.kafka.retries import retry_on_another_broker
from stream_coreset.kafka.topic_creation import ensure_topics
from stream_coreset.kafka.topics import StreamNames
from stream_coreset.storage import checkpoints, snapshots
from stream_coreset.storage.chunks import KeyedRecord


async def reset_stream(connection: Connection, names: StreamNames, source: Connection | None = None) -> int:
    """Clear every partition in one transaction, and return the number of partitions.

    `source` is the input's cluster, which hosts the ingest workers' group, if it differs from `connection`.
    """
    async with (
        connection.open_admin_client() as admin,
        (source or connection).open_admin_client() as source_admin,
    ):
        topics = await describe_topics(admin, [names.state, names.snapshots])
        if not topics:
            raise InvalidInput(f"there is no stream called {names.stream} on {connection.brokers}")
        group = await resolve_ingest_group(names, topics.get(names.state), source_admin)
        if worker_count := await _count_group_members(source_admin, group):
            raise NeedsOperator(
                f"{worker_count} ingest worker(s) of {names.stream} still run: stop them first "
                "(one that was killed counts until its session times out)"
            )
        partitions = max(topic.partition_count for topic in topics.values())
        await ensure_topics(admin, names.list_ingest_topics(partitions, rejected=False))
    async with AsyncExitStack() as stack:
        # A suspended worker has left the group, but could still write when it resumes.
        writer_ids: list[int | str] = [OPERATION_WRITER, *range(partitions)]
        writers = [TransactionalWriter(connection, names, writer_id) for writer_id in writer_ids]
        for writer in writers:
            stack.push_async_callback(writer.close)
            await writer.fence_previous_writer()
        await _clear_partitions(connection, names, partitions, writers[1])
    return partitions


@retry_on_another_broker
async def _count_group_members(admin: AIOKafkaAdminClient, group: str) -> int:
    try:
        (response,) = await admin.describe_consumer_groups([group])
        code, *_, members = response.groups[0][:6]
        if code:
            raise for_code(code)(group)
    except GroupAuthorizationFailedError:
        raise NeedsOperator(
            f"not authorized to describe group {group}: `stream-coreset topics` lists the ACLs"
        ) from None
    return len(members)


async def _clear_partitions(
    connection: Connection, names: StreamNames, partitions: int, writer: TransactionalWriter
) -> None:
    epoch = checkpoints.generate_next_epoch(
        max([await read_last_epoch(connection, names, p) for p in range(partitions)])
    )
    # Erased rows must stay out of the summary when the topic is read again.
    erasure_keys = checkpoints.select_erasure_records(
        await read_latest_values(connection, TopicPartition(names.state, 0))
    )
    reset_marker = checkpoints.encode_manifest(
        checkpoints.ResetMarker(epoch=epoch, has_erasures=bool(erasure_keys))
    )
    writes = []
    for partition in range(partitions):
        empty_snapshot = snapshots.SnapshotManifest(
            epoch=epoch, partition=partition, partitions=0, published=time.time()
        )
        for topic, manifest in ((names.state, reset_marker), (names.snapshots, empty_snapshot.to_record())):
            keys = await read_latest_values(connection, TopicPartition(topic, partition))
            tombstones = [
                KeyedRecord(key, None) for key in keys if key != manifest.key and key not in erasure_keys
            ]
            writes.append((topic, partition, [*tombstones, manifest]))
    if model_records := await build_model_scrub(connection, names):
        writes.append((names.models, 0, model_records))
    async with create_write_timeout():
        await writer.begin_transaction()
        for write in writes:
            await writer.send_records(*write)
        await writer.commit_transaction()
