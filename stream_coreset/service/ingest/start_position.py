"""Where a new, restored or moved stream starts to read its topic."""

from typing import Literal, NamedTuple

from stream_coreset.errors import InvalidInput
from stream_coreset.periods import parse_instant

START_OPTIONS = "--from-start, --from-end, --from-time or --from-offsets"


class StartPosition(NamedTuple):
    """`option` is the command-line text that gave the position."""

    kind: Literal["start", "end", "time", "offsets"]
    option: str
    time: float = 0.0
    offsets: tuple[tuple[int, int], ...] = ()  # (partition, offset)


FROM_START = StartPosition("start", "--from-start")
FROM_END = StartPosition("end", "--from-end")


def parse_start_position(
    from_start: bool, from_end: bool, from_time: str | None, from_offsets: str | None
) -> StartPosition | None:
    """Return the position that the options of `ingest` give, or None if none is set."""
    if from_start + from_end + (from_time is not None) + (from_offsets is not None) > 1:
        raise InvalidInput(f"give only one of {START_OPTIONS}")
    if from_time is not None:
        return StartPosition("time", f"--from-time {from_time}", parse_instant("--from-time", from_time))
    if from_offsets is not None:
        try:
            pairs = (item.split(":") for item in from_offsets.split(","))
            offsets = tuple(sorted((int(partition), int(offset)) for partition, offset in pairs))
        except ValueError:
            raise InvalidInput(
                f"--from-offsets needs PARTITION:OFFSET pairs, as 0:120,1:95, not {from_offsets!r:.80}"
            ) from None
        return StartPosition("offsets", f"--from-offsets {from_offsets}", offsets=offsets)
    return FROM_START if from_start else FROM_END if from_end else None
