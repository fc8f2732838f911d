"""Suggest a number of clusters from a range.

Each k has a score that depends only on the data, never on the range. So a wider range changes the
suggestion only if it adds a k that scores higher.
"""

from collections.abc import Callable, Mapping

import numpy as np

from stream_coreset.clustering.problem import Fit
from stream_coreset.deadline import is_expired, read_clock

# An elbow is compared with this many larger values of k.
_LOOKAHEAD = 3
# Slopes of log(cost) against log(k) up to `_BASE_NOISE + _NOISE_PER_CENTER * k` can be solver noise.
_BASE_NOISE, _NOISE_PER_CENTER = 0.05, 0.005
_MIN_ELBOW_RATIO = 2.0
# Without an elbow, a cluster is worth adding while it removes this fraction of the cost at k=1.
_MIN_GAIN_PER_CLUSTER = 0.04


def search_k_range(
    solve: Callable[[int, float], Fit], ks: list[int], max_k: float, deadline: float
) -> tuple[dict[int, Fit], int, bool]:
    """Call `solve(k, deadline)` for the ascending `ks`, and for the neighbours that scoring needs.

    Returns the fits for `ks`, the suggested k, and whether it is a clear elbow. If the deadline passes, the
    remaining values of `ks` are omitted.
    """
    step = ks[1] - ks[0] if len(ks) > 1 else 1
    above = [ks[-1] + step * index for index in range(1, _LOOKAHEAD + 1)]
    below = sorted({1, max(ks[0] - step, 1)} - {ks[0]})
    pending, fits = [*ks, *below, *(k for k in above if k <= max_k)], dict[int, Fit]()
    for index, k in enumerate(pending):
        if fits and is_expired(deadline):
            break
        now = read_clock()
        fits[k] = solve(k, now + (deadline - now) * k / sum(pending[index:]))
    requested = {k: fits[k] for k in ks if k in fits}
    return requested, *suggest_k({k: fit.cost for k, fit in fits.items()}, list(requested))


def suggest_k(cost_by_k: Mapping[int, float], candidates: list[int]) -> tuple[int, bool]:
    """Return the best of the ascending `candidates`, and whether it is a clear elbow.

    Without clusters, cost falls as a power of k, which is a straight line on log-log axes. An elbow is a k
    where the slope of that line is much steeper just before it than just after it.
    """
    if exact_ks := [k for k in candidates if cost_by_k[k] == 0]:
        return exact_ks[0], True
    ks = np.array(sorted(cost_by_k))
    costs = np.array([cost_by_k[k] for k in ks.tolist()])
    log_costs = np.log(np.maximum(costs, costs[costs > 0].min() * 1e-12))
    slopes = np.maximum(-np.diff(log_costs) / np.diff(np.log(ks)), 0)
    ratios = np.zeros(len(ks))
    for index in range(1, len(ks) - 1):
        noise = _BASE_NOISE + _NOISE_PER_CENTER * ks[index]
        ratios[index] = (slopes[index - 1] + noise) / (slopes[index : index + _LOOKAHEAD].max() + noise)
    indices = np.searchsorted(ks, candidates)
    if ratios[indices].max() >= _MIN_ELBOW_RATIO:
        return candidates[int(ratios[indices].argmax())], True
    penalized_costs = costs / costs[0] + _MIN_GAIN_PER_CLUSTER * ks
    return candidates[int(penalized_costs[indices].argmin())], False
