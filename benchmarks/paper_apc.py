"""Section 5 of "Approximation Preserving Coresets": solvers on a coreset and on all points."""

import math
from collections import defaultdict
from itertools import product
from statistics import fmean, geometric_mean
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

import stream_coreset as sc
from benchmarks.support.datasets import load_dataset
from benchmarks.support.options import RequiredDataOption
from benchmarks.support.reference import compute_cost
from benchmarks.support.report import publish_table, save_figure
from benchmarks.support.timing import call_with_cpu_time
from stream_coreset.clustering.local_search import run_local_search
from stream_coreset.clustering.problem import Problem
from stream_coreset.clustering.seeding import select_seed_rows
from stream_coreset.clustering.solve import solve_problem
from stream_coreset.geometry.vectors import VectorSpace
from stream_coreset.summary.warmup import compile_kernels

PAGE = "benchmarks-papers.md"
K_VALUES = SIZE_RATIOS = (2, 5, 10, 50, 100)
SOLVERS = ("kmeans++", "local-search", "local-search++")
SAMPLING_METHODS = {"independent": "sensitivity", "stratified": "stratified"}
# The paper's Tables 1 to 3 by (k, m), in the order of SOLVERS. Their captions name no data set, so they
# are matched by size.
PAPER_COSTS = {
    "adult": {
        (2, 10): (5.646e5, 5.749e5, 5.749e5),
        (5, 50): (4.384e5, 4.454e5, 4.430e5),
        (10, 100): (3.536e5, 3.438e5, 3.360e5),
        (50, 500): (2.477e5, 2.459e5, 2.453e5),
    },
    "mnist": {
        (2, 10): (4.183e6, 4.281e6, 4.282e6),
        (5, 50): (3.561e6, 3.578e6, 3.587e6),
        (10, 100): (3.236e6, 3.231e6, 3.220e6),
        (50, 500): (2.530e6, 2.527e6, 2.522e6),
    },
    "covertype": {
        (2, 10): (4.638e7, 4.495e7, 4.495e7),
        (5, 50): (3.181e7, 3.205e7, 3.182e7),
        (10, 100): (2.723e7, 2.760e7, 2.747e7),
        (50, 500): (8.070e6, 7.750e6, 5.793e6),
    },
}


class Trial(NamedTuple):
    cost: float
    cost_ratio: float
    speedup: float
    speedup_with_build: float


# By sampling method, solver, k and m/k.
Trials = dict[tuple[str, str, int, int], list[Trial]]


def run_solver(solver: str, points: np.ndarray, weights: np.ndarray, k: int, seed: int) -> np.ndarray:
    problem, rng = Problem(VectorSpace("euclidean", 2), points, weights), np.random.default_rng(seed)
    if solver != "local-search":
        return solve_problem(problem, k, solver, rng, math.inf).centers
    # A full sweep is quadratic in the row count, so the coreset and all points get equally many swap trials.
    rows = select_seed_rows(problem, k, rng)
    problem = problem.select_precision(problem.evaluate_centers(points[rows]))
    return points[run_local_search(problem, rows, rng, math.inf, 500 + 15 * k)]


def run_trials(points: np.ndarray, repeats: int) -> Trials:
    trials: Trials = defaultdict(list)
    for k in K_VALUES:
        baselines = {}
        for solver in SOLVERS:
            centers, seconds = call_with_cpu_time(run_solver, solver, points, np.ones(len(points)), k, 0)
            baselines[solver] = compute_cost(points, centers), seconds
        for (sampling, method), ratio, seed in product(SAMPLING_METHODS.items(), SIZE_RATIOS, range(repeats)):
            coreset, build_seconds = call_with_cpu_time(
                sc.build_coreset, points, k, ratio * k, method=method, seed=seed
            )
            for solver, (full_cost, full_seconds) in baselines.items():
                centers, seconds = call_with_cpu_time(
                    run_solver, solver, coreset.points, coreset.weights, k, seed
                )
                cost = compute_cost(points, centers)
                speedups = full_seconds / seconds, full_seconds / (seconds + build_seconds)
                trials[sampling, solver, k, ratio].append(Trial(cost, cost / full_cost, *speedups))
    return trials


def average_over_k(trials: Trials, sampling: str, solver: str, ratio: int, field: str) -> float:
    values = [getattr(trial, field) for k in K_VALUES for trial in trials[sampling, solver, k, ratio]]
    return fmean(values) if field == "cost_ratio" else geometric_mean(values)


def plot_trials(trials_by_dataset: dict[str, Trials]) -> None:
    figure = Figure((13, 7))
    for (name, trials), (cost_axes, speed_axes) in zip(
        trials_by_dataset.items(), figure.subplots(2, 3).T, strict=True
    ):
        for (color, solver), (style, sampling) in product(
            enumerate(SOLVERS), zip(("--", "-"), SAMPLING_METHODS, strict=True)
        ):
            for axes, field in ((cost_axes, "cost_ratio"), (speed_axes, "speedup")):
                values = [average_over_k(trials, sampling, solver, ratio, field) for ratio in SIZE_RATIOS]
                axes.plot(
                    SIZE_RATIOS, values, f"C{color}o{style}", label=f"{solver}, {sampling}", markersize=3
                )
        cost_axes.plot(10, 1.2, "k*", markersize=11, label="the paper's claim")
        speed_axes.axhspan(20, 80, color="0.85")
        cost_axes.set(title=name, xscale="log", ylabel="cost ratio")
        speed_axes.set(xscale="log", yscale="log", xlabel="m/k", ylabel="speed-up (grey: the paper's)")
    figure.axes[0].legend(fontsize=8)
    figure.tight_layout()
    save_figure(figure, "apc-paper")


@threadpool_limits.wrap(1)
def main(data: RequiredDataOption, repeats: int = 2) -> None:
    compile_kernels()
    trials_by_dataset = {name: run_trials(load_dataset(data, name), repeats) for name in PAPER_COSTS}
    speedup_fields = {"speed-up": "speedup", "with the build": "speedup_with_build"}
    claim_rows, cost_rows = [], []
    for (name, trials), (index, solver) in product(trials_by_dataset.items(), enumerate(SOLVERS)):
        claims: dict = {"set": name, "case": solver}
        cells = claims.copy()
        for sampling in SAMPLING_METHODS:
            claims[sampling] = average_over_k(trials, sampling, solver, 10, "cost_ratio")
        for column, field in speedup_fields.items():
            claims[column] = average_over_k(trials, "independent", solver, 10, field)
        for (k, size), paper_costs in PAPER_COSTS[name].items():
            costs = [
                fmean(trial.cost for trial in trials[sampling, solver, k, size // k])
                for sampling in SAMPLING_METHODS
            ]
            cells[f"k={k}, m={size}"] = " / ".join(f"{cost:.3g}" for cost in (paper_costs[index], *costs))
        claim_rows.append(claims)
        cost_rows.append(cells)
    formats = dict.fromkeys(SAMPLING_METHODS, ".2f") | dict.fromkeys(speedup_fields, ",.1f")
    publish_table(PAGE, "claims", claim_rows, formats)
    publish_table(PAGE, "costs", cost_rows, "")
    plot_trials(trials_by_dataset)
