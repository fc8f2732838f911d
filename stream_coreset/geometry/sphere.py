"""Convert latitude and longitude to unit vectors, whose chord length increases with arc length."""

import math

import numpy as np

from stream_coreset.geometry.jit import Floats, inline_kernel, kernel

EARTH_RADIUS_KM = 6371.0088

# Taylor terms of sin(x)/x, exact to rounding on [−π/2, π/2]. Unlike libm's sine, they vectorise.
_SINE_TERMS = tuple((-1) ** n / math.factorial(2 * n + 1) for n in reversed(range(11)))


@inline_kernel
def _compute_sine(degrees: float) -> float:
    half_turns = np.floor(degrees / 180 + 0.5)
    angle = (degrees - 180 * half_turns) * (math.pi / 180)
    series = 0.0
    for term in _SINE_TERMS:
        series = series * (angle * angle) + term
    sign: float = 1 - 2 * (half_turns - 2 * np.floor(half_turns / 2))
    return sign * float(angle) * series


@kernel
def to_unit_vectors(locations: Floats) -> Floats:
    angles = locations.reshape(-1)
    sines, cosines = np.empty(len(angles)), np.empty(len(angles))
    for index in range(len(angles)):
        sines[index] = _compute_sine(np.float64(angles[index]))
        cosines[index] = _compute_sine(90 - abs(np.float64(angles[index])))
    vectors = np.empty((len(locations), 3))
    for row in range(len(locations)):
        vectors[row, 0] = cosines[2 * row] * cosines[2 * row + 1]
        vectors[row, 1] = cosines[2 * row] * sines[2 * row + 1]
        vectors[row, 2] = sines[2 * row]
    return vectors


def to_latitude_longitude(vectors: Floats) -> Floats:
    """Return the latitude and longitude, in degrees, of the direction of each vector."""
    x, y, z = vectors.T
    locations: Floats = np.degrees(np.column_stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]))
    return locations


def convert_chords_to_km(chords: Floats) -> Floats:
    arcs: Floats = 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(chords / 2, 1))
    return arcs
