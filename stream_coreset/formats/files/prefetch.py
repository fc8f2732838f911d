"""Runs generators on background threads, so that reading overlaps with clustering."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from typing import Generic, TypeVar

T = TypeVar("T")


class Prefetcher(Generic[T]):
    """Yields the items and errors of a generator in order. Starts at once, and buffers `count` items."""

    def __init__(self, items: Generator[T], count: int) -> None:
        self._items, self._executor = items, ThreadPoolExecutor(1, "prefetch")
        self._pending = deque(self._executor.submit(next, items, None) for _ in range(count))

    def __iter__(self) -> Iterator[T]:
        while (item := self._pending.popleft().result()) is not None:
            self._pending.append(self._executor.submit(next, self._items, None))
            yield item

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)
        self._pending.clear()
        self._items.close()


def chain_concurrently(generators: Iterable[Generator[T]], thread_count: int) -> Generator[T]:
    """Yield the items of each generator in turn, while the next `thread_count - 1` are prefetched."""
    prefetchers = (Prefetcher(generator, 2) for generator in generators)
    running = deque(islice(prefetchers, thread_count))
    try:
        while running:
            with closing(running.popleft()) as prefetcher:
                yield from prefetcher
            running.extend(islice(prefetchers, 1))
    finally:
        for prefetcher in running:
            prefetcher.close()
