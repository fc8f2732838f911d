"""The faust app that hosts the served streams, and its HTTP routes."""

import asyncio
import logging
import sys
from collections.abc import Sequence

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry, Gauge, ProcessCollector

from stream_coreset.summary.warmup import compile_worker_kernels
from stream_coreset.web.access import HttpAccess
from stream_coreset.web.api import mount_api
from stream_coreset.web.middleware import build_json_response
from stream_coreset.web.monitoring import mount_monitoring
from stream_coreset.workers.faust_app import create_faust_app, get_web_application, run_faust_app
from stream_coreset.workers.ingest.worker import tune_memory
from stream_coreset.workers.serve.metrics import CombinedCollector
from stream_coreset.workers.serve.stream import ServedStream, ServedStreamOptions, current_stream_name, log
from stream_coreset.workers.tasks import schedule_forced_exit


def run_server(stream_options: Sequence[ServedStreamOptions], http: HttpAccess, is_shared: bool) -> None:
    """Run until SIGTERM or SIGINT.

    With `is_shared`, each stream is served under /streams/NAME/ and a failed role restarts. Otherwise the
    one stream is served at the root, and a failure is raised.
    """
    # Compilation holds the GIL for longer than the session timeout, so it precedes joining any group.
    log.info("loading the kernels; the first start compiles them, which can take a minute")
    for options in stream_options:
        compile_worker_kernels(options.ingest.definition.settings)
    tune_memory()
    for handler in logging.getLogger().handlers:
        handler.addFilter(_add_stream_name)
    asyncio.run(_serve_streams(stream_options, http, is_shared))


def _add_stream_name(record: logging.LogRecord) -> bool:
    if name := current_stream_name.get():
        record.msg, record.args = f"[{name}] {record.getMessage()}", None
    return True


async def _serve_streams(
    stream_options: Sequence[ServedStreamOptions], http: HttpAccess, is_shared: bool
) -> None:
    app = create_faust_app("stream-coreset.serve", http)
    application = get_web_application(app)
    streams = []
    for options in stream_options:
        prefix = f"/streams/{options.ingest.names.stream}" if is_shared else ""
        streams.append(stream := ServedStream(options, f"{http.url}{prefix}/"))
        stream_application = web.Application() if is_shared else application
        mount_api(stream_application, http, stream.query.service, stream.get_not_ready_reason)
        if is_shared:
            application.add_subapp(prefix, stream_application)
    if is_shared:
        _mount_stream_list(application, http, streams)

    async def run_streams(stopping: asyncio.Event) -> None:
        try:
            await asyncio.gather(*(stream.run(stopping, is_shared) for stream in streams))
        finally:
            for stream in streams:
                stream.query.service.close()
            schedule_forced_exit(sys.exception())

    await run_faust_app(app, run_streams)


def _mount_stream_list(
    application: web.Application, http: HttpAccess, streams: Sequence[ServedStream]
) -> None:
    """Add /streams, and the health and metrics of the whole process."""
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(
        CombinedCollector(
            lambda: [({"stream": stream.name}, stream.query.service.metrics.registry) for stream in streams]
        )
    )
    failed_roles = Gauge(
        "stream_coreset_serve_failed_roles", "Roles that await a restart", ["stream"], registry=registry
    )
    for stream in streams:
        failed_roles.labels(stream.name).set_function(stream.failures.__len__)

    def get_not_ready_reason() -> str | None:
        # A failed stream must not take the others out of a load balancer.
        is_loading = any(
            stream.query.service.get_not_ready_reason() and not stream.failures for stream in streams
        )
        return "some streams have not read their snapshots yet" if is_loading else None

    async def list_streams(_: web.Request) -> web.Response:
        entries = [
            {
                "name": stream.name,
                "path": f"/streams/{stream.name}/",
                "problem": stream.get_not_ready_reason(),
            }
            for stream in streams
        ]
        return build_json_response(msgspec.json.encode({"streams": entries}))

    @web.middleware
    async def redirect_root(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path == "/":
            raise web.HTTPFound("streams")
        return await handler(request)

    mount_monitoring(application, http, registry, get_not_ready_reason)
    application.middlewares.insert(0, redirect_root)
    application.add_routes([web.get("/streams", list_streams)])
