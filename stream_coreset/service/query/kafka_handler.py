"""The Kafka transport: reassemble request records, and split each reply into records."""

import time
from collections.abc import Awaitable, Callable, Iterable

from stream_coreset.errors import InvalidInput, Overloaded
from stream_coreset.queries import kafka_protocol
from stream_coreset.queries.failures import Failure
from stream_coreset.queries.kafka_protocol import MAX_ID_BYTES, Headers, MessageReassembler
from stream_coreset.queries.requests import MAX_REQUEST_BYTES
from stream_coreset.service.query.handler import MAX_IN_FLIGHT_REQUEST_BYTES, MSGPACK, QueryService

SendRecord = Callable[[bytes, Headers], Awaitable[object]]


class KafkaRequestHandler:
    def __init__(self, service: QueryService) -> None:
        self._service = service
        self._reassembler = MessageReassembler(
            max_message_bytes=MAX_REQUEST_BYTES, max_buffered_bytes=MAX_IN_FLIGHT_REQUEST_BYTES
        )
        self._in_flight_keys: set[bytes] = set()

    async def handle_record(
        self,
        key: bytes | None,
        value: bytes | None,
        headers: Iterable[tuple[str, bytes | None]],
        send: SendRecord,
    ) -> None:
        """Reply with `send`, unless the request is incomplete, expired, or a duplicate of one in flight."""
        if not key or len(key) > MAX_ID_BYTES or value is None or key in self._in_flight_keys:
            return
        self._in_flight_keys.add(key)
        try:
            await self._send_reply(await self._process_request(key, value, headers), send)
        finally:
            self._in_flight_keys.remove(key)

    async def _send_reply(self, result: bytes | Failure | None, send: SendRecord) -> None:
        if isinstance(result, bytes):
            try:
                with self._service.response_limit.reserve(len(result)):
                    for record in kafka_protocol.split_message(kafka_protocol.encode_response(result)):
                        await send(*record)
            except Overloaded as error:
                result = Failure.from_error(error)
        if isinstance(result, Failure):
            await send(kafka_protocol.encode_failure(result), [])

    async def _process_request(
        self, key: bytes, value: bytes, headers: Iterable[tuple[str, bytes | None]]
    ) -> bytes | Failure | None:
        try:
            message = self._reassembler.add_record(key, value, headers)
            if message is None:
                return None
            envelope = kafka_protocol.decode_request(message)
        except InvalidInput as error:
            return Failure.from_error(error)

        seconds_left = envelope.deadline - time.time()
        if not seconds_left > 0:
            self._service.metrics.expired_requests.inc()
            return None

        async def read_body() -> bytes:
            return bytes(envelope.request)

        return await self._service.handle_request(
            envelope.type, len(message), read_body, MSGPACK, seconds_left
        )
