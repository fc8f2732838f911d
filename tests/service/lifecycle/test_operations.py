"""Export, import, erase, change and move, on partitions in memory."""

import copy
from pathlib import Path

import msgpack
import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace

import stream_coreset as sc
from stream_coreset.errors import CorruptData, InvalidInput, NeedsOperator, NewerFormat
from stream_coreset.schema.column_types import FeatureOptions
from stream_coreset.service.ingest.resume import InputTopic, check_definition
from stream_coreset.service.ingest.start_position import FROM_END, FROM_START, parse_start_position
from stream_coreset.service.lifecycle.erasure import erase_from_partitions
from stream_coreset.service.lifecycle.move import move_stream, plan_move
from stream_coreset.storage import checkpoints
from stream_coreset.storage.envelope import encode_envelope
from tests.storage.upgrade_cases import CASES, STORED_COUNT, compute_expected_rows, generate_record
from tests.support.sales import START, generate_sales
from tests.support.stored_streams import InMemoryStream, apply_change, create_stream, summarize_sales

DAY = 86_400
NEW_TOPIC = InputTopic("sales-2", "new-id", 1, "cluster")
SAMPLES = Path(__file__).parents[2] / "storage"


def read_manifest(stream):
    return checkpoints.decode_manifest(stream.state[0][checkpoints.MANIFEST_KEY])


def test_a_backfilled_year_gives_exact_range_counts_across_the_seam():
    history = generate_sales(366 * 24, first=10**6, step=3600)
    seam = START + 365.5 * DAY
    history = [sale for sale in history if sale["at"] < seam]
    live = generate_sales(2000, start=seam, step=120)
    stream, data = create_stream(panes="1h:5d,1d:400d"), summarize_sales(history, panes="1h:5d,1d:400d")
    stream.ingest_records(live[:1000])
    assert stream.import_file(data)[:2] == ("merged", len(history))
    stream.ingest_records(live[1000:])
    assert stream.import_file(data).outcome == "repeated"
    times = np.array([sale["at"] for sale in history + live])
    assert stream.view.select().coreset().count == len(times)
    for since, until in [
        (seam - 7200, seam + 3600),
        (START, START + DAY),
        (START + 300 * DAY, START + 367 * DAY),
    ]:
        assert stream.view.select(since, until).coreset().count == ((since <= times) & (times < until)).sum()


@pytest.mark.parametrize(
    "options", [{}, {"features": ("price", "city"), "group_by": "city", "panes": "10m:2h"}]
)
def test_a_restored_export_continues_from_its_offsets(options):
    original, restored = create_stream(1000, **options), InMemoryStream()
    data = original.export_file()
    assert sc.loads(data).count == 1000
    assert msgpack.unpackb(data)["export"]["positions"]["1"]["progress"]["offset"] == 500
    assert [restored.import_file(data).outcome for _ in range(2)] == ["restored", "repeated"]
    for stream in (original, restored):
        stream.ingest_records(generate_sales(500, first=1000, start=START + 1000))
        assert stream.view.select().coreset().count == 1500
        assert [manifest.progress.offset for manifest in stream.view.manifests] == [750, 750]
    assert restored.view.status().groups == original.view.status().groups


def test_rows_that_are_already_counted_are_refused_under_another_digest():
    region, total = create_stream(400, topic_id="east"), create_stream(100)
    assert "counted twice" in total.import_file(region.export_file()).notes[0]
    region.ingest_records(generate_sales(10, first=400))
    for target in (total, region):
        with pytest.raises(InvalidInput, match=r"both count offsets 0 to \d+ of sales\[0\]"):
            target.import_file(region.export_file())
    assert total.view.count == 500


@pytest.mark.parametrize(
    ("build_file", "error_type", "message"),
    [
        (lambda data: data[:-20], CorruptData, "checksum does not match"),
        (lambda _: b"", CorruptData, "file.summary is not a usable summary file"),
        (lambda _: encode_envelope("stream", {"version": 99}), NewerFormat, "format version 99"),
        (lambda data: sc.dumps(sc.loads(data).coreset()), InvalidInput, "holds a Coreset"),
        (
            lambda _: summarize_sales(generate_sales(9), objective="kmedian"),
            InvalidInput,
            "objective is 'kmedian'",
        ),
        (
            lambda _: sc.dumps(sc.CoresetStream(3, 200).update(np.ones((2, 3)))),
            InvalidInput,
            "dimensions is 3",
        ),
        (lambda _: create_stream(9, ("price",), topic_id="b").export_file(), InvalidInput, "lacks .* 'mass'"),
        (
            lambda _: sc.dumps(sc.CoresetStream(3, 200).update(pl.DataFrame({"a": [1], "b": [2]}))),
            InvalidInput,
            "columns",
        ),
    ],
)
def test_an_unusable_file_names_the_cause_and_changes_nothing(build_file, error_type, message):
    stream = create_stream(50)
    state = copy.deepcopy(stream.state)
    with pytest.raises(error_type, match=message):
        stream.import_file(build_file(summarize_sales(generate_sales(50))))
    assert stream.state == state


