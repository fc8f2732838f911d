"""Removal of erased rows' times from the time range and the watermark of a stream's states."""

import math
from collections.abc import Sequence

import numpy as np

from stream_coreset.geometry.jit import Floats
from stream_coreset.summary.erasure.states import list_kept_rows
from stream_coreset.summary.stream_state import StreamState


def remove_erased_times(
    states: Sequence[StreamState], erased_times: set[float], logged_times: Sequence[Floats]
) -> None:
    """Replace each stored time that is in `erased_times` by that of a row in `states` or in the row log."""
    if not states[0].settings.uses_time:
        return
    erased = np.array(list(erased_times))
    for state in states:
        recent_times = state.watermark.recent_times
        state.watermark = state.watermark._replace(recent_times=recent_times[~np.isin(recent_times, erased)])
    if all(erased_times.isdisjoint((state.oldest, state.newest, *state.watermark[:2])) for state in states):
        return
    own_times = list(map(_collect_kept_times, states))
    # The first state is the overall one, whose rows the others keep too.
    all_times = own_times[0] = np.concatenate([*own_times, *logged_times])
    for state, times in zip(states, own_times, strict=True):
        if not len(times) and not erased_times.isdisjoint((state.oldest, state.newest)):
            state.oldest = state.newest = None
        if state.oldest in erased_times:
            state.oldest = float(times.min())
        if state.newest in erased_times:
            state.newest = float(times.max())
        time, confirmed_time = (
            _lower_watermark(states[0], seconds, all_times) if seconds in erased_times else seconds
            for seconds in state.watermark[:2]
        )
        state.watermark = state.watermark._replace(time=time, confirmed_time=min(confirmed_time, time))


def _collect_kept_times(state: StreamState) -> Floats:
    times = np.concatenate([np.empty(0), *(rows.times for rows in list_kept_rows(state))])
    return np.asarray(times[~np.isnan(times)])


def _lower_watermark(state: StreamState, seconds: float, kept_times: Floats) -> float:
    """Return the latest kept time up to `seconds`, but stay in its pane and half-life, so nothing reopens."""
    half_life, tiers = state.settings.half_life, state.timeline.tiers
    return max(
        float(kept_times[kept_times <= seconds].max(initial=-math.inf)),
        float(tiers[0].floor_to_pane(seconds)) if tiers else -math.inf,
        seconds // half_life * half_life if half_life else -math.inf,
    )
