"""The merge-and-reduce tree.

A full leaf is reduced to a bucket. A bucket's level is the binary logarithm of its weight. Two buckets on
one level are merged and reduced again, so a row passes through O(log n) reductions. Levels far below the
top contribute little error, so they are treated as one level.
"""

import math
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from stream_coreset.geometry.column_statistics import ColumnStatistics
from stream_coreset.geometry.jit import Floats, Mask
from stream_coreset.geometry.space import NearestCenters, Points
from stream_coreset.schema.encoding import FeatureEncoding
from stream_coreset.summary.batch import PointBatch, get_dimensions
from stream_coreset.summary.records import build_encoded_space
from stream_coreset.summary.rows import WeightedRows, allocate_rows
from stream_coreset.summary.tree.capacities import TreeCapacities
from stream_coreset.summary.tree.leaf import CHUNK_ROWS, Leaf
from stream_coreset.summary.tree.reference_solution import ReferenceSolution, update_reference_solution
from stream_coreset.summary.tree.sampler import RandomPurpose, Sampler, TreeKey
from stream_coreset.summary.weighted_sample import WeightedSample

_SEPARATE_LEVEL_COUNT = 3
# The measured squared coefficient of variation of a cost within one reservoir, averaged over a stream.
RUN_VARIANCE = 0.15
# The first leaves fill faster than the reducer thread reduces them. These limit its queue.
_MAX_PENDING_LEAVES, _MAX_PENDING_BYTES = 12, 512 << 20


@dataclass(frozen=True, eq=False)
class Bucket:
    """The immutable result of a reduction. `serial` is unique within its tree."""

    serial: int
    rows: WeightedRows


def _compute_level(weight: float) -> int:
    return math.frexp(weight)[1]


def _find_mergeable_buckets(weight: float, buckets: list[Bucket]) -> list[Bucket]:
    """Return the buckets on the level of `weight`, and those too far below the top level to keep apart."""
    levels = [_compute_level(bucket.rows.weights.sum()) for bucket in buckets]
    target_level = _compute_level(weight)
    lowest_level = max([target_level, *levels]) - _SEPARATE_LEVEL_COUNT
    return [
        bucket
        for bucket, level in zip(buckets, levels, strict=True)
        if level == target_level or level <= lowest_level
    ]


