"""Messages to label records, and the life cycle of models, with no broker."""

import json

import msgspec
import numpy as np
import pytest

import stream_coreset as sc
from stream_coreset.errors import CorruptData, InvalidInput
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.formats.messages.packed import pack_points
from stream_coreset.queries.solutions import to_saved_solution
from stream_coreset.service.embedded import EmbeddedIngest
from stream_coreset.service.ingest.row_reader import Message
from stream_coreset.service.label.labeller import Labeller, load_model
from stream_coreset.service.label.model_fitting import find_refresh_reason, fit_model, is_pinned_to
from stream_coreset.settings import Settings
from stream_coreset.storage import models
from stream_coreset.summary.coreset import get_sample
from stream_coreset.summary.erasure.solutions import ErasedContent

CENTERS = np.array([[0.0, 0.0], [50.0, 0.0], [0.0, 50.0]])


def generate_points(count, seed=0, centers=CENTERS):
    rng = np.random.default_rng(seed)
    return centers[rng.integers(len(centers), size=count)] + rng.normal(size=(count, 2))


def create_packed_ingest(count=3000):
    ingest = EmbeddedIngest("points", Layout(dimensions=2), Settings.from_arguments(3))
    ingest.ingest_messages([pack_points(generate_points(count))])
    return ingest


def create_record_view(**layout):
    layout = Layout(dimensions=2, format="json", fields=("x", "y"), **layout)
    ingest = EmbeddedIngest("points", layout, Settings.from_arguments(3))
    rows = ({"x": x, "y": y, "id": 1, "kind": "a"} for x, y in generate_points(900).tolist())
    ingest.ingest_messages(json.dumps(row).encode() for row in rows)
    return ingest.publish_view()


def label_values(model, values, max_record_bytes=10**6):
    messages = [Message(10 + index, value, b"key-%d" % index) for index, value in enumerate(values)]
    records = Labeller(load_model(model), 4, max_record_bytes).label_messages(messages)
    labels = [json.loads(value) for value in records.values]
    assert records.keys == [b"key-%d" % (label["offset"] - 10) for label in labels]
    assert max(map(len, records.values)) <= max_record_bytes
    return labels


def test_every_message_gets_a_record_and_a_rejected_one_has_a_reason():
    model = fit_model(create_record_view(id_field="id", where={"kind": ("a",)}), None)
    rows = [{"x": 50, "y": 1}, {"x": "text", "y": 1}, {"x": 1, "y": 1, "kind": "b"}, {"x": 900, "y": 900}]
    values = [json.dumps({"id": 7, "kind": "a"} | row).encode() for row in rows]

    ordinary, invalid, filtered, anomalous, undecodable, tombstone = label_values(
        model, [*values, b"{", None]
    )

    solution = sc.loads(model.document)
    distances = np.linalg.norm(solution.centers - [50, 1], axis=1)
    assert ordinary == {
        "partition": 4,
        "offset": 10,
        "id": 7,
        "cluster": solution.ids[distances.argmin()],
        "distance": pytest.approx(distances.min(), rel=1e-4),
        "score": solution.detector.score_rows([[50, 1]])[0],
        "model_version": 1,
    }
    assert ordinary["score"] < 0.99 < anomalous["score"]
    assert (invalid["cluster"], "'x'" in invalid["detail"]) == (None, True)
    assert undecodable["rejected"] == "undecodable"
    assert (filtered["skipped"], tombstone["skipped"]) == ("no_rows", "tombstone")


@pytest.mark.parametrize("max_record_bytes", [10**6, 2000])
def test_a_batch_gets_arrays_with_nulls_for_rejected_rows_and_is_split_only_past_the_limit(max_record_bytes):
    model, rng = fit_model(create_packed_ingest().publish_view(), None), np.random.default_rng(0)
    batches = [generate_points(count, count) for count in (2, 1, 300, 40, 5)]
    for batch, invalid_share in zip(batches, (0, 0, 0.1, 0, 1), strict=True):
        batch[rng.random(len(batch)) < invalid_share] = np.nan

    labels = label_values(model, [msgspec.msgpack.encode(b.tolist()) for b in batches], max_record_bytes)

    assert (len(labels) == len(batches)) == (max_record_bytes == 10**6)
    solution = sc.loads(model.document)
    for offset, batch in enumerate(batches, 10):
        clusters, reasons = [], []
        for label in (label for label in labels if label["offset"] == offset):
            assert isinstance(label["cluster"], list) == (len(batch) > 1)
            assert label.get("first_row", 0) == len(clusters)
            clusters += np.atleast_1d(label["cluster"]).tolist()
            reasons += label.get("rejected", [None] * np.size(label["cluster"]))
        is_invalid = np.isnan(batch[:, 0])
        nearest = np.linalg.norm(batch[:, None] - solution.centers, axis=2).argmin(axis=1)
        assert clusters == np.where(is_invalid, None, solution.ids[nearest]).tolist()
        assert [reason is not None for reason in reasons] == is_invalid.tolist()


