"""Pane tiers: the length, boundaries and retention of each size of pane."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from zoneinfo import ZoneInfo

from stream_coreset.errors import InvalidInput
from stream_coreset.periods.instants import format_duration, parse_duration
from stream_coreset.periods.zones import find_instants, load_time_zone, read_local_clock

MAX_PANES = 20_000
_HOUR = 3600
_OFFSET_REFERENCE_TIME = 1_735_689_600  # 2025-01-01


@dataclass(frozen=True)
class Tier:
    """Panes of `length` seconds, each retained for `retention` seconds after its end."""

    length: int
    retention: int

    def __str__(self) -> str:
        return f"{format_duration(self.length)}:{format_duration(self.retention)}"

    def get_pane_bounds(self, seconds: float) -> tuple[int, int]:
        """Return the start and the exclusive end of the pane that contains `seconds`."""
        start = math.floor(seconds) // self.length * self.length
        return start, start + self.length

    def floor_to_pane(self, seconds: float) -> int:
        return self.get_pane_bounds(seconds)[0]

    def ceil_to_pane(self, seconds: float) -> int:
        start, end = self.get_pane_bounds(seconds)
        return start if start == seconds else end

    def get_pane_end(self, seconds: float) -> int:
        return self.get_pane_bounds(seconds)[1]

    def get_retention_start(self, watermark: float) -> int:
        """Return the start of the oldest pane that is retained at `watermark`."""
        return self.floor_to_pane(self.floor_to_pane(watermark) - self.retention)

    def get_expiry_time(self, seconds: float) -> int:
        """Return the watermark at which the pane that contains `seconds` expires."""
        return self.ceil_to_pane(self.get_pane_end(seconds) + self.retention)

    def format_pane_name(self, seconds: float) -> str:
        """Return `length@start` for the pane that contains `seconds`."""
        start, end = self.get_pane_bounds(seconds)
        return f"{end - start}@{start}"


@dataclass(frozen=True)
class LocalTier(Tier):
    """Panes aligned to the clock of `zone`. One that spans a clock change is shorter or longer."""

    zone: ZoneInfo

    def get_pane_bounds(self, seconds: float) -> tuple[int, int]:
        if self.length >= _HOUR:
            return _find_local_bounds(self.zone, self.length, math.floor(seconds))
        # Clock changes are multiples of these lengths, so any one offset of the zone aligns them.
        phase = int(read_local_clock(self.zone, _OFFSET_REFERENCE_TIME)) - _OFFSET_REFERENCE_TIME
        start, end = super().get_pane_bounds(math.floor(seconds) + phase)
        return start - phase, end - phase


@lru_cache(4096)
def _find_local_bounds(zone: ZoneInfo, length: int, seconds: int) -> tuple[int, int]:
    index = int(read_local_clock(zone, seconds)) // length
    # A repeated hour gets an hourly pane of its own, and lengthens any longer pane.
    boundaries = [
        int(instant)
        for neighbour in range(index - 1, index + 4)
        for instant in find_instants(zone, neighbour * length)[: 2 if length == _HOUR else 1]
    ]
    return (
        max(boundary for boundary in boundaries if boundary <= seconds),
        min(boundary for boundary in boundaries if boundary > seconds),
    )


def normalize_panes(panes: Iterable[str] | str | None) -> tuple[str, ...]:
    """Return the `panes` argument in canonical spelling, shortest pane first."""
    entries = panes.split(",") if isinstance(panes, str) else [] if panes is None else panes
    if not isinstance(entries, Iterable):
        raise InvalidInput(f'panes must be a list such as ["1m:2h", "1h:30d"], not {panes!r:.60}')
    return tuple(map(str, sorted(map(_parse_tier, entries), key=lambda tier: tier.length)))


@lru_cache(64)
def parse_tiers(panes: tuple[str, ...], time_zone: str | None = None) -> tuple[Tier, ...]:
    """Parse normalized `panes`. Each pane lies within one pane of the next tier, which expires later."""
    tiers = tuple(map(_parse_tier, panes))
    for fine, coarse in pairwise(tiers):
        if coarse.length <= fine.length or coarse.length % fine.length or coarse.retention < fine.retention:
            raise InvalidInput(
                f"panes {fine} and {coarse} do not nest: a longer pane must be a multiple of a shorter one, "
                "and be kept at least as long"
            )
    if (pane_count := sum(tier.retention // tier.length for tier in tiers)) > MAX_PANES:
        raise InvalidInput(
            f"panes would keep {pane_count:,} panes, past the limit of {MAX_PANES:,}: add a coarser tier"
        )
    if time_zone is None:
        return tiers
    zone = load_time_zone(time_zone)
    if not tiers:
        raise InvalidInput("time_zone aligns panes, so it needs panes")
    for tier in tiers:
        if tier.length % _HOUR and _HOUR // 2 % tier.length:
            raise InvalidInput(f"with a time_zone, a pane must be whole hours or divide 30m, unlike {tier}")
    return tuple(LocalTier(tier.length, tier.retention, zone) for tier in tiers)


def parse_pane_bounds(name: str) -> tuple[float, float]:
    """Return the start and the exclusive end of the pane named `length@start`."""
    length, start = map(float, name.split("@"))
    return start, start + length


def _parse_tier(text: object) -> Tier:
    if not isinstance(text, str) or text.count(":") != 1:
        raise InvalidInput(f'each of panes must be LENGTH:RETENTION, like "1m:2h", not {text!r:.60}')
    length, retention = (parse_duration(f"each side of panes {text!r:.60}", side) for side in text.split(":"))
    if length % 1 or retention % length:
        raise InvalidInput(
            f"panes {text!r}: the length must be whole seconds, and the retention a whole number of panes"
        )
    return Tier(int(length), int(retention))
