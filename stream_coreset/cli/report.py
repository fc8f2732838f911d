"""Format responses for the terminal."""

from collections.abc import Mapping, Sequence
from math import floor, inf, log10
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict
from rich import box
from rich.table import Table

from stream_coreset.cli.output import console, print_json, print_note
from stream_coreset.formatting import escape_control_characters, format_interval

if TYPE_CHECKING:
    from stream_coreset.queries.responses import Response
    from stream_coreset.queries.solutions import SolutionResponse

TIME_LIMIT_WARNING = (
    "warning: the solver reached its time limit; a higher --time-limit may find better centres"
)


def print_line(text: str) -> None:
    console.print(escape_control_characters(text), soft_wrap=True)


def create_table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(escape_control_characters(heading), justify="right", overflow="fold")
    return table


def list_warnings(response: "Response") -> list[str]:
    """List the reasons why the response may be stale or incomplete."""
    warnings = list(response.problems)
    if response.missing:
        warnings.append(
            f"no snapshot of partition {', '.join(map(str, response.missing))}: its points are left out"
        )
    for gap in response.gaps:
        if gap.missed:
            warnings.append(f"partition {gap.partition} lost {gap.missed:,} messages before they were read")
        if gap.recreated:
            warnings.append(
                f"partition {gap.partition} was replaced {gap.recreated} time(s); points may be lost"
            )
    return warnings


def print_warnings(response: "Response") -> None:
    for warning in list_warnings(response):
        print_note(f"warning: {warning}")


def print_machine_output(response: "Response", as_json: bool, geojson: bool = False) -> bool:
    """Print the warnings, then JSON or GeoJSON if requested. Return whether it was requested."""
    print_warnings(response)
    if any(
        getattr(getattr(response, name, response), "time_limited", False) for name in ("later", "solution")
    ):
        print_note(TIME_LIMIT_WARNING)
    if as_json or geojson:
        print_json(response.geojson() if geojson else response)
    return as_json or geojson


def describe_coverage(response: "Response") -> str:
    text = f"{response.count:,} points"
    if response.group is not None:
        text += f" of group {response.group!r}"
    if response.since is not None:
        text += f" from {response.since} until {response.until}"
    if len(response.partitions) > 1:
        text += f" in {len(response.partitions)} partitions"
    for row_count, label in ((response.rejected, "rejected"), (response.filled, "filled in")):
        if row_count:
            text += f", {row_count:,} {label}"
    return text if response.age is None else f"{text}, {response.age:,.1f} s old"


def format_cost_estimate(
    cost: float, low: float | None, high: float | None, radius: float | None = None
) -> str:
    """Format a cost with its interval, where a bound of None is unknown, and its trimming radius."""
    interval = format_interval(cost, low or 0.0, inf if high is None else high)
    return f"cost {interval}" + ("" if radius is None else f" without the outliers beyond {radius:.4g}")


def print_clusters(response: "SolutionResponse") -> None:
    print_solution(asdict(response), response.fields)
    cost = format_cost_estimate(response.cost, response.cost_low, response.cost_high, response.radius)
    where = f", where {' and '.join(response.where)}" if response.where else ""
    print_line(f"{cost}{where}, from {describe_coverage(response)}")


def print_solution(solution: Mapping[str, Any], names: Sequence[str]) -> None:
    """Print the result of `get_solution_fields`, or a response's fields."""
    if (curve := solution.get("curve")) is not None:
        costs = create_table("k", "cost", "")
        for k, *estimate in zip(curve.ks, curve.costs, curve.lows, curve.highs, strict=True):
            costs.add_row(str(k), format_interval(*estimate), "suggested" if k == curve.suggested else "")
        console.print(costs, "")
        if not curve.clear:
            print_line("No k stands out: the suggestion is only where the curve bends most.\n")
    total_cost = sum(solution["costs"]) or 1.0
    leading_columns = {
        "cluster": list(map(str, solution["ids"])),
        "share": [f"{share:.1%}" for share in solution["shares"]],
        "of cost": [f"{cost / total_cost:.1%}" for cost in solution["costs"]],
        "90% within": [f"{radius:.4g}" for radius in solution["radii"]],
    }
    print_rows(leading_columns, solution.get("center_values") or solution["centers"].tolist(), names)


def print_exemplars(exemplars: Mapping[str, Any], names: Sequence[str]) -> None:
    """Print the result of `get_exemplar_fields`, or a response's fields."""
    groups = {str(group.cluster): group for group in exemplars["clusters"]} | {
        "outlier": exemplars["outliers"]
    }
    leading_columns = {
        "cluster": [cluster for cluster, group in groups.items() for _ in group.ids],
        "id": [str(row_id) for group in groups.values() for row_id in group.ids],
        "distance": [f"{distance:.4g}" for group in groups.values() for distance in group.distances],
    }
    rows = [row for group in groups.values() for row in group.records or group.rows.tolist()]
    print_rows(leading_columns, rows, names)


def print_rows(
    leading_columns: Mapping[str, Sequence[str]], rows: Sequence[Any], names: Sequence[str]
) -> None:
    """Print the leading columns, then as many of the rows' values as fit the terminal.

    `rows` are dicts, or lists of coordinates that `names` label if it has one name for each.
    """
    if not rows:
        print_line("no rows")
        return
    if isinstance(rows[0], Mapping):
        names, rows = list(rows[0]), [list(row.values()) for row in rows]
    elif len(names) != len(rows[0]):
        names = [f"x{index}" for index in range(len(rows[0]))]
    columns = [
        (heading, list(map(escape_control_characters, cells))) for heading, cells in leading_columns.items()
    ]
    free_width = console.width - sum(_measure_column_width(*column) for column in columns)
    for index, name in enumerate(names):
        column = name, _format_cells([row[index] for row in rows])
        free_width -= _measure_column_width(*column)
        if free_width < 0 and index:
            break
        columns.append(column)

    table = create_table(*(heading for heading, _ in columns))
    for cells in zip(*(cells for _, cells in columns), strict=True):
        table.add_row(*cells)
    console.print(table)
    if (printed_count := len(columns) - len(leading_columns)) < len(names):
        print_line(f"({printed_count} of {len(names)} columns; --json has them all)")


def _measure_column_width(heading: str, cells: Sequence[str]) -> int:
    return 2 + max(len(heading), *map(len, cells))


def _format_cells(values: Sequence[Any]) -> list[str]:
    from stream_coreset.summary.tables import format_value

    numbers = [value for value in values if isinstance(value, float | int)] or [0.0]
    # Far from the origin, four digits would show all rows as equal.
    magnitude, value_range = max(map(abs, numbers)), max(numbers) - min(numbers)
    digits = min(15, 4 + max(0, floor(log10(magnitude / value_range)))) if value_range else 6
    if 1e4 <= magnitude < 1e9:  # avoid an exponent for ordinary prices and counts
        digits = max(digits, floor(log10(magnitude)) + 1)
    return [
        f"{value:.{digits}g}" if isinstance(value, float | int) else format_value(value) for value in values
    ]
