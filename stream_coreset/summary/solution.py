"""Cluster centres with their ids and statistics, and the assignment of new points to them."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.column_statistics import ColumnStatistics
from stream_coreset.geometry.compact_rows import compute_compact_peaks, split_compact_rows
from stream_coreset.geometry.jit import Floats, Indices
from stream_coreset.geometry.space import NearestFinder, Points, Space
from stream_coreset.geometry.sparse_rows import is_sparse
from stream_coreset.schema.columns import format_names, get_column_names, is_named_table
from stream_coreset.schema.encoders import NumericEncoder
from stream_coreset.schema.encoding import FeatureEncoding, find_null_rows
from stream_coreset.settings import Settings, validate_integer, validate_number
from stream_coreset.summary.batch import PointBatch, get_dimensions
from stream_coreset.summary.point_input import cast_table, read_coordinates
from stream_coreset.summary.results import CostEstimate, Curve
from stream_coreset.summary.spaces import build_vector_space, parse_points, validate_centers
from stream_coreset.summary.tables import (
    Tabular,
    build_point_frame,
    convert_time_columns,
    format_table,
    format_value,
    name_coordinates,
    prepend_columns,
    to_plain_records,
)
from stream_coreset.summary.tree.leaf import CHUNK_ROWS
from stream_coreset.summary.validation import validate_and_sum, validate_row_peaks, validate_rows

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

    from stream_coreset.summary.coreset import Coreset
    from stream_coreset.summary.detection.detector import Detector

_MAX_CLUSTER_ID = 2**53
_PRINTED_CLUSTER_COUNT, _PRINTED_COLUMN_COUNT = 10, 30


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Solution(Tabular):
    """A set of k clusters. It labels new points without the coreset, and `sc.dumps` saves it.

    Attributes:
        centers: The centres, of shape (k, dimensions). With an `encoding` these are encoded coordinates,
            and `center_values` has them in the input's units.
        ids: Each cluster's id. `next_id` is the id that the next new cluster will get.
        weights: The total weight of each cluster's points. `costs` is their total cost.
        radii: For each cluster, the distance from its centre that holds 90% of its weight.
        cost_estimate: The total cost on all points, with its 95% interval.
        radius: Points farther than this from every centre are outliers, and belong to no cluster.
        columns: The names of the coordinates, if they have names.
        encoding: With features, the scales, categories and fill values that turn records into points.
        fill_values: By column, the number that replaces a null, if the stream was given `--fill`.
        where: The filter that the clusters were fitted under.
        members: After `lift`, `members[i]` lists the coreset rows whose mean is centre `i`.
        curve: After a solve over a range of k, the cost at each k.
        detector: After `with_detector`, the detector that is saved with the solution.
    """

    settings: Settings
    space: Space
    centers: Points
    ids: Indices
    next_id: int
    weights: Floats
    costs: Floats
    radii: Floats
    cost_estimate: CostEstimate
    radius: float = math.inf
    columns: tuple[str, ...] | None = None
    encoding: FeatureEncoding | None = None
    fill_values: dict[str, float] | None = None
    where: tuple[str, ...] = ()
    members: Indices | None = None
    curve: Curve | None = None
    detector: "Detector | None" = None
    _fitted_on: int | None = None

    @property
    def cost(self) -> float:
        """The estimated total cost on all points. `cost_estimate` has its interval."""
        return self.cost_estimate.value

    @property
    def shares(self) -> Floats:
        """Each cluster's fraction of the weight, outliers excluded."""
        return self.weights / (self.weights.sum() or 1.0)

    @property
    def center_values(self) -> list[dict[str, Any]]:
        """Each centre as a dict: numbers in their own units, and the commonest category by name."""
        return to_plain_records(self._decode_centers(self.centers))

    def assign(self, points: Any) -> tuple[Indices, Floats]:
        """Return each point's nearest cluster id, or −1 beyond `radius`, and its distance to that centre.

        `points` is an array of shape (rows, dimensions), one point, or a table (pandas, Polars, Arrow or
        a list of dicts) whose columns are read by name. With features, nulls and unseen categories are
        valid, but if the only feature is a vector or a location, a row without it gets −1 and NaN. Raises
        `InvalidInput` for a wrong shape, a missing column or an invalid value.
        """
        find_nearest = self.space.build_finder(self.centers)
        if self.encoding and self.encoding.keeps_units and is_named_table(points):
            records = cast_table("points", points, self.encoding, self.fill_values)
            ids, distances = self._assign_parsed(self.encoding.encode_rows(records), find_nearest)
            is_null = find_null_rows(self.encoding.features, records)
            ids[is_null], distances[is_null] = -1, np.nan
            return ids, distances
        if self.fill_values or self.centers.ndim == 1 or not (ranges := split_compact_rows(points)):
            return self._assign_parsed(self._parse_points(points), find_nearest)
        peaks = compute_compact_peaks(points, ranges)
        validate_row_peaks("points", PointBatch(peaks), peaks, self.settings)
        parts = [
            self._assign_parsed(self._parse_points(points[rows.start : rows.stop]), find_nearest)
            for rows in ranges
        ]
        return np.concatenate([ids for ids, _ in parts]), np.concatenate(
            [distances for _, distances in parts]
        )

    def _assign_parsed(self, parsed: Points, find_nearest: NearestFinder) -> tuple[Indices, Floats]:
        ids, distances = np.empty(len(parsed), np.int64), np.empty(len(parsed))
        statistics = ColumnStatistics(np.zeros(get_dimensions(parsed)))
        chunk_rows = CHUNK_ROWS * (1 if self.space.thread_count == 1 else 8 * self.space.thread_count)
        for start in range(0, len(parsed), chunk_rows):
            chunk = slice(start, start + chunk_rows)
            labels, costs, _ = find_nearest(parsed[chunk], statistics)
            self.ids.take(labels, out=ids[chunk], mode="clip")
            distances[chunk] = np.sqrt(costs) if self.space.power == 2 else costs
        validate_rows("points", PointBatch(parsed), self.settings, statistics)
        if self.radius < math.inf:
            ids[distances > self.radius] = -1
        return ids, distances

    def distances(self, points: Any) -> Floats:
        """Return each point's distance to every centre, of shape (rows, k). Input is as in `assign`."""
        parsed = self._parse_points(points)
        validate_and_sum("points", PointBatch(parsed), self.settings)
        costs = np.empty((len(parsed), len(self.centers)))
        chunk_rows = (
            CHUNK_ROWS if is_sparse(parsed) else 64 + 2**16 // max(get_dimensions(parsed), len(self.ids))
        )
        for start in range(0, len(parsed), chunk_rows):
            chunk = slice(start, start + chunk_rows)
            costs[chunk] = self.space.prepare_points(parsed[chunk]).compute_costs(self.centers).T
        return np.sqrt(costs, out=costs) if self.space.power == 2 else costs

    def with_detector(self, detector: "Detector") -> "Solution":
        """Return this solution with `detector`, which takes its fill values and is saved with it."""
        from stream_coreset.summary.detection.detector import Detector

        if not isinstance(detector, Detector):
            raise InvalidInput(f"detector must come from fit_detector(), not be a {type(detector).__name__}")
        references = replace(
            detector.references, fill_values=detector.references.fill_values or self.fill_values
        )
        if references.encoding is None and references.centers.shape[1:] == self.centers.shape[1:]:
            references = replace(references, columns=references.columns or self.columns)
        return replace(self, detector=replace(detector, references=references))

    def to_polars(self) -> "pl.DataFrame":
        """Return one row for each cluster: its id, share, weight, cost, radius, and centre."""
        leading = {"cluster": self.ids, "share": self.shares, "weight": self.weights}
        leading |= {"cost": self.costs, "radius": self.radii}
        return prepend_columns(self._decode_centers(self.centers), leading)

    def plot(self, coreset: "Coreset | None" = None) -> "Figure":
        """Draw the clusters of `coreset`, or without it the centres alone. Returns a Matplotlib figure."""
        from stream_coreset.summary.plots import draw_clusters

        if coreset is not None:
            return coreset.plot(self)
        return draw_clusters(self, self.centers, self.weights + 1, f"{len(self.ids):,} centres")

    def _decode_centers(self, centers: Points) -> "pl.DataFrame":
        if self.encoding is None:
            return build_point_frame(centers, self.columns)
        time_columns = (feature.name for feature in self.encoding.features if feature.is_time)
        frame = self.encoding.decode_centers(centers)
        for encoder in self.encoding.encoders:
            if isinstance(encoder, NumericEncoder):  # float32 coordinates decode a 0 as about 1e-9
                values, precision = (
                    frame[encoder.feature.name],
                    1e-6 * min(1 / (encoder.scale or 1), *np.diff(encoder.bounds)),
                )
                frame = frame.with_columns(values.set(values.abs() < precision, 0))
        return convert_time_columns(frame, time_columns)

    def _parse_points(self, points: Any) -> Points:
        dimensions, is_table = get_dimensions(self.centers), is_named_table(points)
        if self.encoding and (is_table or (isinstance(points, list) and not points)):
            return self.encoding.encode_rows(cast_table("points", points, self.encoding, self.fill_values))
        if self.encoding and not self.encoding.keeps_units:
            columns = format_names(list(self.encoding.stored_types))
            raise InvalidInput(f"points must be a table or a list of dicts with the columns {columns}")
        if self.columns and is_table and (self.fill_values or get_column_names(points) != self.columns):
            return read_coordinates("points", points, self.columns, dimensions, self.fill_values or {})
        parsed = parse_points("points", points, self.space, self.settings, dimensions)
        if self.fill_values and self.columns:
            fill_values = [self.fill_values.get(name, np.nan) for name in self.columns]
            return np.where(np.isnan(parsed), fill_values, parsed)
        return parsed

    def __repr__(self) -> str:
        centers = self.centers[:_PRINTED_CLUSTER_COUNT]
        columns: list[tuple[str, Any]]
        if self.encoding:
            records = to_plain_records(self._decode_centers(centers))
            columns = [(name, [record[name] for record in records]) for name in records[0]]
        elif centers.ndim == 1:
            columns = [("item", centers)]
        else:
            columns = list(zip(name_coordinates(centers, self.columns), centers.T, strict=True))
        rows = [["share", *(f"{share:.1%}" for share in self.shares[: len(centers)])]]
        rows += [list(map(format_value, [name, *values])) for name, values in columns[:_PRINTED_COLUMN_COUNT]]
        where = f", where={list(self.where)}" if self.where else ""
        lines = [f"Solution({len(self.ids):,} centres, cost={self.cost_estimate}{where})"]
        lines.append(format_table(["cluster", *map(str, self.ids[: len(centers)])], rows))
        if len(centers) < len(self.ids) or len(columns) > _PRINTED_COLUMN_COUNT:
            lines.append(f"... to_pandas() has all {len(self.ids):,} centres and {len(columns):,} columns")
        return "\n".join(lines)


