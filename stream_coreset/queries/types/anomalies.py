"""The `detector`, `score` and `anomalies` queries, which share one cached detector."""

from collections.abc import Awaitable
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta

from stream_coreset.queries.query_type import QueryContext, QueryType, WorkEstimate
from stream_coreset.queries.requests import MAX_ROWS, FeatureNames, Filter, Request
from stream_coreset.queries.responses import FloatArray, Response, describe_field
from stream_coreset.queries.solutions import add_stream_defaults
from stream_coreset.queries.tables import PackedTable, validate_input
from stream_coreset.queries.types.assign import PointInput, read_points
from stream_coreset.storage.solutions import DetectorData, pack_detector, unpack_detector
from stream_coreset.summary.detection.anomalous_rows import AnomalousRow

if TYPE_CHECKING:
    from stream_coreset.summary.detection.detector import Detector

MAX_PAGE_ROWS = 1_000
# A detector has under 100 reference points. Selecting the nearest costs about as much as measuring them.
_REFERENCE_COUNT, _DISTANCES_PER_ROW = 100, 200


class DetectorRequest(Request, kw_only=True):
    """Fit an anomaly detector, with which a caller can score any number of rows itself."""

    features: FeatureNames | None = None
    where: Filter | None = None


class DetectorResponse(Response, kw_only=True):
    """A serialised detector. `to_detector()` gives the library's type."""

    detector: DetectorData

    def to_detector(self) -> "Detector":
        """Return the library's `Detector`, which scores rows without a worker."""
        return unpack_detector(self.detector)


class ScoreRequest(DetectorRequest, kw_only=True):
    """Give each point an anomaly score: the share of the stream that is less anomalous."""

    points: PointInput
    explain: Annotated[bool, Meta(description="Also return the features that contribute most.")] = False

    def __post_init__(self) -> None:
        self.points = validate_input("points", self.points, MAX_ROWS, allow_missing=True)


class ScoreResponse(Response, kw_only=True):
    """Each point's score, from 0 to 1."""

    scores: FloatArray
    features: Annotated[
        list[dict[str, float]] | None, describe_field("With `explain`: each point's main features.")
    ] = None


class AnomaliesRequest(DetectorRequest, kw_only=True):
    """List the most anomalous kept rows, with the features that contribute most."""

    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_ROWS, description="The number of rows to list.")] = 20
    offset: Annotated[int, Meta(ge=0, le=2**31, description="The number of rows to skip.")] = 0


class AnomaliesResponse(Response, kw_only=True):
    """One page of the kept rows, most anomalous first."""

    total: Annotated[int, describe_field("The number of kept rows in all pages.")]
    offset: int
    rows: list[AnomalousRow]


class _FittedDetector(NamedTuple):
    detector: "Detector"

    @property
    def size_in_bytes(self) -> int:
        return int(self.detector.references.centers.nbytes)


def fit_cached(request: DetectorRequest, context: QueryContext) -> Awaitable[_FittedDetector]:
    selection = context.selection

    def fit_detector() -> _FittedDetector:
        detector = selection.coreset().fit_detector(features=request.features, where=request.where)
        references = add_stream_defaults(detector.references, selection.definition)
        return _FittedDetector(replace(detector, references=references))

    return context.run_solver(("detector", request.features, request.where), [selection], fit_detector)


def run_detector_query(
    _: DetectorRequest, context: QueryContext, fitted: _FittedDetector
) -> DetectorResponse:
    detector = msgspec.convert(pack_detector(fitted.detector), DetectorData)
    return DetectorResponse(detector=detector, **context.selection.get_coverage())


def estimate_score_work(request: ScoreRequest, _: QueryContext) -> WorkEstimate:
    if not isinstance(points := request.points, PackedTable):
        return WorkEstimate(len(points) * _DISTANCES_PER_ROW, len(points))
    row_count, dimensions = points.shape
    return WorkEstimate(
        row_count * _DISTANCES_PER_ROW, row_count if request.explain else row_count // dimensions
    )


def run_score_query(request: ScoreRequest, context: QueryContext, fitted: _FittedDetector) -> ScoreResponse:
    rows = read_points(fitted.detector.references, request.points)
    fields = get_score_fields(fitted.detector, rows, request.explain)
    return ScoreResponse(**fields, **context.selection.get_coverage())


def get_score_fields(detector: "Detector", rows: Any, explain: bool) -> dict[str, Any]:
    """Return the values of the fields that `ScoreResponse` adds. `rows` is the library's input."""
    if isinstance(rows, list) and not rows:
        return {"scores": np.empty(0), "features": [] if explain else None}
    return {"scores": detector.score_rows(rows), "features": detector.explain_rows(rows) if explain else None}


def estimate_anomalies_work(request: AnomaliesRequest, context: QueryContext) -> WorkEstimate:
    row_count = context.selection.max_row_count
    return WorkEstimate(row_count * _DISTANCES_PER_ROW, min(request.limit, row_count))


def run_anomalies_query(
    request: AnomaliesRequest, context: QueryContext, fitted: _FittedDetector
) -> AnomaliesResponse:
    from stream_coreset.summary.detection.kept_rows import list_anomalous_rows

    selection = context.selection
    rows, total = list_anomalous_rows(selection.coreset(), fitted.detector, request.limit, request.offset)
    return AnomaliesResponse(total=total, offset=request.offset, rows=rows, **selection.get_coverage())


DETECTOR = QueryType(
    name="detector",
    request_type=DetectorRequest,
    response_type=DetectorResponse,
    estimate_work=lambda _request, _context: WorkEstimate(0, _REFERENCE_COUNT),
    prepare_query=fit_cached,
    run_query=run_detector_query,
    generates_command=False,
)
SCORE = QueryType(
    name="score",
    request_type=ScoreRequest,
    response_type=ScoreResponse,
    estimate_work=estimate_score_work,
    prepare_query=fit_cached,
    run_query=run_score_query,
    positional_fields=("points",),
    generates_command=False,
)
ANOMALIES = QueryType(
    name="anomalies",
    request_type=AnomaliesRequest,
    response_type=AnomaliesResponse,
    estimate_work=estimate_anomalies_work,
    prepare_query=fit_cached,
    run_query=run_anomalies_query,
    positional_fields=("limit", "offset"),
    reads_records=True,
)
