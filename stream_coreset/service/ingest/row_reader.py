"""Kafka records to valid rows: decoding, the record's own key and timestamp, then `prepare_rows`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_coreset.formats.messages.arrays import ArrayDecoder
from stream_coreset.formats.messages.blocks import DecodedBlock, MessageRejection, RowOrigins, SkippedMessages
from stream_coreset.formats.messages.layout import KEY_FIELD, OFFSET_FIELD
from stream_coreset.formats.messages.registry import MESSAGE_FORMATS, Headers, RegistryParser
from stream_coreset.schema.filters import evaluate_filters
from stream_coreset.schema.labels import normalize_label
from stream_coreset.schema.pipeline import prepare_rows
from stream_coreset.schema.row_batch import PreparedRows
from stream_coreset.service.ingest.row_ids import RecordIds, decode_key
from stream_coreset.settings import MAX_GROUP_LENGTH
from stream_coreset.storage.snapshots import StreamDefinition

if TYPE_CHECKING:
    from stream_coreset.formats.messages.records import RecordDecoder


class Message(NamedTuple):
    """The attributes that are read from a Kafka record. Any object that has them will do."""

    offset: int
    value: bytes | None
    key: bytes | None = None
    timestamp: int = -1  # Unix milliseconds; negative if the record has none
    headers: Headers = ()


class PreparedBlock(NamedTuple):
    """The valid rows of one decoded block, with the group of each."""

    rows: PreparedRows
    groups: list[str | None] | None
    origins: RowOrigins


@dataclass
class ExcludedRows:
    """What `RowReader.read_blocks` left out."""

    rejections: list[MessageRejection] = field(default_factory=list)
    filtered_count: int = 0
    skipped_count: int = 0


class RowReader:
    """Reads one partition's records as the stream's definition says."""

    def __init__(
        self, definition: StreamDefinition, partition: int, registry_parser: RegistryParser | None = None
    ) -> None:
        self._layout = layout = definition.layout
        layout.validate_message_fields()
        self._schema = layout.build_row_schema(definition.settings)
        self._partition = partition
        self._key_filters = [condition for condition in layout.filters if condition.column == KEY_FIELD]
        self.uses_registry = MESSAGE_FORMATS[layout.format].needs_registry
        self._decoder: ArrayDecoder | RecordDecoder
        if layout.reads_objects:
            from stream_coreset.formats.messages import records  # which imports Polars

            self._decoder = records.RecordDecoder(layout, registry_parser)
        else:
            self._decoder = ArrayDecoder(layout)

    def read_blocks(self, messages: Sequence[Message], excluded: ExcludedRows) -> Iterator[PreparedBlock]:
        """Yield the valid rows in order, and record the others in `excluded`."""
        values = list(map(attrgetter("value"), messages))
        metadata = _RecordMetadata(messages)
        if self._key_filters:
            tombstone_count, matches = values.count(None), self._match_keys(metadata)
            values = [value if match else None for value, match in zip(values, matches, strict=True)]
            excluded.filtered_count += values.count(None) - tombstone_count
        headers = [message.headers for message in messages] if self.uses_registry else None
        for result in self._decoder.decode(values, headers):
            if isinstance(result, MessageRejection):
                excluded.rejections.append(result)
            elif isinstance(result, SkippedMessages):
                excluded.skipped_count += result.message_count
            else:
                yield self._prepare_block(result, metadata, excluded)

    def quote_message(self, message: Message, reason: str) -> bytes:
        """Return the part of a rejected message that the stream reads, for the rejected topic."""
        if message.value is None or reason in ("undecodable", "oversized"):
            return b""
        return self._decoder.quote_message(message.value, message.headers if self.uses_registry else ())

    def _match_keys(self, metadata: "_RecordMetadata") -> list[bool]:
        import polars as pl

        keys = pl.Series(KEY_FIELD, metadata.key_labels.tolist(), pl.String)
        return list(evaluate_filters(self._key_filters, keys.to_frame()).tolist())

    def _prepare_block(
        self, block: DecodedBlock, metadata: "_RecordMetadata", excluded: ExcludedRows
    ) -> PreparedBlock:
        layout, origins, times, ids = self._layout, block.origins, block.times, block.ids
        if times is None and self._schema.uses_time and layout.time_field is None:
            times = origins.broadcast_to_rows(metadata.times)
        if ids is None or layout.id_field in (KEY_FIELD, OFFSET_FIELD):
            # A key that names a group is shared by many rows, so it is no id unless asked for.
            uses_key = layout.id_field == KEY_FIELD or (not layout.id_field and layout.group_by != KEY_FIELD)
            ids = RecordIds(origins, block.row_count, metadata.messages, self._partition, uses_key)
        rows = prepare_rows(
            self._schema, block.frame, points=block.points, weights=block.weights, times=times, ids=ids
        )
        excluded.filtered_count += rows.filtered_count
        for reason, detail, indices, _ in rows.rejections:
            excluded.rejections += origins.build_rejections(indices, reason, f"the row {detail}")
        if layout.group_by == KEY_FIELD:
            return self._group_by_key(rows, origins, metadata, excluded)
        return PreparedBlock(
            rows, None if rows.batch.groups is None else rows.batch.groups.to_list(), origins
        )

    def _group_by_key(
        self, rows: PreparedRows, origins: RowOrigins, metadata: "_RecordMetadata", excluded: ExcludedRows
    ) -> PreparedBlock:
        """Name the groups once for each message, since a packed message has thousands of rows."""
        groups, indices = origins.broadcast_to_rows(metadata.key_labels), rows.batch.indices
        groups = groups if len(indices) == len(groups) else groups[indices]
        is_valid = metadata.has_valid_key
        if not is_valid.all() and not (is_valid := origins.broadcast_to_rows(is_valid)[indices]).all():
            detail = f"the record's key is not UTF-8 text of at most {MAX_GROUP_LENGTH} characters"
            excluded.rejections += origins.build_rejections(indices[~is_valid], "bad_group", detail)
            rows, groups = rows.select_rows(np.flatnonzero(is_valid)), groups[is_valid]
        return PreparedBlock(rows, groups.tolist(), origins)


class _RecordMetadata:
    """The keys and timestamps of a poll's records, as arrays that are built on first use."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self.messages = messages

    @cached_property
    def times(self) -> NDArray[np.float64]:
        milliseconds = np.fromiter(map(attrgetter("timestamp"), self.messages), np.int64, len(self.messages))
        return np.where(milliseconds < 0, np.nan, milliseconds / 1000)

    @cached_property
    def key_labels(self) -> NDArray[Any]:
        keys = list(map(attrgetter("key"), self.messages))
        labels = {key: normalize_label(decode_key(key)) for key in set(keys)}
        return np.fromiter(map(labels.__getitem__, keys), object, len(keys))

    @cached_property
    def has_valid_key(self) -> NDArray[np.bool_]:
        """An absent or blank key is valid: its rows are in no group."""
        keys = list(map(attrgetter("key"), self.messages))
        texts = {key: decode_key(key) for key in set(keys) if key}
        invalid = {key for key, text in texts.items() if text is None or len(text.strip()) > MAX_GROUP_LENGTH}
        return ~np.fromiter(map(invalid.__contains__, keys), np.bool_, len(keys))
