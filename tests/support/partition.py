"""Decoding and one partition's ingest with no broker: a dict simulates each compacted topic."""

import json

import msgpack
import numpy as np
import pytest

from stream_coreset import Coreset
from stream_coreset.formats.messages.arrays import ArrayDecoder
from stream_coreset.formats.messages.blocks import DecodedBlock
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.periods import PaneCover, parse_pane_bounds
from stream_coreset.service.health import StreamHealth
from stream_coreset.service.ingest.partition import CheckpointTransaction, IngestLimits, PartitionIngest
from stream_coreset.service.ingest.row_reader import ExcludedRows, Message, RowReader
from stream_coreset.service.query.merging import CoresetMerger
from stream_coreset.service.query.view import View
from stream_coreset.settings import Settings
from stream_coreset.storage import checkpoints
from stream_coreset.storage.chunks import RecordChecksums
from stream_coreset.storage.snapshots import Snapshot, SnapshotCollector, SnapshotKey, StreamDefinition

ENCODERS = {"msgpack": msgpack.packb, "json": lambda value: json.dumps(value).encode()}
DEFAULT_LIMITS = IngestLimits()
both_formats = pytest.mark.parametrize("format", ENCODERS)


def decode_rows(values, dimensions=2, **layout):
    """Return each row by (message index, row index), and each rejection as (message index, reason, rows)."""
    rows, rejections = {}, []
    for result in ArrayDecoder(Layout(dimensions=dimensions, **layout)).decode(values):
        if isinstance(result, DecodedBlock):
            messages, indices, _ = result.origins.locate_rows(np.arange(len(result.points)))
            rows |= zip(
                zip(messages.tolist(), indices.tolist(), strict=True), result.points.tolist(), strict=True
            )
        else:
            rejections.append((result.message_index, result.reason, list(result.rows)))
    return rows, sorted(rejections, key=lambda rejection: rejection[0])


def get_section_payloads(snapshot: Snapshot) -> dict[tuple[str | None, str | None], bytes]:
    """Return each section's bytes by (group, pane)."""
    summaries = {None: snapshot.overall, **snapshot.groups}
    return {
        (group, pane): section.payload
        for group, summary in summaries.items()
        for pane, section in summary.sections.items()
    }


def build_view(*snapshots: Snapshot) -> View:
    return View("points", 1, snapshots, CoresetMerger(snapshots[0].manifest.definition), [], StreamHealth())


def read_coresets(snapshot: Snapshot) -> dict[tuple[str | None, str | None], Coreset]:
    """Return by (group, pane) each coreset that has rows, as a query gets it from sections and the log."""
    view = build_view(snapshot)
    selections = {
        (group, pane): view.select_range(pane and PaneCover(*parse_pane_bounds(pane), (pane,)), group)
        for group in (None, *snapshot.groups)
        for pane in snapshot.overall.sections
    }
    return {key: selection.coreset() for key, selection in selections.items() if selection.count}


class InMemoryPartition:
    """Takes a definition, or options of `Layout` and `Settings`. `snapshot` is what a live reader has."""

    def __init__(
        self, partition: int = 0, definition: StreamDefinition | None = None, limits=DEFAULT_LIMITS, **options
    ) -> None:
        layout = {name: options.pop(name) for name in Layout.__struct_fields__ if name in options}
        settings = Settings.from_arguments(**{"k": 2, "size": 50} | options)
        definition = definition or StreamDefinition(
            topic="points", layout=Layout(**layout), settings=settings, seed=0
        )
        origin = checkpoints.StreamOrigin(epoch=1, definition=definition, partitions=partition + 1)
        self.ingest = PartitionIngest.from_origin(origin, partition, limits=limits)
        self.limits = limits
        self.state: dict[bytes, bytes] = {}
        self.published: dict[bytes, bytes] = {}
        self.snapshot: Snapshot | None = None
        self._manifest_key = SnapshotKey(partition).encode()
        self._collector = SnapshotCollector()

    @property
    def size_in_bytes(self) -> int:
        return sum(map(len, (*self.state.values(), *self.published.values())))

    def ingest_messages(self, messages):
        return self.ingest.ingest_messages(messages)

    def commit_checkpoint(self) -> CheckpointTransaction:
        transaction = self.ingest.build_checkpoint(self.ingest.origin.partitions, "topic-id")
        for topic, records in ((self.state, transaction.state), (self.published, transaction.snapshot)):
            for key, value in records:
                if value is None:
                    del topic[key]
                else:
                    topic[key] = value
        *_, self.snapshot = [self._collector.add_record(*record) for record in transaction.snapshot]
        return transaction

    def restart_from_checkpoint(self) -> "InMemoryPartition":
        checksums = RecordChecksums(
            record for record in self.published.items() if record[0] != self._manifest_key
        )
        checkpoint = checkpoints.assemble_checkpoint(self.state)
        self.ingest = PartitionIngest.from_checkpoint(
            checkpoint, self.ingest.partition, None, self.limits, checksums
        )
        return self

    def read_compacted_snapshot(self) -> Snapshot:
        collector = SnapshotCollector()
        records = sorted(self.published.items(), key=lambda record: record[0] == self._manifest_key)
        return [collector.add_record(*record) for record in records][-1]


def build_messages(records, format="json") -> list[Message]:
    """Encode each record, unless it is bytes or None, as a message at its own offset."""
    values = (r if isinstance(r, bytes | None) else ENCODERS[format](r) for r in records)
    return [Message(offset, value) for offset, value in enumerate(values)]


def read_records(records, format="json", **layout):
    """Return the block's `PreparedRows`, the rejections as {offset: "reason: detail"}, and all exclusions."""
    layout = Layout(**{"dimensions": 1, "fields": ("x",), "format": format} | layout)
    definition = StreamDefinition(topic="t", layout=layout, settings=Settings.from_arguments(2), seed=0)
    excluded = ExcludedRows()
    blocks = list(RowReader(definition, 0).read_blocks(build_messages(records, format), excluded))
    rejections = {item.message_index: f"{item.reason}: {item.detail}" for item in excluded.rejections}
    assert len(blocks) <= 1 and len(rejections) == len(excluded.rejections)
    return blocks[0].rows if blocks else None, rejections, excluded
