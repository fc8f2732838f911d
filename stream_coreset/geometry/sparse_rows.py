"""Sparse points, in a container that supports the array operations that samplers and trees use."""

from itertools import pairwise
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from stream_coreset.geometry.jit import Floats

_ENTRY = np.dtype([("column", "<i4"), ("value", "<f8")])


class SparseRows:
    """A float64 matrix with one `bytes` object of (column, value) entries for each row.

    Unlike CSR, that lets a leaf overwrite single rows, and makes slices views. Entries are sorted and
    nonzero, so equal rows have equal bytes. Dense rows that are combined with sparse ones become sparse.
    """

    ndim, dtype, itemsize = 2, np.dtype(np.float64), 8

    def __init__(self, packed: NDArray[np.object_], dimensions: int) -> None:
        self._packed, self.shape = packed, (len(packed), dimensions)

    @classmethod
    def from_matrix(cls, matrix: Any) -> "SparseRows":
        """Convert a scipy sparse matrix or a dense array, which is left unchanged."""
        if isinstance(matrix, SparseRows):
            return matrix
        from scipy import sparse

        csr = sparse.csr_array(matrix, dtype=np.float64, copy=True)
        csr.sum_duplicates()
        csr.eliminate_zeros()
        entries = np.empty(csr.nnz, _ENTRY)
        entries["column"], entries["value"] = csr.indices, csr.data
        data, offsets = entries.tobytes(), (csr.indptr.astype(np.int64) * _ENTRY.itemsize).tolist()
        rows = (data[start:stop] for start, stop in pairwise(offsets))
        return cls(np.fromiter(rows, object, csr.shape[0]), csr.shape[1])

    def to_csr(self) -> Any:
        from scipy import sparse

        rows = self._packed.tolist()
        entries = np.frombuffer(b"".join(rows), _ENTRY)
        offsets = np.zeros(len(rows) + 1, np.int32 if len(entries) < 2**31 else np.int64)
        np.cumsum(np.fromiter(map(len, rows), np.int64, len(rows)) // _ENTRY.itemsize, out=offsets[1:])
        return sparse.csr_array((entries["value"].copy(), entries["column"].copy(), offsets), self.shape)

    def compute_row_peaks(self) -> Floats:
        """Return each row's largest magnitude, or NaN if it has one."""
        csr, peaks = self.to_csr(), np.zeros(len(self))
        is_filled = np.diff(csr.indptr) > 0
        peaks[is_filled] = np.maximum.reduceat(np.abs(csr.data), csr.indptr[:-1][is_filled])
        return peaks

    @property
    def nbytes(self) -> int:
        return sum(map(len, self._packed.tolist()))

    @property
    def size(self) -> int:
        """The number of stored values, as in scipy."""
        return self.nbytes // _ENTRY.itemsize

    def __len__(self) -> int:
        return len(self._packed)

    def __getitem__(self, rows: Any) -> "SparseRows":
        return SparseRows(self._packed[rows], self.shape[1])

    def __setitem__(self, rows: Any, values: Any) -> None:
        self._packed[rows] = SparseRows.from_matrix(values)._packed

    def __ne__(self, other: Any) -> Any:
        """Compare row by row."""
        return self._packed != SparseRows.from_matrix(other)._packed

    def take(self, rows: Any, axis: int = 0) -> "SparseRows":
        return self[rows]

    def view(self) -> "SparseRows":
        return self[:]

    def setflags(self, write: bool) -> None:
        self._packed.setflags(write=write)

    def __array_function__(self, function: Any, _types: Any, arguments: Any, options: Any) -> Any:
        if function is np.concatenate:
            parts = [SparseRows.from_matrix(part)._packed for part in arguments[0] if len(part)]
            return SparseRows(np.concatenate([self._packed[:0], *parts]), self.shape[1])
        if function is np.zeros_like:
            row_count = options["shape"][0]
            return SparseRows(np.full(row_count, b"", object), self.shape[1])
        return NotImplemented


def is_sparse(points: Any) -> bool:
    return isinstance(points, SparseRows)


def to_csr(points: Any) -> Any:
    """Return sparse or dense `points` as a scipy CSR array."""
    from scipy import sparse

    return points.to_csr() if isinstance(points, SparseRows) else sparse.csr_array(points, dtype=np.float64)


def to_dense(points: Any) -> Floats:
    return cast(Floats, points.to_csr().toarray() if isinstance(points, SparseRows) else points)


def to_sparse_points(matrix: Any) -> Floats:
    """Return `SparseRows`, typed as the array that it stands in for."""
    return cast(Floats, SparseRows.from_matrix(matrix))
