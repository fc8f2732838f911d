"""The dashboard's clusters, profiles, anomalies, alerts and downloads, in headless Chromium."""

import csv
import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib.image
import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

from stream_coreset.formats.messages.layout import Layout
from stream_coreset.queries.solutions import to_saved_solution
from stream_coreset.service.embedded import EmbeddedIngest
from stream_coreset.service.label.model_fitting import fit_model
from stream_coreset.settings import Settings
from stream_coreset.storage.models import build_model_records, decode_model
from stream_coreset.storage.solutions import decode_solution
from stream_coreset.summary.stream import CoresetStream
from tests.support.customers import generate_customers
from tests.support.dashboard import (
    CENTERS,
    MARKUP,
    NOON,
    DashboardServer,
    download_file,
    generate_blobs,
    get_blob_styles,
    read_plot,
    read_shares,
    read_table,
    select_option,
    submit_input,
    trigger_poll,
    wait_for_results,
)

FIELDS = ("width", MARKUP, "depth")


def read_csv_rows(path) -> list[dict]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_clusters_outliers_and_rejections_are_listed_in_full_with_names_as_text(page, server):
    points = np.vstack([generate_blobs(1_200, 600, 176), np.random.default_rng(0).normal(size=(24, 3)) * 1e5])
    stream = CoresetStream(k=3, outliers=0.012, seed=0)
    stream.update(points, ids=[f"{row} {MARKUP}" for row in range(len(points))])
    page.goto(server.serve_file(stream, FIELDS, rejected={"not_finite": 7, "width": 9}) + "#view=columns")
    plot = wait_for_results(page, 2_000)
    assert page.locator("#rejections li").all_inner_texts() == [
        "9 rows rejected: width",
        "7 rows rejected: not finite",
    ]
    expect(page.locator("#lag")).to_be_hidden()
    shares = [float(text[:-1]) for text in read_shares(page)[:3]]
    assert shares == pytest.approx([60, 30, 8.8], abs=1)
    distances = np.linalg.norm(plot.dots[:, None] - points[:, :2], axis=2)
    assert distances.min(axis=1).max() < 0.01, "each dot is an input row"
    blobs, styles = np.searchsorted([1_200, 1_800], distances.argmin(axis=1), "right"), get_blob_styles(plot)
    assert plot.dot_colors == [styles[blob][1] for blob in blobs]
    assert len(plot.outliers) == 24 and np.abs(plot.outliers).max() < 100, "they are drawn at the edge"
    expect(page.locator("#scatter .y-title")).to_have_text(MARKUP)
    svg = ElementTree.parse(download_file(page, "SVG")).getroot()
    assert MARKUP in "".join(svg.itertext())
    with download_file(page, "PNG").open("rb") as file:
        image = matplotlib.image.imread(file)
    assert image.shape[1] == 2 * int(svg.get("width"))
    for _, color in styles.values():
        assert np.abs(image[..., :3] - matplotlib.colors.to_rgb(color)).max(axis=2).min() < 0.02

    page.get_by_role("button", name="Outliers: 24 sampled rows").click()
    listed_ids = []
    for label in ("1–10 of 24", "11–20 of 24", "21–24 of 24"):
        if listed_ids:
            page.locator("#rows-Next").click()
        expect(page.locator("#rows nav")).to_contain_text(label)
        listed_ids += [row[0] for row in read_table(page, "#rows")[1:]]
    assert sorted(listed_ids) == [f"{row} {MARKUP}" for row in range(1_976, 2_000)]
    expect(page.locator("#suggested")).to_have_text("suggested: 3")
    expect(page.locator("#results b, #results a, #results img")).to_have_count(0)


def test_profiles_features_filters_and_downloads_of_a_mixed_table(page, server):
    table = generate_customers(600).rename({"spend": "=1+1"}).with_columns(note=1)
    stream = CoresetStream(k=3, features="auto", exclude_columns=["note"], seed=0).update(table)
    page.goto(server.serve_file(stream))
    assert wait_for_results(page, 600).pixel_ratio == pytest.approx(1, rel=0.02)
    expect(page.locator("#scatter .x-title")).to_contain_text(re.compile("PCA 1: .*age"))
    expected = stream.coreset().profile_clusters(stream.coreset().solve(seed=0))
    assert page.locator(".description").all_inner_texts() == [cluster.description for cluster in expected]
    profiles = {row[0].split()[0]: row[1:] for row in read_table(page, "#profiles")}
    overall_age, *ages = (float(cell.split()[0]) for cell in profiles["age"])
    assert overall_age == pytest.approx(table["age"].mean(), abs=0.01)
    assert sorted(ages) == pytest.approx([22, 41, 63], abs=1)
    assert sorted(profiles["plan"][1:]) == ["basic 100%", "free 100%", "premium 100%"]
    uses = {row[0]: row[1] for row in read_table(page, "#columns")}
    assert (uses["age"], uses["note"]) == ("used", "left out")

    centers = read_csv_rows(download_file(page, "Centres CSV"))
    assert sorted(float(row["'=1+1"]) for row in centers) == pytest.approx([900, 5_000, 9_000], rel=0.1)
    assert {row["column"] for row in read_csv_rows(download_file(page, "Profiles CSV"))} >= {"age", "'=1+1"}
    model = decode_solution(download_file(page, "Model").read_bytes())
    assert np.array_equal(model.assign(table)[0], stream.coreset().solve(seed=0).assign(table)[0])
    assert model.detector is not None

    submit_input(page, "where", "churned=yes; age<50")
    row_count = len(table.filter(pl.col("churned") == "yes", pl.col("age") < 50))
    expect(page.locator("#caption")).to_contain_text(f"{row_count} sampled rows")
    page.locator("#features summary").click()
    for name in ("plan", "churned"):
        page.locator("#features").get_by_label(name).uncheck()
    page.reload()
    expect(page.locator("#scatter .x-title")).to_have_text("age")
    assert {row[0] for row in read_table(page, "#columns") if row[1] == "used"} == {"age", "=1+1"}


