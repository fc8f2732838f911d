import numpy as np
import polars as pl
import pytest

import stream_coreset as sc

DAY, START = 86_400, 1_700_006_400
CENTERS = np.array([[0.0, 0.0], [20.0, 0.0], [0.0, 20.0], [20.0, 20.0]])


def draw_day(rng, row_counts=(400, 300, 200, 40)):
    """Cluster sizes vary from day to day far more than sampling would make them."""
    labels = np.repeat(np.arange(4), (np.array(row_counts) * rng.uniform(0.7, 1.3, 4)).astype(int))
    return CENTERS[labels] + rng.normal(size=(len(labels), 2))


def build_stream(days, **options):
    stream = sc.CoresetStream(panes="1d:60d", seed=0, **options)
    for index, rows in enumerate(days):
        stream.update(rows, times=START + index * DAY)
    return stream


def detect_last_day(last_day):
    rng = np.random.default_rng(0)
    return build_stream([*(draw_day(rng) for _ in range(10)), last_day]).detect_alerts(START + 10 * DAY)


def test_ordinary_variation_raises_no_alert():
    rng = np.random.default_rng(1)
    stream = build_stream([draw_day(rng) for _ in range(14)])
    for day in range(7, 14):
        alerts = stream.detect_alerts(START + day * DAY, START + (day + 1) * DAY)
        assert alerts == [] and alerts.has_enough_history and alerts.history_count == day


def test_a_new_group_appears_with_its_ids():
    rng = np.random.default_rng(2)
    history = [draw_day(rng) for _ in range(10)]
    stream = build_stream([*history, np.vstack([rng.normal([0, 60], 1, (30, 2)), draw_day(rng)])])
    (alert,) = stream.detect_alerts(START + 10 * DAY)
    assert (alert.kind, list(alert.features), round(alert.weight)) == ("appeared", ["x1"], 30)
    np.testing.assert_allclose(alert.center, [0, 60], atol=1)
    assert {row_id - sum(map(len, history)) for row_id in alert.example_ids} <= set(range(30))


@pytest.mark.parametrize(
    ("row_counts", "kind", "cluster"),
    [
        ((400, 300, 200, 400), "surged", 3),
        ((400, 300, 200, 9000), "surged", 3),
        ((400, 0, 200, 40), "vanished", 1),
    ],
)
def test_only_the_changed_cluster_is_reported(row_counts, kind, cluster):
    (alert,) = detect_last_day(draw_day(np.random.default_rng(3), row_counts))
    assert alert.kind == kind
    np.testing.assert_allclose(alert.center, CENTERS[cluster], atol=1)


def test_a_new_category_alone_is_reported_in_the_users_terms():
    rng = np.random.default_rng(4)

    def draw_table(new_row_count):
        channels = np.append(["fax"] * new_row_count, rng.choice(["web", "shop"], 600 - new_row_count))
        columns = {name: rng.normal(100, 10, 600) for name in ("price", "weight", "width", "height", "depth")}
        return pl.DataFrame(columns | {"channel": channels})

    stream = build_stream([*(draw_table(0) for _ in range(8)), draw_table(30)], features="auto")
    alerts = stream.detect_alerts(START + 8 * DAY)
    (alert,) = alerts
    assert (alert.kind, alert.center["channel"], next(iter(alert.features))) == ("appeared", "fax", "channel")
    assert alert.center["price"] == pytest.approx(100, abs=8)
    assert "channel=fax" in str(alert) and alerts.to_polars()["channel"].to_list() == ["fax"]
    assert stream.detect_alerts(START + 8 * DAY, features=["price", "weight"]) == []


def test_short_history_and_an_empty_window_are_reported(caplog):
    rng = np.random.default_rng(5)
    stream = build_stream([draw_day(rng) for _ in range(8)])
    alerts = stream.detect_alerts(START + 3 * DAY, START + 4 * DAY)
    assert alerts == [] and not alerts.has_enough_history
    assert "not enough history" in repr(alerts) and "there are 3" in caplog.text
    assert stream.advance(START + 9 * DAY).detect_alerts(START + 8 * DAY, START + 9 * DAY).skip_reason == (
        "the window has no rows"
    )


def test_a_group_is_judged_against_its_own_history():
    rng, stream = np.random.default_rng(6), sc.GroupedStream(panes="1d:60d", seed=0)
    for day in range(9):
        stream.update(rng.normal(0, 1, (200, 2)), groups="a", times=START + day * DAY)
        stream.update(rng.normal(30, 1, (200, 2)), groups="b", times=START + day * DAY)
    stream.update(rng.normal(30, 1, (30, 2)), groups="a", times=START + 8 * DAY)
    assert [alert.kind for alert in stream.detect_alerts(START + 8 * DAY, group="a")] == ["appeared"]
    assert stream.detect_alerts(START + 8 * DAY) == []


def test_invalid_arguments_are_rejected():
    with pytest.raises(sc.InvalidInput, match="need panes"):
        sc.CoresetStream().update([[1, 2]]).detect_alerts(START)
    with pytest.raises(sc.InvalidInput, match="history"):
        build_stream([[[1, 2]]]).detect_alerts(START, history=2)


@pytest.mark.parametrize("metric", ["haversine", "cosine", "manhattan", "hamming"])
def test_other_metrics(metric):
    rng = np.random.default_rng(7)
    days = [np.round(rng.normal([40, 10], 2, (300, 2))) for _ in range(8)]
    days[-1][:40] = [-30, 70]
    (alert,) = build_stream(days, metric=metric).detect_alerts(START + 7 * DAY)
    assert (alert.kind, alert.center.tolist()) == ("appeared", [-30, 70])


@pytest.mark.parametrize("columns", [("latitude", "longitude"), ("embedding",)])
def test_a_single_location_or_vector_keeps_its_units(columns):
    rng = np.random.default_rng(8)
    days = [rng.normal([40, 10], 0.1, (300, 2)) for _ in range(8)]
    days[-1][:40] += [0, 3]
    tables = [
        pl.DataFrame(dict(zip(columns, day.T if len(columns) == 2 else [day], strict=True))) for day in days
    ]
    stream = build_stream(tables, features="auto")
    (alert,) = stream.detect_alerts(START + 7 * DAY)
    np.testing.assert_allclose(np.ravel(list(alert.center.values())), [40, 13], atol=0.1)
    detector = stream.coreset(until=START + 7 * DAY).fit_detector()
    assert detector.score_rows(tables[-1][:40]).min() > 0.999
    assert list(detector.explain_rows(tables[-1][:1])[0]) == [",".join(columns)]


@pytest.mark.parametrize(("spread", "expected_kinds"), [(0.05, ["appeared"]), (6, [])])
def test_a_few_rows_raise_an_alert_only_if_they_are_close_together(spread, expected_kinds):
    rng = np.random.default_rng(9)
    days = [rng.normal(size=(600, 3)) for _ in range(9)]
    days[-1][:15] = rng.normal([12, 0, 0], spread, (15, 3))
    assert [alert.kind for alert in build_stream(days).detect_alerts(START + 8 * DAY)] == expected_kinds
