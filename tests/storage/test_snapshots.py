import msgspec
import numpy as np
import pytest

from stream_coreset.errors import CorruptData, NewerFormat
from stream_coreset.storage.chunks import MAX_CHUNK_BYTES, RecordChecksums, split_payload
from stream_coreset.storage.snapshots import (
    VERSION,
    GroupTotals,
    IngestProgress,
    SnapshotCollector,
    SnapshotKey,
    SnapshotManifest,
)


def build_manifest(**fields) -> SnapshotManifest:
    return SnapshotManifest(**{"epoch": 1, "partition": 3, "partitions": 4, "published": 0.0} | fields)


def build_records(checksums: RecordChecksums, sections: dict, group_counts: dict | None = None) -> list:
    """Payloads by (group, pane), counts by group, and the manifest. None removes one."""
    records = []
    for section_key, payload in sections.items():
        chunks = [] if payload is None else split_payload(payload)
        records += checksums.write_chunks(
            lambda part, section_key=section_key: SnapshotKey(3, *section_key, part).encode(), chunks
        )
    for group, count in (group_counts or {}).items():
        records.append(
            checksums.track_record(
                SnapshotKey(3, group).encode(), count and msgspec.msgpack.encode(GroupTotals(count))
            )
        )
    return [*records, build_manifest(checksum=checksums.checksum).to_record()]


def collect_snapshot(collector: SnapshotCollector, records: list):
    *before, snapshot = [collector.add_record(*record) for record in records]
    assert before == [None] * len(before)
    return snapshot


def test_a_payload_appears_whole_with_its_manifest_as_it_grows_and_shrinks():
    checksums, collector = RecordChecksums(), SnapshotCollector()
    for size in (0, 1, MAX_CHUNK_BYTES + 1, 3 * MAX_CHUNK_BYTES, MAX_CHUNK_BYTES):
        payload = np.random.default_rng(size).bytes(size)
        snapshot = collect_snapshot(collector, build_records(checksums, {(None, None): payload}))
        assert snapshot.overall.sections[None].payload == payload


def test_a_manifest_whose_parts_were_compacted_away_or_replaced_is_skipped():
    checksums, collector = RecordChecksums(), SnapshotCollector()
    old, new = (
        build_records(checksums, {(None, None): letter * (MAX_CHUNK_BYTES + 1)}) for letter in (b"a", b"b")
    )
    assert collect_snapshot(collector, [old[0], old[2], new[1], old[2]]) is None
    assert collector.mismatched_partitions == {3}
    assert collect_snapshot(collector, [new[0], new[2]]).overall.sections[None].payload == b"b" * (
        MAX_CHUNK_BYTES + 1
    )
    assert collector.mismatched_partitions == set()
    assert collect_snapshot(collector, [(new[1].key, None), new[2]]) is None


def test_values_under_each_others_keys_fail_the_checksum():
    one, two, last = build_records(RecordChecksums(), {("a", None): b"1", ("b", None): b"2"})
    assert collect_snapshot(SnapshotCollector(), [(one.key, two.value), (two.key, one.value), last]) is None


def test_what_did_not_change_is_the_same_object_and_an_earlier_snapshot_stays_as_it_was():
    checksums, collector = RecordChecksums(), SnapshotCollector()
    section_keys = [(group, pane) for group in (None, "Oslo", "Rome", "") for pane in (None, "60@0", "60@60")]
    payloads = {
        section_key: msgspec.msgpack.encode({"count": index})
        for index, section_key in enumerate(section_keys)
    }
    first = collect_snapshot(collector, build_records(checksums, payloads, {"Oslo": 5, "Rome": 6, "": 7}))
    changes = {("Oslo", "60@0"): None, ("Oslo", None): b"new"} | {p: None for p in section_keys if p[0] == ""}
    second = collect_snapshot(collector, build_records(checksums, changes, {"Oslo": 8, "": None}))

    assert second.overall is first.overall
    assert second.groups["Rome"] is first.groups["Rome"]
    assert second.groups["Oslo"].sections["60@60"] is first.groups["Oslo"].sections["60@60"]
    assert second.count_group_rows() == {"Oslo": 8, "Rome": 6}
    assert second.groups["Oslo"].sections.keys() == {None, "60@60"}
    assert {pane: s.count for pane, s in first.groups["Oslo"].sections.items()} == {
        None: 3,
        "60@0": 4,
        "60@60": 5,
    }
    assert collect_snapshot(collector, build_records(checksums, {})).groups is second.groups


def test_a_reset_outranks_a_replaced_topic_which_outranks_any_offset():
    far, replaced = (
        build_manifest(progress=IngestProgress(offset=10**9)),
        build_manifest(progress=IngestProgress(recreated=1)),
    )
    assert build_manifest().rank < far.rank < replaced.rank < build_manifest(epoch=2).rank


@pytest.mark.parametrize(
    ("key", "value", "error"),
    [
        (None, b"x", CorruptData),
        (b"\x91" * 10_000, b"x", CorruptData),
        (SnapshotKey(0).encode(), b"\xc1", CorruptData),
        (SnapshotKey(0, "Oslo").encode(), b"\xc1", CorruptData),
        (SnapshotKey(0).encode(), msgspec.msgpack.encode({"version": VERSION}), CorruptData),
        (
            SnapshotKey(0).encode(),
            msgspec.msgpack.encode({"version": VERSION + 1, "epoch": "new"}),
            NewerFormat,
        ),
    ],
    ids=range(6),
)
def test_foreign_records_raise_library_errors(key, value, error):
    with pytest.raises(error):
        SnapshotCollector().add_record(key, value)
