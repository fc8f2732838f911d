"""Health, readiness and metrics, the same on every worker."""

from collections.abc import Callable

from aiohttp import hdrs, web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from stream_coreset.web.access import HttpAccess
from stream_coreset.web.middleware import (
    add_privacy_headers,
    build_error_response,
    build_json_response,
    create_access_middleware,
)


def mount_monitoring(
    application: web.Application,
    access: HttpAccess,
    registry: CollectorRegistry,
    get_not_ready_reason: Callable[[], str | None],
) -> None:
    """Put the access check before all the application's routes, and add /healthz, /readyz and /metrics."""

    async def get_health(_: web.Request) -> web.Response:
        return build_json_response(b'{"status":"ok"}')

    async def get_readiness(_: web.Request) -> web.Response:
        reason = get_not_ready_reason()
        if reason is not None:
            return build_error_response(503, "unavailable", reason)
        return build_json_response(b'{"status":"ready"}')

    async def get_metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(registry), headers={hdrs.CONTENT_TYPE: CONTENT_TYPE_LATEST})

    application.middlewares.insert(0, create_access_middleware(access))
    application.on_response_prepare.append(add_privacy_headers)
    application.add_routes(
        [web.get("/healthz", get_health), web.get("/readyz", get_readiness), web.get("/metrics", get_metrics)]
    )
