"""Input in types narrower than float32, which is converted a few rows at a time."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.jit import Floats

_CHUNK_VALUES = 2**21
# Narrower rows are cheap to convert at once.
_MIN_DIMENSIONS = 8


class PackedBits:
    """Binary vectors with eight columns in each byte, as `numpy.packbits(..., axis=1)` gives.

    Pass it wherever points go. Use `metric="hamming"`, or the default metric for faster, fractional centres:
    the squared Euclidean distance of binary vectors is their Hamming distance.

    Args:
        packed: an integer array of shape (rows, words), whose bytes are read in memory order.

    Raises:
        InvalidInput: if `packed` has another shape or type.
    """

    def __init__(self, packed: ArrayLike) -> None:
        array = np.asarray(packed)
        if array.ndim != 2 or array.dtype.kind not in "iu":
            raise InvalidInput(f"packed must be an integer matrix, not {array.dtype} of shape {array.shape}")
        self._bytes = np.ascontiguousarray(array).view(np.uint8)
        self.shape = len(array), 8 * self._bytes.shape[1]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> "PackedBits":
        return PackedBits(self._bytes[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.unpackbits(self._bytes, axis=1).astype(dtype or np.uint8, copy=False)


def split_compact_rows(values: Any) -> list[range]:
    """Return the row ranges in which to convert a large narrow matrix, or none for any other input."""
    is_narrow = isinstance(values, np.ndarray) and values.itemsize <= 2 and not np.ma.isMaskedArray(values)
    if is_narrow and (values.dtype.kind not in "biuf" and values.dtype.name != "bfloat16"):
        return []
    if not (is_narrow or isinstance(values, PackedBits)) or len(values.shape) != 2:
        return []
    count, dimensions = values.shape
    if dimensions < _MIN_DIMENSIONS or count * dimensions <= _CHUNK_VALUES:
        return []
    step = 1 + _CHUNK_VALUES // dimensions
    return [range(start, min(start + step, count)) for start in range(0, count, step)]


def compute_compact_peaks(values: Any, ranges: list[range]) -> Floats:
    """Return for each row a magnitude that is NaN, infinite or zero exactly if its largest magnitude is."""
    array = values._bytes if isinstance(values, PackedBits) else values
    if array.dtype.kind in "biu":
        return np.asarray(array.any(axis=1), np.float64)
    # Without the sign, the bit patterns of 16-bit floats are ordered by magnitude, with NaN last.
    bits = array.view(np.dtype(np.uint16).newbyteorder(array.dtype.byteorder))
    peaks = np.concatenate([(bits[rows.start : rows.stop] & 0x7FFF).max(axis=1) for rows in ranges])
    with np.errstate(invalid="ignore"):
        return peaks.view(array.dtype.type).astype(np.float64)
