"""The stored form of a stream's watermark, panes and decayed trees: fields of its head, and segments."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

import msgspec

from stream_coreset.periods import MAX_TIMESTAMP, MIN_TIMESTAMP
from stream_coreset.storage.arrays import pack_vector, unpack_vector
from stream_coreset.storage.envelope import check_integrity, decode_envelope, encode_envelope
from stream_coreset.storage.rows import (
    Count,
    StoredSample,
    Time,
    pack_sample,
    unpack_sample,
)
from stream_coreset.storage.trees import (
    SegmentEncoders,
    StoredTree,
    format_key_prefix,
    get_segment,
    pack_tree,
    unpack_tree,
)
from stream_coreset.summary.stream_state import StreamState
from stream_coreset.summary.weighted_sample import WeightedSample
from stream_coreset.summary.windows.panes import Pane, PaneKey
from stream_coreset.summary.windows.watermark import WINDOW_ROWS, Watermark

_SafeInteger = Annotated[int, msgspec.Meta(ge=-(2**53), le=2**53)]


class _StoredPane(msgspec.Struct, array_like=True):
    tier: Count
    start: _SafeInteger
    seal_count: Count
    seal_time: _SafeInteger = 0
    tree: StoredTree | None = None


class _StoredWatermark(msgspec.Struct, array_like=True):
    time: Time | None
    confirmed_time: Time | None
    recent_times: bytes


class StoredWindows(msgspec.Struct, kw_only=True):
    """The fields of a stream's head that hold its trees. Those with defaults are absent in version 1."""

    times: tuple[Time, Time] | None  # oldest and newest
    clock: _SafeInteger | None  # PaneStore.watermark
    events: Count
    root: StoredTree | None  # the all-time tree without decay
    panes: list[_StoredPane]
    fading: tuple[_SafeInteger, StoredTree] | None  # the epoch and the decayed tree
    early: tuple[float, StoredTree] | None = None  # the deadline and the tree of rows ahead of the watermark
    drains: Count = 0
    watermark: _StoredWatermark | None = None
    late: Count = 0
    ungrouped: Count = 0


def pack_windows(state: StreamState, segments: SegmentEncoders) -> dict[str, Any]:
    """Return the fields of `StoredWindows`, and add the segments of every tree and pane to `segments`."""
    store, decayed = state.timeline, state.decayed_tree
    fields = {
        "times": None if state.newest is None else (state.oldest, state.newest),
        "clock": store.watermark,
        "events": store.event_count,
        "root": store.all_time_tree and pack_tree(store.all_time_tree, segments),
        "panes": [_pack_pane(key, pane, segments) for key, pane in sorted(store.panes.items())],
        "fading": decayed and decayed.tree and (decayed.tree.key[0], pack_tree(decayed.tree, segments)),
    }
    optional_fields = {
        "early": decayed
        and decayed.early_tree
        and (decayed.early_deadline, pack_tree(decayed.early_tree, segments)),
        "drains": decayed and decayed.drain_count,
        "watermark": state.settings.uses_time and _pack_watermark(state.watermark),
        "late": state.late_count,
        "ungrouped": state.ungrouped_count,
    }
    return fields | {name: value for name, value in optional_fields.items() if value}


def restore_windows(state: StreamState, stored: StoredWindows, segments: Mapping[str, bytes]) -> None:
    """Load what `pack_windows` stored into the empty `state`."""
    store, decayed = state.timeline, state.decayed_tree
    load_tree = partial(unpack_tree, state.sampler, dimensions=state.dimensions or 0, segments=segments)
    state.oldest, state.newest = stored.times or (None, None)
    state.late_count, state.ungrouped_count = stored.late, stored.ungrouped
    state.watermark = _unpack_watermark(stored)
    check_integrity(stored.clock is None or store.tiers, "it has a pane watermark but no panes")
    store.watermark, store.event_count = stored.clock, stored.events
    if stored.root:
        store.all_time_tree = load_tree((), stored=stored.root)
    for stored_pane in stored.panes:
        key, seal_count = (stored_pane.tier, stored_pane.start), stored_pane.seal_count
        check_integrity(
            store.can_restore_pane(key, stored_pane.seal_time if stored_pane.tree else None),
            "a pane does not match the tiers or the watermark",
        )
        pane = Pane(seal_time=stored_pane.seal_time, seal_count=seal_count)
        if seal_count:
            segment = get_segment(segments, _format_segment_name(key, seal_count))
            sample = decode_envelope(segment, "pane", StoredSample)
            pane.sealed = unpack_sample(sample, state.settings, state.dimensions or 0, state.sampler.schema)
        if stored_pane.tree:
            pane.tree = load_tree((*key, seal_count), stored=stored_pane.tree)
        store.insert_pane(key, pane)
    if decayed:
        decayed.drain_count = stored.drains
        if stored.fading:
            epoch, tree = stored.fading
            check_integrity(
                state.oldest is not None
                and decayed.compute_epoch(MIN_TIMESTAMP) <= epoch
                and not state.watermark.is_provisional
                and epoch <= decayed.compute_epoch(state.watermark.time),
                "the decay epoch is after the watermark",
            )
            decayed.tree = load_tree((epoch,), stored=tree)
        if stored.early:
            decayed.early_deadline, tree = stored.early
            check_integrity(decayed.early_deadline < math.inf, "the deadline of its early rows is infinite")
            decayed.early_tree = load_tree(decayed.early_key, stored=tree)


def _pack_watermark(watermark: Watermark) -> list[Any]:
    times = (None if seconds == -math.inf else seconds for seconds in watermark[:2])
    return [*times, pack_vector(watermark.recent_times)]


def _unpack_watermark(stored: StoredWindows) -> Watermark:
    if stored.watermark is None:
        # Version 1 ran on the newest time, or on the pane that `advance` had reached.
        times = [*(stored.times or ()), *([] if stored.clock is None else [stored.clock])]
        check_integrity(all(MIN_TIMESTAMP <= seconds <= MAX_TIMESTAMP for seconds in times), "a bad clock")
        return Watermark().advance_to(float(max(times, default=-math.inf)))
    time, confirmed_time, packed = msgspec.structs.astuple(stored.watermark)
    recent_times = unpack_vector(packed, min(len(packed) // 8, WINDOW_ROWS))
    check_integrity(
        ((recent_times >= MIN_TIMESTAMP) & (recent_times <= MAX_TIMESTAMP)).all(), "a time is out of range"
    )
    time, confirmed_time = (-math.inf if seconds is None else seconds for seconds in (time, confirmed_time))
    return Watermark(time, confirmed_time, recent_times)


def _pack_pane(key: PaneKey, pane: Pane, segments: SegmentEncoders) -> list[Any]:
    if pane.sealed:
        segments[_format_segment_name(key, pane.seal_count)] = partial(_encode_sealed_pane, pane.sealed)
    return [*key, pane.seal_count, *((pane.seal_time, pack_tree(pane.tree, segments)) if pane.tree else ())]


def _format_segment_name(key: PaneKey, seal_count: int) -> str:
    return f"{format_key_prefix((*key, seal_count))}pane"


def _encode_sealed_pane(sample: WeightedSample) -> bytes:
    return encode_envelope("pane", pack_sample(sample))
