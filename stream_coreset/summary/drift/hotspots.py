"""Find small dense spots that grew inside an existing cluster.

Such a spot has too few kept rows for a test of counts. But rows are sampled evenly in space, so a sum that
is weighted by a smooth kernel has far less variance than a count, and successive rows estimate it.
"""

from typing import NamedTuple

import numpy as np

from stream_coreset.deadline import is_expired
from stream_coreset.geometry.jit import Floats, Mask, kernel
from stream_coreset.geometry.space import Points
from stream_coreset.geometry.sparse_rows import is_sparse
from stream_coreset.geometry.vectors import VectorSpace
from stream_coreset.summary.drift.cells import CellPartition
from stream_coreset.summary.drift.novelty import NovelRegion

_CANDIDATE_COUNT, _NEIGHBOR_COUNT, _MAX_BLOCK_VALUES = 500, 4, 2**21
_MAX_SPOT_SHARE, _RANK_GROWTH = 0.03, 1.46
# A spot must gain this share, and grow this much more than its cluster and than the ring around it.
_MIN_EXCESS, _MIN_CLUSTER_RATIO, _MIN_RING_RATIO = 0.001, 1.75, 1.3
_RING_COST_FACTOR = 6.0
# About 3 searches in 100 reach these by chance. In a plane, successive rows overestimate the variance.
_MIN_PLANAR_Z, _MIN_Z = 2.8, 3.6
# Input noise is estimated without bias, so its variance is multiplied to need about 4.5 standard errors.
_INPUT_NOISE_Z = 4.5


class _KernelSums(NamedTuple):
    """Each has shape (centres, bandwidths)."""

    shares: Floats
    ring_shares: Floats
    variances: Floats


def find_hotspots(
    earlier: CellPartition, later: CellPartition, cell_count: int, is_excluded: Mask, deadline: float
) -> list[NovelRegion]:
    """Return spots, which may overlap, around the later rows that are not marked in `is_excluded`."""
    problem, space = later.problem, later.problem.space
    if (
        not isinstance(space, VectorSpace)
        or is_sparse(problem.points)
        or len(problem.weights) < _NEIGHBOR_COUNT
    ):
        return []
    levels = (np.arange(_CANDIDATE_COUNT) + 0.5) / _CANDIDATE_COUNT
    rows = np.unique(np.searchsorted(np.cumsum(problem.weights), levels))
    rows = rows[~is_excluded[rows] & (later.weights[rows] > 0)]
    cell_shares = np.array([side.sum_by_cell(cell_count) for side in (earlier, later)])
    max_rank = max(_MAX_SPOT_SHARE * len(problem.weights), _NEIGHBOR_COUNT)
    rank_count = int(np.log(max_rank / _NEIGHBOR_COUNT) / np.log(_RANK_GROWTH)) + 1
    ranks = np.round(_NEIGHBOR_COUNT * _RANK_GROWTH ** np.arange(rank_count)).astype(int)
    min_z = _MIN_PLANAR_Z if _is_planar_sample(earlier) and _is_planar_sample(later) else _MIN_Z
    block_size, regions = 1 + _MAX_BLOCK_VALUES // max(len(earlier.labels), len(later.labels)), []
    for start in range(0, len(rows), block_size):
        if is_expired(deadline):
            break
        block = rows[start : start + block_size]
        centers = _average_neighbors(later, space, problem.points[block])
        old_costs, new_costs = (_compute_squared_distances(side, centers) for side in (earlier, later))
        max_costs = np.sort(np.partition(new_costs, ranks[-1] - 1, axis=1)[:, : ranks[-1]], axis=1)[
            :, ranks - 1
        ]
        old, new = (
            _sum_side(side, costs, 2 * max_costs + 1e-300, min_z)
            for side, costs in ((earlier, old_costs), (later, new_costs))
        )
        growths = _estimate_cell_growths(cell_shares[:, later.labels[block], None], old.shares, new.shares)
        excesses = new.shares - growths * old.shares
        has_grown = (excesses >= _MIN_EXCESS) & (new.shares >= _MIN_CLUSTER_RATIO * growths * old.shares)
        has_grown &= new.shares * old.ring_shares >= _MIN_RING_RATIO * old.shares * new.ring_shares
        z_scores = has_grown * excesses / np.sqrt(new.variances + growths**2 * old.variances)
        for index in np.flatnonzero(z_scores.max(axis=1) >= min_z):
            max_cost = max_costs[index, z_scores[index].argmax()]
            masks = _mark_spot_rows(earlier, later, old_costs[index], new_costs[index], max_cost)
            regions.append(NovelRegion(centers[index : index + 1], *masks, float(z_scores[index].max() ** 2)))
    return sorted(regions, key=lambda region: -region.deviance)


