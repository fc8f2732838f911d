import base64
import json
import tracemalloc

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_coreset.errors import InvalidInput, TooLarge
from stream_coreset.queries import decoding, requests
from stream_coreset.queries.registry import QUERY_TYPES
from stream_coreset.queries.requests import MAX_PLAIN_NUMBERS, MAX_REQUEST_BYTES
from stream_coreset.queries.tables import to_array
from stream_coreset.queries.types.cost import CostRequest
from stream_coreset.queries.types.solve import SolveRequest

CODECS = [
    (lambda value: json.dumps(value).encode(), decoding.decode_json_request),
    (msgpack.packb, decoding.decode_msgpack_request),
]


@pytest.mark.parametrize(("encode", "decode"), CODECS, ids=["json", "msgpack"])
@pytest.mark.parametrize(
    ("operation", "fields", "named"),
    [
        ("cost", {}, "centers"),
        ("cost", {"centers": []}, "centers"),
        ("cost", {"centers": [[]]}, "centers"),
        ("cost", {"centers": [1, 2]}, "centers"),
        ("cost", {"centers": [[1, "2"]]}, "centers"),
        ("cost", {"centers": [[1, True]]}, "centers"),
        ("cost", {"centers": [[1, 2], [3]]}, "centers"),
        ("cost", {"centers": [[1e200]]}, "centers"),
        ("cost", {"centers": [[0]] * 16_385}, "centers"),
        ("cost", {"centers": [[0] * 16_385]}, "centers"),
        ("cost", {"centres": [[1]]}, "centres"),
        ("cost", {"centers": [[1]], "outliers": 0.5}, "outliers"),
        ("lift", {"centers": [[1]], "epsilon": 0}, "epsilon"),
        ("lift", {"centers": [[1]], "seed": -1}, "seed"),
        ("solve", {"k": 0}, "k"),
        ("solve", {"k": 2.5}, "k"),
        ("solve", {"k": 4_097}, "k"),
        ("solve", {"time_limit": 61}, "time_limit"),
        ("solve", {"timeout": 0}, "timeout"),
        ("status", {"after": [{"partition": 0}]}, "offset"),
        ("assign", {"k": 2}, "points"),
        ("assign", {"points": [[1]], "centers": [[1]], "k": 1}, "k"),
        ("solve", {"k": {"from": 5, "to": 2}}, "k"),
        ("solve", {"k": {"from": 1, "to": 101}}, "k"),
        ("solve", {"previous": {"centers": [[1]]}}, "ids"),
        (
            "solve",
            {"previous": {"centers": [[1], [2]], "ids": [0, 0], "radii": [1, 1], "next_id": 1}},
            "previous",
        ),
        ("solve", {"previous": {"centers": [[1]], "ids": [4], "radii": [1], "next_id": 4}}, "next_id"),
        ("exemplars", {"n": 1_001}, "n"),
        ("compare", {"offset": [1]}, "offset"),
        ("coreset", {"format": "kml"}, "format"),
        ("status", {"group": 7}, "group"),
    ],
)
def test_a_bad_request_names_the_field(encode, decode, operation, fields, named):
    with pytest.raises(InvalidInput, match=rf"[`.]{named}\b"):
        decode(encode(fields), QUERY_TYPES[operation].request_type)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_centers_must_be_finite_in_either_form(value):
    packed = {"dtype": "<f4", "shape": [1, 2], "data": np.array([1, value], "<f4").tobytes()}
    for centers in ([[1, float(value)]], packed):
        with pytest.raises(InvalidInput, match="`centers` must hold finite"):
            decoding.decode_msgpack_request(msgpack.packb({"centers": centers}), CostRequest)


def test_the_packed_form_is_base64_in_json():
    centers = np.arange(6.0).reshape(3, 2)
    packed = {"dtype": "<f8", "shape": [3, 2], "data": base64.b64encode(centers.tobytes()).decode()}
    request = decoding.decode_json_request(json.dumps({"centers": packed}).encode(), CostRequest)
    assert np.array_equal(to_array(request.centers), centers)


def pack_claimed_shape(shape: list[int]) -> bytes:
    return msgpack.packb({"centers": {"dtype": "<f8", "shape": shape, "data": b""}})


AMPLIFYING_REQUESTS = {
    "claimed shape": (decoding.decode_msgpack_request, lambda: pack_claimed_shape([2**31 - 1, 2**31 - 1])),
    "claimed empty rows": (decoding.decode_msgpack_request, lambda: pack_claimed_shape([2**31 - 1, 0])),
    "claimed length": (decoding.decode_msgpack_request, lambda: b"\x81\xa7centers\xdd\xff\xff\xff\xff"),
    "one-byte numbers": (
        decoding.decode_msgpack_request,
        lambda: msgpack.packb({"centers": [[0] * 2_000] * 2_000}),
    ),
    "one-byte numbers in a solution": (
        decoding.decode_msgpack_request,
        lambda: msgpack.packb({"previous": {"centers": [[0] * 2_000] * 2_000}}),
    ),
    "deep msgpack": (
        decoding.decode_msgpack_request,
        lambda: b"\x81\xa1x" + b"\x91" * (MAX_PLAIN_NUMBERS + 1),
    ),
    "deep json": (decoding.decode_json_request, lambda: b'{"centers":' + b"[" * 1_000_000),
    "deep in a position": (decoding.decode_json_request, lambda: b'{"after":[{"x":' + b"[" * 1_000_000),
    "short json numbers": (
        decoding.decode_json_request,
        lambda: b'{"centers":[[' + b"0," * 5_000_000 + b"0]]}",
    ),
    "short json rows": (
        decoding.decode_json_request,
        lambda: b'{"centers":[' + b"[0]," * 1_000_000 + b"[0]]}",
    ),
}


@pytest.mark.parametrize("case", AMPLIFYING_REQUESTS)
def test_a_request_that_would_expand_in_memory_is_rejected_before_it_does(case):
    decode, build = AMPLIFYING_REQUESTS[case]
    body = build()
    tracemalloc.start()
    try:
        with pytest.raises(InvalidInput):
            decode(body, SolveRequest if "solution" in case else CostRequest)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_a_body_above_the_limit_is_too_large():
    with pytest.raises(TooLarge):
        decoding.decode_json_request(b" " * (MAX_REQUEST_BYTES + 1), CostRequest)


def test_a_thousand_centres_of_1536_dimensions_are_within_the_limits():
    centers = np.random.default_rng(0).normal(size=(1_000, 1_536)).round(8)
    request = decoding.decode_json_request(json.dumps({"centers": centers.tolist()}).encode(), CostRequest)
    assert np.array_equal(to_array(request.centers), centers)


FIELDS = st.sampled_from(
    [
        *("centers", "points", "k", "after", "timeout", "epsilon", "dtype", "shape", "data", "partition"),
        *("offset", "since", "group", "previous", "solution", "ids", "radii", "next_id", "from", "to", "n"),
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 3) | st.floats() | st.binary(max_size=16) | st.just("<f8"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(FIELDS, inner, max_size=3),
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.sampled_from(sorted(QUERY_TYPES)), st.dictionaries(FIELDS, VALUES, max_size=3))
def test_any_fields_give_a_request_or_invalid_input(operation, fields):
    shape = QUERY_TYPES[operation].request_type
    try:
        request = decoding.decode_msgpack_request(msgpack.packb(fields), shape)
    except InvalidInput as error:
        assert str(error).startswith("bad request")
    else:
        assert set(fields) <= set(shape.__struct_fields__)
        assert 0 < request.timeout <= requests.MAX_TIMEOUT
