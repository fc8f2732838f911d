"""The `lift` query: move centres to where the coreset's guarantee holds."""

import math
from typing import Annotated

from msgspec import Meta

from stream_coreset.errors import TooLarge
from stream_coreset.queries.clusters import CentersRequest, count_given_clusters, read_request_centers
from stream_coreset.queries.query_type import QueryContext, QueryType, WorkEstimate
from stream_coreset.queries.requests import ResponseFormat, Seed
from stream_coreset.queries.responses import describe_field
from stream_coreset.queries.solutions import SolutionResponse, add_stream_defaults, get_solution_fields
from stream_coreset.queries.work import estimate_row_width

MAX_LIFT_NUMBERS = 2**26


class LiftRequest(CentersRequest, kw_only=True):
    """Replace each centre by the mean of a few kept rows, as the papers' guarantees require."""

    epsilon: Annotated[
        float, Meta(ge=0.001, le=1, description="Each centre is the mean of ⌈3/ε⌉ coreset rows.")
    ] = 0.1
    seed: Seed | None = None
    format: ResponseFormat = "json"


class LiftResponse(SolutionResponse, kw_only=True):
    """The lifted centres, the weight nearest to each, and their cost."""

    members: Annotated[
        list[list[int | str]], describe_field("For each centre, the ids of the rows whose mean it is.")
    ]


def estimate_work(request: LiftRequest, context: QueryContext) -> WorkEstimate:
    selection = context.selection
    center_count = count_given_clusters(request, selection)
    dimensions = estimate_row_width(selection.definition.layout)
    member_count = math.ceil(3 / request.epsilon)
    if center_count * member_count * dimensions > MAX_LIFT_NUMBERS:
        raise TooLarge(f"`centers` × ⌈3/`epsilon`⌉ × dimensions may be at most {MAX_LIFT_NUMBERS:,}")
    # Choosing each member of a centre takes one pass over its cluster.
    return WorkEstimate(
        selection.max_row_count * (center_count + member_count),
        center_count + center_count * member_count // dimensions,
    )


def run_query(request: LiftRequest, context: QueryContext, _: None) -> LiftResponse:
    selection = context.selection
    coreset = selection.coreset()
    lifted = coreset.lift(
        read_request_centers(request, selection), epsilon=request.epsilon, seed=request.seed
    )
    fields = selection.get_coverage() | get_solution_fields(add_stream_defaults(lifted, selection.definition))
    return LiftResponse(members=coreset.ids[lifted.members].tolist(), **fields)


LIFT = QueryType(
    name="lift",
    request_type=LiftRequest,
    response_type=LiftResponse,
    estimate_work=estimate_work,
    run_query=run_query,
    positional_fields=("centers", "epsilon", "seed"),
)
