"""Label and score tables and large arrays in the client, which is faster than sending them through Kafka."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from stream_coreset.client.producing import to_row_matrix
from stream_coreset.queries.responses import get_coverage_fields
from stream_coreset.queries.tables import pack_table
from stream_coreset.queries.types.anomalies import DetectorResponse, ScoreResponse, get_score_fields
from stream_coreset.queries.types.assign import AssignResponse, assign_points, read_points
from stream_coreset.schema.columns import is_named_table

# Up to this size a round trip takes a few milliseconds, and the client need not load numba.
_MAX_NUMBERS_SENT = 2**14


def pack_small_array(points: Any) -> Any:
    """Return an array that is small enough to send as a `PackedTable`. Other input stays in the client."""
    if is_named_table(points):
        return points
    array = to_row_matrix("points", points)
    return pack_table(array) if array.size <= _MAX_NUMBERS_SENT else array


def assign_locally(points: Any, response: AssignResponse) -> AssignResponse:
    """Label `points` by the solution in `response`, a worker's response to a request with no points."""
    assert response.solution is not None
    solution = response.solution.to_solution()
    labels, distances = (
        assign_points(solution, points) if isinstance(points, np.ndarray) else solution.assign(points)
    )
    return replace(response, labels=labels, distances=distances, solution=None)


def score_locally(points: Any, explain: bool, response: DetectorResponse) -> ScoreResponse:
    """Score `points` by the detector in `response`."""
    detector = response.to_detector()
    rows = read_points(detector.references, points) if isinstance(points, np.ndarray) else points
    return ScoreResponse(**get_score_fields(detector, rows, explain), **get_coverage_fields(response))
