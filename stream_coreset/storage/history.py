"""The operations that were applied to a live stream, and the inputs that its rows came from."""

from typing import Annotated

import msgspec

Count = Annotated[int, msgspec.Meta(ge=0)]


class StreamEvent(msgspec.Struct, frozen=True):
    """One operation: "erase", "import", "change" or "move". `detail` holds no row's id, group or values."""

    kind: str
    time: Annotated[float, msgspec.Meta(ge=0, le=2**37)]  # Unix seconds
    detail: str


class OffsetRange(msgspec.Struct, frozen=True):
    """The offsets from `start` to just before `end` of one input partition."""

    topic: str
    topic_id: str
    partition: Count
    start: Count
    end: Count


class Provenance(msgspec.Struct, frozen=True):
    """Inputs that a summary has counted: offsets of topics, and digests of imported files."""

    ranges: tuple[OffsetRange, ...] = ()
    digests: tuple[str, ...] = ()

    def merge(self, other: "Provenance") -> "Provenance":
        return Provenance(self.ranges + other.ranges, self.digests + other.digests)

    def describe_overlap(self, other: "Provenance") -> str | None:
        """Describe one input that both have counted, or return None."""
        if not set(self.digests).isdisjoint(other.digests):
            return "a file that was imported into both"
        ranges_by_partition: dict[tuple[str, int], list[OffsetRange]] = {}
        for offsets in self.ranges:
            ranges_by_partition.setdefault((offsets.topic_id, offsets.partition), []).append(offsets)
        for offsets in other.ranges:
            for counted in ranges_by_partition.get((offsets.topic_id, offsets.partition), ()):
                start, end = max(offsets.start, counted.start), min(offsets.end, counted.end)
                if start < end:
                    return f"offsets {start:,} to {end - 1:,} of {offsets.topic}[{offsets.partition}]"
        return None
