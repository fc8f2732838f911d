"""The tests that select stored rows for erasure, and the identity of a row across its copies."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stream_coreset.geometry.jit import Mask
from stream_coreset.geometry.space import Points
from stream_coreset.geometry.sparse_rows import is_sparse, to_csr
from stream_coreset.schema.columns import match_columns
from stream_coreset.schema.filters import Condition, evaluate_filters
from stream_coreset.summary.batch import PointBatch
from stream_coreset.summary.erasure.filters import (
    ErasedFilter,
    ErasedFilters,
    list_equality_columns,
    match_erased_filters,
)
from stream_coreset.summary.erasure.registry import ErasureRegistry, select_integer_ids
from stream_coreset.summary.overflow_ids import OverflowId
from stream_coreset.summary.records import RawRecords
from stream_coreset.summary.rows import WeightedRows
from stream_coreset.summary.tables import build_point_frame

if TYPE_CHECKING:
    import polars as pl

# A row's id and values as text, and its index among equal rows.
RowKey = tuple[str, int]


class RowNaming(NamedTuple):
    """What only the service knows: the names of plain coordinates, and the tag of untagged default ids."""

    columns: Sequence[str] | None = None
    topic_tag: str | None = None


@dataclass(frozen=True)
class RowMatcher:
    """`compute_kept_fraction` gives, for the matched rows, how much of their carried weight stays.

    `match_rows` gets plain ids, unless it `reads_overflow_ids`.
    """

    match_rows: Callable[[WeightedRows], Mask]
    compute_kept_fraction: Callable[[WeightedRows], float] = lambda _: 1.0
    reads_overflow_ids: bool = False


def build_id_matcher(ids: Sequence[int | str], naming: RowNaming) -> RowMatcher:
    texts, integers = set(map(str, ids)), select_integer_ids(ids)
    if naming.topic_tag:
        texts |= {text.removeprefix(f"{naming.topic_tag}:") for text in texts}

    def match_rows(rows: WeightedRows) -> Mask:
        if rows.ids.dtype != object:
            return np.isin(rows.ids, integers)
        return np.fromiter(map(texts.__contains__, map(str, rows.ids.tolist())), np.bool_, len(rows))

    return RowMatcher(match_rows)


def build_registry_matcher(registry: ErasureRegistry, has_given_ids: bool, naming: RowNaming) -> RowMatcher:
    """Match the erased ids. A default id recurs in every stream, so its row's values must match too."""

    def match_rows(rows: WeightedRows) -> Mask:
        is_erased = registry.match_ids(rows.ids, naming.topic_tag)
        if not has_given_ids:
            indices = np.array(
                [i for i in np.flatnonzero(is_erased) if not isinstance(rows.ids[i], str)], int
            )
            is_erased[indices] = registry.match_texts("rows", format_rows(rows[indices]))
        return is_erased

    return RowMatcher(match_rows)


def build_overflow_matcher(registry: ErasureRegistry) -> RowMatcher:
    """Match the rows of erased groups that arrived past `max_groups`."""

    def match_rows(rows: WeightedRows) -> Mask:
        names = [value.group if isinstance(value, OverflowId) else "" for value in rows.ids.tolist()]
        return registry.match_texts("groups", names)

    return RowMatcher(match_rows, reads_overflow_ids=True)


def build_filter_matcher(conditions: Sequence[Condition], naming: RowNaming) -> RowMatcher:
    """Match the rows that satisfy `conditions`."""
    return RowMatcher(
        lambda rows: evaluate_filters(
            conditions, build_stored_frame(rows.points, rows.records, naming.columns)
        ),
        partial(_compute_kept_fraction, conditions, naming),
    )


def build_erased_filter_matchers(filters: ErasedFilters, naming: RowNaming) -> list[RowMatcher]:
    """Match the rows that `filters` cover. Filters on the same columns share a matcher, and so one pass."""
    by_columns: defaultdict[object, dict[ErasedFilter, float]] = defaultdict(dict)
    for erased, until in filters.items():
        by_columns[frozenset(condition[:2] for condition in erased.conditions)][erased] = until

    def match_rows(similar: ErasedFilters, rows: WeightedRows) -> Mask:
        if is_sparse(rows.points):
            return np.zeros(len(rows), np.bool_)
        return match_erased_filters(
            similar, build_stored_frame(rows.points, rows.records, naming.columns), rows.times
        )

    return [
        RowMatcher(
            partial(match_rows, similar), partial(_compute_kept_fraction, min(similar).conditions, naming)
        )
        for similar in by_columns.values()
    ]


def match_erased_batch(registry: ErasureRegistry, batch: PointBatch, columns: Sequence[str] | None) -> Mask:
    """Return which rows of a caller's `batch` are a replay of erased rows."""
    row_count, filters = len(batch.points), registry.filters
    is_erased = np.zeros(row_count, np.bool_)
    if batch.ids is not None and registry.has_hashes("ids"):
        is_erased = registry.match_ids(batch.ids)
    if batch.ids is None and batch.times is None:  # such rows are new, but `=` can name whose they are
        filters = {item: until for item, until in filters.items() if list_equality_columns(item.conditions)}
    if filters and not is_sparse(batch.points):
        times = np.full(row_count, np.nan) if batch.times is None else batch.times
        is_erased |= match_erased_filters(
            filters, build_stored_frame(batch.points, batch.records, columns), times
        )
    return is_erased


def build_stored_frame(
    points: Points, records: RawRecords | None, columns: Sequence[str] | None
) -> "pl.DataFrame":
    """Return the stored columns of some rows. `columns` names plain coordinates."""
    return build_point_frame(points, columns) if records is None else records.frame


def _compute_kept_fraction(conditions: Sequence[Condition], naming: RowNaming, rows: WeightedRows) -> float:
    """Return how much of the weight that the matched `rows` carry belongs to rows that do not match.

    A row carries weight for rows with similar features. Under a filter on any other column, those are other
    rows. Under a filter on features alone they match too, and are erased with it. But a filter is often
    written for a row that is known to be kept, so one row's share stays for each value that `=` matched.
    """
    frame = build_stored_frame(rows.points, rows.records, naming.columns)
    names = match_columns({condition.column for condition in conditions}, frame.columns)
    if rows.records is not None and not rows.records.schema.kept.keys().isdisjoint(names):
        return 1.0
    equality_names = set(match_columns(list_equality_columns(conditions), frame.columns))
    return (frame.select(equality_names).n_unique() if equality_names else 1) / len(rows)


def format_rows(rows: WeightedRows) -> list[str]:
    """Return each row's id and values as text, which is the same for every copy of the row."""
    if rows.records is not None:
        values = rows.records.frame.select(sorted(rows.records.frame.columns)).rows()
    elif is_sparse(rows.points):
        lists = to_csr(rows.points).tolil()
        values = list(zip(lists.rows, lists.data, strict=True))
    else:
        values = rows.points.tolist()
    return list(map(repr, zip(rows.ids.tolist(), values, strict=True)))


def list_row_keys(rows: WeightedRows) -> list[RowKey]:
    occurrences: Counter[str] = Counter()
    keys = []
    for text, seconds in zip(format_rows(rows), rows.times.tolist(), strict=True):
        keys.append((name := f"{text}{seconds}", occurrences[name]))
        occurrences[name] += 1
    return keys
