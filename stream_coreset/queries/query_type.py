"""The definition of a query type, and the interface that the query service offers to one."""

from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, Protocol, TypeVar

from stream_coreset.periods import Duration, Instant
from stream_coreset.queries.requests import Request
from stream_coreset.queries.responses import Response
from stream_coreset.storage.models import StoredModel
from stream_coreset.storage.snapshots import StreamDefinition

if TYPE_CHECKING:
    from stream_coreset.summary.coreset import Coreset

# With --exit-code, for a command that found something. 1 and 2 are for errors.
CHANGES_EXIT_CODE = 3

T = TypeVar("T")
RequestT = TypeVar("RequestT", bound=Request)
ResponseT = TypeVar("ResponseT", bound=Response)


class Selection(Protocol):
    """The points that a request covers. The attributes are known without decoding any snapshot."""

    definition: StreamDefinition
    max_row_count: int

    def coreset(self) -> "Coreset":
        """Return the merged coreset. The first call may be slow."""

    def get_or_compute(self, key: Hashable, compute_value: Callable[[], T], byte_count: int) -> T:
        """Return a value that depends only on `key` and the stream's definition, from the shared cache."""

    def get_coverage(self) -> dict[str, Any]:
        """Return the values of the fields that `Response` declares."""


class SolverResult(Protocol):
    @property
    def size_in_bytes(self) -> int: ...


ResultT = TypeVar("ResultT", bound=SolverResult)


class QueryContext(Protocol):
    """One request's access to an immutable view of the stream, and to the shared solver thread."""

    @property
    def selection(self) -> Selection:
        """The points in the request's time range and group."""

    def select_compared_ranges(
        self, earlier_since: Instant | None, earlier_until: Instant | None, offset: Duration | None
    ) -> tuple[Selection, Selection]:
        """Return the points of the earlier range, and those of the request's own range."""

    def select_history(self, window_count: int) -> tuple[Sequence[Selection], Selection]:
        """Return up to `window_count` ranges that precede the request's, oldest first, and that range."""

    def count_groups(self) -> int:
        """Count the groups of every partition."""

    def get_model(self) -> StoredModel | None:
        """Return the latest record of NAME.models, if the stream has one."""

    def get_status(self) -> Any:
        """Return the `StatusResponse` for the request's time range and group."""

    def run_solver(
        self, parameters: object, selections: Sequence[Any], compute_result: Callable[[], ResultT]
    ) -> Awaitable[ResultT]:
        """Run `compute_result` on the solver thread, once for equal `parameters` and `selections`."""

    def pin_solution(self, key: Hashable, solve: Callable[[Any], Awaitable[Any]]) -> Awaitable[Any]:
        """Return the `SolveResponse` pinned under `key`; call `solve(previous)` to create or renew it."""


class WorkEstimate(NamedTuple):
    """Upper bounds on the work of `run_query`, both in rows of the stream's width."""

    distance_count: float = 0
    output_row_count: int = 0


@dataclass(frozen=True, kw_only=True)
class QueryType(Generic[RequestT, ResponseT]):
    """Everything that the transports need to know about one query.

    The service calls `estimate_work`, which also rejects a request that does not fit the stream. It then
    awaits what `prepare_query` returns, if anything, and passes the result to `run_query` on a thread that
    suits the estimate.

    The request type's docstring and field descriptions become the help of the command and of the client
    method. `positional_fields` are that method's positional parameters. With `get_solution`, which picks
    the solution out of a response, the command gets `--save`; with `get_exit_code`, `--exit-code`.
    `reads_records` marks a query that always
    uses Polars, which is too slow for the event loop.
    """

    name: str
    request_type: type[RequestT]
    response_type: type[ResponseT]
    estimate_work: Callable[[RequestT, QueryContext], WorkEstimate]
    run_query: Callable[[RequestT, QueryContext, Any], ResponseT]
    prepare_query: Callable[[RequestT, QueryContext], Awaitable[Any] | None] | None = None
    http_method: Literal["GET", "POST"] = "POST"
    positional_fields: tuple[str, ...] = ()
    generates_command: bool = True
    get_solution: Callable[[ResponseT], Response] | None = None
    get_exit_code: Callable[[ResponseT], int] | None = None
    needs_snapshot: bool = True
    reads_records: bool = False
