from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from stream_coreset.errors import InvalidInput
from stream_coreset.schema.column_types import INFERENCE_ROW_COUNT, FeatureOptions
from stream_coreset.schema.inference import infer_schema

ROW_COUNT = 300
RNG = np.random.default_rng(0)
PRICES, AGES = RNG.normal(100, 30, ROW_COUNT), RNG.integers(18, 90, ROW_COUNT)
CUTS = RNG.choice(["fair", "good", "ideal"], ROW_COUNT)
TIMES = [datetime(2024, 3, 1) + timedelta(hours=2 * index) for index in range(ROW_COUNT)]
NORMALS = RNG.normal(size=(ROW_COUNT, 12))


def infer_types(columns, is_complete=False, reserved=(), **options):
    """Map each feature to its type, and each other column to "kept" or the reason why it is ignored."""
    schema = infer_schema(
        pl.DataFrame(columns), FeatureOptions.from_arguments(**options), reserved, is_complete
    )
    return {name: note if type_ == "ignored" else type_ for name, type_, note in schema.describe_columns()}


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("age", AGES, "numeric"),
        ("paid", AGES > 40, "numeric"),
        ("quoted", PRICES.astype(str), "numeric"),
        ("sparse", ["?" if age < 70 else str(age) for age in AGES], "numeric"),
        ("number_of_orders", AGES, "numeric"),
        ("revenue", RNG.integers(10**9, 3 * 10**9, ROW_COUNT), "numeric"),
        ("sorted_age", np.sort(AGES), "numeric"),
        ("cut", CUTS, "categorical"),
        ("store_id", AGES % 4, "categorical"),
        ("zip", [f"0{2130 + age % 5}" for age in AGES], "categorical"),
        ("CustomerID", RNG.integers(10**5, size=ROW_COUNT), "id"),
        ("user.id", AGES, "id"),
        ("flight", RNG.integers(5000, size=ROW_COUNT), "id"),
        ("Unnamed: 0", np.arange(ROW_COUNT), "id"),
        ("n", np.arange(ROW_COUNT), "row number"),
        ("shuffled", RNG.permutation(ROW_COUNT), "row number"),
        ("reference", np.cumsum(AGES), "row number"),
        ("at", TIMES, "timestamp"),
        ("when", [time.isoformat() for time in TIMES], "timestamp"),
        ("start_ts", RNG.integers(10**9, 2 * 10**9, ROW_COUNT), "timestamp"),
        ("seen", 1.7e12 + RNG.uniform(0, 1e9, ROW_COUNT), "timestamp"),
        ("date", 20240301 + AGES % 28, "timestamp"),
        ("comment", [f"text {price}" for price in PRICES], "free text or id"),
        ("tags", [["a", "b"]] * ROW_COUNT, "nested values"),
        ("blank", pl.Series([None] * ROW_COUNT, dtype=pl.String), "empty"),
        ("position", NORMALS[:, :3], "vector"),
        ("position", list(map(str, NORMALS[:, :3].tolist())), "vector"),
    ],
)
def test_column_type_follows_from_name_and_values(name, values, expected):
    assert infer_types({"price": PRICES, name: values}) == {"price": "numeric", name: expected}


def test_geo_points_pair_by_name_with_latitude_first():
    columns = {"pickupLon": NORMALS[:, 0], "drop_lat": NORMALS[:, 1], "pickupLat": NORMALS[:, 2]}
    assert infer_types(columns | {"drop_lng": NORMALS[:, 3]}) == {
        "pickupLat/pickupLon": "geo_point",
        "drop_lat/drop_lng": "geo_point",
    }


def test_long_numbered_run_is_the_only_feature():
    columns = {f"e{index}": NORMALS[:, index] for index in reversed(range(12))} | {"age": AGES}
    assert infer_types(columns) == {"e0..e11": "vector", "age": "the vector 'e0..e11' is used instead"}
    assert infer_types(columns, feature_weights={"age": 2}) == {"e0..e11": "vector", "age": "numeric"}


@pytest.mark.parametrize("names", [["x", "y", "z"], [f"f{index}" for index in range(12)]])
def test_columns_are_one_vector_only_if_they_share_a_unit(names):
    columns = dict(zip(names, NORMALS.T, strict=False))
    assert set(infer_types(columns).values()) == {"vector"}
    for replacement in (PRICES * 1000, np.where(AGES > 87, 999_999, NORMALS[:, 0])):
        assert set(infer_types(columns | {names[-1]: replacement}).values()) == {"numeric"}


def test_constant_is_ignored_only_if_it_cannot_vary_later():
    columns = {"price": PRICES, "month": ["may"] * ROW_COUNT}
    assert infer_types(columns)["month"] == "categorical"
    assert infer_types(columns, is_complete=True)["month"] == "constant"


def test_rows_past_the_sample_change_nothing():
    sample = pl.DataFrame({"size": RNG.integers(9, size=INFERENCE_ROW_COUNT).astype(str)})
    longer = pl.concat([sample, pl.DataFrame({"size": ["large"] * INFERENCE_ROW_COUNT})])
    assert infer_schema(longer, FeatureOptions()) == infer_schema(sample, FeatureOptions())


def test_options_override_inference():
    columns = {"price": PRICES, "age": AGES, "cut": CUTS, "at": TIMES, "n": np.arange(ROW_COUNT)}
    assert infer_types(
        columns, exclude_columns="price", keep_columns=["cut"], column_types={"age": "categorical"}
    ) == {"age": "categorical", "cut": "kept", "price": "excluded", "at": "timestamp", "n": "row number"}
    assert infer_types(columns, features=["n", "hour(at)"], reserved=["at"], keep_columns="price") == {
        "n": "numeric",
        "hour(at)": "cyclic",
        "price": "kept",
        "age": "not in features",
        "cut": "not in features",
    }
    assert infer_types(columns, column_types={"price": "vector", "age": "vector"})["price/age"] == "vector"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": ["prize"]}, "features: unknown column 'prize'; the table has 'price', 'id'"),
        ({"exclude_columns": ["prize"]}, "exclude_columns: unknown column 'prize'"),
        ({"exclude_columns": ["price"]}, "no column can be a feature .'price': excluded; 'id': id"),
        ({"features": ["hour(price)"]}, "needs timestamps in column 'price'"),
        ({"features": []}, "one or more column names"),
        ({"column_types": {"price": "money"}}, "must be one of numeric"),
        ({"column_types": {"price": "geo_point"}}, "a latitude, then a longitude"),
        ({"feature_weights": {"price": -1}}, "must be a number"),
        ({"feature_weights": {"prize": 1}}, "there is no feature 'prize'"),
    ],
)
def test_invalid_options_name_the_cause(options, message):
    with pytest.raises(InvalidInput, match=message):
        infer_types({"price": PRICES, "id": np.arange(ROW_COUNT)}, **options)
