"""A generated mixed table with three planted segments."""

import numpy as np
import polars as pl

PLANS = np.array(["free", "basic", "premium"])


def generate_customers(row_count: int, seed: int = 0) -> pl.DataFrame:
    """Return customers whose segment is the index of their `plan`. About 5% of the ages are null."""
    rng = np.random.default_rng(seed)
    segments = rng.integers(3, size=row_count)
    ages = (np.array([22.0, 41.0, 63.0])[segments] + 3 * rng.normal(size=row_count)).round(1)
    return pl.DataFrame(
        {
            "age": pl.Series(np.where(rng.random(row_count) < 0.05, np.nan, ages), nan_to_null=True),
            "spend": (np.array([900.0, 5_000.0, 9_000.0])[segments] + 250 * rng.normal(size=row_count)).round(
                2
            ),
            "plan": PLANS[segments],
            "churned": np.where(rng.random(row_count) < np.array([0.5, 0.2, 0.05])[segments], "yes", "no"),
        }
    )
