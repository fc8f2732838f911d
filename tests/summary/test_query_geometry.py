"""Queries that choose their own features and filter, and solutions that carry their geometry."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score

import stream_coreset as sc
from stream_coreset.storage.solutions import encode_solution_json
from tests.support import reference
from tests.support.orders import build_order_coreset, generate_orders

ORDERS, SEGMENTS = generate_orders()


@pytest.fixture(scope="module")
def coreset():
    return build_order_coreset(ORDERS)


def compute_true_cost(solution, table):
    return (solution.assign(table)[1] ** 2).sum()


def test_centres_are_shown_in_the_users_terms(coreset):
    solution = coreset.solve()
    assert adjusted_rand_score(SEGMENTS, solution.assign(ORDERS)[0]) > 0.95
    assert [center["channel"] for center in solution.center_values] == ["web", "store", "phone"]
    assert [center["price"] for center in solution.center_values] == pytest.approx([100, 300, 900], rel=0.03)
    assert "phone" in repr(solution)


@pytest.mark.parametrize("features", [None, ["price"], ["kilograms", "channel"], ["returned", "hour(at)"]])
@pytest.mark.parametrize("has_filter", [False, True])
def test_a_subset_of_features_and_rows_has_a_cost_that_holds(coreset, features, has_filter):
    table = ORDERS.filter(pl.col("price") < 500) if has_filter else ORDERS
    solution = coreset.solve(3, features=features, where="price<500" if has_filter else None)
    estimate, true_cost = solution.cost_estimate, compute_true_cost(solution, table)
    assert estimate.low <= true_cost <= estimate.high < 1.4 * true_cost
    assert solution.weights.sum() == pytest.approx(table.height, rel=0.02)
    assert coreset.cost(solution).value == pytest.approx(solution.cost)
    assert list(solution.center_values[0]) == (features or ["price", "kilograms", "channel", "delay"])


@pytest.mark.parametrize("encode", [sc.dumps, encode_solution_json])
def test_a_saved_solution_gives_the_same_labels_for_every_kind_of_table(coreset, encode):
    solution, table = coreset.solve(5, where="price>0"), ORDERS[:300]
    loaded, (labels, distances) = sc.loads(encode(solution)), solution.assign(table)
    assert table["delay"].null_count() and labels.min() == 0
    assert (loaded.where, loaded.cost_estimate) == (("price>0",), solution.cost_estimate)
    sparse_records = [
        {key: value for key, value in row.items() if value is not None} for row in table.to_dicts()
    ]
    for other in (table.to_pandas(), table.to_arrow(), table[table.columns[::-1]], sparse_records):
        np.testing.assert_array_equal(loaded.assign(other), (labels, distances))


def test_unseen_categories_and_omitted_keys_are_labelled(coreset):
    labels, _ = coreset.solve().assign([{"price": 905, "kilograms": 6, "channel": "drone"}])
    assert labels.tolist() == [2]
    assert len(coreset.solve().assign([])[0]) == 0


@pytest.mark.parametrize(
    "change", [{"centers": [[0.0]] * 3}, {"ids": [0, 0, 1]}, {"settings": None}, {"radii": 1}]
)
def test_a_damaged_json_solution_is_rejected(coreset, change):
    fields = json.loads(encode_solution_json(coreset.solve())) | change
    with pytest.raises(sc.InvalidInput):
        sc.loads(json.dumps(fields).encode())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda coreset: coreset.solve(features=["cost"]), "'cost' is not a feature"),
        (lambda coreset: coreset.solve(where="cost>1"), "no column 'cost'"),
        (lambda coreset: coreset.solve(where="price"), "where must be"),
        (lambda coreset: coreset.solve(where="price<-500"), "matches none"),
        (lambda coreset: coreset.solve(where="price>975"), r"the filter leaves \d+.*size="),
        (lambda coreset: coreset.solve().assign(ORDERS.drop("price")), "no column 'price'"),
        (lambda coreset: coreset.solve().assign([{"price": "free", "kilograms": 1}]), "row 0.*'price'"),
        (lambda coreset: coreset.solve().assign(np.zeros((1, 6))), "must be a table"),
    ],
)
def test_errors_name_their_cause(coreset, call, message):
    with pytest.raises(sc.InvalidInput, match=message):
        call(coreset)


def test_ids_persist_when_scales_and_categories_change(coreset):
    previous = coreset.solve()
    later = pl.concat(
        [ORDERS, ORDERS[:4000].with_columns(channel=pl.lit("app"), price=1500.0, kilograms=40.0)]
    )
    solution = build_order_coreset(later).solve(4, previous=previous)
    assert solution.ids.tolist() == [0, 1, 2, 3]
    assert [center["channel"] for center in solution.center_values] == ["web", "store", "phone", "app"]
    assert list(coreset.solve(previous=coreset.solve(features="price")).center_values[0]) == ["price"]


def test_compare_reports_a_cluster_of_a_new_category(coreset):
    others = generate_orders(seed=1)[0]
    assert sc.compare(coreset, build_order_coreset(others)).to_pandas().shape[0] == 0
    later = pl.concat([others, others[:500].with_columns(channel=pl.lit("app"), price=600.0, kilograms=12.0)])
    comparison = sc.compare(coreset, build_order_coreset(later))
    assert comparison.to_polars().select("kind", "channel").rows() == [("appeared", "app")]
    assert comparison.changes[0].center_values["price"] == pytest.approx(600, rel=0.02)


def test_fill_values_replace_nulls_before_encoding(coreset):
    solution, row = coreset.solve(), {"kilograms": 6, "channel": "phone"}
    filled = replace(solution, fill_values={"price": 120.0}).assign([row])
    np.testing.assert_array_equal(filled, solution.assign([row | {"price": 120}]))


def test_a_solution_is_measured_in_its_own_scale():
    points = reference.generate_blobs(500, 2) * [1000, 1]
    solution, unscaled = sc.build_coreset(points, 3, scale=[1000, 1]).solve(), sc.build_coreset(points, 3)
    expected = reference.compute_cost(points / [1000, 1], solution.centers / [1000, 1])
    assert unscaled.cost(solution).value == pytest.approx(expected)
    assert unscaled.describe(solution).cost == pytest.approx(expected)
    assert (unscaled.assign(points, solution)[1] ** 2).sum() == pytest.approx(expected)
    with pytest.raises(sc.InvalidInput, match="metric is euclidean, not manhattan"):
        sc.build_coreset(points, 3, metric="manhattan").cost(solution)


def test_plain_columns_support_subsets_filters_and_fill_values():
    table = pd.DataFrame(reference.generate_blobs(600, 3), columns=["a", "b", "c"])
    coreset = sc.CoresetStream(3, scale=[1, 2, 4]).update(table).coreset()
    solution, selected = coreset.solve(features=["c", "a"], where="b>0"), table[table.b > 0]
    expected = reference.compute_cost(selected[["c", "a"]].to_numpy() / [4, 1], solution.centers / [4, 1])
    assert solution.cost == coreset.cost(solution).value == pytest.approx(expected)
    assert compute_true_cost(solution, selected) == pytest.approx(expected)
    filling = sc.loads(sc.dumps(replace(solution, fill_values={"a": 7.0})))
    for points in ([{"c": 1, "a": None}], [{"c": 1}], [[1, np.nan]]):
        np.testing.assert_array_equal(filling.assign(points), solution.assign([[1, 7]]))
