"""Accuracy of estimates on a table of flights, and of the costs and radii of solutions with many centres."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl

import stream_coreset as sc
from benchmarks.support.report import publish_table

SEED_COUNT, UNIFORM_SAMPLE_COUNT = 40, 400
FILTERS = {
    None: pl.lit(True),
    "origin=JFK": pl.col("origin") == "JFK",
    "carrier=AA": pl.col("carrier") == "AA",
    "carrier=VX": pl.col("carrier") == "VX",
    "dest=SFO": pl.col("dest") == "SFO",
    "dep_delay>60": pl.col("dep_delay") > 60,
    "distance>2000": pl.col("distance") > 2000,
    ("origin=EWR", "arr_delay<0"): (pl.col("origin") == "EWR") & (pl.col("arr_delay") < 0),
}


def measure_coverage(flights: pl.DataFrame, coresets: list[sc.Coreset], columns: list[str]) -> list[dict]:
    hits: dict[str, list[bool]] = defaultdict(list)

    def record_hits(name: str, truth: float, estimates: list[sc.Estimate]) -> None:
        hits[name] += [estimate.low <= truth <= estimate.high for estimate in estimates]

    for where, expression in FILTERS.items():
        selected = flights.filter(expression)
        if where:
            record_hits(
                "share", len(selected) / len(flights), [coreset.estimate_share(where) for coreset in coresets]
            )
        for column in columns:
            values = selected[column].drop_nulls().to_numpy()
            record_hits("mean", values.mean(), [coreset.estimate_mean(column, where) for coreset in coresets])
            for q in (0.5, 0.99):
                estimates = [coreset.estimate_quantile(column, q, where) for coreset in coresets]
                record_hits(f"quantile {q}", np.quantile(values, q), estimates)
    return [
        {"case": name, "intervals": len(flags), "coverage": np.mean(flags)} for name, flags in hits.items()
    ]


def measure_quantile_errors(flights: pl.DataFrame, coresets: list[sc.Coreset], column: str) -> dict:
    values, rng = flights[column].cast(pl.Float64).to_numpy(), np.random.default_rng(0)
    row: dict = {"case": column}
    samples = np.array([rng.choice(values, len(coresets[0]), False) for _ in range(UNIFORM_SAMPLE_COUNT)])
    for q in (0.5, 0.9, 0.98, 0.99, 0.999):
        truth = np.nanquantile(values, q)
        error = np.mean([abs(coreset.estimate_quantile(column, q).value - truth) for coreset in coresets])
        uniform_error = np.abs(np.nanquantile(samples, q, axis=1) - truth).mean()
        row[f"q = {q}"] = error / uniform_error if uniform_error else None
    return row


def measure_overfitting() -> list[dict]:
    rng, rows = np.random.default_rng(0), []
    point_sets = {
        "normal, 2-D": rng.normal(size=(60_000, 2)),
        "normal, 8-D": rng.normal(size=(60_000, 8)),
        "normal, 100-D": rng.normal(size=(60_000, 100)),
        "log-normal, 5-D": rng.lognormal(size=(60_000, 5)),
    }
    for name, points in point_sets.items():
        coreset = sc.CoresetStream(10, seed=0).update(points).coreset()
        for k in (10, 50, 200):
            solution = coreset.solve(k)
            labels, distances = solution.assign(points)
            true_cost, estimate = (distances**2).sum(), solution.cost_estimate
            rows.append(
                {
                    "set": name,
                    "k": k,
                    "reported": solution.cost / true_cost,
                    "uncorrected": coreset.cost(solution.centers).value / true_cost,
                    "within radii": (distances <= solution.radii[labels]).mean(),
                    "interval holds": "yes" if estimate.low <= true_cost <= estimate.high else "no",
                }
            )
    return rows


def main(flights_path: Path) -> None:
    flights = pl.read_parquet(flights_path)
    coresets = [
        sc.CoresetStream(features="auto", seed=seed).update(flights).coreset() for seed in range(SEED_COUNT)
    ]
    columns = [feature.name for feature in coresets[0].schema.features if feature.type == "numeric"]
    coverage = measure_coverage(flights, coresets, columns)
    publish_table("benchmarks.md", "coverage", coverage, {"intervals": ",", "coverage": ".1%"})
    errors = [measure_quantile_errors(flights, coresets, column) for column in columns]
    publish_table("benchmarks.md", "quantiles", errors, ".2f")
    formats = {"reported": ".2f", "uncorrected": ".2f", "within radii": ".0%", "interval holds": ""}
    publish_table("benchmarks.md", "overfitting", measure_overfitting(), formats)
