import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from stream_coreset.geometry.column_statistics import ColumnStatistics
from stream_coreset.geometry.vectors import VectorSpace
from tests.support import reference


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.sampled_from(reference.VECTOR_METRICS),
    st.sampled_from([1, 2]),
    st.sampled_from([np.float32, np.float64]),
    st.integers(1, 150),
    st.integers(1, 70),
    st.integers(1, 11),
)
def test_kernels_agree_with_numpy_at_any_shape(metric, power, dtype, count, dimensions, k):
    rng = np.random.default_rng([count, dimensions, k])
    values = rng.uniform(-90, 90, (count + k, 2 if metric == "haversine" else dimensions))
    points, centers = np.split((values // 60 if metric == "hamming" else values).astype(dtype), [count])
    expected = reference.compute_distances(points, centers, metric) ** power
    ranked = np.sort(np.column_stack([expected, np.full(count, np.inf)]))
    space = VectorSpace(metric, power)

    np.testing.assert_allclose(
        space.prepare_points(points).compute_costs(centers).T, expected, rtol=1e-9, atol=1e-12
    )
    for actual in (space.find_nearest(points, centers), space.prepare_points(points).find_nearest(centers)):
        np.testing.assert_allclose(actual.costs, ranked[:, 0], rtol=1e-9, atol=1e-12)
        np.testing.assert_allclose(expected[np.arange(count), actual.labels], ranked[:, 0], atol=1e-12)
        if k > 1:
            np.testing.assert_allclose(actual.second_costs, ranked[:, 1], rtol=1e-9, atol=1e-12)
    fast_space = space.select_precision(centers, expected.mean())
    np.testing.assert_allclose(
        fast_space.find_nearest(points, centers).costs, ranked[:, 0], atol=1e-4 * expected.max() + 1e-12
    )


@pytest.mark.parametrize("dimensions", [1, 3, 8, 13])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_rows_cost_and_the_sums_do_not_depend_on_its_batch(metric, dimensions):
    points = reference.generate_blobs(101, dimensions)
    find = VectorSpace(metric, 2).select_precision(points[:3], 1.0).build_finder(points[:3])
    batch_statistics, row_statistics = (
        ColumnStatistics(np.zeros(dimensions)),
        ColumnStatistics(np.zeros(dimensions)),
    )

    costs = find(points, batch_statistics).costs

    assert costs.tolist() == [find(row[None], row_statistics).costs[0] for row in points]
    assert costs[:3].tolist() == [0, 0, 0]
    assert (
        batch_statistics.sums.tolist()
        == row_statistics.sums.tolist()
        == np.cumsum(points, axis=0)[-1].tolist()
    )
    assert batch_statistics.max_magnitudes.tolist() == np.abs(points).max(axis=0).tolist()


def test_tight_clusters_far_apart_are_not_measured_in_float32():
    points = reference.generate_blobs(200, spread=1e9)
    centers = points[:40]
    actual = VectorSpace("euclidean", 2).select_precision(centers, 4.0).find_nearest(points, centers)
    np.testing.assert_allclose(actual.costs, reference.compute_distances(points, centers).min(axis=1) ** 2)


def test_haversine_gives_kilometres():
    quarter = VectorSpace("haversine", 1).find_nearest(np.array([[0.0, 0.0]]), np.array([[90.0, 17.0]]))
    assert quarter.costs[0] == pytest.approx(10_007.557, abs=1e-3)


def generate_wide_points(kind, count, dimensions, rng):
    points = rng.normal(size=(count, dimensions))
    if kind == "binary":
        return (points > 1) + np.eye(1, dimensions)
    if kind == "tight clusters":
        return points + 1e7 * rng.normal(size=(5, dimensions))[rng.integers(5, size=count)]
    if kind == "heavy tail":
        return points * 10.0 ** rng.integers(-12, 12, (count, 1))
    offset = {"offset": 1e6, "small offset": 25}.get(kind, 0)
    return points * {"huge": 1e90, "tiny": 1e-90, "subnormal": 1e-40}.get(kind, 1) + offset


@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    st.sampled_from(
        [
            "normal",
            "binary",
            "tight clusters",
            "heavy tail",
            "huge",
            "tiny",
            "subnormal",
            "offset",
            "small offset",
        ]
    ),
    st.sampled_from(["euclidean", "cosine"]),
    st.integers(1, 150),
    st.integers(128, 200),
    st.integers(64, 90),
)
def test_quantized_search_is_exact_and_its_estimates_are_close(kind, metric, count, dimensions, k):
    points = generate_wide_points(kind, count + k, dimensions, np.random.default_rng([count, dimensions, k]))
    points, centers = points[: count + 3], points[count:]
    embedded = [rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (points, centers)]
    expected = cdist(*(embedded if metric == "cosine" else (points, centers)), "sqeuclidean")
    ranked, space = np.sort(expected), VectorSpace(metric, 2)
    prepared, rtol = space.prepare_points(points), 1e-5 if metric == "cosine" else 1e-11

    for actual in (space.find_nearest(points, centers), prepared.find_nearest(centers)):
        np.testing.assert_allclose(np.column_stack(actual[1:]), ranked[:, :2], rtol)
        if metric == "euclidean":
            assert actual.labels.tolist() == expected.argmin(axis=1).tolist()
    np.testing.assert_allclose(space.build_finder(centers)(points, None).costs, ranked[:, 0], rtol)
    np.testing.assert_allclose(prepared.estimate_costs(centers), expected.T, 0.04)
    rows = np.arange(0, len(points), 2)
    np.testing.assert_allclose(prepared.estimate_nearest(centers, rows).costs, ranked[rows, 0], 0.08)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_estimates_do_not_depend_on_the_dtype_or_on_keeping_quantized_rows(metric, monkeypatch):
    points = np.random.default_rng(0).normal(size=(500, 131)).astype(np.float32)
    space, centers, rows = VectorSpace(metric, 2), points[:70] + 0.5, np.arange(3, 500, 3)
    expected = space.prepare_points(points).estimate_nearest(centers, rows)
    monkeypatch.setattr("stream_coreset.geometry.vectors._MAX_PREPARED_VALUES", 0)
    for dtype in (np.float32, np.float64):
        actual = space.prepare_points(points.astype(dtype)).estimate_nearest(centers, rows)
        np.testing.assert_array_equal(actual, expected)
