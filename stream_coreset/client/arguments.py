"""Convert a client method's arguments to a request."""

from collections.abc import Iterable, Mapping
from datetime import date, datetime, timedelta
from typing import Any, Protocol, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from stream_coreset.client.producing import Receipt, to_row_matrix
from stream_coreset.errors import InvalidInput
from stream_coreset.periods import Instant, parse_duration, parse_instant
from stream_coreset.queries.decoding import convert_request_fields
from stream_coreset.queries.query_type import RequestT
from stream_coreset.queries.requests import Position
from stream_coreset.queries.solutions import get_solution_field, is_solution, to_saved_solution
from stream_coreset.queries.tables import PackedTable, pack_table
from stream_coreset.schema.columns import is_named_table, is_record_input
from stream_coreset.schema.labels import is_valid_text
from stream_coreset.summary.tables import to_plain_records


class _SolutionLike(Protocol):
    @property
    def next_id(self) -> int: ...


# A `SolveResponse`, its parsed JSON, or the library's `Solution`.
Clusters = _SolutionLike | Mapping[str, Any]
Centers = Clusters | ArrayLike
Names = Iterable[str] | str | None


class QueryScope(TypedDict, total=False):
    """The points that a query covers, and the receipt that it waits for."""

    since: Instant | None
    until: Instant | None
    group: str | None
    after: Receipt | None


def unpack_scope(
    scope: QueryScope,
) -> tuple[Instant | None, Instant | None, str | None, tuple[Position, ...]]:
    if unknown := set(scope) - set(QueryScope.__annotations__):
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
    after = scope.get("after")
    return scope.get("since"), scope.get("until"), scope.get("group"), after.positions if after else ()


def build_request(request_type: type[RequestT], **arguments: Any) -> RequestT:
    """Convert and validate `arguments` as a worker would. Those that are None keep their defaults."""
    arguments = {name: value for name, value in arguments.items() if value is not None}
    # A solution passed as `centers` keeps its cluster ids and its geometry.
    if is_solution(arguments.get("centers")) and "solution" not in arguments:
        arguments["solution"] = arguments.pop("centers")
    fields = {name: _convert_argument(name, value) for name, value in arguments.items()}
    return convert_request_fields(fields, request_type)


def _convert_argument(name: str, value: Any) -> Any:
    if name.endswith(("since", "until")) and not isinstance(value, str):
        seconds = parse_instant(name, value)
        # A time with no zone is sent as text, so that the worker reads it in the stream's time zone.
        is_naive = isinstance(value, date | np.datetime64) and getattr(value, "tzinfo", None) is None
        return (datetime(1970, 1, 1) + timedelta(seconds=seconds)).isoformat() if is_naive else seconds
    match name, value:
        case "offset", _ if not isinstance(value, int):  # an integer may be a row offset
            return parse_duration(name, value)
        case "centers", _:
            return _convert_centers(value)
        case _, str() if not is_valid_text(value):
            raise InvalidInput(f"{name} is not valid Unicode: {value!a:.60}")
        case "after", Receipt():
            return list(value.positions)
        case "features" | "where", Iterable() if not isinstance(value, str):
            return list(value)
        case "k", range():
            return {"from": value.start, "to": value.stop - 1, "step": value.step}
        case "previous" | "solution", _:
            return to_saved_solution(value)
    return value


def _convert_centers(centers: Any) -> PackedTable | list[dict[str, Any]]:
    if (rows := get_solution_field(centers, "centers")) is not None:
        fields = get_solution_field(centers, "fields") or get_solution_field(centers, "columns") or ()
        return pack_table(to_row_matrix("centers", rows), fields)
    if not is_named_table(centers):
        return pack_table(to_row_matrix("centers", centers))
    from stream_coreset.schema.frames import to_frame

    frame = to_frame(centers)
    if not is_record_input(centers) and all(dtype.is_numeric() for dtype in frame.dtypes):
        return pack_table(frame.to_numpy().astype(float), frame.columns)
    return to_plain_records(frame)
