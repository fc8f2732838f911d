import csv
import json
import re
import shlex
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from typer.testing import CliRunner

from stream_coreset.cli.app import app
from stream_coreset.errors import InvalidInput
from stream_coreset.kafka.local_broker import find_free_ports
from tests.support.ingest import compute_numpy_cost
from tests.support.query import CENTERS, NOON, generate_blobs, send_http_request

PAGE = Path(__file__).parents[2] / "docs/how-to/files.md"


@pytest.fixture
def summarize(tmp_path, monkeypatch):
    """Save points or a table as points.csv in the working directory, and summarize it."""
    monkeypatch.chdir(tmp_path)

    def run_command(rows, *options):
        table = (
            rows
            if isinstance(rows, pd.DataFrame)
            else pd.DataFrame(rows, columns=list("xy")[: rows.shape[1]])
        )
        table.to_csv("points.csv", index=False)
        result = CliRunner().invoke(
            app, ["summarize", "points.csv", *map(str, options)], catch_exceptions=False
        )
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if {"--json", "--geojson"} & set(options) else result.output

    return run_command


def generate_rides(count: int) -> pd.DataFrame:
    """Return one ride a second from noon. Those in Rome have 100 added to `lon`."""
    rng, table = np.random.default_rng(1), pd.DataFrame(generate_blobs(count) / 2, columns=["lat", "lon"])
    table["city"] = rng.choice(["Oslo", "Rome"], count, p=[0.7, 0.3])
    table["lon"] += 100 * (table["city"] == "Rome")
    table["ride"] = [f"r{number}" for number in range(count)]
    table["at"] = np.datetime_as_string(np.datetime64(NOON, "s") + np.arange(count), timezone="UTC")
    return table


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--method", "sensitivity", "--size", 1_500],
        ["--method", "apc", "--epsilon", 0.1],
        ["--method", "metric-apc"],
    ],
    ids=["streamed", "sensitivity", "apc", "metric-apc"],
)
def test_each_method_finds_the_centres_of_a_file(summarize, options):
    points = generate_blobs(20_000)
    result = summarize(points, "-k", 3, "--json", *options)
    true_cost = compute_numpy_cost(points, 1.0, np.array(result["centers"]))
    assert (result["count"], result["columns"], result["radius"]) == (20_000, ["x", "y"], None)
    assert true_cost <= 1.05 * compute_numpy_cost(points, 1.0, CENTERS)
    assert result["cost"] == pytest.approx(true_cost, rel=0.15)


@pytest.mark.parametrize("method", ["stratified", "robust"])
def test_outliers_get_no_centre(summarize, method):
    points = np.concatenate([generate_blobs(9_900), np.random.default_rng(1).uniform(1e4, 1e5, (100, 2))])
    result = summarize(points, "-k", 3, "--outliers", 0.02, "--method", method, "--json")
    assert compute_numpy_cost(CENTERS, 1.0, np.array(result["centers"])) < 1
    assert result["radius"] < 10


def test_the_robust_median_of_one_column_is_printed_with_its_radius(summarize):
    points = np.array([[1.0], [2.0], [3.0], [4.0], [5.0]] * 19 + [[1e6]] * 5)
    output = summarize(points, "-k", 1, "--outliers", 0.05, "--method", "robust-1d")
    assert output.splitlines()[2].split() == ["0", "100.0%", "100.0%", "2", "3"]
    assert re.search(r"cost 114 .*without the outliers beyond 2", output)


@pytest.mark.parametrize("method", ["stratified", "sensitivity"])
def test_a_row_that_the_metric_cannot_take_is_named(summarize, method):
    points = np.array([[3, 1]] + [[1.0, 2.0]] * 20 + [[0.0, 0.0]])
    assert "data row 22 is a zero vector" in summarize(
        points, "-k", 1, "--metric", "cosine", "--method", method
    )


def test_ids_labels_and_exemplars_name_the_files_own_rows_though_some_are_skipped(summarize):
    points = generate_blobs(12_000)
    points[[0, 5_000, 11_999], 1] = np.nan
    result = summarize(
        points, "-k", 3, "--raw-units", "--json", "--output", "kept.npz", "--labels", "labels.csv"
    )
    assert (result["count"], result["skipped"]) == (11_997, 3)
    with np.load("kept.npz") as kept:
        assert len(kept["ids"]) == result["coreset_size"] < 11_997
        assert np.array_equal(points[kept["ids"]], kept["points"])
        assert kept["weights"].sum() == pytest.approx(11_997, rel=0.01)
    labels, distances = pd.read_csv("labels.csv"), cdist(points, result["centers"])
    assert labels["row"].tolist() == list(range(12_000))
    assert np.allclose(labels["distance"], distances.min(axis=1), equal_nan=True)
    for cluster, share in zip(result["clusters"], result["shares"], strict=True):
        assert np.array_equal(points[cluster["ids"]], cluster["rows"])
        assert (labels["cluster"][cluster["ids"]] == cluster["cluster"]).all()
        assert (labels["cluster"] == cluster["cluster"]).mean() == pytest.approx(share, abs=0.01)


