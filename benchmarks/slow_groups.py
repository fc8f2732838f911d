"""Memory, bytes written, restore and query times for many devices that each report once a minute."""

import json
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from statistics import mean, median

import numpy as np

import stream_coreset as sc
from benchmarks.support.options import BrokersOption
from benchmarks.support.report import format_cells, publish_section
from benchmarks.support.worker_harness import (
    collect_record_sizes,
    create_temporary_topic,
    get_cpu_seconds,
    open_broker,
    produce_messages,
    start_worker,
    wait_for_count,
)
from stream_coreset.client import Client
from stream_coreset.kafka.local_broker import find_free_ports
from stream_coreset.kafka.topics import StreamNames

PANES = "1m:2h,1h:30d"
FLAGS = ("-k", 10, "--features", "temperature,humidity,battery", "--time-field", "at", "--group-by", "device")
WARM_UP_DEVICES, HISTORY_MINUTES = 20, 120


def generate_minute(start_time: int, minute: int, device_count: int) -> Iterator[bytes]:
    """Yield one report of each device, in order of time."""
    readings = np.random.default_rng(minute).normal((21, 45, 3.6), (3, 10, 0.2), (device_count, 3)).round(2)
    for device, (temperature, humidity, battery) in enumerate(readings.tolist()):
        seconds = round(start_time + 60 * (minute + device / device_count), 3)
        values = {"temperature": temperature, "humidity": humidity, "battery": battery}
        yield json.dumps({"device": f"device-{device}", "at": seconds, **values}).encode()


