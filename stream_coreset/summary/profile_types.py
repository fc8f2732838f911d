"""The description of clusters in terms of the input columns. Imports no numba, so clients can use it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

import msgspec

from stream_coreset.formatting import escape_control_characters
from stream_coreset.periods import format_instant
from stream_coreset.summary.tables import Tabular, format_table, format_value, prepend_columns

if TYPE_CHECKING:
    import polars as pl

_PRINTED_FEATURE_COUNT, _PRINTED_CATEGORY_COUNT = 5, 3


class CategoryShare(msgspec.Struct, frozen=True):
    """The fraction of a cluster, and of all points, that has the category `name`."""

    name: str
    share: float
    overall_share: float


class ColumnProfile(msgspec.Struct, frozen=True, kw_only=True):
    """One column within one cluster, beside the same column overall.

    `value` and `overall_value` are the `statistic` of the rows that have a value: a "mean", a "median" for
    a heavy-tailed column, a mean "time" in Unix seconds, or the commonest category ("mode"). `categories`
    lists the cluster's commonest ones. `missing_share` counts nulls and sentinels. `score` is the effect
    size, in standard deviations, of the difference from the overall data; `summary` puts it in words.
    """

    name: str
    statistic: Literal["mean", "median", "time", "mode"]
    value: float | str | None
    overall_value: float | str | None
    categories: list[CategoryShare] = []
    missing_share: float = 0.0
    overall_missing_share: float = 0.0
    score: float = 0.0
    summary: str = ""


class ClusterProfile(msgspec.Struct, frozen=True, kw_only=True):
    """One cluster: its total `weight`, its `share` of all weight, and a one-line `description`.

    `features` is sorted by how much each sets the cluster apart. `kept` has the other stored columns.
    """

    id: int
    weight: float
    share: float
    description: str
    features: list[ColumnProfile]
    kept: list[ColumnProfile] = []


class ClusterProfiles(Sequence[ClusterProfile], Tabular):
    """A `ClusterProfile` for each cluster, in the solution's order. It prints as a report."""

    def __init__(self, clusters: Sequence[ClusterProfile]) -> None:
        self.clusters = list(clusters)

    def __len__(self) -> int:
        return len(self.clusters)

    @overload
    def __getitem__(self, index: int) -> ClusterProfile: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[ClusterProfile]: ...

    def __getitem__(self, index: int | slice) -> ClusterProfile | Sequence[ClusterProfile]:
        return self.clusters[index]

    def to_polars(self) -> "pl.DataFrame":
        """Return one row for each cluster: its size and description, and the value of every column.

        A categorical column gives its commonest category, and a `column=category` share for each of the
        categories that some cluster lists first or, in a kept column, at all.
        """
        import polars as pl

        rows: list[dict[str, Any]] = [{} for _ in self.clusters]
        shown = {(c.name, c.value) for cluster in self.clusters for c in cluster.features}
        shown |= {(c.name, s.name) for cluster in self.clusters for c in cluster.kept for s in c.categories}
        for row, cluster in zip(rows, self.clusters, strict=True):
            for column in (*cluster.features, *cluster.kept):
                row[column.name] = _convert_value(column.statistic, column.value)
                categories = (share for share in column.categories if (column.name, share.name) in shown)
                row |= {f"{column.name}={category.name}": category.share for category in categories}
        leading = {"cluster": "id", "share": "share", "weight": "weight", "description": "description"}
        return prepend_columns(
            pl.DataFrame(rows, infer_schema_length=None),
            {name: [getattr(cluster, field) for cluster in self.clusters] for name, field in leading.items()},
        )

    def __repr__(self) -> str:
        return "\n\n".join(map(_format_cluster, self.clusters))


def _convert_value(statistic: str, value: float | str | None) -> float | str | None:
    return format_instant(round(value)) if statistic == "time" and isinstance(value, float) else value


def format_share(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.095 or 0.99 < share < 0.9995 else f"{share:.0%}"


def format_statistic(statistic: str, value: float | str | None) -> str:
    return format_value(_convert_value(statistic, value))


def _format_cluster(cluster: ClusterProfile) -> str:
    size = f"{cluster.weight:,.0f}" if cluster.weight >= 10 else format_value(cluster.weight)
    title = f"Cluster {cluster.id}, {format_share(cluster.share)} (size {size})"
    rows = [_format_column(column, "") for column in cluster.features[:_PRINTED_FEATURE_COUNT]]
    kept = sorted(cluster.kept, key=lambda column: -column.score)[:_PRINTED_FEATURE_COUNT]
    rows += [_format_column(column, " (not a feature)") for column in kept]
    table = format_table(["column", "this cluster", "all rows"], rows, text_column_count=3) if rows else ""
    return "\n  ".join([f"{title}: {escape_control_characters(cluster.description)}", *table.splitlines()])


def _format_column(column: ColumnProfile, suffix: str) -> tuple[str, str, str]:
    if categories := [c for c in column.categories[:_PRINTED_CATEGORY_COUNT] if c.share]:
        cells = [
            ", ".join(f"{format_value(c.name)} {format_share(getattr(c, field))}" for c in categories)
            for field in ("share", "overall_share")
        ]
    else:
        prefix = "median " if column.statistic == "median" else ""
        cells = [
            "" if value is None else prefix + format_statistic(column.statistic, value)
            for value in (column.value, column.overall_value)
        ]
    if max(shares := (column.missing_share, column.overall_missing_share)) >= 0.05:
        cells = [
            f"{cell} ({format_share(s)} missing)".lstrip() for cell, s in zip(cells, shares, strict=True)
        ]
    return format_value(column.name) + suffix, cells[0], cells[1]
