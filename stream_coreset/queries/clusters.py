"""The shared part of queries about clusters: a `solution`, bare `centers`, or a solve for `k`."""

from collections.abc import Awaitable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from stream_coreset.errors import InvalidInput
from stream_coreset.queries.query_type import QueryContext, Selection
from stream_coreset.queries.requests import CenterInput, ClusterCount, FeatureNames, Filter, Request
from stream_coreset.queries.responses import MSGPACK
from stream_coreset.queries.solutions import SavedSolution, add_stream_defaults, read_saved_solution
from stream_coreset.queries.tables import PackedTable, read_table, validate_input
from stream_coreset.queries.types.solve import SolveRequest, SolveResult, count_solved_clusters, solve_cached
from stream_coreset.queries.work import count_saved_clusters
from stream_coreset.settings import MAX_CENTERS

if TYPE_CHECKING:
    from stream_coreset.summary.solution import Solution

_MIN_SOLUTION_BYTES = 2**17


class CentersRequest(Request, kw_only=True):
    """A request about the clusters of `solution`, or about bare `centers`."""

    solution: SavedSolution | None = None
    centers: CenterInput | PackedTable | None = None

    def __post_init__(self) -> None:
        if (self.solution is None) == (self.centers is None):
            raise InvalidInput("give either `centers` or `solution`")
        self._validate_centers()

    def _validate_centers(self) -> None:
        if self.centers is not None:
            self.centers = validate_input("centers", self.centers, MAX_CENTERS)


class ClusterRequest(CentersRequest, kw_only=True):
    """With neither `solution` nor `centers`, the clusters are those of a solve for `k` and `features`."""

    k: ClusterCount | None = None
    features: FeatureNames | None = None
    where: Filter | None = None

    def __post_init__(self) -> None:
        if sum(value is not None for value in (self.solution, self.centers, self.k)) > 1:
            raise InvalidInput("give only one of `solution`, `centers` and `k`")
        if self.features is not None and not self.needs_solve:
            raise InvalidInput("`features` applies to a new solve, not to `solution` or `centers`")
        self._validate_centers()

    @property
    def needs_solve(self) -> bool:
        return self.solution is None and self.centers is None


def count_given_clusters(request: CentersRequest, selection: Selection) -> int:
    if request.solution is not None:
        return count_saved_clusters("solution", request.solution, selection)
    return (
        request.centers.shape[0] if isinstance(request.centers, PackedTable) else len(request.centers or ())
    )


def count_clusters(request: ClusterRequest, selection: Selection) -> int:
    if request.needs_solve:
        return count_solved_clusters(request.k, None, selection)
    return count_given_clusters(request, selection)


def read_request_centers(request: CentersRequest, selection: Selection) -> Any:
    """Return the request's solution or centres, in a form that `Coreset` methods accept."""
    if (saved := request.solution) is not None:
        # A caller sends one solution many times, and restoring it takes longer than labelling a few points.
        encoded = MSGPACK.encode(saved)
        return selection.get_or_compute(
            encoded,
            lambda: read_saved_solution("solution", saved, selection.definition),
            max(3 * len(encoded), _MIN_SOLUTION_BYTES),
        )
    layout = selection.definition.layout
    features = layout.schema.features if layout.schema else None
    return read_table("centers", request.centers or [], layout.columns, layout.dimensions, features)


def build_solve_request(request: ClusterRequest, previous: SavedSolution | None = None) -> SolveRequest:
    return SolveRequest(k=request.k, features=request.features, where=request.where, previous=previous)


def solve_if_needed(request: ClusterRequest, context: QueryContext) -> Awaitable[SolveResult] | None:
    return solve_cached(build_solve_request(request), context) if request.needs_solve else None


def resolve_solution(request: ClusterRequest, selection: Selection, result: SolveResult | None) -> "Solution":
    """Return the clusters that the request names. `result` comes from `solve_if_needed`."""
    from stream_coreset.summary import solution as solutions
    from stream_coreset.summary.coreset import select_view

    if result is not None:
        return result.solution
    centers, definition = read_request_centers(request, selection), selection.definition
    if isinstance(centers, solutions.Solution):
        return centers
    if definition.settings.outliers and len(coreset := selection.coreset()):
        # On a robust stream, the coreset determines the trimming radius of bare centres.
        solution = coreset.describe(centers, where=request.where)
    elif definition.layout.schema is None and hasattr(centers, "dtype"):
        solution = solutions.restore_solution(definition.settings, centers)
    else:
        view, parsed = select_view(selection.coreset(), centers)
        solution = solutions.create_bare_solution(view.settings, view.space, parsed)
        solution = replace(solution, columns=view.columns, encoding=view.encoding)
    return add_stream_defaults(solution, definition)
