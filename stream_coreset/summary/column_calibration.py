"""Adjust a sample's weights to match the moments and tail weights of each column of its input.

Sampling follows the distance over all features, of which one column is a small part. Matching each column
separately makes its mean, its extreme quantiles and costs on a subset of the features more accurate. This
is linear calibration with a ridge penalty (Deville and Särndal, 1992).
"""

from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from stream_coreset.geometry.jit import Floats, Indices
from stream_coreset.sampling.sample import Sample
from stream_coreset.summary.records import EncodedRecords, RawRecords

# In order of priority, for tables with more columns than constraints.
_QUANTILES = np.array([0.99, 0.95, 0.999, 0.01, 0.995, 0.9, 0.05, 0.975])
_MIN_BIN_ROWS = 4
# Each constraint adds variance to all other estimates, so a sample gets one for this many rows.
_ROWS_PER_CONSTRAINT, _MAX_CONSTRAINT_COUNT = 20, 96
_MAX_MATCHED_WIDTH = 3
_RIDGE = 0.01
_MAX_FACTOR = 3.0


def calibrate_columns(
    sample: Sample, records: RawRecords, encoded: EncodedRecords, weights: Floats
) -> Sample:
    """Calibrate `sample`, drawn from `records` with `weights`. The weight of each stratum stays the same."""
    drawn = np.flatnonzero(sample.strata > 0)
    constraint_count = min(len(drawn) // _ROWS_PER_CONSTRAINT, _MAX_CONSTRAINT_COUNT)
    rows, strata, start_weights = sample.rows[drawn], sample.strata[drawn], sample.weights[drawn]
    if start_weights.sum() < weights.sum() / 2:  # merged equal rows cause most of the error
        return sample
    moments = islice(_iterate_moments(encoded), constraint_count // 2)
    differences = weights.copy()
    differences[sample.rows] -= sample.weights
    errors, columns = [], []
    for values in islice(chain(moments, _iterate_tails(records, weights, rows)), constraint_count):
        errors.append(np.einsum("i,i->", differences, values))
        columns.append(values[rows])
    if not columns:
        return sample
    stratum_weights = np.maximum(np.bincount(strata, start_weights), np.finfo(np.float64).tiny)
    # Centred within each stratum, the adjustments sum to zero there.
    design = np.array(
        [c - (np.bincount(strata, start_weights * c) / stratum_weights)[strata] for c in columns]
    )
    shares = start_weights / start_weights.sum()
    norms = np.sqrt(np.einsum("ij,ij,j->i", design, design, shares))
    inverse_norms = 1 / np.where(norms > 1e-6, norms, np.inf)
    design *= inverse_norms[:, None]
    gram = (design * shares) @ design.T + _RIDGE * np.eye(len(design))
    multipliers = np.linalg.solve(gram, inverse_norms * errors / start_weights.sum())
    calibrated = start_weights * np.clip(
        1 + np.einsum("i,ij->j", multipliers, design), 1 / _MAX_FACTOR, _MAX_FACTOR
    )
    new_weights = sample.weights.copy()
    new_weights[drawn] = calibrated * (stratum_weights[strata] / np.bincount(strata, calibrated)[strata])
    return sample._replace(weights=new_weights)


def _iterate_moments(encoded: EncodedRecords) -> Iterator[Floats]:
    """Yield each row's squared norm in each feature, and its coordinates in each narrow feature."""
    for columns in () if encoded.encoding.keeps_units else encoded.encoding.slices.values():
        coordinates = encoded.points[:, columns]
        yield np.einsum("ij,ij->i", coordinates, coordinates).astype(np.float64)
        if coordinates.shape[1] <= _MAX_MATCHED_WIDTH:
            yield from coordinates.T.astype(np.float64, order="C")


def _iterate_tails(records: RawRecords, weights: Floats, drawn_rows: Indices) -> Iterator[Floats]:
    """Yield indicators of the rows above each of `_QUANTILES` in each number column."""
    names = [feature.name for feature in records.schema.features if feature.type == "numeric"]
    names += [name for name, stored_type in records.schema.kept.items() if stored_type == "number"]
    columns = []
    for name in names[:_MAX_CONSTRAINT_COUNT]:
        values = records.frame[name].to_numpy()
        present = np.flatnonzero(~np.isnan(values))
        if len(order := present[np.argsort(values[present])]):
            cumulative = np.cumsum(weights[order])
            thresholds = values[order[np.searchsorted(cumulative, _QUANTILES * cumulative[-1])]]
            drawn_values = values[drawn_rows]
            columns.append((values, drawn_values, thresholds, [0, int((~np.isnan(drawn_values)).sum())]))
    for index in range(len(_QUANTILES)):
        for values, drawn_values, thresholds, used_counts in columns:
            # A few drawn rows between two thresholds would have to absorb the whole error.
            count = int((drawn_values > thresholds[index]).sum())
            if min(abs(count - used_count) for used_count in used_counts) >= _MIN_BIN_ROWS:
                used_counts.append(count)
                yield (values > thresholds[index]).astype(np.float64)