class MergeReduceTree:
    """A sample of `count` points whose coordinates add up to `sums`, kept as buckets and an open leaf.

    `key` is unique among the trees of a stream, and seeds this tree's random numbers. `position` counts
    the rows passed to its leaves. `template` gives the points' width and dtype.
    """

    def __init__(
        self, sampler: Sampler, key: TreeKey, template: Points, capacities: TreeCapacities | None = None
    ) -> None:
        self.sampler, self.key = sampler, key
        row_width = sampler.count_row_values(template)
        self.capacities = capacities or TreeCapacities.from_settings(
            sampler.settings, row_width, sampler.schema is not None
        )
        self.count = self.leaf_count = self.position = 0
        self.sums: Floats = np.zeros(get_dimensions(template))
        self.inherited_noise = 0.0
        self._buckets: list[Bucket] = []
        self._pending_reductions: deque[Future[WeightedRows]] = deque()
        self.open_leaf(None, allocate_rows(0, template))

    @property
    def buckets(self) -> list[Bucket]:
        self._wait_for_reductions()
        return self._buckets

    def measure_batch(self, batch: PointBatch) -> tuple[ColumnStatistics, NearestCenters]:
        """Compute the statistics of all the points and the nearest centres of the first chunk, in one pass.

        The tree does not change. Pass the result to `add_batch` once the batch is validated.
        """
        statistics = ColumnStatistics(self.sums)
        nearest = self._measure_chunk(batch, 0, statistics)
        if len(batch.points) > CHUNK_ROWS:
            statistics.add_points(batch.points[CHUNK_ROWS:])
        return statistics, nearest

    def add_batch(
        self, batch: PointBatch, measurement: tuple[ColumnStatistics, NearestCenters] | None = None
    ) -> None:
        """Add valid input rows. `measurement` is the result of `measure_batch`, if already computed."""
        statistics, nearest = measurement or self.measure_batch(batch)
        self._sample_batch(batch, nearest)
        self.count, self.sums = self.count + len(batch.points), statistics.sums

    def add_sample(self, sample: WeightedSample) -> None:
        """Add rows that already represent other points."""
        for rows in map(self.sampler.convert_rows, sample.parts):
            self._sample_batch(
                PointBatch(rows.points, rows.weights, rows.times, rows.ids, None, rows.records), None
            )
        self.count, self.sums = self.count + sample.count, self.sums + sample.sums
        self.inherited_noise = max(self.inherited_noise, sample.noise)

    def get_sample(self) -> WeightedSample:
        """Return a view of the buckets and the leaf, valid until the tree next changes."""
        kept_count = self.leaf_count * self.capacities.leaf + self.leaf.row_count
        dropped_fraction = max(1 - kept_count / self.position, 0) if self.leaf_count else 0.0
        noise = max(self.inherited_noise, RUN_VARIANCE / self.capacities.rate * dropped_fraction)
        parts = (*(bucket.rows for bucket in self.buckets), self.leaf.get_rows())
        return WeightedSample(parts, self.count, self.sums, noise)

    def replace_sample(self, sample: WeightedSample, is_kept: Mask) -> None:
        """Replace the contents by `sample`: the rows of `get_sample` that `is_kept` marks, with new weights.

        The reference solution is fitted again, so that nothing of the other rows remains.
        """
        (rows,), buckets = sample.parts, self.buckets
        sizes = [*(len(bucket.rows) for bucket in buckets), self.leaf.row_count]
        owners = np.repeat(np.arange(len(sizes)), sizes)[is_kept]
        parts = [rows[owners == index] for index in range(len(sizes))]
        self._buckets = [Bucket(old.serial, part) for old, part in zip(buckets, parts, strict=False) if part]
        reference = None
        if self.leaf.reference and len(rows):
            rng = self._create_generator(RandomPurpose.ERASURE, self.position)
            reference = self._fit_reference(None, rows, rng)
        self.open_leaf(reference, allocate_rows(0, rows.points))
        self.leaf.fill_closed_rows(parts[-1])
        self.count, self.sums = sample.count, sample.sums

    def open_leaf(self, reference: ReferenceSolution | None, storage: WeightedRows) -> None:
        """Start an empty leaf that samples against `reference` and writes to `storage`."""
        seed, space = 0, self.sampler.space
        if reference:
            seed = int(self._create_generator(RandomPurpose.LEAF, self.leaf_count).integers(2**63))
        if reference and reference.encoding:
            space = build_encoded_space(self.sampler.settings, reference.encoding)
        self.leaf = Leaf(space, reference, self.capacities.leaf, self.capacities.rate, seed, storage)

    def _measure_chunk(
        self, batch: PointBatch, start: int, statistics: ColumnStatistics | None = None
    ) -> NearestCenters:
        rows, reference = slice(start, start + CHUNK_ROWS), self.leaf.reference
        if batch.records is not None and reference and reference.encoding:
            return self.leaf.measure_points(reference.encoding.encode_rows(batch.records.frame[rows]))
        return self.leaf.measure_points(batch.points[rows], statistics)

    def _sample_batch(self, batch: PointBatch, nearest: NearestCenters | None) -> None:
        start = 0
        while start < len(batch.points):
            nearest = nearest or self._measure_chunk(batch, start)
            consumed_count = self.leaf.sample_rows(batch, start, nearest, self.position)
            if consumed_count < len(nearest.labels):
                self._close_leaf()
            start, nearest = start + consumed_count, None
        self.position += start

    def _close_leaf(self) -> None:
        """Reduce the full leaf and open the next. A reducer thread works in order, to the same result."""
        storage, serial, sampler = self.leaf.storage, self.leaf_count, self.sampler
        rows = sampler.convert_rows(self.leaf.get_rows())
        rng = self._create_generator(RandomPurpose.REFERENCE, serial)
        if serial:
            self.capacities = self.capacities.raise_rate()
        reference = self._fit_reference(self.leaf.reference, rows, rng)
        reduce_leaf = partial(self._reduce_leaf, rows, serial, reference.encoding)
        # The first leaf waits to be reduced with the second, which a short stream never fills.
        is_adopted = serial == 0
        # One bucket leaves no memory for a queue, and its large reductions use the threads themselves.
        in_background = sampler.threads > 1 and not self.capacities.has_single_bucket and not is_adopted
        if in_background:
            self._pending_reductions.append(sampler.reducer.submit(reduce_leaf))
        max_pending = min(_MAX_PENDING_LEAVES, _MAX_PENDING_BYTES // max(storage.points.nbytes, 1))
        if is_adopted:
            self._buckets, storage = [Bucket(serial, rows)], allocate_rows(len(storage), storage.points)
        elif not in_background:
            self._wait_for_reductions()
            reduce_leaf()
        elif self._pending_reductions[0].done() or len(self._pending_reductions) > max_pending:
            storage = self._pending_reductions.popleft().result()
        else:
            storage = allocate_rows(len(storage), storage.points)
        self.leaf_count += 1
        self.open_leaf(reference, storage)

    def _fit_reference(
        self, previous: ReferenceSolution | None, rows: WeightedRows, rng: np.random.Generator
    ) -> ReferenceSolution:
        space, settings = self.sampler.space, self.sampler.settings
        center_count = self.capacities.count_reference_centers(
            settings.k, self.sampler.count_row_values(rows.points)
        )
        return update_reference_solution(space, settings, center_count, previous, rows, rng)

    def _reduce_leaf(
        self, leaf_rows: WeightedRows, serial: int, encoding: FeatureEncoding | None
    ) -> WeightedRows:
        """Reduce a full leaf into a bucket, and return the leaf's arrays for reuse."""
        parts, remaining = [leaf_rows], []
        for bucket in self._buckets:
            if self.capacities.has_single_bucket or len(bucket.rows) > self.capacities.bucket:
                parts.append(bucket.rows)
            else:
                remaining.append(bucket)
        # Collect the buckets of every carry first, so that a full leaf costs one reduction.
        while mergeable := _find_mergeable_buckets(sum(part.weights.sum() for part in parts), remaining):
            remaining = [bucket for bucket in remaining if bucket not in mergeable]
            parts += [bucket.rows for bucket in mergeable]
        rng = self._create_generator(RandomPurpose.BUCKET, serial)
        rows, _ = self.sampler.sample_rows(parts, self.capacities.bucket, rng, encoding)
        self._buckets = [*remaining, Bucket(serial, rows)]
        return WeightedRows(*leaf_rows.arrays)

    def _wait_for_reductions(self) -> None:
        while self._pending_reductions:
            self._pending_reductions.popleft().result()

    def _create_generator(self, purpose: RandomPurpose, serial: int) -> np.random.Generator:
        return self.sampler.create_generator(purpose, serial, *self.key)

    def __getstate__(self) -> dict[str, Any]:
        self._wait_for_reductions()
        return vars(self)
