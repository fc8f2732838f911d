"""Euclidean and cosine distances from sparse rows, by sparse matrix products."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stream_coreset.geometry.jit import Floats, Indices
from stream_coreset.geometry.space import NearestCenters, allocate_nearest
from stream_coreset.geometry.sparse_rows import to_csr
from stream_coreset.parallel import run_in_ranges

_TASK_DISTANCES = 2**19
# A dense table of centres is faster to multiply by, unless it is nearly empty or very large.
_MIN_TABLE_DENSITY, _MAX_TABLE_VALUES = 0.02, 2**25
# Smaller squared distances, relative to the squared norms, are rounding errors.
_ROUNDING = 1e-13


class SparseMatrix:
    """CSR rows with their squared norms. With `normalize`, each row is scaled to unit length."""

    def __init__(self, csr: Any, normalize: bool = False) -> None:
        rows = np.repeat(np.arange(csr.shape[0]), np.diff(csr.indptr))
        with np.errstate(all="ignore"):  # invalid rows are rejected after they are measured
            self.squared_norms: Floats = np.bincount(rows, csr.data**2, csr.shape[0]).astype(np.float64)
            if normalize:
                csr = type(csr)(
                    (csr.data / np.sqrt(self.squared_norms)[rows], csr.indices, csr.indptr), csr.shape
                )
                self.squared_norms = np.ones(csr.shape[0])
        self.csr = csr

    def sum_rows(self, labels: Indices, weights: Floats, label_count: int) -> Any:
        """Return the weighted sum of the rows of each label, as a CSR array."""
        rows = np.arange(len(labels), dtype=labels.dtype)
        return type(self.csr)((weights, (labels, rows)), (label_count, len(labels))) @ self.csr


class SparseSearch:
    """Squared distances to fixed centres. A row's result does not depend on the other rows."""

    def __init__(self, centers: SparseMatrix) -> None:
        self._squared_norms, (k, dimensions) = centers.squared_norms, centers.csr.shape
        is_dense = (
            _MIN_TABLE_DENSITY * k * dimensions <= centers.csr.nnz and k * dimensions <= _MAX_TABLE_VALUES
        )
        self._table = centers.csr.T.toarray(order="C") if is_dense else centers.csr.T.tocsr()

    @classmethod
    def from_points(cls, centers: Any, normalize: bool) -> "SparseSearch":
        return cls(SparseMatrix(to_csr(centers), normalize))

    def compute_distances(self, points: SparseMatrix, start: int = 0, stop: int | None = None) -> Floats:
        """Return the squared distances of rows `start` to `stop`, of shape (rows, centres)."""
        products = points.csr[start:stop] @ self._table
        distances: Floats = products if isinstance(products, np.ndarray) else products.toarray()
        with np.errstate(all="ignore"):
            norm_sums = points.squared_norms[start:stop, None] + self._squared_norms
            distances *= -2
            distances += norm_sums
            distances[distances < np.multiply(norm_sums, _ROUNDING, out=norm_sums)] = 0
        return distances

    def find_nearest(
        self, points: SparseMatrix, thread_count: int, adjust: Callable[[Floats, slice], None] | None = None
    ) -> NearestCenters:
        """Find the two least squared distances. `adjust(distances, rows)` may change them in place first."""
        count = len(points.squared_norms)
        nearest = allocate_nearest(count)

        def search_range(start: int, stop: int) -> None:
            distances, rows = self.compute_distances(points, start, stop), np.arange(stop - start)
            if adjust:
                adjust(distances, slice(start, stop))
            labels = nearest.labels[start:stop] = distances.argmin(axis=1)
            nearest.costs[start:stop], distances[rows, labels] = distances[rows, labels], np.inf
            nearest.second_costs[start:stop] = distances[rows, distances.argmin(axis=1)]

        run_in_ranges(search_range, count, 1 + _TASK_DISTANCES // len(self._squared_norms), thread_count)
        return nearest
