"""The ids of rows that arrived past `max_groups`, which keep their group's name so that it can be erased.

Only the summary of the rows in no group has such ids. No query reads that summary.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_coreset.schema.ids import Ids, Indices, LazyIds
from stream_coreset.summary.rows import WeightedRows
from stream_coreset.summary.weighted_sample import WeightedSample


@dataclass(frozen=True, slots=True)
class OverflowId:
    group: str
    row_id: int | str

    def __add__(self, offset: int) -> "OverflowId":
        """Shift an integer id, as a merge does."""
        return self if isinstance(self.row_id, str) else OverflowId(self.group, self.row_id + offset)


@dataclass(frozen=True, eq=False)
class OverflowIds(LazyIds):
    """`ids` with their `groups`. A row whose group is None keeps its plain id."""

    ids: Ids
    groups: NDArray[Any]

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Indices) -> NDArray[Any]:
        pairs = zip(self.groups[rows].tolist(), self.ids.take(rows).tolist(), strict=True)
        ids = (OverflowId(group, row_id) if group else row_id for group, row_id in pairs)
        return np.fromiter(ids, object, len(rows))


def attach_group(group: str, sample: WeightedSample) -> WeightedSample:
    """Return `sample` with `group` in each of its ids."""
    parts = [
        replace(rows, ids=OverflowIds(rows.ids, np.full(len(rows), group, object)).take(np.arange(len(rows))))
        for rows in sample.parts
    ]
    return replace(sample, parts=parts)


def detach_groups(rows: WeightedRows) -> WeightedRows:
    """Return `rows` with plain ids."""
    if rows.ids.dtype != object or OverflowId not in set(map(type, rows.ids)):
        return rows
    ids = [value.row_id if isinstance(value, OverflowId) else value for value in rows.ids]
    return replace(rows, ids=np.array(ids, object if str in set(map(type, ids)) else np.int64))
