"""The default sampler: the paper's distribution, stratified in space and then calibrated."""

from dataclasses import replace
from functools import partial

import numpy as np

from stream_coreset.clustering.problem import Fit, sort_rows_by_label
from stream_coreset.geometry.chunked_points import ChunkedPoints
from stream_coreset.geometry.jit import Floats, Indices, as_readonly, kernel
from stream_coreset.geometry.simd import load_vector, store_vector
from stream_coreset.geometry.space import Space
from stream_coreset.parallel import run_in_ranges
from stream_coreset.sampling.calibration import calibrate_weights
from stream_coreset.sampling.duplicates import DuplicateGroups, find_repeated_rows
from stream_coreset.sampling.local_coordinates import LANES, compute_local_coordinates
from stream_coreset.sampling.ordering import sort_rows_spatially
from stream_coreset.sampling.outlier_rings import label_outlier_rings
from stream_coreset.sampling.pivotal import draw_pivotal_sample
from stream_coreset.sampling.reference import fit_reference
from stream_coreset.sampling.sample import Sample
from stream_coreset.sampling.sensitivity import (
    Sensitivity,
    allocate_sample_sizes,
    compute_inclusion_probabilities,
)
from stream_coreset.sampling.two_level import MAX_FLAT_CENTERS
from stream_coreset.settings import Settings

# Reference centres beyond k follow the density more closely, which evens out the cells' errors.
_EXTRA_CENTERS = 20
_SAMPLES_PER_CENTER = 20
_TASK_ROWS = 16_384


def draw_stratified_sample(
    space: Space,
    points: ChunkedPoints,
    weights: Floats,
    settings: Settings,
    size: int,
    rng: np.random.Generator,
) -> Sample:
    """Draw at most `size` distinct rows with the same total weight. `weights` must be positive."""
    if len(points) <= size:
        return Sample.from_all_rows(weights)
    center_count = min(max(size // _SAMPLES_PER_CENTER, settings.k), settings.k + _EXTRA_CENTERS)
    reference = fit_reference(space, points, weights, center_count, settings.outliers, rng)
    sensitivity, labels = (
        Sensitivity.from_fit(reference.fit),
        label_outlier_rings(reference.fit, space.power, size),
    )
    coordinates = compute_local_coordinates(reference, points, labels, rng)
    # Landmarks take most of the calibration time, and matter little for larger samples or many centres.
    # With outliers they also limit the weight that moves between outliers and inliers.
    use_landmarks = settings.outliers > 0 or (size <= settings.size and center_count <= MAX_FLAT_CENTERS)
    sample_clusters = partial(
        _sample_clusters, sensitivity, labels, coordinates, use_landmarks, space.thread_count, rng
    )
    repeats, first_rows = find_repeated_rows(points, labels, coordinates)
    if not len(repeats):
        return sample_clusters(reference.fit, size)
    groups = DuplicateGroups.from_repeats(repeats, first_rows, weights, size)
    # Every cluster needs a row, which only a very small size cannot also give to the duplicates.
    if size - groups.extra_counts.sum() <= labels.max():
        groups.extra_counts[:] = 0
    fit, size = replace(reference.fit, weights=groups.weights), size - int(groups.extra_counts.sum())
    return groups.expand_sample(sample_clusters(fit, size), weights, rng)


def _sample_clusters(
    sensitivity: Sensitivity,
    labels: Indices,
    coordinates: Floats,
    use_landmarks: bool,
    thread_count: int,
    rng: np.random.Generator,
    fit: Fit,
    size: int,
) -> Sample:
    """Divide `size` among the clusters in `labels`, and sample the rows of positive weight in each."""
    weights = as_readonly(fit.weights)
    rows, ends = sort_rows_by_label(labels, weights, labels.max() + 1)
    if len(rows) <= size:
        return Sample.from_all_rows(fit.weights)
    importances = sensitivity.compute_distribution(fit)
    if fit.centers[:1].size == 2 and fit.cost_cap == np.inf:
        # μ gives the densest areas of a plane too few rows to show a hotspot, so raise it to uniform.
        importances = np.maximum(importances, fit.weights / fit.weights.sum())
    importances, offsets = importances.take(rows), np.unique(np.append(ends, 0))
    sizes = allocate_sample_sizes(importances, offsets[:-1], size)
    keys, draws = rng.integers(2**63, size=len(sizes)), {}

    def sample_range(start: int, stop: int) -> None:
        for cluster in range(start, stop):
            span = slice(offsets[cluster], offsets[cluster + 1])
            draws[cluster] = _sample_cluster(
                coordinates,
                fit.nearest.costs,
                weights,
                importances[span],
                rows[span],
                sizes[cluster],
                use_landmarks,
                keys[cluster],
            )

    run_in_ranges(sample_range, len(sizes), 1 + _TASK_ROWS * len(sizes) // len(rows), thread_count)
    rows, new_weights, marks = map(np.concatenate, zip(*map(draws.get, range(len(sizes))), strict=True))
    return Sample(rows, new_weights, np.where(marks < 0, 0, np.cumsum(marks > 0)).astype(np.int32))


@kernel
def _sample_cluster(
    all_coordinates: Floats,
    all_costs: Floats,
    all_weights: Floats,
    importances: Floats,
    rows: Indices,
    size: int,
    use_landmarks: bool,
    key: int,
) -> tuple[Indices, Floats, Indices]:
    """Return `size` of `rows`, their weights, and marks: 1 at the start of a block, −1 for a certain row."""
    # A contiguous copy of the cluster stays in the cache during the recursive splits.
    width = all_coordinates.shape[1]
    coordinates, costs, weights = (
        np.empty((len(rows), width), np.float32),
        np.empty(len(rows)),
        np.empty(len(rows)),
    )
    for index in range(len(rows)):
        row = rows[index]
        costs[index], weights[index] = all_costs[row], all_weights[row]
        for column in range(0, width, LANES):
            store_vector(
                coordinates, index * width + column, load_vector(all_coordinates, row * width + column, LANES)
            )
    probabilities = compute_inclusion_probabilities(importances, size)

    chosen, new_weights, marks = np.empty(size, np.int64), np.empty(size), np.empty(size, np.int64)
    order, uncertain_count, count = np.empty(len(rows), np.uint32), 0, 0
    for index in range(len(rows)):
        if probabilities[index] < 1 - 1e-12 or count == size:
            order[uncertain_count] = index
            uncertain_count += 1
        else:
            chosen[count], new_weights[count], marks[count] = rows[index], weights[index], -1
            count += 1
    order = order[:uncertain_count]
    ends = sort_rows_spatially(coordinates, probabilities, order)
    positions = draw_pivotal_sample(probabilities, order, key)[: size - count]
    start = first = 0
    for end in ends:
        last = first
        while last < len(positions) and positions[last] < end:
            last += 1
        if last > first:
            drawn = np.empty(last - first, np.uint32)
            for index in range(len(drawn)):
                drawn[index] = order[positions[first + index]]
            for index, weight in enumerate(
                calibrate_weights(
                    coordinates, costs, weights, probabilities, order[start:end], drawn, use_landmarks
                )
            ):
                chosen[count], new_weights[count], marks[count] = rows[drawn[index]], weight, index == 0
                count += 1
        start, first = end, last
    return chosen[:count], new_weights[:count], marks[:count]
