"""Solutions in requests and responses. Both use the serialised form in `storage.solutions`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta

from stream_coreset.errors import InvalidInput
from stream_coreset.queries.decoding import convert_request_fields
from stream_coreset.queries.requests import CenterRows
from stream_coreset.queries.responses import FloatArray, IntegerArray, Matrix, Response, describe_field
from stream_coreset.queries.tables import (
    ColumnNames,
    PackedTable,
    find_column_indices,
    list_coordinate_names,
    pack_table,
    to_array,
    validate_table,
)
from stream_coreset.schema.encoding import FeatureEncoding
from stream_coreset.settings import MAX_CENTERS, Settings
from stream_coreset.storage.snapshots import StreamDefinition
from stream_coreset.storage.solutions import SolutionData, pack_solution, unpack_solution

if TYPE_CHECKING:
    from stream_coreset.summary.solution import Solution

_ClusterId = Annotated[int, Meta(ge=0, le=2**53)]
_Distance = Annotated[float, Meta(ge=0, le=1e300)]
_ClusterValues = Annotated[list[float], Meta(max_length=MAX_CENTERS)]
TrimmingRadius = Annotated[float | None, describe_field("Points beyond it are outliers; null if none are.")]


class SavedSolution(SolutionData, kw_only=True):
    """Clusters and their ids: a `solve` response, or a solution saved by a command or by the library."""

    centers: CenterRows | PackedTable
    ids: Annotated[list[_ClusterId], Meta(max_length=MAX_CENTERS)]
    radii: Annotated[list[_Distance], Meta(max_length=MAX_CENTERS)]
    next_id: _ClusterId
    radius: _Distance | None = None
    weights: _ClusterValues | None = None
    costs: _ClusterValues | None = None
    fields: ColumnNames = []  # noqa: RUF012

    def __post_init__(self) -> None:
        self.centers = validate_table("centers", self.centers, MAX_CENTERS)
        self.fields, self.columns = self.centers.fields or self.fields or self.columns or [], None
        if not self.centers.shape[0] == len(set(self.ids)) == len(self.ids) == len(self.radii):
            raise InvalidInput("a solution needs one distinct id and one radius for each centre")
        if self.next_id <= max(self.ids):
            raise InvalidInput("a solution's `next_id` must be above all its `ids`")


class Curve(msgspec.Struct, eq=False):
    """The cost at each k, with its 95% interval."""

    ks: IntegerArray
    costs: FloatArray
    lows: FloatArray
    highs: FloatArray
    suggested: int
    clear: Annotated[bool, describe_field("False if no k stands out, and `suggested` is the sharpest bend.")]


class SolutionResponse(Response, kw_only=True, dict=True):
    """A response that is also a saved solution. Its `fields` and `metric` are the solution's own."""

    centers: Annotated[Matrix, describe_field("With an `encoding`, these are encoded coordinates.")]
    center_values: Annotated[
        list[dict[str, Any]] | None, describe_field("With an `encoding`, each centre in the input's terms.")
    ] = None
    ids: Annotated[IntegerArray, describe_field("The cluster ids.")]
    weights: FloatArray
    shares: Annotated[FloatArray, describe_field("Each cluster's fraction of the weight.")]
    costs: FloatArray
    radii: Annotated[FloatArray, describe_field("The distance that holds 90% of each cluster.")]
    cost: float
    cost_low: Annotated[float | None, describe_field("The lower bound of the cost's 95% interval.")] = None
    cost_high: Annotated[float | None, describe_field("The upper bound; null if unknown.")] = None
    radius: TrimmingRadius
    next_id: Annotated[int, describe_field("The id of the next new cluster.")]
    curve: Annotated[Curve | None, describe_field("For a range of k; `centers` are at the suggested k.")] = (
        None
    )
    settings: Annotated[Settings | None, describe_field("These define the distance.")] = None
    encoding: Annotated[
        FeatureEncoding | None, describe_field("With features: their scales, categories and fill values.")
    ] = None
    fill_values: Annotated[dict[str, float] | None, describe_field("The stream's --fill values.")] = None
    where: Annotated[list[str], describe_field("The filter that the clusters were fitted under.")] = []  # noqa: RUF012

    def to_solution(self) -> "Solution":
        """Return the library's `Solution`, which labels points without a worker."""
        return self._solution

    @cached_property
    def _solution(self) -> "Solution":
        return unpack_solution(to_saved_solution(self))


