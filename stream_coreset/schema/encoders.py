"""One encoder for each feature type: raw columns to coordinates with unit total variance, and back."""

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_coreset.errors import InvalidInput
from stream_coreset.schema.column_types import Feature, parse_cyclic_name
from stream_coreset.schema.statistics import Distribution, Floats, compute_moments

if TYPE_CHECKING:
    import polars as pl

MAX_CATEGORY_COUNT = 64
# Floors on the variance that is scaled to 1. Without them, a rare value would be far enough to take a centre.
_MIN_CATEGORICAL_VARIANCE, _MIN_BINARY_VARIANCE = 0.3, 0.15
_MIN_CATEGORY_SHARE = 0.001
_CYCLE_LENGTHS = {"hour": 24, "weekday": 7, "month": 12}


class BaseEncoder(msgspec.Struct, frozen=True, kw_only=True, tag_field="type"):
    """Maps a feature to coordinates `(value - mean) * scale`. A null maps to the origin."""

    feature: Feature
    mean: tuple[float, ...] = ()
    scale: float = 1.0

    @property
    def width(self) -> int:
        return len(self.mean)

    @classmethod
    def fit(cls, feature: Feature, records: "pl.DataFrame", weights: Floats) -> Self:
        """Fit the encoder of `feature` to weighted rows."""
        return cls(feature=feature)._fit_moments(records, weights)

    def compute_unscaled_values(self, records: "pl.DataFrame") -> Floats:
        """Return unscaled coordinates of shape (rows, width), with NaN for a null."""
        raise NotImplementedError

    def decode_values(self, values: Floats) -> dict[str, Any]:
        """Convert unscaled coordinates to columns in the user's units."""
        raise NotImplementedError

    def encode_rows(self, records: "pl.DataFrame", factor: float = 1.0) -> Floats:
        """Return coordinates of shape (rows, width), multiplied by `factor`."""
        return self._standardize_values(self.compute_unscaled_values(records), factor)

    def decode_centers(self, coordinates: Floats) -> dict[str, Any]:
        return self.decode_values(self._unscale_coordinates(coordinates))

    def convert_centers(self, coordinates: Floats, source: Self) -> Floats:
        """Convert coordinates of `source`, an encoder of the same feature, to this encoder's."""
        return self._standardize_values(source._unscale_coordinates(coordinates))

    def _standardize_values(self, values: Floats, factor: float = 1.0) -> Floats:
        coordinates: Floats = values - np.array(self.mean)
        coordinates *= self.scale * factor
        coordinates[np.isnan(coordinates)] = 0
        return coordinates

    def _unscale_coordinates(self, coordinates: Floats) -> Floats:
        return np.asarray(coordinates / (self.scale or math.inf) + self.mean)

    def _fit_moments(self, records: "pl.DataFrame", weights: Floats, min_variance: float = 0.0) -> Self:
        values = self.compute_unscaled_values(records)
        is_complete = ~np.isnan(values).any(axis=1)
        mean, variance = compute_moments(values[is_complete], weights[is_complete])
        scale = max(variance, min_variance) ** -0.5 if variance else 0.0
        return msgspec.structs.replace(self, mean=tuple(mean.tolist()), scale=scale)


class NumericEncoder(BaseEncoder, frozen=True, kw_only=True, tag="numeric"):
    """Reads `sentinels` as nulls, clips to `bounds`, and applies asinh(x / tail_scale) unless that is 0."""

    sentinels: tuple[float, ...] = ()
    bounds: tuple[float, float] = (0.0, 0.0)
    tail_scale: float = 0.0

    @classmethod
    def fit(cls, feature: Feature, records: "pl.DataFrame", weights: Floats) -> Self:
        distribution = Distribution(records[feature.sources[0]].to_numpy(), weights)
        if not len(distribution):
            return cls(feature=feature, mean=(0.0,), scale=0.0)
        encoder = cls(
            feature=feature,
            sentinels=distribution.remove_sentinels(),
            bounds=distribution.compute_bounds(),
            tail_scale=distribution.compute_tail_scale(),
        )
        binary_range = float(np.ptp(distribution.values)) if len(distribution) == 2 else 0.0
        return encoder._fit_moments(records, weights, _MIN_BINARY_VARIANCE * binary_range**2)

    def compute_unscaled_values(self, records: "pl.DataFrame") -> Floats:
        return self._transform_numbers(records[self.feature.sources[0]].to_numpy())

    def decode_values(self, values: Floats) -> dict[str, Any]:
        numbers = np.sinh(values[:, 0]) * self.tail_scale if self.tail_scale else values[:, 0]
        return {self.feature.name: numbers}

    def convert_centers(self, coordinates: Floats, source: Self) -> Floats:
        numbers = source.decode_centers(coordinates)[self.feature.name]
        return self._standardize_values(self._transform_numbers(numbers))

    def _transform_numbers(self, numbers: Floats) -> Floats:
        values = np.clip(numbers, *self.bounds)
        for sentinel in self.sentinels:
            values[numbers == sentinel] = np.nan
        return (np.arcsinh(values / self.tail_scale) if self.tail_scale else values)[:, None]