def test_erased_rows_are_in_no_record_and_return_with_neither_a_replay_nor_an_import():
    stream, sales = create_stream(3000, group_by="city", panes="10m:2h"), generate_sales(3000)
    backup, ids = stream.export_file(), stream.view.select().coreset().ids[::20].tolist()
    erased = [sale for sale in sales if sale["id"] in ids]
    patterns = [sale["id"].encode() for sale in erased] + [
        np.float64(sale["price"]).tobytes() for sale in erased
    ]
    assert all(pattern in stream.stored_bytes for pattern in patterns)
    assert sorted(stream.run_operation(erase_from_partitions, ids=ids).ids) == sorted(ids)
    stream.ingest_records(erased)
    assert stream.view.count == 3000 - len(ids) and stream.view.last_erasure_time
    assert not any(
        pattern in data for data in (stream.stored_bytes, stream.export_file()) for pattern in patterns
    )

    reset = InMemoryStream()
    stored_erasures = stream.load_stream().erasures
    marker = checkpoints.encode_manifest(checkpoints.ResetMarker(epoch=2, has_erasures=True))
    reset.write_records(0, [*checkpoints.encode_erasure_records(stored_erasures), marker], [])
    assert reset.import_file(backup).outcome == "restored"
    assert not any(pattern in reset.stored_bytes for pattern in patterns)


def test_a_filter_and_a_group_are_erased_from_all_partitions():
    stream = create_stream(600, group_by="city", size=1000)
    stream.run_operation(erase_from_partitions, group="Ulaanbaatar")
    stream.run_operation(erase_from_partitions, where=["price>700"])
    remaining = [
        sale for sale in generate_sales(600) if sale["city"] != "Ulaanbaatar" and sale["price"] <= 700
    ]
    assert sorted(stream.view.select().coreset().ids) == [sale["id"] for sale in remaining]
    assert b"Ulaanbaatar" not in stream.stored_bytes + stream.export_file()
    state = copy.deepcopy(stream.state)
    stream.run_operation(erase_from_partitions, group="Ulaanbaatar")
    assert stream.state == state


def test_settings_and_grouping_change_and_the_old_options_still_start_a_worker():
    stream = create_stream(1000)
    previous = stream.view.definition
    request = {"settings": {"k": 5, "size": 300, "panes": "10m:2h"}, "fields": {"group_by": "city"}}
    assert "k is now 5 (was 3)" in apply_change(stream, **request)
    assert apply_change(stream, **request) == []
    stream.ingest_records(generate_sales(300, first=1000, start=START + 1200))
    view, origin = stream.view, stream.load_stream().origin
    assert (view.select().coreset().count, view.select(group="Oslo").coreset().count) == (1300, 100)
    assert view.select(START + 1200, START + 1800).coreset().count == 300
    (change,) = view.status().setting_changes
    assert "group_by is now 'city'" in change.detail
    for requested in (previous, origin.definition):
        check_definition(origin.definition, requested, "points", origin.earlier_definitions)
    with pytest.raises(NeedsOperator, match="seed is 0, not 1"):
        check_definition(origin.definition, replace(previous, seed=1), "points", origin.earlier_definitions)


@pytest.mark.parametrize("features", [None, ("price", "mass")])
def test_columns_are_renamed_added_and_dropped_and_old_rows_have_nulls(features):
    stream = create_stream(60, features)
    options = FeatureOptions(("price", "city"), keep_columns=("discount",))
    assert "mass is dropped" in apply_change(stream, features=options)
    assert apply_change(stream, renames={"price": "cost"}) == ["field price is now cost"]
    assert apply_change(stream, renames={"price": "cost"}) == []
    stream.ingest_records([sale | {"cost": sale.pop("price")} for sale in generate_sales(40, first=60)])
    records = stream.view.select().coreset().records
    assert records.null_count().row(0, named=True) == {"cost": 0, "city": 60, "discount": 60}
    assert sorted(records["cost"]) == sorted(s["price"] for s in generate_sales(60) + generate_sales(40, 60))


def test_a_declared_column_need_not_be_in_the_topic_yet():
    stream = create_stream(6, ("price", "mass"))
    with pytest.raises(InvalidInput, match="--column-type"):
        apply_change(stream, features=FeatureOptions(keep_columns=("coupon",)))
    types = {"volume": "numeric", "coupon": "categorical"}
    apply_change(stream, features=FeatureOptions(("price", "volume"), (), ("coupon", "city"), types))
    stream.ingest_records([*generate_sales(2, 6), generate_sales(1, 8)[0] | {"volume": 2, "coupon": "A"}])
    nulls = stream.view.select().coreset().records.null_count().row(0, named=True)
    assert nulls == {"price": 0, "volume": 8, "coupon": 8, "city": 6}


