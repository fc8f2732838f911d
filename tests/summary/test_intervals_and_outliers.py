import numpy as np
import pytest

import stream_coreset as sc
from tests.support import reference


def generate_contaminated_points(count):
    points = reference.generate_blobs(count)
    points[: count // 50] = np.random.default_rng(1).standard_cauchy((count // 50, 4)) * 100
    return points


@pytest.mark.parametrize(("dimensions", "spread"), [(3, 6), (8, 0.4), (100, 1)])
def test_intervals_cover_the_true_cost_for_chosen_and_for_fitted_centres(dimensions, spread):
    points = reference.generate_blobs(12_000, dimensions, spread=spread)
    chosen = [
        (centers, reference.compute_cost(points, centers))
        for centers in reference.sample_center_sets(points, 5, 6)
    ]
    covered, fitted_covered, widths, errors = [], [], [], []
    for seed in range(10):
        coreset = sc.build_coreset(points, 5, 1000, seed=seed)
        for centers, exact in chosen:
            estimate = coreset.cost(centers)
            covered.append(estimate.low <= exact <= estimate.high)
            widths.append((estimate.high - estimate.low) / exact)
            errors.append(estimate.value / exact - 1)
        for k in (5, 20):
            solution = coreset.solve(k, seed=0)
            estimate = coreset.cost(solution)
            fitted_covered.append(
                estimate.low <= reference.compute_cost(points, solution.centers) <= estimate.high
            )
    assert np.mean(covered) >= 0.9 and np.mean(fitted_covered) >= 0.9
    assert np.median(widths) <= 3 * 2 * 1.96 * np.sqrt(np.mean(np.square(errors)))


def test_centres_on_every_row_of_a_sample_have_a_positive_upper_bound():
    points = reference.generate_blobs(5000)
    coreset = sc.build_coreset(points, 5, 100, seed=0)
    assert coreset.cost(coreset.points).high >= reference.compute_cost(points, coreset.points) > 0


@pytest.mark.parametrize("arrival", ["spread", "first", "last", "one of 8 partitions"])
@pytest.mark.parametrize(("k", "objective", "bound"), [(1, "kmedian", 0.008), (5, "kmeans", 0.025)])
def test_a_robust_stream_keeps_the_trimmed_cost_however_outliers_arrive(arrival, k, objective, bound):
    points = generate_contaminated_points(160_000)
    ordered = {"spread": np.random.default_rng(0).permutation(points), "last": points[::-1]}.get(
        arrival, points
    )
    parts = np.split(ordered, 8 if "partitions" in arrival else 1)
    streams = [sc.CoresetStream(k, 1000, objective, outliers=0.02, seed=seed) for seed in range(len(parts))]
    coreset = sc.Coreset.union(
        stream.update(part).coreset() for stream, part in zip(streams, parts, strict=True)
    )
    assert reference.compute_worst_error(coreset, points, reference.sample_center_sets(points, k)) < bound


def test_a_partition_with_all_the_outliers_keeps_the_trimmed_cost_for_every_seed():
    points = generate_contaminated_points(160_000)
    first_part, other_points = points[:20_000], points[20_000:]
    centers = reference.sample_center_sets(points, 5)[0]
    costs = reference.compute_distances(points, centers).min(axis=1) ** 2
    expected = reference.compute_trimmed_sum(costs, outliers=0.02)
    for seed in range(25):
        coreset = sc.CoresetStream(5, 1000, outliers=0.02, seed=seed).update(first_part).coreset()
        rows = np.concatenate([coreset.ids, np.arange(len(first_part), len(points))])
        weights = np.concatenate([coreset.weights, np.ones(len(other_points))])
        assert reference.compute_trimmed_sum(costs[rows], weights, 0.02) == pytest.approx(expected, rel=0.01)


def test_a_query_may_trim_another_fraction_unless_the_summary_cannot_answer_it():
    points = generate_contaminated_points(50_000)
    plain, robust = (sc.build_coreset(points, 5, outliers=fraction, seed=0) for fraction in (0.0, 0.02))
    centers = points[-5:]
    for fraction in (0.03, 0.2):
        exact = reference.compute_cost(points, centers, outliers=fraction)
        assert robust.cost(centers, fraction).value == pytest.approx(exact, rel=0.02)
    with pytest.raises(sc.InvalidInput, match=r"build one with outliers=0 "):
        robust.cost(centers, outliers=0)
    with pytest.raises(sc.InvalidInput, match=r"build one with outliers=0\.02"):
        plain.solve(outliers=0.02)


def test_few_distinct_rows_with_sampled_weights_are_not_reported_as_exact():
    values, covered = reference.generate_blobs(500), []
    draws = np.random.default_rng(0).integers(500, size=10**6)
    for seed in range(5):
        coreset = sc.build_coreset(values[draws], 5, seed=seed)
        assert len(np.unique(coreset.points, axis=0)) == 500
        for centers in reference.sample_center_sets(values, 10):
            estimate = coreset.cost(centers)
            covered.append(
                estimate.low <= reference.compute_cost(values, centers, np.bincount(draws)) <= estimate.high
            )
    assert np.mean(covered) >= 0.9


@pytest.mark.parametrize("far", [2940, 3000, 3015])
@pytest.mark.parametrize("shuffled", [False, True])
def test_outliers_at_about_the_trimmed_share_give_no_confident_wrong_cost_and_take_no_centre(far, shuffled):
    points = reference.generate_blobs(150_000, 2)
    clean = points[far:].copy()
    points[:far] = np.random.default_rng(1).normal(size=(far, 2)) * 1e4
    points = np.random.default_rng(2).permutation(points) if shuffled else points
    best = sc.build_coreset(clean, 5, seed=0).solve(seed=0)
    exact, covered = reference.compute_cost(points, best.centers, outliers=0.02), 0
    # The cost jumps at this fraction, so the bounds are the costs of trimming 2% more and fewer rows.
    lower_bound, upper_bound = (
        reference.compute_cost(points, best.centers, outliers=0.02 * factor) for factor in (1.02, 0.98)
    )
    for seed in range(8):
        coreset = sc.build_coreset(points, 5, outliers=0.02, seed=seed)
        estimate = coreset.cost(best.centers)
        covered += estimate.low <= exact <= estimate.high
        assert 0.95 * lower_bound < estimate.value <= estimate.high < 1.05 * upper_bound
        assert reference.compute_cost(clean, coreset.solve(seed=0).centers) < 1.03 * best.cost
    assert covered >= 7


def test_intervals_cover_the_true_cost_at_the_smallest_sizes():
    points = reference.generate_blobs(5000)
    sets = [
        (centers, reference.compute_cost(points, centers))
        for centers in reference.sample_center_sets(points, 10)
    ]
    for size in (10, 20, 50):
        coresets = [sc.build_coreset(points, 10, size, seed=seed) for seed in range(10)]
        assert (
            np.mean([c.cost(s).low <= exact <= c.cost(s).high for c in coresets for s, exact in sets]) >= 0.9
        )


@pytest.mark.parametrize("method", ["sensitivity", "apc", "metric-apc"])
def test_intervals_of_the_papers_constructions_allow_for_every_round(method):
    points = reference.generate_blobs(20_000)
    sets = [
        (centers, reference.compute_cost(points, centers))
        for centers in reference.sample_center_sets(points, 5)
    ]
    coresets = [sc.build_coreset(points, 5, 500, method=method, seed=seed) for seed in range(40)]
    estimates = [(coreset.cost(centers), exact) for coreset in coresets for centers, exact in sets]
    assert np.mean([estimate.low <= exact <= estimate.high for estimate, exact in estimates]) >= 0.9
