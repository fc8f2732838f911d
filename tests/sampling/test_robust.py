"""The constructions of "Coreset for Robust Geometric Median"."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stream_coreset as sc
from tests.support import reference

SHAPES = {
    "normal": lambda rng, n, m: rng.normal(size=n),
    "cauchy": lambda rng, n, m: rng.standard_cauchy(n),
    "ties": lambda rng, n, m: rng.geometric(0.4, n) * rng.choice([-1.0, 1], n),
    "two masses": lambda rng, n, m: rng.normal(size=n) + 1e3 * (rng.random(n) < 0.3),
    "tight mass, exponential outliers": lambda rng, n, m: np.r_[
        rng.random(n - m) * 1e-3, np.geomspace(2, 1e12, m)
    ],
    "groups at growing scales": lambda rng, n, m: np.r_[
        rng.normal(size=n - m),
        10.0 ** rng.integers(1, 9, m) * rng.choice([-1, 1], m) * (1 + rng.random(m) / 99),
    ],
}


def compute_line_costs(values, weights, centers, outliers):
    distances = np.abs(centers[:, None] - values)
    order = np.argsort(-distances, axis=1)
    kept = np.clip(weights[order].cumsum(axis=1) - outliers, 0, weights[order])
    return (kept * np.take_along_axis(distances, order, axis=1)).sum(axis=1)


def find_breakpoints(values, weights, outliers):
    """Where a robust cost bends: at the points, and where the inliers' window slides."""
    expanded = np.repeat(values, weights.astype(int))
    return np.r_[values, (expanded[:outliers] + expanded[len(expanded) - outliers :]) / 2]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.sampled_from(list(SHAPES)),
    st.integers(20, 700),
    st.floats(0, 0.25),
    st.floats(0.02, 0.5),
    st.integers(0, 99),
)
def test_algorithm_1_is_within_epsilon_at_every_breakpoint(shape, n, share, epsilon, seed):
    m = int(n * share)
    values, ones = np.sort(SHAPES[shape](np.random.default_rng(seed), n, m)), np.ones(n)
    coreset = sc.build_coreset(values, 1, epsilon=epsilon, method="robust-1d", outliers=m)
    kept, weights = coreset.points[:, 0], coreset.weights
    centers = np.unique(np.r_[find_breakpoints(values, ones, m), find_breakpoints(kept, weights, m)])

    exact = compute_line_costs(values, ones, centers, m)
    assert weights.sum() == n
    assert (abs(compute_line_costs(kept, weights, centers, m) - exact) <= epsilon * exact + 1e-9).all()


def test_algorithm_1_is_deterministic_and_its_size_does_not_follow_the_outliers():
    def build_line_coreset(n, seed):
        values = np.random.default_rng(0).standard_cauchy(n)
        return sc.build_coreset(values, 1, epsilon=0.2, method="robust-1d", outliers=n // 10, seed=seed)

    assert sc.dumps(build_line_coreset(10_000, 1)) == sc.dumps(build_line_coreset(10_000, 2))
    assert len(build_line_coreset(300_000, 0)) < 1.3 * len(build_line_coreset(10_000, 0)) < 500


def test_algorithm_1_fills_a_given_size():
    values = np.random.default_rng(0).standard_cauchy((50_000, 1))
    coreset = sc.build_coreset(values, 1, 320, method="robust-1d", outliers=0.02)
    assert 290 <= len(coreset) <= 320
    assert reference.compute_worst_error(coreset, values, reference.sample_center_sets(values, 1, 50)) < 0.013


@pytest.mark.parametrize(("k", "objective"), [(1, "kmedian"), (5, "kmedian"), (5, "kmeans")])
@pytest.mark.parametrize("outliers", [200, 4000])
def test_algorithms_2_and_3_keep_their_size_weight_and_cost(k, objective, outliers):
    points = reference.generate_blobs(40_000)
    points[:outliers] += np.random.default_rng(1).standard_cauchy((outliers, 4)) * 30
    coreset = sc.build_coreset(
        points, k, 1000, method="robust", objective=objective, outliers=outliers, seed=0
    )
    assert 900 < len(coreset) <= 1000
    assert coreset.weights.sum() == pytest.approx(40_000)
    assert reference.compute_worst_error(coreset, points, reference.sample_center_sets(points, k)) < 0.06


def test_the_result_reports_the_papers_conditions():
    def get_conditions(points, k, outliers):
        actual = sc.build_coreset(points, k, 100, method="robust", outliers=outliers, seed=0).conditions
        return actual.enough_inliers, actual.assumption_holds

    even = np.random.default_rng(0).random((1000, 1))
    assert get_conditions(even, 2, 20) == (True, True)
    assert get_conditions(even, 2, 200) == (True, False)  # no cluster has 800 inliers
    assert get_conditions(even, 1, 300) == (False, False)
    assert get_conditions(even**20, 1, 2) == (True, False)  # a long tail of inliers


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "robust-1d"}, "on a Euclidean line"),
        ({"method": "robust", "outliers": 50}, "under half"),
        ({"method": "robust", "outliers": 0.5}, "below 0.5"),
        ({"method": "apc", "outliers": 0.1}, "does not support outliers"),
        ({"size": 10, "epsilon": 0.1}, "not both"),
        ({"method": "best"}, "method must be one of"),
    ],
)
def test_incompatible_options_are_rejected(options, cause):
    with pytest.raises(sc.InvalidInput, match=cause):
        sc.build_coreset(reference.generate_blobs(100), 1, **options)


def test_far_outliers_do_not_capture_the_rough_solution():
    points = np.random.default_rng(0).normal(size=(50_000, 3))
    points[::50] *= 1e3
    for seed in range(10):
        coreset = sc.build_coreset(points, 5, method="robust", outliers=0.02, seed=seed)
        assert reference.compute_worst_error(coreset, points, [np.zeros((1, 3))]) < 0.04


def test_a_flat_array_is_one_column():
    assert sc.build_coreset([1, 2, 3], 1).points.tolist() == [[1], [2], [3]]