class DeviceTopic:
    """A topic of one partition, and what has been produced to it."""

    def __init__(self, brokers: str, name: str) -> None:
        self.brokers, self.name, self.row_count, self._next_minute = brokers, name, 0, 0
        self._start_time = (int(time.time()) // 3600 - 24) * 3600

    def produce_minutes(self, minute_count: int, device_count: int) -> int:
        """Produce the next minutes, and return their size in bytes."""
        minutes = range(self._next_minute, self._next_minute + minute_count)
        messages = [
            row for minute in minutes for row in generate_minute(self._start_time, minute, device_count)
        ]
        produce_messages(self.brokers, self.name, 1, messages)
        self.row_count, self._next_minute = self.row_count + len(messages), minutes.stop
        return sum(map(len, messages))

    def produce_in_real_time(self, seconds: int, device_count: int) -> int:
        """Produce the first `seconds` of the next minute, each on time, and return their size in bytes."""
        messages = list(generate_minute(self._start_time, self._next_minute, device_count))
        bounds, started_at = [device_count * second // 60 for second in range(seconds + 1)], time.monotonic()
        for second, (start, stop) in enumerate(pairwise(bounds)):
            time.sleep(max(started_at + second - time.monotonic(), 0))
            produce_messages(self.brokers, self.name, 1, messages[start:stop])
        self.row_count, self._next_minute = self.row_count + bounds[-1], self._next_minute + 1
        return sum(map(len, messages[: bounds[-1]]))

    def wait_until_counted(self) -> None:
        wait_for_count(self.brokers, self.name, 1, self.row_count)


def measure_write_ratio(topic: DeviceTopic, produce_input: Callable[[], int]) -> float:
    """Return the key and value bytes that further input writes to both topics, divided by its size."""
    names = StreamNames(topic.name)
    with (
        collect_record_sizes(topic.brokers, names.snapshots) as snapshot_sizes,
        collect_record_sizes(topic.brokers, names.state) as state_sizes,
    ):
        input_bytes = produce_input()
        topic.wait_until_counted()
    return (sum(snapshot_sizes) + sum(state_sizes)) / input_bytes


def measure_queries(topic: DeviceTopic) -> dict[str, str]:
    with (
        start_worker("query", topic.name, topic.brokers, "--http-port", *find_free_ports(1)) as worker,
        Client(topic.brokers, topic.name, timeout=60) as client,
    ):
        client.solve(k=3, group="device-0")
        seconds = []
        for device in range(1, 6):
            started_at = time.perf_counter()
            client.solve(k=3, group=f"device-{device}")
            seconds.append(time.perf_counter() - started_at)
        return {
            "Query worker: memory, MB": f"{worker.memory_info().rss / 1e6:.0f}",
            "Query worker: first `solve` of a device, ms": f"{median(seconds) * 1000:.0f}",
        }


def measure_paced_growth(brokers: str, device_count: int) -> float:
    """Return the memory growth divided by the input, when the worker keeps up with ten minutes at a time."""
    with create_temporary_topic(brokers, 1) as name:
        topic, input_bytes = DeviceTopic(brokers, name), 0
        topic.produce_minutes(1, WARM_UP_DEVICES)
        with start_worker("ingest", name, brokers, *FLAGS, "--panes", PANES) as worker:
            topic.wait_until_counted()
            initial_memory = worker.memory_info().rss
            for _ in range(HISTORY_MINUTES // 10):
                input_bytes += topic.produce_minutes(10, device_count)
                topic.wait_until_counted()
            return (worker.memory_info().rss - initial_memory) / input_bytes


def measure_stream(brokers: str, device_count: int, further_minutes: int) -> dict[str, str]:
    with create_temporary_topic(brokers, 1) as name:
        topic, flags = DeviceTopic(brokers, name), (*FLAGS, "--panes", PANES)
        topic.produce_minutes(1, WARM_UP_DEVICES)
        with start_worker("ingest", name, brokers, *flags) as worker:
            topic.wait_until_counted()
            initial_memory, start_up_seconds = worker.memory_info().rss, get_cpu_seconds(worker)
            input_bytes = topic.produce_minutes(HISTORY_MINUTES, device_count)
            topic.wait_until_counted()
            growth, seconds = worker.memory_info().rss - initial_memory, get_cpu_seconds(worker)
            produce_burst = partial(topic.produce_minutes, 1, device_count)
            ratios = [measure_write_ratio(topic, produce_burst) for _ in range(further_minutes)]
            steady_ratio = measure_write_ratio(topic, partial(topic.produce_in_real_time, 20, device_count))
        topic.produce_minutes(1, 1)
        with start_worker("ingest", name, brokers, *flags) as worker:
            topic.wait_until_counted()
            restore_seconds = get_cpu_seconds(worker)
        return {
            "Input of two hours, MB": f"{input_bytes / 1e6:.1f}",
            "Memory growth, MB": f"{growth / 1e6:.0f}",
            "Memory growth / input": f"{growth / input_bytes:.1f}",
            "The same, produced ten minutes at a time": f"{measure_paced_growth(brokers, device_count):.1f}",
            "CPU for the two hours, s": f"{seconds - start_up_seconds:.1f}",
            "Written for a further minute / its input: median": f"{median(ratios):.1f}",
            "The same: mean, and maximum": f"{mean(ratios):.1f}, {max(ratios):.1f}",
            "The same for 20 s of evenly spread reports": f"{steady_ratio:.0f}",
            "CPU of a start with no state, s": f"{start_up_seconds:.1f}",
            "CPU of a start with a restore, s": f"{restore_seconds:.1f}",
            **measure_queries(topic),
        }


def time_dumps(panes: str | None) -> float:
    """Return the least milliseconds to save 30,000 rows of 500 groups, which span an hour."""
    rows, seconds = np.arange(30_000), []
    stream = sc.GroupedStream(panes=panes, seed=0)
    stream.update(np.random.default_rng(0).normal(size=(len(rows), 3)), rows % 500, times=rows * 0.12)
    for _ in range(3):
        started_at = time.perf_counter()
        sc.dumps(stream)
        seconds.append(time.perf_counter() - started_at)
    return min(seconds) * 1000


def main(
    brokers: BrokersOption = None,
    devices: str = "700,7000",
    further_minutes: int = 10,
    update_docs: bool = True,
) -> None:
    device_counts = list(map(int, devices.split(",")))
    with open_broker(brokers) as address:
        columns = [measure_stream(address, count, further_minutes) for count in device_counts]
    cells = [[label, *(column[label] for column in columns)] for label in columns[0]]
    table = format_cells(cells, ["Devices", *(f"{count:,}" for count in device_counts)])
    saving = (
        f"`dumps` of 30,000 rows in 500 groups takes {time_dumps(PANES):.0f} ms with these panes, "
        f"and {time_dumps(None):.0f} ms without."
    )
    publish_section("benchmarks-service.md", "slow groups", f"{table}\n\n{saving}", update_docs)
