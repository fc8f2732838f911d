"""Project a coreset, its centres and its exemplars onto a plane."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stream_coreset.distance_metrics import get_metric
from stream_coreset.geometry.jit import Floats, Indices
from stream_coreset.queries.picture import (
    MAX_PROJECTED_POINTS,
    MAX_VALUES,
    Axes,
    Mark,
    Picture,
    ProjectedMark,
    ProjectedPoints,
    ProjectedRows,
    RowPage,
)
from stream_coreset.queries.picture_axes import select_projection
from stream_coreset.queries.picture_marks import encode_mark
from stream_coreset.queries.tables import get_records
from stream_coreset.summary.coreset import Coreset, select_view
from stream_coreset.summary.plot_axes import compute_axis_range, compute_map_aspect_ratio
from stream_coreset.summary.rows import WeightedRows
from stream_coreset.summary.solution import Solution
from stream_coreset.summary.weighted_sample import WeightedSample


def build_picture(
    coreset: Coreset,
    solution: Solution,
    exemplars: int = 5,
    columns: Sequence[int] | None = None,
    plane: Sequence[Sequence[float]] | None = None,
    *,
    axes: Axes = "pca",
    marks: Sequence[Mark] = (),
    page: RowPage | None = None,
) -> Picture:
    """Project onto two coordinates (`columns`), or else onto `axes`. See `PictureRequest`."""
    plain, plain_solution, source_indices = _convert_to_plain_coordinates(coreset, solution)
    is_encoded = solution.encoding is not None and not solution.encoding.keeps_units
    if is_encoded and plane is not None and len(plane[0]) != solution.centers.shape[1]:
        plane = None  # a new category has added coordinates
    sample = plain.reduced(max(MAX_PROJECTED_POINTS, plain.settings.k))
    sample_rows = np.asarray(sample.ids, np.intp)
    clusters, _ = plain_solution.assign(sample.points)
    inlier_weights = np.where(clusters < 0, 0, sample.weights)
    projection = select_projection(coreset, solution, sample.points, inlier_weights, columns, axes, plane)

    def project_rows(rows: Indices) -> Floats:
        return projection.project_rows(plain.points[rows], source_indices[rows])

    def get_point_fields(rows: Indices, weights: Floats, labels: list[int]) -> dict[str, Any]:
        x, y = project_rows(rows).T.tolist()
        ids = list(map(str, coreset.ids[source_indices[rows]].tolist()))
        return {"ids": ids, "x": x, "y": y, "weights": weights.tolist(), "clusters": labels}

    def describe_rows(
        rows: Indices, distances: Floats, cluster: int, has_records: bool = is_encoded
    ) -> ProjectedRows:
        return ProjectedRows(
            distances=distances.tolist(),
            values=plain.points[rows, :MAX_VALUES].tolist(),
            records=get_records(coreset, source_indices[rows]) if has_records else None,
            **get_point_fields(rows, plain.weights[rows], [cluster] * len(rows)),
        )

    def project_mark(mark: Mark) -> ProjectedMark | None:
        if (point := encode_mark(solution, mark)) is None:
            return None
        x, y = projection.project_centers(point)[0].tolist()
        return ProjectedMark(x, y, int(plain_solution.assign(point)[0][0]))

    ranked = plain.exemplars(plain_solution, len(plain) if page else exemplars)
    ids = solution.ids.tolist()
    ranked_by_cluster = dict(zip(ids, zip(ranked.rows, ranked.distances, strict=True), strict=True))
    ranked_by_cluster[-1] = ranked.outliers.rows, ranked.outliers.distances
    first_rows = {
        cluster: describe_rows(rows[:exemplars], distances[:exemplars], cluster)
        for cluster, (rows, distances) in ranked_by_cluster.items()
    }
    page_fields: dict[str, Any] = {}
    if page:
        cluster = ids[0] if page.cluster is None else page.cluster
        if cluster not in ranked_by_cluster:
            cluster = ids[0]  # it has vanished from a live stream
        rows, distances = ranked_by_cluster[cluster]
        window = slice(page.offset, page.offset + page.limit)
        page_fields = {
            "page": describe_rows(rows[window], distances[window], cluster, has_records=True),
            "page_cluster": cluster,
            "page_total": len(rows),
            "outlier_count": len(ranked.outliers.rows),
        }

    positions = project_rows(sample_rows)
    centers = projection.project_centers(solution.centers)
    for index, axis in np.argwhere(np.isnan(centers)):  # the axis is not one of the solution's features
        is_member = (clusters == ids[index]) & ~np.isnan(positions[:, axis])
        if is_member.any():
            centers[index, axis] = np.average(positions[is_member, axis], weights=sample.weights[is_member])
    x_range, y_range = (compute_axis_range(values, inlier_weights) for values in positions.T)
    return Picture(
        dots=ProjectedPoints(**get_point_fields(sample_rows, sample.weights, clusters.tolist())),
        centers=centers.tolist(),
        exemplars=[first_rows[cluster] for cluster in ids],
        outliers=first_rows[-1],
        plane=projection.plane,
        explained=projection.explained,
        axis_labels=projection.labels,
        ranges=(x_range, y_range),
        aspect_ratio=compute_map_aspect_ratio(y_range) if projection.is_map else projection.aspect_ratio,
        distance_unit=get_metric(solution.settings.metric).unit,
        marks=list(map(project_mark, marks)),
        feature_notes=solution.encoding.describe_features() if solution.encoding else {},
        **page_fields,
    )


def measure_clusters(coreset: Coreset, solution: Solution, where: Sequence[str] | str | None) -> Solution:
    """Return `solution` with its weights and costs on `coreset`. It still assigns each row as before."""
    view, centers = select_view(coreset, solution, where=where)
    labels, costs, _ = view.problem.prepared_points.find_nearest(centers)
    is_inlier = costs ** (1 / view.space.power) <= solution.radius
    weights = np.bincount(labels, view.problem.weights * is_inlier, len(centers)).astype(np.float64)
    return replace(coreset.describe(solution, where=where), weights=weights, radius=solution.radius)


def _convert_to_plain_coordinates(coreset: Coreset, solution: Solution) -> tuple[Coreset, Solution, Indices]:
    """Return the rows in the solution's filter, as unnamed points in its geometry, and their indices.

    Each row's id is its index in the result, so a reduced sample can be traced back to its records.
    """
    view, _ = select_view(coreset, solution)
    indices = np.arange(len(coreset)) if view.rows is None else view.rows
    points, weights = view.problem.points, view.problem.weights
    rows = WeightedRows(points, weights, np.arange(len(indices)), coreset.times[indices])
    sample = WeightedSample([rows], coreset.count, weights @ points, coreset.weight_noise, view.strata)
    plain_solution = replace(solution, columns=None, encoding=None, fill_values=None, where=())
    return Coreset(view.settings, sample, view.space), plain_solution, indices
