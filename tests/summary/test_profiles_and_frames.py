import numpy as np
import polars as pl
import pytest

import stream_coreset as sc
from tests.support import reference
from tests.support.orders import build_order_coreset, generate_orders

ORDERS, SEGMENTS = generate_orders()


@pytest.fixture(scope="module")
def coreset():
    return build_order_coreset(ORDERS)


def test_profiles_match_the_labelled_rows(coreset):
    solution = coreset.solve()
    profiles, labels = coreset.profile_clusters(solution), solution.assign(ORDERS)[0]
    for profile in profiles:
        members = ORDERS.filter(labels == profile.id)
        columns = {column.name: column for column in (*profile.features, *profile.kept)}
        assert profile.weight == pytest.approx(members.height, rel=0.02)
        assert columns["price"].value == pytest.approx(members["price"].mean(), rel=0.02)
        assert columns["price"].overall_value == pytest.approx(ORDERS["price"].mean(), rel=0.02)
        shares = {category.name: category.share for category in columns["returned"].categories}
        assert shares["yes"] == pytest.approx((members["returned"] == "yes").mean(), abs=0.08)
        assert columns["delay"].statistic == "median"
    assert "high kilograms" in profiles[1].description and "channel is store" in profiles[1].description
    assert profiles[2].description.startswith("high price (9")
    assert "returned (not a feature)" in str(profiles)
    assert profiles.to_pandas()["returned=yes"].idxmax() == 2


def test_an_unrelated_feature_ranks_last_in_every_profile():
    # One cluster's price is 0.07 standard deviations from the mean, which 1,000 rows cannot resolve.
    coreset = build_order_coreset(ORDERS, size=6000)
    assert [profile.features[-1].name for profile in coreset.profile_clusters(coreset.solve())] == [
        "delay"
    ] * 3


def test_a_sentinel_is_profiled_as_missing():
    rng = np.random.default_rng(0)
    is_contacted = np.arange(900) < 200
    days = np.where(is_contacted, rng.integers(1, 20, 900), 999)
    table = pl.DataFrame(
        {"days": days, "calls": rng.normal(is_contacted * 9.0), "spend": rng.normal(is_contacted * 9.0)}
    )
    coreset = sc.CoresetStream(2, features="auto").update(table).coreset()
    contacted = coreset.profile_clusters(coreset.solve(features=["calls", "spend"]))[1]
    assert (contacted.kept[0].summary, contacted.kept[0].value) == (
        "days is known (100% vs 22%)",
        pytest.approx(days[:200].mean()),
    )


@pytest.mark.parametrize(
    "features", [["lat", "lon"], ["embedding"], ["lat", "lon", "hour(at)", "embedding", "at"]]
)
def test_every_feature_type_can_be_profiled_printed_and_plotted(features):
    rng = np.random.default_rng(0)
    columns = {
        "lat": rng.normal(50, 1, 200),
        "lon": rng.normal(8, 1, 200),
        "embedding": rng.normal(size=(200, 9)),
    }
    table = pl.DataFrame(columns | {"at": ORDERS["at"][:200]})
    coreset = sc.CoresetStream(2, features=features).update(table).coreset()
    solution = coreset.solve()
    np.testing.assert_array_equal(sc.loads(sc.dumps(solution)).assign(table), solution.assign(table))
    for result in (solution, coreset.profile_clusters(solution), coreset.exemplars(solution, 1)):
        assert len(result.to_pandas()) == 2 and "<table" in result._repr_html_() and str(result)
    assert len(coreset.plot(solution).axes[0].collections) == 2


def test_frames_hold_the_input_rows(coreset):
    frame = coreset.to_polars()
    assert frame["weight"].sum() == pytest.approx(ORDERS.height)
    expected = ORDERS[frame["id"]].with_columns(pl.col("at").dt.replace_time_zone("UTC"))
    assert frame.select(ORDERS.columns).equals(expected)
    assert coreset.to_pandas()["at"].iloc[0] == expected["at"][0]
    exemplars = coreset.exemplars(coreset.solve(where="price>200"), 2)
    assert exemplars.records[1][0]["price"] == ORDERS["price"][int(exemplars[1][0])]
    assert exemplars.to_polars()["price"].min() > 200


def test_user_text_stays_text_and_names_do_not_collide():
    table = pl.DataFrame({"weight": [1.0, 2, 8, 9] * 5, "<b>": ["<script>\x1b[2J"] * 10 + ["[red]$x$"] * 10})
    coreset = sc.CoresetStream(2, features=table.columns).update(table).coreset()
    solution = coreset.solve(features=["<b>"])
    assert coreset.to_pandas()[["weight", "_weight"]].sum().tolist() == [100, 20]
    for result in (solution, coreset.profile_clusters(solution)):
        assert "\x1b" not in str(result) and "[red]" in str(result)
        assert "<script>" not in result._repr_html_() and "<b>" not in result._repr_html_()


def test_plain_arrays_have_profiles_frames_and_plots():
    coreset = sc.build_coreset(reference.generate_blobs(300, 2), 3)
    solution = coreset.solve(range(2, 6))
    assert solution.to_pandas()[["x0", "x1"]].to_numpy().tolist() == solution.centers.tolist()
    assert {column.name for column in coreset.profile_clusters(solution)[0].features} == {"x0", "x1"}
    assert solution.curve.to_pandas().query("suggested").k.tolist() == [len(solution.ids)]
    assert solution.plot().axes[0].get_xlabel() == "x0"
    assert solution.curve.plot()._repr_png_().startswith(b"\x89PNG")


def test_a_resample_repeats_rows_in_proportion_to_their_weights(coreset):
    weighted = sc.build_coreset([[0], [1], [2]], 1, weights=[1, 3, 6])
    assert np.bincount(weighted.resample(100, seed=0)[:, 0].astype(int)).tolist() == [10, 30, 60]
    prices = coreset.resample(5000, seed=0, as_table=True)["price"]
    assert (len(prices), prices.mean()) == (5000, pytest.approx(ORDERS["price"].mean(), rel=0.02))
