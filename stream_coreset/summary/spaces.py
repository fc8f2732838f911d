"""Convert a caller's `metric` to a space, and a caller's values to points of that space."""

from collections.abc import Callable
from typing import Any

from stream_coreset.distance_metrics import ITEM_METRICS
from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.items import CallableMetric, ItemMetric, ItemSpace
from stream_coreset.geometry.space import Points, Space, to_float64_points
from stream_coreset.geometry.sparse_rows import to_dense
from stream_coreset.geometry.vectors import VectorSpace
from stream_coreset.schema.arguments import select_named_points
from stream_coreset.settings import MAX_CENTERS, Settings
from stream_coreset.summary.batch import PointBatch, to_point_matrix
from stream_coreset.summary.validation import validate_and_sum

Metric = str | ItemMetric | Callable[[Any, Any], float]


def build_settings_and_space(
    k: int, size: int | None, objective: str, metric: Metric, *other_settings: Any, **named_settings: Any
) -> tuple[Settings, Space]:
    """Validate the settings and build their space. Extra arguments go to `Settings.from_arguments`."""
    source = CallableMetric(metric) if callable(metric) else metric
    if isinstance(source, ItemMetric):
        settings = Settings.from_arguments(k, size, objective, source.name, *other_settings, **named_settings)
        return settings, ItemSpace(source, source.name, settings.power)
    settings = Settings.from_arguments(k, size, objective, source, *other_settings, **named_settings)
    return settings, build_vector_space(settings)


def build_vector_space(settings: Settings) -> Space:
    if settings.metric in ITEM_METRICS:
        raise InvalidInput(
            f"pass metric=Precomputed(matrix), Graph(lengths) or a function here, not {settings.metric!r}"
        )
    return VectorSpace(settings.metric, settings.power, settings.scale)


def parse_points(
    name: str,
    values: Any,
    space: Space,
    settings: Settings,
    dimensions: int | None,
    flat_is_column: bool = False,
) -> Points:
    """Convert `values` to the shape and type that `space` takes. Coordinate values are not validated."""
    if isinstance(space, ItemSpace):
        return space.source.parse_items(name, values)
    return to_point_matrix(name, values, dimensions, settings, flat_is_column)


def parse_named_points(
    name: str,
    values: Any,
    space: Space,
    settings: Settings,
    dimensions: int | None,
    columns: tuple[str, ...] | None,
    flat_is_column: bool = False,
) -> tuple[Points, tuple[str, ...] | None]:
    """Like `parse_points`, but select a table's `columns` by name. Also return the names, if it has any."""
    is_column = hasattr(values, "to_frame") and (flat_is_column or (dimensions == 1 and not columns))
    names = None
    if not isinstance(space, ItemSpace) and not is_column and not hasattr(values, "tocsr"):
        values, names = select_named_points(name, values, columns, space.definition.is_geographic)
    return parse_points(name, values, space, settings, dimensions, flat_is_column), names


def validate_centers(values: Any, space: Space, settings: Settings, dimensions: int | None) -> Points:
    centers = parse_points("centers", values, space, settings, dimensions)
    validate_and_sum("centers", PointBatch(centers), settings)
    if not 1 <= len(centers) <= MAX_CENTERS:
        raise InvalidInput(f"centers must hold from 1 to {MAX_CENTERS:,} rows, not {len(centers):,}")
    return to_float64_points(to_dense(centers))
