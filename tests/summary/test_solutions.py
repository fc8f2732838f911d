import numpy as np
import pytest

import stream_coreset as sc
from stream_coreset.summary.solution import restore_solution
from tests.support import reference
from tests.support.clusters import CENTERS, sample_clusters


@pytest.mark.parametrize("options", [{}, {"metric": "manhattan", "objective": "kmedian"}, {"outliers": 0.02}])
def test_clusters_that_persist_keep_their_ids_and_no_id_is_used_twice(options):
    first = sample_clusters(CENTERS[:4], [4, 3, 2, 1], **options)[0].solve(4, seed=0)
    assert first.assign(CENTERS[:4])[0].tolist() == first.ids.tolist() == [0, 1, 2, 3]
    centers = CENTERS[[0, 2, 3, 4]] + 0.5
    second = sample_clusters(centers, [1, 2, 3, 4], **options)[0].solve(previous=sc.loads(sc.dumps(first)))
    assert second.assign(centers)[0].tolist() == second.ids.tolist() == [0, 2, 3, 4]
    third = sample_clusters(CENTERS[:5], **options)[0].solve(5, previous=second)
    assert third.assign(CENTERS[:5])[0].tolist() == [0, 5, 2, 3, 4]
    assert sample_clusters(CENTERS[[0, 4]], **options)[0].solve(2, previous=third).ids.tolist() == [0, 4]


def test_ids_hold_on_data_without_clusters_where_fresh_solves_disagree():
    coresets = [
        sc.build_coreset(np.random.default_rng(seed).random((30_000, 6)), 10, seed=0) for seed in range(6)
    ]
    solutions = [coresets[0].solve(seed=0)]
    for coreset in coresets[1:]:
        solutions.append(coreset.solve(previous=solutions[-1]))
        # It stands until another saves four standard errors, which here is about 3%.
        assert solutions[-1].cost <= 1.03 * coreset.solve(seed=1).cost
    assert solutions[-1].next_id <= 15
    assert sc.dumps(coresets[-1].solve(previous=solutions[-2])) == sc.dumps(solutions[-1])


def test_a_new_cluster_in_many_dimensions_does_not_inherit_the_id_of_one_that_vanished():
    centers = np.eye(200)[:6] * 8
    first = sample_clusters(centers[:5], count=5000)[0].solve(5, seed=0)
    second = sample_clusters(centers[1:], count=5000)[0].solve(previous=first)
    assert second.assign(centers[1:])[0].tolist() == [*first.assign(centers[1:5])[0].tolist(), 5]


@pytest.mark.parametrize("metric", reference.VECTOR_METRICS)
def test_each_cluster_reports_its_share_cost_and_radius_and_its_exemplars(metric):
    points = reference.generate_metric_points(metric, 1500)
    coreset = sc.build_coreset(points, 5, metric=metric, ids=[f"row {row}" for row in range(1500)])
    solution = coreset.solve(seed=0)
    table, result = (
        reference.compute_distances(points, solution.centers, metric),
        coreset.exemplars(solution, 3),
    )
    for cluster, column in enumerate(table.T):
        member_distances = column[solution.assign(points)[0] == cluster]
        assert solution.shares[cluster] == pytest.approx(len(member_distances) / 1500)
        assert solution.costs[cluster] == pytest.approx((member_distances**2).sum())
        assert solution.radii[cluster] == pytest.approx(
            np.quantile(member_distances, 0.9, method="inverted_cdf")
        )
        assert result.distances[cluster] == pytest.approx(np.sort(column)[:3], abs=1e-6)
        assert result[cluster].tolist() == [f"row {row}" for row in result.rows[cluster]]
    assert len(result.outliers.ids) == 0


def test_exemplars_are_members_of_their_cluster():
    points = np.vstack([reference.generate_blobs(200, 2), [[500, 500], [501, 500]]])
    coreset = sc.build_coreset(points, 2)
    exemplars = coreset.exemplars([[0, 0], [500, 500], [-900, 0]], 5)
    assert [len(exemplars[0]), exemplars[1].tolist(), exemplars[2].tolist()] == [5, [200, 201], []]


@pytest.mark.parametrize("planted_k", [1, 4])
def test_the_suggested_k_does_not_depend_on_the_range_and_can_be_solved_again(planted_k):
    centers = np.random.default_rng(1).normal(size=(planted_k, 3)) * 8
    coreset, points = sample_clusters(centers, count=5000)
    solutions = [coreset.solve(range(start, stop)) for start, stop in ((2, 9), (1, 13), (3, 21))]
    (suggested,) = {solution.curve.suggested for solution in solutions}
    for solution in solutions:
        np.testing.assert_array_equal(solution.assign(points), coreset.solve(suggested).assign(points))


