import doctest
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import stream_coreset as sc
from stream_coreset import estimator

CENTERS = np.array([[0.0, 0, 0], [10, 0, 0], [0, 10, 0], [0, 0, 10]])
# KMeans is excused from the same two: the starting centres depend on the rows' order and number.
KMEANS_EXPECTED_FAILURES = dict.fromkeys(
    ("check_sample_weight_equivalence_on_dense_data", "check_sample_weight_equivalence_on_sparse_data"),
    "sample_weight is not equivalent to removing or repeating rows",
)


def generate_blobs(count, centers=CENTERS, seed=0):
    rng = np.random.default_rng(seed)
    return centers[rng.integers(len(centers), size=count)] + rng.normal(size=(count, 3))


@pytest.fixture
def model():
    return sc.CoresetKMeans(4, random_state=0)


@pytest.fixture
def solve_calls(monkeypatch):
    calls, solve = [], sc.Coreset.solve
    monkeypatch.setattr(
        sc.Coreset, "solve", lambda *given, **named: calls.append(1) or solve(*given, **named)
    )
    return calls


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning", "ignore:Number of distinct")
def test_passes_scikit_learn_estimator_checks():
    estimator_checks.check_estimator(sc.CoresetKMeans(), expected_failed_checks=KMEANS_EXPECTED_FAILURES)


def test_docstring_example_runs():
    results = doctest.testmod(estimator)
    assert results.attempted and not results.failed


@pytest.mark.parametrize("offset", [0, 1e9])
def test_results_match_numpy_and_cost_matches_kmeans(model, offset):
    points, weights = generate_blobs(30_000), np.random.default_rng(1).uniform(0, 2, 30_000)
    model.fit(points + offset, sample_weight=weights)
    distances = cdist(points + offset, model.cluster_centers_)
    assert np.array_equal(model.labels_, distances.argmin(axis=1))
    assert np.array_equal(model.predict(points + offset), model.labels_)
    assert np.allclose(model.transform(points + offset), distances)
    assert model.inertia_ == pytest.approx(weights @ distances.min(axis=1) ** 2)
    assert model.score(points + offset, sample_weight=weights) == pytest.approx(-model.inertia_)
    assert model.inertia_ <= 1.005 * KMeans(4, init=CENTERS).fit(points, sample_weight=weights).inertia_


def test_weights_count_as_repeats():
    model = sc.CoresetKMeans(1).fit([[0], [10], [99]], sample_weight=[3, 1, 0])
    assert (model.cluster_centers_.tolist(), model.inertia_) == ([[2.5]], 75)


def test_partial_fit_equals_fit_and_solves_once(model, solve_calls):
    points = generate_blobs(20_000)
    for batch in np.split(points.copy(), 100):
        model.partial_fit(batch)
        batch[:] = 0  # a caller may reuse its buffer
    assert not solve_calls
    labels = model.labels_
    assert (model.coreset_.count, len(solve_calls)) == (20_000, 1)
    whole = sc.CoresetKMeans(4, random_state=0).fit(points)
    assert np.array_equal(labels, whole.labels_[-200:])
    assert np.array_equal(model.cluster_centers_, whole.cluster_centers_)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("row_count", [60, 20_000])
