"""The base of both stream classes: table input, and schema inference that does not depend on batching.

`provisional_schema` describes the inference. Polars is imported only by a stream that has features.
"""

import copy
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import numpy as np
from msgspec import structs

from stream_coreset.distance_metrics import Domain, get_metric
from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.jit import Mask
from stream_coreset.schema.column_types import INFERENCE_ROW_COUNT, FeatureSchema
from stream_coreset.schema.columns import get_column_names, is_record_input
from stream_coreset.schema.row_batch import RowBatch
from stream_coreset.settings import Settings
from stream_coreset.summary.atomic import update_atomically
from stream_coreset.summary.batch import PointBatch
from stream_coreset.summary.id_bounds import IdBounds
from stream_coreset.summary.provisional_schema import (
    InferenceLog,
    TableUpdate,
    revise_schema,
    start_inference_log,
)
from stream_coreset.summary.record_buffer import RecordBuffer
from stream_coreset.summary.records import RawRecords
from stream_coreset.summary.stream_state import StreamState
from stream_coreset.summary.validation import validate_and_sum

if TYPE_CHECKING:
    import polars as pl

    from stream_coreset.summary.erasure.streams import ErasureResult


_MAX_BUFFERED_RECORDS = 1024
_LOGGER = logging.getLogger("stream_coreset")

_Stream = TypeVar("_Stream", bound="BaseStream")


