import zlib

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_coreset.errors import CorruptData, InvalidInput, NewerFormat, Overloaded, TooLarge
from stream_coreset.queries import kafka_protocol
from stream_coreset.queries.failures import Failure
from stream_coreset.queries.kafka_protocol import MessageReassembler
from stream_coreset.queries.types.cost import CostResponse
from stream_coreset.queries.types.solve import SolveRequest
from stream_coreset.storage.chunks import MAX_CHUNK_BYTES

SOLVE_IN_VERSION_1 = (
    b"\x84\xa7version\x01\xa4type\xa5solve"
    b"\xa8deadline\xcbA\xd9\x00\x00\x00\x00\x00\x00\xa7request\x81\xa1k\x04"
)


def build_part_header(number: int, count: int, whole: bytes) -> list:
    return [("part", f"{number}/{count}/{zlib.crc32(whole)}".encode())]


def test_version_1_is_still_what_is_written_and_read():
    envelope = kafka_protocol.decode_request(SOLVE_IN_VERSION_1)
    assert (envelope.type, msgpack.unpackb(bytes(envelope.request))) == ("solve", {"k": 4})
    assert kafka_protocol.encode_request(SolveRequest(k=4), envelope.deadline) == SOLVE_IN_VERSION_1


def test_a_later_version_is_named_as_such():
    with pytest.raises(NewerFormat, match="version 2"):
        kafka_protocol.decode_request(msgpack.packb({"version": 2, "anything": []}))


def test_a_failure_is_raised_as_the_error_that_it_was():
    reply = kafka_protocol.encode_failure(Failure.from_error(Overloaded("busy")))
    assert msgpack.unpackb(reply) == {"version": 1, "failure": {"error": "busy", "code": "overloaded"}}
    with pytest.raises(Overloaded, match="busy"):
        kafka_protocol.decode_reply(reply, CostResponse)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.lists(st.sampled_from([0, 5, MAX_CHUNK_BYTES, MAX_CHUNK_BYTES + 1, 3 * MAX_CHUNK_BYTES]), max_size=3),
    st.randoms(),
)
def test_values_survive_being_split_and_shuffled_together_under_one_key(lengths, rng):
    values = [np.random.default_rng(seed).bytes(length) for seed, length in enumerate(lengths)]
    records = [record for value in values for record in kafka_protocol.split_message(value)]
    assert all(len(part) <= MAX_CHUNK_BYTES for part, _ in records)
    rng.shuffle(records)
    reassembler = MessageReassembler(max_message_bytes=2**22, max_buffered_bytes=2**24)
    joined = [reassembler.add_record(b"id", *record) for record in records]
    assert sorted(value for value in joined if value is not None) == sorted(values)


def test_a_part_sent_twice_counts_once():
    reassembler = MessageReassembler(max_message_bytes=4, max_buffered_bytes=4)
    assert reassembler.add_record(b"id", b"ab", build_part_header(0, 2, b"abcd")) is None
    assert reassembler.add_record(b"id", b"ab", build_part_header(0, 2, b"abcd")) is None
    assert reassembler.add_record(b"id", b"cd", build_part_header(1, 2, b"abcd")) == b"abcd"


def test_the_oldest_incomplete_message_is_evicted_for_newer_ones():
    reassembler = MessageReassembler(max_message_bytes=4, max_buffered_bytes=4)
    for key in (b"old", b"middle", b"new"):
        reassembler.add_record(key, b"ab", build_part_header(0, 2, b"abcd"))
    assert reassembler.add_record(b"new", b"cd", build_part_header(1, 2, b"abcd")) == b"abcd"
    assert reassembler.add_record(b"old", b"cd", build_part_header(1, 2, b"abcd")) is None


@pytest.mark.parametrize(
    ("value", "headers", "error"),
    [
        (b"ab", [("part", b"first")], InvalidInput),
        (b"ab", [("part", b"2/2/0")], InvalidInput),
        (b"ab", [("part", b"0/999999999/0")], TooLarge),
        (b"abcde", build_part_header(0, 2, b""), TooLarge),
        (b"ab", build_part_header(0, 1, b"other"), CorruptData),
    ],
)
def test_bad_parts_are_rejected(value, headers, error):
    with pytest.raises(error):
        MessageReassembler(max_message_bytes=4, max_buffered_bytes=4).add_record(b"id", value, headers)
