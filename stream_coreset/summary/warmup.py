"""Compile the kernels, or load them from the cache, ahead of their first use."""

import math
import time
from functools import cache

import msgspec
import numpy as np

from stream_coreset.clustering.lloyd import run_lloyd
from stream_coreset.clustering.problem import Problem
from stream_coreset.clustering.progressive import solve_progressively
from stream_coreset.distance_metrics import DEFAULT_METRIC, Norm, get_metric
from stream_coreset.geometry.vectors import VectorSpace
from stream_coreset.settings import Settings
from stream_coreset.summary.coreset import Coreset
from stream_coreset.summary.drift.comparison import compare
from stream_coreset.summary.spaces import build_vector_space
from stream_coreset.summary.stream import CoresetStream
from stream_coreset.summary.tree.capacities import TreeCapacities

_DTYPES = ("float32", "float64")


def compile_kernels(settings: Settings | None = None) -> None:
    """Compile the kernels of every input type, query and algorithm."""
    compile_worker_kernels(settings)
    for dtype in _DTYPES:
        coreset = _run_small_stream(_shrink_settings(settings), dtype, False, True)
        coreset.solve(1, "exhaustive")
        coreset.lift(coreset.solve(algorithm="local-search", seed=0).centers, seed=0)
        if _uses_wide_kernels(coreset.settings):
            solve_progressively(_create_wide_problem(dtype), 3, np.random.default_rng(0), math.inf)
    compare(coreset, coreset)


def compile_worker_kernels(settings: Settings | None = None, include_queries: bool = True) -> None:
    """Compile what ingesting any input needs, and with `include_queries`, `solve`, `cost` and `assign`.

    The kernels of less common queries and algorithms compile on first use, in the query's thread.
    """
    settings = _shrink_settings(settings)
    for dtype in _DTYPES:
        for needs_float64 in (False, True):
            _run_small_stream(settings, dtype, needs_float64, include_queries)
        if _uses_wide_kernels(settings):
            problem = _create_wide_problem(dtype)
            problem.prepared_points.estimate_nearest(problem.points[:3], np.arange(20))


def compile_stream_kernels(settings: Settings, dtype: str, include_queries: bool) -> None:
    """Like `compile_worker_kernels`, but only for points of `dtype` with few columns and a usual spread."""
    _run_small_stream(_shrink_settings(settings), dtype, False, include_queries)


def _shrink_settings(settings: Settings | None) -> Settings:
    return msgspec.structs.replace(settings or Settings.from_arguments(3), k=3, size=30, scale=None)


@cache
def _run_small_stream(settings: Settings, dtype: str, needs_float64: bool, include_queries: bool) -> Coreset:
    row_count = TreeCapacities.from_settings(settings, 2).leaf + 100  # enough to reach the reservoirs
    points = np.random.default_rng(0).normal(size=(row_count, 2))
    points[:50] = points[0]
    if needs_float64:  # float32 arithmetic cannot resolve tight, distant clusters
        points = points * 1e-5 + np.sign(points) * 80
    points = points.astype(dtype)
    stream = CoresetStream(**msgspec.structs.asdict(settings), seed=0).update(points)
    coreset = stream.update(points[:1], 2, time.time()).update(points[:1], 2, time.time()).coreset()
    if include_queries:
        centers = coreset.solve(seed=0).centers
        coreset.cost(centers)
        coreset.assign(points[:9], centers)
        # `solve` uses float32 arithmetic only on larger coresets.
        problem = Problem(build_vector_space(settings), coreset.points.astype(np.float64), coreset.weights)
        problem = problem.select_precision(fit := problem.evaluate_centers(centers))
        problem.prepared_points.compute_costs(run_lloyd(problem, fit, 0.1, math.inf).centers)
    return coreset


def _uses_wide_kernels(settings: Settings) -> bool:
    return get_metric(settings.metric).norm == Norm.SQUARED_L2


def _create_wide_problem(dtype: str) -> Problem:
    points = np.random.default_rng(0).normal(size=(30, 64))
    return Problem(VectorSpace(DEFAULT_METRIC, 2), points.astype(dtype), np.ones(30))