def _estimate_cell_growths(cell_shares: Floats, old_shares: Floats, new_shares: Floats) -> Floats:
    """Return the factor, at least 1, by which each spot's cell grew apart from the spot itself."""
    old_cell_shares, new_cell_shares = cell_shares
    is_small = 2 * old_shares < old_cell_shares
    old_rest, new_rest = old_cell_shares - is_small * old_shares, new_cell_shares - is_small * new_shares
    return np.asarray(np.maximum(new_rest / np.maximum(old_rest, 1e-12), 1.0))


def _mark_spot_rows(
    earlier: CellPartition, later: CellPartition, old_costs: Floats, new_costs: Floats, max_cost: float
) -> tuple[Mask, Mask]:
    """Return the rows of the ball within `max_cost` that gained most. Rows around it would shift its mean."""
    limits = np.sort(new_costs[new_costs <= max_cost])[_NEIGHBOR_COUNT - 1 :, None]
    gains = np.zeros(len(limits))
    for sign, side, costs in ((-1, earlier, old_costs), (1, later, new_costs)):
        is_inside = costs <= max_cost
        gains += sign * ((costs[is_inside] <= limits) @ side.problem.weights[is_inside])
    # Beyond the spot the gain is flat, so a penalty on the radius selects the spot's edge.
    best = (gains - gains.max() / 2 * np.sqrt(limits[:, 0] / (max_cost or 1.0))).argmax()
    return old_costs <= limits[best], new_costs <= limits[best]


def _is_planar_sample(side: CellPartition) -> bool:
    """Return whether the rows have at most two coordinates, and were ordered in those when sampled."""
    view = side.view
    return view.is_sampled_geometry and not view.is_subsample and view.problem.points.shape[1] <= 2


def _average_neighbors(side: CellPartition, space: VectorSpace, points: Floats) -> Points:
    if space.definition.is_categorical:
        return points
    costs = side.problem.prepared_points.compute_costs(points)
    neighbors = np.argpartition(costs, _NEIGHBOR_COUNT - 1, axis=1)[:, :_NEIGHBOR_COUNT]
    return space.unembed_points(side.problem.coordinates[neighbors].mean(axis=1))


def _compute_squared_distances(side: CellPartition, centers: Points) -> Floats:
    costs = side.problem.prepared_points.compute_costs(centers)
    return costs if side.problem.space.power == 2 else np.square(costs, out=costs)


def _sum_side(side: CellPartition, costs: Floats, bandwidths: Floats, min_z: float) -> _KernelSums:
    weights, strata, design = side.problem.weights, side.view.strata, side.view.design
    pair_weights = np.append(0.0, weights[1:] * weights[:-1] * ((strata[1:] != 0) & (strata[:-1] != 0)))
    shares, ring_shares, squares, variances = _sum_kernels(costs, bandwidths, weights, pair_weights)
    variances += (_INPUT_NOISE_Z / min_z) ** 2 * side.base_sampling_unit * squares
    # Rounding to whole rows adds the variance of one nearby row, for each sample in a union.
    count = min(_NEIGHBOR_COUNT, len(weights))
    units = side.sampling_units[np.argpartition(costs, count - 1, axis=1)[:, :count]].mean(axis=1)
    variances += max(len(design.weights) / design.size, 1.0) * units[:, None] ** 2
    return _KernelSums(shares, ring_shares, variances)


@kernel
def _sum_kernels(costs: Floats, bandwidths: Floats, weights: Floats, pair_weights: Floats) -> Floats:
    """Return, stacked, sums of the biweight kernel, of the ring, of the kernel's square, and the variance.

    `bandwidths` has an ascending row of squared distances for each centre. `pair_weights[row]` is for the
    rows `row - 1` and `row`.
    """
    sums = np.zeros((4, *bandwidths.shape))
    for center in range(len(costs)):
        for row in range(len(weights)):
            cost, previous_cost = costs[center, row], costs[center, max(row - 1, 0)]
            for index in range(bandwidths.shape[1] - 1, -1, -1):
                bandwidth = bandwidths[center, index]
                if min(cost, previous_cost) >= _RING_COST_FACTOR * bandwidth:
                    break
                value = np.square(max(1 - cost / bandwidth, 0.0))
                previous_value = np.square(max(1 - previous_cost / bandwidth, 0.0))
                sums[0, center, index] += weights[row] * value
                sums[1, center, index] += weights[row] * (bandwidth <= cost < _RING_COST_FACTOR * bandwidth)
                sums[2, center, index] += weights[row] * np.square(value)
                sums[3, center, index] += pair_weights[row] * np.square(value - previous_value) / 2
    return sums
