"""The approximate clustering of a tree's input, which sets the sampling probability of each new row."""

from dataclasses import dataclass

import numpy as np

from stream_coreset.clustering.problem import Problem
from stream_coreset.geometry.chunked_points import ChunkedPoints
from stream_coreset.geometry.jit import Floats
from stream_coreset.geometry.space import Points, Space
from stream_coreset.sampling.reference import draw_probe, fit_reference_on_probe
from stream_coreset.sampling.sensitivity import Sensitivity
from stream_coreset.schema.encoding import FeatureEncoding
from stream_coreset.settings import Settings
from stream_coreset.summary.records import RawRecords, concatenate_records, encode_records
from stream_coreset.summary.rows import WeightedRows

# μ gives a dense cluster few rows, since it costs little. Shares and hotspots within it need more, so every
# row is sampled at no less than this fraction of the uniform rate.
_MIN_UNIFORM_SHARE = 0.4


@dataclass(frozen=True, eq=False)
class ReferenceSolution:
    """Centres and sensitivities for the input so far, and the small weighted `probe` they were fitted to.

    Each probe is drawn from the previous probe and the last leaf, so it does not wait for a reduction.
    If the probe loses a cluster, that cluster's next rows have a high cost and are sampled more often.
    With features, the probe's values are in `probe_records`, and `centers` are coordinates of `encoding`.
    """

    probe: Points
    probe_weights: Floats
    centers: Points
    sensitivity: Sensitivity
    mean_cost: float
    cap: float
    probe_records: RawRecords | None = None
    encoding: FeatureEncoding | None = None


def update_reference_solution(
    space: Space,
    settings: Settings,
    center_count: int,
    previous: ReferenceSolution | None,
    leaf: WeightedRows,
    rng: np.random.Generator,
) -> ReferenceSolution:
    """Fit up to `center_count` centres to the rows that `previous` and `leaf` represent."""
    parts = [(leaf.points, leaf.weights), *([(previous.probe, previous.probe_weights)] if previous else [])]
    weights = np.concatenate([part_weights for _, part_weights in parts])
    importances = np.concatenate([part_weights + part_weights.mean() for _, part_weights in parts])
    indices = ChunkedPoints([np.arange(len(weights))])
    rows, probe_weights = draw_probe(indices, weights, importances, settings.k, rng)
    probe = coordinates = ChunkedPoints(points for points, _ in parts)[rows]
    records, encoding = (
        concatenate_records([leaf.records, previous.probe_records if previous else None]),
        None,
    )
    if records is not None:
        records = records[rows]
        encoding, space, coordinates = encode_records(records, probe_weights, settings)
    problem = Problem(space, coordinates, probe_weights, settings.outliers)
    fit = fit_reference_on_probe(problem, center_count, rng).fit
    total_weight, sensitivity = fit.weights.sum(), Sensitivity.from_fit(fit)
    sensitivity = sensitivity._replace(base=np.maximum(sensitivity.base, _MIN_UNIFORM_SHARE / total_weight))
    return ReferenceSolution(
        probe,
        probe_weights,
        fit.centers,
        sensitivity,
        fit.cost / total_weight,
        fit.cost_cap,
        records,
        encoding,
    )
