"""Matplotlib figures of clusters and cost curves."""

import io
from typing import TYPE_CHECKING

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from stream_coreset.errors import InvalidInput
from stream_coreset.formatting import escape_control_characters
from stream_coreset.geometry.jit import Floats
from stream_coreset.geometry.vectors import VectorSpace
from stream_coreset.summary.plot_axes import (
    compute_axis_range,
    compute_map_aspect_ratio,
    label_principal_axes,
)
from stream_coreset.summary.plot_columns import get_feature_slices, get_map_axes, list_axis_columns
from stream_coreset.summary.principal_plane import fit_principal_plane

if TYPE_CHECKING:
    from stream_coreset.summary.results import Curve
    from stream_coreset.summary.solution import Solution

_MAX_LEGEND_ENTRIES, _MAX_DRAWN_ROWS = 20, 20_000


class NotebookFigure(Figure):
    """A figure that a notebook displays without pyplot having been imported."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


# Otherwise a column name between dollar signs would be typeset as a formula.
@rc_context({"text.parse_math": False, "text.usetex": False})
def draw_clusters(solution: "Solution", points: Floats, weights: Floats, title: str) -> Figure:
    """Draw weighted `points`, which are in the coordinates of `solution`, coloured by cluster."""
    if not isinstance(solution.space, VectorSpace):
        raise InvalidInput(f"a plot needs coordinates, which the {solution.settings.metric} metric lacks")
    rows = np.random.default_rng(0).permutation(len(points))[:_MAX_DRAWN_ROWS]
    points, weights = points[rows], weights[rows]
    labels, costs, _ = solution.space.find_nearest(points, solution.centers)
    labels = np.where(costs ** (1 / solution.space.power) > solution.radius, -1, labels)
    inlier_weights = weights * (labels >= 0)
    (x, y), centers, axis_labels, is_pca = _project_points(solution, solution.space, points, inlier_weights)
    x_range, y_range = compute_axis_range(x, inlier_weights), compute_axis_range(y, inlier_weights)
    # Outliers and centres beyond the axis ranges are drawn at the edge.
    lows, highs = np.transpose([x_range, y_range])
    bounds = lows + (highs - lows) / 100, highs - (highs - lows) / 100
    positions = np.column_stack([x, y])
    distant_count = np.count_nonzero(((positions < lows) | (positions > highs)).any(axis=1))
    x, y = np.where((labels < 0)[:, None], np.clip(positions, *bounds), positions).T
    centers = np.clip(centers, *bounds)
    areas = 4 + 60 * weights / weights.max() if np.ptp(weights) else np.full(len(weights), 12)
    palette = colormaps["tab20"](np.r_[0:20:2, 1:20:2])

    figure = NotebookFigure(figsize=(9, 6), dpi=130, layout="constrained")
    axes = figure.subplots()
    for index, (cluster_id, share) in enumerate(zip(solution.ids, solution.shares, strict=True)):
        is_member, color = labels == index, palette[index % len(palette)]
        label = f"{cluster_id}: {share:.1%}" if index < _MAX_LEGEND_ENTRIES else None
        axes.scatter(x[is_member], y[is_member], areas[is_member], color=color, alpha=0.6, lw=0, label=label)
        circle = {"boxstyle": "circle", "facecolor": "white", "edgecolor": color}
        center_x, center_y = centers[index]
        axes.text(center_x, center_y, str(cluster_id), ha="center", va="center", size=8, bbox=circle)
    if (is_outlier := labels < 0).any():
        axes.scatter(x[is_outlier], y[is_outlier], 14, color="0.3", marker="x", lw=0.7, label="outliers")
    x_label, y_label, title = (escape_control_characters(text[:120]) for text in (*axis_labels, title))
    axes.set(xlabel=x_label, ylabel=y_label, title=title, xlim=x_range, ylim=y_range)
    if is_pca or get_map_axes(solution):
        axes.set_aspect(1 if is_pca else compute_map_aspect_ratio(y_range))
    if distant_count:
        figure.supxlabel(f"distant rows beyond the axes: {distant_count:,}", size=8)
    legend = figure.legend(loc="outside right upper", title="cluster: share", frameon=False)
    for handle in filter(None, legend.legend_handles):
        handle.set(sizes=[40], alpha=1)
    return figure


def _project_points(
    solution: "Solution", space: VectorSpace, points: Floats, weights: Floats
) -> tuple[Floats, Floats, tuple[str, str], bool]:
    """Return 2-D points (transposed), 2-D centres, axis labels, and whether this is the principal plane."""
    if names := list_axis_columns(solution):
        labels = get_map_axes(solution) or (names[0], names[-1])
        positions, centers = (
            np.column_stack([frame[name].to_numpy() for name in labels])
            for frame in map(solution._decode_centers, (points, solution.centers))
        )
        return positions.T, centers, labels, False
    coordinates = space.embed_points(points)
    plane = fit_principal_plane(coordinates, weights)
    x_label, y_label = label_principal_axes(plane.directions, get_feature_slices(solution, len(plane.mean)))
    labels = f"{x_label} (the plane has {plane.explained:.0%} of the variance)", y_label
    centers = plane.project_points(space.embed_points(solution.centers))
    return plane.project_points(coordinates).T, centers, labels, True


def draw_curve(curve: "Curve") -> Figure:
    """Draw the cost at each k with its interval, and mark the suggested k."""
    figure = NotebookFigure(figsize=(7, 4), dpi=130, layout="constrained")
    axes = figure.subplots()
    axes.fill_between(curve.ks, curve.lows, curve.highs, alpha=0.25, label="95% interval")
    axes.plot(curve.ks, curve.costs, marker="o", label="cost")
    suggestion = f"suggested k = {curve.suggested}" + ("" if curve.clear else " (no clear elbow)")
    axes.axvline(curve.suggested, color="0.4", linestyle="--", label=suggestion)
    axes.set(xlabel="k", ylabel="cost")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)
    return figure
