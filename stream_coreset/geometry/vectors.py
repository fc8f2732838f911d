"""Metrics on rows of coordinates."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from stream_coreset.distance_metrics import Norm
from stream_coreset.geometry.column_statistics import ColumnStatistics
from stream_coreset.geometry.jit import Floats, Indices, as_readonly
from stream_coreset.geometry.projections import Projection, create_projection
from stream_coreset.geometry.quantization import QuantizedRows
from stream_coreset.geometry.space import (
    NearestCenters,
    NearestFinder,
    PreparedPoints,
    Space,
    SubsetFinder,
    SubsetSearch,
)
from stream_coreset.geometry.sparse_rows import is_sparse, to_csr, to_dense
from stream_coreset.geometry.sparse_search import SparseMatrix, SparseSearch
from stream_coreset.geometry.vector_search import (
    NOT_PREPARED,
    QuantizedSearch,
    TiledRows,
    TileSearch,
    count_task_rows,
)
from stream_coreset.parallel import get_default_threads, run_in_ranges

# Float32 rounds at 6e-8 of the centres' extent, so distances above this fraction of it keep three digits.
_MIN_FLOAT32_RELATIVE_DISTANCE = 1e-4
# Quantizing a row pays off from this many dimensions, centres, and multiplications in float32 tiles.
_MIN_QUANTIZED_DIMENSIONS, _MIN_QUANTIZED_CENTERS, _MIN_QUANTIZED_WORK = 32, 16, 4000
# Prepared tiles have no per-row overhead, so they stay ahead for this many times as long.
_PREPARED_TILE_ADVANTAGE = 4
# Larger inputs are tiled or quantized piece by piece, instead of being copied whole.
_MAX_PREPARED_VALUES = 2**23


@dataclass(frozen=True)
class VectorSpace(Space):
    """A metric on coordinates, after each column is divided by its `scale`.

    Distances are computed in float64, or with an `origin` in float32 on `(embedded − origin)·float32_scale`.
    """

    metric: str
    power: int
    scale: tuple[float, ...] | None = None
    origin: Floats | None = None
    float32_scale: float = 1.0
    threads: int | None = field(default=None, compare=False)

    @cached_property
    def projection(self) -> Projection:
        return create_projection(self.definition.projection, self.scale)

    @cached_property
    def norm(self) -> int:
        assert self.definition.norm is not None
        return int(self.definition.norm)

    @property
    def has_means(self) -> bool:
        """Whether a cluster's best centre is the mean of its embedded points."""
        return self.power == 2 and self.norm == Norm.SQUARED_L2 and self.projection.preserves_distances

    @property
    def supports_sparse(self) -> bool:
        return self.norm == Norm.SQUARED_L2 and (
            self.projection.is_identity or self.projection.kernel_normalizes
        )

    def embed_points(self, points: Floats) -> Floats:
        """Return coordinates in which the metric is a norm, or an increasing function of one."""
        return self.projection.embed_points(to_dense(points))

    def unembed_points(self, coordinates: Floats) -> Floats:
        return self.projection.unembed_points(coordinates)

    def compute_gradient_weights(self, costs: Floats) -> Floats:
        """Return each cost's gradient as a multiple of the embedded offset, for `SQUARED_L2` metrics.

        The weight is 0 where the cost is not differentiable.
        """
        if self.has_means:
            return np.ones(len(costs))
        distances = costs ** (1 / self.power) / self.projection.distance_per_unit
        weights = np.full(len(costs), self.power - 1.0)
        # Smaller distances are rounding errors, and would keep a centre on its initial point.
        is_apart = distances > 1e-9 * np.median(distances[:: 1 + len(distances) // 64])
        lengths = self.projection.compute_tangent_lengths(distances)
        np.divide(distances ** (self.power - 1), lengths, out=weights, where=is_apart)
        return weights

    @property
    def thread_count(self) -> int:
        return self.threads or get_default_threads()

    def with_threads(self, threads: int | None) -> Self:
        return replace(self, threads=threads)

    def prepare_points(self, points: Floats) -> PreparedPoints:
        return _PreparedSparse(self, points) if is_sparse(points) else PreparedVectors(self, points)

    def find_nearest(self, points: Floats, centers: Floats) -> NearestCenters:
        return self.build_finder(centers, exact_count=2)(points, None)

    def build_finder(self, centers: Floats, exact_count: int = 1) -> NearestFinder:
        # Each is built on first use, since most callers have only one kind of points.
        dense_finder: NearestFinder | None = None
        sparse_search: SparseSearch | None = None

        def find_nearest(points: Floats, statistics: ColumnStatistics | None) -> NearestCenters:
            nonlocal dense_finder, sparse_search
            if not is_sparse(points):
                dense_finder = dense_finder or self._build_dense_finder(centers, exact_count)
                return dense_finder(points, statistics)
            if sparse_search is None:
                sparse_search = SparseSearch.from_points(centers, self.projection.kernel_normalizes)
            if statistics:
                statistics.add_points(points)
            matrix = SparseMatrix(to_csr(points), self.projection.kernel_normalizes)
            return self._convert_nearest(sparse_search.find_nearest(matrix, self.thread_count))

        return find_nearest

    def _build_dense_finder(self, centers: Floats, exact_count: int) -> NearestFinder:
        centers = self._to_kernel_input(centers)
        if self._prefers_quantized(*centers.shape):
            search = QuantizedSearch(centers, self.projection.kernel_normalizes)
            search_rows = partial(
                search.search_rows, panels=search.build_panels(centers), exact_count=exact_count
            )
        else:
            tile_search = self._create_tile_search(centers.shape[1])
            search_rows = partial(tile_search.search_rows, centers=tile_search.transform_centers(centers))

        def find_nearest(points: Floats, statistics: ColumnStatistics | None) -> NearestCenters:
            source, statistics = self._read_points(points, statistics)
            nearest = search_rows(source, statistics=statistics, thread_count=self.thread_count)
            return self._convert_nearest(nearest)

        return find_nearest

    def build_estimator(self, centers: Floats) -> Callable[[Floats], Floats]:
        if is_sparse(centers) or not self._can_quantize(centers.shape[1]):
            return super().build_estimator(centers)
        search = QuantizedSearch(centers := self._to_kernel_input(centers), self.projection.kernel_normalizes)
        panels = search.build_panels(centers)
        return lambda points: self._convert_to_costs(
            search.estimate_distances(self._to_kernel_input(points), panels, self.thread_count)
        )

    def build_subset_search(self, center_sets: list[Floats]) -> SubsetSearch:
        if not self._can_quantize(center_sets[0].shape[1]):
            return super().build_subset_search(center_sets)
        center_sets = [self._to_kernel_input(centers) for centers in center_sets]
        search = QuantizedSearch(center_sets[0], self.projection.kernel_normalizes)
        panels = [search.build_panels(centers) for centers in center_sets]

        def prepare_search(points: Floats, statistics: ColumnStatistics | None) -> SubsetFinder:
            source, statistics = self._read_points(points, statistics)
            prepared = search.quantize_points(source, 1, statistics)
            return lambda index, rows: self._convert_nearest(
                search.search_rows(source, panels[index], 0, 1, prepared=prepared, rows=rows)
            )

        return prepare_search

    def select_precision(self, centers: Floats, mean_cost: float) -> Self:
        # Rounding would make unequal categories equal.
        if self.definition.is_categorical or is_sparse(centers):
            return self
        embedded = self.embed_points(centers).astype(np.float64, copy=False)
        sample = embedded[:: 1 + len(embedded) // 64]
        median = np.sort(sample, axis=0)[len(sample) // 2]
        extent = np.linalg.norm(embedded - median, ord=1 if self.norm == Norm.L1 else 2, axis=1).max()
        typical_distance = mean_cost ** (1 / self.power) / self.projection.distance_per_unit
        if not typical_distance > max(_MIN_FLOAT32_RELATIVE_DISTANCE * extent, 1e-100):
            return replace(self, origin=None, float32_scale=1.0)
        scale = 2.0 ** -np.frexp(typical_distance)[1].item()
        return replace(self, origin=median, float32_scale=scale)

    def _to_kernel_input(self, points: Floats) -> Floats:
        return as_readonly(self.projection.to_kernel_input(to_dense(points)))

    def _read_points(
        self, points: Floats, statistics: ColumnStatistics | None
    ) -> tuple[Floats, ColumnStatistics | None]:
        """Return the kernel input, and `statistics` if a kernel can accumulate them from that input."""
        source = self.projection.to_kernel_input(points)
        if statistics and source is not points:
            statistics.add_points(points)
            statistics = None
        return as_readonly(source), statistics

    def _can_quantize(self, dimensions: int) -> bool:
        return self.norm == Norm.SQUARED_L2 and dimensions >= _MIN_QUANTIZED_DIMENSIONS

    def _prefers_quantized(self, center_count: int, dimensions: int, advantage: int = 1) -> bool:
        tile_cost = center_count * (2 if self.origin is None else 1)
        is_large = (
            tile_cost >= _MIN_QUANTIZED_CENTERS and tile_cost * dimensions >= advantage * _MIN_QUANTIZED_WORK
        )
        return is_large and self._can_quantize(dimensions)

    def _create_tile_search(self, dimensions: int) -> TileSearch:
        return TileSearch(
            self.norm, dimensions, self.origin, self.float32_scale, self.projection.kernel_normalizes
        )

    def _convert_nearest(self, nearest: NearestCenters) -> NearestCenters:
        labels, distances, second_distances = nearest
        return NearestCenters(
            labels, self._convert_to_costs(distances), self._convert_to_costs(second_distances)
        )

    def _convert_to_costs(self, distances: Floats) -> Floats:
        """Convert the kernels' distances to costs, in place where possible."""
        kernel_power = 2 if self.norm == Norm.SQUARED_L2 else 1
        if not self.projection.preserves_distances:
            distances, kernel_power = self.projection.convert_distances(distances ** (1 / kernel_power)), 1
        if self.power == kernel_power:
            return distances
        return np.square(distances, out=distances) if self.power == 2 else np.sqrt(distances, out=distances)


class PreparedVectors(PreparedPoints):
    """Builds tiles or quantized rows when a computation first needs them."""

    space: VectorSpace

    def __init__(self, space: VectorSpace, points: Floats) -> None:
        self.space, self.points, self._source = space, points, space._to_kernel_input(points)
        self._dimensions = self._source.shape[1]
        self._tile_search = space._create_tile_search(self._dimensions)
        self._quantized_rows = NOT_PREPARED

    @cached_property
    def _tiles(self) -> Floats:
        return self._tile_search.build_tiles(self._source)

    @cached_property
    def _quantized_search(self) -> QuantizedSearch:
        return QuantizedSearch(self._source, self.space.projection.kernel_normalizes)

    def _get_quantized_rows(self, is_pass_short: bool) -> QuantizedRows:
        """Keep a large input quantized only for short passes, which quantizing again would dominate."""
        if self._quantized_rows is NOT_PREPARED and (
            is_pass_short or self._source.size <= _MAX_PREPARED_VALUES
        ):
            self._quantized_rows = self._quantized_search.quantize_points(
                self._source, self.space.thread_count
            )
        return self._quantized_rows

    def compute_costs(self, centers: Floats) -> Floats:
        search, count = self._tile_search, len(self.points)
        centers = search.transform_centers(self.space._to_kernel_input(centers))
        if self._source.size <= _MAX_PREPARED_VALUES:
            return self.space._convert_to_costs(search.compute_distances(self._tiles, count, centers))
        distances = np.empty((len(centers), count))

        def compute_range(start: int, stop: int) -> None:
            point_tiles = search.build_tiles(self._source[start:stop])
            distances[:, start:stop] = search.compute_distances(point_tiles, stop - start, centers)

        run_in_ranges(compute_range, count, count_task_rows(self._dimensions, 256), self.space.thread_count)
        return self.space._convert_to_costs(distances)

    def find_nearest(self, centers: Floats) -> NearestCenters:
        space, count, search = self.space, len(self.points), self._tile_search
        if count and space._prefers_quantized(len(centers), self._dimensions, _PREPARED_TILE_ADVANTAGE):
            return self._search_quantized(centers, 2, None)
        if self._source.size > _MAX_PREPARED_VALUES:
            return space.find_nearest(self.points, centers)
        centers = search.transform_centers(space._to_kernel_input(centers))
        return space._convert_nearest(search.search_tiles(self._tiles, count, centers, space.thread_count))

    def get_small_tiles(self, center_count: int) -> TiledRows | None:
        """Return the tiles if a pass with `center_count` centres uses them, and is a single task."""
        is_small = len(self.points) <= count_task_rows(self._dimensions, center_count)
        if not is_small or self.space._prefers_quantized(center_count, self._dimensions):
            return None
        return self._tile_search.describe_tiles(self._tiles)

    def estimate_costs(self, centers: Floats) -> Floats:
        if not self.space._can_quantize(self._dimensions // _PREPARED_TILE_ADVANTAGE):
            return self.compute_costs(centers)
        search, prepared = self._quantized_search, self._get_quantized_rows(is_pass_short=True)
        panels = search.build_panels(self.space._to_kernel_input(centers))
        distances = search.estimate_distances(self._source, panels, self.space.thread_count, prepared)
        return self.space._convert_to_costs(np.ascontiguousarray(distances.T))

    def estimate_nearest(self, centers: Floats, rows: Indices | None = None) -> NearestCenters:
        is_subset = rows is not None and len(rows) < len(self.points)
        if not is_subset and not self.space._prefers_quantized(len(centers), self._dimensions):
            return self.find_nearest(centers)
        if self.space._can_quantize(self._dimensions):
            return self._search_quantized(centers, 0, rows)
        return super().estimate_nearest(centers, rows)

    def _search_quantized(self, centers: Floats, exact_count: int, rows: Indices | None) -> NearestCenters:
        search, space = self._quantized_search, self.space
        prepared = self._get_quantized_rows(is_pass_short=False)
        panels = search.build_panels(space._to_kernel_input(centers))
        return space._convert_nearest(
            search.search_rows(
                self._source, panels, exact_count, space.thread_count, prepared=prepared, rows=rows
            )
        )


class _PreparedSparse(PreparedPoints):
    space: VectorSpace

    def __init__(self, space: VectorSpace, points: Floats) -> None:
        self.space, self.points, self._normalize = space, points, space.projection.kernel_normalizes
        self._matrix = SparseMatrix(to_csr(points), self._normalize)

    def compute_costs(self, centers: Floats) -> Floats:
        distances = SparseSearch.from_points(centers, self._normalize).compute_distances(self._matrix)
        return self.space._convert_to_costs(np.ascontiguousarray(distances.T))

    def find_nearest(self, centers: Floats) -> NearestCenters:
        search = SparseSearch.from_points(centers, self._normalize)
        return self.space._convert_nearest(search.find_nearest(self._matrix, self.space.thread_count))
