"""Change a solution's cluster ids, and nothing else."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from stream_coreset.clustering.matching import match_clusters
from stream_coreset.errors import InvalidInput
from stream_coreset.geometry.jit import Indices
from stream_coreset.summary.solution import Solution
from stream_coreset.summary.view_selector import parse_centers

if TYPE_CHECKING:
    from stream_coreset.summary.coreset import Coreset


def inherit_cluster_ids(solution: Solution, previous: Solution) -> Solution:
    """Give each cluster that persists from `previous` its id there, and each other cluster an unused id."""
    centers = previous.centers
    if solution.encoding and previous.encoding:
        centers = solution.encoding.convert_centers(centers, previous.encoding)
    if centers.shape[1:] != solution.centers.shape[1:]:
        raise InvalidInput("the solution to match has other dimensions than the new solution")
    old, new = match_clusters(solution.space, centers, previous.radii, solution.centers, solution.radii)
    return _transfer_ids(solution, previous, old, new)


def inherit_ids_by_shared_features(solution: Solution, previous: Solution, coreset: "Coreset") -> Solution:
    """Do as `inherit_cluster_ids` when the features differ. `solution` has all those of `coreset`."""
    old_table, new_table = (side._decode_centers(side.centers) for side in (previous, solution))
    shared = set(old_table.columns) & set(new_table.columns)
    names = [name for name in new_table.columns if name in shared]
    if solution.encoding:
        names = [feature.name for feature in solution.encoding.features if shared.issuperset(feature.sources)]
    old: Indices = np.empty(0, np.intp)
    new: Indices = old
    with suppress(InvalidInput):  # No feature is shared, or one has another type since a reset.
        view = coreset._selector.select_view(names)
        old_centers, new_centers = parse_centers(old_table, view), parse_centers(new_table, view)
        old_radii, new_radii = np.full(len(old_centers), np.inf), np.full(len(new_centers), np.inf)
        old, new = match_clusters(view.space, old_centers, old_radii, new_centers, new_radii)
    return _transfer_ids(solution, previous, old, new)


def _transfer_ids(solution: Solution, previous: Solution, old: Indices, new: Indices) -> Solution:
    ids = np.full(len(solution.ids), -1)
    ids[new] = previous.ids[old]
    new_count = len(ids) - len(new)
    ids[ids < 0] = previous.next_id + np.arange(new_count)
    return replace(solution, ids=ids, next_id=previous.next_id + new_count)


def rename_clusters(solution: Solution, ids: Sequence[int]) -> Solution:
    """Give the clusters the distinct `ids`, in order. Raises `InvalidInput` if their count differs."""
    if len(ids) != len(solution.ids):
        raise InvalidInput(f"{len(ids):,} cluster ids were given for {len(solution.ids):,} clusters")
    return replace(solution, ids=np.array(ids), next_id=max(ids) + 1)
