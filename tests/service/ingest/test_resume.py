import msgspec
import pytest

from stream_coreset.errors import NeedsOperator
from stream_coreset.service.ingest.resume import (
    Approvals,
    InputRange,
    InputTopic,
    check_input_cluster,
    plan_resume,
)
from stream_coreset.storage.checkpoints import CheckpointManifest, StreamOrigin
from stream_coreset.storage.snapshots import IngestProgress

ORIGIN = StreamOrigin(epoch=1, definition=None, partitions=2)
PROGRESS = IngestProgress(start=10, offset=50, missed=2)
MANIFEST = CheckpointManifest(
    origin=ORIGIN, topic_id="old", input_cluster="east", progress=PROGRESS, checksum=0, snapshot_checksum=0
)
TOPIC = InputTopic("points", "old", 2, "east")
RECREATED_TOPIC = TOPIC._replace(id="new")
MOVED_TOPIC = InputTopic("points", "new", 3, "west")


def run_planner(topic, start_offset, end_offset, manifest=MANIFEST, partition=0, origin=ORIGIN, move=None):
    offsets = InputRange(start_offset, end_offset)
    return plan_resume(origin, manifest, partition, topic, offsets, Approvals(move=move))


@pytest.mark.parametrize(
    ("topic", "offsets", "expected"),
    [
        (TOPIC, (0, 50), PROGRESS),
        (TOPIC, (50, 90), PROGRESS),
        (TOPIC._replace(cluster="east, by another address"), (50, 90), PROGRESS),
        (TOPIC, (51, 90), IngestProgress(start=10, offset=51, missed=3)),
        (RECREATED_TOPIC, (0, 90), IngestProgress(start=0, offset=0, missed=2, recreated=1)),
        (TOPIC, (0, 49), IngestProgress(start=10, offset=49, missed=2, recreated=1)),
    ],
)
def test_only_a_lost_offset_or_another_log_is_a_gap(topic, offsets, expected):
    check_input_cluster(MANIFEST, topic, Approvals(), "points")
    progress, gap = run_planner(topic, *offsets)
    assert (progress, gap is None) == (expected, expected == PROGRESS)


def test_a_gap_keeps_its_id_while_retention_advances_and_the_next_gap_has_another():
    progress, gap = run_planner(TOPIC, 60, 90)
    assert run_planner(TOPIC, 70, 99)[1].id == gap.id
    assert run_planner(TOPIC, 70, 99, msgspec.structs.replace(MANIFEST, progress=progress))[1].id != gap.id
    assert run_planner(TOPIC, 60, 90, partition=1)[1].id != gap.id


@pytest.mark.parametrize("stored_cluster", ["east", ""])
@pytest.mark.parametrize("move", [None, MOVED_TOPIC.move_id, "0123abcd:end"])
def test_a_topic_on_another_or_unrecorded_cluster_is_never_offered_as_a_gap(stored_cluster, move):
    manifest = msgspec.structs.replace(MANIFEST, input_cluster=stored_cluster)
    with pytest.raises(NeedsOperator, match=f"--accept-move {MOVED_TOPIC.move_id}:end") as raised:
        check_input_cluster(manifest, MOVED_TOPIC, Approvals(move=move), "points")
    assert "--accept-gap" not in str(raised.value)


@pytest.mark.parametrize(("position", "expected_offset"), [("start", 5), ("end", 90)])
def test_an_accepted_move_also_positions_partitions_that_the_old_topic_lacked(position, expected_offset):
    move = f"{MOVED_TOPIC.move_id}:{position}"
    check_input_cluster(MANIFEST, MOVED_TOPIC, Approvals(move=move), "points")
    for manifest, partition in ((MANIFEST, 0), (None, 2)):
        progress, gap = run_planner(MOVED_TOPIC, 5, 90, manifest, partition, move=move)
        assert (progress.offset, gap) == (expected_offset, None)
    grown_topic = MOVED_TOPIC._replace(partition_count=4)
    assert run_planner(grown_topic, 0, 90, None, 3, move=move)[0].offset == 0


@pytest.mark.parametrize(("from_end", "expected_offset"), [(False, 20), (True, 70)])
def test_only_a_partition_added_later_must_be_read_from_offset_zero(from_end, expected_offset):
    origin = msgspec.structs.replace(ORIGIN, from_end=from_end)
    progress, gap = run_planner(TOPIC, 20, 70, None, 1, origin)
    assert (progress.offset, gap) == (expected_offset, None)
    assert run_planner(TOPIC, 0, 70, None, 2, origin) == (IngestProgress(), None)
    assert run_planner(TOPIC, 20, 70, None, 2, origin)[0].missed == 20
