"""Exporting a stream to a summary file, and importing one: as a restore, or merged into a running stream."""

import hashlib
import sys
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from stream_coreset.errors import InvalidInput
from stream_coreset.service.ingest.changelog import Stream
from stream_coreset.service.ingest.erased_rows import select_topic_tag
from stream_coreset.service.ingest.partition import IngestLimits, PartitionIngest
from stream_coreset.service.lifecycle.erasure import (
    collect_erasures,
    get_row_naming,
    record_erasure,
    share_erasures,
)
from stream_coreset.service.lifecycle.file_conversion import convert_file_stream
from stream_coreset.service.lifecycle.stored_stream import AppliedErasure, StoredPartition, StoredStream
from stream_coreset.settings import DEFAULT_MAX_GROUPS, MAX_GROUPS
from stream_coreset.storage.checkpoints import generate_next_epoch
from stream_coreset.storage.envelope import check_integrity
from stream_coreset.storage.erasures import encode_erasures
from stream_coreset.storage.exports import ExportMetadata, encode_export, read_export_metadata
from stream_coreset.storage.history import OffsetRange, Provenance
from stream_coreset.storage.snapshots import StreamDefinition
from stream_coreset.storage.summary import load_stream
from stream_coreset.summary.conversion import tag_offset_ids
from stream_coreset.summary.erasure.streams import ErasureResult, apply_erasures, get_erasures
from stream_coreset.summary.feature_arguments import check_same_schema
from stream_coreset.summary.groups import GroupedStream, get_overall_stream, list_states
from stream_coreset.summary.sources import count_repeated_sources, get_source_files, record_own_file

_DIGEST_LENGTH = 24


class ImportResult(NamedTuple):
    """`notes` say what the user should know of the result, such as that some counts are estimates."""

    outcome: Literal["restored", "merged", "repeated"]
    row_count: int
    notes: Sequence[str] = ()


def export_stream(stored: StoredStream, model: bytes | None = None) -> bytes:
    """Return the summary file of all partitions. It consumes the streams of `stored`."""
    origin = stored.require_origin()
    merged = merge_streams(partition.stream for partition in stored.partitions.values())
    _set_columns(merged, origin.definition.layout.columns or None)
    if isinstance(merged, GroupedStream):
        merged.max_groups = max(DEFAULT_MAX_GROUPS, len(merged.groups))
    positions = {index: partition.position for index, partition in stored.partitions.items()}
    return encode_export(merged, ExportMetadata(origin=origin, positions=positions, model=model))


def merge_streams(streams: Iterable[Stream]) -> Stream:
    """Merge the other streams into the first, and return it."""
    merged: Any
    merged, *others = streams
    for stream in others:
        merged.merge(stream)
    return merged  # type: ignore[no-any-return]


def import_summary(stored: StoredStream, data: bytes, file_name: str) -> ImportResult:
    """Add the summary file `data` to `stored`, unless it was added before.

    Raises `InvalidInput` if the file is damaged, newer or incompatible, or holds rows that are counted.
    """
    stream, metadata = load_stream(data, file_name), read_export_metadata(data)
    digest = hashlib.sha256(data).hexdigest()[:_DIGEST_LENGTH]
    if stored.origin is not None and digest in stored.origin.provenance.digests:
        return ImportResult("repeated", 0)
    if stored.origin is None and metadata is None:
        raise InvalidInput(
            f"there is no stream called {stored.name}, and {file_name} is not an export, so it does not say "
            "how to read a topic: start `stream-coreset ingest` first"
        )
    provenance = Provenance(digests=(digest,))
    try:
        if stored.origin is None and metadata is not None:
            result = _restore_stream(stored, stream, metadata)
        else:
            record_own_file(stream, data)
            result = _merge_file(stored, stream, metadata)
            provenance = provenance.merge(metadata.provenance if metadata else Provenance())
    except InvalidInput as error:
        raise InvalidInput(f"{file_name} cannot be imported into {stored.name}: {error}") from None
    provenance = stored.require_origin().provenance.merge(provenance)
    stored.record_event("import", f"{result.outcome} {result.row_count:,} rows", provenance=provenance)
    return result


