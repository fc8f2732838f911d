"""What a message decoder yields: blocks of rows with their origins, and rejected or skipped messages."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_coreset.formats.messages.packed import MAX_BATCH_BYTES, OVERSIZED_BATCH_MARKER
from stream_coreset.formats.messages.registry import MessageFormat
from stream_coreset.schema.ids import Ids, Indices

if TYPE_CHECKING:
    import polars as pl

# Limits the Python floats alive at once, which keeps them in the CPU cache.
MAX_CHUNK_VALUES = 32_768


class MessageRejection(NamedTuple):
    """Rows of one message that are not counted. An undecodable message counts as one row."""

    message_index: int
    reason: str
    detail: str
    rows: Sequence[int] = range(1)


class SkippedMessages(NamedTuple):
    """Change events that add no row, such as updates and deletes."""

    message_count: int


class RowOrigins(NamedTuple):
    """The message that each row of a block came from, resolved only for the rows asked about."""

    message_indices: Indices
    row_counts: Indices | None = None  # of each message; None if each has one row
    kept_indices: Indices | None = None  # the rows that the block holds, if the decoder dropped some

    def locate_rows(self, rows: Indices) -> tuple[Indices, Indices, Indices]:
        """Return each row's message index, its index in that message, and that message's row count."""
        rows = rows if self.kept_indices is None else self.kept_indices[rows]
        if self.row_counts is None:
            return self.message_indices[rows], np.zeros_like(rows), np.ones_like(rows)
        ends = np.cumsum(self.row_counts)
        positions = np.searchsorted(ends, rows, "right")
        row_counts = self.row_counts[positions]
        return self.message_indices[positions], rows - ends[positions] + row_counts, row_counts

    def broadcast_to_rows(self, by_message: NDArray[Any]) -> NDArray[Any]:
        """Return, for each row, its message's value."""
        values = by_message[self.message_indices]
        values = values if self.row_counts is None else np.repeat(values, self.row_counts)
        return values if self.kept_indices is None else values[self.kept_indices]

    def build_rejections(self, rows: Indices, reason: str, detail: str) -> list[MessageRejection]:
        """Return one rejection for each message that holds any of `rows`."""
        message_indices, row_indices, _ = self.locate_rows(rows)
        by_message: dict[int, list[int]] = {}
        for message_index, row_index in zip(message_indices.tolist(), row_indices.tolist(), strict=True):
            by_message.setdefault(message_index, []).append(row_index)
        return [MessageRejection(index, reason, detail, indices) for index, indices in by_message.items()]


class DecodedBlock(NamedTuple):
    """Rows that have not been validated: `points` for array messages, or a `frame` for objects."""

    points: NDArray[Any] | None
    origins: RowOrigins
    weights: NDArray[np.float64] | None = None
    times: NDArray[np.float64] | None = None
    ids: Ids | None = None
    frame: "pl.DataFrame | None" = None

    @property
    def row_count(self) -> int:
        return len(self.origins.message_indices if self.points is None else self.points)


DecodeResult = DecodedBlock | MessageRejection | SkippedMessages


def strip_prefixes(values: Sequence[Any], message_format: MessageFormat) -> Sequence[Any]:
    """Strip the framing of all `values` if the first has any. The format's parser handles the other cases."""
    strip = message_format.strip_prefix
    if strip is None or not values[0] or strip(values[0]) is values[0]:
        return values
    return [value and strip(value) for value in values]


def check_message_size(index: int, value: bytes, max_bytes: int) -> MessageRejection | None:
    """Return the rejection of a message that is over `max_bytes`, or whose batch was too large to expand."""
    if value is OVERSIZED_BATCH_MARKER:
        detail = f"the message's compressed batch expands past {MAX_BATCH_BYTES:,} bytes"
        return MessageRejection(index, "oversized", detail)
    if len(value) > max_bytes:
        return MessageRejection(
            index, "oversized", f"the message has {len(value):,} bytes, over {max_bytes:,}"
        )
    return None


def reject_undecodable(index: int, value: bytes, format_name: str, error: Exception) -> MessageRejection:
    """Return the rejection of a message that raised `error`, with the format that it seems to have."""
    has_prefix = value[:1] == b"\0"
    likely = format_name
    if (value[5:6] if has_prefix else value[:1]) in (b"[", b"{"):
        likely = "json"
    elif has_prefix and format_name != "protobuf":
        likely = "avro"
    hint = "" if likely == format_name else f" (is it --format {likely}?)"
    return MessageRejection(index, "undecodable", f"not points in {format_name}{hint}: {error}")
