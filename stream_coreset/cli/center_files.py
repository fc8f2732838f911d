"""Read the centres that `cost` and `lift` take from a file."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stream_coreset.cli.output import print_note
from stream_coreset.cli.solution_files import load_solution
from stream_coreset.errors import InvalidInput
from stream_coreset.formats.files.options import ReadOptions
from stream_coreset.schema.column_types import FeatureSchema
from stream_coreset.schema.encoding import keeps_units
from stream_coreset.storage.envelope import is_envelope_file

if TYPE_CHECKING:
    from stream_coreset.client import Client


def load_centers(path: Path, read_options: ReadOptions, client: "Client") -> Any:
    """Return the `centers` argument of a client method: a solution, raw records, or named coordinates."""
    from stream_coreset.formats.files.centers import read_center_records, read_centers

    if path.is_file():
        if (solution := _load_if_solution(path)) is not None:
            return solution
        layout = client.status(from_worker=True).layout
        if layout and layout.schema and not keeps_units(layout.schema.features):
            return read_center_records(path, read_options, FeatureSchema(layout.schema.features))
    rows, columns, notes = read_centers(path, read_options)
    for note in notes:
        print_note(f"{path.name}: {note}")
    return {"centers": rows, "fields": [] if read_options.columns else columns}


def _load_if_solution(path: Path) -> dict[str, Any] | None:
    if is_envelope_file(path):
        return load_solution(path)
    with suppress(InvalidInput):  # other JSON is read as a table
        return load_solution(path) if path.suffix.lower() == ".json" else None
    return None
