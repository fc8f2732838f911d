"""The update step of Lloyd's algorithm: move each centre to lower the cost of its cluster."""

import numpy as np

from stream_coreset.clustering.problem import Fit, Problem
from stream_coreset.distance_metrics import Norm
from stream_coreset.geometry.jit import Floats, Indices, as_readonly, fastmath_kernel
from stream_coreset.geometry.space import Points
from stream_coreset.geometry.sparse_rows import is_sparse, to_csr
from stream_coreset.geometry.sparse_search import SparseMatrix
from stream_coreset.geometry.vectors import VectorSpace

# Members of a cluster tried as its centre in one step, nearest the present centre first.
_CANDIDATE_MEMBER_COUNT = 16


def update_centers(problem: Problem, fit: Fit, previous: Fit | None = None) -> Points:
    """Return better centres for the clusters of `fit`. `previous` is the fit that `fit` was updated from."""
    space = problem.space
    if not isinstance(space, VectorSpace) or space.norm != Norm.SQUARED_L2:
        return _select_best_candidates(problem, fit)
    centers = space.embed_points(fit.centers)
    if space.has_means and not space.definition.is_spherical:
        return space.unembed_points(compute_cluster_means(problem, centers, fit, fit.weights, previous))
    gradient_weights = fit.weights * space.compute_gradient_weights(fit.nearest.costs)
    updated = compute_cluster_means(problem, centers, fit, gradient_weights)
    if space.power == 1:
        updated = centers + _compute_weiszfeld_steps(fit, gradient_weights, updated - centers)
    if space.definition.is_spherical:  # opposite points have no mean direction
        updated = np.where(np.abs(updated).max(axis=1, keepdims=True) > 1e-12, updated, centers)
    return space.unembed_points(updated)


def _compute_weiszfeld_steps(fit: Fit, gradient_weights: Floats, steps: Floats) -> Floats:
    """Shorten each step by the weight on its centre, to zero at the median (Vardi and Zhang, 2000)."""
    weight_on_center = fit.sum_by_cluster(fit.weights * (gradient_weights == 0))
    gradient_norms = fit.sum_by_cluster(gradient_weights) * np.linalg.norm(steps, axis=1)
    shortened: Floats = (
        steps
        * np.maximum(1 - weight_on_center / np.where(gradient_norms > 0, gradient_norms, np.inf), 0)[:, None]
    )
    return shortened


def _select_best_candidates(problem: Problem, fit: Fit) -> Points:
    """Choose among the current centre, nearby members and proposals, where no closed form exists."""
    space = problem.space
    centers = fit.centers.astype(np.float64) if isinstance(space, VectorSpace) else fit.centers.copy()
    for label, rows in enumerate(fit.group_rows_by_cluster()):
        if len(rows) == 0:
            continue
        points, weights, costs = problem.points[rows], fit.weights[rows], fit.nearest.costs[rows]
        candidates = [
            centers[label : label + 1],
            points[np.argsort(costs, kind="stable")[:_CANDIDATE_MEMBER_COUNT]],
        ]
        if isinstance(space, VectorSpace):
            # The gradient of a squared distance is the distance, so a median weighted by it descends.
            gradient_weights = weights * np.sqrt(costs) if space.power == 2 and costs.any() else weights
            proposals = _propose_centers(
                space.norm, space.embed_points(points), gradient_weights, space.embed_points(centers[label])
            )
            candidates.append(space.unembed_points(proposals))
        all_candidates = np.concatenate(candidates)
        centers[label] = all_candidates[
            np.einsum("ij,j->i", space.prepare_points(points).compute_costs(all_candidates), weights).argmin()
        ]
    return centers


