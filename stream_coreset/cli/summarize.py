"""The command that clusters files, with no broker."""

import math
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from stream_coreset.cli.feature_options import FeatureArguments, build_feature_options
from stream_coreset.cli.file_anomalies import AnomaliesOption, ScoresOption
from stream_coreset.cli.file_input import FORMATS_HELP, build_column_roles, build_read_options
from stream_coreset.cli.interpreter import tune_interpreter
from stream_coreset.cli.options import (
    AlgorithmOption,
    GeoJsonOption,
    JsonOption,
    SinceOption,
    SizeOption,
    UntilOption,
    build_http_access,
    create_panel_option,
    expand_option_groups,
    parse_k_values,
)
from stream_coreset.cli.output import print_note, show_spinner
from stream_coreset.distance_metrics import DEFAULT_METRIC, METRICS
from stream_coreset.errors import InvalidInput
from stream_coreset.formats.files import writing
from stream_coreset.formats.files.options import ColumnRoles, ReadOptions
from stream_coreset.periods import parse_instant
from stream_coreset.periods.zones import load_time_zone
from stream_coreset.schema.column_types import FeatureOptions
from stream_coreset.settings import (
    ALGORITHMS,
    DEFAULT_MAX_GROUPS,
    MAX_GROUPS,
    MAX_SEED,
    OBJECTIVES,
    validate_choice,
)
from stream_coreset.web.access import HttpAccess

_STREAMING_METHOD = "stratified"
_DEFAULT_EXEMPLAR_COUNT = 5


_create_result_option = partial(create_panel_option, "Results")


