"""The records that bring the snapshot and state topics up to date with a partition's streams."""

from collections.abc import Callable, Hashable, Iterable
from functools import cache, partial

import msgspec

from stream_coreset.storage import checkpoints, chunks
from stream_coreset.storage.checkpoints import Checkpoint
from stream_coreset.storage.chunks import KeyedRecord, RecordChecksums
from stream_coreset.storage.groups import StoredMember, encode_entry, encode_overflow, join_groups
from stream_coreset.storage.log_chunks import split_log
from stream_coreset.storage.log_index import LOG_PREFIX
from stream_coreset.storage.snapshots import GroupTotals, SnapshotKey
from stream_coreset.storage.streams import join_stream, split_stream
from stream_coreset.storage.summary import dumps
from stream_coreset.storage.trees import SegmentEncoders
from stream_coreset.summary.grouping.overflow import Overflow
from stream_coreset.summary.grouping.store import Group
from stream_coreset.summary.groups import (
    GroupedStream,
    assemble_grouped_stream,
    get_group_store,
    get_overall_stream,
)
from stream_coreset.summary.stream import CoresetStream, get_state, wrap_state
from stream_coreset.summary.stream_state import StreamState

Stream = CoresetStream | GroupedStream
# By segment name, a function that returns the values of its records.
PartEncoders = dict[str, Callable[[], list[bytes]]]

# These two segments are rewritten. The others are written once, and no name of theirs begins with a colon.
_HEAD_SEGMENT, _ENTRY_SEGMENT = ":head", ":entry"


class _ChangeTracker:
    """Finds what changed since the last call, apart from the row log."""

    def __init__(self) -> None:
        self._overall_revision: Hashable = None
        self._group_revisions: dict[str, Hashable] = {}

    def check_overall(self, stream: Stream) -> StreamState | None:
        """Return the overall state if it changed."""
        state = get_state(get_overall_stream(stream))
        previous, self._overall_revision = self._overall_revision, (state, state.revision)
        return None if previous == self._overall_revision else state

    def collect_groups(self, stream: Stream) -> tuple[list[Group], list[str]]:
        """Return the new or changed groups, and the names of those that were removed."""
        groups = get_group_store(stream).groups if isinstance(stream, GroupedStream) else {}
        previous = self._group_revisions
        # The group itself is compared too, since a removed one can be created again under its name.
        self._group_revisions = {name: (group, group.revision) for name, group in groups.items()}
        changed = [
            group for name, group in groups.items() if previous.get(name) != self._group_revisions[name]
        ]
        return changed, [name for name in previous if name not in groups]

    def mark_changed(self, names: Iterable[str]) -> None:
        self._group_revisions |= dict.fromkeys(names)


class SnapshotWriter:
    """Writes each section when it changes, each segment of the log once, and tombstones for what is gone."""

    def __init__(self, partition: int, published: RecordChecksums | None = None) -> None:
        """`published` describes the records that the snapshot topic already has for the partition."""
        self.checksums = published or RecordChecksums()
        self.all_time_checksums: list[int] = []
        self._partition = partition
        self._tracker = _ChangeTracker()
        self._section_revisions: dict[str | None, dict[str | None, object]] = {}
        self._log_names: set[str] = set()

    def mark_published(self, stream: Stream) -> None:
        """Mark everything as written, except the overall all-time section, whose CRCs the manifest needs."""
        states: dict[str | None, StreamState | None] = {None: get_state(get_overall_stream(stream))}
        states |= {group.name: group.state for group in self._tracker.collect_groups(stream)[0]}
        for name, state in states.items():
            sections = state.list_sections() if state else {}
            self._section_revisions[name] = {pane: section.revision for pane, section in sections.items()}
        self._section_revisions[None].pop(None, None)
        self._log_names = set(list_log_segments(stream))

    def build_records(self, stream: Stream, log_segments: PartEncoders) -> list[KeyedRecord]:
        """`log_segments` is the result of `list_log_segments`."""
        # Records from before the first snapshot belong to an unknown state.
        records = [] if self._section_revisions else self.checksums.delete_all()
        changed, removed = self._tracker.collect_groups(stream)
        for name in removed:
            records += [*self._write_sections(name, None), self._write_totals(name, None)]
            del self._section_revisions[name]
        if overall := self._tracker.check_overall(stream):
            records += self._write_sections(None, overall)
        for group in changed:
            state = group.state
            times = (state.oldest, state.newest) if state else (None, None)
            totals = GroupTotals(group.unlogged_count, *times, group.code, group.missed)
            records += self._write_sections(group.name, state)
            records.append(self._write_totals(group.name, msgspec.msgpack.encode(totals)))
        records += _write_new_segments(partial(self._write_section, None), log_segments, self._log_names)
        self._log_names = set(log_segments)
        return records

    def _write_sections(self, group: str | None, state: StreamState | None) -> list[KeyedRecord]:
        previous, sections = self._section_revisions.get(group, {}), state.list_sections() if state else {}
        self._section_revisions[group] = {pane: section.revision for pane, section in sections.items()}
        records = []
        for pane, section in sections.items():
            if pane not in previous or previous[pane] != section.revision:
                records += self._write_section(
                    group, pane, chunks.split_payload(dumps(section.build_coreset()))
                )
        for pane in previous:
            if pane not in sections:
                records += self._write_section(group, pane, [])
        return records

    def _write_totals(self, group: str, value: bytes | None) -> KeyedRecord:
        return self.checksums.track_record(SnapshotKey(self._partition, group).encode(), value)

    def _write_section(self, group: str | None, pane: str | None, parts: list[bytes]) -> list[KeyedRecord]:
        if group is None and pane is None:
            self.all_time_checksums = [chunks.compute_checksum(part) for part in parts]
        return self.checksums.write_chunks(
            lambda part_index: SnapshotKey(self._partition, group, pane, part_index).encode(), parts
        )


