"""Fields that first have a value after a stream's features were inferred."""

import json

from stream_coreset.formats.messages.layout import Layout
from stream_coreset.formats.messages.layout_request import LayoutRequest
from stream_coreset.schema.column_types import FeatureOptions
from stream_coreset.service.ingest.layout_inference import infer_layout, parse_sample
from stream_coreset.service.ingest.new_fields import NewFieldMonitor
from stream_coreset.service.ingest.row_reader import Message

ORDERS = [{"order_id": index, "price": index % 7 * 1.5, "coupon": None} for index in range(100)]


def build_messages(records):
    return [Message(offset, json.dumps(record).encode()) for offset, record in enumerate(records)]


def infer_orders_layout(records=ORDERS, **options):
    request = LayoutRequest(Layout(dimensions=1), feature_options=FeatureOptions(**options))
    return infer_layout(request, parse_sample(build_messages(records)))


def test_absent_and_empty_fields_are_reported_once_until_the_schema_has_them():
    layout, monitor = infer_orders_layout(), NewFieldMonitor(None)
    later = [order | {"coupon": "spring", "box": {"mass": 2.5, "note": None}} for order in ORDERS]
    assert monitor.inspect_messages(layout, build_messages(ORDERS)) == []
    enveloped = build_messages({"op": "c", "after": order} for order in later)
    assert monitor.inspect_messages(layout, enveloped) == ["coupon", "box.mass"]
    assert monitor.inspect_messages(layout, enveloped) == []
    assert monitor.list_fields(layout) == ["coupon", "box.mass"]
    assert monitor.list_fields(infer_orders_layout(later, exclude_columns=("coupon",))) == []


def test_nothing_is_reported_if_the_user_named_the_features():
    messages = build_messages([{"price": 1, "mass": 2}])
    assert NewFieldMonitor(None).inspect_messages(infer_orders_layout(features=("price",)), messages) == []


def test_invalid_messages_are_skipped_and_the_report_is_bounded():
    layout, monitor = infer_orders_layout(), NewFieldMonitor(None)
    messages = [Message(0, None), Message(1, b"{"), Message(2, b"[1]"), Message(3, b'{"\\u001b[2J": 1}')]
    assert monitor.inspect_messages(layout, messages) == []
    monitor.inspect_messages(layout, build_messages([{f"user-{index}": 1 for index in range(500)}]))
    assert len(monitor.list_fields(layout)) == 20
