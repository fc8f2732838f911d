"""A partition's checkpoint in Kafka: fencing the previous owner, loading, and transactional writes."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from aiokafka import TopicPartition
from aiokafka.errors import IllegalOperation, KafkaError

from stream_coreset.errors import CorruptData, NeedsOperator, NewerFormat
from stream_coreset.kafka.compacted import read_last_record, read_latest_values
from stream_coreset.kafka.connection import Connection, stop_client
from stream_coreset.kafka.topics import StreamNames
from stream_coreset.storage import checkpoints, snapshots
from stream_coreset.storage.checkpoints import Checkpoint, CheckpointManifest, ResetMarker
from stream_coreset.storage.chunks import KeyedRecord, RecordChecksums

# The broker aborts a dead writer's transaction after this, unless the next writer has fenced it first.
MAX_TRANSACTION_SECONDS = 600
# Of the empty snapshots that precede a stream. They have no checkpoint, and any other epoch replaces them.
PROVISIONAL_EPOCH = 0
# Takes the place of a partition in the transactional id of operations on the whole stream.
OPERATION_WRITER = "operation"
_RESPONSE_TIMEOUT_SECONDS = 60
_MIN_BYTES_PER_SECOND = 2**20
_CLOSE_TIMEOUT_SECONDS = 3


def create_write_timeout(byte_count: int = 0) -> asyncio.Timeout:
    """Return the timeout for writing `byte_count` bytes. A transactional producer has none of its own."""
    return asyncio.timeout(_RESPONSE_TIMEOUT_SECONDS + byte_count / _MIN_BYTES_PER_SECOND)


class TransactionalWriter:
    """The only writer of one partition's records. After any error it must be closed and replaced."""

    def __init__(
        self,
        connection: Connection,
        names: StreamNames,
        partition: int | str,
        timeout_seconds: int = MAX_TRANSACTION_SECONDS,
    ) -> None:
        self._producer = connection.create_producer(
            transactional_id=names.format_transactional_id(partition),
            transaction_timeout_ms=timeout_seconds * 1000,
            max_batch_size=256 * 1024,
        )

    async def fence_previous_writer(self) -> None:
        """Abort any transaction that an earlier writer left open, and make its later ones fail."""
        async with create_write_timeout():
            await self._producer.start()

    async def begin_transaction(self) -> None:
        with translate_producer_errors():
            await self._producer.begin_transaction()

    async def send_records(self, topic: str, partition: int, records: Iterable[KeyedRecord]) -> None:
        """Send `records` and await every acknowledgement, since a commit succeeds after a failed send."""
        with translate_producer_errors():
            sends = [await self._producer.send(topic, value, key, partition) for key, value in records]
        for outcome in await asyncio.gather(*sends, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome

    async def commit_transaction(self) -> None:
        with translate_producer_errors():
            await self._producer.commit_transaction()

    async def abort_transaction(self) -> None:
        """Abort the open transaction, if there is one and the broker responds."""
        with suppress(KafkaError, TimeoutError), translate_producer_errors():
            async with asyncio.timeout(_CLOSE_TIMEOUT_SECONDS):
                await self._producer.abort_transaction()

    async def close(self) -> None:
        """Stop the producer, leaving any open transaction for the next writer or the broker to abort."""
        self._producer.discard_unsent_records()
        await stop_client(self._producer, _CLOSE_TIMEOUT_SECONDS)


@contextmanager
def translate_producer_errors() -> Iterator[None]:
    """Convert to `KafkaError` what aiokafka raises for a failed producer or an unknown partition."""
    try:
        yield
    except (AssertionError, IllegalOperation) as error:
        raise KafkaError(str(error)) from error


@contextmanager
def translate_checkpoint_errors(names: StreamNames, partition: int | None = None) -> Iterator[None]:
    """Convert an unreadable checkpoint into a `NeedsOperator` error that names the remedy."""
    location = names.state if partition is None else f"{names.state}[{partition}]"
    remedy = f"run `stream-coreset reset {names.stream}` to rebuild the summary from what the topic holds"
    try:
        yield
    except NewerFormat as error:
        raise NeedsOperator(f"{location}: {error}, or {remedy}") from None
    except CorruptData as error:
        raise NeedsOperator(f"{location} is corrupt: {error}. To continue, {remedy}") from None


async def load_checkpoint(
    connection: Connection, names: StreamNames, partition: int
) -> tuple[Checkpoint | None, RecordChecksums]:
    """Return the checkpoint (None if new or reset) and the checksums of the published snapshot records.

    Fence the partition's previous writer first.
    """
    # The state comes first: reading it fails while an operation that rewrites both topics holds the lock.
    records = await read_latest_values(connection, TopicPartition(names.state, partition))
    published = await read_latest_values(connection, TopicPartition(names.snapshots, partition))
    snapshot_manifest = published.pop(snapshots.SnapshotKey(partition).encode(), None)
    published_checksums = await asyncio.to_thread(RecordChecksums, published.items())
    del published
    with translate_checkpoint_errors(names, partition):
        if not records and _implies_checkpoint(snapshot_manifest):
            # Starting from scratch would silently drop every point that the input no longer retains.
            raise CorruptData("the checkpoint is gone, though its snapshot is still there")
        return await asyncio.to_thread(checkpoints.assemble_checkpoint, records), published_checksums


async def has_checkpointed_snapshot(connection: Connection, names: StreamNames, partition: int) -> bool:
    """Return whether the partition's latest snapshot was written together with a checkpoint."""
    last = await read_last_record(connection, TopicPartition(names.snapshots, partition))
    return last is not None and _implies_checkpoint(last.value)


def _implies_checkpoint(snapshot_manifest: bytes | None) -> bool:
    with suppress(CorruptData, NewerFormat):
        return (
            snapshot_manifest is not None
            and snapshots.decode_manifest(snapshot_manifest).epoch != PROVISIONAL_EPOCH
        )
    return True


async def read_erasures(connection: Connection, names: StreamNames) -> bytes:
    """Return the encoded hashes of erased rows, for a stream whose origin says that it has some."""
    records = await read_latest_values(connection, TopicPartition(names.state, 0), is_fenced=False)
    with translate_checkpoint_errors(names, 0):
        return checkpoints.assemble_erasures(records, is_expected=True) or b""


async def read_manifest(
    connection: Connection, names: StreamNames, partition: int = 0
) -> CheckpointManifest | ResetMarker | None:
    """Return a partition's latest manifest without fencing its writer. Partition 0 defines the stream."""
    last = await read_last_record(connection, TopicPartition(names.state, partition))
    with translate_checkpoint_errors(names, partition):
        if last is not None and (last.key != checkpoints.MANIFEST_KEY or last.value is None):
            raise CorruptData("its last record is not a manifest")
        return None if last is None else checkpoints.decode_manifest(last.value)


async def read_last_epoch(connection: Connection, names: StreamNames, partition: int) -> int:
    """Return the epoch of the partition's latest snapshot, or 0 if there is no readable one."""
    last = await read_last_record(connection, TopicPartition(names.snapshots, partition))
    with suppress(CorruptData, NewerFormat):
        if last is not None and last.value is not None:
            return snapshots.decode_manifest(last.value).epoch
    return 0
