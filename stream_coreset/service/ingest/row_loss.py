"""Status problems for valid rows that are missing from panes or groups."""

import time

from stream_coreset.service.ingest.changelog import Stream, get_overflow
from stream_coreset.summary.groups import get_overall_stream

_PROBLEM_SECONDS = 60

_LATE_PROBLEM = "rows are arriving outside the retention of every pane, and are in no summary"
_UNGROUPED_PROBLEM = "--max-groups is reached, so rows of new groups count only in the overall summary"


class RowLossMonitor:
    """Reports a problem for a minute after its counter last increased."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._counts = self._read_counts()
        self._deadlines: dict[str, float] = {}

    def list_problems(self) -> list[str]:
        previous, self._counts, now = self._counts, self._read_counts(), time.monotonic()
        for problem, count in self._counts.items():
            if count > previous[problem]:
                self._deadlines[problem] = now + _PROBLEM_SECONDS
        return [problem for problem, deadline in self._deadlines.items() if now < deadline]

    def _read_counts(self) -> dict[str, int]:
        # With an all-time summary a late row is still counted, and no retained pane lacks it.
        lost_count = 0 if self._stream.settings.all_time else get_overall_stream(self._stream).late_count
        return {_LATE_PROBLEM: lost_count, _UNGROUPED_PROBLEM: get_overflow(self._stream).count}
