"""Builds record batches with no Python call per record, which would dominate a label worker's time."""

import time
from collections import deque
from collections.abc import Sequence
from itertools import count, repeat

import numpy as np
from aiokafka.producer.message_accumulator import BatchBuilder

_BATCH_BYTES = 2**18
_RECORD_OVERHEAD_BYTES = 24
_UNCOMPRESSED, _NO_SIZE_LIMIT = 0, 2**31 - 1


def build_batches(
    keys: Sequence[bytes | None], values: Sequence[bytes], last_headers: list[tuple[str, bytes]]
) -> list[BatchBuilder]:
    """Return transactional batches of these records. The last record gets `last_headers`.

    A batch of several records stays under 256 KiB.
    """
    sizes = np.fromiter(map(len, values), np.int64, len(values)) + _RECORD_OVERHEAD_BYTES
    sizes += np.array([len(key) if key else 0 for key in keys], np.int64)
    ends, timestamp = np.cumsum(sizes), int(time.time() * 1000)
    headers: list[list[tuple[str, bytes]]] = [[]] * (len(values) - 1) + [last_headers]
    batches, start = [], 0
    while start < len(values):
        stop = max(start + 1, int(np.searchsorted(ends, ends[start] - sizes[start] + _BATCH_BYTES)))
        batch = BatchBuilder(_NO_SIZE_LIMIT, _UNCOMPRESSED, is_transactional=True)
        columns = keys[start:stop], values[start:stop], headers[start:stop]
        deque(map(batch._builder.append, count(), repeat(timestamp), *columns), maxlen=0)
        batch._relative_offset = stop - start
        batch.close()
        batches.append(batch)
        start = stop
    return batches
