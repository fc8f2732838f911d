"""Build a coreset of points held in memory, with the default sampler or one of the papers' algorithms."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from stream_coreset.clustering.problem import Problem
from stream_coreset.distance_metrics import DEFAULT_METRIC, get_metric
from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.items import MATRIX_METRICS
from stream_coreset.sampling.robust_line import RobustLinePartitioner
from stream_coreset.sampling.robust_rings import (
    RobustConditions,
    compute_robust_size,
    draw_robust_sample,
    fit_approximate_solution,
)
from stream_coreset.sampling.rounds import (
    compute_earlier_round_variance,
    compute_round_sizes,
    compute_sample_size,
    sample_in_rounds,
)
from stream_coreset.sampling.sample import Sample
from stream_coreset.settings import (
    MAX_SIZE,
    Settings,
    validate_choice,
    validate_integer,
    validate_number,
    validate_outlier_fraction,
)
from stream_coreset.summary.arguments import create_rng
from stream_coreset.summary.batch import build_batch, get_dimensions
from stream_coreset.summary.coreset import Coreset
from stream_coreset.summary.rows import RowChain, WeightedRows
from stream_coreset.summary.scope import CoresetScope
from stream_coreset.summary.spaces import Metric, build_settings_and_space, parse_named_points
from stream_coreset.summary.stream import CoresetStream
from stream_coreset.summary.validation import validate_and_sum
from stream_coreset.summary.weighted_sample import WeightedSample

METHODS = ("stratified", "sensitivity", "apc", "metric-apc", "robust", "robust-1d")


def build_coreset(
    points: Any,
    k: int,
    size: int | None = None,
    epsilon: float | None = None,
    method: str = "stratified",
    *,
    weights: ArrayLike | None = None,
    times: ArrayLike | None = None,
    ids: ArrayLike | None = None,
    objective: str | None = None,
    metric: Metric = DEFAULT_METRIC,
    outliers: float = 0.0,
    seed: int | None = None,
    threads: int = 1,
    scale: ArrayLike | None = None,
) -> Coreset:
    """Summarise `points` in at most `size` rows, or in as many as `method`'s formula gives for `epsilon`.

    Unless `ids` are given, `coreset.ids` are input row numbers. With `metric="precomputed"` or `"graph"`,
    `points` is the square matrix; otherwise a flat array is one column.
    `outliers` is a fraction of the weight or, as an int, a weight itself.
    `objective` defaults to "kmeans", or for "robust-1d" to the only one it has, "kmedian".
    """
    validate_choice("method", method, METHODS)
    if isinstance(metric, str) and metric in MATRIX_METRICS:
        metric = MATRIX_METRICS[metric](points)
        points = np.arange(metric.count)
    objective = objective or ("kmedian" if method == "robust-1d" else "kmeans")
    settings, space = build_settings_and_space(k, size, objective, metric, scale=scale)
    points, columns = parse_named_points("points", points, space, settings, None, None, flat_is_column=True)
    batch = build_batch(points, weights, times, ids, columns)
    count = len(batch.points)
    weight = count if batch.weights is None else float(batch.weights.sum())
    settings = msgspec.structs.replace(settings, outliers=_parse_outlier_fraction(outliers, weight, method))
    if epsilon is not None:
        if size is not None:
            raise InvalidInput("give size or epsilon, not both")
        epsilon = validate_number("epsilon", epsilon, 1e-4, 0.5)
        settings = _apply_epsilon_size(settings, method, epsilon, count, get_dimensions(batch.points))
    if method == "stratified" and count:
        options: dict[str, Any] = msgspec.structs.asdict(settings) | {"metric": metric}
        stream = CoresetStream(**options, seed=seed, threads=threads)
        stream._add_rows(batch)
        return stream.coreset()
    rng, sums = create_rng(seed), validate_and_sum("points", batch, settings)
    rows = WeightedRows(
        batch.points,
        np.ones(count) if batch.weights is None else batch.weights,
        np.arange(count) if batch.ids is None else batch.ids.take(np.arange(count)),
        np.full(count, np.nan) if batch.times is None else batch.times,
    )
    if not rows.weights.all():
        rows = rows[rows.weights > 0]
    if len(rows) == 0:
        return Coreset(settings, WeightedSample([rows], count, sums), space)
    problem, conditions, noise = Problem(space, rows.points, rows.weights, settings.outliers), None, 0.0
    if method.startswith("robust"):
        fit = fit_approximate_solution(problem, settings.k, rng)
        conditions = RobustConditions.from_fit(problem, fit)
    if method == "robust-1d":
        rows = _build_line_buckets(rows, settings, epsilon)
        settings = msgspec.structs.replace(settings, size=max(len(rows), 1)) if epsilon else settings
        sample = Sample.from_all_rows(rows.weights)._replace(strata=(rows.weights > 1).astype(np.int32))
    elif method == "robust" and len(rows) > settings.size:
        validate_integer("size", settings.size, 4 * settings.k, MAX_SIZE)
        sample = draw_robust_sample(problem, fit, settings.size, rng)
    else:
        sizes = compute_round_sizes(method, settings.size, len(rows), epsilon)
        sample = sample_in_rounds(space, rows.points, rows.weights, settings.k, sizes, rng)
        noise = compute_earlier_round_variance(sizes, len(rows))
    result = WeightedSample([RowChain([rows]).take_sample(sample)], count, sums, noise, sample.strata)
    scope = CoresetScope(columns=batch.columns, default_id_count=count if batch.ids is None else 0)
    return Coreset(settings, result, space, scope, conditions)


def _parse_outlier_fraction(outliers: float, weight: float, method: str) -> float:
    if outliers and method in ("sensitivity", "apc", "metric-apc"):
        raise InvalidInput(f'method "{method}" does not support outliers: use "stratified" or "robust"')
    if isinstance(outliers, Integral) and outliers:
        if not 0 < int(outliers) < weight / 2:
            raise InvalidInput(
                f"outliers must be under half of the total weight {weight:,.0f}, not {outliers:,}"
            )
        return int(outliers) / weight
    return validate_outlier_fraction(outliers)


def _apply_epsilon_size(
    settings: Settings, method: str, epsilon: float, count: int, dimensions: int
) -> Settings:
    if method == "robust-1d":
        return settings
    if method == "robust":
        size = compute_robust_size(settings.k, epsilon, dimensions, settings.power)
    else:
        size = compute_sample_size(method, settings.k, epsilon)
    if min(size, count) > MAX_SIZE:
        raise InvalidInput(f"epsilon {epsilon:g} needs {size:,} rows, past the limit of {MAX_SIZE:,}")
    return msgspec.structs.replace(settings, size=max(min(size, MAX_SIZE), settings.k))


def _build_line_buckets(rows: WeightedRows, settings: Settings, epsilon: float | None) -> WeightedRows:
    """Return each bucket's mean and count, with the id and time of its middle row."""
    is_plain = (
        get_metric(settings.metric).is_scalable and rows.points.shape[1] == 1 and (rows.weights == 1).all()
    )
    if not is_plain or settings.k != 1 or settings.power != 1:
        raise InvalidInput(
            '"robust-1d" is for k=1, the kmedian objective and unweighted points on a Euclidean line'
        )
    if epsilon is None and len(rows) <= settings.size:
        return rows
    order = np.argsort(rows.points[:, 0], kind="stable")
    values = rows.points[order, 0].astype(np.float64)
    partitioner = RobustLinePartitioner(
        values, min(round(settings.outliers * len(values)), (len(values) - 1) // 2)
    )
    boundaries = (
        partitioner.compute_boundaries(epsilon)
        if epsilon
        else partitioner.compute_boundaries_for_size(settings.size)
    )
    if boundaries is None:
        raise InvalidInput(
            f'size {settings.size} is too small for the blocks that "robust-1d" must keep apart'
        )
    starts, counts = boundaries[:-1], np.diff(boundaries)
    means = values[starts] + np.add.reduceat(values - np.repeat(values[starts], counts), starts) / counts
    return replace(
        rows[order[starts + counts // 2]], points=means[:, None], weights=counts.astype(np.float64)
    )
