"""The `solve` query: find clusters."""

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta

from stream_coreset.deadline import read_clock
from stream_coreset.errors import InvalidInput
from stream_coreset.queries.query_type import QueryContext, QueryType, Selection, WorkEstimate
from stream_coreset.queries.requests import (
    ClusterCount,
    FeatureNames,
    Filter,
    OutlierFraction,
    Request,
    ResponseFormat,
    Seed,
)
from stream_coreset.queries.responses import describe_field
from stream_coreset.queries.solutions import (
    SavedSolution,
    SolutionResponse,
    add_stream_defaults,
    get_solution_fields,
    read_saved_solution,
)
from stream_coreset.queries.work import check_work_limit, count_saved_clusters, estimate_row_width
from stream_coreset.settings import ALGORITHMS, MAX_CURVE_LENGTH, validate_choice

if TYPE_CHECKING:
    from stream_coreset.summary.solution import Solution

MAX_TIME_LIMIT = 60.0
DEFAULT_TIME_LIMIT = 10.0


class KRange(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Each k from `from` to `to`, both included."""

    first: ClusterCount = msgspec.field(name="from")
    to: ClusterCount
    step: ClusterCount = 1

    def __post_init__(self) -> None:
        if not 1 <= len(self.ks) <= MAX_CURVE_LENGTH:
            raise InvalidInput(f"a range of k must hold 1 to {MAX_CURVE_LENGTH} values, not {len(self.ks):,}")

    @property
    def ks(self) -> range:
        return range(self.first, self.to + 1, self.step)


class SolverRequest(Request, kw_only=True):
    """The fields of every request that runs the solver."""

    previous: SavedSolution | None = None
    features: FeatureNames | None = None
    where: Filter | None = None
    outliers: OutlierFraction | None = None
    # Fixed by default, so that every worker computes the same response from the same snapshots.
    seed: Seed = 0
    time_limit: Annotated[
        float,
        Meta(
            gt=0, le=MAX_TIME_LIMIT, description="Seconds after which the best solution so far is returned."
        ),
    ] = DEFAULT_TIME_LIMIT
    format: ResponseFormat = "json"


class SolveRequest(SolverRequest, kw_only=True):
    """Find the clusters, or the cost at each k of a range.

    `k` defaults to that of `previous`, whose cluster ids are kept, or else to the stream's.
    """

    k: ClusterCount | KRange | None = None
    algorithm: Annotated[
        str,
        Meta(
            max_length=64,
            description=f"The solver: {', '.join(ALGORITHMS)}.",
            extra_json_schema={"enum": list(ALGORITHMS)},
        ),
    ] = "auto"

    def __post_init__(self) -> None:
        validate_choice("`algorithm`", self.algorithm, ALGORITHMS)


class SolveResponse(SolutionResponse, kw_only=True):
    """The clusters. It is accepted as `previous` or `solution` in later requests."""

    time_limited: Annotated[bool, describe_field("Whether the solver reached its time limit.")]


class SolveResult(NamedTuple):
    solution: "Solution"
    time_limited: bool

    @property
    def size_in_bytes(self) -> int:
        return int(self.solution.centers.nbytes)

    def build_response(self, selection: Selection) -> SolveResponse:
        fields = selection.get_coverage() | get_solution_fields(
            add_stream_defaults(self.solution, selection.definition)
        )
        return SolveResponse(time_limited=self.time_limited, **fields)


def count_solved_clusters(k: int | KRange | None, saved: SavedSolution | None, selection: Selection) -> int:
    """Return the most clusters that a solve can give. Raises `TooLarge` if it exceeds the work limit."""
    default_k = stream_k = selection.definition.settings.k
    if saved is not None:
        default_k = count_saved_clusters("previous", saved, selection)
        if not any(saved.radii):  # it was solved on too few points, so the stream's k may replace its own
            default_k = max(default_k, stream_k)
    ks = k.ks if isinstance(k, KRange) else [k or default_k]
    check_work_limit("k", selection.max_row_count * sum(ks) * estimate_row_width(selection.definition.layout))
    return max(ks)


def get_solver_options(request: SolverRequest, selection: Selection) -> dict[str, Any]:
    return {
        "previous": request.previous
        and read_saved_solution("previous", request.previous, selection.definition),
        "features": request.features,
        "where": request.where,
        "outliers": request.outliers,
        "seed": request.seed,
        "time_limit": request.time_limit,
    }


def get_solver_parameters(request: SolverRequest, k: object, selection: Selection) -> tuple[object, ...]:
    """Return the values that determine a solver's result, for its cache key."""
    k = k or (None if request.previous else selection.definition.settings.k)
    return (
        k,
        request.previous,
        request.features,
        request.where,
        request.outliers,
        request.seed,
        request.time_limit,
    )


def solve_selection(request: SolveRequest, selection: Selection) -> SolveResult:
    coreset = selection.coreset()
    start_time = read_clock()
    k = request.k.ks if isinstance(request.k, KRange) else request.k
    solution = coreset.solve(k, algorithm=request.algorithm, **get_solver_options(request, selection))
    return SolveResult(solution, read_clock() - start_time >= request.time_limit)


def solve_cached(request: SolveRequest, context: QueryContext) -> Awaitable[SolveResult]:
    selection = context.selection
    parameters = "solve", request.algorithm, get_solver_parameters(request, request.k, selection)
    return context.run_solver(parameters, [selection], lambda: solve_selection(request, selection))


def estimate_work(request: SolveRequest, context: QueryContext) -> WorkEstimate:
    return WorkEstimate(0, count_solved_clusters(request.k, request.previous, context.selection))


def run_query(request: SolveRequest, context: QueryContext, result: SolveResult) -> SolveResponse:
    return result.build_response(context.selection)


SOLVE = QueryType(
    name="solve",
    request_type=SolveRequest,
    response_type=SolveResponse,
    estimate_work=estimate_work,
    prepare_query=solve_cached,
    run_query=run_query,
    positional_fields=("k", "algorithm", "outliers", "seed", "time_limit", "previous"),
    get_solution=lambda response: response,
)
