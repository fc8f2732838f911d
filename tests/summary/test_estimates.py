import numpy as np
import polars as pl
import pytest

import stream_coreset as sc
from tests.support.orders import build_order_coreset, generate_orders

ORDERS, _ = generate_orders()
FILTERS = {
    "returned=yes": pl.col("returned") == "yes",
    "channel=store": pl.col("channel") == "store",
    "delay>30": pl.col("delay") > 30,
}


@pytest.fixture(scope="module")
def coresets():
    return [build_order_coreset(ORDERS, seed) for seed in range(12)]


def test_intervals_hold_the_truth_and_are_not_much_wider_than_the_error(coresets):
    cases = []
    for where, expression in FILTERS.items():
        table = ORDERS.filter(expression)
        cases.append(([c.estimate_share(where) for c in coresets], table.height / ORDERS.height))
        for column in ("price", "delay"):
            values = table[column].drop_nulls().to_numpy()
            cases.append(([c.estimate_mean(column, where) for c in coresets], values.mean()))
            cases.append(
                ([c.estimate_quantile(column, 0.9, where) for c in coresets], np.quantile(values, 0.9))
            )
    assert np.mean([e.low <= truth <= e.high for estimates, truth in cases for e in estimates]) >= 0.9
    width_ratios = [
        np.median([e.high - e.low for e in estimates]) / (4 * np.std([e.value for e in estimates]) + 1e-9)
        for estimates, _ in cases
    ]
    assert np.median(width_ratios) < 3


@pytest.mark.parametrize("scope", ["range", "group", "decay", "weights"])
def test_intervals_hold_the_truth_for_ranges_groups_decay_and_weights(scope):
    table, times = ORDERS.select("price", "kilograms"), np.arange(len(ORDERS), dtype=float)
    prices, hits = table["price"].to_numpy(), []
    weights = {
        "range": 1.0 * (times >= 3_600),
        "group": 1.0 * (times % 2),
        "decay": 2 ** (times / 3_600),
        "weights": np.random.default_rng(0).lognormal(size=len(times)),
    }[scope]
    for seed in range(10):
        options = {"range": {"panes": "1h:1d"}, "decay": {"half_life": "1h"}}.get(scope, {})
        stream = sc.GroupedStream(3, 200, features="auto", seed=seed, **options)
        stream.update(table, times % 2, weights if scope == "weights" else None, times)
        coreset = stream.coreset(**{"range": {"since": 3_600}, "group": {"group": "1"}}.get(scope, {}))
        for estimate, values in (
            (coreset.estimate_share("price>310"), prices > 310),
            (coreset.estimate_mean("price"), prices),
        ):
            hits.append(estimate.low <= np.average(values, weights=weights) <= estimate.high)
    assert np.mean(hits) >= 0.9


def test_a_tail_quantile_has_a_fifth_of_the_error_of_a_uniform_sample(coresets):
    values, rng = ORDERS["delay"].to_numpy(), np.random.default_rng(0)
    truth = np.nanquantile(values, 0.99)
    uniform_errors = [np.nanquantile(rng.choice(values, 1000, False), 0.99) - truth for _ in range(200)]
    errors = [coreset.estimate_quantile("delay", 0.99).value - truth for coreset in coresets]
    assert np.abs(errors).mean() < np.abs(uniform_errors).mean() / 5


@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_coreset_of_all_rows_gives_exact_values(is_weighted):
    table, weights = ORDERS[:500], np.arange(500.0) % 7 if is_weighted else np.ones(500)
    coreset, prices = build_order_coreset(table, weights=weights), table["price"].to_numpy()
    estimates = [
        coreset.estimate_share("price>200"),
        coreset.estimate_mean("price"),
        coreset.estimate_quantile("price", 0.3),
    ]
    quantile_options = {"weights": weights, "method": "inverted_cdf"} if is_weighted else {}
    expected = [
        np.average(prices > 200, weights=weights),
        np.average(prices, weights=weights),
        float(np.quantile(prices, 0.3, **quantile_options)),
    ]
    assert list(map(float, estimates)) == pytest.approx(expected)
    assert all(str(estimate).endswith("(exact)") for estimate in estimates)


def test_what_the_sample_cannot_see_is_not_reported_as_certain(coresets):
    unseen = coresets[0].estimate_share("channel=drone")
    assert unseen.value == unseen.low == 0 < unseen.high < 0.01
    assert coresets[0].estimate_quantile("delay", 1).high == np.inf


def test_equal_points_do_not_make_other_columns_exact():
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"plan": rng.choice(list("abcd"), 20_000), "paid": np.arange(20_000.0)})
    streams = [sc.CoresetStream(2, 400, features=["plan"], keep_columns=["paid"], seed=s) for s in range(10)]
    estimates = [stream.update(table).coreset().estimate_mean("paid") for stream in streams]
    assert sum(estimate.low < 9999.5 < estimate.high for estimate in estimates) >= 9


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda coreset: coreset.estimate_mean("cost"), "no column 'cost'"),
        (lambda coreset: coreset.estimate_mean("channel"), "use estimate_share"),
        (lambda coreset: coreset.estimate_mean("price", "price>995"), r"only \d of the 1,000 kept rows"),
        (lambda coreset: coreset.estimate_quantile("price", 99), "q must be"),
        (lambda coreset: coreset.estimate_share(None), "needs a filter"),
        (lambda _: sc.CoresetStream().coreset().estimate_share("x0>1"), "needs points"),
    ],
)
def test_errors_name_their_cause(coresets, call, message):
    with pytest.raises(sc.InvalidInput, match=message):
        call(coresets[0])