def test_standardizing_finds_clusters_in_a_low_variance_column_and_answers_in_the_files_units(summarize):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"pay": rng.normal(1e9, 1e4, 5_000), "side": rng.integers(2, size=5_000), "one": 0.1}
    )
    assert "'pay' has 100% of the variance" in summarize(table, "-k", 2, "--raw-units")
    result = summarize(table, "-k", 2, "--standardize", "--json")
    assert result["scale"] == pytest.approx([table["pay"].std(ddof=0), table["side"].std(ddof=0), 1])
    pay, side, _ = np.array(result["centers"]).T
    assert (pay == pytest.approx(1e9, abs=1e3), sorted(side) == pytest.approx([0, 1], abs=1e-6)) == (
        True,
        True,
    )


def test_each_group_is_clustered_and_labelled_on_its_own(summarize):
    table = generate_rides(9_000)
    options = ("--group-by", "city", "--id-field", "ride", "--labels", "l.parquet", "--output", "o.parquet")
    result = summarize(table, "-k", 3, "--raw-units", "--json", *options)
    labels, kept = pd.read_parquet("l.parquet"), pd.read_parquet("o.parquet")
    assert [(group["name"], group["count"]) for group in result["groups"]] == list(
        table["city"].value_counts().items()
    )
    assert labels["id"].tolist() == table["ride"].tolist()
    for group in result["groups"]:
        is_member = table["city"] == group["name"]
        distances = cdist(table[is_member][["lat", "lon"]], group["centers"])
        assert labels["cluster"][is_member].tolist() == distances.argmin(axis=1).tolist()
        assert group["cost"] == pytest.approx(np.square(distances.min(axis=1)).sum(), rel=0.015)
    source_rows = table.set_index("ride").loc[kept["id"]]
    assert (
        source_rows[["lat", "lon", "city"]].values.tolist() == kept[["lat", "lon", "group"]].values.tolist()
    )
    assert "past --max-groups" in summarize(table, "-k", 3, "--group-by", "city", "--max-groups", 1)


def test_a_range_of_time_and_a_filter_take_exactly_their_rows(summarize):
    table = generate_rides(600)
    range_options = (
        "--time-field",
        "at",
        "--since",
        table["at"][70],
        "--until",
        table["at"][500],
        "--panes",
        "1m:1h",
    )
    result = summarize(table, "-k", 1, "--where", "city=Rome", "--raw-units", "--json", *range_options)
    expected = table[70:500].query("city == 'Rome'")
    assert (result["count"], result["filtered"], result["since"]) == (
        len(expected),
        600 - len(expected),
        table["at"][70],
    )
    assert result["centers"][0] == pytest.approx(expected[["lat", "lon"]].mean().tolist())


def test_weights_and_decay_multiply(summarize):
    table = pd.DataFrame({"x": [0, 10], "n": [6, 1], "t": [NOON, NOON + 3_600]})
    options = ("--weight-field", "n", "--time-field", "t", "--time-unit", "s", "--half-life", "1h")
    result = summarize(table, "-k", 1, "--json", *options)
    assert (result["center_values"][0]["x"], result["weights"][0]) == pytest.approx((2.5, 4))


def test_a_range_of_k_suggests_the_true_one(summarize):
    result = summarize(generate_blobs(1_000), "-k", "2..6", "--json")
    assert (result["curve"]["ks"], result["curve"]["suggested"], len(result["centers"])) == (
        [2, 3, 4, 5, 6],
        3,
        3,
    )


def test_geojson_puts_longitude_first_and_names_each_features_group(summarize):
    result = summarize(
        generate_rides(200), "-k", 1, "--metric", "haversine", "--group-by", "city", "--geojson"
    )
    centers = {
        feature["properties"].get("group"): feature["geometry"]["coordinates"]
        for feature in result["features"]
        if feature["properties"]["kind"] == "center"
    }
    assert set(centers) == {None, "Oslo", "Rome"}
    assert centers["Rome"][0] > 100 > centers["Oslo"][0]


