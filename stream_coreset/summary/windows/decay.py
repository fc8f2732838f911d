"""Exponential decay: a merge-and-reduce tree in which a row's weight halves every half-life.

This is forward decay. Stored weights never change; a new row is stored with the weight
2^(half-lives since the epoch began), and a query divides by the factor of the watermark. To prevent overflow,
each epoch of 32 half-lives has its own tree, which starts from the previous tree scaled down.

A row ahead of the watermark would outweigh all others, so it waits undecayed in a second tree. It moves to
the main tree when the watermark enters the next eighth of a half-life, at its own time if the watermark has
reached that, and otherwise at the watermark's.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from stream_coreset.geometry.jit import Floats
from stream_coreset.geometry.space import Points
from stream_coreset.summary.batch import PointBatch
from stream_coreset.summary.row_grouping import find_equal_runs
from stream_coreset.summary.rows import WeightedRows
from stream_coreset.summary.tree.merge_reduce import MergeReduceTree
from stream_coreset.summary.tree.sampler import Sampler, TreeKey
from stream_coreset.summary.weighted_sample import MIN_WEIGHT, SampleTransform, WeightedSample

_HALF_LIVES_PER_EPOCH = 32
_INTERVALS_PER_HALF_LIFE = 8


class DecayedTree:
    """The decayed all-time summary. The key of `tree` is its epoch."""

    def __init__(self, sampler: Sampler, half_life: float) -> None:
        self.sampler, self.half_life = sampler, half_life
        self.tree: MergeReduceTree | None = None
        self.early_tree: MergeReduceTree | None = None
        self.early_deadline = -np.inf  # `early_tree` is drained when the watermark exceeds this
        self.drain_count = 0

    @property
    def trees(self) -> list[MergeReduceTree]:
        return [tree for tree in (self.tree, self.early_tree) if tree]

    @property
    def early_key(self) -> TreeKey:
        """The key of `early_tree`. No other tree's key has two elements."""
        return self.drain_count, 0

    def add_batch(self, batch: PointBatch, watermarks: Floats) -> None:
        """Add rows, given the watermark's time after each of them."""
        assert batch.times is not None
        is_early = batch.times > watermarks
        (early_rows,) = is_early.nonzero()
        start = 0
        while start < len(watermarks):
            if self.early_tree and watermarks[start] > self.early_deadline:
                self._drain_early_tree(float(watermarks[start]))
            if not self.early_tree:
                if not len(early_rows) or early_rows[-1] < start:
                    self._add_confirmed_rows(batch.select_rows(range(start, len(watermarks))))
                    return
                first_early_row = early_rows[np.searchsorted(early_rows, start)]
                self._create_early_tree(float(watermarks[first_early_row]), batch.points)
            assert self.early_tree
            stop = int(np.searchsorted(watermarks, self.early_deadline, "right"))
            if len(rows := np.flatnonzero(~is_early[start:stop]) + start):
                self._add_confirmed_rows(batch.select_rows(rows))
            if len(rows := np.flatnonzero(is_early[start:stop]) + start):
                self.early_tree.add_batch(batch.select_rows(rows))
            start = stop

    def add_trees(self, other: "DecayedTree", transform: SampleTransform, as_of: float | None = None) -> None:
        """Add the transformed samples of `other`. If its half-life differs, it applies until `as_of`."""
        # Samples are copied, since `other` may be `self`.
        if other.tree:
            sample, epoch = transform(other.tree.get_sample().copy()), other.tree.key[0]
            if other.half_life == self.half_life:
                tree = self._advance_to_epoch(epoch, sample.parts[0].points)
                half_lives = (tree.key[0] - epoch) * _HALF_LIVES_PER_EPOCH
            else:
                tree = self._advance_to_epoch(int(self.compute_epoch(as_of)), sample.parts[0].points)
                half_lives = other.count_half_lives(other.tree, as_of) - self.count_half_lives(tree, as_of)
            tree.add_sample(sample.decay_weights(half_lives))
        if other.early_tree:
            self.add_undecayed_sample(transform(other.early_tree.get_sample().copy()))
            self.early_deadline = max(self.early_deadline, other.early_deadline)

    def add_undecayed_sample(self, sample: WeightedSample) -> None:
        """Add rows that decay from their own times or, without any, from the next watermark."""
        (self.early_tree or self._create_early_tree(-np.inf, sample.parts[0].points)).add_sample(sample)

    def list_samples(self, as_of: float) -> list[WeightedSample]:
        """Return the sample of each tree, with the weights that it has at the time `as_of`."""
        samples = []
        if self.tree:
            factor = np.exp2(-self.count_half_lives(self.tree, as_of))
            samples.append(_scale_weights(self.tree.get_sample(), lambda _: factor))
        if self.early_tree:
            samples.append(
                _scale_weights(
                    self.early_tree.get_sample(),
                    lambda rows: np.exp2(np.fmin(rows.times - as_of, 0) / self.half_life),
                )
            )
        return samples

    def compute_epoch(self, times: Any) -> Any:
        return np.floor(times / (_HALF_LIVES_PER_EPOCH * self.half_life)).astype(np.int64)

    def _add_confirmed_rows(self, batch: PointBatch) -> None:
        assert batch.times is not None
        if self.tree and self.compute_epoch(batch.times.max()) <= self.tree.key[0]:
            runs = [range(len(batch.times))]
        else:
            runs = list(find_equal_runs(self.compute_epoch(np.maximum.accumulate(batch.times))))
        for run in runs:
            part = batch.select_rows(run)
            tree = self._advance_to_epoch(int(self.compute_epoch(batch.times[run.start])), part.points)
            weights = np.exp2(self.count_half_lives(tree, part.times))
            if part.weights is not None:
                weights *= part.weights
            weights[weights < MIN_WEIGHT] = 0
            tree.add_batch(part._replace(weights=weights))

    def _create_early_tree(self, watermark: float, template: Points) -> MergeReduceTree:
        self.early_deadline = float(_compute_deadlines(watermark, self.half_life))
        self.early_tree = MergeReduceTree(self.sampler, self.early_key, template)
        return self.early_tree

    def _drain_early_tree(self, watermark: float) -> None:
        assert self.early_tree
        sample = self.early_tree.get_sample().copy()
        self.early_tree, self.drain_count = None, self.drain_count + 1
        (rows,) = sample.parts
        times = np.fmin(rows.times, watermark)
        if len(times) or not self.tree:
            self._advance_to_epoch(
                int(self.compute_epoch(times.max() if len(times) else watermark)), rows.points
            )
        assert self.tree
        factors = np.exp2(self.count_half_lives(self.tree, times))
        self.tree.add_sample(_scale_weights(sample, lambda _: factors))

    def count_half_lives(self, tree: MergeReduceTree, times: Any) -> Any:
        """Return the half-lives from the start of the tree's epoch to `times`."""
        return (times - tree.key[0] * _HALF_LIVES_PER_EPOCH * self.half_life) / self.half_life

    def _advance_to_epoch(self, epoch: int, template: Points) -> MergeReduceTree:
        previous = self.tree
        if previous and epoch <= previous.key[0]:
            return previous
        self.tree = MergeReduceTree(self.sampler, (epoch,), template)
        if previous:
            half_lives = (epoch - previous.key[0]) * _HALF_LIVES_PER_EPOCH
            self.tree.add_sample(previous.get_sample().decay_weights(half_lives))
        return self.tree


