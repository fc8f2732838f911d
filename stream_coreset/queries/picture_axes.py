"""Select the two axes of a picture: coordinates, stored columns, or the principal plane."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.jit import Floats, Indices
from stream_coreset.geometry.vectors import VectorSpace
from stream_coreset.queries.picture import Axes
from stream_coreset.schema.columns import format_names
from stream_coreset.summary.coreset import Coreset
from stream_coreset.summary.plot_axes import find_location_axes, label_principal_axes
from stream_coreset.summary.plot_columns import get_feature_slices, get_map_axes, list_axis_columns
from stream_coreset.summary.principal_plane import fit_principal_plane
from stream_coreset.summary.solution import Solution


class AxisProjection(NamedTuple):
    """`project_rows` takes encoded points and their coreset indices. A position that is unknown is NaN."""

    project_rows: Callable[[Floats, Indices], Floats]
    project_centers: Callable[[Floats], Floats]
    labels: tuple[str, str]
    is_map: bool = False
    aspect_ratio: float | None = None
    plane: list[list[float]] | None = None
    explained: float | None = None


def select_projection(
    coreset: Coreset,
    solution: Solution,
    points: Floats,
    weights: Floats,
    columns: Sequence[int] | None,
    axes: Axes,
    previous_plane: Sequence[Sequence[float]] | None,
) -> AxisProjection:
    """Return the projection onto `columns`, or else `axes`. `points` are in the solution's coordinates."""
    if columns is not None:
        if not all(0 <= column < points.shape[1] for column in columns):
            raise InvalidInput(f"`columns` must be from 0 to {points.shape[1] - 1}")
        indices = list(columns)
        labels = f"x{indices[0]}", f"x{indices[1]}"
        return AxisProjection(lambda rows, _: rows[:, indices], lambda centers: centers[:, indices], labels)
    if axes == "auto" and (names := list_axis_columns(solution)):
        axes = get_map_axes(solution) or (names[0], names[-1])
    if isinstance(axes, str):
        return _project_on_principal_plane(solution, points, weights, previous_plane)
    return _project_on_stored_columns(coreset, solution, axes)


def _project_on_stored_columns(
    coreset: Coreset, solution: Solution, names: tuple[str, str]
) -> AxisProjection:
    frame = coreset._selector.frame
    numeric_names = [name for name, dtype in frame.schema.items() if dtype.is_numeric()]
    if unknown := [name for name in names if name not in numeric_names]:
        raise InvalidInput(f"`axes`: {unknown[0]!r} is not one of the columns {format_names(numeric_names)}")
    values = np.column_stack([frame[name].to_numpy() for name in names]).astype(np.float64)

    def project_centers(centers: Floats) -> Floats:
        decoded = solution._decode_centers(centers)
        known = {name for name, dtype in decoded.schema.items() if dtype.is_numeric()}
        unknown_values = np.full(len(centers), np.nan)
        return np.column_stack(
            [decoded[n].to_numpy() if n in known else unknown_values for n in names]
        ).astype(np.float64)

    is_map = names in (get_map_axes(solution), find_location_axes(names))
    return AxisProjection(lambda _, indices: values[indices], project_centers, names, is_map)


def _project_on_principal_plane(
    solution: Solution, points: Floats, weights: Floats, previous_plane: Sequence[Sequence[float]] | None
) -> AxisProjection:
    """Run weighted PCA in the metric's embedded coordinates."""
    assert isinstance(solution.space, VectorSpace)
    embed = solution.space.embed_points
    mean, plane, explained = fit_principal_plane(embed(points), weights)
    if previous_plane is not None:
        has_shape = [len(direction) for direction in previous_plane] == [len(mean)] * 2
        if not has_shape or not np.abs(previous_plane).max() <= 2:
            raise InvalidInput("`plane` must be the one in a previous picture of this stream")
        # Orthogonal Procrustes: choose the axes nearest to the previous ones, so the plot does not flip.
        left, _, right = np.linalg.svd(np.asarray(previous_plane) @ plane.T)
        plane = left @ right @ plane

    def project_points(rows: Floats) -> Floats:
        return (embed(rows) - mean) @ plane.T

    return AxisProjection(
        lambda rows, _: project_points(rows),
        project_points,
        label_principal_axes(plane, get_feature_slices(solution, len(mean))),
        aspect_ratio=1.0,
        plane=plane.tolist(),
        explained=explained,
    )
