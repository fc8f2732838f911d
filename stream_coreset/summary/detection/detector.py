"""Anomaly scores for new rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.jit import Floats
from stream_coreset.geometry.space import Points
from stream_coreset.geometry.sparse_rows import is_sparse, to_sparse_points
from stream_coreset.geometry.vectors import VectorSpace
from stream_coreset.schema.columns import is_named_table
from stream_coreset.schema.encoders import CategoricalEncoder
from stream_coreset.schema.encoding import FeatureEncoding
from stream_coreset.settings import validate_integer
from stream_coreset.summary.batch import PointBatch
from stream_coreset.summary.detection.calibration import ScoreCalibration
from stream_coreset.summary.detection.distance_to_measure import compute_nearest_mean_costs
from stream_coreset.summary.detection.geometry import list_feature_slices, rank_features
from stream_coreset.summary.point_input import cast_table
from stream_coreset.summary.solution import Solution
from stream_coreset.summary.validation import validate_and_sum

if TYPE_CHECKING:
    import polars as pl

# The wide neighbourhood finds small distant clusters, and the narrow one finds rows between clusters.
_WIDE_FRACTION, _NARROW_FRACTION = 0.1, 0.02
_CHUNK_ROWS, _CHUNK_VALUES = 512, 2**22
_MAX_COST = 1e300


@dataclass(frozen=True, eq=False, repr=False)
class Detector:
    """Scores how anomalous rows are. It comes from `Coreset.fit_detector`, and `sc.dumps` saves it.

    A row's raw value is its mean squared distance to the nearest part of the stream's weight, plus a cost
    for each rare category. A detector is immutable and thread-safe, and a row's score does not depend on
    the other rows of its batch.

    Attributes:
        references: Up to 96 weighted centres that stand for the stream, with their geometry.
        category_costs: By categorical feature, the cost of each category, of any other value, and of a null.
        calibration: The distribution of raw values in the stream.
    """

    references: Solution
    category_costs: dict[str, list[float]]
    calibration: ScoreCalibration

    def score_rows(self, rows: Any) -> Floats:
        """Return, for each row, the share of the stream that is less anomalous: from 0 to 1.

        `rows` is an array, one point or a table, as in `Solution.assign`. Raises `InvalidInput` for a wrong
        shape, a missing column or an invalid value.
        """
        return self.calibration.convert_values(self.measure_rows(rows))

    def measure_rows(self, rows: Any) -> Floats:
        """Return each row's raw value. It has the order of the scores, but does not saturate as they do."""
        points, category_costs = self._parse_rows(rows)
        offsets, values = sum(category_costs.values(), np.zeros(len(points))), np.empty(len(points))
        for start in range(0, len(points), _CHUNK_ROWS):
            chunk = slice(start, start + _CHUNK_ROWS)
            values[chunk] = compute_raw_values(
                self._compute_costs(points[chunk]), self._shares, offsets[chunk]
            )
        return values

    def explain_rows(self, rows: Any, n: int = 3) -> list[dict[str, float]]:
        """Return, for each row, up to `n` features that contribute most, with their fractions of its cost.

        The largest comes first. The dicts are empty for a metric without coordinates.
        """
        n, references = validate_integer("n", n, 1, 2**31), self.references
        points, category_costs = self._parse_rows(rows)
        if not isinstance(references.space, VectorSpace):
            return [{} for _ in points]
        slices = list_feature_slices(references.space, points, references.columns, references.encoding)
        explanations, chunk_rows = [], min(_CHUNK_ROWS, 1 + _CHUNK_VALUES // points.shape[1])
        for start in range(0, len(points), chunk_rows):
            chunk = slice(start, start + chunk_rows)
            squares = self._compute_coordinate_costs(references.space, points[chunk])
            for name, costs in category_costs.items():
                squares[:, slices[name].start] += costs[chunk]
            explanations += rank_features(squares, slices, n)
        return explanations

    @cached_property
    def _shares(self) -> Floats:
        return self.references.shares

    @cached_property
    def _sparse_centers(self) -> Floats:
        return to_sparse_points(self.references.centers)

    def _compute_costs(self, points: Points) -> Floats:
        references = self.references
        centers = self._sparse_centers if is_sparse(points) else references.centers
        costs = references.space.prepare_points(points).compute_costs(centers)
        costs += (references.costs / references.weights)[:, None]
        return costs

    def _compute_coordinate_costs(self, space: VectorSpace, points: Floats) -> Floats:
        """Return each coordinate's mean squared offset from the references in the narrow neighbourhood."""
        order = np.argsort(self._compute_costs(points).T, axis=1, kind="stable")
        masses = np.diff(np.minimum(np.cumsum(self._shares[order], axis=1), _NARROW_FRACTION), prepend=0)
        coordinates, centers = space.embed_points(points), space.embed_points(self.references.centers)
        squares = np.zeros(coordinates.shape)
        for rank in np.flatnonzero(masses.any(axis=0)):
            offsets = coordinates - centers[order[:, rank]]
            offsets = offsets != 0 if space.definition.is_categorical else np.clip(offsets, -1e150, 1e150)
            squares += masses[:, rank, None] / _NARROW_FRACTION * offsets * offsets
        return squares

    def _parse_rows(self, rows: Any) -> tuple[Points, dict[str, Floats]]:
        references = self.references
        if (encoding := references.encoding) and is_named_table(rows):
            records = cast_table("rows", rows, encoding, references.fill_values)
            points = encoding.encode_rows(records)
            costs = look_up_category_costs(encoding, self.category_costs, records)
        else:
            points, costs = references._parse_points(rows), {}
        validate_and_sum("rows", PointBatch(points), references.settings)
        return points, costs

    def __repr__(self) -> str:
        references = self.references
        names = list(
            list_feature_slices(references.space, references.centers, references.columns, references.encoding)
        )
        return f"Detector({len(references.ids)} reference points, features={names!r:.200})"


def restore_detector(
    references: Solution, category_costs: dict[str, list[float]], calibration: dict[str, Any]
) -> Detector:
    """Validate saved fields, and build their detector."""
    encoders = references.encoding.encoders if references.encoding else ()
    lengths = {item.feature.name: item.width + 2 for item in encoders if isinstance(item, CategoricalEncoder)}
    if {name: len(costs) for name, costs in category_costs.items()} != lengths or not all(
        0 <= cost < _MAX_COST for costs in category_costs.values() for cost in costs
    ):
        raise InvalidInput("a detector needs one finite cost of at least 0 for each category")
    if not (references.weights.all() and np.isfinite(references.weights + references.costs).all()):
        raise InvalidInput("each reference point of a detector needs a positive weight and a finite cost")
    try:
        return Detector(references, category_costs, msgspec.convert(calibration, ScoreCalibration))
    except msgspec.ValidationError as error:
        raise InvalidInput(f"the detector's calibration is invalid: {error}") from None


def compute_raw_values(costs: Floats, shares: Floats, offsets: Floats) -> Floats:
    """Return the mean log cost of the two neighbourhoods. `costs` has shape (references, points)."""
    np.minimum(costs, _MAX_COST, out=costs)
    wide = compute_nearest_mean_costs(costs, shares, _WIDE_FRACTION) + offsets + 1 / _MAX_COST
    narrow = compute_nearest_mean_costs(costs, shares, _NARROW_FRACTION) + offsets + 0.01 * wide
    return np.asarray((np.log(wide) + np.log(narrow)) / 2)


def look_up_category_costs(
    encoding: FeatureEncoding, category_costs: dict[str, list[float]], records: "pl.DataFrame"
) -> dict[str, Floats]:
    """Return, by categorical feature, the cost of each row's value."""
    return {
        encoder.feature.name: np.take(category_costs[encoder.feature.name], encoder.read_codes(records))
        for encoder in encoding.encoders
        if isinstance(encoder, CategoricalEncoder)
    }
