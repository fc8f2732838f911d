"""Match the clusters of one solution to those of the next."""

import numpy as np

from stream_coreset.geometry.jit import Floats, Indices
from stream_coreset.geometry.space import Points, Space

# In high dimensions a radius spans several centres, so a match must also be closer than the spacing.
_MAX_SPACING_FRACTION = 0.75


def match_clusters(
    space: Space, old: Points, old_radii: Floats, new: Points, new_radii: Floats
) -> tuple[Indices, Indices]:
    """Return the indices of old and new centres that are mutually nearest, and within a cluster's radius."""
    successors, costs, _ = space.find_nearest(old, new)
    distances, old_indices = costs ** (1 / space.power), np.arange(len(old))
    spacing = np.maximum(_compute_center_spacing(space, old), _compute_center_spacing(space, new)[successors])
    max_distances = np.minimum(np.maximum(old_radii, new_radii[successors]), _MAX_SPACING_FRACTION * spacing)
    # A cluster of equal points has no radius, and its mean may still round differently.
    is_close = distances <= np.maximum(max_distances, 1e-9 * np.where(spacing < np.inf, spacing, 0))
    is_match = is_close & (space.find_nearest(new, old).labels[successors] == old_indices)
    return old_indices[is_match], successors[is_match]


def _compute_center_spacing(space: Space, centers: Points) -> Floats:
    """Return each centre's distance to the nearest other centre."""
    return space.find_nearest(centers, centers).second_costs ** (1 / space.power)
