"""The dashboard's scatter plot in headless Chromium: colours, axes, zoom and input devices."""

from contextlib import closing
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

from stream_coreset.formats.messages.layout import Layout
from stream_coreset.service.embedded import EmbeddedIngest
from stream_coreset.settings import Settings
from stream_coreset.summary.stream import CoresetStream
from tests.support.dashboard import (
    MARKUP,
    download_file,
    generate_blobs,
    get_blob_styles,
    open_page,
    read_plot,
    submit_input,
    wait_for_results,
)


def test_live_clusters_keep_their_ids_and_a_new_hotspot_gets_a_new_one(page, server):
    ingest = EmbeddedIngest("live", Layout(dimensions=3, format="json"), Settings.from_arguments(3))

    def publish_blobs(*counts):
        ingest.ingest_messages([str(generate_blobs(*counts).tolist()).encode()])
        server.service.set_view(ingest.publish_view())

    publish_blobs(300, 200, 100)
    page.goto(f"{server.url}#view=columns")
    before = get_blob_styles(wait_for_results(page, 600))
    assert len({color for _, color in before.values()}) == 3
    publish_blobs(0, 0, 900)  # The lightest becomes the heaviest, which reorders a fresh solve.
    assert get_blob_styles(wait_for_results(page, 1_500)) == before
    publish_blobs(0, 0, 0, 400)  # The first two blobs merge.
    after = get_blob_styles(wait_for_results(page, 1_900))
    assert after[2] == before[2]
    assert all(after[3][0] != cluster_id and after[3][1] != color for cluster_id, color in before.values())

    submit_input(page, "k", "2")
    expect(page.locator(".cluster")).to_have_count(2)
    submit_input(page, "k", "")
    expect(page.locator(".cluster")).to_have_count(3)
    assert get_blob_styles(wait_for_results(page, 1_900)) == after
    page.reload()
    assert get_blob_styles(wait_for_results(page, 1_900)) == after


@pytest.mark.parametrize("features", [None, "auto"])
def test_latitude_and_longitude_form_a_map_that_ignores_an_outlier(page, server, features):
    points = np.vstack([[60, 10] + np.random.default_rng(0).normal(size=(300, 2)) / 20, [[1, 1]]])
    stream = CoresetStream(k=3, features=features, seed=0).update(
        pl.DataFrame(points, ["Lat", "Lon"], orient="row")
    )
    page.goto(server.serve_file(stream))
    plot = wait_for_results(page, 301)
    expect(page.locator("#scatter .x-title")).to_have_text("Lon")
    expect(page.locator("#caption")).to_contain_text("beyond the axes")
    assert plot.pixel_ratio == pytest.approx(2, rel=0.02)
    assert plot.ranges[1] == pytest.approx([59.8, 60.2], abs=0.15)
    page.get_by_role("button", name="Show distant rows").click()
    expect(page.locator("#caption")).not_to_contain_text("beyond the axes")
    assert read_plot(page).dots.min(axis=0) == pytest.approx([1, 1], abs=0.01)

    axes = stream.coreset().plot(stream.coreset().solve(seed=0)).axes[0]
    assert (axes.get_xlabel(), axes.get_aspect()) == ("Lon", pytest.approx(2, rel=0.02))
    assert axes.get_ylim() == pytest.approx([59.8, 60.2], abs=0.15)


def test_touch_and_keyboard_input(browser, server):
    context = browser.new_context(viewport={"width": 390, "height": 700}, has_touch=True, is_mobile=True)
    with closing(context), open_page(context) as page:
        page.goto(server.serve_file(CoresetStream(k=3, seed=0).update(generate_blobs(30, 20, 10) ** 2)))
        wait_for_results(page, 60)
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        page.locator("#scatter").scroll_into_view_if_needed()
        box = page.locator("#scatter .dots circle").last.bounding_box()
        page.touchscreen.tap(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        expect(page.locator("#point-details")).to_contain_text("cluster 2")
        expect(page.locator("#rows h2")).to_contain_text("Rows of cluster 2")

        scroll_offset, box = page.evaluate("scrollY"), page.locator("#scatter").bounding_box()
        session = page.context.new_cdp_session(page)
        for event, distance in (("touchStart", 0), ("touchMove", 40), ("touchMove", 120), ("touchEnd", None)):
            touches = [] if distance is None else [{"x": 200, "y": box["y"] + 200 - distance}]
            session.send("Input.dispatchTouchEvent", {"type": event, "touchPoints": touches})
        page.locator("html").evaluate("() => new Promise(requestAnimationFrame)")
        assert page.evaluate("scrollY") > scroll_offset

        page.get_by_label("Zoom in").tap()
        expect(page.locator("#scatter .centers g")).to_have_text(["2"])
        page.get_by_role("button", name="Reset zoom").tap()
        page.get_by_label("Zoom in").focus()
        for key in ("Tab", "ArrowRight", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#cluster0")).to_have_attribute("aria-pressed", "true")
        page.locator("#columns .scroll").focus()
        for key in ("Tab", "ArrowLeft"):
            page.keyboard.press(key)
        expect(page.locator(".cluster")).to_have_count(2)


def test_a_drag_zooms_and_the_address_keeps_the_zoom(page, server):
    stream = CoresetStream(k=3, seed=0).update(generate_blobs(30, 20, 10), ids=[MARKUP] * 60)
    page.goto(server.serve_file(stream, ("a\x01", "b", "c")) + "#view=columns")
    wait_for_results(page, 60)
    box = page.locator("#scatter .centers circle").last.bounding_box()
    page.mouse.move(box["x"] - 20, box["y"] - 20)
    page.mouse.down()
    page.mouse.move(box["x"] + 40, box["y"] + 40)
    page.mouse.up()
    expect(page.locator("#scatter .dots circle")).to_have_count(30)
    page.reload()
    assert np.abs(wait_for_results(page, 60).ranges).max() < 12
    page.locator("#scatter .dots circle").last.hover(force=True)
    expect(page.locator("#point-details")).to_contain_text(f"Row {MARKUP}, cluster 0")
    assert "a\ufffd" in ElementTree.parse(download_file(page, "SVG")).getroot().itertext()
    page.locator("#scatter").press("Escape")
    expect(page.locator("#scatter .dots circle")).to_have_count(60)
