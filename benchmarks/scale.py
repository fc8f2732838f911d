"""Error and memory after 100 million points, and error over 64 partitions."""

import tracemalloc

import numpy as np
from threadpoolctl import threadpool_limits

import stream_coreset as sc
from benchmarks.accuracy import PAGE, SEEDS, Baseline, compute_baseline, compute_worst_error
from benchmarks.support.datasets import (
    generate_dataset,
    iterate_batches,
    list_datasets,
    load_dataset,
    summarize_batches,
)
from benchmarks.support.options import DataOption, OnlyOption
from benchmarks.support.report import publish_table
from stream_coreset.summary.stream import get_state

K, LONG_STREAM_ROW_COUNT, PARTITION_COUNT = 10, 100_000_000, 64
# With more dimensions, the long stream takes minutes for each seed.
MAX_DIMENSIONS = 64


def measure_long_stream_error(points: np.ndarray, baseline: Baseline, seed: int) -> float:
    coreset = summarize_batches(iterate_batches(points, LONG_STREAM_ROW_COUNT), K, seed)
    return compute_worst_error(coreset.points, coreset.weights, baseline, coreset.count // len(points))


def measure_partitioned_error(points: np.ndarray, baseline: Baseline, seed: int) -> float:
    """Return the error of a union of partitions, each of which has a contiguous range of the points."""
    union = sc.Coreset.union(
        summarize_batches(iterate_batches(partition), K, PARTITION_COUNT * seed + index)
        for index, partition in enumerate(np.array_split(points, PARTITION_COUNT))
    )
    return compute_worst_error(union.points, union.weights, baseline)


def measure_memory() -> list[dict]:
    rng, stream, rows = np.random.default_rng(0), sc.CoresetStream(K, seed=0), []
    points = generate_dataset("skewed")
    summarize_batches(iterate_batches(points), K)  # Load the kernels before tracing.
    tracemalloc.start()
    for row_count in (10**6, 10**7, 10**8):
        while stream.count < row_count:
            for batch in iterate_batches(points):
                stream.update(batch + rng.normal(size=16) * 0.1)
        allocated, peak = np.array(tracemalloc.get_traced_memory()) / 1e6
        sizes = {"allocated, MB": allocated, "peak, MB": peak, "saved, MB": len(sc.dumps(stream)) / 1e6}
        rows.append({"case": f"{row_count:,} points", "buckets": get_state(stream).level_count, **sizes})
        tracemalloc.reset_peak()
    tracemalloc.stop()
    return rows


@threadpool_limits.wrap(1)
def main(data: DataOption = None, only: OnlyOption = None) -> None:
    formats = {"buckets": "d", "allocated, MB": ".1f", "peak, MB": ".1f", "saved, MB": ".1f"}
    publish_table(PAGE, "memory", measure_memory(), formats, update_docs=not only)
    rows = []
    for name in list_datasets(data, only):
        points, baseline, errors = load_dataset(data, name), compute_baseline(data, name, K), {}
        for column, measure_error, is_applicable in (
            ("100 million points", measure_long_stream_error, points.shape[1] <= MAX_DIMENSIONS),
            ("64 partitions", measure_partitioned_error, len(points) > PARTITION_COUNT * 200 * K),
        ):
            if is_applicable:
                errors[column] = np.mean([measure_error(points, baseline, seed) for seed in SEEDS])
        if errors:
            rows.append({"set": name, **errors})
    formats = dict.fromkeys(("100 million points", "64 partitions"), ".3%")
    publish_table(PAGE, "scale", rows, formats, add_mean=True, update_docs=not only)
