"""Our consumers' parsing of record batches, compared with confluent-kafka's reading of the same topic."""

import asyncio
import subprocess
import sys

import pytest
from aiokafka import TopicPartition
from aiokafka.consumer.fetcher import READ_COMMITTED
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatch

from stream_coreset.kafka.aiokafka_internals.fetching import PartitionChunks
from stream_coreset.kafka.aiokafka_internals.rebinding import rebind_globals
from stream_coreset.kafka.aiokafka_internals.record_batches import MALFORMED_BATCH_MARKER, FetchedBatches
from stream_coreset.kafka.connection import stop_client
from tests.support.ingest import read_all_records
from tests.support.raw_batches import build_batch, update_crc


async def consume_to_end(connection, topic: str, start_offset: int, chunked: bool) -> list:
    consumer, partition, items = connection.create_consumer(chunked=chunked), TopicPartition(topic, 0), []
    await consumer.start()
    consumer.assign([partition])
    consumer.seek(partition, start_offset)
    end_offset = (await consumer.end_offsets([partition]))[partition]
    while await consumer.position(partition) < end_offset:
        items += (await consumer.getmany(timeout_ms=100, max_records=1 if chunked else 999)).get(
            partition, ()
        )
    await stop_client(consumer)
    return items


def parse_batches(data: bytes) -> list:
    chunks = PartitionChunks(None, FetchedBatches(bytes(data)), [], 0, None, None, True, READ_COMMITTED)
    return [record for chunk in chunks for record in chunk.records]


@pytest.mark.parametrize("codec", ["none", "snappy", "zstd"])
def test_each_committed_record_is_read_once_from_the_middle_of_a_batch(create_harness, connection, codec):
    harness = create_harness(connection.brokers, partitions=1)
    producer = harness.create_producer(
        **{"transactional.id": harness.topic, "compression.type": codec, "linger.ms": 50}
    )
    producer.init_transactions()
    for record_count, size, commit in ((9000, 1, True), (50, 9, False), (4, 600_000, True), (1, 5, True)):
        producer.begin_transaction()
        for index in range(record_count):
            value = None if index == 2 else bytes([index % 256]) * size
            harness.send_message(0, value, None, producer, key=str(index), timestamp=1 + index)
        harness.flush_producer(producer)
        (producer.commit_transaction if commit else producer.abort_transaction)()
    harness.send_message(0, b"after every marker", None)
    harness.flush_producer()
    expected = [
        (record.offset(), record.key(), record.value(), record.timestamp()[1])
        for record in read_all_records(harness.brokers, harness.topic)
    ]

    chunks = asyncio.run(consume_to_end(connection, harness.topic, 2500, chunked=True))
    single_records = asyncio.run(consume_to_end(connection, harness.topic, 2500, chunked=False))

    for records in ([record for chunk in chunks for record in chunk.records], single_records):
        assert [(r.offset, r.key, r.value, r.timestamp) for r in records] == expected[2500:]
    assert max(chunk.byte_count for chunk in chunks) < 3 * 2**20


@pytest.mark.parametrize("index", [0, 2047, 2048, 4999])
def test_a_header_name_that_is_not_utf8_loses_no_record(index):
    values = [str(number).encode() for number in range(5000)]
    records = parse_batches(build_batch(values, invalid_header_indexes=[index, 4999]))
    assert [record.value for record in records] == values
    assert records[index].headers == [("??xxxxxxxxx", b"\xff"), ("null", None)]


@pytest.mark.parametrize("size", [10, 100_000])
def test_a_batch_with_a_flipped_bit_is_never_returned(size):
    batch = build_batch([bytes(size)])
    assert parse_batches(batch)[0].value == bytes(size)
    batch[-5] ^= 1
    with pytest.raises(CorruptRecordException):
        parse_batches(batch)


@pytest.mark.parametrize("codec", range(DefaultRecordBatch.CODEC_ZSTD + 1))
def test_a_malformed_batch_with_a_valid_crc_becomes_a_placeholder_for_each_record(codec):
    batch = build_batch([b"a" * 500] * 3, codec)
    batch[61:69] = b"\xff" * 8
    update_crc(batch)
    next_batch = build_batch([b"next"])
    next_batch[:8] = (3).to_bytes(8)
    truncated_batch = next_batch[:-1]
    records = parse_batches(batch + next_batch + truncated_batch)
    assert [(record.offset, record.value) for record in records] == [
        *((offset, MALFORMED_BATCH_MARKER) for offset in range(3)),
        (3, b"next"),
    ]


def test_the_records_before_a_malformed_one_are_kept():
    batch = build_batch([b"a" * 500, b"b" * 500, b"c" * 500, b"d" * 500])
    length_index = batch.index(b"c" * 500) - 2
    batch[length_index : length_index + 2] = b"\xfe\x7f"
    update_crc(batch)
    assert [(record.offset, record.value) for record in parse_batches(batch)] == list(
        enumerate([b"a" * 500, b"b" * 500, MALFORMED_BATCH_MARKER, MALFORMED_BATCH_MARKER])
    )


def test_importing_and_using_our_clients_changes_nothing_in_aiokafka():
    script = """
import asyncio, sys, aiokafka, aiokafka.admin

def snapshot_attributes():
    modules = [module for name, module in sys.modules.items() if name.startswith("aiokafka.")]
    classes = [value for module in modules for value in vars(module).values() if isinstance(value, type)]
    return {(owner, name): value for owner in modules + classes for name, value in vars(owner).items()}

async def create_clients():
    from stream_coreset.client import Connection
    import stream_coreset.workers.faust_app
    await Connection().create_consumer(chunked=True).stop()

before = snapshot_attributes()
asyncio.run(create_clients())
after = snapshot_attributes()
assert len(before) > 1000
print([key for key, value in before.items() if after[key] is not value])
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def test_rebinding_a_name_that_the_function_does_not_use_fails():
    with pytest.raises(ImportError, match="Renamed"):
        rebind_globals(build_batch, Renamed=object)
