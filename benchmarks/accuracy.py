"""Cost error, centre quality, lifts and intervals, compared with the peers'."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

import stream_coreset as sc
from benchmarks.support import peers
from benchmarks.support.datasets import iterate_batches, list_datasets, load_dataset, summarize_batches
from benchmarks.support.options import DataOption, OnlyOption
from benchmarks.support.reference import cache_on_disk, compute_cost, draw_center_sets
from benchmarks.support.report import publish_table, save_figure
from stream_coreset.clustering.lift import lift_to_means
from stream_coreset.clustering.problem import Problem

SEEDS = range(5)
PAGE = "benchmarks.md"


class Baseline(NamedTuple):
    """Centre sets and their true costs. The last of `center_sets` is KMeans's on all points."""

    center_sets: list[np.ndarray]
    true_costs: np.ndarray
    large_center_sets: list[np.ndarray]  # 4·k random rows each
    large_true_costs: list[float]


def fit_kmeans(points: np.ndarray, k: int, weights: np.ndarray | None = None) -> np.ndarray:
    return KMeans(k, n_init=3, random_state=0).fit(points, sample_weight=weights).cluster_centers_


@cache_on_disk
def compute_baseline(directory: Path | None, name: str, k: int) -> Baseline:
    points, rng = load_dataset(directory, name), np.random.default_rng(0)
    center_sets = [*draw_center_sets(points, k), fit_kmeans(points, k)]
    large_sets = [points[rng.choice(len(points), 4 * k)] for _ in range(3)]
    true_costs = np.array([compute_cost(points, centers) for centers in center_sets])
    return Baseline(center_sets, true_costs, large_sets, [compute_cost(points, rows) for rows in large_sets])


def compute_worst_error(
    points: np.ndarray, weights: np.ndarray, baseline: Baseline, pass_count: int = 1
) -> float:
    estimates = np.array([compute_cost(points, centers, weights) for centers in baseline.center_sets])
    return float(np.abs(estimates / baseline.true_costs / pass_count - 1).max())


@cache_on_disk
def measure_peers(directory: Path | None, name: str, k: int) -> tuple[dict, dict]:
    """Return each peer's worst cost error, and the cost of its centres relative to KMeans's."""
    points, baseline, size = load_dataset(directory, name), compute_baseline(directory, name, k), 200 * k
    samples = [points[np.random.default_rng(seed).choice(len(points), size, replace=False)] for seed in SEEDS]
    weights = np.full(size, len(points) / size)
    errors = {"uniform": float(np.mean([compute_worst_error(rows, weights, baseline) for rows in samples]))}
    solutions = {
        "MiniBatch": [peers.fit_minibatch(iterate_batches(points), k, seed) for seed in SEEDS],
        "faiss": [peers.fit_faiss(points, k, seed) for seed in SEEDS],
        "uniform": [fit_kmeans(rows, k) for rows in samples[:2]],
    }
    summary = peers.run_bico(points, k, len(points), 60)
    if summary and summary["row_count"] == len(points):
        errors["BICO"] = compute_worst_error(summary["points"], summary["weights"], baseline)
        solutions["BICO"] = [fit_kmeans(summary["points"], k, summary["weights"])]
    if points.size * k < 3e7:
        solutions["river"] = [peers.fit_river(points, k, np.inf)[0]]
    ratios = {
        peer: np.mean([compute_cost(points, centers) for centers in center_sets]) / baseline.true_costs[-1]
        for peer, center_sets in solutions.items()
    }
    return errors, ratios


def measure_lift_losses(coreset: sc.Coreset, solution: sc.Solution, seed: int) -> list[float]:
    """Return the relative cost that `lift` adds, and that Algorithm 3's random trials alone add."""
    problem = Problem(coreset.space, coreset.points, coreset.weights)
    members = lift_to_means(
        problem, problem.evaluate_centers(solution.centers), 0.1, np.random.default_rng(seed), False
    )
    lifted = (coreset.lift(solution, 0.1, seed).centers, coreset.points[members].mean(axis=1))
    return [compute_cost(coreset.points, centers, coreset.weights) / solution.cost - 1 for centers in lifted]


def summarize_intervals(trials: dict[str, list[tuple[sc.Estimate, float]]]) -> dict:
    """Return, for each kind of centres, the coverage and the median width divided by 2·1.96 RMS errors."""
    figures = {}
    for kind, width_column in (("chosen", "width"), ("solved", "width, solved"), ("4k", "width, 4k")):
        values, lows, highs = np.array(
            [
                np.divide((estimate.value, estimate.low, estimate.high), cost)
                for estimate, cost in trials[kind]
            ]
        ).T
        figures[kind] = np.mean((lows <= 1) & (highs >= 1))
        figures[width_column] = np.median(highs - lows) / (2 * 1.96 * np.sqrt(np.mean((values - 1) ** 2)))
    return figures


