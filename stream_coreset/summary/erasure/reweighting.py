"""Removal of rows from one weighted sample.

A kept row's weight is its own, plus what it carries for rows that were not kept. The own weight is removed.
The carried weight moves to a similar row.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stream_coreset.geometry.chunked_points import ChunkedPoints
from stream_coreset.geometry.jit import Floats, Indices, Mask
from stream_coreset.geometry.space import Points
from stream_coreset.geometry.sparse_rows import is_sparse, to_csr
from stream_coreset.sampling.reference import fit_reference
from stream_coreset.summary.records import encode_records
from stream_coreset.summary.row_grouping import group_rows_by_value
from stream_coreset.summary.rows import WeightedRows
from stream_coreset.summary.tree.sampler import RandomPurpose, Sampler
from stream_coreset.summary.weighted_sample import MIN_WEIGHT, WeightedSample

_MAX_CANDIDATES, _CHUNK_ROWS = 8192, 256
# In many dimensions a row's nearest neighbour is closer to the centre than the row, which would lower costs.
_COST_DIFFERENCE_PENALTY = 2.0


class Removal(NamedTuple):
    """What to remove from one sample.

    `known_count` and `known_sums` cover every erased row that the sample represents, kept there or not.
    `decayed_weights` is the weight that each row had on arrival, if the sample is decayed.
    """

    is_erased: Mask
    kept_fraction: float
    known_count: int
    known_sums: Floats
    decayed_weights: Floats | None = None


def remove_rows(sampler: Sampler, sample: WeightedSample, removal: Removal) -> WeightedSample:
    """Return `sample`, which has one part, without the erased rows."""
    (rows,), is_erased = sample.parts, removal.is_erased
    survivors = rows[~is_erased]
    strata = None if sample.strata is None else sample.strata[~is_erased]
    if len(rows) >= sample.count:  # no row carries weight
        sums = sum_points(survivors.points, len(sample.sums))
        return replace(sample, parts=[survivors], count=len(survivors), sums=sums, strata=strata)

    mean_weight = rows.weights.sum() / sample.count
    own_weights = mean_weight if removal.decayed_weights is None else removal.decayed_weights[is_erased]
    carried = np.maximum(rows.weights[is_erased] - own_weights, 0)
    unkept_counts = (1 - removal.kept_fraction) * carried / own_weights
    removed_count = max(removal.known_count, len(carried) + round(min(unkept_counts.sum(), sample.count)))
    count = max(sample.count - removed_count, len(survivors))

    if len(survivors):
        weights = survivors.weights.copy()
        if carried.any():
            np.add.at(weights, _find_recipients(sampler, rows, is_erased), removal.kept_fraction * carried)
        if removal.decayed_weights is None:
            weights *= count * mean_weight / weights.sum()
        survivors = replace(survivors, weights=np.maximum(weights, MIN_WEIGHT))

    sums = sample.sums - removal.known_sums
    if count <= len(survivors) or not len(survivors):
        sums = sum_points(survivors.points, len(sums))
    elif unkept_counts.any():  # the other rows that the filter matched are known only by their estimate
        shares = unkept_counts / unkept_counts.sum() * (sample.count - count - removal.known_count)
        sums -= sum_points(rows.points[is_erased], len(sums), shares)
    return replace(sample, parts=[survivors], count=count, sums=sums, strata=strata)


def sum_points(points: Points, dimensions: int, weights: Floats | None = None) -> Floats:
    """Return the weighted coordinate sums of dense or sparse `points`."""
    if not dimensions:
        return np.zeros(0)
    weights = np.ones(len(points)) if weights is None else weights
    return np.asarray(weights @ (to_csr(points) if is_sparse(points) else points), np.float64)


def _find_recipients(sampler: Sampler, rows: WeightedRows, is_erased: Mask) -> Indices:
    """Return, for each erased row, the index among the survivors of a near row with a similar cost."""
    settings, space, points = sampler.settings, sampler.space, rows.points
    if rows.records is not None:
        _, space, points = encode_records(rows.records, rows.weights, settings)
    rng = sampler.create_generator(RandomPurpose.ERASURE)
    reference = fit_reference(
        space, ChunkedPoints([points]), rows.weights, settings.k, settings.outliers, rng
    )
    labels, costs, _ = reference.fit.nearest
    erased, survivors = np.flatnonzero(is_erased), np.flatnonzero(~is_erased)
    recipients = np.empty(len(erased), np.int64)
    for label, members in group_rows_by_value(labels[erased]):
        candidates = np.flatnonzero(labels[survivors] == label)
        candidates = candidates if len(candidates) else np.arange(len(survivors))
        if len(candidates) > _MAX_CANDIDATES:
            candidates = np.sort(rng.choice(candidates, _MAX_CANDIDATES, replace=False))
        prepared, candidate_costs = (
            space.prepare_points(points[survivors[candidates]]),
            costs[survivors[candidates]],
        )
        for start in range(0, len(members), _CHUNK_ROWS):
            sources = erased[chunk := members[start : start + _CHUNK_ROWS]]
            penalties = _COST_DIFFERENCE_PENALTY * np.abs(costs[sources, None] - candidate_costs)
            recipients[chunk] = candidates[
                (prepared.compute_costs(points[sources]) + penalties).argmin(axis=1)
            ]
    return recipients
