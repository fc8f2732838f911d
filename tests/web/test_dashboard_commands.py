"""The dashboard as the commands serve it: on a file, on Kafka, and behind a proxy."""

import json
import re
import socket

import aiohttp
import numpy as np
import polars as pl
import pytest
from aiohttp import web
from playwright.sync_api import expect
from typer.testing import CliRunner

from stream_coreset.cli.app import app
from stream_coreset.kafka.local_broker import find_free_ports
from tests.support.dashboard import generate_blobs, read_shares, select_option, submit_input, wait_for_results
from tests.support.processes import http_get, wait_until


def start_proxy(servers, upstream_port: int) -> str:
    """Forward /prefix/PATH to /PATH on `upstream_port`, and return the URL of the prefix."""

    async def forward_request(request):
        url, body = (
            f"http://127.0.0.1:{upstream_port}{request.path_qs.removeprefix('/prefix')}",
            await request.read(),
        )
        headers = {
            name: request.headers[name]
            for name in ("Authorization", "Content-Type")
            if name in request.headers
        }
        async with aiohttp.request(request.method, url, data=body or None, headers=headers) as response:
            return web.Response(
                body=await response.read(), status=response.status, content_type=response.content_type
            )

    application = web.Application()
    application.router.add_route("*", "/prefix/{path:.*}", forward_request)
    return f"http://127.0.0.1:{servers.start_application(application, *find_free_ports(1))}/prefix"


def open_served_file(page, processes, *arguments) -> dict:
    """Run `summarize --serve`, open its dashboard, and return the JSON that it printed."""
    (port,) = find_free_ports(1)
    process = processes.start_process("summarize", *arguments, "--json", "--serve", "--http-port", port)
    process.wait_for_output("The dashboard is at")
    page.goto(re.search(r"http://\S+", process.output)[0])
    return json.loads(re.search(r"^\{.*", process.output, re.MULTILINE)[0])


def check_printed_clusters(page, printed: dict) -> None:
    wait_for_results(page, printed["count"])
    assert read_shares(page) == [f"{share:.1%}" for share in printed["shares"]]
    cost = re.search(r"cost (\S+)", page.locator("#cost").inner_text())[1]
    assert float(cost.replace(",", "")) == pytest.approx(printed["cost"], rel=0.005)


@pytest.mark.parametrize("options", [("--seed", 5), ("--time-limit", 0)], ids=["seed", "time limit"])
def test_a_served_file_shows_the_printed_clusters(page, processes, tmp_path, options):
    np.save(tmp_path / "points.npy", np.random.default_rng(0).random((30_000, 3)))
    printed = open_served_file(page, processes, "points.npy", "-k", 10, *options)
    check_printed_clusters(page, printed)
    submit_input(page, "k", "4")
    expect(page.locator(".cluster")).to_have_count(4)
    page.go_back()
    expect(page.locator(".cluster")).to_have_count(10)
    check_printed_clusters(page, printed)


def test_a_range_of_k_opens_at_the_printed_suggestion(page, processes, tmp_path):
    np.save(tmp_path / "points.npy", generate_blobs(500, 300, 200))
    check_printed_clusters(page, open_served_file(page, processes, "points.npy", "-k", "2..20"))
    expect(page.locator(".cluster")).to_have_count(3)
    expect(page.locator("#suggested")).to_have_text("suggested: 3")
    page.locator("#curve circle").nth(3).click(force=True)
    expect(page.locator(".cluster")).to_have_count(5)


