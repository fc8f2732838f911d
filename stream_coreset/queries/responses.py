"""The base class of all responses, and their encoders. Arrays are numpy's in Python, lists on the wire."""

import math
import time
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta
from msgspec.structs import asdict

from stream_coreset.queries.geojson import build_feature_collection, require_geographic_metric
from stream_coreset.queries.requests import Position

MAX_RESPONSE_NUMBERS = 2**24
_ROW_WISE_ENCODING_SIZE = 10_000


def _build_array_schema(items: dict[str, Any]) -> Meta:
    return Meta(extra_json_schema={"type": "array", "items": items})


FloatArray = Annotated[np.ndarray, _build_array_schema({"type": "number"})]
NullableFloatArray = Annotated[np.ndarray, _build_array_schema({"type": ["number", "null"]})]
IntegerArray = Annotated[np.ndarray, _build_array_schema({"type": "integer"})]
Matrix = Annotated[np.ndarray, _build_array_schema({"type": "array", "items": {"type": "number"}})]


def describe_field(description: str) -> Meta:
    return Meta(description=description)


class PartitionCoverage(Position, frozen=True):
    """One partition's part of a response. `offset` is the first message not yet counted."""

    count: int
    published: Annotated[float, describe_field("When its snapshot was written, in Unix seconds.")]


class InputGap(msgspec.Struct, frozen=True):
    """Input that was lost before it was read, and that an operator accepted with --accept-gap."""

    partition: int
    missed: Annotated[int, describe_field("Messages deleted unread.")]
    recreated: Annotated[int, describe_field("The number of times that the topic was replaced.")]


class AppliedOperation(msgspec.Struct, frozen=True):
    """An `erase`, `import`, `change` or move of the stream."""

    kind: str
    time: Annotated[str, describe_field("When it took effect.")]
    detail: str


class Response(msgspec.Struct, kw_only=True, eq=False):
    """The coverage fields of every response: which points it represents, and which it lacks."""

    count: Annotated[int, describe_field("The exact number of points in the time range and group.")]
    since: Annotated[str | None, describe_field("The start of the range covered; null for all time.")]
    until: Annotated[str | None, describe_field("The exclusive end of the range; null for all time.")]
    group: Annotated[str | None, describe_field("Null for all groups.")]
    rejected: Annotated[int, describe_field("Invalid rows in the whole stream, which are in no count.")]
    filled: Annotated[int, describe_field("Rows in the whole stream that took a fill value.")]
    filled_by_column: Annotated[
        dict[str, int] | None,
        describe_field("Missing values in this time range, over all groups; null if no longer known."),
    ] = None
    partitions: list[PartitionCoverage]
    missing: Annotated[list[int], describe_field("Partitions that have no snapshot.")]
    gaps: list[InputGap]
    age: Annotated[float | None, describe_field("Seconds since the oldest snapshot was written.")]
    epoch: Annotated[int, describe_field("Raised by each reset, restore and move.")]
    setting_changes: Annotated[
        list[AppliedOperation], describe_field("The latest changes of settings, and from when each holds.")
    ] = []
    fields: Annotated[list[str], describe_field("The column names, if the stream has them.")]
    metric: str | None
    problems: Annotated[list[str], describe_field("Why the response may be stale or incomplete.")]

    def geojson(self) -> dict[str, Any]:
        """Convert a haversine stream's response to a FeatureCollection of plain values."""
        require_geographic_metric(self.metric)
        collection: dict[str, Any] = msgspec.json.decode(JSON.encode(build_feature_collection(asdict(self))))
        return collection


def compute_age(published: float | None) -> float | None:
    return None if published is None else round(max(0.0, time.time() - published), 3)


def replace_infinity(number: float) -> float | None:
    """Return None for a non-finite number, which JSON cannot represent."""
    return number if math.isfinite(number) else None


def _create_encoder(codec: Any) -> Any:
    def encode_array(array: np.ndarray) -> object:
        if array.ndim == 2 and array.size > _ROW_WISE_ENCODING_SIZE:
            # One list of the whole matrix would take four times the memory, and hold the GIL throughout.
            return [msgspec.Raw(codec.encode(row.tolist())) for row in array]
        return array.tolist()

    return codec.Encoder(enc_hook=encode_array)


JSON: msgspec.json.Encoder = _create_encoder(msgspec.json)
MSGPACK: msgspec.msgpack.Encoder = _create_encoder(msgspec.msgpack)


def get_coverage_fields(response: Response) -> dict[str, Any]:
    """Return the values in `response` of the fields that every response has."""
    return {name: getattr(response, name) for name in Response.__struct_fields__}
