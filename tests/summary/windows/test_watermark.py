"""Rows with wrong timestamps must not move the watermark, and real jumps in time must."""

import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stream_coreset as sc
from stream_coreset.summary.windows.panes import MAX_EARLY_PANES
from stream_coreset.summary.windows.watermark import WINDOW_ROWS, Watermark
from tests.support.reference import generate_blobs

START = 1_600_002_000  # on the hour
YEAR = 365 * 86_400


def compute_reference_watermarks(times, tolerance):
    """The numpy twin of the kernel."""
    watermark, confirmed_time, watermarks = -np.inf, -np.inf, []
    for row, seconds in enumerate(times):
        window = np.sort(times[max(row + 1 - WINDOW_ROWS, 0) : row + 1])
        if seconds <= confirmed_time + tolerance:
            watermark = max(watermark, seconds)
        elif len(window) >= 8:
            first, steps = (len(window) + 4) // 8, np.arange(len(window) // 2, len(window) - 1)
            typical_gaps = (window[steps] - window[first]) / (steps - first)
            is_jump = np.diff(window)[steps] > tolerance + 4 * typical_gaps * (len(window) - steps - 1)
            confirmed_time = window[steps[is_jump][0] if is_jump.any() else -1]
            watermark = max(watermark, confirmed_time)
        watermarks.append(watermark)
    return watermarks


def generate_faulty_times(row_count, seed):
    """Poisson arrivals with gaps, late rows, a fast clock and stray future timestamps."""
    rng = np.random.default_rng(seed)
    times = START + np.cumsum(rng.exponential(0.2, row_count) + 900 * (rng.random(row_count) < 0.001))
    return times + rng.choice([0, -100, 280, YEAR], row_count, p=[0.85, 0.05, 0.09, 0.01])


@pytest.mark.parametrize("seed", range(3))
def test_the_kernel_matches_its_numpy_twin_in_any_batching(seed):
    times, watermark, parts = generate_faulty_times(2000, seed), Watermark(), []
    for part in np.split(times, [1, 5, 9, 200, 201, 700]):
        watermark, watermarks = watermark.observe_times(part, 2.0)
        parts.append(watermarks)
    assert np.concatenate(parts).tolist() == compute_reference_watermarks(times, 2.0)


@pytest.mark.parametrize("index", [0, 1, 7, 2000, 4000])
def test_one_row_stamped_now_expires_nothing_of_a_replay(index):
    times = np.insert(START + np.linspace(0, 3000, 4000), index, time.time())
    stream = sc.CoresetStream(2, 100, panes="1m:1h", all_time=False)
    stream = sc.loads(sc.dumps(stream.update(generate_blobs(4001), times=times)))
    assert (stream.watermark, stream.late_count) == (START + 3000, 0)
    assert stream.coreset().count == 4001
    assert stream.coreset(START, START + 3060).count == 4000
    assert stream.coreset(since="5m").count == 1
    comparison = stream.compare(START + 2400, seed=0)
    assert comparison.earlier.weights.sum() == pytest.approx(880, rel=0.01)


@pytest.mark.parametrize("index", [0, 150_000, 300_000])
def test_one_row_stamped_now_weighs_no_more_than_any_other_row(index):
    replay_times = START + np.linspace(0, 36_000, 300_000)
    points = np.insert(generate_blobs(300_000), index, 1e3, axis=0)
    stream = sc.CoresetStream(5, half_life="1h", seed=0)
    coreset = stream.update(points, times=np.insert(replay_times, index, time.time())).coreset()
    assert (coreset.count, coreset.as_of) == (300_001, replay_times[-1])
    extra_weight = coreset.weights.sum() - (0.5 ** ((coreset.as_of - replay_times) / 3600)).sum()
    assert 0 <= round(extra_weight, 6) <= 1
    assert coreset.weights[coreset.points[:, 0] == 1e3].sum() <= 1


