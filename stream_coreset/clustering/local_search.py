"""Local search: swap one centre for a point whenever that lowers the cost. Centres stay input points.

Every centre is compared with a candidate in one pass over the points, as in FasterPAM (Schubert and
Rousseeuw, 2021). `local_search` tries all points in turn (Arya et al., 2001); `local_search_plus_plus`
draws candidates by cost (Lattanzi and Sohler, 2019).
"""

import numpy as np

from stream_coreset.clustering.problem import Problem, draw_rows
from stream_coreset.deadline import is_expired
from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.jit import Floats, Indices, as_readonly, fastmath_kernel, kernel

_MIN_RELATIVE_GAIN = 1e-7
_BLOCK_VALUES, _MAX_TABLE_VALUES = 1 << 16, 10**8
_DRAWS_PER_CENTER = 25


class _SwapSearch:
    def __init__(self, problem: Problem, rows: Indices) -> None:
        if len(rows) * len(problem.points) > _MAX_TABLE_VALUES:
            raise InvalidInput(
                f"algorithm: local search takes k times rows up to {_MAX_TABLE_VALUES:,}; use auto"
            )
        self.problem, self.rows = problem, rows.copy()
        self._recompute_costs()

    def _recompute_costs(self) -> None:
        problem, centers = self.problem, self.problem.points[self.rows]
        self._cost_table, self._nearest = (
            problem.prepared_points.compute_costs(centers),
            problem.prepared_points.find_nearest(centers),
        )
        self.fit = problem.build_fit(self.rows, self._nearest)

    def try_candidates(self, candidates: Indices) -> bool:
        """Try each candidate in turn, and return whether any was accepted."""
        problem, previous_rows = self.problem, self.rows.copy()
        candidate_costs = problem.prepared_points.compute_costs(problem.points[candidates])
        state = (self.rows, self._cost_table, *self._nearest)
        if not _apply_improving_swaps(
            candidate_costs, candidates, as_readonly(problem.weights), self.fit.cost_cap, *state
        ):
            return False
        fit = problem.build_fit(self.rows, self._nearest)
        # Swaps are evaluated at a fixed trimming radius, so the cost can rise once it is recomputed.
        if fit.cost >= self.fit.cost:
            self.rows = previous_rows
            self._recompute_costs()
            return False
        self.fit = fit
        return True


def run_local_search(
    problem: Problem,
    rows: Indices,
    rng: np.random.Generator,
    deadline: float,
    max_candidates: int | None = None,
) -> Indices:
    """Swap until no point improves the solution, or `max_candidates` points have been tried."""
    search, order = _SwapSearch(problem, rows), rng.permutation(len(problem.points))
    block_size, try_count, tries_since_swap = max(4, _BLOCK_VALUES // len(order)), 0, 0
    while (
        tries_since_swap < len(order) and try_count < (max_candidates or np.inf) and not is_expired(deadline)
    ):
        candidates = order[try_count % len(order) :][:block_size]
        try_count += len(candidates)
        tries_since_swap = 0 if search.try_candidates(candidates) else tries_since_swap + len(candidates)
    return search.rows


def run_local_search_plus_plus(
    problem: Problem, rows: Indices, rng: np.random.Generator, deadline: float
) -> Indices:
    search = _SwapSearch(problem, rows)
    for _ in range(_DRAWS_PER_CENTER * len(rows)):
        if search.fit.cost == 0 or is_expired(deadline):
            break
        search.try_candidates(draw_rows(problem.weights * search.fit.capped_costs, 1, rng))
    return search.rows


@fastmath_kernel
def _apply_improving_swaps(
    candidate_costs: Floats,
    candidates: Indices,
    weights: Floats,
    cost_cap: float,
    rows: Indices,
    cost_table: Floats,
    labels: Indices,
    costs: Floats,
    second_costs: Floats,
) -> bool:
    swapped, losses, removal_losses = False, np.empty(len(rows)), np.empty(len(costs))
    for index in range(len(candidate_costs)):
        row_costs, gain, total = candidate_costs[index], 0.0, 0.0
        for row in range(len(costs)):
            candidate_cost = row_costs[row] if row_costs[row] < cost_cap else cost_cap
            current_cost = costs[row] if costs[row] < cost_cap else cost_cap
            new_cost = candidate_cost if candidate_cost < current_cost else current_cost
            gain += weights[row] * (current_cost - new_cost)
            total += weights[row] * current_cost
            removal_losses[row] = weights[row] * (
                (candidate_cost if candidate_cost < second_costs[row] else second_costs[row]) - new_cost
            )
        for center in range(len(rows)):
            losses[center] = 0.0
        for row in range(len(costs)):
            losses[np.uint32(labels[row])] += removal_losses[row]
        center = int(losses.argmin())
        if gain - losses[center] > _MIN_RELATIVE_GAIN * total:
            rows[center], swapped = candidates[index], True
            _replace_center(center, row_costs, cost_table, labels, costs, second_costs)
    return swapped


@kernel
def _replace_center(
    center: int, row_costs: Floats, cost_table: Floats, labels: Indices, costs: Floats, second_costs: Floats
) -> None:
    for row in range(len(costs)):
        affected = min(cost_table[center, row], row_costs[row]) <= second_costs[row]
        cost_table[center, row] = row_costs[row]
        if affected:
            label, best, second = 0, np.inf, np.inf
            for other in range(len(cost_table)):
                cost = cost_table[other, row]
                label, second = other if cost < best else label, min(second, max(best, cost))
                best = min(best, cost)
            labels[row], costs[row], second_costs[row] = label, best, second
