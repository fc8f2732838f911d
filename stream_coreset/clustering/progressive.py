"""k-means for many centres or wide rows: Lloyd steps on growing samples, with relocation of centres.

1. Start from random rows. In high dimensions k-means++ would choose outliers.
2. Take Lloyd steps on fresh samples: a few of 20 rows per centre, then larger ones, up to half of the rows.
3. After each step, move centres from where their removal costs least to split the clusters that gain most.
4. Shrink the means of small samples towards the overall mean, or their noise would make them lose rows.
5. Add the other half of the rows to the means, then take steps on all rows while they gain enough.

Early steps need only approximate means, so the whole solve costs a few passes over the points.
"""

import math
from collections import deque

import numpy as np

from stream_coreset.clustering.problem import Fit, Problem, compute_weighted_sum, sum_by_label
from stream_coreset.clustering.splitting import ClusterRows, compute_means_and_splits
from stream_coreset.deadline import is_expired, read_clock
from stream_coreset.geometry.jit import Floats, Indices
from stream_coreset.geometry.sparse_rows import is_sparse
from stream_coreset.geometry.vectors import VectorSpace

# Below these, breathing k-means is affordable. Work is rows · k · dimensions.
_MIN_K, _MIN_PASS_WORK = 64, 10**8
_MIN_WIDE_K, _MIN_WIDE_DIMENSIONS, _MIN_WIDE_PASS_WORK = 4, 64, 3 * 10**6
_FIRST_ROWS_PER_CENTER, _GROWTH = 20, 2
# Each step on the smallest samples lowers the cost by about 0.05%. Beside the pass over a long stream more of
# them are cheap, so their number grows with the points that a row represents.
_MIN_FIRST_STEPS, _MAX_FIRST_STEPS, _FIRST_STEPS_PER_POINT = 3, 10, 2
# Noise alone lets a split gain about this many times the mean cost of a row.
_SPLIT_NOISE, _CONSERVATIVE_SPLIT_NOISE = 1.6, 10
_MAX_RELOCATED_FRACTION = 0.2
_SHRINKAGE = 0.8
# A sample size is repeated if relocation saved more than this fraction of the cost.
_LARGE_RELOCATION_GAIN = 0.05
# Steps on all rows go on while they gain this fraction of the cost for each multiplication that they take.
_TOLERANCE_PER_WORK, _MIN_TOLERANCE, _MAX_TOLERANCE = 4e-12, 1e-4, 0.04
_MAX_SMALL_K_TOLERANCE = 3e-4
_MAX_STEPS = 100


def is_large_problem(problem: Problem, k: int) -> bool:
    """Return whether `solve_progressively` applies, and is the better choice for `k` centres."""
    return _is_dense_kmeans(problem, k) and k >= _MIN_K and k * problem.points.size >= _MIN_PASS_WORK


def is_wide_problem(problem: Problem, k: int) -> bool:
    """Return whether `solve_progressively` applies, and the rows are wide enough for it at a small `k`."""
    return (
        _is_dense_kmeans(problem, k)
        and k >= _MIN_WIDE_K
        and problem.points.shape[1] >= _MIN_WIDE_DIMENSIONS
        and k * problem.points.size >= _MIN_WIDE_PASS_WORK
    )


def _is_dense_kmeans(problem: Problem, k: int) -> bool:
    space, points = problem.space, problem.points
    is_kmeans = isinstance(space, VectorSpace) and space.has_means and not problem.outliers
    return is_kmeans and not is_sparse(points) and k < len(points)


def solve_progressively(
    problem: Problem,
    k: int,
    rng: np.random.Generator,
    deadline: float,
    initial_centers: Floats | None = None,
    points_per_row: float = 1.0,
) -> Fit:
    """Return `k` centres, some of which may be empty, by `deadline`.

    Given `initial_centers`, every step uses all rows, and only relocations with a clear gain are made.
    `points_per_row` is how many of a stream's points each row represents on average.
    """
    row_count, is_warm_start = len(problem.points), initial_centers is not None
    order = rng.permutation(row_count)
    centers = problem.points[order[-k:]] if initial_centers is None else initial_centers
    search = _CenterSearch(problem, centers.astype(np.float64), is_conservative=is_warm_start)
    sample_sizes = deque([] if is_warm_start else _list_sample_sizes(row_count, k, points_per_row))
    max_tolerance = _MAX_TOLERANCE if k >= _MIN_K else _MAX_SMALL_K_TOLERANCE
    tolerance = min(max(_TOLERANCE_PER_WORK * k * problem.points.size, _MIN_TOLERANCE), max_tolerance)
    position, reused_count, seconds_per_row, best_cost, is_repeat = 0, 0, 0.0, math.inf, False
    for _ in range(_MAX_STEPS):
        is_sample = bool(sample_sizes)
        # The first step on all rows skips those of the last sample, and reuses their means.
        size = sample_sizes[0] if is_sample else row_count - reused_count
        # Leave time for this step and for the final evaluation.
        if is_expired(deadline - seconds_per_row * (size + row_count)):
            break
        started = read_clock()
        rows = np.sort(order.take(np.arange(position, position + size), mode="wrap"))
        cost, mean_gain, relocation_gain = search.take_step(
            rows, reuse_means=not is_sample and reused_count > 0
        )
        position, seconds_per_row = position + size, (read_clock() - started) / size
        if is_sample:
            if not (is_repeat := not is_repeat and relocation_gain > _LARGE_RELOCATION_GAIN * cost):
                reused_count = sample_sizes.popleft()
        elif mean_gain + relocation_gain <= tolerance * cost or cost >= best_cost:
            break
        else:
            best_cost, reused_count = math.inf if reused_count else cost, 0
    return problem.evaluate_centers(search.centers)


