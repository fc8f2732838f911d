"""JSON records with times, ids and groups on an `IngestHarness`'s topic, and a check of their snapshots."""

import json
from collections import Counter, defaultdict

import numpy as np

from stream_coreset.service.ingest.row_reader import Message
from stream_coreset.storage.summary import dumps
from tests.support.ingest import IngestHarness, read_all_records
from tests.support.partition import InMemoryPartition, read_coresets

START = 1_700_000_400
# A batch starts with enough punctual rows to confirm its time. The late rows then meet the same watermark,
# whether or not an idle partition had already followed another one there.
ON_TIME_ROWS = 24
TIERS = ((60, 300), (600, 1800))
PANE_FLAGS = (
    *("--format", "json", "--fields", "x,car.y", "--raw-units", "--time-field", "at", "--time-unit", "s"),
    *("--group-by", "city", "--panes", "1m:5m,10m:30m", "--size", 60),
)
FLAGS = (*PANE_FLAGS, "--half-life", "10m")


class RideProducer:
    """Each batch is 100 seconds later than the last. Every second ride has its id as its key."""

    def __init__(self, harness: IngestHarness) -> None:
        self.harness = harness
        self.now = START
        self._rng = np.random.default_rng(3)
        self._ride_count = 0

    def produce_rides(self, row_count: int = 60, key: str = "ride") -> None:
        self.now += 100
        for partition in range(self.harness.partitions):
            late_count = max(row_count - ON_TIME_ROWS, 0)
            delays = [0] * (row_count - late_count) + self._rng.choice([0, 30, 700], late_count).tolist()
            for delay, (x, y) in zip(delays, self.harness.generate_points(row_count).tolist(), strict=True):
                self._ride_count += 1
                ride = {
                    "x": x,
                    "car": {"y": y},
                    "at": self.now - delay,
                    "city": f"c{self._ride_count % 7 // 3}",
                }
                name = f"{key} {self._ride_count}" if self._ride_count % 2 else None
                self.harness.send_message(partition, json.dumps(ride).encode(), None, key=name)
        self.harness.flush_producer()

    def assert_exact(self, **conditions: int) -> None:
        """Counts and ids agree with the topic, and coresets have the bytes of a run with no faults."""
        self.produce_rides()
        harness, logs = self.harness, defaultdict(list)
        snapshots = harness.wait_for_offsets(harness.end_offsets, **conditions)
        for record in read_all_records(harness.brokers, harness.topic, harness.partitions):
            logs[record.partition()].append(Message(record.offset(), record.value(), record.key()))
        for partition, snapshot in snapshots.items():
            rides = {
                key.decode() if key else f"{partition}/{offset}/0": json.loads(value)
                for offset, value, key, *_ in logs[partition]
            }
            coresets = read_coresets(snapshot)
            expected = Counter(
                section_key for ride in rides.values() for section_key in self._list_section_keys(ride)
            )
            if not snapshot.manifest.definition.settings.all_time:
                expected = {
                    section_key: count
                    for section_key, count in expected.items()
                    if section_key[1] is not None
                }
            assert {section_key: coreset.count for section_key, coreset in coresets.items()} == expected
            for section_key, coreset in coresets.items():
                for name, point in zip(coreset.ids, coreset.points.tolist(), strict=True):
                    assert point == [rides[name]["x"], rides[name]["car"]["y"]]
                    assert section_key in self._list_section_keys(rides[name])
            expected_partition = InMemoryPartition(partition, snapshot.manifest.definition)
            expected_partition.ingest_messages(logs[partition])
            expected_partition.commit_checkpoint()
            expected_coresets = read_coresets(expected_partition.snapshot)
            assert all(dumps(coreset) == dumps(expected_coresets[key]) for key, coreset in coresets.items())

    def _list_section_keys(self, ride: dict) -> list[tuple[str | None, str | None]]:
        panes = [
            f"{length}@{ride['at'] // length * length}"
            for length, retention in TIERS
            if ride["at"] >= self.now // length * length - retention
        ]
        return [(group, pane) for group in (None, ride["city"]) for pane in (None, *panes)]
