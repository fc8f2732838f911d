"""The `model` query: the version that the label workers use."""

from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from stream_coreset.errors import Unavailable
from stream_coreset.queries.query_type import QueryContext, QueryType, WorkEstimate
from stream_coreset.queries.requests import Request
from stream_coreset.queries.responses import JSON, describe_field
from stream_coreset.queries.solutions import SolutionResponse, get_solution_fields
from stream_coreset.storage.solutions import decode_solution

if TYPE_CHECKING:
    from stream_coreset.summary.solution import Solution

_DETECTOR_ROW_COUNT = 100


class ModelRequest(Request, kw_only=True):
    """Get the clusters and the anomaly detector that the label workers use."""


class ModelResponse(SolutionResponse, kw_only=True):
    """The current model. It is accepted as `previous` or `solution` in later requests."""

    model_version: Annotated[int, describe_field("As in the records of NAME.labels.")]
    pinned: bool
    created: Annotated[float, describe_field("When it was fitted, in Unix seconds.")]
    detector: dict[str, Any]

    def to_solution(self) -> "Solution":
        """Return the library's `Solution`, with its `detector`."""
        return decode_solution(JSON.encode(self))


def estimate_work(request: ModelRequest, context: QueryContext) -> WorkEstimate:
    return WorkEstimate(0, context.selection.definition.settings.k + _DETECTOR_ROW_COUNT)


def run_query(request: ModelRequest, context: QueryContext, _: None) -> ModelResponse:
    model = context.get_model()
    if model is None or model.header.definition is None or (solution := model.load_solution()) is None:
        raise Unavailable("the stream has no model: is a label worker running for that name?")
    return ModelResponse(
        model_version=model.header.model_version,
        pinned=model.header.pinned,
        created=model.header.created,
        detector=msgspec.json.decode(model.document)["detector"],
        **context.selection.get_coverage() | get_solution_fields(solution),
    )


MODEL = QueryType(
    name="model",
    request_type=ModelRequest,
    response_type=ModelResponse,
    estimate_work=estimate_work,
    run_query=run_query,
    http_method="GET",
    get_solution=lambda response: response,
    reads_records=True,
)
