import json
import math
from datetime import UTC, datetime

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_coreset.errors import InvalidInput
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.formats.messages.packed import MAX_UNPACKED_BYTES
from stream_coreset.formats.messages.records import RecordDecoder
from tests.support.partition import ENCODERS, both_formats, read_records


@both_formats
def test_a_renamed_field_is_read_under_its_former_names(format):
    records = [{"a": 1, "new": 2, "old": 9}, {"a": 3, "new": None, "old": 4}, {"a": 5, "older": {"b": 6}}]
    former_names = {"new": ("old", "older.b")}
    rows, _, _ = read_records(records, format, dimensions=2, fields=("a", "new"), former_names=former_names)
    assert rows.batch.points.tolist() == [[1, 2], [3, 4], [5, 6]]


@both_formats
def test_fields_are_read_by_name_whatever_else_a_record_holds(format):
    first = {"a": 1, "b": {"c": 2, "class": 3}, "other": math.nan}
    records = [first, {"a": 1, "b": {"c": 2}}, {"a": "one", "b": {"c": 2, "class": 3}}, [1, 2, 3]]
    records += [{"b": {"class": "6", "c": 5}, "a": True}, None, b"", b" " * (MAX_UNPACKED_BYTES + 1), first]
    rows, rejections, _ = read_records(records, format, dimensions=3, fields=("b.c", "a", "b.class"))
    assert rows.batch.points.tolist() == [[2, 1, 3], [5, 1, 6], [2, 1, 3]]
    assert rows.batch.ids.take(np.arange(3)).tolist() == ["0/0/0", "0/4/0", "0/8/0"]
    reasons = {offset: text.partition(":")[0] for offset, text in rejections.items()}
    assert reasons == {1: "field", 2: "field", 3: "undecodable", 6: "undecodable", 7: "oversized"}


@both_formats
def test_a_fill_value_replaces_only_missing_values(format):
    nested = [{"y": 2}, {}, {"y": None}, None, {"y": math.nan}, {"y": "?"}, {"y": "2 kg"}]
    records = [*({"x": 1, "in": value} for value in nested), {"x": 1}, {"in": {"y": 2}}]
    rows, rejections, _ = read_records(records, format, dimensions=2, fields=("x", "in.y"), fill={"in.y": -1})
    assert rows.batch.points[:, 1].tolist() == [2, -1, -1, -1, -1, -1, -1]
    assert rows.missing_counts == {"in.y": 6}
    assert rejections == {
        6: "field: the row has a value in 'in.y' that is not a number",
        8: "field: the row has no value in 'x'",
    }


@both_formats
def test_one_field_may_hold_an_embedding(format):
    vectors = [[1, 2.5, 3], [1, 2], None, [1, None, 3], 7, "[4, 5, 6]"]
    records = [*({"x": vector, "w": index} for index, vector in enumerate(vectors)), {"x": [0, 0, 0]}]
    rows, rejections, _ = read_records(records, format, dimensions=3, weight_field="w")
    assert (rows.batch.points.tolist(), rows.batch.weights.tolist()) == ([[1, 2.5, 3], [4, 5, 6]], [0, 5])
    assert rejections.keys() == {1, 2, 3, 4, 6}


def test_a_time_is_iso_text_or_an_epoch_number():
    times = ["1970-01-02T00:00:01.5Z", "1970-01-02T01:00+01:00[Europe/Oslo]", 2500, 1_700_000_000]
    records = [{"x": 0, "at": value} for value in (*times, "15m", True, [1], 10**400)]
    rows, rejections, _ = read_records(records, time_field="at", time_unit="ms")
    assert (rows.batch.times.tolist(), rejections.keys()) == ([86_401.5, 86_400, 2.5], {3, 4, 5, 6, 7})
    assert rejections[3].endswith("use --time-unit s")

    rows, rejections, _ = read_records(records, time_field="at")
    assert rows.batch.times.tolist() == [86_401.5, 86_400, 1_700_000_000]
    assert rejections[2].endswith("give --time-unit")

    native = msgpack.packb({"x": 0, "at": datetime.fromtimestamp(9, UTC)}, datetime=True)
    assert read_records([native], "msgpack", time_field="at")[0].batch.times.tolist() == [9]


def test_ids_keep_their_type_and_groups_are_text():
    ids = [1, "1", 2**63 - 1, 2.0, "x" * 257, "\ud800", None, {"a": 1}]
    rows, rejections, _ = read_records([{"x": 0, "id": value} for value in ids], id_field="id")
    assert (rows.batch.ids.take(np.arange(4)).tolist(), rejections.keys()) == (
        [1, "1", 2**63 - 1, 2],
        {4, 5, 6, 7},
    )
    groups = [" Oslo", 7, 7.0, 7.5, True, "007", "", None, ["a"], "\ud800"]
    rows, rejections, _ = read_records([{"x": 0, "g": value} for value in groups], group_by="g")
    assert rows.batch.groups.to_list() == ["Oslo", "7", "7", "7.5", "true", "007", None, None, None, None]
    assert not rejections


