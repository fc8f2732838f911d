"""Find regions that hold much weight in a later coreset and almost none in an earlier one."""

from dataclasses import dataclass, replace

import numpy as np

from stream_coreset.clustering.center_update import update_centers
from stream_coreset.clustering.problem import Problem, draw_rows
from stream_coreset.clustering.seeding import select_additional_rows
from stream_coreset.deadline import is_expired, read_clock
from stream_coreset.geometry.jit import Floats, Mask
from stream_coreset.geometry.space import Points
from stream_coreset.summary.drift.cells import CellPartition
from stream_coreset.summary.solution import Solution

# A region is novel if its share grew by at least this factor.
MIN_GROWTH_RATIO = 5.0
# The deviance of 16 rows against none. About one search in a hundred reaches it by chance.
_MIN_DEVIANCE = 22.0
_MIN_SHARE = 0.001
_CORE_SHARE, _CORE_RADII, _GAP_RADII = 0.7, 3.0, 5.0
_SEED_COUNT, _CANDIDATE_COUNT, _NEIGHBOR_COUNT = 12, 24, 4
_LANDMARK_COUNT, _LANDMARK_BLOCK_SIZE = 2000, 250


@dataclass(frozen=True, eq=False)
class NovelRegion:
    """A ball around `center`, of shape (1, dimensions). The masks mark the rows of each coreset inside it."""

    center: Points
    earlier_mask: Mask
    later_mask: Mask
    deviance: float


def find_novel_regions(
    earlier: CellPartition,
    later: CellPartition,
    solution: Solution,
    rng: np.random.Generator,
    deadline: float,
) -> list[NovelRegion]:
    """Return nearly disjoint novel regions, most significant first. `solution` is the earlier one."""
    centers, regions = _propose_centers(earlier.problem, later.problem, solution, rng, deadline), []
    for index in range(len(centers)):
        if is_expired(deadline):
            break
        if region := _fit_region(earlier, later, solution, centers[index : index + 1]):
            if (center := _find_better_center(later.problem, region, rng)) is not None:
                centered = _fit_region(earlier, later, solution, center)
                # Around nearly equal rows, such as filled nulls, a ball can end at the gap next to them.
                if centered and centered.deviance >= region.deviance / 2:
                    region = centered
            regions.append(region)
    return _remove_overlaps(sorted(regions, key=lambda region: -region.deviance), later.problem.weights)


