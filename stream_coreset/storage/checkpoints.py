"""Checkpoints: a partition's streams and its next offset, as records of a compacted topic.

A key is the msgpack array [group, segment, part], where a nil group is the overall stream. The manifest,
under [nil, nil, nil], is the last record of every transaction. Its envelope has a version and a CRC, and its
`checksum` covers all the other records, except the hashes of erased rows in partition 0. Those outlive a
reset, and have their own envelope.
"""

import time
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from stream_coreset.errors import CorruptData
from stream_coreset.storage.chunks import KeyedRecord, RecordChecksums, split_payload
from stream_coreset.storage.envelope import decode_envelope, encode_envelope, read_envelope_kind
from stream_coreset.storage.history import Count, Provenance, StreamEvent
from stream_coreset.storage.snapshots import IngestProgress, StreamDefinition
from stream_coreset.storage.versions import DECODE_ERRORS

MANIFEST_KEY = msgspec.msgpack.encode([None, None, None])
# An operation locks a partition with an uncommitted tombstone under this key.
LOCK_KEY = msgspec.msgpack.encode([None, ":lock", 0])
_ERASURES_SEGMENT = ":erasures"


class StreamOrigin(msgspec.Struct, frozen=True, kw_only=True):
    """What all partitions share. Partition 0 sets it, the others copy it, and only operations change it."""

    epoch: Count
    definition: StreamDefinition
    partitions: Count  # of the input topic at creation, or at the last move
    from_end: bool = False
    start_option: str = ""  # the option of `ingest` that gave `start_offsets`
    start_offsets: tuple[Count, ...] = ()  # by partition
    history: tuple[StreamEvent, ...] = ()
    earlier_definitions: tuple[StreamDefinition, ...] = ()  # workers may still be started with their options
    provenance: Provenance = Provenance()  # of the rows that did not come from the current input
    has_erasures: bool = False


class CheckpointManifest(msgspec.Struct, frozen=True, kw_only=True):
    origin: StreamOrigin
    topic_id: str
    progress: IngestProgress
    checksum: Count  # see `RecordChecksums`
    snapshot_checksum: Count  # of the snapshot written with it, which need not be written again if intact
    input_cluster: str = ""
    is_restored: bool = False  # written by `import`, and not yet by a worker


class ResetMarker(msgspec.Struct, frozen=True, kw_only=True):
    """The record that replaces the manifest after a reset."""

    epoch: Count
    has_erasures: bool = False


class Checkpoint(NamedTuple):
    manifest: CheckpointManifest
    segments: dict[str | None, dict[str, bytes]]  # by group and name
    checksums: RecordChecksums


def generate_next_epoch(last_epoch: int) -> int:
    """Return a higher epoch. It follows the clock, so it also exceeds the epochs of deleted topics."""
    return max(last_epoch + 1, time.time_ns() // 1_000_000)


def encode_segment_key(group: str | None, name: str, part: int) -> bytes:
    return msgspec.msgpack.encode([group, name, part])


def encode_manifest(manifest: CheckpointManifest | ResetMarker) -> KeyedRecord:
    kind = "cleared" if isinstance(manifest, ResetMarker) else "checkpoint"
    return KeyedRecord(MANIFEST_KEY, encode_envelope(kind, msgspec.to_builtins(manifest)))


def decode_manifest(value: bytes) -> CheckpointManifest | ResetMarker:
    if read_envelope_kind(value) == "cleared":
        return decode_envelope(value, "cleared", ResetMarker)
    return decode_envelope(value, "checkpoint", CheckpointManifest)


def encode_erasure_records(payload: bytes) -> list[KeyedRecord]:
    """Return the records of state partition 0 that store the hashes of erased rows."""
    parts = enumerate(split_payload(payload))
    return [KeyedRecord(encode_segment_key(None, _ERASURES_SEGMENT, index), part) for index, part in parts]


def select_erasure_records(records: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    selected: dict[bytes, bytes] = {}
    while (key := encode_segment_key(None, _ERASURES_SEGMENT, len(selected))) in records:
        selected[key] = records[key]
    return selected


def assemble_erasures(records: Mapping[bytes, bytes], is_expected: bool) -> bytes | None:
    """Return the payload of `encode_erasure_records` from the latest values of state partition 0."""
    payload = b"".join(select_erasure_records(records).values())
    if is_expected and not payload:
        raise CorruptData("the hashes of its erased rows are gone")
    return payload or None


def assemble_checkpoint(records: Mapping[bytes, bytes]) -> Checkpoint | None:
    """Return the checkpoint in `records`, a state partition's latest value for each key, if it has one."""
    if not records:
        return None
    if MANIFEST_KEY not in records:
        raise CorruptData("the checkpoint has no manifest")
    manifest = decode_manifest(records[MANIFEST_KEY])
    if isinstance(manifest, ResetMarker):
        return None
    other_keys = {MANIFEST_KEY, *select_erasure_records(records)}
    segment_records = [(key, value) for key, value in records.items() if key not in other_keys]
    checksums = RecordChecksums(segment_records)
    if checksums.checksum != manifest.checksum:
        raise CorruptData("its records do not match its checksum: one is missing or damaged")
    parts: defaultdict[tuple[str | None, str], dict[int, bytes]] = defaultdict(dict)
    try:
        for key, value in segment_records:
            group, name, index = msgspec.msgpack.decode(key, type=tuple[str | None, str, int])
            parts[group, name][index] = value
    except DECODE_ERRORS as error:
        raise CorruptData(f"a key of the checkpoint is damaged: {error}") from None
    segments: dict[str | None, dict[str, bytes]] = {None: {}}
    for (group, name), chunks in parts.items():
        segments.setdefault(group, {})[name] = b"".join(chunks[index] for index in sorted(chunks))
    return Checkpoint(manifest, segments, checksums)
