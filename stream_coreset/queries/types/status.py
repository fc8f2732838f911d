"""The `status` query: what the summary covers, and how it was built."""

from typing import Annotated

import msgspec

from stream_coreset.formats.messages.layout import Layout
from stream_coreset.queries.query_type import QueryContext, QueryType, WorkEstimate
from stream_coreset.queries.requests import Request
from stream_coreset.queries.responses import AppliedOperation, Response, describe_field
from stream_coreset.settings import Settings

_WORK_PER_GROUP = 2e4


class StatusRequest(Request, kw_only=True):
    """Report what the summary covers, and how it was built."""


class GroupCount(msgspec.Struct, frozen=True):
    name: str
    count: int


class PaneRetention(msgspec.Struct, frozen=True):
    """Ranges that start at `since` or later can be answered to the nearest `pane`."""

    pane: str
    since: str


class PartitionLag(msgspec.Struct, frozen=True):
    partition: int
    messages: int | None


class StatusResponse(Response, kw_only=True):
    """What the summary covers. The stream's definition is null until a snapshot is published."""

    name: str
    topic: str | None
    settings: Settings | None
    dimensions: int | None
    layout: Layout | None
    accepted: Annotated[int, describe_field("Points ever counted, in any range and group.")]
    rate: Annotated[float | None, describe_field("Points ingested per second, recently; null if unknown.")]
    rejected_by_reason: dict[str, int]
    last_rejection: Annotated[str | None, describe_field("Why one recent row was rejected.")]
    new_fields: Annotated[
        tuple[str, ...], describe_field("Fields that appeared after inference, and are not features.")
    ] = ()
    filtered: Annotated[int, describe_field("Rows excluded by the stream's `where`.")]
    skipped: Annotated[int, describe_field("Change events that add no row: updates and deletes.")] = 0
    groups: Annotated[list[GroupCount], describe_field("Each group's count in the range, largest first.")]
    oldest: Annotated[str | None, describe_field("The earliest event time, with panes or decay.")]
    newest: Annotated[str | None, describe_field("The latest event time.")]
    watermark: Annotated[str | None, describe_field("The event time that drives expiry and decay.")] = None
    late: Annotated[int, describe_field("Rows outside the retention of every pane.")] = 0
    ungrouped: Annotated[
        int, describe_field("Rows with no group name or past --max-groups, counted only overall.")
    ] = 0
    kept: list[PaneRetention]
    lag: Annotated[int | None, describe_field("Input messages not yet in a snapshot; null if unknown.")]
    lags: list[PartitionLag]
    model_version: Annotated[
        int | None, describe_field("The label workers' model, if there is one of this definition.")
    ] = None
    history: Annotated[list[AppliedOperation], describe_field("The latest ten operations of each kind.")] = []  # noqa: RUF012


def estimate_work(request: StatusRequest, context: QueryContext) -> WorkEstimate:
    return WorkEstimate(context.count_groups() * _WORK_PER_GROUP)


def run_query(request: StatusRequest, context: QueryContext, _: None) -> StatusResponse:
    status: StatusResponse = context.get_status()
    model = context.get_model()
    fitted = model.header.definition if model else None
    if model and fitted and (fitted.settings, fitted.layout) == (status.settings, status.layout):
        status.model_version = model.header.model_version
    return status


STATUS = QueryType(
    name="status",
    request_type=StatusRequest,
    response_type=StatusResponse,
    estimate_work=estimate_work,
    run_query=run_query,
    http_method="GET",
    generates_command=False,
    needs_snapshot=False,
)
