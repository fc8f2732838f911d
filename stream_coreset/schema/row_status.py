"""The outcome of each row during one call of `prepare_rows`."""

import numpy as np

from stream_coreset.schema.row_batch import PreparedRows, RowBatch, RowRejection
from stream_coreset.schema.row_errors import Mask


class RowStatus:
    """Tracks which rows are still accepted. The first rule that excludes a row decides its outcome."""

    def __init__(self, row_count: int) -> None:
        self._accepted = np.ones(row_count, np.bool_)
        self._rejections: list[RowRejection] = []
        self._filtered_count = 0
        self._missing: dict[str, Mask] = {}

    def skip_rows(self, mask: Mask) -> None:
        """Count the rows in `mask` as filtered out."""
        self._filtered_count += int(np.count_nonzero(mask & self._accepted))
        self._accepted &= ~mask

    def reject_rows(self, mask: Mask | None, reason: str, detail: str, column: str | None = None) -> None:
        """Reject the rows in `mask` that are still accepted."""
        if mask is not None and len(rows := np.flatnonzero(mask & self._accepted)):
            self._rejections.append(RowRejection(reason, detail, rows, column))
            self._accepted[rows] = False

    def mark_missing(self, column: str, mask: Mask) -> None:
        """Record the rows that stay accepted although `column` has no value."""
        self._missing[column] = mask

    def build_result(self, batch: RowBatch) -> PreparedRows:
        """Return the accepted rows of `batch`, with the outcome of the others."""
        result = PreparedRows(batch, self._rejections, self._filtered_count, self._missing)
        if self._rejections or self._filtered_count:
            return result.select_rows(np.flatnonzero(self._accepted))
        return result
