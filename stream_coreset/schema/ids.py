"""Row ids. A summary keeps few rows, so ids are materialised on demand."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Annotated, Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_coreset.errors import InvalidInput
from stream_coreset.schema.labels import is_valid_text
from stream_coreset.settings import MAX_ID_LENGTH

Indices = NDArray[np.integer[Any]]
Id = (
    Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
    | Annotated[str, msgspec.Meta(max_length=MAX_ID_LENGTH)]
)


class TextSlices(NamedTuple):
    """Texts that are slices of one string."""

    text: str
    starts: NDArray[np.intp]
    stops: NDArray[np.intp]

    @classmethod
    def from_texts(cls, texts: Sequence[str]) -> Self:
        lengths = np.fromiter(map(len, texts), np.intp, len(texts))
        stops = lengths.cumsum()
        return cls("".join(texts), stops - lengths, stops)


class LazyIds(ABC):
    """The validated ids of a batch."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Indices) -> NDArray[Any]:
        """Return the ids at `rows`, as int64, or as objects if any is a string."""

    def to_integers_or_texts(self) -> NDArray[np.int64] | TextSlices:
        """Return all the ids in a form that can be hashed at once."""
        return to_integers_or_texts(self.take(np.arange(len(self))))


Ids = NDArray[Any] | LazyIds


@dataclass(frozen=True, eq=False)
class IdSubset(LazyIds):
    """The ids of `source` at the indices `rows`."""

    source: Ids
    rows: Indices | range

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Indices) -> NDArray[Any]:
        return self.source.take(
            rows + self.rows.start if isinstance(self.rows, range) else self.rows.take(rows)
        )


def to_integers_or_texts(ids: Ids) -> NDArray[np.int64] | TextSlices:
    """Return `ids` as int64 or, if any is a string, as the text of each."""
    if isinstance(ids, LazyIds):
        return ids.to_integers_or_texts()
    return (
        TextSlices.from_texts(list(map(str, ids.tolist()))) if ids.dtype == object else ids.astype(np.int64)
    )


def validate_id(value: object) -> int | str:
    """Return `value` as a Python integer or string. Raises `InvalidInput` if it cannot be an id."""
    if isinstance(value, str) and len(value) <= MAX_ID_LENGTH and is_valid_text(value):
        return str(value)
    if isinstance(value, Integral) and not isinstance(value, bool) and -(2**63) <= int(value) < 2**63:
        return int(value)
    raise InvalidInput(
        f"ids must be signed 64-bit integers or valid strings of at most {MAX_ID_LENGTH} characters, "
        f"not {value!r:.60}"
    )
