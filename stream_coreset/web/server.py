"""The HTTP server's settings."""

import logging

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

_log = logging.getLogger("stream_coreset.http")


def _is_server_error(record: logging.LogRecord) -> bool:
    # aiohttp's report of a malformed request quotes it, including any bearer token.
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


_log.addFilter(_is_server_error)


def make_runner(application: web.Application) -> web.AppRunner:
    return web.AppRunner(
        application,
        logger=_log,
        access_log=None,
        handler_cancellation=True,  # cancel the handler when its client disconnects
        auto_decompress=False,  # a body then takes no more memory than its stated length
        shutdown_timeout=2,
    )
