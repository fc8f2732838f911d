"""The query worker: follows the snapshots, and answers over HTTP and over Kafka."""

import asyncio
import logging
import sys
from functools import partial
from typing import Any

import faust

from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.topics import StreamNames
from stream_coreset.summary.warmup import compile_worker_kernels
from stream_coreset.web.access import HttpAccess
from stream_coreset.web.api import mount_api
from stream_coreset.workers.faust_app import create_faust_app, get_web_application, run_faust_app
from stream_coreset.workers.query_role import QueryRole
from stream_coreset.workers.tasks import schedule_forced_exit

_CONSUMER_SETTINGS: dict[str, Any] = {
    # A dead worker's share of the requests goes unanswered for this long.
    "broker_session_timeout": 10,
    "broker_heartbeat_interval": 1,
    # A request sent while the workers were still joining is not missed; its deadline says if it is stale.
    "consumer_auto_offset_reset": "earliest",
    # A broker that has just restarted may report the topic absent; only a refresh corrects the assignment.
    "consumer_metadata_max_age_ms": 2_000,
    "table_standby_replicas": 0,  # selects the plain round-robin assignor
    # One compressed fetch can expand to hundreds of megabytes, so it is decoded a few records at a time.
    "broker_max_poll_records": 32,
    "stream_buffer_maxsize": 64,
    "stream_wait_empty": False,
}

log = logging.getLogger(__name__)


class QueryWorker:
    def __init__(
        self, connection: Connection, names: StreamNames, http: HttpAccess, kafka_requests: bool = True
    ) -> None:
        self._connection = connection
        self._names = names
        self._http = http
        self._kafka_requests = kafka_requests
        self._role = QueryRole(connection, names, http.url)

    async def run(self) -> None:
        """Run until SIGTERM or SIGINT. It owns the process, and may exit it forcibly."""
        async with self._connection.open_admin_client():
            pass  # An unreachable cluster is reported before the kernels load.
        if self._kafka_requests:
            await self._role.ensure_request_topics()
        log.info("loading the kernels; the first start compiles them, which can take a minute")
        compile_worker_kernels()
        if self._kafka_requests:
            app = create_faust_app(
                self._names.query_group, self._http, self._connection, **_CONSUMER_SETTINGS
            )
            self._add_agent(app)
        else:
            app = create_faust_app(self._names.query_group, self._http)
        mount_api(get_web_application(app), self._http, self._role.service)
        try:
            await run_faust_app(app, self._follow_until_stopped)
        finally:
            self._role.service.close()

    async def _follow_until_stopped(self, stopping: asyncio.Event) -> None:
        try:
            await self._role.follow_stream(stopping)
        finally:
            schedule_forced_exit(sys.exception())

    def _add_agent(self, app: faust.App) -> None:
        queries = app.topic(self._names.queries, key_serializer="raw", value_serializer="raw")

        async def answer_requests(stream: faust.StreamT[bytes]) -> None:
            send_record = partial(app.producer.send_and_wait, timestamp=None)
            async for event in stream.events():
                await self._role.dispatch_request(event.message, send_record)

        app.agent(queries, name="answer_requests")(answer_requests)
