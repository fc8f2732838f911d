import numpy as np
import pytest

import stream_coreset as sc
from tests.support import reference
from tests.support.clusters import CENTERS, sample_clusters

ROBUST = {"outliers": 0.02}


def list_changes(comparison):
    return sorted((change.kind, change.id) for change in comparison.changes)


@pytest.mark.parametrize(
    "options",
    [{"metric": metric} for metric in reference.VECTOR_METRICS] + [ROBUST, {"objective": "kmedian"}],
)
def test_a_planted_cluster_of_one_percent_is_reported_in_its_first_pane_and_nothing_before(options):
    metric, rng = options.get("metric"), np.random.default_rng(0)
    points, times = reference.generate_metric_points(metric, 30_000), np.repeat([0, 60, 120], 10_000)
    location = {"haversine": [-20, 60], "hamming": [7] * 16}.get(metric, [15, 15, -15, 15])
    planted = 20_000 + rng.choice(10_000, 100, replace=False)
    points[planted] = location + rng.normal(size=(100, len(location))) * (metric != "hamming")
    stream = sc.CoresetStream(5, panes="1m:1h", seed=0, **options).update(points, times=times)
    steady = stream.compare(60, 120)
    assert (list_changes(steady), steady.ratio.low) == ([], 1)
    changed = stream.compare(120, offset="1m", previous=steady.later)
    assert (list_changes(changed), changed.later.ids.tolist()) == ([("appeared", 5)], [0, 1, 2, 3, 4, 5])
    assert changed.changes[0].share_after == pytest.approx(0.01, rel=0.25)
    assert (changed.later.assign(points[planted])[0] == 5).mean() > 0.9


@pytest.mark.parametrize("count", [300, 20_000])
@pytest.mark.parametrize("draw", ["random", "standard_cauchy", "lognormal"])
def test_a_stationary_stream_shows_no_change(draw, count):
    rng = np.random.default_rng(0)
    coresets = [
        sc.build_coreset(getattr(rng, draw)(size=(count, 3)), 6, 1000, seed=seed) for seed in range(21)
    ]
    assert sum(bool(sc.compare(*coresets[index : index + 2]).changes) for index in range(20)) <= 1


@pytest.mark.parametrize("options", [{}, ROBUST])
@pytest.mark.parametrize(
    ("shift", "shares", "expected"),
    [
        (0.8, [4, 3, 2, 1], "moved"),
        (4, [4, 3, 2, 1], "moved"),
        (0, [4, 3, 0, 1], "vanished"),
        (0, [4, 3, 3, 1], "reweighted"),
        (0, [4, 3, 1, 1], "reweighted"),
    ],
)
def test_each_kind_of_change_is_identified(shift, shares, expected, options):
    centers = CENTERS[:4] + np.outer([0, 0, 1, 0], [shift, 0])
    earlier, later = (
        sample_clusters(CENTERS[:4], [4, 3, 2, 1], **options)[0],
        sample_clusters(centers, shares, seed=1, **options)[0],
    )
    comparison = sc.compare(earlier, later, 4)
    assert list_changes(comparison) == [(expected, 2)]
    assert comparison.changes[0].distance == pytest.approx(shift, abs=0.2)
    assert comparison.changes[0].share_after == pytest.approx(shares[2] / sum(shares), abs=0.02)


@pytest.mark.parametrize("share", [0.01, 0.05])
@pytest.mark.parametrize("outlier_range", [300, 100_000])
def test_far_outliers_neither_mask_a_new_cluster_nor_shift_its_centre(outlier_range, share):
    rng = np.random.default_rng(0)
    earlier, later = (sample_clusters(CENTERS[:4], seed=seed)[1] for seed in range(2))
    earlier[:200], later[:200] = rng.uniform(-outlier_range, outlier_range, (2, 200, 2))
    later[-int(share * len(later)) :] = 100 + rng.normal(size=(int(share * len(later)), 2))
    (change,) = sc.compare(
        *(sc.build_coreset(side, 4, seed=0, **ROBUST) for side in (earlier, later))
    ).changes
    assert (change.kind, change.share_after) == ("appeared", pytest.approx(share, rel=0.1))
    assert change.center == pytest.approx([100, 100], abs=0.5)


def test_the_ratio_interval_covers_the_true_ratio_and_a_far_jump_is_a_new_cluster():
    later, points = sample_clusters(CENTERS[[0, 1, 5]], [3, 2, 1], seed=1)
    comparison = sc.compare(sample_clusters(CENTERS[:3], [3, 2, 1])[0], later, 3)
    true_ratio = reference.compute_cost(points, comparison.earlier.centers) / reference.compute_cost(
        points, CENTERS[[0, 1, 5]]
    )
    assert comparison.ratio.low <= true_ratio <= comparison.ratio.high <= 1.05 * comparison.ratio.low
    assert (list_changes(comparison), comparison.later.ids.tolist()) == (
        [("appeared", 3), ("vanished", 2)],
        [0, 1, 3],
    )


