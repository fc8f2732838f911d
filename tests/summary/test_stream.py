import doctest
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stream_coreset as sc
from stream_coreset.summary.stream import get_state
from tests.support import reference


def build_stream(points, k=5, size=None, **options):
    stream = sc.CoresetStream(k, size, seed=0, **options)
    for start in range(0, len(points), 50_000):
        stream.update(points[start : start + 50_000])
    return stream


def test_the_docstring_example_passes():
    assert doctest.testmod(sys.modules[sc.CoresetStream.__module__]) == (0, 2)


def test_the_library_loads_no_kafka_or_web_code():
    service_modules = {"faust", "aiokafka", "aiohttp"}
    script = f"import sys; from stream_coreset import *; print({service_modules} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_an_empty_stream_has_zero_cost_and_rejects_solve():
    coreset = sc.CoresetStream(3).update([]).update(np.empty((0, 7))).coreset()
    assert (coreset.count, len(coreset), coreset.cost([[1, 2]]).high) == (0, 0, 0)
    for run_query in (coreset.solve, lambda: coreset.lift([[1, 2]])):
        with pytest.raises(sc.InvalidInput, match="needs points"):
            run_query()


@pytest.mark.parametrize("distinct", [1, 2, 4])
@pytest.mark.parametrize("copies", [1, 5000])
def test_fewer_distinct_points_than_k_are_their_own_centres(distinct, copies):
    points = reference.generate_blobs(distinct)
    solution = build_stream(np.tile(points, (copies, 1))).coreset().solve()
    assert sorted(solution.centers.tolist()) == sorted(points.tolist())
    assert (solution.cost, solution.weights.tolist()) == (0, pytest.approx([copies] * distinct))


def test_up_to_its_size_the_coreset_is_the_data_and_costs_are_exact():
    points = reference.generate_blobs(2000)
    coreset = build_stream(points).coreset()
    np.testing.assert_array_equal(coreset.points, points)
    assert (coreset.weights == 1).all() and coreset.ids.tolist() == list(range(2000))
    estimate = coreset.cost(points[:5])
    assert (
        estimate.low
        == estimate.value
        == estimate.high
        == pytest.approx(reference.compute_cost(points, points[:5]))
    )


TRANSFORMS = {
    "plain": lambda points: points,
    "sorted": lambda points: points[np.argsort(points[:, 0])],
    "near 1e9": lambda points: points + 1e9,
    "half near 1e9": lambda points: points + 1e9 * (np.arange(len(points)) % 2)[:, None],
    "constant columns": lambda points: np.column_stack([points, np.full((len(points), 2), [0, 1e12])]),
    "huge": lambda points: points * 1e95,
    "tiny": lambda points: points * 1e-95,
    "float32": lambda points: points.astype(np.float32),
    "whole numbers": lambda points: points.astype(np.int16),
    "not contiguous": lambda points: np.asfortranarray(points)[::-1],
}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_accuracy_holds_for_ill_conditioned_data(transform):
    points = TRANSFORMS[transform](reference.generate_blobs(200_000))
    coreset = build_stream(points).coreset()
    solved = coreset.solve(seed=0).centers
    assert coreset.count == 200_000 == pytest.approx(coreset.weights.sum())
    assert (
        reference.compute_worst_error(coreset, points, [*reference.sample_center_sets(points, 8, 5), solved])
        < 0.012
    )


def test_a_million_equal_rows_before_and_after_lose_no_accuracy():
    points, equal = reference.generate_blobs(50_000), np.full((10**6, 4), 2.5)
    coreset = build_stream(np.vstack([equal, points, equal])).coreset()
    distinct_points, weights = np.vstack([equal[:1], points]), np.r_[2e6, np.ones(50_000)]
    center_sets = [np.vstack([equal[:1], centers]) for centers in reference.sample_center_sets(points, 4)]
    assert reference.compute_worst_error(coreset, distinct_points, [*center_sets, points[:5]], weights) < 0.01


@pytest.mark.parametrize("has_large_neighbour", [False, True])
def test_a_far_cluster_of_20_after_a_million_is_found(has_large_neighbour):
    rng = np.random.default_rng(1)
    late = rng.normal(size=(20, 4)) + 1000
    late_rows = np.vstack([late, rng.normal(size=(300_000 * has_large_neighbour, 4)) + 1500])
    solution = (
        build_stream(reference.generate_blobs(10**6), 7)
        .update(rng.permutation(late_rows))
        .coreset()
        .solve(seed=0)
    )
    cluster = reference.compute_distances(solution.centers, [late.mean(axis=0)]).argmin()
    np.testing.assert_allclose(solution.centers[cluster], late.mean(axis=0), atol=0.5)
    assert solution.weights[cluster] == pytest.approx(20, abs=1)


def test_accuracy_holds_for_zero_and_widely_varying_weights():
    points, rng = reference.generate_blobs(150_000), np.random.default_rng(0)
    weights = 10 ** rng.uniform(-6, 6, len(points)) * (rng.random(len(points)) < 0.9)
    coreset = sc.CoresetStream(5, seed=0).update(points, weights).coreset()
    assert (coreset.count, weights[coreset.ids].all()) == (150_000, True)
    assert coreset.weights.sum() == pytest.approx(weights.sum())
    assert (
        reference.compute_worst_error(coreset, points, reference.sample_center_sets(points, 5), weights)
        < 0.01
    )


