"""The dashboard's controls and the address that stores them, in headless Chromium."""

import numpy as np
from playwright.sync_api import expect

from stream_coreset.summary.groups import GroupedStream
from stream_coreset.summary.stream import CoresetStream
from tests.support.dashboard import (
    MARKUP,
    NOON,
    generate_blobs,
    select_option,
    submit_input,
    trigger_poll,
    wait_for_results,
)


def test_the_address_alone_determines_the_clusters(page, server):
    stream = GroupedStream(k=7, seed=0)
    for seed, group in enumerate("ab"):  # Uniform points have many local optima.
        stream.update(np.random.default_rng(seed).random((500, 3)), group)
    page.goto(server.serve_file(stream))
    wait_for_results(page, 1_000)
    expected = page.locator("#clusters").inner_text()
    submit_input(page, "k", "4")
    expect(page.locator(".cluster")).to_have_count(4)
    page.go_back()
    expect(page.locator("#clusters")).to_have_text(expected, use_inner_text=True)
    expect(page.locator("[name=k]")).to_have_value("7")
    select_option(page, "group", label="b")
    wait_for_results(page, 500)
    group_clusters = page.locator("#clusters").inner_text()
    page.reload()
    expect(page.locator("#clusters")).to_have_text(group_clusters, use_inner_text=True)
    select_option(page, "group", index=0)
    expect(page.locator("#clusters")).to_have_text(expected, use_inner_text=True)

    # Another run on the same port, with the same name and count.
    server.serve_file(CoresetStream(k=2, seed=0).update(generate_blobs(500, 500)))
    trigger_poll(page)
    expect(page.locator(".cluster")).to_have_count(2)


def test_group_and_time_controls_and_invalid_addresses(page, server):
    stream = GroupedStream(k=3, panes=["1m:2h"], seed=0)
    for counts, group, minute in (((600,), "0", 0), ((0, 300), MARKUP, 10), ((0, 0, 200), MARKUP, 20)):
        stream.update(generate_blobs(*counts), group, times=np.full(sum(counts), NOON + 60.0 * minute))
    page.goto(server.serve_file(stream))
    wait_for_results(page, 1_100)
    select_option(page, "group", label=MARKUP)
    wait_for_results(page, 500)
    select_option(page, "range", label="Newest 5 minutes")
    wait_for_results(page, 200)
    select_option(page, "group", label="0")
    expect(page.locator("#notice")).to_have_text("No points fall in this group and time.")
    select_option(page, "range", value="custom")
    submit_input(page, "until", "2023-11-15T12:10Z")
    expect(page.locator("#caption")).to_contain_text("2023-11-15 12:00 to 12:10 UTC")

    for fragment, message in {
        "group=Oslo": "no such group",
        "range=soon": "expected a duration",
        "k=0": "from 1 to 4096",
        "since=15": "add a unit",
        "until=noon": "must be an ISO time",
        "zoom=2_1_0_1": "ascending pairs",
        "colour=red": "no such parameter",
        "where=height>1": "height",
    }.items():
        page.goto(f"{server.url}#{fragment}")
        expect(page.locator("#notice")).to_contain_text(message)
        expect(page.locator("#results")).to_be_hidden()
    page.get_by_role("link", name="Reset view").click()
    wait_for_results(page, 1_100)