def test_tiny_equal_and_empty_sides_and_objects_are_handled():
    single_point = sc.build_coreset([[1.0, 2.0]] * 50, 3)
    assert (
        sc.compare(single_point, single_point).changes,
        sc.compare(single_point, single_point).ratio.value,
    ) == ([], 1)
    assert list_changes(sc.compare(single_point, sc.build_coreset([[5.0, 2.0]] * 50, 3))) == [
        ("appeared", 1),
        ("vanished", 0),
    ]
    with pytest.raises(sc.InvalidInput, match="later side"):
        sc.compare(single_point, sc.CoresetStream(3).coreset())

    def measure_length_difference(word, other):
        return abs(len(word) - len(other))

    earlier, later = (
        sc.build_coreset(words, 2, metric=measure_length_difference)
        for words in (["a", "bcde"] * 99, ["a", "bcde", "f" * 20] * 66)
    )
    assert [(change.kind, change.center) for change in sc.compare(earlier, later).changes] == [
        ("appeared", "f" * 20)
    ]


def test_a_dense_spot_inside_a_cluster_appears_with_a_new_id():
    rng = np.random.default_rng(0)
    earlier, later = (CENTERS[rng.integers(3, size=60_000)] + rng.normal(size=(60_000, 2)) for _ in range(2))
    # A disc that holds 0.4% of the points gains another 1%.
    hotspot_center, angles = CENTERS[1] + [0.5, 0], rng.uniform(0, 2 * np.pi, 600)
    later[:600] = hotspot_center + 0.165 * np.sqrt(rng.random((600, 1))) * np.column_stack(
        [np.cos(angles), np.sin(angles)]
    )
    comparison = sc.compare(sc.build_coreset(earlier, 3, seed=0), sc.build_coreset(later, 3, seed=1))
    assert (list_changes(comparison), comparison.later.ids.tolist()) == ([("appeared", 3)], [0, 1, 2, 3])
    assert comparison.changes[0].center == pytest.approx(hotspot_center, abs=0.1)


def test_unions_of_unchanged_data_have_no_hotspots():
    rng = np.random.default_rng(0)
    unions = [
        sc.Coreset.union(
            sc.build_coreset(rng.normal(size=(20_000, 2)), 3, 500, seed=seed) for seed in range(4)
        )
        for _ in range(9)
    ]
    assert sum(bool(sc.compare(*unions[index : index + 2]).changes) for index in range(8)) <= 1


def test_a_large_new_neighbor_does_not_take_an_old_id():
    earlier = sample_clusters(CENTERS[:2], [2, 1])[0]
    later = sample_clusters(np.vstack([CENTERS[:2], CENTERS[0] - [7.5, 0]]), [2, 1, 9], seed=1)[0]
    comparison = sc.compare(earlier, later, 2)
    assert list_changes(comparison) == [("appeared", 2)]
    np.testing.assert_allclose(comparison.later.centers[:2], CENTERS[:2], atol=0.2)


def test_changes_are_ordered_by_importance():
    earlier = sample_clusters(CENTERS[:4], [40, 30, 20, 10])[0]
    centers = np.vstack([CENTERS[[0, 2]], CENTERS[3] + [1, 0], [[90, 90]]])
    changes = sc.compare(earlier, sample_clusters(centers, [40, 20, 10, 1], seed=1)[0], 4).changes
    assert [change.kind for change in changes] == ["vanished", "moved", "appeared"]
    assert changes[0].importance == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_the_ratio_under_an_expired_time_limit_is_that_of_the_data(seed):
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(60, 8)) * 3
    earlier, unchanged, shifted = (
        sc.build_coreset(centers[rng.integers(60, size=4_000)] + rng.normal(shift, 1, (4_000, 8)), 40, 4_000)
        for shift in (0, 0, 3)
    )
    ratios = [sc.compare(earlier, later, seed=seed, time_limit=1e-9).ratio for later in (unchanged, shifted)]
    assert ratios[0].value < 1.05 and ratios[1].value > 1.5
    assert all(ratio.low <= ratio.value <= ratio.high for ratio in ratios)


def test_two_column_samples_keep_enough_rows_of_a_dense_area_to_find_a_spot_in_it():
    rng = np.random.default_rng(0)
    # Most points are in a small core, and most of the cost is in the sparse area around it.
    earlier, later = (rng.normal(size=(60_000, 2)) * rng.choice([1, 1, 1, 30], (60_000, 1)) for _ in range(2))
    later[:480] = rng.normal([0.5, 0], 0.03, (480, 2))
    coresets = [sc.build_coreset(points, 10, seed=seed) for seed, points in enumerate((earlier, later))]
    assert np.mean(np.linalg.norm(coresets[0].points, axis=1) < 4) > 0.35
    (change,) = sc.compare(*coresets).changes
    assert change.kind == "appeared" and change.center == pytest.approx([0.5, 0], abs=0.05)