@settings(derandomize=True, deadline=None, max_examples=20)
@given(
    st.lists(st.tuples(st.integers(0, 120_000), st.sampled_from("sp32qt")), max_size=7),
    st.sampled_from([{}, {"outliers": 0.05}, {"metric": "cosine"}]),
)
def test_batching_saving_querying_and_threads_change_no_byte(cuts, options):
    points = reference.generate_blobs(120_000, 3).astype(np.float32).astype(np.float64)
    stream, start = sc.CoresetStream(3, 50, seed=0, **options), 0
    for stop, action in [*sorted(cuts), (len(points), "")]:
        stream.update(points[start:stop].astype(np.float32 if action == "3" else np.float64))
        start = stop
        if action in ("s", "p"):
            stream = sc.loads(sc.dumps(stream)) if action == "s" else pickle.loads(pickle.dumps(stream))
        elif action == "q":
            stream.coreset()
        get_state(stream).sampler.threads = 2 if action == "t" else 1
    batched = sc.CoresetStream(3, 50, seed=0, **options).update(points)
    assert sc.dumps(stream) == sc.dumps(batched)
    assert sc.dumps(stream.coreset()) == sc.dumps(batched.coreset())


def test_another_seed_gives_another_sample():
    points = reference.generate_blobs(5000)
    one, other = (sc.CoresetStream(5).update(points).coreset().ids.tolist() for _ in range(2))
    assert one != other


def test_the_caller_may_reuse_its_arrays_and_keep_old_coresets():
    points, buffer, stream = (
        reference.generate_blobs(90_000),
        np.empty((1500, 4)),
        sc.CoresetStream(5, threads=2),
    )
    coresets = []
    for part in np.split(points, 60):
        buffer[:] = part
        if stream.update(buffer).count in (1500, 90_000):
            coresets.append(stream.coreset())
    for coreset in coresets:
        np.testing.assert_array_equal(coreset.points, points[coreset.ids])


def test_state_size_is_bounded_as_the_stream_grows():
    points, stream, sizes = reference.generate_blobs(100_000), sc.CoresetStream(5, 100, seed=0), []
    for _ in range(100):
        sizes.append(len(sc.dumps(stream.update(points))))
        assert get_state(stream).level_count <= 4
    assert max(sizes) < 1.5 * max(sizes[:10])


def test_ids_and_times_stay_aligned_with_their_rows():
    points, rows = reference.generate_blobs(60_000), np.arange(60_000)
    stream = sc.CoresetStream(5, seed=0).update(points[:20_000])
    stream.update(points[20_000:40_000], ids=[f"r{row}" for row in rows[20_000:40_000]])
    stream.update(points[40_000:], times=rows[40_000:].astype("datetime64[s]"), ids=-rows[40_000:])
    coreset = sc.loads(sc.dumps(sc.loads(sc.dumps(stream)).coreset()))
    source_rows = np.array([int(name[1:]) if isinstance(name, str) else abs(name) for name in coreset.ids])
    np.testing.assert_array_equal(coreset.points, points[source_rows])
    np.testing.assert_array_equal(coreset.times, np.where(source_rows >= 40_000, source_rows, np.nan))


def test_merged_streams_and_unions_represent_all_their_points():
    points = np.sort(np.round(reference.generate_blobs(240_000) * 100), axis=0)
    streams = [build_stream(part) for part in np.split(points, 8)]
    saved, merged = sc.dumps(streams[0]), sc.CoresetStream(5, seed=1)
    for stream in [*streams, sc.CoresetStream(5)]:
        merged.merge(stream)
    assert sc.dumps(streams[0]) == saved
    for coreset in (merged.coreset(), sc.Coreset.union(stream.coreset() for stream in streams)):
        assert (coreset.count, coreset.sums.tolist()) == (240_000, points.sum(axis=0).tolist())
        assert reference.compute_worst_error(coreset, points, reference.sample_center_sets(points, 5)) < 0.01


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (sc.CoresetStream(4), "k is 4, not 5"),
        (sc.CoresetStream(5, dimensions=2), "dimensions is 2"),
        ([], "list"),
    ],
)
def test_incompatible_streams_do_not_merge(other, cause):
    with pytest.raises(sc.InvalidInput, match=cause):
        build_stream(reference.generate_blobs(9)).merge(other)


def test_streams_expose_only_their_documented_members():
    shared = {"advance", "compare", "coreset", "count", "merge", "schema", "settings", "update"}
    shared |= {"detect_alerts", "erase_rows"}
    expected_members = {
        sc.CoresetStream: {
            "columns",
            "dimensions",
            "late_count",
            "newest",
            "oldest",
            "seed",
            "sums",
            "watermark",
        },
        sc.GroupedStream: {"groups", "max_groups", "overall", "ungrouped_count"},
    }
    for stream_type, members in expected_members.items():
        assert {name for name in dir(stream_type()) if not name.startswith("_")} == shared | members
