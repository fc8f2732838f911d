"""Ingest and views in one process, with no broker."""

import threading
from collections.abc import Iterable, Mapping, Sequence

from stream_coreset.formats.messages.layout import KEY_FIELD, Layout
from stream_coreset.service.ingest.partition import PartitionIngest
from stream_coreset.service.ingest.row_reader import Message
from stream_coreset.service.query.view import View
from stream_coreset.service.query.view_builder import ViewBuilder
from stream_coreset.settings import MAX_DIMENSIONS, Settings
from stream_coreset.storage.checkpoints import StreamOrigin
from stream_coreset.storage.snapshots import IngestProgress, StreamDefinition
from stream_coreset.summary.coreset import Coreset
from stream_coreset.summary.groups import GroupedStream
from stream_coreset.summary.stream import CoresetStream


class EmbeddedIngest:
    """One partition's ingest, whose snapshots go directly to a `ViewBuilder`."""

    def __init__(
        self,
        name: str,
        layout: Layout,
        settings: Settings,
        stream: CoresetStream | GroupedStream | None = None,
        rejected: Mapping[str, int] = {},
        filled: int = 0,
    ) -> None:
        # A finished stream has no topic, and so no rate or lag to show.
        definition = StreamDefinition(
            topic=name if stream is None else "", layout=layout, settings=settings, seed=0
        )
        origin = StreamOrigin(epoch=0, partitions=1, definition=definition)
        self._view_builder = ViewBuilder(name)
        self._ingest = (
            PartitionIngest.from_origin(origin)
            if stream is None
            else PartitionIngest(origin, 0, stream, IngestProgress(rejected=dict(rejected), filled=filled))
        )

    def ingest_messages(self, values: Iterable[bytes]) -> None:
        self._ingest.ingest_messages(
            [Message(*message) for message in enumerate(values, self._ingest.offset)]
        )

    def publish_view(self) -> View:
        for record in self._ingest.build_snapshot():
            self._view_builder.add_record(0, *record)
        return self._view_builder.build_view()


def build_stream_view(
    stream: CoresetStream | GroupedStream,
    name: str,
    fields: Sequence[str] = (),
    rejected: Mapping[str, int] = {},
    filled: int = 0,
) -> View:
    """Return the view of a finished stream. `fields` default to the stream's column names."""
    overall, group_by = (stream.overall, KEY_FIELD) if isinstance(stream, GroupedStream) else (stream, None)
    if (schema := overall.schema) is not None:
        dimensions = min(sum(feature.dimensions for feature in schema.features), MAX_DIMENSIONS)
        layout = Layout(dimensions=dimensions, schema=schema, group_by=group_by)
    else:
        fields = tuple(fields or overall.columns or ())
        layout = Layout(dimensions=overall.dimensions or len(fields) or 1, fields=fields, group_by=group_by)
    view = EmbeddedIngest(name, layout, overall.settings, stream, rejected, filled).publish_view()
    if isinstance(stream, GroupedStream) and view.merger:
        lock = threading.Lock()  # Queries run on several threads, and a stream is not thread-safe.

        def build_group_coreset(group: str) -> Coreset:
            with lock:
                return stream.coreset(group=group)

        view.merger.build_group_coreset = build_group_coreset
    return view
