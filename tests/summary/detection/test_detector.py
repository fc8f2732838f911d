import pickle

import msgspec
import numpy as np
import polars as pl
import pytest
from scipy import sparse

import stream_coreset as sc
from stream_coreset.storage.solutions import encode_solution_json
from stream_coreset.summary.detection.distance_to_measure import compute_nearest_mean_costs


def draw_blobs(rng, row_count, dimensions=4):
    centers = np.random.default_rng(0).normal(size=(5, dimensions)) * 6
    return centers[rng.integers(5, size=row_count)] + rng.normal(size=(row_count, dimensions))


def draw_orders(rng, row_count):
    segments = rng.integers(2, size=row_count)
    return pl.DataFrame(
        {
            "price": rng.normal(50 + 100 * segments, 8),
            "minutes": rng.normal(30 - 10 * segments, 2),
            "channel": np.array(["web", "shop"])[segments],
        }
    )


@pytest.fixture(scope="module")
def orders():
    return (
        sc.CoresetStream(features="auto", seed=0)
        .update(draw_orders(np.random.default_rng(0), 20_000))
        .coreset()
    )


def test_kernel_matches_a_sorted_sum():
    rng = np.random.default_rng(0)
    costs, shares = rng.lognormal(size=(40, 300)), rng.dirichlet(np.ones(40))
    order = np.argsort(costs, axis=0)
    masses = np.diff(np.minimum(np.cumsum(shares[order], axis=0), 0.1), axis=0, prepend=0)
    expected = (masses * np.take_along_axis(costs, order, axis=0)).sum(axis=0) / 0.1
    np.testing.assert_allclose(compute_nearest_mean_costs(costs, shares, 0.1), expected, rtol=0.02)


@pytest.mark.parametrize("dimensions", [2, 40])
def test_scores_of_later_rows_are_uniform(dimensions):
    rng = np.random.default_rng(1)
    stream = sc.CoresetStream(seed=0).update(draw_blobs(rng, 50_000, dimensions))
    scores = stream.coreset().fit_detector().score_rows(draw_blobs(rng, 100_000, dimensions))
    assert 0.0005 <= np.mean(scores > 0.999) <= 0.002
    assert 0.007 <= np.mean(scores > 0.99) <= 0.014
    assert np.mean(scores > 0.5) == pytest.approx(0.5, abs=0.08)


def test_a_small_distant_cluster_in_the_stream_scores_highest():
    rng = np.random.default_rng(2)
    ordinary, distant = draw_blobs(rng, 20_000), 60 + rng.normal(size=(60, 4))
    detector = sc.CoresetStream(seed=0).update(np.vstack([distant, ordinary])).coreset().fit_detector()
    assert detector.score_rows(distant).min() > max(0.99, np.quantile(detector.score_rows(ordinary), 0.999))


def test_a_row_between_clusters_is_anomalous_whatever_the_units():
    rng = np.random.default_rng(3)
    points = (rng.normal(size=(10_000, 2)) + np.outer(rng.integers(2, size=10_000), [100, 0])) * [1e-3, 1e4]
    detector = sc.CoresetStream(seed=0).update(points).coreset().fit_detector()
    scores = detector.score_rows([[0.012, 0], [0, 1e5], [0, 0]])
    assert scores[0] > 0.999 and scores[1] > 0.999 and scores[2] < 0.5


def test_explanations_name_the_unusual_feature(orders):
    rows = [
        {"price": 1e9, "minutes": 20, "channel": "shop"},
        {"price": 50, "minutes": 70, "channel": "web"},
        {"price": 50, "minutes": 30, "channel": "fax"},
        {"price": 50, "minutes": 30, "channel": "web"},
    ]
    detector = orders.fit_detector()
    scores = detector.score_rows(rows)
    assert (scores[:3] > 0.999).all() and scores[3] < 0.5
    assert [next(iter(features)) for features in detector.explain_rows(rows[:3])] == [
        "price",
        "minutes",
        "channel",
    ]


def test_features_and_where_select_the_reference(orders):
    row = {"price": 150, "minutes": 90, "channel": "shop"}
    assert orders.fit_detector(features=["price"]).score_rows(row)[0] < 0.6
    assert orders.fit_detector(features=["price"], where="channel=web").score_rows(row)[0] > 0.999


def test_scores_survive_saving_and_batching(orders):
    rows, detector = draw_orders(np.random.default_rng(4), 1100), orders.fit_detector()
    expected, model = detector.score_rows(rows), orders.solve(2).with_detector(detector)
    copies = [sc.loads(sc.dumps(detector)), pickle.loads(pickle.dumps(detector)), orders.fit_detector()]
    copies += [sc.loads(data).detector for data in (sc.dumps(model), encode_solution_json(model))]
    for copy in copies:
        np.testing.assert_array_equal(copy.score_rows(rows), expected)
    in_batches = [detector.score_rows(batch) for batch in rows.head(70).iter_slices(7)]
    np.testing.assert_array_equal(np.concatenate(in_batches), expected[:70])


