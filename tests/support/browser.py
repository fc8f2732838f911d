"""Headless Chromium."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.processes import TIMEOUT_SECONDS
from tests.support.tools import require_program

# Chromium contacts Google at every start, unless no name resolves.
_LOOPBACK_ONLY = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
# An emulated GPU takes more CPU time than software rendering.
_ARGUMENTS = [*_LOOPBACK_ONLY, "--disable-gpu"]


@contextmanager
def launch_chromium() -> Iterator:
    """While it is open, Playwright holds this thread's event loop, so `asyncio.run` cannot be used."""
    path = require_program("chromium", "chromium-browser", "google-chrome")
    expect.set_options(timeout=TIMEOUT_SECONDS * 1000)
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=path, args=_ARGUMENTS)) as browser,
    ):
        yield browser
