from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from sklearn.cluster import KMeans

import stream_coreset as sc
from stream_coreset.clustering.trimming import trim_weights
from tests.support import reference

property_settings = settings(derandomize=True, deadline=None, max_examples=100)


def build_exact_coreset(points, k=1, weights=None, **options):
    return sc.build_coreset(points, k, len(points), weights=weights, **options)


def test_solve_matches_scikit_learn_with_many_restarts():
    points = reference.generate_blobs(2000, 3, clusters=25)
    weights = np.random.default_rng(0).exponential(size=2000)
    peer = KMeans(20, n_init=10, random_state=0).fit(points, sample_weight=weights).inertia_
    solution = build_exact_coreset(points, 20, weights).solve(seed=0)
    assert solution.cost == pytest.approx(reference.compute_cost(points, solution.centers, weights))
    assert solution.cost <= 1.005 * peer
    assert (np.diff(solution.weights) <= 0).all()


@pytest.mark.parametrize("outliers", [0.0, 0.2])
@pytest.mark.parametrize("k", [1, 2, 3, 12])
def test_exhaustive_search_finds_the_best_subset(k, outliers):
    points, weights = reference.generate_blobs(12, seed=k), np.arange(1.0, 13)
    costs = [
        reference.compute_cost(points, subset, weights, outliers=outliers)
        for subset in combinations(points, k)
    ]
    assert build_exact_coreset(points, k, weights).solve(k, "exhaustive", outliers).cost == pytest.approx(
        min(costs)
    )


def test_exhaustive_search_refuses_with_the_count():
    with pytest.raises(sc.InvalidInput, match="8,250,291,250,200 subsets of 5 among 1,000"):
        build_exact_coreset(reference.generate_blobs(1000), 5).solve(algorithm="exhaustive")


@pytest.mark.parametrize("objective", ["kmeans", "kmedian"])
def test_no_swap_improves_a_local_search(objective):
    points = reference.generate_blobs(60, spread=1)
    coreset = build_exact_coreset(points, 4, objective=objective)
    actual = coreset.solve(algorithm="local-search", seed=0)
    swapped = [np.vstack([np.delete(actual.centers, out, 0), point]) for out in range(4) for point in points]
    min_cost = min(
        reference.compute_cost(points, centers, power=coreset.settings.power) for centers in swapped
    )
    assert min_cost == pytest.approx(actual.cost, rel=1e-5)


def test_local_search_plus_plus_comes_near_the_best_subset():
    coreset = build_exact_coreset(reference.generate_blobs(80, spread=2), 3)
    best = coreset.solve(algorithm="exhaustive").cost
    assert (
        np.mean([coreset.solve(algorithm="local-search++", seed=seed).cost for seed in range(10)])
        < 1.1 * best
    )


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "haversine", "manhattan", "chebyshev"])
@pytest.mark.parametrize("objective", ["kmeans", "kmedian"])
def test_single_center_matches_a_general_optimizer(metric, objective):
    points = np.random.default_rng(0).gamma(2, 8, (300, 2)).clip(max=85)
    coreset = build_exact_coreset(points, metric=metric, objective=objective)

    def compute_cost(center):
        return reference.compute_cost(points, [center], metric=metric, power=coreset.settings.power)

    best = minimize(compute_cost, points.mean(axis=0), method="Nelder-Mead").fun
    assert compute_cost(coreset.solve(seed=0).centers[0]) <= best * 1.001


@pytest.mark.parametrize("seed", range(5))
def test_weiszfeld_stays_on_a_point_that_is_the_median_and_leaves_one_that_is_not(seed):
    cross = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1.0]])
    at_median = build_exact_coreset(cross, weights=[1, 1.5, 1, 1, 1], objective="kmedian").solve(seed=seed)
    off_median = build_exact_coreset(cross[1:], objective="kmedian").solve(seed=seed)
    np.testing.assert_allclose([at_median.centers[0], off_median.centers[0]], 0, atol=1e-3)


def test_a_time_limit_of_zero_still_gives_centres():
    assert build_exact_coreset(reference.generate_blobs(500), 5).solve(time_limit=0).centers.shape == (5, 4)


@property_settings
@given(st.lists(st.tuples(st.integers(0, 6), st.integers(1, 9)), min_size=1, max_size=30), st.floats(0, 0.49))
def test_trimming_drops_exactly_the_costliest_weight(rows, fraction):
    costs, weights = np.array(rows, float).T.copy()
    left, cap = trim_weights(weights, costs, fraction * weights.sum())
    assert left.sum() == pytest.approx((1 - fraction) * weights.sum())
    assert left @ costs == pytest.approx(reference.compute_trimmed_sum(costs, weights, fraction), abs=1e-7)
    assert cap == costs[left > 0].max()


@property_settings
@given(
    st.lists(st.tuples(st.integers(-20, 20), st.integers(1, 5)), min_size=1, max_size=25), st.floats(0, 0.49)
)
def test_the_robust_median_on_a_line_is_exact(rows, fraction):
    values, weights = np.array(rows, float).T
    points = (values**3)[:, None]
    min_cost = min(
        reference.compute_cost(points, [point], weights, power=1, outliers=fraction) for point in points
    )
    actual = build_exact_coreset(points, weights=weights, objective="kmedian").solve(outliers=fraction)
    assert actual.cost == pytest.approx(min_cost, abs=1e-4)


@pytest.mark.parametrize("algorithm", ["auto", "kmeans++", "local-search", "local-search++"])
@pytest.mark.parametrize("objective", ["kmeans", "kmedian"])
def test_far_outliers_capture_no_centre(algorithm, objective):
    clean = reference.generate_blobs(980)
    points = np.vstack([np.random.default_rng(1).normal(size=(20, 4)) * 1e6, clean])
    coreset = build_exact_coreset(points, 5, objective=objective, outliers=20)
    actual = coreset.solve(algorithm=algorithm, seed=0)
    plain = build_exact_coreset(clean, 5, objective=objective).solve(algorithm=algorithm, seed=0)

    assert reference.compute_cost(clean, actual.centers, power=coreset.settings.power) <= 1.05 * plain.cost
    assert actual.radius == pytest.approx(
        reference.compute_distances(clean, actual.centers).min(axis=1).max()
    )
    for centers in (actual, actual.centers):
        assert np.flatnonzero(coreset.assign(points, centers)[0] < 0).tolist() == list(range(20))
    assert coreset.lift(actual, seed=0).members.min() >= 20


@pytest.mark.parametrize("algorithm", ["auto", "kmeans++", "local-search"])
def test_outliers_past_float32s_range_do_not_stall_a_solve(algorithm):
    points = np.random.default_rng(0).normal(size=(1000, 2)) * 0.1
    points[:20] = 3.4e38
    coreset = build_exact_coreset(points, 3, outliers=0.02)
    assert max(coreset.solve(algorithm=algorithm, seed=seed).cost for seed in range(60)) < 20
