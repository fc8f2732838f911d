"""The plots of error against size in "Coreset for Robust Geometric Median", and its 1-D algorithm."""

from functools import partial
from itertools import product

import numpy as np
from matplotlib.figure import Figure
from threadpoolctl import threadpool_limits

from benchmarks.support.options import RequiredDataOption
from benchmarks.support.reference import POWERS
from benchmarks.support.report import publish_table, save_figure
from benchmarks.support.robust_protocol import (
    DATASETS,
    OUTLIER_FRACTION,
    PAGE,
    PROBLEMS,
    build_offline_sample,
    build_sample_with_all_outliers,
    compute_mean_error,
    compute_robust_baseline,
    compute_worst_error,
    load_points,
)

SIZES, SIZES_1D = (250, 1000, 2000), (80, 160, 320, 640, 1280)
# The rows that the baselines keep in addition to all outliers.
INLIER_SIZES = (250, 1000)


def measure_error_curves(points: np.ndarray, k: int, objective: str) -> dict[str, dict[int, float]]:
    """Return each method's mean error by sample size."""
    compute_error = partial(
        compute_mean_error, power=POWERS[objective], baseline=compute_robust_baseline(points, k)
    )
    build_sample = partial(build_offline_sample, points, k, objective)
    curves = {
        "Algorithms 2 and 3": {size: compute_error(partial(build_sample, size, "robust")) for size in SIZES}
    }
    build_sample = partial(build_sample_with_all_outliers, points, k, objective)
    sizes = [int(OUTLIER_FRACTION * len(points)) + size for size in INLIER_SIZES]
    for name, allocate_by_cost in (("HLLW25", True), ("HJLW23", False)):
        curves[name] = {size: compute_error(partial(build_sample, size, allocate_by_cost)) for size in sizes}
    return curves


def measure_1d_errors(points: np.ndarray) -> dict[int, float]:
    """Return Algorithm 1's error on the first coordinate, by size. It is deterministic, so it runs once."""
    column = np.ascontiguousarray(points[:, :1])
    baseline = compute_robust_baseline(column, 1)
    return {
        size: compute_worst_error(
            build_offline_sample(column, 1, "kmedian", size, "robust-1d", 0), 1, baseline
        )
        for size in SIZES_1D
    }


@threadpool_limits.wrap(1)
def main(data: RequiredDataOption) -> None:
    figure, rows = Figure((16, 11)), []
    grid = figure.subplots(4, len(DATASETS))
    for (column, name), add_noise in product(enumerate(DATASETS), (False, True)):
        points = load_points(data, name, add_noise)
        style, label = ("--", "Cauchy") if add_noise else ("-", "clean")
        errors = measure_1d_errors(points)
        rows.append({"set": name, "case": label, **{f"size {size}": error for size, error in errors.items()}})
        panels = {"1-D median": {"Algorithm 1": errors}}
        panels |= {title: measure_error_curves(points, *problem) for title, problem in PROBLEMS.items()}
        for axes, (title, curves) in zip(grid[:, column], panels.items(), strict=True):
            for color, (method, curve) in enumerate(curves.items()):
                clipped_errors = np.maximum([*curve.values()], 1e-5)
                axes.plot(curve.keys(), clipped_errors, f"C{color}o{style}", label=f"{method}, {label}")
            axes.set(title=f"{name}, {title}", yscale="log", xlim=(0, None))
    for axes in grid[:2, 0]:
        axes.legend(fontsize=7, handlelength=4)
    figure.supxlabel("size")
    figure.supylabel("worst relative error (drawn at 1e-5 if below)")
    figure.tight_layout()
    save_figure(figure, "robust-paper")
    publish_table(PAGE, "line", rows, ".4f")
