"""Weighted rows in msgpack: `points` (a matrix), `weights` (<f8), `ids`, and `times` (<f8, or nil).

`ids` is <i8 bytes, or an array if any id is a string. Equal rows give equal bytes, whatever their dtypes.
A stream with features adds `records`, and its `points` have no columns.
"""

from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_coreset.distance_metrics import get_metric
from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.jit import Floats
from stream_coreset.periods import MAX_TIMESTAMP, MIN_TIMESTAMP
from stream_coreset.schema.column_types import FeatureSchema
from stream_coreset.schema.ids import Id
from stream_coreset.settings import Settings
from stream_coreset.storage.arrays import (
    StoredPoints,
    pack_stored_points,
    pack_vector,
    unpack_matrix,
    unpack_sparse,
    unpack_vector,
)
from stream_coreset.storage.envelope import check_integrity, report_as_corrupt
from stream_coreset.storage.records import StoredRecords, pack_records, unpack_records
from stream_coreset.summary.batch import PointBatch, to_point_matrix
from stream_coreset.summary.overflow_ids import OverflowId
from stream_coreset.summary.records import RawRecords
from stream_coreset.summary.rows import WeightedRows
from stream_coreset.summary.validation import validate_and_sum
from stream_coreset.summary.weighted_sample import WeightedSample

Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
Noise = Annotated[float, msgspec.Meta(ge=0, le=1)]
Time = Annotated[float, msgspec.Meta(ge=2 * MIN_TIMESTAMP, le=2 * MAX_TIMESTAMP)]


class _StoredOverflowId(msgspec.Struct, array_like=True):
    group: str
    row_id: Id


class StoredRows(msgspec.Struct, kw_only=True):
    points: StoredPoints
    weights: bytes
    ids: bytes | list[Id | _StoredOverflowId]
    times: bytes | None
    records: StoredRecords | None = None


class StoredSample(StoredRows):
    count: Count
    sums: bytes
    strata: bytes
    weight_noise: Noise


def pack_sample(sample: WeightedSample) -> dict[str, Any]:
    assert sample.strata is not None
    (rows,) = sample.parts
    return {
        "count": sample.count,
        "sums": pack_vector(sample.sums),
        **pack_rows(rows),
        "strata": pack_vector(sample.strata, "<i4"),
        "weight_noise": sample.noise,
    }


def unpack_sample(
    stored: StoredSample,
    settings: Settings,
    dimensions: int | None = None,
    schema: FeatureSchema | None = None,
) -> WeightedSample:
    sums = unpack_sums(stored.sums, dimensions)
    rows = unpack_rows(stored, len(sums), settings, schema)
    return WeightedSample(
        [rows], stored.count, sums, stored.weight_noise, unpack_vector(stored.strata, len(rows), "<i4")
    )


def unpack_sums(data: bytes, dimensions: int | None) -> Floats:
    sums = unpack_vector(data, dimensions)
    check_integrity(np.isfinite(sums).all(), "a coordinate sum is not finite")
    return sums


def pack_rows(rows: WeightedRows) -> dict[str, Any]:
    return {
        "points": pack_stored_points(rows.points),
        "weights": pack_vector(rows.weights),
        "ids": _pack_ids(rows.ids),
        "times": None if np.isnan(rows.times).all() else pack_vector(rows.times),
        **({"records": pack_records(rows.records)} if rows.records else {}),
    }


def unpack_rows(
    stored: StoredRows, dimensions: int, settings: Settings, schema: FeatureSchema | None = None
) -> WeightedRows:
    points, records = unpack_values(stored.points, stored.records, dimensions, settings, schema)
    count = len(points)
    weights = unpack_weights(stored.weights, count)
    ids = _unpack_ids(stored.ids, count)
    check_integrity(len(ids) == count, "ids and points have different lengths")
    times = np.full(count, np.nan) if stored.times is None else unpack_vector(stored.times, count)
    return WeightedRows(points, weights, ids, times, records)


def _pack_ids(ids: NDArray[Any]) -> bytes | list[Any]:
    types = set(map(type, ids)) if ids.dtype == object else set()
    if OverflowId in types:
        return [[value.group, value.row_id] if isinstance(value, OverflowId) else value for value in ids]
    return ids.tolist() if any(issubclass(id_type, str) for id_type in types) else pack_vector(ids, "<i8")


def _unpack_ids(stored: bytes | list[Any], count: int) -> NDArray[Any]:
    if isinstance(stored, bytes):
        return unpack_vector(stored, count, "<i8")
    if _StoredOverflowId in set(map(type, stored)):
        stored = [
            OverflowId(value.group, value.row_id) if isinstance(value, _StoredOverflowId) else value
            for value in stored
        ]
    return np.array(stored, object)


def unpack_values(
    matrix: StoredPoints,
    records: StoredRecords | None,
    dimensions: int,
    settings: Settings,
    schema: FeatureSchema | None,
) -> tuple[Floats, RawRecords | None]:
    """Return the points of stored rows and, if the stream has a `schema`, their raw records."""
    if schema is None:
        return unpack_stored_points(matrix, dimensions, settings), None
    row_count, width = matrix.shape
    check_integrity(not width and not dimensions, "it has both features and coordinates")
    return np.empty((row_count, 0)), unpack_records(records or {}, schema, row_count) if row_count else None


def unpack_weights(data: bytes, count: int) -> Floats:
    weights = unpack_vector(data, count)
    check_integrity(((weights > 1e-100) & (weights < 1e90)).all(), "a weight is out of range")
    return weights


def pack_settings(settings: Settings) -> dict[str, Any]:
    if not get_metric(settings.metric).has_coordinates:
        raise InvalidInput(f"a summary with a {settings.metric} metric has no byte format: use pickle")
    return msgspec.structs.asdict(settings)


def unpack_stored_points(matrix: StoredPoints, dimensions: int, settings: Settings) -> Floats:
    with report_as_corrupt():
        points = unpack_matrix(matrix) if matrix.offsets is None else unpack_sparse(matrix)
        check_integrity(dimensions or points.shape == (0, 0), "it has rows but no dimensions")
        if dimensions:
            points = to_point_matrix("points", points, dimensions, settings)
            validate_and_sum("points", PointBatch(points), settings)
        return points
