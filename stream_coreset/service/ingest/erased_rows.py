"""Recognising erased rows when their messages are read again, by ingest or by a label worker."""

from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from stream_coreset.formats.messages.layout import KEY_FIELD, OFFSET_FIELD, Layout
from stream_coreset.geometry.jit import Floats, Mask
from stream_coreset.schema.ids import IdSubset, TextSlices
from stream_coreset.schema.labels import normalize_label
from stream_coreset.service.ingest.row_ids import RecordIds, decode_key
from stream_coreset.service.ingest.row_reader import Message, PreparedBlock, RowReader
from stream_coreset.summary.erasure.filters import match_erased_filters
from stream_coreset.summary.erasure.offset_ids import derive_topic_tag
from stream_coreset.summary.erasure.registry import ErasureRegistry, SetName
from stream_coreset.summary.tables import build_point_frame


def select_topic_tag(layout: Layout, topic_id: str) -> str | None:
    """Return the tag of the topic's default ids, or None if the rows have ids of their own."""
    has_default_ids = layout.id_field in (None, KEY_FIELD, OFFSET_FIELD)
    return derive_topic_tag(topic_id) if has_default_ids and topic_id else None


class ErasedRowFinder:
    """Finds the erased rows in the `messages` of one poll."""

    def __init__(
        self, registry: ErasureRegistry, layout: Layout, topic_id: str, messages: Sequence[Message]
    ) -> None:
        self._registry, self._layout, self._messages = registry, layout, messages
        self._topic_tag = select_topic_tag(layout, topic_id)

    def match_rows(self, block: PreparedBlock) -> Mask:
        """Return which rows have an erased id, or match an erased filter and are from before the erasure."""
        batch, registry = block.rows.batch, self._registry
        is_erased = np.zeros(len(batch), np.bool_)
        if batch.ids is not None and registry.has_hashes("ids"):
            candidates, source = None, batch.ids
            while isinstance(source, IdSubset):
                source = source.source
            if isinstance(source, RecordIds):  # formatting every default id would take longer than ingesting
                is_candidate = self._is_candidate_message
                if is_candidate[block.origins.message_indices].any():
                    candidates = np.flatnonzero(block.origins.broadcast_to_rows(is_candidate)[batch.indices])
                else:
                    candidates = np.empty(0, np.int64)
            is_erased = registry.match_ids(batch.ids, self._topic_tag, candidates)
        if registry.filters and len(batch):
            times = block.origins.broadcast_to_rows(self._record_times)[batch.indices]
            times = times if batch.times is None else np.fmin(times, batch.times)
            if not times.min() > max(registry.filters.values()):
                frame = batch.records
                frame = build_point_frame(batch.points, self._layout.columns) if frame is None else frame
                is_erased |= match_erased_filters(registry.filters, frame, times)
        return is_erased

    def drop_rows(self, block: PreparedBlock) -> PreparedBlock:
        """Return `block` without the rows of `match_rows`. The stream itself drops erased groups."""
        if not (is_erased := self.match_rows(block)).any():
            return block
        groups = None if block.groups is None else list(compress(block.groups, ~is_erased))
        return block._replace(rows=block.rows.select_rows(np.flatnonzero(~is_erased)), groups=groups)

    def match_groups(self, block: PreparedBlock) -> Mask:
        """Return which rows are of an erased group."""
        if block.groups is None or not self._registry.has_hashes("groups"):
            return np.zeros(len(block.rows.batch), np.bool_)
        erased_names = {name for name in set(block.groups) if self._is_erased("groups", name)}
        return np.fromiter(map(erased_names.__contains__, block.groups), np.bool_, len(block.groups))

    def has_erased_key(self, message: Message) -> bool:
        """Return whether the record's key is an erased id or group name."""
        key = decode_key(message.key)
        return self._is_erased("ids", key) or self._is_erased("groups", normalize_label(key))

    def quote_message(self, reader: RowReader, message: Message, reason: str) -> bytes:
        """Return the `reader`'s quote of a rejected message, or nothing if it may hold an erased row."""
        layout, quote = self._layout, reader.quote_message(message, reason)
        # The quote of an array holds many rows, which are not decoded again.
        if not quote or not layout.reads_objects or self.has_erased_key(message):
            return b""
        fields: dict[str | None, Any] = msgspec.json.decode(quote)
        row_id, group = fields.get(layout.id_field), normalize_label(fields.get(layout.group_by))
        is_erased = (
            self._is_erased("ids", row_id.strip() if isinstance(row_id, str) else normalize_label(row_id))
            or self._is_erased("groups", group)
            or self._matches_filter(fields)
        )
        return b"" if is_erased else quote

    def _matches_filter(self, fields: dict[Any, Any]) -> bool:
        if not self._registry.filters or not fields:
            return False
        import polars as pl

        frame = pl.DataFrame([pl.Series(name, [normalize_label(v)], pl.String) for name, v in fields.items()])
        return bool(match_erased_filters(self._registry.filters, frame, np.full(1, np.nan))[0])

    def _is_erased(self, kind: SetName, text: str | None) -> bool:
        return text is not None and bool(self._registry.match_texts(kind, [text])[0])

    @cached_property
    def _is_candidate_message(self) -> Mask:
        """Which messages have the offset or the key of an erased id, with a few false positives."""
        messages, is_candidate = self._messages, np.zeros(len(self._messages), np.bool_)
        offsets = np.fromiter(map(attrgetter("offset"), messages), np.int64, len(messages))
        is_candidate[self._registry.find_candidates(offsets)] = True
        if any(keys := list(map(attrgetter("key"), messages))):
            texts = TextSlices.from_texts([key.decode(errors="replace") if key else "" for key in keys])
            is_candidate[self._registry.find_candidates(texts)] = True
        return is_candidate

    @cached_property
    def _record_times(self) -> Floats:
        """Unix seconds; negative for a record with no timestamp, which every filter therefore covers."""
        return np.fromiter(map(attrgetter("timestamp"), self._messages), np.int64, len(self._messages)) / 1000
