"""Stratified reservoir sampling: the single-pass filter that every arriving row goes through.

Rows are stratified by reference cluster and ring of cost. Each stratum has a one-row weighted
reservoir, which closes when it has seen its quota of weight, 1/(rate·μ). Its row then takes all of
that weight, so each stratum's weight is exact and every cost is unbiased. μ comes from earlier rows,
whose totals only grow, so it never underestimates a new row: rows unlike any earlier one are all kept.
"""

from dataclasses import dataclass

import numpy as np

from stream_coreset.geometry.jit import Floats, Indices, inner_kernel, nonallocating_kernel
from stream_coreset.sampling.sensitivity import Sensitivity
from stream_coreset.sampling.splitmix import draw_uniform

# A ring is a quarter of an octave: the exponent and top two fraction bits of a float64 cost.
_RING_SHIFT = 50
RING_COUNT = 192
# Where the rings start, in mean costs. A burst of outliers can leave the bulk far below the mean.
_LOWEST_RING, _LOWEST_ROBUST_RING = 2.0**-4, 2.0**-36


@dataclass(frozen=True, eq=False)
class Strata:
    """The code of each cluster's lowest ring, and the reservoir quota of each (cluster, ring)."""

    lowest_ring_codes: Indices
    quotas: Floats

    @classmethod
    def from_sensitivity(cls, sensitivity: Sensitivity, cost_cap: float, rate: float) -> "Strata":
        """Return strata that would keep about `rate` of the rows that `sensitivity` was computed from."""
        lowest_ring = _LOWEST_RING if cost_cap == np.inf else _LOWEST_ROBUST_RING
        lowest_codes = (sensitivity.mean_cost * lowest_ring).view(np.int64) >> _RING_SHIFT
        ring_tops = ((lowest_codes[:, None] + np.arange(1, RING_COUNT + 1)) << _RING_SHIFT).view(np.float64)
        has_cost = sensitivity.mean_cost > 0
        relative = (
            np.minimum(ring_tops, cost_cap) / np.where(has_cost, sensitivity.mean_cost, np.inf)[:, None]
        )
        density = rate * (sensitivity.base[:, None] + sensitivity.slope[:, None] * relative)
        quotas = 1 / np.where(density > 0, density, np.inf)
        quotas[~has_cost, 1:] = 0
        quotas[ring_tops[:, -1] < cost_cap, -1] = 0  # the last ring has no top
        return cls(lowest_codes, quotas.reshape(-1))


@dataclass(frozen=True, eq=False)
class OpenReservoirs:
    """For each stratum: the weight seen, the weight at which its row is next replaced, and its slot or
    −1.
    """

    accumulated_weights: Floats
    thresholds: Floats
    slots: Indices

    @classmethod
    def create_empty(cls, strata: int) -> "OpenReservoirs":
        return cls(np.zeros(strata), np.zeros(strata), np.full(strata, -1))


@inner_kernel
def _accumulate_until_threshold(
    labels: Indices,
    cost_bits: Indices,
    weights: Floats,
    lowest_codes: Indices,
    accumulated: Floats,
    thresholds: Floats,
    start: int,
) -> tuple[int, int]:
    """Add weights from row `start` until one reaches its stratum's threshold. Return that row and
    stratum.
    """
    for row in range(np.uint64(start), np.uint64(len(labels))):
        label = np.uint32(labels[row])
        stratum = np.uint64(
            label * RING_COUNT
            + min(max((cost_bits[row] >> _RING_SHIFT) - lowest_codes[label], 0), RING_COUNT - 1)
        )
        total_weight = accumulated[stratum] + weights[row]
        if total_weight >= thresholds[stratum]:
            return int(np.int64(row)), int(np.int64(stratum))
        accumulated[stratum] = total_weight
    return len(labels), 0


@nonallocating_kernel
def update_reservoirs(
    labels: Indices,
    cost_bits: Indices,
    weights: Floats,
    strata: tuple[Indices, Floats],
    reservoirs: tuple[Floats, Floats, Indices],
    slots: tuple[Floats, Indices, Indices, Indices],
    used_count: int,
    closed_count: int,
    key: int,
    position: int,
) -> tuple[int, int, int, int]:
    """Feed rows to the reservoirs until the rows end or a new reservoir finds no free slot.

    `slots` holds the final weight of each slot, the input row to copy into it (−1 for none), the slots
    in closing order, and the slots to copy into. Returns the number of rows consumed, the new
    `used_count` and `closed_count`, and the number of slots to copy into.
    """
    lowest_codes, quotas = strata
    accumulated, thresholds, open_slots = reservoirs
    slot_weights, source_rows, closing_order, changed_slots = slots
    change_count, row = 0, -1
    while True:
        row, stratum = _accumulate_until_threshold(
            labels, cost_bits, weights, lowest_codes, accumulated, thresholds, row + 1
        )
        if row == len(labels):
            break
        weight = weights[row]
        total_weight = accumulated[stratum] + weight
        if weight == 0:
            continue
        quota = quotas[stratum]
        is_heavy = weight >= quota
        slot = -1 if is_heavy else open_slots[stratum]
        if slot < 0:
            if used_count == len(source_rows):
                break
            slot, is_selected = used_count, True
            used_count += 1
        elif total_weight < quota:
            is_selected = True
        else:
            # A threshold clipped to the quota says nothing about the excess weight, so draw for that.
            is_selected = (
                thresholds[stratum] < quota or draw_uniform(key, position + row) * total_weight > quota
            )
        if is_selected:
            if source_rows[slot] < 0:
                changed_slots[change_count] = slot
                change_count += 1
            source_rows[slot] = row
        if is_heavy or total_weight >= quota:
            slot_weights[slot], closing_order[closed_count] = weight if is_heavy else total_weight, slot
            closed_count += 1
            if not is_heavy:
                accumulated[stratum], thresholds[stratum], open_slots[stratum] = 0.0, 0.0, -1
        else:
            # A row selected at weight W survives to W' with probability W/W', so one draw gives W'.
            accumulated[stratum], open_slots[stratum] = total_weight, slot
            thresholds[stratum] = min(total_weight / draw_uniform(key, position + row), quota)
    return row, used_count, closed_count, change_count
