"""A small weighted sample that answers queries about all the points that it represents."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from stream_coreset.clustering.problem import group_rows_by_label
from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.jit import Floats, Indices, as_readonly
from stream_coreset.geometry.space import Points, Space, to_float64_points
from stream_coreset.geometry.sparse_rows import is_sparse, to_csr
from stream_coreset.sampling.robust_rings import RobustConditions
from stream_coreset.schema.encoding import FeatureEncoding
from stream_coreset.settings import MAX_SIZE, Settings, validate_integer, validate_number
from stream_coreset.summary import estimates
from stream_coreset.summary.arguments import check_compatible, compute_deadline, create_rng
from stream_coreset.summary.detection.detector import Detector
from stream_coreset.summary.detection.fitting import fit_view_detector
from stream_coreset.summary.exemplars import find_exemplars
from stream_coreset.summary.feature_arguments import check_same_schema
from stream_coreset.summary.profile_types import ClusterProfiles
from stream_coreset.summary.profiles import build_profiles
from stream_coreset.summary.results import CostEstimate, Estimate, Exemplars
from stream_coreset.summary.rows import concatenate_rows
from stream_coreset.summary.sampling_design import SamplingDesign
from stream_coreset.summary.scope import ALL_TIME, CoresetScope
from stream_coreset.summary.solution import Solution, copy_cluster_ids, create_bare_solution
from stream_coreset.summary.solving import (
    build_solution,
    estimate_cost,
    is_fitted_on,
    lift_centers,
    solve_view,
)
from stream_coreset.summary.spaces import build_vector_space
from stream_coreset.summary.tables import Tabular, convert_stored_times, prepend_columns, to_datetimes
from stream_coreset.summary.tree.sampler import Sampler
from stream_coreset.summary.view import CoresetView
from stream_coreset.summary.view_selector import Names, ViewSelector, convert_previous, parse_centers
from stream_coreset.summary.weighted_sample import WeightedSample

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

# Larger float32 coresets stay float32 to save memory. Smaller ones share the float64 kernels.
_MAX_WIDENED_VALUES = 2**22
_MIN_EPSILON = 0.001
_MAX_RESAMPLE_ROWS = 100_000_000


class Coreset(Tabular):
    """Real input rows with weights, from `stream.coreset()` or `build_coreset`. Immutable and thread-safe.

    Wherever a method takes `centers`, pass an array of shape (k, dimensions), a table or a `Solution`. A
    solution supplies its own ids, scales and filter. `where` is a condition such as "price>1000", or a
    list of conditions that must all hold. Invalid arguments raise `InvalidInput`.

    Attributes:
        schema: The features of the stream, or None if it has plain coordinates.
        weights, ids, times: One value for each kept row. Times are Unix seconds, or NaN.
        count: The exact number of points that the rows represent. `sums` is their coordinate sums.
        since, until: The time range covered, or None for all time.
        as_of: The time that decayed weights refer to, or None without decay.
        strata, weight_noise: How the rows were sampled, which confidence intervals depend on.
    """

    def __init__(
        self,
        settings: Settings,
        sample: WeightedSample,
        space: Space | None = None,
        scope: CoresetScope = ALL_TIME,
        conditions: RobustConditions | None = None,
    ) -> None:
        rows = sample.parts[0] if len(sample.parts) == 1 else concatenate_rows(sample.parts)
        strata = np.zeros(len(rows), np.int32) if sample.strata is None else sample.strata
        self.settings, self.conditions = settings, conditions
        self.schema = scope.schema or (None if rows.records is None else rows.records.schema)
        self.scope = scope if scope.schema is self.schema else replace(scope, schema=self.schema)
        self.as_of, self.columns = scope.as_of, scope.columns
        self.since = scope.period[0] if scope.period else None
        self.until = scope.period[1] if scope.period else None
        self.count, self.weight_noise = sample.count, sample.noise
        self.weights: Floats = as_readonly(rows.weights)
        self.ids: NDArray[Any] = as_readonly(rows.ids)
        self.times: Floats = as_readonly(rows.times)
        self.strata: Indices = as_readonly(strata)
        self.sums: Floats = as_readonly(sample.sums)
        points = rows.points if rows.points.size > _MAX_WIDENED_VALUES else to_float64_points(rows.points)
        rows = replace(rows, points=as_readonly(points), weights=self.weights)
        self._sample = replace(sample, parts=[rows], strata=self.strata)
        self._stored_space = space or build_vector_space(settings)
        design = SamplingDesign(self.weights, self.strata, sample.noise, self.count, settings.size)
        self._selector = ViewSelector(settings, self._stored_space, rows, design, self.columns, self.schema)

    @classmethod
    def union(cls, coresets: Iterable["Coreset"]) -> "Coreset":
        """Return one coreset with every row of `coresets`, which must have equal settings and columns.

        Decayed weights are brought to the latest `as_of`. The default ids of whole streams are renumbered as
        in `CoresetStream.merge`. Given ids, and those of ranges and groups, stay.
        """
        coresets = list(coresets) if isinstance(coresets, Iterable) else []
        if not coresets or not all(isinstance(coreset, Coreset) for coreset in coresets):
            raise InvalidInput(
                "a union takes a list of one or more coresets; for a stream, pass stream.coreset()"
            )
        parts = [coreset for coreset in coresets if coreset.count] or coresets[:1]
        for coreset in coresets:
            check_combinable(parts[0], coreset)
        if len(coresets) == 1:
            return coresets[0]
        scope = CoresetScope.from_union([coreset.scope for coreset in coresets])
        samples, next_id = [], 0
        for part in parts:
            sample = part._sample.decay_weights(_count_half_lives(part, scope.as_of))
            samples.append(sample.shift_ids(next_id) if part.scope.default_id_count else sample)
            next_id += part.scope.default_id_count
        return parts[0]._replace_sample(WeightedSample.from_samples(samples), scope)

    def reduced(self, size: int | None = None) -> "Coreset":
        """Return a coreset of at most `size` rows (default: `settings.size`). The result is deterministic."""
        settings = self.settings
        size = settings.size if size is None else validate_integer("size", size, settings.k, MAX_SIZE * 4)
        if len(self) <= size:
            return self
        sample = Sampler(self._stored_space, settings, self.count).reduce_samples([self._sample], size)
        return self._replace_sample(sample, self.scope)

    @cached_property
    def points(self) -> Points:
        """The kept rows, of shape (rows, dimensions): encoded with features, CSR after sparse input."""
        points = self._selector.default_view.problem.points
        return cast(Points, to_csr(points)) if is_sparse(points) else as_readonly(to_float64_points(points))

    @property
    def records(self) -> "pl.DataFrame | None":
        """With features, the raw columns of the kept rows. Times are Unix seconds."""
        return None if self.schema is None else self._selector.frame

    @property
    def encoding(self) -> FeatureEncoding | None:
        """With features, the scales and categories fitted to the kept rows."""
        return self._selector.default_view.encoding

    @property
    def space(self) -> Space:
        """The metric and objective of `points`."""
        return self._selector.default_view.space

    @property
    def dimensions(self) -> int | None:
        """The number of plain coordinates. None with features or items, and before any point."""
        return len(self.sums) or None

    def __len__(self) -> int:
        return len(self.weights)

    def solve(
        self,
        k: int | Sequence[int] | None = None,
        algorithm: str = "auto",
        outliers: float | None = None,
        seed: int | None = None,
        time_limit: float | None = None,
        previous: Solution | None = None,
        *,
        features: Names = None,
        where: Names = None,
    ) -> Solution:
        """Find `k` clusters, largest first; fewer if there are fewer distinct points.

        Args:
            k: The number of clusters, by default that of `previous` or of the stream. Given a range, the
                result is the solution at the suggested k, and has a `curve`.
            algorithm: "auto", "kmeans++", "local-search", "local-search++" or "exhaustive".
            outliers: The fraction of the weight to leave out as outliers, by default the stream's.
            seed: The random seed, 0 by default. The same arguments give the same solution.
            time_limit: Seconds after which the best solution so far is returned.
            previous: A solution to start from. Clusters that persist keep their ids and order.
            features: The features or stored columns to measure distance on, by default all features.
            where: A filter on the rows to cluster.

        Raises:
            InvalidInput: If the coreset is empty, or is a sample with too few rows for `k`.
        """
        deadline = compute_deadline(time_limit)
        require_points(self, "solve")
        if features is None and isinstance(previous, Solution):
            features = get_feature_names(previous, self)
        view = self._selector.select_view(features, where).trim_outliers(outliers)
        return solve_view(view, k, algorithm, seed, deadline, convert_previous(previous, view))

    def cost(self, centers: Any, outliers: float | None = None, *, where: Names = None) -> CostEstimate:
        """Estimate the cost of `centers` on all points, excluding the costliest fraction `outliers`."""
        view, parsed = select_view(self, centers, outliers, where)
        if len(view) == 0:
            return CostEstimate(0.0, 0.0, 0.0)
        return estimate_cost(view, view.problem.evaluate_centers(parsed), is_fitted_on(centers, view))

    def describe(self, centers: Any, outliers: float | None = None, *, where: Names = None) -> Solution:
        """Return a solution with exactly these `centers`, and the weight, cost and radius of each."""
        require_points(self, "describe")
        view, parsed = select_view(self, centers, outliers, where)
        solution = build_solution(view, view.problem.evaluate_centers(parsed), is_fitted_on(centers, view))
        return copy_cluster_ids(solution, centers)

    def lift(self, centers: Any, epsilon: float = 0.1, seed: int | None = None) -> Solution:
        """Replace `centers` by nearby points for which the papers' guarantees hold, ignoring outliers.

        For Euclidean and cosine k-means, each becomes the mean of ⌈3/epsilon⌉ rows; otherwise, its nearest
        row. The solution's `members` lists those rows.
        """
        epsilon, rng = validate_number("epsilon", epsilon, _MIN_EPSILON, 1), create_rng(seed)
        require_points(self, "lift")
        return copy_cluster_ids(lift_centers(*select_view(self, centers), epsilon, rng), centers)

    def assign(self, points: Any, centers: Any) -> tuple[Indices, Floats]:
        """Return each point's nearest cluster id, or −1 for an outlier, and its distance to the centre."""
        if isinstance(centers, Solution):
            if self.schema is None and centers.encoding is None:
                select_view(self, centers, where=())  # rejects a solution of other columns
                centers = replace(centers, columns=centers.columns or self.columns)
            return Solution.assign(centers, points)
        if self.settings.outliers and len(self):
            return self.describe(centers).assign(points)
        view, parsed = select_view(self, centers)
        solution = create_bare_solution(view.settings, view.space, parsed)
        return replace(solution, columns=view.columns, encoding=view.encoding).assign(points)

    def exemplars(self, centers: Any, n: int = 5, *, where: Names = None) -> Exemplars:
        """Return up to `n` kept rows of each cluster, nearest first, and up to `n` farthest outliers."""
        n = validate_integer("n", n, 1, 2**31)
        require_points(self, "exemplars")
        view, parsed = select_view(self, centers, where=where)
        is_solution = isinstance(centers, Solution)
        ranked = find_exemplars(view, self.ids, parsed, n, centers.radius if is_solution else None)
        return Exemplars(
            *ranked, centers.ids if is_solution else np.arange(len(parsed)), partial(take_records, self)
        )

    def profile_clusters(self, solution: Any, *, where: Names = None) -> ClusterProfiles:
        """Describe each cluster: its size, what sets it apart, and its values in the other stored columns."""
        require_points(self, "profile_clusters")
        if not isinstance(solution, Solution):
            solution = self.describe(solution, where=where)
        view, centers = select_view(self, solution, where=where)
        labels, costs, _ = view.problem.prepared_points.find_nearest(centers)
        is_inlier = costs ** (1 / view.space.power) <= solution.radius
        clusters = group_rows_by_label(labels, view.problem.weights * is_inlier, len(centers))
        return build_profiles(self._selector, view, solution.ids, clusters)

    def fit_detector(
        self, *, features: Names = None, where: Names = None, seed: int | None = None
    ) -> Detector:
        """Fit a detector that scores new rows against the rows that pass `where`, on `features`.

        The same arguments give the same detector; `seed` is 0 by default.
        """
        require_points(self, "fit_detector")
        view = self._selector.select_view(features, where)
        return fit_view_detector(self._selector, view, create_rng(0 if seed is None else seed))

    def estimate_share(self, where: Names) -> Estimate:
        """Estimate the fraction of all weight that passes the filter `where`."""
        require_points(self, "estimate_share")
        return estimates.estimate_share(self._selector, where)

    def estimate_mean(self, column: str, where: Names = None) -> Estimate:
        """Estimate the weighted mean of a stored `column` over the rows that pass `where`, skipping nulls."""
        require_points(self, "estimate_mean")
        return estimates.estimate_mean(self._selector, column, where)

    def estimate_quantile(self, column: str, q: float, where: Names = None) -> Estimate:
        """Estimate the weighted quantile `q` (0 to 1) of a stored `column`, over rows as in `estimate_mean`.

        A bound is infinite if the quantile may lie beyond the most extreme kept row.
        """
        require_points(self, "estimate_quantile")
        return estimates.estimate_quantile(self._selector, column, q, where)

    def resample(self, n: int | None = None, seed: int | None = None, *, as_table: bool = False) -> Any:
        """Draw `n` unweighted rows (default: as many as are kept), for tools that accept no weights.

        Each kept row is repeated in proportion to its weight, rounded at random. Returns shuffled rows of
        `points`, or with `as_table` a Polars frame of the stored columns.
        """
        require_points(self, "resample")
        n, rng = len(self) if n is None else validate_integer("n", n, 1, _MAX_RESAMPLE_ROWS), create_rng(seed)
        cumulative = np.cumsum(self.weights)
        rows = np.searchsorted(cumulative, (np.arange(n) + rng.random()) * (cumulative[-1] / n), "right")
        rows = rng.permutation(np.minimum(rows, len(self) - 1))
        return take_records(self, rows) if as_table else self.points[rows]

    def to_polars(self) -> "pl.DataFrame":
        """Return one row for each kept row: its id, weight, time (if any row has one) and stored columns."""
        leading: dict[str, Any] = {"id": self.ids, "weight": self.weights}
        if not np.isnan(self.times).all():
            leading["time"] = to_datetimes(self.times)
        return prepend_columns(take_records(self, np.arange(len(self))), leading)

    def plot(self, solution: Any = None, title: str = "") -> "Figure":
        """Draw the kept rows, coloured by the clusters of `solution` (default: a new solve).

        Two columns are drawn as they are, and more on their principal plane. Returns a Matplotlib figure.
        """
        from stream_coreset.summary.plots import draw_clusters

        require_points(self, "plot")
        if not isinstance(solution, Solution):
            solution = self.solve() if solution is None else self.describe(solution)
        view, _ = select_view(self, solution)
        size = f"{self.count:,} points, kept as {len(self):,}"
        named = replace(solution, columns=solution.columns or view.columns)
        return draw_clusters(
            named, view.problem.points, view.problem.weights, f"{title}: {size}" if title else size
        )

    def _replace_sample(self, sample: WeightedSample, scope: CoresetScope) -> "Coreset":
        return Coreset(self.settings, sample, self._stored_space, scope)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.settings, self._sample, self._stored_space, self.scope, self.conditions)

    def __repr__(self) -> str:
        size = f"{len(self):,} rows for {self.count:,} points{self.scope.period_suffix}"
        return f"Coreset({size}, {self.settings.format_options()})"


