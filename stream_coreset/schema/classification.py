"""Classification of one column from its name and a sample of its values."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from stream_coreset.schema.encoders import MAX_CATEGORY_COUNT
from stream_coreset.schema.statistics import Floats
from stream_coreset.schema.values import parse_labels, parse_numbers, parse_timestamps, parse_vectors

_ID_WORDS = {"id", "ids", "uuid", "guid", "pk", "idx", "rowid", "rownames", "ssn", "isbn", "imei", "lsn"}
_ID_NAMES = {"", "index", "row", "unnamed 0", "index level 0", "level 0", "offset", "seq", "sequence"}
# As the last word of a name, these mark whole numbers that label a thing and measure nothing.
_CODE_WORDS = {
    *("code", "key", "no", "nr", "num", "number", "serial", "sku", "zip", "zipcode", "postcode", "phone"),
    *("account", "flight", "invoice", "order", "ticket", "port"),
}
_TIME_WORDS = {"ts", "time", "timestamp", "at", "date", "datetime", "created", "updated", "epoch"}
_EPOCH_RANGE = (3e8, 4.2e9)  # 1979 to 2103, in seconds
_MIN_PARSED_SHARE = 0.9
_MAX_CODE_COUNT = 20
_MAX_CATEGORY_LENGTH = 100


class ColumnClass(NamedTuple):
    """The inferred type of a column.

    `type` is "numeric", "categorical", "vector", or one of `IGNORED_TYPES`. `numbers` holds the values of a
    column of numbers, with NaN for a null. `dimensions` is the length of a vector.
    """

    type: str
    stored_type: str
    numbers: Floats | None = None
    dimensions: int = 1
    is_constant: bool = False


IGNORED_TYPES = ("id", "row number", "timestamp", "free text or id", "empty", "nested values")


def classify_column(column: pl.Series) -> ColumnClass:
    """Infer the type of `column`."""
    if column.dtype.is_temporal() and column.dtype not in (pl.Duration, pl.Time):
        return ColumnClass("timestamp", "time")
    if isinstance(column.dtype, pl.List | pl.Array):
        return _classify_vectors(column) or ColumnClass("nested values", "")
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        return ColumnClass("nested values", "")
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Duration):
        return _classify_numbers(column.name, parse_numbers(column)[0])
    return _classify_text(parse_labels(column).alias(column.name))


def split_words(name: str) -> list[str]:
    """Split a name such as "CustomerID" or "pickup.lat" into lower-case words."""
    return [word.lower() for word in re.findall(r"[A-Z]+s?(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+", name)]


def has_id_name(name: str) -> bool:
    words = split_words(name)
    is_plain_id = name.lower() in ("userid", "customerid", "itemid", "productid", "orderid", "sessionid")
    return bool(_ID_WORDS & {*words[:1], *words[-1:]}) or " ".join(words) in _ID_NAMES or is_plain_id


def _classify_text(labels: pl.Series) -> ColumnClass:
    present = labels.drop_nulls()
    if not len(present):
        return ColumnClass("empty", "text")
    if present.str.starts_with("[").mean() >= _MIN_PARSED_SHARE and (vectors := _classify_vectors(labels)):  # type: ignore[operator]
        return vectors
    distinct, counts = present.unique(maintain_order=True), present.unique_counts().to_numpy()
    if _is_mostly_parsed(*parse_numbers(distinct), counts):
        # A leading zero, as in a postal code, marks digits that are not a quantity.
        if not distinct.str.contains(r"^0\d{2,}$").any():
            return _classify_numbers(labels.name, parse_numbers(labels)[0])
    elif _is_mostly_parsed(*parse_timestamps(distinct), counts):
        return ColumnClass("timestamp", "time")
    counts = np.sort(counts)[::-1]
    if has_id_name(labels.name) and not _has_few_codes(len(counts), len(present)):
        return ColumnClass("id", "text")
    is_repetitive = 2 * len(counts) <= max(len(present) + 1, 2)
    is_covered = 2 * counts[:MAX_CATEGORY_COUNT].sum() >= len(present)
    is_short = (present.str.len_chars() <= _MAX_CATEGORY_LENGTH).sum() >= 0.9 * len(present)
    if is_repetitive and is_covered and is_short:
        return ColumnClass("categorical", "text", is_constant=len(counts) == 1)
    return ColumnClass("free text or id", "text")


def _classify_vectors(column: pl.Series) -> ColumnClass | None:
    present = column.drop_nulls()
    if present.dtype == pl.String:
        lengths = present.str.count_matches(r"[^\s,;\[\]]+")
    elif present.dtype.inner.is_numeric():  # type: ignore[attr-defined]
        lengths = present.list.len() if isinstance(present.dtype, pl.List) else present.arr.len()
    else:
        return None
    dimensions = int(lengths.mode().sort()[-1]) if len(lengths) else 0
    if dimensions < 2:
        return None
    values, is_invalid = parse_vectors(column, dimensions)
    is_parsed = _is_mostly_parsed(values[:, 0], is_invalid)
    return ColumnClass("vector", "vector", dimensions=dimensions) if is_parsed else None


def _classify_numbers(name: str, numbers: Floats) -> ColumnClass:
    values = numbers[np.isfinite(numbers)]
    distinct_count, words = len(np.unique(values)), split_words(name)
    if not len(values):
        return ColumnClass("id" if has_id_name(name) else "numeric", "number", numbers, is_constant=True)
    if _is_epoch_time(values, bool(_TIME_WORDS.intersection(words))):
        return ColumnClass("timestamp", "time", numbers)
    if (values == np.floor(values)).all():
        if has_id_name(name) or (words[-1] in _CODE_WORDS and distinct_count > _MAX_CODE_COUNT):
            is_category = _has_few_codes(distinct_count, len(values))
            return ColumnClass("categorical" if is_category else "id", "text", numbers)
        if _is_row_number(values, distinct_count):
            return ColumnClass("row number", "number", numbers)
    return ColumnClass("numeric", "number", numbers, is_constant=distinct_count == 1)


def _is_mostly_parsed(values: Floats, is_invalid: np.ndarray | None, counts: np.ndarray | int = 1) -> bool:
    parsed_count = np.sum(~np.isnan(values) * counts)
    invalid_count = 0 if is_invalid is None else np.sum(is_invalid * counts)
    return bool(parsed_count > 0 and parsed_count >= _MIN_PARSED_SHARE * (parsed_count + invalid_count))


def _has_few_codes(distinct_count: int, row_count: int) -> bool:
    """Whether an id, such as that of a store, repeats often enough to be a category."""
    return 1 < distinct_count <= min(_MAX_CODE_COUNT, row_count / 10)


def _is_epoch_time(values: Floats, has_time_name: bool) -> bool:
    low, high = np.quantile(values, (0.02, 0.98))
    if has_time_name and 19_000_101 <= low <= high <= 21_001_231:  # such as 20240301
        return True
    if not any(
        _EPOCH_RANGE[0] * unit <= low <= high <= _EPOCH_RANGE[1] * unit for unit in (1, 1e3, 1e6, 1e9)
    ):
        return False
    # Quantities of this size are seldom sorted, or within a few percent of each other.
    is_sorted = len(values) >= 10 and (np.diff(values) >= 0).mean() > 0.95
    return bool(has_time_name or is_sorted or (len(values) >= 10 and high < 1.1 * low))


def _is_row_number(values: Floats, distinct_count: int) -> bool:
    if distinct_count < max(len(values), 10):
        return False
    steps = np.diff(values)
    is_dense = np.ptp(values) < 1.1 * len(values)
    return bool(is_dense or (len(values) >= 100 and ((steps > 0).all() or (steps < 0).all())))
