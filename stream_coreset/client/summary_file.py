"""A client that runs its queries in process, on a summary file."""

from collections.abc import AsyncIterator
from pathlib import Path

from stream_coreset.client.asynchronous import AsyncClient
from stream_coreset.client.blocking import Client
from stream_coreset.client.subscription import SnapshotSubscription
from stream_coreset.queries.query_type import ResponseT
from stream_coreset.queries.requests import MAX_TIMEOUT, Request
from stream_coreset.service.embedded import build_stream_view
from stream_coreset.service.query.handler import QueryService
from stream_coreset.service.query.view import View
from stream_coreset.storage.summary import load_stream


class SummaryFileClient(Client):
    """A `Client` whose query methods read the summary file at `path`. It cannot produce."""

    def __init__(self, path: Path) -> None:
        view = build_stream_view(load_stream(path.read_bytes(), str(path)), path.name)
        client = AsyncClient.__new__(AsyncClient)
        # The first query on a machine compiles the kernels, which can exceed the default timeout.
        client._set_transports(_InProcessTransport(view), _FixedView(view), MAX_TIMEOUT)
        self._start_event_loop(client)


class _InProcessTransport:
    def __init__(self, view: View) -> None:
        self._service = QueryService()
        self._service.set_view(view)

    async def send_request(self, request: Request, response_type: type[ResponseT]) -> ResponseT:
        response: ResponseT = await self._service.run_query(request)
        return response

    async def close(self) -> None:
        self._service.close()


class _FixedView(SnapshotSubscription):
    def __init__(self, view: View) -> None:
        self._view, self._timeout = view, MAX_TIMEOUT

    async def iterate_views(self) -> AsyncIterator[View]:
        yield self._view

    async def close(self) -> None:
        pass
