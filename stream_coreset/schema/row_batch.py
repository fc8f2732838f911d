"""The input and output types of the row pipeline."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from stream_coreset.distance_metrics import DEFAULT_METRIC
from stream_coreset.errors import InvalidInput
from stream_coreset.schema.filters import Condition
from stream_coreset.schema.ids import Ids, IdSubset, Indices

if TYPE_CHECKING:
    import polars as pl

    from stream_coreset.schema.column_types import FeatureSchema


@dataclass(frozen=True, kw_only=True)
class RowSchema:
    """Which columns give each part of a row, and which rows are valid.

    Attributes:
        coordinates: one number column for each dimension, or one vector column of length `dimensions`.
        features: in place of `coordinates`, the schema whose columns are stored raw.
        time_unit: the unit of an epoch number; None takes it from the number's magnitude.
        time_zone: the zone of a time in `time_field` that names none; None is UTC.
        filters: rows that fail a condition, or lie outside `since` to `until`, are skipped, not rejected.
        fill: by column, the number that replaces a missing value.
        uses_time: whether panes or decay need a valid time for every row.
        untyped_ids: whether the format, like CSV, cannot tell the id 7 from "7".
        accepts_null_rows: whether a row is valid when all of its `features` are null.
    """

    coordinates: Sequence[str] = ()
    dimensions: int | None = None
    features: "FeatureSchema | None" = None
    weight_field: str | None = None
    time_field: str | None = None
    time_unit: str | None = None
    time_zone: str | None = None
    id_field: str | None = None
    group_by: str | None = None
    filters: Sequence[Condition] = ()
    since: float = -math.inf
    until: float = math.inf
    fill: Mapping[str, float] = field(default_factory=dict)
    metric: str = DEFAULT_METRIC
    uses_time: bool = False
    untyped_ids: bool = False
    accepts_null_rows: bool = False

    @property
    def has_vector_column(self) -> bool:
        """Whether one column holds all the coordinates."""
        return len(self.coordinates) == 1 < (self.dimensions or 1)

    def list_columns(self) -> list[str]:
        """Return the name of every column that `prepare_rows` reads."""
        stored = self.features.stored_types if self.features else ()
        roles = self.weight_field, self.time_field, self.id_field, self.group_by
        names = *self.coordinates, *stored, *roles, *(condition.column for condition in self.filters)
        return list(dict.fromkeys(name for name in names if name is not None))


@dataclass(frozen=True, eq=False)
class RowBatch:
    """Valid rows, ready for a stream. A part that the input lacks is None.

    Attributes:
        points: C-ordered float32 or float64, of shape (rows, dimensions); (rows, 0) with `records`.
        indices: each row's index in the input of `prepare_rows`.
        times: Unix seconds.
        groups: each row's group name; null for a row in no group.
        records: the raw columns of a feature schema.
    """

    points: NDArray[np.floating[Any]]
    indices: Indices
    weights: NDArray[np.float64] | None = None
    times: NDArray[np.float64] | None = None
    ids: Ids | None = None
    groups: "pl.Series | None" = None
    records: "pl.DataFrame | None" = None

    def __len__(self) -> int:
        return len(self.points)

    def select_rows(self, rows: Indices) -> Self:
        """Return the rows at the indices `rows`."""
        return replace(
            self,
            points=self.points.take(rows, 0),
            indices=self.indices[rows],
            weights=None if self.weights is None else self.weights[rows],
            times=None if self.times is None else self.times[rows],
            ids=None if self.ids is None else IdSubset(self.ids, rows),
            groups=None if self.groups is None else self.groups.gather(rows),
            records=None if self.records is None else self.records[rows],
        )

    def iterate_groups(self) -> Iterator[tuple[str | None, Indices]]:
        """Yield each group's name and row indices, in order of first appearance."""
        import polars as pl

        table = pl.DataFrame({"group": self.groups, "row": np.arange(len(self))})
        groups, rows = table.group_by("group", maintain_order=True).agg("row")
        ends = rows.list.len().cum_sum().to_numpy()
        return zip(groups, np.split(rows.explode().to_numpy(), ends[:-1]), strict=False)


class RowRejection(NamedTuple):
    """The input rows that failed for one cause. `detail` never quotes a value."""

    reason: str
    detail: str  # completes a sentence that starts "the row"
    rows: Indices
    column: str | None = None


class PreparedRows(NamedTuple):
    """The result of `prepare_rows`. Each input row is in `batch`, in one rejection, or filtered out.

    `missing` marks, for each column that has any, the rows of `batch` whose value was filled or is null.
    """

    batch: RowBatch
    rejections: list[RowRejection]
    filtered_count: int
    missing: dict[str, NDArray[np.bool_]]

    @property
    def missing_counts(self) -> dict[str, int]:
        """By column, the number of accepted rows that have no value."""
        return {name: int(mask.sum()) for name, mask in self.missing.items()}

    @property
    def filled_count(self) -> int:
        """The number of accepted rows that lack a value in any column."""
        return int(np.logical_or.reduce(list(self.missing.values())).sum()) if self.missing else 0

    def select_rows(self, rows: Indices) -> "PreparedRows":
        """Return the result with only the rows of `batch` at the indices `rows`."""
        missing = {name: mask[rows] for name, mask in self.missing.items()}
        missing = {name: mask for name, mask in missing.items() if mask.any()}
        return self._replace(batch=self.batch.select_rows(rows), missing=missing)

    def raise_first_rejection(self, name: str) -> None:
        """Raise InvalidInput for the first rejected row of the argument `name`, if there is one."""
        if self.rejections:
            first = min(self.rejections, key=lambda rejection: int(rejection.rows[0]))
            other_count = sum(len(rejection.rows) for rejection in self.rejections) - 1
            suffix = f" ({other_count:,} more rows are invalid)" if other_count else ""
            raise InvalidInput(f"{name}: row {first.rows[0]} {first.detail}{suffix}")
