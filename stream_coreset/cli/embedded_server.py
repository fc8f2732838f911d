"""Serve the HTTP API and the dashboard for an in-process summary, with no broker."""

import asyncio
import os
import signal
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress

from aiohttp import web

from stream_coreset.cli.output import print_note
from stream_coreset.errors import InvalidInput
from stream_coreset.queries.solutions import get_solution_fields
from stream_coreset.queries.types.solve import MAX_TIME_LIMIT, KRange
from stream_coreset.service.embedded import build_stream_view
from stream_coreset.service.query.handler import QueryService
from stream_coreset.service.query.view import View
from stream_coreset.summary.groups import GroupedStream
from stream_coreset.summary.solution import Solution
from stream_coreset.summary.stream import CoresetStream
from stream_coreset.web.access import HttpAccess
from stream_coreset.web.api import mount_api
from stream_coreset.web.server import make_runner


def check_port_available(http: HttpAccess) -> None:
    """Raise `InvalidInput` if the address cannot be bound. Call it before a long run."""
    family = socket.AF_INET6 if ":" in http.host else socket.AF_INET
    try:
        socket.create_server((http.host, http.port), family=family).close()
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
        raise InvalidInput(f"cannot listen on {http.url}: {reason}; choose another --http-port") from None


def build_solve_defaults(
    solution: Solution, k_values: int | range | None, algorithm: str, seed: int, time_limit: float
) -> dict[str, object]:
    """Return a command's `solution`, and the `solve` fields that reproduce those of its groups."""
    k: object = k_values
    if isinstance(k_values, range):
        k = KRange(k_values[0], k_values[-1], k_values.step)
    return {
        "solution": get_solution_fields(solution),
        "k": k,
        "algorithm": algorithm,
        "seed": seed,
        "time_limit": min(max(time_limit, 1e-3), MAX_TIME_LIMIT),
    }


def serve_stream(
    stream: CoresetStream | GroupedStream,
    *,
    name: str,
    fields: Sequence[str],
    http: HttpAccess,
    rejected: Mapping[str, int] = {},
    filled: int = 0,
    solve_defaults: Mapping[str, object] = {},
) -> None:
    """Serve a finished stream until SIGINT or SIGTERM.

    The rows may come from files that other local users cannot read, so a missing token is generated.
    """
    view = build_stream_view(stream, name, fields, rejected, filled)
    serve_views(iter([view]), http.ensure_token(), http.token is None, solve_defaults)


def serve_views(
    views: Iterator[View],
    http: HttpAccess,
    print_token: bool = False,
    solve_defaults: Mapping[str, object] = {},
) -> None:
    """Serve each view as it arrives, and then the last one, until SIGINT or SIGTERM."""
    check_port_available(http)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        asyncio.run(_run_server(views, http, print_token, solve_defaults))


def print_dashboard_url(http: HttpAccess, print_token: bool = False) -> None:
    url = http.sign_in_url if print_token else f"{http.url}/"
    print_note(f"The dashboard is at {url} (Ctrl-C stops it)")


async def _run_server(
    views: Iterator[View], http: HttpAccess, print_token: bool, solve_defaults: Mapping[str, object]
) -> None:
    with closing(QueryService()) as service:
        service.set_view(next(views))
        application = web.Application()
        mount_api(application, http, service, solve_defaults=solve_defaults)
        runner = make_runner(application)
        await runner.setup()
        try:
            await web.TCPSite(runner, http.host, http.port).start()
            print_dashboard_url(http, print_token)
            while view := await asyncio.to_thread(next, views, None):
                service.set_view(view)
            await asyncio.Event().wait()
        finally:
            await runner.cleanup()
