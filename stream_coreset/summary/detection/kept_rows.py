"""Rank the kept rows of a coreset by their anomaly scores."""

import math

import numpy as np

from stream_coreset.summary.coreset import Coreset, take_records
from stream_coreset.summary.detection.anomalous_rows import AnomalousRow, describe_rows
from stream_coreset.summary.detection.detector import Detector


def list_anomalous_rows(
    coreset: Coreset, detector: Detector, limit: int, offset: int = 0
) -> tuple[list[AnomalousRow], int]:
    """Return a page of the kept rows that pass the detector's filter, most anomalous first, and a total."""
    references = detector.references
    indices, _ = coreset._selector.filter_rows(references.where)
    indices = np.arange(len(coreset)) if indices is None else indices
    uses_all_coordinates = coreset.schema is None and references.centers.shape[1:] == coreset.points.shape[1:]
    rows = coreset.points if uses_all_coordinates else coreset._selector.frame
    page = indices[np.argsort(-detector.measure_rows(rows[indices]), kind="stable")[offset : offset + limit]]
    described = describe_rows(detector, rows[page], coreset.ids[page].tolist(), take_records(coreset, page))
    for row, weight, time in zip(
        described, coreset.weights[page].tolist(), coreset.times[page].tolist(), strict=True
    ):
        row.weight, row.time = weight, None if math.isnan(time) else time
    return described, len(indices)
