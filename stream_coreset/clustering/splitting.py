"""Compute each cluster's mean, and its best split across its principal direction."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from stream_coreset.clustering.problem import sort_rows_by_label
from stream_coreset.geometry.jit import Floats, Indices, Mask, as_readonly, fastmath_kernel, kernel
from stream_coreset.parallel import run_in_ranges

_POWER_ITERATIONS = 2
_TASK_VALUES = 2**20


class ClusterRows(NamedTuple):
    """The weighted points `points[rows]·scales`."""

    rows: Indices
    scales: Floats
    weights: Floats


class ClusterSplits(NamedTuple):
    """`parts[i]` holds the means of the two parts of cluster i, which lower its cost by `gains[i]`."""

    means: Floats
    parts: Floats
    gains: Floats


def compute_means_and_splits(
    points: Floats,
    sample: ClusterRows,
    labels: Indices,
    centers: Floats,
    should_split: Mask,
    thread_count: int,
) -> ClusterSplits:
    """Process the clusters that `labels` defines on `sample`. An empty cluster keeps its centre."""
    k, dimensions = centers.shape
    order, ends = sort_rows_by_label(labels, sample.weights, k)
    members = ClusterRows(sample.rows[order], sample.scales[order], sample.weights[order])
    splits = ClusterSplits(centers.copy(), np.empty((k, 2, dimensions)), np.zeros(k))
    process_range = partial(_process_clusters, as_readonly(points), members, ends, should_split, splits)
    run_in_ranges(process_range, k, 1 + _TASK_VALUES * k // (len(labels) * dimensions), thread_count)
    return splits


@kernel
def _process_clusters(
    points: Floats,
    members: ClusterRows,
    ends: Indices,
    should_split: Mask,
    splits: ClusterSplits,
    first: int,
    stop: int,
) -> None:
    shift = np.empty(points.shape[1])
    for label in range(first, stop):
        start, end, mean = ends[label - 1] if label else 0, ends[label], splits.means[label]
        if start == end:
            continue
        cluster = ClusterRows(members.rows[start:end], members.scales[start:end], members.weights[start:end])
        _sum_offsets(points, cluster, cluster.weights / cluster.weights.sum(), mean, shift)
        for column in range(len(mean)):
            mean[column] += shift[column]
        if should_split[label] and end - start > 1:
            splits.gains[label] = _split_cluster(points, cluster, mean, splits.parts[label])


@fastmath_kernel
def _sum_offsets(
    points: Floats, cluster: ClusterRows, factors: Floats, origin: Floats, total: Floats
) -> None:
    """Write to `total` the sum of the rows' offsets from `origin`, each multiplied by its factor."""
    for column in range(len(total)):
        total[column] = 0
    for index, factor in enumerate(factors):
        if factor:
            point, scale = points[cluster.rows[index]], cluster.scales[index]
            for column in range(len(total)):
                total[column] += factor * (point[column] * scale - origin[column])


@fastmath_kernel
def _project_offsets(points: Floats, cluster: ClusterRows, origin: Floats, direction: Floats) -> Floats:
    """Return the rows' offsets from `origin` along `direction`, scaled to a largest magnitude of 1."""
    projections, largest = np.empty(len(cluster.rows)), 1e-300
    for index in range(len(projections)):
        point, scale, projection = points[cluster.rows[index]], cluster.scales[index], 0.0
        for column in range(len(origin)):
            projection += (point[column] * scale - origin[column]) * direction[column]
        projections[index], largest = projection, max(largest, abs(projection))
    for index in range(len(projections)):
        projections[index] /= largest
    return projections


@kernel
def _split_cluster(points: Floats, cluster: ClusterRows, mean: Floats, parts: Floats) -> float:
    """Write the means of the best two parts to `parts`, and return the cost that the split saves."""
    count, total_weight = len(cluster.rows), cluster.weights.sum()
    direction, factors = np.empty(len(mean)), np.zeros(count)
    factors[count // 2] = 1
    for _ in range(1 + _POWER_ITERATIONS):
        _sum_offsets(points, cluster, factors, mean, direction)
        projections = _project_offsets(points, cluster, mean, direction)
        for index in range(count):
            factors[index] = projections[index] * cluster.weights[index] / total_weight
    order = np.argsort(projections)
    cut, best_score, low_share, share, moment = 0, 0.0, 0.0, 0.0, 0.0
    for index in range(count - 1):
        share, moment = share + cluster.weights[order[index]] / total_weight, moment + factors[order[index]]
        score = abs(moment) / math.sqrt(share * (1 - share))
        if score > best_score and min(share, 1 - share) > 1e-12:
            cut, best_score, low_share = index + 1, score, share
    if cut == 0:
        return 0.0
    for index, row in enumerate(order):
        factors[row] = cluster.weights[row] / total_weight if index < cut else 0.0
    _sum_offsets(points, cluster, factors, mean, direction)
    squared_norm = 0.0
    for column in range(len(mean)):
        parts[0, column] = mean[column] + direction[column] / low_share
        parts[1, column] = mean[column] - direction[column] / (1 - low_share)
        squared_norm += np.square(direction[column])
    return float(total_weight * squared_norm / (low_share * (1 - low_share)))
