"""Matching of columns by name. Imports neither Polars nor numba."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from stream_coreset.errors import InvalidInput

LATITUDE_WORDS = frozenset({"lat", "latitude"})
LONGITUDE_WORDS = frozenset({"lon", "lng", "long", "longitude"})


def get_column_names(table: Any) -> tuple[str, ...] | None:
    """Return the column names of a pandas, Polars or Arrow table, or the index of a pandas Series.

    Returns None for anything else, and if a name is not a string.
    """
    if hasattr(table, "to_frame") and hasattr(table, "index"):
        return to_string_names(table.index)
    return to_string_names(getattr(table, "column_names", None) or getattr(table, "columns", ()))


def to_string_names(names: Any) -> tuple[str, ...] | None:
    """Return `names` as a tuple, or None unless there are some and all are strings."""
    return tuple(names) if len(names) and all(isinstance(name, str) for name in names) else None


def is_record_input(values: Any) -> bool:
    """Return whether `values` is a dict, or a non-empty list of dicts."""
    is_list = isinstance(values, list | tuple) and bool(values)
    return isinstance(values[0] if is_list else values, Mapping)


def is_named_table(values: Any) -> bool:
    """Return whether `values` is a table with column names, a dict, or a list of dicts."""
    return not isinstance(values, np.ndarray) and (is_record_input(values) or bool(get_column_names(values)))


def is_positional_name(name: str) -> bool:
    """Return whether `name` is one that a reader gives to a column without a name."""
    return bool(re.fullmatch(r"column\d+", name))


def match_columns(names: Iterable[str], available: Sequence[str], source: str = "the table") -> list[str]:
    """Return the column of `available` for each name: the exact match, else the only one spelled alike.

    Raises InvalidInput, naming `source`, if a column is absent or ambiguous.
    """
    names, exact = list(names), set(available)
    if len(exact) < len(available):
        for name in names:
            if (count := available.count(name)) > 1:
                raise InvalidInput(f"{source} has {count} columns named {name!r:.80}")
    if exact.issuperset(names):
        return names
    by_folded_name: dict[str, list[str]] = {}
    for column in exact.difference(names):
        by_folded_name.setdefault(fold_column_name(column), []).append(column)
    matches = []
    for name in names:
        candidates = [name] if name in exact else by_folded_name.get(fold_column_name(name), [])
        if len(candidates) != 1:
            raise InvalidInput(
                f"{source} has no column {name!r:.80}; its columns are {format_names(available)}"
            )
        matches.append(candidates[0])
    return matches


def validate_column_names(name: str, columns: Sequence[str] | None, expected: Sequence[str] | None) -> None:
    """Raise InvalidInput unless two summaries have the same columns in the same order, or either has none."""
    if columns and expected and tuple(columns) != tuple(expected):
        raise InvalidInput(
            f"{name} have the columns {list(columns)!r:.200}, but this summary has {list(expected)!r:.200}"
        )


@lru_cache(maxsize=8192)
def fold_column_name(name: str) -> str:
    """Drop letter case, Unicode form and word separators, so that "Order Date" matches "order_date"."""
    return re.sub(r"(?<=\w)[\s_-]+(?=[^\W\d])|^\s+|\s+$", "", unicodedata.normalize("NFKC", name)).casefold()


def order_geographic_columns(names: Sequence[str]) -> list[str]:
    """Put two columns in the order latitude, longitude, if their names say that they are reversed."""
    if len(names) == 2:
        first, second = map(_split_words, names)
        is_reversed = first & LONGITUDE_WORDS or second & LATITUDE_WORDS
        if is_reversed and not (first & LATITUDE_WORDS or second & LONGITUDE_WORDS):
            return [names[1], names[0]]
    return list(names)


def format_names(names: Sequence[str], max_count: int = 12) -> str:
    """Format column names for an error message."""
    listed = ", ".join(repr(name[:60]) for name in names[:max_count])
    return listed if len(names) <= max_count else f"{listed} and {len(names) - max_count:,} more"


def _split_words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