def test_a_model_is_refreshed_only_when_the_data_warrants_it_and_keeps_its_ids():
    ingest = create_packed_ingest()
    first = fit_model(ingest.publish_view(), None)
    ingest.ingest_messages([pack_points(generate_points(1000, 1))])
    assert find_refresh_reason(first, ingest.publish_view()) is None
    ingest.ingest_messages([pack_points(generate_points(1500, 2, CENTERS[:1]))])
    assert "moved between clusters" in find_refresh_reason(first, ingest.publish_view())
    ingest.ingest_messages([pack_points(generate_points(400, 3) + 3)])
    assert "mean cost" in find_refresh_reason(first, ingest.publish_view())
    ingest.ingest_messages([pack_points(generate_points(400, 4))])
    view = ingest.publish_view()
    assert "grew" in find_refresh_reason(first, view)

    second = fit_model(view, first)
    assert find_refresh_reason(second, view) is None
    assert (
        second.load_solution().assign(CENTERS)[0].tolist()
        == first.load_solution().assign(CENTERS)[0].tolist()
    )


@pytest.mark.parametrize("row_count", [1, 2, 5])
def test_a_stream_of_a_few_rows_has_a_model_that_later_grows_to_k_clusters(row_count):
    first = fit_model(create_packed_ingest(row_count).publish_view(), None)
    (label,) = label_values(first, [pack_points(generate_points(1, 9))])
    assert 0 <= label["score"] <= 1
    assert len(fit_model(create_packed_ingest().publish_view(), first).load_solution().ids) == 3


def test_a_pin_is_read_by_column_name_and_lasts_until_it_is_removed():
    view = create_record_view()
    fields = {"centers": [[0, 50], [50, 0]], "ids": [8, 9], "radii": [1, 1], "next_id": 10}
    saved = to_saved_solution(fields | {"fields": ["y", "x"]})
    pinned = fit_model(view, fit_model(view, None), saved)

    assert is_pinned_to(fit_model(view, pinned), saved, view)
    assert [label["cluster"] for label in label_values(pinned, [b'{"x":49,"y":0}', b'{"x":0,"y":49}'])] == [
        8,
        9,
    ]
    unpinned = fit_model(view, pinned, unpin=True)
    assert (unpinned.header.pinned, len(unpinned.load_solution().ids)) == (False, 3)
    with pytest.raises(InvalidInput, match="lat"):
        fit_model(view, None, to_saved_solution(fields | {"fields": ["lat", "lon"]}))


@pytest.mark.parametrize("part_bytes", [900_000, 4000])
def test_the_topic_keeps_the_latest_versions_whole_and_numbering_survives_clearing(monkeypatch, part_bytes):
    monkeypatch.setattr(models, "_MAX_RECORD_BYTES", part_bytes)
    monkeypatch.setattr(models, "_PART_CHARACTERS", part_bytes // 4)
    monkeypatch.setattr(models, "RETAINED_VERSION_COUNT", 3)
    view, compacted, collector = create_packed_ingest().publish_view(), {}, models.ModelCollector()
    model, latest = fit_model(view, None), None

    def append_records(records):
        for key, value in records:
            assert len(value or b"") <= part_bytes
            compacted.pop(key) if value is None else compacted.update({key: value})
            collected = collector.add_record(key, value)
        return collected

    for _ in range(5):
        latest = append_records(models.build_model_records(model, latest and latest.header))
    assert {key.partition(b"/")[0] for key in compacted} == {b"3", b"4", b"5"}
    np.testing.assert_array_equal(latest.load_solution().centers, model.load_solution().centers)
    if latest.header.part_count:
        with pytest.raises(CorruptData, match="missing"):
            collector.add_record(b"5", compacted[b"5"])

    content = ErasedContent([], get_sample(view.select().coreset()).parts)
    marker = models.build_erased_model(latest, content)
    marker = append_records(models.build_clearing_records(list(compacted), marker))
    assert len(compacted) == marker.header.part_count + 1
    assert (load_model(marker), marker.load_solution().detector) == (None, None)
    latest = append_records(models.build_model_records(fit_model(view, marker), marker.header))
    assert (latest.header.model_version, {key[:1] for key in compacted}) == (6, {b"6"})