@pytest.mark.parametrize("features", [None, ("price", "mass")])
def test_a_renamed_field_is_read_under_every_name(features):
    stream, sales = create_stream(0, features), generate_sales(3)
    apply_change(stream, renames={"price": "cost", "id": "sale_id"})
    apply_change(stream, renames={"cost": "amount"})
    prices = [sale.pop("price") for sale in sales]
    names = "price", "cost", "amount"
    stream.ingest_records(
        [sale | {name: price} for sale, name, price in zip(sales, names, prices, strict=True)]
    )
    assert sorted(stream.view.select().coreset().to_polars()["amount"]) == sorted(prices)


@pytest.mark.parametrize(
    ("request_fields", "message"),
    [
        ({"settings": {"objective": "kmedian"}}, "objective cannot change"),
        ({"settings": {"k": 0}}, "k must be"),
        ({"fields": {"group_by": "id"}}, "cannot be regrouped"),
        ({"renames": {"colour": "color"}}, "does not read 'colour'"),
        ({"renames": {"price": "mass"}}, "must differ"),
        ({"features": FeatureOptions(("price", "colour"))}, "colour"),
        ({"features": FeatureOptions(exclude_columns=("price", "mass"))}, "without a feature"),
        ({"features": FeatureOptions(column_types={"price": "categorical"})}, "stored as numeric"),
    ],
)
def test_an_impossible_change_is_refused_with_the_reason(request_fields, message):
    with pytest.raises(InvalidInput, match=message):
        apply_change(create_stream(20, ("price", "mass"), "city"), **request_fields)


def test_a_move_to_fewer_partitions_keeps_all_rows_and_never_returns_in_silence():
    stream = create_stream(600)
    stream.run_operation(move_stream, NEW_TOPIC, [7], "--from-end")
    stream.ingest_records(generate_sales(100, first=600))
    view = stream.view
    assert (view.select().coreset().count, view.missing, view.definition.topic) == (700, [], "sales-2")
    assert [manifest.progress.offset for manifest in view.manifests] == [107]
    old_topic = InputTopic("sales", "topic-id", 2, "cluster")
    with pytest.raises(NeedsOperator, match="--from-offsets 0:300,1:300"):
        stream.run_operation(move_stream, old_topic, [0, 0], "--from-start")
    stream.run_operation(move_stream, old_topic, [300, 300], "--from-offsets 0:300,1:300")
    assert stream.load_stream().origin.start_offsets == (300, 300)


def test_only_an_explicit_position_moves_a_stream():
    manifest = read_manifest(create_stream())
    other_cluster = InputTopic("sales", "new-id", 2, "west")
    assert plan_move(manifest, other_cluster, FROM_END, False, "points") == FROM_END
    assert plan_move(manifest, other_cluster._replace(cluster="cluster"), FROM_END, False, "points") is None
    started_from_end = replace(manifest, origin=replace(manifest.origin, start_option="--from-end"))
    assert plan_move(started_from_end, other_cluster, FROM_END, False, "points") is None
    restored = replace(manifest, is_restored=True)
    assert plan_move(restored, other_cluster, None, True, "points") == FROM_START
    with pytest.raises(NeedsOperator, match="--from-end"):
        plan_move(restored, other_cluster, None, False, "points")
    for arguments in ((True, True, None, None), (False, False, None, "0=1"), (False, False, "soon", None)):
        with pytest.raises(InvalidInput, match="--from-"):
            parse_start_position(*arguments)


@pytest.mark.parametrize("case", CASES)
def test_a_stream_of_the_first_release_can_be_erased_from_changed_and_exported(case):
    sample = msgpack.unpackb((SAMPLES / "upgrade_samples" / f"{case}.msgpack").read_bytes())
    stream = InMemoryStream(partition_count=1)
    stream.write_records(0, sample["state"], sample["snapshot"])
    row_id = stream.view.select().coreset().ids.tolist()[-1]
    assert stream.run_operation(erase_from_partitions, ids=[str(row_id)]).row_count == 1
    apply_change(stream, settings={"k": 4})
    stream.ingest_records([generate_record(STORED_COUNT + 1)])
    exported = sc.loads(stream.export_file())
    assert (exported.count, exported.settings.k) == (
        len(compute_expected_rows(case, STORED_COUNT)["points"]),
        4,
    )
    assert row_id not in exported.coreset().ids.tolist()


def test_a_stored_export_still_restores():
    stream = InMemoryStream()
    stream.import_file((SAMPLES / "export_samples" / "version-2.msgpack").read_bytes())
    view = stream.view
    assert [manifest.progress.offset for manifest in view.manifests] == [20, 20]
    assert [event.kind for event in view.history] == ["erase", "change", "import"]
    stream.ingest_records(generate_sales(2))
    assert stream.view.select().coreset().count == 40  # The first of them is erased.
