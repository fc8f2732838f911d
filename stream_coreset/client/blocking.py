"""The client, for code that does not use asyncio."""

import asyncio
import functools
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar

from stream_coreset.client.asynchronous import AsyncClient
from stream_coreset.client.query_methods import ClientT
from stream_coreset.errors import CoresetError
from stream_coreset.kafka.connection import Connection
from stream_coreset.queries.registry import QUERY_TYPES
from stream_coreset.queries.requests import DEFAULT_TIMEOUT

P = ParamSpec("P")
T = TypeVar("T")


def _wrap_coroutine(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(method)
    def call_method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._run_blocking(lambda: method(self._client, *args, **kwargs))

    return call_method


def _wrap_async_generator(
    method: Callable[Concatenate[AsyncClient, P], AsyncGenerator[T]],
) -> Callable[Concatenate["Client", P], Generator[T]]:
    @functools.wraps(method)
    def iterate_items(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Generator[T]:
        # The loop closes an asynchronous generator that is dropped, or that outlives the client.
        items = method(self._client, *args, **kwargs)

        async def get_next_item() -> T:
            return await anext(items)

        with suppress(StopAsyncIteration):
            while True:
                yield self._run_blocking(get_next_item)

    return iterate_items


def add_blocking_methods(client_class: ClientT) -> ClientT:
    """Give the class a blocking method for each query type that it does not wrap itself."""
    for name in QUERY_TYPES:
        if not hasattr(client_class, name):
            setattr(client_class, name, _wrap_coroutine(getattr(AsyncClient, name)))
    return client_class


@add_blocking_methods
class Client:
    """An `AsyncClient` on its own thread, with the same arguments and methods. Threads may share it."""

    def __init__(
        self,
        brokers: str | Connection,
        topic: str,
        *,
        name: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        self._start_event_loop(AsyncClient(brokers, topic, name=name, timeout=timeout))

    def _start_event_loop(self, client: AsyncClient) -> None:
        self._client = client
        self._closing = asyncio.Event()
        self._closed = False
        loop_future: Future[asyncio.AbstractEventLoop] = Future()
        self._thread = threading.Thread(
            target=asyncio.run,
            args=[self._run_event_loop(loop_future)],
            name="stream-coreset client",
            daemon=True,
        )
        self._thread.start()
        self._loop = loop_future.result()

    create_topic = _wrap_coroutine(AsyncClient.create_topic)
    produce = _wrap_coroutine(AsyncClient.produce)
    send = _wrap_coroutine(AsyncClient.send)
    assign = _wrap_coroutine(AsyncClient.assign)
    score = _wrap_coroutine(AsyncClient.score)
    status = _wrap_coroutine(AsyncClient.status)
    coreset = _wrap_coroutine(AsyncClient.coreset)
    subscribe = _wrap_async_generator(AsyncClient.subscribe)
    views = _wrap_async_generator(AsyncClient.views)

    if TYPE_CHECKING:  # `add_blocking_methods` generates the other query methods

        def __getattr__(self, name: str) -> Callable[..., Any]: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections and stop the thread. A `with` block calls this."""
        if not self._closed:
            self._closed = True
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    async def _run_event_loop(self, loop_future: Future[asyncio.AbstractEventLoop]) -> None:
        loop_future.set_result(asyncio.get_running_loop())
        async with self._client:
            await self._closing.wait()

    def _run_blocking(self, create_coroutine: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if self._closed:
            raise CoresetError("the client is closed")
        result = asyncio.run_coroutine_threadsafe(create_coroutine(), self._loop)
        try:
            return result.result()
        except CancelledError:
            raise CoresetError("the client was closed during the call") from None
        finally:
            result.cancel()  # after Ctrl-C
