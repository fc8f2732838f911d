"""The fuzz target of every decoder, with valid seed inputs."""

import asyncio
import io
import tempfile
import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from urllib.parse import parse_qsl

import msgpack
import numpy as np

import stream_coreset as sc
from stream_coreset.cli.solution_files import load_solution
from stream_coreset.client.arguments import build_request
from stream_coreset.formats.files.centers import read_centers
from stream_coreset.formats.files.options import ReadOptions
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.formats.messages.packed import pack_points
from stream_coreset.queries import kafka_protocol
from stream_coreset.queries.decoding import convert_query_parameters
from stream_coreset.queries.failures import Failure
from stream_coreset.queries.registry import QUERY_TYPES
from stream_coreset.queries.types.solve import SolveRequest, SolveResponse
from stream_coreset.service.ingest.partition import PartitionIngest
from stream_coreset.service.ingest.row_reader import Message
from stream_coreset.service.query.handler import JSON, MSGPACK, Codec, QueryService
from stream_coreset.service.query.kafka_handler import KafkaRequestHandler
from stream_coreset.service.query.view_builder import ViewBuilder
from stream_coreset.settings import Settings
from stream_coreset.storage import checkpoints
from stream_coreset.storage.arrays import pack_matrix
from stream_coreset.storage.snapshots import StreamDefinition
from tests.fuzz.table_targets import TABLE_TARGETS
from tests.fuzz.target import FuzzTarget, encode_json
from tests.support.query import (
    CENTERS,
    NOON,
    SnapshotPublisher,
    collect_replies,
    create_service,
    generate_blobs,
)

SAVED_SOLUTION = {
    "centers": CENTERS.tolist(),
    "ids": [4, 0, 2],
    "radii": [2, 2.5, 0],
    "next_id": 7,
    "radius": 900,
}
REQUESTS = {
    "status": {"after": [{"partition": 0, "offset": 1}], "timeout": 5, "since": NOON, "group": "a"},
    "coreset": {"size": 9, "format": "geojson", "until": "2020-09-14T12:01Z"},
    "cost": {"centers": CENTERS.tolist(), "outliers": None},
    "lift": {"centers": CENTERS.tolist(), "epsilon": 0.5, "seed": 1},
    "solve": {"k": 2, "algorithm": "auto", "time_limit": 0.5, "seed": 3, "previous": SAVED_SOLUTION},
    "assign": {"points": [[1, 2.5]], "solution": SAVED_SOLUTION},
    "exemplars": {"centers": CENTERS.tolist(), "n": 2, "format": "json"},
    "compare": {"since": NOON + 60, "until": NOON + 120, "offset": "1m", "k": 2, "previous": SAVED_SOLUTION},
    "profile": {"k": 2, "features": None, "where": "x0>1"},
    "score": {"points": [[1, 2.5]], "explain": True},
    "alerts": {"since": NOON + 60, "until": NOON + 120, "history": 7},
    "estimate": {"column": "x0", "q": 0.5, "where": ["x1<9"]},
    "picture": {"k": {"from": 1, "to": 3, "step": 1}, "n": 1, "columns": None, "plane": [[1, 0], [0, 1]]},
}
PANES = {"panes": ["1m:5m", "5m:1h"], "half_life": "1h", "grouped": True}


@cache
def _get_coroutine_runner() -> Callable:
    return asyncio.Runner().run


@cache
def _get_query_services() -> list[QueryService]:
    def create_grouped_service(**stream: object) -> QueryService:
        publisher = SnapshotPublisher(ViewBuilder("t"), **PANES, **stream)
        return create_service(
            publisher.publish_snapshot(generate_blobs(40) / 2, NOON + 3 * np.arange(40), "a")
        )

    return [create_grouped_service(), create_grouped_service(metric="haversine", objective="kmedian")]


def _handle_request(service: QueryService, operation: str, body: bytes, codec=JSON) -> bytes | Failure:
    async def read_body() -> bytes:
        return body

    result = _get_coroutine_runner()(
        service.handle_request(operation, len(body), read_body, codec, seconds_left=0.02)
    )
    assert not (isinstance(result, Failure) and result.code == "internal")
    JSON.encode(result)
    return result


def _fuzz_request(codec: Codec, data: bytes) -> None:
    for service in _get_query_services():
        for operation in QUERY_TYPES:
            _handle_request(service, operation, data, codec)


def _fuzz_query_string(data: bytes) -> None:
    fields = dict(parse_qsl(data.decode(errors="replace")))
    _fuzz_request(Codec(lambda _, shape: convert_query_parameters(fields, shape), JSON.encode), b"")


