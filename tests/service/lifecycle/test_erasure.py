"""An erasure on partitions in memory: replays, moves, rejected records, labels, alerts and the model."""

import json
import time

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace

from stream_coreset.queries.solutions import to_saved_solution
from stream_coreset.schema.column_types import FeatureOptions
from stream_coreset.service.ingest.resume import InputTopic
from stream_coreset.service.ingest.row_reader import Message
from stream_coreset.service.label.labeller import Labeller, load_model
from stream_coreset.service.label.model_fitting import fit_model
from stream_coreset.service.lifecycle.erasure import erase_from_partitions
from stream_coreset.service.lifecycle.move import move_stream
from stream_coreset.service.lifecycle.published import PublishedErasure
from stream_coreset.storage.erasures import decode_erasures
from stream_coreset.summary.erasure.offset_ids import derive_topic_tag
from tests.support.labels import encode_alert
from tests.support.sales import START, generate_sales
from tests.support.stored_streams import apply_change, create_stream

KEPT_CITY = FeatureOptions(("price", "mass"), keep_columns=("city",))
OLD_TAG = derive_topic_tag("topic-id")


def list_ids(stream):
    return sorted(stream.view.select().coreset().ids)


def erase_and_publish(stream, **selection):
    stored = stream.load_stream()
    erase_from_partitions(stored, **selection)
    stream.run_operation(erase_from_partitions, **selection)
    return PublishedErasure(stored, stored.applied_erasure)


@pytest.mark.parametrize(("features", "where"), [(None, "price>300"), (KEPT_CITY, "city=Rome")])
def test_a_filter_drops_earlier_rows_from_a_replay_and_an_import_and_accepts_later_ones(features, where):
    def count_others(sales):
        return sum(sale["city"] != "Rome" if features else sale["price"] <= 300 for sale in sales)

    stream, region = create_stream(30, features), create_stream(0, features, topic_id="west")
    unread, imported, later = generate_sales(30, 30), generate_sales(30, 60), time.time() + 200
    region.ingest_records(imported)
    stream.run_operation(erase_from_partitions, where=[where])
    stream.ingest_records(unread, timestamp=int(later * 1000))
    assert "left out" in stream.import_file(region.export_file()).notes[-1]
    expected_count = count_others(generate_sales(30) + unread + imported)
    assert stream.view.count == expected_count and b"Rome" not in stream.stored_bytes

    stream.ingest_records(generate_sales(30, 90, later), timestamp=int(later * 1000))
    stream.run_operation(erase_from_partitions, ids=["unknown"])
    assert stream.view.count == expected_count + 30


def test_a_filter_follows_a_renamed_field():
    stream = create_stream(0)
    stream.run_operation(erase_from_partitions, where=["price>300"])
    apply_change(stream, renames={"price": "cost"})
    stream.ingest_records([{"id": str(cost), "at": START, "cost": cost, "mass": 1} for cost in (1, 500)])
    assert list_ids(stream) == ["1"]


@pytest.mark.parametrize("is_moved", [True, False])
def test_default_ids_of_an_earlier_topic_neither_collide_with_new_rows_nor_drop_them(is_moved):
    stream = create_stream(4, id_field=None)
    stream.run_operation(erase_from_partitions, ids=["0/1/0", "0/2/0", "0/3/0"])
    stream.ingest_records(generate_sales(1))  # at an erased offset
    if is_moved:
        stream.run_operation(
            move_stream, InputTopic("sales-2", "new-id", 2, "cluster"), [0, 0], "--from-start"
        )
    stream.ingest_records(generate_sales(4, 10), topic_id="new-id")
    new_ids = ["0/0/0", "0/1/0", "1/0/0", "1/1/0"] if is_moved else ["0/3/0", "0/4/0", "1/2/0", "1/3/0"]
    old_ids = [f"{OLD_TAG}:{row_id}" for row_id in ("0/0/0", "1/0/0", "1/1/0")]
    assert list_ids(stream) == sorted(old_ids + new_ids)
    assert stream.run_operation(erase_from_partitions, ids=[old_ids[0], new_ids[-1]]).row_count == 2
    assert list_ids(stream) == sorted(old_ids[1:] + new_ids[:-1])


