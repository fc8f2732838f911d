"""Erasure from a `CoresetStream` or a `GroupedStream`."""

import copy
import hashlib
import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from stream_coreset.errors import InvalidInput
from stream_coreset.schema.columns import match_columns
from stream_coreset.schema.filters import Condition, parse_filters
from stream_coreset.summary.atomic import update_atomically
from stream_coreset.summary.base_stream import BaseStream
from stream_coreset.summary.erasure.groups import GroupErasure, erase_groups, round_erased_times
from stream_coreset.summary.erasure.hashing import SALT_BYTES
from stream_coreset.summary.erasure.matching import (
    RowMatcher,
    RowNaming,
    build_erased_filter_matchers,
    build_filter_matcher,
    build_id_matcher,
    build_registry_matcher,
    format_rows,
)
from stream_coreset.summary.erasure.registry import ErasureRegistry
from stream_coreset.summary.erasure.states import ErasedRows, StateErasure, list_kept_rows
from stream_coreset.summary.erasure.times import remove_erased_times
from stream_coreset.summary.group_names import parse_group_name
from stream_coreset.summary.groups import (
    GroupedStream,
    get_group_store,
    get_overall_stream,
    list_states,
    reset_group_router,
)
from stream_coreset.summary.ids import validate_ids
from stream_coreset.summary.rows import WeightedRows, concatenate_rows

_Stream = TypeVar("_Stream", bound=BaseStream)
_NO_NAMING = RowNaming()


@dataclass(frozen=True)
class ErasureResult:
    """`ids` has the id of each kept row that was erased. The stream's `count` fell by `removed_count`."""

    ids: list[int | str] = field(repr=False)
    removed_count: int
    _rows: Sequence[WeightedRows] = field(default=(), repr=False, compare=False)

    @property
    def row_count(self) -> int:
        """The number of kept rows that were erased."""
        return len(self.ids)

    def __repr__(self) -> str:
        return f"ErasureResult(row_count={self.row_count}, removed_count={self.removed_count})"


def erase_rows(
    stream: BaseStream,
    ids: Any = None,
    where: Iterable[str] | str | None = None,
    group: Any = None,
    naming: RowNaming = _NO_NAMING,
    until: float | None = None,
) -> ErasureResult:
    """Implement `stream.erase_rows`. From now on, `where` also drops rows with times up to `until`."""
    if sum(argument is not None for argument in (ids, where, group)) != 1:
        raise InvalidInput("erase_rows takes exactly one of ids, where and group")
    registry = get_erasures(stream) or ErasureRegistry.create(_derive_salt(stream))
    naming = _complete_naming(stream, naming)
    if group is not None:
        if not isinstance(stream, GroupedStream):
            raise InvalidInput("group needs a GroupedStream; this stream has no groups")
        # A group that version 1 stored can have a name that is not normalised.
        name = group if isinstance(group, str) and group in stream.groups else parse_group_name(group)
        return apply_erasures(stream, registry.add_hashes(groups=[name]), naming)
    if where is not None:
        conditions = _parse_conditions(stream, where)
        registry = registry.add_filter(conditions, _choose_filter_time(stream) if until is None else until)
        return _erase_and_record(stream, registry, build_filter_matcher(conditions, naming), None, naming)
    if not (values := _parse_ids(ids)):
        return ErasureResult([], 0)
    return _erase_and_record(stream, registry, build_id_matcher(values, naming), values, naming)


def get_erasures(stream: BaseStream) -> ErasureRegistry:
    """Return the hashes of everything that `stream` has erased."""
    return stream._get_overall_state().erasures


def apply_erasures(
    stream: BaseStream, registry: ErasureRegistry, naming: RowNaming = _NO_NAMING
) -> ErasureResult:
    """Add `registry` to the erasures of `stream`, and erase the rows and groups that it matches."""
    previous = get_erasures(stream)
    if (merged := previous.union(registry)) == previous:
        return ErasureResult([], 0)
    naming = _complete_naming(stream, naming)
    with update_atomically(stream):
        _discard_input_copies(stream)
        previous_count = stream.count
        rows: ErasedRows = {}
        if isinstance(stream, GroupedStream) and merged.count_hashes("groups") > previous.count_hashes(
            "groups"
        ):
            rows, times = erase_groups(get_group_store(stream), merged)
            _remove_times(stream, rows, times)
        state = stream._get_overall_state()
        # A filter that the stream had is not applied again: what it matches now arrived later.
        matchers = build_erased_filter_matchers(registry.select_new_filters(previous), naming)
        if registry.has_hashes("ids"):
            matchers.append(build_registry_matcher(registry, state.has_given_ids, naming))
        for matcher in matchers:
            rows |= _erase_matches(stream, matcher)
        state.erasures, state.generation = merged, state.generation + 1
    return ErasureResult(_list_ids(rows), previous_count - stream.count, [*rows.values()])


