import msgspec
import numpy as np
import polars as pl
import pytest

from stream_coreset.errors import InvalidInput
from stream_coreset.queries.picture import MAX_PROJECTED_POINTS
from stream_coreset.queries.picture_marks import encode_mark
from stream_coreset.queries.projection import build_picture, measure_clusters
from stream_coreset.summary.stream import CoresetStream


def generate_clusters(count: int, dimensions: int, seed: int = 0) -> np.ndarray:
    rng = np.random.default_rng(seed)
    centers = np.random.default_rng(99).normal(size=(4, dimensions)) * [[9], [6], [3], [1]]
    return centers[rng.integers(4, size=count)] + rng.normal(size=(count, dimensions))


def build_test_picture(points, ids=None, columns=None, plane=None, **settings):
    coreset = CoresetStream(k=4, seed=0, **settings).update(points, ids=ids).coreset()
    return build_picture(coreset, coreset.solve(seed=0), 3, columns, plane)


def compute_pca(points: np.ndarray) -> tuple[np.ndarray, float]:
    _, lengths, directions = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    return directions[:2], (lengths[:2] ** 2).sum() / (lengths**2).sum()


@pytest.mark.parametrize("view", ["plain", "far from the origin", "scaled", "cosine", "past outliers"])
def test_the_plane_is_that_of_pca_on_all_the_points_in_the_metrics_space(view):
    embedded = generate_clusters(20_000, 40)
    scale = np.geomspace(1e-3, 1e3, 40)
    points, settings = {
        "plain": (embedded, {}),
        "far from the origin": (embedded + 1e9, {}),
        "scaled": (embedded * scale, {"scale": tuple(scale)}),
        "cosine": (embedded, {"metric": "cosine"}),
        "past outliers": (np.vstack([embedded, 1e6 * np.eye(40)]), {"outliers": 0.003}),
    }[view]
    plane, explained = compute_pca(
        embedded / np.linalg.norm(embedded, axis=1)[:, None] if view == "cosine" else embedded
    )
    picture = build_test_picture(points, **settings)
    assert np.linalg.svd(plane @ np.transpose(picture.plane), compute_uv=False).min() > 0.99
    assert picture.explained == pytest.approx(explained, abs=0.01)


def test_the_plane_is_aligned_with_the_previous_one():
    reordered = np.array([[0.6, 0.8], [0.8, -0.6]]) @ build_test_picture(generate_clusters(5_000, 10)).plane
    later = build_test_picture(generate_clusters(5_000, 10, seed=1), plane=reordered.tolist())
    assert np.abs(later.plane - reordered).max() < 0.05


def test_a_large_wide_coreset_makes_a_small_picture_of_its_own_rows():
    points = generate_clusters(6_000, 784)
    picture = build_test_picture(points, ids=2**60 + np.arange(6_000), columns=(700, 3), size=6_000)
    assert len(msgspec.json.encode(picture)) < 250_000
    assert MAX_PROJECTED_POINTS / 2 < len(picture.dots.x) <= MAX_PROJECTED_POINTS
    assert sum(picture.dots.weights) == pytest.approx(6_000, rel=0.02)
    for output in (picture.dots, *picture.exemplars):
        rows = [int(name) - 2**60 for name in output.ids]
        assert np.array_equal(np.c_[output.x, output.y], points[rows][:, [700, 3]])


@pytest.mark.parametrize("points", [np.ones((9, 3)), np.ones((1, 1)), 1e99 * np.eye(5), 1e-150 * np.eye(5)])
def test_degenerate_points_are_projected_to_finite_coordinates(points):
    picture = build_test_picture(points)
    assert np.isfinite([*picture.dots.x, *picture.dots.y, picture.explained]).all()


@pytest.mark.parametrize(
    "wrong",
    [{"columns": (0, 3)}, {"columns": (-1, 0)}, {"plane": [[1, 0], [0, 1]]}, {"plane": [[1e308] * 3] * 2}],
)
def test_columns_or_a_plane_of_another_stream_are_rejected(wrong):
    with pytest.raises(InvalidInput, match=next(iter(wrong))):
        build_test_picture(generate_clusters(50, 3), **wrong)


def test_a_mark_with_cyclic_features_is_encoded_like_the_row_that_it_describes():
    times = np.random.default_rng(0).integers(1.6e9, 1.7e9, 60)
    table = pl.DataFrame({"at": times}).select(pl.from_epoch("at"))
    features = ["hour(at)", "weekday(at)", "month(at)"]
    solution = CoresetStream(k=2, features=features, seed=0).update(table).coreset().solve(seed=0)
    for at in table["at"]:
        mark = dict(
            zip(features, (at.hour + at.minute / 60 + at.second / 3600, at.weekday(), at.month), strict=True)
        )
        assert encode_mark(solution, mark) == pytest.approx(solution._parse_points([{"at": at}]), abs=1e-3)


def test_marks_of_unnamed_columns_get_a_position_and_a_cluster():
    coreset = CoresetStream(k=2, seed=0).update(np.array([[0.0, 0], [0, 0], [10, 20]])).coreset()
    marks = [{"x1": 19, "x0": 9}, [1, 2], {"x0": 1}, {"x0": "a", "x1": 1}, [1]]
    picture = build_picture(coreset, coreset.solve(seed=0), axes="auto", marks=marks)
    positions = [mark and msgspec.structs.astuple(mark) for mark in picture.marks]
    assert positions == [(9, 19, 1), (1, 2, 0), None, None, None]


def test_a_measured_solution_counts_the_rows_that_it_labels():
    earlier, later = generate_clusters(500, 3), 1.2 * generate_clusters(700, 3, seed=1)
    old, new = (CoresetStream(k=4, outliers=0.02, seed=0).update(rows).coreset() for rows in (earlier, later))
    solution = old.solve(seed=0)
    distances = np.linalg.norm(later[:, None] - solution.centers, axis=2)
    labels = distances.argmin(axis=1)[distances.min(axis=1) <= solution.radius]
    measured = measure_clusters(new, solution, None)
    assert measured.weights == pytest.approx(np.bincount(labels, minlength=4))
    assert np.array_equal(measured.assign(later)[0], solution.assign(later)[0])
