"""The label worker's transactional writes to NAME.labels, NAME.models and NAME.alerts."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any

from stream_coreset.kafka.checkpoints import (
    TransactionalWriter,
    create_write_timeout,
    translate_producer_errors,
)
from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.topics import StreamNames
from stream_coreset.storage.chunks import KeyedRecord

_TRANSACTION_TIMEOUT_MS = 120_000


class LabelWriter(TransactionalWriter):
    """The only writer of `target`: a partition of the labels, "models" or "alerts"."""

    def __init__(self, connection: Connection, names: StreamNames, target: int | str) -> None:
        self._producer = connection.create_producer(
            transactional_id=f"{names.label_prefix}{target}",
            transaction_timeout_ms=_TRANSACTION_TIMEOUT_MS,
            # A transaction that begins while the last one's markers are being written is retried after this.
            retry_backoff_ms=20,
        )

    async def write_records(self, topic: str, records: Iterable[KeyedRecord]) -> None:
        """Write `records` to partition 0 in one transaction."""
        async with create_write_timeout():
            await self.begin_transaction()
            await self.send_records(topic, 0, records)
            await self.commit_transaction()

    async def write_batches(self, topic: str, partition: int, batches: Sequence[Any]) -> None:
        """Write the result of `build_batches` in one transaction."""
        async with create_write_timeout(sum(batch.size() for batch in batches)):
            await self.begin_transaction()
            with translate_producer_errors():
                sends = [await self._producer.send_batch(b, topic, partition=partition) for b in batches]
            await asyncio.gather(*sends)  # A commit would succeed after a failed send.
            await self.commit_transaction()


@asynccontextmanager
async def open_label_writer(
    connection: Connection, names: StreamNames, target: int | str
) -> AsyncIterator[LabelWriter]:
    """Yield a writer that has fenced every earlier writer of `target`."""
    writer = LabelWriter(connection, names, target)
    try:
        await writer.fence_previous_writer()
        yield writer
    finally:
        await writer.close()