class CategoricalEncoder(BaseEncoder, frozen=True, kw_only=True, tag="categorical"):
    """One coordinate for each of `categories`. A rare or unseen value is equally far from all of them."""

    categories: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.mean and not len(self.mean) == len(self.categories) == len(set(self.categories)):
            raise InvalidInput(f"feature {self.feature.name!r} needs one mean for each distinct category")

    @classmethod
    def fit(cls, feature: Feature, records: "pl.DataFrame", weights: Floats) -> Self:
        column = records[feature.sources[0]]
        values = tuple(sorted(set(column.unique().to_list()) - {None}))
        totals = np.bincount(_find_codes(column, values), weights, len(values) + 1)[:-1]
        commonest = np.sort(np.argsort(-totals, kind="stable")[:MAX_CATEGORY_COUNT])
        selected = commonest[totals[commonest] >= _MIN_CATEGORY_SHARE * totals.sum()]
        if not totals[selected].any():
            return cls(feature=feature, categories=("",), mean=(0.0,), scale=0.0)
        categories, shares = [values[index] for index in selected], (totals[selected] / totals.sum()).tolist()
        variance = sum(share * (1 - share) for share in shares)
        scale = max(variance, _MIN_CATEGORICAL_VARIANCE) ** -0.5
        return cls(feature=feature, categories=tuple(categories), mean=tuple(shares), scale=scale)

    def encode_rows(self, records: "pl.DataFrame", factor: float = 1.0) -> Floats:
        table = np.vstack([np.eye(self.width + 1, self.width), self.mean])
        coordinates = self._standardize_values(table, factor).astype(np.float32)
        return coordinates.take(self.read_codes(records), axis=0)

    def read_codes(self, records: "pl.DataFrame") -> NDArray[np.integer[Any]]:
        """Return each row's index in `categories`; `width` for another value, and `width + 1` for a null."""
        column = records[self.feature.sources[0]]
        codes = _find_codes(column, self.categories)
        return codes + column.is_null().to_numpy() if column.null_count() else codes

    def decode_values(self, values: Floats) -> dict[str, Any]:
        return {self.feature.name: [self.categories[index] for index in values.argmax(axis=1)]}

    def convert_centers(self, coordinates: Floats, source: Self) -> Floats:
        is_same = np.equal.outer(np.array(source.categories, object), np.array(self.categories, object))
        return self._standardize_values(source._unscale_coordinates(coordinates) @ is_same.astype(float))


class VectorEncoder(BaseEncoder, frozen=True, kw_only=True, tag="vector"):
    """Scales all coordinates alike. Beside other features, rows are pulled in to at most `max_norm`."""

    max_norm: float | None = None

    @classmethod
    def fit(cls, feature: Feature, records: "pl.DataFrame", weights: Floats) -> Self:
        encoder = cls(feature=feature)._fit_moments(records, weights)
        coordinates = encoder.encode_rows(records)
        distances = Distribution(np.linalg.norm(coordinates, axis=1), weights)
        if not len(distances):
            return encoder
        # Stray rows inflate the variance, so the scale is fitted again with those pulled in.
        max_norm = 2 * distances.compute_quantiles(0.99)[0] or float(distances.values[-1])
        variance = compute_moments(_clip_norms(coordinates, max_norm), weights)[1]
        factor = variance**-0.5 if variance else 0.0
        return msgspec.structs.replace(encoder, scale=encoder.scale * factor, max_norm=max_norm * factor)

    def encode_rows(self, records: "pl.DataFrame", factor: float = 1.0) -> Floats:
        coordinates = super().encode_rows(records, factor)
        return _clip_norms(coordinates, self.max_norm * factor) if self.max_norm else coordinates

    def read_raw_values(self, records: "pl.DataFrame") -> Floats:
        """Return the stored numbers, of shape (rows, dimensions), with NaN for a null."""
        if self.feature.stored_type != "vector":
            return np.stack([records.get_column(name).to_numpy() for name in self.feature.sources], axis=1)
        column, dimensions = records[self.feature.sources[0]], self.feature.dimensions
        if not (present := column.drop_nulls()).len():
            return np.full((len(column), dimensions), np.nan)
        values: Floats = present.to_numpy()
        if values.shape[1:] != (dimensions,):
            raise InvalidInput(f"column {column.name!r} must have {dimensions:,} numbers in each row")
        if len(present) == len(column):
            return values
        padded = np.full((len(column), dimensions), np.nan, values.dtype)
        padded[column.is_not_null().to_numpy()] = values
        return padded

    def compute_unscaled_values(self, records: "pl.DataFrame") -> Floats:
        return self.read_raw_values(records)

    def decode_values(self, values: Floats) -> dict[str, Any]:
        return self.name_raw_values(values)

    def name_raw_values(self, values: Floats) -> dict[str, Any]:
        """Convert the result of `read_raw_values` back to named columns."""
        if self.feature.stored_type == "vector":
            return {self.feature.name: values}
        return dict(zip(self.feature.sources, values.T, strict=True))