@pytest.mark.parametrize(
    "options",
    [(), ("--time-field", "at", "--panes", "1h:2d"), ("--time-field", "at", "--half-life", "5h")],
    ids=["all time", "panes", "decay"],
)
def test_each_group_of_a_served_file_shows_its_printed_clusters(page, processes, tmp_path, options):
    # Group b ends earlier than a, and uniform points have many local optima.
    table = pl.DataFrame(np.random.default_rng(0).random((20_000, 3)), ["u", "v", "w"]).with_columns(
        at=1_700_000_000 + 4 * pl.int_range(20_000),
        shop=pl.when(pl.int_range(20_000) % 3 == 0, pl.int_range(20_000) < 15_000)
        .then(pl.lit("b"))
        .otherwise(pl.lit("a")),
    )
    table.write_parquet(tmp_path / "rows.parquet")
    printed = open_served_file(
        page, processes, "rows.parquet", "--features", "u,v,w", "--group-by", "shop", "--seed", 3, *options
    )
    check_printed_clusters(page, printed)
    assert [group["name"] for group in printed["groups"]] == ["a", "b"]
    for group in printed["groups"]:
        select_option(page, "group", label=group["name"])
        check_printed_clusters(page, group)


def test_a_port_in_use_is_reported_before_the_input_is_read():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
        result = CliRunner().invoke(app, ["summarize", "absent.csv", "--serve", "--http-port", port])
    assert result.exit_code != 0
    assert "already in use; choose another --http-port" in f"{result.output} {result.exception}"


def test_kafka_streams_behind_a_proxy_prefix(page, servers, harness, tmp_path):
    (port,), topic = find_free_ports(1), harness.topic
    harness.produce_points(1000)
    (tmp_path / "streams.toml").write_text(
        f'brokers = "{harness.brokers}"\nhttp-port = {port}\nrequests = false\n'
        f'[streams.{topic}]\nk = 3\n[streams.{topic}-fine]\ntopic = "{topic}"\nk = 7\nlabel = true\n'
    )
    harness.processes.start_process("serve", "--config", "streams.toml")
    wait_until(lambda: http_get(port, "/healthz")[0] == 200, "the server to listen")
    page.goto(f"{start_proxy(servers, port)}/streams/{topic}/")
    wait_for_results(page, 2_000)
    expect(page.locator(".cluster")).to_have_count(3)
    page.get_by_label("Stream").select_option(f"{topic}-fine")
    expect(page.locator(".cluster")).to_have_count(7)
    expect(page.locator("#model")).to_contain_text("Shared model, version")
    harness.produce_points(500)
    wait_for_results(page, 3_000)


def test_a_stopped_ingest_worker_and_a_broker_outage_raise_the_banner(
    page, create_harness, local_kafka, tmp_path
):
    with local_kafka(tmp_path / "kafka") as kafka:
        harness, (port,) = create_harness(kafka.address, partitions=1), find_free_ports(1)
        harness.produce_points(500)
        worker = harness.start_worker()
        harness.wait_for_progress()
        harness.processes.start_process(
            "query", harness.topic, "--brokers", harness.brokers, "--http-port", port, "--no-requests"
        )
        wait_until(lambda: http_get(port, "/healthz")[0] == 200, "the server to listen")
        page.goto(f"http://127.0.0.1:{port}/")
        expect(page.locator("#lag output")).to_have_text("0")
        assert worker.terminate_and_wait() == 0
        harness.produce_points(500)
        expect(page.locator("#problems")).to_contain_text("the ingest worker has stopped")
        expect(page.locator("#lag output")).to_have_text(re.compile("^[1-9]"))
        kafka.kill()
        expect(page.locator("#lag output")).to_have_text("unknown")
        expect(page.locator("#problems")).to_contain_text("Kafka does not respond")
        expect(page.locator("#results")).to_be_visible()


def test_the_demo_serves_a_stream_that_advances(page, processes):
    (port,) = find_free_ports(1)
    demo = processes.start_process("demo", "--serve", "--http-port", port)
    demo.wait_for_output(f"http://127.0.0.1:{port}/")
    page.goto(f"http://127.0.0.1:{port}/")
    expect(page.locator(".cluster")).to_have_count(11)
    expect(page.locator("[name=group] option")).to_have_count(5)
    expect(page.locator("[name=range]")).to_be_visible()
    expect(page.locator("#points output")).not_to_have_text(page.locator("#points output").inner_text())
    assert demo.terminate_and_wait() == 0
