"""The base class of all requests, their shared field types, and their limits."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from stream_coreset.errors import TooLarge
from stream_coreset.schema.filters import MAX_CONDITIONS
from stream_coreset.settings import MAX_CENTERS, MAX_DIMENSIONS, MAX_K, MAX_SEED

MAX_REQUEST_BYTES = 32 * 2**20
# A number in a plain array takes 32 bytes once decoded, however few it took to send.
MAX_PLAIN_NUMBERS = 2**21
MAX_ROWS = 100_000
MAX_EXEMPLARS = 1_000
MAX_TIMEOUT = 300.0
DEFAULT_TIMEOUT = 30.0

Row = Annotated[list[float], Meta(min_length=1, max_length=MAX_DIMENSIONS)]
CenterRows = Annotated[list[Row], Meta(min_length=1, max_length=MAX_CENTERS)]
Record = dict[str, Any]
CenterInput = Annotated[list[Row | Record], Meta(min_length=1, max_length=MAX_CENTERS)]
_Text = Annotated[str, Meta(max_length=1_024)]
FeatureNames = Annotated[
    Annotated[list[_Text], Meta(min_length=1, max_length=MAX_DIMENSIONS)] | _Text,
    Meta(description="The features or stored columns to measure distance on; by default all features."),
]
Filter = Annotated[
    Annotated[list[_Text], Meta(max_length=MAX_CONDITIONS)] | _Text,
    Meta(description="Only rows that pass this condition, such as price>1000, or all of several."),
]
ShortString = Annotated[str, Meta(max_length=64)]
ClusterCount = Annotated[
    int, Meta(ge=1, le=MAX_K, description="The number of clusters; by default the stream's.")
]
ExemplarCount = Annotated[int, Meta(ge=1, le=MAX_EXEMPLARS, description="The number of rows per cluster.")]
Seed = Annotated[int, Meta(ge=0, le=MAX_SEED, description="The seed of the random choices.")]
OutlierFraction = Annotated[
    float, Meta(ge=0, lt=0.5, description="The fraction to leave out as outliers; by default the stream's.")
]
ResponseFormat = Annotated[Literal["json", "geojson"], Meta(description="GeoJSON is for haversine streams.")]
Time = Annotated[
    ShortString | float, Meta(description='An ISO time, "15m" for that long ago, or Unix seconds.')
]


class Position(msgspec.Struct, frozen=True):
    """A position in the input topic. `offset` is one past the last message that it includes."""

    partition: Annotated[int, Meta(ge=0)]
    offset: Annotated[int, Meta(ge=0)]


class Request(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """The fields that every request takes."""

    since: Time | None = None
    until: Time | None = None
    group: Annotated[str, Meta(max_length=4_096, description="Use only this group's rows.")] | None = None
    after: Annotated[
        list[Position], Meta(max_length=10_000, description="Wait until these positions are counted.")
    ] = []
    timeout: Annotated[
        float, Meta(gt=0, le=MAX_TIMEOUT, description="Total seconds to wait, queue and compute.")
    ] = DEFAULT_TIMEOUT


def check_request_size(byte_count: int) -> None:
    if byte_count > MAX_REQUEST_BYTES:
        raise TooLarge(f"a request may be at most {MAX_REQUEST_BYTES:,} bytes")
