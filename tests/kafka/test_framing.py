import asyncio
import random

import pytest

from stream_coreset.kafka.aiokafka_internals.framing import FrameProtocol


async def receive_frames(data: bytes, generator: random.Random) -> list[memoryview]:
    """Feed `data` to the protocol in reads of random sizes."""
    loop, frames = asyncio.get_running_loop(), []
    protocol = FrameProtocol(loop.create_future(), asyncio.StreamReader(), loop=loop)
    protocol.handle_frame = frames.append
    while data:
        buffer = protocol.get_buffer(-1)
        size = min(len(buffer), len(data), generator.choice([1, 2, 3, 7, 100, 10**6]))
        buffer[:size], data = data[:size], data[size:]
        protocol.buffer_updated(size)
    return frames


@pytest.mark.parametrize("seed", range(5))
def test_frames_are_reassembled_however_the_bytes_are_split(seed):
    generator = random.Random(seed)
    frames = [generator.randbytes(generator.choice([0, 1, 9, 2**14 - 4, 2**14, 70_000])) for _ in range(60)]
    data = b"".join(len(frame).to_bytes(4) + frame for frame in frames)
    assert asyncio.run(receive_frames(data, generator)) == frames


@pytest.mark.parametrize("data", [b"HTTP/1.1 400 Bad Request", b"\xff\xff\xff\xff"])
def test_another_protocol_is_a_connection_error(data):
    with pytest.raises(ConnectionError):
        asyncio.run(receive_frames(data, random.Random(0)))
