"""The fitted mapping between raw rows and the points that distances are measured on."""

from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import TYPE_CHECKING, Any, cast

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_coreset.errors import InvalidInput
from stream_coreset.schema.column_types import Feature, FeatureSchema, get_stored_types
from stream_coreset.schema.columns import format_names
from stream_coreset.schema.encoders import ENCODER_TYPES, Encoder, GeoEncoder, NumericEncoder, VectorEncoder
from stream_coreset.schema.relevance import estimate_relevance
from stream_coreset.schema.statistics import Floats, compute_moments

if TYPE_CHECKING:
    import polars as pl

_MAX_FITTED_ROW_COUNT = 3_000
_GOLDEN_RATIO = (1 + 5**0.5) / 2
# Each feature writes a few columns of every row, which is fast only while the rows are in the CPU cache.
_ENCODING_CHUNK_ROWS = 32_768


class FeatureEncoding(msgspec.Struct, frozen=True):
    """The scales, categories and fill values of a set of features.

    `weights[i]` is the variance of feature `i` in the encoded points. A lone `vector` or `geo_point` keeps
    its own units instead; its encoder's `mean` then fills nulls.
    """

    encoders: tuple[Encoder, ...]
    weights: tuple[float, ...]

    def __post_init__(self) -> None:
        if not 0 < len(self.encoders) == len(self.weights) or min(self.weights) < 0:
            raise InvalidInput("an encoding needs one or more features, each with a weight of at least 0")

    @property
    def features(self) -> tuple[Feature, ...]:
        return tuple(encoder.feature for encoder in self.encoders)

    @property
    def stored_types(self) -> dict[str, str]:
        """The columns that `encode_rows` reads, and their stored types."""
        return get_stored_types(self.features)

    @property
    def keeps_units(self) -> bool:
        """Whether the points are the raw values of a lone `vector` or `geo_point`."""
        return keeps_units(self.features)

    @property
    def metric(self) -> str:
        """The metric of the encoded points. A lone vector may be measured in any other too."""
        return "haversine" if self.keeps_units and isinstance(self.encoders[0], GeoEncoder) else "euclidean"

    @property
    def dimensions(self) -> int:
        return sum(encoder.width for encoder in self.encoders)

    @property
    def slices(self) -> dict[str, slice]:
        """The coordinates of each feature."""
        return {encoder.feature.name: columns for encoder, columns, _ in self._iterate_encoders()}

    def encode_rows(self, records: "pl.DataFrame") -> Floats:
        """Encode stored columns as C-ordered points of shape (rows, dimensions). Nulls are filled."""
        if self.keeps_units:
            vector = cast(VectorEncoder, self.encoders[0])
            values = vector.read_raw_values(records)
            if (is_null := np.isnan(values)).any():
                values = np.where(is_null, np.array(vector.mean, values.dtype), values)
            return np.ascontiguousarray(values)
        points = np.empty((records.height, self.dimensions), np.float32)
        for start in range(0, records.height, _ENCODING_CHUNK_ROWS):
            rows = slice(start, start + _ENCODING_CHUNK_ROWS)
            chunk = records[rows]
            for encoder, columns, factor in self._iterate_encoders():
                points[rows, columns] = encoder.encode_rows(chunk, factor)
        return points

    def decode_centers(self, centers: Floats) -> "pl.DataFrame":
        """Convert centres to the user's terms: numbers in their units, and the commonest categories."""
        import polars as pl

        centers = np.asarray(centers, np.float64)
        if self.keeps_units:
            return pl.DataFrame(cast(VectorEncoder, self.encoders[0]).name_raw_values(centers))
        decoded: dict[str, Any] = {}
        for encoder, columns, factor in self._iterate_encoders():
            decoded |= encoder.decode_centers(centers[:, columns] / (factor or 1))
        return pl.DataFrame(decoded)

    def convert_centers(self, centers: Floats, source: "FeatureEncoding") -> Floats:
        """Convert centres from the coordinates of `source`, which must encode the same features."""
        source_encoders = {_get_key(item[0].feature): item for item in source._iterate_encoders()}
        if source_encoders.keys() != set(map(_get_key, self.features)):
            actual, expected = format_names(list(source.slices)), format_names(list(self.slices))
            raise InvalidInput(f"the centres have features {actual}, not {expected}")
        if self.keeps_units:
            return centers
        converted = np.empty((len(centers), self.dimensions))
        for encoder, columns, factor in self._iterate_encoders():
            source_encoder, source_columns, source_factor = source_encoders[_get_key(encoder.feature)]
            coordinates = centers[:, source_columns] / (source_factor or 1)
            converted[:, columns] = encoder.convert_centers(coordinates, cast(Any, source_encoder)) * factor
        return converted

    def describe_features(self) -> dict[str, str]:
        """Return, for each feature, a note on its sentinels, compression and automatic weight."""
        descriptions = {}
        for encoder, weight in zip(self.encoders, self.weights, strict=True):
            notes = [] if encoder.scale else ["constant"]
            if isinstance(encoder, NumericEncoder):
                notes += [f"{sentinel:.15g} is read as null" for sentinel in encoder.sentinels]
                notes += ["log scale"] if encoder.tail_scale else []
            if encoder.scale and encoder.feature.weight is None and weight < 0.5:
                notes.append(f"weight {weight:.2g}: unrelated to the other features")
            descriptions[encoder.feature.name] = "; ".join(notes)
        return descriptions

    def _iterate_encoders(self) -> Iterator[tuple[Encoder, slice, float]]:
        """Yield each encoder, its coordinates, and the factor that gives it its weight."""
        stops = accumulate(encoder.width for encoder in self.encoders)
        for encoder, stop, weight in zip(self.encoders, stops, self.weights, strict=True):
            yield encoder, slice(stop - encoder.width, stop), weight**0.5


