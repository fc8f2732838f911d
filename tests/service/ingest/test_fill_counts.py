import numpy as np
import pytest

from stream_coreset.periods import PaneCover, parse_tiers
from stream_coreset.storage import fill_counts
from stream_coreset.storage.fill_counts import FillCounts, sum_fill_counts
from tests.support.partition import InMemoryPartition, build_messages

PANES = "1m:10m", "1h:1d"


def create_partition():
    layout = {"fields": ("x", "speed"), "fill": {"speed": 0}, "time_field": "at", "time_unit": "s"}
    return InMemoryPartition(dimensions=2, format="json", panes=PANES, **layout)


def generate_records(start, stop, name="speed"):
    """One row a second. Every tenth lacks the speed."""
    return [{"x": 1, "at": index} | ({name: 5} if index % 10 else {}) for index in range(start, stop)]


def test_a_renamed_field_is_a_problem_until_it_returns():
    partition = create_partition()
    partition.ingest_messages(build_messages(generate_records(0, 300)))
    assert partition.commit_checkpoint().manifest.problems == []
    for start, stop in ((300, 400), (400, 9000)):
        partition.ingest_messages(build_messages(generate_records(start, stop, "velocity")))
        (problem,) = partition.commit_checkpoint().manifest.problems
        assert "'speed' is missing" in problem
        partition.restart_from_checkpoint()
    partition.ingest_messages(build_messages(generate_records(9000, 9100)))
    assert partition.commit_checkpoint().manifest.problems == []


def test_fills_are_counted_by_column_and_time_range():
    partition = create_partition()
    partition.ingest_messages(
        build_messages(generate_records(0, 3600) + generate_records(3600, 3720, "velocity"))
    )
    counts = partition.commit_checkpoint().manifest.progress.fills

    def count_range(*panes):
        return sum_fill_counts(
            [counts, counts], parse_tiers(PANES), PaneCover(0, 0, panes) if panes else None
        )

    assert count_range() == {"speed": 2 * (360 + 120)}
    assert count_range("3600@0") == {"speed": 2 * 360}
    assert count_range("60@3540", "60@3600") == {"speed": 2 * (6 + 60)}
    assert len(counts.panes["speed"][60]) <= 12


def test_counts_beyond_the_size_limit_are_unknown_rather_than_zero(monkeypatch):
    monkeypatch.setattr(fill_counts, "_MAX_PANE_COUNTS", 4)
    tiers, times = parse_tiers(("1m:1h",)), np.arange(10) * 60.0
    counts = FillCounts().add_pane_counts({"x": np.ones(10, bool)}, times, tiers).expire_panes(tiers, 540)
    assert sum_fill_counts([counts], tiers, PaneCover(0, 60, ("60@0",))) is None
    assert sum_fill_counts([counts], tiers, PaneCover(540, 600, ("60@540",))) == {"x": 1}


@pytest.mark.parametrize("share", [0.001, 0.15, 0.5, 0.9])
def test_a_steady_share_is_no_jump_however_rows_are_batched(share):
    random = np.random.default_rng(0)
    missing, counts = random.random(50_000) < share, FillCounts()
    for mask in np.split(missing, np.sort(random.integers(0, len(missing), 500))):
        counts = counts.add_rows(len(mask), {"x": mask} if mask.any() else {})
        assert counts.jumps == ()
    assert counts == FillCounts().add_rows(len(missing), {"x": missing})
    assert counts.totals == {"x": missing.sum()}
