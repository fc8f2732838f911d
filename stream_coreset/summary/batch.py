"""The batch of rows that the kernels take, and its conversion from a caller's arrays."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stream_coreset.distance_metrics import get_metric
from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.jit import Floats, Indices
from stream_coreset.geometry.sparse_rows import to_sparse_points
from stream_coreset.geometry.vectors import VectorSpace
from stream_coreset.schema.arguments import parse_times, parse_weights, to_numeric_array
from stream_coreset.schema.ids import Ids, IdSubset
from stream_coreset.settings import MAX_DIMENSIONS, Settings
from stream_coreset.summary.ids import validate_ids
from stream_coreset.summary.records import RawRecords

# Centres and coordinate sums are dense, which limits the columns of sparse rows too.
MAX_SPARSE_DIMENSIONS = 2**24
_MAX_DENSIFIED_DIMENSIONS = 64


class PointBatch(NamedTuple):
    """Rows on their way into a summary. A part that the caller omitted is None."""

    points: Floats
    weights: Floats | None = None
    times: Floats | None = None
    ids: Ids | None = None
    columns: tuple[str, ...] | None = None
    records: RawRecords | None = None

    def select_rows(self, rows: Indices | range) -> "PointBatch":
        if len(rows) == len(self.points):
            return self
        points, weights, times = (
            None
            if column is None
            else column[rows.start : rows.stop]
            if isinstance(rows, range)
            else column.take(rows, 0)
            for column in self[:3]
        )
        assert points is not None
        ids, records = None if self.ids is None else IdSubset(self.ids, rows), self.records
        if records is not None:
            records = records[slice(rows.start, rows.stop) if isinstance(rows, range) else rows]
        return PointBatch(points, weights, times, ids, None, records)


def build_batch(
    points: Floats,
    weights: ArrayLike | None,
    times: ArrayLike | None,
    ids: Any,
    columns: tuple[str, ...] | None,
    time_zone: str | None = None,
) -> PointBatch:
    """Convert the per-row arguments of a call. Their values are not validated yet."""
    row_count = len(points)
    if ids is not None and len(ids := validate_ids(ids)) != row_count:
        raise InvalidInput(f"ids must have one value for each of the {row_count:,} points, not {len(ids):,}")
    return PointBatch(
        points, parse_weights(weights, row_count), parse_times(times, row_count, time_zone), ids, columns
    )


def to_point_matrix(
    name: str, values: ArrayLike, dimensions: int | None, settings: Settings, flat_is_column: bool = False
) -> Floats:
    """Return a C-ordered float matrix, or `SparseRows`. A flat array is one point, or a 1-D column."""
    if hasattr(values, "tocsr"):
        return _convert_sparse(name, values, dimensions, settings)
    array = to_numeric_array(name, values)
    if array.ndim == 1:
        is_column = flat_is_column or dimensions == 1
        if dimensions is None and not is_column and len(array) > 1 and hasattr(values, "to_frame"):
            raise InvalidInput(
                f"{name}: a Series could be one point or one column; pass .to_frame(), or set dimensions"
            )
        array = array.reshape(((-1, 1) if is_column else (1, -1)) if array.size else (0, dimensions or 0))
    _validate_shape(
        name, array.shape, dimensions, settings, MAX_DIMENSIONS if name == "points" else MAX_SPARSE_DIMENSIONS
    )
    fits_float32 = array.dtype.itemsize <= (4 if array.dtype.kind == "f" else 2)
    return np.ascontiguousarray(array, np.float32 if fits_float32 else np.float64)


def _convert_sparse(name: str, matrix: Any, dimensions: int | None, settings: Settings) -> Floats:
    """Keep a scipy matrix sparse, unless it has few columns or the metric needs dense rows."""
    if matrix.dtype.kind not in "biuf":
        raise InvalidInput(f"{name} must be real numbers, not {matrix.dtype}")
    matrix = matrix.reshape(1, -1) if matrix.ndim == 1 else matrix
    _validate_shape(name, matrix.shape, dimensions, settings, MAX_SPARSE_DIMENSIONS)
    supports_sparse = VectorSpace(settings.metric, settings.power, settings.scale).supports_sparse
    if supports_sparse and matrix.shape[1] > _MAX_DENSIFIED_DIMENSIONS:
        return to_sparse_points(matrix)
    if matrix.shape[1] > MAX_DIMENSIONS:
        raise InvalidInput(
            f"{name}: sparse rows of over {MAX_DIMENSIONS:,} columns need "
            "the euclidean or cosine metric, without a scale"
        )
    return to_point_matrix(name, matrix.toarray(), dimensions, settings)


def _validate_shape(
    name: str, shape: tuple[int, ...], dimensions: int | None, settings: Settings, max_dimensions: int
) -> None:
    if len(shape) != 2:
        raise InvalidInput(f"{name} must have shape (rows, dimensions), not {shape}")
    if dimensions is not None and shape[1] != dimensions:
        raise InvalidInput(f"{name} have {shape[1]} dimensions, but this summary has {dimensions}")
    if shape[0]:
        validate_dimensions(
            shape[1], settings, max_dimensions if dimensions is None else MAX_SPARSE_DIMENSIONS
        )


def get_dimensions(points: NDArray[Any]) -> int:
    """Return the number of coordinates, which is 0 for items."""
    return int(points.shape[1]) if points.ndim == 2 else 0


def validate_dimensions(dimensions: int, settings: Settings, max_dimensions: int = MAX_DIMENSIONS) -> None:
    if not 1 <= dimensions <= max_dimensions:
        raise InvalidInput(f"points must have from 1 to {max_dimensions:,} dimensions, not {dimensions:,}")
    get_metric(settings.metric).validate_dimensions(dimensions)
    if settings.scale and dimensions != len(settings.scale):
        raise InvalidInput(f"points have {dimensions} dimensions, but scale has {len(settings.scale)} values")
