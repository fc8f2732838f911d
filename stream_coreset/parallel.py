"""Worker threads that survive `fork`. Kernels release the GIL, so threads run them in parallel."""

import os
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from numbers import Integral
from typing import Any, TypeVar

from stream_coreset.deadline import raise_if_cancelled
from stream_coreset.errors import InvalidInput

MAX_THREADS = 256

_T = TypeVar("_T")


class SerialExecutor:
    """Runs tasks in submission order on one background thread.

    A forked child inherits no threads, so `fork` waits for pending tasks and the child starts a new thread.
    """

    _last_task: Future[Any] | None

    def __init__(self) -> None:
        self.reset_thread()
        _serial_executors.add(self)

    def submit(self, function: Callable[..., _T], *arguments: Any) -> Future[_T]:
        self._last_task = task = self._executor.submit(function, *arguments)
        return task

    def wait_until_idle(self) -> None:
        if self._last_task is not None:
            self._last_task.exception()

    def reset_thread(self) -> None:
        self._executor = ThreadPoolExecutor(1, "coreset-reducer")
        self._last_task = None


_serial_executors: weakref.WeakSet[SerialExecutor] = weakref.WeakSet()
_default_thread_count = 1


def set_default_threads(thread_count: int | None = None) -> None:
    """Set the number of threads that distance computations use unless a stream has its own `threads`.

    None selects every core available to the process. No result depends on the thread count.
    """
    global _default_thread_count
    if thread_count is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        thread_count = min(cores or 1, MAX_THREADS)
    if not isinstance(thread_count, Integral) or not 1 <= thread_count <= MAX_THREADS:
        raise InvalidInput(f"thread_count must be an integer from 1 to {MAX_THREADS}, not {thread_count!r}")
    _default_thread_count = int(thread_count)


def get_default_threads() -> int:
    return _default_thread_count


def run_tasks(tasks: Sequence[Callable[[], object]], thread_count: int) -> None:
    """Run `tasks` on up to `thread_count` threads, the caller's included. One thread runs them in order."""
    pending = deque(tasks)

    def run_pending() -> None:
        try:
            while True:
                raise_if_cancelled()
                try:
                    task = pending.popleft()
                except IndexError:
                    return
                task()
        finally:
            pending.clear()

    workers = [_get_pool().submit(run_pending) for _ in range(min(thread_count, len(tasks)) - 1)]
    try:
        run_pending()
    finally:
        for worker in workers:
            if not worker.cancel():
                worker.result()


def run_in_ranges(function: Callable[[int, int], object], count: int, step: int, thread_count: int) -> None:
    """Call `function(start, stop)` for consecutive ranges of up to `step` indices that cover `count`."""
    if 0 < count <= step:  # A solve makes hundreds of passes that are as short as scheduling a task.
        raise_if_cancelled()
        function(0, count)
        return
    run_tasks(
        [partial(function, start, min(start + step, count)) for start in range(0, count, step)], thread_count
    )


@cache
def _get_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_THREADS, "coreset-worker")  # threads start on demand


def _wait_before_fork() -> None:
    for executor in list(_serial_executors):
        executor.wait_until_idle()


def _reset_after_fork() -> None:
    _get_pool.cache_clear()
    for executor in _serial_executors:
        executor.reset_thread()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(before=_wait_before_fork, after_in_child=_reset_after_fork)
