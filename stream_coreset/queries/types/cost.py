"""The `cost` query: the cost of given centres."""

from stream_coreset.queries.clusters import CentersRequest, count_given_clusters, read_request_centers
from stream_coreset.queries.query_type import QueryContext, QueryType, WorkEstimate
from stream_coreset.queries.requests import Filter, OutlierFraction
from stream_coreset.queries.responses import Response


class CostRequest(CentersRequest, kw_only=True):
    """Estimate the cost of the given centres on all the points."""

    outliers: OutlierFraction | None = None
    where: Filter | None = None


class CostResponse(Response, kw_only=True):
    """The estimated cost `value`, and its 95% interval from `low` to `high`."""

    value: float
    low: float
    high: float


def estimate_work(request: CostRequest, context: QueryContext) -> WorkEstimate:
    selection = context.selection
    return WorkEstimate(selection.max_row_count * count_given_clusters(request, selection))


def run_query(request: CostRequest, context: QueryContext, _: None) -> CostResponse:
    selection = context.selection
    cost = selection.coreset().cost(
        read_request_centers(request, selection), request.outliers, where=request.where
    )
    return CostResponse(value=cost.value, low=cost.low, high=cost.high, **selection.get_coverage())


COST = QueryType(
    name="cost",
    request_type=CostRequest,
    response_type=CostResponse,
    estimate_work=estimate_work,
    run_query=run_query,
    positional_fields=("centers", "outliers"),
)
