"""Default row ids, made from a record's key or its position in the topic."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_coreset.formats.messages.blocks import RowOrigins
from stream_coreset.schema.ids import Indices, LazyIds
from stream_coreset.settings import MAX_ID_LENGTH

_CACHED_INDEX_COUNT = 2**17


class RecordIds(LazyIds):
    """Ids of the form `partition/offset/row`; with `uses_key`, the key of a record that has one row."""

    def __init__(
        self, origins: RowOrigins, row_count: int, messages: Sequence[Any], partition: int, uses_key: bool
    ) -> None:
        self._origins, self._row_count, self._messages = origins, row_count, messages
        self._prefix = f"{partition}/"
        self._uses_key = uses_key

    def __len__(self) -> int:
        return self._row_count

    def take(self, rows: Indices) -> NDArray[Any]:
        origins = self._origins
        is_one_message = len(origins.message_indices) == 1 and origins.kept_indices is None
        if is_one_message and 1 < self._row_count <= _CACHED_INDEX_COUNT:
            offset = self._messages[origins.message_indices[0]].offset
            return np.asarray(
                _to_object_array([f"{self._prefix}{offset}/"]) + _get_index_strings().take(rows)
            )
        message_indices, row_indices, row_counts = origins.locate_rows(rows)
        if len(rows) and row_counts.min() > 1 and row_indices.max() < _CACHED_INDEX_COUNT:
            return self._format_batched_ids(message_indices, row_indices)
        return _to_object_array(self._format_individual_ids(message_indices, row_indices, row_counts))

    def _format_batched_ids(self, message_indices: Indices, row_indices: Indices) -> NDArray[Any]:
        """Concatenate cached strings, which is several times faster than formatting each id."""
        distinct, inverse = np.unique(message_indices, return_inverse=True)
        prefixes = [f"{self._prefix}{self._messages[index].offset}/" for index in distinct.tolist()]
        return np.asarray(_to_object_array(prefixes)[inverse] + _get_index_strings()[row_indices])

    def _format_individual_ids(
        self, message_indices: Indices, row_indices: Indices, row_counts: Indices
    ) -> list[str]:
        messages, prefix = map(self._messages.__getitem__, message_indices.tolist()), self._prefix
        key_flags = ((row_counts == 1) & self._uses_key).tolist()
        return [
            (uses_key and message.key and _decode_key_as_id(message.key))
            or f"{prefix}{message.offset}/{index}"
            for message, index, uses_key in zip(messages, row_indices.tolist(), key_flags, strict=True)
        ]


def decode_key(key: bytes | None) -> str | None:
    """Return a record's key as text, or None if it is absent or not UTF-8."""
    try:
        return None if key is None else key.decode()
    except UnicodeDecodeError:
        return None


def _decode_key_as_id(key: bytes) -> str | None:
    text = decode_key(key)
    return text if text and text.isprintable() and len(text) <= MAX_ID_LENGTH else None


@cache
def _get_index_strings() -> NDArray[Any]:
    return _to_object_array([str(index) for index in range(_CACHED_INDEX_COUNT)])


def _to_object_array(values: list[Any]) -> NDArray[Any]:
    return np.fromiter(values, object, len(values))