def _propose_centers(
    earlier: Problem, later: Problem, solution: Solution, rng: np.random.Generator, deadline: float
) -> Points:
    """Return the centres of groups of later rows that are far from all earlier rows."""
    k, now = len(solution.ids), read_clock()
    landmarks = rng.permutation(len(earlier.points))[: max(_LANDMARK_COUNT, 20 * k)]
    novelty = np.full(len(later.points), np.inf)
    for start in range(0, len(landmarks), _LANDMARK_BLOCK_SIZE):
        block = earlier.points[landmarks[start : start + _LANDMARK_BLOCK_SIZE]]
        novelty = np.minimum(novelty, later.prepared_points.find_nearest(block).costs)
        if is_expired(now + (deadline - now) / 3):
            break
    # Isolated distant rows would take every seed, so further rounds cap the largest novelty values.
    seeds, seed_count = [], _SEED_COUNT + min(k // 4, 36)
    for capped_share in sorted({0.0, 0.005, 0.75 * solution.settings.outliers}):
        capped = np.minimum(novelty, replace(later, outliers=capped_share).trim_outliers(novelty)[1])
        seeds.append(
            select_additional_rows(
                later,
                capped,
                seed_count,
                rng,
                candidates=_CANDIDATE_COUNT,
                keep=2,
                deadline=(now + deadline) / 2,
            )
        )
    rows = np.unique(np.concatenate(seeds))
    centers: Points = later.points[rows]
    for _ in range(2 if len(rows) else 0):
        if is_expired(deadline):
            break
        fit = later.evaluate_centers(centers)
        # A centre moves only towards rows that are nearer to it than either is to the earlier rows.
        is_near = fit.nearest.costs < 2 * np.minimum(novelty, novelty[rows][fit.nearest.labels])
        centers = update_centers(later, replace(fit, weights=later.weights * is_near))
    return centers


def _find_better_center(later: Problem, region: NovelRegion, rng: np.random.Generator) -> Points | None:
    """Return a more central row of `region`, if there is one: its seed may have been an isolated row."""
    points, weights = later.points[region.later_mask], later.weights[region.later_mask]
    candidates = np.concatenate([region.center, points[draw_rows(weights, _CANDIDATE_COUNT, rng)]])
    distances = later.space.prepare_points(points).compute_costs(candidates) ** (1 / later.space.power)
    best = int((distances * weights).sum(axis=1).argmin())
    return candidates[best : best + 1] if best else None


def _fit_region(
    earlier: CellPartition, later: CellPartition, solution: Solution, center: Points
) -> NovelRegion | None:
    """Return the ball around `center` whose growth is most significant, or None if none is significant."""
    old_costs, new_costs = (
        side.problem.prepared_points.compute_costs(center)[0] for side in (earlier, later)
    )
    old_order, new_order = np.argsort(old_costs), np.argsort(new_costs)
    old_weights, new_weights = earlier.problem.weights[old_order], later.problem.weights[new_order]
    # Each later row gives one candidate ball, which has that row on its boundary.
    boundary_costs = new_costs[new_order]
    old_counts = np.searchsorted(old_costs[old_order], boundary_costs, "right")
    old_shares, old_unit_sums = (
        np.concatenate([[0], np.cumsum(values)])
        for values in (old_weights, old_weights * earlier.sampling_units[old_order])
    )
    new_shares = np.cumsum(new_weights)
    new_units = np.cumsum(new_weights * later.sampling_units[new_order]) / new_shares
    # The earlier coreset could have missed a region that weighs less than its own rows nearby.
    nearby_counts = np.minimum(old_counts + _NEIGHBOR_COUNT, len(old_weights))
    old_units = old_unit_sums[nearby_counts] / old_shares[nearby_counts]
    neighbors = earlier.problem.points[old_order[:_NEIGHBOR_COUNT]]
    old_units = np.maximum(
        old_units * _estimate_weight_ratio(earlier, solution, neighbors, center),
        np.minimum(old_units, earlier.base_sampling_unit),
    )
    has_grown = new_shares >= np.maximum(MIN_GROWTH_RATIO * old_shares[old_counts], _MIN_SHARE)
    deviances = _compute_deviance((new_shares, new_units), (old_shares[old_counts], old_units))
    deviances = np.where(has_grown, deviances, 0)
    # A significant group ends at a wide gap, or its ball would reach into the edge of a cluster that moved.
    is_isolated = boundary_costs[1:] > boundary_costs[:-1] * _GAP_RADII**solution.space.power
    if len(
        ends := np.flatnonzero(is_isolated & (boundary_costs[:-1] > 0) & (deviances[:-1] >= _MIN_DEVIANCE))
    ):
        deviances[ends[0] + 1 :] = 0
    # Empty space does not lower the deviance, so an unbounded ball would grow to include isolated rows.
    core_cost = boundary_costs[np.searchsorted(new_shares, _CORE_SHARE * new_shares[deviances.argmax()])]
    deviances[boundary_costs > core_cost * _CORE_RADII**solution.space.power] = 0
    if deviances[best := deviances.argmax()] < _MIN_DEVIANCE:
        return None
    max_cost = boundary_costs[best]
    return NovelRegion(center, old_costs <= max_cost, new_costs <= max_cost, float(deviances[best]))


def _estimate_weight_ratio(
    earlier: CellPartition, solution: Solution, neighbors: Points, center: Points
) -> float:
    """Estimate the weight of a row at `center` relative to `neighbors`. Costly points get lower weights."""
    mean_cost = solution.cost / earlier.view.problem.weights.sum()
    cost_cap = solution.radius**solution.space.power
    neighbor_rate, center_rate = (
        mean_cost + min(solution.space.find_nearest(points, solution.centers).costs.mean(), cost_cap)
        for points in (neighbors, center)
    )
    return float(neighbor_rate / center_rate) if neighbor_rate < center_rate else 1.0


def _compute_deviance(*sides: tuple[Floats, Floats]) -> Floats:
    """Return the Poisson deviance against equal shares. Each side is (share, share of one draw)."""
    pooled = sum(share / unit for share, unit in sides) / sum(1 / unit for _, unit in sides)
    return np.asarray(2 * sum(share / unit * np.log(share / pooled + 1e-300) for share, unit in sides))


def _remove_overlaps(regions: list[NovelRegion], weights: Floats) -> list[NovelRegion]:
    """Drop each region that shares a quarter of its weight with those before it; make the rest disjoint."""
    disjoint, is_covered = [], np.zeros(len(weights), bool)
    for region in regions:
        if weights[region.later_mask & is_covered].sum() < weights[region.later_mask].sum() / 4:
            disjoint.append(replace(region, later_mask=region.later_mask & ~is_covered))
            is_covered |= region.later_mask
    return disjoint