def test_names_stay_text_in_a_spreadsheet_a_plot_and_a_terminal(summarize):
    names = ["=1+1", "$\\frac{<b>$\x1b[2J"]
    table = pd.DataFrame([[-1, 2, "@a", "+g", 5], [3, 4, "b", "g", 5]], columns=[*names, "n", "g", "weight"])
    outputs = ("--output", "kept.csv", "--labels", "labels.csv")
    assert "\x1b" not in summarize(
        table, "-k", 1, "--id-field", "n", "--group-by", "g", "--raw-units", *outputs
    )
    kept, labels = (list(csv.reader(Path(name).read_text().splitlines())) for name in outputs[1::2])
    assert kept[0] == ["'=1+1", names[1], "weight", "coreset_weight", "id", "group"]
    assert (kept[1][0], kept[1][-2:], labels[1][1:3]) == ("-1.0", ["'@a", "'+g"], ["'@a", "'+g"])
    summarize(table[names], "-k", 1, "--plot", "plot.svg")
    assert ElementTree.parse("plot.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--output", "points.csv"], "that is an input"),
        (["--labels", "link.csv"], "that is an input"),
        (["--output", "a.csv", "--labels", "./a.csv"], "the same file"),
        (["--output", "absent/a.csv"], "directory does not exist"),
        (["--plot", "a.txt"], "must end in .png"),
        (["--since", "1h"], "--since needs --time-field"),
        (["--standardize", "--metric", "cosine"], "with --standardize"),
        (["--method", "apc", "--serve"], "needs the streamed method"),
        (["--geojson"], "--metric haversine"),
        (["--summary", "points.csv"], "that is an input"),
        (["--raw-units", "--features", "x"], "--raw-units cannot"),
        (["--exclude-columns", "z"], "no column 'z'"),
    ],
)
def test_options_that_cannot_work_are_refused_and_nothing_is_written(summarize, tmp_path, options, cause):
    (tmp_path / "link.csv").symlink_to("points.csv")
    with pytest.raises(InvalidInput, match=cause):
        summarize(np.array([[1.5, 2.5]]), "-k", 1, *options)
    assert {path.name for path in tmp_path.iterdir()} == {"link.csv", "points.csv"}
    assert Path("points.csv").read_text() == "x,y\n1.5,2.5\n"


def test_a_failure_while_writing_leaves_the_earlier_file(summarize, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    Path("labels.csv").write_text("earlier")
    monkeypatch.setattr("stream_coreset.formats.files.labels.LabelFileWriter.finish_file", raise_disk_full)
    with pytest.raises(OSError, match=r"cannot write labels\.csv: No space"):
        summarize(generate_blobs(10), "-k", 1, "--labels", "labels.csv")
    assert {path.name for path in tmp_path.iterdir()} == {"labels.csv", "points.csv"}
    assert Path("labels.csv").read_text() == "earlier"


def test_serve_answers_for_the_files_groups_and_ranges(processes, tmp_path):
    (table := generate_rides(300)).to_csv(tmp_path / "my rides.csv", index=False)
    (port,) = find_free_ports(1)
    options = (
        "--time-field",
        "at",
        "--panes",
        "1m:1h",
        "--group-by",
        "city",
        "--raw-units",
        "--serve",
        "--http-port",
        port,
    )
    served = processes.start_process("summarize", "my rides.csv", "-k", 3, *options)
    served.wait_for_output("The dashboard is at")
    (token,) = re.findall(rf"http://127.0.0.1:{port}/\?token=(\w+)", served.output)
    path = f"/v1/coreset?group=Rome&since={table['at'][120]}"
    assert send_http_request(port, path).status == 401
    response = send_http_request(port, path, headers={"Authorization": f"Bearer {token}"}).json
    assert (response["count"], response["fields"]) == ((table["city"][120:] == "Rome").sum(), ["lat", "lon"])
    assert send_http_request(port, f"/?token={token}").status == 200
    assert served.terminate_and_wait() == 0


def test_a_file_needs_no_flags_and_its_text_survives_an_ascii_locale(processes, tmp_path):
    generate_rides(50).rename(columns={"lat": "größe"}).to_csv(tmp_path / "rides.csv", index=False)
    ascii_only = {"PYTHONIOENCODING": "ascii"}
    assert r"gr\xf6\xdfe" in processes.run_process("summarize", "rides.csv", env=ascii_only).output
    result = json.loads(
        processes.run_process("summarize", "rides.csv", "--json", env=ascii_only).output.splitlines()[-1]
    )
    assert (result["columns"], len(result["centers"])) == (["größe", "lon", "city"], 10)


def test_the_pages_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generate_rides(200).assign(fare=np.arange(200) % 7).to_csv("rides.csv", index=False)
    commands = re.findall(r"^\$ stream-coreset ((?!produce|.*--serve).*)$", PAGE.read_text(), re.MULTILINE)
    for command in commands:
        assert CliRunner().invoke(app, shlex.split(command), catch_exceptions=False).exit_code == 0, command
    assert {"clusters.png", "labels.csv", "kept.parquet"} <= {path.name for path in tmp_path.iterdir()}
