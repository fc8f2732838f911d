"""Low-dimensional float32 coordinates that order and calibrate a sample.

Each row is measured from its own reference centre, so float32 suffices however far apart clusters are.
"""

import numpy as np

from stream_coreset.clustering.problem import draw_rows
from stream_coreset.geometry.chunked_points import ChunkedPoints
from stream_coreset.geometry.jit import Floats, Indices, as_readonly, nonallocating_kernel
from stream_coreset.geometry.simd import (
    broadcast_scalar,
    load_padded_vector,
    load_vector,
    select_if_less,
    store_vector,
    to_float64,
)
from stream_coreset.geometry.space import Points
from stream_coreset.geometry.vectors import VectorSpace
from stream_coreset.sampling.reference import ReferenceFit
from stream_coreset.sampling.two_level import MAX_FLAT_CENTERS

# Rows are padded with zeros to whole vectors of this many lanes.
LANES = 8
MAX_COORDINATES = 64
_LANDMARK_COUNT = 32
_MAX_OFFSET = 1e6


def compute_local_coordinates(
    reference: ReferenceFit, points: ChunkedPoints, labels: Indices, rng: np.random.Generator
) -> Floats:
    """Return offsets from the reference centres: of the coordinates if few, else of landmark distances."""
    space, fit = reference.space, reference.fit
    # Differences between category codes are meaningless.
    is_geometric = isinstance(space, VectorSpace) and not space.definition.is_categorical
    if is_geometric and fit.centers.shape[1] <= MAX_COORDINATES:
        assert isinstance(space, VectorSpace)
        to_coordinates = space.embed_points
    elif len(fit.centers) > MAX_FLAT_CENTERS or reference.is_coarse:
        # A few landmarks would not resolve the positions of so many centres.
        coordinates = np.zeros((len(points), LANES), np.float32)
        coordinates[:, 0] = np.minimum(fit.nearest.costs / (fit.cost / fit.weights.sum() or 1.0), _MAX_OFFSET)
        return coordinates
    else:
        estimate_costs = space.build_estimator(points[draw_rows(fit.weights, _LANDMARK_COUNT, rng)])

        def to_coordinates(points: Points) -> Floats:
            return np.ascontiguousarray(estimate_costs(points) ** (1 / space.power))

    anchors = to_coordinates(fit.centers).astype(np.float64)
    max_costs = np.zeros(max(labels.max() + 1, len(anchors)))  # the last centres can have no rows
    np.maximum.at(max_costs, labels, fit.nearest.costs)
    if (ring_count := len(max_costs) - len(anchors)) > 0:  # an outlier ring spans all clusters
        anchors = np.vstack([anchors, np.tile(np.median(anchors, axis=0), (ring_count, 1))])
    scales = np.where(max_costs > 0, max_costs, 1) ** (-1 / space.power)
    padding = -anchors.shape[1] % LANES
    zeros = np.zeros((len(anchors), padding))
    factors, anchors = (
        np.hstack([np.ones(anchors.shape) * scales[:, None], zeros]),
        np.hstack([anchors, zeros]),
    )
    coordinates = np.empty((len(points), anchors.shape[1]), np.float32)
    for rows, part in points.iterate_slices():
        _write_scaled_offsets(
            as_readonly(to_coordinates(part)), labels[rows], anchors, factors, coordinates[rows]
        )
    return coordinates


@nonallocating_kernel
def _write_scaled_offsets(
    values: Floats, labels: Indices, anchors: Floats, factors: Floats, coordinates: Floats
) -> None:
    """Write `(values − anchors[labels]) · factors[labels]`, clipped. Factors are 0 in the padding."""
    (row_count, width), padded_width = values.shape, coordinates.shape[1]
    for row in range(row_count):
        for column in range(0, padded_width, LANES):
            index = labels[row] * padded_width + column
            row_values = to_float64(load_padded_vector(values, row * width + column, LANES))
            offsets = (row_values - load_vector(anchors, index, LANES)) * load_vector(factors, index, LANES)
            low, high = broadcast_scalar(-_MAX_OFFSET, offsets), broadcast_scalar(_MAX_OFFSET, offsets)
            clipped = select_if_less(offsets, high, offsets, high)
            # Adding 0 turns −0 into 0, so that equal points have equal bits.
            clipped = select_if_less(low, clipped, clipped, low) + broadcast_scalar(0, offsets)
            store_vector(coordinates, row * padded_width + column, clipped)
