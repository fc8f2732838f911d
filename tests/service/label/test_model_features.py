"""The label worker's next solution, after the stream's features have changed."""

import pytest

import stream_coreset as sc
from stream_coreset.service.label.model_fitting import _solve_coreset
from stream_coreset.summary.relabelling import rename_clusters
from tests.support.orders import generate_orders

ORDERS = generate_orders(1500)[0]


def build_coreset(names, is_plain):
    return (
        sc.CoresetStream(3, features=None if is_plain else names, seed=0)
        .update(ORDERS.select(names))
        .coreset()
    )


@pytest.mark.parametrize(
    ("old_names", "new_names", "is_plain"),
    [
        (["price", "kilograms"], ["price", "kilograms", "channel"], False),
        (["price", "kilograms", "channel"], ["price", "channel"], False),
        (["price", "kilograms"], ["price", "channel"], False),
        (["price"], ["kilograms", "price"], True),
    ],
)
def test_the_solution_has_the_new_features_and_the_old_ids(old_names, new_names, is_plain):
    previous = rename_clusters(build_coreset(old_names, is_plain).solve(3), [30, 10, 20])
    solution = _solve_coreset(build_coreset(new_names, is_plain), previous)
    assert list(solution.center_values[0]) == new_names
    assert (solution.assign(ORDERS)[0] == previous.assign(ORDERS)[0]).mean() > 0.9


def test_no_id_is_reused_if_no_feature_is_shared():
    previous = build_coreset(["price"], False).solve(3)
    assert _solve_coreset(build_coreset(["kilograms"], False), previous).ids.tolist() == [3, 4, 5]