def test_pickle_contains_no_training_values(model, method, row_count):
    points = generate_blobs(row_count)
    stored = pickle.dumps(getattr(model, method)(points))
    for offset in range(8):
        words = np.frombuffer(stored, np.uint64, (len(stored) - offset) // 8, offset)
        assert not np.isin(points.view(np.uint64), words).any()
    restored = pickle.loads(stored)
    assert np.array_equal(restored.labels_, model.labels_)
    assert np.array_equal(restored.transform(points), model.transform(points))
    np.testing.assert_allclose(restored.coreset_.weights @ restored.coreset_.points, points.sum(axis=0), 0.01)


def test_partial_fit_continues_across_repeated_pickling(model):
    batches = [generate_blobs(2_000, CENTERS[: 1 + index % 4], seed=index) for index in range(12)]
    for batch in batches:
        model = pickle.loads(pickle.dumps(model.partial_fit(batch)))
    points = np.vstack(batches)
    assert -model.score(points) <= 1.01 * KMeans(4, init=CENTERS).fit(points).inertia_
    assert model.coreset_.weights.sum() == pytest.approx(len(points))


def test_labels_are_stable_when_cluster_sizes_change(model):
    labels = model.partial_fit(generate_blobs(1_000)).predict(CENTERS)
    for index, center in enumerate(CENTERS):
        model.partial_fit(generate_blobs(1_000 * 2**index, center[None], seed=index))
        assert np.array_equal(model.predict(CENTERS), labels)


def test_predict_after_each_batch_rarely_solves_but_detects_a_new_cluster(model, solve_calls):
    model.fit(generate_blobs(20_000, CENTERS[:3]))
    for batch in np.split(generate_blobs(1_000, CENTERS[:3], seed=1), 50):
        assert np.array_equal(model.partial_fit(batch).labels_, model.predict(batch))
    assert len(solve_calls) <= 4
    far = np.array([[500.0, 0, 0]])
    assert model.partial_fit(far).transform(far).min() < 1


def test_invalid_batch_leaves_state_unchanged(model):
    with pytest.raises(ValueError, match="beyond"):
        model.partial_fit([[1e200, 0, 0]])
    with pytest.raises(NotFittedError):
        model.predict(CENTERS)
    model.partial_fit(generate_blobs(100))
    late = sparse.csr_array(np.vstack([generate_blobs(2_000), [1e200, 0, 0]]))
    for bad in ([[0, 0]], [[0, 0, np.nan]], late):
        with pytest.raises(ValueError):
            model.partial_fit(bad)
    assert model.coreset_.count == 100


def test_init_centers_determine_labels():
    order = [2, 0, 3, 1]
    model = sc.CoresetKMeans(4, init=CENTERS[order] + 1, n_init=1).fit(generate_blobs(2_000))
    assert model.predict(CENTERS[order]).tolist() == [0, 1, 2, 3]


def test_too_few_distinct_rows_still_give_every_centre(model):
    with pytest.warns(ConvergenceWarning):
        model.fit(np.repeat(CENTERS[:2], 5, axis=0))
    assert (model.cluster_centers_.shape, model.inertia_) == ((4, 3), 0)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_tables_are_accepted_and_feature_names_stored(model, table):
    points = generate_blobs(500)
    model.fit(table(dict(zip("xyz", points.T, strict=True))))
    assert model.feature_names_in_.tolist() == ["x", "y", "z"]
    assert np.array_equal(model.labels_, cdist(points, model.cluster_centers_).argmin(axis=1))
    with pytest.raises(ValueError, match="feature names"):
        model.predict(table(dict(zip("zyx", points.T, strict=True))))


def test_sparse_input_matches_dense_input(model):
    points = generate_blobs(5_000)
    points[np.abs(points) < 1] = 0
    dense = sc.CoresetKMeans(4, random_state=0).fit(points)
    model.fit(sparse.csr_array(points))
    assert np.array_equal(model.cluster_centers_, dense.cluster_centers_)
    assert np.array_equal(model.labels_, dense.labels_)
    assert np.allclose(model.transform(sparse.csr_array(points)), dense.transform(points))


def test_works_in_pipeline_and_grid_search(model):
    table = pd.DataFrame(generate_blobs(600), columns=list("xyz"))
    pipeline = make_pipeline(StandardScaler(), model).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"coresetkmeans__n_clusters": [1, 3]}, cv=2).fit(table)
    assert search.transform(table).columns.tolist() == ["coresetkmeans0", "coresetkmeans1", "coresetkmeans2"]


def test_documentation_example_runs(capsys):
    page = (Path(__file__).parents[1] / "docs/how-to/integrations.md").read_text()
    exec(page.split("```python")[1].split("```")[0], {})
    assert "(95%: " in capsys.readouterr().out
