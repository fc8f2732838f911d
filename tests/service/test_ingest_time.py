"""Panes and decay in one partition's ingest, checked against the records of its two topics."""

import time

import msgpack
import numpy as np
import pytest

from stream_coreset.formats.messages.packed import pack_points
from stream_coreset.service.ingest.row_reader import Message
from stream_coreset.service.query.view_builder import ViewBuilder
from stream_coreset.storage.summary import loads
from stream_coreset.summary.coreset import decay_coreset
from tests.support.partition import ENCODERS, InMemoryPartition, get_section_payloads
from tests.support.query import SnapshotPublisher, generate_blobs

HOUR, DAY = 3600, 86_400
START = 20_000 * DAY


def count_pane_rows(summary) -> dict[str | None, int]:
    return {pane: section.count for pane, section in summary.sections.items()}


def test_time_comes_from_the_packed_form_or_a_field_and_else_from_the_record():
    arrays = InMemoryPartition(dimensions=1, panes="1m:1h")
    arrays.ingest_messages(
        [
            Message(0, pack_points(np.ones((2, 1)), times=np.array([0, 59.9])), timestamp=600_000),
            Message(1, pack_points(np.ones((3, 1))), timestamp=60_000),
            Message(2, msgpack.packb([1]), timestamp=179_999),
        ]
    )
    records = InMemoryPartition(dimensions=1, fields=("x",), time_field="at", panes="1m:1h")
    records.ingest_messages([Message(0, msgpack.packb({"x": 1, "at": "1970-01-01T00:05Z"}), timestamp=0)])
    manifest, _ = arrays.commit_checkpoint().manifest, records.commit_checkpoint()
    assert count_pane_rows(arrays.snapshot.overall) == {None: 6, "60@0": 2, "60@60": 3, "60@120": 1}
    assert (manifest.oldest, manifest.newest) == (0, 179.999)
    assert count_pane_rows(records.snapshot.overall) == {None: 1, "60@300": 1}


def test_a_time_far_ahead_or_none_at_all_is_rejected_and_expires_nothing():
    partition, row = InMemoryPartition(dimensions=1, panes="1m:1h"), msgpack.packb([1])
    stamps = [START * 1000, int(time.time() + DAY) * 1000, -1]
    counts = partition.ingest_messages(
        [Message(offset, row, None, stamp) for offset, stamp in enumerate(stamps)]
    )
    assert (counts.points, counts.rejected.total()) == (1, 2)
    assert partition.commit_checkpoint().manifest.newest == START
    assert count_pane_rows(partition.snapshot.overall) == {None: 1, f"60@{START}": 1}


