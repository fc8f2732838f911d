"""The approximate solution that sensitivities are computed from (the paper's A)."""

from dataclasses import dataclass, replace

import numpy as np

from stream_coreset.clustering.center_update import update_centers
from stream_coreset.clustering.problem import (
    Fit,
    Problem,
    compute_weighted_sum,
    draw_rows,
    draw_weighted_sample,
)
from stream_coreset.clustering.seeding import select_additional_rows, select_seed_rows
from stream_coreset.geometry.chunked_points import ChunkedPoints
from stream_coreset.geometry.jit import Floats, Indices
from stream_coreset.geometry.space import NearestCenters, Points, Space
from stream_coreset.geometry.sparse_rows import is_sparse
from stream_coreset.geometry.vectors import VectorSpace
from stream_coreset.sampling.coarse_reference import fit_coarse_reference
from stream_coreset.sampling.two_level import HIGH_DIMENSIONS, MAX_FLAT_CENTERS, build_approximate_finder

_MAX_ATTEMPTS, _SEEDING_ROUNDS = 8, 4
_CANDIDATE_COUNT, _SEEDS_PER_ROUND = 16, 10
# The probe is redrawn if the cost on all points exceeds the probe's estimate by this factor.
_MAX_COST_RATIO = 2.0
_PROBE_OUTLIER_FACTOR = 2.0
# Solutions with fewer or worse centres trim at a larger radius than the reference does.
_TRIMMING_RADIUS_FACTOR = 1.8


@dataclass(frozen=True, eq=False)
class ReferenceFit:
    """A fit, and the fastest space that is precise enough for it.

    Outliers must be sampled too, so the fit keeps their weight and counts them at its cost cap.
    """

    space: Space
    fit: Fit
    is_coarse: bool = False
    """Whether a few centres stand in for a large k (see `fit_coarse_reference`)."""


def fit_reference(
    space: Space, points: ChunkedPoints, weights: Floats, k: int, outliers: float, rng: np.random.Generator
) -> ReferenceFit:
    """Fit about `k` centres to a small probe sample, and evaluate them on all points.

    If the probe missed far points, the full cost shows it, and the next probe favours them.
    """
    # Half by weight, half by row: the light rows of a coreset are its unusual ones.
    masses = weights / weights.sum() + 1 / len(weights)
    for _ in range(_MAX_ATTEMPTS):
        probe_fit = fit_reference_on_probe(
            Problem(space, *draw_probe(points, weights, masses, k, rng), outliers), k, rng
        )
        nearest = points.find_nearest(build_approximate_finder(probe_fit.space, probe_fit.fit.centers))
        fit = _restore_outlier_weights(replace(probe_fit.fit, nearest=nearest), weights)
        if fit.cost <= _MAX_COST_RATIO * probe_fit.fit.cost:
            break
        masses = masses + weights * fit.capped_costs / fit.cost
    return replace(probe_fit, fit=fit)


def draw_probe(
    points: ChunkedPoints, weights: Floats, masses: Floats, k: int, rng: np.random.Generator
) -> tuple[Points, Floats]:
    """Return a weighted sample, drawn in proportion to `masses`, that suffices to place `k` centres
    roughly.
    """
    rows, probe_weights = draw_weighted_sample(weights, masses, 800 + 10 * k, rng)
    return points[rows], probe_weights