def measure_case(directory: Path | None, name: str, points: np.ndarray, k: int) -> tuple[dict, dict, dict]:
    """Return one row each for the tables of errors, centres and intervals."""
    baseline = compute_baseline(directory, name, k)
    kmeans_cost, runs = baseline.true_costs[-1], []
    trials: dict[str, list] = defaultdict(list)
    for seed in SEEDS:
        coreset = summarize_batches(iterate_batches(points), k, seed)
        independent_sample = sc.build_coreset(points, k, method="sensitivity", seed=seed)
        solution, large_solution = coreset.solve(seed=seed), coreset.solve(4 * k, seed=seed)
        small_solution = summarize_batches(iterate_batches(points), k, seed, size=10 * k).solve(seed=seed)
        solution_cost = compute_cost(points, solution.centers)
        runs.append(
            [
                compute_worst_error(coreset.points, coreset.weights, baseline),
                compute_worst_error(independent_sample.points, independent_sample.weights, baseline),
                solution_cost / kmeans_cost,
                compute_cost(points, small_solution.centers) / kmeans_cost,
                *measure_lift_losses(coreset, solution, seed),
            ]
        )
        trials["chosen"] += zip(map(coreset.cost, baseline.center_sets), baseline.true_costs, strict=True)
        trials["solved"].append((coreset.cost(solution), solution_cost))
        trials["4k"] += zip(
            map(coreset.cost, baseline.large_center_sets), baseline.large_true_costs, strict=True
        )
        trials["4k"].append((coreset.cost(large_solution), compute_cost(points, large_solution.centers)))
    error, independent_error, ratio, small_ratio, lift_loss, random_lift_loss = np.mean(runs, axis=0)
    (peer_errors, peer_ratios), case = measure_peers(directory, name, k), {"set": name, "k": k}
    errors = {
        "ours": error,
        "independent": independent_error,
        "ours ÷ independent": error / independent_error,
    }
    lifts = {"lift loss": lift_loss, "÷ random trials": lift_loss / random_lift_loss}
    return (
        case | peer_errors | errors,
        case | peer_ratios | {"ours": ratio, "ours at 10·k": small_ratio},
        case | summarize_intervals(trials) | lifts,
    )


def plot_results(errors: list[dict], ratios: list[dict]) -> None:
    figure = Figure((12, 7))
    left, right = figure.subplots(1, 2, sharey=True)
    labels = [f"{row['set']}, k={row['k']}" for row in errors]
    panels = (
        (left, errors, ("ours", "independent", "uniform", "BICO"), 100, "worst cost error, %"),
        (right, ratios, ("ours", "MiniBatch", "faiss", "BICO"), 1, "cost ÷ that of KMeans on all points"),
    )
    for axes, rows, methods, factor, title in panels:
        for method, marker in zip(methods, "osx^", strict=True):
            axes.plot([row.get(method, np.nan) * factor for row in rows], labels, marker, label=method)
        axes.set(xscale="log", xlabel=title)
        axes.grid(alpha=0.3)
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4)
    left.invert_yaxis()
    save_figure(figure, "accuracy")


@threadpool_limits.wrap(1)
def main(data: DataOption = None, only: OnlyOption = None) -> None:
    results = []
    for name in list_datasets(data, only):
        points = load_dataset(data, name)
        results += [measure_case(data, name, points, k) for k in (10, 50) if len(points) > 200 * k]
        print(name, flush=True)
    errors, ratios, intervals = map(list, zip(*results, strict=True))
    error_formats = dict.fromkeys(("ours", "independent", "uniform", "BICO"), ".2%")
    methods = ("ours", "ours at 10·k", "BICO", "MiniBatch", "faiss", "uniform", "river")
    interval_formats = dict.fromkeys(("chosen", "solved", "4k"), ".0%")
    interval_formats |= dict.fromkeys(("width", "width, solved", "width, 4k"), ".1f")
    for section, rows, formats in (
        ("errors", errors, error_formats | {"ours ÷ independent": ".2f"}),
        ("centres", ratios, dict.fromkeys(methods, ".3f") | {"ours": ".4f"}),
        ("intervals", intervals, interval_formats),
        ("lifts", intervals, {"lift loss": ".3%", "÷ random trials": ".3f"}),
    ):
        publish_table(PAGE, section, rows, formats, add_mean=True, update_docs=not only)
    if not only:
        plot_results(errors, ratios)
