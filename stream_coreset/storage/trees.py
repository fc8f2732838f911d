"""A merge-and-reduce tree in msgpack: a small header, and named segments that are immutable once written.

The segments are the buckets, the leaf's reference solution (`guide`), and the rows of its closed
reservoirs (`finished`), in closing order.
"""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from typing import Annotated, Any

import msgspec
import numpy as np

from stream_coreset.geometry.jit import Indices
from stream_coreset.sampling.sensitivity import Sensitivity
from stream_coreset.schema.encoding import FeatureEncoding
from stream_coreset.settings import MAX_SIZE, Settings
from stream_coreset.storage.arrays import StoredPoints, pack_stored_points, pack_vector, unpack_vector
from stream_coreset.storage.envelope import check_integrity, decode_envelope, encode_envelope
from stream_coreset.storage.records import StoredRecords, pack_records
from stream_coreset.storage.rows import (
    Count,
    Noise,
    StoredRows,
    pack_rows,
    unpack_rows,
    unpack_stored_points,
    unpack_sums,
    unpack_values,
    unpack_weights,
)
from stream_coreset.summary.records import build_encoded_space, concatenate_records
from stream_coreset.summary.rows import WeightedRows
from stream_coreset.summary.tree.capacities import TreeCapacities
from stream_coreset.summary.tree.leaf import Leaf
from stream_coreset.summary.tree.merge_reduce import Bucket, MergeReduceTree
from stream_coreset.summary.tree.reference_solution import ReferenceSolution
from stream_coreset.summary.tree.sampler import Sampler, TreeKey

SegmentEncoders = dict[str, Callable[[], bytes]]

# Rows that fill no segment yet are in the header, which every checkpoint rewrites, so segments are short.
_SEGMENT_ROWS, _SEGMENT_VALUES = 512, 32_768
_Capacity = Annotated[int, msgspec.Meta(ge=1, le=13 * MAX_SIZE)]


class _StoredSlots(StoredRows):
    slots: bytes


class _StoredReferenceSolution(msgspec.Struct):
    probe: StoredPoints
    probe_weights: bytes
    centers: StoredPoints
    sensitivity: tuple[bytes, bytes, bytes]
    mean_cost: Annotated[float, msgspec.Meta(ge=0, le=1e300)]
    cap: Annotated[float, msgspec.Meta(gt=0)]
    probe_records: StoredRecords | None = None
    encoding: FeatureEncoding | None = None


class StoredTree(msgspec.Struct):
    count: Count
    sums: bytes
    inherited_noise: Noise
    capacities: tuple[_Capacity, _Capacity, _Capacity]
    leaves: Count
    position: Count
    buckets: list[Count]
    guide: str | None
    finished: list[str]
    last_finished: _StoredSlots
    unfinished: _StoredSlots
    strata: bytes
    thresholds: bytes


def pack_tree(tree: MergeReduceTree, segments: SegmentEncoders) -> dict[str, Any]:
    """Return the tree's header, and add an encoder for each of its segments to `segments`."""
    leaf, rows, prefix = tree.leaf, tree.leaf.get_rows(), format_key_prefix(tree.key)
    for bucket in tree.buckets:
        segments[f"{prefix}bucket/{bucket.serial}"] = partial(_encode_bucket, bucket.rows)
    reference_name = f"{prefix}guide/{tree.leaf_count}"
    if leaf.reference:
        segments[reference_name] = partial(_encode_reference_solution, leaf.reference)
    segment_rows = _SEGMENT_VALUES // (tree.sampler.count_row_values(rows.points) + 4) or 1
    bounds = range(0, leaf.closed_count + 1, min(segment_rows, _SEGMENT_ROWS))
    finished = {
        f"{prefix}leaf/{tree.leaf_count}/{start}-{stop}": partial(
            _encode_slots, rows, leaf.closing_order[start:stop]
        )
        for start, stop in pairwise(bounds)
    }
    segments.update(finished)
    strata = np.flatnonzero(leaf.reservoirs.slots >= 0)
    return {
        "count": tree.count,
        "sums": pack_vector(tree.sums),
        "inherited_noise": tree.inherited_noise,
        "capacities": [tree.capacities.bucket, tree.capacities.leaf, tree.capacities.rate],
        "leaves": tree.leaf_count,
        "position": tree.position,
        "buckets": [bucket.serial for bucket in tree.buckets],
        "guide": reference_name if leaf.reference else None,
        "finished": list(finished),
        "last_finished": _pack_slots(rows, leaf.closing_order[bounds[-1] : leaf.closed_count]),
        "unfinished": _pack_slots(rows, leaf.reservoirs.slots[strata]),
        "strata": pack_vector(strata, "<u4"),
        "thresholds": pack_vector(leaf.reservoirs.thresholds[strata]),
    }


def format_key_prefix(key: TreeKey) -> str:
    return "".join(f"{part}/" for part in key)


def get_segment(segments: Mapping[str, bytes], name: str) -> bytes:
    check_integrity(name in segments, f"its segment {name[:60]!r} is missing")
    return segments[name]


def _pack_slots(rows: WeightedRows, slots: Indices) -> dict[str, Any]:
    return {**pack_rows(rows[slots]), "slots": pack_vector(slots, "<u4")}


def _encode_slots(rows: WeightedRows, slots: Indices) -> bytes:
    return encode_envelope("leaf", _pack_slots(rows, slots))


def _encode_bucket(rows: WeightedRows) -> bytes:
    return encode_envelope("bucket", pack_rows(rows))


