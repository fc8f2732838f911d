"""Bounds on a stream's given and default integer ids, which must not overlap."""

from typing import NamedTuple, Self

from stream_coreset.errors import InvalidInput
from stream_coreset.schema.ids import Ids, LazyIds

# The lowest and the highest id, or None without any.
Bounds = tuple[int, int] | None


class IdBounds(NamedTuple):
    """The bounds of the ids of a stream's first `row_count` rows. Any later row has a default id."""

    given: Bounds = None
    default: Bounds = None
    row_count: int = 0

    def add_default_ids(self, next_id: int) -> Self:
        """Include the default ids below `next_id`. Raises `InvalidInput` if one may be a given id."""
        if next_id <= self.row_count:
            return self
        _check_disjoint(self.given, added := (self.row_count, next_id - 1))
        return self._replace(default=_unite(self.default, added), row_count=next_id)

    def add_given_ids(self, ids: Ids) -> Self:
        """Include the integers in `ids`. Raises `InvalidInput` if one may be a default id."""
        if isinstance(ids, LazyIds):  # from a caller, only text is lazy
            return self
        if ids.dtype == object:
            ids = ids[[not isinstance(value, str) for value in ids]]
        if not len(ids):
            return self
        _check_disjoint(added := (int(ids.min()), int(ids.max())), self.default)
        return self._replace(given=_unite(self.given, added))

    def merge(self, other: Self, id_offset: int) -> Self:
        """Include `other`, whose default ids rise by `id_offset`. Raises `InvalidInput` for an overlap."""
        default = other.default and (other.default[0] + id_offset, other.default[1] + id_offset)
        for first, second in ((self.given, default), (other.given, self.default), (self.default, default)):
            _check_disjoint(first, second)
        row_count = self.row_count + other.row_count
        return type(self)(_unite(self.given, other.given), _unite(self.default, default), row_count)


def _unite(first: Bounds, second: Bounds) -> Bounds:
    return (min(first[0], second[0]), max(first[1], second[1])) if first and second else first or second


def _check_disjoint(ids: Bounds, default_ids: Bounds) -> None:
    if ids and default_ids and ids[0] <= default_ids[1] and default_ids[0] <= ids[1]:
        raise InvalidInput(
            f"the ids {ids[0]} to {ids[1]} overlap the default ids {default_ids[0]} to {default_ids[1]}, "
            "so one id could name two rows: pass ids= for every row or for none, or use text ids"
        )
