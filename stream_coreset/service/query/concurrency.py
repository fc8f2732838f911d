"""Limits on the requests and jobs that a query worker accepts."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from stream_coreset.deadline import cancel_on
from stream_coreset.errors import Overloaded

SMALL_MESSAGE_BYTES = 64 * 1024

T = TypeVar("T")


class AdmissionLimit:
    """Limits in-flight messages by count and by total size. Large messages cannot shut out small ones."""

    def __init__(self, description: str, max_requests: int, max_bytes: int) -> None:
        self.request_count = 0
        self._description = description
        self._byte_count = 0
        self._max_requests = max_requests
        self._max_bytes = max_bytes

    @contextmanager
    def reserve(self, byte_count: int) -> Iterator[None]:
        """Count one message of `byte_count` bytes as in flight. Raises `Overloaded` at either limit."""
        if self.request_count >= self._max_requests:
            raise Overloaded(f"in-flight {self._description} reached {self._max_requests:,}; retry shortly")
        self._add_bytes(byte_count, byte_count)
        self.request_count += 1
        try:
            yield
        finally:
            self.request_count -= 1
            self._byte_count -= byte_count

    @contextmanager
    def reserve_incrementally(self) -> Iterator[Callable[[int], None]]:
        """Yield a function that reserves bytes for each chunk of a message whose size is unknown."""
        reserved_bytes = 0

        def reserve_chunk(byte_count: int) -> None:
            nonlocal reserved_bytes
            self._add_bytes(byte_count, reserved_bytes + byte_count)
            reserved_bytes += byte_count

        try:
            yield reserve_chunk
        finally:
            self._byte_count -= reserved_bytes

    def _add_bytes(self, byte_count: int, message_bytes: int) -> None:
        if message_bytes > SMALL_MESSAGE_BYTES and self._byte_count + byte_count > self._max_bytes:
            raise Overloaded(
                f"in-flight {self._description} reached {self._max_bytes:,} bytes; retry shortly"
            )
        self._byte_count += byte_count


class BoundedExecutor:
    """A thread pool with a bounded queue. Cancelling the caller cancels its job, queued or running."""

    def __init__(self, name: str, thread_count: int, max_jobs: int) -> None:
        self._name = name
        self._thread_pool = ThreadPoolExecutor(thread_count, thread_name_prefix=name)
        self._max_jobs = max_jobs
        self._job_count = 0

    async def run_job(self, job: Callable[[], T]) -> T:
        if self._job_count >= self._max_jobs:
            raise Overloaded(f"the {self._name} queue reached {self._max_jobs} jobs; retry shortly")
        abandoned = threading.Event()

        def run_cancellable() -> T:
            with cancel_on(abandoned):
                return job()

        self._job_count += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread_pool, run_cancellable)
        finally:
            abandoned.set()
            self._job_count -= 1

    def close(self) -> None:
        self._thread_pool.shutdown(wait=False, cancel_futures=True)


@dataclass
class _SharedTask:
    task: asyncio.Future[Any]
    waiter_count: int = 0


class SingleFlight:
    """Concurrent callers with one key share one task, which is cancelled when the last of them leaves."""

    def __init__(self) -> None:
        self._tasks: dict[Hashable, _SharedTask] = {}

    async def run_shared(self, key: Hashable, start_task: Callable[[], Awaitable[T]]) -> T:
        if (shared := self._tasks.get(key)) is None:
            shared = self._tasks[key] = _SharedTask(asyncio.ensure_future(start_task()))
        shared.waiter_count += 1
        try:
            result: T = await asyncio.shield(shared.task)
            return result
        finally:
            shared.waiter_count -= 1
            if shared.waiter_count == 0:
                shared.task.cancel()
                del self._tasks[key]
