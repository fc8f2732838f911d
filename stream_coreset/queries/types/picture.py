"""The `picture` query: a solve, and the coreset projected onto a plane for the dashboard."""

from collections.abc import Awaitable
from typing import Annotated

from msgspec import Meta
from msgspec.structs import asdict

from stream_coreset.errors import InvalidInput
from stream_coreset.queries.picture import Axes, Mark, Picture, RowPage
from stream_coreset.queries.query_type import QueryContext, QueryType, WorkEstimate
from stream_coreset.queries.requests import ExemplarCount, Row
from stream_coreset.queries.solutions import SavedSolution, add_stream_defaults, read_saved_solution
from stream_coreset.queries.types.solve import (
    SolveRequest,
    SolveResponse,
    SolveResult,
    count_solved_clusters,
    solve_cached,
)
from stream_coreset.queries.work import WORK_PER_OUTPUT_NUMBER, count_saved_clusters, estimate_row_width
from stream_coreset.settings import MAX_CENTERS, MAX_DIMENSIONS

MAX_MARKS = 100
_ClusterId = Annotated[int, Meta(ge=0, lt=2**53)]
_ColumnIndex = Annotated[int, Meta(ge=0, lt=MAX_DIMENSIONS)]


class PictureRequest(SolveRequest, kw_only=True):
    """Solve, and project the coreset onto `axes`, or onto the two coordinates in `columns`.

    `axes` are two stored columns; "pca", the principal plane, aligned with `plane`; or "auto", which is the
    features' own columns if there are at most two. `solution` replaces the solve; with `measure`, its
    weights and costs become those of the selected rows. `match` passes its ids on to the clusters that
    persist but, unlike `previous`, does not affect the solve. `cluster_ids` renames the clusters in order.
    `marks` are centres or records to project, and `page` selects rows to list.
    """

    n: ExemplarCount = 5
    columns: tuple[_ColumnIndex, _ColumnIndex] | None = None
    plane: Annotated[list[Row], Meta(min_length=2, max_length=2)] | None = None
    axes: Axes = "pca"
    solution: SavedSolution | None = None
    measure: bool = False
    match: SavedSolution | None = None
    cluster_ids: Annotated[list[_ClusterId], Meta(max_length=MAX_CENTERS)] | None = None
    marks: Annotated[list[Mark], Meta(max_length=MAX_MARKS)] = []  # noqa: RUF012
    page: RowPage | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cluster_ids and len(set(self.cluster_ids)) < len(self.cluster_ids):
            raise InvalidInput("`cluster_ids` must be distinct")


class PictureResponse(SolveResponse, kw_only=True):
    """The clusters, and what the dashboard draws of them."""

    picture: Picture


def estimate_work(request: PictureRequest, context: QueryContext) -> WorkEstimate:
    selection = context.selection
    center_count = count_solved_clusters(request.k, request.previous, selection)
    for field, saved in (("solution", request.solution), ("match", request.match)):
        if saved is not None:
            center_count = max(center_count, count_saved_clusters(field, saved, selection))
    row_count = max(selection.max_row_count, estimate_row_width(selection.definition.layout))
    page_row_count = request.page.limit if request.page else 0
    exemplar_work = center_count * request.n * WORK_PER_OUTPUT_NUMBER
    return WorkEstimate(
        row_count * (center_count + WORK_PER_OUTPUT_NUMBER) + exemplar_work, center_count + page_row_count
    )


def solve_unless_given(request: PictureRequest, context: QueryContext) -> Awaitable[SolveResult] | None:
    return solve_cached(request, context) if request.solution is None else None


def run_query(request: PictureRequest, context: QueryContext, result: SolveResult | None) -> PictureResponse:
    from stream_coreset.queries.projection import build_picture, measure_clusters
    from stream_coreset.summary.relabelling import inherit_cluster_ids, rename_clusters

    selection = context.selection
    if result is None:
        assert request.solution is not None
        solution = read_saved_solution("solution", request.solution, selection.definition)
        if request.measure:
            solution = measure_clusters(selection.coreset(), solution, request.where)
        result = SolveResult(solution, time_limited=False)
    solution = add_stream_defaults(result.solution, selection.definition)
    if request.match is not None:
        solution = inherit_cluster_ids(
            solution, read_saved_solution("match", request.match, selection.definition)
        )
    elif request.cluster_ids is not None:
        solution = rename_clusters(solution, request.cluster_ids)
    result = result._replace(solution=solution)
    picture = build_picture(
        selection.coreset(),
        solution,
        request.n,
        request.columns,
        request.plane,
        axes=request.axes,
        marks=request.marks,
        page=request.page,
    )
    return PictureResponse(picture=picture, **asdict(result.build_response(selection)))


PICTURE = QueryType(
    name="picture",
    request_type=PictureRequest,
    response_type=PictureResponse,
    estimate_work=estimate_work,
    prepare_query=solve_unless_given,
    run_query=run_query,
    generates_command=False,
)
