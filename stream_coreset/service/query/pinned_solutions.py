"""Pinned solutions, which keep a caller's labels stable across `assign` requests."""

from collections.abc import Awaitable, Callable, Hashable, Sequence

from cachetools import TTLCache

from stream_coreset.queries.requests import Position
from stream_coreset.queries.responses import MAX_RESPONSE_NUMBERS
from stream_coreset.queries.types.solve import SolveResponse
from stream_coreset.service.query.view import describe_pending_offsets

_OVERHEAD_NUMBERS = 1_000


class PinnedSolutions:
    """Keeps each solution until it has been unused for `idle_seconds`. Use it from one event loop."""

    def __init__(self, idle_seconds: float) -> None:
        self._solutions: TTLCache[Hashable, SolveResponse] = TTLCache(
            2 * MAX_RESPONSE_NUMBERS,
            idle_seconds,
            getsizeof=lambda solution: solution.centers.size + _OVERHEAD_NUMBERS,
        )

    def unpin_solution(self, key: Hashable) -> None:
        self._solutions.pop(key, None)

    async def get_or_solve(
        self,
        key: Hashable,
        after: Sequence[Position],
        solve: Callable[[SolveResponse | None], Awaitable[SolveResponse]],
    ) -> SolveResponse:
        """Return the pinned solution. If it lacks points in `after`, renew it with `solve(previous)`."""
        pinned = self._solutions.get(key)
        if pinned is None or describe_pending_offsets(pinned.partitions, after):
            renewed = await solve(pinned)
            pinned = self._solutions.get(key)  # a concurrent call may have pinned one meanwhile
            if pinned is None or describe_pending_offsets(pinned.partitions, after):
                pinned = renewed
        self._solutions[key] = pinned  # restarts the idle timeout
        return pinned
