"""Records for the input topic, and the producer that sends them."""

import asyncio
import random
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np
from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError
from aiokafka.partitioner import DefaultPartitioner
from aiokafka.producer.message_accumulator import BatchBuilder
from numpy.typing import ArrayLike, NDArray

from stream_coreset.errors import InvalidInput, Unavailable
from stream_coreset.formats.messages.packed import pack_messages
from stream_coreset.kafka.connection import Connection, stop_client
from stream_coreset.kafka.topic_creation import require_topic
from stream_coreset.queries.requests import Position
from stream_coreset.schema.arguments import parse_times, parse_weights, to_numeric_array
from stream_coreset.schema.ids import validate_id
from stream_coreset.schema.labels import is_valid_text
from stream_coreset.settings import MAX_DIMENSIONS

COLUMNS_HEADER = "stream-coreset-columns"
# The header must fit beside a full message within a broker's default size limit.
_MAX_HEADER_BYTES = 2**15
_BATCH_BYTES = 256 * 1024
_BATCHES_IN_FLIGHT = 32


class Record(NamedTuple):
    """An encoded message for `Client.send`."""

    value: bytes
    key: bytes | None = None
    timestamp: int | None = None  # Unix milliseconds; by default, when it is sent
    headers: tuple[tuple[str, bytes], ...] = ()


@dataclass(frozen=True)
class Receipt:
    """Confirms that `count` rows are in Kafka. Pass it as `after=`; add receipts to wait for several."""

    count: int = 0
    positions: tuple[Position, ...] = ()

    def __add__(self, other: "Receipt") -> "Receipt":
        positions = sorted(
            (position.partition, position.offset) for position in self.positions + other.positions
        )
        return Receipt(
            self.count + other.count, tuple(Position(*latest) for latest in dict(positions).items())
        )


def to_row_matrix(name: str, rows: ArrayLike) -> NDArray[np.floating[Any]]:
    """Return a float32 or float64 array of shape (n, d). A flat array is one row."""
    array = to_numeric_array(name, rows)
    if array.ndim not in (1, 2) or not 1 <= array.shape[-1] <= MAX_DIMENSIONS:
        raise InvalidInput(
            f"{name} must have shape (n, d) with d from 1 to {MAX_DIMENSIONS:,}, not {array.shape}"
        )
    return np.atleast_2d(array).astype(np.float32 if array.dtype == np.float32 else np.float64, copy=False)


def encode_points(
    points: NDArray[Any],
    weights: ArrayLike | None,
    times: ArrayLike | None,
    ids: Iterable[int | str] | None,
    time_zone: str | None = None,
) -> Iterator[bytes]:
    """Encode packed messages. Shapes and types are checked here; the ingest worker validates the values."""
    row_count = len(points)
    return pack_messages(
        points,
        parse_weights(weights, row_count),
        parse_times(times, row_count, time_zone),
        convert_ids(ids, row_count),
    )


def encode_key(key: str | None) -> bytes | None:
    """Return a record key as UTF-8. Raises InvalidInput unless it is text or None."""
    if key is not None and not (isinstance(key, str) and is_valid_text(key)):
        raise InvalidInput(f"key must be text, not {key!a:.60}")
    return None if key is None else key.encode()


def build_packed_records(
    messages: Iterable[bytes], key: str | None, columns: Sequence[str] | None
) -> Iterator[Record]:
    """Return a record for each packed message, with `key`, and with the names of its `columns` if any."""
    names = msgspec.json.encode(columns)
    headers = ((COLUMNS_HEADER, names),) if columns and len(names) <= _MAX_HEADER_BYTES else ()
    return map(Record, messages, repeat(encode_key(key)), repeat(None), repeat(headers))


def convert_ids(ids: Iterable[int | str] | None, row_count: int) -> list[int | str] | None:
    """Return `ids` as a list of Python integers and strings, one for each row."""
    if ids is None:
        return None
    values: list[Any] = np.ma.asarray(ids).tolist() if hasattr(ids, "__array__") else list(ids)
    if len(values) != row_count:
        raise InvalidInput(f"ids must have one value for each of the {row_count:,} points")
    types = set(map(type, values))
    if types == {str} or (types == {int} and min(values) >= -(2**63) and max(values) < 2**63):
        return values
    return [str(value) if isinstance(value, str) else validate_id(value) for value in values]


