"""The dashboard in Debian's Firefox. `make test-browser` runs it.

Playwright drives only its own Firefox build, so this test uses WebDriver BiDi directly.
"""

import asyncio
import subprocess

import aiohttp

from stream_coreset.kafka.local_broker import find_free_ports
from stream_coreset.service.embedded import build_stream_view
from stream_coreset.service.query.handler import QueryService
from stream_coreset.summary.stream import CoresetStream
from tests.support.customers import generate_customers
from tests.support.processes import TIMEOUT_SECONDS, http_get, wait_until
from tests.support.tools import require_program

# Resolves once the last section has rendered.
COUNT_ELEMENTS_SCRIPT = """new Promise((resolve) => setInterval(() => {
  const count = (selector) => document.querySelectorAll(selector).length;
  if (count("#curve svg")) resolve([".cluster", ".dots circle", "#anomalies tbody tr"].map(count).join());
}, 100))"""


async def evaluate_in_page(port: int, url: str, script: str) -> dict:
    async with (
        aiohttp.ClientSession() as session,
        session.ws_connect(f"ws://127.0.0.1:{port}/session") as socket,
    ):

        async def send_command(method, **parameters):
            await socket.send_json({"id": 1, "method": method, "params": parameters})
            response = await socket.receive_json(timeout=TIMEOUT_SECONDS)
            assert response["type"] == "success", response
            return response["result"]

        await send_command("session.new", capabilities={})
        context = (await send_command("browsingContext.create", type="tab"))["context"]
        await send_command("browsingContext.navigate", context=context, url=url, wait="complete")
        return await send_command(
            "script.evaluate", expression=script, target={"context": context}, awaitPromise=True
        )


def test_firefox_renders_clusters_rows_and_anomalies(serve, tmp_path):
    service, (port,) = QueryService(), find_free_ports(1)
    service.set_view(
        build_stream_view(CoresetStream(k=3, features="auto").update(generate_customers(300)), "customers")
    )
    # Firefox contacts Mozilla at every start, unless no name resolves.
    (tmp_path / "user.js").write_text('user_pref("network.dns.disabled", true);\n')
    options = "--headless", "--no-remote", "--profile", tmp_path, "--remote-debugging-port", str(port)
    with subprocess.Popen([require_program("firefox-esr", "firefox"), *options]) as firefox:
        try:
            wait_until(lambda: http_get(port, "/")[0], "Firefox to listen")
            result = asyncio.run(
                evaluate_in_page(port, f"http://127.0.0.1:{serve(service)}/", COUNT_ELEMENTS_SCRIPT)
            )
        finally:
            firefox.terminate()
    assert result["result"]["value"] == "3,300,10"
