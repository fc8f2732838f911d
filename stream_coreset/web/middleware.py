"""The access check before every route of every worker."""

import hmac
from functools import lru_cache
from urllib.parse import urlsplit

import msgspec
from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

from stream_coreset.addresses import is_loopback
from stream_coreset.web.access import HttpAccess
from stream_coreset.web.dashboard import ASSETS, build_page_response, get_local_path

# Probes and a browser's requests for scripts carry no token, and these paths expose no data.
_PUBLIC_PATHS = frozenset({"/healthz", "/readyz", *ASSETS})

_PRIVACY_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def build_json_response(body: bytes, status: int = 200) -> web.Response:
    return web.Response(body=body, status=status, content_type="application/json")


def build_error_response(status: int, code: str, message: str) -> web.Response:
    return build_json_response(msgspec.json.encode({"error": message, "code": code}), status)


def create_access_middleware(access: HttpAccess) -> Middleware:
    @web.middleware
    async def check_and_handle(request: web.Request, handler: Handler) -> web.StreamResponse:
        response: web.StreamResponse | None = _check_access(request, access)
        if response is None:
            try:
                response = await handler(request)
            except web.HTTPClientError as error:
                response = build_error_response(error.status, "invalid", error.reason)
                if hdrs.ALLOW in error.headers:
                    response.headers[hdrs.ALLOW] = error.headers[hdrs.ALLOW]
        return response

    return check_and_handle


async def add_privacy_headers(_: web.Request, response: web.StreamResponse) -> None:
    """Forbid browsers to cache the response, or to expose it to another origin."""
    for name, value in _PRIVACY_HEADERS.items():
        response.headers.setdefault(name, value)


def _check_access(request: web.Request, access: HttpAccess) -> web.Response | None:
    host = request.headers.get(hdrs.HOST, "")
    origin = request.headers.get(hdrs.ORIGIN)
    if origin is not None and origin not in (f"http://{host}", f"https://{host}"):
        return build_error_response(403, "forbidden", "pages of another origin may not call this worker")
    if access.token is None:
        # After DNS rebinding a page is same-origin, but it still sends its own host name.
        if not _is_loopback_host_header(host):
            return build_error_response(
                403, "forbidden", "without a token the Host header must name loopback"
            )
    elif get_local_path(request) not in _PUBLIC_PATHS and not _has_token(request, access.token):
        message = "send the header Authorization: Bearer TOKEN"
        # The dashboard's page is the 401 body, since it prompts for the token.
        response = (
            build_page_response(401)
            if get_local_path(request) == "/"
            else build_error_response(401, "unauthorized", message)
        )
        response.headers[hdrs.WWW_AUTHENTICATE] = "Bearer"
        return response
    return None


@lru_cache(maxsize=16)  # Parsing the header would take a tenth of a status request.
def _is_loopback_host_header(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False


def _has_token(request: web.Request, token: str) -> bool:
    scheme, _, candidate = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
    if scheme.lower() != "bearer":
        # Only the dashboard's page takes the token from its URL; its script then removes it from there.
        candidate = request.query.get("token", "") if get_local_path(request) == "/" else ""
    return candidate.isascii() and hmac.compare_digest(candidate, token)
