"""Solves the coresets of `summarize`, and writes and prints the results."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stream_coreset.cli import report
from stream_coreset.cli.file_anomalies import print_anomalous_rows
from stream_coreset.cli.file_labelling import label_rows
from stream_coreset.cli.output import print_json, print_note
from stream_coreset.cli.schema_table import print_schema
from stream_coreset.cli.summarize_inputs import SummaryResult
from stream_coreset.deadline import read_clock
from stream_coreset.distance_metrics import get_metric
from stream_coreset.formats.files.coreset_export import write_coresets
from stream_coreset.formats.files.options import ColumnRoles
from stream_coreset.formats.files.writing import write_atomically
from stream_coreset.periods import format_instant
from stream_coreset.queries.geojson import build_feature_collection
from stream_coreset.queries.solutions import get_solution_fields
from stream_coreset.queries.types.exemplars import get_exemplar_fields
from stream_coreset.schema.columns import is_positional_name
from stream_coreset.storage.solutions import encode_solution_json
from stream_coreset.storage.summary import dumps
from stream_coreset.summary.coreset import Coreset
from stream_coreset.summary.detection.anomalous_rows import AnomalousRow
from stream_coreset.summary.detection.kept_rows import list_anomalous_rows
from stream_coreset.summary.profile_types import ClusterProfiles
from stream_coreset.summary.solution import Solution

_DOMINANT_VARIANCE_SHARE = 0.95


class SolvedCoreset(NamedTuple):
    coreset: Coreset
    solution: Solution


# The key None is all rows. Groups follow, largest first.
SolutionsByGroup = Mapping[str | None, SolvedCoreset]


def solve_groups(
    result: SummaryResult, k_values: int | range | None, algorithm: str, seed: int, time_limit: float
) -> SolutionsByGroup:
    """Solve each coreset. The solutions carry the names and fill values that `assign` needs."""
    solved, max_seconds = {}, 0.0
    for group, coreset in sorted(result.coresets.items(), key=lambda item: -item[1].count):
        start = read_clock()
        solution = coreset.solve(k_values, algorithm, seed=seed, time_limit=time_limit)
        max_seconds = max(max_seconds, read_clock() - start)
        if (schema := result.row_schema) is not None:
            solution = replace(solution, fill_values=dict(schema.fill) or None)
            if schema.coordinates and not all(map(is_positional_name, schema.coordinates)):
                solution = replace(solution, columns=tuple(schema.coordinates))
        solved[group] = SolvedCoreset(coreset, solution)
    if max_seconds >= time_limit:
        print_note(report.TIME_LIMIT_WARNING)
    return solved


def attach_detectors(solved: SolutionsByGroup, seed: int, for_groups: bool) -> SolutionsByGroup:
    """Give the overall solution a detector, and with `for_groups` each group's solution too."""
    return {
        group: SolvedCoreset(coreset, solution.with_detector(coreset.fit_detector(seed=seed)))
        if for_groups or group is None
        else solved[group]
        for group, (coreset, solution) in solved.items()
    }


def label_input(
    result: SummaryResult,
    solved: SolutionsByGroup,
    path: Path | None,
    writes_scores: bool,
    anomaly_count: int,
) -> Sequence[AnomalousRow] | None:
    """Write labels to `path`, if there is one, and return the most anomalous rows, if any are requested.

    They come from a second pass over the files or, if the input is only summaries, from the kept rows.
    """
    rows: Sequence[AnomalousRow] = []
    if result.source and result.row_schema and (path or anomaly_count):
        solutions = {group: solution for group, (_, solution) in solved.items()}
        rows = label_rows(
            path, result.source, result.row_schema, solutions, False, writes_scores, anomaly_count
        )
    elif anomaly_count and (detector := solved[None].solution.detector):
        rows, _ = list_anomalous_rows(solved[None].coreset, detector, anomaly_count)
    return rows if anomaly_count else None


def write_outputs(result: SummaryResult, solved: SolutionsByGroup, **paths: Path | None) -> None:
    """Write each of `output`, `plot`, `save` and `summary` that has a path."""
    if path := paths["output"]:
        write_coresets(path, result.coresets, result.columns)
    if path := paths["plot"]:
        from stream_coreset.cli.plot import write_plot

        write_plot(path, *solved[None], result.columns, result.title)
    if path := paths["save"]:
        write_atomically(path, encode_solution_json(solved[None].solution) + b"\n")
    # Last, so that repeating a failed run that resumes in place does not count its rows twice.
    if (path := paths["summary"]) and result.stream is not None:
        write_atomically(path, dumps(result.stream))


