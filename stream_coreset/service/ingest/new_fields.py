"""Detection of fields that had no value in the sample from which a stream's features were inferred."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from stream_coreset.errors import Unreachable
from stream_coreset.formats.messages.envelopes import MAX_DEPTH, unwrap_record, unwrap_unions
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.formats.messages.registry import MESSAGE_FORMATS, RegistryParser
from stream_coreset.service.ingest.layout_inference import MAX_IGNORED_COLUMNS
from stream_coreset.service.ingest.row_reader import Message
from stream_coreset.storage.versions import DECODE_ERRORS

# Decoding skips unknown fields, so a few messages of each poll are parsed again in full.
_MESSAGES_PER_POLL = 8
_MAX_MESSAGE_BYTES = 2**16
# Bounds the report for a topic that uses data as keys.
_MAX_FIELD_COUNT, _MAX_PATH_LENGTH = 20, 200


class NewFieldMonitor:
    """Remembers the first fields that messages had, and that the stream's schema did not."""

    def __init__(self, registry_parser: RegistryParser | None) -> None:
        self._registry_parser = registry_parser
        self._paths: list[str] = []

    def inspect_messages(self, layout: Layout, messages: Sequence[Message]) -> list[str]:
        """Return the new fields in a sample of `messages` that no earlier call returned."""
        if len(self._paths) >= _MAX_FIELD_COUNT or (known_paths := _list_known_paths(layout)) is None:
            return []
        parse = MESSAGE_FORMATS[layout.format].get_parser(self._registry_parser)
        paths: dict[str, None] = {}
        for message in messages[:: -(len(messages) // _MESSAGES_PER_POLL + 1)]:
            if message.value and len(message.value) <= _MAX_MESSAGE_BYTES:
                with suppress(*DECODE_ERRORS, Unreachable):
                    if isinstance(parsed := parse(message.value, message.headers), dict):
                        paths |= dict.fromkeys(
                            _iterate_paths(unwrap_unions(unwrap_record(parsed).row), "", 1)
                        )
        known_paths.update(self._paths)
        new_paths = [
            p for p in paths if p not in known_paths and p.isprintable() and len(p) <= _MAX_PATH_LENGTH
        ]
        del new_paths[_MAX_FIELD_COUNT - len(self._paths) :]
        self._paths = [*self._paths, *new_paths]
        return new_paths

    def list_fields(self, layout: Layout) -> list[str]:
        """Return the fields found so far that `layout` still neither uses nor excludes."""
        known_paths = _list_known_paths(layout) if self._paths else None
        return [] if known_paths is None else [path for path in self._paths if path not in known_paths]


def _list_known_paths(layout: Layout) -> set[str] | None:
    """Return None if the user chose the features, or the schema does not list every ignored column."""
    schema, options = layout.schema, layout.feature_options
    if schema is None or options is None or options.features or len(schema.ignored) >= MAX_IGNORED_COLUMNS:
        return None
    ignored = (name for name, reason in schema.ignored.items() if reason != "empty")
    return {"", *layout.paths, *ignored, *options.exclude_columns, *chain(*layout.former_names.values())}


def _iterate_paths(record: dict[Any, Any], prefix: str, depth: int) -> Iterator[str]:
    for key, value in record.items():
        if isinstance(value, dict) and depth < MAX_DEPTH:
            yield from _iterate_paths(value, f"{prefix}{key}.", depth + 1)
        elif value is not None and value != "":
            yield f"{prefix}{key}"
