"""aiokafka's network layer, with fewer copies, narrower metadata requests and SASL session renewal."""

import asyncio
import io
import logging
import math
import time
import weakref
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from aiokafka import conn
from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.cluster import ClusterMetadata
from aiokafka.errors import UnknownTopicOrPartitionError
from aiokafka.protocol.admin import SaslAuthenticateRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.metadata import MetadataRequest

from stream_coreset.kafka.aiokafka_internals.framing import FetchResponseReader, FrameProtocol
from stream_coreset.kafka.aiokafka_internals.rebinding import rebind_globals

_SESSION_RENEWAL_FRACTION = 0.8

log = logging.getLogger("aiokafka.stream_coreset")


class _BrokerConnection(conn.AIOKafkaConnection):  # type: ignore[misc]
    renew_at = math.inf  # time.monotonic() at which the SASL session is close to its expiry

    connect = rebind_globals(conn.AIOKafkaConnection.connect, AIOKafkaProtocol=FrameProtocol)
    # It is given a reader, which it must not copy into a BytesIO.
    _decode_response = rebind_globals(
        conn.AIOKafkaConnection._handle_frame, io=SimpleNamespace(BytesIO=lambda reader: reader)
    )

    def _create_reader_task(self) -> Any:
        # A weak reference, so that an abandoned connection is still closed by its finalizer.
        connection = weakref.proxy(self)
        self._protocol.handle_frame = lambda frame: connection._handle_frame(frame)
        return super()._create_reader_task()

    def _handle_frame(self, frame: memoryview) -> None:
        if not self._requests:
            raise ConnectionError("the server sent a response without a request")
        is_fetch = self._requests[0][1].API_KEY == FetchRequest.API_KEY
        self._decode_response(FetchResponseReader(frame) if is_fetch else io.BytesIO(frame))

    def send(self, request: Any, expect_response: bool = True) -> Any:
        if isinstance(request, MetadataRequest):
            # By default the broker creates every topic named, and no names means all of the cluster's.
            request = MetadataRequest(request._topics or [], allow_auto_topic_creation=False)
        response = super().send(request, expect_response)
        return self._record_session(response) if isinstance(request, SaslAuthenticateRequest) else response

    async def _record_session(self, pending_response: Any) -> Any:
        response = await pending_response
        if lifetime_ms := getattr(response, "session_lifetime_ms", 0):
            self.renew_at = time.monotonic() + _SESSION_RENEWAL_FRACTION * lifetime_ms / 1000
        return response

    def close_when_drained(self) -> None:
        """Close after the in-flight requests have their responses."""
        in_flight = asyncio.gather(*(future for *_, future in self._requests), return_exceptions=True)
        in_flight.add_done_callback(lambda _: self.close(conn.CloseReason.IDLE_DROP))


class _ClusterMetadata(ClusterMetadata):  # type: ignore[misc]
    def update_metadata(self, metadata: Any) -> None:
        # Callers handle absent topics, which aiokafka would log as an error at every refresh.
        metadata.topics = [
            entry for entry in metadata.topics if entry[0] != UnknownTopicOrPartitionError.errno
        ]
        super().update_metadata(metadata)


class NetworkClient(AIOKafkaClient):  # type: ignore[misc]
    """The connection pool behind each of our consumers, producers and admin clients."""

    __init__ = rebind_globals(AIOKafkaClient.__init__, ClusterMetadata=_ClusterMetadata)
    _connect = rebind_globals(
        AIOKafkaClient._get_conn,
        create_conn=rebind_globals(conn.create_conn, AIOKafkaConnection=_BrokerConnection),
    )

    # Whether the credentials may be sent to a host. Brokers can advertise hosts that the user never named.
    is_host_allowed: Callable[[str], bool]

    async def _get_conn(self, node_id: Any, *, group: int = ConnectionGroup.DEFAULT, **options: Any) -> Any:
        connection = self._conns.get((node_id, group))
        # aiokafka cannot re-authenticate, and the broker drops any request sent on an expired session.
        if time.monotonic() >= getattr(connection, "renew_at", math.inf):
            self._conns.pop((node_id, group)).close_when_drained()
        broker = self.cluster.broker_metadata(node_id)
        if broker is not None and not self.is_host_allowed(broker.host):
            log.error("not sending credentials to broker %s without TLS", broker.host)
            return None
        return await self._connect(node_id, group=group, **options)
