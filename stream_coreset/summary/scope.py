"""The time range and columns that a coreset covers."""

from collections.abc import Sequence
from dataclasses import dataclass

from stream_coreset.errors import InvalidInput
from stream_coreset.periods import format_instant
from stream_coreset.schema.column_types import FeatureSchema
from stream_coreset.schema.columns import validate_column_names


@dataclass(frozen=True)
class CoresetScope:
    """`period` is (since, until), or None for all time. `as_of` is the reference time of decayed weights.

    `default_id_count` is set if the coreset covers a whole input whose rows got the ids 0, 1, 2 and so on.
    """

    period: tuple[float, float] | None = None
    as_of: float | None = None
    columns: tuple[str, ...] | None = None
    schema: FeatureSchema | None = None
    default_id_count: int = 0

    @classmethod
    def from_union(cls, scopes: Sequence["CoresetScope"]) -> "CoresetScope":
        as_of = max((scope.as_of for scope in scopes if scope.as_of is not None), default=None)
        bounds = [bound for scope in scopes for bound in scope.period or ()]
        if bounds and as_of is not None:
            raise InvalidInput(
                "a decayed coreset cannot be combined with that of a range, which is not decayed"
            )
        columns = next((scope.columns for scope in scopes if scope.columns), None)
        for scope in scopes:
            validate_column_names("the other's points", scope.columns, columns)
        schema = next((scope.schema for scope in scopes if scope.schema), None)
        period = (min(bounds), max(bounds)) if len(bounds) == 2 * len(scopes) else None
        return cls(period, as_of, columns, schema, sum(scope.default_id_count for scope in scopes))

    @property
    def period_suffix(self) -> str:
        return (
            f" from {format_instant(self.period[0])} to {format_instant(self.period[1])}"
            if self.period
            else ""
        )


ALL_TIME = CoresetScope()