def test_a_backlog_gives_the_same_bytes_as_live_reading_with_restarts():
    random = np.random.default_rng(0)
    # Mostly in order, with some late enough to miss their minute, and some their ten minutes too.
    times = START + np.linspace(0, HOUR, 6000) - random.choice([0, 400, 4000], 6000, p=[0.9, 0.05, 0.05])
    messages = [
        Message(offset, ENCODERS["json"]({"x": x, "g": offset % 3}), None, int(at * 1000))
        for offset, (x, at) in enumerate(zip(random.normal(size=6000), times, strict=True))
    ]
    options = {"dimensions": 1, "fields": ("x",), "format": "json", "group_by": "g"}
    live, backlog = (InMemoryPartition(**options, panes="1m:5m,10m:30m", half_life="10m") for _ in range(2))
    for start in range(0, 6000, 150):
        live.ingest_messages(messages[start : start + 150])
        live.commit_checkpoint()
        if start % 900 == 0:
            live.restart_from_checkpoint()
    backlog.ingest_messages(messages)
    backlog.commit_checkpoint()

    assert (
        get_section_payloads(live.snapshot)
        == get_section_payloads(backlog.snapshot)
        == get_section_payloads(live.read_compacted_snapshot())
    )
    expected, seconds = {None: 6000}, (times * 1000).astype(int) / 1000
    for length, retention in ((60, 300), (600, 1800)):
        starts = (seconds // length * length).astype(int)
        kept = np.unique(starts[starts >= starts.max() - retention], return_counts=True)
        expected |= {f"{length}@{start}": count for start, count in zip(*kept, strict=True)}
    assert count_pane_rows(live.snapshot.overall) == expected
    decayed = decay_coreset(loads(live.snapshot.overall.sections[None].payload), seconds.max())
    assert decayed.weights.sum() == pytest.approx((0.5 ** ((seconds.max() - seconds) / 600)).sum(), rel=0.05)


@pytest.mark.parametrize("group_by", [None, "@key"])
def test_without_all_time_no_trace_of_a_row_outlives_its_pane_on_an_idle_partition(group_by):
    partition = InMemoryPartition(dimensions=2, panes="1m:5m", all_time=False, group_by=group_by)
    secret = np.array([[1234.56789, 42.0]])
    valid, invalid = (pack_points(secret, np.array([weight]), ids=["secret"]) for weight in (1, -1))
    partition.ingest_messages(
        [Message(n, value, b"group", START * 1000) for n, value in enumerate([valid, invalid])]
    )

    def contains_secret(values) -> bool:
        return any(trace in value for trace in (secret[0, 0].tobytes(), b"secret") for value in values)

    (rejected,) = partition.commit_checkpoint().rejected
    assert contains_secret(partition.state.values())
    assert contains_secret(partition.published.values())
    assert partition.ingest.advance_watermark(START + 1)
    assert not partition.ingest.advance_watermark(START + 59)
    assert partition.ingest.advance_watermark(START + 360)
    assert not partition.ingest.advance_watermark(START + 361)
    partition.commit_checkpoint()
    assert get_section_payloads(partition.snapshot) == {}
    assert not contains_secret([*partition.state.values(), *partition.published.values(), rejected.value])
    assert partition.restart_from_checkpoint().commit_checkpoint().manifest.count == 1


@pytest.mark.parametrize("steps_per_day", [1, pytest.param(24, marks=pytest.mark.chaos)])
def test_over_a_year_the_topics_stay_bounded(steps_per_day):
    partition, random = (
        InMemoryPartition(dimensions=2, panes="6h:2d,1d:30d", half_life="7d"),
        np.random.default_rng(0),
    )
    step, sizes, keys = DAY / steps_per_day, [], []
    for number in range(365 * steps_per_day):
        times = START + step * (number + np.sort(random.random(400)))
        partition.ingest_messages(
            [Message(number, pack_points(random.normal(number / 99, size=(400, 2)), times=times))]
        )
        partition.commit_checkpoint()
        sizes.append(partition.size_in_bytes)
        keys.append(len(partition.state) + len(partition.published))
    for measurements in (sizes, keys):
        _, second, _, last = np.array_split(measurements, 4)
        assert last.max() <= 1.1 * second.max()
    assert len(partition.snapshot.overall.sections) == 1 + 9 + 31


def test_a_partition_with_one_row_stamped_now_moves_no_other_partition():
    for options in ({"panes": "1m:1h", "all_time": False}, {"half_life": "1h"}):
        builder = ViewBuilder("t")
        replay, stray = (SnapshotPublisher(builder, index, partitions=2, **options) for index in range(2))
        replay.publish_snapshot(generate_blobs(4000), START)
        view = stray.publish_snapshot(generate_blobs(1), time.time())
        assert view.event_times.watermark == START
        assert view.select().coreset().weights.sum() == pytest.approx(4001)


def test_a_partition_follows_the_others_across_a_jump_that_it_cannot_confirm_alone():
    partition = InMemoryPartition(dimensions=1, half_life="1h")
    for offset, (row_count, seconds) in enumerate([(500, START), (5, START + 9 * DAY)]):
        partition.ingest_messages(
            [Message(offset, pack_points(np.ones((row_count, 1))), None, seconds * 1000)]
        )
    assert partition.commit_checkpoint().manifest.watermark == START
    assert partition.ingest.advance_watermark(START + 9 * DAY + HOUR)
    partition.commit_checkpoint()
    coreset = loads(partition.snapshot.overall.sections[None].payload)
    assert (coreset.as_of, coreset.weights.sum()) == (START + 9 * DAY, pytest.approx(5))


def test_rows_that_are_in_no_summary_are_counted_and_reported():
    partition = InMemoryPartition(dimensions=1, panes="1m:5m", all_time=False)
    for offset, seconds in enumerate([START, START - HOUR]):
        partition.ingest_messages([Message(offset, pack_points(np.ones((9, 1))), None, seconds * 1000)])
    manifest = partition.commit_checkpoint().manifest
    assert (manifest.late, ["retention" in problem for problem in manifest.problems]) == (9, [True])
    assert partition.restart_from_checkpoint().commit_checkpoint().manifest.late == 9
