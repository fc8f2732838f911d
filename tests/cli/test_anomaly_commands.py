"""Anomaly scores and alerts on files and summary files, with no broker."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import stream_coreset as sc
from stream_coreset.cli.app import app
from stream_coreset.cli.query_source import open_client
from stream_coreset.kafka.connection import Connection
from tests.support.query import NOON


@pytest.fixture
def orders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    is_shop = rng.random(3_000) < 0.5
    prices, minutes = rng.normal(50 + 100 * is_shop, 8), rng.normal(30 - 10 * is_shop, 2)
    prices[7], minutes[2_000] = 5_000, 90
    frame = pl.DataFrame({"price": prices, "minutes": minutes, "channel": np.where(is_shop, "shop", "web")})
    frame.write_csv("orders.csv")
    return frame


def run_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_summarize_lists_anomalies_and_saves_the_detector_for_assign(orders):
    options = "--labels", "first.csv", "--scores", "--anomalies", 2, "--save", "model.json", "--json"
    anomalies = json.loads(run_command("summarize", "orders.csv", "-k", 2, *options).stdout)["anomalies"]
    assert [(row["row"], next(iter(row["features"]))) for row in anomalies] == [
        (7, "price"),
        (2_000, "minutes"),
    ]
    run_command("assign", "orders.csv", "--solution", "model.json", "--labels", "second.csv", "--scores")
    assert Path("first.csv").read_text() == Path("second.csv").read_text()
    expected = sc.loads(Path("model.json").read_bytes()).detector.score_rows(orders)
    np.testing.assert_array_equal(pl.read_csv("first.csv")["score"], expected)
    lines = run_command(
        "assign", "orders.csv", "--solution", "model.json", "--anomalies", 1
    ).stdout.splitlines()
    assert lines[-1].split()[:4] == ["7", "1.00000", "price", "5000"]


def test_each_group_is_scored_by_its_own_detector(orders):
    orders[9, "price"], orders[9, "minutes"], orders[9, "channel"] = 150.0, 20.0, "web"
    orders.write_csv("orders.csv")
    arguments = "summarize", "orders.csv", "--group-by", "channel", "--raw-units", "--anomalies", 3
    assert {row["row"] for row in json.loads(run_command(*arguments, "--json").stdout)["anomalies"]} == {
        7,
        9,
        2_000,
    }
    assert "mainly" in run_command(*arguments).stdout


def test_a_summary_file_supplies_the_detector(orders):
    stream = sc.CoresetStream(k=2, features="auto", seed=0).update(orders)
    Path("orders.summary").write_bytes(sc.dumps(stream))
    expected = stream.coreset().fit_detector().score_rows(orders)
    run_command(
        "assign", "orders.summary", "orders.csv", "--labels", "labels.csv", "--scores", "--save", "m.json"
    )
    np.testing.assert_allclose(pl.read_csv("labels.csv")["score"], expected, atol=0.1)
    assert sc.loads(Path("m.json").read_bytes()).detector
    for arguments in (("anomalies", "--limit", 1, "--offset", 0), ("summarize", "--anomalies", 1)):
        assert "5000" in run_command(arguments[0], "orders.summary", *arguments[1:]).stdout
    with open_client("orders.summary", Connection("127.0.0.1:1"), 30) as client:
        np.testing.assert_array_equal(
            client.score(orders.head(9)).scores, pl.read_csv("labels.csv")["score"][:9]
        )
    run_command(
        "solve", "orders.summary", "--features", "price", "--where", "channel=web", "--save", "m.json"
    )
    detector = sc.loads(Path("m.json").read_bytes()).detector
    assert detector.score_rows([{"price": 150}])[0] > 0.99 > detector.score_rows([{"price": 50}])[0]
    Path("bare.json").write_bytes(sc.dumps(stream.coreset().solve(2)))
    with pytest.raises(sc.InvalidInput, match="has no detector"):
        run_command("assign", "orders.csv", "--solution", "bare.json", "--scores")


def test_alerts_and_compare_have_an_exit_code(orders):
    stream = sc.CoresetStream(k=2, features="auto", panes="1m:1h", seed=0)
    stream.update(orders, times=NOON + np.arange(3_000) / 5)
    stream.update(orders.tail(60).with_columns(price=pl.col("price") / 100 + 400), times=NOON + 599)
    Path("orders.summary").write_bytes(sc.dumps(stream))

    def query_minute(command, minute, *options):
        start = NOON + 60 * minute
        return run_command(command, "orders.summary", "--since", start, "--until", start + 60, *options)

    assert [query_minute("alerts", minute, "--exit-code").exit_code for minute in (3, 8, 9)] == [4, 0, 3]
    assert [query_minute("compare", minute, "--exit-code").exit_code for minute in (8, 9)] == [0, 3]
    result = query_minute("alerts", 9)
    assert result.exit_code == 0 and result.stdout.startswith("appeared: 16.")
    assert "not enough history" in query_minute("alerts", 3).stdout