@expand_option_groups(
    feature_arguments=build_feature_options,
    read_options=build_read_options,
    roles=build_column_roles,
    http=build_http_access,
)
def summarize(
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help=f"A summary file; or {FORMATS_HELP}")
    ],
    feature_arguments: FeatureArguments,
    read_options: ReadOptions,
    roles: ColumnRoles,
    http: HttpAccess,
    k: Annotated[
        str | None,
        typer.Option(
            "-k",
            "--k",
            metavar="K",
            help="The number of clusters, or a range such as 2..20.",
            show_default="10",
        ),
    ] = None,
    standardize: Annotated[
        bool, typer.Option("--standardize", help="As --raw-units, but divide by each standard deviation.")
    ] = False,
    metric: Annotated[
        str | None, typer.Option(help=f"One of {', '.join(METRICS)}.", show_default=DEFAULT_METRIC)
    ] = None,
    objective: Annotated[
        str | None,
        typer.Option(help=f"One of {', '.join(OBJECTIVES)}.", show_default="kmeans; kmedian for robust-1d"),
    ] = None,
    outliers: Annotated[
        float | None,
        typer.Option(help="The fraction of the rows to leave out as outliers.", show_default="0"),
    ] = None,
    since: SinceOption = None,
    until: UntilOption = None,
    half_life: Annotated[
        str | None, typer.Option(help="The age at which a row's weight halves, as 1h.")
    ] = None,
    panes: Annotated[
        str | None,
        typer.Option(
            help="Enable time ranges in --summary and --serve. 1h:30d keeps hourly summaries for 30 days."
        ),
    ] = None,
    time_zone: Annotated[
        str | None,
        typer.Option(help="The time zone of the panes, and of times without a zone.", show_default="UTC"),
    ] = None,
    max_groups: Annotated[
        int, typer.Option(help="The maximum number of groups.", min=1, max=MAX_GROUPS)
    ] = DEFAULT_MAX_GROUPS,
    method: Annotated[
        str,
        typer.Option(
            help="The coreset construction: stratified, which streams; or, in memory and in raw units, "
            "sensitivity, apc, metric-apc, robust or robust-1d."
        ),
    ] = _STREAMING_METHOD,
    size: SizeOption = None,
    epsilon: Annotated[
        float | None, typer.Option(help="The target error, from which --method computes the size.")
    ] = None,
    algorithm: AlgorithmOption = "auto",
    seed: Annotated[int, typer.Option(help="The random seed.", min=0, max=MAX_SEED)] = 0,
    time_limit: Annotated[float, typer.Option(min=0, help="Seconds that each solve may take.")] = 60,
    exemplars: Annotated[
        int | None,
        _create_result_option(
            "List this many typical rows of each cluster.", min=0, show_default="5 with --json or --id-field"
        ),
    ] = None,
    save: Annotated[
        Path | None, _create_result_option("Save the clusters as JSON, for `assign --solution`.")
    ] = None,
    summary: Annotated[
        Path | None, _create_result_option("Save a summary file, to query or add rows to later.")
    ] = None,
    output: Annotated[
        Path | None, _create_result_option("Write the coreset as .npz, .parquet or .csv.")
    ] = None,
    labels: Annotated[
        Path | None, _create_result_option("Write each row's cluster as .csv or .parquet.")
    ] = None,
    scores: ScoresOption = False,
    anomalies: AnomaliesOption = 0,
    plot: Annotated[Path | None, _create_result_option("Plot the clusters as .png, .svg or .pdf.")] = None,
    serve: Annotated[
        bool, _create_result_option("Show the result on the dashboard, until stopped.", "--serve")
    ] = False,
    as_json: JsonOption = False,
    geojson: GeoJsonOption = False,
) -> None:
    """Find and explain the clusters in files. Needs no broker."""
    tune_interpreter()
    from stream_coreset.cli.summarize_inputs import SummaryPlan
    from stream_coreset.cli.summary_files import split_summary_files
    from stream_coreset.formats.files.source import FileSource, open_inputs

    # Check the options now, not after a long read.
    k_values = parse_k_values(k)
    if isinstance(k_values, range) and len(k_values) < 2:
        raise InvalidInput(f"a range of k must be ascending and hold at least two values, not {k}")
    validate_choice("algorithm", algorithm, ALGORITHMS)
    if metric is not None:
        validate_choice("metric", metric, METRICS)
    if feature_arguments.raw_units and feature_arguments.options:
        raise InvalidInput("--raw-units cannot be combined with the options that choose features")
    is_one_shot = method != _STREAMING_METHOD or epsilon is not None
    if not roles.time_field:
        _reject_options("needs --time-field", since=since, until=until, time_zone=time_zone)
    if labels is None:
        _reject_options("needs --labels", scores=scores)
    if is_one_shot:
        stream_only = {"half_life": half_life, "panes": panes, "serve": serve, "summary": summary}
        _reject_options(
            "needs the streamed method: omit --method and --epsilon", group_by=roles.group_by, **stream_only
        )
    if half_life and (since or until) and not summary:
        print_note("a time range is never decayed, so --half-life has no effect")
        half_life = None
    roles = _apply_time_range(replace(roles, time_zone=time_zone), since, until)
    outputs: dict[str, tuple[Path | None, tuple[str, ...]]] = {
        "--output": (output, writing.CORESET_SUFFIXES),
        "--labels": (labels, writing.LABEL_SUFFIXES),
        "--plot": (plot, writing.PLOT_SUFFIXES),
        "--save": (save, ()),
        "--summary": (summary, ()),
    }
    writing.check_outputs([], outputs)
    if serve:
        from stream_coreset.cli import embedded_server

        embedded_server.check_port_available(http)

    with ExitStack() as stack:
        output_paths = [path for path, _ in outputs.values() if path]
        summary_files, data_files = split_summary_files(
            stack.enter_context(open_inputs(inputs, read_options, output_paths))
        )
        # A summary may replace one that it resumes, and nothing else.
        writing.check_outputs(
            [*inputs, *(file.path for file in data_files)], outputs | {"--summary": (None, ())}
        )
        is_piped = writing.STANDARD_INPUT in inputs
        writing.check_outputs(
            [*(file.path for file in data_files), *[writing.STANDARD_INPUT] * is_piped], outputs
        )
        if not data_files:
            _reject_options("needs an input that is not a summary", labels=labels)
        source = (
            stack.enter_context(closing(FileSource(data_files, read_options, roles))) if data_files else None
        )
        stream_options = {
            "k": k_values[-1] if isinstance(k_values, range) else k_values,
            "size": size,
            "objective": objective,
            "metric": metric,
            "outliers": outliers,
            "half_life": half_life,
            "panes": panes,
        }
        plan = SummaryPlan(
            source,
            summary_files,
            roles,
            {name: value for name, value in stream_options.items() if value is not None},
            None if feature_arguments.raw_units else feature_arguments.options or FeatureOptions(),
            standardize=standardize,
            one_shot_options={"method": method, "epsilon": epsilon} if is_one_shot else None,
            keeps_stream=bool(summary or serve),
            is_saved=bool(summary),
            max_groups=max_groups,
            seed=seed,
        )
        result = plan.build_summary(needs_locations=geojson)

        from stream_coreset.cli import summarize_report

        with show_spinner("Solving"):
            solved = summarize_report.solve_groups(result, k_values, algorithm, seed, time_limit)
            if scores or anomalies or save:
                solved = summarize_report.attach_detectors(solved, seed, for_groups=bool(scores or anomalies))
        anomalous_rows = summarize_report.label_input(result, solved, labels, scores, anomalies)
        summarize_report.write_outputs(result, solved, output=output, plot=plot, save=save, summary=summary)

    if exemplars is None:
        exemplars = _DEFAULT_EXEMPLAR_COUNT if as_json or geojson or roles.id_field else 0
    if as_json or geojson:
        summarize_report.print_json_report(result, solved, roles, exemplars, geojson, anomalous_rows)
    else:
        summarize_report.print_text_report(result, solved, roles, exemplars, anomalous_rows)
    if serve and result.stream is not None:
        report = result.read_report
        embedded_server.serve_stream(
            result.stream,
            name=result.title,
            fields=() if result.stream.schema else result.columns,
            http=http,
            rejected=report.rejected,
            filled=report.filled_count,
            solve_defaults=embedded_server.build_solve_defaults(
                solved[None].solution, k_values, algorithm, seed, time_limit
            ),
        )


def _reject_options(reason: str, **options: object) -> None:
    for name, value in options.items():
        if value:
            raise InvalidInput(f"--{name.replace('_', '-')} {reason}")


def _apply_time_range(roles: ColumnRoles, since: str | None, until: str | None) -> ColumnRoles:
    zone = None if roles.time_zone is None else load_time_zone(roles.time_zone)
    start = -math.inf if since is None else parse_instant("--since", since, zone=zone)
    end = math.inf if until is None else parse_instant("--until", until, zone=zone)
    if start >= end:
        raise InvalidInput("--since must be before --until")
    return replace(roles, since=start, until=end)
