"""Reported costs and radii must hold on the stream, not only on the rows that were fitted."""

import numpy as np
import pytest

import stream_coreset as sc
from tests.support import reference

POINTS = np.random.default_rng(0).normal(size=(60_000, 2))


@pytest.fixture(scope="module")
def coreset():
    return sc.CoresetStream(10, seed=0).update(POINTS).coreset()


@pytest.mark.parametrize(
    ("k", "algorithm"), [(10, "auto"), (50, "auto"), (200, "auto"), (100, "local-search++")]
)
def test_cost_and_radii_hold_on_the_stream(coreset, k, algorithm):
    solution = coreset.solve(k, algorithm)
    distances = reference.compute_distances(POINTS[::3], solution.centers)
    true_cost = 3 * (distances.min(axis=1) ** 2).sum()
    assert solution.cost == pytest.approx(true_cost, rel=0.08)
    assert solution.costs.sum() == pytest.approx(solution.cost)
    assert true_cost <= solution.cost_estimate.high
    assert 0.86 <= (distances.min(axis=1) <= solution.radii[distances.argmin(axis=1)]).mean() <= 0.94
    assert coreset.cost(solution).value == coreset.describe(solution).cost == pytest.approx(solution.cost)


def test_rows_that_only_an_earlier_stage_sampled_are_corrected_too():
    points = np.random.default_rng(0).normal(size=(60_000, 100))
    coreset = sc.CoresetStream(10, seed=0).update(points).coreset()
    assert (coreset.strata == 0).mean() > 0.1
    solution = coreset.solve(200)
    assert solution.cost == pytest.approx(reference.compute_cost(points, solution.centers), rel=0.04)


def test_too_many_centres_are_refused_with_the_size_needed(coreset):
    for call in (lambda: coreset.solve(1000), lambda: sc.compare(coreset, coreset, 1000)):
        with pytest.raises(sc.InvalidInput, match=r"k=200 or less.*size=10,000"):
            call()
    with pytest.raises(sc.InvalidInput, match="size=3,000"):
        coreset.solve(range(100, 301, 100))


def test_an_exact_coreset_allows_any_k_and_is_reported_as_exact(coreset):
    solution = sc.build_coreset(POINTS[:300], 10).solve(150)
    assert solution.cost == pytest.approx(reference.compute_cost(POINTS[:300], solution.centers))
    assert "(exact)" in repr(solution)
    assert "95%" in repr(coreset.solve())


def test_a_subsample_for_a_time_limit_reports_an_interval_that_holds(monkeypatch):
    monkeypatch.setattr("stream_coreset.summary.solving.count_affordable_rows", lambda *_: 400)
    exact = sc.build_coreset(POINTS[:2000], 10)
    solution = exact.solve(20, time_limit=60)
    true_cost = reference.compute_cost(POINTS[:2000], solution.centers)
    assert solution.cost_estimate.low < true_cost < solution.cost_estimate.high
    assert solution.weights.sum() == pytest.approx(2000)


def test_a_time_limit_too_short_to_search_reports_the_cost_of_random_centres(coreset, monkeypatch):
    monkeypatch.setattr("stream_coreset.summary.solving.count_affordable_rows", lambda _, k, __: k)
    covered_count, radius_shares = 0, []
    for seed in range(40):
        solution = coreset.solve(150, seed=seed, time_limit=60)
        labels, distances = solution.assign(POINTS)
        assert len(solution.ids) == 150
        covered_count += solution.cost_estimate.low < (distances**2).sum() < solution.cost_estimate.high
        radius_shares.append((distances <= solution.radii[labels]).mean())
    assert covered_count >= 36  # 38 are expected of a 95% interval
    assert np.mean(radius_shares) == pytest.approx(0.9, abs=0.06)


def test_an_expired_time_limit_still_gives_a_curve_and_a_comparison(coreset):
    assert coreset.solve(range(2, 50), time_limit=0).curve.ks.tolist() == [2]
    assert sc.compare(coreset, coreset, time_limit=0).changes == []
