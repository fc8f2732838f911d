"""Deciding from which offset a partition resumes, or why it must not."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from stream_coreset.errors import NeedsOperator
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.schema.column_types import FeatureOptions
from stream_coreset.service.ingest.start_position import START_OPTIONS
from stream_coreset.storage.checkpoints import CheckpointManifest, StreamOrigin
from stream_coreset.storage.snapshots import IngestProgress, StreamDefinition

_MAX_LISTED_CAUSES = 4


class InputTopic(NamedTuple):
    """The input topic as the brokers have it now."""

    name: str
    id: str
    partition_count: int
    cluster: str  # its id and bootstrap addresses, since broker images ship a fixed id

    @property
    def move_id(self) -> str:
        """The name of a move to this topic, for `--accept-move`."""
        return _compute_digest(self.id, self.partition_count)


class InputRange(NamedTuple):
    """The offsets that an input partition holds now."""

    start_offset: int
    end_offset: int


class Approvals(NamedTuple):
    """The discontinuities that an operator accepted. Each id names one event, and matches no later one."""

    gap_ids: frozenset[str] = frozenset()
    move: str | None = None  # MOVE_ID:start or MOVE_ID:end


class DetectedGap(NamedTuple):
    """Input that was lost before it was read."""

    id: str
    cause: str


class InputGapError(NeedsOperator):
    def __init__(self, stream: str, gaps: Sequence[DetectedGap]) -> None:
        causes = list(dict.fromkeys(gap.cause for gap in gaps))
        if len(causes) > _MAX_LISTED_CAUSES:
            causes[_MAX_LISTED_CAUSES:] = [f"{len(causes) - _MAX_LISTED_CAUSES} more partitions have gaps"]
        gap_ids = ",".join(dict.fromkeys(gap.id for gap in gaps))
        super().__init__(
            f"{'; '.join(causes)}. Restart with --accept-gap {gap_ids} "
            f"to keep the summary and have responses report the gap, or run `stream-coreset reset {stream}` "
            "to rebuild it from what the topic holds"
        )


def check_definition(
    stored: StreamDefinition, requested: StreamDefinition, name: str, earlier: Sequence[StreamDefinition] = ()
) -> None:
    """Raise `NeedsOperator`, listing the differences, unless the two definitions are equal.

    A setting may also have its value in one of `earlier`, so that `change` needs no new deployment.
    """
    requested_values = _flatten_definition(requested)
    earlier_values = [_flatten_definition(definition) | {"topic": stored.topic} for definition in earlier]
    differences = [
        f"{setting} is {value!r}, not {requested_values[setting]!r}"
        for setting, value in _flatten_definition(stored).items()
        if requested_values[setting] not in (value, *(values.get(setting) for values in earlier_values))
    ]
    if differences:
        raise NeedsOperator(
            f"stream {name} was started with other settings: {'; '.join(differences)}. Use those, "
            f"run `stream-coreset change {name}` with the new ones, keep a second summary under another "
            f"--name, or run `stream-coreset reset {name}`"
            + (
                f". To move it to another topic, add {START_OPTIONS}"
                if stored.topic != requested.topic
                else ""
            )
        )


def list_definition_changes(previous: StreamDefinition, definition: StreamDefinition) -> list[str]:
    """Return a phrase for each setting and stored column that differs, such as "k is now 12 (was 10)"."""
    # The schema says more exactly what the feature options changed.
    omitted = {*FeatureOptions.__struct_fields__, "dimensions", "fields", "--raw-units"}
    old_values = _flatten_definition(previous)
    changes = [
        f"{setting} is now {value!r} (was {old_values[setting]!r})"
        for setting, value in _flatten_definition(definition).items()
        if value != old_values[setting] and setting not in omitted
    ]
    old_columns, columns = (_describe_columns(item.layout) for item in (previous, definition))
    changes += [f"{name} is now {role}" for name, role in columns.items() if old_columns.get(name) != role]
    return changes + [f"{name} is dropped" for name in old_columns if name not in columns]


def _describe_columns(layout: Layout) -> dict[str, str]:
    if layout.schema is None:
        return dict.fromkeys(layout.fields, "a coordinate")
    features = {
        feature.name: f"a {feature.type} feature"
        + (f" of weight {feature.weight:g}" if feature.weight else "")
        for feature in layout.schema.features
    }
    return features | dict.fromkeys(layout.schema.kept, "a kept column")


def _flatten_definition(definition: StreamDefinition) -> dict[str, object]:
    asdict = msgspec.structs.asdict
    top_level = {"topic": definition.topic, "seed": definition.seed}
    layout = asdict(definition.layout)
    del layout["former_names"]  # no option of `ingest` sets it
    # Workers that start together may infer different schemas. All then use the one in the stream's origin.
    if layout.pop("schema") is not None:
        layout["dimensions"] = "inferred"
    options = layout.pop("feature_options")
    units = {"--raw-units": options is None}
    return top_level | units | layout | asdict(options or FeatureOptions()) | asdict(definition.settings)


def check_input_cluster(
    manifest: CheckpointManifest, topic: InputTopic, approvals: Approvals, stream: str
) -> None:
    """Raise `NeedsOperator` if `topic` may be a copy on another cluster, and no move to it is accepted.

    A copy has other offsets, so only the operator knows which of its rows are already counted.
    """
    if not may_have_moved(manifest, topic) or approvals.move in (
        f"{topic.move_id}:start",
        f"{topic.move_id}:end",
    ):
        return
    raise NeedsOperator(
        f"topic {topic.name} on cluster {topic.cluster} is not the one that stream {stream} was reading, on "
        f"{f'cluster {manifest.input_cluster}' if manifest.input_cluster else 'an unrecorded cluster'}. "
        "Check --brokers and --input-brokers. If the input has moved and the new topic holds a copy of rows "
        f"that are already counted, restart with --accept-move {topic.move_id}:end before new rows arrive. "
        f"If it holds only new rows, use --accept-move {topic.move_id}:start. "
        f"Or run `stream-coreset reset {stream}` to rebuild the summary from what the topic holds"
    )


def plan_resume(
    origin: StreamOrigin,
    manifest: CheckpointManifest | None,
    partition: int,
    topic: InputTopic,
    offsets: InputRange,
    approvals: Approvals,
) -> tuple[IngestProgress, DetectedGap | None]:
    """Return the progress to resume with, and the gap that it skips, which the operator must have accepted.

    `manifest` is None if the partition has no checkpoint. Call `check_input_cluster` first.
    """
    moved_offset = offsets.end_offset if approvals.move == f"{topic.move_id}:end" else offsets.start_offset
    if manifest is not None:
        progress = manifest.progress
    elif partition < len(origin.start_offsets):
        offset = origin.start_offsets[partition]
        progress = IngestProgress(start=offset, offset=offset)
    elif partition < origin.partitions:
        offset = offsets.end_offset if origin.from_end else offsets.start_offset
        progress = IngestProgress(start=offset, offset=offset)
    elif (approvals.move or "").startswith(f"{topic.move_id}:"):
        progress = IngestProgress(start=moved_offset, offset=moved_offset)
    else:
        progress = IngestProgress()  # A partition added since the stream began must be read from offset 0.

    def restart_at(offset: int) -> IngestProgress:
        return msgspec.structs.replace(
            progress, start=min(progress.start, offset), offset=offset, recreated=progress.recreated + 1
        )

    if manifest is not None and manifest.topic_id != topic.id:
        if may_have_moved(manifest, topic):
            return restart_at(moved_offset), None
        cause = (
            f"topic {topic.name} was deleted and created again (accepting this counts all that it now holds, "
            "so reset instead if it was refilled with the same rows)"
        )
        return restart_at(offsets.start_offset), DetectedGap(_compute_digest(topic.id), cause)
    # The id depends on the checkpoint alone, so it stays valid while retention keeps deleting.
    gap_id = _compute_digest(origin.epoch, topic.id, partition, progress.recreated, progress.offset)
    label = f"{topic.name}[{partition}]"
    if progress.offset > offsets.end_offset:
        # A truncated log still holds rows that are already counted, so it resumes at the end.
        cause = f"{label} ends at offset {offsets.end_offset:,}, before its checkpoint at {progress.offset:,}"
        return restart_at(offsets.end_offset), DetectedGap(gap_id, cause)
    if (missed_count := offsets.start_offset - progress.offset) > 0:
        cause = (
            f"offsets {progress.offset:,} to {offsets.start_offset - 1:,} of {label} "
            "were deleted before being read"
        )
        skipped = msgspec.structs.replace(
            progress, offset=offsets.start_offset, missed=progress.missed + missed_count
        )
        return skipped, DetectedGap(gap_id, cause)
    return progress, None


def may_have_moved(manifest: CheckpointManifest, topic: InputTopic) -> bool:
    """Return whether `topic` differs from the checkpoint's in both its id and its cluster."""
    return manifest.topic_id != topic.id and manifest.input_cluster != topic.cluster


def _compute_digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:8]
