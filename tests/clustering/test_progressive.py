"""Many centres or wide rows: the progressive solver, the two-level stream pass and the single-bucket tree."""

from unittest.mock import Mock

import numpy as np
import pytest
from sklearn.cluster import KMeans

import stream_coreset as sc
from stream_coreset.clustering import progressive, solve
from stream_coreset.clustering.problem import Problem
from stream_coreset.clustering.progressive import is_large_problem, solve_progressively
from stream_coreset.geometry.vectors import VectorSpace
from stream_coreset.sampling.coarse_reference import fit_coarse_reference
from stream_coreset.sampling.two_level import build_approximate_finder
from stream_coreset.summary.tree import capacities

SPACE = VectorSpace("euclidean", 2)


@pytest.fixture(autouse=True)
def lower_work_threshold(monkeypatch):
    monkeypatch.setattr(progressive, "_MIN_PASS_WORK", 0)


def generate_mixture(count, dimensions, k, separation, skew=1):
    rng = np.random.default_rng(0)
    centers, shares = rng.normal(size=(k, dimensions)) * separation, np.geomspace(1, skew, k)
    labels = rng.choice(k, count, p=shares / shares.sum())
    return (centers[labels] + rng.normal(size=(count, dimensions))).astype(np.float32), centers


def compute_cost(points, centers, weights=1.0):
    points = points.astype(np.float64)
    scores = ((centers**2).sum(axis=1) - 2 * points @ centers.T).min(axis=1)
    return ((scores + (points**2).sum(axis=1)) * weights).sum()


def solve_large_problem(points, k):
    problem = Problem(SPACE, points, np.ones(len(points)))
    assert is_large_problem(problem, k)
    return solve_progressively(problem, k, np.random.default_rng(0), np.inf)


@pytest.mark.parametrize(("dimensions", "separation"), [(16, 30), (130, 3), (64, 1000)])
def test_every_planted_cluster_is_found(dimensions, separation):
    points, centers = generate_mixture(20_000, dimensions, 100, separation, skew=50)
    fit = solve_large_problem(points, 100)
    assert fit.cost == pytest.approx(compute_cost(points, fit.centers))
    assert fit.cost <= compute_cost(points, centers)


def test_cost_matches_kmeans_without_clear_clusters():
    points, _ = generate_mixture(12_000, 40, 500, 0.7)
    assert (
        solve_large_problem(points, 64).cost
        <= 1.005 * KMeans(64, n_init=1, random_state=0).fit(points).inertia_
    )


def test_fewer_distinct_points_than_k_give_zero_cost():
    distinct = np.random.default_rng(0).normal(size=(40, 64))
    solution = sc.build_coreset(np.tile(distinct, (250, 1)), 70).solve()
    assert len(solution.centers) == 40
    assert solution.cost == pytest.approx(0, abs=1e-15)


def test_previous_solution_keeps_its_ids_and_a_new_far_cluster_gets_a_center():
    points, _ = generate_mixture(12_000, 64, 300, 1)
    stream = sc.CoresetStream(64, seed=0).update(points)
    previous = stream.coreset().solve()
    solution = stream.update(points[:30] + 50).coreset().solve(previous=previous)
    assert len(np.intersect1d(solution.ids, previous.ids)) >= 60
    assert solution.assign(points[:30] + 50)[1].max() < 20


@pytest.mark.parametrize("size", [20_000, 6_000])
def test_a_time_limit_for_few_rows_still_improves_on_random_centers(size, monkeypatch):
    monkeypatch.setattr("stream_coreset.summary.solving.count_affordable_rows", lambda *_: 1_400)
    points, _ = generate_mixture(20_000, 40, 1_000, 0.7)
    solution = sc.build_coreset(points, 20, size, seed=0).solve(400, time_limit=3_600)
    cost = compute_cost(points, solution.centers)
    assert len(solution.centers) == 400
    assert cost < 0.85 * compute_cost(points, points[:400].astype(np.float64))
    assert solution.cost == pytest.approx(cost, rel=0.02)


