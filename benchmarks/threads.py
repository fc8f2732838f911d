"""Wall-clock speed-up of ingest, `solve` and `assign` with a second thread. Needs two idle cores."""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import stream_coreset as sc
from benchmarks.support.datasets import iterate_batches, list_datasets, load_dataset, summarize_batches
from benchmarks.support.embedding_sets import EMBEDDING_SETS, load_embeddings
from benchmarks.support.options import DataOption, OnlyOption
from benchmarks.support.report import publish_table
from benchmarks.support.timing import measure_wall_time
from stream_coreset.parallel import run_tasks

NUMERIC_SETS = (("uber_pickups", 10), ("drift", 50), ("covertype", 50), ("mnist", 50))
EMBEDDING_NAMES = ("mbert-tokens", "xlmr-tokens", "minilm-outputs")
REPEAT_COUNT = 3


def measure_best_times(run: Callable[[int], Any]) -> tuple[np.ndarray, list[Any]]:
    """Alternate `run(1)` and `run(2)`. Return the least wall time and the last result of each."""
    seconds, results = np.full(2, np.inf), [None, None]

    def store_result(index: int) -> None:
        results[index] = None
        results[index] = run(index + 1)

    for index in [0, 1] * REPEAT_COUNT:
        seconds[index] = min(seconds[index], measure_wall_time(store_result, index))
    return seconds, results


def measure_speedups(points: np.ndarray, k: int) -> dict:
    batches, hash_block = list(iterate_batches(points)), partial(hashlib.sha512, bytes(2**21))
    ingest, coresets = measure_best_times(lambda threads: summarize_batches(batches, k, threads=threads))
    solve, solutions = measure_best_times(lambda threads: coresets[threads - 1].solve())
    assign, labels = measure_best_times(lambda threads: solutions[threads - 1].assign(points[:200_000]))
    control, _ = measure_best_times(partial(run_tasks, [hash_block] * 32))
    if not np.array_equal(*labels) or any(
        sc.dumps(one) != sc.dumps(two) for one, two in (coresets, solutions)
    ):
        raise SystemExit("threads=1 and threads=2 gave different results")
    times = {"ingest": ingest, "solve": solve, "both": ingest + solve, "assign": assign, "control": control}
    return {name: one / two for name, (one, two) in times.items()}


def main(
    data: DataOption = None,
    only: OnlyOption = None,
    texts: Annotated[Path | None, typer.Option(help="The text file of large_k, to add embeddings.")] = None,
) -> None:
    rows = []
    for name in EMBEDDING_NAMES:
        if texts and (not only or name in only):
            k = EMBEDDING_SETS[name][2]
            rows.append({"set": name, "k": k} | measure_speedups(load_embeddings(name, texts), k))
    for name, k in NUMERIC_SETS:
        if name in list_datasets(data, only):
            rows.append({"set": name, "k": k} | measure_speedups(load_dataset(data, name), k))
    publish_table("benchmarks.md", "threads", rows, ".2f", update_docs=not only)
