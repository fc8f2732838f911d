"""Sample equal points as one, then choose by weight which of their rows represent them.

Equal points differ in id, time and stored columns. Choosing among them by weight keeps weighted sums over
those values unbiased, while the total weight at each point, and so every cost, is unchanged.
"""

from dataclasses import dataclass

import numpy as np

from stream_coreset.clustering.problem import sort_rows_by_label
from stream_coreset.geometry.chunked_points import ChunkedPoints
from stream_coreset.geometry.jit import Floats, Indices, Mask, as_readonly, kernel, nonallocating_kernel
from stream_coreset.geometry.space import Points
from stream_coreset.geometry.sparse_rows import is_sparse
from stream_coreset.sampling.sample import Sample
from stream_coreset.sampling.sensitivity import compute_inclusion_probabilities
from stream_coreset.sampling.splitmix import draw_uniform, mix_bits

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# A group gets an extra row for each this many mean sample weights, so extra rows are at most 1/4 of a sample.
_MEAN_WEIGHTS_PER_EXTRA_ROW = 4


@dataclass(frozen=True, eq=False)
class DuplicateGroups:
    """Groups of equal points. A group is identified by its first row, and `repeats` are all other rows."""

    repeats: Indices
    first_rows: Indices
    """The group of each of `repeats`."""
    weights: Floats
    """For each row: the weight of its group, or 0 for a repeat."""
    extra_counts: Indices
    """For each row: how many rows beyond one represent its group in a sample."""

    @classmethod
    def from_repeats(
        cls, repeats: Indices, first_rows: Indices, weights: Floats, size: int
    ) -> "DuplicateGroups":
        """Weigh the groups, and reserve part of a sample of `size` rows for the heavy ones."""
        group_weights, extra_counts = weights.copy(), np.bincount(first_rows, minlength=len(weights))
        np.add.at(group_weights, first_rows, weights.take(repeats))
        group_weights[repeats] = 0
        groups = np.flatnonzero(extra_counts > 0)
        spare_count = size - (len(weights) - len(repeats))
        if spare_count >= 0:
            unit_weight = group_weights[groups].sum() / max(spare_count, 0.5)
        else:
            unit_weight = _MEAN_WEIGHTS_PER_EXTRA_ROW * weights.sum() / size
        extra_counts[groups] = np.minimum(np.floor(group_weights[groups] / unit_weight), extra_counts[groups])
        return cls(repeats, first_rows, group_weights, extra_counts)

    def expand_sample(self, sample: Sample, row_weights: Floats, rng: np.random.Generator) -> Sample:
        """Replace each group in `sample` by rows drawn from it, which share its sample weight."""
        positions = np.full(len(row_weights), len(sample.rows), np.int32)
        positions[sample.rows] = np.arange(len(sample.rows))
        candidates = np.concatenate([sample.rows, self.repeats])
        labels = positions.take(np.concatenate([sample.rows, self.first_rows]))
        order, ends = sort_rows_by_label(labels, row_weights.take(candidates), len(sample.rows) + 1)
        members = candidates.take(order[: ends[-2]])
        counts = 1 + self.extra_counts[sample.rows]
        drawn, weights = np.empty(counts.sum(), np.int64), np.empty(counts.sum())
        key = int(rng.integers(2**63))
        _draw_members(row_weights.take(members), ends, counts, sample.weights, key, drawn, weights)
        return Sample(members.take(drawn), weights, np.repeat(sample.strata, counts))


def find_repeated_rows(
    points: ChunkedPoints, labels: Indices, coordinates: Floats
) -> tuple[Indices, Indices]:
    """Return the rows that equal an earlier point, and for each of them the first such point's row."""
    if points.parts[0].dtype == object:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    repeats, first_rows = _find_repeated_hashes(coordinates.view(np.uint64), labels)
    is_equal = np.empty(len(repeats), bool)
    # The parts are compared in pairs. A repeat is in the part of its first row, or in a later one.
    offsets = np.cumsum([0, *map(len, points.parts)])
    bounds = np.searchsorted(repeats, offsets)
    for index, part in enumerate(points.parts):
        span = slice(bounds[index], bounds[index + 1])
        for first_index, first_part in enumerate(points.parts[: index + 1] if span.stop > span.start else ()):
            rows, other_rows = repeats[span] - offsets[index], first_rows[span] - offsets[first_index]
            _compare_parts(part, rows, first_part, other_rows, is_equal[span])
    return repeats[is_equal], first_rows[is_equal]


