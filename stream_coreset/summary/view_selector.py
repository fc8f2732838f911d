"""Choose the rows and the geometry of a query: the `features` and `where` arguments, or a solution's."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from stream_coreset.clustering.problem import Problem
from stream_coreset.distance_metrics import get_metric
from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.jit import Indices, as_readonly
from stream_coreset.geometry.space import Points, Space, to_float64_points
from stream_coreset.geometry.sparse_rows import is_sparse
from stream_coreset.schema.column_types import FeatureSchema
from stream_coreset.schema.columns import is_named_table, match_columns
from stream_coreset.schema.encoding import FeatureEncoding, find_null_rows, fit_encoding
from stream_coreset.schema.filters import evaluate_filters, parse_filters
from stream_coreset.settings import Settings
from stream_coreset.summary.batch import get_dimensions
from stream_coreset.summary.point_input import cast_table, read_coordinates
from stream_coreset.summary.records import build_encoded_space
from stream_coreset.summary.rows import WeightedRows
from stream_coreset.summary.sampling_design import SamplingDesign
from stream_coreset.summary.solution import Solution
from stream_coreset.summary.spaces import build_vector_space, validate_centers
from stream_coreset.summary.tables import build_point_frame, name_coordinates
from stream_coreset.summary.view import CoresetView

if TYPE_CHECKING:
    import polars as pl

Names = Iterable[str] | str | None


class ViewSelector:
    """Builds views of one coreset's rows. `space` and `columns` apply if it has no `schema`."""

    def __init__(
        self,
        settings: Settings,
        space: Space,
        rows: WeightedRows,
        design: SamplingDesign,
        columns: tuple[str, ...] | None,
        schema: FeatureSchema | None,
    ) -> None:
        self.settings, self.design, self.schema = settings, design, schema
        self._space, self._rows, self._columns = space, rows, columns

    @cached_property
    def frame(self) -> "pl.DataFrame":
        """The kept rows as named columns: raw records, or the coordinates."""
        import polars as pl

        from stream_coreset.schema.casting import cast_columns

        if self.schema is None:
            return build_point_frame(self._rows.points, self._columns)
        if self._rows.records is None:
            return cast_columns(pl.DataFrame(schema=list(self.schema.stored_types)), self.schema)[0]
        return self._rows.records.frame

    @cached_property
    def default_view(self) -> CoresetView:
        """All rows, in the geometry of all features."""
        if self.schema is not None:
            encoding = fit_encoding(self.schema, self.frame, self._rows.weights)
            return replace(self.encode_view(encoding, None), is_sampled_geometry=True)
        problem = Problem(self._space, self._rows.points, self._rows.weights, self.settings.outliers)
        return CoresetView(self.settings, problem, self.design, self._columns)

    @cached_property
    def _positioned_rows(self) -> Indices | None:
        """The rows that have a value in any feature, or None if all or none do.

        The others would be filled with the mean, and could form a cluster there.
        """
        is_null = find_null_rows(self.schema.features, self.frame) if self.schema else np.zeros(0, np.bool_)
        return np.flatnonzero(~is_null) if is_null.any() and not is_null.all() else None

    def filter_rows(self, where: Names) -> tuple[Indices | None, tuple[str, ...]]:
        """Return the indices of the rows that pass `where` (None without a filter), and its conditions."""
        if not (conditions := parse_filters(where)):
            return None, ()
        return np.flatnonzero(evaluate_filters(conditions, self.frame)), tuple(map(str, conditions))

    def select_view(self, features: Names = None, where: Names = None, refit: bool = True) -> CoresetView:
        """Return the rows that pass `where`, in the geometry of `features`.

        With `refit`, scales and categories are fitted to those rows alone.
        """
        rows, conditions = self._filter_some_rows(where)
        if features is None and rows is None:
            view = self.default_view
        elif self.schema is not None and refit:
            weights = self._rows.weights if rows is None else self._rows.weights[rows]
            view = self.encode_view(fit_encoding(self.schema, self.take_frame(rows), weights, features), rows)
        else:
            view = _select_rows(self._select_columns(features), rows)
        return replace(view, where=conditions) if conditions else view

    def select_solution_view(self, solution: Solution, where: Names = None) -> CoresetView:
        """Return the rows that pass `where`, by default the solution's filter, in the solution's geometry."""
        rows, conditions = self._filter_some_rows(solution.where if where is None else where)
        if solution.encoding is None:
            view = _select_rows(self._select_solution_columns(solution), rows)
        elif self.schema is not None and solution.encoding == self.default_view.encoding:
            view = _select_rows(self.default_view, rows)
        else:
            view = self.encode_view(solution.encoding, rows)
        if (metric := solution.settings.metric) != view.settings.metric:
            raise InvalidInput(f"the solution's metric is {metric}, not {view.settings.metric}")
        return replace(view, where=conditions) if conditions else view

    def encode_view(self, encoding: FeatureEncoding, rows: Indices | None) -> CoresetView:
        """Return `rows`, or all rows for None, in the geometry of `encoding`."""
        space, frame = build_encoded_space(self.settings, encoding), self.take_frame(rows)
        if self.schema is None or not encoding.stored_types.items() <= self.schema.stored_types.items():
            frame = cast_table("the summary", frame, encoding)
        settings = msgspec.structs.replace(self.settings, scale=None, metric=space.metric)
        weights = self._rows.weights if rows is None else self._rows.weights[rows]
        points = as_readonly(to_float64_points(encoding.encode_rows(frame)))
        problem = Problem(space, points, weights, settings.outliers)
        return CoresetView(settings, problem, self.design, None, rows, False, encoding=encoding)

    def _select_columns(self, features: Names) -> CoresetView:
        view, points = self.default_view, self._rows.points
        if features is None:
            return view
        names = [features] if isinstance(features, str) or not isinstance(features, Iterable) else [*features]
        if not names or not all(isinstance(name, str) for name in names):
            raise InvalidInput(f"features must be a list of one or more column names, not {features!r:.60}")
        if points.ndim == 1:
            raise InvalidInput(f"features: the points of a {self.settings.metric} metric have no columns")
        if is_sparse(points):
            raise InvalidInput("features: sparse rows have no named columns")
        available = name_coordinates(points, self._columns)
        columns = tuple(dict.fromkeys(match_columns(names, available, "the summary")))
        metric = get_metric(self.settings.metric)
        metric.validate_dimensions(len(columns))
        if columns == tuple(available) or metric.dimensions:
            return view
        index_by_name = {name: index for index, name in enumerate(available)}
        indices, scale = [index_by_name[name] for name in columns], self.settings.scale
        scale = scale and tuple(scale[index] for index in indices)
        return self._build_column_view(np.ascontiguousarray(points[:, indices]), columns, scale)

    def _select_solution_columns(self, solution: Solution) -> CoresetView:
        columns, scale, dimensions = (
            solution.columns,
            solution.settings.scale,
            get_dimensions(solution.centers),
        )
        has_other_width = len(self._rows) and dimensions != get_dimensions(self._rows.points)
        if columns and columns != self._columns and (self._columns or has_other_width):
            fill_values = solution.fill_values or {}
            points = read_coordinates("the summary", self.frame, columns, dimensions, fill_values)
            return self._build_column_view(to_float64_points(points), columns, scale)
        if self.schema is not None or scale == self.settings.scale:
            return self.default_view
        return self._build_column_view(self._rows.points, self._columns, scale)

    def _build_column_view(
        self, points: Points, columns: tuple[str, ...] | None, scale: tuple[float, ...] | None
    ) -> CoresetView:
        settings = msgspec.structs.replace(self.settings, scale=scale)
        problem = Problem(build_vector_space(settings), points, self._rows.weights, settings.outliers)
        return CoresetView(settings, problem, self.design, columns, is_sampled_geometry=False)

    def _filter_some_rows(self, where: Names) -> tuple[Indices | None, tuple[str, ...]]:
        rows, conditions = self.filter_rows(where)
        if (positioned := self._positioned_rows) is not None:
            rows = positioned if rows is None else np.intersect1d(rows, positioned)
        if rows is None or len(rows) == len(self._rows):
            return None, conditions
        if not len(rows):
            raise InvalidInput(
                f"the filter {list(conditions)} matches none of the {len(self._rows):,} kept rows"
            )
        return rows, conditions

    def take_frame(self, rows: Indices | None) -> "pl.DataFrame":
        return self.frame if rows is None else self.frame[rows]


