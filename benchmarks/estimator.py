"""The time of each CoresetKMeans call, compared with MiniBatchKMeans's, on one thread."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.cluster import MiniBatchKMeans
from threadpoolctl import threadpool_limits

from benchmarks.support.options import OnlyOption
from benchmarks.support.report import publish_table
from benchmarks.support.timing import measure_cpu_time
from stream_coreset import CoresetKMeans

# Row count, column count, k, and the array's dtype and order.
CASES = {
    "tiny": (1_000, 4, 8, "float64"),
    "one-column": (1_000_000, 1, 5, "float64"),
    "k1": (1_000_000, 8, 1, "float32"),
    "default": (1_000_000, 16, 10, "float64"),
    "integer": (1_000_000, 16, 10, "int32"),
    "column-major": (1_000_000, 16, 10, "float64 by column"),
    "k100": (200_000, 16, 100, "float32"),
    "k1000": (100_000, 16, 1_000, "float32"),
    "embeddings": (50_000, 768, 20, "float32"),
    "widest": (10_000, 3_072, 50, "float32"),
}
MAX_CALL_COUNT = 1_000


def generate_points(row_count: int, column_count: int, k: int, layout: str) -> np.ndarray:
    rng = np.random.default_rng(0)
    points = 10 * rng.normal(size=(row_count, column_count))
    points += 30 * rng.normal(size=(k, column_count))[rng.integers(k, size=row_count)]
    return points.astype(layout.split()[0], order="F" if "column" in layout else "C")


def fit_in_batches(model: Any, points: np.ndarray, batch_size: int) -> np.ndarray:
    """Call `partial_fit`, and return the centres so that a lazy solve is timed too."""
    first_size = max(batch_size, model.n_clusters)  # MiniBatchKMeans needs k rows in its first batch.
    model.partial_fit(points[:first_size])
    for start in range(first_size, len(points), batch_size)[:MAX_CALL_COUNT]:
        model.partial_fit(points[start : start + batch_size])
    return model.cluster_centers_


def measure_best_time(function: Callable[[], object]) -> float:
    """Return the least CPU seconds of three calls, or those of one call that takes 0.5 s or more."""
    first = measure_cpu_time(function)
    return min([first, *(measure_cpu_time(function) for _ in range(2 if first < 0.5 else 0))])


def measure_calls(estimator: type, points: np.ndarray, k: int) -> tuple[dict[str, float], float]:
    """Return the seconds of each call, and the cost of the centres that `fit` finds."""
    fitted = estimator(k, random_state=0).fit(points)
    calls = {
        "fit": lambda: estimator(k, random_state=0).fit(points),
        "by 1": lambda: fit_in_batches(estimator(k, random_state=0), points, 1),
        "by 100": lambda: fit_in_batches(estimator(k, random_state=0), points, 100),
        "at once": lambda: fit_in_batches(estimator(k, random_state=0), points, len(points)),
        "predict": lambda: fitted.predict(points),
        "predict 1": lambda: [fitted.predict(row[None]) for row in points[:100]],
        "transform": lambda: fitted.transform(points),
        "score": lambda: fitted.score(points),
    }
    return {name: measure_best_time(call) for name, call in calls.items()}, fitted.inertia_


def measure_case(row_count: int, column_count: int, k: int, layout: str) -> dict:
    points = generate_points(row_count, column_count, k, layout)
    own_seconds, own_cost = measure_calls(CoresetKMeans, points, k)
    peer_seconds, peer_cost = measure_calls(MiniBatchKMeans, points, k)
    return {
        "case": f"{row_count:,} × {column_count:,} {layout}, k = {k:,}",
        "fit ms": f"{own_seconds['fit'] * 1e3:,.1f}",
        **{name: f"{peer_seconds[name] / seconds:.1f}" for name, seconds in own_seconds.items()},
        "cost": f"{own_cost / peer_cost:.2f}",
    }


@threadpool_limits.wrap(1)
def main(only: OnlyOption = None) -> None:
    warnings.simplefilter("ignore")
    rows = [measure_case(*CASES[name]) for name in only or CASES]
    publish_table("benchmarks.md", "estimator", rows, "", update_docs=not only)