def print_json_report(
    result: SummaryResult,
    solved: SolutionsByGroup,
    roles: ColumnRoles,
    exemplar_count: int,
    geojson: bool,
    anomalies: Sequence[AnomalousRow] | None,
) -> None:
    """Print the overall solution, with those of the groups under `groups`."""
    coreset, read_report = solved[None].coreset, result.read_report
    _print_column_types(coreset)
    overall = _build_report_fields(solved[None], exemplar_count) | {
        "columns": result.columns,
        "schema": coreset.schema,
        "scale": coreset.settings.scale,
        "since": format_instant(roles.since) if math.isfinite(roles.since) else None,
        "until": format_instant(roles.until) if math.isfinite(roles.until) else None,
        "left_out": result.ignored_columns,
        "skipped": read_report.skipped_count,
        "filtered": read_report.filtered_count,
        "filled": read_report.filled_count,
    }
    groups: list[dict[str, Any]] = [
        {"name": name} | _build_report_fields(group, exemplar_count)
        for name, group in solved.items()
        if name is not None
    ]
    if geojson:
        overall, groups = build_feature_collection(overall), list(map(build_feature_collection, groups))
        for group in groups:
            del group["type"]
            for feature in group.pop("features"):
                feature["properties"]["group"] = group["name"]
                overall["features"].append(feature)
    print_json(overall | {"groups": groups} | ({} if anomalies is None else {"anomalies": anomalies}))


def print_text_report(
    result: SummaryResult,
    solved: SolutionsByGroup,
    roles: ColumnRoles,
    exemplar_count: int,
    anomalies: Sequence[AnomalousRow] | None,
) -> None:
    """Print the centres, profiles, exemplars and cost of each solution."""
    _print_column_types(solved[None].coreset)
    edges = (("from", roles.since), ("until", roles.until))
    period = "".join(f" {word} {format_instant(edge)}" for word, edge in edges if math.isfinite(edge))
    for group, (coreset, solution) in solved.items():
        if len(solved) > 1:
            report.print_line("all groups" if group is None else f"group {group!r}")
        fields = _build_report_fields(solved[group], exemplar_count)
        report.print_solution(fields | _rank_center_columns(fields), result.columns)
        if solution.encoding and (
            not solution.encoding.keeps_units or (coreset.schema and coreset.schema.kept)
        ):
            for line in ("", *str(ClusterProfiles(fields["profiles"])).splitlines(), ""):
                report.print_line(line)
        if exemplar_count:
            report.print_line("")
            report.print_exemplars(fields, result.columns)
        cost = (fields[name] for name in ("cost", "cost_low", "cost_high", "radius"))
        report.print_line(report.format_cost_estimate(*cost))
        report.print_line(f"from {coreset.count:,} points{period}, sampled to {len(coreset):,} rows")
        if len(solved) > 1:
            report.print_line("")
    if anomalies is not None:
        report.print_line("")
        print_anomalous_rows(anomalies)
    _warn_of_dominant_column(solved[None].coreset, result.columns)


def _rank_center_columns(fields: dict[str, Any]) -> dict[str, Any]:
    """Put the most distinguishing columns of the centres first, since only a few fit the terminal."""
    scores: dict[str, float] = defaultdict(float)
    for cluster in fields.get("profiles", ()):
        for column in cluster.features:
            scores[column.name] += cluster.share * abs(column.score)
    centers = fields.get("center_values") or []
    return {
        "center_values": [dict(sorted(row.items(), key=lambda item: -scores[item[0]])) for row in centers]
    }


def _print_column_types(coreset: Coreset) -> None:
    if coreset.schema and coreset.encoding:
        print_schema(coreset.schema, coreset.encoding.describe_features())


def _build_report_fields(solved: SolvedCoreset, exemplar_count: int) -> dict[str, Any]:
    coreset, solution = solved
    fields = {"count": coreset.count, "coreset_size": len(coreset), **get_solution_fields(solution)}
    fields |= {"low": solution.cost_estimate.low, "high": solution.cost_estimate.high}
    if solution.encoding:
        fields["profiles"] = list(coreset.profile_clusters(solution))
    if exemplar_count:
        fields |= get_exemplar_fields(coreset, solution, exemplar_count)
    return fields


def _warn_of_dominant_column(coreset: Coreset, columns: Sequence[str]) -> None:
    settings = coreset.settings
    if len(columns) == 1 or coreset.schema or settings.scale or not get_metric(settings.metric).is_scalable:
        return
    mean = np.average(coreset.points, axis=0, weights=coreset.weights)
    variances = coreset.weights @ np.square(coreset.points - mean)
    if variances.max() > _DOMINANT_VARIANCE_SHARE * variances.sum():
        print_note(
            f"column {columns[variances.argmax()][:60]!r} has {variances.max() / variances.sum():.0%} of the "
            "variance, so it alone decides the clusters; --standardize gives all columns equal variance"
        )
