"""Moving a stream to another input topic or cluster."""

from collections.abc import Sequence

from msgspec.structs import replace

from stream_coreset.errors import NeedsOperator
from stream_coreset.service.ingest.erased_rows import select_topic_tag
from stream_coreset.service.ingest.resume import InputTopic, may_have_moved
from stream_coreset.service.ingest.start_position import FROM_END, FROM_START, START_OPTIONS, StartPosition
from stream_coreset.service.lifecycle.stored_stream import StoredStream
from stream_coreset.service.lifecycle.transfer import merge_streams
from stream_coreset.storage.checkpoints import CheckpointManifest, generate_next_epoch
from stream_coreset.storage.exports import ExportMetadata, InputPosition
from stream_coreset.summary.conversion import tag_offset_ids


def plan_move(
    manifest: CheckpointManifest, topic: InputTopic, start: StartPosition | None, is_empty: bool, name: str
) -> StartPosition | None:
    """Return where the stream continues in `topic`, or None if it does not move.

    `is_empty` is whether `topic` has never had a record. Raises `NeedsOperator` if a position is required.
    """
    origin = manifest.origin
    stored_topic = origin.definition.topic
    if stored_topic == topic.name and manifest.topic_id == topic.id:
        return None
    if manifest.is_restored and start is None and is_empty:
        return FROM_START
    if stored_topic == topic.name and not manifest.is_restored:
        # An option that was left in a deployment must not approve a wrong --brokers or a deleted topic.
        used_option = origin.start_option or (FROM_END.option if origin.from_end else None)
        is_approved = start is not None and start.option != used_option and may_have_moved(manifest, topic)
        return start if is_approved else None
    if start is None:
        raise NeedsOperator(
            f"stream {name} has counted another topic: topic is {stored_topic!r} on cluster "
            f"{manifest.input_cluster or 'unrecorded'}, not {topic.name!r} on {topic.cluster}. To keep the "
            f"summary and continue here, give {START_OPTIONS}; rows from that position on are counted, even "
            "if they are copies. Or keep a second summary under another --name"
        )
    return start


def move_stream(stored: StoredStream, topic: InputTopic, offsets: Sequence[int], option: str) -> None:
    """Make `stored` continue at `offsets`, one for each partition of `topic`, unless it reads that already.

    Partitions that `topic` lacks are merged into partition 0.
    """
    origin = stored.require_origin()
    if stored.partitions[0].position.topic_id == topic.id:
        return
    positions = {index: partition.position for index, partition in stored.partitions.items()}
    provenance = ExportMetadata(origin=origin, positions=positions).provenance
    # A worker that restarts with the options from before a move must not move the stream back.
    counted_ranges = [counted for counted in provenance.ranges if counted.topic_id == topic.id]
    if counted_ranges and not (
        option.startswith("--from-offsets")
        and all(offsets[counted.partition] >= counted.end for counted in counted_ranges)
    ):
        ends = dict.fromkeys(range(len(offsets)), 0)
        for counted in counted_ranges:
            ends[counted.partition] = max(ends[counted.partition], counted.end)
        raise NeedsOperator(
            f"stream {stored.name} now reads {origin.definition.topic}, and has already counted part of "
            f"{topic.name}. To continue after that part, give --from-offsets "
            + ",".join(f"{partition}:{end}" for partition, end in ends.items())
        )
    for partition in stored.partitions.values():
        if tag := select_topic_tag(origin.definition.layout, partition.position.topic_id):
            partition.stream = tag_offset_ids(partition.stream, tag)
    removed = [stored.partitions.pop(index) for index in positions if index >= len(offsets)]
    merge_streams(partition.stream for partition in (stored.partitions[0], *removed))
    for index, partition in stored.partitions.items():
        progress = replace(partition.position.progress, start=offsets[index], offset=offsets[index])
        for other in removed if index == 0 else ():
            progress = progress.add_counts(other.position.progress)
        partition.position = InputPosition(topic_id=topic.id, input_cluster=topic.cluster, progress=progress)
        partition.is_restored = False
    stored.record_event(
        "move",
        f"from topic {origin.definition.topic} to {topic.name}, {option}",
        # Offsets may decrease, and readers accept that only in a new epoch.
        epoch=generate_next_epoch(origin.epoch),
        definition=replace(origin.definition, topic=topic.name),
        partitions=len(offsets),
        from_end=False,
        start_option=option,
        start_offsets=tuple(offsets),
        provenance=provenance,
    )
