"""Validation of the arguments of summary methods, other than points."""

import hashlib
import math
from typing import Any, Protocol

import msgspec
import numpy as np

from stream_coreset.deadline import read_clock
from stream_coreset.distance_metrics import get_metric
from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.space import Space
from stream_coreset.schema.columns import validate_column_names
from stream_coreset.settings import (
    MAX_CURVE_LENGTH,
    MAX_K,
    MAX_SEED,
    Settings,
    validate_integer,
    validate_number,
)

# Shared, since creating a generator takes a tenth of a lift's time. Generators are thread-safe.
_UNSEEDED_RNG = np.random.default_rng()


class MergeableSummary(Protocol):
    settings: Settings

    @property
    def space(self) -> Space: ...

    @property
    def dimensions(self) -> int | None: ...

    @property
    def columns(self) -> tuple[str, ...] | None: ...


def check_compatible(
    summary: MergeableSummary, other: MergeableSummary, ignored_settings: tuple[str, ...] = ()
) -> None:
    """Raise `InvalidInput`, listing the differences, unless the two summaries can be combined."""
    validate_column_names("the other's points", other.columns, summary.columns)
    overrides = {name: getattr(summary.settings, name) for name in ignored_settings}
    differences = msgspec.structs.replace(other.settings, **overrides).list_differences(summary.settings)
    if summary.dimensions and other.dimensions and summary.dimensions != other.dimensions:
        differences.append(f"dimensions is {other.dimensions}, not {summary.dimensions}")
    has_coordinates = get_metric(summary.settings.metric).has_coordinates
    if not differences and not has_coordinates and summary.space != other.space:
        differences.append("metric is another matrix, graph or function")
    if differences:
        raise InvalidInput(f"these summaries cannot be combined: the other's {'; '.join(differences)}")


def validate_k_values(ks: Any) -> list[int]:
    """Return the distinct values of `ks` in ascending order."""
    if not 1 <= len(ks) <= MAX_CURVE_LENGTH:
        raise InvalidInput(f"a range of k must hold from 1 to {MAX_CURVE_LENGTH} values, not {len(ks):,}")
    return sorted({validate_integer("k", k, 1, MAX_K) for k in ks})


def compute_deadline(time_limit: float | None) -> float:
    """Return the `read_clock` value `time_limit` seconds from now; infinity for None."""
    seconds = math.inf if time_limit is None else validate_number("time_limit", time_limit, 0, math.inf)
    return read_clock() + seconds


def create_rng(seed: int | None) -> np.random.Generator:
    return (
        _UNSEEDED_RNG if seed is None else np.random.default_rng(validate_integer("seed", seed, 0, MAX_SEED))
    )


def derive_seed(seed: int, key: int | str) -> int:
    """Return the 63-bit seed of the partition or group `key` of a stream that has `seed`."""
    return int.from_bytes(hashlib.sha256(f"{seed}/{key}".encode()).digest()[:8]) >> 1
