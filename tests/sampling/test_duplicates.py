"""Equal points keep exact costs, and unbiased sums over the ids of their rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stream_coreset as sc
from tests.support import reference


@pytest.mark.parametrize("row_count", [5_000, 100_000])
def test_grid_keeps_exact_cost_and_rows_from_the_whole_stream(row_count):
    points = np.random.default_rng(0).integers(4, size=(row_count, 2)).astype(float)
    coreset = sc.CoresetStream(3, seed=0).update(points).coreset()
    late_share = coreset.weights[coreset.ids >= row_count / 2].sum() / row_count
    assert late_share == pytest.approx(0.5, abs=0.02)
    assert 1900 < len(coreset) <= 2000
    if row_count == 5_000:
        assert coreset.cost(points[:3]).value == pytest.approx(reference.compute_cost(points, points[:3]))


@pytest.mark.parametrize("side", [3, 12])
def test_each_row_keeps_its_weight_on_average(side):
    rng, trial_count = np.random.default_rng(0), 300
    points = (rng.geometric(0.25, (400, 2)) % side).astype(float)
    weights, totals = rng.exponential(size=400), np.zeros((trial_count, 4))
    for seed in range(trial_count):
        coreset = sc.build_coreset(points, 2, 60, weights=weights, seed=seed)
        totals[seed] = np.bincount(coreset.ids // 100, coreset.weights, 4)
    errors = totals.mean(axis=0) - weights.reshape(4, 100).sum(axis=1)
    assert (abs(errors) < 4 * totals.std(axis=0) / np.sqrt(trial_count)).all()


def test_a_dominant_point_keeps_many_rows_among_distinct_points():
    points = reference.generate_blobs(10_000)
    points[np.random.default_rng(0).random(10_000) < 0.7] = 0
    coreset = sc.build_coreset(points, 5, seed=0)
    assert np.average(coreset.ids, weights=coreset.weights) == pytest.approx(5_000, rel=0.02)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(-9, 9)), min_size=1, max_size=60), st.integers(1, 30)
)
def test_sample_has_distinct_rows_and_the_total_weight(rows, size):
    values, exponents = np.array(rows, float).T
    weights = 10**exponents
    coreset = sc.build_coreset(values, 1, size, weights=weights, seed=0)
    assert len(set(coreset.ids)) == len(coreset) <= size
    assert coreset.weights.sum() == pytest.approx(weights.sum())
    np.testing.assert_array_equal(coreset.points[:, 0], values[coreset.ids])
