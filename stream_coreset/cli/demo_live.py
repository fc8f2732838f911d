"""The demo behind the dashboard: an endless stream of synthetic sensor readings, as JSON records."""

import time
from collections.abc import Iterator
from contextlib import suppress

import msgspec
import numpy as np

from stream_coreset.cli.demo_cluster import TOPIC, start_cluster
from stream_coreset.cli.embedded_server import print_dashboard_url, serve_views
from stream_coreset.client.producing import Record
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.service.embedded import EmbeddedIngest
from stream_coreset.service.query.view import View
from stream_coreset.settings import Settings
from stream_coreset.web.access import HttpAccess

FIELDS = ("temperature", "load", "vibration", "current", "noise")
SITES = ("north", "east", "south", "west")
RECORDS_PER_SECOND = 5_000
HISTORY_SECONDS = 60

_HALF_LIFE, _PANES, _OUTLIERS = "20s", "10s:10m,1m:1h", 0.002
_NEW_CLUSTER_INTERVAL_SECONDS = 45
_Reading = msgspec.defstruct("_Reading", ["id", "site", "time", *FIELDS], gc=False)


class ReadingGenerator:
    """Generates clusters that drift, shrink and reappear elsewhere, with a few outliers and null values."""

    def __init__(self, clusters: int, seed: int) -> None:
        self._clusters, self._seed = clusters, seed
        self._rng = np.random.default_rng(seed)
        self._site_shares = self._rng.dirichlet(np.full(len(SITES), 0.7), clusters)
        self._record_count = 0

    def generate_records(self, start: float, end: float) -> list[bytes]:
        rng, count = self._rng, round((end - start) * RECORDS_PER_SECOND)
        generations, ages = np.divmod(
            (
                self._record_count / RECORDS_PER_SECOND / _NEW_CLUSTER_INTERVAL_SECONDS
                + np.arange(self._clusters)
                + 0.5
            )
            / self._clusters,
            1,
        )
        centers = np.array(list(map(self._compute_center, range(self._clusters), generations, ages)))
        shares = np.sin(np.pi * ages) + 0.05
        clusters = rng.choice(self._clusters, count, p=shares / shares.sum())
        spreads = np.where(rng.random(count) < _OUTLIERS / 2, 14, 1.3 + 0.3 * (clusters % 4))
        values = (centers[clusters] + spreads[:, None] * rng.normal(size=(count, len(FIELDS)))).round(2)
        values[rng.random(count) < 0.0002, 0] = np.nan  # written as null, and so rejected
        sites = (rng.random((count, 1)) > self._site_shares.cumsum(axis=1)[clusters, :-1]).sum(axis=1)
        ids, self._record_count = (
            range(self._record_count, self._record_count + count),
            self._record_count + count,
        )
        times = np.linspace(start, end, count, endpoint=False)
        readings = map(_Reading, ids, np.take(SITES, sites).tolist(), times.tolist(), *values.T.tolist())
        return list(map(msgspec.json.Encoder().encode, readings))

    def _compute_center(self, cluster: int, generation: float, age: float) -> np.ndarray:
        """Each generation of a cluster orbits its own position on a Fermat spiral."""
        rng = np.random.default_rng([self._seed, cluster, int(generation)])
        slot_count = 2 * self._clusters
        slot = 2 * cluster + int(generation) % 2
        angle, phase = 2.39996 * slot, rng.uniform(0, 7) + 6 * np.pi * age
        position = 48 * np.sqrt((slot + 0.5) / slot_count) * np.exp(1j * angle) + 4 * np.exp(1j * phase)
        return np.array([70 + position.real, 55 + 0.8 * position.imag, *rng.normal(40, 4, len(FIELDS) - 2)])


def _iterate_record_batches(generator: ReadingGenerator) -> Iterator[list[bytes]]:
    """Yield a minute of history, and then one batch each second."""
    until = time.time()
    yield [
        record
        for age in range(HISTORY_SECONDS, 0, -1)
        for record in generator.generate_records(until - age, until - age + 1)
    ]
    while True:
        time.sleep(min(1, max(0, until + 1 - time.time())))
        # After the machine has slept, the stream has a gap instead of a backlog.
        start, until = max(until, time.time() - 5), max(until, time.time())
        yield generator.generate_records(start, until)


def serve_embedded(k: int, seed: int, http: HttpAccess) -> None:
    layout = Layout(
        dimensions=len(FIELDS),
        format="json",
        fields=FIELDS,
        id_field="id",
        group_by="site",
        time_field="time",
        time_unit="s",
    )
    partition = EmbeddedIngest(
        TOPIC, layout, Settings.from_arguments(k, outliers=_OUTLIERS, half_life=_HALF_LIFE, panes=_PANES)
    )

    def iterate_views() -> Iterator[View]:
        for records in _iterate_record_batches(ReadingGenerator(k, seed)):
            partition.ingest_messages(records)
            yield partition.publish_view()

    serve_views(iterate_views(), http)


def serve_on_kafka(k: int, seed: int, http: HttpAccess) -> None:
    options = (
        f"-k {k} --outliers {_OUTLIERS} --half-life {_HALF_LIFE} --panes {_PANES} --format json "
        f"--fields {','.join(FIELDS)} --raw-units --id-field id --group-by site --time-field time"
        " --time-unit s"
    )
    with suppress(KeyboardInterrupt), start_cluster(options.split(), http) as client:
        print_dashboard_url(http)
        for records in _iterate_record_batches(ReadingGenerator(k, seed)):
            client.send(map(Record, records), len(records))
