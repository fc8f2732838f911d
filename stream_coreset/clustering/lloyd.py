"""Lloyd's iterations (1982): assign, move the centres, repeat."""

import numpy as np

from stream_coreset.clustering.center_update import move_centers_to_means, update_centers
from stream_coreset.clustering.problem import Fit, Problem, sum_products
from stream_coreset.deadline import is_expired
from stream_coreset.geometry.jit import Floats, Indices, as_readonly, nonallocating_kernel, to_runtime_int
from stream_coreset.geometry.simd import WIDTH
from stream_coreset.geometry.space import NearestCenters
from stream_coreset.geometry.tiles import SQUARED_L2, find_two_nearest, transform_centers, unscale_distances
from stream_coreset.geometry.vector_search import TiledRows
from stream_coreset.geometry.vectors import PreparedVectors

_MAX_ITERATIONS = 300
# The deadline is checked between calls of the kernel.
_ITERATIONS_PER_CALL = 15
_NORM, _ZERO = to_runtime_int(SQUARED_L2), to_runtime_int(0)


def run_lloyd(problem: Problem, fit: Fit, tolerance: float, deadline: float) -> Fit:
    """Iterate until the relative gain of a step is at most `tolerance`. The cost never increases."""
    is_single_step = tolerance == np.inf
    if not is_single_step and (point_tiles := _get_kmeans_tiles(problem, len(fit.centers))) is not None:
        return _run_small_kmeans(problem, point_tiles, fit, tolerance, deadline)
    previous = None
    for _ in range(_MAX_ITERATIONS):
        updated = problem.evaluate_centers(update_centers(problem, fit, previous))
        if not fit.cost - updated.cost > tolerance * fit.cost or is_expired(deadline):
            return updated if updated.cost <= fit.cost else fit
        previous, fit = fit, updated
    return fit


def _get_kmeans_tiles(problem: Problem, k: int) -> TiledRows | None:
    """Return the tiles of a plain k-means problem whose steps are shorter than their Python calls."""
    prepared = problem.prepared_points
    if not isinstance(prepared, PreparedVectors) or problem.outliers:
        return None
    space = prepared.space
    return prepared.get_small_tiles(k) if space.has_means and not space.definition.is_spherical else None


def _run_small_kmeans(
    problem: Problem, point_tiles: TiledRows, fit: Fit, tolerance: float, deadline: float
) -> Fit:
    assert isinstance(problem.prepared_points, PreparedVectors)
    space, count = problem.prepared_points.space, len(problem.weights)
    coordinates, weights = as_readonly(problem.coordinates), as_readonly(problem.weights)
    padded_count, zero_weights = len(point_tiles.tiles) * WIDTH, as_readonly(np.zeros(count))
    for _ in range(_MAX_ITERATIONS // _ITERATIONS_PER_CALL):
        centers = np.array(space.embed_points(fit.centers), order="C")
        labels, costs = np.zeros((2, padded_count), np.int32), np.empty((2, padded_count))
        labels[0, :count] = fit.nearest.labels
        transformed, shifts = np.empty(centers.shape, point_tiles.tiles.dtype), np.zeros(centers.shape)
        scratch = as_readonly(centers), transformed, shifts, np.zeros(len(centers)), zero_weights
        iteration_count, cost, is_converged = _iterate_kmeans(
            *point_tiles, coordinates, weights, centers, labels, costs, scratch, fit.cost, tolerance
        )
        if cost <= fit.cost:
            nearest = NearestCenters(labels[iteration_count % 2, :count], costs[0, :count], costs[1, :count])
            fit = Fit(space.unembed_points(centers), nearest, problem.weights, cost)
        if is_converged or is_expired(deadline):
            break
    return fit


@nonallocating_kernel
def _iterate_kmeans(
    tiles: Floats,
    origin: Floats,
    scale: float,
    points: Floats,
    weights: Floats,
    centers: Floats,
    labels: Indices,
    costs: Floats,
    scratch: tuple[Floats, Floats, Floats, Floats, Floats],
    cost: float,
    tolerance: float,
) -> tuple[int, float, bool]:
    """Move `centers` in place. Return the iteration count, the total cost, and whether it has converged.

    The labels after i iterations are in `labels[i % 2]`, and `costs` gets each row's two least costs.
    """
    readonly_centers, transformed, shifts, masses, old_weights = scratch
    for iteration in range(_ITERATIONS_PER_CALL):
        current, other = labels[iteration % 2], labels[1 - iteration % 2]
        move_centers_to_means(points, centers, current, weights, other, old_weights, shifts, masses)
        transform_centers(readonly_centers, origin, scale, None, transformed)
        find_two_nearest(_NORM, tiles, transformed, _ZERO, other, costs, _ZERO, _ZERO)
        if tiles.itemsize == 4:  # float32
            unscale_distances(costs, 1 / np.square(scale))
        old_cost, cost, old_weights = cost, sum_products(weights, costs[0]), weights
        if not old_cost - cost > tolerance * old_cost:
            return iteration + 1, cost, True
    return _ITERATIONS_PER_CALL, cost, False
