"""The serialised form of a solution, for `dumps`, saved files, responses and requests.

It imports numba only to build a `Solution`, so clients can pass solutions along without it.
"""

import json
import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from stream_coreset.distance_metrics import get_metric
from stream_coreset.errors import CorruptData, InvalidInput
from stream_coreset.schema.columns import order_geographic_columns
from stream_coreset.schema.encoding import FeatureEncoding
from stream_coreset.schema.filters import parse_filters
from stream_coreset.settings import Settings
from stream_coreset.storage.arrays import StoredMatrix, pack_matrix, pack_vector, unpack_matrix, unpack_vector
from stream_coreset.storage.envelope import decode_envelope, encode_envelope, report_as_corrupt

if TYPE_CHECKING:
    from stream_coreset.summary.detection.detector import Detector
    from stream_coreset.summary.solution import Solution

_CLUSTER_VECTORS = ("weights", "costs", "radii")


class _CommonFields(msgspec.Struct, kw_only=True):
    """`cost_low` and `cost_high` are absent from solutions saved in format version 1."""

    ids: list[int]
    next_id: int
    settings: Settings | None = None
    cost: float = 0.0
    cost_low: float | None = None
    cost_high: float | None = None
    radius: float | None = None
    fields: list[str] = []
    columns: list[str] | None = None
    encoding: FeatureEncoding | None = None
    fill_values: dict[str, float] | None = None
    where: list[str] = []


class SolutionData(_CommonFields, kw_only=True):
    """A solution as JSON or msgpack. Other keys, such as those of a solve response, are ignored."""

    centers: list[list[float]] | StoredMatrix
    radii: list[float]
    weights: list[float] | None = None
    costs: list[float] | None = None


class DetectorData(msgspec.Struct):
    """A detector as JSON or msgpack. `calibration` has the fields of `ScoreCalibration`."""

    references: SolutionData
    category_costs: dict[str, list[float]]
    calibration: dict[str, list[float] | float]


class _ModelData(SolutionData, kw_only=True):
    detector: DetectorData | None = None


class _BinarySolutionData(_CommonFields, kw_only=True):
    """The same keys in an envelope, with arrays as raw bytes."""

    centers: StoredMatrix
    radii: bytes
    weights: bytes
    costs: bytes
    detector: DetectorData | None = None


def pack_solution(solution: "Solution") -> dict[str, Any]:
    """Return the keys of `SolutionData`, and the derived `shares`, `center_values` and `curve`.

    Arrays stay numpy arrays. `center_values` is None unless the solution has an encoding.
    """
    return _pack_common_fields(solution) | {
        **{name: getattr(solution, name) for name in ("centers", "ids", "shares", *_CLUSTER_VECTORS)},
        "center_values": solution.center_values if solution.encoding else None,
        "curve": solution.curve,
    }


def unpack_solution(data: SolutionData, default_settings: Settings | None = None) -> "Solution":
    """Validate `data` and build its solution. `default_settings` apply if it has none of its own."""
    from stream_coreset.summary.results import CostEstimate
    from stream_coreset.summary.solution import restore_solution, validate_cluster_values

    if (settings := data.settings or default_settings) is None:
        raise InvalidInput("the solution has no settings, so its metric is unknown; save it again")
    centers = unpack_matrix(data.centers).copy() if isinstance(data.centers, StoredMatrix) else data.centers
    columns = tuple(data.fields or data.columns or ())
    if get_metric(settings.metric).is_geographic and order_geographic_columns(columns) != list(columns):
        columns, centers = columns[::-1], [center[::-1] for center in centers]
    solution = restore_solution(settings, centers, data.ids, data.radii, data.next_id, data.radius)
    k, dimensions = solution.centers.shape
    if data.encoding and data.encoding.dimensions != dimensions:
        raise InvalidInput(f"the encoding has {data.encoding.dimensions} dimensions, not {dimensions}")
    if not data.encoding and len(columns) not in (0, 1, dimensions):
        raise InvalidInput(f"the solution names {len(columns)} columns, but has {dimensions} dimensions")
    low, high = data.cost_low or 0.0, math.inf if data.cost_high is None else data.cost_high
    return replace(
        solution,
        weights=validate_cluster_values("weights", data.weights, k),
        costs=validate_cluster_values("costs", data.costs, k),
        cost_estimate=CostEstimate(data.cost, low, high),
        columns=None if data.encoding else columns or None,
        encoding=data.encoding,
        fill_values=data.fill_values,
        where=tuple(map(str, parse_filters(data.where))),
    )


