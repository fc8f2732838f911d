"""One partition's ingest: messages in; checkpoint, snapshot and rejected records out."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import msgspec

from stream_coreset.formats.messages.registry import RegistryParser
from stream_coreset.periods import parse_tiers
from stream_coreset.schema.row_batch import PreparedRows
from stream_coreset.service.ingest.changelog import (
    CheckpointWriter,
    PartEncoders,
    SnapshotWriter,
    Stream,
    get_overflow,
    list_log_segments,
)
from stream_coreset.service.ingest.erased_rows import ErasedRowFinder, select_topic_tag
from stream_coreset.service.ingest.rate_limits import REJECTED_PER_SECOND
from stream_coreset.service.ingest.rejections import RejectionBuffer
from stream_coreset.service.ingest.row_loss import RowLossMonitor
from stream_coreset.service.ingest.row_reader import ExcludedRows, Message, PreparedBlock, RowReader
from stream_coreset.settings import DEFAULT_MAX_GROUPS
from stream_coreset.storage import checkpoints, snapshots
from stream_coreset.storage.checkpoints import Checkpoint, StreamOrigin
from stream_coreset.storage.chunks import KeyedRecord, RecordChecksums
from stream_coreset.storage.erasures import decode_erasures
from stream_coreset.storage.fill_counts import FillCounts
from stream_coreset.storage.snapshots import IngestProgress
from stream_coreset.summary.arguments import derive_seed
from stream_coreset.summary.base_stream import add_prepared_rows
from stream_coreset.summary.conversion import tag_offset_ids
from stream_coreset.summary.erasure.streams import apply_erasures, get_erasures
from stream_coreset.summary.groups import GroupedStream, get_overall_stream
from stream_coreset.summary.stream import CoresetStream, get_state


class IngestLimits(NamedTuple):
    """The ingest options that may change at a restart, unlike those of the stream's definition."""

    rejected_per_second: float = REJECTED_PER_SECOND
    registry_parser: RegistryParser | None = None
    max_groups: int = DEFAULT_MAX_GROUPS  # in each partition


class IngestCounts(NamedTuple):
    points: int
    rejected: Counter[str]
    filled: int
    filtered: int


@dataclass(frozen=True)
class CheckpointTransaction:
    """Records that must be written atomically, each list in order."""

    state: list[KeyedRecord]
    snapshot: list[KeyedRecord]
    rejected: list[KeyedRecord]
    manifest: snapshots.SnapshotManifest
    levels: int
    groups: int

    @property
    def size_in_bytes(self) -> int:
        return sum(len(record.value or b"") for record in (*self.state, *self.snapshot, *self.rejected))


_DEFAULT_LIMITS = IngestLimits()


