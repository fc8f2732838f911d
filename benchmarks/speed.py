"""Library ingest rate and solve time, compared with the peers'."""

import numpy as np
from matplotlib.figure import Figure
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

from benchmarks.support import peers
from benchmarks.support.datasets import (
    build_long_stream,
    iterate_batches,
    list_datasets,
    load_dataset,
    summarize_batches,
)
from benchmarks.support.options import DataOption, OnlyOption
from benchmarks.support.report import publish_table, save_figure
from benchmarks.support.timing import call_with_cpu_time, measure_cpu_time
from stream_coreset.summary.warmup import compile_kernels

PAGE = "benchmarks.md"
BICO_TIME_LIMIT, RIVER_TIME_LIMIT = 4, 0.5
# scikit-learn's restarts stop at this multiple of our solve time.
TIMEOUT_FACTOR = 10


def measure_ingest(name: str, points: np.ndarray, k: int) -> dict:
    """Return each method's rate in millions of points per CPU second."""
    batches = build_long_stream(points)
    row_count = sum(map(len, batches))
    _, river_row_count, river_seconds = peers.fit_river(points, k, RIVER_TIME_LIMIT)
    rates = {
        "ours": row_count / measure_cpu_time(summarize_batches, batches, k),
        "MiniBatch": row_count / measure_cpu_time(peers.fit_minibatch, batches, k),
        "river": river_row_count / river_seconds,
        "faiss": len(points) / measure_cpu_time(peers.fit_faiss, points, k),
    }
    if summary := peers.run_bico(points, k, row_count, BICO_TIME_LIMIT):
        rates["BICO"] = float(summary["row_count"] / summary["seconds"])
    ratios = {f"÷ {method}": rates["ours"] / rate for method, rate in rates.items()}
    return {"set": name, "k": k, **{method: rate / 1e6 for method, rate in rates.items()}, **ratios}


def measure_solve(name: str, points: np.ndarray, k: int) -> dict:
    """Time `solve`, and scikit-learn's restarts until one is within 0.1% of its cost or they time out."""
    coreset, own_seconds, peer_seconds, match_count = (
        summarize_batches(iterate_batches(points), k),
        0.0,
        0.0,
        0,
    )
    for seed in range(3):
        solution, seconds = call_with_cpu_time(coreset.solve, seed=seed)
        own_seconds, deadline = own_seconds + seconds, peer_seconds + TIMEOUT_FACTOR * seconds
        for restart in range(1000 * seed, 1000 * seed + 1000):
            model = KMeans(k, n_init=1, random_state=restart)
            peer_seconds += measure_cpu_time(model.fit, coreset.points, sample_weight=coreset.weights)
            match_count += (is_match := model.inertia_ <= 1.001 * solution.cost)
            if is_match or peer_seconds > deadline:
                break
    times = {"ours, ms": own_seconds / 3e-3, "scikit-learn, ms": peer_seconds / 3e-3}
    return {
        "set": name,
        "k": k,
        "reached": f"{match_count} of 3",
        **times,
        "ratio": peer_seconds / own_seconds,
    }


def plot_rates(rows: list[dict]) -> None:
    figure = Figure((8, 7))
    axes, labels = figure.subplots(), [f"{row['set']}, k={row['k']}" for row in rows]
    for method, marker in zip(("ours", "MiniBatch", "BICO", "river"), "os^x", strict=True):
        axes.plot([row.get(method, np.nan) * 1e6 for row in rows], labels, marker, label=method)
    axes.set(xscale="log", xlabel="points per CPU second")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.legend()
    save_figure(figure, "speed")


@threadpool_limits.wrap(1)
def main(data: DataOption = None, only: OnlyOption = None) -> None:
    compile_kernels()
    ingest_rows, solve_rows = [], []
    for name in list_datasets(data, only):
        points = load_dataset(data, name)
        ingest_rows += [measure_ingest(name, points, k) for k in (10, 50)]
        solve_rows += [measure_solve(name, points, k) for k in (10, 50)]
    formats = dict.fromkeys(("ours", "MiniBatch", "BICO", "river", "faiss"), ".3g")
    formats |= {"÷ MiniBatch": ".2f", "÷ BICO": ".0f"}
    publish_table(PAGE, "ingest", ingest_rows, formats, add_mean=True, update_docs=not only)
    formats = dict.fromkeys(("ours, ms", "scikit-learn, ms", "ratio"), ".1f")
    publish_table(PAGE, "solve", solve_rows, formats, add_mean=True, update_docs=not only)
    if not only:
        plot_rates(ingest_rows)
