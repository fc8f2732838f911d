import math

import numpy as np
import pytest

import stream_coreset as sc
from stream_coreset.clustering.lift import lift_to_means
from stream_coreset.clustering.problem import Problem
from tests.support import reference

POINTS = reference.generate_blobs(1000, 6)
WEIGHTS = np.random.default_rng(0).exponential(size=1000)
CORESET = sc.build_coreset(POINTS, 5, weights=WEIGHTS)


@pytest.mark.parametrize("epsilon", [1, 0.3, 0.1, 0.07])
def test_lifted_center_is_the_mean_of_its_members(epsilon):
    lifted = CORESET.lift(POINTS[:5], epsilon, seed=0)
    labels = reference.compute_distances(POINTS, POINTS[:5]).argmin(axis=1)
    assert lifted.members.shape == (5, math.ceil(round(3 / epsilon, 9)))
    np.testing.assert_allclose(lifted.centers, CORESET.points[lifted.members].mean(axis=1))
    assert (labels[lifted.members] == np.arange(5)[:, None]).all()
    assert lifted.cost == pytest.approx(reference.compute_cost(POINTS, lifted.centers, WEIGHTS))


def test_random_trials_alone_meet_lemma_3_4_and_the_greedy_choice_loses_far_less():
    best = CORESET.solve(seed=0)
    problem = Problem(CORESET.space, CORESET.points, CORESET.weights)
    fit = problem.evaluate_centers(best.centers)

    def compute_loss(seed, greedy):
        members = lift_to_means(problem, fit, 0.1, np.random.default_rng(seed), greedy)
        return reference.compute_cost(POINTS, POINTS[members].mean(axis=1), WEIGHTS) / best.cost - 1

    trials = np.array([compute_loss(seed, False) for seed in range(60)])
    assert np.mean(trials <= 0.1) >= 2 / 3
    assert compute_loss(0, True) < trials.mean() / 4


def test_a_centre_with_no_cluster_moves_to_its_nearest_row():
    far = np.full(6, 1e3)
    lifted = CORESET.lift([POINTS[0], far], seed=0)
    np.testing.assert_allclose(lifted.centers[1], POINTS[reference.compute_distances(POINTS, [far]).argmin()])


@pytest.mark.parametrize("metric", ["manhattan", "chebyshev", "hamming", "haversine"])
def test_algorithm_5_takes_the_nearest_rows_and_loses_at_most_a_factor_of_4(metric):
    points, others = np.split(reference.generate_metric_points(metric, 80), 2)
    coreset = sc.build_coreset(points, 3, metric=metric)
    for centers in reference.sample_center_sets(others, 3, 20):
        lifted = coreset.lift(centers)
        moved = reference.compute_distances(lifted.centers, centers, metric).diagonal()
        np.testing.assert_allclose(moved, reference.compute_distances(points, centers, metric).min(axis=0))
        assert lifted.cost <= 4 * reference.compute_cost(points, centers, metric=metric)


def test_lemma_4_3_bound_is_nearly_tight_on_a_star_graph():
    star = 2 - 2 * np.eye(101)
    star[0, 1:] = star[1:, 0] = 1
    leaves = sc.build_coreset(np.arange(1, 101), 1, metric=sc.Precomputed(star))
    assert leaves.lift([0]).cost / leaves.cost([0]).value == pytest.approx(4 * 99 / 100)
