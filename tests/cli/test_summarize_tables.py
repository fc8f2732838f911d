"""`summarize` and `assign` on mixed tables, many inputs and summary files."""

import json
import os
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score
from typer.testing import CliRunner

import stream_coreset as sc
from stream_coreset.cli.app import app
from stream_coreset.errors import InvalidInput
from tests.support.processes import COMMAND, TIMEOUT_SECONDS, wait_until


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke_app(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if {"--json", "--geojson"} & set(arguments) else result.output

    return invoke_app


def list_feature_types(report: dict) -> dict[str, str]:
    return {feature["name"]: feature["type"] for feature in report["schema"]["features"]}


def generate_customers(row_count: int, seed: int = 0) -> tuple[pd.DataFrame, np.ndarray]:
    """Return three planted segments, beside an id, a timestamp, a column in large units and nulls."""
    rng = np.random.default_rng(seed)
    segments = rng.integers(3, size=row_count)
    table = pd.DataFrame(
        {
            "CustomerID": np.arange(row_count),
            "joined": np.datetime64("2024-01-01") + rng.integers(300, size=row_count),
            "income": rng.normal(50_000, 9_000, row_count).round(),
            "visits": rng.normal(10 + 10 * segments).round(2),
            "basket": rng.normal(np.array([30, 10, 20])[segments]).round(2),
            "plan": np.array(["free", "plus", "pro"])[segments],
            "left": np.where(rng.random(row_count) < 0.4 * segments, "yes", "no"),
        }
    )
    table.loc[rng.random(row_count) < 0.1, "visits"] = np.nan
    return table, segments


def test_a_mixed_table_gives_its_segments_with_column_types_and_profiles(run_command):
    table, segments = generate_customers(3_000)
    table.to_csv("a.csv", index=False)
    output = run_command("summarize", "a.csv", "-k", 3, "--keep-columns", "left", "--labels", "labels.csv")
    assert adjusted_rand_score(segments, pd.read_csv("labels.csv")["cluster"]) > 0.95
    lines = [line.split() for line in output.splitlines()]
    assert all(
        any(line[:2] == words for line in lines) for words in (["ignored", "CustomerID"], ["kept", "left"])
    )
    assert all(text in output for text in ("pro 100%", "left (not a feature)", "missing values, in 'visits'"))

    result = run_command("summarize", "a.csv", "-k", 3, "--features", "basket,PLAN", "--json")
    baskets = {center["plan"]: center["basket"] for center in result["center_values"]}
    assert baskets == pytest.approx(table.groupby("plan")["basket"].mean().to_dict(), abs=0.1)
    assert (result["columns"], len(result["profiles"])) == (["basket", "plan"], 3)


def test_a_saved_solution_gives_the_same_labels_in_the_command_and_the_library(run_command):
    generate_customers(2_000)[0].to_parquet("train.parquet")
    run_command("summarize", "train.parquet", "-k", 3, "--save", "model.json")
    solution = sc.loads(Path("model.json").read_bytes())
    Path("model.bin").write_bytes(sc.dumps(solution))
    table, _ = generate_customers(500, seed=1)
    table.loc[3, "plan"], table.loc[4, "plan"] = "unseen", None
    table[table.columns[::-1]].assign(extra="a").to_csv("new.csv", index=False, sep=";", decimal=",")
    clusters, distances = solution.assign(table)
    for model in ("model.json", "model.bin"):
        run_command("assign", "new.csv", "--solution", model, "--labels", "labels.parquet")
        labels = pd.read_parquet("labels.parquet")
        assert labels["cluster"].tolist() == clusters.tolist()
        assert labels["distance"].tolist() == pytest.approx(distances)
    table.drop(columns="plan").to_csv("new.csv")
    with pytest.raises(InvalidInput, match=r"new\.csv: it has no column 'plan'"):
        run_command("assign", "new.csv", "--solution", "model.json")


@pytest.mark.parametrize("options", [[], ["--raw-units"], ["--standardize"]])
def test_assign_uses_the_fill_values_of_summarize(run_command, options):
    generate_customers(500)[0][["visits", "basket"]].to_csv("a.csv", index=False)
    outputs = ("--save", "model.json", "--labels", "expected.csv")
    run_command("summarize", "a.csv", "-k", 4, "--fill", "visits=-5", *outputs, *options)
    run_command("assign", "a.csv", "--solution", "model.json", "--labels", "labels.csv")
    assert Path("labels.csv").read_text() == Path("expected.csv").read_text()
    assert pd.read_csv("labels.csv")["cluster"].notna().all()


def test_locations_are_found_by_name_and_null_island_is_reported(run_command):
    Path("a.csv").write_text("fare,longitude,latitude\n" + "3,10.7,59.9\n4,10.8,59.9\n" * 10 + "5,0,0\n")
    options = ("summarize", "a.csv", "-k", 1, "--metric", "haversine")
    result = run_command(*options, "--geojson")
    assert result["features"][0]["geometry"]["coordinates"] == pytest.approx([10.75, 59.9], abs=1e-3)
    assert "data row 21 has no value" in run_command(*options)


def test_a_partitioned_directory_gives_the_result_of_one_file(run_command):
    table, _ = generate_customers(6_000)
    table.to_parquet("one.parquet")
    for index in range(20):
        (directory := Path(f"lake/day=2024-03-{index + 1:02}")).mkdir(parents=True)
        table[300 * index : 300 * (index + 1)].to_parquet(directory / "part.parquet", index=False)
    expected = run_command("summarize", "one.parquet", "-k", 3, "--json")
    result = run_command("summarize", "lake", "-k", 3, "--json", "--labels", "lake/labels.csv")
    assert (result["count"], result["center_values"]) == (6_000, expected["center_values"])
    row = expected["clusters"][0]["ids"][0]
    assert result["clusters"][0]["ids"][0] == f"lake/day=2024-03-{row // 300 + 1:02}/part.parquet:{row % 300}"
    labels = pd.read_csv("lake/labels.csv")
    assert (labels["file"].nunique(), labels["row"].tolist()) == (20, list(range(300)) * 20)


@pytest.mark.parametrize("options", [[], ["--raw-units"]])
def test_resuming_a_summary_counts_each_row_once_and_is_as_accurate_as_one_run(run_command, options):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(30_000, 2)) + np.repeat([[0, 0], [8, 0], [0, 8]], 10_000, axis=0)
    pd.DataFrame(points[:15_000], columns=["x", "y"]).to_csv("monday.csv", index=False)
    pd.DataFrame(points[15_000:, ::-1], columns=["y", "x"]).to_csv("tuesday.csv", index=False)
    for day in ("monday", "tuesday"):
        run_command(
            "summarize", f"{day}.csv", "-k", 3, "--columns", "x,y", "--summary", f"{day}.sum", *options
        )
    merged = run_command("summarize", "monday.sum", "tuesday.sum", "--json")
    run_command("summarize", "monday.sum", "tuesday.csv", "--summary", "monday.sum")
    resumed = run_command("summarize", "monday.sum", "--json")
    with pytest.raises(InvalidInput, match=r"tuesday\.csv: the summary already holds its rows"):
        run_command("summarize", "monday.sum", Path("tuesday.csv").resolve())
    one_run = run_command("summarize", "*day.csv", "-k", 3, "--json", *options)
    costs = [cdist(points, r["centers"], "sqeuclidean").min(axis=1).sum() for r in (merged, resumed, one_run)]
    assert [result["count"] for result in (merged, resumed, one_run)] == [30_000] * 3
    assert max(costs) <= 1.005 * costs[-1]
    coreset = sc.loads(Path("monday.sum").read_bytes()).coreset()
    rows = [int(row) + 15_000 * (name == "tuesday.csv") for name, row in (i.split(":") for i in coreset.ids)]
    assert np.allclose(coreset.points, points[rows], atol=1e-5)
    assert len(run_command("assign", "monday.sum", "tuesday.csv").splitlines()) >= 15_001


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--size", 5_000], "--size differs from a.sum"),
        (["--metric", "cosine"], "--metric differs"),
        (["--group-by", "plan"], "no groups, so omit --group-by"),
        (["--exclude-columns", "basket"], "feature options differ"),
        (["--raw-units"], "feature options differ"),
    ],
)
def test_an_option_that_contradicts_a_summary_is_refused(run_command, options, cause):
    generate_customers(50)[0].to_csv("a.csv", index=False)
    run_command("summarize", "a.csv", "-k", 2, "--summary", "a.sum")
    with pytest.raises(InvalidInput, match=cause):
        run_command("summarize", "a.sum", "a.csv", *options)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_removes_the_copy_of_piped_input(tmp_path, signal_number):
    with subprocess.Popen(
        [*COMMAND, "summarize", "-"],
        stdin=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal_number, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: list(tmp_path.glob("*/piped-*")), "the copy")
        process.send_signal(signal_number)
        assert process.wait(TIMEOUT_SECONDS) == 128 + signal_number
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "output",
    ["--labels=o.csv", "--labels=o.parquet", "--output=o.parquet", "--output=o.npz", "--summary=o.sum"],
)
def test_a_failed_write_names_the_file_and_leaves_nothing(run_command, tmp_path, output):
    generate_customers(500)[0].to_csv("a.csv", index=False)
    run_command("summarize", "a.csv", "-k", 2)  # so that kernels are cached before file sizes are limited
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000, limits[1]))
    try:
        with pytest.raises(OSError, match=f"cannot write {output.partition('=')[2]}: .*too large"):
            run_command("summarize", "a.csv", "-k", 2, output)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]


