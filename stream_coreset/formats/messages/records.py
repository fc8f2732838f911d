"""Decoding of messages that are objects: one row each, as named columns."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, compress
from typing import Any

import msgspec
import numpy as np
import polars as pl

from stream_coreset.formats.messages.blocks import (
    MAX_CHUNK_VALUES,
    DecodedBlock,
    DecodeResult,
    MessageRejection,
    RowOrigins,
    SkippedMessages,
    check_message_size,
    reject_undecodable,
    strip_prefixes,
)
from stream_coreset.formats.messages.envelopes import unwrap_record
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.formats.messages.packed import MAX_UNPACKED_BYTES
from stream_coreset.formats.messages.registry import MESSAGE_FORMATS, Headers, RegistryParser
from stream_coreset.formats.messages.typed_fields import TypedFieldDecoder
from stream_coreset.schema.frames import build_column
from stream_coreset.schema.labels import is_valid_text
from stream_coreset.storage.versions import DECODE_ERRORS

FieldValues = tuple[Any, ...]  # the value of each of the layout's paths; None where it is absent

_Scalar = int | float | str | bool | None
_Number = float | str | bool | None
_Vector = list[float] | str | None
# Each chunk has a fixed cost in Polars calls, which wide rows must share too.
_MIN_CHUNK_MESSAGES = 64
# Validating and sampling a block has a larger fixed cost, so consecutive chunks are joined.
_CHUNKS_PER_BLOCK = 16


class RecordDecoder:
    """Decodes the fields that a layout names. It applies no rule to their values.

    Plain messages take a typed decoder that skips all other fields. The rest are parsed whole and unwrapped.
    """

    def __init__(self, layout: Layout, registry_parser: RegistryParser | None = None) -> None:
        self._layout, self._paths = layout, layout.paths
        self._format = MESSAGE_FORMATS[layout.format]
        self._parse = self._format.get_parser(registry_parser)
        self._types = _choose_field_types(layout)
        codec = self._format.codec
        is_typed = codec is not None and TypedFieldDecoder.supports_paths(self._paths)
        self._typed = TypedFieldDecoder(codec, self._types) if is_typed else None
        self._former_names = {
            i: layout.former_names[path] for i, path in enumerate(self._paths) if path in layout.former_names
        }
        # A null here may be a value that the typed decoder misses: in a union wrapper, under a dotted key or
        # under a former name.
        self._recheck_indices = [
            i for i, path in enumerate(self._paths) if i == 0 or "." in path or i in self._former_names
        ]
        self._label_indices = [
            i for i, p in enumerate(self._paths) if p in (layout.id_field, layout.group_by)
        ]
        # These are read only as numbers, so their values' own types need no inspection.
        self._number_paths = {path for path, kind in self._types.items() if kind is _Number}
        self._number_paths -= {condition.column for condition in layout.filters}
        self._keeps_updates = layout.keeps_updates

    def decode(
        self, values: Sequence[bytes | None], headers: Sequence[Headers] | None = None
    ) -> Iterator[DecodeResult]:
        """Yield blocks in message order, with the rejected and skipped messages. Tombstones are ignored."""
        chunk_size = max(_MIN_CHUNK_MESSAGES, MAX_CHUNK_VALUES // self._layout.dimensions)
        pending: list[DecodedBlock] = []
        for start in range(0, len(values), chunk_size):
            for result in self._decode_chunk(values[start : start + chunk_size], start, headers):
                if not isinstance(result, DecodedBlock):
                    yield result
                    continue
                if pending and (len(pending) == _CHUNKS_PER_BLOCK or not _can_join(pending[0], result)):
                    yield _join_blocks(pending)
                    pending = []
                pending.append(result)
        if pending:
            yield _join_blocks(pending)

    def quote_message(self, value: bytes, headers: Headers) -> bytes:
        """Return the fields that the stream reads, as JSON. Other fields may be personal data."""
        row = self._decode_untyped(0, value, headers)
        if isinstance(row, MessageRejection | SkippedMessages):
            return b""
        # An object may hold fields that the stream never selected.
        fields = {
            p: v for p, v in zip(self._paths, row, strict=True) if v is not None and not _has_objects(v)
        }
        with suppress(TypeError, ValueError, OverflowError):
            return msgspec.json.encode(fields)
        return b""

    def _decode_chunk(
        self, values: Sequence[Any], start: int, headers: Sequence[Headers] | None
    ) -> Iterator[DecodeResult]:
        indices = np.arange(start, start + len(values))
        if _has_none(values):
            is_present = [value is not None for value in values]
            indices, values = indices[is_present], list(compress(values, is_present))
        columns, untyped_positions = self._decode_typed(values)
        if untyped_positions:
            rows: list[Any] = list(zip(*columns, strict=True))
            for position in untyped_positions:
                index = int(indices[position])
                rows[position] = self._decode_untyped(
                    index, values[position], headers[index] if headers else ()
                )
            yield from (row for row in rows if isinstance(row, MessageRejection | SkippedMessages))
            is_row = [type(row) is tuple for row in rows]
            columns, indices = list(zip(*compress(rows, is_row), strict=True)), indices[is_row]
        if len(indices):
            frame = pl.DataFrame(list(map(self._build_column, self._paths, columns)))
            yield DecodedBlock(None, RowOrigins(indices), frame=frame)

    def _decode_typed(self, values: Sequence[bytes]) -> tuple[list[Sequence[Any]], Sequence[int]]:
        """Return the cells of each path, and the positions of the rows that need untyped decoding instead."""
        if self._typed is None or not values or max(map(len, values)) > MAX_UNPACKED_BYTES:
            return [(None,) * len(values)] * len(self._paths), range(len(values))
        columns = self._typed.decode_columns(strip_prefixes(values, self._format))
        positions: set[int] = set()
        for cells in map(columns.__getitem__, self._recheck_indices):
            if _has_none(cells):
                positions.update([position for position, cell in enumerate(cells) if cell is None])
        return columns, sorted(positions)

    def _decode_untyped(
        self, index: int, value: bytes, headers: Headers
    ) -> FieldValues | MessageRejection | SkippedMessages:
        if rejection := check_message_size(index, value, MAX_UNPACKED_BYTES):
            return rejection
        try:
            message = self._parse(value, headers)
            if not isinstance(message, dict):
                raise ValueError(f"expected an object, not {type(message).__name__}")
            record = unwrap_record(message)
        except DECODE_ERRORS as error:
            return reject_undecodable(index, value, self._layout.format, error)
        if not record.is_insert and not (self._keeps_updates and record.row):
            return SkippedMessages(1)
        row = list(map(record.get_field, self._paths))
        for position, names in self._former_names.items():
            if row[position] is None:
                row[position] = next((v for v in map(record.get_field, names) if v is not None), None)
        for position in self._label_indices:
            label = row[position]
            if isinstance(label, dict | list) or (isinstance(label, str) and not is_valid_text(label)):
                row[position] = None
        return tuple(row)

    def _build_column(self, path: str, values: Sequence[Any]) -> pl.Series:
        with suppress(TypeError, ValueError, OverflowError):
            if path in self._number_paths:
                return pl.Series(path, values, pl.Float64)
            if self._types[path] is _Vector and set(map(type, values)) == {list}:
                (length,) = set(map(len, values))
                numbers = np.fromiter(chain.from_iterable(values), np.float64, len(values) * length)
                return pl.Series(path, numbers.reshape(len(values), -1))
        column = build_column(path, values)
        if path == self._layout.id_field and column.dtype == pl.String:
            is_mixed = not {int, float}.isdisjoint(map(type, values))
            return pl.Series(path, values, pl.Object) if is_mixed else column
        return column


def _has_none(cells: Sequence[Any]) -> bool:
    return not all(cells) and None in cells  # `all` is several times faster than the comparisons of `in`


def _can_join(first: DecodedBlock, second: DecodedBlock) -> bool:
    assert first.frame is not None and second.frame is not None
    return first.frame.dtypes == second.frame.dtypes and pl.Object not in first.frame.dtypes


def _join_blocks(blocks: Sequence[DecodedBlock]) -> DecodedBlock:
    if len(blocks) == 1:
        return blocks[0]
    origins = RowOrigins(np.concatenate([block.origins.message_indices for block in blocks]))
    frames = [block.frame for block in blocks if block.frame is not None]
    return DecodedBlock(None, origins, frame=pl.concat(frames, rechunk=True))


def _has_objects(value: Any) -> bool:
    return isinstance(value, dict) or (
        isinstance(value, list) and not {dict, list}.isdisjoint(map(type, value))
    )


def _choose_field_types(layout: Layout) -> dict[str, Any]:
    """Return the type that each path is expected to hold. Other values fall back to untyped decoding."""
    stored_types = {"number": _Number, "vector": _Vector, "text": _Scalar, "time": Any}
    types: dict[str | None, Any] = {layout.weight_field: _Number}
    types |= dict.fromkeys(layout.fields, _Vector if layout.is_embedding else _Number)
    if layout.schema is not None:
        types |= {name: stored_types[kind] for name, kind in layout.schema.stored_types.items()}
    types |= {layout.time_field: Any} | dict.fromkeys((layout.id_field, layout.group_by), _Scalar)
    return {path: types.get(path, _Scalar) for path in layout.paths}