def create_empty_coreset(
    settings: Settings, dimensions: int = 0, period: tuple[float, float] | None = None
) -> Coreset:
    return Coreset(settings, WeightedSample.create_empty(dimensions), scope=CoresetScope(period))


def select_view(
    coreset: Coreset, centers: Any, outliers: float | None = None, where: Names = None
) -> tuple[CoresetView, Points]:
    """Return the rows of `coreset` in the geometry that `centers` are measured in, and the valid centres."""
    if isinstance(centers, Solution):
        view = coreset._selector.select_solution_view(centers, where)
    else:
        view = coreset._selector.select_view(None, where, refit=False)
    return view.trim_outliers(outliers), parse_centers(centers, view)


def get_feature_names(solution: Solution, coreset: Coreset) -> Names:
    """Return the `features` argument that selects the features of `solution`; None if those are all."""
    if solution.encoding and coreset.schema:
        names = list(solution.encoding.slices)
        return None if set(names) == {feature.name for feature in coreset.schema.features} else names
    is_subset = solution.columns and len(solution.columns) == solution.centers.shape[1] < (
        coreset.dimensions or 0
    )
    return solution.columns if is_subset else None


def take_records(coreset: Coreset, rows: Indices) -> "pl.DataFrame":
    """Return the stored columns of the kept `rows`, with times as datetimes."""
    stored_types = coreset.schema.stored_types if coreset.schema else {}
    return convert_stored_times(coreset._selector.frame[rows], stored_types)


