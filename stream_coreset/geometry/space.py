"""The interface through which samplers and solvers use a metric and an objective."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from stream_coreset.distance_metrics import DistanceMetric, get_metric
from stream_coreset.geometry.column_statistics import ColumnStatistics
from stream_coreset.geometry.jit import Floats, Indices
from stream_coreset.geometry.sparse_rows import is_sparse

# A matrix of coordinates, or a flat array of items for a metric without coordinates. `SparseRows`
# stands in for a matrix.
Points = NDArray[Any]


class NearestCenters(NamedTuple):
    """For each point: the index of its nearest centre, its cost there, and its cost at the second
    nearest.
    """

    labels: Indices
    costs: Floats
    second_costs: Floats


# Finds the nearest of fixed centres, and updates column statistics in the same pass.
# Its `second_costs` may be underestimates.
NearestFinder = Callable[[Points, ColumnStatistics | None], NearestCenters]
# Given the index of a set of centres and some rows, estimates those rows' nearest centres in that set.
SubsetFinder = Callable[[int, Indices], NearestCenters]
# Prepares points for a `SubsetFinder`, and updates column statistics in the same pass.
SubsetSearch = Callable[[Points, ColumnStatistics | None], SubsetFinder]


def to_float64_points(points: Points) -> Points:
    return points.astype(np.float64, copy=False) if points.ndim == 2 and not is_sparse(points) else points


def allocate_nearest(count: int) -> NearestCenters:
    return NearestCenters(np.empty(count, np.int32), np.empty(count), np.empty(count))


class PreparedPoints(ABC):
    """Points in a layout that is efficient for repeated distance computations."""

    space: "Space"
    points: Points

    @abstractmethod
    def compute_costs(self, centers: Points) -> Floats:
        """Return every point's cost at every centre, of shape (centres, points)."""

    @abstractmethod
    def find_nearest(self, centers: Points) -> NearestCenters: ...

    def estimate_costs(self, centers: Points) -> Floats:
        """Like `compute_costs`, but trading about 0.1% of precision for speed. Zero costs stay exact."""
        return self.compute_costs(centers)

    def estimate_nearest(self, centers: Points, rows: Indices | None = None) -> NearestCenters:
        """Like `find_nearest`, with the precision of `estimate_costs`. `rows` selects ascending rows."""
        return (
            self.find_nearest(centers)
            if rows is None
            else self.space.find_nearest(self.points[rows], centers)
        )


class Space(ABC):
    """A metric with an objective. A point's cost is its distance to a centre, raised to `power`."""

    metric: str
    power: int

    @property
    def definition(self) -> DistanceMetric:
        return get_metric(self.metric)

    @abstractmethod
    def prepare_points(self, points: Points) -> PreparedPoints: ...

    def find_nearest(self, points: Points, centers: Points) -> NearestCenters:
        return self.prepare_points(points).find_nearest(centers)

    def build_finder(self, centers: Points) -> NearestFinder:
        return lambda points, _: self.find_nearest(points, centers)

    def build_estimator(self, centers: Points) -> Callable[[Points], Floats]:
        """Return a function that estimates points' costs at all `centers`, of shape (points, centres)."""
        return lambda points: self.prepare_points(points).compute_costs(centers).T

    def build_subset_search(self, center_sets: list[Points]) -> SubsetSearch:
        """Return a function that prepares points to be compared with any of `center_sets`."""
        finders = [self.build_finder(centers) for centers in center_sets]

        def prepare_search(points: Points, statistics: ColumnStatistics | None) -> SubsetFinder:
            if statistics:
                statistics.add_points(points)
            return lambda index, rows: finders[index](points.take(rows, axis=0), None)

        return prepare_search

    @property
    def thread_count(self) -> int:
        return 1

    def with_threads(self, threads: int | None) -> Self:
        """Return this space with a thread count for its distance computations. None is the default."""
        return self

    def select_precision(self, centers: Points, mean_cost: float) -> Self:
        """Return this space with the fastest arithmetic that resolves `mean_cost` around `centers`."""
        return self
