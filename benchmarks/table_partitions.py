"""Cost error of feature streams that are merged from four partitions with different scales and categories."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from scipy.spatial.distance import cdist

import stream_coreset as sc
from benchmarks.support.options import DataOption
from benchmarks.support.report import publish_table
from stream_coreset.schema.casting import cast_columns

PAGE = "benchmarks.md"
PARTITION_COUNT, K = 4, 10


def generate_orders(row_count: int) -> pl.DataFrame:
    """Orders from four regions, each with its own price level and products."""
    rng = np.random.default_rng(0)
    regions, segments = np.sort(rng.integers(4, size=row_count)), rng.integers(5, size=row_count)
    ages = rng.normal(25 + 9 * segments, 5)
    return pl.DataFrame(
        {
            "price": rng.lognormal(segments / 2, 0.4) * 3.0**regions,
            "quantity": rng.poisson(1 + 2 * segments),
            "age": pl.Series(np.where(rng.random(row_count) < 0.1, np.nan, ages), nan_to_null=True),
            "distance": rng.gamma(2 + regions, 10),
            "product": pl.Series(list("abcdefghijkl")).gather(2 * regions + segments + (ages % 4 < 1)),
            "channel": pl.Series(["web", "store", "phone"]).gather((segments + (ages % 3 < 1)) % 3),
        }
    )


def iterate_tables(data_directory: Path | None) -> Iterator[tuple[str, pl.DataFrame]]:
    """Yield tables in an order that makes their quarters differ."""
    yield "generated orders, by region", generate_orders(200_000)
    if data_directory:
        flights = pl.read_parquet(data_directory / "flights_q1.parquet")
        yield "flights, by carrier", flights.sort("carrier", maintain_order=True)
        yield "flights, by distance", flights.sort("distance", maintain_order=True)
        numbers, indicators = (
            np.load(data_directory / f"{name}.npz") for name in ("adult", "adult_categorical")
        )
        adult = pl.DataFrame(numbers["points"], numbers["columns"].tolist())
        names, values = np.array([name.split("=", 1) for name in indicators["columns"]]).T
        for name in dict.fromkeys(names.tolist()):
            codes = indicators["points"][:, names == name].argmax(axis=1)
            adult = adult.with_columns(pl.Series(name, values[names == name][codes]))
        yield "adult, by age", adult.sort("age", maintain_order=True)


def merge_partitions(frame: pl.DataFrame, seed: int) -> sc.Coreset:
    """Summarise each quarter with its own inferred schema, and merge the streams."""
    merged = sc.CoresetStream(K, features="auto", seed=seed)
    for index, part in enumerate(frame.iter_slices(-(-len(frame) // PARTITION_COUNT))):
        merged.merge(sc.CoresetStream(K, features="auto", seed=10 * seed + index).update(part))
    return merged.coreset()


def measure_worst_error(frame: pl.DataFrame, coreset: sc.Coreset, features: list[str] | None) -> float:
    """Return the worst relative cost error of the solved centres and of ten sets of random rows."""
    solution, rng = coreset.solve(features=features, seed=0), np.random.default_rng(0)
    rows = cast_columns(frame, solution.encoding)[0]
    points, kept = (solution.encoding.encode_rows(records) for records in (rows, coreset.records))
    errors = []
    for centers in [solution.centers, *(points[rng.choice(len(points), K)] for _ in range(10))]:
        estimate = cdist(kept, centers, "sqeuclidean").min(axis=1) @ coreset.weights
        errors.append(abs(estimate / cdist(points, centers, "sqeuclidean").min(axis=1).sum() - 1))
    return max(errors)


def main(data: DataOption = None, seed_count: int = 3) -> None:
    results = []
    for name, frame in iterate_tables(data):
        default_errors, subset_errors = [], []
        for seed in range(seed_count):
            coreset, rng = merge_partitions(frame, seed), np.random.default_rng(seed)
            names = [feature.name for feature in coreset.schema.features]
            default_errors.append(measure_worst_error(frame, coreset, None))
            for _ in range(2):
                subset = rng.choice(names, max(3, len(names) // 2), replace=False).tolist()
                subset_errors.append(measure_worst_error(frame, coreset, subset))
        results.append({"set": name, "all features": max(default_errors), "half of them": max(subset_errors)})
    publish_table(PAGE, "partitions", results, ".2%", update_docs=data is not None)
