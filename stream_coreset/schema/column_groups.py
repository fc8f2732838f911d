"""Detection of number columns that form one feature: a geographic point or a vector."""

import re
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from stream_coreset.schema.classification import split_words
from stream_coreset.schema.column_types import Feature
from stream_coreset.schema.columns import LATITUDE_WORDS, LONGITUDE_WORDS
from stream_coreset.schema.statistics import Distribution, Floats

MIN_EMBEDDING_DIMENSIONS = 8
_GEO_WORDS = dict.fromkeys(LATITUDE_WORDS, 0) | dict.fromkeys(LONGITUDE_WORDS, 1)
# Columns whose spreads differ by more than this are taken to have different units.
_MAX_SPREAD_RATIO = 4.0


def find_geo_points(numbers: Mapping[str, Floats]) -> list[Feature]:
    """Pair latitude and longitude columns whose names are otherwise equal, such as "pickup_lat"."""
    pairs: dict[tuple[str, ...], dict[int, str]] = defaultdict(dict)
    for name, values in numbers.items():
        words = split_words(name)
        axes = [_GEO_WORDS[word] for word in words if word in _GEO_WORDS]
        if len(axes) == 1 and (np.abs(values) > (90, 360)[axes[0]]).mean() <= 0.1:
            pairs[tuple(word for word in words if word not in _GEO_WORDS)][axes[0]] = name
    return [
        Feature.from_columns("geo_point", (pair[0], pair[1])) for pair in pairs.values() if len(pair) == 2
    ]


def find_vectors(numbers: Mapping[str, Floats], has_other_features: bool) -> list[Feature]:
    """Group "x", "y", "z", and numbered runs such as "e0" to "e7", if their values share one unit.

    A short numbered run is a vector only if the table has no other feature.
    """
    runs: dict[str, dict[int, str]] = defaultdict(dict)
    for name in numbers:
        if match := re.fullmatch(r"(.*?)(\d{1,9})(\D*)", name):
            runs[f"{match[1]}#{match[3]}"][int(match[2])] = name
    groups = [
        [run[index] for index in sorted(run)]
        for run in runs.values()
        if max(run) - min(run) + 1 == len(run) > 1
        and (len(run) >= MIN_EMBEDDING_DIMENSIONS or (len(run) == len(numbers) and not has_other_features))
    ]
    by_axis = {name.lower(): name for name in numbers}
    if {"x", "y"} <= by_axis.keys():
        groups.append([by_axis[axis] for axis in "xyz" if axis in by_axis])
    return [
        Feature.from_columns("vector", names)
        for names in groups
        if _share_one_unit([numbers[name] for name in names])
    ]


def _share_one_unit(columns: list[Floats]) -> bool:
    """Whether the columns can be used as given: similar spreads, few nulls and no sentinels."""
    values = np.column_stack(columns)
    values = values[np.isfinite(values).all(axis=1)]
    if len(values) < max(0.95 * len(columns[0]), 1):
        return False
    extremes = np.concatenate([values.min(axis=1), values.max(axis=1)])
    if Distribution(extremes, np.ones(len(extremes))).remove_sentinels():
        return False
    spreads = values.std(axis=0)
    # A long vector may have flat coordinates, such as the border pixels of images.
    typical = np.quantile(spreads, 0.8) if len(columns) >= MIN_EMBEDDING_DIMENSIONS else spreads.min()
    ratio = _MAX_SPREAD_RATIO * max(len(columns) / 32, 1)
    return bool(spreads.max() <= ratio * typical or len(values) < 10)
