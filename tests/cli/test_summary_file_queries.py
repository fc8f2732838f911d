"""A summary file in place of a stream's name, with no broker."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import stream_coreset as sc
from stream_coreset.cli.app import app
from stream_coreset.cli.query_source import is_summary_file
from stream_coreset.errors import InvalidInput
from tests.support import reference
from tests.support.customers import generate_customers
from tests.support.query import CENTERS, NOON, generate_blobs

POINTS = generate_blobs(6_000)
TIMES = NOON + np.arange(6_000) / 50
GROUPS = np.where(np.arange(6_000) % 3, "north", "south")


@pytest.fixture(autouse=True)
def _write_summary(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stream = sc.GroupedStream(k=3, panes=["1m:1h"], seed=0)
    stream.update(pd.DataFrame(POINTS, columns=["x", "y"]), GROUPS, times=TIMES)
    Path("rides").write_bytes(sc.dumps(stream))
    pd.DataFrame(CENTERS[:, ::-1], columns=["y", "x"]).to_csv("centers.csv", index=False)


def run_command(*arguments: object) -> str:
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def run_json_command(*arguments: object) -> dict:
    return json.loads(run_command(*arguments, "--json"))


def test_every_query_command_reads_a_summary_file():
    solution = run_json_command("solve", "rides", "--save", "solution.json")
    assert (solution["count"], solution["fields"], solution["age"]) == (6_000, ["x", "y"], None)
    assert reference.compute_cost(POINTS, solution["centers"]) < 1.01 * reference.compute_cost(
        POINTS, CENTERS
    )
    exemplars = run_json_command("exemplars", "rides", "--solution", "solution.json")
    assert [cluster["cluster"] for cluster in exemplars["clusters"]] == solution["ids"]
    assert np.allclose(run_json_command("lift", "rides", "centers.csv")["centers"], CENTERS, atol=0.5)
    comparison = run_json_command("compare", "rides", "--since", NOON + 60, "--until", NOON + 120)
    assert (comparison["earlier"]["count"], comparison["count"], comparison["changes"]) == (3_000, 3_000, [])
    assert run_json_command("watch", "rides", "--centers")["ids"] == [0, 1, 2]
    status = run_command("status", "rides")
    assert "6,000 points" in status
    assert "behind" not in status


def test_a_range_and_a_group_select_from_the_file():
    cost = run_json_command("cost", "rides", "centers.csv", "--group", "south", "--until", NOON + 60)
    selected = POINTS[(GROUPS == "south") & (TIMES < NOON + 60)]
    assert cost["count"] == len(selected)
    assert cost["value"] == pytest.approx(reference.compute_cost(selected, CENTERS), rel=0.01)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("centers.csv", r"centers\.csv is not a usable summary file"),
        ("truncated", "truncated is not a usable summary file.*checksum"),
        ("coreset.bin", "holds a Coreset, not a stream"),
        ("absent/rides", "no such summary file"),
    ],
)
def test_a_file_that_is_no_summary_is_named(name, message):
    Path("truncated").write_bytes(Path("rides").read_bytes()[:-9])
    Path("coreset.bin").write_bytes(sc.dumps(sc.CoresetStream(k=1).update(POINTS[:9]).coreset()))
    with pytest.raises(InvalidInput, match=message):
        run_command("solve", name)


def test_the_commands_print_a_feature_stream_in_the_inputs_terms():
    customers = generate_customers(900)
    stream = sc.CoresetStream(k=3, features="auto", keep_columns=["churned"]).update(customers)
    Path("customers.summary").write_bytes(sc.dumps(stream))
    for command in ("solve", "exemplars", "profile"):
        assert "premium" in run_command(command, "customers.summary")
    filtered = run_command(
        "solve", "customers.summary", "-k", 1, "--features", "spend", "--where", "plan=free"
    )
    assert f"{customers.filter(plan='free')['spend'].mean():.6g}" in filtered
    assert "(exact), where plan=free" in filtered
    share = run_command(
        "estimate-share", "customers.summary", "--where", "plan=free", "--where", "churned=yes"
    )
    assert share.startswith(f"{len(customers.filter(plan='free', churned='yes')) / 900:.6g} (exact)")
    assert run_command("estimate-mean", "customers.summary", "age").startswith(
        f"{customers['age'].mean():.6g}"
    )
    median = run_json_command("estimate-quantile", "customers.summary", "spend", 0.5)["value"]
    assert median == pytest.approx(customers["spend"].median(), rel=0.01)

    solution = run_json_command("solve", "customers.summary", "--save", "solution.json")
    pd.DataFrame(solution["center_values"]).to_csv("centers.csv", index=False)
    Path("solution.bin").write_bytes(sc.dumps(sc.loads(Path("solution.json").read_bytes())))
    for name in ("solution.json", "solution.bin", "centers.csv"):
        cost = run_json_command("cost", "customers.summary", name)["value"]
        assert cost == pytest.approx(solution["cost"], rel=0.02)


def test_an_unrelated_file_or_directory_does_not_shadow_a_stream():
    Path("orders").write_text("#!/bin/sh\n")
    Path("trips.v1").mkdir()
    assert list(map(is_summary_file, ["orders", "trips.v1", "absent", "rides"])) == [
        False,
        False,
        False,
        True,
    ]


def test_a_group_of_a_summary_file_has_the_solution_that_summarize_printed():
    pd.DataFrame({"x": POINTS[:, 0], "y": POINTS[:, 1], "region": GROUPS}).to_csv("rides.csv", index=False)
    options = "-k", 3, "--size", 300, "--group-by", "region", "--summary", "regions.summary"
    printed = run_json_command("summarize", "rides.csv", *options)
    assert run_json_command("solve", "regions.summary")["centers"] == printed["centers"]
    assert len(printed["groups"]) == 2
    for group in printed["groups"]:
        assert (
            run_json_command("solve", "regions.summary", "--group", group["name"])["centers"]
            == group["centers"]
        )
