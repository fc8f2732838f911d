"""Collects and prints the most anomalous rows of files."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from stream_coreset.cli import report
from stream_coreset.summary.detection.anomalous_rows import AnomalousRow, describe_rows

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from stream_coreset.formats.files.source import FileBatch
    from stream_coreset.summary.detection.detector import Detector

ScoresOption = Annotated[
    bool,
    typer.Option(
        "--scores", help="Write an anomaly score from 0 to 1 beside each label.", rich_help_panel="Results"
    ),
]
AnomaliesOption = Annotated[
    int,
    typer.Option(
        help="List this many of the most anomalous rows.", min=0, max=10_000, rich_help_panel="Results"
    ),
]


class FileAnomaly(AnomalousRow, kw_only=True):
    """An anomalous row of a file. `row` is its index among the data rows, as in the labels file."""

    file: str
    row: int
    group: str | None


class _RankedAnomaly(NamedTuple):
    rank: tuple[float, float]
    anomaly: FileAnomaly


class AnomalyCollector:
    """Keeps the `count` most anomalous of the rows that it is shown."""

    def __init__(self, count: int) -> None:
        self._count, self._ranked = count, list[_RankedAnomaly]()

    @property
    def anomalies(self) -> list[FileAnomaly]:
        return [ranked.anomaly for ranked in self._ranked]

    def add_rows(
        self,
        batch: "FileBatch",
        rows: "NDArray[Any]",
        group: str | None,
        detector: "Detector",
        values: "NDArray[Any]",
    ) -> None:
        """Consider the valid rows `rows` of `batch`, whose raw `values` come from `detector`."""
        if not self._count:
            return
        import numpy as np

        from stream_coreset.summary.tables import convert_stored_times

        best = np.argsort(-values, kind="stable")[: self._count]
        # Scores saturate at 1, and each group has its own detector, so ties go by the distance into the tail.
        scores, excesses = (
            detector.calibration.convert_values(values[best]),
            values[best] - detector.calibration.values[-1],
        )
        ranks = list(zip(scores.tolist(), excesses.tolist(), strict=True))
        if len(self._ranked) == self._count:
            ranks = [rank for rank in ranks if rank > self._ranked[-1].rank]
        if not len(rows := rows[best[: len(ranks)]]):
            return
        indices, frame, encoding = (
            batch.row_indices[rows],
            batch.rows.records,
            detector.references.encoding,
        )
        ids = (indices if batch.rows.ids is None else batch.rows.ids.take(rows)).tolist()
        if frame is None or encoding is None:
            described = describe_rows(detector, batch.rows.points[rows], ids)
        else:
            records = convert_stored_times(frame[rows], encoding.stored_types)
            described = describe_rows(detector, frame[rows], ids, records)
        for rank, row, index in zip(ranks, described, indices.tolist(), strict=True):
            fields = {name: getattr(row, name) for name in AnomalousRow.__struct_fields__}
            self._ranked.append(
                _RankedAnomaly(rank, FileAnomaly(file=batch.file_name, row=index, group=group, **fields))
            )
        self._ranked = sorted(self._ranked, key=lambda ranked: ranked.rank, reverse=True)[: self._count]


def print_anomalous_rows(rows: Sequence[AnomalousRow]) -> None:
    """Print each row's id, score and main features, then its values, starting with those features."""
    leading_columns = {
        name: [str(getattr(row, name, None)) for row in rows]
        for name in ("file", "group")
        if len({getattr(row, name, None) for row in rows}) > 1
    }
    leading_columns |= {
        "id": [str(row.id) for row in rows],
        "score": [f"{row.score:.5f}" for row in rows],
        "mainly": [", ".join(list(row.features)[:2]) for row in rows],
    }
    names = dict.fromkeys(
        [*(name for row in rows for name in list(row.features)[:1]), *(rows[0].record if rows else ())]
    )
    records: list[Mapping[str, Any]] = [
        {name: row.record[name] for name in names if name in row.record} for row in rows
    ]
    report.print_rows(leading_columns, records, ())
