from contextlib import nullcontext

import numpy as np
import pytest

import stream_coreset as sc
from stream_coreset.schema.pipeline import prepare_rows
from stream_coreset.schema.row_batch import RowSchema
from tests.support import reference

VALID_POINTS = np.ones((3, 4))


def build_invalid_points(value, row, count):
    points = np.ones((count, 4))
    points[row, 2] = value
    return points


@pytest.mark.parametrize("row_count", [10, 8000])
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"points": build_invalid_points(np.nan, 0, 3)}, "row 0 has a value that is NaN"),
        ({"points": build_invalid_points(np.nan, 39_999, 40_000)}, "row 39999 has a value that is NaN"),
        ({"points": build_invalid_points(-np.inf, 50, 99)}, "row 50 has an infinite"),
        ({"points": build_invalid_points(1e200, 50, 99)}, "square could overflow"),
        ({"points": np.ones((3, 5))}, "5 dimensions, but this summary has 4"),
        ({"points": np.ones((2, 2, 4))}, "shape"),
        ({"points": [[1, 2, 3, 4], [1]]}, "equal length"),
        ({"points": [["1", "2", "3", "4"]]}, "real numbers"),
        ({"points": VALID_POINTS * 1j}, "real numbers"),
        ({"points": [[1, None, 3, 4]]}, "NaN"),
        ({"points": np.ma.masked_equal(VALID_POINTS, 1)}, "masked"),
        ({"points": VALID_POINTS, "weights": [1, -1, 1]}, "row 1 has a negative weight"),
        ({"points": VALID_POINTS, "weights": [1, 1, np.nan]}, "row 2 has a weight"),
        ({"points": VALID_POINTS, "weights": [1, 1]}, "weights must have one value for each"),
        ({"points": VALID_POINTS, "times": [0, np.inf, 0]}, "infinite time"),
        ({"points": VALID_POINTS, "ids": [1, 2.5, 3]}, "ids must be"),
        ({"points": VALID_POINTS, "ids": ["a", "b", "c" * 300]}, "at most 256"),
        ({"points": VALID_POINTS, "ids": ["a", "b", "\ud800"]}, "valid strings"),
    ],
)
def test_invalid_input_names_its_cause_and_changes_nothing(arguments, cause, row_count):
    stream = sc.CoresetStream(3, 10, seed=0).update(reference.generate_blobs(row_count))
    before = sc.dumps(stream)
    with pytest.raises(sc.InvalidInput, match=cause):
        stream.update(**arguments)
    assert sc.dumps(stream) == before


def test_a_rejected_first_batch_does_not_fix_the_dimensions():
    stream = sc.CoresetStream(3)
    with pytest.raises(ValueError, match="NaN"):
        stream.update([np.nan, 1])
    assert stream.update([1, 2, 3]).dimensions == 3


@pytest.mark.parametrize(
    ("metric", "point", "reason"),
    [
        ("cosine", [0, 0], "zero_vector"),
        ("haversine", [91, 0], "off_the_globe"),
        ("haversine", [0, 400], "off_the_globe"),
    ],
)
def test_points_outside_the_metric_domain_are_rejected(metric, point, reason):
    points = np.array([[1, 1], point], float)
    (rejection,) = prepare_rows(RowSchema(metric=metric), points=points).rejections
    assert (rejection.reason, rejection.rows.tolist()) == (reason, [1])
    with pytest.raises(sc.InvalidInput, match="row 1"):
        sc.CoresetStream(1, metric=metric).update(points)


@pytest.mark.parametrize(
    "options",
    [
        {"k": 0},
        {"k": 2.5},
        {"k": 10**6},
        {"size": 3},
        {"objective": "x"},
        {"metric": "x"},
        {"metric": "graph"},
        {"outliers": 0.5},
        {"outliers": np.nan},
        {"seed": -1},
        {"threads": 0},
        {"dimensions": 10**8},
    ],
)
def test_an_invalid_setting_is_named(options):
    with pytest.raises(sc.InvalidInput, match=next(iter(options))):
        sc.CoresetStream(**options)


@pytest.mark.parametrize(
    ("query", "arguments", "field"),
    [
        ("cost", ([[1, 2]],), "centers"),
        ("cost", (np.empty((0, 4)),), "centers"),
        ("cost", (VALID_POINTS * np.nan,), "centers"),
        ("lift", (VALID_POINTS, 0), "epsilon"),
        ("solve", (0,), "k"),
        ("solve", (2, "best"), "algorithm"),
        ("assign", ([[1, 2]], VALID_POINTS), "points"),
    ],
)
def test_an_invalid_query_names_the_field(query, arguments, field):
    with pytest.raises(sc.InvalidInput, match=f"^{field}"):
        getattr(sc.build_coreset(VALID_POINTS, 2), query)(*arguments)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "haversine"])
@pytest.mark.parametrize("panes", [None, "1h:1d"])
def test_the_compiled_checks_agree_with_the_row_pipeline(metric, panes):
    random, rejected_count = np.random.default_rng(0), 0
    values = [0, 1e-101, 1e-60, -1, 90, 91, 361, 1e50, 1e100, 1e101, np.inf, -np.inf, np.nan, -1e12]
    buffered = sc.CoresetStream(1, metric=metric, panes=panes).update([[1.0, 1.0]], 1, 1)
    for _ in range(150):
        row = np.where(random.random(4) < 0.4, random.choice(values, 4), [0, 1, 1, 1])
        arrays = {"points": row[None, :2], "weights": row[2:3], "times": row[3:]}
        is_invalid = bool(prepare_rows(RowSchema(metric=metric, uses_time=bool(panes)), **arrays).rejections)
        rejected_count += is_invalid
        for stream in (buffered, sc.CoresetStream(1, metric=metric, panes=panes)):
            with pytest.raises(sc.InvalidInput) if is_invalid else nullcontext():
                stream.update(**arrays)
    assert 30 < rejected_count < 140
