"""Replace weighted points by the means of groups of them, which reveal no single row."""

from typing import Any

import numpy as np

from stream_coreset.clustering.problem import group_rows_by_label, sum_by_label
from stream_coreset.geometry.jit import Floats, Indices
from stream_coreset.geometry.sparse_search import SparseMatrix

_MIN_GROUP_POINTS = 10
_MAX_SPLIT_DEPTH = 5


def aggregate_points(points: Floats, weights: Floats, labels: Indices) -> tuple[Floats, Floats]:
    """Split each cluster of `labels` into groups, and return their means and weights.

    A group has at least `_MIN_GROUP_POINTS` distinct points, unless it is a whole cluster.
    """
    groups = []
    for rows in filter(len, group_rows_by_label(labels, weights, labels.max() + 1)):
        distinct, inverse = np.unique(points[rows], axis=0, return_inverse=True)
        groups += _split_group(distinct, sum_by_label(inverse.ravel(), weights[rows], len(distinct)), 0)
    means = [np.average(group, axis=0, weights=group_weights) for group, group_weights in groups]
    return np.array(means), np.array([group_weights.sum() for _, group_weights in groups])


def aggregate_sparse_points(csr: Any, weights: Floats, labels: Indices) -> tuple[Any, Floats]:
    """Return the mean and weight of each cluster of a CSR array. Smaller groups would reveal rows."""
    occupied, labels = np.unique(labels, return_inverse=True)
    cluster_weights = sum_by_label(labels, weights, len(occupied))
    return SparseMatrix(csr).sum_rows(
        labels, weights / cluster_weights[labels], len(occupied)
    ), cluster_weights


def _split_group(points: Floats, weights: Floats, depth: int) -> list[tuple[Floats, Floats]]:
    """Halve the group recursively across the direction of its farthest point."""
    if depth == _MAX_SPLIT_DEPTH or len(points) < 2 * _MIN_GROUP_POINTS:
        return [(points, weights)]
    offsets = points - points.mean(axis=0)
    order = np.argsort(offsets @ offsets[np.einsum("ij,ij->i", offsets, offsets).argmax()])
    halves = np.array_split(order, 2)
    return [group for rows in halves for group in _split_group(points[rows], weights[rows], depth + 1)]