class BaseStream(ABC):
    """`_inference` is set while the schema is provisional."""

    settings: Settings
    _inference: InferenceLog | None
    _record_buffer: RecordBuffer | None = None
    _has_dropped_rows = False
    _seen_late_columns: frozenset[str] = frozenset()
    _drops_erased_rows = True  # False in the service, which knows each row's record and drops them earlier

    @property
    @abstractmethod
    def count(self) -> int: ...

    @abstractmethod
    def advance(self, to: Any) -> Self: ...

    @abstractmethod
    def _get_overall_state(self) -> StreamState:
        """Return the state of all rows, without flushing any buffer."""

    @abstractmethod
    def _get_schema(self) -> FeatureSchema | None:
        """Return the schema that the stored rows have, without inferring it again."""

    @abstractmethod
    def _create_empty(self, schema: FeatureSchema) -> Self:
        """Return an empty stream with the same settings and seed, and the fixed `schema`."""

    @abstractmethod
    def _add_rows(self, batch: PointBatch, groups: Any = None, is_validated: bool = False) -> None: ...

    @property
    def schema(self) -> FeatureSchema | None:
        """The features, kept columns and ignored columns; None without `features`, or before any row."""
        self._refresh_schema()
        return self._get_schema()

    def erase_rows(
        self, ids: Any = None, *, where: Iterable[str] | str | None = None, group: Any = None
    ) -> "ErasureResult":
        """Remove every stored copy of some rows. Give exactly one argument.

        The erasure is remembered with salted hashes, and `update` and `merge` drop its rows. A filter does
        not drop rows whose time is after the erasure.

        Args:
            ids: one id or several. The weight of unsampled rows that they represent moves to similar rows.
            where: a condition such as "email=a@example.org", or a list of conditions that must all hold.
            group: the name of a group of a `GroupedStream`.

        Returns:
            The ids of the kept rows that were erased, and by how much `count` fell.

        Raises:
            InvalidInput: for an invalid id, condition or group name. The stream does not change.
        """
        from stream_coreset.summary.erasure.streams import erase_rows

        return erase_rows(self, ids, where, group)

    def _match_erased_batch(self, batch: PointBatch) -> Mask | None:
        """Return which rows of `batch` have an erased id or match an erased filter, or None if none can."""
        state = self._get_overall_state()
        if not state.erasures or not self._drops_erased_rows:
            return None
        from stream_coreset.summary.erasure.matching import match_erased_batch

        return match_erased_batch(state.erasures, batch, state.columns or batch.columns)

    def _drop_rows(self, batch: PointBatch, is_dropped: Mask, is_validated: bool) -> PointBatch:
        if not is_validated:  # first, so that an error names the row's index in the caller's batch
            validate_and_sum("points", batch, self.settings)
        if not self._has_dropped_rows:
            message = "dropped %d rows that match an earlier erase_rows call; further ones are not logged"
            _LOGGER.warning(message, is_dropped.sum())
            self._has_dropped_rows = True
        return batch.select_rows(np.flatnonzero(~is_dropped))._replace(columns=batch.columns)

    def _exchange_erasures(self, other: _Stream) -> _Stream:
        """Erase from each stream what the other has erased. Returns `other`, or a changed copy of it."""
        if self._get_overall_state().erasures == other._get_overall_state().erasures:
            return other
        from stream_coreset.summary.erasure.streams import exchange_erasures

        return exchange_erasures(self, other)

    @contextmanager
    def _track_ids(self, batch: PointBatch) -> Iterator[None]:
        """Record the ids of a caller's `batch`, which the block adds. Raises first if they can collide."""
        state = self._get_overall_state()
        if batch.ids is None:
            if state.id_bounds.given:
                state.id_bounds.add_default_ids(self._next_id + len(batch.points))
            yield
        else:
            bounds = self._get_id_bounds().add_given_ids(batch.ids)
            yield
            state.id_bounds = bounds._replace(row_count=self._next_id)

    @property
    def _next_id(self) -> int:
        return self.count + self._get_overall_state().erased_count

    def _get_id_bounds(self) -> IdBounds:
        """Return the bounds of the ids of all rows so far."""
        state = self._get_overall_state()
        if state.has_given_ids and not state.id_bounds.row_count:  # format version 1 stores no bounds
            return IdBounds(row_count=self._next_id)
        return state.id_bounds.add_default_ids(self._next_id)

    def _update_table(self, table: Any, **arguments: Any) -> None:
        """Add a table to a stream that has features. Invalid input raises and changes nothing."""
        from stream_coreset.schema.frames import to_frame

        self._flush_records()
        log, schema = self._inference, self._get_schema()
        if isinstance(table, list | tuple) and not table:
            return
        needs_all_columns = log or self._list_late_columns(get_column_names(table) or ())
        frame = to_frame(table, list(schema.stored_types) if schema and not needs_all_columns else None)
        if not frame.height and not (schema and frame.width):
            return
        if arguments["times"] is None and self.settings.uses_time:
            arguments["times"] = time.time()
        # A key that none of a list's dicts has is null, as it is where only some lack it.
        update, is_sparse = TableUpdate(frame, arguments), is_record_input(table)
        if log is None:
            self._add_update(update, is_sparse)
        else:
            with update_atomically(self):
                self._add_provisional_update(log, update, is_sparse)
        if self._inference is None:
            self._report_late_features(update)

    def _list_late_columns(self, names: Iterable[str]) -> list[str]:
        """Return those of `names` that the stream has seen no value of, and that could be features."""
        from stream_coreset.schema.late_columns import list_late_columns

        late_names = list_late_columns(names, self._get_schema(), self._get_overall_state().feature_options)
        return [name for name in late_names if name not in self._seen_late_columns]

    def _report_late_features(self, update: TableUpdate) -> None:
        """Log a warning, once for each column, if its first values show that it could be a feature."""
        from stream_coreset.schema.late_columns import classify_late_columns, describe_late_features

        names = [
            name for name in self._list_late_columns(update.frame.columns) if name not in update.role_columns
        ]
        is_feature = classify_late_columns(update.frame, names)
        self._seen_late_columns = self._seen_late_columns.union(is_feature)
        if note := describe_late_features(is_feature):
            _LOGGER.warning("%s; sc.convert_stream(stream, add_features=...) adds a feature", note)

    def _prepare_record_buffer(self, record: dict[str, Any]) -> None:
        """Buffer the next dicts that have the keys of `record`, which was just added."""
        schema, capacity, null_keys = self._get_schema(), _MAX_BUFFERED_RECORDS, []
        if self._inference:  # the row that fixes the schema may be invalid under it
            capacity = min(capacity, INFERENCE_ROW_COUNT - 1 - self._next_id)
        else:
            null_keys = self._list_late_columns(map(str, record))
        may_drop_rows = self._get_overall_state().erasures.filters  # `count` includes buffered rows
        if schema and get_metric(self.settings.metric).domain == Domain.ANY and not may_drop_rows:
            self._record_buffer = RecordBuffer(schema, frozenset(record), capacity, null_keys)

    def _flush_records(self) -> None:
        if buffer := self._record_buffer:
            with update_atomically(self):
                self._record_buffer = None
                times = buffer.times if self.settings.uses_time else None
                self._update_table(buffer.records, weights=None, times=times, ids=None)

    def _add_provisional_update(self, log: InferenceLog, update: TableUpdate, is_sparse: bool) -> None:
        if self._get_schema() and not log.updates:
            log.base = None  # which an invalid update may have set
            log.base = copy.deepcopy(self)
        is_last = self._next_id + update.frame.height >= INFERENCE_ROW_COUNT
        is_added = False
        if self._get_schema() and not is_last:
            try:
                self._add_update(update, is_sparse)
                is_added = log.is_schema_stale = True
            except InvalidInput:
                pass  # The rows may fit the schema that is inferred with them. If not, they raise again.
        if not is_added:
            stream = self._replay_log(log, log.infer_schema([update]))
            stream._add_update(update, is_sparse)
            self._replace_contents(stream)
            log.is_schema_stale = False
        if is_last:
            self._inference = None
        else:  # copied, since the caller may reuse the memory
            log.calls.append(
                TableUpdate(update.frame[np.arange(update.frame.height)], copy.deepcopy(update.arguments))
            )

    def _add_update(self, update: TableUpdate, is_sparse: bool, is_replay: bool = False) -> None:
        from stream_coreset.schema.frames import add_omitted_columns
        from stream_coreset.summary.table_input import build_record_batch

        schema, arguments = self._get_schema(), update.arguments
        assert schema
        frame = add_omitted_columns(update.frame, [*schema.stored_types]) if is_sparse else update.frame
        batch = build_record_batch(
            frame,
            schema,
            self.settings,
            arguments["weights"],
            arguments["times"],
            arguments["ids"],
            is_replay,
        )
        with self._track_ids(batch):
            self._add_rows(batch, arguments.get("groups"), is_validated=True)

    def _refresh_schema(self) -> None:
        """Infer a provisional schema from all the rows so far, as a query needs."""
        self._flush_records()
        if (log := self._inference) and log.is_schema_stale:
            with update_atomically(self):
                if (schema := log.infer_schema()) != self._get_schema():
                    self._replace_contents(self._replay_log(log, schema))
                log.is_schema_stale = False

    def _get_picklable_inference(self) -> InferenceLog | None:
        """Return the log, or a new one if it has rows, since those include ignored and excluded columns."""
        self._refresh_schema()
        log = self._inference
        return InferenceLog(log.options) if log and log.updates else log

    def _restart_inference(self) -> None:
        """Discard the logged rows. The input buffer must be empty."""
        if self._get_schema():
            self._inference = start_inference_log(self._get_overall_state())

    def _convert_schema(self, schema: FeatureSchema) -> Self:
        """Return a copy of this stream with `schema`. Its rows have nulls for new columns."""
        from stream_coreset.summary.column_changes import ColumnChange
        from stream_coreset.summary.conversion import apply_conversion

        if schema == self._get_schema():
            return copy.deepcopy(self)
        change = ColumnChange({}, self._get_schema(), schema)
        stream = cast(Self, apply_conversion(cast(Any, self), self.settings, change))
        stream._get_overall_state().feature_options = self._get_overall_state().feature_options
        return stream

    def _replay_log(self, log: InferenceLog, schema: FeatureSchema) -> Self:
        """Return a new stream with `schema` that has the rows of `log` and of its base.

        The rows were already accepted, so a value that `schema` cannot store becomes a null.
        """
        stream = cast(Self, log.base._convert_schema(schema)) if log.base else self._create_empty(schema)
        state = stream._get_overall_state()
        state.erasures, state.feature_options = self._get_overall_state().erasures, log.options
        for call in log.calls:
            if isinstance(call, TableUpdate):
                stream._add_update(call, is_sparse=True, is_replay=True)
            else:
                stream.advance(call)
        return stream

    def _replace_contents(self, stream: Self) -> None:
        vars(self).update(vars(stream), _inference=self._inference)

    def _log_advance(self, seconds: float) -> None:
        # Otherwise the stream itself, which has advanced, becomes the log's base.
        if (log := self._inference) and (log.updates or not self._get_schema()):
            log.calls.append(seconds)