def _encode_reference_solution(reference: ReferenceSolution) -> bytes:
    sensitivity = [pack_vector(values) for values in reference.sensitivity]
    fields = {
        "probe": pack_stored_points(reference.probe),
        "probe_weights": pack_vector(reference.probe_weights),
        "cap": float(reference.cap),
        "centers": pack_stored_points(reference.centers),
        "sensitivity": sensitivity,
        "mean_cost": float(reference.mean_cost),
    }
    if reference.probe_records is not None:
        fields["probe_records"] = pack_records(reference.probe_records)
        fields["encoding"] = msgspec.to_builtins(reference.encoding)
    return encode_envelope("guide", fields)


def unpack_tree(
    sampler: Sampler, key: TreeKey, dimensions: int, stored: StoredTree, segments: Mapping[str, bytes]
) -> MergeReduceTree:
    check_integrity(dimensions or sampler.schema, "it has rows but no dimensions")
    settings, read_segment = sampler.settings, partial(get_segment, segments)
    capacities, size = TreeCapacities(*stored.capacities), settings.size
    check_integrity(
        size <= capacities.bucket <= capacities.leaf <= 12 * (size + 2000),
        "its capacities do not match its size",
    )
    tree = MergeReduceTree(sampler, key, np.empty((0, dimensions), np.float32), capacities)
    tree.count, tree.sums, tree.inherited_noise = (
        stored.count,
        unpack_sums(stored.sums, dimensions),
        stored.inherited_noise,
    )
    check_integrity(stored.position or not stored.leaves, "it has leaves and no rows")
    tree.leaf_count, tree.position = stored.leaves, stored.position
    for serial in stored.buckets:
        rows = unpack_rows(
            decode_envelope(read_segment(f"{format_key_prefix(key)}bucket/{serial}"), "bucket", StoredRows),
            dimensions,
            settings,
            sampler.schema,
        )
        check_integrity(len(rows) and serial < stored.leaves, "a bucket is empty or has an invalid serial")
        tree.buckets.append(Bucket(serial, rows))
    reference = None
    if stored.guide is not None:
        reference = _unpack_reference_solution(
            decode_envelope(read_segment(stored.guide), "guide", _StoredReferenceSolution),
            dimensions,
            sampler,
        )
    tree.open_leaf(reference, tree.leaf.storage)
    finished = [
        *(decode_envelope(read_segment(name), "leaf", _StoredSlots) for name in stored.finished),
        stored.last_finished,
    ]
    _restore_leaf(tree.leaf, finished, stored, dimensions, sampler)
    return tree


def _unpack_reference_solution(
    stored: _StoredReferenceSolution, dimensions: int, sampler: Sampler
) -> ReferenceSolution:
    settings, schema, encoding = sampler.settings, sampler.schema, stored.encoding
    check_integrity(
        encoding.stored_types.items() <= schema.stored_types.items()
        if encoding and schema
        else not encoding and not schema,
        "an encoding does not match its schema",
    )
    if encoding:
        metric = build_encoded_space(settings, encoding).metric
        centers = unpack_stored_points(stored.centers, encoding.dimensions, Settings(1, 1, metric=metric))
    else:
        centers = unpack_stored_points(stored.centers, dimensions, settings)
    sensitivity = Sensitivity(*(unpack_vector(values, len(centers)) for values in stored.sensitivity))
    check_integrity(
        len(centers) and all(((part >= 0) & (part < 1e250)).all() for part in sensitivity),
        "a sensitivity is out of range",
    )
    probe, records = unpack_values(stored.probe, stored.probe_records, dimensions, settings, schema)
    check_integrity(len(probe), "the reference solution has no probe")
    weights = unpack_weights(stored.probe_weights, len(probe))
    return ReferenceSolution(
        probe, weights, centers, sensitivity, stored.mean_cost, stored.cap, records, encoding
    )


def _restore_leaf(
    leaf: Leaf, finished: list[_StoredSlots], stored: StoredTree, dimensions: int, sampler: Sampler
) -> None:
    # The kernels do not check bounds, so every index is validated here.
    parts = [
        unpack_rows(part, dimensions, sampler.settings, sampler.schema)
        for part in (*finished, stored.unfinished)
    ]
    stored_slots = (part.slots for part in (*finished, stored.unfinished))
    slots = [unpack_vector(data, len(rows), "<u4") for data, rows in zip(stored_slots, parts, strict=True)]
    all_slots = np.concatenate(slots)
    is_permutation = np.array_equal(np.sort(all_slots), np.arange(len(all_slots)))
    check_integrity(
        is_permutation and len(all_slots) <= leaf.capacity, "the leaf's rows do not fill its slots"
    )
    leaf.reserve_rows(len(all_slots))
    leaf.row_count, leaf.closed_count = len(all_slots), len(all_slots) - len(slots[-1])
    leaf.closing_order[: leaf.closed_count] = all_slots[: leaf.closed_count]
    for rows, part_slots in zip(parts, slots, strict=True):
        leaf.write_rows(part_slots.astype(np.int64), rows.points, np.arange(len(rows)), rows.ids, rows.times)
        leaf.storage.weights[part_slots] = rows.weights
    if records := concatenate_records([rows.records for rows in parts]):
        leaf.record_slots.write_records(all_slots.astype(np.int64), records)
    strata = unpack_vector(stored.strata, len(slots[-1]), "<u4").astype(np.int64)
    check_integrity(
        (np.diff(strata, prepend=-1, append=len(leaf.reservoirs.slots)) > 0).all(),
        "a reservoir's stratum is out of range",
    )
    thresholds = unpack_vector(stored.thresholds, len(strata))
    check_integrity((thresholds >= 0).all(), "a reservoir's threshold is out of range")
    leaf.reservoirs.slots[strata], leaf.reservoirs.accumulated_weights[strata] = slots[-1], parts[-1].weights
    leaf.reservoirs.thresholds[strata] = thresholds
