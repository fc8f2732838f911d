"""The two ways to compute distances between rows of coordinates: tiles, and quantized dot products.

Both take kernel input (see `Projection`), and return squared distances for `SQUARED_L2`.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from stream_coreset.geometry import quantization, quantized, tiles
from stream_coreset.geometry.column_statistics import ColumnStatistics
from stream_coreset.geometry.jit import Floats, Indices, allocate_aligned, as_readonly
from stream_coreset.geometry.quantization import CenterPanels, QuantizedRows
from stream_coreset.geometry.simd import WIDTH
from stream_coreset.geometry.space import NearestCenters, allocate_nearest
from stream_coreset.parallel import run_in_ranges, run_tasks

_SCRATCH_COLUMNS = 48
_ORIGIN_SAMPLE_SIZE = 31
# A task takes a few milliseconds: long enough to be worth a thread, and short enough to cancel.
_TASK_MULTIPLICATIONS = 2**26
_EMPTY = np.empty((0, 0))
NOT_PREPARED = QuantizedRows(np.empty((0, 0), np.int16), np.empty(0), np.empty(0))


def count_task_rows(dimensions: int, center_count: int) -> int:
    """Return the rows in one task, a multiple of the tile width. Reading a row costs about 32 centres."""
    return 64 * (1 + _TASK_MULTIPLICATIONS // 64 // ((dimensions + 16) * (center_count + 32)))


def _shorten_tasks(step: int, count: int, thread_count: int) -> int:
    """Return a step that gives each thread two tasks of `count` rows, but is at least an eighth of `step`."""
    return (
        step if thread_count == 1 else min(step, 64 * (1 + max(step // 8, count // (2 * thread_count)) // 64))
    )


def measure_in_ranges(
    measure: Callable[[int, int, Floats], object],
    points: Floats,
    statistics: ColumnStatistics | None,
    step: int,
    thread_count: int,
) -> None:
    """Call `measure(start, stop, table)` on at most `step` rows a call. It adds them to a non-empty table."""
    count, table = len(points), statistics.table if statistics else _EMPTY
    if count <= (step := _shorten_tasks(step, count, thread_count)):
        measure(0, count, table)
        return
    tasks: list[Callable[[], object]] = []
    if statistics and thread_count > 1:  # sums must be accumulated in row order
        tasks, table = [partial(statistics.add_points, points)], _EMPTY
    tasks += [partial(measure, start, min(start + step, count), table) for start in range(0, count, step)]
    run_tasks(tasks, thread_count)


class TiledRows(NamedTuple):
    """Rows stored as `row·scale − origin`, for kernels that call those of `tiles` directly."""

    tiles: Floats
    origin: Floats
    scale: float


class TileSearch:
    """Distances from coordinate differences, in float64, or in float32 after `row·scale − origin`."""

    def __init__(
        self, norm: int, dimensions: int, origin: Floats | None, scale: float, normalize: bool
    ) -> None:
        self._norm, self._dimensions, self._is_float32 = norm, dimensions, origin is not None
        self._dtype = np.dtype(np.float32 if self._is_float32 else np.float64)
        padded_origin = np.zeros(dimensions + tiles.PADDING)
        if origin is not None:
            padded_origin[:dimensions] = origin * scale
        self._transform = padded_origin, scale, normalize or None
        self._unscale_factor = scale ** (-2 if norm == tiles.SQUARED_L2 else -1)

    def transform_centers(self, centers: Floats) -> Floats:
        transformed = np.empty(centers.shape, self._dtype)
        tiles.transform_centers(centers, *self._transform, transformed)
        return transformed

    def build_tiles(self, points: Floats) -> Floats:
        point_tiles = self._allocate_tiles(-(-len(points) // WIDTH))
        tiles.fill_tiles(points, 0, *self._transform, point_tiles)
        return point_tiles

    def describe_tiles(self, point_tiles: Floats) -> TiledRows:
        return TiledRows(point_tiles, *self._transform[:2])

    def compute_distances(self, point_tiles: Floats, count: int, centers: Floats) -> Floats:
        """Return the distances from the first `count` tiled rows, of shape (centres, rows)."""
        distances = np.empty((len(centers), count))
        tiles.compute_all_distances(self._norm, point_tiles, centers, distances)
        return self._unscale(distances)

    def search_tiles(
        self, point_tiles: Floats, count: int, centers: Floats, thread_count: int
    ) -> NearestCenters:
        labels, distances = _allocate_padded_results(count)

        def search_range(start: int, stop: int) -> None:
            tiles.find_two_nearest(
                self._norm, point_tiles[start:stop], centers, start * WIDTH, labels, distances, 0, 0
            )

        step = _shorten_tasks(count_task_rows(self._dimensions, len(centers)), count, thread_count) // WIDTH
        run_in_ranges(search_range, len(point_tiles), step, thread_count)
        return NearestCenters(labels[:count], *self._unscale(distances)[:, :count])

    def search_rows(
        self, points: Floats, centers: Floats, statistics: ColumnStatistics | None, thread_count: int
    ) -> NearestCenters:
        labels, distances = _allocate_padded_results(count := len(points))

        def search_range(start: int, stop: int, table: Floats) -> None:
            scratch = self._allocate_tiles(1 + _SCRATCH_COLUMNS // self._dimensions)
            tiles.find_two_nearest_streaming(
                self._norm,
                points[start:stop],
                *self._transform,
                centers,
                scratch,
                start,
                labels,
                distances,
                table,
            )

        step = count_task_rows(self._dimensions, len(centers))
        measure_in_ranges(search_range, points, statistics, step, thread_count)
        self._unscale(distances)
        return NearestCenters(labels[:count], distances[0, :count], distances[1, :count])

    def _allocate_tiles(self, count: int) -> Floats:
        return allocate_aligned((count, self._dimensions, WIDTH), self._dtype)

    def _unscale(self, distances: Floats) -> Floats:
        if self._is_float32:
            tiles.unscale_distances(distances, self._unscale_factor)
        return distances


def _allocate_padded_results(count: int) -> tuple[Indices, Floats]:
    padded_count = -(-count // WIDTH) * WIDTH
    return np.empty(padded_count, np.int32), np.empty((2, padded_count))


class QuantizedSearch:
    """Euclidean distances from int16 dot products. The origin is the median of `typical_rows`."""

    def __init__(self, typical_rows: Floats, normalize: bool) -> None:
        sample = typical_rows[:: 1 + len(typical_rows) // _ORIGIN_SAMPLE_SIZE].astype(np.float64)
        if normalize:
            sample /= np.linalg.norm(sample, axis=1, keepdims=True)
        self._quantizer = quantization.create_quantizer(np.sort(sample, axis=0)[len(sample) // 2], normalize)

    def build_panels(self, centers: Floats) -> CenterPanels:
        centers = as_readonly(np.ascontiguousarray(centers, np.float64))
        return quantization.build_center_panels(centers, self._quantizer)

    def quantize_points(
        self, points: Floats, thread_count: int, statistics: ColumnStatistics | None = None
    ) -> QuantizedRows:
        count, dimensions = points.shape
        values, norms, scales = quantization.allocate_quantized_rows(count, dimensions)

        def quantize_range(start: int, stop: int, table: Floats) -> None:
            output = QuantizedRows(values[start:], norms[start:], scales[start:])
            quantization.quantize_rows(points, np.arange(start, stop), self._quantizer, output, table)

        measure_in_ranges(quantize_range, points, statistics, count_task_rows(dimensions, 0), thread_count)
        return QuantizedRows(values, norms, scales)

    def search_rows(
        self,
        points: Floats,
        panels: CenterPanels,
        exact_count: int,
        thread_count: int,
        *,
        prepared: QuantizedRows = NOT_PREPARED,
        rows: Indices | None = None,
        statistics: ColumnStatistics | None = None,
    ) -> NearestCenters:
        """Find nearest centres, with `exact_count` of the two distances exact."""
        selected = np.arange(len(points)) if rows is None else rows
        nearest = allocate_nearest(len(selected))

        def search_range(start: int, stop: int, table: Floats) -> None:
            results = nearest.labels[start:], nearest.costs[start:], nearest.second_costs[start:]
            quantized.measure_rows(
                points,
                selected[start:stop],
                prepared,
                self._quantizer,
                panels,
                exact_count,
                results,
                _EMPTY,
                table,
            )

        step = count_task_rows(*panels.coordinates.shape[::-1])
        measure_in_ranges(search_range, points[: len(selected)], statistics, step, thread_count)
        return nearest

    def estimate_distances(
        self, points: Floats, panels: CenterPanels, thread_count: int, prepared: QuantizedRows = NOT_PREPARED
    ) -> Floats:
        """Return estimated distances of shape (points, centres)."""
        estimates, no_results = (
            np.empty((len(points), len(panels.coordinates))),
            (np.empty(0, np.int32), np.empty(0), np.empty(0)),
        )

        def estimate_range(start: int, stop: int) -> None:
            quantized.measure_rows(
                points,
                np.arange(start, stop),
                prepared,
                self._quantizer,
                panels,
                0,
                no_results,
                estimates[start:],
                _EMPTY,
            )

        run_in_ranges(
            estimate_range, len(points), count_task_rows(*panels.coordinates.shape[::-1]), thread_count
        )
        return estimates