def add_prepared_rows(
    stream: BaseStream,
    rows: RowBatch,
    columns: tuple[str, ...] | None = None,
    groups: list[str | None] | None = None,
) -> None:
    """Add the result of `prepare_rows` for the stream's schema or dimensions, without validating it again.

    `columns` names the coordinates, and `groups` replaces `rows.groups`. The rows must have times if the
    stream has panes or decay.
    """
    schema = stream._get_schema()
    records = RawRecords(schema, rows.records) if schema and rows.records is not None else None
    batch = PointBatch(rows.points, rows.weights, rows.times, rows.ids, columns, records)
    if groups is None and rows.groups is not None:
        groups = rows.groups.to_list()
    # Reading every id to find their bounds would slow down files and topics, which never use default ids.
    bounds = stream._get_id_bounds()
    stream._add_rows(batch, groups, is_validated=True)
    if rows.ids is not None:
        stream._get_overall_state().id_bounds = bounds._replace(row_count=stream._next_id)


def revise_provisional_schema(
    stream: BaseStream, sample: "pl.DataFrame", excluded: Sequence[str], reserved: Iterable[str]
) -> None:
    """Infer the schema of a loaded stream again, if it is provisional. `sample` has the next rows."""
    if (log := stream._inference) and stream.schema:
        options = structs.replace(log.options, exclude_columns=(*log.options.exclude_columns, *excluded))
        schema = revise_schema(stream._get_overall_state(), sample, options, reserved)
        stream._replace_contents(stream._convert_schema(schema))