def _fuzz_saved_solution(data: bytes) -> None:
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory) / "solution.json").write_bytes(data)
        build_request(SolveRequest, previous=load_solution(path))


def _unpack_records(data: bytes) -> list[list[bytes | None]]:
    """Decode the input as pairs of byte strings. Anything else gives no pairs."""
    try:
        pairs = [[first, second] for first, second in msgpack.unpackb(data)]
    except (ValueError, TypeError):
        return []
    return [pair for pair in pairs if all(isinstance(item, bytes | None) for item in pair)]


def _fuzz_kafka_request(data: bytes) -> None:
    handler = KafkaRequestHandler(QueryService())
    for label, value in _unpack_records(data):
        # A service that has no view answers at once, unless it is asked to wait.
        if b"after" not in (value or b""):
            for reply in _get_coroutine_runner()(collect_replies(handler, value, [("part", label)])):
                assert reply["failure"]["code"] != "internal"


def _build_kafka_request_seeds() -> list[bytes]:
    whole = msgpack.packb({"version": 1, "type": "cost", "deadline": 1e12, "request": REQUESTS["cost"]})
    check = zlib.crc32(whole)
    halves = [[f"0/2/{check}".encode(), whole[:9]], [f"1/2/{check}".encode(), whole[9:]]]
    return [msgpack.packb([[None, whole]]), msgpack.packb(halves)]


def _build_reply_seeds() -> list[bytes]:
    service = _get_query_services()[0]
    answer = _get_coroutine_runner()(
        service.handle_request("solve", 1, partial(asyncio.sleep, 0, b"\x80"), MSGPACK)
    )
    return [kafka_protocol.encode_response(answer)]


def _fuzz_snapshot(data: bytes) -> None:
    builder, service = ViewBuilder("t"), QueryService()
    for key, value in _unpack_records(data):
        builder.add_record(0, key, value)
    service.set_view(builder.build_view())
    for scope in ({}, {"since": NOON, "group": "a"}):
        _handle_request(service, "status", encode_json(scope))
        _handle_request(service, "cost", encode_json(REQUESTS["cost"] | scope))
    service.close()


def _build_snapshot_seeds() -> list[bytes]:
    publishers = [
        SnapshotPublisher(ViewBuilder("t"), partition, partitions=2, **PANES) for partition in range(2)
    ]
    partition_records = [
        publisher.build_records(generate_blobs(4), NOON + 30 * np.arange(4), "a") for publisher in publishers
    ]
    return [msgpack.packb(partition_records[0] + partition_records[1])]


def _fuzz_summary(data: bytes) -> None:
    summary = sc.loads(data)
    if isinstance(summary, sc.CoresetStream):
        summary = summary.update(np.resize(generate_blobs(3_000), (3_000, summary.dimensions or 1))).coreset()
    sc.loads(sc.dumps(summary))
    summary = sc.Coreset.union([summary, summary])
    centers = summary.lift(summary.solve(2, seed=0).centers, seed=0).centers
    assert summary.cost(centers).value >= 0


def _build_summary_seeds() -> list[bytes]:
    few = sc.CoresetStream(2, size=8, seed=0).update(generate_blobs(3), times=[1, 2, 3], ids=["a", 1, "c"])
    many = sc.CoresetStream(2, size=8, seed=0).update(generate_blobs(20_000).astype(np.float32))
    timed = sc.CoresetStream(2, size=8, seed=0, panes="1m:5m", half_life="1m")
    timed.update(generate_blobs(31), times=[*range(NOON, NOON + 300, 10), NOON + 10**6])
    return [sc.dumps(summary) for summary in (few, few.coreset(), many, many.coreset(), timed)]


def _create_ingest(**layout: object) -> PartitionIngest:
    settings = Settings.from_arguments(2, size=8)
    definition = StreamDefinition(topic="t", layout=Layout(dimensions=2, **layout), settings=settings, seed=0)
    return PartitionIngest.from_origin(checkpoints.StreamOrigin(epoch=0, partitions=1, definition=definition))


def _ingest_values(ingest: PartitionIngest, *values: bytes) -> PartitionIngest:
    ingest.ingest_messages([Message(offset, value) for offset, value in enumerate(values)])
    return ingest


