"""Reading NAME.alerts."""

from collections.abc import AsyncGenerator
from contextlib import suppress

from aiokafka import TopicPartition

from stream_coreset.errors import NeedsOperator
from stream_coreset.kafka.aiokafka_internals.metadata import describe_topic
from stream_coreset.kafka.assigned_consumer import open_assigned_consumer
from stream_coreset.kafka.compacted import read_latest_values
from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.topics import StreamNames
from stream_coreset.storage.alerts import AlertRecord, decode_alert


async def read_stored_alerts(connection: Connection, names: StreamNames) -> dict[bytes, bytes]:
    """Return the alerts by key; none if the stream has no accessible alerts topic."""
    async with connection.open_admin_client() as admin:
        with suppress(NeedsOperator):  # A stream without label workers needs no ACL for this topic.
            if await describe_topic(admin, names.alerts):
                return await read_latest_values(connection, TopicPartition(names.alerts, 0), is_fenced=False)
    return {}


async def iterate_alerts(connection: Connection, names: StreamNames) -> AsyncGenerator[AlertRecord, None]:
    """Yield every stored alert, and then each new one. The topic must exist."""
    async with open_assigned_consumer(connection, [TopicPartition(names.alerts, 0)], "earliest") as consumer:
        async for record in consumer:
            if record.value is not None:
                yield decode_alert(record.value)
