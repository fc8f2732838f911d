"""The guarantees of "Approximation Preserving Coresets", against brute force."""

import math
from itertools import combinations

import numpy as np
import pytest

import stream_coreset as sc
from stream_coreset.sampling.rounds import compute_round_sizes
from tests.support import reference


def solve_two_means_1d(values, weights):
    """The exact 2-means cost."""
    order = np.argsort(values)
    mass, first, second = (np.cumsum((weights * values**power)[order]) for power in range(3))
    return (
        second[-1] - first[:-1] ** 2 / mass[:-1] - (first[-1] - first[:-1]) ** 2 / (mass[-1] - mass[:-1])
    ).min()


def find_best_pair_cost(costs, weights):
    return min((np.minimum(row, costs) @ weights).min() for row in costs)


@pytest.fixture(scope="module")
def metric():
    points = reference.generate_blobs(400, 3, clusters=3, spread=3)
    return reference.compute_distances(points, points, "manhattan")


def test_sizes_follow_the_papers_formulas():
    points, logarithm = reference.generate_blobs(30_000), math.log(2 / 0.2)
    sizes = [
        len(sc.build_coreset(points, 2, epsilon=0.2, method=m)) for m in ("sensitivity", "apc", "metric-apc")
    ]
    assert sizes == [math.ceil(2 * logarithm * factor) for factor in (0.2**-4 / 4, 0.2**-3 / 4, 0.2**-2)]
    assert compute_round_sizes("apc", 100, 10**6, 0.2) == [500, 100]
    assert compute_round_sizes("metric-apc", 100, 10**6, None) == [
        4772,
        173,
        100,
    ]  # 25·13.82², 25·2.63², 25·2²


def test_theorem_3_1_a_poor_solution_lifts_to_one_no_more_than_1_plus_epsilon_poorer():
    points, epsilon, within_bound = reference.generate_blobs(20_000, 1, clusters=4), 0.2, []
    optimum = solve_two_means_1d(points[:, 0], np.ones(len(points)))
    for seed in range(20):
        coreset = sc.build_coreset(points, 2, epsilon=epsilon, method="apc", seed=seed)
        own_optimum = solve_two_means_1d(coreset.points[:, 0], coreset.weights)
        best = coreset.solve(seed=0).centers
        for suboptimal_centers in (best, best + 1, best * 3, points[seed : seed + 2]):
            alpha = reference.compute_cost(coreset.points, suboptimal_centers, coreset.weights) / own_optimum
            lifted = coreset.lift(suboptimal_centers, epsilon, seed)
            within_bound.append(
                reference.compute_cost(points, lifted.centers) <= alpha * (1 + epsilon) * optimum
            )
    assert np.mean(within_bound) >= 0.9


def test_theorem_4_1_a_poor_solution_lifts_to_one_no_more_than_4_plus_epsilon_poorer(metric):
    costs, rng = metric**2, np.random.default_rng(0)
    optimum = find_best_pair_cost(costs, np.ones(400))
    for seed in range(10):
        coreset = sc.build_coreset(
            metric, 2, epsilon=0.3, method="metric-apc", metric="precomputed", seed=seed
        )
        own_optimum = find_best_pair_cost(costs[:, coreset.points], coreset.weights)
        assert len(coreset) < 50
        for suboptimal_centers in [*rng.integers(400, size=(5, 2)), np.argsort(costs.sum(axis=1))[-2:]]:
            alpha = costs[suboptimal_centers][:, coreset.points].min(axis=0) @ coreset.weights / own_optimum
            assert costs[coreset.lift(suboptimal_centers).centers].min(axis=0).sum() <= alpha * 4.3 * optimum


def test_theorem_4_4_exhaustive_search_of_the_coreset_is_within_4_plus_epsilon(metric):
    optimum = find_best_pair_cost(metric**2, np.ones(400))
    for seed in range(10):
        coreset = sc.build_coreset(
            metric, 2, epsilon=0.3, method="metric-apc", metric="precomputed", seed=seed
        )
        centers = coreset.solve(algorithm="exhaustive").centers
        assert optimum <= (metric[centers] ** 2).min(axis=0).sum() <= 4.3 * optimum


def test_theorem_4_6_two_inputs_with_one_coreset_cannot_share_a_good_centre():
    # The 56 lines of the affine plane of order 7: sets of 7 of its 49 points, any two sharing at most one.
    lines = [{7 * x + (slope * x + start) % 7 for x in range(7)} for slope in range(7) for start in range(7)]
    lines += [set(range(7 * x, 7 * x + 7)) for x in range(7)]
    matrix = 2 - 2 * np.eye(49 + 56)
    for hub, line in enumerate(lines, 49):
        matrix[hub, list(line)] = matrix[list(line), hub] = 1
    metric = sc.Precomputed(matrix)
    kept = [
        sc.build_coreset(sorted(line), 1, 1, method="metric-apc", metric=metric, seed=0) for line in lines
    ]

    # More lines than points, so two of them keep the same one.
    one, other = next(
        pair for pair in combinations(range(56), 2) if kept[pair[0]].points == kept[pair[1]].points
    )
    costs = np.array([(matrix[:, list(lines[line])] ** 2).sum(axis=1) for line in (one, other)])
    assert costs.min(axis=1).tolist() == [7, 7]
    assert costs.max(axis=0).min() == 4 * 6  # a ratio of 4 − 4/7 for the best shared answer
    assert costs[0, kept[one].solve().centers[0]] == 4 * 6
