"""The terminal output of each query command."""

from functools import singledispatch
from math import inf

from msgspec.structs import asdict, astuple

from stream_coreset.cli import report
from stream_coreset.cli.file_anomalies import print_anomalous_rows
from stream_coreset.formatting import format_interval
from stream_coreset.queries.responses import JSON, Response
from stream_coreset.queries.solutions import SolutionResponse
from stream_coreset.queries.types.alerts import AlertsResponse
from stream_coreset.queries.types.anomalies import AnomaliesResponse
from stream_coreset.queries.types.compare import CompareResponse
from stream_coreset.queries.types.cost import CostResponse
from stream_coreset.queries.types.estimates import EstimateResponse
from stream_coreset.queries.types.exemplars import ExemplarsResponse
from stream_coreset.queries.types.model import ModelResponse
from stream_coreset.queries.types.profile import ProfileResponse


@singledispatch
def print_response(response: Response) -> None:
    """Print `response` for a person. A type with no printer of its own gets one line per field."""
    for name, value in asdict(response).items():
        if name not in Response.__struct_fields__:
            report.print_line(f"{name}: {JSON.encode(value).decode()}")
    _print_coverage(response)


@print_response.register
def _print_clusters(response: SolutionResponse) -> None:
    report.print_clusters(response)


@print_response.register
def _print_model(response: ModelResponse) -> None:
    report.print_line(f"model_version {response.model_version}{', pinned' if response.pinned else ''}")
    report.print_clusters(response)


@print_response.register
def _print_cost(response: CostResponse) -> None:
    report.print_line(report.format_cost_estimate(response.value, response.low, response.high))
    _print_coverage(response)


@print_response.register
def _print_exemplars(response: ExemplarsResponse) -> None:
    report.print_exemplars(asdict(response), response.fields)
    _print_coverage(response)


@print_response.register
def _print_profiles(response: ProfileResponse) -> None:
    for line in [*str(response.to_profiles()).splitlines(), ""]:
        report.print_line(line)
    _print_coverage(response)


@print_response.register
def _print_estimate(response: EstimateResponse) -> None:
    low, high = (
        -inf if response.low is None else response.low,
        inf if response.high is None else response.high,
    )
    report.print_line(format_interval(response.value, low, high, is_exact=response.exact))
    _print_coverage(response)


@print_response.register
def _print_comparison(response: CompareResponse) -> None:
    changes = response.changes
    value, low, high = (inf if number is None else number for number in astuple(response.ratio))
    report.print_line(f"earlier: {report.describe_coverage(response.earlier)}")
    report.print_line(f"later:   {report.describe_coverage(response.later)}")
    ratio = format_interval(value, low, high, ".4g")
    report.print_line(f"on the later points, the earlier centres cost {ratio} times as much as new ones")
    if not changes:
        report.print_line("no cluster appeared, vanished, moved or changed weight")
        return
    leading_columns: dict[str, list[str]] = {
        "cluster": [str(change.id) for change in changes],
        "change": [change.kind for change in changes],
        "share": [f"{change.share_before:.1%} → {change.share_after:.1%}" for change in changes],
        "distance": [f"{change.distance:.4g}" for change in changes],
    }
    report.print_rows(
        leading_columns,
        [change.center_values or change.center.tolist() for change in changes],
        response.later.fields,
    )


@print_response.register
def _print_anomalies(response: AnomaliesResponse) -> None:
    print_anomalous_rows(response.rows)
    report.print_line(f"of {response.total:,} kept rows, from {report.describe_coverage(response)}")


@print_response.register
def _print_alerts(response: AlertsResponse) -> None:
    for alert in response.alerts:
        report.print_line(str(alert))
    outcome = f"{len(response.alerts) or 'no'} alert(s) against {response.history_count} earlier windows"
    report.print_line(response.skip_reason or outcome)
    _print_coverage(response)


def _print_coverage(response: Response) -> None:
    report.print_line(f"from {report.describe_coverage(response)}")
