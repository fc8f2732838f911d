"""Time an ingest worker, or its peer, as it drains a backlog."""

import os
import subprocess
import sys
import time
import uuid

import numpy as np

from benchmarks.support.datasets import BATCH_SIZE
from benchmarks.support.report import ROOT
from benchmarks.support.worker_harness import (
    SINGLE_THREAD_ENVIRONMENT,
    get_cpu_seconds,
    start_worker,
    wait_for_count,
)
from stream_coreset.formats.messages.packed import pack_points

# The peer's rate is constant, so the time of a longer backlog is extrapolated.
MAX_PEER_MESSAGES = 500_000
# An ingest worker logs this when it starts to read a partition.
FIRST_PARTITION_LOG_TEXT = "resumes from"


def build_packed_messages(points: np.ndarray) -> list[bytes]:
    """Return messages of `BATCH_SIZE` float32 rows."""
    return list(map(pack_points, points.astype(np.float32).reshape(-1, BATCH_SIZE, points.shape[1])))


def time_worker(brokers: str, topic: str, partition_count: int, row_count: int, *flags: object) -> np.ndarray:
    """Return the wall-clock and CPU seconds from the first read until committed snapshots count every row."""
    name = f"{topic}-{uuid.uuid4().hex[:4]}"
    with start_worker(
        "ingest", topic, brokers, "--name", name, *flags, log_text=FIRST_PARTITION_LOG_TEXT
    ) as worker:
        start = np.array([time.perf_counter(), get_cpu_seconds(worker)])
        wait_for_count(brokers, name, partition_count, row_count)
        return np.array([time.perf_counter(), get_cpu_seconds(worker)]) - start


def time_peer(brokers: str, topic: str, partition_count: int, message_count: int, k: int) -> np.ndarray:
    """Return the wall-clock and CPU seconds that confluent-kafka and MiniBatchKMeans take."""
    read_count = min(message_count, MAX_PEER_MESSAGES)
    arguments = map(str, (brokers, topic, partition_count, read_count, k))
    command = [sys.executable, "-m", "benchmarks.support.worker_peer", *arguments]
    output = subprocess.check_output(command, cwd=ROOT, env=os.environ | SINGLE_THREAD_ENVIRONMENT, text=True)
    return np.array(output.split()[-2:], float) * message_count / read_count
