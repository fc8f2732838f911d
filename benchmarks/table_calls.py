"""Every library call on mixed tables of several sizes, each compared with pandas and scikit-learn."""

import pickle
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any

import numpy as np
import pandas as pd
import polars as pl
import typer
from sklearn.cluster import MiniBatchKMeans
from sklearn.ensemble import IsolationForest
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder
from threadpoolctl import threadpool_limits

import stream_coreset as sc
from benchmarks.support.report import publish_columns
from benchmarks.support.tables import build_preprocessor, generate_table
from benchmarks.support.timing import format_milliseconds, measure_cpu_time, measure_median_time

K = 8
# Rows, number columns and category columns.
SHAPES = [(2_000, 5, 3), (100_000, 8, 4), (1_000_000, 8, 4), (100_000, 60, 20)]
BATCH_SIZE = 100
BATCHED_ROW_COUNT = 10_000

Call = Callable[[], object]


def fit_pipeline(frame: pd.DataFrame, estimator: object) -> Pipeline:
    return make_pipeline(build_preprocessor(frame, OneHotEncoder(handle_unknown="ignore")), estimator).fit(
        frame
    )


def create_peer(k: int = K) -> MiniBatchKMeans:
    return MiniBatchKMeans(k, compute_labels=False, random_state=0)


def summarize_table(frame: pd.DataFrame, **options: Any) -> sc.CoresetStream:
    return sc.CoresetStream(K, features="auto", seed=0, **options).update(frame)


def iterate_ingest_calls(frame: pd.DataFrame) -> Iterator[tuple[str, Call, Call]]:
    """Yield each case's name, our call and the peer's call."""
    yield (
        "table to centres",
        lambda: summarize_table(frame).coreset().solve(seed=0),
        lambda: fit_pipeline(frame, create_peer()),
    )
    rng = np.random.default_rng(0)
    roles = {
        "ids": np.char.add("order-", np.arange(len(frame)).astype(str)),
        "groups": np.char.add("store-", rng.integers(20, size=len(frame)).astype(str)),
        "times": 1_600_000_000 + np.linspace(0, 86_400, len(frame)),
    }
    yield (
        "the same with ids, 20 groups, 24 panes and outliers",
        lambda: (
            sc.GroupedStream(K, features="auto", panes="1h:30d", outliers=0.01, seed=0)
            .update(frame, **roles)
            .coreset()
            .solve(seed=0)
        ),
        lambda: fit_pipeline(frame, create_peer()),
    )
    stream, pipeline = summarize_table(frame), fit_pipeline(frame, create_peer())
    starts = range(0, min(len(frame), BATCHED_ROW_COUNT), BATCH_SIZE)
    batches = [frame[start : start + BATCH_SIZE] for start in starts]
    yield (
        f"`update`, up to {BATCHED_ROW_COUNT // BATCH_SIZE} batches of {BATCH_SIZE}",
        lambda: [stream.update(batch) for batch in batches],
        lambda: [pipeline[-1].partial_fit(pipeline[0].transform(batch)) for batch in batches],
    )


def profile_with_pandas(frame: pd.DataFrame, labels: np.ndarray) -> list:
    groups = frame.groupby(labels)
    categories = frame.select_dtypes(exclude="number")
    return [groups.mean(numeric_only=True), *(groups[name].value_counts() for name in categories)]


def iterate_query_calls(frame: pd.DataFrame) -> Iterator[tuple[str, Call, Call]]:
    """Yield each case's name, our call on the summary, and the peer's call on the whole table."""
    stream = summarize_table(frame)
    coreset = stream.coreset()
    solution, detector = coreset.solve(seed=0), coreset.fit_detector()
    pipeline, forest = (
        fit_pipeline(frame, create_peer()),
        fit_pipeline(frame, IsolationForest(random_state=0)),
    )
    points, labels = pipeline[0].transform(frame), pipeline.predict(frame)
    record, median = frame[:1].to_dict("records"), frame["amount_a"].median()
    yield (
        "`solve` with a filter",
        partial(coreset.solve, where=f"amount_a>{median}", seed=0),
        lambda: fit_pipeline(frame[frame["amount_a"] > median], create_peer()),
    )
    yield (
        "`solve`, k of 2 to 12",
        partial(coreset.solve, range(2, 13), seed=0),
        lambda: [create_peer(k).fit(points).score(points) for k in range(2, 13)],
    )
    yield (
        "`profile_clusters`",
        partial(coreset.profile_clusters, solution),
        partial(profile_with_pandas, frame, labels),
    )
    yield (
        "`estimate_quantile`",
        partial(coreset.estimate_quantile, "amount_a", 0.99),
        partial(frame["amount_a"].quantile, 0.99),
    )
    yield "`assign`, all rows", partial(solution.assign, frame), partial(pipeline.predict, frame)
    yield (
        "`assign`, one dict",
        partial(solution.assign, record),
        lambda: pipeline.predict(pd.DataFrame(record)),
    )
    yield "`fit_detector`", coreset.fit_detector, partial(IsolationForest(random_state=0).fit, points)
    yield "`score_rows`, all rows", partial(detector.score_rows, frame), partial(forest.score_samples, frame)
    yield (
        "`score_rows`, one dict",
        partial(detector.score_rows, record),
        lambda: forest.score_samples(pd.DataFrame(record)),
    )
    yield (
        "`dumps` and `loads`",
        lambda: sc.loads(sc.dumps(stream)),
        lambda: pickle.loads(pickle.dumps(stream)),
    )


def measure_table(frame: pd.DataFrame) -> dict[str, str]:
    cells = {}
    for iterate_calls in (iterate_ingest_calls, iterate_query_calls):
        for name, *calls in iterate_calls(frame):
            seconds, peer_seconds = (measure_median_time(call, measure_cpu_time) for call in calls)
            cells[name] = f"{format_milliseconds(seconds)} ({peer_seconds / seconds:.1f}×)"
    return cells


@threadpool_limits.wrap(1)
def main(
    only: Annotated[
        int | None, typer.Option(help="Run only this column, from 0, and do not update docs/.")
    ] = None,
) -> None:
    if pl.thread_pool_size() != 1:
        raise SystemExit("set POLARS_MAX_THREADS=1, so that every method runs on one core")
    measure_table(generate_table(40_000, K, 3, 1, 0, seed=0)[0])  # loads the kernels
    columns = {}
    for row_count, number_count, category_count in SHAPES if only is None else [SHAPES[only]]:
        frame, _ = generate_table(row_count, K, number_count, category_count, 0, seed=11)
        columns[f"{row_count:,} × {frame.shape[1]}"] = measure_table(frame)
    publish_columns("benchmarks.md", "table-calls", columns, only is None)
