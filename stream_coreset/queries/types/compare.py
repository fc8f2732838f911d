"""The `compare` query: what changed between two time ranges."""

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta

from stream_coreset.deadline import read_clock
from stream_coreset.queries.query_type import (
    CHANGES_EXIT_CODE,
    QueryContext,
    QueryType,
    Selection,
    WorkEstimate,
)
from stream_coreset.queries.requests import ClusterCount, ShortString
from stream_coreset.queries.responses import FloatArray, Response, replace_infinity
from stream_coreset.queries.types.solve import (
    SolveResponse,
    SolveResult,
    SolverRequest,
    count_solved_clusters,
    get_solver_options,
    get_solver_parameters,
)

if TYPE_CHECKING:
    from stream_coreset.summary.drift.comparison import Comparison

_TimeValue = ShortString | float


class CompareRequest(SolverRequest, kw_only=True):
    """Report how the clusters of a time range differ from those of one earlier range.

    By default, the earlier range is the one of equal length just before.
    """

    offset: (
        Annotated[_TimeValue, Meta(description="Compare with the range that is this much earlier, as 7d.")]
        | None
    ) = None
    earlier_since: Annotated[_TimeValue, Meta(description="The start of the earlier range.")] | None = None
    earlier_until: Annotated[_TimeValue, Meta(description="The end of the earlier range.")] | None = None
    k: ClusterCount | None = None


class Ratio(msgspec.Struct, frozen=True):
    """On the later points, the earlier centres' cost over the later centres' cost. Null is infinite."""

    value: float | None
    low: float | None
    high: float | None


class Change(msgspec.Struct, kw_only=True, eq=False):
    kind: Literal["appeared", "vanished", "moved", "reweighted"]
    id: int
    center: FloatArray
    center_values: dict[str, Any] | None = None
    share_before: float
    share_after: float
    distance: float
    importance: float = 0.0


class CompareResponse(Response, kw_only=True):
    """What changed. `count`, `since` and `until` are the later range's; the two solutions share ids."""

    ratio: Ratio
    changes: list[Change]
    earlier: SolveResponse
    later: SolveResponse


class CompareResult(NamedTuple):
    comparison: "Comparison"
    time_limited: bool

    @property
    def size_in_bytes(self) -> int:
        return int(self.comparison.earlier.centers.nbytes + self.comparison.later.centers.nbytes)


def estimate_work(request: CompareRequest, context: QueryContext) -> WorkEstimate:
    cluster_count = max(
        count_solved_clusters(request.k, request.previous, selection)
        for selection in _select_ranges(request, context)
    )
    return WorkEstimate(0, 3 * cluster_count)  # two solutions and the changes


def compare_cached(request: CompareRequest, context: QueryContext) -> Awaitable[CompareResult]:
    earlier, later = _select_ranges(request, context)

    def compare_ranges() -> CompareResult:
        from stream_coreset.summary.drift.comparison import compare

        coresets = earlier.coreset(), later.coreset()
        start_time = read_clock()
        comparison = compare(*coresets, request.k, **get_solver_options(request, later))
        return CompareResult(comparison, read_clock() - start_time >= request.time_limit)

    parameters = "compare", get_solver_parameters(request, request.k, later)
    return context.run_solver(parameters, [earlier, later], compare_ranges)


def run_query(request: CompareRequest, context: QueryContext, result: CompareResult) -> CompareResponse:
    earlier, later = _select_ranges(request, context)
    comparison, ratio = result.comparison, result.comparison.ratio
    coverage = later.get_coverage()
    coverage["metric"] = comparison.later.settings.metric
    return CompareResponse(
        ratio=Ratio(*map(replace_infinity, (ratio.value, ratio.low, ratio.high))),
        changes=[
            Change(**{name: getattr(change, name) for name in Change.__struct_fields__})
            for change in comparison.changes
        ],
        earlier=SolveResult(comparison.earlier, result.time_limited).build_response(earlier),
        later=SolveResult(comparison.later, result.time_limited).build_response(later),
        **coverage,
    )


def _select_ranges(request: CompareRequest, context: QueryContext) -> tuple[Selection, Selection]:
    return context.select_compared_ranges(request.earlier_since, request.earlier_until, request.offset)


COMPARE = QueryType(
    name="compare",
    request_type=CompareRequest,
    response_type=CompareResponse,
    estimate_work=estimate_work,
    prepare_query=compare_cached,
    run_query=run_query,
    positional_fields=("since", "until"),
    get_solution=lambda response: response.later,
    get_exit_code=lambda response: CHANGES_EXIT_CODE if response.changes else 0,
)
