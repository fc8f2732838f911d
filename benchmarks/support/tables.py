"""Generated mixed tables, and the scikit-learn preprocessing that their peers use."""

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def format_letters(index: int) -> str:
    """Return a column suffix without digits, since numbered columns are inferred to be one vector."""
    return chr(ord("a") + index % 26) * (1 + index // 26)


def generate_table(
    row_count: int, k: int, number_count: int, category_count: int, noise_count: int, seed: int
) -> tuple[pd.DataFrame, np.ndarray]:
    """Draw a latent class model: overlapping normal or log-normal numbers, and Dirichlet categories."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(k, row_count, p=rng.dirichlet(np.full(k, 10)))
    columns = {}
    for index in range(number_count):
        values = rng.normal(scale=2, size=k)[labels] + rng.normal(size=row_count)
        values = np.exp(values / 2) if index % 3 == 2 else values
        columns[f"amount_{format_letters(index)}"] = values * 10 ** (index % 12)
    for index in range(category_count + noise_count):
        level_count = rng.integers(2, 9)
        thresholds = rng.dirichlet(np.full(level_count, 0.4 if index < category_count else 3), k).cumsum(
            axis=1
        )
        classes = labels if index < category_count else np.zeros_like(labels)
        codes = (rng.random((row_count, 1)) > thresholds[classes]).sum(axis=1)
        columns[f"kind_{format_letters(index)}"] = np.array([f"level {code}" for code in range(9)])[codes]
    return pd.DataFrame(columns), labels


def build_preprocessor(frame: pd.DataFrame, category_encoder: object) -> ColumnTransformer:
    numbers = list(frame.select_dtypes("number"))
    return make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
        (category_encoder, [name for name in frame if name not in numbers]),
        sparse_threshold=0,
    )