def fit_encoding(
    schema: FeatureSchema,
    records: "pl.DataFrame",
    weights: Floats | None = None,
    features: Iterable[str] | str | None = None,
) -> FeatureEncoding:
    """Fit an encoding of `features`, by default all of the schema's, to weighted stored rows.

    Raises:
        InvalidInput: if `features` names a column that the schema does not store.
    """
    selected = schema.select_features(features)
    weights = np.ones(records.height) if weights is None else weights
    if keeps_units(selected):
        return FeatureEncoding((_fit_fill_values(selected[0], records, weights),), (1.0,))
    if records.height > _MAX_FITTED_ROW_COUNT:
        records, weights = _thin_rows(records, weights, _MAX_FITTED_ROW_COUNT)
    encoders = tuple(ENCODER_TYPES[feature.type].fit(feature, records, weights) for feature in selected)
    relevance = estimate_relevance(encoders, records, weights).tolist()
    variances = (feature.weight or automatic for feature, automatic in zip(selected, relevance, strict=True))
    return FeatureEncoding(encoders, tuple(variances))


def find_null_rows(features: Iterable[Feature], records: "pl.DataFrame") -> NDArray[np.bool_]:
    """Return a mask of the rows in which every feature is null, such as a lone `geo_point` at (0, 0)."""
    is_null = np.ones(records.height, np.bool_)
    for feature in features:
        if feature.type == "geo_point":
            is_null &= np.isnan(GeoEncoder(feature=feature).read_raw_values(records)[:, 0])
            continue
        for name in feature.sources:
            if not records[name].null_count():
                return np.zeros(records.height, np.bool_)
            is_null &= records[name].is_null().to_numpy()
    return is_null


def _thin_rows(records: "pl.DataFrame", weights: Floats, count: int) -> tuple["pl.DataFrame", Floats]:
    """Draw `count` rows in proportion to weight, with a jitter that avoids any period of the input."""
    cumulative = np.cumsum(weights)
    fractions = (np.arange(count) + np.arange(count) * _GOLDEN_RATIO % 1) / count
    indices, repeats = np.unique(np.searchsorted(cumulative, fractions * cumulative[-1]), return_counts=True)
    return records[indices], repeats.astype(np.float64)


def keeps_units(features: tuple[Feature, ...]) -> bool:
    """Return whether `features` is a lone `vector` or `geo_point`, which is not standardised."""
    return len(features) == 1 and features[0].type in ("vector", "geo_point")


def _get_key(feature: Feature) -> tuple[str, str, int]:
    return feature.name, feature.type, feature.dimensions


def _fit_fill_values(feature: Feature, records: "pl.DataFrame", weights: Floats) -> VectorEncoder:
    encoder = cast(VectorEncoder, ENCODER_TYPES[feature.type](feature=feature))
    values = encoder.read_raw_values(records)
    is_complete = ~np.isnan(values).any(axis=1)
    mean = compute_moments(values[is_complete], weights[is_complete])[0]
    return msgspec.structs.replace(encoder, mean=tuple(mean.tolist()))