def get_solution_fields(solution: "Solution") -> dict[str, Any]:
    """Return the values of the fields of a `SolutionResponse` that depend on the solution."""
    curve = solution.curve and Curve(**vars(solution.curve))
    fields = pack_solution(solution) | {"curve": curve, "metric": solution.settings.metric}
    if solution.encoding is not None:
        fields["fields"] = list_coordinate_names(solution.encoding.features)
    return fields


def add_stream_defaults(solution: "Solution", definition: StreamDefinition) -> "Solution":
    """Give `solution` the stream's column names and fill values, unless it has its own."""
    layout, changes = definition.layout, dict[str, Any]()
    if layout.fields and not (solution.columns or solution.encoding):
        changes["columns"] = layout.fields
    if layout.fill and solution.fill_values is None:
        changes["fill_values"] = dict(layout.fill)
    return replace(solution, **changes) if changes else solution


def read_saved_solution(field: str, saved: SavedSolution, definition: StreamDefinition) -> "Solution":
    """Build the solution in the request's `field`, with its columns in the stream's order."""
    layout = definition.layout
    if saved.encoding is None and layout.schema is None and not names_column_subset(saved, layout.dimensions):
        settings, centers = saved.settings, saved.centers
        if (indices := find_column_indices(field, saved.fields, layout.columns)) is not None:
            centers = pack_table(to_array(centers)[:, indices])
            if settings and settings.scale and len(settings.scale) == len(saved.fields):
                scale = tuple(settings.scale[index] for index in indices)
                settings = msgspec.structs.replace(settings, scale=scale)
        assert isinstance(centers, PackedTable)
        if (width := centers.shape[1]) != layout.dimensions:
            raise InvalidInput(f"`{field}` has {width} dimensions, and the stream has {layout.dimensions}")
        fields = list(layout.fields) or saved.fields
        if (centers, fields) != (saved.centers, saved.fields):
            centers = msgspec.structs.replace(centers, fields=[])
            saved = msgspec.structs.replace(saved, centers=centers, settings=settings, fields=fields)
    return add_stream_defaults(unpack_solution(saved, definition.settings), definition)


def names_column_subset(saved: SavedSolution, dimensions: int) -> bool:
    """Return whether `saved` was solved with `features`, on some of a plain stream's columns."""
    assert isinstance(saved.centers, PackedTable)
    return len(saved.fields) == saved.centers.shape[1] < dimensions


def to_saved_solution(solution: Any) -> SavedSolution:
    """Convert a `SolveResponse`, its parsed JSON, or the library's `Solution`."""
    if hasattr(solution, "cost_estimate"):
        solution = pack_solution(solution)
    fields = {name: get_solution_field(solution, name) for name in SavedSolution.__struct_fields__}
    if isinstance(centers := fields["centers"], np.ndarray) and centers.ndim == 2:
        fields["centers"] = pack_table(centers)
    if isinstance(fields["radius"], float) and fields["radius"] == np.inf:
        fields["radius"] = None
    values = {
        name: value.tolist() if hasattr(value, "tolist") else value
        for name, value in fields.items()
        if value is not None
    }
    return convert_request_fields(values, SavedSolution)


def get_solution_field(solution: Any, name: str) -> Any:
    return solution.get(name) if isinstance(solution, Mapping) else getattr(solution, name, None)


def is_solution(value: Any) -> bool:
    """Return whether `value` has cluster ids, as every form of a solution does."""
    is_table = hasattr(value, "dtypes")
    return not is_table and get_solution_field(value, "next_id") is not None
