"""Requests on a topic of mixed records through HTTP, the client, the commands and the dashboard."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import count
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
import polars as pl
import typer
from playwright.sync_api import Page

import stream_coreset as sc
from benchmarks.support.http_clients import connect_http_client
from benchmarks.support.options import BrokersOption
from benchmarks.support.report import publish_columns
from benchmarks.support.tables import generate_table
from benchmarks.support.timing import (
    format_milliseconds,
    measure_command_time,
    measure_milliseconds,
    measure_wall_time,
)
from benchmarks.support.worker_harness import (
    create_temporary_topic,
    open_broker,
    produce_messages,
    start_server,
    wait_for_solution,
)
from stream_coreset.client import Client
from stream_coreset.kafka.local_broker import find_free_ports
from stream_coreset.summary.detection.alerts import compute_alerts
from tests.support.browser import launch_chromium

K = 8
START_TIME = 1_600_041_600  # midnight UTC
PANE_COUNT = 24
LAST_PANE_START = START_TIME + 3_600 * (PANE_COUNT - 1)
ROLE_FLAGS = ("--id-field", "order", "--group-by", "store", "--time-field", "at", "--panes", "1h:30d")


class Shape(NamedTuple):
    row_count: int
    number_count: int
    category_count: int
    partition_count: int


SHAPES = [Shape(5_000, 5, 3, 1), Shape(500_000, 8, 4, 4), Shape(50_000, 60, 20, 1)]

Call = Callable[[], object]


class Server:
    """`serve --label` on a new topic of JSON records with ids, 20 groups and 24 panes. `stack` stops it."""

    def __init__(self, shape: Shape, brokers: str, stack: ExitStack) -> None:
        row_count = shape.row_count
        features, _ = generate_table(row_count, K, shape.number_count, shape.category_count, 0, seed=11)
        self.table = pl.from_pandas(features).with_columns(
            order=pl.format("order-{}", pl.int_range(row_count)),
            store=pl.format("store-{}", pl.Series(np.random.default_rng(0).integers(20, size=row_count))),
            at=np.linspace(START_TIME, LAST_PANE_START + 3_600, row_count, endpoint=False),
        )
        self.brokers, self.topic = (
            brokers,
            stack.enter_context(create_temporary_topic(brokers, shape.partition_count)),
        )
        produce_messages(
            brokers, self.topic, shape.partition_count, self.table.write_ndjson().encode().splitlines()
        )
        (port,) = find_free_ports(1)
        flags = ("-k", K, "--label", "--brokers", brokers, "--http-port", port)
        self.url = f"http://127.0.0.1:{port}/"
        wait_for_solution(
            stack.enter_context(start_server(self.topic, *ROLE_FLAGS, *flags)),
            f"{self.url}v1/solve",
            row_count,
        )
        self.send_request = connect_http_client(port)
        self.client = stack.enter_context(Client(brokers, self.topic, timeout=300))

    def build_calls(self, name: str, **fields: Any) -> tuple[Call, Call]:
        """Return a query's HTTP request and client call. A `seed` changes each time, to miss the cache."""
        seeds, path, method = count(1), f"/v1/{name}", getattr(self.client, name)
        if "seed" in fields:
            return (
                lambda: self.send_request(path, msgspec.json.encode(fields | {"seed": next(seeds)})),
                lambda: method(**fields | {"seed": next(seeds)}),
            )
        body = msgspec.json.encode(fields)
        if "solution" in fields:
            fields["centers"] = fields.pop("solution")
        return partial(self.send_request, path, body), partial(method, **fields)


