"""Summarising and labelling a DataFrame against MLlib's KMeans, in one Spark session on the same files."""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from pyspark.ml.clustering import KMeans
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import DataFrame, SparkSession

from benchmarks.support.reference import compute_cost
from benchmarks.support.report import publish_table
from benchmarks.support.timing import call_with_wall_time, measure_wall_time
from stream_coreset import Solution
from stream_coreset.spark import assign_clusters, summarize_dataframe

K = 20
ROW_COUNT, FILE_COUNT = 10_000_000, 8
FORMATS = {"s": ".1f", "MLlib, s": ".1f", "speed-up": ".1f", "cost ÷ MLlib": ".3f"}
COLUMNS = [f"x{index}" for index in range(10)]


def write_points(directory: Path, row_count: int) -> None:
    """Write a mixture of 50 overlapping Gaussians of unequal sizes and spreads."""
    rng = np.random.default_rng(0)
    centers, spreads = rng.normal(0, 3, (50, len(COLUMNS))), rng.uniform(0.5, 2, (50, 1))
    shares = rng.dirichlet(np.ones(50))
    for index in range(FILE_COUNT):
        labels = rng.choice(50, row_count // FILE_COUNT, p=shares)
        points = centers[labels] + spreads[labels] * rng.standard_normal((len(labels), len(COLUMNS)))
        pl.DataFrame(points, COLUMNS).write_parquet(directory / f"part-{index}.parquet", compression="snappy")


def compute_total_cost(directory: Path, centers: np.ndarray) -> float:
    parts = (pl.read_parquet(path).to_numpy() for path in directory.glob("*.parquet"))
    return sum(compute_cost(points, centers) for points in parts)


def assemble_vectors(dataframe: DataFrame) -> DataFrame:
    return VectorAssembler(inputCols=COLUMNS, outputCol="features").transform(dataframe)


def fit_coreset(dataframe: DataFrame) -> Solution:
    return summarize_dataframe(dataframe, K, seed=0).coreset().solve(seed=0)


def measure_calls(dataframe: DataFrame, directory: Path) -> Iterator[dict]:
    # The first call also starts the Python workers and loads the kernels.
    first_seconds = measure_wall_time(fit_coreset, dataframe)
    model, peer_seconds = call_with_wall_time(KMeans(k=K, seed=0).fit, assemble_vectors(dataframe))
    solution, seconds = call_with_wall_time(fit_coreset, dataframe)
    cost, peer_cost = (
        compute_total_cost(directory, np.array(centers))
        for centers in (solution.centers, model.clusterCenters())
    )
    labelled = (
        assign_clusters(dataframe, solution).groupBy("cluster"),
        model.transform(assemble_vectors(dataframe)).groupBy("prediction"),
    )
    cases = {
        "`summarize_dataframe` and `solve`, first call": (first_seconds, peer_seconds, cost / peer_cost),
        "The same, second call": (seconds, peer_seconds, cost / peer_cost),
        "`assign_clusters`, counted by cluster": (
            *(measure_wall_time(groups.count().collect) for groups in labelled),
            None,
        ),
    }
    for case, (seconds, peer_seconds, cost_ratio) in cases.items():
        yield {
            "case": case,
            **dict(zip(FORMATS, (seconds, peer_seconds, peer_seconds / seconds, cost_ratio), strict=True)),
        }


def main(row_count: int = ROW_COUNT) -> None:
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    config = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.memory": "6g",
    }
    with (
        tempfile.TemporaryDirectory() as directory,
        SparkSession.builder.master("local[2]").config(map=config).getOrCreate() as spark,
    ):
        write_points(Path(directory), row_count)
        rows = list(measure_calls(spark.read.parquet(directory), Path(directory)))
    publish_table("benchmarks.md", "spark", rows, FORMATS, update_docs=row_count == ROW_COUNT)