@pytest.mark.parametrize(("is_live", "burst_rows"), [(False, 1), (False, 40), (True, 1), (True, 400)])
def test_a_fast_clock_leaves_the_newest_minute_of_every_group(is_live, burst_rows):
    end = time.time() if is_live else START
    true_times = end + np.linspace(-120, 0, 12_000)
    groups = np.arange(12_000) // burst_rows % 5
    stream = sc.GroupedStream(2, 50, panes="10s:2m", half_life="20s", seed=0)
    stream.update(generate_blobs(12_000), groups, times=true_times + 280 * (groups == 3))
    assert stream.overall.watermark == pytest.approx(end, abs=10)
    for group in (0, 1, 2, 4):
        coreset = stream.coreset(since=stream.overall.watermark - 60, group=group)
        assert coreset.count == ((groups == group) & (true_times >= coreset.since)).sum() > 500
    if not is_live:
        # The fast clock's rows decay from their arrival.
        expected = (0.5 ** ((end - true_times[groups == 3]) / 20)).sum()
        assert stream.coreset(group=3).weights.sum() == pytest.approx(expected, rel=0.15)


def test_a_real_jump_is_confirmed_and_its_first_rows_get_their_exact_weights():
    times = START + np.concatenate([np.arange(1000) / 10, YEAR + np.arange(200) / 10])
    stream = sc.CoresetStream(1, panes="10s:1m", half_life="10s").update(
        times[:1100, None], times=times[:1100]
    )
    assert stream.watermark == times[999]
    assert stream.coreset(since=times[1000]).count == 100
    coreset = stream.update(times[1100:, None], times=times[1100:]).coreset()
    assert stream.watermark == times[-1]
    assert coreset.weights == pytest.approx(0.5 ** ((times[-1] - coreset.times) / 10))
    assert len(coreset) == 200


def test_the_watermark_of_a_sparse_stream_is_nearly_always_its_newest_time():
    times = START + np.cumsum(np.random.default_rng(0).exponential(3600, 1000))
    _, watermarks = Watermark().observe_times(times, 7.5)
    assert (watermarks == times)[8:].mean() > 0.95
    assert (watermarks[10:] >= times[8:-2]).all()


@settings(derandomize=True, deadline=None, max_examples=8)
@given(st.lists(st.integers(0, 3000), max_size=6), st.sampled_from([{"half_life": 30}, {"all_time": False}]))
def test_wrong_timestamps_give_the_same_bytes_in_any_batching(cuts, options):
    points, times = generate_blobs(3000), generate_faulty_times(3000, 5)
    groups = np.arange(3000) // 100 + np.arange(3000) % 3
    batched, whole = (
        sc.GroupedStream(2, 20, panes="20s:1m,1m:2m", seed=0, max_groups=9, **options) for _ in range(2)
    )
    for rows in np.split(np.arange(3000), sorted(cuts)):
        batched = sc.loads(sc.dumps(batched.update(points[rows], groups[rows], times=times[rows])))
    assert sc.dumps(batched) == sc.dumps(whole.update(points, groups, times=times))


def test_rows_too_old_for_any_pane_are_counted_and_logged_once(caplog):
    stream = sc.CoresetStream(1, panes="1m:5m", all_time=False).update(np.ones((20, 1)), times=START)
    for _ in range(3):
        stream.update(np.ones((2, 1)), times=START - 301).coreset()
    assert (sc.loads(sc.dumps(stream)).late_count, stream.coreset().count) == (6, 20)
    assert caplog.messages == ["2 rows had times outside the retention of panes 1m:5m, and are in no summary"]


def test_random_future_timestamps_open_a_bounded_number_of_panes():
    times = np.full(24_000, float(START))
    times[19::20] += YEAR + 60 * np.arange(1200)
    stream = sc.CoresetStream(1, 10, panes="1m:5m").update(np.ones((24_000, 1)), times=times)
    assert (stream.watermark, stream.late_count) == (START, 1200 - MAX_EARLY_PANES)
    assert stream.coreset().count == 24_000
