"""Exports: a summary file with one more field, `export`, that describes the live stream it came from."""

from typing import Any

import msgspec

from stream_coreset.errors import CorruptData
from stream_coreset.storage.checkpoints import StreamOrigin
from stream_coreset.storage.envelope import decode_envelope, encode_envelope, read_envelope_kind
from stream_coreset.storage.history import Count, OffsetRange, Provenance
from stream_coreset.storage.snapshots import IngestProgress
from stream_coreset.storage.summary import dumps
from stream_coreset.summary.groups import GroupedStream
from stream_coreset.summary.stream import CoresetStream

_ENVELOPE_FIELDS = ("format", "version", "crc32")


class InputPosition(msgspec.Struct, frozen=True, kw_only=True):
    """How far one partition of the input was read."""

    topic_id: str
    input_cluster: str
    progress: IngestProgress


class ExportMetadata(msgspec.Struct, frozen=True, kw_only=True):
    origin: StreamOrigin
    positions: dict[Count, InputPosition]  # by partition
    model: bytes | None = None  # the current JSON document of NAME.models

    @property
    def topic_id(self) -> str:
        return next((position.topic_id for position in self.positions.values()), "")

    @property
    def provenance(self) -> Provenance:
        """Every input that the exported stream had counted."""
        topic = self.origin.definition.topic
        ranges = tuple(
            OffsetRange(topic, position.topic_id, index, position.progress.start, position.progress.offset)
            for index, position in self.positions.items()
        )
        return self.origin.provenance.merge(Provenance(ranges))


class _ExportField(msgspec.Struct):
    export: dict[str, Any] | None = None


def encode_export(stream: CoresetStream | GroupedStream, metadata: ExportMetadata) -> bytes:
    fields = msgspec.msgpack.decode(dumps(stream))
    kind, _, _ = map(fields.pop, _ENVELOPE_FIELDS)
    # Many msgpack libraries refuse integer keys by default.
    fields["export"] = msgspec.to_builtins(metadata, builtin_types=[bytes], str_keys=True)
    return encode_envelope(kind, fields)


def read_export_metadata(data: bytes) -> ExportMetadata | None:
    """Return None for a summary file that is not an export. Raises `CorruptData` or `NewerFormat`."""
    if (fields := decode_envelope(data, read_envelope_kind(data), _ExportField).export) is None:
        return None
    try:
        return msgspec.convert(fields, ExportMetadata, builtin_types=[bytes], str_keys=True)
    except msgspec.ValidationError as error:
        raise CorruptData(f"the export's description of its stream is damaged: {error}") from None
