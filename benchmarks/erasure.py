"""Cost error after erasing 5% of the kept rows of a table of flights, and ingest speed after an erasure."""

from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import stream_coreset as sc
from benchmarks.support.datasets import generate_mixture
from benchmarks.support.report import publish_table
from benchmarks.support.timing import measure_cpu_time
from stream_coreset.formats.messages.layout import Layout
from stream_coreset.formats.messages.packed import pack_points
from stream_coreset.service.ingest.partition import PartitionIngest
from stream_coreset.service.ingest.row_reader import Message
from stream_coreset.settings import Settings
from stream_coreset.storage.checkpoints import StreamOrigin
from stream_coreset.storage.snapshots import StreamDefinition
from stream_coreset.summary.erasure.streams import list_stream_rows
from stream_coreset.summary.rows import concatenate_rows

K, SEED_COUNT, RANDOM_CENTER_SET_COUNT = 10, 3, 20
SPEED_ROW_COUNT, BATCH_ROWS = 500_000, 10_000


def compute_worst_error(coreset: sc.Coreset, table: pl.DataFrame, seed: int) -> float:
    """Return the largest relative cost error over the coreset's solution and sets of random rows."""
    solution, rng = coreset.solve(K, seed=seed), np.random.default_rng(seed)
    assert solution.encoding is not None
    kept, points = (solution._parse_points(rows).astype(np.float64) for rows in (coreset.records, table))

    def compute_costs(rows: np.ndarray, centers: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", rows, rows) + ((centers**2).sum(axis=1) - 2 * rows @ centers.T).min(
            axis=1
        )

    center_sets = [points[rng.choice(len(points), K)] for _ in range(RANDOM_CENTER_SET_COUNT)]
    return max(
        abs(coreset.weights @ compute_costs(kept, centers) / compute_costs(points, centers).sum() - 1)
        for centers in (solution.centers, *center_sets)
    )


def measure_errors(flights: pl.DataFrame, seed: int) -> dict[str, float]:
    flights = flights.with_row_index("row")
    stream = sc.CoresetStream(K, features="auto", seed=seed).update(flights.drop("row"), ids=flights["row"])
    data, kept = sc.dumps(stream), concatenate_rows(list_stream_rows(stream))
    erased_count = len(kept) // 20
    selections = {
        "nothing": kept.ids[:0],
        "random ids": np.random.default_rng(seed).choice(kept.ids, erased_count, replace=False),
        "the heaviest ids": kept.ids[np.argsort(-kept.weights)[:erased_count]],
    }
    errors = {}
    for name, ids in selections.items():
        (stream := sc.loads(data)).erase_rows(ids)
        errors[name] = compute_worst_error(stream.coreset(), flights.filter(~pl.col("row").is_in(ids)), seed)
    filters = {"dep_delay>90": pl.col("dep_delay") > 90, "carrier=9E": pl.col("carrier") == "9E"}
    for where, expression in filters.items():
        (stream := sc.loads(data)).erase_rows(where=where)
        remaining = flights.filter(~expression.fill_null(False))
        errors[f"`{where}`"] = compute_worst_error(stream.coreset(), remaining, seed)
    return errors


def measure_speed() -> list[dict]:
    points, integers = generate_mixture(SPEED_ROW_COUNT, 3), np.arange(SPEED_ROW_COUNT)

    def ingest_rows(ids: np.ndarray | list[str], erased_ids: list[str]) -> None:
        stream = sc.CoresetStream(K, seed=0)
        stream.erase_rows(erased_ids)
        for start in range(0, SPEED_ROW_COUNT, BATCH_ROWS):
            stream.update(points[start : start + BATCH_ROWS], ids=ids[start : start + BATCH_ROWS])

    messages = [
        Message(offset, pack_points(batch))
        for offset, batch in enumerate(np.split(points, SPEED_ROW_COUNT // BATCH_ROWS))
    ]
    definition = StreamDefinition(
        topic="points", layout=Layout(dimensions=3), settings=Settings.from_arguments(K), seed=0
    )

    def ingest_messages(erased_ids: list[str]) -> None:
        origin = StreamOrigin(epoch=1, definition=definition, partitions=1)
        ingest = PartitionIngest.from_origin(origin, topic_id="topic")
        ingest.stream.erase_rows(erased_ids)
        ingest.ingest_messages(messages)

    cases = {
        "`update`, integer ids": partial(ingest_rows, integers),
        "`update`, text ids": partial(ingest_rows, [f"order-{index:09}" for index in integers]),
        "a worker's partition, packed messages with default ids": ingest_messages,
    }
    erasures = {"no erasure": [], "1,000 erased ids": [f"0/{1000 + index}/0" for index in range(1000)]}
    rows = []
    for name, ingest in cases.items():
        seconds = [[measure_cpu_time(ingest, ids) for ids in erasures.values()] for _ in range(5)]
        nanoseconds = np.min(seconds, axis=0) * 1e9 / SPEED_ROW_COUNT
        rows.append({"case": name, **dict(zip(erasures, nanoseconds, strict=True))})
    return rows


def main(flights: Path | None = None, speed: bool = True) -> None:
    """`flights` is a Parquet file of the nycflights13 flights."""
    if flights:
        runs = [measure_errors(pl.read_parquet(flights), seed) for seed in range(SEED_COUNT)]
        rows = [{"case": name, "worst cost error": max(run[name] for run in runs)} for name in runs[0]]
        publish_table("benchmarks.md", "erasure-error", rows, ".2%")
    if speed:
        publish_table("benchmarks.md", "erasure-speed", measure_speed(), ".0f")
