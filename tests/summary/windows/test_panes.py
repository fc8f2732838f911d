import pickle
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stream_coreset as sc
from stream_coreset.periods import parse_pane_bounds
from stream_coreset.summary.stream import get_state
from tests.support import reference

START = 1_700_002_800  # on the hour
TIERS = ["10s:1m", "1m:5m"]


def generate_unordered_rows(count, seed=0, span=900):
    """Return integer points whose times mostly increase, with some very late."""
    rng = np.random.default_rng(seed)
    times = START + np.linspace(0, span, count) - rng.exponential(size=count) ** 4
    return reference.generate_blobs(count, 3, seed=seed).round(), times


def assert_exact(stream, points, times):
    """Every section has the count, sums and rows of its own times, and exactly the unexpired ones exist."""
    sections = get_state(stream).list_sections()
    for name, section in sections.items():
        since, until = parse_pane_bounds(name) if name else (-np.inf, np.inf)
        inside, coreset = (times >= since) & (times < until), section.build_coreset()
        assert section.count == coreset.count == inside.sum()
        assert coreset.weights.sum() == pytest.approx(inside.sum())
        assert coreset.sums.tolist() == points[inside].sum(axis=0).tolist()
        assert ((coreset.times >= since) & (coreset.times < until)).all()
    expected = {
        f"{length}@{start:.0f}"
        for length, retention in ((10, 60), (60, 300))
        for start in np.unique(times // length * length)
        if start + length > times.max() - retention
    }
    assert set(sections) - {None} == expected


@pytest.mark.parametrize("shuffle", [False, True])
def test_late_and_unordered_points_join_their_own_panes(shuffle):
    points, times = generate_unordered_rows(150_000)
    order = np.random.default_rng(0).permutation(len(times)) if shuffle else np.arange(len(times))
    stream = sc.CoresetStream(3, 300, panes=TIERS, seed=0).update(
        points[order], times=times[order], ids=order
    )
    assert_exact(stream, points, times)
    coreset = stream.coreset(since=START + 700)
    np.testing.assert_array_equal(coreset.points, points[coreset.ids])


@settings(derandomize=True, deadline=None, max_examples=15)
@given(
    st.lists(st.tuples(st.integers(0, 40_000), st.sampled_from("spq1")), max_size=7),
    st.sampled_from([{}, {"half_life": 4}, {"all_time": False}]),
)
def test_a_backlog_gives_the_same_bytes_as_live_reading(cuts, options):
    points, times = generate_unordered_rows(40_000)
    stream, start = sc.CoresetStream(3, 50, panes=TIERS, seed=0, **options), 0
    for stop, action in [*sorted(cuts), (len(points), "")]:
        for row in range(start, single := min(start + 300, stop) if action == "1" else start):
            stream.update(points[row], times=times[row])
        stream.update(points[single:stop], times=times[single:stop])
        start = stop
        if action in ("s", "p"):
            stream = sc.loads(sc.dumps(stream)) if action == "s" else pickle.loads(pickle.dumps(stream))
        elif action == "q":
            stream.coreset()
    backlog = sc.CoresetStream(3, 50, panes=TIERS, seed=0, **options).update(points, times=times)
    assert sc.dumps(stream) == sc.dumps(backlog)
    assert get_state(stream).revision == get_state(backlog).revision


@pytest.mark.parametrize("outliers", [0, 0.02])
def test_one_pane_and_a_hundred_of_a_drifting_stream_are_within_the_target(outliers):
    times = START + np.linspace(0, 6600, 660_000, endpoint=False)
    points = reference.generate_blobs(len(times)) + np.outer(times - START, [1e-3, 0, -2e-3, 0])
    stream = sc.CoresetStream(5, outliers=outliers, panes=["1m:2h", "1h:30d"], seed=0).update(
        points, times=times
    )
    for since, until in ((600, 660), (6540, 6600), (300, 6300), (0, 6600)):
        coreset, inside = stream.coreset(START + since, START + until), points[since * 100 : until * 100]
        assert (coreset.count, coreset.since, coreset.until) == (len(inside), START + since, START + until)
        assert len(coreset) <= 2000
        assert (
            reference.compute_worst_error(coreset, inside, reference.sample_center_sets(inside, 5, 4)) < 0.015
        )
    assert (
        reference.compute_worst_error(stream.coreset(), points, reference.sample_center_sets(points, 5, 4))
        < 0.015
    )


def test_a_range_is_rounded_out_to_panes_and_until_is_exclusive():
    stream = sc.CoresetStream(1, panes="1m:1h").update(
        [[1], [2], [3]], times=START + np.array([59.9, 60, 120])
    )
    coreset = stream.coreset(START + 61, START + 120)
    assert (coreset.since, coreset.until, coreset.points.tolist()) == (START + 60, START + 120, [[2]])
    assert sc.loads(sc.dumps(coreset)).scope == coreset.scope
    assert stream.coreset(until="2023-11-14T23:01Z").points.tolist() == [[1]]
    with pytest.raises(sc.InvalidInput, match="none with any weight from 20"):
        stream.coreset(since="15m").solve()


def test_without_times_points_get_the_current_time_and_future_times_are_invalid():
    stream = sc.CoresetStream(1, panes="1m:1h")
    for _ in range(3):
        stream.update(np.ones(2))
    before = sc.dumps(stream)
    for seconds, message in ((time.time() + 3600, "ahead of the clock"), (np.nan, "has no time")):
        for rows in (1, 5000):
            with pytest.raises(sc.InvalidInput, match=message):
                stream.update(np.ones((rows, 2)), times=seconds)
    assert (stream.coreset(since="30m").count, sc.dumps(stream)) == (3, before)
    with pytest.raises(sc.InvalidInput, match="need panes"):
        sc.CoresetStream(1).coreset(since="1h")


def test_merged_streams_have_each_others_panes_and_the_idle_one_expires():
    points, times = generate_unordered_rows(60_000)
    idle = (np.arange(len(times)) % 2 == 0) & (times < START + 850)
    for first, second in ((idle, ~idle), (~idle, idle)):
        stream, other = (
            sc.CoresetStream(3, 200, panes=TIERS, seed=0).update(points[rows], times=times[rows])
            for rows in (first, second)
        )
        assert_exact(sc.loads(sc.dumps(stream.merge(other))), points, times)
    assert_exact(stream.merge(stream), np.tile(points, (2, 1)), np.tile(times, 2))


def test_without_all_time_no_row_outlives_the_panes():
    points, times = generate_unordered_rows(30_000)
    stream = sc.CoresetStream(3, 100, panes=TIERS, all_time=False, seed=0).update(points, times=times)
    coreset = stream.coreset()
    assert (coreset.count, None in get_state(stream).list_sections()) == (
        (times >= coreset.since).sum(),
        False,
    )
    revision = get_state(stream).revision
    assert (
        get_state(stream.advance(START + 2000)).list_sections(),
        get_state(stream).revision > revision,
    ) == ({}, True)
    assert len(sc.dumps(stream)) < 500


def test_over_a_year_the_size_stays_bounded():
    stream, sizes, rng = (
        sc.CoresetStream(2, 50, panes=["6h:2d", "2d:30d"], seed=0),
        [],
        np.random.default_rng(0),
    )
    for week in range(52):
        times = START - 400 * 86400 + (week + np.sort(rng.random(5000))) * 7 * 86400
        sizes.append(len(sc.dumps(stream.update(rng.normal(size=(5000, 2)), times=times))))
    assert max(sizes[26:]) < 1.25 * max(sizes[:26])
    assert stream.coreset().count == 52 * 5000


def test_panes_from_before_1970_are_saved_and_loaded():
    stream = sc.CoresetStream(1, panes="1d:30d").update([[0.0], [1.0]], times=["1965-01-01", "1965-01-10"])
    assert sc.loads(sc.dumps(stream)).coreset(until="1965-01-05").points.tolist() == [[0]]
