"""Deadlines and cooperative cancellation for long computations.

A deadline is a value of `read_clock`, after which a solver returns its best result so far.
Cancellation abandons the computation, which raises `Cancelled` at its next check.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from stream_coreset.errors import CoresetError

_cancel_event: ContextVar[threading.Event | None] = ContextVar("cancel_event", default=None)


class PausableClock:
    """A monotonic clock that stands still from `pause` to the matching `resume`. Pauses may overlap."""

    def __init__(self) -> None:
        self._lock, self._pause_count = threading.Lock(), 0
        self._offset = self._paused_at = 0.0

    def read_seconds(self) -> float:
        with self._lock:
            return self._paused_at if self._pause_count else time.monotonic() - self._offset

    def pause(self) -> None:
        with self._lock:
            if not self._pause_count:
                self._paused_at = time.monotonic() - self._offset
            self._pause_count += 1

    def resume(self) -> None:
        with self._lock:
            self._pause_count -= 1
            self._offset = time.monotonic() - self._paused_at


# Paused while a kernel compiles, or a first run would spend its time limit on that and return poor centres.
solver_clock = PausableClock()
read_clock = solver_clock.read_seconds


class Cancelled(CoresetError):
    """The event passed to `cancel_on` was set."""


@contextmanager
def cancel_on(event: threading.Event) -> Iterator[None]:
    """Make read-only computations in this block raise `Cancelled` soon after `event` is set."""
    token = _cancel_event.set(event)
    try:
        yield
    finally:
        _cancel_event.reset(token)


def raise_if_cancelled() -> None:
    if (event := _cancel_event.get()) is not None and event.is_set():
        raise Cancelled("the computation was cancelled")


def is_expired(deadline: float) -> bool:
    """Return whether `deadline` has passed. Raises `Cancelled` if the computation was cancelled."""
    raise_if_cancelled()
    return read_clock() > deadline