def create_bare_solution(settings: Settings, space: Space, centers: Points) -> Solution:
    """Wrap validated centres in a solution whose weights, costs and radii are all zero."""
    k, zeros = len(centers), np.zeros(len(centers))
    return Solution(
        settings=settings,
        space=space,
        centers=centers,
        ids=np.arange(k),
        next_id=k,
        weights=zeros,
        costs=zeros,
        radii=zeros,
        cost_estimate=CostEstimate(0.0, 0.0, 0.0),
    )


def restore_solution(
    settings: Settings,
    centers: ArrayLike,
    ids: ArrayLike | None = None,
    radii: ArrayLike | None = None,
    next_id: int | None = None,
    radius: float | None = None,
) -> Solution:
    """Validate saved fields, and build a solution that can label points or serve as `previous`."""
    space = build_vector_space(settings)
    solution = create_bare_solution(settings, space, validate_centers(centers, space, settings, None))
    if ids is None and radii is None and next_id is None and radius is None:
        return solution
    k = len(solution.ids)
    ids = solution.ids if ids is None else np.asarray(ids)
    if ids.dtype.kind not in "iu" or ids.shape != (k,) or len(np.unique(ids)) < k or ids.min() < 0:
        raise InvalidInput(f"ids must be {k} distinct non-negative integers, one for each centre")
    min_next_id = int(ids.max()) + 1
    next_id = min_next_id if next_id is None else next_id
    return replace(
        solution,
        ids=ids.astype(np.int64),
        radii=validate_cluster_values("radii", radii, k),
        next_id=validate_integer("next_id", next_id, min_next_id, _MAX_CLUSTER_ID),
        radius=math.inf if radius is None else validate_number("radius", radius, 0, math.inf),
    )


def validate_cluster_values(name: str, values: ArrayLike | None, k: int) -> Floats:
    """Return `values` as `k` non-negative floats, or zeros for None."""
    array = np.zeros(k) if values is None else np.asarray(values)
    if array.dtype.kind not in "iuf" or array.shape != (k,) or not (array >= 0).all():
        raise InvalidInput(f"{name} must be {k} non-negative numbers, one for each centre")
    return array.astype(np.float64)


def get_next_k(previous: Solution, default_k: int) -> int:
    """Return the k for a solve that continues `previous`.

    If every cluster was a single point, there may have been too few points for `default_k` clusters.
    """
    return len(previous.ids) if previous.radii.any() else max(len(previous.ids), default_k)


def copy_cluster_ids(solution: Solution, source: object) -> Solution:
    """Return `solution` with the ids of `source`, if `source` is a solution."""
    if isinstance(source, Solution):
        return replace(solution, ids=source.ids, next_id=source.next_id)
    return solution
