"""The order of a packed topic's columns, which producers share through a record header."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from operator import attrgetter

import msgspec
import numpy as np
from aiokafka import ConsumerRecord
from aiokafka.errors import TopicAuthorizationFailedError

from stream_coreset.client.producing import COLUMNS_HEADER, RecordSender, build_packed_records
from stream_coreset.client.rpc import translate_kafka_errors
from stream_coreset.errors import NeedsOperator
from stream_coreset.formats.messages.packed import pack_points
from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.sample import read_preceding_records, sample_topic
from stream_coreset.schema.columns import fold_column_name

_SAMPLE_MESSAGE_COUNT = 20


async def negotiate_column_order(
    connection: Connection, topic: str, columns: Sequence[str], timeout_seconds: float
) -> tuple[str, ...]:
    """Return `columns` in the order that the topic's producers use.

    If no sampled message names these columns, a message without rows proposes their order. All proposals
    have the same key, and so one partition, whose offsets decide between concurrent producers.
    """
    # A producer that may not read the topic keeps its own order.
    with translate_kafka_errors(), suppress(NeedsOperator, TopicAuthorizationFailedError):
        sample = await sample_topic(connection, topic, _SAMPLE_MESSAGE_COUNT)
        messages = [record for record in sample or () if record.key != COLUMNS_HEADER.encode()]
        if ordered := _find_column_order(sorted(messages, key=attrgetter("timestamp")), columns):
            return ordered
        proposal = build_packed_records([pack_points(np.empty((0, len(columns))))], COLUMNS_HEADER, columns)
        sender = RecordSender(connection, topic, timeout_seconds)
        try:
            (end,) = (await sender.send(proposal, 0)).positions
        finally:
            await sender.close()
        preceding = await read_preceding_records(connection, topic, end.partition, end.offset)
        return _find_column_order(preceding, columns) or tuple(columns)
    return tuple(columns)


def _find_column_order(records: Iterable[ConsumerRecord], columns: Sequence[str]) -> tuple[str, ...] | None:
    """Return `columns` in the order of the first record that names the same ones."""
    by_folded_name = {fold_column_name(name): name for name in columns}
    for record in records:
        with suppress(msgspec.DecodeError):
            names = msgspec.json.decode(dict(record.headers).get(COLUMNS_HEADER) or b"[]", type=list[str])
            ordered = tuple(
                name if name in columns else by_folded_name.get(fold_column_name(name), "") for name in names
            )
            if sorted(ordered) == sorted(columns):
                return ordered
    return None
