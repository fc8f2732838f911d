"""Axis selection, labels and ranges, shared by the dashboard and by matplotlib figures."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from stream_coreset.geometry.jit import Floats
from stream_coreset.schema.columns import LATITUDE_WORDS, LONGITUDE_WORDS

_MAX_LABEL_FEATURES, _MIN_LABEL_FRACTION = 3, 0.1
_TAIL_FRACTION, _MAX_TAIL_FRACTION = 0.002, 0.05
_MAX_PROJECTED_LATITUDE = 85


def find_location_axes(names: Sequence[str]) -> tuple[str, str] | None:
    """Return (longitude, latitude) if `names` are one of each, in either order."""
    if len(names) != 2:
        return None
    words = {
        name: set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())) for name in names
    }
    for x, y in (names, names[::-1]):
        if words[x] & LONGITUDE_WORDS and words[y] & LATITUDE_WORDS:
            return x, y
    return None


def compute_map_aspect_ratio(latitude_range: tuple[float, float]) -> float:
    """Return the length of a degree of latitude over that of a degree of longitude, at the range's middle."""
    latitude = abs(sum(latitude_range)) / 2
    return 1.0 if latitude > 90 else 1 / math.cos(math.radians(min(latitude, _MAX_PROJECTED_LATITUDE)))


def label_principal_axes(directions: Floats, feature_slices: Mapping[str, slice]) -> tuple[str, str]:
    """Label each of two unit `directions` with the features that have its largest squared loadings."""
    labels = []
    for number, direction in enumerate(np.square(directions), 1):
        fractions = {name: direction[columns].sum() for name, columns in feature_slices.items()}
        ranked = sorted(fractions, key=lambda name: -fractions[name])[:_MAX_LABEL_FEATURES]
        names = [name for name in ranked if fractions[name] >= _MIN_LABEL_FRACTION] or ranked
        suffix = "" if sum(fractions[name] for name in names) > 0.9 else " and others"
        labels.append(f"PCA {number}: {', '.join(names)}{suffix}")
    return labels[0], labels[1]


def compute_axis_range(values: Floats, weights: Floats) -> tuple[float, float]:
    """Return a padded range of the weighted `values` that excludes light, distant rows. NaN is ignored."""
    is_valid = np.isfinite(values) & (weights > 0)
    values, weights = values[is_valid], weights[is_valid]
    if not len(values):
        return -1.0, 1.0
    # In a small table one stray row exceeds the usual tail.
    tail = min(max(_TAIL_FRACTION, 1.5 / len(values)), _MAX_TAIL_FRACTION)
    low, high = np.quantile(values, [tail, 1 - tail], weights=weights, method="inverted_cdf")
    if margin := (high - low) / 4:
        values = values[(low - margin <= values) & (values <= high + margin)]
    low, high = float(values.min()), float(values.max())
    padding = (high - low or abs(high) or 1) / 16
    return low - padding, high + padding
