"""The `assign` query: label points with cluster ids."""

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from stream_coreset.queries.clusters import (
    ClusterRequest,
    build_solve_request,
    count_clusters,
    resolve_solution,
)
from stream_coreset.queries.query_type import QueryContext, QueryType, WorkEstimate
from stream_coreset.queries.requests import MAX_ROWS, Record
from stream_coreset.queries.responses import (
    MSGPACK,
    IntegerArray,
    NullableFloatArray,
    Response,
    compute_age,
    describe_field,
    get_coverage_fields,
    replace_infinity,
)
from stream_coreset.queries.solutions import TrimmingRadius, to_saved_solution
from stream_coreset.queries.tables import PackedTable, read_table, validate_input
from stream_coreset.queries.types.solve import SolveResponse, SolveResult, solve_cached
from stream_coreset.settings import MAX_DIMENSIONS, Settings

if TYPE_CHECKING:
    from stream_coreset.summary.solution import Solution


_Point = Annotated[list[float | None], Meta(min_length=1, max_length=MAX_DIMENSIONS)]
PointInput = Annotated[list[_Point | Record], Meta(max_length=MAX_ROWS)] | PackedTable


class AssignRequest(ClusterRequest, kw_only=True):
    """Label each point by `solution`, by `centers`, or else by a solve that later requests reuse.

    With no points, the response has the resolved `solution`, with which a caller can label points itself.
    """

    points: PointInput

    def __post_init__(self) -> None:
        super().__post_init__()
        self.points = validate_input("points", self.points, MAX_ROWS, allow_missing=True)


class AssignResponse(Response, kw_only=True):
    """For each point, its cluster id, or -1 for an outlier, and its distance from the centre.

    A row without the solution's only vector or location has the id -1, and a null distance.
    """

    labels: IntegerArray
    distances: NullableFloatArray
    radius: TrimmingRadius
    settings: Annotated[Settings, describe_field("The solution's settings, which define the distance.")]
    solution: Annotated[
        SolveResponse | None, describe_field("The solve used, if no clusters were given.")
    ] = None


def attach_solution(response: AssignResponse, solution: SolveResponse) -> AssignResponse:
    """Add the pinned `solution` to `response`, which takes over that solve's coverage and age."""
    coverage = get_coverage_fields(solution)
    if solution.age is not None:
        coverage["age"] = compute_age(min(partition.published for partition in solution.partitions))
    return replace(response, solution=solution, **coverage)


def estimate_work(request: AssignRequest, context: QueryContext) -> WorkEstimate:
    selection, points = context.selection, request.points
    center_count = count_clusters(request, selection)
    # On a robust stream, the trimming radius of bare centres takes a pass over the coreset.
    coreset_row_count = selection.max_row_count if selection.definition.settings.outliers else 0
    if not isinstance(points, PackedTable):  # reading a record's value is as slow as writing one
        return WorkEstimate((len(points) + coreset_row_count) * center_count, center_count + len(points))
    point_count, dimensions = points.shape
    return WorkEstimate(
        (point_count + coreset_row_count) * center_count, center_count + point_count // dimensions
    )


def pin_solution_if_needed(request: AssignRequest, context: QueryContext) -> Awaitable[SolveResponse] | None:
    if not request.needs_solve:
        return None
    request.k = request.k or context.selection.definition.settings.k

    async def renew_solution(previous: SolveResponse | None) -> SolveResponse:
        solve_request = build_solve_request(request, to_saved_solution(previous) if previous else None)
        return (await solve_cached(solve_request, context)).build_response(context.selection)

    key = MSGPACK.encode((request.k, request.features, request.where))
    return context.pin_solution(key, renew_solution)


def assign_points(solution: "Solution", points: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels and distances of `points`: a validated request field, or an array."""
    if isinstance(points, list) and not points:
        return np.empty(0, np.int64), np.empty(0)
    return solution.assign(read_points(solution, points))


def read_points(solution: "Solution", points: Any) -> Any:
    """Convert `points`, as in `assign_points`, to the input that `solution` reads."""
    dimensions, features = (
        solution.centers.shape[1],
        solution.encoding.features if solution.encoding else None,
    )
    columns = solution.columns if solution.columns and len(solution.columns) == dimensions else ()
    return read_table("points", points, columns, dimensions, features)


def run_query(request: AssignRequest, context: QueryContext, pinned: SolveResponse | None) -> AssignResponse:
    selection = context.selection
    solution = resolve_solution(request, selection, None) if pinned is None else pinned.to_solution()
    labels, distances = assign_points(solution, request.points)
    response = AssignResponse(
        labels=labels,
        distances=distances,
        radius=replace_infinity(solution.radius),
        settings=solution.settings,
        **selection.get_coverage(),
    )
    if pinned is not None:
        return attach_solution(response, pinned)
    if request.points == []:
        response.solution = SolveResult(solution, time_limited=False).build_response(selection)
    return response


ASSIGN = QueryType(
    name="assign",
    request_type=AssignRequest,
    response_type=AssignResponse,
    estimate_work=estimate_work,
    prepare_query=pin_solution_if_needed,
    run_query=run_query,
    generates_command=False,
)
