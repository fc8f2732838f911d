"""A label worker's options, and the resources that its partitions share."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

from stream_coreset.formats.messages.registry import RegistryParser
from stream_coreset.kafka.aiokafka_internals.clients import AdminClient, Consumer
from stream_coreset.kafka.aiokafka_internals.metadata import TopicInfo
from stream_coreset.kafka.checkpoints import read_erasures, read_manifest
from stream_coreset.kafka.connection import Connection
from stream_coreset.kafka.topics import StreamNames
from stream_coreset.queries.solutions import SavedSolution
from stream_coreset.service.label.labeller import LoadedModel, load_model
from stream_coreset.storage.checkpoints import CheckpointManifest
from stream_coreset.storage.erasures import decode_erasures
from stream_coreset.storage.models import ModelHeader, StoredModel
from stream_coreset.summary.erasure.registry import ErasureRegistry
from stream_coreset.workers.label.metrics import LabelMetrics

T = TypeVar("T")

log = logging.getLogger("stream_coreset.label")


@dataclass(frozen=True, kw_only=True)
class LabelOptions:
    """See `stream-coreset label --help`. All may change at any restart."""

    names: StreamNames
    connection: Connection
    source: Connection  # the input's cluster
    create_registry_parser: Callable[[str], RegistryParser | None]  # takes the input topic
    from_start: bool
    session_timeout: float
    replication: int | None
    pin: SavedSolution | None
    unpin: bool
    refresh_interval: float
    alerts: bool
    alert_window: float | None


@dataclass(kw_only=True)
class LabelContext:
    options: LabelOptions
    metrics: LabelMetrics
    source_admin: AdminClient
    registry_parser: RegistryParser | None
    group: str
    group_consumer: Consumer  # holds the membership and commits offsets; it fetches nothing
    input_topic: TopicInfo
    # A partition with this index or a higher one, and no stored position, is labelled from its start.
    first_new_partition: int
    max_record_bytes: int
    stored_model: StoredModel | None = None
    model: LoadedModel | None = None
    has_model: asyncio.Event = field(default_factory=asyncio.Event)
    judged_until: float | None = None  # the end of the last window that was judged for alerts
    # One thread labels all partitions, so the registry parser needs no lock.
    executor: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1, "label"))

    async def run_in_executor(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self.executor, work)

    async def apply_model(self, stored: StoredModel | None) -> None:
        if (model := await asyncio.to_thread(load_model, stored)) and stored:
            model = model._replace(erasures=await self._load_erasures(stored.header))
        self.model, self.stored_model = model, stored
        self.metrics.model_version.set(self.model.version if self.model else 0)
        if self.model is None:
            self.has_model.clear()
        else:
            log.info("using model_version %d", self.model.version)
            self.has_model.set()

    async def _load_erasures(self, header: ModelHeader) -> ErasureRegistry | None:
        """Read the hashes of erased rows, unless they are still those of the present model."""
        known = self.stored_model and self.stored_model.header
        if self.model and known and (known.epoch, known.erasure_time) == (header.epoch, header.erasure_time):
            return self.model.erasures
        connection, names = self.options.connection, self.options.names
        manifest = await read_manifest(connection, names)
        if not isinstance(manifest, CheckpointManifest) or not manifest.origin.has_erasures:
            return None
        return decode_erasures(await read_erasures(connection, names))

    async def wait_for_model(self) -> LoadedModel:
        while self.model is None:
            await self.has_model.wait()
        return self.model