class PartitionIngest:
    """One partition's stream. Not thread-safe. Discard it if the records that it builds are not written."""

    def __init__(
        self,
        origin: StreamOrigin,
        partition: int,
        stream: Stream,
        progress: IngestProgress,
        limits: IngestLimits = _DEFAULT_LIMITS,
        topic_id: str = "",
    ) -> None:
        self.origin = origin
        self.partition = partition
        self.stream = stream
        self.progress = progress
        self.rejections = RejectionBuffer(origin.definition, partition, limits.rejected_per_second)
        self._limits, self._topic_id = limits, topic_id
        stream._drops_erased_rows = False
        self._tiers = parse_tiers(origin.definition.settings.panes, origin.definition.settings.time_zone)
        self._is_partially_ingested = False
        self._snapshot_writer = SnapshotWriter(partition)
        self._checkpoint_writer = CheckpointWriter()
        self._last_published = time.monotonic(), self.count
        self._row_loss_monitor = RowLossMonitor(stream)
        self._count_at_last_advance = self.count

    @classmethod
    def from_origin(
        cls,
        origin: StreamOrigin,
        partition: int = 0,
        progress: IngestProgress | None = None,
        limits: IngestLimits = _DEFAULT_LIMITS,
        published: RecordChecksums | None = None,
        erasures: bytes | None = None,
        topic_id: str = "",
    ) -> Self:
        """Start an empty partition that drops the rows in `erasures`.

        Its first snapshot deletes the `published` records.
        """
        layout = origin.definition.layout
        options = msgspec.structs.asdict(origin.definition.settings)
        options |= {
            **({"features": layout.schema} if layout.schema else {"dimensions": layout.dimensions}),
            "seed": derive_seed(origin.definition.seed, partition),
        }
        is_grouped = layout.group_by is not None
        stream = (
            GroupedStream(**options, max_groups=limits.max_groups) if is_grouped else CoresetStream(**options)
        )
        if erasures is not None:
            apply_erasures(stream, decode_erasures(erasures))
        ingest = cls(origin, partition, stream, progress or IngestProgress(), limits, topic_id)
        ingest._snapshot_writer = SnapshotWriter(partition, published)
        return ingest

    @classmethod
    def from_checkpoint(
        cls,
        checkpoint: Checkpoint,
        partition: int,
        progress: IngestProgress | None = None,
        limits: IngestLimits = _DEFAULT_LIMITS,
        published: RecordChecksums | None = None,
        topic_id: str | None = None,
    ) -> Self:
        """Resume from `checkpoint`. `progress` replaces its progress, to skip a gap.

        `published` describes the snapshot topic, which is rewritten unless it matches the checkpoint.
        `topic_id` is that of the input, which may have been replaced since the checkpoint.
        """
        manifest, checkpoint_writer = checkpoint.manifest, CheckpointWriter()
        stream = checkpoint_writer.load_stream(checkpoint, limits.max_groups)
        is_replaced = topic_id not in (None, manifest.topic_id)
        if is_replaced and (tag := select_topic_tag(manifest.origin.definition.layout, manifest.topic_id)):
            stream = tag_offset_ids(stream, tag)
        progress = progress or manifest.progress
        ingest = cls(manifest.origin, partition, stream, progress, limits, topic_id or manifest.topic_id)
        ingest._checkpoint_writer, ingest._snapshot_writer = (
            checkpoint_writer,
            SnapshotWriter(partition, published),
        )
        if published is not None and published.checksum == manifest.snapshot_checksum and not is_replaced:
            ingest._snapshot_writer.mark_published(stream)
        return ingest

    @property
    def count(self) -> int:
        return self.stream.count

    @property
    def offset(self) -> int:
        return self.progress.offset

    @cached_property
    def _reader(self) -> RowReader:
        return RowReader(self.origin.definition, self.partition, self._limits.registry_parser)

    def ingest_messages(self, messages: Sequence[Message], next_offset: int | None = None) -> IngestCounts:
        """Add the valid rows of `messages`. `next_offset` may lie past markers and aborted records.

        If the schema registry is `Unreachable`, nothing has changed.
        """
        # Each block is added while it is still in the CPU cache, unless decoding a later one could fail.
        excluded = ExcludedRows()
        blocks: Iterable[PreparedBlock] = self._reader.read_blocks(messages, excluded)
        if self._reader.uses_registry:
            blocks = list(blocks)
        self._is_partially_ingested = True
        progress, initial_count = self.progress, self.count
        fills, filled_count = progress.fills, 0
        quote_message: Callable[[Message, str], bytes] = self._reader.quote_message
        if erasures := get_erasures(self.stream):
            finder = ErasedRowFinder(erasures, self.origin.definition.layout, self._topic_id, messages)
            blocks, quote_message = map(finder.drop_rows, blocks), partial(finder.quote_message, self._reader)
        for block in blocks:
            if len(block.rows.batch):
                add_prepared_rows(self.stream, block.rows.batch, groups=block.groups)
                fills = self._count_fills(fills, block.rows)
                filled_count += block.rows.filled_count
        rejected = self.rejections.add_rejections(excluded.rejections, messages, quote_message)
        if next_offset is None:
            next_offset = messages[-1].offset + 1 if messages else self.offset
        self.progress = msgspec.structs.replace(
            progress,
            offset=next_offset,
            rejected=dict(Counter(progress.rejected) + rejected),
            filled=progress.filled + filled_count,
            filtered=progress.filtered + excluded.filtered_count,
            skipped=progress.skipped + excluded.skipped_count,
            fills=fills,
        )
        self._is_partially_ingested = False
        return IngestCounts(self.count - initial_count, rejected, filled_count, excluded.filtered_count)

    def advance_watermark(self, seconds: float) -> bool:
        """Follow `seconds`, the highest watermark of any partition. Returns whether a checkpoint is needed.

        A partition that is receiving rows keeps its own watermark unless that is far behind, so that its
        summary depends on its input alone.
        """
        state = get_state(get_overall_stream(self.stream))
        is_idle, self._count_at_last_advance = self.count == self._count_at_last_advance, self.count
        if state.newest is None or seconds <= state.watermark.time:
            return False
        tiers, watermark = state.timeline.tiers, state.watermark.time
        # After a jump in time, a partition with little traffic takes long to confirm it alone.
        is_stalled = min(seconds, state.newest) > watermark + state.watermark_tolerance
        has_due_panes = bool(tiers) and tiers[0].floor_to_pane(seconds) > watermark
        if not is_stalled and not (
            has_due_panes and (is_idle or watermark < tiers[0].get_retention_start(seconds))
        ):
            return False
        self.stream.advance(seconds)
        return True

    def build_snapshot(self, partitions: int = 1) -> list[KeyedRecord]:
        """Return the records that update the snapshot topic. `partitions` is the input's partition count."""
        records, manifest = self._build_snapshot_records(partitions, "", 0, list_log_segments(self.stream))
        return [*records, manifest.to_record()]

    def build_checkpoint(
        self, partitions: int, topic_id: str, end: int = 0, input_cluster: str = "", is_restored: bool = False
    ) -> CheckpointTransaction:
        """Return the state and snapshot records that changed. `end` is the input's last known end offset."""
        log_segments = list_log_segments(self.stream)
        snapshot, published = self._build_snapshot_records(partitions, topic_id, end, log_segments)
        state = self._checkpoint_writer.build_records(self.stream, log_segments)
        manifest = checkpoints.CheckpointManifest(
            origin=self.origin,
            topic_id=topic_id,
            progress=self.progress,
            checksum=self._checkpoint_writer.checksums.checksum,
            snapshot_checksum=published.checksum,
            input_cluster=input_cluster,
            is_restored=is_restored,
        )
        return CheckpointTransaction(
            state=[*state, checkpoints.encode_manifest(manifest)],
            snapshot=[*snapshot, published.to_record()],
            rejected=self.rejections.drain_records(),
            manifest=published,
            levels=get_state(get_overall_stream(self.stream)).level_count,
            groups=len(self.stream.groups) if isinstance(self.stream, GroupedStream) else 0,
        )

    def _build_snapshot_records(
        self, partitions: int, topic_id: str, end: int, log_segments: PartEncoders
    ) -> tuple[list[KeyedRecord], snapshots.SnapshotManifest]:
        if self._is_partially_ingested:
            raise RuntimeError("an error left points in the summary that its offset does not cover")
        records = self._snapshot_writer.build_records(self.stream, log_segments)
        overall = get_overall_stream(self.stream)
        if self.progress.fills.panes and overall.watermark is not None:
            fills = self.progress.fills.expire_panes(self._tiers, overall.watermark)
            self.progress = msgspec.structs.replace(self.progress, fills=fills)
        (previous_time, previous_count), now = self._last_published, time.monotonic()
        self._last_published = now, overall.count
        return records, snapshots.SnapshotManifest(
            epoch=self.origin.epoch,
            partition=self.partition,
            partitions=partitions,
            published=time.time(),
            definition=self.origin.definition,
            topic_id=topic_id,
            count=overall.count,
            oldest=overall.oldest,
            newest=overall.newest,
            watermark=overall.watermark,
            provisional=get_state(overall).watermark.is_provisional,
            early_panes=get_state(overall).timeline.list_early_panes(),
            late=overall.late_count,
            ungrouped=get_state(overall).ungrouped_count,
            overflow=get_overflow(self.stream),
            problems=[
                *self._row_loss_monitor.list_problems(),
                *self.progress.fills.list_problems(),
            ],
            progress=self.progress,
            last_rejection=self.rejections.last_message,
            lag=max(0, end - self.offset),
            rate=(overall.count - previous_count) / max(now - previous_time, 1e-3),
            checksum=self._snapshot_writer.checksums.checksum,
            all_time=self._snapshot_writer.all_time_checksums,
            history=self.origin.history,
        )

    def _count_fills(self, fills: FillCounts, rows: PreparedRows) -> FillCounts:
        fills = fills.add_rows(len(rows.batch), rows.missing)
        if rows.missing and rows.batch.times is not None and self._tiers:
            return fills.add_pane_counts(rows.missing, rows.batch.times, self._tiers)
        return fills
