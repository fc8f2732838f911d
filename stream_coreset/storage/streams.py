"""A stream's state in msgpack: a small header, and named segments that are immutable once written.

The segments are the sealed panes, those of each tree, and the hashes of erasures. A checkpoint writes only
the header and the segments whose names are new, so every name has the generation, which an erasure raises.
"""

from collections.abc import Mapping
from functools import partial
from typing import Annotated

import msgspec
from msgspec.structs import astuple

from stream_coreset.schema.column_types import FeatureOptions, FeatureSchema
from stream_coreset.settings import Settings
from stream_coreset.storage.envelope import (
    check_integrity,
    decode_envelope,
    encode_envelope,
    report_as_corrupt,
)
from stream_coreset.storage.erasures import decode_erasures, encode_erasures
from stream_coreset.storage.rows import Count, pack_settings
from stream_coreset.storage.trees import SegmentEncoders, get_segment
from stream_coreset.storage.windows import StoredWindows, pack_windows, restore_windows
from stream_coreset.summary.id_bounds import IdBounds
from stream_coreset.summary.sources import SourceFile
from stream_coreset.summary.stream import CoresetStream, get_state, wrap_state

_ERASURES_SEGMENT, _UNGROUPED_PREFIX = "erasures", "ungrouped/"


class _StoredFiles(msgspec.Struct):
    files: tuple[SourceFile, ...]


class _StoredStreamHead(StoredWindows, kw_only=True):
    settings: Settings
    seed: int
    count: Count
    dimensions: int | None
    columns: tuple[str, ...] | None
    given_ids: bool = True  # version 1 does not record it, so a merge keeps its ids
    schema: FeatureSchema | None = None
    feature_options: FeatureOptions | None = None
    id_bounds: IdBounds | None = None
    generation: Count = 0
    erased: Annotated[int, msgspec.Meta(ge=-(2**61), le=2**61)] = 0  # see `StreamState.next_id`
    has_erasures: bool = False
    source_file_count: Count = 0
    ungrouped_head: bytes | None = None  # of `StreamState.ungrouped`


def split_stream(stream: CoresetStream) -> tuple[bytes, SegmentEncoders]:
    """Return the header, and by name an encoder for each segment, valid until the stream next changes."""
    state = get_state(stream)
    segments: SegmentEncoders = {}
    fields = {
        "settings": pack_settings(stream.settings),
        "seed": stream.seed,
        "count": stream.count,
        "dimensions": stream.dimensions,
        "columns": stream.columns,
        "given_ids": state.has_given_ids,
        **pack_windows(state, segments),
    }
    if state.sampler.schema:
        fields["schema"] = msgspec.to_builtins(state.sampler.schema)
    if state.feature_options:
        fields["feature_options"] = msgspec.to_builtins(state.feature_options)
    if state.id_bounds.row_count:
        fields["id_bounds"] = tuple(state.id_bounds)
    if state.generation or state.erased_count:
        fields |= {"generation": state.generation, "erased": state.erased_count}
    if state.erasures:
        fields["has_erasures"], segments[_ERASURES_SEGMENT] = True, partial(encode_erasures, state.erasures)
    if files := state.source_files:
        fields["source_file_count"] = len(files)
        segments[f"files/{len(files)}"] = partial(
            encode_envelope, "files", {"files": list(map(astuple, files))}
        )
    if state.ungrouped:
        fields["ungrouped_head"], nested = split_stream(wrap_state(state.ungrouped))
        segments |= {_UNGROUPED_PREFIX + name: encode for name, encode in nested.items()}
    prefix = _format_generation_prefix(state.generation)
    return encode_envelope("stream-head", fields), {
        prefix + name: encode for name, encode in segments.items()
    }


def join_stream(head: bytes, segments: Mapping[str, bytes]) -> CoresetStream:
    """Rebuild a stream from the results of `split_stream`. Raises `CorruptData` or `NewerFormat`."""
    stored = decode_envelope(head, "stream-head", _StoredStreamHead)
    with report_as_corrupt():
        stream = CoresetStream(
            **msgspec.structs.asdict(stored.settings),
            seed=stored.seed,
            dimensions=stored.dimensions,
            features=stored.schema or stored.feature_options,
        )
    state = get_state(stream)
    state.count, state.columns = stored.count, stored.columns
    state.generation, state.erased_count = stored.generation, stored.erased
    state.has_given_ids = stored.given_ids and state.next_id > 0
    state.feature_options, state.id_bounds = stored.feature_options, stored.id_bounds or IdBounds()
    segments = _select_segments(segments, _format_generation_prefix(stored.generation))
    restore_windows(state, stored, segments)
    if stored.has_erasures:
        state.erasures = decode_erasures(get_segment(segments, _ERASURES_SEGMENT))
    if stored.source_file_count:
        segment = get_segment(segments, f"files/{stored.source_file_count}")
        state.source_files = decode_envelope(segment, "files", _StoredFiles).files
    if stored.ungrouped_head:
        nested = decode_envelope(stored.ungrouped_head, "stream-head", _StoredStreamHead)
        check_integrity(
            not nested.ungrouped_head
            and (nested.settings, nested.dimensions, nested.schema)
            == (stored.settings, stored.dimensions, stored.schema),
            "its ungrouped rows have other settings or columns",
        )
        state.ungrouped = get_state(
            join_stream(stored.ungrouped_head, _select_segments(segments, _UNGROUPED_PREFIX))
        )
    return wrap_state(state)


def _format_generation_prefix(generation: int) -> str:
    return f"g{generation}/" if generation else ""


def _select_segments(segments: Mapping[str, bytes], prefix: str) -> dict[str, bytes]:
    return {name.removeprefix(prefix): data for name, data in segments.items() if name.startswith(prefix)}
