"""Compare two coresets.

Two solves of the same data often differ, so solutions are never matched. The earlier solution divides
space into cells, novel regions and hotspots become further cells, and each cell is measured in both
coresets. A change is reported only if it is both large and statistically significant.
"""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from stream_coreset.clustering.center_update import update_centers
from stream_coreset.clustering.problem import Problem
from stream_coreset.deadline import is_expired, read_clock
from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.space import Points
from stream_coreset.schema.encoding import fit_encoding
from stream_coreset.settings import MAX_K, validate_integer
from stream_coreset.summary.arguments import compute_deadline, create_rng
from stream_coreset.summary.coreset import Coreset, check_combinable, get_feature_names, require_points
from stream_coreset.summary.drift.cells import CellPartition
from stream_coreset.summary.drift.changes import Change, add_hotspots, add_novel_cells, classify_changes
from stream_coreset.summary.drift.novelty import find_novel_regions
from stream_coreset.summary.overfitting import check_rows_per_center
from stream_coreset.summary.results import CostEstimate
from stream_coreset.summary.solution import Solution, get_next_k
from stream_coreset.summary.solving import count_subsample_rows, estimate_cost, solve_view
from stream_coreset.summary.tables import Tabular, prepend_columns
from stream_coreset.summary.view import CoresetView
from stream_coreset.summary.view_selector import Names, convert_previous

if TYPE_CHECKING:
    import polars as pl

__all__ = ["Change", "Comparison", "compare"]

# The search for novel regions costs about as much as a pass with this many centres, whatever k is.
_MIN_EQUIVALENT_K = 100
_MIN_RATIO_DISTANCES, _RATIO_LLOYD_STEPS = 400_000, 2


@dataclass(frozen=True, eq=False)
class Comparison(Tabular):
    """How a later coreset differs from an earlier one.

    Attributes:
        ratio: The cost of the earlier centres on the later data, divided by that of centres fitted to it.
        earlier: The solution of the earlier coreset.
        later: The clusters of `earlier` that did not vanish, with the same ids, and those that appeared.
        changes: The significant changes, most important first.
    """

    ratio: CostEstimate
    earlier: Solution
    later: Solution
    changes: list[Change]

    def to_polars(self) -> "pl.DataFrame":
        """Return one row for each change: its kind, cluster, shares, distance, importance and centre."""
        import polars as pl

        centers = np.repeat(self.earlier.centers[:1], len(self.changes), axis=0)
        for index, change in enumerate(self.changes):
            centers[index] = change.center
        leading = {
            "kind": pl.Series([change.kind for change in self.changes], dtype=pl.String),
            "cluster": np.array([change.id for change in self.changes], np.int64),
        }
        for name in ("share_before", "share_after", "distance", "importance"):
            leading[name] = np.array([getattr(change, name) for change in self.changes], np.float64)
        return prepend_columns(self.earlier._decode_centers(centers), leading)