def pack_detector(detector: "Detector") -> dict[str, Any]:
    """Return the keys of `DetectorData` as builtin types, which JSON and msgpack both preserve exactly."""
    references = detector.references
    arrays = {name: getattr(references, name).tolist() for name in ("centers", "ids", *_CLUSTER_VECTORS)}
    return {
        "references": msgspec.to_builtins(_pack_common_fields(references)) | arrays,
        "category_costs": detector.category_costs,
        "calibration": msgspec.to_builtins(detector.calibration),
    }


def unpack_detector(data: DetectorData) -> "Detector":
    """Validate `data` and build its detector."""
    from stream_coreset.summary.detection.detector import restore_detector

    return restore_detector(unpack_solution(data.references), data.category_costs, data.calibration)


def encode_detector(detector: "Detector") -> bytes:
    """Encode `detector` in a checksummed envelope, as `dumps` does."""
    return encode_envelope("detector", pack_detector(detector))


def decode_detector(data: bytes) -> "Detector":
    stored = decode_envelope(data, "detector", DetectorData)
    with report_as_corrupt():
        return unpack_detector(stored)


def encode_solution(solution: "Solution") -> bytes:
    """Encode `solution` in a checksummed envelope, as `dumps` does."""
    vectors = {name: pack_vector(getattr(solution, name)) for name in _CLUSTER_VECTORS}
    fields = msgspec.to_builtins(_pack_common_fields(solution)) | vectors | _pack_attached_detector(solution)
    return encode_envelope(
        "solution", fields | {"centers": pack_matrix(solution.centers), "ids": solution.ids.tolist()}
    )


def encode_solution_json(solution: "Solution") -> bytes:
    fields = pack_solution(solution) | _pack_attached_detector(solution)
    return msgspec.json.encode(fields, enc_hook=np.ndarray.tolist)


def is_json_document(data: bytes) -> bool:
    """Return whether `data` starts like a JSON object, in UTF-8 or UTF-16, with or without a BOM."""
    return bytes(data[:256]).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{")


def decode_solution(data: bytes, default_settings: Settings | None = None) -> "Solution":
    """Load a solution from JSON, such as a solve response, or from the bytes of `dumps`."""
    if is_json_document(data):
        try:
            fields = msgspec.convert(json.loads(bytes(data)), _ModelData)
        except (ValueError, RecursionError) as error:
            raise CorruptData(f"the JSON is not a saved solution: {error}") from None
        return _unpack_model(fields, default_settings)
    stored = decode_envelope(data, "solution", _BinarySolutionData)
    vectors = {name: unpack_vector(getattr(stored, name)).tolist() for name in _CLUSTER_VECTORS}
    with report_as_corrupt():
        return _unpack_model(_ModelData(**msgspec.structs.asdict(stored) | vectors), default_settings)


def _pack_attached_detector(solution: "Solution") -> dict[str, Any]:
    return {"detector": pack_detector(solution.detector)} if solution.detector else {}


def _unpack_model(data: _ModelData, default_settings: Settings | None) -> "Solution":
    solution = unpack_solution(data, default_settings)
    return replace(solution, detector=unpack_detector(data.detector)) if data.detector else solution


def _pack_common_fields(solution: "Solution") -> dict[str, Any]:
    if not get_metric(metric := solution.settings.metric).has_coordinates:
        raise InvalidInput(f"a solution with a {metric} metric has no byte format: use pickle")
    cost = solution.cost_estimate
    return {
        "settings": solution.settings,
        "next_id": solution.next_id,
        "cost": cost.value,
        "cost_low": cost.low,
        "cost_high": cost.high if cost.high < math.inf else None,
        "radius": solution.radius if solution.radius < math.inf else None,
        "fields": list(solution.columns or ()),
        "encoding": solution.encoding,
        "fill_values": solution.fill_values,
        "where": list(solution.where),
    }
