"""The decoders of tables, records with features, filters, models and configuration, as fuzz targets."""

import base64
import io
import lzma
import tempfile
from functools import cache, partial
from pathlib import Path

import polars as pl

import stream_coreset as sc
from stream_coreset.cli.serve_config import read_config
from stream_coreset.formats.files.column_selection import infer_features
from stream_coreset.formats.files.options import ReadOptions
from stream_coreset.formats.files.source import open_source
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.formats.messages.layout_request import LayoutRequest
from stream_coreset.schema.column_types import FeatureOptions
from stream_coreset.service.ingest.layout_inference import infer_layout, parse_sample
from stream_coreset.service.ingest.partition import PartitionIngest
from stream_coreset.service.ingest.row_reader import Message
from stream_coreset.settings import Settings
from stream_coreset.storage.checkpoints import StreamOrigin
from stream_coreset.storage.models import ModelHeader, build_model, decode_model
from stream_coreset.storage.snapshots import StreamDefinition
from tests.fuzz.target import FuzzTarget, encode_json
from tests.support.files import encode_parquet, encode_workbook, encode_zip, write_file
from tests.support.orders import build_order_coreset, generate_orders

ORDERS = generate_orders(60)[0]
COLUMNS = {"price": [1.5, 2.0, 9.0], "plan": ["a", "a", "b"], "vector": [[1.0, 2.0]] * 3}
CSV = '# note\nid;price;day;plan\n1;"1.234,5 €";31/01/2024;a\n2;7,5 €;01/02/2024;a\nTotal;1.242;;\n'.encode()
ROW = {"id": 1, "price": 10.5, "plan": "a", "at": "2024-03-01T10:00:00Z", "place": {"lat": 59.9, "lon": 10.7}}
DECIMAL = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
MESSAGES = [
    ROW,
    ROW | {"price": {"double": 10.5}},
    {"before": None, "after": ROW, "source": {"ts_ms": 1_700_000_000_000}, "op": "c", "ts_ms": 1},
    {
        "schema": {"type": "struct", "fields": [DECIMAL | {"field": "price"}]},
        "payload": ROW | {"price": base64.b64encode(b"\4\x0b").decode()},
    },
]
POINT = {"type": "Feature", "geometry": {"type": "Point", "coordinates": [10.7, 59.9]}, "properties": ROW}


def _fuzz_table_file(suffix, data):
    with (
        tempfile.TemporaryDirectory() as directory,
        open_source([write_file(Path(directory) / f"table{suffix}", data)], ReadOptions(), None) as source,
    ):
        schema = infer_features(source, FeatureOptions())
        for batch in source.read_batches(source.build_row_schema(schema)):
            assert batch.rows.records.columns == list(schema.stored_types)


def _encode_feather():
    pl.DataFrame(COLUMNS).write_ipc(file := io.BytesIO())
    return file.getvalue()


def _fuzz_record(data):
    """Infer a layout from the message, and read it and the valid ones under that layout."""
    values = [data, data, *map(encode_json, MESSAGES)]
    messages = [Message(offset, value) for offset, value in enumerate(values)]
    if layout := infer_layout(LayoutRequest(Layout(dimensions=1)), parse_sample(messages[:3])):
        settings = Settings.from_arguments(2, size=8)
        definition = StreamDefinition(topic="t", layout=layout, settings=settings, seed=0)
        ingest = PartitionIngest.from_origin(StreamOrigin(epoch=0, partitions=1, definition=definition))
        ingest.ingest_messages(messages)
        ingest.build_checkpoint(1, "id")


@cache
def _get_coreset():
    return build_order_coreset(ORDERS)


def _fuzz_filter(data):
    assert 0 <= _get_coreset().estimate_share(data.decode(errors="replace")).value <= 1


def _fuzz_table_summary(data):
    stream = sc.loads(data)
    if isinstance(stream, sc.GroupedStream):
        stream.update(ORDERS, "a", times=ORDERS["at"])
    else:
        stream.update(ORDERS)
    coreset = sc.loads(sc.dumps(stream)).coreset()
    str(coreset.profile_clusters(coreset.solve(2, seed=0)))


def _build_table_summary_seeds():
    erased = sc.CoresetStream(2, size=8, features="auto", seed=0).update(ORDERS)
    erased.erase_rows(ids=[3])
    grouped = sc.GroupedStream(2, size=8, features="auto", panes="1d:3d", seed=0)
    return [sc.dumps(erased), sc.dumps(grouped.update(ORDERS, ORDERS["returned"], times=ORDERS["at"]))]


def _fuzz_model(data):
    if solution := decode_model(data).load_solution():
        assert len(solution.assign(ORDERS)[0]) == len(ORDERS)
        assert not solution.detector or len(solution.detector.score_rows(ORDERS)) == len(ORDERS)
        repr(solution)


def _build_model_seeds():
    solution = _get_coreset().solve(seed=0).with_detector(_get_coreset().fit_detector(seed=0))
    return [build_model(ModelHeader(model_version=1), solution).document]


def _fuzz_serve_config(data):
    with tempfile.TemporaryDirectory() as directory:
        read_config(write_file(Path(directory) / "serve.toml", data))


_TABLE_FILES = {
    ".csv": lambda: [CSV, "x\ty\n5%\t1\n7%\t2\n".encode("utf-16"), b"  x    y\n1.5    2\n  3  4.5\n"],
    ".json": lambda: [
        encode_json({"data": [ROW, ROW]}),
        encode_json({"price": {"0": 1.5, "1": 2}, "plan": {"0": "a", "1": "a"}}),
        encode_json({"type": "FeatureCollection", "features": [POINT, POINT]}),
    ],
    ".jsonl": lambda: [encode_json(ROW) + b"\n" + encode_json(ROW)],
    ".parquet": lambda: [encode_parquet(COLUMNS)],
    ".feather": lambda: [_encode_feather()],
    ".xlsx": lambda: [encode_workbook(sheet=[["price", "plan"], [1.5, "a"], [2, "a"]])],
    ".csv.zip": lambda: [encode_zip({"table.csv": CSV})],
    ".csv.xz": lambda: [lzma.compress(CSV)],
}

TABLE_TARGETS = {
    **{
        f"table{suffix.replace('.', '-')}": FuzzTarget(partial(_fuzz_table_file, suffix), build_seeds)
        for suffix, build_seeds in _TABLE_FILES.items()
    },
    "record": FuzzTarget(_fuzz_record, lambda: list(map(encode_json, MESSAGES))),
    "filter": FuzzTarget(_fuzz_filter, lambda: [b"price>=1e2", b"channel!=web", b"at<2023-11-20T00:00Z"]),
    "table-summary": FuzzTarget(_fuzz_table_summary, _build_table_summary_seeds),
    "model": FuzzTarget(_fuzz_model, _build_model_seeds),
    "serve-config": FuzzTarget(_fuzz_serve_config, lambda: [b'k = 3\n[streams.a]\npanes = "1m:1h"\n']),
}
