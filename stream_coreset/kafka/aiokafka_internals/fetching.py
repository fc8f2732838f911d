"""Fetchers that turn record batches into single records, or into chunks of records.

aiokafka passes each record through three Python calls, which would take over half of an ingest worker's
time. Chunks avoid that.
"""

from collections.abc import Iterator
from operator import attrgetter
from typing import Any, NamedTuple

from aiokafka import ConsumerRecord
from aiokafka.consumer.fetcher import READ_COMMITTED, Fetcher, PartitionRecords
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord

from stream_coreset.kafka.aiokafka_internals.rebinding import rebind_globals
from stream_coreset.kafka.aiokafka_internals.record_batches import FetchedBatches, iterate_record_slices

_CHUNK_BYTES = 2**20
_RECORD_OVERHEAD_BYTES = 256

_get_value = attrgetter("value")


class RecordChunk(NamedTuple):
    """Consecutive committed records, each with `offset`, `key`, `value`, `timestamp` and `headers`."""

    records: list[Any]
    byte_count: int  # approximate size in memory


class _PartitionRecords(PartitionRecords):  # type: ignore[misc]
    next_fetch_offset: int

    def _unpack_records(self) -> Iterator[Any]:
        for records in self._iterate_visible_slices():
            for record in records:
                consumer_record: ConsumerRecord = self._consumer_record(self._tp, record)
                self.next_fetch_offset = record.offset + 1
                yield consumer_record

    def _iterate_visible_slices(self) -> Iterator[list[Any]]:
        for batch, encoded in self._records:
            if self._is_visible(batch):
                for records in iterate_record_slices(batch, encoded):
                    # A fetch starts with a whole batch, which may begin before the requested offset.
                    if records and records[0].offset < self.next_fetch_offset:
                        records = [record for record in records if record.offset >= self.next_fetch_offset]
                    yield records
            self.next_fetch_offset = batch.next_offset

    def _is_visible(self, batch: Any) -> bool:
        """Return False for transaction markers and aborted records."""
        if not batch.is_transactional or self._isolation_level != READ_COMMITTED:
            return not batch.is_control_batch
        self._consume_aborted_up_to(batch.base_offset)
        if not batch.is_control_batch:
            return batch.producer_id not in self._aborted_producers
        # Compaction can leave a control batch with no marker, on which aiokafka's own consumer fails.
        marker = next(batch, None)
        if marker is not None and ControlRecord.parse(marker.key) == ABORT_MARKER:
            self._aborted_producers.discard(batch.producer_id)
        return False


class PartitionChunks(_PartitionRecords):
    """Iterates over one partition's fetched records as `RecordChunk`s of about 1 MiB."""

    def _unpack_records(self) -> Iterator[RecordChunk]:
        chunk: list[Any] = []
        byte_count = 0
        for records in self._iterate_visible_slices():
            chunk += records
            byte_count += sum(map(len, filter(None, map(_get_value, records))))
            byte_count += _RECORD_OVERHEAD_BYTES * len(records)
            if byte_count >= _CHUNK_BYTES:
                self.next_fetch_offset = chunk[-1].offset + 1
                yield RecordChunk(chunk, byte_count)
                chunk, byte_count = [], 0
        if chunk:
            yield RecordChunk(chunk, byte_count)


class RecordFetcher(Fetcher):  # type: ignore[misc]
    _proc_fetch_request = rebind_globals(
        Fetcher._proc_fetch_request, MemoryRecords=FetchedBatches, PartitionRecords=_PartitionRecords
    )


class ChunkFetcher(Fetcher):  # type: ignore[misc]
    _proc_fetch_request = rebind_globals(
        Fetcher._proc_fetch_request, MemoryRecords=FetchedBatches, PartitionRecords=PartitionChunks
    )
