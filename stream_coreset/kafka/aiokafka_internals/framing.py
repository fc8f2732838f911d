"""Receiving Kafka responses without intermediate copies.

aiokafka copies each fetched byte four times between the socket and the record batch. Here the socket writes
into one buffer per response, and record batches are views of that buffer.
"""

import asyncio
import socket
import struct
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from aiokafka.conn import AIOKafkaProtocol

_SIZE_PREFIX = struct.Struct(">i")
_READ_AHEAD_BYTES = 2**14
_MAX_FRAME_BYTES = 2**30
_MAX_LOW_WATERMARK_BYTES = 2**20
_MAX_STRING_BYTES = 2**15


class FrameProtocol(AIOKafkaProtocol, asyncio.BufferedProtocol):  # type: ignore[misc]
    """Passes each size-prefixed frame to `handle_frame`. aiokafka's stream reader sees only the EOF."""

    handle_frame: Callable[[memoryview], None]

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # Small frames arrive here whole, with one system call. A longer one continues in its own buffer.
        self._read_ahead = memoryview(bytearray(_READ_AHEAD_BYTES))
        self._buffer = self._read_ahead
        self._filled_count = 0
        self._plaintext_socket: socket.socket | None = None
        self._low_watermark = 1

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        if sys.platform == "linux" and transport.get_extra_info("sslcontext") is None:
            self._plaintext_socket = transport.get_extra_info("socket")

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer[self._filled_count :]

    def buffer_updated(self, nbytes: int) -> None:
        self._filled_count += nbytes
        if self._buffer is self._read_ahead:
            self._split_frames(self._read_ahead[: self._filled_count])
        elif self._filled_count == len(self._buffer):
            frame, self._buffer, self._filled_count = self._buffer, self._read_ahead, 0
            self.handle_frame(frame)
        self._update_low_watermark()

    def _update_low_watermark(self) -> None:
        """Read a long frame in large pieces, since each read takes the GIL from the sampling thread twice.

        With TLS, the number of bytes that the socket has yet to receive is unknown.
        """
        missing_count = 1 if self._buffer is self._read_ahead else len(self._buffer) - self._filled_count
        low_watermark = min(missing_count, _MAX_LOW_WATERMARK_BYTES)
        if self._plaintext_socket is not None and low_watermark != self._low_watermark:
            self._plaintext_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, low_watermark)
            self._low_watermark = low_watermark

    def _split_frames(self, data: memoryview) -> None:
        while len(data) >= _SIZE_PREFIX.size:
            (size,), data = _SIZE_PREFIX.unpack_from(data), data[_SIZE_PREFIX.size :]
            if not 0 <= size <= _MAX_FRAME_BYTES:
                raise ConnectionError("the server does not speak the Kafka protocol")
            if size > len(data):
                self._buffer = np.empty(size, np.uint8).data
                break
            self.handle_frame(memoryview(bytes(data[:size])))
            data = data[size:]
        self._buffer[: len(data)] = data
        self._filled_count = len(data)


class FetchResponseReader:
    """A file-like reader of a frame, which returns long fields as views. Those can only be record batches."""

    def __init__(self, frame: memoryview) -> None:
        self._frame, self._position = frame, 0

    def read(self, size: int) -> bytes | memoryview:
        field = self._frame[self._position : self._position + size]
        self._position += size
        return field if size > _MAX_STRING_BYTES else bytes(field)
