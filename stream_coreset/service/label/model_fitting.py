"""Decides when a stream needs a new model, and fits it."""

import time
from contextlib import suppress
from dataclasses import replace

import numpy as np

from stream_coreset.errors import InvalidInput
from stream_coreset.queries.solutions import (
    SavedSolution,
    add_stream_defaults,
    read_saved_solution,
    to_saved_solution,
)
from stream_coreset.queries.types.solve import DEFAULT_TIME_LIMIT
from stream_coreset.service.query.view import View
from stream_coreset.storage.models import ModelHeader, StoredModel, build_model
from stream_coreset.summary.coreset import Coreset, get_feature_names
from stream_coreset.summary.relabelling import inherit_ids_by_shared_features
from stream_coreset.summary.solution import Solution

_MAX_COST_RATIO = 1.1
_MAX_MOVED_SHARE = 0.1
# A pinned model's detector is refitted until it has been calibrated on this many rows.
_MIN_PINNED_ROW_COUNT = 10_000


def is_outdated(model: StoredModel | None, view: View) -> bool:
    """Return whether there is no model of the stream as `view` defines it, whatever its rows are."""
    identity = view.definition, view.epoch, view.last_erasure_time
    return (
        model is None or (model.header.definition, model.header.epoch, model.header.erasure_time) != identity
    )


def find_refresh_reason(model: StoredModel | None, view: View) -> str | None:
    """Return why `model` should be replaced, or None if it still fits the stream."""
    if model is None or is_outdated(model, view):
        return "the stream had no model of its current definition and rows"
    header = model.header
    if header.pinned and header.count >= _MIN_PINNED_ROW_COUNT:
        return None
    if view.count >= 2 * header.count:
        return f"the stream grew from {header.count:,} to {view.count:,} rows"
    if header.pinned or (solution := model.load_solution()) is None:
        return None
    mean_cost, shares = _measure_solution(view.select().coreset(), solution)
    if max(mean_cost, header.fitted_mean_cost) > _MAX_COST_RATIO * min(mean_cost, header.fitted_mean_cost):
        return f"the mean cost went from {header.fitted_mean_cost:.4g} to {mean_cost:.4g}"
    if (moved_share := np.abs(np.subtract(shares, header.fitted_shares)).sum() / 2) > _MAX_MOVED_SHARE:
        return f"{moved_share:.0%} of the weight moved between clusters"
    return None


def is_pinned_to(model: StoredModel | None, saved: SavedSolution, view: View) -> bool:
    """Return whether `model` is already pinned to `saved`."""
    if model is None or not model.header.pinned or (current := model.load_solution()) is None:
        return False
    requested = read_saved_solution("solution", saved, view.require_definition())
    return (
        np.array_equal(current.centers, requested.centers)
        and np.array_equal(current.ids, requested.ids)
        and (current.encoding, current.radius) == (requested.encoding, requested.radius)
    )


def fit_model(
    view: View, previous: StoredModel | None, pin: SavedSolution | None = None, unpin: bool = False
) -> StoredModel:
    """Fit the successor of `previous`. It keeps the cluster ids, and unless `unpin` a pinned solution.

    Raises `InvalidInput` if a pinned solution does not fit the stream's columns.
    """
    definition, coreset = view.require_definition(), view.select().coreset()
    previous_solution = previous.load_solution() if previous else None
    if pin is None and not unpin and previous and previous.header.pinned and previous_solution:
        pin = to_saved_solution(previous_solution)
    if pin is None:
        solution = add_stream_defaults(_solve_coreset(coreset, previous_solution), definition)
    else:
        solution = read_saved_solution("solution", pin, definition)
    mean_cost, shares = _measure_solution(coreset, solution)
    header = ModelHeader(
        model_version=1,  # `build_model_records` numbers later versions
        pinned=pin is not None,
        created=time.time(),
        definition=definition,
        epoch=view.epoch,
        erasure_time=view.last_erasure_time,
        count=view.count,
        fitted_mean_cost=mean_cost,
        fitted_shares=shares,
    )
    detector = coreset.fit_detector()
    detector = replace(detector, references=add_stream_defaults(detector.references, definition))
    return build_model(header, solution.with_detector(detector))


def _solve_coreset(coreset: Coreset, previous: Solution | None) -> Solution:
    k = coreset.settings.k
    # A solve from `previous` keeps to its features, even after the stream has gained others.
    if previous is None or get_feature_names(previous, coreset) is None:
        with suppress(InvalidInput):
            return coreset.solve(k, seed=0, time_limit=DEFAULT_TIME_LIMIT, previous=previous)
    solution = coreset.solve(k, seed=0, time_limit=DEFAULT_TIME_LIMIT)
    return inherit_ids_by_shared_features(solution, previous, coreset) if previous else solution


def _measure_solution(coreset: Coreset, solution: Solution) -> tuple[float, list[float]]:
    """Return the mean cost and the cluster shares on `coreset`, in the solution's own geometry."""
    described = coreset.describe(solution)
    return float(described.costs.sum() / (described.weights.sum() or 1.0)), described.shares.tolist()
