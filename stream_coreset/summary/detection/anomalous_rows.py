"""The most anomalous rows of a table, with their scores and contributing features."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_coreset.summary.tables import build_point_frame, to_plain_records

if TYPE_CHECKING:
    import polars as pl

    from stream_coreset.summary.detection.detector import Detector


class AnomalousRow(msgspec.Struct, kw_only=True):
    """A row with its anomaly score. `features` has the main ones, with their fractions of the row's cost.

    `weight` is that of a kept row: the number of input rows that it stands for. `time` is in Unix seconds.
    """

    id: int | str
    score: float
    features: dict[str, float]
    record: dict[str, Any]
    weight: float = 1.0
    time: float | None = None


def describe_rows(
    detector: "Detector",
    rows: "pl.DataFrame | NDArray[Any]",
    ids: Sequence[int | str],
    records: "pl.DataFrame | None" = None,
) -> list[AnomalousRow]:
    """Score and explain `rows`. `records` are the same rows as they should be shown; by default `rows`."""
    if not len(rows):
        return []
    if records is None:
        records = (
            build_point_frame(rows, detector.references.columns) if isinstance(rows, np.ndarray) else rows
        )
    columns = ids, detector.score_rows(rows).tolist(), detector.explain_rows(rows), to_plain_records(records)
    return [
        AnomalousRow(id=row_id, score=score, features=features, record=record)
        for row_id, score, features, record in zip(*columns, strict=True)
    ]
