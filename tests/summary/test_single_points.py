import pickle

import numpy as np
import pytest

import stream_coreset as sc
from tests.support import reference

CONVERTERS = [
    lambda row: row,
    lambda row: row.tolist(),
    lambda row: tuple(row),
    lambda row: row[None],
    lambda row: row.astype(np.float32),
    lambda row: row.astype(">f8"),
    lambda row: np.repeat(row, 2)[::2],
]


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "haversine"])
def test_single_points_of_any_type_give_the_same_bytes_as_one_batch(metric):
    points = reference.generate_metric_points(metric, 15_000).astype(np.float32).astype(float)
    weights = np.where(np.arange(len(points)) % 997, 1.0, 3.0)
    batched, single = (sc.CoresetStream(2, 100, metric=metric, seed=0) for _ in range(2))
    for index, row in enumerate(points):
        single.update(
            CONVERTERS[index // 300 % len(CONVERTERS)](row), None if weights[index] == 1 else weights[index]
        )
        if index % 4001 == 0:
            single = pickle.loads(pickle.dumps(single))
    assert single.count == len(points)
    assert sc.dumps(single.coreset()) == sc.dumps(batched.update(points, weights).coreset())


@pytest.mark.parametrize("convert", [list, np.array, np.float32])
@pytest.mark.parametrize("invalid_point", [[np.nan, 1], [1, -np.inf], [0.0, -0.0], [1.0], [1.0, 2.0, 3.0]])
def test_an_invalid_single_point_raises_immediately(convert, invalid_point):
    stream = sc.CoresetStream(1, metric="cosine").update(convert([1.0, 2.0])).update(convert([0.0, 2.0]))
    with pytest.raises(sc.InvalidInput):
        stream.update(convert(invalid_point))
    assert stream.coreset().points.tolist() == [[1, 2], [0, 2]]


@pytest.mark.parametrize("invalid_point", [[1.01e100, 0], [10**400, 0], ["1", "2"], [None, 1]])
def test_a_list_of_non_numeric_or_oversized_values_is_rejected(invalid_point):
    with pytest.raises(sc.InvalidInput):
        sc.CoresetStream(1).update([1, 2]).update(invalid_point)


def test_single_points_without_times_get_the_arrival_time():
    stream = sc.CoresetStream(1, panes="1m:1h")
    for value in range(50):
        stream.update([value, 0])
    assert stream.coreset("10m").count == 50
