"""The roles of one stream inside a `serve` process."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial

from aiokafka.errors import KafkaError

from stream_coreset.errors import CoresetError
from stream_coreset.kafka.connection import stop_client
from stream_coreset.workers.faust_app import Job
from stream_coreset.workers.ingest.context import IngestOptions, create_retry_policy
from stream_coreset.workers.ingest.worker import IngestWorker
from stream_coreset.workers.label.context import LabelOptions
from stream_coreset.workers.label.worker import LabelWorker
from stream_coreset.workers.query_role import QueryRole
from stream_coreset.workers.serve.metrics import CombinedCollector
from stream_coreset.workers.tasks import run_until_stopped

RESTART_DELAY_SECONDS = 30

log = logging.getLogger("stream_coreset.serve")

# Tasks inherit it, so that log lines can name their stream.
current_stream_name: ContextVar[str | None] = ContextVar("current_stream_name", default=None)


@dataclass(frozen=True)
class ServedStreamOptions:
    ingest: IngestOptions
    kafka_requests: bool = True
    label: LabelOptions | None = None


class ServedStream:
    """Runs a stream's roles. `failures` holds, by role, the error of each that awaits a restart."""

    def __init__(self, options: ServedStreamOptions, url: str) -> None:
        self.name, self.url = options.ingest.names.stream, url
        self.query = QueryRole(options.ingest.connection, options.ingest.names, url)
        self.failures: dict[str, str] = {}
        self._options = options
        self._workers: dict[str, IngestWorker | LabelWorker] = {}
        self.query.service.metrics.registry.register(
            CombinedCollector(lambda: [({}, worker.metrics.registry) for worker in self._workers.values()])
        )

    def get_not_ready_reason(self) -> str | None:
        reasons = {role: worker.get_not_ready_reason() for role, worker in self._workers.items()}
        reasons |= {"query": self.query.service.get_not_ready_reason()}
        reasons = self.failures | {role: text for role, text in reasons.items() if role not in self.failures}
        return next((f"{role}: {reason}" for role, reason in reasons.items() if reason), None)

    async def run(self, stopping: asyncio.Event, restart_failed_roles: bool) -> None:
        """Run until `stopping` is set. Without `restart_failed_roles`, a failure sets it and is raised."""
        jobs: dict[str, Job] = {
            "ingest": partial(self._run_worker, "ingest", lambda: IngestWorker(self._options.ingest)),
            "query": self.query.follow_stream,
        }
        if label_options := self._options.label:
            jobs["label"] = partial(self._run_worker, "label", partial(LabelWorker, label_options))
        if self._options.kafka_requests:
            jobs["requests"] = lambda stopping: run_until_stopped(stopping, self._answer_requests())
        if restart_failed_roles:
            current_stream_name.set(self.name)
            jobs = {role: partial(self._supervise_role, role, job) for role, job in jobs.items()}
        tasks = [asyncio.create_task(job(stopping)) for job in jobs.values()]
        finished, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        stopping.set()
        await asyncio.gather(*tasks, return_exceptions=True)
        for task in (*finished, *tasks):
            task.result()

    async def _run_worker(
        self, role: str, create_worker: Callable[[], IngestWorker | LabelWorker], stopping: asyncio.Event
    ) -> None:
        worker = self._workers[role] = create_worker()
        await worker.run(stopping)

    async def _supervise_role(self, role: str, job: Job, stopping: asyncio.Event) -> None:
        while not stopping.is_set():
            try:
                self.failures.pop(role, None)
                await job(stopping)
            except Exception as error:
                self.failures[role] = str(error) or repr(error)
                is_expected = isinstance(error, CoresetError | KafkaError | OSError)
                message = "%s failed, and restarts in %d s: %s"
                log.error(message, role, RESTART_DELAY_SECONDS, error, exc_info=not is_expected)
                with suppress(TimeoutError):
                    await asyncio.wait_for(stopping.wait(), RESTART_DELAY_SECONDS)

    async def _answer_requests(self) -> None:
        await self.query.ensure_request_topics()
        await create_retry_policy()(self._consume_requests)

    async def _consume_requests(self) -> None:
        """Share the queries topic with any query workers. A faust app could join only one stream's group."""
        connection, names = self._options.ingest.connection, self._options.ingest.names
        async with AsyncExitStack() as stack:
            producer = connection.create_producer()
            stack.push_async_callback(stop_client, producer)
            consumer = connection.create_consumer(
                group_id=names.query_group,
                auto_offset_reset="earliest",
                enable_auto_commit=True,
                heartbeat_interval_ms=1000,
                fetch_max_wait_ms=2000,
                metadata_max_age_ms=5000,
            )
            stack.push_async_callback(stop_client, consumer)
            await producer.start()
            await consumer.start()
            consumer.subscribe([names.queries])
            async for message in consumer:
                await self.query.dispatch_request(message, producer.send_and_wait)
