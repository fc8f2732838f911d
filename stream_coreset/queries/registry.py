"""Every query type. Listing one here gives it an HTTP route, a Kafka type, a client method and a command."""

from typing import Any

from stream_coreset.queries.query_type import QueryType
from stream_coreset.queries.requests import Request
from stream_coreset.queries.types import (
    alerts,
    anomalies,
    assign,
    compare,
    coreset,
    cost,
    estimates,
    exemplars,
    lift,
    model,
    picture,
    profile,
    solve,
    status,
)

QUERY_TYPES: dict[str, QueryType[Any, Any]] = {
    query_type.name: query_type
    for query_type in (
        status.STATUS,
        coreset.CORESET,
        solve.SOLVE,
        cost.COST,
        lift.LIFT,
        assign.ASSIGN,
        exemplars.EXEMPLARS,
        profile.PROFILE,
        compare.COMPARE,
        alerts.ALERTS,
        anomalies.ANOMALIES,
        anomalies.SCORE,
        anomalies.DETECTOR,
        estimates.SHARE,
        estimates.MEAN,
        estimates.QUANTILE,
        picture.PICTURE,
        model.MODEL,
    )
}


def get_query_type(request: Request) -> QueryType[Any, Any]:
    return next(query_type for query_type in QUERY_TYPES.values() if query_type.request_type is type(request))
