"""The service's implementation of `queries.query_type.QueryContext`."""

import hashlib
from collections.abc import Awaitable, Callable, Hashable, Sequence
from functools import cached_property

from prometheus_client import Counter

from stream_coreset.periods import Duration, Instant
from stream_coreset.periods.history import select_history_panes
from stream_coreset.queries.query_type import ResultT
from stream_coreset.queries.requests import Request
from stream_coreset.queries.responses import MSGPACK
from stream_coreset.queries.types.solve import SolveResponse
from stream_coreset.queries.types.status import StatusResponse
from stream_coreset.service.query.cache import CacheKey, QueryCache
from stream_coreset.service.query.concurrency import BoundedExecutor, SingleFlight
from stream_coreset.service.query.pinned_solutions import PinnedSolutions
from stream_coreset.service.query.selection import Selection
from stream_coreset.service.query.view import View
from stream_coreset.storage.models import StoredModel

PINNED_IDLE_SECONDS = 600
# Each result counts as at least this much, which limits the entries that every new view must scan.
_MIN_RESULT_BYTES = 2**20


class Solver:
    """The solver thread, and the state that requests share. Use it from one event loop."""

    def __init__(self, executor: BoundedExecutor, solve_counter: Counter) -> None:
        self.pinned_solutions = PinnedSolutions(PINNED_IDLE_SECONDS)
        self._executor, self._solve_counter = executor, solve_counter
        self._single_flight = SingleFlight()
        self._stream_identity: object = None

    def set_view(self, view: View) -> None:
        """Unpin every solution if the stream was reset or redefined, or had rows erased."""
        if self._stream_identity != (identity := (view.epoch, view.definition, view.last_erasure_time)):
            self._stream_identity = identity
            self.pinned_solutions = PinnedSolutions(PINNED_IDLE_SECONDS)

    async def compute_once(
        self, cache: QueryCache, key: CacheKey, compute_result: Callable[[], ResultT]
    ) -> ResultT:
        def count_and_compute() -> ResultT:
            self._solve_counter.inc()
            return compute_result()

        def run_job() -> ResultT:
            return cache.get_or_compute(
                key, count_and_compute, lambda result: max(result.size_in_bytes, _MIN_RESULT_BYTES)
            )

        result: ResultT | None = cache.get_value(key)
        if result is not None:
            return result
        return await self._single_flight.run_shared(key, lambda: self._executor.run_job(run_job))


class RequestContext:
    """Resolves one request's time range and group, once, against one view."""

    def __init__(
        self, request: Request, view: View, solver: Solver, model: StoredModel | None = None
    ) -> None:
        self._model = model
        self._request, self._view, self._solver = request, view, solver
        self._compared_ranges: tuple[Selection, Selection] | None = None
        self._history: list[Selection] | None = None

    @cached_property
    def selection(self) -> Selection:
        return self._view.select(self._request.since, self._request.until, self._request.group)

    def select_compared_ranges(
        self, earlier_since: Instant | None, earlier_until: Instant | None, offset: Duration | None
    ) -> tuple[Selection, Selection]:
        if self._compared_ranges is None:
            request = self._request
            self._compared_ranges = self._view.select_compared_ranges(
                request.since, request.until, earlier_since, earlier_until, offset, request.group
            )
            self.selection = self._compared_ranges[1]
        return self._compared_ranges

    def select_history(self, window_count: int) -> tuple[list[Selection], Selection]:
        if self._history is None:
            request, view = self._request, self._view
            covers, window = select_history_panes(
                view.require_definition().settings,
                view.event_times,
                request.since,
                request.until,
                window_count,
            )
            self._history = [view.select_range(cover, request.group) for cover in covers]
            self.selection = view.select_range(window, request.group)
        return self._history, self.selection

    def count_groups(self) -> int:
        return sum(len(snapshot.groups) for snapshot in self._view.snapshots)

    def get_model(self) -> StoredModel | None:
        return self._model

    def get_status(self) -> StatusResponse:
        return self._view.status(self._request.since, self._request.until, self._request.group)

    def run_solver(
        self, parameters: object, selections: Sequence[Selection], compute_result: Callable[[], ResultT]
    ) -> Awaitable[ResultT]:
        keys = tuple(selection.cache_key for selection in selections)
        sections = keys[0].sections if len(keys) == 1 else frozenset().union(*(key.sections for key in keys))
        digest = hashlib.sha256(MSGPACK.encode(parameters)).digest()
        return self._solver.compute_once(
            selections[0].cache, CacheKey(sections, (keys, digest)), compute_result
        )

    def pin_solution(
        self, key: Hashable, solve: Callable[[SolveResponse | None], Awaitable[SolveResponse]]
    ) -> Awaitable[SolveResponse]:
        request = self._request
        scoped_key = key, request.since, request.until, request.group
        return self._solver.pinned_solutions.get_or_solve(scoped_key, request.after, solve)
