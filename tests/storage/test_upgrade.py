"""What release 0.1.0 stored opens whole, and its streams continue with exact counts in the same units."""

from pathlib import Path

import msgpack
import numpy as np
import pytest

import stream_coreset as sc
from stream_coreset.service.ingest.row_reader import Message
from stream_coreset.service.query.view_builder import ViewBuilder
from stream_coreset.storage.checkpoints import assemble_checkpoint
from tests.storage import upgrade_cases
from tests.storage.upgrade_cases import CASES, STORED_COUNT, TOTAL_COUNT, compute_expected_rows
from tests.support import reference
from tests.support.partition import InMemoryPartition, get_section_payloads

pytestmark = pytest.mark.parametrize("case", CASES)


def read_sample(case):
    return msgpack.unpackb((Path(__file__).with_name("upgrade_samples") / f"{case}.msgpack").read_bytes())


def build_view(records):
    builder = ViewBuilder("points")
    for record in records:
        builder.add_record(0, *record)
    return builder.build_view()


def take_over_partition(sample):
    definition = assemble_checkpoint(dict(sample["state"])).manifest.origin.definition
    partition = InMemoryPartition(0, definition)
    partition.state, partition.published = dict(sample["state"]), dict(sample["snapshot"])
    return partition.restart_from_checkpoint()


def test_every_section_of_a_snapshot_has_the_rows_that_were_stored(case):
    sample = read_sample(case)
    view = build_view(sample["snapshot"])
    coresets = {key: sc.loads(payload) for key, payload in get_section_payloads(view.snapshots[0]).items()}
    assert {
        key: [coreset.count, coreset.points.tolist(), coreset.weights.tolist(), coreset.ids.tolist()]
        for key, coreset in coresets.items()
    } == {(group, pane): rows for group, pane, rows in sample["sections"]}
    assert view.count == len(compute_expected_rows(case, STORED_COUNT)["points"])


def test_a_solution_gives_the_labels_and_distances_that_it_gave(case):
    sample = read_sample(case)
    labels, distances = sc.loads(sample["solution"]).assign(compute_expected_rows(case, 20)["points"])
    assert (labels.tolist(), distances.tolist()) == (sample["labels"], pytest.approx(sample["distances"]))


def test_a_saved_stream_and_a_checkpoint_hold_the_same_rows(case):
    sample = read_sample(case)
    saved, restored = sc.loads(sample["stream"]), take_over_partition(sample).ingest.stream
    assert saved.count == restored.count == len(compute_expected_rows(case, STORED_COUNT)["points"])
    assert sc.dumps(saved.coreset()) == sc.dumps(restored.coreset())


def test_a_partition_continues_with_exact_counts_in_the_same_units(case):
    sample = read_sample(case)
    partition, records = take_over_partition(sample), list(sample["snapshot"])
    for start in range(STORED_COUNT, TOTAL_COUNT, 100):
        offsets = range(start, start + 100)
        partition.ingest_messages(
            [Message(index, upgrade_cases.encode_message(case, index)) for index in offsets]
        )
        records += partition.commit_checkpoint().snapshot
        partition.restart_from_checkpoint()
    view, rows = build_view(records), compute_expected_rows(case, TOTAL_COUNT)
    coreset, settings = view.select().coreset(), view.definition.settings
    assert view.count == len(rows["points"])
    assert view.manifests[0].progress.rejected == {"undecodable": TOTAL_COUNT // 50}
    is_covered = rows["times"] >= (coreset.since or 0)
    points, weights = rows["points"][is_covered], rows["weights"][is_covered]
    if settings.half_life:
        weights = 0.5 ** ((rows["times"].max() - rows["times"]) / settings.half_life)
        assert view.snapshots[0].count_group_rows() == {
            "Oslo": 450,
            "7": 432,
        }
    if case == "expiring":
        assert view.snapshots[0].groups.keys() == {"trip 7", "trip 8"}
    assert (coreset.count, coreset.sums.tolist()) == (len(points), points.sum(axis=0).tolist())
    assert coreset.weights.sum() == pytest.approx(weights.sum())
    scale, centers = np.array(settings.scale or 1), np.array(sample["centers"])
    cost_options = settings.metric, settings.power, settings.outliers
    expected = reference.compute_cost(coreset.points / scale, centers / scale, coreset.weights, *cost_options)
    assert coreset.cost(centers).value == pytest.approx(expected, rel=1e-4)
