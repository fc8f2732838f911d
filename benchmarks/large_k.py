"""Embeddings and sparse text, compared with SuperKMeans, faiss and scikit-learn."""

import time
import tracemalloc
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from sklearn.cluster import KMeans, MiniBatchKMeans
from superkmeans import SuperKMeans
from threadpoolctl import threadpool_limits

import stream_coreset as sc
from benchmarks.support.datasets import iterate_batches, summarize_batches
from benchmarks.support.embedding_sets import EMBEDDING_SETS, compute_tfidf, load_embeddings, read_texts
from benchmarks.support.options import OnlyOption
from benchmarks.support.peers import fit_faiss
from benchmarks.support.reference import cache_on_disk, compute_squared_distances
from benchmarks.support.report import publish_table
from benchmarks.support.timing import call_with_cpu_time, measure_cpu_time

PAGE = "benchmarks.md"
SUBSET_ROW_COUNT, SUBSET_KS = 30_000, (10, 50)
SPARSE_SEEDS = range(2)
# A virtual machine returns freed memory to its host after a while, and using it again is slow.
MEMORY_RELEASE_SECONDS = 3


def compute_cost(points: np.ndarray, centers: np.ndarray) -> float:
    return float(compute_squared_distances(points, centers.astype(np.float32)).sum(dtype=np.float64))


def solve_with_coreset(points: np.ndarray, k: int) -> np.ndarray:
    return summarize_batches(iterate_batches(points), k).solve().centers


def solve_superkmeans(points: np.ndarray, k: int, is_hierarchical: bool) -> np.ndarray:
    return SuperKMeans(k, points.shape[1], hierarchical=is_hierarchical, n_threads=1).train(points)


def measure_speed(points: np.ndarray, k: int) -> dict:
    """Compare with flat SuperKMeans. A first run also pays for memory that the process has not used yet."""
    (centers, first_seconds), (_, seconds) = (
        call_with_cpu_time(solve_with_coreset, points, k) for _ in range(2)
    )
    time.sleep(MEMORY_RELEASE_SECONDS)
    (peer_centers, peer_first_seconds), (_, peer_seconds) = (
        call_with_cpu_time(solve_superkmeans, points, k, False) for _ in range(2)
    )
    tracemalloc.start()
    solve_with_coreset(points, k)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {
        "ours, s": seconds,
        "flat, s": peer_seconds,
        "speed": peer_seconds / seconds,
        "speed, first run": peer_first_seconds / first_seconds,
        "cost": compute_cost(points, centers) / compute_cost(points, peer_centers),
        "peak memory ÷ coreset": peak_bytes / points[: 200 * k].nbytes,
    }


def measure_other_peers(points: np.ndarray, k: int) -> dict:
    centers, seconds = call_with_cpu_time(solve_with_coreset, points, k)
    cost, row = compute_cost(points, centers), {}
    for peer, solve in (
        ("hierarchical", partial(solve_superkmeans, is_hierarchical=True)),
        ("faiss", fit_faiss),
    ):
        time.sleep(MEMORY_RELEASE_SECONDS)
        peer_centers, peer_seconds = call_with_cpu_time(solve, points, k)
        row |= {
            f"speed ÷ {peer}": peer_seconds / seconds,
            f"cost ÷ {peer}": cost / compute_cost(points, peer_centers),
        }
    return row


def measure_few_centers(points: np.ndarray, k: int) -> dict:
    """Compare on a random subset of `points`. Each time is the best of two runs."""
    points = points[np.sort(np.random.default_rng(1).permutation(len(points))[:SUBSET_ROW_COUNT])]
    methods = {
        "ours": solve_with_coreset,
        "flat": partial(solve_superkmeans, is_hierarchical=False),
        "MiniBatch": lambda points, k: (
            MiniBatchKMeans(k, compute_labels=False, random_state=0).fit(points).cluster_centers_
        ),
    }
    seconds, costs = {}, {}
    for name, solve in methods.items():
        centers, first_seconds = call_with_cpu_time(solve, points, k)
        seconds[name], costs[name] = (
            min(first_seconds, measure_cpu_time(solve, points, k)),
            compute_cost(points, centers),
        )
    row = {"ours, s": seconds["ours"]}
    for peer in ("flat", "MiniBatch"):
        row |= {
            f"speed ÷ {peer}": seconds[peer] / seconds["ours"],
            f"cost ÷ {peer}": costs["ours"] / costs[peer],
        }
    return row


def measure_sparse(text_path: Path, k: int = 30) -> list[dict]:
    matrix = cache_on_disk(compute_tfidf)(read_texts(text_path, 200_000))
    print(f"{matrix.shape[0]:,} x {matrix.shape[1]:,}, {matrix.nnz:,} values")
    sc.CoresetKMeans(3).fit(matrix[:12_000])
    rows = []
    for seed in SPARSE_SEEDS:
        peer, peer_seconds = call_with_cpu_time(KMeans(k, random_state=seed).fit, matrix)
        model, seconds = call_with_cpu_time(sc.CoresetKMeans(k, random_state=seed).fit, matrix)
        solution, stream_seconds = call_with_cpu_time(
            lambda seed: summarize_batches([matrix], k, seed).solve(), seed
        )
        stream_cost = (solution.assign(matrix)[1] ** 2).sum()
        rows.append(
            {
                "case": f"seed {seed}",
                "KMeans, s": peer_seconds,
                "fit: speed": peer_seconds / seconds,
                "fit: cost": model.inertia_ / peer.inertia_,
                "stream: speed": peer_seconds / stream_seconds,
                "stream: cost": stream_cost / peer.inertia_,
            }
        )
    return rows


def publish_rows(section: str, rows: list[dict], update_docs: bool) -> None:
    formats = {
        name: ".4f" if "cost" in name else ".2f" for name in rows[0] if name not in ("set", "k", "case")
    }
    publish_table(PAGE, section, rows, formats, add_mean=True, update_docs=update_docs)


@threadpool_limits.wrap(1)
def main(
    text_path: Annotated[
        Path, typer.Argument(help="A file of 600,000 or more short texts, one on each line.")
    ],
    only: OnlyOption = None,
    sections: Annotated[
        list[str] | None, typer.Option("--section", help="speed, peers, few or sparse.")
    ] = None,
) -> None:
    sections = sections or ["speed", "peers", "few", "sparse"]
    for section, measure in (
        ("speed", measure_speed),
        ("peers", measure_other_peers),
        ("few", measure_few_centers),
    ):
        if section in sections:
            rows = []
            for name in only or EMBEDDING_SETS:
                points, k = load_embeddings(name, text_path), EMBEDDING_SETS[name][2]
                summarize_batches([points[:50_000]], 130, size=12_000).solve()  # loads the kernels
                time.sleep(MEMORY_RELEASE_SECONDS)
                ks = SUBSET_KS if section == "few" else [k]
                rows += [{"set": name, "k": k} | measure(points, k) for k in ks]
            publish_rows(section, rows, not only)
    if "sparse" in sections:
        publish_rows("sparse", measure_sparse(text_path), not only)
