"""Find balls whose share of a window is far outside the range of their shares of earlier windows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stream_coreset.clustering.problem import Problem, draw_rows
from stream_coreset.clustering.seeding import select_seed_rows
from stream_coreset.geometry.jit import Floats, Mask, kernel
from stream_coreset.geometry.space import Points
from stream_coreset.geometry.vectors import VectorSpace

# A ball's share must leave its earlier range by this factor. So must its weight, by the second factor,
# or a change in one region would be reported in all others too.
_MIN_SHARE_RATIO, _MIN_WEIGHT_RATIO = 3.0, 1.5
# The deviance of 17 rows where 1 is expected, or of none against 33. Wide regions vary by more than chance.
_MIN_DEVIANCE = 65.0
# For growth in a ball whose cost limit is under this fraction of the median cost: 12 rows against 1.
_COMPACT_COST_RATIO, _MIN_COMPACT_DEVIANCE = 0.025, 40.0
# Fewer earlier windows than this span a narrower range, so the share ratio rises, by up to 1.4 times.
_FULL_HISTORY = 28
_MIN_BALL_ROWS, _BALL_GROWTH, _FINE_BALL_GROWTH = 12, 1.5, 1.05
_RECENTERING_ROWS, _SCREENING_WINDOW_COUNT = 12, 2


class WindowRows(NamedTuple):
    """A window's rows. `units` has, for each row, the share of one independent draw."""

    problem: Problem
    units: Floats

    @property
    def shares(self) -> Floats:
        return np.asarray(self.problem.weights / self.problem.weights.sum())


class Ball(NamedTuple):
    """`costs` has each source row's cost at the centre, and `mask` marks those inside the ball."""

    deviance: float
    costs: Floats
    mask: Mask
    share: float
    earlier_shares: Floats


