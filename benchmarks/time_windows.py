"""Panes, decay and drift detection: their errors, reports, memory and ingest rate."""

import tracemalloc
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

import stream_coreset as sc
from benchmarks.support.datasets import (
    BATCH_SIZE,
    generate_dataset,
    iterate_batches,
    list_datasets,
    load_dataset,
)
from benchmarks.support.options import DataOption, OnlyOption
from benchmarks.support.reference import compute_cost, draw_center_sets
from benchmarks.support.report import publish_table
from benchmarks.support.timing import measure_cpu_time
from stream_coreset.summary.stream import get_state
from stream_coreset.summary.warmup import compile_kernels

PAGE = "benchmarks.md"
K, SEEDS, TIERS = 10, range(3), ["1m:2h", "1h:30d"]
START_TIME = 1_700_002_800
COMPARISON_COUNT, PANE_ROW_COUNT = 40, 10_000


def build_stream(points: np.ndarray, times: np.ndarray, seed: int, **options: Any) -> sc.CoresetStream:
    stream = sc.CoresetStream(K, seed=seed, **options)
    for batch, batch_times in zip(iterate_batches(points), iterate_batches(times), strict=True):
        stream.update(batch, times=batch_times)
    return stream


def evaluate_coresets(
    coresets: list[sc.Coreset], points: np.ndarray, weights: np.ndarray | None = None
) -> dict:
    """Return the mean worst error on independent centres, the mean error on solved ones, and coverage."""
    sample = points if weights is None else points[weights > 0.01]
    sample = sample[:: 1 + len(sample) // 30_000]
    center_sets = draw_center_sets(sample, K, run_count=3)
    center_sets.append(KMeans(K, n_init=1, random_state=0).fit(sample).cluster_centers_)
    costs = [compute_cost(points, centers, weights) for centers in center_sets]
    errors, is_covered = np.empty((len(coresets), len(center_sets) + 1)), []
    for index, coreset in enumerate(coresets):
        solved = coreset.solve(seed=0).centers
        true_costs = np.array([*costs, compute_cost(points, solved, weights)])
        estimates = map(coreset.cost, [*center_sets, solved])
        values, lows, highs = np.array([(cost.value, cost.low, cost.high) for cost in estimates]).T
        # The tolerances are for panes with few distinct points, whose cost is only rounding error.
        errors[index] = abs(values - true_costs) / np.maximum(true_costs, 1e-3)
        is_covered.append(
            (lows * (1 - 1e-9) - 1e-6 <= true_costs) & (true_costs <= highs * (1 + 1e-9) + 1e-6)
        )
    return {
        "worst": errors[:, :-1].max(axis=1).mean(),
        "solved": errors[:, -1].mean(),
        "coverage": np.mean(is_covered),
    }


def measure_errors(name: str, points: np.ndarray) -> dict:
    """Spread `points` in order over 110 minutes, or for "one pane" over one minute, and query ranges."""
    results = {}
    for minutes, ranges in ((1, {"one pane": (0, 1)}), (110, {"two panes": (50, 52), "100 panes": (5, 105)})):
        times = START_TIME + np.linspace(0, minutes * 60, len(points), endpoint=False)
        streams = [build_stream(points, times, seed, panes=TIERS).advance(times[-1] + 180) for seed in SEEDS]
        for column, bounds in ranges.items():
            since, until = (START_TIME + 60 * minute for minute in bounds)
            selected = points[(times >= since) & (times < until)]
            coresets = [stream.coreset(since, until) for stream in streams]
            assert all(coreset.count == len(selected) for coreset in coresets)
            results[column] = evaluate_coresets(coresets, selected)
    results["all time"] = evaluate_coresets([stream.coreset() for stream in streams], points)
    for column, half_life in (("half-life 30m", 1800), ("half-life 2m", 120)):
        coresets = [build_stream(points, times, seed, half_life=half_life).coreset() for seed in SEEDS]
        results[column] = evaluate_coresets(coresets, points, 0.5 ** ((times[-1] - times) / half_life))
    return {
        "set": name,
        **{column: result["worst"] for column, result in results.items()},
        "own centres": max(result["solved"] for result in results.values()),
        "intervals held": np.mean([result["coverage"] for result in results.values()]),
    }


def inject_cluster(points: np.ndarray, pane: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Overwrite the first 1% of `pane` with a new cluster, and return its centre.

    The cluster has half the RMS cluster radius of `points`, and is three such radii from a random row.
    """
    radius = np.sqrt(sc.build_coreset(points[:PANE_ROW_COUNT], K, seed=0).solve(seed=0).cost / PANE_ROW_COUNT)
    direction, row_count = rng.normal(size=pane.shape[1]), len(pane) // 100
    center = pane[rng.integers(len(pane))] + 3 * radius * direction / np.linalg.norm(direction)
    pane[:row_count] = center + rng.normal(size=(row_count, len(center))) * radius / 2 / np.sqrt(len(center))
    return center


def measure_drift(name: str, points: np.ndarray) -> dict:
    """Compare the panes of a stationary stream, each sampled from `points`, and panes with a new cluster."""
    rng, stream = np.random.default_rng(0), sc.CoresetStream(K, panes=TIERS, seed=0)
    points, outcomes, solution = rng.permutation(points), defaultdict(list), None
    for minute in range(COMPARISON_COUNT + 1):
        pane_start = START_TIME + 60 * minute
        stream.update(points[rng.integers(len(points), size=PANE_ROW_COUNT)], times=pane_start)
        if minute:
            comparison = stream.compare(pane_start, previous=solution)
            outcomes["steady: no change"].append(not comparison.changes)
            solution = comparison.earlier
        if minute % 2:
            pane = points[rng.integers(len(points), size=PANE_ROW_COUNT)]
            center = inject_cluster(points, pane, rng)
            copy = sc.loads(sc.dumps(stream)).update(pane, times=pane_start + 60)
            comparison = copy.compare(pane_start + 60, previous=solution)
            new_ids = [change.id for change in comparison.changes if change.kind == "appeared"]
            is_reported = comparison.later.assign(center)[0][0] in new_ids
            outcomes["planted: reported"].append(is_reported)
            injected, original = np.split(np.linalg.norm(pane - center, axis=1), [PANE_ROW_COUNT // 100])
            if (original <= injected.max()).mean() < 0.001:
                outcomes["in empty space"].append(is_reported)
            outcomes["old ids kept"].append(set(comparison.earlier.ids) <= set(comparison.later.ids))
    assert solution
    shares = {column: np.mean(values) for column, values in outcomes.items()}
    return {"set": name, **shares, "new ids in 40 solves": solution.next_id - K}


def measure_speed(name: str, points: np.ndarray) -> dict:
    """Ingest three panes of 10 million points; return the plain rate, and each variant's relative rate."""
    batches = list(iterate_batches(points, 30_000_000))
    row_offsets, rng = np.cumsum([0, *map(len, batches)]), np.random.default_rng(0)
    delays = np.where(rng.random(BATCH_SIZE) < 0.01, rng.uniform(0, 90, BATCH_SIZE), 0)
    variants = {
        "plain": (sc.CoresetStream(K, seed=0), 0),
        "panes": (sc.CoresetStream(K, seed=0, panes=TIERS), 0),
        "1% late": (sc.CoresetStream(K, seed=0, panes=TIERS), delays),
        "decay": (sc.CoresetStream(K, seed=0, half_life="1m"), 0),
    }
    seconds = dict.fromkeys(variants, 0.0)
    # The variants are interleaved, 100 batches each, so that other load slows them equally.
    for start in range(0, len(batches), 100):
        for column, (stream, delay) in variants.items():
            for index, batch in enumerate(batches[start : start + 100], start):
                times = START_TIME + (row_offsets[index] + np.arange(BATCH_SIZE)) * 6e-6 - delay
                seconds[column] += measure_cpu_time(stream.update, batch, times=times[: len(batch)])
    ratios = {column: seconds["plain"] / duration for column, duration in seconds.items()}
    return {"set": name, **ratios, "plain": row_offsets[-1] / seconds["plain"] / 1e6}


def measure_yearly_memory() -> list[dict]:
    """Ingest 50 points a minute of 16 dimensions for a year, with panes 1h:2d and 1d:30d."""
    stream = sc.CoresetStream(K, panes=["1h:2d", "1d:30d"], seed=0)
    points, rows = generate_dataset("drift"), []
    tracemalloc.start()
    for day in range(1, 366):
        stream.update(
            points[day * 1000 :][:72_000], times=START_TIME + (day + np.arange(72_000) / 72_000) * 86400
        )
        if day in (7, 31, 91, 182, 365):
            sizes = {
                "allocated, MB": tracemalloc.get_traced_memory()[0] / 1e6,
                "saved, MB": len(sc.dumps(stream)) / 1e6,
            }
            rows.append({"case": f"day {day}", "panes": len(get_state(stream).list_sections()) - 1, **sizes})
    tracemalloc.stop()
    return rows


@threadpool_limits.wrap(1)
def main(
    data: DataOption = None,
    only: OnlyOption = None,
    part: Literal["errors", "drift", "speed", "year"] | None = None,
) -> None:
    def measure_datasets(measure_dataset: Callable, max_dimensions: float = np.inf) -> list[dict]:
        datasets = ((name, load_dataset(data, name)) for name in list_datasets(data, only))
        return [
            measure_dataset(name, points) for name, points in datasets if points.shape[1] <= max_dimensions
        ]

    compile_kernels()
    if part in (None, "errors"):
        publish_table(PAGE, "time-errors", measure_datasets(measure_errors), ".2%", update_docs=not only)
    if part in (None, "drift"):
        formats = dict.fromkeys(
            ("steady: no change", "planted: reported", "in empty space", "old ids kept"), ".1%"
        )
        formats["new ids in 40 solves"] = "d"
        publish_table(PAGE, "drift", measure_datasets(measure_drift), formats, update_docs=not only)
    if part in (None, "speed"):
        formats = {"plain": ".1f"} | dict.fromkeys(("panes", "1% late", "decay"), ".2f")
        publish_table(
            PAGE,
            "time-speed",
            measure_datasets(measure_speed, 64),
            formats,
            add_mean=True,
            update_docs=not only,
        )
    if part in (None, "year"):
        formats = {"panes": "d", "allocated, MB": ".1f", "saved, MB": ".1f"}
        publish_table(PAGE, "year", measure_yearly_memory(), formats, update_docs=not only)