def test_anomalies_are_paged_with_scores_reasons_and_every_column(page, server):
    names = [f"a_column_with_a_long_common_prefix_{index}" for index in range(10)]
    points = np.random.default_rng(0).normal(size=(300, 10))
    points[17, 9] = 80
    stream = CoresetStream(k=2, seed=0).update(points, ids=2**60 + np.arange(300))
    page.goto(server.serve_file(stream, names))
    expect(page.locator("#anomalies nav")).to_contain_text("1–10 of 300")
    header, *first_page = read_table(page, "#anomalies")
    assert header[3:] == names == read_table(page, "#rows")[0][2:]
    assert first_page[0][0] == str(2**60 + 17) and first_page[0][2].startswith(f"{names[9]} = 80 ")
    page.locator("#anomalies-Next").click()
    expect(page.locator("#anomalies nav")).to_contain_text("11–20 of 300")
    rows = first_page + read_table(page, "#anomalies")[1:]
    scores = [float(row[1]) for row in rows]
    assert len({row[0] for row in rows}) == 20 and scores == sorted(scores, reverse=True)


def test_alerts_and_changes_are_marked_on_the_plot_with_their_shares(page, server):
    stream = CoresetStream(k=3, panes=["1m:2h"], seed=0)
    for minute in range(20):
        points = generate_blobs(150 + minute, 150 - minute, 200 * (minute == 19))
        stream.update(points, times=np.full(len(points), NOON + 60.0 * minute))
    page.goto(server.serve_file(stream) + "#view=columns&since=2023-11-15T12:19Z&until=2023-11-15T12:20Z")
    wait_for_results(page, 500)
    label, _, share, cluster, *_ = read_table(page, "#alerts")[1]
    # An alert's region may omit the edge of the blob.
    assert (label, cluster, float(share[:-1])) == ("A1 appeared", "0", pytest.approx(40, abs=1))
    select_option(page, "compare", value="previous")
    expect(page.locator("#changes")).to_contain_text("appeared")
    assert read_table(page, "#changes")[1][:3] == ["C1 appeared", "0.0% → 40.0%", "0"]
    marks = read_plot(page).marks
    for label in (f"A1 appeared: {share} now", "C1 appeared: 0.0% → 40.0%"):
        assert marks[label] == pytest.approx(CENTERS[2, :2], abs=1)
    assert read_shares(page) == ["40.0%", "33.8%", "26.2%"]
    assert page.locator(".shares small").all_inner_texts() == ["was 0.0%", "was 56.0%", "was 44.0%"]

    submit_input(page, "k", "2")  # The comparison finds a third cluster, which the list must not gain.
    expect(page.locator(".cluster")).to_have_count(2)
    assert read_shares(page) == ["60.0%", "40.0%"]


def test_the_shared_model_is_shown_and_downloaded_with_its_ids_and_version(page, servers):
    server = DashboardServer(servers)
    ingest = EmbeddedIngest("live", Layout(dimensions=3, format="json"), Settings.from_arguments(3))

    def publish_blobs(*counts):
        ingest.ingest_messages([str(generate_blobs(*counts).tolist()).encode()])
        server.service.set_view(view := ingest.publish_view())
        trigger_poll(page)
        return view

    view = publish_blobs(300, 200, 100)
    # These ids are equal modulo the length of the palette.
    pin = replace(view.select().coreset().solve(seed=0), ids=np.array([40, 0, 20]), next_id=41)
    server.service.set_model(model := fit_model(view, None, to_saved_solution(pin)))
    page.goto(f"{server.url}#view=columns")
    styles = get_blob_styles(wait_for_results(page, 600))
    assert [styles[blob][0] for blob in range(3)] == ["40", "0", "20"]
    assert len({color for _, color in styles.values()}) == 3
    expect(page.locator("#model")).to_contain_text("version 1, pinned")

    view = publish_blobs(0, 0, 0, 400)  # A solve would give this blob a centre.
    assert get_blob_styles(wait_for_results(page, 1_000)) == styles
    assert read_shares(page) == ["20.0%", "10.0%", "70.0%"]
    downloaded = download_file(page, "Model").read_bytes()
    assert np.array_equal(decode_solution(downloaded).centers, pin.centers)
    for field in ("ids", "detector", "model_version"):
        assert json.loads(downloaded)[field] == json.loads(model.document)[field]
    submit_input(page, "where", "x0>20")
    expect(page.locator(".share")).to_have_text(["100.0%", "0.0%", "0.0%"])
    submit_input(page, "where", "")

    select_option(page, "source", label="A new solve")
    expect(page.locator(".cluster .cluster-label")).to_have_text(["0", "1", "2"])
    expect(page.locator("#model")).to_be_hidden()
    select_option(page, "source", label="The shared model")
    (record,) = build_model_records(fit_model(view, model, unpin=True), model.header)
    server.service.set_model(model := decode_model(record.value))
    expect(page.locator("#model")).to_contain_text("version 2, fitted")
    expected_ids = sorted(model.load_solution().ids.tolist())
    expect(page.locator(".cluster .cluster-label")).to_have_text(list(map(str, expected_ids)))

    submit_input(page, "k", "25")
    expect(page.locator(".cluster")).to_have_count(25)
    assert len({color for _, color in read_plot(page).center_styles}) == 25
