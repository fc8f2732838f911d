"""The one cache of values derived from snapshots: merged coresets and solver results."""

import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol, TypeVar

from cachetools import LRUCache, cached

T = TypeVar("T")


class CacheKey(NamedTuple):
    """Identifies a value by the snapshot sections, log chunks and parameters that it was computed from."""

    # Weak references, so that the cache keeps no replaced section alive, and can tell when a key is stale.
    sections: frozenset[weakref.ref[Any]]
    parameters: Hashable = None

    @property
    def is_stale(self) -> bool:
        return any(section() is None for section in self.sections)


class _CachedLookup(Protocol):
    def __call__(self, key: CacheKey, compute_entry: Callable[[], tuple[Any, int]]) -> tuple[Any, int]: ...


class QueryCache:
    """A thread-safe LRU cache, bounded in bytes. Concurrent callers with one key share one computation."""

    def __init__(self, max_bytes: int) -> None:
        self._entries: LRUCache[CacheKey, tuple[Any, int]] = LRUCache(
            max_bytes, getsizeof=lambda entry: entry[1]
        )
        self._lock = threading.Condition()
        self._look_up_entry: _CachedLookup = cached(
            self._entries, key=lambda key, _: key, condition=self._lock
        )(lambda _, compute_entry: compute_entry())

    @property
    def size_in_bytes(self) -> float:
        return self._entries.currsize

    def __contains__(self, key: CacheKey) -> bool:
        return key in self._entries

    def get_value(self, key: CacheKey) -> Any:
        """Return the cached value, or None. Never waits for a computation."""
        with self._lock:
            return self._entries.get(key, (None, 0))[0]

    def get_or_compute(
        self, key: CacheKey, compute_value: Callable[[], T], measure_bytes: Callable[[T], int]
    ) -> T:
        def compute_entry() -> tuple[T, int]:
            value = compute_value()
            return value, measure_bytes(value)

        value: T = self._look_up_entry(key, compute_entry)[0]
        return value

    def evict_stale(self) -> None:
        with self._lock:
            for key in [key for key in self._entries if key.is_stale]:
                del self._entries[key]
