"""Approximate nearest-centre search in about 2√k distances, which is enough for sampling probabilities.

The centres are grouped into √k cells. A point goes to its nearest cell, then to that cell's nearest centre.
A miss overstates the point's cost, so it is only sampled more often.
"""

import math

import numpy as np

from stream_coreset.clustering.center_update import update_centers
from stream_coreset.clustering.problem import Problem, group_rows_by_label
from stream_coreset.geometry.column_statistics import ColumnStatistics
from stream_coreset.geometry.jit import Floats
from stream_coreset.geometry.space import NearestCenters, NearestFinder, Points, Space, allocate_nearest
from stream_coreset.geometry.sparse_rows import is_sparse
from stream_coreset.geometry.vector_search import measure_in_ranges
from stream_coreset.geometry.vectors import VectorSpace

MAX_FLAT_CENTERS = 128
_LLOYD_STEPS, HIGH_DIMENSIONS = 2, 64
# The kernels compare a row with a multiple of this many centres anyway.
_CELL_MULTIPLE = 16
# Points are grouped by cell in chunks that fit the CPU cache.
_CHUNK_VALUES, _MIN_CHUNK_ROWS, _MAX_CHUNK_ROWS = 2**22, 256, 16_384


def build_approximate_finder(space: Space, centers: Points) -> NearestFinder:
    """Return a finder that is exact for few centres, and searches in two levels for many."""
    # A sparse product already skips the centres that share no column with a row.
    if len(centers) <= MAX_FLAT_CENTERS or is_sparse(centers):
        return space.build_finder(centers)
    problem = Problem(space, centers, np.ones(len(centers)))
    cell_count = _CELL_MULTIPLE * round(math.sqrt(len(centers)) / _CELL_MULTIPLE)
    seeds = centers[np.arange(cell_count) * len(centers) // cell_count]
    fit = problem.evaluate_centers(_equalize_norms(problem, seeds))
    for _ in range(_LLOYD_STEPS):
        fit = problem.evaluate_centers(_equalize_norms(problem, update_centers(problem, fit)))
    cells = [members for members in fit.group_rows_by_cluster() if len(members)]
    cell_centers = fit.centers[fit.sum_by_cluster(fit.weights) > 0]
    prepare_search = space.build_subset_search([cell_centers, *(centers[members] for members in cells)])
    step = min(max(_CHUNK_VALUES // centers[:1].size, _MIN_CHUNK_ROWS), _MAX_CHUNK_ROWS)

    def find_nearest(points: Points, statistics: ColumnStatistics | None) -> NearestCenters:
        if is_sparse(points):
            return space.build_finder(centers)(points, statistics)
        labels, costs, _ = allocate_nearest(len(points))

        def search_range(start: int, stop: int, table: Floats) -> None:
            search_subset = prepare_search(points[start:stop], statistics if table.size else None)
            cell_labels = search_subset(0, np.arange(stop - start)).labels
            for cell, rows in enumerate(group_rows_by_label(cell_labels, np.ones(stop - start), len(cells))):
                if len(rows):
                    nearest = search_subset(1 + cell, rows)
                    labels[start + rows], costs[start + rows] = cells[cell][nearest.labels], nearest.costs

        measure_in_ranges(search_range, points, statistics, step, space.thread_count)
        return NearestCenters(labels, costs, costs)

    return find_nearest


def _equalize_norms(problem: Problem, cell_centers: Points) -> Points:
    """Put high-dimensional cell centres equally far from the mean, or the nearest would take most rows."""
    space = problem.space
    if not isinstance(space, VectorSpace) or not space.has_means or cell_centers.shape[1] < HIGH_DIMENSIONS:
        return cell_centers
    middle = problem.coordinates.mean(axis=0)
    offsets = space.embed_points(cell_centers) - middle
    norms = np.linalg.norm(offsets, axis=1, keepdims=True)
    equalized = middle + offsets * (np.median(norms) / np.where(norms > 0, norms, np.inf))
    return space.unembed_points(equalized) if equalized.any(axis=1).all() else cell_centers