def _propose_centers(norm: int, points: Floats, gradient_weights: Floats, center: Floats) -> Floats:
    """Return candidate centres: column modes for Hamming, gradient steps for L∞, column medians
    otherwise.
    """
    if norm == Norm.L_INFINITY:
        offsets = points - center
        columns = np.abs(offsets).argmax(axis=1)
        largest = offsets[np.arange(len(points)), columns]
        gradient = np.bincount(columns, gradient_weights * np.sign(largest), len(center))
        step = (
            gradient
            / (np.abs(gradient).max() or 1)
            * np.average(np.abs(largest), weights=gradient_weights)
            / 4
        )
        targets = [center + step, center + np.average(offsets, axis=0, weights=gradient_weights)]
    else:
        order = np.argsort(points.T, axis=1)
        typical_values = _compute_column_medians_or_modes(
            as_readonly(points), order, gradient_weights, norm == Norm.HAMMING
        )
        if norm == Norm.HAMMING:
            return typical_values[None]
        targets = [typical_values]
    steps = [center + (target - center) * share for target in targets for share in (0.5, 0.2, 0.05)]
    return np.array([*targets, *steps])


@fastmath_kernel
def _compute_column_medians_or_modes(
    points: Floats, order: Indices, weights: Floats, use_mode: bool
) -> Floats:
    typical_values, half = np.empty(len(order)), weights.sum() / 2
    for column in range(len(order)):
        weight_below, run_weight, max_run_weight, previous = 0.0, 0.0, -1.0, np.nan
        for row in order[column]:
            value = points[row, column]
            run_weight, previous = weights[row] + (run_weight if value == previous else 0.0), value
            if run_weight > max_run_weight if use_mode else weight_below < half:
                typical_values[column], max_run_weight = value, run_weight
            weight_below += weights[row]
    return typical_values


def compute_cluster_means(
    problem: Problem, centers: Floats, fit: Fit, weights: Floats, previous: Fit | None = None
) -> Floats:
    """Return each cluster's mean. If `centers` are the means of `previous`, only changed rows are read."""
    assert isinstance(problem.space, VectorSpace)
    projection = problem.space.projection
    if is_sparse(problem.points):
        matrix = SparseMatrix(to_csr(problem.points), projection.kernel_normalizes)
        sums, totals = matrix.sum_rows(fit.nearest.labels, weights, len(centers)), fit.sum_by_cluster(weights)
        sparse_means: Floats = np.divide(
            sums.toarray(), totals[:, None], out=centers.copy(), where=totals[:, None] > 0
        )
        return sparse_means
    # Without a projection, float32 points need no copy.
    coordinates = problem.points if projection.is_identity else problem.coordinates
    means = np.array(centers, np.float64, order="C")
    old_labels, old_weights = (
        (previous.nearest.labels, previous.weights) if previous else (fit.nearest.labels, 0 * weights)
    )
    move_centers_to_means(
        as_readonly(coordinates),
        means,
        fit.nearest.labels,
        as_readonly(weights),
        old_labels,
        as_readonly(old_weights),
        np.zeros(means.shape),
        np.zeros(len(means)),
    )
    return means


@fastmath_kernel
def move_centers_to_means(
    points: Floats,
    centers: Floats,
    labels: Indices,
    weights: Floats,
    old_labels: Indices,
    old_weights: Floats,
    shifts: Floats,
    masses: Floats,
) -> None:
    """Move `centers`, the means under `old_labels` and `old_weights`, to the means under the new ones.

    Summing offsets from the centre keeps the precision of data far from the origin. `shifts` and `masses`
    are scratch arrays, which are zero before and after the call.
    """
    for row in range(len(points)):
        masses[labels[row]] += weights[row]
        if labels[row] == old_labels[row] and weights[row] == old_weights[row]:
            continue
        for label, weight in ((labels[row], weights[row]), (old_labels[row], -old_weights[row])):
            if weight:
                for column in range(points.shape[1]):
                    shifts[label, column] += weight * (points[row, column] - centers[label, column])
    for label in range(len(centers)):
        mass, masses[label] = masses[label] if masses[label] > 0 else np.inf, 0
        for column in range(points.shape[1]):
            centers[label, column] += shifts[label, column] / mass
            shifts[label, column] = 0
