"""The dashboard's token form and health messages, in headless Chromium."""

import numpy as np
import pytest
from playwright.sync_api import expect

from stream_coreset.formats.messages.layout import Layout
from stream_coreset.service.embedded import EmbeddedIngest
from stream_coreset.service.query.view_builder import ViewBuilder
from stream_coreset.settings import Settings
from stream_coreset.summary.stream import CoresetStream
from tests.support.dashboard import (
    DashboardServer,
    trigger_poll,
    wait_for_results,
)

TOKEN = "a-token-for-these-tests"


def test_the_token_comes_from_the_form_or_the_url_and_stays_out_of_the_address(page, servers):
    url = DashboardServer(servers, TOKEN).serve_file(CoresetStream(k=1).update(np.arange(50.0)[:, None]))
    page.goto(url)
    page.get_by_label("Token").fill("not-the-token")
    page.keyboard.press("Enter")
    expect(page.locator("#token-error")).to_be_visible()
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    wait_for_results(page, 50)
    expect(page.locator("#scatter .y-title")).to_have_text("weight")
    page.evaluate("sessionStorage.clear()")
    page.goto(f"{url}?token={TOKEN}")
    wait_for_results(page, 50)
    assert page.url == url


def test_health_is_reported_from_startup_through_an_outage(page, servers):
    server = DashboardServer(servers)
    page.goto(server.url)
    expect(page.locator("#problems")).to_contain_text("has not read the snapshots")

    def publish_view(view):
        server.service.set_view(view)
        trigger_poll(page)

    publish_view(ViewBuilder("rides").build_view())
    expect(page.locator("#placeholder")).to_contain_text("no snapshot of rides yet")
    ingest = EmbeddedIngest(
        "rides", Layout(dimensions=2, format="json"), Settings.from_arguments(2, metric="haversine")
    )
    publish_view(ingest.publish_view())
    expect(page.locator("#notice")).to_have_text("No points have been counted yet.")
    ingest.ingest_messages([b"[91, 0]"])
    publish_view(ingest.publish_view())
    expect(page.locator("#problems")).to_contain_text("rejected, such as off_the_globe")
    ingest.ingest_messages([b"[[50, 8], [51, 9], [52, 10]]"])
    publish_view(ingest.publish_view())
    assert sorted(wait_for_results(page, 3).dots[:, 0]) == pytest.approx([8, 9, 10], abs=0.01), (
        "the longitude"
    )
    expect(page.locator(".cluster").first).to_contain_text(" km")

    page.context.set_offline(True)
    trigger_poll(page)
    expect(page.locator("#problems")).to_contain_text("cannot be reached; these results may be stale")
    expect(page.locator("#lag output")).to_have_text("unknown")
    page.context.set_offline(False)
    trigger_poll(page)
    expect(page.locator("#problems")).to_be_hidden()
    page.get_by_role("button", name="Pause").click()
    page.evaluate("{ const later = Date.now() + 3 * 3600e3; Date.now = () => later; }")
    expect(page.locator("#snapshot-age")).to_have_text("Paused · Snapshot 3 hours old")
