"""Validation of the ids that callers give, and the default ids."""

from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_coreset.errors import InvalidInput
from stream_coreset.schema.ids import Id, Ids, Indices, LazyIds, TextSlices, validate_id
from stream_coreset.settings import MAX_ID_LENGTH

_FIRST_SURROGATE = 0xD800
_StringId = Annotated[str, msgspec.Meta(max_length=MAX_ID_LENGTH)]


@dataclass(frozen=True)
class SequentialIds(LazyIds):
    """The integers from `first` on."""

    first: int
    count: int

    def __len__(self) -> int:
        return self.count

    def take(self, rows: Indices) -> NDArray[Any]:
        return rows + self.first


@dataclass(frozen=True, eq=False)
class _StringIds(LazyIds):
    values: NDArray[np.str_] | list[Any]

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Indices) -> NDArray[Any]:
        if isinstance(self.values, list):
            return np.fromiter(map(self.values.__getitem__, rows.tolist()), object, len(rows))
        return self.values.take(rows).astype(object)

    def to_integers_or_texts(self) -> TextSlices:
        return TextSlices.from_texts(self.values if isinstance(self.values, list) else self.values.tolist())


def validate_ids(ids: Any) -> Ids:
    """Convert one id or a sequence of ids. Raises `InvalidInput` for an id of a wrong type or size."""
    if isinstance(ids, LazyIds):
        return ids
    if not isinstance(ids, list):
        array = np.atleast_1d(np.asarray(ids) if hasattr(ids, "__array__") else np.asarray(ids, object))
        if array.ndim > 1:
            raise InvalidInput(f"ids must have one value for each point, not shape {array.shape}")
        if array.dtype.kind in "iu" and array.dtype != np.uint64:
            return array.astype(np.int64, copy=False)
        is_short_text = array.dtype.kind == "U" and array.itemsize <= 4 * MAX_ID_LENGTH
        if is_short_text and np.ascontiguousarray(array).view(np.uint32).max(initial=0) < _FIRST_SURROGATE:
            return _StringIds(array)
        ids = array.tolist()
    return _convert_id_list(ids)


def _convert_id_list(ids: list[Any]) -> Ids:
    is_text = bool(ids) and isinstance(ids[0], str)
    id_list_type: Any = list[_StringId] if is_text else list[Id]
    try:
        values: list[Any] = msgspec.convert(ids, id_list_type)
        msgspec.msgpack.encode(values)  # an unpaired surrogate could not be saved
        if is_text:
            return _StringIds(values)
    except (msgspec.ValidationError, UnicodeError):
        values = [validate_id(value) for value in ids]
    return np.array(values, object if str in set(map(type, values)) else np.int64)


def has_integer_ids(ids: Ids) -> bool:
    """Return whether any of the non-empty `ids` is an integer. `LazyIds` are all of one type."""
    if isinstance(ids, LazyIds):
        ids = ids.take(np.zeros(1, np.int64))
    return ids.dtype != object or not all(isinstance(value, str) for value in ids)
