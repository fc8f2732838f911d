import json

import msgpack
import numpy as np
import pytest

from stream_coreset.formats.messages.packed import MAX_UNPACKED_BYTES, pack_points
from tests.support.partition import InMemoryPartition, both_formats, build_messages

EMAIL = "someone@example.com"


def collect_rejections(records, format, **layout):
    partition = InMemoryPartition(dimensions=2, format=format, **layout)
    partition.ingest_messages(build_messages(records, format))
    transaction = partition.commit_checkpoint()
    written = [*transaction.rejected, *transaction.snapshot, *transaction.state]
    assert not any(EMAIL.encode() in (record.value or b"") for record in written)
    assert len(transaction.rejected) == len(records)
    return [msgpack.unpackb(record.value)["value"] for record in transaction.rejected]


@both_formats
def test_a_rejected_object_is_quoted_with_only_the_selected_fields(format):
    records = [
        {"x": "high", "y": 2, "email": EMAIL},
        {"x": {"owner": EMAIL}, "y": 2},
        {"op": "c", "before": None, "after": {"y": 2, "email": EMAIL}},
        [EMAIL],
        json.dumps({"email": EMAIL}).encode()[:-1],
        {"email": EMAIL, "padding": "x" * MAX_UNPACKED_BYTES},
    ]
    values = collect_rejections(records, format, fields=("x", "y"))
    assert values == [b'{"x":"high","y":2}', b'{"y":2}', b'{"y":2}', b"", b"", b""]


@pytest.mark.parametrize(
    ("message", "is_quoted"),
    [
        (msgpack.packb([1, 2, 3]), True),
        (pack_points(np.full((1, 2), np.nan)), True),
        (msgpack.packb({"email": EMAIL}), False),
        (msgpack.packb([1, 2, EMAIL]), False),
    ],
)
def test_an_array_stream_quotes_only_messages_of_numbers(message, is_quoted):
    assert collect_rejections([message], "msgpack") == [message if is_quoted else b""]