def compare(
    earlier: Coreset,
    later: Coreset,
    k: int | None = None,
    previous: Solution | None = None,
    outliers: float | None = None,
    seed: int | None = None,
    time_limit: float | None = None,
    *,
    features: Names = None,
    where: Names = None,
) -> Comparison:
    """Find the clusters that appeared, vanished, moved or changed weight from `earlier` to `later`.

    The other arguments are those of `Coreset.solve`; `k` and `previous` apply to `earlier`. Raises
    `InvalidInput` if a coreset is empty, or if the two differ in columns, metric, objective or scale.
    """
    started, deadline, seed = read_clock(), compute_deadline(time_limit), seed or 0
    for name, coreset in (("earlier", earlier), ("later", later)):
        if not isinstance(coreset, Coreset):
            raise InvalidInput(f"compare takes two coresets, not a {type(coreset).__name__}")
        require_points(coreset, f"the {name} side of compare")
    check_combinable(
        earlier, later, ignored_settings=("k", "size", "half_life", "panes", "all_time", "time_zone")
    )
    if features is None and isinstance(previous, Solution):
        features = get_feature_names(previous, earlier)
    views = [view.trim_outliers(outliers) for view in _select_views([earlier, later], features, where)]
    previous = convert_previous(previous, views[0])
    if k is None:
        k = get_next_k(previous, earlier.settings.k) if previous else earlier.settings.k
    k = validate_integer("k", k, 1, MAX_K)
    for view in views:
        check_rows_per_center(view, k)

    def get_deadline(fraction: float) -> float:
        return started + fraction * (deadline - started)

    solution = solve_view(views[0], k, "auto", seed, get_deadline(0.25), previous)
    is_time_limited = is_expired(get_deadline(0.25))
    refitted = solve_view(views[1], len(solution.ids), "auto", seed, get_deadline(0.5))
    is_time_limited |= is_expired(get_deadline(0.5))
    # Under a time limit, cells are measured on other rows than a solve's own subsample, which it overfits.
    rng, equivalent_k = create_rng(seed), max(k, _MIN_EQUIVALENT_K)
    row_count = count_subsample_rows(
        max(views, key=len), equivalent_k, read_clock() + (deadline - started) / 4
    )
    old_view, new_view = (view.draw_subsample(row_count, rng.spawn(1)[0]) for view in views)
    old_fit, new_fit = (view.problem.evaluate_centers(solution.centers) for view in (old_view, new_view))
    ratio = _compute_cost_ratio(estimate_cost(new_view, new_fit), refitted.cost_estimate)
    if (is_time_limited or old_view.is_subsample or new_view.is_subsample) and min(map(len, views)) > 4 * k:
        value = _estimate_ratio_quickly(views, solution.centers, row_count, rng.spawn(1)[0])
        ratio = CostEstimate(value, min(ratio.low, value), max(ratio.high, value))
    old = CellPartition.from_fit(old_view, old_fit, solution.radius)
    new = CellPartition.from_fit(new_view, new_fit, solution.radius)
    regions = find_novel_regions(old, new, solution, rng, get_deadline(0.75))
    regions = add_hotspots(old, new, solution, regions, get_deadline(0.85))
    old, new, centers = add_novel_cells(old, new, solution, regions, deadline)
    return Comparison(ratio, solution, *classify_changes(old, new, solution, centers, deadline))


def _select_views(coresets: list[Coreset], features: Names, where: Names) -> list[CoresetView]:
    """Return views in one geometry. It is fitted to both sides, so a new category is not lost as unseen."""
    views = [coreset._selector.select_view(features, where) for coreset in coresets]
    if (schema := coresets[0].schema) is None:
        return views
    import polars as pl

    frames = [coreset._selector.take_frame(view.rows) for coreset, view in zip(coresets, views, strict=True)]
    records = pl.concat([frame.select(frames[0].columns) for frame in frames], how="vertical_relaxed")
    shares = np.concatenate([view.problem.weights / view.problem.weights.sum() for view in views])
    encoding = fit_encoding(schema, records, shares, features)
    return [
        replace(
            coreset._selector.encode_view(encoding, view.rows),
            where=view.where,
            is_sampled_geometry=view.is_sampled_geometry and encoding.keeps_units,
        )
        for coreset, view in zip(coresets, views, strict=True)
    ]


def _estimate_ratio_quickly(
    views: list[CoresetView], centers: Points, row_count: int, rng: np.random.Generator
) -> float:
    """Estimate the cost ratio after solves that a time limit cut short, whose costs mostly show their effort.

    `centers` get the same steps on as many rows of each view. Other later rows measure both results.
    """
    row_count = min(2 * max(row_count, _MIN_RATIO_DISTANCES // len(centers)), *map(len, views))
    earlier, later = (view.draw_subsample(row_count, rng).problem for view in views)

    def take_half(problem: Problem, start: int) -> Problem:
        rows = np.arange(start, row_count, 2)
        return replace(problem, points=problem.points[rows], weights=problem.weights[rows])

    costs, test_rows = [], take_half(later, 1)
    for problem in (take_half(earlier, 0), take_half(later, 0)):
        refined = centers
        for _ in range(_RATIO_LLOYD_STEPS):
            refined = update_centers(problem, problem.evaluate_centers(refined))
        costs.append(test_rows.evaluate_centers(refined).cost)
    return _divide_costs(*costs)


def _divide_costs(cost: float, best_cost: float) -> float:
    return max(cost / best_cost, 1.0) if best_cost else math.inf if cost else 1.0


def _compute_cost_ratio(stale: CostEstimate, refitted: CostEstimate) -> CostEstimate:
    return CostEstimate(
        _divide_costs(stale.value, refitted.value),
        _divide_costs(stale.low, refitted.high),
        _divide_costs(stale.high, min(refitted.low, stale.low)),  # the best centres are no worse than these
    )