def test_a_robust_summary_names_its_farthest_outliers():
    points = reference.generate_blobs(50_000)
    points[[7, 40_000]] = [[1e4] * 4, [-2e4] * 4]
    coreset = sc.build_coreset(points, 5, outliers=0.01, seed=0)
    solution = coreset.solve(seed=0)
    outliers = coreset.exemplars(solution, 4).outliers
    assert outliers.ids[:2].tolist() == [40_000, 7]
    assert outliers.distances == pytest.approx(
        reference.compute_distances(points[outliers.ids], solution.centers).min(axis=1)
    )


@pytest.mark.parametrize(("clusters", "dimensions"), [(2, 2), (5, 2), (7, 16), (12, 50)])
def test_a_range_of_k_gives_a_decreasing_curve_that_covers_the_true_cost_and_suggests_the_planted_k(
    clusters, dimensions
):
    centers = (
        CENTERS[:clusters]
        if dimensions == 2
        else np.random.default_rng(0).normal(size=(clusters, dimensions)) * 2
    )
    coreset, points = sample_clusters(centers, np.linspace(1, 3, clusters))
    solution = coreset.solve(range(2, 16), seed=0)
    curve, index = solution.curve, clusters - 2
    assert (curve.suggested, curve.clear, len(solution.centers), curve.ks.tolist()) == (
        clusters,
        True,
        clusters,
        [*range(2, 16)],
    )
    assert (np.diff(curve.costs) < 0).all()
    assert curve.lows[index] <= reference.compute_cost(points, solution.centers) <= curve.highs[index]


def test_without_clusters_the_suggestion_is_marked_unclear_and_few_points_suggest_their_number():
    assert not sample_clusters(np.zeros((1, 8)))[0].solve(range(2, 12), seed=0).curve.clear
    assert sc.build_coreset([[0], [5], [5], [9]], 2).solve(range(1, 9)).curve.suggested == 3
    with pytest.raises(sc.InvalidInput, match="range of k"):
        sc.build_coreset([[0]], 1).solve(range(1, 10**9))


@pytest.mark.parametrize("fields", [{"ids": [1, 1]}, {"ids": [0]}, {"radii": [1, np.nan]}, {"next_id": 1}])
def test_a_saved_solution_with_invalid_fields_is_rejected(fields):
    with pytest.raises(sc.InvalidInput, match=next(iter(fields))):
        restore_solution(sc.CoresetStream(2).settings, CENTERS[:2], **fields)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
@pytest.mark.parametrize("objective", ["kmeans", "kmedian"])
def test_a_scale_weighs_the_columns_and_leaves_the_units_alone(metric, objective):
    scaled, scale = reference.generate_blobs(60_000), np.array([1000, 1, 0.01, 3])
    options = {"metric": metric, "objective": objective, "seed": 0}
    coreset = sc.CoresetStream(5, scale=scale, **options).update(scaled * scale).coreset()
    np.testing.assert_array_equal(coreset.points, (scaled * scale)[coreset.ids])
    plain = sc.build_coreset(scaled, 5, **options)
    solution = sc.loads(sc.dumps(coreset)).solve(seed=0)
    assert solution.cost == pytest.approx(plain.solve(seed=0).cost, rel=0.02)
    # One sample's error has a standard deviation of up to 0.6%, so its size is averaged over three samples.
    others = [
        sc.CoresetStream(5, scale=scale, **options | {"seed": seed}).update(scaled * scale).coreset()
        for seed in (1, 2)
    ]
    for result in (solution, coreset.lift(solution, seed=0)):
        true_cost = reference.compute_cost(
            scaled, result.centers / scale, None, metric, coreset.settings.power
        )
        costs = np.array([result.cost, *(other.cost(result.centers).value for other in others)])
        assert np.abs(costs / true_cost - 1).mean() < 0.01


def test_a_solution_from_too_few_points_grows_to_the_streams_k():
    first = sc.CoresetStream(5).update(CENTERS[0]).coreset().solve()
    coreset = sample_clusters(CENTERS[:5])[0]
    assert len(coreset.solve(previous=first).ids) == 5
    assert len(coreset.solve(previous=coreset.solve(2, seed=0)).ids) == 2


def test_describing_or_lifting_a_solution_keeps_its_ids():
    coreset = sample_clusters(CENTERS[:3])[0]
    named = restore_solution(coreset.settings, CENTERS[:3], [7, 2, 4], next_id=11)
    for result in (coreset.describe(named), coreset.lift(named)):
        assert (result.assign(CENTERS[:3])[0].tolist(), result.next_id) == ([7, 2, 4], 11)