def exchange_erasures(target: BaseStream, source: _Stream) -> _Stream:
    """Before a merge, erase from each stream what the other has erased. Returns `source`, or a copy."""
    merged = get_erasures(target).union(get_erasures(source))
    if merged != get_erasures(source):
        apply_erasures(source := copy.deepcopy(source), merged)
    apply_erasures(target, merged)
    return source


def list_stream_rows(stream: BaseStream) -> list[WeightedRows]:
    """Return every kept row of `stream`, some of them several times."""
    _discard_input_copies(stream)
    return [
        *(rows for state in list_states(stream) for rows in list_kept_rows(state)),
        *_list_logged_rows(stream),
    ]


def _erase_and_record(
    stream: BaseStream,
    registry: ErasureRegistry,
    matcher: RowMatcher,
    ids: list[int | str] | None,
    naming: RowNaming,
) -> ErasureResult:
    """Erase the matching rows, and record `ids`, by default theirs unless other rows have them too."""
    with update_atomically(stream):
        _discard_input_copies(stream)
        previous_count, rows = stream.count, _erase_matches(stream, matcher)
        state, erased_ids = stream._get_overall_state(), _list_ids(rows)
        texts = []
        if not state.has_given_ids and not all(isinstance(value, str) for value in erased_ids):
            texts = format_rows(concatenate_rows([*rows.values()]))
        if ids is None:  # Record keys can be shared, as by all the rows of one customer.
            kept_ids = (row_id for kept in list_stream_rows(stream) for row_id in kept.ids.tolist())
            ids = erased_ids if set(erased_ids).isdisjoint(kept_ids) else []
        state.erasures = registry.add_hashes(ids, texts, topic_tag=naming.topic_tag)
    return ErasureResult(erased_ids, previous_count - stream.count, [*rows.values()])


def _erase_matches(stream: BaseStream, matcher: RowMatcher) -> ErasedRows:
    # Every state is matched before any changes, so that an error changes nothing.
    overall = StateErasure(stream._get_overall_state(), matcher)
    groups = GroupErasure(get_group_store(stream), matcher) if isinstance(stream, GroupedStream) else None
    group_rows = groups.rows if groups else {}
    if groups:
        groups.apply()
    overall.apply(group_rows)
    rows = group_rows | overall.rows
    _remove_times(stream, rows)
    return rows


def _remove_times(stream: BaseStream, rows: ErasedRows, other_times: Iterable[float | None] = ()) -> None:
    times = {float(row.times[0]) for row in rows.values()} | {end for end in other_times if end is not None}
    logged_times = [logged.times for logged in _list_logged_rows(stream)]
    remove_erased_times(list_states(stream), times, logged_times)
    if isinstance(stream, GroupedStream):
        reset_group_router(stream)
        round_erased_times(get_group_store(stream), times)


def _list_logged_rows(stream: BaseStream) -> list[WeightedRows]:
    chunks = get_group_store(stream).log.chunks if isinstance(stream, GroupedStream) else []
    return [chunk.get_live_rows()[0].rows for chunk in chunks]


def _discard_input_copies(stream: BaseStream) -> None:
    """Flush and free the input buffers, and the log of a provisional schema, which holds whole input rows."""
    stream._refresh_schema()
    overall = get_overall_stream(stream)
    overall._flush_buffer()
    overall._buffer = None
    stream._restart_inference()
    if isinstance(stream, GroupedStream):
        reset_group_router(stream)


def _parse_ids(ids: Any) -> list[int | str]:
    is_collection = isinstance(ids, Iterable) and not isinstance(ids, str | bytes)
    parsed = validate_ids(list(ids) if is_collection and not hasattr(ids, "__array__") else ids)
    return list(parsed.take(np.arange(len(parsed))).tolist())


def _complete_naming(stream: BaseStream, naming: RowNaming) -> RowNaming:
    return naming._replace(columns=naming.columns or stream._get_overall_state().columns)


def _parse_conditions(stream: BaseStream, where: Any) -> Sequence[Condition]:
    if not (conditions := parse_filters(where)):
        raise InvalidInput("where has no condition, so it would erase every row")
    if (schema := stream.schema) is None:
        return conditions
    columns = list(schema.stored_types)  # validated here too, since the stream may have no rows
    return [item._replace(column=match_columns([item.column], columns)[0]) for item in conditions]


def _choose_filter_time(stream: BaseStream) -> float:
    """Return the stream's newest time, rounded up so that it is no row's, or without one the wall clock."""
    _discard_input_copies(stream)
    newest = stream._get_overall_state().newest
    return time.time() if newest is None else math.floor(newest * 1000 + 1) / 1000


def _derive_salt(stream: BaseStream) -> bytes:
    """Derive the salt from the seed, so that equal calls still give equal bytes."""
    seed = stream._get_overall_state().sampler.seed
    return hashlib.sha256(f"erasure/{seed}/{stream.count}".encode()).digest()[:SALT_BYTES]


def _list_ids(rows: ErasedRows) -> list[int | str]:
    return [row.ids.item(0) for row in rows.values()]
