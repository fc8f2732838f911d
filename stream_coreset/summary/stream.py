"""The coreset of an unbounded stream."""

import secrets
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.compact_rows import split_compact_rows
from stream_coreset.geometry.jit import Floats
from stream_coreset.parallel import MAX_THREADS
from stream_coreset.periods import Duration, Instant, parse_instant, select_comparison_panes
from stream_coreset.periods.history import DEFAULT_HISTORY_WINDOWS
from stream_coreset.schema.column_types import FeatureOptions, FeatureSchema
from stream_coreset.schema.columns import to_string_names
from stream_coreset.schema.row_errors import get_max_timestamp
from stream_coreset.settings import MAX_SEED, validate_integer
from stream_coreset.summary.arguments import check_compatible
from stream_coreset.summary.atomic import update_atomically
from stream_coreset.summary.batch import (
    MAX_SPARSE_DIMENSIONS,
    validate_dimensions,
)
from stream_coreset.summary.buffered_stream import BufferedStream
from stream_coreset.summary.coreset import Coreset
from stream_coreset.summary.detection.alert_types import Alerts
from stream_coreset.summary.detection.stream_alerts import detect_state_alerts
from stream_coreset.summary.drift.comparison import Comparison, compare
from stream_coreset.summary.feature_arguments import (
    parse_feature_arguments,
    validate_schema_metric,
)
from stream_coreset.summary.id_bounds import IdBounds
from stream_coreset.summary.provisional_schema import start_inference_log
from stream_coreset.summary.schema_alignment import align_schemas
from stream_coreset.summary.spaces import Metric, build_settings_and_space
from stream_coreset.summary.stream_state import StreamState
from stream_coreset.summary.tree.sampler import Sampler
from stream_coreset.summary.view_selector import Names


