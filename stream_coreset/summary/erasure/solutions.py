"""Removal of erased rows from a solution, which keeps its cluster ids."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec
import numpy as np

from stream_coreset.geometry.jit import Floats, Indices, Mask
from stream_coreset.geometry.sparse_rows import is_sparse
from stream_coreset.schema.encoders import CategoricalEncoder
from stream_coreset.schema.encoding import FeatureEncoding
from stream_coreset.summary.erasure.matching import build_stored_frame
from stream_coreset.summary.rows import WeightedRows, concatenate_rows
from stream_coreset.summary.solution import Solution

_MAX_CANDIDATES = 20_000


@dataclass
class ErasedContent:
    """The kept rows that an erasure removed, and those that remain. `columns` names plain coordinates."""

    erased_rows: Sequence[WeightedRows]
    kept_rows: Sequence[WeightedRows]
    group: str | None = None
    columns: Sequence[str] | None = None

    @cached_property
    def texts(self) -> set[str]:
        """The erased group's name, and the text values that only erased rows had."""
        return (_collect_texts(self.erased_rows) - _collect_texts(self.kept_rows)) | (
            {self.group} if self.group else set()
        )

    @cached_property
    def numbers(self) -> set[float]:
        """The numbers that only erased rows had."""
        return set(
            np.setdiff1d(_collect_numbers(self.erased_rows), _collect_numbers(self.kept_rows)).tolist()
        )


def scrub_solution(solution: Solution, content: ErasedContent, is_pinned: bool) -> Solution | None:
    """Return `solution` without its detector and without erased values, or None if no row remains.

    An erased category loses its name, and a centre that is an erased row moves to the nearest kept row.
    Unless `is_pinned`, so does any centre that may be a row, and a cluster of only erased rows is dropped.
    Raises `InvalidInput` if the rows lack a column of `solution`.
    """
    if not content.kept_rows:
        return None
    kept, erased = (
        _encode_rows(solution, rows, content.columns) for rows in (content.kept_rows, content.erased_rows)
    )
    centers = solution.centers.copy()
    is_row, is_dropped = np.zeros((2, len(centers)), np.bool_)
    if not is_pinned:
        is_row = (solution.radii == 0) | (solution.settings.objective != "kmeans")
    if len(erased):
        labels = _find_labels(solution, erased)
        is_row[labels[np.isclose(erased, centers[labels]).all(axis=1)]] = True
        if not is_pinned:
            is_dropped[np.setdiff1d(labels, _find_labels(solution, kept))] = True
    candidates = kept[:: 1 + len(kept) // _MAX_CANDIDATES]
    if is_row.any():
        costs = solution.space.prepare_points(candidates).compute_costs(centers[is_row])
        centers[is_row] = candidates[costs.argmin(axis=1)]
    encoding = solution.encoding and _remove_categories(solution.encoding, content.texts)
    return _select_clusters(replace(solution, centers=centers, encoding=encoding, detector=None), ~is_dropped)


def _collect_texts(parts: Sequence[WeightedRows]) -> set[str]:
    frames = (rows.records for rows in parts if rows.records is not None)
    return {
        text
        for records in frames
        for name, stored_type in records.schema.stored_types.items()
        if stored_type == "text"
        for text in records.frame[name].drop_nulls().to_list()
    }


def _collect_numbers(parts: Sequence[WeightedRows]) -> Floats:
    arrays = [np.empty(0), *(rows.points.ravel() for rows in parts if not is_sparse(rows.points))]
    for records in (rows.records for rows in parts if rows.records is not None):
        names = (name for name, stored_type in records.schema.stored_types.items() if stored_type != "text")
        arrays += [records.frame[name].drop_nulls().to_numpy().ravel() for name in names]
    return np.concatenate(arrays)


def _encode_rows(solution: Solution, parts: Sequence[WeightedRows], columns: Sequence[str] | None) -> Floats:
    """Return the rows in the coordinates of the centres."""
    if not parts:
        return solution.centers[:0]
    rows = concatenate_rows(parts)
    is_table = rows.records is not None or (columns and (solution.columns or solution.encoding))
    return solution._parse_points(
        build_stored_frame(rows.points, rows.records, columns) if is_table else rows.points
    )


def _find_labels(solution: Solution, points: Floats) -> Indices:
    """Return the index of each point's nearest centre."""
    indexed = replace(solution, ids=np.arange(len(solution.ids)), radius=np.inf)
    return indexed._assign_parsed(points, solution.space.build_finder(solution.centers))[0]


def _remove_categories(encoding: FeatureEncoding, texts: Collection[str]) -> FeatureEncoding:
    """Rename erased categories. A stored value never begins with a space, so none has the new name."""
    encoders = tuple(
        msgspec.structs.replace(
            encoder,
            categories=tuple(
                f" erased {index}" if name in texts else name for index, name in enumerate(encoder.categories)
            ),
        )
        if isinstance(encoder, CategoricalEncoder)
        else encoder
        for encoder in encoding.encoders
    )
    return msgspec.structs.replace(encoding, encoders=encoders)


def _select_clusters(solution: Solution, is_kept: Mask) -> Solution:
    names = "centers", "ids", "weights", "costs", "radii"
    return replace(solution, **{name: getattr(solution, name)[is_kept] for name in names})
