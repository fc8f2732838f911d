"""The rows that named a new group while a stream had `max_groups` groups."""

from typing import Annotated

import msgspec

from stream_coreset.periods import PaneCover


class Overflow(msgspec.Struct, frozen=True):
    """`count` rows that are in no group's summary. `newest` is their latest time, if rows have times."""

    count: Annotated[int, msgspec.Meta(ge=0)] = 0
    newest: float | None = None

    def __add__(self, other: "Overflow") -> "Overflow":
        times = [seconds for seconds in (self.newest, other.newest) if seconds is not None]
        return Overflow(self.count + other.count, max(times, default=None))

    def describe_missing_rows(self, group: str, cover: PaneCover | None) -> str | None:
        """Return a message if these rows, which may belong to `group`, can lie in the range `cover`."""
        if not self.count or (cover and self.newest is not None and self.newest < cover.since):
            return None
        return (
            f"group {group!r:.80} may lack up to {self.count:,} rows that arrived while max_groups was "
            "reached, and count only in the overall summary"
        )
