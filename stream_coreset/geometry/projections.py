"""Map a metric's points to the coordinates that its norm applies to, and back."""

import numpy as np

from stream_coreset.distance_metrics import ProjectionType
from stream_coreset.geometry import sphere
from stream_coreset.geometry.jit import Floats, as_readonly
from stream_coreset.geometry.tiles import compute_row_norms


class Projection:
    """The identity. Subclasses override what they change."""

    kernel_normalizes = False
    """Whether kernels scale each row to unit length as they read it."""
    distance_per_unit = 1.0
    """The metric's distance for a short displacement of length 1 in embedded coordinates."""
    preserves_distances = True
    """Whether the metric's distance equals the norm in embedded coordinates."""

    @property
    def is_identity(self) -> bool:
        return type(self) is Projection

    def to_kernel_input(self, points: Floats) -> Floats:
        """Return the rows that kernels read: `points` itself where no conversion is needed."""
        return points

    def embed_points(self, points: Floats) -> Floats:
        return self.to_kernel_input(points)

    def compute_row_scales(self, kernel_input: Floats) -> Floats:
        """Return the factor that embeds each row of `kernel_input`."""
        return np.ones(len(kernel_input))

    def unembed_points(self, coordinates: Floats) -> Floats:
        return coordinates

    def convert_distances(self, norms: Floats) -> Floats:
        """Convert distances between embedded points to the metric's."""
        return norms

    def compute_tangent_lengths(self, distances: Floats) -> Floats:
        """Return the length of each offset's component along which a centre can move, in embedded units."""
        return distances


class _ScaledColumns(Projection):
    def __init__(self, scale: tuple[float, ...]) -> None:
        self._inverse_scale = np.reciprocal(np.array(scale, np.float64))

    def to_kernel_input(self, points: Floats) -> Floats:
        return points * self._inverse_scale

    def unembed_points(self, coordinates: Floats) -> Floats:
        return coordinates / self._inverse_scale


class _UnitLength(Projection):
    kernel_normalizes = True

    def embed_points(self, points: Floats) -> Floats:
        return np.asarray(points / compute_row_norms(as_readonly(points))[:, None])

    def compute_row_scales(self, kernel_input: Floats) -> Floats:
        return 1 / compute_row_norms(as_readonly(kernel_input))

    def unembed_points(self, coordinates: Floats) -> Floats:
        return self.embed_points(coordinates)


class _Globe(Projection):
    distance_per_unit = sphere.EARTH_RADIUS_KM
    preserves_distances = False

    def to_kernel_input(self, points: Floats) -> Floats:
        return sphere.to_unit_vectors(as_readonly(points))

    def unembed_points(self, coordinates: Floats) -> Floats:
        return sphere.to_latitude_longitude(coordinates)

    def convert_distances(self, norms: Floats) -> Floats:
        return sphere.convert_chords_to_km(norms)

    def compute_tangent_lengths(self, distances: Floats) -> Floats:
        return np.asarray(np.maximum(np.sin(distances), distances * 1e-3))


_PROJECTIONS = {
    ProjectionType.LINEAR: Projection(),
    ProjectionType.UNIT_LENGTH: _UnitLength(),
    ProjectionType.GLOBE: _Globe(),
}


def create_projection(projection_type: ProjectionType, scale: tuple[float, ...] | None) -> Projection:
    return _ScaledColumns(scale) if scale else _PROJECTIONS[projection_type]
