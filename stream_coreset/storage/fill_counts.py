"""How often each column had no value: in total, in each pane, and in the latest rows of a partition."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_coreset.periods import PaneCover, Tier, parse_pane_bounds
from stream_coreset.storage.history import Count

Masks = Mapping[str, NDArray[np.bool_]]
_T = TypeVar("_T")

WINDOW_ROW_COUNT = 100
_MIN_JUMP = 0.2
_JUMP_STANDARD_ERRORS = 5
# Keeps a manifest far below a broker's message size limit. The counts of the oldest panes go first.
_MAX_PANE_COUNTS = 20_000


class FillCounts(msgspec.Struct, frozen=True, omit_defaults=True):
    """One partition's counts of accepted rows that lack a value, by column. Independent of batching."""

    rows: Count = 0  # accepted since these counts began
    totals: dict[str, Count] = {}
    window: dict[str, Count] = {}  # in the rows since the last multiple of WINDOW_ROW_COUNT
    jumps: tuple[str, ...] = ()  # the columns whose share jumped in the last complete window
    panes: dict[str, dict[int, dict[int, Count]]] = {}  # by column, tier length and pane start
    truncated_until: float | None = None  # panes that start before this may have lost their counts

    def add_rows(self, row_count: int, missing: Masks) -> "FillCounts":
        """Return the counts after `row_count` more rows, of which `missing` marks those without a value."""
        if not (missing or self.window or self.jumps):
            return msgspec.structs.replace(self, rows=self.rows + row_count)
        totals, window, jumps = Counter(self.totals), Counter(self.window), self.jumps
        start = 0
        while start < row_count:
            stop = min(row_count, start + WINDOW_ROW_COUNT - (self.rows + start) % WINDOW_ROW_COUNT)
            for column, mask in missing.items():
                if count := int(np.count_nonzero(mask[start:stop])):
                    totals[column] += count
                    window[column] += count
            if (self.rows + stop) % WINDOW_ROW_COUNT == 0:
                earlier_row_count = self.rows + stop - WINDOW_ROW_COUNT
                jumps = tuple(
                    column
                    for column, count in sorted(window.items())
                    if _is_jump(count, totals[column] - count, earlier_row_count, column in jumps)
                )
                window = Counter()
            start = stop
        return msgspec.structs.replace(
            self, rows=self.rows + row_count, totals=dict(totals), window=dict(window), jumps=jumps
        )

    def add_pane_counts(
        self, missing: Masks, times: NDArray[np.float64], tiers: Sequence[Tier]
    ) -> "FillCounts":
        """Return the counts with the rows in `missing` added to the panes that contain their `times`."""
        panes = dict(self.panes)
        for column, mask in missing.items():
            sorted_times, previous = np.sort(times[mask]), self.panes.get(column, {})
            panes[column] = {
                tier.length: _count_by_pane(sorted_times, tier, previous.get(tier.length, {}))
                for tier in tiers
            }
        return msgspec.structs.replace(self, panes=panes)

    def expire_panes(self, tiers: Sequence[Tier], watermark: float) -> "FillCounts":
        """Return the counts without the panes that have expired, or that exceed the size limit."""
        first_starts: dict[int, float] = {tier.length: tier.get_retention_start(watermark) for tier in tiers}
        starts = [
            start
            for by_tier in self.panes.values()
            for length, counts in by_tier.items()
            for start in counts
            if start >= first_starts[length]
        ]
        truncated_until = self.truncated_until
        if len(starts) > _MAX_PANE_COUNTS:
            truncated_until = max(sorted(starts)[-_MAX_PANE_COUNTS] + 1, truncated_until or -math.inf)
            first_starts = {length: max(start, truncated_until) for length, start in first_starts.items()}
        panes = {
            column: {
                length: {start: count for start, count in counts.items() if start >= first_starts[length]}
                for length, counts in by_tier.items()
            }
            for column, by_tier in self.panes.items()
        }
        return msgspec.structs.replace(self, panes=panes, truncated_until=truncated_until)

    def rename_columns(self, names: Mapping[str, str]) -> "FillCounts":
        """Return the counts of only the columns in `names`, under the names that it maps them to."""

        def rename_keys(values: Mapping[str, _T]) -> dict[str, _T]:
            return {names[column]: value for column, value in values.items() if column in names}

        totals, panes = rename_keys(self.totals), rename_keys(self.panes)
        return msgspec.structs.replace(self, totals=totals, panes=panes, window={}, jumps=())

    def list_problems(self) -> list[str]:
        """Describe each jump. The text is constant while the jump lasts."""
        return [
            f"field {column!r:.80} is missing from far more rows than expected: was it renamed upstream?"
            for column in self.jumps
        ]


def sum_fill_counts(
    partitions: Iterable[FillCounts], tiers: Sequence[Tier], cover: PaneCover | None
) -> dict[str, int] | None:
    """Return the counts by column for a range of panes, or for all time. None if they were truncated."""
    totals = Counter[str]()
    for counts in partitions:
        if cover is None:
            totals.update(counts.totals)
        elif counts.truncated_until is not None and cover.since < counts.truncated_until:
            return None
        elif counts.panes:
            for name in cover.panes:
                start = int(parse_pane_bounds(name)[0])
                length = next(tier.length for tier in tiers if tier.format_pane_name(start) == name)
                totals.update(
                    {c: by_tier.get(length, {}).get(start, 0) for c, by_tier in counts.panes.items()}
                )
    return dict(+totals)


def _is_jump(count: int, earlier_count: int, earlier_row_count: int, was_jump: bool) -> bool:
    """Return whether a window's `count` of missing values is far above the share in all earlier rows."""
    if count == WINDOW_ROW_COUNT and (was_jump or earlier_count == earlier_row_count):
        return True  # a column that stays wholly absent must not become its own baseline
    if not earlier_row_count:
        return False
    baseline = earlier_count / earlier_row_count
    variance = baseline * (1 - baseline) * (1 / WINDOW_ROW_COUNT + 1 / earlier_row_count)
    return count / WINDOW_ROW_COUNT > baseline + max(_MIN_JUMP, _JUMP_STANDARD_ERRORS * math.sqrt(variance))


def _count_by_pane(sorted_times: NDArray[np.float64], tier: Tier, previous: dict[int, int]) -> dict[int, int]:
    counts, index = dict(previous), 0
    while index < len(sorted_times):
        start, end = tier.get_pane_bounds(float(sorted_times[index]))
        next_index = int(np.searchsorted(sorted_times, end))
        counts[start], index = counts.get(start, 0) + next_index - index, next_index
    return counts
