"""Select the most typical rows of each cluster, and the farthest outliers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_coreset.clustering.problem import group_rows_by_label
from stream_coreset.geometry.jit import Indices
from stream_coreset.geometry.space import Points
from stream_coreset.summary.results import RankedRows
from stream_coreset.summary.view import CoresetView


def find_exemplars(
    view: CoresetView, ids: NDArray[Any], centers: Points, row_count: int, radius: float | None
) -> tuple[list[RankedRows], RankedRows]:
    """Return up to `row_count` member rows of each cluster, nearest first, and of outliers, farthest first.

    Outliers are the rows beyond `radius`, which defaults to the trimming radius of `centers` on the view.
    """
    fit, exponent = view.problem.evaluate_centers(centers), 1 / view.space.power
    distances = fit.nearest.costs**exponent
    is_outlier = distances > (fit.cost_cap**exponent if radius is None else radius)

    def rank_rows(rows: Indices, sign: int) -> RankedRows:
        ranked = rows[np.argsort(sign * distances[rows], kind="stable")[:row_count]]
        coreset_rows = ranked if view.rows is None else view.rows[ranked]
        return RankedRows(ids[coreset_rows], coreset_rows, distances[ranked])

    clusters = group_rows_by_label(fit.nearest.labels, view.problem.weights * ~is_outlier, len(centers))
    return [rank_rows(rows, 1) for rows in clusters], rank_rows(np.flatnonzero(is_outlier), -1)
