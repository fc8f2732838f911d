"""Snapshots built by the real ingest logic, and helpers that query a service or a worker."""

import http.client
import json
from collections.abc import Mapping
from functools import cache
from types import SimpleNamespace

import msgpack
import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from stream_coreset.client import Client
from stream_coreset.formats.messages.layout import KEY_FIELD, Layout
from stream_coreset.formats.messages.packed import pack_messages
from stream_coreset.kafka.local_broker import find_free_ports
from stream_coreset.queries.failures import Failure
from stream_coreset.service.ingest.partition import PartitionIngest
from stream_coreset.service.ingest.row_reader import Message
from stream_coreset.service.query.handler import JSON, QueryService
from stream_coreset.service.query.kafka_handler import KafkaRequestHandler
from stream_coreset.service.query.view import View
from stream_coreset.service.query.view_builder import ViewBuilder
from stream_coreset.settings import Settings
from stream_coreset.storage.checkpoints import StreamOrigin
from stream_coreset.storage.snapshots import IngestProgress, StreamDefinition
from stream_coreset.summary.warmup import compile_kernels
from tests.support.processes import TIMEOUT_SECONDS, Process, ProcessManager

_compile_kernels_once = cache(compile_kernels)

CENTERS = np.array([[0.0, 0.0], [40.0, 0.0], [0.0, 90.0]])
NOON = 1_600_084_800  # 2020-09-14T12:00Z: long past, so that no test depends on the clock


def generate_blobs(count: int, seed: int = 0) -> np.ndarray:
    rng = np.random.default_rng(seed)
    return CENTERS[rng.integers(len(CENTERS), size=count)] + rng.normal(size=(count, 2))


class SnapshotPublisher:
    """One input partition's ingest, writing its snapshots directly to a `ViewBuilder`. Keys are groups."""

    def __init__(
        self,
        view_builder: ViewBuilder,
        partition: int = 0,
        partitions: int = 1,
        epoch: int = 0,
        k: int = 3,
        dimensions: int = 2,
        progress: IngestProgress | None = None,
        grouped: bool = False,
        **settings: object,
    ) -> None:
        layout = Layout(dimensions=dimensions, group_by=KEY_FIELD if grouped else None)
        definition = StreamDefinition(
            topic="t", layout=layout, settings=Settings.from_arguments(k, **settings), seed=0
        )
        origin = StreamOrigin(epoch=epoch, partitions=partitions, definition=definition)
        self.ingest = PartitionIngest.from_origin(origin, partition, progress)
        self._view_builder = view_builder

    def build_records(
        self, points=None, times=None, group: str | None = None, ids: list | None = None
    ) -> list:
        if points is not None:
            points, key = np.asarray(points, float), group and group.encode()
            times = None if times is None else np.broadcast_to(np.asarray(times, float), len(points))
            values = enumerate(pack_messages(points, None, times, ids), self.ingest.offset)
            self.ingest.ingest_messages([Message(offset, value, key) for offset, value in values])
        return self.ingest.build_snapshot(self.ingest.origin.partitions)

    def publish_snapshot(self, *rows: object, **options: object) -> View:
        for record in self.build_records(*rows, **options):
            self._view_builder.add_record(self.ingest.partition, *record)
        return self._view_builder.build_view()


def create_service(view: View) -> QueryService:
    _compile_kernels_once(
        view.definition.settings
    )  # as a worker does, so that no timeout is spent on compiling
    service = QueryService()
    service.set_view(view)
    return service


def create_service_with_points(
    points: np.ndarray | None, times=None, **stream: object
) -> tuple[QueryService, SnapshotPublisher]:
    publisher = SnapshotPublisher(ViewBuilder("t"), **stream)
    return create_service(publisher.publish_snapshot(points, times)), publisher


def count_solves(service: QueryService) -> float:
    return service.metrics.registry.get_sample_value("stream_coreset_solves_total")


async def send_query(service: QueryService, operation: str, **fields: object) -> dict:
    """Return the response or the failure as decoded JSON."""
    body = json.dumps(fields, default=np.ndarray.tolist).encode()

    async def read_body() -> bytes:
        return body

    result = await service.handle_request(operation, len(body), read_body, JSON)
    return {"error": result.error, "code": result.code} if isinstance(result, Failure) else json.loads(result)


async def collect_replies(
    handler: KafkaRequestHandler, value: bytes | None, headers: list | tuple = ()
) -> list[dict]:
    """The replies to one Kafka record, each of which must fit one record."""
    sent = []

    async def send_reply(reply: bytes, _: list) -> None:
        sent.append(msgpack.unpackb(reply))

    await handler.handle_record(b"id", value, headers, send_reply)
    return sent


def send_http_request(
    port: int, path: str, body: object = None, headers: Mapping[str, str] = {}, method: str | None = None
) -> SimpleNamespace:
    """A GET, or with a body a POST, to loopback."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS)
    if isinstance(body, dict):
        body = json.dumps(body, default=np.ndarray.tolist)
    try:
        connection.request(method or ("GET" if body is None else "POST"), path, body, dict(headers))
        response = connection.getresponse()
        text = response.read().decode()
    finally:
        connection.close()
    parsed = json.loads(text) if response.headers.get_content_type() == "application/json" else None
    return SimpleNamespace(status=response.status, headers=response.headers, text=text, json=parsed)


def read_metric(port: int, name: str, **labels: str) -> float:
    families = text_string_to_metric_families(send_http_request(port, "/metrics").text)
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


class Deployment:
    """A topic of two partitions, with methods that start both workers on it."""

    def __init__(self, processes: ProcessManager, brokers: str, topic: str) -> None:
        self.processes, self.brokers, self.topic = processes, brokers, topic
        self.environment = {"STREAM_CORESET_BROKERS": brokers}
        (self.port,) = find_free_ports(1)
        with self.create_client() as client:
            client.create_topic(2)

    def create_client(self, timeout: float = TIMEOUT_SECONDS) -> Client:
        return Client(self.brokers, self.topic, timeout=timeout)

    def start_command(self, command: str, *arguments: object) -> Process:
        return self.processes.start_process(command, self.topic, *arguments, env=self.environment)

    def run_command(self, command: str, *arguments: object) -> Process:
        process = self.start_command(command, *arguments)
        process.wait_for_exit()
        return process

    def start_ingest_worker(self, *layout: object, k: int = 3) -> Process:
        return self.start_command(
            "ingest", "-k", k, "--seed", 0, "--publish-interval", 0.1, *(layout or ("--dimensions", 2))
        )

    def start_query_worker(self, *flags: object) -> Process:
        return self.start_command("query", "--http-port", self.port, *flags)
