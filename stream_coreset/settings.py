"""The settings of a summary, their limits, and validators for scalar arguments."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import msgspec

from stream_coreset.distance_metrics import DEFAULT_METRIC, SCALABLE_METRICS, get_metric
from stream_coreset.errors import InvalidInput
from stream_coreset.periods import Duration, normalize_panes, parse_duration, parse_tiers

MAX_DIMENSIONS = 16_384
MAX_K = 4_096
MAX_CENTERS = 4 * MAX_K
MAX_CURVE_LENGTH = 100
MAX_SIZE = 2_000_000
MAX_SEED = 2**63 - 1
MAX_ID_LENGTH = MAX_GROUP_LENGTH = 256
DEFAULT_MAX_GROUPS, MAX_GROUPS = 10_000, 1_000_000
# Far above any measurement, and low enough that no sum of weighted squares can overflow.
MAX_MAGNITUDE = 1e100
MAX_WEIGHT = 1e50
MAX_SCALE = 1e20

OBJECTIVES = ("kmeans", "kmedian")
ALGORITHMS = ("auto", "kmeans++", "local-search", "local-search++", "exhaustive")


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The settings that two summaries must share to be merged.

    `half_life` is in seconds. Distances are taken after each column is divided by its `scale`.
    """

    k: int
    size: int
    objective: str = "kmeans"
    metric: str = DEFAULT_METRIC
    outliers: float = 0.0
    half_life: float | None = None
    panes: tuple[str, ...] = ()
    all_time: bool = True
    scale: tuple[float, ...] | None = None
    time_zone: str | None = None

    def __post_init__(self) -> None:
        validate_integer("k", self.k, 1, MAX_K)
        validate_integer("size", self.size, self.k, MAX_SIZE)
        validate_choice("objective", self.objective, OBJECTIVES)
        get_metric(self.metric)
        validate_outlier_fraction(self.outliers)
        parse_tiers(self.panes, self.time_zone)
        if self.half_life is not None:
            parse_duration("half_life", self.half_life)
        if not self.all_time and (self.half_life or not self.panes):
            raise InvalidInput("without the all-time summary there must be panes, and there is none to decay")
        if self.scale is not None:
            validate_choice("with a scale, metric", self.metric, SCALABLE_METRICS)
            validate_integer("the length of scale", len(self.scale), 1, MAX_DIMENSIONS)
            _validate_scale(self.scale)

    @classmethod
    def from_arguments(
        cls,
        k: int,
        size: int | None = None,
        objective: str = "kmeans",
        metric: str = DEFAULT_METRIC,
        outliers: float = 0.0,
        half_life: Duration | None = None,
        panes: Iterable[str] | str | None = None,
        all_time: bool = True,
        scale: Any = None,
        time_zone: Any = None,
    ) -> "Settings":
        """Validate and normalise a caller's arguments. `size` defaults to max(200·k, 2000)."""
        k = validate_integer("k", k, 1, MAX_K)
        size = max(200 * k, 2000) if size is None else validate_integer("size", size, k, MAX_SIZE)
        return cls(
            k,
            size,
            objective,
            metric,
            validate_outlier_fraction(outliers),
            None if half_life is None else parse_duration("half_life", half_life),
            normalize_panes(panes),
            bool(all_time),
            None if scale is None else _validate_scale(scale),
            None if time_zone is None else str(time_zone),
        )

    @property
    def uses_time(self) -> bool:
        """Whether the summary depends on point times: it has panes or decay."""
        return bool(self.panes or self.half_life)

    @property
    def power(self) -> int:
        """The paper's z: a point's cost is its distance to this power."""
        return 2 if self.objective == "kmeans" else 1

    def format_options(self) -> str:
        """Format `k`, `size`, and every other setting that is not at its default."""
        fields = msgspec.structs.fields(self)
        changed = {
            field.name: value for field in fields if (value := getattr(self, field.name)) != field.default
        }
        return ", ".join(f"{name}={value!r:.80}" for name, value in changed.items())

    def list_differences(self, other: "Settings") -> list[str]:
        """Return a phrase for each setting that differs, such as "k is 10, not 12"."""
        pairs = ((name, getattr(self, name), getattr(other, name)) for name in self.__struct_fields__)
        return [
            f"{name} is {value!r}, not {other_value!r}"
            for name, value, other_value in pairs
            if value != other_value
        ]


def _validate_scale(values: Any) -> tuple[float, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InvalidInput(f"scale must hold one positive number for each column, not {values!r:.60}")
    return tuple(validate_number("each column's scale", value, 1 / MAX_SCALE, MAX_SCALE) for value in values)


def validate_integer(name: str, value: object, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InvalidInput(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}")
    return int(value)


def validate_outlier_fraction(value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < 0.5:
        raise InvalidInput(f"outliers must be a fraction of the weight, from 0 to below 0.5, not {value!r}")
    return float(value)


def validate_number(name: str, value: object, low: float, high: float) -> float:
    if not isinstance(value, Real) or not low <= float(value) <= high:
        raise InvalidInput(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")
    return float(value)


def validate_choice(name: str, value: object, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InvalidInput(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value