def _restore_stream(stored: StoredStream, stream: Stream, metadata: ExportMetadata) -> ImportResult:
    """Put all rows in partition 0, and give every partition its exported offset."""
    origin = metadata.origin
    if 0 not in metadata.positions:
        raise InvalidInput("it records no offset for partition 0")
    _check_export(origin.definition, stream)
    stored.origin = replace(origin, epoch=generate_next_epoch(max(stored.last_epoch, origin.epoch)))
    limits, file_erasures = IngestLimits(max_groups=MAX_GROUPS), get_erasures(stream)
    for index, position in sorted(metadata.positions.items()):
        rows = PartitionIngest.from_origin(origin, index, limits=limits).stream if index else stream
        stored.partitions[index] = StoredPartition(rows, position, is_restored=True)
    _set_columns(stream, None)
    stored.restored_model = metadata.model
    erased = share_erasures(stored)
    if collect_erasures(stored) != file_erasures:
        _record_imported_erasure(stored, erased)
    return ImportResult("restored", stream.count)


def _merge_file(stored: StoredStream, stream: Stream, metadata: ExportMetadata | None) -> ImportResult:
    origin, partition = stored.require_origin(), stored.partitions[0]
    _reject_counted_rows(stored, stream, metadata)
    stream, notes = convert_file_stream(stream, origin)
    if metadata is not None and (topic_id := metadata.topic_id) != partition.position.topic_id:
        if tag := select_topic_tag(metadata.origin.definition.layout, topic_id):
            stream = tag_offset_ids(stream, tag)
        if metadata.origin.definition.topic == origin.definition.topic:
            notes.append(
                "the file counts another topic of the same name. If this stream's topic is a copy of it, "
                "rows that both have read are counted twice: `reset`, `import`, then `ingest --from-end`"
            )
    known, naming = collect_erasures(stored), get_row_naming(stored, partition)
    if removed_count := apply_erasures(stream, known, naming).removed_count:
        notes.append(f"{removed_count:,} of the file's rows were erased from the stream, and are left out")
    if (registry := get_erasures(stream)) != known:
        stored.erasures = encode_erasures(registry)
        _record_imported_erasure(stored, share_erasures(stored))
    _set_columns(stream, None)
    merge_streams([partition.stream, stream])
    return ImportResult("merged", stream.count, notes)


def _record_imported_erasure(stored: StoredStream, erased: ErasureResult) -> None:
    registry = collect_erasures(stored)
    is_by_id = not registry.filters and not registry.has_hashes("groups")
    record_erasure(stored, AppliedErasure(erased, is_by_id=is_by_id))


def _reject_counted_rows(stored: StoredStream, stream: Stream, metadata: ExportMetadata | None) -> None:
    origin = stored.require_origin()
    # The stream will go on to count every later offset of its own topic.
    own_ranges = tuple(
        OffsetRange(
            origin.definition.topic, item.position.topic_id, index, item.position.progress.start, sys.maxsize
        )
        for index, item in stored.partitions.items()
    )
    counted = origin.provenance.merge(Provenance(own_ranges))
    if metadata is not None and (overlap := counted.describe_overlap(metadata.provenance)):
        raise InvalidInput(
            f"both count {overlap}. To replace the stream by the file, run `stream-coreset reset "
            f"{stored.name}` and import it again"
        )
    counted_files = [file for item in stored.partitions.values() for file in get_source_files(item.stream)]
    if repeated_count := count_repeated_sources(counted_files, files := get_source_files(stream)):
        raise InvalidInput(
            f"{repeated_count:,} of its {len(files):,} data file(s) were imported before, in another "
            "summary. Summarize only the new files"
        )


def _check_export(definition: StreamDefinition, stream: Stream) -> None:
    """Raise `InvalidInput` unless the stream in an export is the one that its `definition` describes."""
    layout, overall = definition.layout, get_overall_stream(stream)
    check_integrity(
        isinstance(stream, GroupedStream) == (layout.group_by is not None)
        and overall.settings == definition.settings
        and (layout.schema is not None or overall.dimensions in (None, layout.dimensions)),
        "its rows have other settings than it records",
    )
    check_same_schema(layout.schema, overall.schema)


def _set_columns(stream: Stream, columns: tuple[str, ...] | None) -> None:
    """A file names its coordinates in the stream. A live stream names them in its layout only."""
    for state in list_states(stream):
        state.columns = columns
