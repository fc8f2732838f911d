"""Atomic updates: neither Ctrl-C nor a failing metric function leaves a stream partly updated."""

import io
import pickle
import signal
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

import numpy as np

from stream_coreset.distance_metrics import get_metric
from stream_coreset.geometry.space import Space
from stream_coreset.settings import Settings
from stream_coreset.summary.tree.sampler import Sampler


class _Summary(Protocol):
    settings: Settings


def update_atomically(summary: _Summary) -> AbstractContextManager[None]:
    """Return a context whose changes to `summary` either complete or are rolled back."""
    return (
        _roll_back_on_failure(summary)
        if get_metric(summary.settings.metric).runs_user_code
        else _defer_interrupt()
    )


@contextmanager
def _defer_interrupt() -> Iterator[None]:
    """Defer a KeyboardInterrupt until the block ends, unless the program has its own SIGINT handler."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    deferred_signals: list[int] = []
    signal.signal(signal.SIGINT, lambda number, _: deferred_signals.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if deferred_signals:
            raise KeyboardInterrupt


@contextmanager
def _roll_back_on_failure(summary: object) -> Iterator[None]:
    """Restore `summary` if the block raises.

    The backup refers to the caller's items and metric function, since they may not be picklable.
    """
    shared_objects: list[Any] = []

    class BackupPickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            is_object_array = isinstance(value, np.ndarray) and value.dtype == object
            if not is_object_array and not isinstance(value, Sampler | Space):
                return None
            shared_objects.append(value.copy() if is_object_array else value)
            return len(shared_objects) - 1

    class BackupUnpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> Any:
            return shared_objects[index]

    BackupPickler(backup := io.BytesIO()).dump(vars(summary))
    try:
        yield
    except BaseException:
        vars(summary).update(BackupUnpickler(io.BytesIO(backup.getvalue())).load())
        raise