def test_default_ids_that_one_region_erased_do_not_erase_rows_of_another():
    stream, region = create_stream(4, id_field=None, topic_id="west"), create_stream(4, id_field=None)
    stream.run_operation(erase_from_partitions, ids=["0/0/0"])
    region.run_operation(erase_from_partitions, ids=["0/1/0"])
    stream.import_file(region.export_file())
    region_ids = [f"{OLD_TAG}:{row_id}" for row_id in ("0/0/0", "1/0/0", "1/1/0")]
    assert list_ids(stream) == sorted(["0/1/0", "1/0/0", "1/1/0", *region_ids])


def test_erased_rows_are_neither_quoted_as_rejected_nor_labelled():
    stream, sales = create_stream(300, group_by="city"), generate_sales(300)[:4]
    sales[3]["price"] = 5000
    stream.run_operation(erase_from_partitions, ids=[sales[0]["id"]])
    stream.run_operation(erase_from_partitions, group="Rome")
    stream.run_operation(erase_from_partitions, where=["price>2000"])
    stream.ingest_records([sale | {"mass": "heavy"} for sale in sales])
    quotes = [json.loads(record["value"])["id"] for record in stream.rejected if record["value"]]
    assert (len(stream.rejected), quotes) == (4, [sales[2]["id"]])

    erasures = decode_erasures(stream.load_stream().erasures)
    model = load_model(fit_model(stream.view, None))._replace(erasures=erasures)
    values = [*(json.dumps(sale).encode() for sale in sales), None]
    keys = [sale["id"].encode() for sale in [*sales, sales[0]]]
    records = Labeller(model, 0, 10**6).label_messages(list(map(Message, range(5), values, keys)))
    assert records.keys == [None, None, keys[2], None, None]
    assert [(label["id"], label.get("rejected")) for label in map(json.loads, records.values)] == [
        (None, "erased"),
        (None, "erased"),
        (sales[2]["id"], None),
        (None, "erased"),
        (None, None),
    ]


@pytest.mark.parametrize("selection", [{"group": "Ulaanbaatar"}, {"where": ["city=Ulaanbaatar"]}])
@pytest.mark.parametrize("is_pinned", [True, False])
def test_cluster_ids_and_a_pin_survive_and_the_erased_category_does_not(selection, is_pinned):
    stream = create_stream(300, ("price", "mass", "city"), "city")
    model = fit_model(stream.view, None)
    solution = model.load_solution()
    solution = to_saved_solution(solution)
    model = fit_model(stream.view, None, replace(solution, ids=[40, 41, 42], next_id=43))
    model = model if is_pinned else fit_model(stream.view, model, unpin=True)
    marker = erase_and_publish(stream, **selection).scrub_model(model)
    successor = fit_model(stream.view, marker)
    assert b"Ulaanbaatar" in model.document and b"Ulaanbaatar" not in marker.document + successor.document
    table = pl.DataFrame(generate_sales(300)).filter(pl.col("city") != "Ulaanbaatar")
    before, after = (item.load_solution().assign(table)[0] for item in (model, successor))
    assert successor.header.pinned == is_pinned and (before == after).mean() >= (1 if is_pinned else 0.9)


def test_a_pinned_centre_that_is_an_erased_row_moves_to_the_nearest_kept_row():
    stream, sales = create_stream(60), generate_sales(60)
    points = np.array([[sale["price"], sale["mass"]] for sale in sales])
    model = fit_model(
        stream.view, None, to_saved_solution(stream.view.select().coreset().describe(points[:2]))
    )
    marker = erase_and_publish(stream, ids=[sales[0]["id"]]).scrub_model(model)
    nearest = 1 + np.linalg.norm(points[1:] - points[0], axis=1).argmin()
    assert marker.load_solution().centers.tolist() == points[[nearest, 1]].tolist()


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ({"ids": ["sale-0000001"]}, [b"erased example", b"erased number"]),
        ({"ids": ["expired"]}, [b"example that is not kept"]),
        (
            {"group": "Rome"},
            [b"erased example", b"example that is not kept", b"erased value", b"erased number"],
        ),
    ],
)
def test_the_alerts_that_may_hold_an_erased_row_are_selected(selection, expected):
    alerts = {
        b"erased example": encode_alert("sale-0000001", "Oslo"),
        b"example that is not kept": encode_alert("expired", "Oslo"),
        b"erased value": encode_alert("sale-0000000", "Rome"),
        b"erased number": encode_alert("sale-0000000", generate_sales(30)[1]["price"]),
        b"unrelated": encode_alert("sale-0000000", "Oslo"),
    }
    published = erase_and_publish(create_stream(30, group_by="city"), **selection)
    assert published.select_alert_keys(alerts) == expected
