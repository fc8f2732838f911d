"""The options that read and write solution files."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from stream_coreset.errors import InvalidInput

if TYPE_CHECKING:
    from stream_coreset.client import Client
    from stream_coreset.queries.types.anomalies import DetectorResponse
    from stream_coreset.summary.solution import Solution

PreviousOption = Annotated[
    Path | None, typer.Option(help="A saved solution to start from. Its clusters keep their ids.")
]
SolutionOption = Annotated[
    Path | None,
    typer.Option(help="Use the clusters that --save wrote to this file.", show_default="a new solve"),
]
SaveOption = Annotated[Path | None, typer.Option(help="Save the clusters as JSON, for --solution.")]


def load_solution(path: Path | None) -> dict[str, Any] | None:
    """Return the fields of a solution saved as JSON or by `dumps`, if there is a `path`."""
    from stream_coreset.queries.solutions import to_saved_solution
    from stream_coreset.storage.envelope import has_envelope_prefix
    from stream_coreset.storage.solutions import decode_solution, encode_solution_json

    if path is None:
        return None
    try:
        if has_envelope_prefix(data := path.read_bytes()):
            data = encode_solution_json(decode_solution(data))
        fields: dict[str, Any] = json.loads(data)  # also with a BOM, or in UTF-16
        to_saved_solution(fields)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{path} is not a solution, as `solve --save` writes one: {error}") from None
    return fields


def fetch_detector(client: "Client", solution: "Solution", scope: Mapping[str, Any]) -> "DetectorResponse":
    """Fit a detector to the time range and group in `scope`, on the features and the filter of `solution`."""
    features = list(solution.encoding.slices) if solution.encoding else None
    # A solution of some of a plain stream's columns names only those.
    if (
        solution.encoding is None
        and solution.columns
        and len(solution.columns) == solution.centers.shape[1] < (client.status().dimensions or 0)
    ):
        features = list(solution.columns)
    arguments = {name: scope.get(name) for name in ("since", "until", "group")}
    response: DetectorResponse = client.detector(**arguments, features=features, where=solution.where or None)
    return response


def save_solution(path: Path | None, response: object, detector: "DetectorResponse | None" = None) -> None:
    """Write a response that holds a solution as JSON, with any `detector`, if there is a `path`."""
    if path is None:
        return
    from stream_coreset.formats.files.writing import write_atomically
    from stream_coreset.queries.responses import JSON

    data = JSON.encode(response)
    if detector is not None:
        data = JSON.encode(
            msgspec.json.decode(data, type=dict[str, msgspec.Raw]) | {"detector": detector.detector}
        )
    write_atomically(path, data + b"\n")
