"""The `estimate_share`, `estimate_mean` and `estimate_quantile` queries."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta

from stream_coreset.queries.query_type import QueryContext, QueryType, RequestT, WorkEstimate
from stream_coreset.queries.requests import Filter, Request
from stream_coreset.queries.responses import Response, describe_field, replace_infinity

if TYPE_CHECKING:
    from stream_coreset.summary.coreset import Coreset
    from stream_coreset.summary.results import Estimate

_Column = Annotated[str, Meta(max_length=1_024, description="A stored column of numbers or times.")]


class ShareRequest(Request, kw_only=True):
    """Estimate the fraction of the rows that pass a filter."""

    where: Filter


class MeanRequest(Request, kw_only=True):
    """Estimate the mean of a column, skipping nulls."""

    column: _Column
    where: Filter | None = None


class QuantileRequest(Request, kw_only=True):
    """Estimate a quantile of a column, skipping nulls."""

    column: _Column
    q: Annotated[float, Meta(ge=0, le=1, description="From 0 to 1; 0.99 is the 99th percentile.")]
    where: Filter | None = None


class EstimateResponse(Response, kw_only=True):
    """The estimate `value`, and its 95% interval from `low` to `high`. `count` is before the filter."""

    value: float
    low: Annotated[float | None, describe_field("Null if the sample gives no lower bound.")]
    high: Annotated[float | None, describe_field("Null if the sample gives no upper bound.")]
    exact: Annotated[bool, describe_field("Whether the summary holds every row, so there is no error.")]


def _define_estimate(
    name: str,
    request_type: type[RequestT],
    compute_estimate: Callable[["Coreset", RequestT], "Estimate"],
) -> QueryType[RequestT, EstimateResponse]:
    def run_query(request: RequestT, context: QueryContext, _: Any) -> EstimateResponse:
        estimate = compute_estimate(context.selection.coreset(), request)
        return EstimateResponse(
            value=estimate.value,
            low=replace_infinity(estimate.low),
            high=replace_infinity(estimate.high),
            exact=estimate.is_exact,
            **context.selection.get_coverage(),
        )

    return QueryType(
        name=name,
        request_type=request_type,
        response_type=EstimateResponse,
        estimate_work=lambda _, context: WorkEstimate(context.selection.max_row_count),
        run_query=run_query,
        positional_fields=request_type.__struct_fields__[len(Request.__struct_fields__) :],
        reads_records=True,
    )


SHARE = _define_estimate(
    "estimate_share", ShareRequest, lambda coreset, request: coreset.estimate_share(request.where)
)
MEAN = _define_estimate(
    "estimate_mean",
    MeanRequest,
    lambda coreset, request: coreset.estimate_mean(request.column, request.where),
)
QUANTILE = _define_estimate(
    "estimate_quantile",
    QuantileRequest,
    lambda coreset, request: coreset.estimate_quantile(request.column, request.q, request.where),
)
