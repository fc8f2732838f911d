"""Lifting: turn any solution into one from the finite family whose costs a coreset preserves.

Algorithm 3 of "Approximation Preserving Coresets" replaces each centre by the mean of ⌈3/ε⌉ points of
its cluster, the best of a few random trials. The proof needs only their mean to be near the cluster's,
so a greedy selection that minimises that distance is tried as well.
Algorithm 5, for any metric, moves each centre to its nearest point.
"""

import math

import numpy as np

from stream_coreset.clustering.lift_kernels import choose_members, compute_member_means
from stream_coreset.clustering.problem import Fit, Problem, sort_rows_by_label
from stream_coreset.geometry.jit import Floats, Indices, as_readonly
from stream_coreset.geometry.space import Points
from stream_coreset.geometry.vectors import VectorSpace


def lift_to_means(
    problem: Problem,
    fit: Fit,
    epsilon: float,
    rng: np.random.Generator,
    greedy: bool = True,
) -> Indices:
    """Return the ⌈3/ε⌉ rows whose mean replaces each centre; for an empty cluster, its nearest row."""
    k, count = len(fit.centers), math.ceil(3 / epsilon - 1e-9)
    trials = math.ceil(math.log(3 * k, 3) - 1e-9)
    rows, ends = sort_rows_by_label(fit.nearest.labels, fit.weights, k)
    uniforms = rng.random((k, trials, count))
    members = choose_members(
        as_readonly(problem.coordinates), as_readonly(fit.weights), rows, ends, uniforms, greedy
    )
    if empty_clusters := [cluster for cluster, first in enumerate(members[:, 0].tolist()) if first < 0]:
        members[empty_clusters] = lift_to_points(problem, fit, fit.centers[empty_clusters])
    return members


def compute_lifted_centers(problem: Problem, members: Indices) -> Floats:
    assert isinstance(problem.space, VectorSpace)
    means = compute_member_means(as_readonly(problem.coordinates), members)
    if problem.space.definition.is_spherical:  # opposite points have no mean direction
        means = np.where(means.any(axis=1, keepdims=True), means, problem.coordinates[members[:, 0]])
    return problem.space.unembed_points(means)


def lift_to_points(problem: Problem, fit: Fit, centers: Points) -> Indices:
    """Return the nearest inlier row to each of `centers`, of shape (centres, 1)."""
    inliers = np.flatnonzero(fit.weights)
    blocks = (
        problem.prepared_points.compute_costs(centers[first : first + 64])
        for first in range(0, len(centers), 64)
    )
    members: Indices = inliers[np.concatenate([costs[:, inliers].argmin(axis=1) for costs in blocks])][
        :, None
    ]
    return members