class GeoEncoder(VectorEncoder, frozen=True, kw_only=True, tag="geo_point"):
    """Latitude and longitude as a unit vector. (0, 0) and values out of range are nulls."""

    def read_raw_values(self, records: "pl.DataFrame") -> Floats:
        degrees = super().read_raw_values(records)
        is_valid = np.asarray((np.abs(degrees) <= (90, 360)).all(axis=1) & degrees.any(axis=1))
        return np.where(is_valid[:, None], degrees, np.nan)

    def compute_unscaled_values(self, records: "pl.DataFrame") -> Floats:
        latitudes, longitudes = np.radians(self.read_raw_values(records)).T
        radii = np.cos(latitudes)
        return np.column_stack([radii * np.cos(longitudes), radii * np.sin(longitudes), np.sin(latitudes)])

    def decode_values(self, values: Floats) -> dict[str, Any]:
        x, y, z = values.T
        return self.name_raw_values(np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]).T)


class CyclicEncoder(BaseEncoder, frozen=True, kw_only=True, tag="cyclic"):
    """The UTC hour (0 to 24), weekday (0 is Monday) or month (1 is January) as a point on a circle."""

    @classmethod
    def fit(cls, feature: Feature, records: "pl.DataFrame", weights: Floats) -> Self:
        return cls(feature=feature)._fit_moments(records, weights, min_variance=0.1)

    @property
    def _unit(self) -> str:
        return (parse_cyclic_name(self.feature.name) or ("hour",))[0]

    def compute_unscaled_values(self, records: "pl.DataFrame") -> Floats:
        seconds = records[self.feature.sources[0]].to_numpy()
        if self._unit == "hour":
            phases = seconds % 86_400 / 3_600
        elif self._unit == "weekday":
            phases = (seconds // 86_400 + 3) % 7  # 1 January 1970 was a Thursday
        else:
            months = np.nan_to_num(seconds).astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)
            phases = np.where(np.isnan(seconds), np.nan, months % 12)
        angles = phases * (math.tau / _CYCLE_LENGTHS[self._unit])
        return np.column_stack([np.cos(angles), np.sin(angles)])

    def decode_values(self, values: Floats) -> dict[str, Any]:
        length = _CYCLE_LENGTHS[self._unit]
        phases = np.round(np.arctan2(values[:, 1], values[:, 0]) * (length / math.tau), 4) % length
        return {self.feature.name: phases + (self._unit == "month")}


Encoder = NumericEncoder | CategoricalEncoder | VectorEncoder | GeoEncoder | CyclicEncoder
ENCODER_TYPES: dict[str, type[Encoder]] = {
    "numeric": NumericEncoder,
    "categorical": CategoricalEncoder,
    "vector": VectorEncoder,
    "geo_point": GeoEncoder,
    "cyclic": CyclicEncoder,
}


def _find_codes(column: "pl.Series", categories: tuple[str, ...]) -> NDArray[np.intp]:
    """Return each value's index in `categories`, or their count for a null or any other value."""
    codes = column.cast(_build_enum(categories), strict=False).to_physical()
    if codes.null_count():
        return np.asarray(np.nan_to_num(codes.to_numpy(), nan=len(categories)), np.intp)
    return codes.to_numpy().astype(np.intp)


@lru_cache(256)
def _build_enum(categories: tuple[str, ...]) -> "pl.Enum":
    import polars as pl

    return pl.Enum(categories)


def _clip_norms(coordinates: Floats, max_norm: float) -> Floats:
    norms = np.sqrt(np.einsum("ij,ij->i", coordinates, coordinates))
    is_far = norms > max_norm
    coordinates[is_far] *= (max_norm / norms[is_far])[:, None]
    return coordinates
