"""The `coreset` query: the weighted rows themselves."""

from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from stream_coreset.queries.query_type import QueryContext, QueryType, WorkEstimate
from stream_coreset.queries.requests import Request, ResponseFormat
from stream_coreset.queries.responses import FloatArray, Matrix, Response, describe_field
from stream_coreset.queries.tables import get_records
from stream_coreset.queries.work import WORK_PER_OUTPUT_NUMBER
from stream_coreset.schema.encoding import FeatureEncoding
from stream_coreset.settings import MAX_SIZE


class CoresetRequest(Request, kw_only=True):
    """Return the weighted rows; at most `size` of them, if that is given."""

    size: Annotated[int, Meta(ge=1, le=MAX_SIZE)] | None = None
    format: ResponseFormat = "json"


class CoresetResponse(Response, kw_only=True):
    """Sampled input rows, each with the weight that it represents."""

    points: Matrix
    weights: FloatArray
    ids: list[int | str]
    records: Annotated[list[dict[str, Any]] | None, describe_field("With features, the raw rows.")] = None
    encoding: Annotated[FeatureEncoding | None, describe_field("It maps `records` to `points`.")] = None


def estimate_work(request: CoresetRequest, context: QueryContext) -> WorkEstimate:
    row_count = context.selection.max_row_count
    if request.size is None or request.size >= row_count:
        return WorkEstimate(0, row_count)
    return WorkEstimate(row_count * WORK_PER_OUTPUT_NUMBER, request.size)


def run_query(request: CoresetRequest, context: QueryContext, _: None) -> CoresetResponse:
    coreset = context.selection.coreset()
    if request.size is not None and request.size < len(coreset):
        coreset = coreset.reduced(request.size)
    return CoresetResponse(
        points=coreset.points,
        weights=coreset.weights,
        ids=coreset.ids.tolist(),
        records=None if coreset.records is None else get_records(coreset, np.arange(len(coreset))),
        encoding=coreset.encoding,
        **context.selection.get_coverage(),
    )


CORESET = QueryType(
    name="coreset",
    request_type=CoresetRequest,
    response_type=CoresetResponse,
    estimate_work=estimate_work,
    run_query=run_query,
    http_method="GET",
    generates_command=False,
)
