"""The `exemplars` query: the sampled rows nearest to each centre."""

from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import numpy as np

from stream_coreset.queries.clusters import ClusterRequest, count_clusters, resolve_solution, solve_if_needed
from stream_coreset.queries.query_type import QueryContext, QueryType, WorkEstimate
from stream_coreset.queries.requests import ExemplarCount, ResponseFormat
from stream_coreset.queries.responses import FloatArray, Matrix, Response, describe_field
from stream_coreset.queries.tables import get_records
from stream_coreset.queries.types.solve import SolveResult

if TYPE_CHECKING:
    from stream_coreset.summary.coreset import Coreset
    from stream_coreset.summary.solution import Solution

_PASSES_PER_CENTER = 8


class ExemplarsRequest(ClusterRequest, kw_only=True):
    """List the most typical rows of each cluster. With outliers, also list the farthest rows.

    The clusters are those of `solution`, of `centers`, or else of a solve for `k`.
    """

    n: ExemplarCount = 5
    format: ResponseFormat = "json"


class SampledRows(msgspec.Struct, kw_only=True, eq=False):
    """Input rows, with their ids and their distances from a centre."""

    ids: list[int | str]
    rows: Matrix
    distances: FloatArray
    records: Annotated[list[dict[str, Any]] | None, describe_field("With features, the raw rows.")] = None


class Exemplars(SampledRows, kw_only=True):
    """The sampled rows nearest to one centre, nearest first."""

    cluster: int
    center: FloatArray
    center_values: dict[str, Any] | None = None


class ExemplarsResponse(Response, kw_only=True):
    """The most typical rows of each cluster and, if the stream has outliers, the farthest rows."""

    clusters: list[Exemplars]
    outliers: SampledRows


def get_exemplar_fields(
    coreset: "Coreset", solution: "Solution", n: int, where: Any = None
) -> dict[str, Any]:
    """Return the values of the fields that `ExemplarsResponse` adds, with `n` rows per cluster."""
    exemplars = coreset.exemplars(solution, n, where=where)
    *cluster_fields, outlier_fields = _get_row_fields(
        coreset,
        solution,
        [*exemplars.rows, exemplars.outliers.rows],
        [*exemplars.distances, exemplars.outliers.distances],
    )
    has_own_columns = solution.encoding or solution.centers.shape[1] != coreset.dimensions
    center_values = solution.center_values if has_own_columns else [None] * len(solution.ids)
    clusters = zip(solution.ids.tolist(), solution.centers, center_values, cluster_fields, strict=True)
    return {
        "clusters": [
            Exemplars(cluster=cluster_id, center=center, center_values=values, **fields)
            for cluster_id, center, values, fields in clusters
        ],
        "outliers": SampledRows(**outlier_fields),
    }


def _get_row_fields(
    coreset: "Coreset", solution: "Solution", index_lists: list[np.ndarray], distance_lists: list[np.ndarray]
) -> list[dict[str, Any]]:
    """Return the fields of `SampledRows` for each list of row indices."""
    # All lists are converted together, since each conversion has a fixed cost for each column.
    indices = np.concatenate(index_lists)
    columns: dict[str, Any] = {
        "ids": coreset.ids[indices].tolist(),
        "distances": np.concatenate(distance_lists),
    }
    if coreset.records is None:
        columns["rows"] = coreset.points[indices]
    else:
        encoding = solution.encoding or coreset.encoding
        assert encoding is not None
        columns["rows"] = encoding.encode_rows(coreset.records[indices])
        columns["records"] = get_records(coreset, indices)
    bounds = pairwise(accumulate(map(len, index_lists), initial=0))
    return [{name: values[start:stop] for name, values in columns.items()} for start, stop in bounds]


def estimate_work(request: ExemplarsRequest, context: QueryContext) -> WorkEstimate:
    row_count, center_count = context.selection.max_row_count, count_clusters(request, context.selection)
    return WorkEstimate(
        row_count * center_count * _PASSES_PER_CENTER, (center_count + 1) * (1 + min(request.n, row_count))
    )


def run_query(
    request: ExemplarsRequest, context: QueryContext, result: SolveResult | None
) -> ExemplarsResponse:
    selection = context.selection
    solution = resolve_solution(request, selection, result)
    fields = get_exemplar_fields(selection.coreset(), solution, request.n, request.where)
    fields["metric"] = solution.settings.metric
    return ExemplarsResponse(**selection.get_coverage() | fields)


EXEMPLARS = QueryType(
    name="exemplars",
    request_type=ExemplarsRequest,
    response_type=ExemplarsResponse,
    estimate_work=estimate_work,
    prepare_query=solve_if_needed,
    run_query=run_query,
    positional_fields=("centers", "n", "k"),
)
