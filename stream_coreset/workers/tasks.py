"""Running a worker's concurrent tasks, and ending its process."""

import asyncio
import logging
import os
import threading
from collections.abc import Collection, Coroutine
from typing import Any

_CANCEL_TIMEOUT_SECONDS = 2
_EXIT_TIMEOUT_SECONDS = 5

log = logging.getLogger(__name__)


class TaskSupervisor:
    """A worker's running `tasks`. The result of `failure` is the first error of any of them."""

    def __init__(self) -> None:
        self.tasks: set[asyncio.Task[None]] = set()
        self.failure: asyncio.Future[BaseException] = asyncio.Future()

    def spawn_task(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def handle_task_exit(task: asyncio.Task[None]) -> None:
            self.tasks.remove(task)
            # An unrequested cancellation would silently leave a partition unread.
            cancellation_error = None if task.cancelling() else RuntimeError(f"{work} was cancelled")
            error = cancellation_error if task.cancelled() else task.exception()
            if error and not self.failure.done():
                self.failure.set_result(error)

        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(handle_task_exit)
        return task


async def run_until_stopped(stopping: asyncio.Event, *jobs: Coroutine[Any, Any, object]) -> None:
    """Run `jobs` until `stopping` is set or one of them ends, then cancel the rest. Raises a job's error."""
    tasks = [asyncio.create_task(job) for job in (stopping.wait(), *jobs)]
    try:
        finished, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel_tasks(tasks)
    for task in finished:
        task.result()


async def cancel_tasks(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Cancel `tasks`, and wait for them to end. Their errors are discarded."""
    # Before Python 3.12, the `wait_for` inside aiokafka can swallow a cancellation.
    while pending := [task for task in tasks if task.cancel()]:
        await asyncio.wait(pending, timeout=_CANCEL_TIMEOUT_SECONDS)
    await asyncio.gather(*tasks, return_exceptions=True)


def schedule_forced_exit(error: BaseException | None) -> None:
    """Exit soon at the latest. A long solve, or faust without a broker, would delay a normal exit."""

    def force_exit() -> None:
        log.warning("shutdown timed out, exiting%s", f", after: {error}" if error else "")
        os._exit(1 if error else 0)

    watchdog = threading.Timer(_EXIT_TIMEOUT_SECONDS, force_exit)
    watchdog.daemon = True
    watchdog.start()
