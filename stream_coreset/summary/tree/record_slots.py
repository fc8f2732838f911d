"""Slot-addressed storage for the raw records of a leaf."""

import numpy as np

from stream_coreset.geometry.jit import Indices
from stream_coreset.summary.records import RawRecords, concatenate_records

_MAX_PENDING_WRITES = 64


class RecordSlots:
    """The record of each slot of a leaf. Frames are immutable, so writes are logged and compacted later.

    The slots in use are always 0 to n - 1.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._slots: list[Indices] = []
        self._records: list[RawRecords] = []

    def write_records(self, slots: Indices, records: RawRecords) -> None:
        """Store each row of `records` in the corresponding one of the distinct `slots`."""
        self._slots.append(slots.copy())
        self._records.append(records)
        if len(self._slots) > _MAX_PENDING_WRITES or sum(map(len, self._slots)) > 2 * self._capacity:
            self.get_records()

    def get_records(self) -> RawRecords | None:
        """Compact the log and return the records in slot order, or None if nothing was written."""
        if (logged := concatenate_records(self._records)) is None:
            return None
        slots = np.concatenate(self._slots)
        if not np.array_equal(slots, np.arange(len(slots))):
            last_writes = np.zeros(slots.max() + 1, np.int64)
            np.maximum.at(last_writes, slots, np.arange(len(slots)))
            logged = logged[last_writes]
        self._slots, self._records = [np.arange(len(logged))], [logged]
        return logged