def _list_sample_sizes(row_count: int, k: int, points_per_row: float) -> list[int]:
    size, half = _FIRST_ROWS_PER_CENTER * k, row_count // 2
    if size > half:
        return []
    sizes = [size] * min(
        max(int(_FIRST_STEPS_PER_POINT * points_per_row), _MIN_FIRST_STEPS), _MAX_FIRST_STEPS
    )
    while (size := size * _GROWTH) * _GROWTH <= half:
        sizes.append(size)
    return [*sizes, half]


class _CenterSearch:
    def __init__(self, problem: Problem, centers: Floats, is_conservative: bool) -> None:
        assert isinstance(problem.space, VectorSpace)
        self.centers, self._problem, self._space = centers, problem, problem.space
        self._points = problem.space.projection.to_kernel_input(problem.points)
        self._row_scales = problem.space.projection.compute_row_scales(self._points)
        self._split_noise = _CONSERVATIVE_SPLIT_NOISE if is_conservative else _SPLIT_NOISE
        # The last step's means before shrinkage, and the weight of the rows in each.
        self._means, self._mean_weights = centers, np.zeros(len(centers))

    def take_step(self, rows: Indices, reuse_means: bool) -> tuple[float, float, float]:
        """Update the centres from `rows`. Return their old cost, and the mean and relocation gains.

        With `reuse_means`, the rows of the last step count too, in the clusters that they had then.
        """
        problem, space, k = self._problem, self._space, len(self.centers)
        sample = ClusterRows(rows, self._row_scales[rows], weights := problem.weights[rows])
        labels, costs, second_costs = problem.prepared_points.estimate_nearest(self.centers, rows)
        counts, cluster_costs = np.bincount(labels, minlength=k), sum_by_label(labels, weights * costs, k)
        embedded, cost = space.embed_points(self.centers), float(cluster_costs.sum())
        is_sample = len(rows) < len(problem.points) and not reuse_means
        cluster_weights = sum_by_label(labels, weights, k)
        mean_costs = cluster_costs / np.where(cluster_weights > 0, cluster_weights, np.inf)
        # Only costly or loose clusters are worth splitting. In steps on all rows, few relocations remain.
        should_split = cluster_costs >= np.quantile(cluster_costs, 0.5 if is_sample else 0.9)
        should_split |= mean_costs >= np.quantile(mean_costs, 0.9)
        splits = compute_means_and_splits(
            self._points, sample, labels, embedded, should_split, space.thread_count
        )
        mean_weights = cluster_weights + reuse_means * self._mean_weights
        if reuse_means:
            shares = self._mean_weights / np.where(mean_weights > 0, mean_weights, np.inf)
            splits.means[:] += shares[:, None] * (self._means - splits.means)
        mean_gain = compute_weighted_sum(cluster_weights, _square_norms(splits.means - embedded))
        gains = splits.gains - self._split_noise * cluster_costs / np.maximum(counts, 1)
        losses = sum_by_label(labels, weights * (second_costs - costs), k)
        relocation_gain, moves = self._select_moves(gains, losses)
        means, (removed, targets) = splits.means, moves.T
        means[removed], means[targets] = splits.parts[targets, 0], splits.parts[targets, 1]
        counts[removed] = counts[targets] = counts[targets] // 2
        mean_weights[removed] = mean_weights[targets] = mean_weights[targets] / 2
        self._means, self._mean_weights = means, mean_weights
        if is_sample:
            offsets = means - np.einsum("i,ij->j", counts / counts.sum(), means)
            noise = np.median(costs) / np.maximum(counts, 1)
            shrinkage = _SHRINKAGE * noise / np.maximum(_square_norms(offsets), noise + 1e-300)
            means = means - offsets * shrinkage[:, None]
        if space.definition.is_spherical:  # opposite points have no mean direction
            means = np.where(_square_norms(means)[:, None] > 1e-24, means, embedded)
        self.centers = space.unembed_points(means)
        return cost, mean_gain, relocation_gain

    def _select_moves(self, gains: Floats, losses: Floats) -> tuple[float, Indices]:
        """Return the total gain, and pairs of a centre to remove and the cluster that it then splits."""
        k = len(gains)
        max_moves = math.ceil(_MAX_RELOCATED_FRACTION * k)
        removable = np.argsort(losses, kind="stable")[: 2 * max_moves]
        if not len(removable := removable[np.maximum(losses[removable], 0) < gains.max()]):
            return 0.0, np.empty((0, 2), np.int64)
        center_costs = self._space.build_estimator(self.centers)(self.centers[removable])
        center_costs[np.arange(len(removable)), removable] = np.inf
        targets = iter(np.argsort(-gains, kind="stable").tolist())
        # The neighbour of a removed centre takes over its rows, so it must stay.
        is_moved, is_needed, total_gain, moves = (
            np.zeros(k, bool),
            np.zeros(k, bool),
            0.0,
            list[tuple[int, int]](),
        )
        for removed, neighbor in zip(removable.tolist(), center_costs.argmin(axis=1).tolist(), strict=True):
            if is_moved[removed] or is_needed[removed]:
                continue
            target = next((label for label in targets if label != removed and not is_moved[label]), None)
            if target is None or len(moves) == max_moves or gains[target] <= max(losses[removed], 0):
                break
            moves.append((removed, target))
            is_moved[removed] = is_moved[target] = is_needed[neighbor] = True
            total_gain += gains[target] - losses[removed]
        return total_gain, np.array(moves, np.int64).reshape(-1, 2)


def _square_norms(vectors: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", vectors, vectors))