def parse_centers(centers: Any, view: CoresetView) -> Points:
    """Validate `centers`: a solution or array in the view's coordinates, or a table of raw values."""
    dimensions = get_dimensions(view.problem.points)
    if isinstance(centers, Solution):
        centers = centers.centers
    elif view.encoding and is_named_table(centers):
        centers = view.encoding.encode_rows(cast_table("centers", centers, view.encoding))
    elif view.columns and is_named_table(centers):
        centers = read_coordinates("centers", centers, view.columns, dimensions, {})
    return validate_centers(centers, view.space, view.settings, dimensions or None)


def convert_previous(previous: object, view: CoresetView) -> Solution | None:
    """Return `previous` with its centres in the coordinates of `view`, whose features must be the same."""
    if previous is None:
        return None
    if not isinstance(previous, Solution):
        raise InvalidInput(f"previous must be a Solution, not {type(previous).__name__}")
    if (metric := previous.settings.metric) != view.settings.metric:
        raise InvalidInput(f"the metric of previous is {metric}, not {view.settings.metric}")
    centers: Any = previous.centers
    if previous.encoding and view.encoding:
        centers = view.encoding.convert_centers(centers, previous.encoding)
    elif previous.encoding and view.columns:
        centers = previous.encoding.decode_centers(centers)
    elif previous.columns and previous.columns != view.columns:
        centers = build_point_frame(centers, previous.columns) if view.columns or view.encoding else centers
    return replace(previous, centers=parse_centers(centers, view))


def _select_rows(view: CoresetView, rows: Indices | None) -> CoresetView:
    if rows is None:
        return view
    problem = replace(view.problem, points=view.problem.points[rows], weights=view.problem.weights[rows])
    return replace(view, problem=problem, rows=rows)
