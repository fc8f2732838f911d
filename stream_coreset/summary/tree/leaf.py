"""The open leaf of a tree: the rows that reservoir sampling has kept since the last reduction."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_coreset.geometry.column_statistics import ColumnStatistics
from stream_coreset.geometry.copying import allocate_points, copy_rows
from stream_coreset.geometry.jit import Floats, Indices, as_readonly
from stream_coreset.geometry.space import NearestCenters, NearestFinder, Points, Space
from stream_coreset.geometry.sparse_rows import is_sparse
from stream_coreset.sampling.reservoirs import RING_COUNT, OpenReservoirs, Strata, update_reservoirs
from stream_coreset.sampling.two_level import build_approximate_finder
from stream_coreset.summary.batch import PointBatch
from stream_coreset.summary.rows import WeightedRows, allocate_rows
from stream_coreset.summary.tree.record_slots import RecordSlots
from stream_coreset.summary.tree.reference_solution import ReferenceSolution

# Rows are measured in chunks of this size, so that their labels and costs stay in the CPU cache.
CHUNK_ROWS = 32_768
_LAZY_ALLOCATION_BYTES = 2**17
_UNIT_WEIGHTS = as_readonly(np.ones(CHUNK_ROWS))
_KEEP_ALL_STRATA = Strata(np.zeros(1, np.int64), np.zeros(RING_COUNT))


class Leaf:
    """Up to `capacity` slots, each holding one reservoir's row. `storage` grows as slots are used.

    `closing_order[:closed_count]` lists the slots whose reservoirs have closed; those rows are final.
    Without a `reference` solution, every row is kept.
    """

    def __init__(
        self,
        space: Space,
        reference: ReferenceSolution | None,
        capacity: int,
        rate: int,
        seed: int,
        storage: WeightedRows,
    ) -> None:
        self.reference, self.capacity, self.storage = reference, capacity, storage
        self._space, self._seed = space, seed
        self._strata = (
            Strata.from_sensitivity(reference.sensitivity, reference.cap, rate)
            if reference
            else _KEEP_ALL_STRATA
        )
        self.reservoirs = OpenReservoirs.create_empty(len(self._strata.quotas))
        self.record_slots = RecordSlots(capacity)
        self.row_count = self.closed_count = 0
        self._allocate_slot_arrays(np.empty(0, np.int64))

    def reserve_rows(self, row_count: int) -> None:
        """Grow the storage to hold `row_count` rows in total, up to `capacity`."""
        if len(self.storage) < min(row_count, self.capacity):
            new_size = max(row_count, 2 * len(self.storage))
            # Large allocations are committed on first write, so growing them faster only saves copies.
            if (
                new_size * self.storage.points.itemsize * math.prod(self.storage.points.shape[1:])
                > _LAZY_ALLOCATION_BYTES
            ):
                new_size *= 16
            new_size = min(new_size, self.capacity)
            self._replace_storage(allocate_rows(new_size, self.storage.points, self.storage.ids.dtype))
            self._allocate_slot_arrays(self.closing_order)

    def measure_points(self, points: Points, statistics: ColumnStatistics | None = None) -> NearestCenters:
        """Find the nearest reference centre of up to `CHUNK_ROWS` points, and add them to `statistics`.

        The leaf does not change, so the points can still be rejected.
        """
        if self.reference is not None:
            return self._find_nearest(points, statistics)
        if statistics:
            statistics.add_points(points)
        return NearestCenters(np.zeros(len(points), np.int32), np.zeros(len(points)), np.zeros(len(points)))

    def sample_rows(self, batch: PointBatch, start: int, nearest: NearestCenters, position: int) -> int:
        """Pass the rows of `batch` from `start`, which `nearest` describes, through the reservoirs.

        `position` is the index of the batch's first row in the tree's input, and selects the random
        numbers. Returns the number of rows consumed, which is less than those measured if the leaf is full.
        """
        self.reserve_rows(self.row_count + len(nearest.labels))
        if self.reference is None:
            return self._keep_rows(batch, start, len(nearest.labels))
        weights: Floats = _UNIT_WEIGHTS if batch.weights is None else as_readonly(batch.weights[start:])
        consumed_count, self.row_count, self.closed_count, changed_count = update_reservoirs(
            nearest.labels,
            nearest.costs.view(np.int64),
            weights,
            (self._strata.lowest_ring_codes, self._strata.quotas),
            (self.reservoirs.accumulated_weights, self.reservoirs.thresholds, self.reservoirs.slots),
            (self.storage.weights, self._source_rows, self.closing_order, self._changed_slots),
            self.row_count,
            self.closed_count,
            self._seed,
            position + start,
        )
        if changed_count:
            slots = self._changed_slots[:changed_count]
            rows = self._source_rows.take(slots) + np.int64(start)
            self._source_rows[slots] = -1
            self._copy_batch_rows(batch, rows, slots)
        return consumed_count

    def write_rows(
        self, slots: Indices, points: Points, rows: Indices, ids: NDArray[Any], times: Floats | float
    ) -> None:
        """Store `points[rows]`, `ids` and `times` in `slots`, widening the storage's dtypes if needed."""
        stored_points, stored_ids = self.storage.points, self.storage.ids
        becomes_sparse = is_sparse(points) and not is_sparse(stored_points)
        if becomes_sparse or points.dtype > stored_points.dtype or ids.dtype > stored_ids.dtype:
            template = allocate_points(0, [points, stored_points])
            self._replace_storage(allocate_rows(len(self.storage), template, np.result_type(ids, stored_ids)))
        copy_rows(points, rows, self.storage.points, slots, self._space.thread_count)
        self.storage.ids[slots], self.storage.times[slots] = ids, times

    def fill_closed_rows(self, rows: WeightedRows) -> None:
        """Store `rows` in this empty leaf as closed reservoirs, with their weights unchanged."""
        slots = np.arange(len(rows))
        self.reserve_rows(len(rows))
        self.write_rows(slots, rows.points, slots, rows.ids, rows.times)
        self.storage.weights[slots], self.closing_order[slots] = rows.weights, slots
        self.row_count = self.closed_count = len(rows)
        if rows.records:
            self.record_slots.write_records(slots, rows.records)

    def get_rows(self) -> WeightedRows:
        """Return a view of the kept rows, open reservoirs included, valid until the next `sample_rows`."""
        is_open = self.reservoirs.slots >= 0
        self.storage.weights[self.reservoirs.slots[is_open]] = self.reservoirs.accumulated_weights[is_open]
        return replace(self.storage[: self.row_count], records=self.record_slots.get_records())

    def _keep_rows(self, batch: PointBatch, start: int, row_count: int) -> int:
        """Store each of `row_count` rows from `start` that has weight. Return the number consumed."""
        rows, free_count = np.arange(start, start + row_count), self.capacity - self.row_count
        if batch.weights is not None:
            rows = rows[batch.weights[start : start + row_count] > 0]
        if len(rows) > free_count:
            rows, row_count = rows[:free_count], int(rows[free_count]) - start
        if len(rows):
            used = slice(self.row_count, self.row_count + len(rows))
            self.closing_order[used] = np.arange(used.start, used.stop)
            self._copy_batch_rows(batch, rows, self.closing_order[used])
            self.storage.weights[used] = 1 if batch.weights is None else batch.weights.take(rows)
            self.row_count = self.closed_count = used.stop
        return row_count

    def _copy_batch_rows(self, batch: PointBatch, rows: Indices, slots: Indices) -> None:
        assert batch.ids is not None
        times = np.nan if batch.times is None else batch.times.take(rows)
        self.write_rows(slots, batch.points, rows, batch.ids.take(rows), times)
        if batch.records is not None:
            self.record_slots.write_records(slots, batch.records[rows])

    @cached_property
    def _find_nearest(self) -> NearestFinder:
        assert self.reference
        centers = self.reference.centers
        return build_approximate_finder(
            self._space.select_precision(centers, self.reference.mean_cost), centers
        )

    def _allocate_slot_arrays(self, closing_order: Indices) -> None:
        self.closing_order, self._changed_slots = np.empty((2, len(self.storage)), np.int64)
        self.closing_order[: self.closed_count] = closing_order[: self.closed_count]
        self._source_rows = np.full(len(self.storage), -1, np.int32)

    def _replace_storage(self, storage: WeightedRows) -> None:
        for target, source in zip(storage.arrays, self.storage.arrays, strict=True) if self.row_count else ():
            target[: self.row_count] = source[: self.row_count]
        self.storage = storage

    def __getstate__(self) -> dict[str, Any]:
        # Unused slots hold uninitialised memory, which must not be written out.
        transient = ("_find_nearest", "_changed_slots", "_source_rows")
        state = {name: value for name, value in vars(self).items() if name not in transient}
        return state | {
            "storage": self.storage[: self.row_count],
            "closing_order": self.closing_order[: self.closed_count],
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._replace_storage(allocate_rows(self.row_count, self.storage.points, self.storage.ids.dtype))
        self._allocate_slot_arrays(self.closing_order)