def _fuzz_checkpoint(data: bytes) -> None:
    if checkpoint := checkpoints.assemble_checkpoint(
        {key: value for key, value in _unpack_records(data) if value is not None}
    ):
        _ingest_values(
            PartitionIngest.from_checkpoint(checkpoint, 0), pack_points(generate_blobs(3))
        ).build_checkpoint(1, "id")


def _fuzz_points(valid: bytes, data: bytes, **layout: object) -> None:
    alone, mixed = (
        _ingest_values(_create_ingest(**layout), data),
        _ingest_values(_create_ingest(**layout), valid, data, valid),
    )
    assert mixed.stream.count == alone.stream.count + 2
    assert mixed.progress.rejected == alone.progress.rejected
    assert np.isfinite(mixed.stream.sums).all()
    mixed.build_checkpoint(1, "id")


def _build_points_target(encode: Callable[[object], bytes], examples: list, **layout: object) -> FuzzTarget:
    seeds = [encode(example) for example in examples]
    return FuzzTarget(partial(_fuzz_points, seeds[0], **layout), lambda: seeds)


def _fuzz_file(suffix: str, data: bytes) -> None:
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory) / f"points{suffix}").write_bytes(data)
        points, columns, _ = read_centers(path, ReadOptions())
    assert not columns or points.shape[1] == len(columns)
    assert np.isfinite(points).all()


def _build_array_seeds(save: Callable) -> list[bytes]:
    save(file := io.BytesIO(), CENTERS)
    return [file.getvalue()]


ARRAYS = [[1.5, 2.5], [1, 2], [[1, 2.5], [3, 4]]]
PACKED = msgpack.unpackb(pack_points(CENTERS, np.ones(3), np.ones(3), ["a", 2, "c"]))
OBJECTS = [{"a": 1.5, "b": {"c": 2}, "other": ["x", None]}]

TARGETS = {
    **TABLE_TARGETS,
    "request-json": FuzzTarget(
        partial(_fuzz_request, JSON), lambda: list(map(encode_json, REQUESTS.values()))
    ),
    "request-msgpack": FuzzTarget(
        partial(_fuzz_request, MSGPACK),
        lambda: list(map(msgpack.packb, [*REQUESTS.values(), {"centers": pack_matrix(CENTERS)}])),
    ),
    "request-query": FuzzTarget(
        _fuzz_query_string, lambda: [f"since={NOON}&until=1m&group=a&size=9".encode()]
    ),
    "saved-solution": FuzzTarget(_fuzz_saved_solution, lambda: [encode_json(SAVED_SOLUTION)]),
    "request-records": FuzzTarget(_fuzz_kafka_request, _build_kafka_request_seeds),
    "reply": FuzzTarget(
        partial(kafka_protocol.decode_reply, response_type=SolveResponse), _build_reply_seeds
    ),
    "snapshot": FuzzTarget(_fuzz_snapshot, _build_snapshot_seeds),
    "summary": FuzzTarget(_fuzz_summary, _build_summary_seeds),
    "checkpoint": FuzzTarget(
        _fuzz_checkpoint,
        lambda: [
            msgpack.packb(
                _ingest_values(_create_ingest(), pack_points(generate_blobs(5)))
                .build_checkpoint(1, "id")
                .state
            )
        ],
    ),
    "points-msgpack": _build_points_target(msgpack.packb, [*ARRAYS, PACKED]),
    "points-json": _build_points_target(encode_json, ARRAYS, format="json"),
    "fields-msgpack": _build_points_target(msgpack.packb, OBJECTS, fields=("a", "b.c")),
    "fields-json": _build_points_target(encode_json, OBJECTS, fields=("a", "b.c"), format="json"),
    "file-csv": FuzzTarget(
        partial(_fuzz_file, ".csv"), lambda: [b'x,y,"n"\n1.5,2,a\n3,4e1,b\n', b"1;2\r\n3;4\r\n"]
    ),
    "file-jsonl": FuzzTarget(
        partial(_fuzz_file, ".jsonl"), lambda: [b'{"a":1,"b":{"c":[2,3]}}\n' * 2, b"[1,2]\n"]
    ),
    "file-json": FuzzTarget(
        partial(_fuzz_file, ".json"), lambda: [encode_json(REQUESTS["cost"]), b"[[1,2]]"]
    ),
    "file-npy": FuzzTarget(partial(_fuzz_file, ".npy"), partial(_build_array_seeds, np.save)),
    "file-npz": FuzzTarget(
        partial(_fuzz_file, ".npz"),
        lambda: _build_array_seeds(np.savez) + _build_array_seeds(np.savez_compressed),
    ),
}