class BallScan:
    """Searches one geometry for growth, around rows of `window`, or for loss, around rows of `source`."""

    def __init__(
        self,
        history: Sequence[WindowRows],
        window: WindowRows,
        source: WindowRows,
        favors_compact: bool = False,
    ) -> None:
        """With `favors_compact`, a small ball needs a lower deviance. In one feature most balls are small."""
        self._history, self._window, self._source = history, window, source
        self._min_ratio = _MIN_SHARE_RATIO * max(_FULL_HISTORY / len(history), 1) ** 0.25
        self._min_compact_deviance = _MIN_COMPACT_DEVIANCE if favors_compact else _MIN_DEVIANCE

    def find_balls(self, center_count: int, rng: np.random.Generator) -> list[Ball]:
        """Return the significant balls around up to `center_count` centres. Each has its best radius."""
        centers = self._propose_centers(center_count, rng)
        # More windows only widen the usual range, so a few of them rule out most centres.
        for history in (self._history[-_SCREENING_WINDOW_COUNT:], self._history):
            deviances, costs, max_costs, _ = self._measure_balls(centers, _BALL_GROWTH, history)
            # The coarse radii can miss the best one, so near misses are measured again.
            is_near_miss = deviances >= self._compute_min_deviances(costs, max_costs) / 2
            if not len(centers := centers[is_near_miss.any(axis=1)]):
                return []
        deviances, costs, max_costs, shares = self._measure_balls(centers, _FINE_BALL_GROWTH, self._history)
        deviances *= deviances >= self._compute_min_deviances(costs, max_costs)
        return [
            Ball(
                float(deviances[index, best]),
                costs[index],
                costs[index] <= max_costs[index, best],
                float(shares[-1, index, best]),
                shares[:-1, index, best],
            )
            for index, best in enumerate(deviances.argmax(axis=1))
            if deviances[index, best]
        ]

    def _compute_min_deviances(self, costs: Floats, max_costs: Floats) -> Floats:
        is_compact = max_costs <= _COMPACT_COST_RATIO * np.median(costs, axis=1, keepdims=True)
        return np.where(is_compact, self._min_compact_deviance, _MIN_DEVIANCE)

    def _propose_centers(self, count: int, rng: np.random.Generator) -> Points:
        """Return rows drawn by cost, which finds distant groups, and by weight, which finds dense ones."""
        problem = self._source.problem
        seeds = select_seed_rows(problem, count // 2, rng, keep=4)
        rows = np.union1d(seeds, draw_rows(problem.weights, count // 2, rng))
        centers: Points = problem.points[rows]
        space = problem.space
        if isinstance(space, VectorSpace) and not space.definition.is_categorical:
            # In many dimensions a group's mean is much nearer to its rows than any of them is.
            costs, count = (
                problem.prepared_points.compute_costs(centers),
                min(_RECENTERING_ROWS, len(problem.weights)),
            )
            neighbors = np.sort(np.argpartition(costs, count - 1, axis=1)[:, :count], axis=1)
            centers = np.unique(space.unembed_points(problem.coordinates[neighbors].mean(axis=1)), axis=0)
        return centers

    def _measure_balls(
        self, centers: Points, growth: float, history: Sequence[WindowRows]
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Return deviances, source costs, boundary costs, and each window's shares of each ball.

        Each centre has balls that hold a geometric series of row counts of the source.
        """
        source, window, windows = self._source, self._window, [*history, self._window]
        costs = source.problem.prepared_points.compute_costs(centers)
        row_count = costs.shape[1]
        step_count = int(np.log(max(row_count / _MIN_BALL_ROWS, 1)) / np.log(growth)) + 1
        # A stream of few distinct points has few rows, so the smallest balls start from one.
        ranks = np.unique(
            np.append(np.geomspace(min(_MIN_BALL_ROWS, row_count), row_count, step_count), [1, 4]).astype(int)
        )
        max_costs = np.sort(costs, axis=1).take(np.minimum(ranks, row_count) - 1, axis=1) * (1 + 1e-9)
        shares = np.array([_sum_within(rows.problem, centers, max_costs, rows.shares) for rows in windows])
        units = sum_by_cost_limit(costs, max_costs, source.shares * source.units)
        units /= sum_by_cost_limit(costs, max_costs, source.shares)
        totals = np.array([rows.problem.weights.sum() for rows in windows])
        # Earlier weights as shares of this window. A share also changes when the rest of a window does.
        weights = shares[:-1] * (totals[:-1] / totals[-1])[:, None, None]
        if source is window:
            usual = np.maximum(shares[:-1].max(axis=0), units)
            expected = np.maximum(usual, weights.max(axis=0))
            is_changed = shares[-1] >= np.maximum(self._min_ratio * usual, _MIN_WEIGHT_RATIO * expected)
        else:
            usual, units = shares[:-1].min(axis=0), np.maximum(units, window.shares @ window.units)
            expected = np.minimum(usual, weights.min(axis=0))
            is_changed = shares[-1] < np.minimum(usual / self._min_ratio, expected / _MIN_WEIGHT_RATIO)
        log_ratios = np.log((shares[-1] + 1e-300) / (expected + 1e-300))
        deviances = 2 * (shares[-1] * log_ratios - shares[-1] + expected) / units
        return np.where(is_changed, deviances, 0.0), costs, max_costs, shares


def select_coordinates(rows: WindowRows, columns: slice) -> WindowRows:
    """Return `rows` with only the embedded coordinates `columns`, under the Euclidean metric."""
    points = np.ascontiguousarray(rows.problem.coordinates[:, columns])
    return rows._replace(problem=replace(rows.problem, space=VectorSpace("euclidean", 2), points=points))


def _sum_within(problem: Problem, centers: Points, max_costs: Floats, values: Floats) -> Floats:
    """Sum `values` over the rows within each of `max_costs`, which has an ascending row for each centre."""
    return sum_by_cost_limit(problem.prepared_points.compute_costs(centers), max_costs, values)


@kernel
def sum_by_cost_limit(costs: Floats, max_costs: Floats, values: Floats) -> Floats:
    sums = np.zeros(max_costs.shape)
    for center in range(len(costs)):
        for row in range(len(values)):
            # Counting is branch-free, and faster than a binary search of so few limits.
            index = 0
            for limit in range(max_costs.shape[1]):
                index += max_costs[center, limit] < costs[center, row]
            if index < max_costs.shape[1]:
                sums[center, index] += values[row]
        for limit in range(1, max_costs.shape[1]):
            sums[center, limit] += sums[center, limit - 1]
    return sums
