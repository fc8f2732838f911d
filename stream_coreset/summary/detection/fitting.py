"""Fit a detector to the rows of a coreset."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from stream_coreset.clustering.center_update import update_centers
from stream_coreset.clustering.problem import Fit, Problem
from stream_coreset.geometry.jit import Floats, as_readonly
from stream_coreset.geometry.sparse_rows import to_dense
from stream_coreset.geometry.vectors import VectorSpace
from stream_coreset.schema.encoders import CategoricalEncoder, NumericEncoder
from stream_coreset.schema.encoding import FeatureEncoding
from stream_coreset.summary.batch import get_dimensions
from stream_coreset.summary.detection.calibration import fit_calibration
from stream_coreset.summary.detection.detector import Detector, compute_raw_values, look_up_category_costs
from stream_coreset.summary.detection.geometry import fit_scaled_space, fit_unclipped_encoding
from stream_coreset.summary.drift.cells import compute_sampling_units
from stream_coreset.summary.solution import create_bare_solution
from stream_coreset.summary.view import CoresetView
from stream_coreset.summary.view_selector import ViewSelector

if TYPE_CHECKING:
    import polars as pl

_MIN_REFERENCE_COUNT, _MAX_REFERENCE_COUNT, _MIN_ROWS_PER_REFERENCE = 16, 96, 4
# References are dense, even those of sparse rows with a million columns.
_MAX_REFERENCE_VALUES = 2**23
_LLOYD_STEPS = 2


def fit_view_detector(selector: ViewSelector, view: CoresetView, rng: np.random.Generator) -> Detector:
    """Implement `Coreset.fit_detector`."""
    weights, units = view.problem.weights, compute_sampling_units(view)
    category_costs, offsets = {}, np.zeros(len(view))
    if view.encoding:
        records = selector.take_frame(view.rows)
        encoding = fit_unclipped_encoding(view.encoding, read_numbers(view.encoding, records), weights)
        view = replace(selector.encode_view(encoding, view.rows), where=view.where)
        category_costs = _fit_category_costs(encoding, records, weights, view.design.count)
        offsets += sum(look_up_category_costs(encoding, category_costs, records).values())
    settings, space = fit_scaled_space(view, view.problem.points, weights)
    problem = Problem(space, view.problem.points, weights)
    fit = _fit_references(problem, rng)
    references = replace(
        create_bare_solution(settings, space, to_dense(fit.centers)),
        weights=fit.sum_by_cluster(weights),
        costs=fit.sum_by_cluster(weights * fit.nearest.costs),
        columns=view.columns,
        encoding=view.encoding,
        where=view.where,
    )
    costs = _compute_held_out_costs(problem, fit, references.shares, units)
    costs += (references.costs / references.weights)[:, None]
    values = compute_raw_values(costs, references.shares, offsets)
    return Detector(references, category_costs, fit_calibration(values, weights, units))


def read_numbers(encoding: FeatureEncoding, records: "pl.DataFrame") -> dict[str, Floats]:
    """Return the raw values of each numeric feature."""
    numeric = (encoder.feature for encoder in encoding.encoders if isinstance(encoder, NumericEncoder))
    return {feature.name: records[feature.sources[0]].to_numpy() for feature in numeric}


def _fit_references(problem: Problem, rng: np.random.Generator) -> Fit:
    """Return centres of similar, positive weight. Seeding by cost would spend them on the anomalies."""
    count = min(
        len(problem.weights) // _MIN_ROWS_PER_REFERENCE,
        _MAX_REFERENCE_VALUES // max(get_dimensions(problem.points), 1),
    )
    count = min(max(count, _MIN_REFERENCE_COUNT), _MAX_REFERENCE_COUNT)
    rows = np.argsort(rng.exponential(size=len(problem.weights)) / problem.weights)[:count]
    fit = problem.evaluate_centers(problem.points[rows])
    for _ in range(_LLOYD_STEPS if isinstance(problem.space, VectorSpace) else 0):
        fit = problem.evaluate_centers(update_centers(problem, fit))
    while not (is_used := fit.sum_by_cluster(problem.weights) > 0).all():
        fit = problem.evaluate_centers(as_readonly(fit.centers[is_used]))
    return fit


def _compute_held_out_costs(problem: Problem, fit: Fit, shares: Floats, units: Floats) -> Floats:
    """Return each row's cost at each reference, as if its own reference had been fitted without it."""
    costs = problem.prepared_points.compute_costs(fit.centers)
    labels, own_costs, second_costs = fit.nearest
    remaining_fractions = 1 - units / shares[labels]
    held_out = np.divide(
        own_costs, remaining_fractions**2, out=np.full(len(labels), np.inf), where=remaining_fractions > 0.01
    )
    held_out = np.minimum(held_out, second_costs)
    costs[labels, np.arange(len(labels))] = np.where(np.isfinite(held_out), held_out, own_costs)
    return costs


def _fit_category_costs(
    encoding: FeatureEncoding, records: "pl.DataFrame", weights: Floats, point_count: int
) -> dict[str, list[float]]:
    """Give each code the squared distance at which a normal density falls as much as the code's share."""
    category_costs = {}
    for encoder, variance in zip(encoding.encoders, encoding.weights, strict=True):
        if isinstance(encoder, CategoricalEncoder):
            codes = encoder.read_codes(records)
            shares = np.bincount(codes, weights / weights.sum(), encoder.width + 2)
            other_values = records[encoder.feature.sources[0]].filter(codes == encoder.width)
            shares[encoder.width] /= max(other_values.n_unique(), 1)
            shares = np.maximum(shares, 0.1 / point_count)
            category_costs[encoder.feature.name] = (2 * variance * np.log(shares.max() / shares)).tolist()
    return category_costs