class CoresetStream(BufferedStream):
    """Summarises any number of rows in at most `size` weighted rows, accurate for about `k` centres.

    The same seed and rows give the same summary, however they are batched. Not thread-safe.

    Args:
        k: the approximate number of centres that queries will use.
        size: the maximum number of rows in `coreset()`; by default max(200 * k, 2000).
        objective: "kmeans" for squared distances, or "kmedian".
        metric: a metric's name, a `Precomputed` matrix, a `Graph`, or a function of two objects.
        outliers: the fraction of the weight that costs exclude, below 0.5.
        half_life, panes, all_time: decay, time ranges such as "1m:1h", and whether to summarise all time.
        time_zone: an IANA name such as "Europe/Oslo", whose clock aligns the panes and reads times that
            name no zone; by default UTC.
        seed: the seed of all sampling; by default random.
        threads: the threads for sampling, and for queries on its coresets. No result depends on it.
        scale: a divisor for each column.
        dimensions: the number of columns; by default that of the first points.
        features: "auto", a list of columns, or another stream's `schema`, to cluster tables of mixed types.
        exclude_columns: columns that are neither features nor stored.
        keep_columns: columns that are stored for filters, profiles and estimates, but are not features.
        column_types: by column, a type that overrides the inferred one.
        feature_weights: by feature, a multiplier of its variance.

    Raises:
        InvalidInput: if an argument is out of range or conflicts with another.

    >>> stream = CoresetStream(k=2, seed=0).update([[0, 0], [0, 2], [9, 9]])
    >>> stream.coreset().cost([[0, 1], [9, 9]]).value
    2.0
    """

    def __init__(
        self,
        k: int = 10,
        size: int | None = None,
        objective: str = "kmeans",
        metric: Metric = "euclidean",
        outliers: float = 0.0,
        half_life: Duration | None = None,
        panes: Iterable[str] | str | None = None,
        seed: int | None = None,
        threads: int = 1,
        *,
        all_time: bool = True,
        time_zone: str | None = None,
        scale: ArrayLike | None = None,
        dimensions: int | None = None,
        features: Iterable[str] | str | FeatureOptions | FeatureSchema | None = None,
        exclude_columns: Iterable[str] | str | None = None,
        keep_columns: Iterable[str] | str | None = None,
        column_types: Mapping[str, str] | None = None,
        feature_weights: Mapping[str, float] | None = None,
    ) -> None:
        settings, space = build_settings_and_space(
            k, size, objective, metric, outliers, half_life, panes, all_time, scale, time_zone
        )
        seed = secrets.randbits(63) if seed is None else validate_integer("seed", seed, 0, MAX_SEED)
        schema, options = parse_feature_arguments(
            settings, dimensions, features, exclude_columns, keep_columns, column_types, feature_weights
        )
        if dimensions is not None:
            dimensions = validate_integer("dimensions", dimensions, 1, MAX_SPARSE_DIMENSIONS)
            validate_dimensions(dimensions, settings, MAX_SPARSE_DIMENSIONS)
        sampler = Sampler(space, settings, seed, validate_integer("threads", threads, 1, MAX_THREADS), schema)
        state = StreamState(sampler, dimensions or len(settings.scale or ()) or None)
        # A scale such as `table.std()` names the column of each value.
        state.columns = to_string_names(getattr(scale, "keys", tuple)())
        state.feature_options = options
        self._initialize_state(state)

    def _initialize_state(self, state: StreamState) -> None:
        self.settings, self.seed = state.settings, state.sampler.seed
        self._state = state
        self._buffer = None
        self._inference = start_inference_log(state)

    @property
    def dimensions(self) -> int | None:
        """The number of coordinates; None before any row, with `features`, or if points are items."""
        return self._state.dimensions

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The names of the coordinates, from the first table; None for arrays, or with `features`."""
        return self._state.columns

    @property
    def oldest(self) -> float | None:
        """The earliest time of any row in Unix seconds; None without panes or decay."""
        return get_state(self).oldest

    @property
    def newest(self) -> float | None:
        """The latest time of any row in Unix seconds; None without panes or decay."""
        return get_state(self).newest

    @property
    def sums(self) -> Floats:
        """The exact, unweighted coordinate sums of the points that `coreset()` represents."""
        state = get_state(self)
        sources = state.select_sources(state.resolve_range())
        return sum((source.sums for source in sources), np.zeros(self.dimensions or 0))

    @property
    def watermark(self) -> float | None:
        """The current event time, for expiry and decay: the newest time, ignoring a few wrong ones."""
        return get_state(self).watermark_time

    @property
    def late_count(self) -> int:
        """The number of rows that no pane accepted, because their times were outside its retention."""
        return get_state(self).late_count

    def update(
        self,
        points: Any,
        weights: ArrayLike | None = None,
        times: ArrayLike | None = None,
        ids: Any = None,
    ) -> Self:
        """Add rows, and return the stream.

        Args:
            points: an array or scipy sparse matrix of shape (rows, dimensions), `PackedBits`, one point,
                or a pandas, Polars or Arrow table.
                With `features`: a table, a list of dicts or one dict.
            weights: one for each row, or one for all. A row of weight 0 is counted and never kept.
            times: Unix seconds, datetimes or ISO strings. Panes and decay default to the current time.
            ids: signed 64-bit integers or strings; by default each row's index in the stream.

        Raises:
            InvalidInput: naming the first invalid row, or given ids that overlap default ids. The stream
                does not change.
        """
        buffer = self._record_buffer or self._buffer
        has_defaults = weights is None and times is None and ids is None
        if buffer and has_defaults and not self._state.id_bounds.given and buffer.try_append_point(points):
            return self
        if self._inference or self._state.sampler.schema:
            self._update_table(points, weights=weights, times=times, ids=ids)
            if has_defaults and type(points) is dict:
                self._prepare_record_buffer(points)
        elif self._state.space.definition.has_coordinates and (ranges := split_compact_rows(points)):
            self._add_compact_rows(points, ranges, weights, times, ids)
        else:
            with self._track_ids(batch := self._build_batch(points, weights, times, ids)):
                self._add_rows(batch)
        return self

    def advance(self, to: Instant) -> Self:
        """Move the watermark forward to the time `to`, so that an idle stream's panes expire."""
        if (seconds := parse_instant("the time to advance to", to)) > get_max_timestamp(True):
            raise InvalidInput("a stream cannot advance to over five minutes ahead of the clock")
        self._flush_records()
        with update_atomically(self):
            self._flush_buffer().advance_watermark(seconds)
            self._log_advance(seconds)
        return self

    def merge(self, other: "CoresetStream") -> Self:
        """Add all the rows of `other`, which does not change, and return this stream.

        Default ids continue from this stream's `count`, as if the rows had been added here. Given ids stay.

        Raises:
            InvalidInput: if the streams differ in their settings, dimensions, columns or features, or if a
                given id could equal a default id.
        """
        if not isinstance(other, CoresetStream):
            raise InvalidInput(f"only a CoresetStream can be merged, not {type(other).__name__}")
        check_compatible(self._state, other._state)
        target, source = align_schemas(self, other)
        with update_atomically(self):
            id_bounds = target._merge_id_bounds(source)
            target._merge_state(target._exchange_erasures(source), id_bounds)
            vars(self).update(vars(target))
            self._restart_inference()
        return self

    def coreset(self, since: Instant | None = None, until: Instant | None = None) -> Coreset:
        """Return the summary of all time, or of the panes from `since` to `until`."""
        state = get_state(self)
        return state.build_coreset(state.resolve_range(since, until))

    def compare(
        self,
        since: Instant,
        until: Instant | None = None,
        *,
        offset: Duration | None = None,
        earlier_since: Instant | None = None,
        earlier_until: Instant | None = None,
        **options: Any,
    ) -> Comparison:
        """Report what changed between an earlier range and the range from `since` to `until`.

        The earlier range is by default the one just before. `offset` moves it back by that duration
        instead, and `earlier_since` and `earlier_until` name it. `options` are those of `sc.compare`.
        """
        state = get_state(self)
        earlier, later = select_comparison_panes(
            self.settings, state.event_times, since, until, earlier_since, earlier_until, offset
        )
        return compare(state.build_coreset(earlier), state.build_coreset(later), **options)

    def detect_alerts(
        self,
        since: Instant,
        until: Instant | None = None,
        *,
        history: int = DEFAULT_HISTORY_WINDOWS,
        features: Names = None,
    ) -> Alerts:
        """Report what appeared, surged or vanished in the window from `since` to `until`. Needs panes.

        The window is judged against up to `history` earlier windows of its length. With fewer than 7, the
        result is empty, its `has_enough_history` is false, and a warning is logged.
        """
        state = get_state(self)
        return detect_state_alerts(state, state.build_coreset, since, until, history, features)

    def _get_overall_state(self) -> StreamState:
        return self._state

    def _get_schema(self) -> FeatureSchema | None:
        return self._state.sampler.schema

    def _create_empty(self, schema: FeatureSchema) -> Self:
        validate_schema_metric(schema, self.settings)
        stream = type(self).__new__(type(self))
        stream._initialize_state(StreamState(replace(self._state.sampler, schema=schema), None))
        return stream

    def _merge_id_bounds(self, other: "CoresetStream") -> IdBounds:
        """Return the id bounds after a merge of `other`. Raises if their ids can collide."""
        id_offset = self._flush_buffer().get_id_offset(other._flush_buffer())
        return self._get_id_bounds().merge(other._get_id_bounds(), id_offset)

    def _merge_state(self, other: "CoresetStream", id_bounds: IdBounds) -> None:
        """Add the rows of `other`, which has the same stored columns and erasures."""
        state, other_state = self._flush_buffer(), other._flush_buffer()
        state.merge(other_state, state.get_id_offset(other_state))
        state.id_bounds, self._buffer = id_bounds, None
        if other_state.feature_options is None:  # a schema that the user fixed is not inferred again
            state.feature_options = None

    def __getstate__(self) -> dict[str, Any]:
        inference = self._get_picklable_inference()
        self._flush_buffer()
        return vars(self) | {"_buffer": None, "_inference": inference}

    def __repr__(self) -> str:
        schema = self.schema
        shape = (
            f"features={[feature.name for feature in schema.features]!r:.200}"
            if schema
            else f"dimensions={self.dimensions}"
        )
        return f"CoresetStream({self.settings.format_options()}, count={self.count:,}, {shape})"


def get_state(stream: CoresetStream) -> StreamState:
    """Flush the input buffer of `stream`, and return its state."""
    stream._refresh_schema()
    return stream._flush_buffer()


def wrap_state(state: StreamState) -> CoresetStream:
    """Return a stream that owns `state`."""
    stream = CoresetStream.__new__(CoresetStream)
    stream._initialize_state(state)
    return stream
