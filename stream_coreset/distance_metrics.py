"""The distance metrics and their properties. Other modules read these properties, never a metric's name.

A vector metric is a norm of differences between projected rows. A new one needs an entry here, and a new
norm (`geometry/tiles.py`) or projection (`geometry/projections.py`) only if the existing ones do not serve.
"""

from dataclasses import dataclass
from enum import Enum, IntEnum, auto

from stream_coreset.errors import InvalidInput


class Norm(IntEnum):
    """How coordinate differences are combined."""

    SQUARED_L2 = 0
    L1 = 1
    L_INFINITY = 2
    HAMMING = 3


class Domain(IntEnum):
    """Which finite rows are valid points."""

    ANY = 0
    NONZERO = 1
    LATITUDE_LONGITUDE = 2


class ProjectionType(Enum):
    """How a row maps to the coordinates that the norm applies to."""

    LINEAR = auto()
    UNIT_LENGTH = auto()
    GLOBE = auto()


@dataclass(frozen=True)
class DistanceMetric:
    """The properties of one metric. `norm` is None if points are items without coordinates."""

    name: str
    norm: Norm | None = None
    projection: ProjectionType = ProjectionType.LINEAR
    domain: Domain = Domain.ANY
    column_meanings: tuple[str, ...] = ()
    """The required columns, if the metric fixes them."""
    unit: str = ""
    """The unit of a distance, unless it is that of the columns."""
    runs_user_code: bool = False
    """Whether computing a distance can raise an arbitrary exception."""
    is_lookup: bool = False
    """Whether a distance is a table lookup, so that trying every point as a centre is cheap."""

    @property
    def has_coordinates(self) -> bool:
        return self.norm is not None

    @property
    def dimensions(self) -> int | None:
        """The required number of columns, or None if any number is valid."""
        return len(self.column_meanings) or None

    @property
    def is_geographic(self) -> bool:
        return self.domain == Domain.LATITUDE_LONGITUDE

    @property
    def is_spherical(self) -> bool:
        """Whether projected points and centres lie on the unit sphere."""
        return self.projection != ProjectionType.LINEAR

    @property
    def is_categorical(self) -> bool:
        """Whether values are only compared for equality."""
        return self.norm == Norm.HAMMING

    @property
    def is_scalable(self) -> bool:
        """Whether distance is a true norm of the columns, so that each column may be scaled."""
        return self.has_coordinates and not self.is_spherical and not self.is_categorical

    def validate_dimensions(self, dimensions: int) -> None:
        """Raise `InvalidInput` unless points may have `dimensions` columns."""
        if self.dimensions not in (None, dimensions):
            columns = " and ".join(self.column_meanings)
            raise InvalidInput(f"{self.name} needs {self.dimensions} dimensions, {columns}, not {dimensions}")


_DEFINITIONS = {
    metric.name: metric
    for metric in (
        DistanceMetric("euclidean", Norm.SQUARED_L2),
        DistanceMetric("cosine", Norm.SQUARED_L2, ProjectionType.UNIT_LENGTH, Domain.NONZERO),
        DistanceMetric("manhattan", Norm.L1),
        DistanceMetric("chebyshev", Norm.L_INFINITY),
        DistanceMetric("hamming", Norm.HAMMING),
        DistanceMetric(
            "haversine",
            Norm.SQUARED_L2,
            ProjectionType.GLOBE,
            Domain.LATITUDE_LONGITUDE,
            column_meanings=("latitude", "longitude"),
            unit="km",
        ),
        DistanceMetric("precomputed", is_lookup=True),
        DistanceMetric("graph"),
        DistanceMetric("callable", runs_user_code=True),
    )
}

DEFAULT_METRIC = "euclidean"
METRICS = tuple(name for name, metric in _DEFINITIONS.items() if metric.has_coordinates)
SCALABLE_METRICS = tuple(name for name, metric in _DEFINITIONS.items() if metric.is_scalable)
# Only the library accepts these.
ITEM_METRICS = tuple(name for name in _DEFINITIONS if name not in METRICS)


def get_metric(name: str) -> DistanceMetric:
    """Return the metric called `name`. Raises `InvalidInput` if there is none."""
    if not isinstance(name, str) or name not in _DEFINITIONS:
        raise InvalidInput(f"metric must be one of {', '.join(METRICS)}, not {name!r}")
    return _DEFINITIONS[name]
