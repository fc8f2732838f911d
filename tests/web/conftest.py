from contextlib import closing

import pytest

from stream_coreset.summary.warmup import compile_kernels
from tests.support.browser import launch_chromium
from tests.support.dashboard import DashboardServer, HttpServers, open_page


@pytest.fixture(scope="module")
def servers():
    with closing(HttpServers()) as started:
        yield started


@pytest.fixture(scope="module")
def server(servers):
    return DashboardServer(servers)


@pytest.fixture
def serve():
    """A function that serves a query service until the test ends, and returns the port."""
    with closing(HttpServers()) as started:
        yield started.start_service


@pytest.fixture(scope="module")
def browser():
    compile_kernels()
    with launch_chromium() as started:
        yield started


@pytest.fixture(scope="module")
def context(browser):
    with closing(browser.new_context(viewport={"width": 1280, "height": 800})) as created:
        yield created


@pytest.fixture
def page(context):
    with open_page(context) as opened:
        yield opened
