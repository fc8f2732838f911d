"""Generated tables with planted segments, each beside one kind of distraction."""

import numpy as np
import polars as pl

DISTRACTIONS = (
    "large units",
    "noise categories",
    "noise flags",
    "ids and timestamps",
    "sentinels",
    "frequent sentinels",
    "heavy tail",
    "nulls",
    "only categories",
    "embedding as text",
)


def generate_categories(rng, labels, level_count, purity, prefix):
    """Draw a category that follows the segment with probability `purity`, and is uniform otherwise."""
    levels = rng.permutation(level_count)[labels % level_count]
    codes = np.where(rng.random(len(labels)) < purity, levels, rng.integers(level_count, size=len(labels)))
    return np.char.add(prefix, codes.astype(str))


def generate_segments(distraction, seed, row_count=6000, k=4):
    """Return a table and the true segment of each row."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(k, row_count, p=rng.dirichlet(np.full(k, 20)))
    columns = {
        name: unit * (10 + 5 * rng.permutation(k)[labels] + rng.normal(size=row_count))
        for name, unit in (("age", 2), ("spend", 30), ("visits", 0.5))
    }
    numeric_names = list(columns)
    columns["plan"] = generate_categories(rng, labels, k, 0.9, "plan ")
    if distraction == "large units":
        columns["income"] = rng.uniform(1e5, 9e5, row_count)
    elif distraction == "noise categories":
        for name, level_count in zip("abcdef", (2, 2, 3, 4, 7, 25), strict=True):
            columns[name] = generate_categories(rng, labels, level_count, 0, name)
    elif distraction == "noise flags":
        del columns["plan"]
        columns |= {name: rng.random(row_count) < 0.5 for name in "abcdef"}
    elif distraction == "ids and timestamps":
        columns["customerId"] = rng.integers(10**6, size=row_count)
        columns["n"] = np.arange(row_count)
        columns["seen"] = 1_700_000_000_000 + rng.integers(10**10, size=row_count)
        columns["email"] = [f"user{index}@example.com" for index in range(row_count)]
    elif distraction.endswith("sentinels"):
        share = 0.003 if distraction == "sentinels" else 0.06
        for name, sentinel in (("age", -999), ("spend", 999_999)):
            columns[name][rng.random(row_count) < share] = sentinel
    elif distraction == "heavy tail":
        columns["balance"] = rng.lognormal(5 + 0.5 * labels, 2)
    elif distraction == "only categories":
        columns = {name: generate_categories(rng, labels, k + 1, 0.85, name) for name in "abcdef"}
        columns |= {name: generate_categories(rng, labels, 2, 0, name) for name in "gh"}
    elif distraction == "embedding as text":
        vectors = rng.normal(size=(k, 16))[labels] + rng.normal(scale=0.5, size=(row_count, 16))
        columns = {"tokens": rng.integers(900, size=row_count), "embedding": list(map(str, vectors.tolist()))}
    table = pl.DataFrame(columns)
    if distraction == "nulls":
        table = table.with_columns(
            table[name].scatter(np.flatnonzero(rng.random(row_count) < 0.15), None)
            for name in (*numeric_names, "plan")
        )
    return table, labels
