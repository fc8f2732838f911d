"""The packed form of a points message, and the size limits of all forms."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_coreset.storage.arrays import pack_matrix
from stream_coreset.storage.chunks import MAX_CHUNK_BYTES

MAX_PACKED_BYTES = 16 * 2**20
# Lower, because each number of the other forms becomes a Python object on its way in.
MAX_UNPACKED_BYTES = 4 * 2**20
# For a decompressed record batch. Each record of a larger one gets the marker as its value.
MAX_BATCH_BYTES = 128 * 2**20
OVERSIZED_BATCH_MARKER = b"\xc1 a compressed batch that was not expanded"


def pack_points(
    points: NDArray[Any],
    weights: NDArray[Any] | None = None,
    times: NDArray[Any] | None = None,
    ids: Sequence[int | str] | None = None,
) -> bytes:
    """Encode one packed message from a float32 or float64 array of shape (n, d)."""
    message: dict[str, Any] = dict(pack_matrix(points))
    for name, column in (("weights", weights), ("times", times)):
        if column is not None:
            message[name] = np.asarray(column, dtype="<f8").tobytes()
    if ids is not None:
        message["ids"] = ids
    return msgspec.msgpack.encode(message)


def pack_messages(
    points: NDArray[Any],
    weights: NDArray[Any] | None = None,
    times: NDArray[Any] | None = None,
    ids: Sequence[int | str] | None = None,
) -> Iterator[bytes]:
    """Encode packed messages that each fit a broker's default size limit."""
    max_id_bytes = 0 if ids is None else max((len(str(name).encode()) + 3 for name in ids), default=0)
    row_bytes = points.shape[1] * points.itemsize + 8 * (weights is not None) + 8 * (times is not None)
    rows_per_message = max(1, MAX_CHUNK_BYTES // (row_bytes + max_id_bytes))
    for start in range(0, len(points), rows_per_message):
        rows = slice(start, start + rows_per_message)
        yield pack_points(
            points[rows],
            None if weights is None else weights[rows],
            None if times is None else times[rows],
            None if ids is None else ids[rows],
        )
