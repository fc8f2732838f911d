"""A label worker's rate and latency, beside a confluent-kafka loop around `KMeans.predict`."""

import json
import re
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from operator import itemgetter

import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

from benchmarks.support.datasets import generate_mixture
from benchmarks.support.options import BrokersOption
from benchmarks.support.report import format_cells, publish_section
from benchmarks.support.worker_harness import (
    create_consumer,
    create_temporary_topic,
    get_cpu_seconds,
    open_broker,
    produce_messages,
    start_worker,
    wait_for_count,
)
from stream_coreset.kafka.local_broker import find_free_ports

K, PARTITION_COUNT, LATENCY_SECONDS = 10, 2, 10
FIELDS = [f"{name}_value" for name in "abcdefghijkl"]
PEER_BATCH_SIZE = 10_000


def open_consumer(brokers: str, topic: str, offset: int) -> Consumer:
    consumer = create_consumer(brokers, {"fetch.wait.max.ms": 50})
    consumer.assign([TopicPartition(topic, index, offset) for index in range(PARTITION_COUNT)])
    return consumer


def time_peer(brokers: str, topic: str, model: KMeans, message_count: int) -> tuple[float, float]:
    """Return wall and CPU seconds. The peer has no transactions, validation, distances or scores."""
    with create_temporary_topic(brokers, PARTITION_COUNT) as output_topic, threadpool_limits(1):
        producer = Producer(
            {"bootstrap.servers": brokers, "linger.ms": 20, "queue.buffering.max.messages": message_count}
        )
        consumer, get_fields = open_consumer(brokers, topic, OFFSET_BEGINNING), itemgetter(*FIELDS)
        start, cpu_start = time.perf_counter(), time.process_time()
        while message_count:
            if not (messages := consumer.consume(min(PEER_BATCH_SIZE, message_count), 1)):
                continue
            clusters = model.predict(np.array([get_fields(json.loads(m.value())) for m in messages]))
            for message, cluster in zip(messages, clusters.tolist(), strict=True):
                value = json.dumps({"offset": message.offset(), "cluster": cluster})
                producer.produce(output_topic, value, message.key(), message.partition())
            producer.poll(0)
            message_count -= len(messages)
        producer.flush()
        seconds = time.perf_counter() - start, time.process_time() - cpu_start
        consumer.close()
    return seconds


def count_labelled_messages(port: int) -> float:
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
        return float(re.findall(r"\nstream_coreset_label_messages_total (.+)", response.read().decode())[0])


def measure_latencies(brokers: str, topic: str, values: list[bytes], rate: float) -> np.ndarray:
    """Return the seconds from each `produce` call until a read_committed consumer has its label."""
    consumer, producer = (
        create_consumer(brokers, {"fetch.wait.max.ms": 50}),
        Producer({"bootstrap.servers": brokers}),
    )
    partitions = [TopicPartition(f"{topic}.labels", index) for index in range(PARTITION_COUNT)]
    for partition in partitions:
        partition.offset = consumer.get_watermark_offsets(partition)[1]
    consumer.assign(partitions)
    producer.list_topics(topic)
    latencies, message_count = [], int(rate * LATENCY_SECONDS)

    def produce_at_rate() -> None:
        start = time.monotonic()
        for index, value in enumerate(islice(cycle(values), message_count)):
            if index % 50 == 0:
                producer.poll(0)  # Delivered messages fill the producer's queue until it is polled.
                time.sleep(max(0, start + index / rate - time.monotonic()))
            producer.produce(topic, value, repr(time.monotonic()), index % PARTITION_COUNT)
        producer.flush()

    with ThreadPoolExecutor(1) as executor:
        production = executor.submit(produce_at_rate)
        while len(latencies) < message_count:
            if production.done():
                production.result()
            labels, now = consumer.consume(PEER_BATCH_SIZE, 0.01), time.monotonic()
            latencies += [now - float(label.key()) for label in labels]
    consumer.close()
    return np.array(latencies)


def main(brokers: BrokersOption = None, message_count: int = 1_000_000) -> None:
    points, (port,) = generate_mixture(100_000, len(FIELDS)).round(4), find_free_ports(1)
    values = [json.dumps(dict(zip(FIELDS, row, strict=True))).encode() for row in points.tolist()]
    with open_broker(brokers) as address, create_temporary_topic(address, PARTITION_COUNT) as topic:
        produce_messages(address, topic, PARTITION_COUNT, islice(cycle(values), message_count))
        peer_seconds = time_peer(address, topic, KMeans(K, random_state=0).fit(points), message_count)
        with start_worker("ingest", topic, address, "-k", K):
            wait_for_count(address, topic, PARTITION_COUNT, message_count)
            flags = "--from-start", "--http-port", port
            with start_worker("label", topic, address, *flags, log_text="using model_version") as worker:
                start, cpu_start = time.perf_counter(), get_cpu_seconds(worker)
                while count_labelled_messages(port) < message_count:
                    time.sleep(0.1)
                worker_seconds = time.perf_counter() - start, get_cpu_seconds(worker) - cpu_start
                rate = message_count / worker_seconds[0] / 10
                latencies = measure_latencies(address, topic, values, rate) * 1000
    rates = message_count / np.array([worker_seconds, peer_seconds])
    cells = [
        ["Label worker", *(f"{value:,.0f}" for value in rates[0])],
        ["confluent-kafka, `json` and `KMeans.predict`", *(f"{value:,.0f}" for value in rates[1])],
        ["Ratio", *(f"{value:.2f}" for value in rates[0] / rates[1])],
    ]
    median, tail = np.percentile(latencies, [50, 99])
    text = format_cells(cells, ["", "Messages a second", "Messages a CPU second"])
    text += f"\n\nAt {rate:,.0f} messages a second, the median latency is {median:.0f} ms, and 99% of labels"
    publish_section("benchmarks-service.md", "label-worker", f"{text} arrive within {tail:.0f} ms.")
