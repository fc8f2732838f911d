import numpy as np
import pytest
from scipy.spatial.distance import cdist

from stream_coreset.clustering.lloyd import run_lloyd
from stream_coreset.clustering.problem import Problem
from stream_coreset.geometry.vectors import VectorSpace


@pytest.mark.parametrize("scale", [None, (1.0, 4.0, 0.5)])
@pytest.mark.parametrize("row_count", [7, 333, 2_000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_kmeans_kernel_converges_to_weighted_means_and_keeps_an_empty_center(row_count, scale, dtype):
    rng = np.random.default_rng(row_count)
    points, weights = 100 + rng.normal(size=(row_count, 3)), rng.uniform(0.5, 2, row_count)
    initial, divisors = np.vstack([points[:5], [[200.0] * 3]]), np.array(scale or 1.0)
    problem = Problem(VectorSpace("euclidean", 2, scale), points, weights)
    if dtype == np.float32:
        problem = problem.select_precision(problem.evaluate_centers(initial))
    assert problem.prepared_points.get_small_tiles(6).tiles.dtype == dtype

    fit = run_lloyd(problem, problem.evaluate_centers(initial), 0.0, np.inf)
    costs = cdist(points / divisors, fit.centers / divisors, "sqeuclidean")
    labels = costs.argmin(axis=1)
    means = [np.average(points[labels == label], 0, weights[labels == label]) for label in range(5)]
    np.testing.assert_allclose(fit.centers, [*means, initial[5]], atol=1e-3)
    np.testing.assert_array_equal(fit.nearest.labels, labels)
    np.testing.assert_allclose(fit.nearest.second_costs, np.sort(costs)[:, 1], rtol=1e-3)
    assert fit.cost == pytest.approx(weights @ costs.min(axis=1), rel=1e-4)
