"""Metrics without coordinates. A point is an item: a row number, a node, or any object."""

from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.jit import Floats
from stream_coreset.geometry.space import NearestCenters, Points, PreparedPoints, Space
from stream_coreset.settings import MAX_MAGNITUDE

_PATH_CACHE_BYTES = 256 << 20
_CENTER_BATCH_SIZE = 32


class ItemMetric:
    """The base class of metrics whose points have no coordinates."""

    name: str

    @abstractmethod
    def parse_items(self, name: str, values: Any) -> Points:
        """Validate `values` and return them as a flat array. `name` is used in error messages."""

    @abstractmethod
    def compute_distances(self, centers: Points, points: Points) -> Floats:
        """Return distances of shape (centres, points)."""


class _IndexedMetric(ItemMetric):
    count: int

    def parse_items(self, name: str, values: Any) -> Points:
        indices = np.ravel(values)
        if indices.size and (
            indices.dtype.kind not in "iu" or indices.min() < 0 or indices.max() >= self.count
        ):
            raise InvalidInput(f"with a {self.name} metric, {name} are integers from 0 to {self.count - 1:,}")
        return indices.astype(np.int64)


class Precomputed(_IndexedMetric):
    """A square matrix of distances. Points and centres are its row numbers."""

    name = "precomputed"

    def __init__(self, distances: ArrayLike) -> None:
        try:
            self._matrix = np.asarray(distances)
        except ValueError:
            raise InvalidInput("a precomputed matrix must be square, but its rows differ in length") from None
        self.count = _validate_square_shape("a precomputed matrix", self._matrix)
        _validate_distances("a precomputed matrix", self._matrix)
        if (np.diagonal(self._matrix) > 1e-6 * self._matrix.max()).any():
            raise InvalidInput(
                "a precomputed matrix holds distances, not similarities: its diagonal must be 0"
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Precomputed) and np.array_equal(self._matrix, other._matrix)

    def compute_distances(self, centers: Points, points: Points) -> Floats:
        block: Floats = self._matrix[np.ix_(centers, points)].astype(np.float64, copy=False)
        return block


class Graph(_IndexedMetric):
    """Shortest paths in a connected, undirected scipy sparse graph. Points and centres are node numbers.

    Paths are searched only from candidate centres, and recent searches are cached.
    """

    name = "graph"

    def __init__(self, lengths: Any) -> None:
        from scipy import sparse

        if not sparse.issparse(lengths):
            raise InvalidInput(f"a graph must be a scipy sparse matrix, not {type(lengths).__name__}")
        self.count = _validate_square_shape("a graph", lengths)
        self._lengths = sparse.csr_matrix(lengths, dtype=np.float64)
        _validate_distances("a graph", self._lengths.data)
        component_count, _ = sparse.csgraph.connected_components(self._lengths, directed=False)
        if component_count > 1:
            raise InvalidInput(
                f"the graph has {component_count:,} connected components: cluster each separately"
            )
        self._path_cache: OrderedDict[int, Floats] = OrderedDict()
        self._lock = Lock()

    def compute_distances(self, centers: Points, points: Points) -> Floats:
        with self._lock:
            return np.array([self._find_shortest_paths(node)[points] for node in centers.tolist()])

    def _find_shortest_paths(self, node: int) -> Floats:
        from scipy.sparse.csgraph import dijkstra

        if node not in self._path_cache:
            if len(self._path_cache) * self.count * 8 > _PATH_CACHE_BYTES:
                self._path_cache.popitem(last=False)
            self._path_cache[node] = dijkstra(self._lengths, directed=False, indices=node)
        self._path_cache.move_to_end(node)
        return self._path_cache[node]

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Graph)
            and self.count == other.count
            and not (self._lengths != other._lengths).nnz
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._lengths,)


# The metrics that are built from a square matrix, by name.
MATRIX_METRICS: dict[str, Callable[[Any], _IndexedMetric]] = {
    Precomputed.name: Precomputed,
    Graph.name: Graph,
}


@dataclass(frozen=True)
class CallableMetric(ItemMetric):
    """A Python function of two objects. Points and centres are sequences of those objects."""

    distance: Callable[[Any, Any], float]
    name = "callable"

    def parse_items(self, name: str, values: Any) -> Points:
        if isinstance(values, str | bytes) or not hasattr(values, "__iter__"):
            raise InvalidInput(
                f"with a callable metric, {name} must be a sequence of objects, such as a list"
            )
        # Rows of an array are views, and the caller may overwrite the array.
        items = np.fromiter(values.copy() if isinstance(values, np.ndarray) else values, object)
        self.compute_distances(items[:1], items)  # reject objects that the function raises on
        return items

    def compute_distances(self, centers: Points, points: Points) -> Floats:
        distances = np.array([[self.distance(center, point) for point in points] for center in centers])
        _validate_distances("the metric's results", distances)
        return distances.astype(np.float64, copy=False).reshape(len(centers), len(points))


@dataclass(frozen=True)
class ItemSpace(Space):
    source: ItemMetric
    metric: str
    power: int

    def prepare_points(self, points: Points) -> PreparedPoints:
        return _PreparedItems(self, points)


@dataclass(frozen=True, eq=False)
class _PreparedItems(PreparedPoints):
    space: ItemSpace
    points: Points

    def compute_costs(self, centers: Points) -> Floats:
        return np.ascontiguousarray(
            self.space.source.compute_distances(centers, self.points) ** self.space.power
        )

    def find_nearest(self, centers: Points) -> NearestCenters:
        count = len(self.points)
        labels, best, second = np.zeros(count, np.int32), np.full(count, np.inf), np.full(count, np.inf)
        for first in range(0, len(centers), _CENTER_BATCH_SIZE):
            for label, costs in enumerate(
                self.compute_costs(centers[first : first + _CENTER_BATCH_SIZE]), first
            ):
                labels[costs < best] = label
                second, best = np.minimum(second, np.maximum(best, costs)), np.minimum(best, costs)
        return NearestCenters(labels, best, second)


def _validate_square_shape(name: str, matrix: Any) -> int:
    if matrix.ndim != 2 or not matrix.shape[0] == matrix.shape[1] > 0:
        raise InvalidInput(f"{name} must be square, not of shape {matrix.shape}")
    return int(matrix.shape[0])


def _validate_distances(name: str, values: Any) -> None:
    if (
        values.dtype.kind not in "biuf"
        or not 0 <= values.min(initial=0) <= float(values.max(initial=0)) <= MAX_MAGNITUDE
    ):
        raise InvalidInput(f"{name} must hold only numbers from 0 to {MAX_MAGNITUDE:g}, with no NaN")