@both_formats
def test_where_skips_rows_of_any_shape_without_rejecting_them(format):
    records = [
        {"x": 0, "kind": "ride", "n": 1},
        {"x": 1, "kind": "walk", "n": "1"},
        {"x": 2, "kind": "ride", "n": 2},
        {"kind": "login", "n": 1},
        {"x": "text", "kind": "note", "n": 1},
        {"x": 3, "kind": {"a": 1}, "n": 1},
        {"x": 4, "n": 1},
        {"kind": "ride", "n": 1.0},
    ]
    rows, rejections, excluded = read_records(records, format, where={"kind": ("ride", "walk"), "n": ("1",)})
    assert (rows.batch.points.tolist(), rejections.keys(), excluded.filtered_count) == ([[0], [1]], {7}, 5)
    rows, _, excluded = read_records(records, format, conditions=("kind!=ride", "x>=1"))
    assert (rows.batch.points.tolist(), excluded.filtered_count) == ([[1], [3], [4]], 5)


@pytest.mark.parametrize(
    "record",
    [
        {"a": {"b": {"c": 5}}},
        {"a.b.c": 5},
        {"a.b": {"c": 5}},
        {"a": {"b.c": 5, "b": {}}},
        {"a": 1, "a.b.c": 5},
    ],
)
def test_a_dot_enters_an_object_or_is_part_of_a_name(record):
    rows, _, _ = read_records([record | {"x": 1}], dimensions=2, fields=("x", "a.b.c"))
    assert rows.batch.points.tolist() == [[1, 5]]


def test_field_names_may_hold_quotes_or_prefix_each_other():
    rows, _, _ = read_records(
        [{'5" disk': 1, "a": 2, "a.b": 3}], dimensions=3, fields=('5" disk', "a", "a.b")
    )
    assert rows.batch.points.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("fields", [("a", "a"), ("a", ""), ("a", "@key"), ("a", "b." * 20 + "c")])
def test_unreadable_fields_are_an_error(fields):
    with pytest.raises(InvalidInput, match=r"field|@key"):
        Layout(dimensions=2, fields=fields).validate_message_fields()


VALUES = (
    st.none()
    | st.booleans()
    | st.integers(-5, 5)
    | st.floats()
    | st.sampled_from(["a", "7", "?", "2026-01-01", [], [1], {}, {"double": 1.5}])
)
RECORDS = st.dictionaries(st.sampled_from("xwtigk"), VALUES).map(
    lambda changes: {"x": 1, "w": 2, "t": 3, "i": 4, "g": "b", "k": "a"} | changes
)


def list_rows(rows):
    batch = rows.batch
    ids = batch.ids.take(np.arange(len(batch)))
    return list(
        zip(*(c.tolist() for c in (batch.points, batch.weights, batch.times, ids)), batch.groups, strict=True)
    )


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(RECORDS, min_size=1, max_size=6), st.sampled_from(list(ENCODERS)))
def test_a_record_has_the_same_outcome_alone_as_in_a_batch(records, format):
    layout = {"weight_field": "w", "time_field": "t", "time_unit": "s", "id_field": "i", "group_by": "g"}
    layout |= {"where": {"k": ("a",)}, "fill": {"w": 1}}
    rows, rejections, excluded = read_records(records, format, **layout)
    assert excluded.filtered_count == sum(record["k"] != "a" for record in records)
    assert len(rows.batch) + len(rejections) + excluded.filtered_count == len(records)
    alone = [read_records([record], format, **layout) for record in records]
    assert list_rows(rows) == [row for result in alone for row in list_rows(result[0])]
    assert rejections == {offset: result[1][0] for offset, result in enumerate(alone) if result[1]}


@pytest.mark.parametrize("odd_value", [1.5, "1.5"])
def test_rows_keep_their_order_and_offsets_across_joined_chunks(monkeypatch, odd_value):
    monkeypatch.setattr("stream_coreset.formats.messages.records.MAX_CHUNK_VALUES", 512)
    records = [{"x": index, "y": 1.5} for index in range(5000)]
    records[700], records[4500] = b"not JSON", {"x": 4500, "y": odd_value}
    decoder = RecordDecoder(Layout(format="json", dimensions=2, fields=("x", "y")))
    values = [record if isinstance(record, bytes) else json.dumps(record).encode() for record in records]
    rejection, *blocks = decoder.decode(values)
    assert rejection.message_index == 700
    assert len(blocks) < 5
    expected = [index for index in range(5000) if index != 700]
    assert [x for block in blocks for x in block.frame["x"]] == expected
    assert [index for block in blocks for index in block.origins.message_indices] == expected
