from datetime import date

import numpy as np
import polars as pl
import pytest

import stream_coreset as sc
from stream_coreset.schema.filters import evaluate_filters, parse_filters
from tests.support.customers import generate_customers
from tests.support.erasure import (
    START,
    compute_worst_cost_error,
    find_stored_values,
    generate_rows,
    serialize_every_way,
)


def test_a_filter_removes_the_weight_of_all_that_it_matches():
    points, _, _ = generate_rows(60_000)
    stream = sc.CoresetStream(5, seed=0).update(points)
    stream.erase_rows(where="x0>0")
    remaining, coreset = points[points[:, 0] <= 0], stream.coreset()
    assert coreset.points[:, 0].max() <= 0
    assert stream.count == pytest.approx(len(remaining), rel=0.01) == coreset.weights.sum()
    assert compute_worst_cost_error(coreset, remaining) < 0.02
    assert find_stored_values(sc.dumps(stream), points[points[:, 0] > 0]) == []


@pytest.mark.parametrize("row_count", [300, 30_000])
def test_a_filter_on_a_kept_column_erases_records_and_keeps_carried_weight(row_count):
    table = generate_customers(row_count)
    table = table.with_columns(
        email=np.array([f"person{index:06}@example.org" for index in range(row_count)])
    )
    stream = sc.CoresetStream(3, 200, keep_columns="email", seed=0).update(table)
    emails = stream.coreset().records["email"][:10].to_list()
    assert stream.erase_rows(where=[f"email={email}" for email in emails]).row_count == 10
    data = serialize_every_way(stream)
    assert not any(email.encode() in data for email in emails)
    assert stream.count == row_count - 10 == pytest.approx(stream.coreset().weights.sum())
    stream.erase_rows(where="plan=premium")
    assert b"premium" not in serialize_every_way(stream)
    assert len(sc.loads(sc.dumps(stream)).update(table).coreset().solve(3).ids) == 3


def test_a_filter_on_a_kept_column_leaves_all_carried_weight():
    table = generate_customers(80_000).with_columns(account=np.arange(80_000) % 40)
    stream = sc.CoresetStream(3, 200, keep_columns="account", seed=0).update(table)
    result = stream.erase_rows(where="account<2")
    assert result.row_count == result.removed_count < 3000  # of 4,000 that match
    assert stream.coreset().weights.sum() == pytest.approx(80_000 - result.row_count)


@pytest.mark.parametrize(
    "where",
    [
        ["user=u7", "user=u9"],
        ["score=3.0", "user!=u3"],
        "code=007",
        "score>=8",
        "seen=2024-01-03",
        "user=null",
    ],
)
def test_a_filter_drops_from_a_replay_and_a_merge_the_rows_that_it_never_kept(where):
    def build_table(indices):
        return pl.DataFrame(
            {
                "x": indices * 0.5,
                "user": [f"u{index % 20}" if index % 11 else None for index in indices],
                "score": indices % 10,
                "code": [("007", "7", "a")[index % 3] for index in indices],
                "seen": [date(2024, 1, 1 + index % 5) for index in indices],
            }
        )

    def build_stream(indices):
        stream = sc.CoresetStream(2, features="x", keep_columns=["user", "score", "code", "seen"], seed=0)
        return stream.update(build_table(indices), ids=indices)

    stream, indices = build_stream(np.arange(200)), np.arange(200, 400)
    stream.erase_rows(where=where)
    data = sc.dumps(stream)
    expected = indices[~evaluate_filters(parse_filters(where), build_table(indices))].tolist()
    assert 100 < len(expected) < 200
    for result in (
        sc.loads(data).update(build_table(indices), ids=indices),
        stream.merge(build_stream(indices)),
    ):
        assert [row_id for row_id in sorted(result.coreset().ids) if row_id >= 200] == expected


def test_a_filter_accepts_rows_from_after_the_erasure():
    stream = sc.CoresetStream(1, panes="1h:1d").update([[1], [9]], times=[START, START + 10])
    stream.erase_rows(where="x0>5")
    stream.update([[8], [7]], times=[START + 10, START + 11])
    assert stream.coreset().points.tolist() == [[1], [7]]
    plain = sc.CoresetStream(1).update([[1], [9], [3]])
    plain.erase_rows(where="x0>5")
    plain.erase_rows(where="x0=3")
    assert plain.update([[8], [3]]).coreset().points.tolist() == [[1], [8]]


def test_a_filter_does_not_block_an_id_that_other_rows_have():
    stream = sc.CoresetStream(1).update([[1], [9]], ids=["ada", "ada"])
    stream.erase_rows(where="x0>5")
    assert stream.update([[2], [8]], ids=["ada", "ada"]).coreset().points.tolist() == [[1], [2]]
