"""Kernels that choose, for each cluster, a few rows whose mean is near the cluster's mean.

Offsets are taken from a cluster's first row, so data far from the origin keeps its precision.
"""

import math
from typing import Any

import numpy as np

from stream_coreset.geometry.jit import Floats, Indices, inline_kernel, inner_kernel, kernel
from stream_coreset.geometry.simd import (
    broadcast_scalar,
    cast_like,
    load_vector,
    select_if_less,
    store_vector,
    sum_lanes,
    transpose_vectors,
)

# A cluster's offsets are kept in float32 tiles of this many rows, each tile column by column.
_TILE = 16
_BLOCK = 8


@kernel
def choose_members(
    points: Floats, weights: Floats, rows: Indices, ends: Indices, uniforms: Floats, greedy: bool
) -> Indices:
    """Return for each cluster the best of the random trials and the greedy selection, or −1 if it is
    empty.

    `rows` are sorted by cluster and split at `ends`. `uniforms` has shape (clusters, trials, members).
    """
    cluster_count, trial_count, member_count = uniforms.shape
    dimensions, max_cluster_size = points.shape[1], ends[0]
    for cluster in range(1, cluster_count):
        max_cluster_size = max(max_cluster_size, ends[cluster] - ends[cluster - 1])
    buffer = np.empty((max_cluster_size + _TILE) * dimensions + _TILE, np.float32)
    tiles = buffer[(-buffer.ctypes.data // 4) % _TILE :]  # align to a cache line
    scratch = np.empty(max_cluster_size + 3 * _TILE + dimensions, np.float32)
    shares, cumulative_weights, equal_shares = (
        np.empty(max_cluster_size),
        np.empty(max_cluster_size),
        np.full(member_count, 1 / member_count),
    )
    mean, member_mean = np.empty(dimensions), np.empty(dimensions)
    members, selected = np.full((cluster_count, member_count), -1, np.int64), np.empty(member_count, np.int64)

    for cluster in range(cluster_count):
        cluster_rows = rows[ends[cluster - 1] if cluster else 0 : ends[cluster]]
        if len(cluster_rows) == 0:
            continue
        _normalize_weights(weights, cluster_rows, shares, cumulative_weights)
        scale = 1 / math.sqrt(
            max(_compute_mean_offset(points, cluster_rows, shares, cluster_rows[0], mean), 1e-300)
        )
        best_error = np.inf
        for trial in range(trial_count + greedy):
            if trial < trial_count:
                _draw_by_weight(cumulative_weights, len(cluster_rows), uniforms[cluster, trial], selected)
            else:
                _fill_offset_tiles(points, cluster_rows, mean, scale, tiles)
                _select_greedily(tiles, len(cluster_rows), dimensions, scratch, selected)
            for index in range(member_count):
                selected[index] = cluster_rows[selected[index]]
            _compute_mean_offset(points, selected, equal_shares, cluster_rows[0], member_mean)
            error = 0.0
            for column in range(dimensions):
                error += np.square((member_mean[column] - mean[column]) * scale)
            if error < best_error:
                best_error = error
                for index in range(member_count):
                    members[cluster, index] = selected[index]
    return members


@kernel
def compute_member_means(points: Floats, members: Indices) -> Floats:
    """Compute `points[members].mean(axis=1)` without a temporary copy."""
    means, equal_shares = (
        np.empty((len(members), points.shape[1])),
        np.full(members.shape[1], 1 / members.shape[1]),
    )
    for cluster in range(len(members)):
        anchor = members[cluster, 0]
        _compute_mean_offset(points, members[cluster], equal_shares, anchor, means[cluster])
        for column in range(points.shape[1]):
            means[cluster, column] += points[anchor, column]
    return means


@inner_kernel
def _normalize_weights(weights: Floats, rows: Indices, shares: Floats, cumulative_weights: Floats) -> None:
    total_weight = 0.0
    for index in range(len(rows)):
        shares[index] = weights[rows[index]]
        total_weight += shares[index]
        cumulative_weights[index] = total_weight
    for index in range(len(rows)):
        shares[index] /= total_weight


@inner_kernel
def _compute_mean_offset(points: Floats, rows: Indices, shares: Floats, anchor: int, mean: Floats) -> float:
    """Write the rows' mean offset from row `anchor` to `mean`, and return the sum of squared offsets."""
    dimensions, squares = points.shape[1], 0.0
    vectorized_columns = dimensions - dimensions % _BLOCK
    for column in range(0, vectorized_columns, _BLOCK):
        origin = load_vector(points, anchor * dimensions + column, _BLOCK)
        sums = lengths = broadcast_scalar(0.0, origin)
        for index in range(len(rows)):
            offsets = load_vector(points, rows[index] * dimensions + column, _BLOCK) - origin
            sums = sums + offsets * broadcast_scalar(shares[index], origin)
            lengths = lengths + offsets * offsets
        store_vector(mean, column, sums)
        squares += sum_lanes(lengths)
    for column in range(vectorized_columns, dimensions):
        last_offset = 0.0
        for index in range(len(rows)):
            offset = points[rows[index], column] - points[anchor, column]
            last_offset += offset * shares[index]
            squares += offset * offset
        mean[column] = last_offset
    return squares


@inner_kernel
def _draw_by_weight(cumulative_weights: Floats, size: int, uniforms: Floats, selected: Indices) -> None:
    """Draw indices in proportion to weight, by branch-free binary searches that advance together."""
    total_weight = cumulative_weights[size - 1]
    for index in range(len(selected)):
        selected[index] = 0
    while size > 1:
        half = size // 2
        for index in range(len(selected)):
            selected[index] += half * (
                cumulative_weights[np.uint64(selected[index] + half - 1)] < uniforms[index] * total_weight
            )
        size -= half


@inline_kernel
def _load_scaled_offsets(
    points: Floats, rows: Indices, index: int, column: int, transform: Any, tiles: Floats
) -> Any:
    origin, mean, scale = transform
    values = load_vector(points, rows[min(index, len(rows) - 1)] * points.shape[1] + column, _BLOCK)
    return cast_like((values - origin - mean) * scale, tiles)


@inner_kernel
def _fill_offset_tiles(points: Floats, rows: Indices, mean: Floats, scale: float, tiles: Floats) -> None:
    """Write the rows' scaled offsets from their mean to `tiles`, padded with copies of the last row."""
    dimensions, last = points.shape[1], len(rows) - 1
    vectorized_columns = dimensions - dimensions % _BLOCK
    for first in range(0, (last // _TILE + 1) * _TILE, _BLOCK):
        position = first // _TILE * _TILE * dimensions + first % _TILE
        for column in range(0, vectorized_columns, _BLOCK):
            origin = load_vector(points, rows[0] * dimensions + column, _BLOCK)
            transform = (origin, load_vector(mean, column, _BLOCK), broadcast_scalar(scale, origin))
            block = (
                _load_scaled_offsets(points, rows, first, column, transform, tiles),
                _load_scaled_offsets(points, rows, first + 1, column, transform, tiles),
                _load_scaled_offsets(points, rows, first + 2, column, transform, tiles),
                _load_scaled_offsets(points, rows, first + 3, column, transform, tiles),
                _load_scaled_offsets(points, rows, first + 4, column, transform, tiles),
                _load_scaled_offsets(points, rows, first + 5, column, transform, tiles),
                _load_scaled_offsets(points, rows, first + 6, column, transform, tiles),
                _load_scaled_offsets(points, rows, first + 7, column, transform, tiles),
            )
            columns = transpose_vectors(block)
            for index in range(_BLOCK):
                store_vector(tiles, position + (column + index) * _TILE, columns[index])
        for column in range(vectorized_columns, dimensions):
            for index in range(_BLOCK):
                offset = (
                    points[rows[min(first + index, last)], column] - points[rows[0], column] - mean[column]
                )
                tiles[position + column * _TILE + index] = offset * scale


@inner_kernel
def _select_greedily(tiles: Floats, size: int, dimensions: int, scratch: Floats, selected: Indices) -> None:
    """Repeatedly select the row that brings the sum of the selected offsets nearest to zero.

    `errors` holds half the squared norm that the sum would have with each row added, minus a constant.
    """
    min_errors, best_tiles = scratch[:_TILE], scratch[_TILE : 2 * _TILE]
    last_offset, errors = scratch[2 * _TILE : 2 * _TILE + dimensions], scratch[2 * _TILE + dimensions :]
    zero = broadcast_scalar(np.float32(0), load_vector(tiles, 0, _TILE))
    for start in range(0, size, _TILE):
        lengths = zero
        for column in range(dimensions):
            offsets = load_vector(tiles, start * dimensions + column * _TILE, _TILE)
            lengths = lengths + offsets * offsets
        store_vector(errors, start, lengths * broadcast_scalar(np.float32(0.5), zero))
    for column in range(dimensions):
        last_offset[column] = 0
    for step in range(len(selected)):
        min_error, position = broadcast_scalar(np.float32(np.inf), zero), zero
        # Two tiles share each broadcast and give two independent accumulators.
        for start in range(0, size, 2 * _TILE):
            other = start + _TILE if start + _TILE < size else start
            first, second = load_vector(errors, start, _TILE), load_vector(errors, other, _TILE)
            for column in range(dimensions):
                shift = broadcast_scalar(last_offset[column], zero)
                first = first + load_vector(tiles, start * dimensions + column * _TILE, _TILE) * shift
                second = second + load_vector(tiles, other * dimensions + column * _TILE, _TILE) * shift
            for index, error in ((start, first), (other, second)):
                store_vector(errors, index, error)
                position = select_if_less(
                    error, min_error, broadcast_scalar(np.float32(index // _TILE), zero), position
                )
                min_error = select_if_less(error, min_error, error, min_error)
        store_vector(min_errors, 0, min_error)
        store_vector(best_tiles, 0, position)
        lane, least_error = 0, min_errors[0]
        for other_lane in range(1, _TILE):
            lane, least_error = (
                (other_lane if min_errors[other_lane] < least_error else lane),
                min(min_errors[other_lane], least_error),
            )
        choice = selected[step] = min(int(best_tiles[lane]) * _TILE + lane, size - 1)
        for column in range(dimensions):
            last_offset[column] = tiles[
                choice // _TILE * _TILE * dimensions + column * _TILE + choice % _TILE
            ]
