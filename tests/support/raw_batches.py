"""Record batches that brokers accept and client libraries refuse to build."""

import asyncio

import google_crc32c
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from stream_coreset.kafka.aiokafka_internals.metadata import describe_topics
from stream_coreset.kafka.connection import Connection

_PLACEHOLDER = "header-name"
INVALID_HEADER_NAME = b"\xff\xfe" + b"x" * (len(_PLACEHOLDER) - 2)


def update_crc(batch: bytearray) -> None:
    batch[17:21] = google_crc32c.value(bytes(batch[21:])).to_bytes(4)


def build_batch(values: list[bytes], codec: int = 0, invalid_header_indexes=()) -> bytearray:
    """Keys are indexes. The records at `invalid_header_indexes` get a header name that is not UTF-8."""
    builder = DefaultRecordBatchBuilder(2, codec, False, -1, -1, -1, 2**24)
    for index, value in enumerate(values):
        headers = [(_PLACEHOLDER, b"\xff"), ("null", None)] if index in invalid_header_indexes else []
        builder.append(index, None, str(index).encode(), value, headers)
    batch = builder.build().replace(_PLACEHOLDER.encode(), INVALID_HEADER_NAME)
    update_crc(batch)
    return batch


def produce_batch(brokers: str, topic: str, batch: bytearray) -> None:
    """Append `batch` to partition 0."""

    async def send_request() -> None:
        async with Connection(brokers).open_admin_client() as admin:
            leader = (await describe_topics(admin, [topic]))[topic].leaders[0]
            request = ProduceRequest(None, -1, 60_000, [(topic, [(0, bytes(batch))])])
            ((_, ((_, error_code, *_),)),) = (await admin.network.send(leader, request)).topics
            assert error_code == 0

    asyncio.run(send_request())
