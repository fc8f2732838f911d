"""`Client.produce`: arrays are sent packed, and tables by column name in the form that the stream reads."""

import time
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from stream_coreset.client.column_order import negotiate_column_order
from stream_coreset.client.producing import Record, build_packed_records, encode_points, to_row_matrix
from stream_coreset.client.rpc import translate_kafka_errors
from stream_coreset.client.subscription import SnapshotSubscription
from stream_coreset.distance_metrics import DEFAULT_METRIC, get_metric
from stream_coreset.errors import InvalidInput, NeedsOperator
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.formats.messages.registry import DEFAULT_FORMAT
from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.timestamps import fetch_earliest_retained_timestamp
from stream_coreset.kafka.topics import StreamNames
from stream_coreset.schema.arguments import has_zoneless_times, select_named_points
from stream_coreset.schema.columns import (
    is_named_table,
    order_geographic_columns,
)

# A stream can be started, or reset with other fields, while a producer runs.
_LAYOUT_LIFETIME_SECONDS = 300
_ABSENT_LAYOUT_LIFETIME_SECONDS = 10


class _StreamInput(NamedTuple):
    layout: Layout | None = None
    metric: str = DEFAULT_METRIC
    expiry_time: float = -np.inf
    time_zone: str | None = None


class RowEncoder:
    """Encodes rows for one topic. It looks up the stream only for named columns or times without a zone."""

    def __init__(self, connection: Connection, names: StreamNames, topic: str, timeout: float) -> None:
        self._connection, self._names, self._topic, self._timeout = connection, names, topic, timeout
        self._stream = _StreamInput()
        # The first table fixes the columns of packed rows, and earlier messages in the topic their order.
        self._packed_columns: tuple[str, ...] | None = None

    async def encode_rows(
        self, points: Any, weights: Any, times: Any, ids: Iterable[int | str] | None, key: str | None
    ) -> tuple[Iterable[Record], int]:
        """Return the records, and the number of rows in them."""
        columns = time_zone = None
        if is_named_table(points):
            layout, metric, _, time_zone = await self._fetch_stream_input()
            if layout is not None and layout.format != DEFAULT_FORMAT and not layout.reads_objects:
                raise InvalidInput(f"the stream reads arrays in {layout.format}; send those with Client.send")
            is_packed = not layout.reads_objects if layout else self._packed_columns or _is_numeric(points)
            if not is_packed:
                return await self._encode_objects(points, layout, weights, times, ids, key, time_zone)
            is_geographic = get_metric(metric).is_geographic
            table = points
            points, columns = select_named_points("points", table, self._packed_columns, is_geographic)
            if layout and (dimensions := np.shape(points)[-1]) != layout.dimensions:
                raise InvalidInput(
                    f"points have {dimensions} columns, but the stream has {layout.dimensions} dimensions"
                )
            if columns and self._packed_columns is None:
                ordered = await negotiate_column_order(self._connection, self._topic, columns, self._timeout)
                ordered = tuple(order_geographic_columns(ordered)) if is_geographic else ordered
                self._packed_columns = self._packed_columns or ordered
                points, columns = select_named_points("points", table, self._packed_columns)
        elif has_zoneless_times(times):
            time_zone = (await self._fetch_stream_input()).time_zone
        rows = to_row_matrix("points", points)
        messages = encode_points(rows, weights, times, ids, time_zone)
        return build_packed_records(messages, key, columns), len(rows)

    async def _encode_objects(
        self, table: Any, layout: Layout | None, *arguments: Any
    ) -> tuple[Iterable[Record], int]:
        from stream_coreset.client.table_encoding import encode_table

        records, row_count, min_timestamp = encode_table(table, layout, *arguments)
        if min_timestamp is not None:
            with translate_kafka_errors():
                earliest = await fetch_earliest_retained_timestamp(self._connection, self._topic)
            if min_timestamp < earliest:
                raise InvalidInput(
                    "times cannot be sent as record timestamps: the topic would delete such old records, or "
                    "sets timestamps itself. Ingest with --time-field"
                )
        return records, row_count

    async def _fetch_stream_input(self) -> _StreamInput:
        if time.monotonic() < self._stream.expiry_time:
            return self._stream
        stream = _StreamInput(expiry_time=time.monotonic() + _ABSENT_LAYOUT_LIFETIME_SECONDS)
        subscription = SnapshotSubscription(self._connection, self._names, self._timeout)
        try:
            definition = (await subscription.wait_for_view((), require_all_partitions=False)).definition
        except NeedsOperator:  # a producer may lack the right to read the snapshots
            definition = None
        finally:
            await subscription.close()
        if definition is not None and definition.topic == self._topic:
            expiry_time = time.monotonic() + _LAYOUT_LIFETIME_SECONDS
            settings = definition.settings
            stream = _StreamInput(definition.layout, settings.metric, expiry_time, settings.time_zone)
        self._stream = stream
        return stream


def _is_numeric(table: Any) -> bool:
    from stream_coreset.schema.frames import to_frame

    return all(dtype.is_numeric() for dtype in to_frame(table).dtypes)