@pytest.mark.parametrize("dimensions", [3, 96])
def test_two_level_search_finds_tight_clusters_and_never_understates_a_cost(dimensions):
    points, centers = generate_mixture(3_000, dimensions, 400, 300)
    labels, costs, _ = build_approximate_finder(SPACE, centers)(points, None)
    np.testing.assert_allclose(costs, ((points - centers[labels]) ** 2).sum(axis=1), 0.04)
    assert np.mean(labels == SPACE.find_nearest(points, centers).labels) > 0.95


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_large_stream_is_accurate_and_independent_of_batches_threads_and_saving(metric, monkeypatch):
    monkeypatch.setattr(capacities, "_LARGE_SIZE", 5_000)
    monkeypatch.setattr(capacities, "_LARGE_VALUES", 1)
    points, centers = generate_mixture(30_000, 72, 140, 3, skew=20)
    whole = sc.CoresetStream(140, 5_000, metric=metric, seed=0, threads=3).update(points)
    batched = sc.CoresetStream(140, 5_000, metric=metric, seed=0)
    for batch in np.split(points, [1, 777, 5_000, 5_001, 17_000]):
        batched = sc.loads(sc.dumps(batched.update(batch)))
    assert sc.dumps(whole) == sc.dumps(batched)
    coreset = whole.coreset()
    assert sc.dumps(coreset.solve()) == sc.dumps(batched.coreset().solve())
    estimate = compute_cost(coreset.points, centers, coreset.weights)
    assert estimate == pytest.approx(compute_cost(points, centers), rel=0.01)


@pytest.mark.parametrize(("separation", "is_coarse"), [(0.3, True), (30, False)])
def test_a_coarse_reference_is_used_only_where_more_centers_gain_little(separation, is_coarse):
    points, _ = generate_mixture(2_000, 160, 150, separation)
    fit = fit_coarse_reference(Problem(SPACE, points, np.ones(2_000)), 150, np.random.default_rng(0))
    assert (fit is not None) == is_coarse
    if fit is not None:
        assert fit.cost == pytest.approx(compute_cost(points, fit.centers), rel=0.01)


def generate_rare_flags(count, dimensions):
    flags = np.random.default_rng(0).random((count, dimensions)) < np.geomspace(0.002, 0.4, dimensions)
    return ((flags - flags.mean(axis=0)) / flags.std(axis=0)).astype(np.float32)


@pytest.mark.parametrize(
    ("points", "k", "searches_further"),
    [
        (generate_mixture(4_000, 256, 200, 0.5)[0], 20, False),
        (generate_mixture(4_000, 256, 16, 2)[0], 12, True),
        (generate_mixture(4_000, 256, 20, 3, skew=100)[0], 20, True),
        (generate_rare_flags(4_000, 100), 30, True),
    ],
    ids=["overlapping", "more clusters than k", "small clusters", "rare flags"],
)
def test_wide_rows_with_few_centers_cost_no_more_than_kmeans(points, k, searches_further, monkeypatch):
    search = Mock(wraps=solve.run_breathing_kmeans)
    monkeypatch.setattr(solve, "run_breathing_kmeans", search)
    coreset = sc.build_coreset(points, k, size=len(points), seed=0)
    # With more clusters than k, the cost of either solver varies by 2% between seeds.
    center_sets = [coreset.solve(seed=seed).centers for seed in range(4)]
    assert (set(map(len, center_sets)), search.called) == ({k}, searches_further)
    peer_costs = [KMeans(k, n_init=3, random_state=seed).fit(points).inertia_ for seed in range(4)]
    assert sum(compute_cost(points, centers) for centers in center_sets) <= 1.005 * sum(peer_costs)


@pytest.mark.parametrize(("metric", "k"), [("euclidean", 25), ("cosine", 25), ("euclidean", 30)])
def test_each_distinct_wide_row_gets_a_center(metric, k):
    rng = np.random.default_rng(0)
    rows = np.concatenate([np.arange(25), np.minimum(rng.geometric(0.3, 2_000), 24)])
    points = rng.normal(size=(25, 512))[rows]
    solution = sc.build_coreset(points, k, metric=metric, seed=0).solve()
    assert np.sort(solution.weights).tolist() == np.sort(np.bincount(rows)).tolist()