def _compare_parts(
    points: Points, rows: Indices, others: Points, other_rows: Indices, is_equal: Mask
) -> None:
    """Write whether `points[rows]` equal `others[other_rows]`, where `other_rows` are in range."""
    if points.ndim == 2 and not is_sparse(points) and not is_sparse(others):
        _compare_dense_rows(as_readonly(points), rows, as_readonly(others), other_rows, is_equal)
        return
    (pairs,) = ((other_rows >= 0) & (other_rows < len(others))).nonzero()
    if len(pairs):
        selected = np.concatenate([points[rows[pairs]], others[other_rows[pairs]]])
        is_equal[pairs] = ~(selected[: len(pairs)] != selected[len(pairs) :])


@nonallocating_kernel
def _compare_dense_rows(
    points: Floats, rows: Indices, others: Floats, other_rows: Indices, is_equal: Mask
) -> None:
    for index in range(len(rows)):
        if 0 <= other_rows[index] < len(others):
            row, other_row, difference_count = points[rows[index]], others[other_rows[index]], 0
            for column in range(len(row)):
                difference_count += row[column] != other_row[column]
            is_equal[index] = difference_count == 0


def _find_repeated_hashes(words: Indices, labels: Indices) -> tuple[Indices, Indices]:
    """Return the rows whose words and label have the hash of an earlier row, and the first such row."""
    table = np.zeros(1 << (3 * len(words) - 1).bit_length(), np.uint32)
    repeats, first_rows = np.empty((2, len(words)), np.int64)
    count = _insert_hashes(words, labels, np.empty(len(words), np.uint64), table, repeats, first_rows)
    return repeats[:count], first_rows[:count]


@nonallocating_kernel
def _insert_hashes(
    words: Indices, labels: Indices, hashes: Indices, table: Indices, repeats: Indices, first_rows: Indices
) -> int:
    """Return the number of repeats. `table` has a power of two of slots: each row + 1, or 0 if free."""
    for row in range(len(words)):
        total = np.uint64(labels[row])
        for column in range(words.shape[1]):
            total = (total + words[row, column]) * _HASH_MULTIPLIER
            total ^= total >> np.uint64(32)
        hashes[row] = mix_bits(total)
    mask, count = np.uint64(len(table) - 1), 0
    for row in range(len(hashes)):
        slot = hashes[row] & mask
        while table[slot] and hashes[table[slot] - 1] != hashes[row]:
            slot = (slot + np.uint64(1)) & mask
        if table[slot]:
            repeats[count], first_rows[count] = row, table[slot] - 1
            count += 1
        else:
            table[slot] = row + 1
    return count


@kernel
def _draw_members(
    weights: Floats,
    ends: Indices,
    counts: Indices,
    group_weights: Floats,
    key: int,
    drawn: Indices,
    new_weights: Floats,
) -> None:
    """Draw `counts[g]` distinct members of each group by systematic sampling, in proportion to `weights`.

    The members are sorted by group and split at `ends`. Their indices are written to `drawn`.
    """
    output = 0
    for group in range(len(counts)):
        start, stop, count = ends[group - 1] if group else 0, ends[group], counts[group]
        if stop - start == 1:
            drawn[output], new_weights[output] = start, group_weights[group]
            output += 1
            continue
        probabilities = compute_inclusion_probabilities(weights[start:stop], count)
        gap, remaining, total = draw_uniform(key, group), count, 0.0
        for member in range(start, stop):
            gap -= probabilities[member - start]
            # The second test covers probabilities whose sum was rounded to just under `count`.
            if remaining and (gap <= 0 or remaining == stop - member):
                drawn[output], new_weights[output] = member, weights[member] / probabilities[member - start]
                total += new_weights[output]
                gap, remaining, output = gap + 1, remaining - 1, output + 1
        for index in range(output - count, output):
            new_weights[index] *= group_weights[group] / total
