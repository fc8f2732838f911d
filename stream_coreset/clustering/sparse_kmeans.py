"""k-means for sparse rows.

A sparse row dominates its centre in the columns that it alone has, so Lloyd's algorithm stops almost at
once. These steps use Hartigan's criterion instead, which compares the true cost of leaving and of joining a
cluster. The search starts with extra clusters and merges the closest by Ward's criterion.
"""

import math
from functools import partial

import numpy as np

from stream_coreset.clustering.problem import Fit, Problem, compute_weighted_sum, sum_by_label
from stream_coreset.clustering.seeding import select_seed_rows
from stream_coreset.deadline import is_expired
from stream_coreset.geometry.jit import Floats, Indices
from stream_coreset.geometry.sparse_rows import is_sparse, to_csr
from stream_coreset.geometry.sparse_search import SparseMatrix, SparseSearch
from stream_coreset.geometry.vectors import VectorSpace

_SEED_FACTOR, _MAX_EXTRA_SEEDS, _MERGE_ROUNDS = 4, 200, 3
_STEPS_PER_ROUND, _MAX_STEPS, _TOLERANCE = 5, 30, 2e-4


def is_sparse_kmeans(problem: Problem) -> bool:
    space = problem.space
    return (
        is_sparse(problem.points)
        and isinstance(space, VectorSpace)
        and space.has_means
        and not problem.outliers
    )


def solve_sparse(problem: Problem, k: int, rng: np.random.Generator, deadline: float) -> Fit:
    """Return at most `k` dense centres; at `deadline`, the best found so far."""
    seed_count = min(_SEED_FACTOR * k, k + _MAX_EXTRA_SEEDS)
    seeds = select_seed_rows(problem, seed_count, rng, candidates=32, keep=8, deadline=deadline)
    partition = _Partition(problem, problem.prepared_points.find_nearest(problem.points[seeds]).labels)
    for remaining_rounds in reversed(range(_MERGE_ROUNDS)):
        partition.improve_labels(_STEPS_PER_ROUND, deadline)
        partition.merge_clusters(math.ceil(k * (seed_count / k) ** (remaining_rounds / _MERGE_ROUNDS)))
    partition.improve_labels(_MAX_STEPS, deadline)
    return problem.evaluate_centers(partition.compute_centers())


def refine_sparse(problem: Problem, centers: Floats, deadline: float) -> Floats:
    """Improve `centers`, keeping their order. A centre without rows stays where it is."""
    partition = _Partition(problem, problem.prepared_points.find_nearest(centers).labels)
    partition.improve_labels(_MAX_STEPS, deadline)
    refined = centers.astype(np.float64)
    refined[np.unique(partition.labels)] = partition.compute_centers()
    return refined


class _Partition:
    def __init__(self, problem: Problem, labels: Indices) -> None:
        assert isinstance(problem.space, VectorSpace)
        self.labels, self._weights, self._space = labels, problem.weights, problem.space
        self._points = SparseMatrix(to_csr(problem.points), problem.space.projection.kernel_normalizes)

    def improve_labels(self, max_steps: int, deadline: float) -> None:
        """Move all rows at once to their best clusters, while that lowers the cost. No cluster is emptied."""
        total_cost = compute_weighted_sum(self._weights, self._points.squared_norms)
        best_cost, best_labels = math.inf, self.labels
        for step in range(max_steps + 1):
            occupied, labels, cluster_weights, means = self._compute_means()
            cost = total_cost - compute_weighted_sum(cluster_weights, means.squared_norms)
            is_converged = best_cost - cost <= _TOLERANCE * cost
            if cost < best_cost:
                best_cost, best_labels = cost, self.labels
            if is_converged or step == max_steps or is_expired(deadline):
                break
            adjust = partial(self._apply_hartigan_factors, labels, cluster_weights)
            moved = SparseSearch(means).find_nearest(self._points, self._space.thread_count, adjust).labels
            is_emptied = np.bincount(moved, minlength=len(occupied)) == 0
            self.labels = occupied[np.where(is_emptied[labels], labels, moved)]
        self.labels = best_labels

    def merge_clusters(self, target_count: int) -> None:
        """Merge the pair of clusters that adds the least cost, until `target_count` remain."""
        _, labels, weights, means = self._compute_means()
        distances, targets = (
            SparseSearch(means).compute_distances(means),
            np.arange(len(weights), dtype=np.int32),
        )
        costs = distances / (1 / weights + 1 / weights[:, None])
        np.fill_diagonal(costs, np.inf)
        for _ in range(len(weights) - target_count):
            kept, merged = divmod(int(costs.argmin()), len(costs))
            # The Lance-Williams update for Ward's criterion.
            sums = (weights[kept] + weights) * costs[kept] + (weights[merged] + weights) * costs[merged]
            weights[kept] += weights[merged]
            costs[kept] = costs[:, kept] = (sums - weights * costs[kept, merged]) / (weights[kept] + weights)
            costs[merged] = costs[:, merged] = np.inf
            targets[targets == merged] = kept
        self.labels = targets[labels]

    def compute_centers(self) -> Floats:
        """Return the dense centre of each occupied cluster, in label order."""
        _, labels, _, means = self._compute_means()
        centers = means.csr.toarray()
        if self._space.definition.is_spherical:  # opposite points have no mean direction
            for label in np.flatnonzero(means.squared_norms < 1e-24):
                centers[label] = self._points.csr[[int(np.argmax(labels == label))]].toarray()
        return self._space.unembed_points(centers)

    def _compute_means(self) -> tuple[Indices, Indices, Floats, SparseMatrix]:
        """Return the occupied labels, each row's index among them, and their weights and means."""
        is_occupied = np.bincount(self.labels) > 0
        occupied, labels = (
            np.flatnonzero(is_occupied),
            (np.cumsum(is_occupied, dtype=np.int32) - 1)[self.labels],
        )
        weights = sum_by_label(labels, self._weights, len(occupied))
        means = self._points.sum_rows(labels, self._weights / weights[labels], len(occupied))
        return occupied, labels, weights, SparseMatrix(means)

    def _apply_hartigan_factors(
        self, labels: Indices, cluster_weights: Floats, distances: Floats, rows: slice
    ) -> None:
        own, weights = (np.arange(len(distances)), labels[rows]), self._weights[rows]
        own_weights = cluster_weights[labels[rows]]
        leaving_gains = distances[own] * own_weights / np.maximum(own_weights - weights, 1e-9 * own_weights)
        distances /= 1 + weights[:, None] / cluster_weights
        distances[own] = leaving_gains
