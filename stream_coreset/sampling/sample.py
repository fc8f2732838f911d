"""The result of sampling."""

from typing import NamedTuple

import numpy as np

from stream_coreset.geometry.jit import Floats, Indices


class Sample(NamedTuple):
    """Selected input rows with their new weights.

    `strata` records the design, for variance estimates. Consecutive rows with the same positive number
    come from one stratum, in spatial order. 0 marks a point that was certain to be kept, though its
    row may represent equal points. A negative number marks independent draws from one distribution.
    """

    rows: Indices
    weights: Floats
    strata: Indices

    @classmethod
    def from_all_rows(cls, weights: Floats) -> "Sample":
        rows = np.flatnonzero(weights)
        return cls(rows, weights[rows], np.zeros(len(rows), np.int32))
