import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_coreset.formats.messages.arrays import ArrayDecoder
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.formats.messages.packed import MAX_UNPACKED_BYTES, pack_messages, pack_points
from tests.support.partition import ENCODERS, both_formats, decode_rows, read_records

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def build_packed_message(**changes) -> bytes:
    return msgpack.packb({"dtype": "<f4", "shape": [2, 2], "data": bytes(16)} | changes)


@both_formats
def test_single_points_batches_and_tombstones_mix_in_order(format):
    values = [
        *map(ENCODERS[format], ([1, 2.5], [3, 4], [[5, 6], [7, 8]], [])),
        None,
        ENCODERS[format]([9, 0]),
    ]
    rows, rejections = decode_rows(values, format=format)
    assert list(rows.items()) == [
        ((0, 0), [1, 2.5]),
        ((1, 0), [3, 4]),
        ((2, 0), [5, 6]),
        ((2, 1), [7, 8]),
        ((5, 0), [9, 0]),
    ]
    assert rejections == []


@both_formats
def test_the_valid_rows_of_a_ragged_batch_are_kept(format):
    batch = [[1, 2], [3], [None, 1], ["four", 5], [True, 1], 7, [float("inf"), "8"]]
    rows, rejections = decode_rows([ENCODERS[format](batch), ENCODERS[format]([1, 2, 3])], format=format)
    assert rows == {(0, 0): [1, 2], (0, 6): [float("inf"), 8]}
    assert rejections == [(0, "dimensions", [1]), (0, "undecodable", [2, 3, 4, 5]), (1, "dimensions", [0])]


@pytest.mark.parametrize("dimensions", [1, 15, 16, 300])
def test_the_float64_fast_path_is_exact_and_checks_every_type_tag(dimensions):
    points = np.random.default_rng(dimensions).normal(size=(500, dimensions)).tolist()
    values = list(map(msgpack.packb, points))
    assert list(decode_rows(values, dimensions)[0].values()) == points

    # Each as long as the others: a 64-bit integer, and a map's header in place of the array's.
    points[7][-1] = 2**40
    values[7] = msgpack.packb(points[7])
    assert list(decode_rows(values, dimensions)[0].values()) == points
    values[7] = b"\x81" + values[8][1:]
    assert decode_rows(values, dimensions)[1] == [(7, "undecodable", [0])]


def test_a_truncated_message_is_not_joined_to_the_next():
    whole = msgpack.packb([1.0, 2.0])
    rows, rejections = decode_rows([whole[:10], whole[10:], whole + b"\x01", b"", whole])
    assert rows == {(4, 0): [1, 2]}
    assert [message for message, *_ in rejections] == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("value", "reason", "rows"),
    [
        (build_packed_message(shape=[1, 4]), "dimensions", [0]),
        (build_packed_message(shape=[2**60, 2]), "undecodable", [0]),
        (build_packed_message(shape=[2**30, 0], data=b""), "dimensions", [0]),
        (build_packed_message(shape=[-2, -2]), "undecodable", [0]),
        (build_packed_message(dtype="|O"), "undecodable", [0]),
        (build_packed_message(weight=bytes(16)), "undecodable", [0]),
        (build_packed_message(weights=bytes(15)), "undecodable", [0, 1]),
        (build_packed_message(ids=[1]), "undecodable", [0, 1]),
        (b"\x91" * 100_000, "undecodable", [0]),
        (msgpack.packb([[0, 0]] * (MAX_UNPACKED_BYTES // 3 + 1)), "oversized", [0]),
    ],
    ids=range(10),
)
def test_a_malformed_message_is_rejected_whole(value, reason, rows):
    assert decode_rows([value]) == ({}, [(0, reason, rows)])


def test_json_on_a_msgpack_stream_points_at_the_format_option():
    (rejection,) = ArrayDecoder(Layout(dimensions=2)).decode([b"[1, 2]"])
    assert "--format" in rejection.detail


def test_an_invalid_id_rejects_only_its_row():
    assert decode_rows([build_packed_message(ids=["x" * 257, 5])]) == ({(0, 1): [0, 0]}, [(0, "bad_id", [0])])
    assert decode_rows([build_packed_message(ids=[2**63, 1.5])]) == ({}, [(0, "bad_id", [0, 1])])


def test_small_batches_of_one_form_become_one_block_with_each_row_index():
    points = np.arange(12.0).reshape(6, 2)
    values = [pack_points(points[:2], ids=[1, 2]), b"bad", pack_points(points[2:5], ids=[3, "x", 5])]
    values.append(pack_points(points[5:]))
    _, first, second = ArrayDecoder(Layout(dimensions=2)).decode(values)
    assert (first.ids.values, second.ids) == ([1, 2, 3, "x", 5], None)
    indices = [(0, 0), (0, 1), (2, 0), (2, 1), (2, 2), (3, 0)]
    assert list(decode_rows(values)[0].items()) == list(zip(indices, points.tolist(), strict=True))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_packing_splits_under_the_brokers_limit_and_loses_nothing(dtype):
    points = np.random.default_rng(0).normal(size=(30_000, 3)).astype(dtype)
    weights, ids = np.arange(30_000.0), [f"{'é' * 40}{row}" for row in range(30_000)]
    messages = list(pack_messages(points, weights, weights + 1, ids))
    blocks = list(ArrayDecoder(Layout(dimensions=3)).decode(messages))
    assert max(map(len, messages)) < 600_000
    assert {block.points.dtype for block in blocks} == {np.dtype(dtype)}
    assert np.array_equal(np.vstack([block.points for block in blocks]), points)
    assert np.array_equal(np.hstack([block.weights for block in blocks]), weights)
    assert np.array_equal(np.hstack([block.times for block in blocks]), weights + 1)
    assert [name for block in blocks for name in block.ids.take(np.arange(block.row_count))] == ids


VALID = [
    pack_points(np.ones((2, 2)), np.ones(2), ids=[1, "b"]),
    b"[[1, 2e3], [3, 4]]",
    b'{"a": 1, "b": {"c": 2}}',
]


@st.composite
def generate_damaged_messages(draw) -> bytes:
    value = draw(st.sampled_from(VALID))
    start = draw(st.integers(0, len(value)))
    return value[:start] + draw(st.binary(max_size=6)) + value[start + draw(st.integers(0, 6)) :]


@seeded
@given(
    st.lists(generate_damaged_messages() | st.binary(max_size=30), max_size=4),
    st.sampled_from(list(ENCODERS)),
    st.booleans(),
)
def test_any_bytes_give_rows_or_rejections_and_never_both_for_one_row(values, format, as_fields):
    if as_fields:
        prepared, rejections, _ = read_records(values, format, dimensions=2, fields=("a", "b.c"))
        assert len(prepared.batch if prepared else ()) + len(rejections) == len(values)
        return
    rows, rejections = decode_rows(values, format=format)
    assert all(len(row) == 2 for row in rows.values())
    assert not rows.keys() & {(message, index) for message, _, indices in rejections for index in indices}
