"""The rate at which one ingest worker drains a backlog, against confluent-kafka feeding MiniBatchKMeans."""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import cycle, islice
from typing import Literal, NamedTuple

import msgpack
import numpy as np

from benchmarks.support.datasets import BATCH_SIZE, generate_mixture
from benchmarks.support.options import BrokersOption
from benchmarks.support.report import format_cells, publish_section
from benchmarks.support.worker_harness import create_temporary_topic, open_broker, produce_messages
from benchmarks.support.worker_timing import build_packed_messages, time_peer, time_worker

K = 10
FIELDS = [*(f"f{index}" for index in range(8)), *(f"stats.s{index}" for index in range(4))]
ARRAY_FLAGS = ("--dimensions", 16)
JSON_FLAGS = ("--fields", ",".join(FIELDS))
MIXED_FLAGS = (
    *JSON_FLAGS,
    "--id-field",
    "id",
    "--group-by",
    "city",
    "--time-field",
    "at",
    "--panes",
    "1m:2h,1h:30d",
)
HEADERS = (
    "Backlog",
    "Rows",
    "Worker, rows a second (range)",
    "Peer",
    "Worker ÷ peer",
    "The same, by CPU time",
)


class Backlog(NamedTuple):
    """One topic. `flags_by_label` has the options of each worker that is timed on it."""

    generate_messages: Callable[[int], Iterable[bytes]]  # from a message count
    message_count: int
    rows_per_message: int
    partition_count: int
    flags_by_label: dict[str, tuple]


def generate_packed_messages(message_count: int) -> Iterator[bytes]:
    return islice(cycle(build_packed_messages(generate_mixture(1_000_000))), message_count)


def generate_array_messages(message_count: int) -> Iterator[bytes]:
    return islice(cycle(map(msgpack.packb, generate_mixture(200_000).tolist())), message_count)


def generate_json_messages(message_count: int, group_count: int = 1000) -> Iterator[bytes]:
    """Yield JSON objects of twelve numbers, four of them nested, with an id, a time and a skewed group."""
    rng, shares = np.random.default_rng(1), np.geomspace(1, 10_000, group_count)
    cities = rng.choice(group_count, message_count, p=shares / shares.sum()).tolist()
    start_time, suffixes = time.time() - 3600, []
    for row in generate_mixture(100_000, 12).round(4).tolist():
        stats = {f"s{index}": value for index, value in enumerate(row[8:])}
        suffixes.append(json.dumps(dict(zip(FIELDS, row[:8], strict=False)) | {"stats": stats})[1:].encode())
    template = b'{"id": "ride-%d", "at": %.3f, "city": "city-%d", %s'
    for index, (city, suffix) in enumerate(zip(cities, cycle(suffixes), strict=False)):
        yield template % (index, start_time + index / 1e4, city, suffix)


BACKLOGS = {
    "arrays": [
        Backlog(generate_packed_messages, 6000, BATCH_SIZE, 4, {"Packed batches": ARRAY_FLAGS}),
        Backlog(
            generate_packed_messages, 1500, BATCH_SIZE, 64, {"Packed, short, on 64 partitions": ARRAY_FLAGS}
        ),
        Backlog(generate_array_messages, 2_000_000, 1, 4, {"One msgpack array a message": ARRAY_FLAGS}),
    ],
    "json": [
        Backlog(
            generate_json_messages,
            2_000_000,
            1,
            4,
            {"Twelve features": JSON_FLAGS, "With ids, groups and panes": MIXED_FLAGS},
        ),
    ],
}


def measure_backlog(brokers: str, backlog: Backlog, repeats: int) -> Iterator[list[str]]:
    """Yield a table row for each worker. Workers and the peer take turns, and ratios pair their turns."""
    generate_messages, message_count, rows_per_message, partition_count, flags_by_label = backlog
    row_count = message_count * rows_per_message
    with create_temporary_topic(brokers, partition_count) as topic:
        produce_messages(brokers, topic, partition_count, generate_messages(message_count))
        timers = [
            partial(time_peer, brokers, topic, partition_count, message_count, K),
            *(
                partial(time_worker, brokers, topic, partition_count, row_count, "-k", K, *flags)
                for flags in flags_by_label.values()
            ),
        ]
        # By reader, by repeat: the rates in wall-clock and CPU time.
        peer_rates, *worker_rates = row_count / np.array(
            [[timer() for timer in timers] for _ in range(repeats)]
        ).swapaxes(0, 1)
    for label, rates in zip(flags_by_label, worker_rates, strict=True):
        lowest, median, highest = map(format_count, np.quantile(rates[:, 0], (0, 0.5, 1)))
        ratios = (f"{ratio:.2f}" for ratio in np.median(rates / peer_rates, axis=0))
        peer_rate = format_count(np.median(peer_rates[:, 0]))
        yield [label, format_count(row_count), f"{median} ({lowest} to {highest})", peer_rate, *ratios]


def format_count(count: float) -> str:
    return f"{count / 1e6:.3g}M" if count >= 999_500 else f"{count / 1e3:.3g}k"


def main(
    only: Literal["arrays", "json"] | None = None, brokers: BrokersOption = None, repeats: int = 3
) -> None:
    with open_broker(brokers) as address:
        for name in [only] if only else BACKLOGS:
            cells = [row for backlog in BACKLOGS[name] for row in measure_backlog(address, backlog, repeats)]
            publish_section("benchmarks-service.md", f"worker, {name}", format_cells(cells, HEADERS))