@pytest.mark.parametrize(("suffix", "null_text"), [("csv", ""), ("csv", "NA"), ("parquet", None)])
def test_a_column_that_is_empty_in_the_first_rows_is_a_feature(run_command, suffix, null_text):
    table = generate_customers(5_200)[0][["basket", "income", "plan"]].assign(unused=None)
    table.loc[:5_099, ["income", "plan"]] = None
    if suffix == "csv":
        table.to_csv("late.csv", index=False, na_rep=null_text, sep=";", decimal=",")
    else:
        table.to_parquet("late.parquet")
    report = run_command("summarize", f"late.{suffix}", "-k", 2, "--exclude-columns", "unused", "--json")
    assert list_feature_types(report) == {"basket": "numeric", "income": "numeric", "plan": "categorical"}


def test_a_column_that_only_a_later_file_has_is_reported(run_command):
    table = generate_customers(5_200)[0]
    table[["basket", "plan"]].to_csv("first.csv", index=False)
    table[["basket", "plan", "income", "joined"]][:100].to_csv("second.csv", index=False)
    run_command("summarize", "first.csv", "-k", 2, "--summary", "first.summary")
    for first in ("first.csv", "first.summary"):
        output = " ".join(run_command("summarize", first, "second.csv", "-k", 2).split())
        assert "not clustering on 'income'," in output and "5,300" in output


def test_resuming_a_summary_of_a_few_rows_infers_its_features_again(run_command):
    table = generate_customers(400)[0].assign(email=[f"{row}@example.org" for row in range(400)])
    table.drop_duplicates("plan").to_csv("first.csv", index=False)
    table[50:].to_csv("second.csv", index=False)
    options = "-k", 2, "--exclude-columns", "income", "--keep-columns", "left", "--json"
    assert "plan" not in list_feature_types(run_command("summarize", "first.csv", *options, "--summary", "s"))
    resumed = run_command("summarize", "s", "second.csv", "--json")
    expected = run_command("summarize", "first.csv", "second.csv", *options)
    assert list_feature_types(resumed) == list_feature_types(expected)
    assert (resumed["count"], resumed["schema"]["kept"]) == (353, {"left": "text"})
