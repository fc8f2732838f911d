"""Result types of coreset queries, other than `Solution`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_coreset.formatting import format_interval
from stream_coreset.geometry.jit import Floats, Indices
from stream_coreset.summary.tables import Tabular, prepend_columns, to_plain_records

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Estimate:
    """A statistic of all the points that a coreset represents, with its 95% confidence interval.

    `is_exact` is true if the coreset holds every point, so that there is no sampling error.
    """

    value: float
    low: float
    high: float
    is_exact: bool = False

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        return format_interval(self.value, self.low, self.high, is_exact=self.is_exact)


@dataclass(frozen=True)
class CostEstimate:
    """A clustering cost on all the points, or a ratio of two costs, with its 95% confidence interval."""

    value: float
    low: float
    high: float

    @property
    def is_exact(self) -> bool:
        """Whether `value` has no sampling error."""
        return self.low == self.high

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        return format_interval(self.value, self.low, self.high)


@dataclass(frozen=True, eq=False)
class Curve(Tabular):
    """The cost of the best solution found for each of `ks`, with its 95% interval (`lows`, `highs`).

    `suggested` is the recommended k. `clear` is true if the cost drops much faster up to that k than after
    it, and false if the data has no such elbow.
    """

    ks: Indices
    costs: Floats
    lows: Floats
    highs: Floats
    suggested: int
    clear: bool

    def to_polars(self) -> "pl.DataFrame":
        """Return one row for each k, with the columns k, cost, low, high and suggested."""
        import polars as pl

        columns = {"k": self.ks, "cost": self.costs, "low": self.lows, "high": self.highs}
        return pl.DataFrame(columns | {"suggested": self.ks == self.suggested})

    def plot(self) -> "Figure":
        """Draw cost against k, and mark the suggested k. Returns a Matplotlib figure."""
        from stream_coreset.summary.plots import draw_curve

        return draw_curve(self)


class RankedRows(NamedTuple):
    """Coreset rows in rank order: their ids, their indices in the coreset, and their distances."""

    ids: NDArray[Any]
    rows: Indices
    distances: Floats


class Exemplars(list[NDArray[Any]], Tabular):
    """For each cluster, the ids of its kept rows that are nearest to its centre, nearest first.

    Attributes:
        rows: For each cluster, the indices of those rows in the coreset.
        distances: For each cluster, the distances of those rows from the centre.
        outliers: The rows that are outliers, farthest first.
    """

    def __init__(
        self,
        nearest: Iterable[RankedRows],
        outliers: RankedRows,
        cluster_ids: Indices,
        take_records: Callable[[Indices], "pl.DataFrame"],
    ) -> None:
        ids, rows, distances = zip(*nearest, strict=True)
        super().__init__(ids)
        self.rows: list[Indices] = list(rows)
        self.distances: list[Floats] = list(distances)
        self.outliers = outliers
        self._cluster_ids, self._take_records = cluster_ids, take_records

    @property
    def records(self) -> list[list[dict[str, Any]]]:
        """For each cluster, its exemplars as dicts of column values."""
        return [to_plain_records(self._take_records(rows)) for rows in self.rows]

    @property
    def outlier_records(self) -> list[dict[str, Any]]:
        """The rows of `outliers` as dicts of column values."""
        return to_plain_records(self._take_records(self.outliers.rows))

    def to_polars(self) -> "pl.DataFrame":
        """Return one row for each exemplar: its cluster (−1 for an outlier), id, distance and columns."""
        rows = [*self.rows, self.outliers.rows]
        leading = {
            "cluster": np.repeat([*self._cluster_ids, -1], list(map(len, rows))),
            "id": np.concatenate([*self, self.outliers.ids]),
            "distance": np.concatenate([*self.distances, self.outliers.distances]),
        }
        return prepend_columns(self._take_records(np.concatenate(rows)), leading)

    def __repr__(self) -> str:
        return repr(self.to_polars())
