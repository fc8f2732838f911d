"""A buffer for dicts that arrive one at a time: a pass through the row pipeline costs a millisecond."""

import time
from collections.abc import Iterable
from typing import Any

from stream_coreset.schema.column_types import FeatureSchema
from stream_coreset.settings import MAX_MAGNITUDE

_NUMBER_TYPES = (float, int, bool)


class RecordBuffer:
    """Holds copies of up to `capacity` dicts that have `keys`, and their arrival times.

    It accepts only flat dicts that are certain to be valid under `schema`, and have None for `null_keys`.
    Any other goes through the row pipeline at once, which decides and reports the error.
    """

    def __init__(
        self, schema: FeatureSchema, keys: frozenset[str], capacity: int, null_keys: Iterable[str]
    ) -> None:
        stored_types = schema.stored_types
        self._stored_types = {key: stored_types.get(key) for key in keys} | dict.fromkeys(null_keys, "null")
        self._capacity = capacity if stored_types.keys() <= keys else 0
        self.records: list[dict[str, Any]] = []
        self.times: list[float] = []

    @property
    def row_count(self) -> int:
        return len(self.records)

    def try_append_point(self, record: Any) -> bool:
        """Append `record` and return True, or change nothing and return False."""
        stored_types = self._stored_types
        if type(record) is not dict or len(self.records) >= self._capacity:
            return False
        if record.keys() != stored_types.keys():
            return False
        for key, value in record.items():
            if type(value) in _NUMBER_TYPES:
                is_valid = stored_types[key] in ("number", None) and abs(value) <= MAX_MAGNITUDE
            elif type(value) is str:
                is_valid = stored_types[key] in ("text", None) and value.isprintable()
            else:
                is_valid = value is None
            if not is_valid:
                return False
        self.records.append(record.copy())
        self.times.append(time.time())
        return True
