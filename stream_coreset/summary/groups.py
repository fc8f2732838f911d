"""A summary for each group of a stream's rows, and an overall summary."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import compress
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.jit import Indices, Mask
from stream_coreset.periods import Duration, Instant, PaneCover, parse_instant, select_comparison_panes
from stream_coreset.periods.history import DEFAULT_HISTORY_WINDOWS
from stream_coreset.schema.column_types import FeatureSchema
from stream_coreset.settings import DEFAULT_MAX_GROUPS, MAX_GROUPS, validate_integer
from stream_coreset.summary.arguments import check_compatible
from stream_coreset.summary.atomic import update_atomically
from stream_coreset.summary.base_stream import BaseStream
from stream_coreset.summary.batch import PointBatch
from stream_coreset.summary.coreset import Coreset
from stream_coreset.summary.detection.alert_types import Alerts
from stream_coreset.summary.detection.stream_alerts import detect_state_alerts
from stream_coreset.summary.drift.comparison import Comparison, compare
from stream_coreset.summary.group_names import parse_group_name, parse_groups
from stream_coreset.summary.grouping.merging import merge_groups
from stream_coreset.summary.grouping.router import GroupRouter
from stream_coreset.summary.grouping.store import Group, GroupStore
from stream_coreset.summary.grouping.views import GroupViews
from stream_coreset.summary.ids import SequentialIds
from stream_coreset.summary.schema_alignment import align_schemas
from stream_coreset.summary.stream import CoresetStream, get_state, wrap_state
from stream_coreset.summary.stream_state import StreamState
from stream_coreset.summary.view_selector import Names

_MAX_SHARED_IDS = 2**15


class GroupedStream(BaseStream):
    """A summary for each group, and `overall` for all rows. Takes `CoresetStream`'s arguments.

    All groups share one watermark, so an idle group's panes expire too. With `all_time=False`, a group is
    removed when its last pane expires. While there are `max_groups` groups, rows of new groups count only
    in `overall` and in `ungrouped_count`.

    >>> rides = GroupedStream(k=1).update([[0, 0], [0, 2], [9, 9]], ["Oslo", "Oslo", "Rome"])
    >>> rides.coreset(group="Oslo").solve().centers.tolist()
    [[0.0, 1.0]]
    """

    def __init__(self, *arguments: Any, max_groups: int = DEFAULT_MAX_GROUPS, **options: Any) -> None:
        self._initialize_state(GroupStore(get_state(CoresetStream(*arguments, **options))), max_groups)

    def _initialize_state(self, store: GroupStore, max_groups: int) -> None:
        self.overall, self.settings = wrap_state(store.overall), store.settings
        self.max_groups = validate_integer("max_groups", max_groups, 1, MAX_GROUPS)
        self._inference, self.overall._inference = self.overall._inference, None
        self._router = GroupRouter(store)

    @property
    def count(self) -> int:
        """The number of rows accepted."""
        return self.overall.count

    @property
    def ungrouped_count(self) -> int:
        """The number of rows that are only in `overall`: those with no group name, or past `max_groups`."""
        return self.overall._state.ungrouped_count

    @property
    def groups(self) -> Mapping[str, CoresetStream]:
        """Each group's read-only stream by name, in order of first appearance."""
        return GroupViews(self)

    def update(
        self,
        points: Any,
        groups: Any,
        weights: ArrayLike | None = None,
        times: ArrayLike | None = None,
        ids: Any = None,
    ) -> Self:
        """Add rows, as `CoresetStream.update` does. `groups` has each row's group, or is one name for all.

        Invalid input raises `InvalidInput` and changes nothing.
        """
        if self._inference or self._get_schema():
            self._update_table(points, weights=weights, times=times, ids=ids, groups=groups)
        else:
            with self._track_ids(batch := self.overall._build_batch(points, weights, times, ids)):
                self._add_rows(batch, groups)
        return self

    def advance(self, to: Instant) -> Self:
        """Raise the watermark of every group to the time `to`, which expires panes of an idle stream."""
        with update_atomically(self):
            self._router.flush_rows()
            self._router.watermark = get_state(self.overall.advance(to)).watermark
            self._router.remove_expired_rows(self._router.watermark.time)
        self._log_advance(parse_instant("to", to))
        return self

    def merge(self, other: "GroupedStream") -> Self:
        """Add all rows of `other`, joining groups by name. `other` is not changed."""
        if not isinstance(other, GroupedStream):
            raise InvalidInput(f"only a GroupedStream can be merged, not {type(other).__name__}")
        check_compatible(self.overall._state, other.overall._state)
        target, source = align_schemas(self, other)
        with update_atomically(self):
            target._merge_groups(source)
            vars(self).update(vars(target))
            self._restart_inference()
        return self

    def coreset(
        self, since: Instant | None = None, until: Instant | None = None, group: str | None = None
    ) -> Coreset:
        """Return the coreset of `group`, or by default of all rows, for all time or for a range."""
        build_coreset = self._get_coreset_builder(group)
        return build_coreset(get_state(self.overall).resolve_range(since, until))

    def compare(
        self,
        since: Instant,
        until: Instant | None = None,
        *,
        group: str | None = None,
        offset: Duration | None = None,
        earlier_since: Instant | None = None,
        earlier_until: Instant | None = None,
        **options: Any,
    ) -> Comparison:
        """Compare two ranges of `group`, or by default of all rows, as `CoresetStream.compare` does."""
        build_coreset = self._get_coreset_builder(group)
        earlier, later = select_comparison_panes(
            self.settings,
            get_state(self.overall).event_times,
            since,
            until,
            earlier_since,
            earlier_until,
            offset,
        )
        return compare(build_coreset(earlier), build_coreset(later), **options)

    def detect_alerts(
        self,
        since: Instant,
        until: Instant | None = None,
        *,
        group: str | None = None,
        history: int = DEFAULT_HISTORY_WINDOWS,
        features: Names = None,
    ) -> Alerts:
        """Judge a window of `group`, or by default of all rows, as `CoresetStream.detect_alerts` does."""
        build_coreset = self._get_coreset_builder(group)
        return detect_state_alerts(get_state(self.overall), build_coreset, since, until, history, features)

    def _add_rows(self, batch: PointBatch, groups: Any = None, is_validated: bool = False) -> None:
        if isinstance(groups, str) and groups in (batch.columns or ()):
            raise InvalidInput(f"groups takes each row's group, not a column's name: pass table[{groups!r}]")
        names, codes = parse_groups(groups, len(batch.points), self._router.store.codes)
        if (is_erased := self._match_erased_rows(batch, names, codes)) is not None and is_erased.any():
            batch, is_validated = self._drop_rows(batch, is_erased, is_validated), True
            names = names if len(names) == 1 else list(compress(names, ~is_erased))
            codes = None if codes is None else codes[~is_erased]
        if len(batch.points):
            if self.settings.panes and batch.ids is not None and len(batch.ids) <= _MAX_SHARED_IDS:
                # The overall panes and the log both keep most rows, so they share one string for each id.
                batch = batch._replace(ids=batch.ids.take(np.arange(len(batch.ids))))
            ids = SequentialIds(self._next_id, len(batch.points)) if batch.ids is None else batch.ids
            with update_atomically(self):
                self.overall._append_rows(batch, is_validated)
                self._router.route_rows(batch._replace(ids=ids), names, codes, self.max_groups)

    def _match_erased_rows(
        self, batch: PointBatch, names: list[str | None], codes: Indices | None
    ) -> Mask | None:
        """Return which rows have an erased id or group, or None if none can."""
        is_erased, erasures = self._match_erased_batch(batch), self.overall._state.erasures
        if codes is not None or not erasures.has_hashes("groups"):
            return is_erased
        new_names = [name for name in set(names) if name is not None and name not in self._router.store.codes]
        erased_names = set(compress(new_names, erasures.match_texts("groups", new_names)))
        has_erased_name = np.fromiter(map(erased_names.__contains__, names), np.bool_, len(names))
        return has_erased_name | (np.zeros(len(batch.points), np.bool_) if is_erased is None else is_erased)

    def _get_overall_state(self) -> StreamState:
        return self.overall._state

    def _get_schema(self) -> FeatureSchema | None:
        return self.overall._get_schema()

    def _create_empty(self, schema: FeatureSchema) -> Self:
        store = GroupStore(get_state(self.overall._create_empty(schema)))
        stream = type(self).__new__(type(self))
        stream._initialize_state(store, self.max_groups)
        return stream

    def _merge_groups(self, other: "GroupedStream") -> None:
        id_bounds = self.overall._merge_id_bounds(other.overall)
        other = self._exchange_erasures(other)
        store, other_store = get_group_store(self), get_group_store(other)
        id_offset = store.overall.get_id_offset(other_store.overall)
        self.overall._merge_state(other.overall, id_bounds)
        watermark = store.overall.watermark
        GroupRouter(store).remove_expired_rows(watermark.time)  # frees slots for the groups of `other`
        merge_groups(store, other_store, id_offset, self.max_groups)
        self._router = GroupRouter(store)
        self._router.remove_expired_rows(watermark.time)

    def _flush_store(self) -> GroupStore:
        self._refresh_schema()
        get_state(self.overall)
        if not self._router.is_flushed:
            with update_atomically(self):
                self._router.flush_rows()
        return self._router.store

    def _get_group(self, group: str) -> tuple[GroupStore, Group]:
        store = self._flush_store()
        # A group that version 1 stored can have a name that is not normalised.
        is_stored = isinstance(group, str) and group in store.groups
        if (name := group if is_stored else parse_group_name(group)) not in store.groups:
            raise InvalidInput(f"there is no group {name!r:.80} among the stream's {len(store.groups):,}")
        return store, store.groups[name]

    def _get_coreset_builder(self, group: str | None) -> Callable[[PaneCover | None], Coreset]:
        if group is None:
            self._refresh_schema()
            return get_state(self.overall).build_coreset
        store, member = self._get_group(group)
        return partial(store.build_coreset, member)

    def __reduce__(self) -> tuple[Any, ...]:
        inference = self._get_picklable_inference()
        return assemble_grouped_stream, (self._flush_store(), self.max_groups), {"_inference": inference}

    def __repr__(self) -> str:
        return (
            f"GroupedStream({self.settings.format_options()}, count={self.count:,}, "
            f"groups={len(self._router.store.groups):,})"
        )


def get_group_store(stream: GroupedStream) -> GroupStore:
    """Flush the input buffers of `stream`, and return its groups."""
    return stream._flush_store()


def get_overall_stream(stream: BaseStream) -> CoresetStream:
    """Return the stream of all rows: `stream` itself, unless it has groups."""
    return stream.overall if isinstance(stream, GroupedStream) else cast(CoresetStream, stream)


def list_states(stream: BaseStream) -> list[StreamState]:
    """Return the overall state, and then those of any groups."""
    group_states = get_group_store(stream).iterate_states() if isinstance(stream, GroupedStream) else ()
    return [stream._get_overall_state(), *group_states]


def reset_group_router(stream: GroupedStream) -> None:
    """Free the input buffer of `stream`, which can hold old rows, and adopt the overall state's watermark."""
    stream._router = GroupRouter(stream._flush_store())
    stream._router.flush_rows()


def assemble_grouped_stream(store: GroupStore, max_groups: int = DEFAULT_MAX_GROUPS) -> GroupedStream:
    """Return the `GroupedStream` that owns `store`."""
    stream = GroupedStream.__new__(GroupedStream)
    stream._initialize_state(store, max_groups)
    return stream
