"""Classify how each cell differs between two coresets."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stream_coreset.geometry.jit import Mask
from stream_coreset.geometry.space import Points
from stream_coreset.summary.drift.cells import CellPartition
from stream_coreset.summary.drift.hotspots import find_hotspots
from stream_coreset.summary.drift.novelty import MIN_GROWTH_RATIO, NovelRegion
from stream_coreset.summary.solution import Solution
from stream_coreset.summary.solving import build_solution

_Z_THRESHOLD = 4.0
_MIN_REWEIGHTING_RATIO = 1.2
# A move must save this fraction of the cluster's cost, and more with few rows, which a centre overfits.
_MIN_RELATIVE_GAIN, _OVERFIT_GAIN_PER_ROW = 0.02, 4.0
# A cluster that reappears within this many of its radii has moved; farther away, it is a new cluster.
_MAX_MOVE_RADII = 4.0
_MIN_DILUTION = 0.05
_MIN_SHARE = 1e-150


@dataclass(frozen=True, eq=False)
class Change:
    """One change to one cluster.

    Attributes:
        kind: "appeared", "vanished", "moved" or "reweighted".
        id: The cluster's id.
        center: The later centre, or the earlier one if the cluster vanished.
        share_before, share_after: The cluster's fraction of the weight in each coreset.
        distance: How far the centre moved.
        center_values: With features, `center` as a dict in the input's units.
        importance: The fraction of the weight that the change affects. For a move, this is the cluster's
            share times the distance in radii, up to one radius.
    """

    kind: str
    id: int
    center: Any
    share_before: float
    share_after: float
    distance: float
    center_values: dict[str, Any] | None = None
    importance: float = 0.0


def add_hotspots(
    old: CellPartition, new: CellPartition, solution: Solution, regions: list[NovelRegion], deadline: float
) -> list[NovelRegion]:
    """Return `regions`, followed by the hotspots that neither they nor a moved cluster explain."""
    k, is_covered = len(solution.ids), np.zeros(len(new.labels), bool)
    for region in regions:
        is_covered |= region.later_mask
    if not (hotspots := find_hotspots(old, new, k, is_covered, deadline)):
        return regions
    # The leading edge of a cluster that moved grows too. The strongest hotspot could itself pull a centre.
    all_regions = [*regions, hotspots[0]]
    has_moved = _detect_moved_centers(*_remove_regions(old, new, all_regions), solution.centers, deadline)[0]
    hotspots = [hotspot for hotspot in hotspots if not has_moved[new.labels[hotspot.later_mask]].any()]
    disjoint = []
    for hotspot in hotspots:
        if not (hotspot.later_mask & is_covered).any():
            disjoint.append(hotspot)
        is_covered |= hotspot.later_mask
    return regions + disjoint


def _remove_regions(
    old: CellPartition, new: CellPartition, regions: list[NovelRegion]
) -> tuple[CellPartition, CellPartition]:
    return (
        old._replace(weights=old.weights * ~np.any([region.earlier_mask for region in regions], axis=0)),
        new._replace(weights=new.weights * ~np.any([region.later_mask for region in regions], axis=0)),
    )


def add_novel_cells(
    old: CellPartition, new: CellPartition, solution: Solution, regions: list[NovelRegion], deadline: float
) -> tuple[CellPartition, CellPartition, Points]:
    """Make each region a new cell, or add it to a cluster that moved there. Also returns all centres."""
    k, space = len(solution.ids), solution.space
    if not regions:
        return old, new, solution.centers
    old_rest, new_rest = _remove_regions(old, new, regions)
    has_left = _detect_moved_centers(old_rest, new_rest, solution.centers, deadline)[0]
    # A large new cluster lowers every other share, and must not take the id of a cluster that stayed.
    dilution = max(float(new_rest.weights.sum()), _MIN_DILUTION)
    has_left |= new_rest.sum_by_cell(k) < dilution * old.sum_by_cell(k) / 2
    center_blocks, prepared_centers = [solution.centers], space.prepare_points(solution.centers)
    for region in regions:
        distances = prepared_centers.compute_costs(region.center)[0] ** (1 / space.power)
        label = int(np.where(has_left, distances, np.inf).argmin())
        # In many dimensions every centre is within a few radii, so the cluster must also be the nearest.
        max_distance = min(_MAX_MOVE_RADII * solution.radii[label], distances.min())
        if not has_left[label] or distances[label] > max_distance:
            label = k + len(center_blocks) - 1
            center_blocks.append(region.center)
        old, new = old.reassign_rows(label, region.earlier_mask), new.reassign_rows(label, region.later_mask)
    centers = np.concatenate(center_blocks)
    # On a robust stream, the edge of a cluster that moved or appeared was beyond the earlier radius.
    new_centers = new.recompute_centers(centers, deadline)
    old, new = (side.include_nearby_outliers(new_centers, solution.radius) for side in (old, new))
    return old, new, centers


def classify_changes(
    old: CellPartition, new: CellPartition, solution: Solution, centers: Points, deadline: float
) -> tuple[Solution, list[Change]]:
    """Return the later solution, and the significant changes from the earlier `solution`."""
    cell_count, k, space = len(centers), len(solution.ids), solution.space
    has_moved, new_centers = _detect_moved_centers(old, new, centers, deadline)
    old_shares, new_shares = old.sum_by_cell(cell_count), new.sum_by_cell(cell_count)
    variances = sum(side.estimate_sum_variances(cell_count, np.ones(len(side.labels))) for side in (old, new))
    # A cluster that weighs less than a few rows of the later coreset may only have been missed.
    nearest_rows = space.find_nearest(centers, new.problem.points).labels
    noise = np.maximum(_Z_THRESHOLD * np.sqrt(variances), 4 * new.sampling_units[nearest_rows])
    appeared = np.arange(cell_count) >= k
    vanished = ~appeared & (new_shares * MIN_GROWTH_RATIO <= old_shares) & (old_shares - new_shares > noise)
    persisted = ~appeared & ~vanished
    # A cluster that appears or vanishes scales all other shares equally, which is no change to them.
    expected = old_shares * new_shares[persisted].sum() / (old_shares[persisted].sum() or 1.0)
    is_large = np.maximum(new_shares, expected) >= _MIN_REWEIGHTING_RATIO * np.minimum(new_shares, expected)
    masks_by_kind = {
        "appeared": appeared,
        "vanished": vanished,
        "moved": persisted & has_moved,
        "reweighted": persisted & is_large & (np.abs(new_shares - expected) > noise),
    }
    ids, changes = np.concatenate([solution.ids, solution.next_id + np.arange(cell_count - k)]), []
    for kind, mask in masks_by_kind.items():
        for cell in np.flatnonzero(mask).tolist():
            cost = space.prepare_points(centers[cell : cell + 1]).compute_costs(new_centers[cell : cell + 1])
            distance = math.pow(cost[0, 0], 1 / space.power) if persisted[cell] else 0.0
            center = centers[cell] if vanished[cell] else new_centers[cell]
            shares = float(old_shares[cell]), float(new_shares[cell])
            if kind == "moved":
                importance = shares[1] * distance / max(float(solution.radii[cell]), distance)
            else:
                importance = abs(shares[1] - (float(expected[cell]) if persisted[cell] else shares[0]))
            changes.append(Change(kind, int(ids[cell]), center, *shares, distance, importance=importance))
    changes.sort(key=lambda change: -change.importance)
    if solution.encoding and changes:
        values = replace(solution, centers=np.array([change.center for change in changes])).center_values
        changes = [replace(change, center_values=row) for change, row in zip(changes, values, strict=True)]
    remains = vanished if vanished.all() else ~vanished
    later = build_solution(new.view, new.view.problem.evaluate_centers(new_centers[remains]), is_fitted=True)
    return replace(later, ids=ids[remains], next_id=solution.next_id + cell_count - k), changes


def _detect_moved_centers(
    old: CellPartition, new: CellPartition, centers: Points, deadline: float
) -> tuple[Mask, Points]:
    """Return whether each cell's centre moved significantly, and the later centres."""
    cell_count = len(centers)
    old_centers, new_centers = (
        old.recompute_centers(centers, deadline),
        new.recompute_centers(centers, deadline),
    )
    gain = variance = mean_cost = inverse_row_count = np.zeros(cell_count)
    for side, sign in ((old, -1), (new, 1)):
        old_costs, new_costs = side.compute_row_costs(old_centers), side.compute_row_costs(new_centers)
        savings, shares = old_costs - new_costs, np.maximum(side.sum_by_cell(cell_count), _MIN_SHARE)
        mean_savings = side.sum_by_cell(cell_count, savings) / shares
        gain = gain + sign * mean_savings
        residuals = savings - mean_savings[side.labels]
        variance = variance + side.estimate_sum_variances(cell_count, residuals) / shares**2
        mean_cost = mean_cost + side.sum_by_cell(cell_count, old_costs if side is old else new_costs) / shares
        inverse_row_count = inverse_row_count + np.where(
            shares > _MIN_SHARE, side.sum_by_cell(cell_count, side.sampling_units) / shares**2, 1e9
        )
    min_gain = np.maximum(
        _Z_THRESHOLD * np.sqrt(variance),
        mean_cost * (_MIN_RELATIVE_GAIN + _OVERFIT_GAIN_PER_ROW * inverse_row_count),
    )
    has_moved = (gain > min_gain) & (inverse_row_count < 1)
    if has_moved.any():
        rounding_errors = 1e-12 * old.problem.space.find_nearest(centers[has_moved], centers).second_costs
        has_moved[has_moved] = gain[has_moved] > np.where(rounding_errors < np.inf, rounding_errors, 0)
    return has_moved, new_centers
