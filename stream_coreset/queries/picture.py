"""A clustered coreset on a plane, small enough to draw whatever its size and width."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

MAX_PROJECTED_POINTS = 2_500
MAX_VALUES = 8

Axes = Literal["auto", "pca"] | tuple[str, str]
Mark = list[float] | dict[str, Any]


class RowPage(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A page of one cluster's kept rows, nearest first, or of the outliers (-1), farthest first."""

    cluster: Annotated[int, Meta(ge=-1, le=2**53)] | None = None
    offset: Annotated[int, Meta(ge=0, le=2**31)] = 0
    limit: Annotated[int, Meta(ge=1, le=100)] = 10


class ProjectedPoints(msgspec.Struct, kw_only=True):
    """Sampled rows, projected onto the plane."""

    ids: Annotated[list[str], Meta(description="As text, since JavaScript rounds large integers.")]
    x: list[float]
    y: list[float]
    weights: list[float]
    clusters: Annotated[list[int], Meta(description="Each row's cluster id, or -1 for an outlier.")]


class ProjectedRows(ProjectedPoints, kw_only=True):
    """Projected rows with the details that a table shows."""

    distances: list[float]
    values: Annotated[list[list[float]], Meta(description=f"Each row's first {MAX_VALUES} columns.")]
    records: Annotated[
        list[dict[str, Any]] | None, Meta(description="With mixed features, the raw rows.")
    ] = None


class ProjectedMark(msgspec.Struct):
    """A mark's position, which is null on an axis that it has no value for, and its cluster id or -1."""

    x: float
    y: float
    cluster: int


class Picture(msgspec.Struct, kw_only=True):
    """The coreset on two of its columns, or on its principal plane."""

    dots: Annotated[
        ProjectedPoints, Meta(description=f"The coreset, reduced to at most {MAX_PROJECTED_POINTS:,} rows.")
    ]
    centers: Annotated[list[list[float]], Meta(description="Each centre's x and y.")]
    exemplars: Annotated[list[ProjectedRows], Meta(description="For each centre, its nearest rows.")]
    outliers: Annotated[ProjectedRows, Meta(description="The farthest outliers.")]
    plane: Annotated[list[list[float]] | None, Meta(description="The principal plane's two directions.")]
    explained: Annotated[float | None, Meta(description="The fraction of the variance in the plane.")]
    axis_labels: tuple[str, str]
    ranges: Annotated[
        tuple[tuple[float, float], tuple[float, float]], Meta(description="Axis ranges without stray rows.")
    ]
    aspect_ratio: Annotated[
        float | None, Meta(description="The length of a unit of y over that of x; null if unconstrained.")
    ]
    distance_unit: Annotated[str, Meta(description="Such as km; empty if it is that of the features.")]
    marks: Annotated[list[ProjectedMark | None], Meta(description="Null for a mark of other features.")]
    feature_notes: Annotated[dict[str, str], Meta(description="How each feature was scaled and weighted.")]
    page: Annotated[ProjectedRows | None, Meta(description="The requested page, with every column.")] = None
    page_cluster: Annotated[int | None, Meta(description="The cluster that `page` lists.")] = None
    page_total: Annotated[int | None, Meta(description="The kept rows in all of its pages.")] = None
    outlier_count: Annotated[
        int | None, Meta(description="With `page`, the kept rows that are outliers.")
    ] = None
