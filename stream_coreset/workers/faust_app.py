"""The faust app that hosts a worker: its settings, life cycle and logging."""

import asyncio
import gc
import logging
import sys
import tempfile
from collections.abc import Callable, Coroutine
from signal import Signals
from typing import Any, cast

import faust
from aiohttp import web
from faust.app.base import BootStrategy as FaustBootStrategy
from faust.web.drivers.aiohttp import Web
from prometheus_client import CollectorRegistry
from pythonjsonlogger.json import JsonFormatter

from stream_coreset.kafka.aiokafka_internals.faust_transport import create_faust_transport
from stream_coreset.kafka.connection import Connection
from stream_coreset.web.access import HttpAccess
from stream_coreset.web.monitoring import mount_monitoring
from stream_coreset.web.server import make_runner

Job = Callable[[asyncio.Event], Coroutine[Any, Any, None]]

_LOG_REPEAT_INTERVAL_SECONDS = 10


class _RepeatedLogFilter(logging.Filter):
    """While a broker is down, each aiokafka client reports it ten times a second."""

    def __init__(self) -> None:
        super().__init__()
        self._last_logged_at: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if not record.name.startswith("aiokafka"):
            return True
        call_site = record.pathname, record.lineno
        if "GroupCoordinatorNotAvailable" in record.getMessage():
            # Expected once, while a new cluster creates its offsets topic.
            self._last_logged_at.setdefault(call_site, record.created)
        if record.created - self._last_logged_at.get(call_site, 0) < _LOG_REPEAT_INTERVAL_SECONDS:
            return False
        self._last_logged_at[call_site] = record.created
        return True


def configure_logging(log_format: str = "plain", level: str = "info") -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.addFilter(_RepeatedLogFilter())
    fields = "%(asctime)s %(levelname)s %(name)s %(message)s"
    if log_format == "json":
        names = {"levelname": "level", "name": "logger", "asctime": "time"}
        handler.setFormatter(JsonFormatter(fields, rename_fields=names))
    else:
        handler.setFormatter(logging.Formatter(fields))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    # Only our loggers: aiokafka's debug lines contain whole requests, including points and passwords.
    logging.getLogger("stream_coreset").setLevel(level.upper())
    # faust logs each service's life cycle under the module of its class, and these have subclasses.
    for module_name in (__name__, create_faust_transport.__module__):
        logging.getLogger(module_name).setLevel(logging.WARNING)
    # It warns of each rebalance.
    logging.getLogger("aiokafka.consumer.group_coordinator").setLevel(logging.ERROR)


class _Web(Web):
    """faust's web server without faust's own pages."""

    def __init__(self, app: faust.App) -> None:
        super().__init__(app)
        self._runner = make_runner(self.web_app)

    def _enabled_blueprints(self) -> list[Any]:
        return []


class _App(faust.App):
    connection: Connection | None = None

    def _new_transport(self) -> Any:
        if self.connection is None:
            return super()._new_transport()
        return create_faust_transport(self, self.connection.create_consumer, self.connection.create_producer)

    def _new_producer_transport(self) -> Any:
        return self._new_transport()

    def _new_web(self) -> Web:
        return _Web(self)

    async def on_first_start(self) -> None:
        """faust would create directories here for its tables, which no worker has."""


class _AppWithoutKafka(_App):
    class BootStrategy(FaustBootStrategy):
        enable_kafka = False

    producer_only = True


def create_faust_app(
    name: str, http: HttpAccess | None, connection: Connection | None = None, **settings: Any
) -> faust.App:
    """Return an app for the running event loop. Without `connection`, faust opens no Kafka clients."""
    defaults: dict[str, Any] = {
        "env": {},  # or faust's environment variables would override these settings
        "web_enabled": http is not None,
        "web_in_thread": False,
        "datadir": tempfile.gettempdir(),
        "topic_disable_leader": True,
        "topic_allow_declare": False,
        "worker_redirect_stdouts": False,
    }
    if http is not None:
        defaults |= {"web_bind": http.host, "web_host": http.host, "web_port": http.port}
    if connection is not None:
        defaults["broker"] = [f"kafka://{address}" for address in connection.addresses]
    app_class = _AppWithoutKafka if connection is None else _App
    app = app_class(name, loop=asyncio.get_running_loop(), **defaults | settings)
    app.connection = connection
    return app


def get_web_application(app: faust.App) -> web.Application:
    """Return the aiohttp application to which routes are added."""
    return cast(Web, app.web).web_app


class _Worker(faust.Worker):
    """Turns a signal into a stop request, so that the job shuts down while the app still serves."""

    def __init__(self, app: faust.App) -> None:
        super().__init__(app, loop=app.loop, quiet=True, override_logging=False)
        self.spinner = None
        self.stopping = asyncio.Event()

    def _schedule_shutdown(self, signal: Signals) -> None:
        self.stopping.set()

    def _on_sigusr2(self) -> None:
        """mode would halt the event loop to open a debugger."""


async def run_faust_app(app: faust.App, job: Job) -> None:
    """Run the app and `job(stopping)` until SIGTERM or SIGINT, or until either ends or fails.

    The job should shut down and return once `stopping` is set. Its error is raised from here.
    """
    worker = _Worker(app)
    # Objects loaded so far are never freed. Freezing them keeps full collections from traversing them.
    gc.freeze()
    app_task = asyncio.create_task(worker.start())
    job_task = asyncio.create_task(job(worker.stopping))
    await asyncio.wait([app_task, job_task], return_when=asyncio.FIRST_COMPLETED)
    worker.stopping.set()
    try:
        await job_task
    finally:
        startup_error = app_task.exception() if app_task.done() else None
        app_task.cancel()
        await worker.stop()
    if error := startup_error or worker.crash_reason:
        raise error


async def run_monitored_app(
    name: str,
    http: HttpAccess | None,
    registry: CollectorRegistry,
    get_not_ready_reason: Callable[[], str | None],
    job: Job,
) -> None:
    """Run `job` in an app that serves only health checks and the metrics of `registry`."""
    app = create_faust_app(name, http)
    if http is not None:
        mount_monitoring(get_web_application(app), http, registry, get_not_ready_reason)
    await run_faust_app(app, job)
