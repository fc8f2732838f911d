"""Ids that are viewed in place, against the same ones decoded by msgpack."""

import uuid

import msgpack
import msgspec
import numpy as np
import pytest

from stream_coreset.formats.messages.packed import pack_points
from stream_coreset.formats.messages.packed_ids import view_ids
from stream_coreset.service.ingest.row_reader import Message
from tests.support.partition import InMemoryPartition

ROW_COUNT = 20_000
CASES = {
    "two bytes": (lambda n: 300 + n, True),
    "four bytes": (lambda n: 2**32 - 1 - n, True),
    "eight bytes": (lambda n: 2**63 - 1 - n, True),
    "negative": (lambda n: -(2**63) + n, True),
    "short text": (lambda n: f"ride-{n:05}", True),
    "uuid": (lambda n: str(uuid.UUID(int=n)), True),
    "growing": (lambda n: n, False),
    "beyond ASCII": (lambda n: f"é{n:05}", False),
    "zero at the end": (lambda n: f"{n:05}\0", True),
    "any length": (lambda n: "x" * (n % 128), True),
    "long text": (lambda n: f"{n:0200}", False),
    "letters that look like tags": (lambda n: 5 if n % 3 else "¡", False),
    "a number as wide as the texts": (lambda n: 2**20 + n if n % 2 else f"{n:04x}", False),
}


@pytest.mark.parametrize(("create_id", "viewed"), CASES.values(), ids=CASES)
def test_each_kept_row_has_the_id_that_it_was_sent_with(create_id, viewed):
    ids = [create_id(row) for row in range(ROW_COUNT)]
    assert (view_ids(msgspec.Raw(msgpack.packb(ids)), ROW_COUNT) is not None) == viewed
    points = np.arange(ROW_COUNT).repeat(2).reshape(ROW_COUNT, 2) * 1.0
    points[7] = np.nan
    partition = InMemoryPartition(dimensions=2)
    assert partition.ingest_messages([Message(0, pack_points(points, ids=ids))]).rejected == {"nan": 1}
    coreset = partition.ingest.stream.coreset()
    assert coreset.ids.tolist() == [ids[int(row)] for row in coreset.points[:, 0]]


def test_a_number_past_63_bits_is_rejected_alone():
    ids = [2**63 - row for row in range(ROW_COUNT)]
    counts = InMemoryPartition(dimensions=2).ingest_messages(
        [Message(0, pack_points(np.ones((ROW_COUNT, 2)), ids=ids))]
    )
    assert (counts.points, counts.rejected) == (ROW_COUNT - 1, {"bad_id": 1})
