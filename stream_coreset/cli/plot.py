"""Plots a coreset and its clusters as an image file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from stream_coreset.formats.files.writing import replace_atomically
from stream_coreset.summary.coreset import Coreset
from stream_coreset.summary.solution import Solution


def write_plot(path: Path, coreset: Coreset, solution: Solution, columns: Sequence[str], title: str) -> None:
    """Write `coreset.plot(solution)` to `path`. `columns` names the coordinates if the coreset does not."""
    if solution.encoding is None and solution.columns is None and len(columns) == solution.centers.shape[1]:
        solution = replace(solution, columns=tuple(columns))
    with replace_atomically(path) as temporary_path:
        coreset.plot(solution, title).savefig(temporary_path)
