"""Arrays in msgpack.

A vector is raw bytes. A matrix is `{"dtype": "<f4" or "<f8", "shape": [n, d], "data": bytes}`, in C order.
"""

from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_coreset.errors import CoresetError, InvalidInput
from stream_coreset.storage.envelope import check_integrity

_Length = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class StoredMatrix(msgspec.Struct):
    dtype: Literal["<f4", "<f8"]
    shape: tuple[_Length, _Length]
    data: bytes


class StoredPoints(StoredMatrix):
    """A matrix, or with `offsets` (<i8) and `columns` (<i4) a CSR matrix whose values are in `data`."""

    offsets: bytes | None = None
    columns: bytes = b""


def pack_matrix(array: NDArray[Any]) -> dict[str, Any]:
    dtype = "<f4" if array.dtype == np.float32 else "<f8"
    return {"dtype": dtype, "shape": list(array.shape), "data": array.astype(dtype, copy=False).tobytes()}


def unpack_matrix(matrix: StoredMatrix) -> NDArray[np.floating[Any]]:
    """Return a read-only view of the bytes. The shape is checked against their length, never allocated."""
    rows, columns = matrix.shape
    expected_bytes = rows * columns * np.dtype(matrix.dtype).itemsize
    if expected_bytes != len(matrix.data):
        raise InvalidInput(
            f"shape [{rows}, {columns}] of {matrix.dtype} needs {expected_bytes:,} bytes, "
            f"but data has {len(matrix.data):,}"
        )
    return np.frombuffer(matrix.data, matrix.dtype).reshape(rows, columns)


def pack_stored_points(points: NDArray[Any]) -> dict[str, Any]:
    """Pack `points` as float32 if that is exact, else as float64."""
    if hasattr(points, "to_csr"):  # `SparseRows`, whose module would import numba
        csr = points.to_csr()
        indices = {"offsets": pack_vector(csr.indptr, "<i8"), "columns": pack_vector(csr.indices, "<i4")}
        stored = {"dtype": "<f8", "shape": list(csr.shape), "data": pack_vector(csr.data), **indices}
        return stored if len(points) else pack_matrix(np.empty(csr.shape, np.float32))
    if points.dtype == np.float32:
        return pack_matrix(points)
    with np.errstate(over="ignore"):
        # The first row rules out float32 for most data, which avoids a copy.
        is_exact = all(
            np.array_equal(part.astype(np.float32), part, equal_nan=True) for part in (points[:1], points)
        )
    return pack_matrix(points.astype(np.float32) if is_exact else points)


def unpack_sparse(stored: StoredPoints) -> Any:
    """Return a scipy CSR array, after checking every index."""
    try:
        from scipy import sparse
    except ImportError:
        raise CoresetError('the summary has sparse rows, which need scipy: pip install ".[sparse]"') from None

    (row_count, width), values = stored.shape, unpack_vector(stored.data, None, stored.dtype)
    offsets = unpack_vector(stored.offsets or b"", row_count + 1, "<i8")
    columns = unpack_vector(stored.columns, len(values), "<i4")
    is_ordered = offsets[0] == 0 and offsets[-1] == len(values) and (offsets[1:] >= offsets[:-1]).all()
    check_integrity(
        is_ordered and ((columns >= 0) & (columns < width)).all(), "a sparse index is out of range"
    )
    return sparse.csr_array((values, columns, offsets), stored.shape)


def pack_vector(values: NDArray[Any], dtype: str = "<f8") -> bytes:
    return values.astype(dtype, copy=False).tobytes()


def unpack_vector(data: bytes, count: int | None = None, dtype: str = "<f8") -> NDArray[Any]:
    length, remainder = divmod(len(data), np.dtype(dtype).itemsize)
    check_integrity(remainder == 0 and count in (None, length), "an array has the wrong length")
    return np.frombuffer(data, dtype).copy()
