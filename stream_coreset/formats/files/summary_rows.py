"""Finds the totals, averages and footnotes that a spreadsheet adds to a table.

A row of totals would be one distant point, and would take a cluster of its own.
"""

import re

import numpy as np
import polars as pl
from numpy.typing import NDArray

MAX_SPREADSHEET_ROWS = 1 << 20
_MAX_COLUMNS = 16
_EDGE_ROW_COUNT = 8
_MIN_UNLABELLED_ROW_COUNT = 5  # fewer numbers can add up by chance
_TOTAL = r"(?i)\b(?:(?:sub-?)?totaa?l[se]?|summ?[ae]?|(?:ins)?gesamt\w*|razem|итого)\b|合計|合计|总计"
_MEAN = r"(?i)^\W*(?:average|avg|mean|mittelwert|durchschnitt|moyenne|promedio|media)\b"
_STATISTIC = r"(?i)^\W*(?:min|max|minimum|maximum|median|count|std|stdev|sd|variance)\b"


class SummaryRowFinder:
    """Examines the blocks of one file in order. A labelled row is a summary only if its numbers agree."""

    def __init__(self, number_columns: list[str], text_columns: list[str]) -> None:
        self._number_columns, self._text_columns = number_columns[:_MAX_COLUMNS], text_columns[:_MAX_COLUMNS]
        self._sums, self._counts, self._peaks, self._run_sums = np.zeros((4, len(self._number_columns)))

    @np.errstate(all="ignore")
    def find_rows(self, frame: pl.DataFrame, is_first: bool, is_last: bool) -> list[int]:
        """Return the indices of the summary rows of `frame`, whose number columns are decoded."""
        if not self._number_columns or frame.is_empty():
            return []
        totals, means, statistics = (
            self._match_labels(frame, label) for label in (_TOTAL, _MEAN, _STATISTIC)
        )
        columns = [_to_float_array(frame[name]) for name in self._number_columns]
        if not is_last and not totals.any() and not (is_first and means[:3].any()):
            self._add_data_rows(columns)
            return []
        values = np.column_stack(columns)
        is_present = np.isfinite(values)
        values = np.where(is_present, values, 0.0)
        is_summary = np.zeros(len(values), np.bool_)
        self._mark_subtotals(values, totals, is_summary)

        height = len(values)
        edge_rows = [
            *(range(min(3, height)) if is_first else ()),
            *range(max(0, height - _EDGE_ROW_COUNT), height)[: is_last * height],
        ]
        is_labelled = np.zeros(height, np.bool_)
        is_labelled[edge_rows] = (totals | means | statistics)[edge_rows]
        is_data = ~is_summary & ~is_labelled
        sums, counts = self._sums + is_data @ values, self._counts + is_present[is_data].sum(axis=0)
        peaks = np.maximum(self._peaks, np.abs(values[is_data]).max(axis=0, initial=0))
        for row in np.flatnonzero(is_labelled & ~is_summary):
            if totals[row]:
                is_dominant = (
                    counts.max() >= _MIN_UNLABELLED_ROW_COUNT and (np.abs(values[row]) > 3 * peaks).any()
                )
                is_summary[row] = is_dominant or _match_rounded(values[row], sums).any()
            elif means[row] and (means & is_data).sum() == 0:
                matches = _match_rounded(values[row], sums / np.maximum(counts, 1))
                is_summary[row] = matches.any() and matches[values[row] != 0].all()
        if is_last:
            self._mark_footer(frame, values, is_present, is_labelled, is_summary, sums, counts)
        self._sums, self._counts, self._peaks = sums, counts, peaks
        return np.flatnonzero(is_summary).tolist()

    def _add_data_rows(self, columns: list[NDArray[np.float64]]) -> None:
        """Accumulate a block that cannot hold a summary row, without copying it."""
        for index, column in enumerate(columns):
            values = column if np.isfinite(total := column.sum()) else column[np.isfinite(column)]
            total = total if values is column else values.sum()
            self._sums[index] += total
            self._run_sums[index] += total
            self._counts[index] += len(values)
            self._peaks[index] = max(self._peaks[index], values.max(initial=0), -values.min(initial=0))

    def _match_labels(self, frame: pl.DataFrame, pattern: str) -> NDArray[np.bool_]:
        matches = np.zeros(frame.height, np.bool_)
        # A label may also stand in the first number column, such as a column of years.
        for name in (*self._text_columns, self._number_columns[0]):
            if frame[name].dtype == pl.String:
                is_short = frame[name].str.len_bytes() < 60
                matches |= (is_short & frame[name].str.contains(pattern)).fill_null(False).to_numpy()
        return matches

    def _mark_subtotals(
        self, values: NDArray[np.float64], totals: NDArray[np.bool_], is_summary: NDArray[np.bool_]
    ) -> None:
        """Mark the labelled rows that equal the sum of the rows since the previous labelled row."""
        start = 0
        for row in np.flatnonzero(totals).tolist():
            matches = _match_rounded(values[row], self._run_sums + values[start:row].sum(axis=0))
            is_summary[row] = 2 * matches.sum() >= max(1, np.count_nonzero(values[row]))
            self._run_sums[:], start = 0, row + 1
        self._run_sums += values[start:].sum(axis=0)

    def _mark_footer(
        self,
        frame: pl.DataFrame,
        values: NDArray[np.float64],
        is_present: NDArray[np.bool_],
        is_labelled: NDArray[np.bool_],
        is_summary: NDArray[np.bool_],
        sums: NDArray[np.float64],
        counts: NDArray[np.float64],
    ) -> None:
        """Mark trailing footnotes, the statistics beside a total, and a total with no known label."""
        row, first_row = len(values) - 1, max(0, len(values) - _EDGE_ROW_COUNT)
        while row >= first_row and (is_labelled[row] or is_summary[row] or _is_footnote(frame.row(row))):
            is_summary[row] |= not is_present[row].any()
            row -= 1
        if (is_summary & is_present.any(axis=1))[row + 1 :].any():
            is_summary[row + 1 :] = True
        elif row >= 0 and counts.max() > _MIN_UNLABELLED_ROW_COUNT:
            others = np.abs(values[:row]).max(axis=0, initial=0)
            is_large = np.abs(values[row]) > 1.5 * np.maximum(self._peaks, others)
            matches = _match_rounded(values[row], sums - values[row]) & is_large
            needed = min(2, int(np.count_nonzero(values[row])))
            is_summary[row] = matches.sum() >= max(needed, 1) and (needed > 1 or counts.max() > 20)


def _to_float_array(column: pl.Series) -> NDArray[np.float64]:
    return (column if column.dtype == pl.Float64 else column.cast(pl.Float64, strict=False)).to_numpy()


def _match_rounded(values: NDArray[np.float64], expected: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return which non-zero `values` equal `expected`, rounded as a spreadsheet may display it."""
    half_unit = np.where(values == values.round(), 0.5, 0.05)
    tolerance = np.maximum(np.minimum(half_unit, 0.05 * np.abs(expected)), 1e-4 * np.abs(expected))
    return np.asarray((values != 0) & (np.abs(values - expected) <= tolerance))


def _is_footnote(cells: tuple[object, ...]) -> bool:
    """Return whether a row is empty, or has only words in its first cell."""
    filled = [cell for cell in cells if cell is not None]
    is_text = len(filled) == 1 and isinstance(cells[0], str) and re.search(r"\w\W+\w|^\W{3,}$", cells[0])
    return not filled or (len(cells) > 1 and bool(is_text))
