"""Decoding of the `ids` of a packed message. A stream keeps few rows, so few ids become Python objects."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_coreset.schema.ids import Id, Indices, LazyIds, TextSlices

_decode_ids = msgspec.msgpack.Decoder(list[Id] | None).decode
_decode_list = msgspec.msgpack.Decoder(list[Any]).decode

# By msgpack's type tag.
_ARRAY_HEADER_BYTES = {0xDC: 3, 0xDD: 5}
_NUMBER_TYPES = {0xCD: ">u2", 0xCE: ">u4", 0xCF: ">u8", 0xD2: ">i4", 0xD3: ">i8"}
_FIXSTR_TAG, _STR8_TAG = 0xA0, 0xD9
_MAX_FIXSTR_LENGTH = 31
_FIRST_NON_ASCII = 0x80


@dataclass(frozen=True)
class IdList(LazyIds):
    """Ids that were decoded to Python objects."""

    values: list[int | str]

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Indices) -> NDArray[Any]:
        ids = [self.values[row] for row in rows.tolist()]
        return np.fromiter(ids, object if str in map(type, ids) else np.int64, len(ids))


@dataclass(frozen=True)
class StringSlices(LazyIds):
    """Ids that are slices of one string."""

    text: str
    starts: NDArray[np.intp]
    stops: NDArray[np.intp]

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, rows: Indices) -> NDArray[Any]:
        slices = map(slice, self.starts[rows].tolist(), self.stops[rows].tolist())
        return np.fromiter(map(self.text.__getitem__, slices), object, len(rows))

    def to_integers_or_texts(self) -> TextSlices:
        return TextSlices(self.text, self.starts, self.stops)


def decode_ids(raw: msgspec.Raw) -> tuple[list[Any] | None, list[int]]:
    """Return the items of the msgpack array `raw`, and the indices of those that are not valid ids."""
    try:
        return _decode_ids(raw) if len(raw) else None, []
    except msgspec.ValidationError:
        items = _decode_list(raw)
        return items, [row for row, item in enumerate(items) if not _is_id(item)]


def view_ids(raw: msgspec.Raw, count: int) -> NDArray[np.int64] | StringSlices | None:
    """Return a view of `count` integers of one width, or of `count` ASCII strings; otherwise None."""
    data = np.frombuffer(raw, np.uint8)
    header_length = _ARRAY_HEADER_BYTES.get(int(data[0])) if len(data) else None
    if not header_length or not count or int.from_bytes(data[1:header_length].tobytes()) != count:
        return None
    items = data[header_length:]
    return (_view_integers if int(items[0]) in _NUMBER_TYPES else _view_strings)(items, count)


def _view_integers(items: NDArray[np.uint8], count: int) -> NDArray[np.int64] | None:
    dtype = np.dtype(_NUMBER_TYPES[int(items[0])])
    width = 1 + dtype.itemsize
    if len(items) != count * width or (items[::width] != items[0]).any():
        return None
    numbers = np.ndarray(count, dtype, items, 1, (width,)).astype(np.int64)
    return None if dtype.kind == "u" and numbers.min() < 0 else numbers


def _view_strings(items: NDArray[np.uint8], count: int) -> StringSlices | None:
    """Find the strings by their tags, the only non-ASCII bytes among ASCII strings shorter than 128."""
    tag_indices = np.flatnonzero(items >= _FIRST_NON_ASCII)
    if len(tag_indices) != count or tag_indices[0] != 0:
        return None
    tags, stops = items[tag_indices], np.append(tag_indices[1:], len(items))
    is_str8 = tags == _STR8_TAG
    starts = tag_indices + 1 + is_str8
    lengths = np.where(is_str8, items.take(starts - 1, mode="clip"), tags - _FIXSTR_TAG)
    if not ((is_str8 | (lengths <= _MAX_FIXSTR_LENGTH)) & (starts + lengths == stops)).all():
        return None
    return StringSlices(items.tobytes().decode("latin-1"), starts, stops)


def _is_id(value: object) -> bool:
    try:
        msgspec.convert(value, Id)
    except msgspec.ValidationError:
        return False
    return True
