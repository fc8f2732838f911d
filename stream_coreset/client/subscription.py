"""Read the snapshots in the client, which needs no query worker."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack

from msgspec.structs import replace

from stream_coreset.client.arguments import Clusters, Names, build_request
from stream_coreset.client.rpc import translate_kafka_errors
from stream_coreset.errors import TimedOut
from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.snapshot_reader import SnapshotReader, open_snapshot_reader
from stream_coreset.kafka.topics import StreamNames
from stream_coreset.periods import Instant
from stream_coreset.queries.requests import Position
from stream_coreset.queries.solutions import read_saved_solution, to_saved_solution
from stream_coreset.queries.types.solve import SolveRequest, SolveResponse, solve_selection
from stream_coreset.service.query.selection import Selection
from stream_coreset.service.query.view import View

log = logging.getLogger(__name__)


class SnapshotSubscription:
    """One reader for all of a client's calls, so that each reads only what is new since the last."""

    def __init__(self, connection: Connection, names: StreamNames, timeout: float) -> None:
        self._connection, self._names, self._timeout = connection, names, timeout
        self._exit_stack, self._open_lock = AsyncExitStack(), asyncio.Lock()
        self._reader: SnapshotReader | None = None

    async def close(self) -> None:
        self._reader = None
        await self._exit_stack.aclose()

    async def iterate_views(self) -> AsyncIterator[View]:
        """Yield the current view, then each newer one. A slow caller skips to the latest."""
        with translate_kafka_errors():
            async with self._open_lock:
                if self._reader is None:
                    reader_context = open_snapshot_reader(self._connection, self._names)
                    self._reader = await self._exit_stack.enter_async_context(reader_context)
            reader, last_view = self._reader, None
            view = await reader.read_latest_view()
            while True:
                if view is not last_view:
                    yield (last_view := view)
                view = await reader.poll_newer_view(last_view)

    async def wait_for_view(self, after: Sequence[Position], require_all_partitions: bool) -> View:
        reason: str | None = "the snapshot topic could not be read to its end"
        views = self.iterate_views()
        try:
            async with asyncio.timeout(self._timeout):
                while reason is not None:
                    view = await anext(views)
                    reason = view.describe_pending_offsets(after) or (
                        _describe_missing_snapshots(view) if require_all_partitions else None
                    )
        except TimeoutError:
            raise TimedOut(
                f"timed out after {self._timeout:g} s: {reason}; is an ingest worker running?"
            ) from None
        return view

    async def iterate_selections(
        self, since: Instant | None, until: Instant | None, group: str | None, after: Sequence[Position]
    ) -> AsyncIterator[tuple[Selection, bool]]:
        """Yield (selection, False) for each change. After a reset, yield (the last selection, True)."""
        last: Selection | None = None
        epoch, logged_warnings = 0, set[str]()
        if after:
            await self.wait_for_view(after, require_all_partitions=True)
        async for view in self.iterate_views():
            if last is not None and (view.epoch != epoch or view.definition is None):
                yield last, True
                last = None
            missing_group = view.describe_missing_group(group)
            warnings = {*view.problems, missing_group} if missing_group else set(view.problems)
            for warning in warnings - logged_warnings:
                log.warning("%s", warning)
            logged_warnings = warnings
            if _describe_missing_snapshots(view) is None and missing_group is None:
                selection = view.select(since, until, group)
                if last is None or selection.cache_key != last.cache_key:
                    last, epoch = selection, view.epoch
                    yield selection, False


class ClusterTracker:
    """Solves successive selections, so that clusters keep their ids until a reset."""

    def __init__(
        self,
        k: int | None = None,
        previous: Clusters | None = None,
        features: Names = None,
        where: Names = None,
    ) -> None:
        # Building a request validates the arguments before any wait.
        self._request = build_request(SolveRequest, k=k, previous=previous, features=features, where=where)
        self._stream_identity: object = None

    def solve(self, selection: Selection) -> SolveResponse:
        from stream_coreset.summary.solution import get_next_k

        definition, request = selection.definition, self._request
        identity = definition, selection.get_coverage()["epoch"]
        if self._stream_identity is None and request.previous and not request.k:
            # Fixed now, or a moment with fewer distinct points than centres would lower k permanently.
            request.k = get_next_k(
                read_saved_solution("previous", request.previous, definition), definition.settings.k
            )
        previous = request.previous if self._stream_identity in (None, identity) else None
        result = solve_selection(
            replace(request, k=request.k or definition.settings.k, previous=previous), selection
        )
        response = result.build_response(selection)
        self._stream_identity, request.previous = identity, to_saved_solution(response)
        return response


def _describe_missing_snapshots(view: View) -> str | None:
    if view.definition is None:
        return f"stream {view.name} has no snapshot"
    return f"partitions {view.missing} have no snapshot" if view.missing else None
