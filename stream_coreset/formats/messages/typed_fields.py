"""Typed decoding of the selected fields of object messages, straight to columns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import astuple

from stream_coreset.formats.messages.envelopes import ENVELOPE_KEYS
from stream_coreset.storage.versions import DECODE_ERRORS

# By key: the type of a field, or the tree of a nested object.
_FieldTree = dict[str, Any]


class TypedFieldDecoder:
    """Decodes the dotted paths in `types` with msgspec's `codec`, which skips all other fields."""

    def __init__(self, codec: Any, types: Mapping[str, Any]) -> None:
        self._paths = list(types)
        self._tree: _FieldTree = {}
        for path, field_type in types.items():
            *parents, key = path.split(".")
            branch = self._tree
            for parent in parents:
                branch = branch.setdefault(parent, {})
            branch[key] = field_type
        # An envelope's keys hold no numbers, so this type makes the decoder fail on every envelope.
        record_type = _define_struct(self._tree | dict.fromkeys(ENVELOPE_KEYS, int))
        self._decode_record, self._null_record = codec.Decoder(record_type).decode, record_type()

    @staticmethod
    def supports_paths(paths: Sequence[str]) -> bool:
        """Return whether msgspec can name every path, and none is an envelope's key or inside another."""
        return all(
            path.isprintable() and not set(path) & set('"\\') and path.partition(".")[0] not in ENVELOPE_KEYS
            for path in paths
        ) and {path[:end] for path in paths for end, mark in enumerate(path) if mark == "."}.isdisjoint(paths)

    def decode_columns(self, values: Sequence[bytes]) -> list[Sequence[Any]]:
        """Return the cells of each path. A message that does not fit the types has None in every column."""
        records: list[Any] = []
        remaining = iter(values)
        while len(records) < len(values):
            try:
                records.extend(map(self._decode_record, remaining))
            except DECODE_ERRORS:
                records.append(self._null_record)
        columns = dict(_transpose_records(records, self._tree, ""))
        return [columns[path] for path in self._paths]


def _define_struct(tree: _FieldTree) -> type:
    members, keys = [], {}
    for index, (key, member) in enumerate(tree.items()):
        name = f"field_{index}"
        keys[name] = key
        if isinstance(member, dict):
            nested_type = _define_struct(member)
            members.append((name, nested_type, nested_type()))
        else:
            members.append((name, member, None))
    return msgspec.defstruct("Record", members, rename=keys, frozen=True, gc=False)


def _transpose_records(
    records: Sequence[Any], tree: _FieldTree, prefix: str
) -> Iterator[tuple[str, Sequence[Any]]]:
    """Yield the path and the cells of each field in `tree`. Members after those are not read."""
    for (key, member), cells in zip(tree.items(), zip(*map(astuple, records), strict=True), strict=False):
        if isinstance(member, dict):
            yield from _transpose_records(cells, member, f"{prefix}{key}.")
        else:
            yield prefix + key, cells
