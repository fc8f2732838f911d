"""Sparse, 16-bit, 8-bit and bit-packed input."""

import pickle
import subprocess
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score, euclidean_distances
from sklearn.preprocessing import normalize

import stream_coreset as sc
from tests.support import reference


def generate_documents(count, dimensions=200_000):
    """Each row has six of its topic's 20 columns, and four columns at random."""
    rng = np.random.default_rng(0)
    topics = rng.integers(4, size=count)
    columns = np.hstack(
        [20 * topics[:, None] + rng.integers(20, size=(count, 6)), rng.integers(dimensions, size=(count, 4))]
    )
    entries = rng.uniform(0.5, 1.5, columns.size), (np.repeat(np.arange(count), 10), columns.ravel())
    return sparse.csr_array(entries, (count, dimensions)), topics


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_stream_finds_topics_and_ignores_batching_and_saving(metric):
    matrix, topics = generate_documents(12_000, 40_000)
    whole = sc.CoresetStream(4, 600, metric=metric, seed=0, threads=2).update(matrix.tocoo())
    batched = sc.CoresetStream(4, 600, metric=metric, seed=0)
    for rows in (slice(0, 1), slice(1, 5_000), slice(5_000, None)):
        batched = sc.loads(sc.dumps(batched.update(matrix[rows])))
    assert sc.dumps(whole) == sc.dumps(batched)
    np.testing.assert_allclose(whole.sums, matrix.sum(axis=0))

    coreset = sc.loads(sc.dumps(whole.coreset()))
    assert (coreset.points != matrix[coreset.ids]).nnz == 0
    solution = sc.loads(sc.dumps(coreset.solve()))
    labels, distances = solution.assign(matrix)
    expected = euclidean_distances(normalize(matrix) if metric == "cosine" else matrix, solution.centers)
    np.testing.assert_allclose(distances, expected.min(axis=1))
    assert adjusted_rand_score(topics, labels) > 0.99
    assert coreset.cost(solution).value == pytest.approx((distances**2).sum(), rel=0.03)
    assert coreset.solve(previous=solution).ids.tolist() == solution.ids.tolist()


@pytest.mark.parametrize(
    "options", [{}, {"objective": "kmedian"}, {"outliers": 0.05}, {"metric": "manhattan"}]
)
def test_sparse_and_dense_batches_mix_in_every_query(options):
    matrix, _ = generate_documents(900, 100)
    dense = matrix.toarray()
    stream = (
        sc.CoresetStream(4, 300, seed=0, **options)
        .update(dense[:5])
        .update(matrix[5:600])
        .update(dense[600:])
    )
    coreset = stream.coreset()
    np.testing.assert_array_equal(sparse.csr_array(coreset.points).toarray(), dense[coreset.ids])
    for algorithm in ("auto", "kmeans++", "local-search"):
        solution = coreset.solve(algorithm=algorithm)
        np.testing.assert_allclose(solution.distances(matrix), solution.distances(dense), atol=1e-6)
    assert coreset.lift(solution).centers.shape == (4, 100)
    assert len(coreset.exemplars(solution, 2)) == 4
    assert sc.compare(coreset, coreset).changes == []


@pytest.mark.parametrize(("value", "metric", "cause"), [(np.nan, "euclidean", "NaN"), (0, "cosine", "zero")])
def test_invalid_sparse_row_is_named_and_changes_nothing(value, metric, cause):
    matrix, _ = generate_documents(9)
    stream = sc.CoresetStream(2, metric=metric).update(matrix)
    matrix.data[matrix.indptr[7] : matrix.indptr[8]] = value
    with pytest.raises(sc.InvalidInput, match=f"row 7.*{cause}"):
        stream.update(matrix)
    assert stream.count == len(stream.coreset()) == 9


def test_estimator_keeps_wide_input_sparse_and_continues_after_pickling():
    matrix, topics = generate_documents(3_000, 30_000)
    model = sc.CoresetKMeans(4, size=400, random_state=0).fit(matrix)
    assert adjusted_rand_score(topics, model.labels_) > 0.99
    means = [matrix[model.labels_ == label].mean(axis=0) for label in range(4)]
    np.testing.assert_allclose(model.cluster_centers_, means, atol=1e-3)
    restored = pickle.loads(pickle.dumps(model)).partial_fit(matrix)
    assert np.mean(restored.predict(matrix) == model.labels_) > 0.99


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.int8, "bits"])
def test_compact_input_equals_its_float32_copy(dtype):
    values = np.random.default_rng(0).integers(-2, 3, (36_000, 64), np.int8)
    compact = sc.PackedBits(np.packbits(values > 0, axis=1)) if dtype == "bits" else values.astype(dtype)
    floats, weights = np.asarray(compact).astype(np.float32), np.arange(1.0, 36_001)
    streams = [sc.CoresetStream(3, seed=0).update(points, weights) for points in (compact, floats)]
    assert sc.dumps(streams[0]) == sc.dumps(streams[1])
    solution = streams[0].coreset().describe(compact[:3])
    np.testing.assert_array_equal(solution.assign(compact), solution.assign(floats))


@pytest.mark.parametrize("kind", ["sparse", "bits", np.float16, ml_dtypes.bfloat16, np.int8])
def test_groups_panes_and_saving_take_every_input_type(kind):
    bits = np.random.default_rng(0).random((600, 96)) < 0.1
    converters = {"sparse": sparse.csr_array, "bits": lambda rows: sc.PackedBits(np.packbits(rows, axis=1))}
    points = converters[kind](bits) if kind in converters else bits.astype(kind)
    times, groups = 1_700_000_040.0 + np.arange(600), np.array(["a", "b"] * 300)
    stream = sc.GroupedStream(3, panes="1m:1h", seed=0)
    for rows in (slice(0, 5), slice(5, 10), slice(10, 600)):
        stream = sc.loads(sc.dumps(stream.update(points[rows], groups=groups[rows], times=times[rows])))
    coreset = stream.coreset(times[120], times[480], group="b")
    expected = reference.compute_cost(1.0 * bits[121:480:2], 1.0 * bits[:3])
    assert coreset.count == 180
    assert coreset.cost(1.0 * bits[:3]).value == pytest.approx(expected)


def test_compact_input_is_not_copied_and_an_invalid_row_changes_nothing():
    points = np.ones((400_000, 64), np.float16)
    solution = sc.build_coreset(points[:9], 1).solve()
    solution.assign(points[:9])
    tracemalloc.start()
    solution.assign(points)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < points.nbytes
    points[-1, 3], stream = np.nan, sc.CoresetStream(3)
    with pytest.raises(sc.InvalidInput, match=r"row 399,?999"):
        stream.update(points)
    assert stream.count == 0


def test_only_sparse_rows_need_scipy(tmp_path):
    (path := tmp_path / "sparse.summary").write_bytes(sc.dumps(sc.CoresetStream(2).update(sparse.eye(99))))
    script = (
        "import sys; sys.modules['scipy'] = None\n"
        "import numpy as np, stream_coreset as sc\n"
        "stream = sc.CoresetStream(2, seed=0).update(np.random.default_rng(0).normal(size=(30_000, 2)))\n"
        "print(len(sc.loads(sc.dumps(stream)).coreset().solve().centers))\n"
        "sc.loads(open(sys.argv[1], 'rb').read())\n"
    )
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert result.stdout == "2\n"
    assert "CoresetError: the summary has sparse rows, which need scipy" in result.stderr
