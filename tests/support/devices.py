"""Rows of fast and slow groups, and a row log small enough that a few thousand of them reach every path."""

from typing import NamedTuple

import numpy as np
import pytest

from stream_coreset.summary.grouping import promotion, row_log

PANES = "10s:1m,1m:4m"
STREAM_OPTIONS = {
    "plain": {},
    "panes": {"panes": PANES},
    "expiring": {"panes": PANES, "all_time": False},
    "decayed": {"panes": PANES, "half_life": 60},
}
with_each_kind_of_stream = pytest.mark.parametrize("options", STREAM_OPTIONS.values(), ids=STREAM_OPTIONS)


class Readings(NamedTuple):
    points: np.ndarray
    groups: np.ndarray
    times: np.ndarray


@pytest.fixture
def small_log(monkeypatch):
    monkeypatch.setattr(promotion, "CHECK_INTERVAL_ROWS", 100)
    monkeypatch.setattr(promotion, "MIN_PANE_ROWS", 12)
    monkeypatch.setattr(row_log, "_MIN_CHUNK_ROWS", 16)
    monkeypatch.setattr(row_log, "_SMALL_CHUNK_DIVISOR", 1)
    monkeypatch.setattr(row_log, "_MAX_MERGED_CHUNKS", 4)
    monkeypatch.setattr(row_log, "_MAX_CHUNK_ROWS", 200)


def generate_readings(row_count=3000, seed=0) -> Readings:
    """Return ten minutes of six groups, the fastest 50 times as fast as the slowest. A tenth is late."""
    rng, shares = np.random.default_rng(seed), np.geomspace(1, 50, 6)
    groups = rng.choice(list("abcdef"), row_count, p=shares / shares.sum())
    delays = rng.choice([0, 25, 100, 400], row_count, p=[0.9, 0.04, 0.03, 0.03])
    return Readings(rng.normal(size=(row_count, 2)), groups, 600 + np.linspace(0, 595, row_count) - delays)