class CheckpointWriter:
    """Writes each segment of a stream once, and a tombstone when the stream no longer has it."""

    def __init__(self) -> None:
        self.checksums = RecordChecksums()
        self._tracker = _ChangeTracker()
        self._segment_names: dict[str | None, set[str]] = {}
        self._log_names: set[str] = set()

    def load_stream(self, checkpoint: Checkpoint, max_groups: int) -> Stream:
        """Return the checkpoint's stream, and mark its segments as written."""
        members = {
            group: StoredMember(segments.get(_HEAD_SEGMENT, b""), segments, segments.get(_ENTRY_SEGMENT, b""))
            for group, segments in checkpoint.segments.items()
        }
        groups = {name: member for name, member in members.items() if name is not None}
        stream: Stream
        if checkpoint.manifest.origin.definition.layout.group_by is None:
            stream = join_stream(members[None].head, members[None].pieces)
        else:
            stream = assemble_grouped_stream(join_groups(members[None], groups), max_groups)
        self.checksums, self._log_names = checkpoint.checksums, set(list_log_segments(stream))
        self._segment_names = {
            group: {name for name in segments if not name.startswith((":", LOG_PREFIX))}
            for group, segments in checkpoint.segments.items()
        }
        self._tracker.check_overall(stream)
        self._tracker.collect_groups(stream)
        # Version 1 has no entries, so they are written with the next checkpoint.
        self._tracker.mark_changed(name for name, member in groups.items() if not member.entry)
        return stream

    def build_records(self, stream: Stream, log_segments: PartEncoders) -> list[KeyedRecord]:
        """`log_segments` is the result of `list_log_segments`."""
        records: list[KeyedRecord] = []
        changed, removed = self._tracker.collect_groups(stream)
        for name in removed:
            records += self._write_state(name, None) + self._write_segment(name, _ENTRY_SEGMENT, [])
            del self._segment_names[name]
        if overall := self._tracker.check_overall(stream):
            records += self._write_state(None, overall)
            if (overflow := get_overflow(stream)).count:
                records += self._write_segment(None, _ENTRY_SEGMENT, [encode_overflow(overflow)])
        for group in changed:
            records += self._write_state(group.name, group.state)
            records += self._write_segment(group.name, _ENTRY_SEGMENT, [encode_entry(group)])
        records += _write_new_segments(partial(self._write_segment, None), log_segments, self._log_names)
        self._log_names = set(log_segments)
        return records

    def _write_state(self, group: str | None, state: StreamState | None) -> list[KeyedRecord]:
        head, encoders = split_stream(wrap_state(state)) if state else (None, {})
        previous, self._segment_names[group] = self._segment_names.get(group, set()), set(encoders)
        records = _write_new_segments(
            partial(self._write_segment, group), _split_segments(encoders), previous
        )
        return records + self._write_segment(group, _HEAD_SEGMENT, chunks.split_payload(head) if head else [])

    def _write_segment(self, group: str | None, name: str, parts: list[bytes]) -> list[KeyedRecord]:
        return self.checksums.write_chunks(partial(checkpoints.encode_segment_key, group, name), parts)


def get_overflow(stream: Stream) -> Overflow:
    return get_group_store(stream).overflow if isinstance(stream, GroupedStream) else Overflow()


def list_log_segments(stream: Stream) -> PartEncoders:
    """Return the segments of the row log, for the caller to write to both topics. Each is encoded once."""
    if not isinstance(stream, GroupedStream):
        return {}
    log = get_group_store(stream).log
    log.mark_stored()
    return {name: cache(encode) for name, encode in _split_segments(split_log(log)).items()}


def _split_segments(encoders: SegmentEncoders) -> PartEncoders:
    def encode_parts(name: str) -> list[bytes]:
        return chunks.split_payload(encoders[name]())

    return {name: partial(encode_parts, name) for name in encoders}


def _write_new_segments(
    write_segment: Callable[[str, list[bytes]], list[KeyedRecord]],
    encoders: PartEncoders,
    written_names: set[str],
) -> list[KeyedRecord]:
    """Write the segments that are not in `written_names`, and delete those that are only there."""
    records = []
    for name, encode_segment in encoders.items():
        if name not in written_names:
            records += write_segment(name, encode_segment())
    for name in sorted(written_names.difference(encoders)):
        records += write_segment(name, [])
    return records
