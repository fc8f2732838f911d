import msgspec
import numpy as np
import polars as pl
import pytest

from stream_coreset.errors import InvalidInput
from stream_coreset.schema.casting import cast_columns
from stream_coreset.schema.column_types import FeatureOptions
from stream_coreset.schema.encoding import FeatureEncoding, find_null_rows, fit_encoding
from stream_coreset.schema.inference import infer_schema

ROW_COUNT = 2000


def fit_table(columns, weights=None, **options):
    table = pl.DataFrame(columns, nan_to_null=True)
    schema = infer_schema(table, FeatureOptions.from_arguments(**options))
    records, failures = cast_columns(table, schema)
    assert not failures
    return fit_encoding(schema, records, weights), records


def generate_columns(seed):
    """Return one feature of each type, all of which depend on one segment."""
    rng = np.random.default_rng(seed)
    segments = rng.integers(3, size=ROW_COUNT)
    return {
        "price": 1000 * (segments + rng.normal(size=ROW_COUNT)),
        "balance": rng.lognormal(segments, 2),
        "cut": np.array(["fair", "good", "ideal"])[segments],
        "lon": 179 + segments + rng.normal(scale=0.1, size=ROW_COUNT),
        "lat": 60 + rng.normal(scale=0.1, size=ROW_COUNT),
        "position": segments[:, None] + rng.normal(size=(ROW_COUNT, 3)),
        "at": 1_700_006_400 + 3600 * (7 * segments + rng.integers(3, size=ROW_COUNT)),
    }


FEATURES = ["price", "balance", "cut", "lon", "lat", "position", "hour(at)"]


@pytest.mark.parametrize("seed", range(3))
def test_each_feature_has_its_weight_as_its_variance(seed):
    weights = np.random.default_rng(seed).uniform(1, 5, ROW_COUNT)
    encoding, records = fit_table(
        generate_columns(seed), weights, features=FEATURES, feature_weights={"cut": 4}
    )
    variances = np.diag(np.cov(encoding.encode_rows(records).T, aweights=weights, bias=True))
    totals = {name: variances[columns].sum() for name, columns in encoding.slices.items()}
    assert totals == pytest.approx(dict.fromkeys(totals, 1.0) | {"cut": 4.0}, rel=1e-4)


def test_decoding_inverts_encoding_in_the_users_units():
    columns = generate_columns(0)
    encoding, records = fit_table(columns, features=FEATURES)
    decoded = encoding.decode_centers(encoding.encode_rows(records.head(20)))
    assert decoded["cut"].to_list() == columns["cut"][:20].tolist()
    assert decoded["hour(at)"].to_numpy() == pytest.approx(columns["at"][:20] % 86_400 / 3600, abs=1e-3)
    assert decoded["lon"].to_numpy() % 360 == pytest.approx(columns["lon"][:20], abs=1e-3)
    for name in ("price", "balance", "lat", "position"):
        assert decoded[name].to_numpy() == pytest.approx(columns[name][:20], rel=1e-4, abs=1e-3)


def test_centers_convert_between_encodings_of_different_rows():
    first, records = fit_table(generate_columns(0), features=FEATURES)
    other_columns = generate_columns(1)
    other_columns["cut"] = np.where(np.arange(ROW_COUNT) % 5, other_columns["cut"], "brilliant")
    second, _ = fit_table(other_columns | {"price": other_columns["price"] * 3}, features=FEATURES)
    converted = second.convert_centers(first.encode_rows(records.head(20)), first)
    assert converted == pytest.approx(second.encode_rows(records.head(20)), abs=1e-4)
    with pytest.raises(InvalidInput, match="the centres have features 'price'"):
        first.convert_centers(converted, fit_table(generate_columns(0), features=["price"])[0])


def test_encoding_is_row_wise_and_survives_serialization():
    encoding, records = fit_table(generate_columns(0), features=FEATURES)
    restored = msgspec.json.decode(msgspec.json.encode(encoding), type=FeatureEncoding)
    pieces = [restored.encode_rows(piece) for piece in records.iter_slices(333)]
    assert np.array_equal(np.vstack(pieces), encoding.encode_rows(records))


def test_nulls_encode_to_the_mean_and_unseen_categories_to_no_category():
    encoding, records = fit_table(generate_columns(0), features=FEATURES)
    assert not encoding.encode_rows(records.clear(2)).any()
    cuts = records.head(4).with_columns(cut=pl.Series(["fair", "good", "ideal", "unseen"]))
    points = encoding.encode_rows(cuts)[:, encoding.slices["cut"]]
    assert np.ptp(np.linalg.norm(points[:3] - points[3], axis=1)) < 1e-6


@pytest.mark.parametrize("sentinel", [999, -9999, 999_999, 2**31 - 1, 1e20])
@pytest.mark.parametrize("share", [0.01, 0.3, 0.96])
def test_sentinel_is_a_null(sentinel, share):
    rng = np.random.default_rng(0)
    days, is_sentinel = rng.uniform(0, 30, ROW_COUNT), rng.random(ROW_COUNT) < share
    encoding, records = fit_table({"days": np.where(is_sentinel, sentinel, days)})
    null_encoding, null_records = fit_table({"days": np.where(is_sentinel, np.nan, days)})
    assert np.array_equal(encoding.encode_rows(records), null_encoding.encode_rows(null_records))


@pytest.mark.parametrize("far_values", [0.0, 100.0, np.linspace(990, 1010, ROW_COUNT)])
def test_distant_cluster_is_neither_a_sentinel_nor_a_tail(far_values):
    rng = np.random.default_rng(0)
    encoding, _ = fit_table(
        {"size": np.where(rng.random(ROW_COUNT) < 0.05, far_values, rng.normal(50, 2, ROW_COUNT))}
    )
    assert encoding.describe_features() == {"size": ""}


def test_only_features_without_structure_lose_weight():
    rng = np.random.default_rng(0)
    common = rng.normal(size=ROW_COUNT)
    encoding, _ = fit_table(
        {
            "height": common + rng.normal(size=ROW_COUNT),
            "size": np.where(common > 0, "large", "small"),
            "bimodal": rng.integers(2, size=ROW_COUNT) * 6 + rng.normal(size=ROW_COUNT),
            "noise": rng.integers(30, size=ROW_COUNT),
            "colour": rng.choice(["red", "blue"], ROW_COUNT),
        }
    )
    assert encoding.weights == (1, 1, 1, 0.1, 0.1)


def test_a_single_geo_point_keeps_degrees_and_reads_null_island_as_null():
    encoding, records = fit_table({"longitude": [10.0, 0.0, 12.0], "latitude": [60.0, 0.0, 62.0]})
    assert encoding.metric == "haversine"
    assert encoding.encode_rows(records).tolist() == [[60, 10], [61, 11], [62, 12]]
    assert find_null_rows(encoding.features, records).tolist() == [False, True, False]


@pytest.mark.parametrize("row_count", [0, 1, 100])
@pytest.mark.parametrize("is_null", [False, True])
def test_constant_and_null_features_add_no_distance(row_count, is_null):
    table = pl.DataFrame(generate_columns(0))
    schema = infer_schema(table, FeatureOptions.from_arguments(FEATURES))
    records = cast_columns(table, schema)[0]
    degenerate = records.clear(row_count) if is_null else records[[0] * row_count]
    encoding = fit_encoding(schema, degenerate)
    assert not encoding.encode_rows(degenerate).any()
    assert np.isfinite(encoding.encode_rows(records)).all()
