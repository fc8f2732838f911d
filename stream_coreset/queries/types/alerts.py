"""The `alerts` query: what appeared, surged or vanished in a window, against earlier windows."""

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Annotated, NamedTuple

from msgspec import Meta

from stream_coreset.periods.history import DEFAULT_HISTORY_WINDOWS, MAX_HISTORY_WINDOWS, MIN_HISTORY_WINDOWS
from stream_coreset.queries.query_type import CHANGES_EXIT_CODE, QueryContext, QueryType, WorkEstimate
from stream_coreset.queries.requests import FeatureNames, Request
from stream_coreset.queries.responses import Response, describe_field
from stream_coreset.queries.work import estimate_row_width
from stream_coreset.summary.detection.alert_types import MAX_ALERT_COUNT, AlertData

if TYPE_CHECKING:
    from stream_coreset.summary.detection.alert_types import Alerts

NOT_JUDGED_EXIT_CODE = 4
_DISTANCES_PER_ROW = 500
_BYTES_PER_VALUE = 100


class AlertsRequest(Request, kw_only=True):
    """Report unusual changes in a time range, compared with many earlier ranges of the same length."""

    history: Annotated[
        int,
        Meta(ge=MIN_HISTORY_WINDOWS, le=MAX_HISTORY_WINDOWS, description="How many earlier ranges to use."),
    ] = DEFAULT_HISTORY_WINDOWS
    features: FeatureNames | None = None


class AlertsResponse(Response, kw_only=True):
    """The alerts of the window, most significant first."""

    alerts: list[AlertData]
    history_count: Annotated[int, describe_field("The number of earlier windows used.")]
    has_enough_history: bool
    skip_reason: Annotated[str | None, describe_field("Why the window was not judged; null if it was.")]


class _AlertsResult(NamedTuple):
    alerts: "Alerts"
    size_in_bytes: int


def estimate_work(request: AlertsRequest, context: QueryContext) -> WorkEstimate:
    earlier, window = context.select_history(request.history)
    row_count = sum(selection.max_row_count for selection in (*earlier, window))
    return WorkEstimate(row_count * _DISTANCES_PER_ROW, 2 * MAX_ALERT_COUNT)


def detect_cached(request: AlertsRequest, context: QueryContext) -> Awaitable[_AlertsResult]:
    earlier, window = context.select_history(request.history)

    def detect_alerts() -> _AlertsResult:
        from stream_coreset.summary.detection.alerts import compute_alerts

        history = (selection.coreset() for selection in earlier)
        alerts = compute_alerts(history, window.coreset(), features=request.features)
        row_bytes = estimate_row_width(window.definition.layout) * _BYTES_PER_VALUE
        return _AlertsResult(alerts, len(alerts) * row_bytes)

    return context.run_solver(("alerts", request.features), [*earlier, window], detect_alerts)


def run_query(_: AlertsRequest, context: QueryContext, result: _AlertsResult) -> AlertsResponse:
    return AlertsResponse(
        alerts=[AlertData(**alert.get_shared_fields()) for alert in result.alerts],
        history_count=result.alerts.history_count,
        has_enough_history=result.alerts.has_enough_history,
        skip_reason=result.alerts.skip_reason,
        **context.selection.get_coverage(),
    )


def get_exit_code(response: AlertsResponse) -> int:
    return NOT_JUDGED_EXIT_CODE if response.skip_reason else CHANGES_EXIT_CODE if response.alerts else 0


ALERTS = QueryType(
    name="alerts",
    request_type=AlertsRequest,
    response_type=AlertsResponse,
    estimate_work=estimate_work,
    prepare_query=detect_cached,
    run_query=run_query,
    positional_fields=("since", "until"),
    get_exit_code=get_exit_code,
)