def get_sample(coreset: Coreset) -> WeightedSample:
    """Return the rows and exact totals of `coreset`, in one part."""
    return coreset._sample


def decay_coreset(coreset: Coreset, seconds: float) -> Coreset:
    """Return `coreset` with its weights decayed to the later time `seconds`, if it has a half-life."""
    if not (half_lives := _count_half_lives(coreset, seconds)):
        return coreset
    scope = replace(coreset.scope, as_of=seconds)
    return coreset._replace_sample(coreset._sample.decay_weights(half_lives), scope)


def check_combinable(coreset: Coreset, other: Coreset, ignored_settings: tuple[str, ...] = ()) -> None:
    """Raise `InvalidInput` unless both have the same settings and features. Encodings may differ."""
    if (coreset.count or coreset.schema) and (other.count or other.schema):
        check_same_schema(coreset.schema, other.schema)
    check_compatible(coreset, other, ignored_settings)


def require_points(coreset: Coreset, operation: str) -> None:
    """Raise `InvalidInput`, naming `operation`, if `coreset` is empty."""
    if len(coreset) == 0:
        suffix = coreset.scope.period_suffix or (" left" if coreset.count else " yet")
        raise InvalidInput(f"{operation} needs points, and the summary has none with any weight{suffix}")


def _count_half_lives(coreset: Coreset, seconds: float | None) -> float:
    if coreset.as_of is None or seconds is None or not coreset.settings.half_life:
        return 0.0
    return max(seconds - coreset.as_of, 0.0) / coreset.settings.half_life