def fit_reference_on_probe(probe: Problem, k: int, rng: np.random.Generator) -> ReferenceFit:
    probe = inflate_outlier_fraction(probe)
    # With outliers a mean can lie far from the inliers, so the seeds are kept. Sparse seeds stay
    # too, since their means would be dense.
    uses_means = (
        isinstance(probe.space, VectorSpace)
        and probe.space.has_means
        and not probe.outliers
        and not is_sparse(probe.points)
    )
    is_large = uses_means and k > MAX_FLAT_CENTERS and probe.points.shape[1] > 2 * HIGH_DIMENSIONS
    if is_large and (coarse_fit := fit_coarse_reference(probe, k, rng)):
        return ReferenceFit(probe.select_precision(coarse_fit).space, coarse_fit, is_coarse=True)
    fit = _seed_centers(probe, k, rng)
    if uses_means:
        fit = min(fit, _evaluate_approximately(probe, update_centers(probe, fit)), key=lambda fit: fit.cost)
    # A radius of zero would give every later point the same cost.
    cost_cap = fit.cost_cap * _TRIMMING_RADIUS_FACTOR**probe.space.power or np.inf
    fit = _restore_outlier_weights(replace(fit, cost_cap=cost_cap), probe.weights)
    return ReferenceFit(probe.select_precision(fit).space, fit)


def _seed_centers(probe: Problem, k: int, rng: np.random.Generator) -> Fit:
    """Choose up to `k` rows by k-means++, or for a large `k` in a few rounds of many rows (k-means‖)."""
    if k <= MAX_FLAT_CENTERS:
        rows = _select_greedy_seeds(probe, k, rng)
        return _evaluate_approximately(probe, probe.points[rows])
    rows, masses = np.empty(0, np.int64), probe.weights
    labels, costs = np.zeros(len(masses), np.int32), np.full(len(masses), np.inf)
    for remaining_rounds in range(_SEEDING_ROUNDS, 0, -1):
        drawn = np.unique(draw_rows(masses, (k - len(rows)) // remaining_rounds, rng))
        nearest = _evaluate_approximately(probe, probe.points[drawn]).nearest
        labels = np.where(nearest.costs < costs, nearest.labels + len(rows), labels)
        rows, costs = np.concatenate([rows, drawn]), np.minimum(costs, nearest.costs)
        if not (masses := probe.weights * np.minimum(costs, probe.trim_outliers(costs)[1])).any():
            break
    return probe.build_fit(probe.points[rows], NearestCenters(labels, costs, costs))


def _select_greedy_seeds(probe: Problem, k: int, rng: np.random.Generator) -> Indices:
    """Return up to `k` rows. With outliers, the first third of them ignore the costlier half of the weight.

    One burst or partition can hold far more outliers than the trimmed fraction. They would take all the
    centres, and leave the inliers in one wide cluster, within which weight could move to outliers.
    """
    dense_count = k // 3 if probe.outliers else 0
    if not dense_count:
        return select_seed_rows(probe, k, rng, candidates=_CANDIDATE_COUNT, keep=_SEEDS_PER_ROUND)
    rows = select_seed_rows(
        replace(probe, outliers=0.5), dense_count, rng, candidates=_CANDIDATE_COUNT, keep=_SEEDS_PER_ROUND
    )
    costs = probe.prepared_points.estimate_costs(probe.points[rows]).min(axis=0)
    others = select_additional_rows(
        probe, costs, k - len(rows), rng, candidates=_CANDIDATE_COUNT, keep=_SEEDS_PER_ROUND, deadline=np.inf
    )
    return np.concatenate([rows, others])


def _evaluate_approximately(probe: Problem, centers: Points) -> Fit:
    if len(centers) > MAX_FLAT_CENTERS:
        return probe.build_fit(centers, build_approximate_finder(probe.space, centers)(probe.points, None))
    return probe.build_fit(
        centers, probe.prepared_points.estimate_nearest(centers, np.arange(len(probe.points)))
    )


def inflate_outlier_fraction(probe: Problem) -> Problem:
    """Raise the trimmed fraction, since a probe can contain more than its share of outliers."""
    return replace(probe, outliers=min(_PROBE_OUTLIER_FACTOR * probe.outliers, 0.5))


def _restore_outlier_weights(fit: Fit, weights: Floats) -> Fit:
    return replace(fit, weights=weights, cost=compute_weighted_sum(weights, fit.capped_costs))
