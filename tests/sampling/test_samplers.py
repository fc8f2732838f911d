import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stream_coreset as sc
from stream_coreset.clustering.problem import Problem
from stream_coreset.geometry.chunked_points import ChunkedPoints
from stream_coreset.geometry.vectors import VectorSpace
from stream_coreset.sampling import stratified
from stream_coreset.sampling.pivotal import draw_pivotal_sample
from stream_coreset.sampling.reference import ReferenceFit
from stream_coreset.sampling.sensitivity import (
    Sensitivity,
    allocate_sample_sizes,
    compute_inclusion_probabilities,
)
from stream_coreset.summary.batch import PointBatch
from stream_coreset.summary.rows import WeightedRows
from stream_coreset.summary.tree.leaf import Leaf, allocate_rows
from stream_coreset.summary.tree.reference_solution import update_reference_solution
from tests.support import reference

SPACE = VectorSpace("euclidean", 2)


def compute_mu(values, weights, centers):
    fit = Problem(SPACE, np.array(values, float)[:, None], np.array(weights, float)).evaluate_centers(
        np.array(centers, float)
    )
    return Sensitivity.from_fit(fit).compute_distribution(fit)


def test_mu_matches_manual_calculation():
    # Costs 1, 0, 4 around centre 0 and 1, 9 around centre 10: cluster costs 5 and 10, total 15.
    expected = [
        1 / 6 + 1 / 10 + 1 / 15 + 5 / 45,
        1 / 6 + 0 + 0 + 5 / 45,
        1 / 6 + 4 / 10 + 4 / 15 + 5 / 45,
        1 / 4 + 1 / 20 + 1 / 15 + 5 / 15,
        1 / 4 + 9 / 20 + 9 / 15 + 5 / 15,
    ]
    np.testing.assert_allclose(compute_mu([-1, 0, 2, 9, 13], [1] * 5, [[0], [10]]), np.array(expected) / 4)


def test_a_weight_counts_as_that_many_copies():
    weighted = compute_mu([-1, 2, 9, 13], [3, 1, 1, 2], [[0], [10]])
    copies = compute_mu([-1, -1, -1, 2, 9, 13, 13], [1] * 7, [[0], [10]])
    np.testing.assert_allclose(weighted, np.add.reduceat(copies, [0, 3, 4, 5]))


def test_mu_is_a_distribution_when_clusters_cost_nothing_or_are_empty():
    np.testing.assert_allclose(compute_mu([0, 0, 5], [1] * 3, [[0], [5], [99]]), [0.25, 0.25, 0.5])


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(-30, 30), min_size=4, max_size=40), st.data())
def test_probabilities_and_cluster_sizes_sum_to_the_size(logarithms, data):
    chances, size = np.exp(logarithms), data.draw(st.integers(3, len(logarithms)))
    probabilities = compute_inclusion_probabilities(chances, size)
    assert probabilities.sum() == pytest.approx(size)
    np.testing.assert_allclose(probabilities, np.minimum(1, chances * (probabilities / chances).max()))
    labels = np.sort(np.arange(len(chances)) % 3)
    sizes = allocate_sample_sizes(chances, np.searchsorted(labels, range(3)), size)
    assert sizes.sum() == size
    assert (sizes >= 1).all() and (sizes <= np.bincount(labels)).all()


def test_the_pivotal_draw_keeps_each_probability_and_spreads_along_the_order():
    probabilities = compute_inclusion_probabilities(np.random.default_rng(0).random(30), 8)
    drawn, trials = np.zeros((20_000, 30)), 20_000
    for key in range(trials):
        drawn[key, draw_pivotal_sample(probabilities, np.arange(30, dtype=np.uint32), key)] = 1
    assert (drawn.sum(axis=1) == 8).all()
    assert (
        abs(drawn.mean(axis=0) - probabilities) < 4 * np.sqrt(probabilities * (1 - probabilities) / trials)
    ).all()
    assert abs(drawn.cumsum(axis=1) - probabilities.cumsum()).max() < 1 + 1e-9


def test_reservoirs_are_unbiased_and_preserve_total_weight():
    rng = np.random.default_rng(0)
    points, weights, trials = rng.choice([-2.0, 1, 3], (60, 1)), rng.exponential(size=60) ** 2, 4000
    rows = WeightedRows(points, weights, np.arange(60), np.zeros(60))
    reference_solution = update_reference_solution(SPACE, sc.CoresetStream(1).settings, 1, None, rows, rng)
    given_weights = np.zeros((trials, 60))
    for key in range(trials):
        leaf = Leaf(SPACE, reference_solution, 60, 8, key, allocate_rows(60, points))
        leaf.sample_rows(PointBatch(points, weights, None, np.arange(60)), 0, leaf.measure_points(points), 0)
        given_weights[key, leaf.get_rows().ids] = leaf.get_rows().weights
    assert leaf.row_count < 20
    np.testing.assert_allclose(given_weights.sum(axis=1), weights.sum())
    noise = np.sqrt(weights * given_weights.max() / trials)
    assert (abs(given_weights.mean(axis=0) - weights) < 4 * noise).all()


@pytest.mark.parametrize("method", ["sensitivity", "apc", "metric-apc", "stratified", "robust"])
def test_costs_are_unbiased_over_seeds(method):
    points, weights = reference.generate_blobs(1500), np.random.default_rng(0).exponential(size=1500)
    estimates = []
    for seed in range(300):
        coreset = sc.build_coreset(points, 3, 100, method=method, weights=weights, seed=seed)
        assert len(coreset) <= 100
        np.testing.assert_array_equal(coreset.points, points[coreset.ids])
        estimates.append(reference.compute_cost(coreset.points, points[:3], coreset.weights))
    bias = np.mean(estimates) - reference.compute_cost(points, points[:3], weights)
    assert abs(bias) < 3.5 * np.std(estimates) / np.sqrt(300)


def test_stratified_error_is_far_below_independent_error():
    points = reference.generate_blobs(20_000)
    sets = reference.sample_center_sets(points, 5)
    stratified, independent = (
        np.mean(
            [
                reference.compute_worst_error(
                    sc.build_coreset(points, 5, method=method, seed=s), points, sets
                )
                for s in range(5)
            ]
        )
        for method in ("stratified", "sensitivity")
    )
    assert stratified < independent / 4


@pytest.mark.parametrize("empty_index", [0, 1, 2])
def test_a_reference_center_without_rows_is_skipped(empty_index, monkeypatch):
    points, weights = np.random.default_rng(0).normal(size=(3_000, 3)), np.ones(3_000)
    centers = np.insert(points[:2], empty_index, 1e3, axis=0)
    fit = Problem(SPACE, points, weights).evaluate_centers(centers)
    monkeypatch.setattr(stratified, "fit_reference", lambda *_: ReferenceFit(SPACE, fit))
    sample = stratified.draw_stratified_sample(
        SPACE, ChunkedPoints([points]), weights, sc.CoresetStream(3).settings, 300, np.random.default_rng(0)
    )
    assert (len(sample.rows), sample.weights.sum()) == (300, pytest.approx(3_000))
    assert sample.weights @ points[sample.rows] ** 2 == pytest.approx((points**2).sum(axis=0), rel=0.05)
