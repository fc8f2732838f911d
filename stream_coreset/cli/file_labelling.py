"""Labels the rows of files with the clusters of a solution, and scores them with its detector."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stream_coreset.cli.file_anomalies import AnomalyCollector, FileAnomaly
from stream_coreset.cli.file_input import track_batches
from stream_coreset.formats.files.column_selection import match_coordinates
from stream_coreset.formats.files.labels import open_label_file
from stream_coreset.formats.files.source import FileBatch, FileSource
from stream_coreset.schema.column_types import FeatureSchema
from stream_coreset.schema.row_batch import RowBatch, RowSchema

if TYPE_CHECKING:
    from stream_coreset.summary.solution import Solution


def build_solution_schema(source: FileSource, solution: "Solution") -> RowSchema:
    """Return the rules that read the columns of `solution` from `source`."""
    metric = solution.settings.metric
    if solution.encoding is not None:
        columns: Any = FeatureSchema(solution.encoding.features)
    else:
        columns = match_coordinates(source, solution.columns, solution.centers.shape[1], metric)
    fill = dict(solution.fill_values or {})
    if solution.encoding is None and solution.columns and len(solution.columns) == len(columns.columns):
        file_names = dict(zip(solution.columns, columns.columns, strict=True))
        fill = {file_names[name]: value for name, value in fill.items() if name in file_names}
    return replace(source.build_row_schema(columns, metric=metric), fill=fill)


def label_rows(
    path: Path | None,
    source: FileSource,
    schema: RowSchema,
    solutions: Mapping[str | None, "Solution"],
    print_notes: bool = True,
    writes_scores: bool = False,
    anomaly_count: int = 0,
) -> list[FileAnomaly]:
    """Write each row's cluster to `path`, if there is one, and return the most anomalous rows.

    A row is measured by its group's solution or, without groups, by the solution under None. Scores and
    anomalies need solutions that have detectors.
    """
    collector = AnomalyCollector(anomaly_count)
    with open_label_file(path, has_file_column=len(source.files) > 1) if path else nullcontext() as writer:
        batches = source.read_batches(schema, is_strict=False)
        for batch in track_batches(source, batches, "Labelling" if path else "Scoring", print_notes):
            scores = _score_batch(batch, solutions, collector) if writes_scores or anomaly_count else None
            if writer:
                writer.write_batch(
                    batch, *_assign_batch(batch.rows, solutions), scores if writes_scores else None
                )
    return collector.anomalies


def _score_batch(
    batch: FileBatch, solutions: Mapping[str | None, "Solution"], collector: AnomalyCollector
) -> NDArray[Any]:
    table, indices = (
        batch.rows.points if batch.rows.records is None else batch.rows.records,
        np.arange(len(batch.rows)),
    )
    scores = np.full(len(indices), np.nan)
    groups: Any = [(None, slice(None))] if batch.rows.groups is None else batch.rows.iterate_groups()
    for group, rows in groups if len(indices) else ():
        if group in solutions and (detector := solutions[group].detector):
            values = detector.measure_rows(table[rows])
            scores[rows] = detector.calibration.convert_values(values)
            collector.add_rows(batch, indices[rows], group, detector, values)
    return scores


def _assign_batch(
    batch: RowBatch, solutions: Mapping[str | None, "Solution"]
) -> tuple[NDArray[Any], NDArray[Any]]:
    values = batch.points if batch.records is None else batch.records
    if batch.groups is None and len(batch):
        return solutions[None].assign(values)
    clusters, distances = np.full(len(batch), -1), np.full(len(batch), np.nan)
    for group, rows in batch.iterate_groups() if len(batch) else ():
        if group in solutions:  # a group past max_groups, or of weight 0, has none
            clusters[rows], distances[rows] = solutions[group].assign(values[rows])
    return clusters, distances
