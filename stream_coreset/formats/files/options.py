"""The user's options for reading files."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from stream_coreset.schema.filters import Condition

DEFAULT_MAX_EXPANSION = 200


@dataclass(frozen=True)
class ReadOptions:
    """How to decode a file. The reader detects whatever is None."""

    columns: Sequence[str] | None = None
    array: str | None = None
    sheet: str | None = None
    delimiter: str | None = None
    header: bool | None = None
    skip: int | None = None
    decimal_comma: bool | None = None
    day_first: bool | None = None
    encoding: str | None = None
    packed_bits: bool = False
    max_expansion: int = DEFAULT_MAX_EXPANSION


@dataclass(frozen=True)
class ColumnRoles:
    """The columns that are not coordinates or features, and the rules that select and fill rows."""

    id_field: str | None = None
    weight_field: str | None = None
    time_field: str | None = None
    time_unit: str | None = None
    group_by: str | None = None
    filters: Sequence[Condition] = ()
    fill: Mapping[str, float] = field(default_factory=dict)
    since: float = -math.inf
    until: float = math.inf
    passthrough_columns: Sequence[str] = ()
    time_zone: str | None = None

    @property
    def reserved_columns(self) -> list[str]:
        """The id, weight, time and group columns."""
        names = (self.id_field, self.weight_field, self.time_field, self.group_by)
        return [name for name in names if name is not None]
