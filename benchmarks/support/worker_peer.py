"""The consumer that the ingest worker is compared with: confluent-kafka feeding MiniBatchKMeans.

Usage: python -m benchmarks.support.worker_peer BROKERS TOPIC PARTITION_COUNT MESSAGE_COUNT K
Prints wall-clock and CPU seconds.
"""

import gc
import json
import sys
import time
from contextlib import closing

import msgpack
import numpy as np
from confluent_kafka import OFFSET_BEGINNING, TopicPartition
from sklearn.cluster import MiniBatchKMeans

from benchmarks.support.datasets import BATCH_SIZE
from benchmarks.support.worker_harness import create_consumer

TOP_LEVEL_FIELDS = [f"f{index}" for index in range(8)]


class MiniBatchSink:
    """Decodes messages and passes them to MiniBatchKMeans in batches."""

    def __init__(self, k: int) -> None:
        self._model = MiniBatchKMeans(k, compute_labels=False, random_state=0)
        self._rows: list[list[float]] = []

    def add_message(self, value: bytes) -> None:
        if value[:1] == b"{":
            record = json.loads(value)
            self._rows.append([*(record[name] for name in TOP_LEVEL_FIELDS), *record["stats"].values()])
        elif isinstance(message := msgpack.unpackb(value), dict):
            self._model.partial_fit(
                np.frombuffer(message["data"], message["dtype"]).reshape(message["shape"])
            )
        else:
            self._rows.append(message)
        if len(self._rows) == BATCH_SIZE:
            self._model.partial_fit(np.array(self._rows))
            self._rows = []


def read_clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])


def consume_topic(brokers: str, topic: str, partition_count: int, message_count: int, k: int) -> np.ndarray:
    """Return the wall-clock and CPU seconds from the first message to the last."""
    sink, read_count, poll_size = MiniBatchSink(k), 0, max(1, message_count // 1000)
    with closing(create_consumer(brokers)) as consumer:
        consumer.assign([TopicPartition(topic, index, OFFSET_BEGINNING) for index in range(partition_count)])
        while read_count < message_count:
            messages = consumer.consume(min(message_count - read_count, poll_size), 1)
            if not read_count:
                start = read_clocks()
            for message in messages:
                sink.add_message(message.value())
            read_count += len(messages)
        return read_clocks() - start


if __name__ == "__main__":
    gc.freeze()  # As in the worker; otherwise each full collection would traverse every imported module.
    print(*consume_topic(*sys.argv[1:3], *map(int, sys.argv[3:])))
