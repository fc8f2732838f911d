"""The commands that read a stream's snapshots, and so need no query worker."""

import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from stream_coreset.cli import report
from stream_coreset.cli.options import (
    JsonOption,
    ScopeArguments,
    TimeoutOption,
    build_connection,
    build_scope_arguments,
    expand_option_groups,
    split_names,
)
from stream_coreset.cli.output import console, print_json, print_note, show_spinner
from stream_coreset.cli.query_commands import ClusterCountOption, FeaturesOption, WhereOption
from stream_coreset.cli.query_source import SourceArgument, open_client
from stream_coreset.cli.solution_files import PreviousOption, SaveOption, load_solution, save_solution
from stream_coreset.errors import Unavailable
from stream_coreset.formatting import escape_control_characters
from stream_coreset.kafka.connection import Connection

if TYPE_CHECKING:
    from stream_coreset.queries.types.status import StatusResponse
    from stream_coreset.service.query.view import View

_MAX_PRINTED_GROUPS = 20


@expand_option_groups(scope=build_scope_arguments, connection=build_connection)
def status(
    stream: SourceArgument,
    scope: ScopeArguments,
    connection: Connection,
    timeout: TimeoutOption = 30,
    as_json: JsonOption = False,
) -> None:
    """Show what a stream has counted, in which partitions and groups, and how far behind it is."""
    with open_client(stream, connection, timeout) as client, show_spinner("Reading the snapshots"):
        response = client.status(**scope)
    if response.settings is None:
        report.print_warnings(response)
        raise Unavailable(f"stream {stream} has no snapshot: is an ingest worker running for that name?")
    if not report.print_machine_output(response, as_json):
        _print_status(response)


def _format_count(value: float | None) -> str:
    return "unknown" if value is None else f"{value:,.0f}"


def _print_status(response: "StatusResponse") -> None:
    assert response.settings is not None and response.layout is not None
    shape = f"fields {', '.join(response.fields)}" if response.fields else f"{response.dimensions} dimensions"
    report.print_line(f"{response.name}: {report.describe_coverage(response)}")
    source = f"topic {response.topic}, {response.layout.format}, " if response.topic else ""
    report.print_line(f"{source}{shape}; {response.settings.format_options()}")
    if response.topic:  # a summary file has no input topic
        report.print_line(
            f"{_format_count(response.rate)} points a second, {_format_count(response.lag)} messages behind"
        )
    if response.newest:
        report.print_line(
            f"event times from {response.oldest} to {response.newest}; watermark {response.watermark}"
        )
    if response.late:
        report.print_line(f"too old for every pane: {response.late:,}")
    if response.ungrouped:
        report.print_line(f"in no group (no group name, or past --max-groups): {response.ungrouped:,}")
    for event in response.history:
        report.print_line(f"{event.kind} at {event.time}: {event.detail}")
    for kept in response.kept:
        report.print_line(f"{kept.pane} panes are kept from {kept.since}")
    for reason, rows in sorted(response.rejected_by_reason.items()):
        report.print_line(f"rejected for {reason}: {rows:,}")
    if response.last_rejection:
        report.print_line(f"for example, {response.last_rejection}")
    if response.filled_by_column:
        counts = (f"{name!r} {count:,}" for name, count in response.filled_by_column.items())
        report.print_line(f"missing values, filled in: {', '.join(counts)}")
    if response.new_fields:
        names = ", ".join(map(repr, response.new_fields))
        report.print_line(f"new fields, which are not features until `change` adds them: {names}")
    if response.skipped:
        report.print_line(f"skipped updates and deletes: {response.skipped:,}")
    if response.filtered:
        report.print_line(f"left out by --where: {response.filtered:,}")

    partitions = report.create_table("partition", "points", "next offset", "lag", "age")
    for part, lag in zip(response.partitions, response.lags, strict=True):
        figures = map(_format_count, (part.partition, part.count, part.offset, lag.messages))
        partitions.add_row(*figures, f"{max(0.0, time.time() - part.published):,.1f} s")
    if response.topic:
        console.print(partitions)
    if response.groups:
        groups = report.create_table("group", "points")
        for group in response.groups[:_MAX_PRINTED_GROUPS]:
            groups.add_row(escape_control_characters(group.name), f"{group.count:,}")
        console.print("", groups)
    if len(response.groups) > _MAX_PRINTED_GROUPS:
        report.print_line(f"({_MAX_PRINTED_GROUPS} of {len(response.groups):,} groups; --json has them all)")


@expand_option_groups(scope=build_scope_arguments, connection=build_connection)
def watch(
    stream: SourceArgument,
    scope: ScopeArguments,
    connection: Connection,
    centers: Annotated[
        bool, typer.Option("--centers", help="Also print each snapshot's clusters, with stable ids.")
    ] = False,
    alerts: Annotated[
        bool, typer.Option("--alerts", help="Print the stored alerts instead, and then new ones.")
    ] = False,
    k: ClusterCountOption = None,
    features: FeaturesOption = None,
    where: WhereOption = None,
    previous: PreviousOption = None,
    save: SaveOption = None,
    interval: Annotated[float, typer.Option(min=0, help="The minimum seconds between updates.")] = 1.0,
    updates: Annotated[int | None, typer.Option(min=1, help="Stop after this many updates.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Print a line for each new snapshot of a stream, until stopped."""
    if alerts:
        from stream_coreset.cli.watch_alerts import print_alerts

        if centers or k or previous or save or features or where or any(scope.values()):
            raise typer.BadParameter("it takes only --updates and --json", param_hint="--alerts")
        with suppress(KeyboardInterrupt):
            print_alerts(connection, stream, updates, as_json)
        return

    from msgspec.structs import asdict

    from stream_coreset.client.subscription import ClusterTracker

    tracker = None
    if centers or k or previous or save or features or where:
        tracker = ClusterTracker(k, load_solution(previous), split_names(features), where or None)
    with suppress(KeyboardInterrupt), open_client(stream, connection) as client:
        reported_warnings: list[str] = []
        for view in islice(
            _throttle_views(_skip_until_group_exists(client.views(), scope["group"]), interval), updates
        ):
            response = view.status(**scope)
            warnings = report.list_warnings(response)
            for warning in warnings:
                if warning not in reported_warnings:
                    print_note(f"warning: {warning}")
            reported_warnings = warnings
            solved = {}
            if tracker and response.count:
                save_solution(save, solve_response := tracker.solve(view.select(**scope)))
                solved = asdict(solve_response)
            if as_json:
                print_json(asdict(response) | solved)
                continue
            state = (
                report.describe_coverage(response)
                if response.settings
                else "no snapshot; waiting for an ingest worker"
            )
            report.print_line(f"{time.strftime('%H:%M:%S')}  {state}")
            if solved:
                report.print_solution(solved, solved["fields"])


def _skip_until_group_exists(views: Iterator["View"], group: str | None) -> Iterator["View"]:
    warned = False
    for view in views:
        if (reason := view.describe_missing_group(group)) is None:
            yield view
        elif not warned:
            print_note(f"waiting: {reason}")
        warned = reason is not None


def _throttle_views(views: Iterator["View"], interval_seconds: float) -> Iterator["View"]:
    for view in views:
        yield view
        time.sleep(interval_seconds)
