"""The `profile` query: what sets each cluster apart."""

from typing import Annotated

from stream_coreset.queries.clusters import ClusterRequest, count_clusters, resolve_solution, solve_if_needed
from stream_coreset.queries.query_type import QueryContext, QueryType, WorkEstimate
from stream_coreset.queries.responses import Response, describe_field
from stream_coreset.queries.types.solve import SolveResponse, SolveResult
from stream_coreset.queries.work import WORK_PER_OUTPUT_NUMBER
from stream_coreset.summary.profile_types import ClusterProfile, ClusterProfiles

# One `ColumnProfile` takes as long to build, and as many bytes to send, as this many numbers.
_NUMBERS_PER_COLUMN_PROFILE = 50


class ProfileRequest(ClusterRequest, kw_only=True):
    """Describe each cluster: its size, the features that set it apart, and its other stored columns.

    The clusters are those of `solution`, of `centers`, or else of a solve for `k`.
    """


class ProfileResponse(Response, kw_only=True):
    """A profile of each cluster, in the solution's order. `to_profiles()` gives the library's type."""

    clusters: list[ClusterProfile]
    solution: Annotated[SolveResponse, describe_field("The clusters that were profiled.")]

    def to_profiles(self) -> ClusterProfiles:
        """Return the profiles as an object that prints as a report, and has `to_pandas` and `to_polars`."""
        return ClusterProfiles(self.clusters)


def estimate_work(request: ProfileRequest, context: QueryContext) -> WorkEstimate:
    row_count, cluster_count = context.selection.max_row_count, count_clusters(request, context.selection)
    return WorkEstimate(
        row_count * (cluster_count + WORK_PER_OUTPUT_NUMBER), cluster_count * _NUMBERS_PER_COLUMN_PROFILE
    )


def run_query(request: ProfileRequest, context: QueryContext, result: SolveResult | None) -> ProfileResponse:
    selection = context.selection
    solution = resolve_solution(request, selection, result)
    profiles = selection.coreset().profile_clusters(solution, where=request.where)
    return ProfileResponse(
        clusters=profiles.clusters,
        solution=(result or SolveResult(solution, time_limited=False)).build_response(selection),
        **selection.get_coverage(),
    )


PROFILE = QueryType(
    name="profile",
    request_type=ProfileRequest,
    response_type=ProfileResponse,
    estimate_work=estimate_work,
    prepare_query=solve_if_needed,
    run_query=run_query,
    positional_fields=("centers", "k"),
    get_solution=lambda response: response.solution,
    reads_records=True,
)
