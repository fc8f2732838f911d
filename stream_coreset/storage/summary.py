"""Save and load a coreset, a solution or a whole stream."""

from typing import Annotated, Any

import msgspec

from stream_coreset.distance_metrics import METRICS
from stream_coreset.errors import InvalidInput
from stream_coreset.schema.column_types import FeatureSchema
from stream_coreset.settings import Settings
from stream_coreset.storage.envelope import (
    check_integrity,
    decode_envelope,
    encode_envelope,
    has_envelope_prefix,
    read_envelope_kind,
)
from stream_coreset.storage.groups import StoredMember, encode_entry, encode_overflow, join_groups
from stream_coreset.storage.log_chunks import split_log
from stream_coreset.storage.rows import (
    StoredSample,
    Time,
    pack_sample,
    pack_settings,
    unpack_sample,
)
from stream_coreset.storage.solutions import (
    decode_detector,
    decode_solution,
    encode_detector,
    encode_solution,
    is_json_document,
)
from stream_coreset.storage.streams import join_stream, split_stream
from stream_coreset.summary.coreset import Coreset, get_sample
from stream_coreset.summary.detection.detector import Detector
from stream_coreset.summary.grouping.store import GroupStore
from stream_coreset.summary.groups import GroupedStream, assemble_grouped_stream, get_group_store
from stream_coreset.summary.scope import CoresetScope
from stream_coreset.summary.solution import Solution
from stream_coreset.summary.stream import CoresetStream, wrap_state

Serializable = CoresetStream | GroupedStream | Coreset | Solution | Detector


class _StoredCoreset(StoredSample):
    settings: Settings
    period: tuple[Time, Time] | None
    as_of: Time | None
    columns: tuple[str, ...] | None
    schema: FeatureSchema | None = None
    default_id_count: Annotated[int, msgspec.Meta(ge=0, le=2**62)] = 0


class _StoredStream(msgspec.Struct):
    head: bytes
    pieces: dict[str, bytes]


class _StoredGroups(msgspec.Struct):
    overall: StoredMember
    groups: dict[str, StoredMember]
    max_groups: int


def dumps(saved: Serializable) -> bytes:
    """Encode a stream, coreset, solution or detector as versioned, checksummed msgpack.

    A loaded stream continues as the original would. Ignored columns are not saved, so if one becomes a
    feature of a provisional schema, the saved rows have nulls for it.
    Raises `InvalidInput` for any other object, or for a metric without coordinates.
    """
    match saved:
        case CoresetStream():
            return encode_envelope("stream", _pack_stream(saved))
        case GroupedStream():
            return encode_envelope("groups", _pack_groups(get_group_store(saved), saved.max_groups))
        case Coreset():
            scope = msgspec.to_builtins(saved.scope)
            return encode_envelope(
                "coreset",
                {"settings": pack_settings(saved.settings), **pack_sample(get_sample(saved)), **scope},
            )
        case Solution():
            return encode_solution(saved)
        case Detector():
            return encode_detector(saved)
    raise InvalidInput(
        f"only a stream, a Coreset, a Solution or a Detector can be saved, not {type(saved).__name__}"
    )


def loads(data: bytes) -> Serializable:
    """Decode the result of `dumps`, or a solution saved as JSON. Raises `CorruptData` or `NewerFormat`."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise InvalidInput(f"loads takes bytes, such as path.read_bytes(), not a {type(data).__name__}")
    if is_json_document(data):
        return decode_solution(data)
    match read_envelope_kind(data):
        case "stream":
            return _unpack_stream(decode_envelope(data, "stream", _StoredStream))
        case "groups":
            groups = decode_envelope(data, "groups", _StoredGroups)
            return assemble_grouped_stream(join_groups(groups.overall, groups.groups), groups.max_groups)
        case "detector":
            return decode_detector(data)
        case "solution":
            return decode_solution(data)
    stored = decode_envelope(data, "coreset", _StoredCoreset)
    check_integrity(stored.settings.metric in METRICS, "its metric is not one that can be saved")
    scope = CoresetScope(stored.period, stored.as_of, stored.columns, stored.schema, stored.default_id_count)
    return Coreset(stored.settings, unpack_sample(stored, stored.settings, None, stored.schema), None, scope)


def load_stream(data: bytes, file_name: str) -> CoresetStream | GroupedStream:
    """Load the content of a summary file. Errors name `file_name`."""
    try:
        stream = loads(data)
    except InvalidInput as error:
        hint = "if it holds data, run `stream-coreset summarize` on it, with --summary to save a summary"
        cause = error if has_envelope_prefix(data) else hint
        raise type(error)(f"{file_name} is not a usable summary file: {cause}") from None
    if not isinstance(stream, CoresetStream | GroupedStream):
        raise InvalidInput(
            f"{file_name} holds a {type(stream).__name__}, not a stream: "
            "a summary file is written by `summarize --summary` or sc.dumps(stream)"
            + ("; pass a saved solution as --solution" if isinstance(stream, Solution) else "")
        )
    return stream


def _pack_stream(stream: CoresetStream) -> dict[str, Any]:
    head, segments = split_stream(stream)
    return {"head": head, "pieces": {name: encode() for name, encode in segments.items()}}


def _unpack_stream(stored: _StoredStream) -> CoresetStream:
    return join_stream(stored.head, stored.pieces)


def _pack_groups(store: GroupStore, max_groups: int) -> dict[str, Any]:
    overall = _pack_stream(wrap_state(store.overall))
    overall["entry"] = encode_overflow(store.overflow)
    log_segments = split_log(store.log.build_canonical_log(store.chunk_capacity))
    overall["pieces"] |= {name: encode() for name, encode in log_segments.items()}
    groups = {
        name: {"entry": encode_entry(group)} | (_pack_stream(wrap_state(group.state)) if group.state else {})
        for name, group in store.groups.items()
    }
    return {"overall": overall, "groups": groups, "max_groups": max_groups}