def compute_decay_factors(times: Floats, watermarks: Floats, half_life: float, as_of: float) -> Floats:
    """Return the factor that a `DecayedTree` would give each row at `as_of`, given its arrival watermark."""
    watermarks = np.maximum.accumulate(watermarks)
    draining_rows = watermarks.searchsorted(_compute_deadlines(watermarks, half_life), "right")
    start_times = np.minimum(times, np.append(watermarks, np.inf)[draining_rows])
    return np.asarray(np.exp2(np.minimum(start_times - as_of, 0) / half_life))


def floor_to_decay_interval(times: Floats, half_life: float) -> Floats:
    interval = half_life / _INTERVALS_PER_HALF_LIFE
    return np.asarray(np.floor(times / interval) * interval)


def _compute_deadlines(watermarks: Any, half_life: float) -> Any:
    """Return the watermark until which a row that is ahead of `watermarks` waits undecayed."""
    interval = half_life / _INTERVALS_PER_HALF_LIFE
    return np.maximum(np.ceil(watermarks / interval) * interval, watermarks)


def _scale_weights(sample: WeightedSample, compute_factors: Callable[[WeightedRows], Any]) -> WeightedSample:
    """Multiply the weights of a tree's sample, and drop rows that fall below `MIN_WEIGHT`."""
    parts = []
    for rows in sample.parts:
        scaled = replace(rows, weights=rows.weights * compute_factors(rows))
        is_kept = scaled.weights >= MIN_WEIGHT
        parts.append(scaled if is_kept.all() else scaled[is_kept])
    return replace(sample, parts=parts)
