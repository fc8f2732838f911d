"""Copy selected rows between arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_coreset.geometry.jit import Floats, Indices, as_readonly, nonallocating_kernel
from stream_coreset.geometry.sparse_rows import is_sparse
from stream_coreset.parallel import run_in_ranges

_TASK_VALUES = 2**20


def allocate_points(count: int, templates: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Return `count` zero rows that can hold those of all `templates`. Memory is committed on first write."""
    shape = count, *templates[0].shape[1:]
    for template in filter(is_sparse, templates):
        return np.zeros_like(template, shape=shape)
    return np.zeros(shape, np.result_type(*templates))


def copy_rows(
    source: NDArray[Any], rows: Indices, target: NDArray[Any], target_rows: Indices, thread_count: int = 1
) -> None:
    """Do `target[target_rows] = source[rows]`, for matrices without a temporary copy."""
    if source.ndim != 2 or is_sparse(target):
        target[target_rows] = source.take(rows, axis=0)
    elif thread_count == 1:
        _copy_rows(as_readonly(source), rows, target, target_rows)
    else:

        def copy_range(start: int, stop: int) -> None:
            _copy_rows(as_readonly(source), rows[start:stop], target, target_rows[start:stop])

        run_in_ranges(copy_range, len(rows), 1 + _TASK_VALUES // (1 + source.shape[1]), thread_count)


@nonallocating_kernel
def _copy_rows(source: Floats, rows: Indices, target: Floats, target_rows: Indices) -> None:
    for index in range(len(rows)):
        source_row, target_row = source[rows[index]], target[target_rows[index]]
        for column in range(len(source_row)):
            target_row[column] = source_row[column]
