"""The dashboard's files. They hold no data: the page gets that from the query routes."""

import re
from collections.abc import Mapping
from pathlib import Path

from aiohttp import hdrs, web

from stream_coreset.queries.responses import JSON

_ASSET_DIRECTORY = Path(__file__).with_name("assets")
# Explicit, since the system's MIME table may map .js to text/plain.
_CONTENT_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

ASSETS = {
    f"/assets/{path.name}": path for path in _ASSET_DIRECTORY.iterdir() if path.suffix in _CONTENT_TYPES
}

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_INDEX_HTML = (_ASSET_DIRECTORY / "index.html").read_bytes()


def get_local_path(request: web.Request) -> str:
    """Return the request's path without the prefix /streams/NAME that `serve --config` adds."""
    return re.sub(r"^/streams/[^/]+(?=/)", "", request.path)


def build_page_response(status: int = 200) -> web.Response:
    headers = {"Content-Security-Policy": _CONTENT_SECURITY_POLICY}
    return web.Response(body=_INDEX_HTML, status=status, content_type="text/html", headers=headers)


def mount_dashboard(application: web.Application, solve_defaults: Mapping[str, object]) -> None:
    """Add the page's routes.

    `solve_defaults` are `solve` fields that apply unless the URL sets them, and the first `solution`.
    """

    async def get_defaults(_: web.Request) -> web.Response:
        return web.Response(body=JSON.encode(solve_defaults), content_type="application/json")

    async def get_index(_: web.Request) -> web.Response:
        return build_page_response()

    async def get_asset(request: web.Request) -> web.FileResponse:
        file = ASSETS[get_local_path(request)]
        # "no-cache" lets a browser keep the file, and has it check the ETag before each use.
        content_type = f"{_CONTENT_TYPES[file.suffix]}; charset=utf-8"
        return web.FileResponse(
            file, headers={hdrs.CONTENT_TYPE: content_type, hdrs.CACHE_CONTROL: "no-cache"}
        )

    application.add_routes(
        [
            web.get("/", get_index),
            web.get("/defaults.json", get_defaults),
            *(web.get(path, get_asset) for path in ASSETS),
        ]
    )
