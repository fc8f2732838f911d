"""A stream of several partitions with no broker, on which lifecycle operations can run."""

import json

import msgpack
import polars as pl
from msgspec.structs import replace

import stream_coreset as sc
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.formats.messages.layout_request import LayoutRequest
from stream_coreset.schema.column_types import FeatureOptions
from stream_coreset.schema.inference import infer_schema
from stream_coreset.service.ingest.partition import PartitionIngest
from stream_coreset.service.ingest.row_reader import Message
from stream_coreset.service.lifecycle.change import ChangeRequest, change_stream
from stream_coreset.service.lifecycle.stored_stream import build_partition_records, load_stored_stream
from stream_coreset.service.lifecycle.transfer import export_stream, import_summary
from stream_coreset.service.query.view_builder import ViewBuilder
from stream_coreset.settings import Settings
from stream_coreset.storage.checkpoints import StreamOrigin, assemble_checkpoint
from stream_coreset.storage.chunks import RecordChecksums
from stream_coreset.storage.snapshots import SnapshotKey, StreamDefinition
from tests.support.sales import generate_sales, get_points


class InMemoryStream:
    """`state` and `published` hold each partition's latest values. Workers reload for every call."""

    def __init__(self, definition=None, partition_count=2, topic_id="topic-id"):
        self.state, self.published = ([{} for _ in range(partition_count)] for _ in range(2))
        self._reader, self._topic_id, self.rejected = ViewBuilder("points"), topic_id, []
        for index in range(partition_count if definition else 0):
            origin = StreamOrigin(epoch=1, definition=definition, partitions=partition_count)
            self._commit_checkpoint(PartitionIngest.from_origin(origin, index))

    @property
    def view(self):
        """What a query worker that has been running from the start sees."""
        return self._reader.build_view()

    @property
    def stored_bytes(self):
        return b"".join(
            key + value for values in self.state + self.published for key, value in values.items()
        )

    def ingest_records(self, records, timestamp=-1, topic_id=None):
        """Spread JSON records over the partitions that have a checkpoint. `topic_id` replaces the input."""
        checkpoints = list(filter(None, map(assemble_checkpoint, self.state)))
        for index, checkpoint in enumerate(checkpoints):
            manifest_key = SnapshotKey(index).encode()
            published = RecordChecksums(
                item for item in self.published[index].items() if item[0] != manifest_key
            )
            ingest = PartitionIngest.from_checkpoint(
                checkpoint, index, published=published, topic_id=topic_id
            )
            values = (json.dumps(record).encode() for record in records[index :: len(checkpoints)])
            ingest.ingest_messages(
                [Message(*item, None, timestamp) for item in enumerate(values, ingest.offset)]
            )
            self._topic_id = topic_id or checkpoint.manifest.topic_id
            self._commit_checkpoint(ingest)

    def load_stream(self):
        return load_stored_stream("points", self.state)

    def run_operation(self, operation, *arguments, **options):
        stored = self.load_stream()
        result = operation(stored, *arguments, **options)
        for index in range(len(self.state) if stored.is_changed else 0):
            self.write_records(
                index, *build_partition_records(stored, index, self.state[index], self.published[index])
            )
        return result

    def export_file(self):
        return export_stream(self.load_stream())

    def import_file(self, data):
        return self.run_operation(import_summary, data, "file.summary")

    def write_records(self, index, state_records, snapshot_records):
        for values, records in (
            (self.state[index], state_records),
            (self.published[index], snapshot_records),
        ):
            for key, value in records:
                values.pop(key, None)
                values.update({} if value is None else {key: value})
        for record in snapshot_records:
            self._reader.add_record(index, *record)

    def _commit_checkpoint(self, ingest):
        transaction = ingest.build_checkpoint(ingest.origin.partitions, self._topic_id, 0, "cluster")
        self.rejected += [msgpack.unpackb(record.value) for record in transaction.rejected]
        self.write_records(ingest.partition, transaction.state, transaction.snapshot)


def infer_columns(_, options):
    return infer_schema(pl.DataFrame(generate_sales(300)), options)


def create_stream(row_count=0, features=None, group_by=None, topic_id="topic-id", id_field="id", **settings):
    layout = Layout(
        dimensions=2,
        format="json",
        fields=("price", "mass"),
        id_field=id_field,
        time_field="at",
        group_by=group_by,
    )
    if features:
        options = features if isinstance(features, FeatureOptions) else FeatureOptions(features)
        request = LayoutRequest(replace(layout, fields=()), feature_options=options)
        layout = request.build_feature_layout("json", infer_columns(None, options))
    settings = Settings.from_arguments(**{"k": 3, "size": 200} | settings)
    stream = InMemoryStream(
        StreamDefinition(topic="sales", layout=layout, settings=settings, seed=0), 2, topic_id
    )
    stream.ingest_records(generate_sales(row_count))
    return stream


def summarize_sales(sales, **settings):
    stream = sc.CoresetStream(**{"k": 3, "size": 200, "seed": 1} | settings)
    return sc.dumps(stream.update(get_points(sales), times=[sale["at"] for sale in sales]))


def apply_change(stream, **request):
    return stream.run_operation(change_stream, ChangeRequest(**request), infer_columns)
