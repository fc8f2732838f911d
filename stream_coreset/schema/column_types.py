"""The features of a stream, and the options that they are inferred under."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Self

import msgspec

from stream_coreset.errors import InvalidInput
from stream_coreset.schema.columns import format_names
from stream_coreset.settings import MAX_DIMENSIONS, validate_choice, validate_number

INFERENCE_ROW_COUNT = 5_000
FEATURE_TYPES = ("numeric", "categorical", "geo_point", "vector", "cyclic")
COLUMN_TYPES = ("numeric", "categorical", "geo_point", "vector", "ignored")
_CYCLIC_FEATURE = re.compile(r"(hour|weekday|month)\((.+)\)")
_STORED_TYPES = {"categorical": "text", "cyclic": "time"}
_MAX_FEATURE_WEIGHT = 1e6


class Feature(msgspec.Struct, frozen=True, omit_defaults=True):
    """One term of the distance between rows.

    `sources` are the columns that it reads: latitude then longitude for a `geo_point`, and one list column
    or several number columns for a `vector`. `weight` multiplies its variance; None selects the automatic
    weight. `dimensions` is the length of a vector. `is_time` marks a numeric feature that holds timestamps.
    """

    name: str
    type: str
    sources: tuple[str, ...]
    weight: float | None = None
    dimensions: int = 1
    is_time: bool = False

    def __post_init__(self) -> None:
        validate_choice(f"the type of feature {self.name!r}", self.type, FEATURE_TYPES)
        source_counts = {"geo_point": (2,), "vector": (1, self.dimensions)}.get(self.type, (1,))
        if len(self.sources) not in source_counts or not 1 <= self.dimensions <= MAX_DIMENSIONS:
            raise InvalidInput(
                f"{self.type} feature {self.name!r} cannot have {len(self.sources):,} columns and "
                f"{self.dimensions:,} dimensions (the limit is {MAX_DIMENSIONS:,})"
            )
        if self.type == "cyclic" and not parse_cyclic_name(self.name):
            raise InvalidInput(f"a cyclic feature is named like 'hour(at)', not {self.name!r}")

    @classmethod
    def from_columns(cls, feature_type: str, sources: Iterable[str]) -> Self:
        """Build a `geo_point` or `vector` from number columns, named "lat/lon" or "e0..e7"."""
        names = tuple(sources)
        name = "/".join(names) if len(names) <= 3 else f"{names[0]}..{names[-1]}"
        return cls(name, feature_type, names, dimensions=len(names))

    @property
    def stored_type(self) -> str:
        """How each source column is stored: "number", "text", "time" or "vector"."""
        if self.type == "vector" and len(self.sources) < self.dimensions:
            return "vector"
        return "time" if self.is_time else _STORED_TYPES.get(self.type, "number")


class FeatureSchema(msgspec.Struct, frozen=True):
    """The features of a stream.

    `kept` maps each stored column that is not a feature to its stored type. `ignored` maps each column that
    is not stored to the reason.
    """

    features: tuple[Feature, ...]
    kept: dict[str, str] = {}
    ignored: dict[str, str] = {}

    @property
    def stored_types(self) -> dict[str, str]:
        """The stored type of every column that a kept row holds."""
        return get_stored_types(self.features) | self.kept

    def describe_columns(self) -> list[tuple[str, str, str]]:
        """Return a (column, type, note) row for each feature, kept column and ignored column."""
        rows = [(feature.name, feature.type, _describe_feature(feature)) for feature in self.features]
        rows += [(name, "kept", "stored, but not a feature") for name in self.kept]
        return rows + [(name, "ignored", reason) for name, reason in self.ignored.items()]

    def select_features(self, names: Iterable[str] | str | None) -> tuple[Feature, ...]:
        """Resolve the `features` of a query: feature names, stored columns, or expressions like "hour(at)".

        Raises:
            InvalidInput: if a name is unknown, or there is none.
        """
        if names is None:
            return self.features
        requested = _parse_names("features", names, allow_empty=False)
        selected: dict[Feature, None] = {}
        for name in requested:
            matches = (
                feature
                for feature in self.features
                if name == feature.name
                or (
                    feature.type != "cyclic"
                    and name in feature.sources
                    and {*feature.sources} <= {*requested}
                )
            )
            selected[next(matches, None) or self._build_feature(name)] = None
        return tuple(selected)

    def _build_feature(self, name: str) -> Feature:
        stored_types = self.stored_types
        if (cycle := parse_cyclic_name(name)) and stored_types.get(cycle[1]) == "time":
            return Feature(name, "cyclic", (cycle[1],))
        if stored_types.get(name) in ("number", "time", "text"):
            feature_type = "categorical" if stored_types[name] == "text" else "numeric"
            return Feature(name, feature_type, (name,), is_time=stored_types[name] == "time")
        if name in self.ignored:
            raise InvalidInput(
                f"features: column {name!r} is not stored ({self.ignored[name]}); "
                "name it in features or keep_columns when the stream is created"
            )
        choices = format_names([*(feature.name for feature in self.features), *self.kept])
        raise InvalidInput(f"features: {name!r} is not a feature of this summary, which has {choices}")


class FeatureOptions(msgspec.Struct, frozen=True, omit_defaults=True):
    """The user's choices for schema inference. An empty `features` means "auto"."""

    features: tuple[str, ...] = ()
    exclude_columns: tuple[str, ...] = ()
    keep_columns: tuple[str, ...] = ()
    column_types: dict[str, str] = {}
    feature_weights: dict[str, float] = {}

    @classmethod
    def from_arguments(
        cls,
        features: Iterable[str] | str | None = "auto",
        exclude_columns: Iterable[str] | str | None = None,
        keep_columns: Iterable[str] | str | None = None,
        column_types: Mapping[str, str] | None = None,
        feature_weights: Mapping[str, float] | None = None,
    ) -> Self:
        """Validate the arguments of a stream's constructor. A single string is one column name."""
        is_automatic = features is None or (isinstance(features, str) and features == "auto")
        options = cls(
            () if is_automatic else _parse_names("features", features, allow_empty=False),
            _parse_names("exclude_columns", exclude_columns),
            _parse_names("keep_columns", keep_columns),
            {
                name: validate_choice(f"column_types[{name!r}]", value, COLUMN_TYPES)
                for name, value in _parse_mapping("column_types", column_types).items()
            },
            {
                name: validate_number(
                    f"feature_weights[{name!r}]", value, 1 / _MAX_FEATURE_WEIGHT, _MAX_FEATURE_WEIGHT
                )
                for name, value in _parse_mapping("feature_weights", feature_weights).items()
            },
        )
        if conflicts := [name for name in options.features if name in options.exclude_columns]:
            raise InvalidInput(f"{format_names(conflicts)} cannot be in both features and exclude_columns")
        return options


