import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import csgraph

import stream_coreset as sc


def build_ring_graph(count):
    nodes = np.arange(count)
    return sparse.csr_array((np.ones(count), (nodes, (nodes + 1) % count)), shape=(count, count))


def test_a_graph_is_searched_from_few_nodes(monkeypatch):
    searched, dijkstra = [], csgraph.dijkstra

    def record_search(graph, **options):
        searched.append(options["indices"])
        return dijkstra(graph, **options)

    monkeypatch.setattr(csgraph, "dijkstra", record_search)
    solution = sc.build_coreset(
        build_ring_graph(20_000), 4, 400, metric="graph", objective="kmedian", seed=0
    ).solve(seed=0)

    assert solution.cost == pytest.approx(20_000 * 1250, rel=0.03)  # four arcs, each at a mean of 1,250
    assert len(searched) == len(set(searched)) < 600


def test_a_function_clusters_any_objects_and_returns_them():
    words = ["cat", "cot", "cut", "dog", "dig", "dug"] * 50

    def count_mismatches(left, right):
        return sum(a != b for a, b in zip(left, right, strict=True))

    coreset = sc.build_coreset(words, 2, 100, metric=count_mismatches, objective="kmedian", seed=0)

    assert sorted(word[0] for word in coreset.solve(seed=0).centers) == ["c", "d"]
    assert coreset.points.tolist() == [words[row] for row in coreset.ids]
    assert coreset.cost(["cat", "dog"]).value == pytest.approx(200, rel=0.05)


def test_item_summaries_support_pickle_but_not_dumps():
    coreset = sc.build_coreset(build_ring_graph(50), 2, metric="graph")
    assert pickle.loads(pickle.dumps(coreset)).cost([0, 25]) == coreset.cost([0, 25])
    with pytest.raises(sc.InvalidInput, match="use pickle"):
        sc.dumps(coreset)


@pytest.mark.parametrize(
    ("points", "metric", "cause"),
    [
        (np.zeros((2, 3)), "precomputed", "square"),
        (np.array([[0, -1], [-1, 0]]), "precomputed", "from 0"),
        (np.array([[0, np.nan], [1, 0]]), "precomputed", "NaN"),
        (np.eye(2), "precomputed", "similarities"),
        (np.zeros((2, 2)), "graph", "sparse"),
        (sparse.csr_array((3, 3)), "graph", "3 connected components"),
        (list(range(30)), lambda a, b: a - b - 1, "metric's results"),
        ("abc", max, "sequence"),
    ],
)
def test_invalid_metric_error_names_the_cause(points, metric, cause):
    with pytest.raises(sc.InvalidInput, match=cause):
        sc.build_coreset(points, 2, 10, metric=metric)


def test_centres_must_be_rows_of_the_matrix():
    with pytest.raises(sc.InvalidInput, match="from 0 to 1"):
        sc.build_coreset(1 - np.eye(2), 1, metric="precomputed").cost([2])


def test_metric_exception_leaves_stream_unchanged():
    stream = sc.CoresetStream(2, metric=lambda a, b: abs(a - b)).update([1, 2, 3])
    with pytest.raises(TypeError):
        stream.update([4, "five"])
    assert stream.coreset().points.tolist() == [1, 2, 3]
