"""Every library call on inputs of many shapes, each compared with a peer or a lower bound."""

import pickle
import time
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import river.cluster
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.metrics import pairwise_distances_argmin_min
from threadpoolctl import threadpool_limits

import stream_coreset as sc
from benchmarks.support.datasets import iterate_batches, summarize_batches
from benchmarks.support.report import publish_table
from benchmarks.support.timing import call_with_cpu_time, measure_cpu_time
from stream_coreset.summary.warmup import compile_kernels

PAGE = "benchmarks.md"
MIN_TIMING_SECONDS, PEER_TIME_LIMIT = 0.1, 1.0


class Shape(NamedTuple):
    row_count: int
    dimensions: int
    k: int
    batch_size: int = 10_000
    layout: str = "float64"  # a dtype, "columns" or "strided"

    def generate_points(self) -> np.ndarray:
        """Generate at most 400 MB of heavy-tailed clusters of unequal size and spread."""
        rng, row_count = (
            np.random.default_rng(1),
            min(self.row_count, 50_000_000 // self.dimensions, 2_000_000),
        )
        labels = rng.zipf(1.3, row_count) % 200
        points = rng.laplace(size=(row_count, self.dimensions)) * rng.uniform(0.5, 2, 200)[labels, None]
        points += rng.normal(size=(200, self.dimensions))[labels] * 5
        if self.layout == "columns":
            return np.asfortranarray(points)
        if self.layout == "strided":
            return np.repeat(points, 2, axis=0)[::2]
        return (points * 10 if "int" in self.layout else points).astype(self.layout)

    def generate_batches(self) -> list[np.ndarray]:
        """Return the batches of as many passes over the points as fit in `row_count`."""
        points = self.generate_points()
        return list(iterate_batches(points, batch_size=self.batch_size)) * (self.row_count // len(points))

    def __str__(self) -> str:
        return f"{self.row_count:,} × {self.dimensions:,}, k = {self.k:,}"


UPDATE_SHAPES = [
    Shape(1000, 5, 3, 1000),
    Shape(2_000_000, 12, 8, 100),
    Shape(10_000_000, 12, 8, 1_000_000),
    *(
        Shape(10_000_000, 12, 8, layout=layout)
        for layout in ("float32", "int64", "int16", "columns", "strided")
    ),
    Shape(10_000_000, 12, 8),
    Shape(100_000_000, 12, 8),
    Shape(10_000_000, 1, 8),
    Shape(2_000_000, 200, 8, layout="float32"),
    Shape(160_000, 3072, 8, layout="float32"),
    Shape(1_600_000, 3072, 8, layout="float32"),
    Shape(10_000_000, 12, 1),
    Shape(10_000_000, 12, 100),
    Shape(10_000_000, 12, 1000),
]
QUERY_SHAPES = [
    Shape(300, 5, 3),
    Shape(1_000_000, 1, 8),
    Shape(1_000_000, 12, 1),
    Shape(1_000_000, 12, 8),
    Shape(1_000_000, 12, 100),
    Shape(1_000_000, 12, 1000),
    Shape(16_000, 3072, 8, layout="float32"),
]


def measure_mean_time(function: Callable, *arguments: object) -> float:
    """Return the mean CPU seconds of a call, over as many calls as take `MIN_TIMING_SECONDS`."""
    start, call_count = time.process_time(), 0
    while not call_count or time.process_time() - start < MIN_TIMING_SECONDS:
        function(*arguments)
        call_count += 1
    return (time.process_time() - start) / call_count


def measure_peer_rate(add_batch: Callable, batches: list) -> float:
    """Return points per CPU second, after an untimed first batch and for at most about `PEER_TIME_LIMIT`."""
    add_batch(batches[0])
    start, row_count = time.process_time(), 0
    for index, batch in enumerate(batches):
        add_batch(batch)
        row_count += 1 if isinstance(batch, dict) else len(batch)
        if index % 16 == 0 and time.process_time() - start > PEER_TIME_LIMIT:
            break
    return row_count / (time.process_time() - start)


def measure_updates(shape: Shape) -> dict:
    batches = shape.generate_batches()
    rate = sum(map(len, batches)) / measure_cpu_time(summarize_batches, batches, shape.k)
    peer = MiniBatchKMeans(shape.k, compute_labels=False, random_state=0)
    return {
        "case": f"{shape}, batch {shape.batch_size:,}, {shape.layout}",
        "M points/s": rate / 1e6,
        "÷ MiniBatchKMeans": rate / measure_peer_rate(peer.partial_fit, batches),
        "÷ a copy": rate / measure_peer_rate(np.array, batches),
    }


def measure_single_points(dimensions: int, k: int) -> dict:
    """Add five million points one at a time. Conversion to each library's input type is not timed."""
    points = Shape(100_000, dimensions, k).generate_points()
    dicts = [dict(enumerate(row)) for row in points[:20_000].tolist()]
    river_rate = measure_peer_rate(river.cluster.KMeans(k, seed=0).learn_one, dicts)
    array_rate, list_rate = (
        5e6 / measure_cpu_time(summarize_batches, rows * 50, k) for rows in (list(points), points.tolist())
    )
    ratios = {"arrays ÷ river": array_rate / river_rate, "lists ÷ river": list_rate / river_rate}
    return {"case": f"{dimensions} dimensions, k = {k}", "M points/s": array_rate / 1e6, **ratios}


def measure_ids(shape: Shape) -> dict:
    """Return the ingest rate with each kind of ids, relative to none. Every batch has the same ids."""
    batches, numbers = shape.generate_batches(), np.arange(shape.batch_size)
    texts = np.char.add("ride-", numbers.astype(str))
    variants = {"plain": None, "number ids": numbers, "text array": texts, "text list": texts.tolist()}
    streams = {name: sc.CoresetStream(shape.k, seed=0) for name in variants}
    seconds = dict.fromkeys(variants, 0.0)
    # The variants are interleaved, so that other load slows them equally.
    for start in range(0, len(batches), 100):
        for name, ids in variants.items():
            for batch in batches[start : start + 100]:
                seconds[name] += measure_cpu_time(streams[name].update, batch, ids=ids)
    plain_seconds = seconds.pop("plain")
    return {"case": str(shape), **{name: plain_seconds / duration for name, duration in seconds.items()}}


def measure_queries(shape: Shape) -> dict:
    """Return each call's milliseconds. The names of peers' calls are in italics."""
    points, stream = shape.generate_points(), sc.CoresetStream(shape.k, seed=0)
    for batch in iterate_batches(points):
        stream.update(batch)
    coreset, serialized = stream.coreset(), sc.dumps(stream)
    solution, solve_seconds = call_with_cpu_time(coreset.solve, seed=0)
    peer = KMeans(shape.k, n_init=3, random_state=0)
    seconds = {
        "coreset": measure_mean_time(stream.coreset),
        "cost": measure_mean_time(coreset.cost, solution),
        "lift": measure_mean_time(coreset.lift, solution),
        "exemplars": measure_mean_time(coreset.exemplars, solution),
        "*nearest*": measure_mean_time(pairwise_distances_argmin_min, coreset.points, solution.centers),
        "solve": solve_seconds,
        "*KMeans*": measure_cpu_time(peer.fit, coreset.points, sample_weight=coreset.weights),
        "solve again": measure_cpu_time(coreset.solve, previous=solution),
        "compare": measure_cpu_time(sc.compare, coreset, coreset),
        "assign": measure_mean_time(solution.assign, points),
        "*predict*": measure_mean_time(peer.predict, points.astype(coreset.points.dtype)),
        "dumps": measure_mean_time(sc.dumps, stream),
        "loads": measure_mean_time(sc.loads, serialized),
        "*pickle*": measure_mean_time(pickle.dumps, stream),
        "merge": measure_cpu_time(sc.loads(serialized).merge, stream),
    }
    return {"case": str(shape), **{name: 1000 * duration for name, duration in seconds.items()}}


@threadpool_limits.wrap(1)
def main(part: Literal["updates", "single", "ids", "queries"] | None = None) -> None:
    compile_kernels()
    sections = {
        "updates": map(measure_updates, UPDATE_SHAPES),
        "single": (measure_single_points(*case) for case in ((2, 3), (2, 10), (12, 8), (100, 10))),
        "ids": (measure_ids(Shape(10_000_000, dimensions, 10)) for dimensions in (2, 16, 100)),
        "queries": map(measure_queries, QUERY_SHAPES),
    }
    for section, rows in sections.items():
        if part in (None, section):
            publish_table(PAGE, section, list(rows), ",.2f")