@pytest.mark.parametrize(
    ("key", "value"),
    [("category_costs", {}), ("calibration", {"values": [1, 0], "shares": [0, 1], "tail_scale": 1})],
)
def test_a_damaged_detector_is_rejected(orders, key, value):
    document = msgspec.json.decode(encode_solution_json(orders.solve(2).with_detector(orders.fit_detector())))
    document["detector"][key] = value
    with pytest.raises(sc.InvalidInput, match="detector"):
        sc.loads(msgspec.json.encode(document))


@pytest.mark.parametrize(
    ("metric", "objective"),
    [("haversine", "kmeans"), ("cosine", "kmeans"), ("manhattan", "kmedian"), ("hamming", "kmedian")],
)
def test_other_metrics(metric, objective):
    points = np.round(np.random.default_rng(5).normal([40, 10], 0.7, (500, 2)))
    detector = (
        sc.CoresetStream(metric=metric, objective=objective, seed=0).update(points).coreset().fit_detector()
    )
    scores = detector.score_rows([[40, 10], [-30, 70]])
    assert scores[0] < 0.5 and scores[1] > 0.99
    assert detector.explain_rows([[-30, 70]])[0]


@pytest.mark.parametrize("points", [[[1.0, 2.0]], [[1.0, 2.0]] * 5000, [[1.0, 2.0], [3.0, 2.0]] * 300])
def test_repeated_points_score_low_and_others_high(points):
    detector = sc.CoresetStream(seed=0).update(points).coreset().fit_detector()
    scores = detector.score_rows([[1, 2], [1, 9]])
    assert scores[0] <= 0.5 and scores[1] > 0.999


def test_invalid_input_is_rejected(orders):
    detector = sc.CoresetStream().update([[0, 1], [1, 0]]).coreset().fit_detector()
    assert detector.score_rows(np.empty((0, 2))).shape == (0,)
    for rows in ([[1, 2, 3]], [[np.nan, 1]]):
        with pytest.raises(sc.InvalidInput):
            detector.score_rows(rows)
    with pytest.raises(sc.InvalidInput, match="minutes"):
        orders.fit_detector().score_rows(pl.DataFrame({"price": [1], "channel": ["web"]}))
    with pytest.raises(sc.InvalidInput, match="fit_detector needs points"):
        sc.CoresetStream().coreset().fit_detector()


def test_a_detector_of_dense_rows_scores_sparse_rows_alike():
    points = np.random.default_rng(6).poisson(0.3, (300, 8)).astype(float)
    detector = sc.CoresetStream().update(points).coreset().fit_detector()
    np.testing.assert_array_equal(detector.score_rows(sparse.csr_array(points)), detector.score_rows(points))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_detector_of_sparse_rows_finds_a_document_of_unseen_words(metric):
    rng = np.random.default_rng(6)

    def draw_documents(topics):
        words = (100 * topics[:, None] + rng.integers(30, size=(len(topics), 10))).ravel()
        rows = np.repeat(np.arange(len(topics)), 10)
        return sparse.csr_array((np.ones(len(words)), (rows, words)), shape=(len(topics), 5_000))

    stream = sc.CoresetStream(metric=metric, seed=0).update(draw_documents(rng.integers(4, size=3_000)))
    detector = sc.loads(sc.dumps(stream.coreset().fit_detector()))
    ordinary, unusual = draw_documents(rng.integers(4, size=2_000)), draw_documents(np.array([20]))
    scores = detector.score_rows(ordinary)
    assert 0.05 <= np.mean(scores > 0.9) <= 0.2 and detector.score_rows(unusual)[0] > 0.99
    np.testing.assert_allclose(detector.score_rows(ordinary[:20].toarray()), scores[:20], atol=1e-3)
    assert next(iter(detector.explain_rows(unusual)[0])) in {f"x{word}" for word in unusual.indices}


def test_extreme_rows_in_the_stream_do_not_raise_the_threshold_to_their_values():
    rng = np.random.default_rng(8)
    points = np.vstack([rng.normal(size=(1_500, 3)), rng.normal(size=(3, 3)) * 1e6])
    assert sc.CoresetStream(seed=0).update(points).coreset().fit_detector().score_rows([9, 0, 0])[0] > 0.999


def test_a_function_can_be_the_metric():
    words = ["a" * length for length in np.random.default_rng(7).integers(3, 9, 200)]
    stream = sc.CoresetStream(metric=lambda word, other: abs(len(word) - len(other))).update(words)
    scores = stream.coreset().fit_detector().score_rows(["a" * 5, "a" * 40])
    assert scores[0] < 0.9 and scores[1] > 0.99