class RecordSender:
    """Sends a keyed record to the partition that Kafka's own producers would, and the others round-robin."""

    def __init__(self, connection: Connection, topic: str, timeout: float) -> None:
        self._connection, self._topic, self._timeout = connection, topic, timeout
        self._round_robin_index = random.randrange(2**16)
        self._start_lock = asyncio.Lock()
        self._producer: AIOKafkaProducer | None = None

    async def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            await stop_client(producer)

    async def _get_producer(self) -> AIOKafkaProducer:
        async with self._start_lock:
            if self._producer is None:
                # Its error for a wrong address or password is clearer than the producer's.
                async with self._connection.open_admin_client() as admin:
                    await require_topic(admin, self._topic)
                producer = self._connection.create_producer(max_batch_size=_BATCH_BYTES)
                try:
                    await producer.start()
                except BaseException:
                    await stop_client(producer)
                    raise
                self._producer = producer
            return self._producer

    async def send(self, records: Iterable[Record], rows: int) -> Receipt:
        producer = await self._get_producer()
        in_flight: deque[tuple[asyncio.Future[Any], int]] = deque()
        open_batches: dict[int, tuple[BatchBuilder, Record]] = {}
        end_offsets: dict[int, int] = {}
        has_sent = False

        # An idempotent producer would retry for ever.
        wait_with_timeout = partial(asyncio.wait_for, timeout=self._timeout)

        async def wait_for_acks(max_in_flight: int) -> None:
            while len(in_flight) > max_in_flight:
                future, record_count = in_flight.popleft()
                metadata = await wait_with_timeout(future)
                end_offsets[metadata.partition] = metadata.offset + record_count

        async def flush_partition(partition: int) -> None:
            nonlocal has_sent
            batch, (value, key, timestamp, headers) = open_batches.pop(partition)
            if batch.record_count() == 1:  # so that it can share a request with other callers' records
                enqueue = producer.send(self._topic, value, key, partition, timestamp, list(headers))
            else:
                enqueue = producer.send_batch(batch, self._topic, partition=partition)
            in_flight.append((await wait_with_timeout(enqueue), batch.record_count()))
            has_sent, self._round_robin_index = True, self._round_robin_index + 1
            await wait_for_acks(_BATCHES_IN_FLIGHT)

        try:
            partitions = sorted(await wait_with_timeout(producer.partitions_for(self._topic)))
            get_partition = lru_cache(2**14)(lambda key: DefaultPartitioner()(key, partitions, partitions))
            # Whole batches, since `producer.send` spends many times longer on a small record.
            for record in records:
                value, key, timestamp, headers = record
                while True:
                    partition = (
                        partitions[self._round_robin_index % len(partitions)]
                        if key is None
                        else get_partition(key)
                    )
                    if partition not in open_batches:
                        open_batches[partition] = producer.create_batch(), record
                    batch = open_batches[partition][0]
                    if (
                        batch.append(timestamp=timestamp, key=key, value=value, headers=[*headers])
                        is not None
                    ):
                        break  # an empty batch takes a record of any size
                    await flush_partition(partition)
            for partition in list(open_batches):
                await flush_partition(partition)
            await wait_for_acks(0)
        except (KafkaError, TimeoutError) as error:
            if isinstance(error, KafkaError) and producer is self._producer:
                # A rejected batch consumes its sequence numbers, so Kafka would reject all later ones.
                await self.close()
            cause = str(error) or f"it is absent, or Kafka did not answer for {self._timeout:g} s"
            outcome = (
                "some of these points may yet reach it" if has_sent else "none of these points were sent"
            )
            raise Unavailable(f"cannot write to topic {self._topic} ({cause}); {outcome}") from None
        finally:
            for pending, _ in in_flight:
                pending.cancel()
        return Receipt(rows, tuple(Position(*end) for end in sorted(end_offsets.items())))