def get_stored_types(features: Iterable[Feature]) -> dict[str, str]:
    """Map each source column of `features` to its stored type."""
    return {source: feature.stored_type for feature in features for source in feature.sources}


def parse_cyclic_name(name: str) -> tuple[str, str] | None:
    """Split "hour(at)" into ("hour", "at"). Return None for any other kind of name."""
    match = _CYCLIC_FEATURE.fullmatch(name)
    return (match[1], match[2]) if match else None


def _describe_feature(feature: Feature) -> str:
    notes = [f"{feature.dimensions:,} numbers"] if feature.type == "vector" else []
    return ", ".join([*notes, *([f"weight {feature.weight:g}"] if feature.weight else [])])


def _parse_names(argument: str, value: Any, allow_empty: bool = True) -> tuple[str, ...]:
    names = [] if value is None else [value] if isinstance(value, str) else value
    listed = list(names) if isinstance(names, Iterable) else [names]
    if not all(isinstance(name, str) for name in listed) or not (listed or allow_empty):
        raise InvalidInput(f"{argument} must be a list of one or more column names, not {value!r:.60}")
    return tuple(dict.fromkeys(map(str, listed)))


def _parse_mapping(argument: str, value: Any) -> Mapping[str, Any]:
    if value is not None and not (isinstance(value, Mapping) and all(isinstance(key, str) for key in value)):
        raise InvalidInput(f"{argument} must be a dict keyed by column name, not {value!r:.60}")
    return value or {}