def iterate_queries(server: Server) -> Iterator[tuple[str, Call | None, Call, Call]]:
    """Yield each query's name, library call, HTTP request and client call."""
    client, build_calls = server.client, server.build_calls
    coreset, response = client.coreset(), client.solve()
    solution, detector = response.to_solution(), coreset.fit_detector()
    solution_fields = msgspec.json.decode(server.send_request("/v1/solve", b"{}"))
    where = f"amount_a>{server.table['amount_a'].median()}"
    scopes: dict[str, dict[str, Any]] = {
        "solve": {},
        "solve, one group": {"group": "store-0"},
        "solve, six panes": {"since": LAST_PANE_START - 5 * 3_600},
    }
    for name, scope in scopes.items():
        yield name, client.coreset(**scope).solve, *build_calls("solve", seed=0, **scope)
    yield (
        "solve with a filter",
        partial(coreset.solve, where=where),
        *build_calls("solve", seed=0, where=where),
    )
    for name, method in {"profile": coreset.profile_clusters, "exemplars": coreset.exemplars}.items():
        yield name, partial(method, solution), *build_calls(name, solution=solution_fields)
    quantile = {"column": "amount_a", "q": 0.99}
    yield (
        "estimate_quantile",
        partial(coreset.estimate_quantile, "amount_a", 0.99),
        *build_calls("estimate_quantile", **quantile),
    )
    yield "anomalies", None, *build_calls("anomalies")
    starts = range(START_TIME, LAST_PANE_START + 1, 3_600)
    *history, window = (client.coreset(since=start, until=start + 3_600) for start in starts)
    last_pane = {"since": LAST_PANE_START, "until": LAST_PANE_START + 3_600}
    yield "compare", partial(sc.compare, history[-1], window), *build_calls("compare", seed=0, **last_pane)
    yield "alerts", partial(compute_alerts, history, window), *build_calls("alerts", **last_pane)
    for row_count in (1, 5_000):
        records = server.table.head(row_count).to_dicts()
        assign_calls = build_calls("assign", points=records, solution=solution_fields)
        yield f"assign {row_count:,}", partial(solution.assign, records), *assign_calls
        yield (
            f"score {row_count:,}",
            partial(detector.score_rows, records),
            *build_calls("score", points=records),
        )


def measure_commands(server: Server, directory: Path) -> Iterator[tuple[str, str]]:
    summary_path, input_path = directory / "stream.summary", directory / "rows.parquet"
    server.table.write_parquet(input_path)
    source = (server.topic, "--brokers", server.brokers)
    commands: dict[str, tuple] = {
        "`status`": ("status", *source),
        "`profile`": ("profile", *source),
        "`export`": ("export", *source, summary_path),
        "`profile` of that file": ("profile", summary_path),
        "`assign`, all rows": ("assign", *source, input_path, "--labels", directory / "labels.parquet"),
    }
    for name, arguments in commands.items():
        yield name, format_milliseconds(measure_command_time(*arguments))


def open_view(page: Page, url: str, selector: str) -> None:
    page.goto(url)
    # Unlike a locator, which polls at growing intervals, this is evaluated on every frame.
    page.wait_for_function("selector => document.querySelector(selector) !== null", arg=selector)


def measure_dashboard(server: Server) -> Iterator[tuple[str, str]]:
    """Time each step once in one browser tab, until its result is drawn."""
    is_drawn = '#results[aria-busy="false"]'
    with launch_chromium() as browser, closing(browser.new_page(bypass_csp=True)) as page:
        page.goto(f"{server.url}readyz")
        steps = {
            "page: `/healthz`": ("healthz", "body"),
            "page: first clusters": ("", is_drawn),
            "page: then the cost curve": ("#", "#curve svg"),
            "page: another k": (f"#k={K + 1}", is_drawn),
            "page: one cluster's rows": (f"#k={K + 1}&cluster=1", is_drawn),
            "page: a group": (f"#k={K}&group=store-1", is_drawn),
            "page: a pane, compared": (
                f"#k={K}&since={LAST_PANE_START - 3_600}&until={LAST_PANE_START}&compare=previous",
                is_drawn,
            ),
        }
        for name, (suffix, selector) in steps.items():
            yield name, format_milliseconds(measure_wall_time(open_view, page, server.url + suffix, selector))


def main(
    brokers: BrokersOption = None,
    only: Annotated[
        int | None, typer.Option(help="Run only this column, from 0, and do not update docs/.")
    ] = None,
) -> None:
    queries, commands = {}, {}
    with open_broker(brokers) as address:
        for shape in SHAPES if only is None else [SHAPES[only]]:
            title = f"{shape.row_count:,} × {shape.number_count + shape.category_count}"
            with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
                server = Server(shape, address, stack)
                pages = dict(measure_dashboard(server))
                queries[title] = {
                    name: " / ".join(map(measure_milliseconds, calls))
                    for name, *calls in iterate_queries(server)
                }
                commands[title] = dict(measure_commands(server, Path(directory))) | pages
    for section, columns in {"records": queries, "records, commands": commands}.items():
        publish_columns("benchmarks-service.md", section, columns, only is None)
