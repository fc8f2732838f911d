"""The filters that a stream has erased by. The literal of each `=` and `!=` is stored only as a digest."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.jit import Floats, Indices, Mask
from stream_coreset.schema.columns import match_columns
from stream_coreset.schema.filters import Condition, evaluate_filters, format_equality_key
from stream_coreset.summary.erasure.hashing import compute_digests

if TYPE_CHECKING:
    import polars as pl

_EQUALITY_OPERATORS = ("=", "!=")


class ErasedFilter(NamedTuple):
    """Sorted `conditions`, in which the value of `=` and `!=` is a hexadecimal digest under `salt`."""

    salt: bytes
    conditions: tuple[Condition, ...]

    @classmethod
    def from_conditions(cls, salt: bytes, conditions: Iterable[Condition]) -> Self:
        hashed = (
            item._replace(value=_hash_values(salt, [item.value])[0])
            if item.operator in _EQUALITY_OPERATORS
            else item
            for item in conditions
        )
        return cls(salt, tuple(sorted(set(hashed))))

    def rename_columns(self, renames: Mapping[str, str]) -> Self:
        renamed = (item._replace(column=renames.get(item.column, item.column)) for item in self.conditions)
        return self._replace(conditions=tuple(sorted(renamed)))


# For each filter, the latest time of the rows that it covers.
ErasedFilters = Mapping[ErasedFilter, float]


def match_erased_filters(filters: ErasedFilters, frame: "pl.DataFrame", times: Floats) -> Mask:
    """Return which rows match a filter that covers their time. Every filter covers the time NaN.

    A filter that names a column which `frame` lacks matches nothing.
    """

    @cache
    def index_column(salt: bytes, name: str) -> dict[str, list[int]]:
        """Return the column's row indices by digest."""
        column = frame.get_column(*match_columns([name], frame.columns))
        rows_by_value = defaultdict(list)
        # numpy prints a float32 with its own precision, as a literal is written.
        for row, value in enumerate(column.to_numpy() if column.dtype.is_float() else column.to_list()):
            rows_by_value[None if isinstance(value, list) else value].append(row)
        rows_by_digest: defaultdict[str, list[int]] = defaultdict(list)
        for digest, rows in zip(_hash_values(salt, rows_by_value), rows_by_value.values(), strict=True):
            rows_by_digest[digest] += rows
        return rows_by_digest

    def find_rows(erased: ErasedFilter) -> Indices:
        equal_rows: defaultdict[tuple[str, str], set[int]] = defaultdict(set)
        for name, operator, digest in erased.conditions:
            if operator in _EQUALITY_OPERATORS:
                equal_rows[name, operator].update(index_column(erased.salt, name).get(digest, ()))
        required = [rows for (_, operator), rows in equal_rows.items() if operator == "="]
        excluded = [rows for (_, operator), rows in equal_rows.items() if operator == "!="]
        rows = np.fromiter(set.intersection(*required), np.int64) if required else np.arange(frame.height)
        if excluded:
            rows = np.setdiff1d(rows, list(set.union(*excluded)))
        comparisons = [item for item in erased.conditions if item.operator not in _EQUALITY_OPERATORS]
        return rows[evaluate_filters(comparisons, frame)[rows]] if comparisons and len(rows) else rows

    is_erased, earliest_time = np.zeros(frame.height, np.bool_), times.min(initial=np.inf)
    for erased, until in filters.items():
        if earliest_time > until:
            continue
        try:
            rows = find_rows(erased)
        except InvalidInput:
            continue
        is_erased[rows[~(times[rows] > until)]] = True
    return is_erased


def list_equality_columns(conditions: Iterable[Condition]) -> frozenset[str]:
    return frozenset(condition.column for condition in conditions if condition.operator == "=")


def _hash_values(salt: bytes, values: Iterable[object]) -> list[str]:
    return [digest.hex() for digest in compute_digests(salt, "values", map(format_equality_key, values))]
