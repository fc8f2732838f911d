"""Row filters such as `price>1000`, for ingest, files and queries."""

import math
import operator
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_coreset.errors import InvalidInput
from stream_coreset.schema.columns import match_columns
from stream_coreset.schema.labels import is_valid_text, normalize_label
from stream_coreset.schema.timestamps import parse_timestamp_text

if TYPE_CHECKING:
    import polars as pl

MAX_CONDITIONS = 1000
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_CONDITION = re.compile(r"""\s*("[^"]+"|[^=!<>]*?)\s*(==|!=|<=|>=|=|<|>)\s*(.*?)\s*""", re.DOTALL)
_MALFORMED_VALUE = re.compile(r"^[=!<>~]|(\s(and|or)\s|[&|,;]).*[=<>]", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
# Equal only as text: a code with leading zeros, or an integer with more digits than a float holds.
_CODE_PATTERN = r"^(0\d+|-?\d{16,})$"
_MAX_CONDITION_LENGTH = 1024


class Condition(NamedTuple):
    """One comparison of a column with a literal."""

    column: str
    operator: str
    value: str

    def __str__(self) -> str:
        column = f'"{self.column}"' if set(self.column) & set("=!<>") else self.column
        needs_quotes = _MALFORMED_VALUE.search(self.value) or _strip_quotes(self.value) != self.value
        return column + self.operator + (f'"{self.value}"' if needs_quotes else self.value)


def parse_filters(where: str | Iterable[str] | None) -> tuple[Condition, ...]:
    """Parse conditions of the form `COLUMN OPERATOR VALUE`, with one of = != < <= > >=.

    Raises InvalidInput for a malformed condition.
    """
    if where is None:
        return ()
    texts = list(where) if isinstance(where, Iterable) and not isinstance(where, str | dict) else [where]
    if len(texts) > MAX_CONDITIONS:
        raise InvalidInput(f"where has {len(texts):,} conditions; the limit is {MAX_CONDITIONS:,}")
    return tuple(map(_parse_condition, texts))


def evaluate_filters(conditions: Sequence[Condition], frame: "pl.DataFrame") -> NDArray[np.bool_]:
    """Return which rows satisfy every condition. Several `=` on one column are alternatives.

    `!=` is the complement of `=`. A missing value equals `null` and fails every ordering comparison.
    Raises InvalidInput for an unknown column.
    """
    matches = np.ones(frame.height, np.bool_)
    literals: dict[tuple[str, str], list[str]] = {}
    for condition in conditions:
        (name,) = match_columns([condition.column], frame.columns)
        literals.setdefault((name, condition.operator), []).append(condition.value)
    for (name, symbol), values in literals.items():
        if symbol in _COMPARISONS:
            for value in values:
                matches &= _compare_column(frame.get_column(name), symbol, value)
        else:
            matches &= _match_any_literal(frame.get_column(name), values) == (symbol == "=")
    return matches


def format_equality_key(value: object) -> str:
    """Return a text that is the same for a stored value and for each literal that `=` matches with it."""
    text = normalize_label(value) or "null"
    if re.match(_CODE_PATTERN, text):
        return text
    number = _parse_number(text)
    return normalize_label(parse_timestamp_text(text) if math.isnan(number) else number) or text


def _parse_condition(text: object) -> Condition:
    if isinstance(text, Condition):
        return text
    is_text = isinstance(text, str) and len(text) <= _MAX_CONDITION_LENGTH and is_valid_text(text)
    parts = _CONDITION.fullmatch(str(text)) if is_text else None
    if parts is None or not parts[1] or parts[1].endswith("~"):
        raise InvalidInput(
            f"where must be COLUMN, one of = != < <= > >=, and a value, such as price>1000; not {text!r:.80}"
        )
    column, symbol, value = _strip_quotes(parts[1]), parts[2].replace("==", "="), _strip_quotes(parts[3])
    if value == parts[3] and _MALFORMED_VALUE.search(value):
        raise InvalidInput(
            f"where {text!r:.80} is not one condition: give each condition separately, "
            "and quote a value that contains = ! < or >"
        )
    if (
        symbol in _COMPARISONS
        and math.isnan(_parse_number(value))
        and math.isnan(parse_timestamp_text(value))
    ):
        raise InvalidInput(f"where {text!r:.80}: {symbol} needs a number or an ISO time")
    return Condition(column, symbol, value)


def _strip_quotes(text: str) -> str:
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" and text[0] not in text[1:-1]
    return text[1:-1] if is_quoted else text


def _parse_number(text: str) -> float:
    return float(text) if _NUMBER.fullmatch(text) else {"true": 1.0, "false": 0.0}.get(text.lower(), math.nan)


def _compare_column(column: "pl.Series", symbol: str, literal: str) -> NDArray[np.bool_]:
    from stream_coreset.schema.values import parse_numbers, parse_timestamps

    number, seconds = _parse_number(literal), parse_timestamp_text(literal)
    values: NDArray[Any]
    if math.isnan(number) or (column.dtype.is_temporal() and not math.isnan(seconds)):
        values, number = parse_timestamps(column).values, seconds
    else:
        values = parse_numbers(column).values
    with np.errstate(over="ignore"):
        return np.asarray(_COMPARISONS[symbol](values, number))


def _match_any_literal(column: "pl.Series", literals: Sequence[str]) -> NDArray[np.bool_]:
    from stream_coreset.schema.values import parse_labels, parse_numbers, parse_timestamps

    texts = [normalize_label(literal) or "null" for literal in literals]
    numbers = [_parse_number(text) for text in texts if not re.match(_CODE_PATTERN, text)]
    numbers = [number for number in numbers if not math.isnan(number)]
    if column.dtype.is_float():
        values = column.to_numpy()
        with np.errstate(over="ignore"):
            matches = np.isin(values, np.array(list(map(_parse_number, texts)), values.dtype))
        matches |= np.isnan(values) & ("null" in texts)
    else:
        labels = parse_labels(column).fill_null("null")
        matches = labels.is_in(texts).to_numpy(writable=True)
        if numbers:
            is_code = labels.str.contains(_CODE_PATTERN).to_numpy()
            matches |= np.isin(parse_numbers(labels).values, numbers) & ~is_code
    times = [parse_timestamp_text(text) for text in texts if not _NUMBER.fullmatch(text)]
    if times := [seconds for seconds in times if not math.isnan(seconds)]:
        matches |= np.isin(parse_timestamps(column).values, times)
    return matches
