"""A generated table of orders with three segments, mixed column types and nulls."""

import functools

import numpy as np
import polars as pl

import stream_coreset as sc


@functools.cache
def generate_orders(row_count=12_000, seed=0):
    """Return the table, and each row's segment: 0 is cheap, 1 is heavy, 2 is expensive and often returned."""
    rng = np.random.default_rng(seed)
    segments = rng.choice(3, row_count, p=[0.5, 0.3, 0.2])
    is_typical = rng.random(row_count) < 0.95
    columns = {
        "price": rng.normal(np.array([100, 300, 900])[segments], 30),
        "kilograms": rng.normal(np.array([5, 20, 6])[segments], 1),
        "channel": np.array(["web", "store", "phone"])[
            np.where(is_typical, segments, rng.integers(3, size=row_count))
        ],
        "delay": np.where(rng.random(row_count) < 0.1, np.nan, rng.lognormal(2, 1, row_count)),
        "returned": np.where(rng.random(row_count) < np.array([0.05, 0.05, 0.6])[segments], "yes", "no"),
        "at": (1_700_000_000 + rng.integers(10**6, size=row_count))
        .astype("datetime64[s]")
        .astype("datetime64[us]"),
    }
    return pl.DataFrame(columns, nan_to_null=True), segments


def build_order_coreset(table, seed=0, size=1000, **update_arguments):
    stream = sc.CoresetStream(3, size, features="auto", keep_columns=["returned", "at"], seed=seed)
    return stream.update(table, **update_arguments).coreset()
