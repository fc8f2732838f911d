"""Our subclasses of aiokafka's consumer, producer and admin client. `Connection` creates them."""

import asyncio
from collections.abc import Callable
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from stream_coreset.kafka.aiokafka_internals.fetching import ChunkFetcher, RecordFetcher
from stream_coreset.kafka.aiokafka_internals.network import NetworkClient
from stream_coreset.kafka.aiokafka_internals.rebinding import rebind_globals


def _create_initializer(base: Any, network_attribute: str) -> Any:
    initialize_base = rebind_globals(base.__init__, AIOKafkaClient=NetworkClient)

    def initialize(self: Any, *, is_host_allowed: Callable[[str], bool], **options: Any) -> None:
        initialize_base(self, **options)
        self.network = getattr(self, network_attribute)
        self.network.is_host_allowed = is_host_allowed

    return initialize


class Consumer(AIOKafkaConsumer):  # type: ignore[misc]
    """A consumer that no record batch can stop; see `record_batches`."""

    __init__ = _create_initializer(AIOKafkaConsumer, "_client")
    start = rebind_globals(AIOKafkaConsumer.start, Fetcher=RecordFetcher)


class ChunkConsumer(Consumer):
    """A consumer whose `getmany` returns and counts `RecordChunk`s instead of records."""

    start = rebind_globals(AIOKafkaConsumer.start, Fetcher=ChunkFetcher)


class Producer(AIOKafkaProducer):  # type: ignore[misc]
    __init__ = _create_initializer(AIOKafkaProducer, "client")

    def discard_unsent_records(self) -> None:
        """Fail every pending send, which an idempotent producer would otherwise retry indefinitely."""
        self._message_accumulator.fail_all(KafkaError("the producer was closed"))


class AdminClient(AIOKafkaAdminClient):  # type: ignore[misc]
    __init__ = _create_initializer(AIOKafkaAdminClient, "_client")

    def list_broker_hosts(self) -> list[str]:
        """Return the advertised hosts of the live brokers, from cached metadata."""
        return [broker.host for broker in self.network.cluster.brokers()]


async def stop_client(client: Consumer | Producer, timeout_seconds: float = 5) -> None:
    """Stop `client` without raising or hanging.

    With a broker down, aiokafka's `stop` may do either, and may raise a spurious `CancelledError`.
    """
    await asyncio.gather(asyncio.wait_for(client.stop(), timeout_seconds), return_exceptions=True)
    await client.network.close()
