"""Decoding of messages that are arrays of points or packed batches."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_coreset.errors import InvalidInput
from stream_coreset.formats.messages.blocks import (
    MAX_CHUNK_VALUES,
    DecodedBlock,
    DecodeResult,
    MessageRejection,
    RowOrigins,
    check_message_size,
    reject_undecodable,
    strip_prefixes,
)
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.formats.messages.packed import MAX_PACKED_BYTES, MAX_UNPACKED_BYTES
from stream_coreset.formats.messages.packed_ids import IdList, decode_ids, view_ids
from stream_coreset.formats.messages.registry import MESSAGE_FORMATS, Headers
from stream_coreset.schema.ids import Ids, IdSubset
from stream_coreset.settings import MAX_ID_LENGTH
from stream_coreset.storage.arrays import StoredMatrix, unpack_matrix
from stream_coreset.storage.versions import DECODE_ERRORS

_MSGPACK_FLOAT64 = np.dtype([("tag", "u1"), ("value", ">f8")])
_MSGPACK_MAP_TAGS = frozenset((*range(0x80, 0x90), 0xDE, 0xDF))


class _PackedMessage(StoredMatrix, forbid_unknown_fields=True):
    """Unknown fields are errors, since a misspelt `weights` would silently change the results."""

    data: memoryview  # type: ignore[assignment]  # a view of the message, which `bytes` would copy
    weights: bytes | None = None
    times: bytes | None = None
    ids: msgspec.Raw = msgspec.Raw()


class _MessageRows(NamedTuple):
    """All the rows of one message."""

    message_index: int
    points: NDArray[Any]
    weights: bytes | None = None
    times: bytes | None = None
    ids: Any = None

    @property
    def join_key(self) -> tuple[object, ...]:
        """Messages can share a block if this is equal."""
        return self.points.dtype, self.weights is None, self.times is None, self.ids is None


class ArrayDecoder:
    """Decodes points of the layout's dimensions. It applies no rule to their values."""

    def __init__(self, layout: Layout) -> None:
        self._format = MESSAGE_FORMATS[layout.format]
        self._parse = self._format.get_parser(None)
        self._is_msgpack = self._format.codec is msgspec.msgpack
        self._dimensions = dimensions = layout.dimensions
        self._row_type: Any = Annotated[
            list[float], msgspec.Meta(min_length=dimensions, max_length=dimensions)
        ]
        self._decode_single_row = self._format.codec.Decoder(self._row_type).decode
        self._decode_row_list = self._format.codec.Decoder(list[self._row_type]).decode  # type: ignore[name-defined]
        self._decode_packed_message = msgspec.msgpack.Decoder(_PackedMessage).decode
        self._template = np.frombuffer(msgspec.msgpack.encode([0.0] * dimensions), np.uint8)
        header_length = len(self._template) - _MSGPACK_FLOAT64.itemsize * dimensions
        self._tag_indices = np.r_[
            :header_length, header_length : len(self._template) : _MSGPACK_FLOAT64.itemsize
        ]

    def decode(
        self, values: Sequence[bytes | None], headers: Sequence[Headers] | None = None
    ) -> Iterator[DecodeResult]:
        """Yield blocks in message order, with the rejected messages. Tombstones are ignored."""
        chunk_size = max(1, MAX_CHUNK_VALUES // self._dimensions)
        for start in range(0, len(values), chunk_size):
            chunk = strip_prefixes(values[start : start + chunk_size], self._format)
            points = self._decode_float64_arrays(chunk)
            if points is None:
                yield from _coalesce_small_messages(self._decode_individually(chunk, start))
            else:
                yield DecodedBlock(points, RowOrigins(np.arange(start, start + len(chunk))))

    def quote_message(self, value: bytes, headers: Headers) -> bytes:
        """Return `value` if it holds only points. Any other message may hold personal data."""
        if len(value) <= MAX_PACKED_BYTES:
            with suppress(*DECODE_ERRORS):
                if self._is_packed(value):
                    self._decode_packed_message(value)
                    return value
                if len(value) <= MAX_UNPACKED_BYTES:
                    msgspec.convert(self._parse(value, headers), list[float | list[float | None] | None])
                    return value
        return b""

    def _is_packed(self, value: bytes) -> bool:
        return self._is_msgpack and bool(value) and value[0] in _MSGPACK_MAP_TAGS

    def _decode_float64_arrays(self, values: Sequence[Any]) -> NDArray[np.float64] | None:
        """Decode messages that are each one msgpack array of float64; return None if any is not.

        Such messages differ only in the numbers' own bytes, so numpy reads them with no Python float made.
        """
        template = self._template
        if not self._is_msgpack or not all(values) or set(map(len, values)) != {len(template)}:
            return None
        messages = np.frombuffer(b"".join(values), np.uint8).reshape(len(values), len(template))
        if (messages[:, self._tag_indices] != template[self._tag_indices]).any():
            return None
        cells = messages[:, -_MSGPACK_FLOAT64.itemsize * self._dimensions :].view(_MSGPACK_FLOAT64)
        return cells["value"].astype(np.float64)

    def _decode_individually(
        self, values: Sequence[bytes | None], start: int
    ) -> Iterator[DecodeResult | _MessageRows]:
        rows: list[list[float]] = []
        indices: list[int] = []
        for index, value in enumerate(values, start):
            if value is None:
                continue
            is_packed = self._is_msgpack and self._is_packed(value)
            if not is_packed and len(value) <= MAX_UNPACKED_BYTES:
                try:
                    rows.append(self._decode_single_row(value))
                    indices.append(index)
                    continue
                except DECODE_ERRORS:
                    pass
            results = self._decode_multirow_message(index, value, is_packed)
            if rows and not all(isinstance(result, MessageRejection) for result in results):
                yield DecodedBlock(self._build_matrix(rows), RowOrigins(np.array(indices)))
                rows, indices = [], []
            yield from results
        if rows:
            yield DecodedBlock(self._build_matrix(rows), RowOrigins(np.array(indices)))

    def _build_matrix(self, rows: list[Any]) -> NDArray[np.float64]:
        numbers = np.fromiter(chain.from_iterable(rows), np.float64, len(rows) * self._dimensions)
        return numbers.reshape(len(rows), self._dimensions)

    def _decode_multirow_message(
        self, index: int, value: bytes, is_packed: bool
    ) -> Sequence[DecodeResult | _MessageRows]:
        if rejection := check_message_size(
            index, value, MAX_PACKED_BYTES if is_packed else MAX_UNPACKED_BYTES
        ):
            return [rejection]
        try:
            return self._decode_packed(index, value) if is_packed else self._decode_array(index, value)
        except (*DECODE_ERRORS, OverflowError) as error:
            return [reject_undecodable(index, value, self._format.name, error)]

    def _decode_packed(self, index: int, value: bytes) -> Sequence[DecodeResult | _MessageRows]:
        packed = self._decode_packed_message(value)
        points = np.require(unpack_matrix(packed), requirements=["ALIGNED"])
        row_count, dimensions = points.shape
        if row_count and dimensions != self._dimensions:
            # Rows of zero dimensions take no bytes, so their count cannot be trusted.
            rows = range(row_count if dimensions else 1)
            return [
                MessageRejection(index, "dimensions", self._describe_dimension_mismatch(dimensions), rows)
            ]
        # A message this large is never coalesced with another, so its ids need not be a list.
        id_view = view_ids(packed.ids, row_count) if points.size > MAX_CHUNK_VALUES else None
        ids, invalid_rows = decode_ids(packed.ids) if id_view is None else (id_view, [])
        columns = ("weights", packed.weights, 8), ("times", packed.times, 8), ("ids", ids, 1)
        for name, column, length_per_row in columns:
            if column is not None and len(column) != row_count * length_per_row:
                detail = f"{name} does not hold one value for each of the {row_count:,} rows"
                return [MessageRejection(index, "undecodable", detail, range(max(row_count, 1)))]
        message = _MessageRows(index, points, packed.weights, packed.times, ids)
        if invalid_rows:
            detail = f"an id must be a 64-bit integer, or text of at most {MAX_ID_LENGTH} characters"
            return [
                _drop_rows(message, invalid_rows),
                MessageRejection(index, "bad_id", detail, invalid_rows),
            ]
        return [message] if row_count else []

    def _decode_array(self, index: int, value: bytes) -> Sequence[DecodeResult | _MessageRows]:
        try:
            return [_MessageRows(index, self._build_matrix(self._decode_row_list(value)))]
        except DECODE_ERRORS:
            array = self._parse(value, ())
        if not isinstance(array, list):
            hint = " (for objects, omit --dimensions or give --fields)" if isinstance(array, dict) else ""
            raise InvalidInput(f"expected an array, not {type(array).__name__}{hint}")
        rows = array if any(isinstance(row, list) for row in array) else [array]
        valid_rows: dict[int, Any] = {}
        failures: dict[str, tuple[str, list[int]]] = {}
        for row_index, row in enumerate(rows):
            if isinstance(row, list) and len(row) != self._dimensions:
                reason, detail = "dimensions", self._describe_dimension_mismatch(len(row))
            else:
                try:
                    # Not strict, so that a number may be in quotes.
                    valid_rows[row_index] = msgspec.convert(row, self._row_type, strict=False)
                    continue
                except msgspec.ValidationError as error:
                    reason, detail = "undecodable", str(error)
            failures.setdefault(reason, (detail, []))[1].append(row_index)
        rejections = [MessageRejection(index, reason, *failure) for reason, failure in failures.items()]
        if not valid_rows:
            return rejections
        origins = RowOrigins(np.array([index]), np.array([len(rows)]), np.array(list(valid_rows)))
        return [DecodedBlock(self._build_matrix(list(valid_rows.values())), origins), *rejections]

    def _describe_dimension_mismatch(self, dimensions: int) -> str:
        return f"{dimensions:,} dimensions, where the stream has {self._dimensions:,}"


def _coalesce_small_messages(results: Iterable[DecodeResult | _MessageRows]) -> Iterator[DecodeResult]:
    """Join consecutive small messages, since each block has a fixed cost."""
    pending: list[_MessageRows] = []
    value_count = 0
    for result in results:
        if isinstance(result, MessageRejection):
            yield result
            continue
        if pending and not (
            isinstance(result, _MessageRows)
            and result.join_key == pending[0].join_key
            and value_count + result.points.size <= MAX_CHUNK_VALUES
        ):
            yield _concatenate_messages(pending)
            pending, value_count = [], 0
        if isinstance(result, _MessageRows):
            pending.append(result)
            value_count += result.points.size
        else:
            yield result
    if pending:
        yield _concatenate_messages(pending)


def _concatenate_messages(messages: list[_MessageRows]) -> DecodedBlock:
    indices, points, weights, times, ids = zip(*messages, strict=True)
    joined_ids: Ids | None = ids[0]
    if isinstance(ids[0], list):
        joined_ids = IdList(ids[0] if len(ids) == 1 else list(chain.from_iterable(ids)))
    return DecodedBlock(
        points[0] if len(points) == 1 else np.concatenate(points),
        RowOrigins(np.array(indices), np.array(list(map(len, points)))),
        _join_float64_column(weights),
        _join_float64_column(times),
        joined_ids,
    )


def _join_float64_column(pieces: Sequence[Any]) -> NDArray[np.float64] | None:
    return None if pieces[0] is None else np.frombuffer(b"".join(pieces), "<f8")


def _drop_rows(message: _MessageRows, rows: list[int]) -> DecodedBlock:
    block, kept = _concatenate_messages([message]), np.delete(np.arange(len(message.points)), rows)
    weights, times = (None if column is None else column[kept] for column in (block.weights, block.times))
    ids = None if block.ids is None else IdSubset(block.ids, kept)
    return DecodedBlock(message.points[kept], block.origins._replace(kept_indices=kept), weights, times, ids)
