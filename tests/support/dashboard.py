"""In-process dashboard servers, and helpers that drive the page."""

import asyncio
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from aiohttp import web
from playwright.sync_api import BrowserContext, Page, expect

from stream_coreset.kafka.local_broker import find_free_ports
from stream_coreset.service.embedded import build_stream_view
from stream_coreset.service.query.handler import QueryService
from stream_coreset.web.access import HttpAccess
from stream_coreset.web.api import mount_api
from stream_coreset.web.server import make_runner
from tests.support.processes import TIMEOUT_SECONDS

MARKUP = '<b>x</b><a href="/healthz">&amp;%{x}</a><img src=x>'
CENTERS = np.array([[0.0, 0, 0], [40, 0, 10], [0, 90, 20], [-60, -50, 30]])
NOON = 1_700_049_600  # 2023-11-15T12:00:00Z


class HttpServers:
    """Runs aiohttp applications on loopback, on one event loop in another thread."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        self._runners = []

    def start_application(self, application: web.Application, port: int) -> int:
        async def start_site():
            self._runners.append(runner := make_runner(application))
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", port).start()

        asyncio.run_coroutine_threadsafe(start_site(), self._loop).result()
        return port

    def start_service(
        self, service: QueryService, token: str | None = None, solve_defaults: Mapping = {}
    ) -> int:
        """Serve the routes of a query service, and return the port."""
        application, access = web.Application(), HttpAccess(*find_free_ports(1), token=token)
        mount_api(application, access, service, solve_defaults=solve_defaults)
        return self.start_application(application, access.port)

    def close(self) -> None:
        for runner in self._runners:
            asyncio.run_coroutine_threadsafe(runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


class DashboardServer:
    """A query service with its dashboard at `url`."""

    def __init__(self, servers, token=None):
        self.service = QueryService()
        self.url = f"http://127.0.0.1:{servers.start_service(self.service, token)}/"

    def serve_file(self, stream, fields=(), **options) -> str:
        self.service.set_view(build_stream_view(stream, "rides", fields, **options))
        return self.url


@contextmanager
def open_page(context: BrowserContext) -> Iterator[Page]:
    """Open a page that fails on a script error, a CSP violation, or a request to a second origin."""
    page = context.new_page()
    errors, origins = [], set()
    page.set_default_timeout(TIMEOUT_SECONDS * 1000)
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda entry: "Content Security Policy" in entry.text and errors.append(entry.text))
    page.on(
        "request", lambda request: request.url.startswith("http") and origins.add(request.url.split("/")[2])
    )
    yield page
    page.close()
    assert errors == []
    assert len(origins) == 1


def generate_blobs(*counts: int) -> np.ndarray:
    """Return `counts[i]` points around `CENTERS[i]`."""
    centers = np.repeat(CENTERS[: len(counts)], counts, axis=0)
    return centers + np.random.default_rng(len(centers)).normal(size=centers.shape)


def wait_for_results(page: Page, point_count: int) -> "Plot":
    """Wait until the current view's results cover `point_count` points, and return the plot."""
    expect(page.locator("#caption")).to_contain_text(f"for {point_count:,} points")
    expect(page.locator("#results")).to_have_attribute("aria-busy", "false")
    expect(page.locator("#notice")).to_be_hidden()
    return read_plot(page)


def trigger_poll(page: Page) -> None:
    """Simulate a return to the tab, which skips the polling interval."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def submit_input(page: Page, name: str, text: str) -> None:
    page.locator(f"#controls [name={name}]").fill(text)
    page.keyboard.press("Enter")


def select_option(page: Page, name: str, **option) -> None:
    page.locator(f"select[name={name}]").select_option(**option)


def read_table(page: Page, section: str) -> list[list[str]]:
    """Return the text of each cell of a section's table, header first."""
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText))"
    return page.locator(f"{section} tr").evaluate_all(script)


class Plot(NamedTuple):
    """The scatter plot as drawn. Positions are in data units, which the tick labels define."""

    dots: np.ndarray
    dot_colors: list[str]
    centers: np.ndarray
    center_styles: list[tuple[str, str]]  # each centre's label and colour
    outliers: np.ndarray
    marks: dict[str, np.ndarray]  # by label
    ranges: np.ndarray  # from the first tick to the last, for x and y
    pixel_ratio: float  # the on-screen length of a unit of y over that of a unit of x


_READ_PLOT_SCRIPT = """(svg) => {
  const select = (selector, read) => [...svg.querySelectorAll(selector)].map(read);
  const getMiddle = (element) => {
    const box = element.getBBox();
    return [box.x + box.width / 2, box.y + box.height / 2];
  };
  const readTicks = (axis) => select(`.${axis}-tick`, (tick) => [+tick.getAttribute(axis), tick.textContent]);
  return {
    ticks: ["x", "y"].map(readTicks),
    dots: select(".dots circle", getMiddle),
    dot_colors: select(".dots circle", (dot) => dot.getAttribute("fill")),
    centers: select(".centers circle", getMiddle),
    center_styles: select(".centers g", (ring) => [ring.textContent, ring.firstChild.getAttribute("stroke")]),
    outliers: select(".outliers path", getMiddle),
    marks: select(".marks g", (mark) => [mark.textContent, getMiddle(mark.children[1])]),
  };
}"""


def read_plot(page: Page) -> Plot:
    drawn = page.evaluate(f"({_READ_PLOT_SCRIPT})(document.querySelector('#scatter svg'))")
    ticks = [
        np.array([(pixel, float(label.replace(",", "").replace("K", "e3"))) for pixel, label in axis])
        for axis in drawn["ticks"]
    ]
    slopes, offsets = np.transpose([np.polyfit(*axis.T, 1) for axis in ticks])

    def convert_pixels(pixels: list) -> np.ndarray:
        return np.reshape(pixels, (-1, 2)) * slopes + offsets

    return Plot(
        dots=convert_pixels(drawn["dots"]),
        dot_colors=drawn["dot_colors"],
        centers=convert_pixels(drawn["centers"]),
        center_styles=list(map(tuple, drawn["center_styles"])),
        outliers=convert_pixels(drawn["outliers"]),
        marks={label: convert_pixels(pixel)[0] for label, pixel in drawn["marks"]},
        ranges=np.array([axis[[0, -1], 1] for axis in ticks]),
        pixel_ratio=-slopes[0] / slopes[1],
    )


def read_shares(page: Page) -> list[str]:
    return page.locator(".share").all_inner_texts()


def get_blob_styles(plot) -> dict[int, tuple[str, str]]:
    """Map each blob that has a centre on it, in the first two columns, to that cluster's id and colour."""
    styles = {}
    for center, style in zip(plot.centers, plot.center_styles, strict=True):
        distances = np.linalg.norm(CENTERS[:, :2] - center, axis=1)
        if distances.min() < 3:
            styles[int(distances.argmin())] = style
    return styles


def download_file(page, label) -> Path:
    with page.expect_download() as download:
        page.get_by_role("button", name=label).click()
    return download.value.path()
