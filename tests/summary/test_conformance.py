"""The conformance suite for every metric and objective, with and without outliers."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import shortest_path

import stream_coreset as sc
from tests.support import reference


def build_metric_inputs(name):
    """Return the points, the `metric` argument, and an independent function for distances."""
    if name in reference.VECTOR_METRICS:
        return (
            reference.generate_metric_points(name, 30_000),
            name,
            lambda points, centers: reference.compute_distances(points, centers, name),
        )
    if name == "callable":
        pairs = [complex(*row) for row in reference.generate_blobs(1500, 2)]
        return (
            np.array(pairs, object),
            lambda a, b: abs(a - b),
            lambda p, c: abs(p[:, None] - c).astype(float),
        )
    coordinates = reference.generate_blobs(700, 2, spread=3)
    matrix = reference.compute_distances(coordinates, coordinates)
    metric = sc.Precomputed(matrix)
    if name == "graph":
        edges = np.where(matrix < 0.7, matrix, 0) + np.diag(np.diag(matrix, 1), 1) * 2
        matrix, metric = shortest_path(edges, directed=False), sc.Graph(sparse.csr_array(edges))
    return np.random.default_rng(0).integers(700, size=12_000), metric, lambda p, c: matrix[np.ix_(p, c)]


class ConformanceCase:
    def __init__(self, name, objective, outliers):
        self.points, metric, self.compute_distances = build_metric_inputs(name)
        self.options = {"objective": objective, "metric": metric, "outliers": outliers, "seed": 0}
        self.power, self.outliers = {"kmeans": 2, "kmedian": 1}[objective], outliers
        streams = [sc.CoresetStream(5, 400, **self.options) for _ in range(2)]
        for index, rows in enumerate(np.array_split(np.arange(len(self.points)), 6)):
            streams[index % 2].update(self.points[rows], ids=rows)
        self.coreset = streams[0].merge(streams[1]).coreset()

    def compute_cost(self, centers, coreset=None):
        points, weights = (self.points, None) if coreset is None else (coreset.points, coreset.weights)
        return reference.compute_trimmed_sum(
            self.compute_distances(points, centers).min(axis=1) ** self.power, weights, self.outliers
        )


@pytest.fixture(
    scope="module",
    params=[
        (name, objective, outliers)
        for name in [*reference.VECTOR_METRICS, "precomputed", "graph", "callable"]
        for objective in ("kmeans", "kmedian")
        for outliers in (0.0, 0.02)
    ],
    ids=lambda values: "-".join(map(str, values)),
)
def case(request):
    return ConformanceCase(*request.param)


def test_the_coreset_is_input_rows_with_the_exact_count_and_weight(case):
    assert len(case.coreset) <= 400
    assert case.coreset.count == len(case.points) == pytest.approx(case.coreset.weights.sum())
    np.testing.assert_array_equal(case.coreset.points, case.points[case.coreset.ids])


def test_costs_are_near_the_exact_cost_and_mostly_within_their_intervals(case):
    covered_count = 0
    for centers in reference.sample_center_sets(case.points, 5):
        estimate, exact = case.coreset.cost(centers), case.compute_cost(centers)
        assert estimate.value == pytest.approx(case.compute_cost(centers, case.coreset))
        assert estimate.value == pytest.approx(exact, rel=0.04)
        covered_count += estimate.low <= exact <= estimate.high
    assert covered_count >= 7


@pytest.mark.parametrize("algorithm", ["auto", "kmeans++", "local-search", "local-search++"])
def test_solved_centres_beat_chosen_rows_and_report_their_cost(case, algorithm):
    solution = case.coreset.solve(algorithm=algorithm, seed=0)
    assert solution.cost == pytest.approx(case.compute_cost(solution.centers, case.coreset))
    assert solution.weights.sum() == pytest.approx(len(case.points) * (1 - case.outliers))
    assert case.compute_cost(solution.centers) < min(
        map(case.compute_cost, reference.sample_center_sets(case.points, 5, 3))
    )
    if case.coreset.settings.metric == "cosine" and algorithm in ("auto", "kmeans++"):
        np.testing.assert_allclose(np.linalg.norm(solution.centers, axis=1), 1)


def test_lift_assign_and_exemplars_agree_with_the_distances(case):
    centers = case.points[:5]
    lifted = case.coreset.lift(centers, seed=0)
    assert lifted.cost == pytest.approx(case.compute_cost(lifted.centers, case.coreset))
    assert case.compute_cost(lifted.centers) <= 2**case.power * case.compute_cost(centers)
    expected = case.compute_distances(case.points[:50], centers)
    np.testing.assert_allclose(
        case.coreset.assign(case.points[:50], centers)[1], expected.min(axis=1), atol=1e-9
    )
    nearest = case.points[[ids[0] for ids in case.coreset.exemplars(centers, 1)]]
    is_member = case.coreset.assign(case.coreset.points, centers)[0][:, None] == np.arange(5)
    min_distances = np.where(is_member, case.compute_distances(case.coreset.points, centers), np.inf).min(
        axis=0
    )
    np.testing.assert_allclose(case.compute_distances(nearest, centers).diagonal(), min_distances, atol=1e-9)


def test_the_one_shot_methods_support_the_metric(case):
    for method in ["robust"] if case.outliers else ["sensitivity", "apc", "metric-apc"]:
        coreset = sc.build_coreset(case.points, 5, 400, method=method, **case.options)
        np.testing.assert_array_equal(coreset.points, case.points[coreset.ids])
        assert case.compute_cost(case.points[:5], coreset) == pytest.approx(
            case.compute_cost(case.points[:5]), rel=0.2
        )
